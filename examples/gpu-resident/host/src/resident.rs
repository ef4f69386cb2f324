//! The host's side of the port: a platform, memory that the GPU can see, and the kernel's life.

use crate::cuda::Cuda;
use anyhow::{Context, Result, ensure};
use aqlite_core::abi::{AgentDispatch, Condition, Packet};
use aqlite_core::*;
use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{
    AtomicU32,
    Ordering::{Acquire, Relaxed},
};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub const RING_SIZE: usize = 4096;
const SIGNALS: usize = 256;
const ARENA_BYTES: usize = 64 << 20;
/// The longest that the host waits for the GPU.
pub const PATIENCE: Wait = Wait::nanoseconds(10_000_000_000).active();

/// Waits spin: a kernel cannot interrupt the host.
struct Spinning;

// SAFETY: each thread's local has its own address.
unsafe impl Platform for Spinning {
    fn now(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }

    fn thread_id(&self) -> usize {
        thread_local!(static MARK: u8 = const { 0 });
        MARK.with(|mark| std::ptr::from_ref(mark).addr())
    }
}

static HUB: Hub = Hub::new(&Spinning);

/// Host memory that the GPU can see, handed out for good. It is taken from the driver in one
/// piece, since allocating can wait for running kernels.
pub struct Arena {
    start: *mut u8,
    used: Cell<usize>,
}

impl Arena {
    pub fn new(cuda: &Cuda) -> Result<Self> {
        let (start, used) = (cuda.host_memory(ARENA_BYTES)?, Cell::new(0));
        Ok(Self { start, used })
    }

    pub fn slice<T>(&self, len: usize, mut value: impl FnMut(usize) -> T) -> &'static mut [T] {
        let offset = self.used.get().next_multiple_of(align_of::<T>().max(256));
        self.used.set(offset + len * size_of::<T>());
        assert!(self.used.get() <= ARENA_BYTES, "the arena is too small");
        // SAFETY: the range is aligned, in bounds, never handed out again and never freed.
        unsafe {
            let first = self.start.add(offset).cast::<T>();
            (0..len).for_each(|index| first.add(index).write(value(index)));
            std::slice::from_raw_parts_mut(first, len)
        }
    }

    pub fn one<T>(&self, value: impl Fn() -> T) -> &'static mut T {
        &mut self.slice(1, |_| value())[0]
    }
}

/// A queue whose consumer is the resident kernel.
pub struct Resident<'a> {
    cuda: &'a Cuda,
    pub arena: &'a Arena,
    pub queue: &'static Queue<'static>,
    pub signals: &'static [Signal; SIGNALS],
    unused: Cell<&'static [Signal]>,
    ending: &'static AtomicU32,
    heir: JoinHandle<Error>,
}

impl<'a> Resident<'a> {
    /// Starts the kernel, which ends by itself after `watchdog` without completing a packet.
    pub fn start(cuda: &'a Cuda, arena: &'a Arena, watchdog: Duration) -> Result<Self> {
        let signals: &[Signal; SIGNALS] = arena.one(|| [const { Signal::new(&HUB, 0) }; SIGNALS]);
        signals.iter().for_each(Signal::mark_polled);
        let [doorbell, status, unused @ ..] = signals;
        let storage = arena.one(RingStorage::<RING_SIZE>::new);
        let (queue, _on_the_gpu) = Queue::new(storage, QueueSetup::new(doorbell, status))?;
        let queue: &Queue<'_> = Box::leak(Box::new(queue));
        let ending: &AtomicU32 = arena.one(AtomicU32::default);
        let setup = protocol::Setup {
            queue: queue.abi(),
            signals: signals.as_ptr(),
            signal_count: SIGNALS,
            ending,
            board: std::ptr::null_mut(),
            watchdog_ns: watchdog.as_nanos() as u64,
        };
        // SAFETY: it all lives for good.
        unsafe { cuda.launch_resident(setup) }?;
        Ok(Self {
            cuda,
            arena,
            queue,
            signals,
            unused: Cell::new(unused),
            ending,
            heir: thread::spawn(|| inherit(queue, signals, ending)),
        })
    }

    /// A signal that nothing has used yet.
    pub fn signal(&self, value: i64) -> &'static Signal {
        let (signal, rest) = self.unused.get().split_first().expect("too few signals");
        self.unused.set(rest);
        signal.store(value, Order::Relaxed);
        signal
    }

    /// Puts an intercept queue in front of the GPU's. Its proxy rings it on the submitting thread.
    ///
    /// # Safety
    /// From now on, all packets go through it.
    pub unsafe fn intercept(&self) -> Result<&'static InterceptQueue<'static>> {
        let storage = self.arena.one(RingStorage::<256>::new);
        let (proxy, consumer) =
            Queue::new(storage, QueueSetup::new(self.signal(0), self.signal(0)))?;
        let parts = InterceptParts {
            proxy: Box::leak(Box::new(proxy)),
            consumer,
            wrapped: self.queue,
            retry: self.signal(0),
            signals: self.signals,
            stages: vec![Stage::EMPTY; 4].leak(),
            overflow: vec![Packet::from(AgentDispatch::new(0, [0; 4])); 64].leak(),
        };
        // SAFETY: the caller's promise.
        let intercept: &InterceptQueue<'_> =
            Box::leak(Box::new(unsafe { InterceptQueue::new(parts) }?));
        let doorbell: &&dyn Doorbell = Box::leak(Box::new(intercept as &dyn Doorbell));
        intercept.proxy().doorbell().redirect(Some(doorbell));
        Ok(intercept)
    }

    /// Sends the stop packet through `queue`, which leads to the GPU, and waits for the end.
    pub fn stop(self, queue: &Queue<'_>) -> Result<()> {
        let stop = AgentDispatch::new(protocol::STOP, [0; 4]).ordered();
        // SAFETY: the packet holds no address.
        unsafe { queue.submit(&[stop.into()], PATIENCE) }?;
        let cause = self.join()?;
        ensure!(cause == Error::Closed, "the kernel ended early: {cause}");
        Ok(())
    }

    /// Waits for the kernel to end, and returns why it did.
    pub fn join(self) -> Result<Error> {
        let outcome = self.cuda.synchronize();
        // A fault in the hardware, such as a bad address, ends the kernel with no word from it.
        let trapped = u32::from(Error::KernelTrap.code());
        let was_silent = self.ending.compare_exchange(0, trapped, Relaxed, Relaxed).is_ok();
        let cause = self.heir.join().ok().context("the thread that watches the kernel panicked")?;
        // The driver's error is expected after a trap that the kernel has explained.
        if was_silent || cause == Error::Closed {
            outcome?;
        }
        Ok(cause)
    }
}

/// Waits for the packets that name `signal`.
pub fn completion(signal: &Signal) -> Result<()> {
    signal.wait(Condition::Equal, 0, PATIENCE)?;
    Ok(())
}

/// Once the kernel has ended, faults its queue and fails the packets that are left. After a trap
/// those include the last few that ran, whose slots were not given back yet.
fn inherit(queue: &Queue<'_>, signals: &dyn Signals, ending: &AtomicU32) -> Error {
    let cause = loop {
        match Error::from_code(ending.load(Acquire) as u8) {
            Some(cause) => break cause,
            None => thread::sleep(Duration::from_millis(1)),
        }
    };
    queue.raise(cause);
    // SAFETY: the kernel has ended, and uses the ring no more.
    let mut consumer = unsafe { Consumer::new(queue.ring()) };
    while let Some(packet) = consumer.pop() {
        queue.discard(&packet, cause, signals);
    }
    cause
}
