//! What the engine's tests share.

pub use aqlite_os_linux::abi::*;
pub use aqlite_os_linux::*;
pub use aqlite_tests::observe::*;
pub use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
pub use std::sync::{Arc, Mutex};
pub use std::thread;
pub use std::time::{Duration, Instant};

use std::ffi::c_void;
use std::sync::mpsc::{self, RecvTimeoutError};

/// Long enough for a thread to fall asleep, and for what must not happen to happen.
pub const MOMENT: Duration = Duration::from_millis(30);

/// Runs a test on a thread of its own, and fails it if it hangs.
pub fn in_time(test: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let named = thread::Builder::new().name(thread::current().name().unwrap().into());
    let thread = named.spawn(move || {
        let _alive = alive;
        test();
    });
    assert_eq!(ended.recv_timeout(2 * PATIENCE), Err(RecvTimeoutError::Disconnected), "it hangs");
    thread.unwrap().join().unwrap();
}

/// Runs a test that measures the whole process in a process of its own.
pub fn alone(test: impl FnOnce() + Send + 'static) {
    let Some(mut command) = aqlite_tests::process::rerun() else {
        return in_time(test);
    };
    let (printed, _) = aqlite_tests::c::succeed(&mut command);
    assert!(printed.contains("1 passed"), "{printed}");
}

/// Runs a test on a runtime with two workers, changed as `configure` says.
pub fn with(configure: fn(&mut Config), test: impl FnOnce(&Runtime) + Send + 'static) {
    in_time(move || test(&runtime(configure)));
}

pub fn threaded(test: impl FnOnce(&Runtime) + Send + 'static) {
    with(|_| (), test);
}

pub fn runtime(configure: impl FnOnce(&mut Config)) -> Runtime {
    let mut config = Config::new();
    config.workers = 2;
    configure(&mut config);
    Runtime::with_config(&config).unwrap()
}

pub fn completion(signal: &Signal) -> Result<()> {
    signal.wait(Condition::Equal, 0, PATIENCE).map(drop)
}

pub fn open(gate: &Signal) {
    gate.store(0, Order::Release);
}

pub fn sized(runtime: &Runtime, size: u32) -> Queue {
    runtime.queue_with(&QueueOptions::with_size(size)).unwrap()
}

pub fn intercepted(runtime: &Runtime, size: u32) -> Queue {
    runtime.intercept(sized(runtime, size)).unwrap()
}

#[track_caller]
pub fn submit(queue: &Queue, packet: impl Into<Packet>) -> u64 {
    unsafe { queue.submit(&[packet.into()]) }.unwrap()
}

/// Submits a barrier, and returns the signal that holds it.
pub fn hold(runtime: &Runtime, queue: &Queue) -> Signal {
    let gate = runtime.signal(1).unwrap();
    submit(queue, Barrier::and([gate.handle()]));
    gate
}

/// Submits an ordered barrier, and returns its completion signal.
pub fn mark(runtime: &Runtime, queue: &Queue) -> Signal {
    let done = runtime.signal(1).unwrap();
    submit(queue, Barrier::and([]).ordered().completion(done.handle()));
    done
}

#[track_caller]
pub fn drain(runtime: &Runtime, queue: &Queue) {
    completion(&mark(runtime, queue)).unwrap();
}

/// Registers a closure as a native kernel, and keeps it for good.
pub fn kernel<F: Fn(&mut Workgroup<'_>) + Sync + 'static>(
    runtime: &Runtime,
    body: F,
) -> KernelObject {
    unsafe extern "C" fn call<F: Fn(&mut Workgroup<'_>)>(
        group: &mut Workgroup<'_>,
        body: *mut c_void,
    ) {
        unsafe { (*body.cast::<F>())(group) }
    }
    runtime.register_kernel(call::<F>, Box::into_raw(Box::new(body)).cast()).unwrap()
}

/// A kernel that notes the number that each of its dispatches carries.
#[derive(Clone)]
pub struct Log {
    kernel: KernelObject,
    numbers: Arc<Mutex<Vec<u64>>>,
}

impl Log {
    pub fn new(runtime: &Runtime) -> Self {
        let numbers = Arc::new(Mutex::new(Vec::new()));
        let noted = numbers.clone();
        let kernel =
            kernel(runtime, move |group| noted.lock().unwrap().push(group.packet().reserved2));
        Self { kernel, numbers }
    }

    /// An ordered dispatch.
    pub fn dispatch(&self, number: u64) -> KernelDispatch {
        let mut packet = KernelDispatch::new(self.kernel, Grid::SINGLE).ordered();
        packet.reserved2 = number;
        packet
    }

    pub fn packets(&self, numbers: std::ops::Range<u64>) -> Vec<Packet> {
        numbers.map(|number| self.dispatch(number).into()).collect()
    }

    pub fn seen(&self) -> Vec<u64> {
        self.numbers.lock().unwrap().clone()
    }
}

pub fn number_of(packet: &Packet) -> Option<u64> {
    match packet.kind() {
        PacketKind::KernelDispatch(dispatch) => Some(dispatch.reserved2),
        _ => None,
    }
}

pub fn up_to(end: u64) -> Vec<u64> {
    (0..end).collect()
}

/// A counter, and a second handle for a closure to take.
pub fn counter() -> (Arc<AtomicU64>, Arc<AtomicU64>) {
    let count = Arc::new(AtomicU64::new(0));
    (count.clone(), count)
}

/// Counts its own drop.
pub struct Dropped(pub Arc<AtomicU64>);

impl Drop for Dropped {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// The processor time that a clock such as `CLOCK_THREAD_CPUTIME_ID` has counted.
pub fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The cores that the calling thread may run on.
pub fn cores() -> Vec<usize> {
    unsafe {
        let mut set = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set), 0);
        (0..1024).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
}
