use crate::{all_of, runtime};
use aqlite_os_linux::*;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

fn with_workers(workers: u32) -> Runtime {
    let mut config = Config::new();
    (config.workers, config.stack_bytes) = (workers, 1 << 20);
    Runtime::with_config(&config).unwrap()
}

#[test]
fn a_kibi_of_workers() {
    let (runtime, groups) = (with_workers(1024), AtomicU64::new(0));
    let queue = runtime.queue().unwrap();
    queue.run(Grid::new_1d(4096, 1), |_| _ = groups.fetch_add(1, SeqCst)).unwrap();
    assert_eq!(groups.into_inner(), 4096);
}

#[test]
fn sixty_four_dispatches_of_a_queue_run_at_once() {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    static OPEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn linger(_: &mut Workgroup<'_>, _: *mut std::ffi::c_void) {
        STARTED.fetch_add(1, SeqCst);
        while !OPEN.load(SeqCst) {
            thread::sleep(Duration::from_millis(10));
        }
    }
    let runtime = with_workers(70);
    let (queue, done) = (runtime.queue().unwrap(), runtime.signal(70).unwrap());
    let kernel = runtime.register_kernel(linger, std::ptr::null_mut()).unwrap();
    let packet = abi::KernelDispatch::new(kernel, Grid::SINGLE).completion(done.handle());
    unsafe { queue.submit(&[packet.into(); 70]) }.unwrap();
    while STARTED.load(SeqCst) < 64 {
        thread::sleep(Duration::from_millis(1));
    }
    thread::sleep(Duration::from_millis(100));
    let started = STARTED.load(SeqCst);
    OPEN.store(true, SeqCst);
    assert_eq!((started, done.wait_for_completion(), STARTED.load(SeqCst)), (64, Ok(()), 70));
}

#[test]
fn a_full_ring_of_a_mebi_of_packets() {
    let runtime = runtime();
    let queue = runtime.queue_with(&QueueOptions::with_size(1 << 20)).unwrap();
    let [gate, done] = [1, 1 << 20].map(|value| runtime.signal(value).unwrap());
    let packet = abi::Barrier::and([gate.handle()]).completion(done.handle());
    let (ids, cause) = all_of(|| unsafe { queue.core().try_submit(&[packet.into()]) });
    assert_eq!((ids.len(), cause), (1 << 20, Error::WouldBlock));
    gate.store(0, Order::Release);
    done.wait_for_completion().unwrap();
}

#[test]
fn a_scope_of_256_kibibytes() {
    fn launch<const BYTES: usize>(queue: &Queue, times: u64) -> Result<u64> {
        let (ran, held) = (&AtomicU64::new(0), [1u8; BYTES]);
        let count = move |_: &mut Workgroup| _ = ran.fetch_add(held[BYTES - 1].into(), SeqCst);
        queue.scope(|scope| (0..times).try_for_each(|_| scope.launch(Grid::SINGLE, count)))?;
        Ok(ran.load(SeqCst))
    }
    let test = || {
        let runtime = runtime();
        let queue = runtime.queue().unwrap();
        assert_eq!(launch::<{ 255 << 10 }>(&queue, 5), Ok(5));
        assert_eq!(launch::<{ 256 << 10 }>(&queue, 1), Err(Error::ClosureTooLarge));
        assert_eq!(launch::<1024>(&queue, 1000), Ok(1000));
    };
    thread::Builder::new().stack_size(32 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn a_signal_handle_stays_stale_for_256_more_destructions() {
    let runtime = runtime();
    let stale = runtime.create_signal(0).unwrap();
    unsafe { runtime.destroy_signal(stale) }.unwrap();
    for _ in 0..256 {
        let newer = runtime.create_signal(0).unwrap();
        assert_ne!(newer, stale);
        unsafe { runtime.destroy_signal(newer) }.unwrap();
    }
}

#[test]
fn a_queue_pointer_stays_stale_for_16_more_destructions() {
    let runtime = runtime();
    let address = || runtime.queue().unwrap().core().abi();
    let stale = address();
    (0..16).for_each(|_| assert_ne!(address(), stale));
}
