//! Polling a ring: the packet processor, with the scheduler as its agent.

use super::queue::{Consumer, CpuQueue, Traits};
use super::table::Lease;
use super::{Executor, Job, MAX_UNLISTED, Worker};
use crate::abi::{FenceScope, KernelObject, Packet, SignalHandle};
use crate::atomic::{Ordering::*, prefetch_for_write};
use crate::{Agent, Dispatch, Error, Launch, Queue, Result, SignalAccess, Step};

/// How many packets a worker takes before it looks at other queues.
const STEPS_IN_A_POLL: u32 = 64;

/// A dispatch that a poll has taken out of the ring.
pub(super) enum Launched<'a, K> {
    /// For the worker alone.
    Alone(Job<K>),
    /// In the dispatch table.
    Shared(Lease<'a, Job<K>>),
}

/// What a poll may do with a dispatch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Launching {
    /// Leave it in the ring.
    Never,
    /// Launch it if it has one workgroup.
    Singles,
    /// Launch it, unless an earlier one still has workgroups to claim.
    InTurn,
    /// Launch it in any case.
    Overtaking,
}

/// A poll, as its processor's agent.
pub(super) struct Poll<'a, 'w, E: Executor> {
    worker: &'w Worker<'a, E>,
    index: u32,
    place: &'a CpuQueue,
    queue: &'w Queue<'w>,
    hook: Option<KernelObject>,
    launching: Launching,
    launched: &'w mut Option<Launched<'a, E::Kernel>>,
}

impl<'a, E: Executor> Worker<'a, E> {
    /// Runs the packet processor until it stops, or has put a dispatch in `launched`. Returns the
    /// last step, and whether any step got somewhere.
    #[inline(never)]
    pub(super) fn poll(
        &self,
        (index, place): (u32, &'a CpuQueue),
        consumer: &mut Consumer,
        launching: Launching,
        launched: &mut Option<Launched<'a, E::Kernel>>,
    ) -> (Step, bool) {
        let (hook, (queue, mut serve)) = (consumer.hook, consumer.split());
        let mut poll = Poll { worker: self, index, place, queue, hook, launching, launched };
        let mut steps: u32 = 0;
        let step = loop {
            let step = serve(self.executor.signals(), &mut poll);
            steps += u32::from(step.advanced());
            if !step.advanced() || poll.launched.is_some() || steps == STEPS_IN_A_POLL {
                break step;
            }
        };
        drop(serve);
        if steps > 0 {
            if let Some(left) = consumer.fenced_polls.checked_sub(1) {
                // A full poll is a sign of a stream of packets.
                consumer.fenced_polls = if steps == STEPS_IN_A_POLL { 0 } else { left };
                if consumer.fenced_polls == 0 {
                    consumer.queue().doorbell().set_fenced(false);
                }
            }
            place.owned.progress.store(place.progress().wrapping_add(1), Relaxed);
        }
        (step, steps > 0)
    }

    /// Whether the queue's dispatches are all unlisted, and run one unit at a time.
    #[inline]
    pub(super) fn interleaves(&self, queue: &CpuQueue) -> bool {
        self.random.is_some() || queue.traits().contains(Traits::HOOKED)
    }

    #[inline]
    pub(super) fn lease(&self) -> Option<Lease<'a, Job<E::Kernel>>> {
        self.scheduler.table.lease(self.unit)
    }

    /// Makes a job claimable by all.
    #[inline]
    pub(super) fn publish(
        &self,
        place: &CpuQueue,
        lease: &mut Lease<'a, Job<E::Kernel>>,
        job: &Job<E::Kernel>,
    ) {
        if job.is_unlisted {
            place.shared.unlisted.fetch_add(1, Relaxed);
        }
        let units = job.workgroups.div_ceil(job.workgroups_in_unit());
        lease.publish(*job, job.index, job.kernel, units as u32);
        if !job.is_unlisted {
            place.list(lease.entry().ticket());
        }
    }
}

impl<E: Executor> Agent for Poll<'_, '_, E> {
    #[inline(always)]
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
        let Self { worker, index, place, queue, hook, .. } = *self;
        let kernel = hook.unwrap_or(dispatch.packet().kernel_object);
        let overtakes = || place.listed().is_some() && place.running() > 0;
        let may_launch = match self.launching {
            Launching::Never => false,
            Launching::Singles => dispatch.group_count() == 1,
            Launching::InTurn => !overtakes(),
            Launching::Overtaking => true,
        };
        if !may_launch || !worker.executor.accepts(kernel) {
            return Err(Error::WouldBlock);
        }
        let (interleaves, mut lease) = (worker.interleaves(place), None);
        if interleaves {
            if place.running() < MAX_UNLISTED {
                lease = worker.lease();
            }
            lease.as_ref().ok_or(Error::WouldBlock)?;
        }
        let retained = match worker.executor.retain(kernel) {
            Ok(retained) => retained,
            Err(cause) => {
                lease.into_iter().for_each(Lease::release);
                return self.skip(dispatch.id(), dispatch.packet().completion_signal, cause);
            }
        };
        let is_unlisted = interleaves || overtakes();
        place.count_launch();
        // SAFETY: it has just been counted, and is retired after its last use.
        let job = || unsafe { Job::new((index, queue), dispatch, kernel, retained) };
        if dispatch.group_count() > 1 && !interleaves {
            lease = worker.lease();
        }
        let Some(mut lease) = lease else {
            *self.launched = Some(Launched::Alone(job()));
            return Ok(Launch::Running);
        };
        let mut job = job();
        (job.is_hooked, job.is_unlisted) = (hook.is_some(), is_unlisted);
        if job.is_hooked {
            let parts = worker.executor.hook_parts(&job);
            job.workgroups = parts.clamp(1, worker.scheduler.settings.workers).into();
        }
        worker.publish(place, &mut lease, &job);
        *self.launched = Some(Launched::Shared(lease));
        Ok(Launch::Running)
    }

    #[inline]
    fn is_running(&mut self) -> bool {
        self.place.running() > 0
    }

    #[inline]
    fn began(&mut self, id: u64, packet: &Packet) {
        // The signal's cache line then arrives while the packet is checked and run.
        if let signal @ 1.. = packet.completion_signal().0 {
            prefetch_for_write(signal as usize);
        }
        self.worker.executor.began(self.queue, id, packet);
    }

    #[inline]
    fn ended(&mut self, id: u64, failure: Option<Error>) {
        self.worker.executor.ended(self.queue, id, failure);
    }

    #[cold]
    fn faulting(&mut self, _: &Queue<'_>, id: u64, packet: &Packet, cause: Error) {
        self.worker.executor.report_fault(self.queue, id, packet, cause);
    }

    #[inline]
    fn timestamp(&mut self) -> Option<u64> {
        self.queue.is_profiling().then(|| self.worker.scheduler.platform.now())
    }

    /// Host memory is coherent, and headers, signals and the dispatch table already acquire.
    #[inline]
    fn acquire(&mut self, _scope: FenceScope) {}

    /// Host memory is coherent, and a completion is a release.
    #[inline]
    fn release(&mut self, _scope: FenceScope) {}
}

impl<E: Executor> Poll<'_, '_, E> {
    /// Gives up a dispatch that has been cancelled, or passes any other cause on as a fault.
    #[cold]
    fn skip(&mut self, id: u64, completion: SignalHandle, cause: Error) -> Result<Launch> {
        if cause != Error::Cancelled {
            return Err(cause);
        }
        self.ended(id, Some(cause));
        self.queue.count_not_run();
        self.worker.executor.signals().fail(completion, cause);
        Ok(Launch::Running)
    }
}
