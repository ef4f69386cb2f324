//! Four tokio tasks share a small queue. They await room in it, and then their own completions.
//! The runtime is in poll mode, so a fifth task does its work and the program has one thread.
//!
//! Without `poll_mode`, leave that task out: the runtime's threads then wake the others.

use aqlite_os_linux::abi::{KernelDispatch, KernelObject};
use aqlite_os_linux::{
    Config, Grid, PollDescriptor, Queue, QueueOptions, Runtime, Signal, Workgroup,
};
use std::error::Error;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::io::{Interest, unix::AsyncFd};

const DISPATCHES: u32 = 100;

static SUMS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

unsafe extern "C" fn add_up(group: &mut Workgroup<'_>, _context: *mut c_void) {
    // SAFETY: `count` passes one of `SUMS`.
    let sum = unsafe { &*group.arguments::<AtomicU64>() };
    sum.fetch_add(group.x().map(|item| item as u64).sum(), Relaxed);
}

async fn count(
    queue: Queue,
    kernel: KernelObject,
    done: Signal,
    task: usize,
) -> aqlite_os_linux::Result<u64> {
    let dispatch = KernelDispatch::new(kernel, Grid::new_1d(1000, 256)).arguments(&SUMS[task]);
    let packets = [dispatch.completion(done.handle()).into()];
    for _ in 0..DISPATCHES {
        // SAFETY: the argument is static, and `done` is kept until the packets have ended.
        unsafe { queue.submit_async(&packets) }.await?;
    }
    done.completion().await?;
    Ok(SUMS[task].load(Relaxed))
}

/// Polls the runtime whenever it has something to do.
async fn drive(runtime: &Runtime) -> Result<(), Box<dyn Error>> {
    let descriptor = PollDescriptor::new(runtime)?;
    // SAFETY: `descriptor` stays open until after this is dropped.
    let ready =
        unsafe { AsyncFd::register_with_interest(descriptor.as_raw_fd(), Interest::READABLE) }?;
    loop {
        ready.readable().await?.clear_ready();
        while runtime.poll() {
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut config = Config::new();
    config.poll_mode = true;
    let runtime = Runtime::with_config(&config)?;
    let queue = runtime.queue_with(&QueueOptions::with_size(8))?;
    let kernel = runtime.register_kernel(add_up, std::ptr::null_mut())?;

    let mut tasks = tokio::task::JoinSet::new();
    for task in 0..SUMS.len() {
        tasks.spawn(count(queue.clone(), kernel, runtime.signal(DISPATCHES.into())?, task));
    }
    tokio::select! {
        failure = drive(&runtime) => failure?,
        sums = tasks.join_all() => println!("sums {:?}", Result::<Vec<u64>, _>::from_iter(sums)?),
    }
    Ok(())
}
