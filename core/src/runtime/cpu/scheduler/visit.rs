//! One worker's visit to one queue: it helps with what is running, or launches what is next.

use super::launch::{Launched, Launching};
use super::park::BATCH;
use super::queue::{ConsumerGuard, CpuQueue, NOBODY, Traits};
use super::worker::STEAL_CHECK_NS;
use super::{Executor, Role, Worker};
use crate::abi::{Header, PacketType};
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::{Deadline, Step};

/// A dispatch shorter than this is not worth another worker's cache misses. Without optimisation an
/// empty one takes several microseconds.
const SHORT_NS: u64 = if cfg!(debug_assertions) { 20_000 } else { 500 };
/// After this many short dispatches in a row, a queue's owner stops timing them and works alone.
const SHORT_STREAK: u32 = 16;
/// Independent dispatches that are shorter than this are taken in batches.
const BATCHED_NS: u64 = 40 * SHORT_NS;
/// In the reordering mode, how long a worker waits for more packets to mix with those it has.
const GATHER_NS: u64 = 50_000;

impl<'a, E: Executor> Worker<'a, E> {
    /// Works on one queue only. Returns whether it got anywhere.
    pub fn help(&mut self, index: u32) -> bool {
        self.scheduler.queue(index).is_some_and(|queue| self.visit(index, queue).is_ok())
    }

    /// Whether the queue's CU mask leaves this worker only the packets that run no kernel.
    #[inline]
    pub(super) fn is_masked_out(&self, index: u32, queue: &CpuQueue) -> bool {
        !matches!(self.role, Role::Spare | Role::Guest)
            && !self.scheduler.allows(index, queue, self.unit)
    }

    /// Fails with why it got nowhere.
    #[inline]
    pub(super) fn visit(&mut self, index: u32, queue: &'a CpuQueue) -> Result<(), Step> {
        let (scheduler, me) = (self.scheduler, self.as_owner());
        let mut launching = Launching::InTurn;
        if self.is_masked_out(index, queue) {
            queue.disown(me);
            launching = Launching::Never;
        } else if self.interleaves(queue) {
            return self.visit_interleaving(index, queue);
        } else if (me == NOBODY || self.has_batch()) && self.run_batched(index, queue)
            || self.join_listed(index, queue, &mut launching)
            || queue.shared.unlisted.load(Relaxed) > 0 && self.join_unlisted(index, queue)
        {
            return Ok(());
        }
        let owner = queue.owner();
        if owner != me && owner != NOBODY && me != NOBODY && !self.has_stalled(queue) {
            return Err(Step::Busy);
        }
        let (mut consumer, mut launched) = (queue.try_lock().ok_or(Step::Busy)?, None);
        let (step, advanced) = self.poll((index, queue), &mut consumer, launching, &mut launched);
        if owner == me || launched.is_some() {
            let visits = &queue.owned.visits;
            visits.store(visits.load(Relaxed).wrapping_add(1), Relaxed);
        }
        if launched.is_some() {
            self.run_launched((index, queue), consumer, owner, &mut launched);
            return Ok(());
        }
        let is_running = queue.running() > 0;
        queue.listed().filter(|_| !is_running).inspect(|&ticket| queue.unlist(ticket));
        drop(consumer);
        if launching == Launching::Never && step == Step::Busy {
            scheduler.wake_allowed(index, queue, u32::from(!is_running));
        } else if advanced && launching != Launching::Never && me != NOBODY {
            queue.set_owner(me);
        }
        if advanced {
            self.executor.rest();
        }
        let may_steal = is_running && launching != Launching::Never;
        (advanced || may_steal && self.run_batched(index, queue)).then_some(()).ok_or(step)
    }

    /// Decides who owns the queue from now on, and runs the dispatch that this worker has just
    /// launched. The queue was `owner`'s before.
    #[inline(always)]
    fn run_launched(
        &mut self,
        (index, queue): (u32, &'a CpuQueue),
        mut consumer: ConsumerGuard<'_>,
        owner: u32,
        launched: &mut Option<Launched<'a, E::Kernel>>,
    ) {
        let (platform, me, streak) =
            (self.scheduler.platform, self.as_owner(), &queue.owned.short_streak);
        // A dispatch that another worker had to take over from was not short.
        let is_taken_over = owner != me && owner != NOBODY;
        let shorts = if is_taken_over { 0 } else { streak.load(Relaxed) };
        let is_timed = shorts < SHORT_STREAK;
        // Another worker gets the ring if its next dispatch can overlap this one, or if one is waiting
        // and this worker owns another queue.
        let last = self.last_queue.filter(|&last| last != index);
        let has_two =
            last.and_then(|it| self.scheduler.queue(it)).is_some_and(|it| it.owner() == me);
        let next =
            (is_timed || has_two).then(|| consumer.header_ahead(0)).filter(|it| !it.is_invalid());
        let is_dispatch = |it: Header| it.packet_type() == Some(PacketType::KernelDispatch);
        let overlaps = is_timed && next.is_some_and(|header| !header.barrier());
        let hands_over = overlaps || has_two && next.is_some_and(is_dispatch);
        if overlaps
            && (SHORT_NS..BATCHED_NS).contains(&self.last_duration)
            && !consumer.queue().is_profiling()
        {
            self.fill_batch((index, queue), &mut consumer);
        }
        drop(consumer);
        queue.set_owner(if hands_over { NOBODY } else { me });
        let is_first = owner != me || me == NOBODY;
        let helpers = u32::from(hands_over) + u32::from(is_first && self.is_another_unowned(index));
        if let Some(Launched::Alone(job)) = launched {
            self.begin_work(index, queue, helpers, is_first);
            let started = is_timed.then(|| platform.now());
            self.run_alone(queue, job);
            if let Some(started) = started {
                self.last_duration = platform.now() - started;
                let is_short = self.last_duration < SHORT_NS;
                if is_short || shorts > 0 || is_taken_over {
                    streak.store(if is_short { shorts + 1 } else { 0 }, Relaxed);
                }
                self.unchecked_searches *= u32::from(is_short);
            }
        } else if let Some(Launched::Shared(lease)) = launched.take() {
            let entry = lease.entry();
            self.begin_work(index, queue, helpers.saturating_add(entry.units - 1), is_first);
            self.join(index, queue, entry, Some(lease));
            self.unchecked_searches = 0;
        }
    }

    /// Helps with the queue's newest shared dispatch, and returns whether it ran anything. A worker
    /// that may not can launch past it instead.
    #[inline]
    fn join_listed(&mut self, index: u32, queue: &'a CpuQueue, launching: &mut Launching) -> bool {
        // An owner that has just completed the dispatch goes straight on to the ring.
        let may_be_running = |_: &_| queue.owner() != self.as_owner() || queue.running() > 0;
        let Some(ticket) = queue.listed().filter(may_be_running) else { return false };
        match self.scheduler.table.find(ticket) {
            Some(entry) if self.may_join(&entry) => return self.join(index, queue, entry, None),
            Some(_) => *launching = Launching::Overtaking,
            None => queue.unlist(ticket),
        }
        false
    }

    /// Whether one of the next active queues has no worker yet. Whoever takes that one asks in turn.
    fn is_another_unowned(&self, index: u32) -> bool {
        let others = self.scheduler.active.iter().flat_map(|set| set.iter_from(index + 1));
        let others = others.filter(|&other| other != index).take(BATCH);
        others.filter_map(|other| self.scheduler.queue(other)).any(|queue| queue.owner() == NOBODY)
    }

    /// For a hook, and in the reordering mode: launches what AQL allows, then runs one unit.
    #[cold]
    fn visit_interleaving(&mut self, index: u32, queue: &'a CpuQueue) -> Result<(), Step> {
        let (mut step, mut advanced, mut units) = (Step::Busy, false, 0u32);
        let gathers = self.role == Role::Regular && !queue.traits().contains(Traits::HOOKED);
        let mut consumer = queue.try_lock();
        if consumer.is_none() && gathers {
            return Err(step);
        }
        while let Some(consumer) = &mut consumer {
            let mut launched = None;
            let polled = self.poll((index, queue), consumer, Launching::InTurn, &mut launched);
            (step, advanced) = (polled.0, advanced | polled.1);
            let Some(Launched::Shared(lease)) = launched else { break };
            units = units.saturating_add(lease.entry().units);
            self.complete(lease.detach());
            if gathers && consumer.header_ahead(0).is_invalid() {
                let platform = self.scheduler.platform;
                platform.wait(&AtomicU32::new(0), 0, Deadline(platform.now() + GATHER_NS));
            }
        }
        drop(consumer);
        if units > 0 {
            self.begin_work(index, queue, units - 1, true);
        }
        let has_run = queue.running() > 0 && self.join_unlisted(index, queue);
        self.scheduler.pool.end(self.number);
        self.executor.rest();
        (has_run || advanced).then_some(()).ok_or(step)
    }

    /// Whether the owner has stayed away from the queue since the last steal check. Checks are spaced
    /// out, because each takes a cache line from the owner.
    #[inline]
    fn has_stalled(&self, queue: &CpuQueue) -> bool {
        if !self.checks_steals {
            return false;
        }
        let (now, check) = (self.scheduler.platform.now(), &queue.steal_check);
        if now.saturating_sub(check.time.load(Relaxed)) < STEAL_CHECK_NS {
            return false;
        }
        check.time.store(now, Relaxed);
        let visits = queue.owned.visits.load(Relaxed);
        check.visits.swap(visits, Relaxed) == visits
    }
}
