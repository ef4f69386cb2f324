//! The kernel that a thread is inside, and what happens when that kernel waits.
//!
//! A waiting kernel keeps its thread, and a spare thread takes its place among the workers. Running
//! other work on the same stack instead could bury the kernel under one that waits for it. So a
//! kernel does that only for the dispatches of its own scopes, or where there is no spare thread.

use super::runner::{Accepts, Job, Runner};
use super::scheduler::{CpuQueue, Role, Traits, Worker};
use crate::abi::{KernelDispatch, KernelObject, Sample};
use crate::atomic::spin_loop;
use crate::runtime::context::{self, Frame, Helper};
use crate::runtime::memory::PAGE;
use crate::{Awaited, Dispatch, Error, Queue, Result, Waiting};
use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::{iter, ptr};

/// How often a kernel looks in vain for work of its own scope before it waits as others do.
const IDLE_LOOKS: u32 = 256;
/// A shorter wait is not worth the search for a deadlock.
const LONG_WAIT_NS: u64 = 200_000;
/// How long a kernel that is nested too deeply to help waits for another thread to launch its packet.
const STRANDED_NS: u64 = 1_000_000_000;

/// A call of a kernel. The kernel is never given this, unlike its `Workgroup`, which it holds
/// uniquely. So a signal handler, another process and the kernel's nested dispatches may read it.
#[repr(C)]
pub(crate) struct Running<'a> {
    pub packet: &'a KernelDispatch,
    pub packet_id: u64,
    /// [`Sample::correlation`], whose upper half is the queue's index.
    pub correlation: u64,
    pub job: &'a Job,
    pub(super) place: &'a CpuQueue,
    pub(super) runner: &'a Runner<'a>,
    /// The job's slot in the dispatch table.
    slot: Option<u32>,
    /// Which of [`Dispatch::workgroups`] is running, for the thread's own sample interrupt.
    pub(super) position: AtomicUsize,
    /// How many waits the thread is inside, in this kernel.
    waits: Cell<u32>,
    /// Whether the wait is for a signal of the program's, and has no deadline.
    awaits_program: Cell<bool>,
}

impl<'a> Running<'a> {
    #[inline]
    pub(super) fn new(
        runner: &'a Runner<'a>,
        job: &'a Job,
        place: &'a CpuQueue,
        slot: Option<u32>,
    ) -> Self {
        let (packet, packet_id) = (job.dispatch.packet(), job.dispatch.id());
        let correlation = Sample::correlation_of(job.index, packet_id, job.queue().ring().size());
        let (position, waits) = (AtomicUsize::new(0), Cell::new(0));
        Self {
            packet,
            packet_id,
            correlation,
            job,
            place,
            runner,
            slot,
            position,
            waits,
            awaits_program: Cell::new(false),
        }
    }

    fn of<'f>(frame: &'f Frame<'_>) -> Option<&'f Running<'f>> {
        // SAFETY: a kernel's frame is about its `Running`, which outlasts the frame.
        (frame.role == context::Role::Kernel)
            .then(|| unsafe { &*ptr::with_exposed_provenance(frame.object) })
    }

    /// Calls `function` with the innermost kernel that this thread is inside.
    #[inline]
    pub fn with_current<R>(function: impl FnOnce(&Running<'_>) -> R) -> Option<R> {
        let mut function = Some(function);
        context::find(|frame| Self::of(frame).and_then(|running| Some(function.take()?(running))))
    }

    /// This kernel, the one whose scope launched it, and so on.
    #[inline]
    fn lineage(&self) -> impl Iterator<Item = &Running<'_>> {
        iter::successors(Some(self), |running| running.job.scope()?.parent())
    }

    /// Whether `test` holds for some kernel that cannot return before the caller does.
    pub fn any(test: impl Fn(&Running<'_>) -> bool) -> bool {
        context::find(|frame| Self::of(frame)?.lineage().any(&test).then_some(())).is_some()
    }

    /// Whether the caller holds up a dispatch of `queue`.
    pub fn holds_up(queue: &Queue<'_>) -> bool {
        Self::any(|running| ptr::addr_eq(running.job.queue(), queue))
    }

    /// Whether the caller holds up a dispatch that is to stop, which somebody is thus waiting for.
    pub fn is_being_stopped() -> bool {
        Self::any(|running| running.reason_to_stop().is_some())
    }

    /// Why no further workgroup should start. A malformed packet behind the dispatch is no reason.
    #[inline(always)]
    pub(super) fn reason_to_stop(&self) -> Option<Error> {
        let is_halted = |running: &Running<'_>| running.place.traits().contains(Traits::HALTED);
        if is_halted(self)
            && let Some(cause) = self.job.queue().fault()
        {
            return Some(cause);
        }
        let scope = self.job.scope()?;
        let has_ended =
            |it: &Running<'_>| is_halted(it) || it.job.scope().is_some_and(|it| it.has_ended());
        let is_cancelled =
            scope.has_ended() || scope.parent().is_some_and(|it| it.lineage().any(has_ended));
        is_cancelled.then_some(Error::Cancelled)
    }

    /// A worker on this thread, inside this kernel. There is none if the kernel has left too little
    /// group memory.
    fn nested_worker(
        &self,
        role: Role,
        accepts: Accepts,
        group_bytes: u32,
    ) -> Option<Worker<'a, Runner<'a>>> {
        let (outer, used) =
            (self.runner, (self.packet.group_segment_size as usize).next_multiple_of(PAGE));
        let left = outer
            .group_memory
            .len()
            .checked_sub(used)
            .filter(|&left| left >= group_bytes as usize)?;
        let group_memory =
            ptr::slice_from_raw_parts_mut(outer.group_memory.cast::<u8>().wrapping_add(used), left);
        let depth = outer.depth + u32::from(role == Role::Guest);
        let runner = Runner { accepts, group_memory, depth, bound_to: None, spare: None, ..*outer };
        Some(Worker::new(&outer.cpu.scheduler, runner, role, outer.number))
    }

    /// Whether this kernel runs on `cpu`, rather than on another runtime's.
    pub fn is_on(&self, cpu: &super::Cpu) -> bool {
        ptr::eq::<super::Cpu>(&**self.runner.cpu, cpu)
    }

    /// The compute unit that the thread is, or stands in for.
    pub fn unit(&self) -> u32 {
        self.runner.number % self.runner.cpu.worker_count()
    }

    /// Where a simulator shows its program counter to this thread's sample interrupt.
    #[cfg(feature = "sampling")]
    pub fn simulated_position(&self) -> Option<&super::Position> {
        self.runner.cpu.sampler.workers.get(self.runner.number as usize).map(|it| &it.simulated)
    }

    /// Runs the dispatches of one scope in queue `index`, until `is_done` or none is to be had.
    pub fn run_own(&self, index: u32, scope: KernelObject, is_done: &dyn Fn() -> bool) {
        let group_bytes = self.runner.cpu.group_bytes;
        let Some(mut worker) = self.nested_worker(Role::Nested, Accepts::Only(scope), group_bytes)
        else {
            return;
        };
        let mut idle_looks: u32 = 0;
        while idle_looks < IDLE_LOOKS && !is_done() {
            idle_looks = if worker.help(index) { 0 } else { idle_looks + 1 };
            spin_loop();
        }
    }

    /// Starts a dispatch as part of one that the caller holds up in `queue`. It bypasses the ring,
    /// where a barrier could be waiting for the caller. `started` is called once it is sure to run.
    ///
    /// # Safety
    /// This kernel does not return before the dispatch has completed.
    pub unsafe fn run_child(
        &self,
        queue: &Queue<'_>,
        dispatch: &Dispatch,
        started: impl FnOnce(),
    ) -> Result<()> {
        let is_parent = |it: &&Running<'_>| ptr::addr_eq(it.job.queue(), queue);
        let parent = context::find(|frame| Some(*Self::of(frame)?.lineage().find(is_parent)?.job));
        let group_bytes = dispatch.packet().group_segment_size;
        let worker = self.nested_worker(Role::Nested, Accepts::All, group_bytes);
        let mut worker = worker.ok_or(Error::GroupMemoryTooLarge)?;
        // SAFETY: the parent cannot return before this kernel does.
        unsafe { worker.run_child(&parent.ok_or(Error::WouldDeadlock)?, dispatch, started) }
    }

    /// The worker through which this kernel's wait does other work, if no spare thread does.
    /// Fails if it should and cannot.
    fn helper(&self) -> Result<Option<Worker<'a, Runner<'a>>>> {
        let cpu = self.runner.cpu;
        if !cpu.lacks_spare_worker() {
            return Ok(None);
        }
        let worker = self.nested_worker(Role::Guest, Accepts::All, cpu.group_bytes);
        let may_nest = self.runner.depth < cpu.scheduler.settings.spare_workers.max(1);
        worker.filter(|_| may_nest).map(Some).ok_or(Error::WouldDeadlock)
    }

    /// Counts the wait on this kernel's queue, and on those of the kernels whose scopes wait for it.
    fn set_awaits_program(&self, awaits: bool) {
        if self.awaits_program.replace(awaits) != awaits {
            let change = if awaits { 1 } else { u32::MAX };
            self.lineage().for_each(|it| _ = it.place.program_waits().fetch_add(change, Relaxed));
        }
    }

    fn is_innermost_kernel(&self) -> bool {
        context::innermost(context::Role::Kernel) == Some(ptr::from_ref(self).addr())
    }
}

impl Helper for Running<'_> {
    /// Ends the wait if the kernel is to stop, or holds up what it waits for.
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        if !self.is_innermost_kernel() {
            return Ok(None);
        }
        let is_programs = |signal| self.runner.cpu.signals.is_programs(signal);
        if !waiting.has_deadline
            && matches!(waiting.awaited, Awaited::Completion(it) if is_programs(it))
        {
            self.set_awaits_program(true);
        }
        let helper = self.helper();
        // A kernel that cannot help leaves its packet to the other threads for a while, if there are any.
        let cpu = self.runner.cpu;
        let is_alone = cpu.services.poll_mode && cpu.worker_count() == 1;
        let is_stranded = helper.is_err() && (is_alone || waiting.waited_ns >= STRANDED_NS);
        let is_deadlocked = || {
            matches!(waiting.awaited, Awaited::Completion(_) | Awaited::Room(_))
                && waiting.waited_ns >= LONG_WAIT_NS
                && (self.is_deadlocked(waiting.awaited)
                    || is_stranded && self.awaits_launch(waiting.awaited))
        };
        // In poll mode the wait may be that of a callback which has run inside one of the kernel's.
        let is_own = self.waits.get() == 1 && waiting.awaited != Awaited::Internal;
        match self.reason_to_stop().filter(|_| is_own) {
            Some(cause @ (Error::ShutDown | Error::Closed)) => Err(cause),
            Some(_) => Err(Error::Cancelled),
            None if !waiting.has_deadline && is_deadlocked() => Err(Error::WouldDeadlock),
            None => {
                let poll = |worker| self.runner.cpu.poll_with(worker, Some(self.job.index + 1));
                Ok(Some(helper.ok().flatten().is_some_and(poll)))
            }
        }
    }

    fn set_waiting(&self, is_waiting: bool) {
        let (cpu, waits) = (self.runner.cpu, self.waits.get());
        self.waits.set(if is_waiting { waits + 1 } else { waits.saturating_sub(1) });
        if waits != u32::from(!is_waiting) {
            return;
        }
        self.note_on_held_queues(0);
        self.set_awaits_program(false);
        self.slot.inspect(|&slot| cpu.scheduler.set_waiting(slot, is_waiting));
        match is_waiting {
            _ if !self.is_innermost_kernel() => {}
            true => cpu.start_spare_workers(cpu.scheduler.begin_wait()),
            false => cpu.scheduler.end_wait(),
        }
    }
}
