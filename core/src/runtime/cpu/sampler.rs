//! Samples on the CPU agent: a timer interrupts each busy worker, and the interrupt records where it
//! was. A worker that is found idle a few times has its timer stopped, and sets it again before its
//! next kernel, so an idle agent takes no interrupts.

use super::Running;
use super::scheduler::CacheLine;
use crate::abi::{KernelDispatch, KernelObject, Sample};
use crate::atomic::AtomicU64;
use crate::runtime::Config;
use crate::runtime::os;
use crate::runtime::storage::{Array, Size, Storage, Zeroable};
use crate::sync::{Mutex, poll_until};
use crate::{Error, Platform, Result};
use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, compiler_fence};

const IDLE_TICKS: u32 = 8;

/// Interrupts workers, for PC sampling. A port with a timer for each core needs only
/// [`SampleTimer::set`]. No method unwinds.
pub trait SampleTimer: Sync {
    /// From now on calls [`SampledWorker::tick`] every `nanoseconds`, in an interrupt of the worker's
    /// own thread or core; or with 0, no more. It is called from any thread, and with 0 from `tick`.
    fn set(&self, worker: &SampledWorker, nanoseconds: u64) -> Result<()>;

    /// The calling thread or core becomes `worker`.
    fn attach(&self, _worker: &SampledWorker) {}

    /// The calling thread or core is `worker` no longer, and must get no further tick for it.
    fn detach(&self, worker: &SampledWorker) {
        let _ = self.set(worker, 0);
    }

    /// Comes before the timers are set, each time that sampling starts. `signal` is
    /// [`Config::sampling_signal`], and `is_first` is true once for each runtime.
    fn open(&self, _signal: i32, _is_first: bool) -> Result<()> {
        Ok(())
    }

    /// Undoes a runtime's first [`SampleTimer::open`], once its workers are detached.
    fn close(&self) {}
}

/// Takes samples, inside an interrupt.
pub(crate) trait Sink: Sync {
    fn take(&self, sample: &Sample, dispatch: &KernelDispatch);
}

/// Whose program counter is sampled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    /// The worker's own.
    Host,
    /// That of the simulator with this hook.
    Simulated(KernelObject),
    /// A simulator's where there is one, and otherwise the worker's.
    #[cfg(feature = "probe")]
    Both,
}

/// Where a simulator is in the code that it runs. It stores these, relaxed, as it goes.
#[repr(C)]
pub struct Position {
    /// The simulated program counter, or 0 for no sample.
    pub pc: AtomicU64,
    /// The active lanes.
    pub exec: AtomicU32,
    /// The workgroup's id along each axis.
    pub workgroup: [AtomicU32; 3],
}

/// What one worker is running. Relaxed fields are shared only with the worker's own interrupt.
#[repr(C)]
pub struct SampledWorker {
    /// Null outside a run of one dispatch's workgroups.
    pub(crate) running: AtomicPtr<Running<'static>>,
    pub(crate) simulated: Position,
    /// The worker is to set its timer before its next kernel, if sampling is on.
    needs_timer: AtomicBool,
    /// The interrupt may be using the sink.
    is_ticking: AtomicBool,
    idle_ticks: AtomicU32,
    number: AtomicU32,
    /// Null while no thread is attached.
    sampler: AtomicPtr<CpuSampler>,
    /// For the [`SampleTimer`]'s own use. They start at 0.
    pub words: [AtomicU32; 3],
}

// SAFETY: every field is an integer, a flag or a pointer that may be null.
unsafe impl Zeroable for SampledWorker {}

impl SampledWorker {
    /// The worker's number. Below [`Runtime::workers`](crate::runtime::Runtime::workers) it is a compute unit.
    pub fn number(&self) -> u32 {
        self.number.load(Relaxed)
    }

    /// Whether the worker seems to be inside a kernel.
    pub fn is_busy(&self) -> bool {
        !self.running.load(Relaxed).is_null()
    }

    /// Has the worker call [`SampleTimer::set`] itself before its next kernel.
    pub fn ask_for_timer(&self) {
        self.needs_timer.store(true, Relaxed);
    }

    /// Takes a sample at `pc`. `overruns` counts the ticks that were missed before this one.
    ///
    /// # Safety
    /// The caller has interrupted the thread or core that is attached as this worker.
    pub unsafe fn tick(&self, pc: u64, overruns: u32) {
        // SAFETY: an attached worker keeps its runtime, and `running` is null unless an interrupted
        // call of `around` has a shared reference to it.
        let (sampler, running) =
            unsafe { (self.sampler.load(Relaxed).as_ref(), self.running.load(Relaxed).as_ref()) };
        let Some((sampler, timer)) = sampler.and_then(|it| Some((it, it.timer?))) else { return };
        let Some(running) = running else {
            if self.idle_ticks.fetch_add(1, Relaxed) >= IDLE_TICKS {
                let _ = timer.set(self, 0);
                self.idle_ticks.store(0, Relaxed);
                self.ask_for_timer();
            }
            return;
        };
        self.idle_ticks.store(0, Relaxed);
        // SeqCst, here and in `stop`: either this sees the end, or that waits for this.
        self.is_ticking.store(true, SeqCst);
        if sampler.is_on()
            && let Some((sink, subject)) = sampler.sink.get()
            && let Some(sample) = self.sample(running, subject, pc)
        {
            sampler.overruns.fetch_add(u64::from(overruns), Relaxed);
            // SAFETY: the sink lives until `stop` has returned.
            let sink = unsafe { sink.as_ref() };
            sink.take(&Sample { timestamp: sampler.platform.now(), ..sample }, running.packet);
        }
        self.is_ticking.store(false, SeqCst);
    }

    fn sample(&self, running: &Running<'_>, subject: Subject, host_pc: u64) -> Option<Sample> {
        let (hardware_id, correlation) = (self.number(), running.correlation);
        let sample = Sample { hardware_id, correlation, ..Sample::default() };
        let Position { pc, exec, workgroup } = &self.simulated;
        let pc =
            if running.job.is_hooked && subject != Subject::Host { pc.load(Relaxed) } else { 0 };
        if let Subject::Simulated(hook) = subject
            && (pc == 0 || hook != running.job.kernel)
        {
            return None;
        }
        if pc != 0 {
            let workgroup = workgroup.each_ref().map(|id| id.load(Relaxed));
            return Some(Sample { pc, exec_mask: exec.load(Relaxed).into(), workgroup, ..sample });
        }
        let position = running.position.get();
        let workgroup = running.job.dispatch.workgroups_in(position..position + 1).next()?.id;
        Some(Sample { pc: host_pc, exec_mask: 1, workgroup, ..sample })
    }

    #[inline(always)]
    fn show(&self, running: *mut Running<'static>) {
        // These fences order this thread's accesses for its interrupt.
        compiler_fence(SeqCst);
        self.running.store(running, Relaxed);
        compiler_fence(SeqCst);
    }
}

/// The CPU agent's source of samples. It has one owner at a time, whose calls do not overlap.
pub(crate) struct CpuSampler {
    pub workers: Array<CacheLine<SampledWorker>>,
    /// Every worker that has ever been attached is below this.
    reach: AtomicU32,
    /// Nanoseconds, or 0 while stopped.
    interval: AtomicU64,
    is_claimed: AtomicBool,
    /// Whether the timer has been opened. It is held while a timer is set from another thread than
    /// its worker's, and while a worker detaches.
    is_open: Mutex<bool>,
    sink: Cell<Option<(NonNull<dyn Sink>, Subject)>>,
    pub overruns: AtomicU64,
    pub timer: Option<&'static dyn SampleTimer>,
    signal: i32,
    platform: &'static dyn Platform,
}

// SAFETY: the sink is written only by the owner while stopped, and read only while started.
unsafe impl Sync for CpuSampler {}

impl CpuSampler {
    pub fn size(threads: u32) -> Size {
        Size::array::<CacheLine<SampledWorker>>(threads as usize)
    }

    pub fn new(
        storage: &mut Storage,
        threads: u32,
        config: &Config,
        platform: &'static dyn Platform,
    ) -> Result<Self> {
        Ok(Self {
            workers: storage.zeroed(threads as usize)?,
            reach: AtomicU32::new(0),
            interval: AtomicU64::new(0),
            is_claimed: AtomicBool::new(false),
            is_open: Mutex::new(false),
            sink: Cell::new(None),
            overruns: AtomicU64::new(0),
            timer: os::get().sample_timer(),
            signal: config.sampling_signal,
            platform,
        })
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.interval.load(SeqCst) != 0
    }

    /// Calls `work` with the calling thread attached as worker `number`.
    pub(super) fn with_thread<R>(&self, number: u32, work: impl FnOnce() -> R) -> R {
        let Some((timer, worker)) = self.timer.zip(self.workers.get(number as usize)) else {
            return work();
        };
        {
            let _unchanging = self.is_open.lock(self.platform);
            worker.number.store(number, Relaxed);
            worker.sampler.store(ptr::from_ref(self).cast_mut(), Relaxed);
            worker.ask_for_timer();
            self.reach.fetch_max(number + 1, Relaxed);
            timer.attach(worker);
        }
        let result = work();
        let _unchanging = self.is_open.lock(self.platform);
        timer.detach(worker);
        worker.sampler.store(ptr::null_mut(), Relaxed);
        result
    }

    /// Calls `work`, during which worker `number`'s samples are of `running`.
    #[inline(always)]
    pub(super) fn around<R>(
        &self,
        number: u32,
        running: &Running<'_>,
        work: impl FnOnce() -> R,
    ) -> R {
        let Some(worker) = self.workers.get(number as usize) else { return work() };
        let outer = worker.running.load(Relaxed);
        worker.show(ptr::from_ref(running).cast_mut().cast());
        if worker.needs_timer.load(Relaxed) {
            self.set_own_timer(worker);
        }
        let result = work();
        worker.show(outer);
        result
    }

    #[cold]
    fn set_own_timer(&self, worker: &SampledWorker) {
        let _unchanging = self.is_open.lock(self.platform);
        worker.needs_timer.store(false, Relaxed);
        if let (Some(timer), interval @ 1..) = (self.timer, self.interval.load(Relaxed))
            && !worker.sampler.load(Relaxed).is_null()
            && let Err(cause) = timer.set(worker, interval)
        {
            crate::log!(Error, "worker {} cannot be sampled: {cause}", worker.number());
        }
    }

    fn attached(&self) -> impl Iterator<Item = &SampledWorker> {
        let used = self.workers.iter().take(self.reach.load(Relaxed) as usize);
        used.map(|worker| &worker.0).filter(|worker| !worker.sampler.load(Relaxed).is_null())
    }

    /// Makes the caller the owner until [`CpuSampler::release`].
    pub fn claim(&self) -> Result<()> {
        self.timer.ok_or(Error::Unsupported)?;
        // Acquire: pairs with `release`.
        if self.is_claimed.swap(true, Acquire) {
            return Err(Error::AlreadyClaimed);
        }
        self.overruns.store(0, Relaxed);
        Ok(())
    }

    /// For the owner, while stopped.
    pub fn release(&self) {
        self.is_claimed.store(false, Release);
    }

    /// # Safety
    /// The caller is the owner, sampling is stopped, and `sink` lives until it is stopped again.
    pub unsafe fn start(
        &self,
        microseconds: u64,
        subject: Subject,
        sink: &(dyn Sink + 'static),
    ) -> Result<()> {
        let (timer, interval) = (self.timer.ok_or(Error::Unsupported)?, microseconds * 1000);
        let mut is_open = self.is_open.lock(self.platform);
        timer.open(self.signal, !*is_open)?;
        *is_open = true;
        self.sink.set(Some((sink.into(), subject)));
        self.interval.store(interval, SeqCst);
        self.attached().for_each(SampledWorker::ask_for_timer);
        // Pairs with the fences in `show`: a worker sees the request, or is seen to be busy.
        self.platform.fence_all_threads();
        let started = self.attached().try_for_each(|worker| timer.set(worker, interval));
        drop(is_open);
        started.inspect_err(|_| self.stop())
    }

    /// No sample is taken after this returns.
    pub fn stop(&self) {
        let _unchanging = self.is_open.lock(self.platform);
        self.interval.store(0, SeqCst);
        for worker in self.attached() {
            let _ = self.timer.map(|timer| timer.set(worker, 0));
            poll_until(self.platform, || !worker.is_ticking.load(SeqCst));
        }
    }
}

/// Every worker has detached by now, since each keeps the runtime.
impl Drop for CpuSampler {
    fn drop(&mut self) {
        if let Some(timer) = self.timer.filter(|_| *self.is_open.lock(self.platform)) {
            timer.close();
        }
    }
}
