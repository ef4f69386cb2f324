//! Polling a ring: the packet processor, with the scheduler as its agent.

use super::queue::{Consumer, CpuQueue, Traits};
use super::table::Lease;
use super::{Executor, MAX_UNLISTED, Record, Worker};
use crate::abi::{FenceScope, KernelObject, Packet};
use crate::atomic::{Ordering::*, prefetch_for_write};
use crate::{Agent, Dispatch, Error, Launch, Queue, Result, Step};

/// How many packets a worker takes before it looks at other queues.
const STEPS_IN_A_POLL: u32 = 64;

/// A dispatch that a poll has taken out of the ring.
pub(super) enum Launched<'a, J> {
    /// For the worker alone.
    Alone(Record<J>),
    /// In the dispatch table.
    Shared(Lease<'a, Record<J>>),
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
    queue: &'a Queue<'static>,
    hook: Option<KernelObject>,
    launching: Launching,
    launched: &'w mut Option<Launched<'a, E::Job>>,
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
        launched: &mut Option<Launched<'a, E::Job>>,
    ) -> (Step, bool) {
        let (queue, hook) = (consumer.queue(), consumer.hook);
        let mut poll = Poll { worker: self, index, place, queue, hook, launching, launched };
        let mut steps: u32 = 0;
        let step = loop {
            let step = consumer.processor.serve(queue, self.executor.signals(), &mut poll);
            steps += u32::from(step.advanced());
            if !step.advanced() || poll.launched.is_some() || steps == STEPS_IN_A_POLL {
                break step;
            }
        };
        if steps > 0 {
            if let Some(left) = consumer.fenced_polls.checked_sub(1) {
                // A full poll is a sign of a stream of packets.
                consumer.fenced_polls = if steps == STEPS_IN_A_POLL { 0 } else { left };
                if consumer.fenced_polls == 0 {
                    queue.doorbell().set_fenced(false);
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
    pub(super) fn lease(&self) -> Option<Lease<'a, Record<E::Job>>> {
        self.scheduler.table.lease(self.unit)
    }

    /// Makes a job claimable by all.
    #[inline]
    pub(super) fn publish(
        &self,
        place: &CpuQueue,
        lease: &mut Lease<'a, Record<E::Job>>,
        record: &Record<E::Job>,
    ) {
        if record.is_unlisted {
            place.shared.unlisted.fetch_add(1, Relaxed);
        }
        let units = record.workgroups.div_ceil(record.workgroups_in_unit());
        lease.publish(*record, record.queue, record.kernel, units as u32);
        if !record.is_unlisted {
            // Release: pairs with `CpuQueue::listed`.
            place.shared.listed.store(lease.entry().ticket().0, Release);
        }
    }
}

impl<J> Record<J> {
    /// The dispatch table counts in 32 bits, so a unit of a larger grid is several workgroups.
    #[inline]
    pub(super) fn workgroups_in_unit(&self) -> u64 {
        (self.workgroups >> 31) + 1
    }
}

impl<E: Executor> Agent for Poll<'_, '_, E> {
    #[inline]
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
        let (job, workgroups) = match worker.executor.prepare(index, queue, dispatch, hook) {
            Ok(prepared) => prepared,
            Err(cause) => {
                lease.into_iter().for_each(Lease::release);
                return self.skip(dispatch, cause);
            }
        };
        let (is_unlisted, id) = (interleaves || overtakes(), dispatch.id() as u32);
        place.count_launch();
        let record =
            Record { workgroups, kernel, queue: index, id, is_child: false, is_unlisted, job };
        if workgroups > 1 && !interleaves {
            lease = worker.lease();
        }
        match lease {
            None => *self.launched = Some(Launched::Alone(record)),
            Some(mut lease) => {
                worker.publish(place, &mut lease, &record);
                *self.launched = Some(Launched::Shared(lease));
            }
        }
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
    fn skip(&mut self, dispatch: &Dispatch, cause: Error) -> Result<Launch> {
        if cause != Error::Cancelled {
            return Err(cause);
        }
        self.ended(dispatch.id(), Some(cause));
        self.queue.discard(&(*dispatch.packet()).into(), cause, self.worker.executor.signals());
        Ok(Launch::Running)
    }
}
