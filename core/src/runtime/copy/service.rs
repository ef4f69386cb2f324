//! The copy thread, which takes ready jobs in order, and the CPU agent's workers that help it.
//!
//! A ready job waits for nothing but memory and engines, so it delays those behind it only by the
//! time that it takes.

use super::pipeline::{Pipeline, Step};
use super::route::Route;
use super::{Caller, Copies, Job, Work};
use crate::Wait;
use crate::abi::{Grid, KernelDispatch, KernelObject};
use crate::host::Key;
use crate::runtime::event_loop::Idle;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Part;
use crate::runtime::queue::QueueRef;
use crate::runtime::services::{Run, Service};
use crate::runtime::storage::Array;
use core::ffi::CStr;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::*;

/// The keys of ready jobs, oldest first. It has room for every job.
pub(super) struct ReadyQueue {
    keys: Array<u64>,
    head: usize,
    len: usize,
    /// How many parts of the oldest job have been claimed.
    claimed_parts: u32,
}

impl ReadyQueue {
    pub fn new(keys: Array<u64>) -> Self {
        Self { keys, head: 0, len: 0, claimed_parts: 0 }
    }

    fn push(&mut self, key: Key) {
        let tail = (self.head + self.len) % self.keys.len();
        self.keys[tail] = key.0;
        self.len += 1;
    }

    fn front(&self) -> Option<Key> {
        (self.len != 0).then(|| Key(self.keys[self.head]))
    }

    fn pop(&mut self) {
        (self.len, self.claimed_parts) = (self.len - 1, 0);
        // An empty queue starts again at the first page.
        self.head = if self.len == 0 { 0 } else { (self.head + 1) % self.keys.len() };
    }
}

/// A queue of the CPU agent, and a kernel that calls [`Copies::run_part`]. The queue ends with the
/// runtime's table of queues.
pub(super) struct Helpers(ManuallyDrop<QueueRef>, KernelObject);

impl Copies {
    /// Lets the CPU agent's workers share large transfers, on the queue that the first call makes.
    #[cfg(feature = "cpu-agent")]
    pub fn enlist_workers(
        &self,
        cpu: &crate::runtime::cpu::Cpu,
        create_queue: impl FnOnce() -> crate::Result<crate::runtime::Queue>,
    ) {
        use crate::runtime::Workgroup;
        unsafe extern "C" fn help(workgroup: &mut Workgroup<'_>, _: *mut core::ffi::c_void) {
            // SAFETY: only `enqueue` dispatches the kernel, with a `Copies` that outlives the workers.
            unsafe { &*workgroup.arguments::<Copies>() }.run_part();
        }

        // Others do not wait for the queue: a tool that is told of it may itself make a copy.
        if !self.has_enlisted.swap(true, Relaxed)
            && let Ok(queue) = create_queue()
            && let Ok(kernel) = cpu.register_own(crate::runtime::cpu::Tag::Builtin, "copy", help)
        {
            self.helpers.call_once(|| Helpers(ManuallyDrop::new(queue.into_ref()), kernel));
        }
    }

    pub(super) fn enqueue(&self, key: Key, job: &Job, caller: Caller) {
        let parts = match &job.work {
            Work::Transfer(Route::Host, transfer) => transfer.parts(),
            _ => 1,
        };
        // Relaxed: the lock publishes it.
        job.pending.store(parts as usize, Relaxed);
        self.ready.lock(PLATFORM).push(key);
        self.has_ready.unpark(self.signals.hub());
        self.signals.services.event_loop.wake();
        // Submitting to an intercept queue runs its interceptors.
        if let Some(Helpers(queue, kernel)) = self.helpers.get()
            && parts > 1
            && (caller == Caller::Program || queue.wrapped.is_none())
        {
            let packet = KernelDispatch::new(*kernel, Grid::new_1d(parts - 1, 1)).arguments(self);
            // SAFETY: the arguments outlive the queue's work. If the queue is full, the copy thread does all.
            _ = unsafe { queue.queue().try_submit(&[packet.into()]) };
        }
    }

    /// Makes one part of the oldest job, if that is the host's. Returns whether it was.
    fn run_part(&self) -> bool {
        let Ok(_writing) = self.writers.enter() else { return false };
        let mut ready = self.ready.lock(PLATFORM);
        let Some((key, job)) = ready.front().and_then(|key| Some((key, self.jobs.get(key)?)))
        else {
            return false;
        };
        let Work::Transfer(Route::Host, transfer) = &job.work else { return false };
        let part = ready.claimed_parts;
        ready.claimed_parts += 1;
        if ready.claimed_parts == transfer.parts() {
            ready.pop();
        }
        drop(ready);
        job.note_start();
        // SAFETY: `start` was promised both sides, and each part is claimed once.
        unsafe { transfer.run(part) };
        // AcqRel: the last part's completion publishes them all.
        if job.pending.fetch_sub(1, AcqRel) == 1 {
            drop(job);
            self.finish(key, Ok(()));
        }
        true
    }

    /// Takes the oldest job one step on. `None` if there is nothing to do.
    fn step(&self) -> Option<Step> {
        if self.run_part() {
            return Some(Step::Again);
        }
        let _writing = self.writers.enter().ok()?;
        // In poll mode another thread may have the turn.
        let mut current = self.pipeline.try_lock(PLATFORM)?;
        let key = self.ready.lock(PLATFORM).front()?;
        let Some(job) = self.jobs.get(key) else { return Some(Step::Again) };
        job.note_start();
        let step = match (&job.work, self.engines(), &mut *current) {
            (Work::Transfer(Route::Host, _), ..) => Step::Again,
            (Work::Call(call), ..) => Step::Done(call()),
            (_, Err(cause), _) => Step::Done(Err(cause)),
            // SAFETY: `start` was promised both sides until the job ends.
            (_, Ok(engines), Some(pipeline)) => unsafe { pipeline.step(self, engines) },
            (Work::Transfer(route, transfer), Ok(engines), None) => {
                match Pipeline::new(self, engines, *route, *transfer) {
                    Ok(pipeline) => {
                        *current = Some(pipeline);
                        Step::Again
                    }
                    Err(cause) => Step::Done(Err(cause)),
                }
            }
        };
        drop(job);
        if let Step::Done(outcome) = step {
            *current = None;
            self.ready.lock(PLATFORM).pop();
            self.finish(key, outcome);
        }
        Some(step)
    }
}

impl Run for Part<Copies> {
    const NAME: &'static CStr = c"aqlite-copy";

    fn run(&self) {
        let is_stopping = || self.signals.services.is_stopping();
        let hub = self.signals.hub();
        while !is_stopping() {
            match self.step() {
                Some(step) => step.wait(),
                None => {
                    let has_work = || is_stopping() || self.ready.lock(PLATFORM).len != 0;
                    // It cannot time out.
                    _ = self.has_ready.park_until(hub, Wait::FOREVER, None, has_work);
                }
            }
        }
    }
}

impl Service for Part<Copies> {
    fn poll(&self) -> bool {
        matches!(self.step(), Some(Step::Again | Step::Done(_)))
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(self.ready.lock(PLATFORM).len != 0)
    }

    fn stop(&self) {
        self.has_ready.unpark(self.signals.hub());
    }
}
