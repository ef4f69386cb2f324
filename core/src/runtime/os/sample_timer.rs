//! The timer behind PC sampling on the CPU agent.

use crate::Result;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering::Relaxed};

/// Interrupts workers, for PC sampling. A port with a timer for each core needs only
/// [`SampleTimer::set`]. No method unwinds.
pub trait SampleTimer: Sync {
    /// From now on calls [`SampledWorker::tick`] every `nanoseconds`, in an interrupt of the worker's
    /// own thread or core; or with 0, no more. It is called from any thread, and with 0 from `tick`.
    ///
    /// # Errors
    /// Any, if the timer cannot be set. The start of sampling then fails with it, or it is logged.
    fn set(&self, worker: &SampledWorker, nanoseconds: u64) -> Result<()>;

    /// The calling thread or core becomes `worker`.
    fn attach(&self, _worker: &SampledWorker) {}

    /// The calling thread or core is `worker` no longer, and must get no further tick for it.
    fn detach(&self, worker: &SampledWorker) {
        let _ = self.set(worker, 0);
    }

    /// Comes before the timers are set, each time that sampling starts. `signal` is
    /// [`Config::sampling_signal`](crate::runtime::Config::sampling_signal), and `is_first` is true
    /// once for each runtime.
    ///
    /// # Errors
    /// Any, such as for a signal that cannot be used. The start of sampling then fails with it.
    fn open(&self, _signal: i32, _is_first: bool) -> Result<()> {
        Ok(())
    }

    /// Undoes a runtime's first [`SampleTimer::open`], once its workers are detached.
    fn close(&self) {}

    /// Fills `buffer` from `address` and returns true, or returns false if that memory cannot be
    /// read. It must not fault. `aqlite profile` copies stacks with it, inside [`SampledWorker::tick`].
    fn read_memory(&self, _address: usize, _buffer: &mut [u8]) -> bool {
        false
    }
}

/// The stack of an interrupted kernel.
#[cfg_attr(not(feature = "probe"), allow(dead_code))]
pub(crate) struct Stack<'a> {
    pub timer: &'a dyn SampleTimer,
    /// As in [`SampledWorker::registers`].
    pub registers: [usize; 3],
    /// An address in the frame that called the kernel.
    pub top: usize,
}

/// Records a sample of worker `number`, for the sampler that the pointer leads to.
pub(crate) type Tick = unsafe fn(sampler: *const Ticks, number: u32, pc: u64, overruns: u32);

/// How a sampler begins.
#[repr(transparent)]
pub(crate) struct Ticks(pub Tick);

/// A worker, as its timer sees it. The fields are relaxed: they are hints, or are shared only with the
/// worker's own interrupt.
#[repr(C)]
pub struct SampledWorker {
    /// The call of a kernel that the worker is inside, or null.
    pub(crate) running: AtomicPtr<()>,
    /// Null while no thread is attached.
    pub(crate) sampler: AtomicPtr<Ticks>,
    /// The worker is to set its timer before its next kernel, if sampling is on.
    pub(crate) needs_timer: AtomicBool,
    pub(crate) number: AtomicU32,
    /// For the [`SampleTimer`]'s own use. They start at 0.
    pub words: [AtomicU32; 3],
    /// The interrupted stack pointer, frame pointer and link register. A timer that stores them
    /// before each tick, and has [`SampleTimer::read_memory`], gives profiles their call stacks.
    pub registers: [AtomicUsize; 3],
}

impl SampledWorker {
    /// The worker's number. Below [`Runtime::workers`](crate::runtime::Runtime::workers) it is a compute unit.
    pub fn number(&self) -> u32 {
        self.number.load(Relaxed)
    }

    /// Whether the worker seems to be inside a kernel. One that is not calls [`SampleTimer::set`]
    /// itself, before its next.
    pub fn is_busy(&self) -> bool {
        !self.running.load(Relaxed).is_null()
    }

    /// Takes a sample at `pc`. `overruns` counts the ticks that were missed before this one.
    ///
    /// # Safety
    /// The caller has interrupted the thread or core that is attached as this worker.
    pub unsafe fn tick(&self, pc: u64, overruns: u32) {
        let sampler = self.sampler.load(Relaxed);
        if !sampler.is_null() {
            // SAFETY: an attached worker keeps its sampler, and is the one that has been interrupted.
            unsafe { ((*sampler).0)(sampler, self.number(), pc, overruns) };
        }
    }
}
