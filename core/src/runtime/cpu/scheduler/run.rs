//! Running a dispatch: alone, or a share of it and then whatever can be stolen.

use super::queue::{CpuQueue, Traits};
use super::shuffle::{Random, permute};
use super::table::{Claim, Entry, Lease};
use super::{Executor, Job, Progress, Role, Worker};
use crate::abi::KernelObject;
use crate::atomic::{Ordering::Relaxed, spin_loop};
use crate::{Dispatch, Error, Result};

/// How long a launcher waits for the other workers' shares before it steals from them. A steal
/// moves the victim's data and counter to another cache, which costs about as much.
const STEAL_AFTER_NS: u64 = 2_000;
/// How long a worker stays with one dispatch or queue while other queues are active.
pub(super) const TIME_SLICE_NS: u64 = 100_000;
/// How long one claim should take. Shorter workgroups are claimed several at a time.
const CLAIM_NS: u64 = 4_000;
/// The most units in one claim. If they turn out to be long, other queues wait for them all.
const LONGEST_CLAIM: u32 = 16;

/// One worker's turn at a shared dispatch.
struct Turn<'a, K> {
    index: u32,
    queue: &'a CpuQueue,
    entry: Entry<'a, Job<K>>,
    claim: Claim<'a, Job<K>>,
    slice_end: Option<u64>,
    /// Whether the worker is to go before all units have been claimed.
    is_leaving: bool,
    has_run: bool,
}

impl<'a, E: Executor> Worker<'a, E> {
    /// Runs a whole dispatch, and completes it.
    #[inline]
    pub(super) fn run_alone(&self, queue: &CpuQueue, job: &Job<E::Kernel>) {
        let outcome = self.executor.run(job, None, 0..job.workgroups);
        self.end_work();
        self.finish(queue, job, outcome.err());
    }

    #[inline]
    fn finish(&self, queue: &CpuQueue, job: &Job<E::Kernel>, failure: Option<Error>) {
        self.executor.complete(job, failure);
        if !job.is_child {
            queue.retire();
        }
    }

    /// Runs `dispatch` ahead of the ring, as part of `parent`. `started` is called once it is sure to
    /// run. Other workers help, and may still be at it when this returns.
    ///
    /// # Safety
    /// `parent` is running, and does not complete before `dispatch` has.
    pub unsafe fn run_child(
        &mut self,
        parent: &Job<E::Kernel>,
        dispatch: &Dispatch,
        started: impl FnOnce(),
    ) -> Result<()> {
        let (index, kernel) = (parent.index, dispatch.packet().kernel_object);
        let queue = self.scheduler.queue(index).ok_or(Error::InvalidQueue)?;
        let retained = self.executor.retain(kernel)?;
        // SAFETY: the parent is counted as running until then.
        let mut job = unsafe { Job::new((index, parent.queue()), dispatch, kernel, retained) };
        (job.is_child, job.is_unlisted) = (true, true);
        started();
        match (job.workgroups > 1).then(|| self.lease()).flatten() {
            None => self.run_alone(queue, &job),
            Some(mut lease) => {
                self.publish(queue, &mut lease, &job);
                self.begin_work(index, queue, lease.entry().units - 1, true);
                self.join(index, queue, lease.entry(), Some(lease));
            }
        }
        Ok(())
    }

    /// Helps with one of the queue's unlisted dispatches. Returns whether it ran anything.
    #[cold]
    pub(super) fn join_unlisted(&mut self, index: u32, queue: &'a CpuQueue) -> bool {
        self.turn = self.turn.wrapping_add(1);
        let seed = self.random.as_mut().map_or(self.turn, |random| random.next() as u32);
        let mut entries = self.scheduler.table.of_queue(index, seed);
        entries.any(|entry| self.may_join(&entry) && self.join(index, queue, entry, None))
    }

    /// Only a regular worker adds to the workgroups of a dispatch that are waiting already.
    #[inline]
    pub(super) fn may_join(&self, entry: &Entry<'_, Job<E::Kernel>>) -> bool {
        (self.role == Role::Regular || self.has_idled || !entry.has_waiting_workgroup())
            && self.executor.accepts(entry.kernel())
    }

    /// Takes part in a shared dispatch, whose launcher has `lease`. Returns whether it ran anything.
    #[inline(never)]
    pub(super) fn join(
        &mut self,
        index: u32,
        queue: &'a CpuQueue,
        entry: Entry<'a, Job<E::Kernel>>,
        lease: Option<Lease<'a, Job<E::Kernel>>>,
    ) -> bool {
        let (claim, count) = (entry.begin_claim(), entry.share_count());
        let turn = &mut Turn {
            index,
            queue,
            entry,
            claim,
            slice_end: None,
            is_leaving: false,
            has_run: false,
        };
        let own = self.unit.checked_rem(count).unwrap_or(0);
        self.run_share(turn, own, lease.is_some());
        self.report(turn);
        // The others wait longer, so that the launcher's next dispatch usually comes first.
        let is_settled = match &lease {
            Some(lease) => self.spin_until(turn, STEAL_AFTER_NS, || lease.is_complete()),
            None => self.spin_until(turn, 2 * STEAL_AFTER_NS, || {
                queue.listed() != Some(entry.ticket()) && queue.shared.unlisted.load(Relaxed) == 0
            }),
        };
        if !is_settled {
            let mut is_any_absent = false;
            for victim in (own + 1..count).chain(0..own) {
                is_any_absent |= self.run_share(turn, victim, false);
            }
            self.steals_at_once = is_any_absent;
            if !turn.is_leaving {
                queue.unlist(entry.ticket());
            }
            self.report(turn);
        }
        if let Some(lease) = lease {
            self.end_work();
            self.complete(if is_settled { Some(lease) } else { lease.detach() });
        }
        turn.has_run
    }

    /// Gives the other workers a moment for their shares, unless some cannot be at them or there is
    /// other work. Returns whether `is_settled` came true.
    #[inline]
    fn spin_until(
        &self,
        turn: &Turn<'a, E::Kernel>,
        limit: u64,
        is_settled: impl Fn() -> bool,
    ) -> bool {
        let scheduler = self.scheduler;
        let may_spin = self.role == Role::Regular
            && !(cfg!(loom) || turn.is_leaving || self.steals_at_once)
            && !(scheduler.pool.has_sleeper() || self.interleaves(turn.queue))
            && scheduler.is_only_active(turn.index);
        let mut end: Option<u64> = None;
        for spins in 1u32.. {
            if !may_spin || is_settled() {
                return may_spin;
            }
            spin_loop();
            if spins % 8 == 0 {
                let now = scheduler.platform.now();
                if now >= *end.get_or_insert(now + limit) {
                    break;
                }
            }
        }
        false
    }

    /// Claims and runs the units of one share. Returns whether nobody had begun it.
    #[inline]
    fn run_share(
        &mut self,
        turn: &mut Turn<'a, E::Kernel>,
        number: u32,
        mut has_begun: bool,
    ) -> bool {
        let (share, platform) = (turn.entry.share(number), self.scheduler.platform);
        // Half of a share at most is out of other workers' reach.
        let (limit, shape) = (share.len() as u32 / 2, (turn.entry.kernel(), turn.entry.units));
        let limit = if self.interleaves(turn.queue) { 1 } else { limit.clamp(1, LONGEST_CLAIM) };
        let mut most = if self.claim_size.0 == shape { self.claim_size.1.min(limit) } else { 1 };
        let (mut claimed_at, mut was_untouched) = ((limit > 1).then(|| platform.now()), false);
        has_begun |= !turn.claim.is_empty();
        while !turn.is_leaving
            && let Some((units, job)) = turn.claim.take(number, &share, most)
        {
            if !core::mem::replace(&mut has_begun, true) {
                self.begin_work(turn.index, turn.queue, 0, false);
            }
            was_untouched |= units.start == share.start;
            turn.has_run = true;
            let is_last = units.end == share.end;
            match self.run_units(job, turn.entry, units) {
                Ok(Progress::Done) => {}
                Ok(Progress::Again) => turn.claim.ask_again(),
                Err(cause) => turn.claim.fail(cause),
            }
            if let Some(claimed_at) = claimed_at.as_mut().filter(|_| !is_last) {
                let now = platform.now();
                most = match (now - core::mem::replace(claimed_at, now)) / CLAIM_NS {
                    0 => (most * 2).min(limit),
                    1..4 => most.div_ceil(2),
                    _ => 1,
                };
                self.claim_size = (shape, most);
            }
            turn.is_leaving = self.is_wanted_elsewhere(turn);
            if is_last {
                break;
            }
        }
        was_untouched
    }

    #[inline]
    fn run_units(
        &self,
        job: &Job<E::Kernel>,
        entry: Entry<'a, Job<E::Kernel>>,
        units: core::ops::Range<u32>,
    ) -> Result<Progress> {
        let (mut start, count) = (u64::from(units.start), units.len() as u64);
        if let Some(seed) = self.scheduler.settings.reorder_seed.filter(|_| count == 1) {
            start =
                permute(start, entry.units.into(), Random(seed ^ job.dispatch.id() & 0xFFFF_FFFF));
        }
        let each = job.workgroups_in_unit();
        let end = (start + count).saturating_mul(each).min(job.workgroups);
        self.executor.run(job, Some(entry.index), start * each..end)
    }

    /// Whether a queue of a higher priority is active, or this one has had its turn.
    #[inline]
    fn is_wanted_elsewhere(&self, turn: &mut Turn<'a, E::Kernel>) -> bool {
        let mut sets = self.scheduler.active.iter().skip(turn.queue.priority() as usize);
        if self.role == Role::Nested {
            return false;
        }
        let has_rival = sets.next().is_some_and(|set| set.has_other_than(turn.index));
        if sets.any(|set| !set.is_empty()) || self.interleaves(turn.queue) {
            return true;
        }
        (has_rival || self.role != Role::Regular) && {
            let now = self.scheduler.platform.now();
            now >= *turn.slice_end.get_or_insert(now + TIME_SLICE_NS)
        }
    }

    #[inline]
    fn report(&self, turn: &mut Turn<'a, E::Kernel>) {
        let claim = core::mem::replace(&mut turn.claim, turn.entry.begin_claim());
        if !claim.is_empty() {
            self.end_work();
            let own = self.unit % self.scheduler.settings.shares();
            self.complete(claim.report(own));
        }
    }

    /// Ends a shared dispatch whose units are all over, if there is one, or begins its next round.
    pub(super) fn complete(&self, lease: Option<Lease<'a, Job<E::Kernel>>>) {
        let Some(mut lease) = lease else { return };
        while lease.outcome() == Ok(true) {
            lease.restart();
            let Some(complete) = lease.detach() else { return };
            lease = complete;
        }
        let Some(job) = lease.record() else { return };
        let Some(queue) = self.scheduler.queue(job.index) else { return };
        if job.is_unlisted {
            queue.shared.unlisted.fetch_sub(1, Relaxed);
        }
        self.finish(queue, job, lease.outcome().err());
        lease.release();
    }

    /// Gives up the unclaimed workgroups of a queue's dispatches whose kernels `is_meant`.
    pub fn cancel_unclaimed(
        &self,
        index: u32,
        cause: Error,
        is_meant: impl Fn(KernelObject) -> bool,
    ) {
        for entry in self.scheduler.table.of_queue(index, 0).filter(|it| is_meant(it.kernel())) {
            let mut claim = entry.begin_claim();
            claim.fail(cause);
            self.complete(claim.report(0));
        }
        while let Some((queue, job)) =
            self.scheduler.queue(index).zip(self.take_batched(index, &is_meant))
        {
            self.finish(queue, &job, Some(cause));
        }
    }

    /// Gets `helpers` to search, and moves to a core that the queue's CU mask allows.
    #[inline]
    pub(super) fn begin_work(&self, index: u32, queue: &CpuQueue, helpers: u32, first: bool) {
        let (scheduler, mut helpers) = (self.scheduler, helpers);
        if queue.traits().contains(Traits::MASKED) {
            let allows = |unit: u32| scheduler.allows(index, queue, unit);
            scheduler.pool.wake(core::mem::take(&mut helpers), &allows);
            let mut units = core::iter::once(self.unit).chain(0..scheduler.settings.workers);
            self.executor.bind(units.find(|&unit| allows(unit)));
        }
        scheduler.pool.begin(self.number, helpers, first);
    }

    /// Comes before a completion, so that whoever it lets submit finds a searcher and wakes nobody.
    #[inline]
    fn end_work(&self) {
        self.scheduler.pool.end(self.number);
    }
}
