//! Samples on the CPU agent: a timer interrupts each busy worker, and the interrupt records where it
//! was. A worker that is found idle a few times has its timer stopped, and sets it again before its
//! next kernel, so an idle agent takes no interrupts.

use super::Running;
use crate::abi::{KernelDispatch, KernelObject, Sample};
use crate::atomic::AtomicU64;
use crate::host::CacheLine;
use crate::runtime::Config;
use crate::runtime::os::{self, SampleTimer, SampledWorker, Stack, Ticks};
use crate::runtime::storage::{Array, Size, Storage, Zeroable};
use crate::sync::{Mutex, poll_until};
use crate::{Error, Platform, Result};
use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;
use core::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

const IDLE_TICKS: u32 = 8;

/// Takes samples, inside an interrupt.
pub(crate) trait Sink: Sync {
    /// A sample of a simulated program counter has no `stack`.
    fn take(&self, sample: &Sample, dispatch: &KernelDispatch, stack: Option<Stack<'_>>);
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
pub(crate) struct WorkerSamples {
    /// Its `running` is a [`Running`].
    pub(crate) target: SampledWorker,
    pub(crate) simulated: Position,
    /// The interrupt may be using the sink.
    is_ticking: AtomicBool,
    /// The worker is setting its timer, under the lock that `stop` needs. Ticks then count as idle,
    /// so that a machine too slow for the interval cannot keep the worker there.
    is_arming: AtomicBool,
    idle_ticks: AtomicU32,
    /// No sample is taken before this time.
    resume_at: AtomicU64,
}

// SAFETY: every field is an integer, a flag or a pointer that may be null.
unsafe impl Zeroable for WorkerSamples {}

/// # Safety
/// `sampler` is a [`CpuSampler`], and the caller has interrupted its worker `number`.
unsafe fn tick(sampler: *const Ticks, number: u32, pc: u64, overruns: u32) {
    // SAFETY: `running` is null unless the interrupted thread has a `Shown` that borrows it.
    unsafe {
        let sampler: &CpuSampler = &*sampler.cast();
        if let Some(worker) = sampler.workers.get(number as usize) {
            worker.tick(
                sampler,
                worker.target.running.load(Relaxed).cast::<Running<'_>>().as_ref(),
                pc,
                overruns,
            );
        }
    }
}

impl WorkerSamples {
    fn tick(&self, sampler: &CpuSampler, running: Option<&Running<'_>>, pc: u64, overruns: u32) {
        let Some(running) = running.filter(|_| !self.is_arming.load(Relaxed)) else {
            if self.idle_ticks.fetch_add(1, Relaxed) >= IDLE_TICKS {
                let _ = sampler.timer.map(|timer| timer.set(&self.target, 0));
                self.idle_ticks.store(0, Relaxed);
                self.target.needs_timer.store(true, Relaxed);
            }
            return;
        };
        self.idle_ticks.store(0, Relaxed);
        // SeqCst, here and in `stop`: either this sees the end, or that waits for this.
        self.is_ticking.store(true, SeqCst);
        let now = sampler.platform.now();
        if sampler.is_on()
            && now >= self.resume_at.load(Relaxed)
            && let Some((sink, subject)) = sampler.sink.get()
            && let Some(sample) = self.sample(running, subject, pc)
        {
            sampler.overruns.fetch_add(u64::from(overruns), Relaxed);
            // SAFETY: the sink lives until `stop` has returned.
            let sink = unsafe { sink.as_ref() };
            let registers = self.target.registers.each_ref().map(|register| register.load(Relaxed));
            let (top, is_native) = (ptr::from_ref(running).addr(), sample.pc == pc);
            let stack = sampler.timer.map(|timer| Stack { timer, registers, top });
            let sample = Sample { timestamp: now, ..sample };
            sink.take(&sample, running.packet, stack.filter(|_| is_native && registers[0] != 0));
            // Copying a deep stack can take longer than the interval. The kernel then gets as much
            // time again, up to one interval, or it would never go on.
            #[cfg(feature = "probe")]
            if subject == Subject::Both {
                let end = sampler.platform.now();
                self.resume_at
                    .store(end + (end - now).min(sampler.interval.load(Relaxed)), Relaxed);
            }
        }
        self.is_ticking.store(false, SeqCst);
    }

    fn sample(&self, running: &Running<'_>, subject: Subject, host_pc: u64) -> Option<Sample> {
        let (hardware_id, correlation) = (self.target.number(), running.correlation);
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
        let position = running.position.load(Relaxed) as u64;
        let workgroup = running.job.dispatch.workgroups_in(position..position + 1).next()?.id;
        Some(Sample { pc: host_pc, exec_mask: 1, workgroup, ..sample })
    }

    #[inline(always)]
    fn show(&self, running: *mut ()) {
        // These fences order this thread's accesses for its interrupt.
        compiler_fence(SeqCst);
        self.target.running.store(running, Relaxed);
        compiler_fence(SeqCst);
    }
}

/// A kernel that a worker's samples are of. Afterwards they are of the kernel around it, if any.
pub(super) struct Shown<'a> {
    worker: &'a WorkerSamples,
    outer: *mut (),
}

impl Drop for Shown<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.worker.show(self.outer);
    }
}

/// The CPU agent's source of samples. It has one owner at a time, whose calls do not overlap.
#[repr(C)]
pub(crate) struct CpuSampler {
    ticks: Ticks,
    pub workers: Array<CacheLine<WorkerSamples>>,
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
        Size::array::<CacheLine<WorkerSamples>>(threads as usize)
    }

    pub fn new(
        storage: &mut Storage,
        threads: u32,
        config: &Config,
        platform: &'static dyn Platform,
    ) -> Result<Self> {
        Ok(Self {
            ticks: Ticks(tick),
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
        let Some((timer, worker)) =
            self.timer.zip(self.workers.get(number as usize).map(|it| &it.target))
        else {
            return work();
        };
        {
            let _unchanging = self.is_open.lock(self.platform);
            worker.number.store(number, Relaxed);
            worker.sampler.store(ptr::from_ref(self).cast_mut().cast(), Relaxed);
            worker.needs_timer.store(true, Relaxed);
            self.reach.fetch_max(number + 1, Relaxed);
            timer.attach(worker);
        }
        let result = work();
        let _unchanging = self.is_open.lock(self.platform);
        timer.detach(worker);
        worker.sampler.store(ptr::null_mut(), Relaxed);
        result
    }

    /// Makes worker `number`'s samples be of `running`, until the result is dropped.
    #[inline(always)]
    pub(super) fn show<'a>(&'a self, number: u32, running: &'a Running<'_>) -> Option<Shown<'a>> {
        let worker = self.workers.get(number as usize)?;
        let outer = worker.target.running.load(Relaxed);
        worker.show(ptr::from_ref(running).cast_mut().cast());
        if worker.target.needs_timer.load(Relaxed) {
            self.set_own_timer(worker);
        }
        Some(Shown { worker, outer })
    }

    #[cold]
    fn set_own_timer(&self, WorkerSamples { target: worker, is_arming, .. }: &WorkerSamples) {
        is_arming.store(true, Relaxed);
        let unchanging = self.is_open.lock(self.platform);
        worker.needs_timer.store(false, Relaxed);
        if let (Some(timer), interval @ 1..) = (self.timer, self.interval.load(Relaxed))
            && !worker.sampler.load(Relaxed).is_null()
            && let Err(cause) = timer.set(worker, interval)
        {
            crate::log!(Error, "worker {} cannot be sampled: {cause}", worker.number());
        }
        drop(unchanging);
        // Orders the two for this thread's interrupt.
        compiler_fence(SeqCst);
        is_arming.store(false, Relaxed);
    }

    fn attached(&self) -> impl Iterator<Item = &WorkerSamples> {
        let used = self.workers.iter().take(self.reach.load(Relaxed) as usize);
        used.map(|worker| &worker.0).filter(|worker| !worker.target.sampler.load(Relaxed).is_null())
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
        self.attached().for_each(|worker| worker.target.needs_timer.store(true, Relaxed));
        // Pairs with the fences in `show`: a worker sees the request, or is seen to be busy.
        self.platform.fence_all_threads();
        let started = self.attached().try_for_each(|worker| timer.set(&worker.target, interval));
        drop(is_open);
        started.inspect_err(|_| self.stop())
    }

    /// No sample is taken after this returns.
    pub fn stop(&self) {
        let _unchanging = self.is_open.lock(self.platform);
        self.interval.store(0, SeqCst);
        for worker in self.attached() {
            let _ = self.timer.map(|timer| timer.set(&worker.target, 0));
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
