//! Parking queues that have nothing to do, and emptying those that are closed.
//!
//! A queue leaves the active set, watches the signals that could move it, and after one fence for
//! the whole batch is polled once more. Whatever happens later finds the watch and activates it.

use super::launch::Launching;
use super::queue::{Consumer, CpuQueue, FENCED_POLLS};
use super::table::Lease;
use super::{Executor, PRIORITIES, Worker};
use crate::atomic::{Ordering::*, fence};
use crate::{Error, Signals, Step};
use heapless::Vec;

/// How many queues are parked behind one fence. A search that meets this many idle queues parks
/// them, so that searches stay short.
pub(super) const BATCH: usize = if cfg!(target_os = "none") { 4 } else { 16 };

/// An active queue, and the priority of the set that it was found in.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub index: u32,
    pub priority: u8,
}

/// A queue that has left the active set, and how it stood then.
struct Parked {
    index: u32,
    progress: u32,
    step: Step,
    /// Whether all that can move it is a doorbell whose writers fence.
    is_fenced: bool,
}

impl<'a, E: Executor> Worker<'a, E> {
    /// Before a sleep: parks the queues that this worker owns or nobody does, and disowns those
    /// that must stay active. Returns whether one of them has work after all.
    pub fn park_all(&self) -> bool {
        let (scheduler, me) = (self.scheduler, self.as_owner());
        let sets = (0..PRIORITIES as u8).zip(&scheduler.active);
        let all = sets.flat_map(|(priority, set)| {
            set.iter_from(0).map(move |index| Found { index, priority })
        });
        let mut mine =
            all.filter(|found| scheduler.queue(found.index).is_some_and(|it| it.disown(me)));
        let mut has_work = false;
        loop {
            let mut batch: Vec<Found, BATCH> = Vec::new();
            mine.by_ref().take(BATCH).for_each(|found| _ = batch.push(found));
            if batch.is_empty() {
                return has_work;
            }
            has_work |= self.park(&batch);
        }
    }

    /// Parks those of at most [`BATCH`] queues that can be. Returns whether one has work after all.
    #[inline(never)]
    pub(super) fn park(&self, candidates: &[Found]) -> bool {
        let (mut batch, mut has_work): (Vec<Parked, BATCH>, bool) = (Vec::new(), false);
        let parked =
            candidates.iter().filter_map(|&found| self.begin_parking(found, &mut has_work));
        parked.for_each(|parked| _ = batch.push(parked));
        if batch.iter().all(|parked| parked.is_fenced) {
            // Pairs with the writers' fence.
            fence(SeqCst);
        } else {
            self.scheduler.platform.fence_all_threads();
        }
        for parked in batch.iter().filter(|parked| !self.is_unchanged(parked)) {
            self.scheduler.activate(parked.index);
            has_work = true;
        }
        has_work
    }

    fn poll_without_launching(
        &self,
        queue: (u32, &'a CpuQueue),
        it: &mut Consumer,
    ) -> (Step, bool) {
        self.poll(queue, it, Launching::Never, &mut None)
    }

    fn begin_parking(
        &self,
        Found { index, priority }: Found,
        has_work: &mut bool,
    ) -> Option<Parked> {
        let (scheduler, place) = (self.scheduler, self.scheduler.queue(index)?);
        // Whoever ends a running dispatch parks the queue, and must not find the lock held by a worker
        // that is leaving it active.
        let mut consumer = (place.running() == 0).then(|| place.try_lock())??;
        let (step, advanced) = self.poll_without_launching((index, place), &mut consumer);
        if advanced || place.running() > 0 {
            *has_work = true;
            return None;
        } else if step == Step::Busy {
            drop(consumer);
            *has_work |= self.takes_on(index, place);
            return None;
        }
        scheduler.deactivate(index, priority.into());
        let (queue, is_blocked) = (consumer.queue(), step == Step::Blocked);
        // A dependency that has just been destroyed is found by the poll after the fence.
        let blockers = is_blocked.then(|| consumer.blocked_on()).into_iter().flatten();
        let blockers = blockers.filter_map(|handle| self.executor.signals().find(handle));
        let own = if is_blocked { queue.status() } else { queue.doorbell() };
        if !self.executor.watch(consumer.entry, &mut blockers.chain([own])) {
            // These signals cannot wake a worker, so the queue stays active for the one with a timer.
            scheduler.active.get(usize::from(priority))?.insert(index);
            return None;
        }
        place.disown(self.as_owner());
        let is_fenced = step == Step::Idle && consumer.fenced_polls > 0;
        if is_fenced {
            consumer.fenced_polls = FENCED_POLLS;
        } else if step == Step::Idle {
            consumer.queue().doorbell().set_fenced(true);
        }
        Some(Parked { index, progress: place.progress(), step, is_fenced })
    }

    /// A dispatch has arrived in an active queue, and so has woken nobody. Returns whether this worker
    /// can launch it, or else wakes one that its CU mask allows.
    fn takes_on(&self, index: u32, place: &CpuQueue) -> bool {
        if self.is_masked_out(index, place) {
            self.scheduler.wake_allowed(index, place, 1);
            return false;
        }
        !self.interleaves(place) || self.lease().map(Lease::release).is_some()
    }

    fn is_unchanged(&self, &Parked { index, progress, step, .. }: &Parked) -> bool {
        let Some(place) = self.scheduler.queue(index) else { return true };
        let Some(mut consumer) = place.try_lock() else { return place.is_vacant() };
        if step == Step::Idle && place.progress() == progress {
            // The fence on all threads has been made, and nobody has turned the doorbell's off.
            consumer.fenced_polls = FENCED_POLLS;
        }
        self.poll_without_launching((index, place), &mut consumer).0 == step
            && place.progress() == progress
    }

    /// Gives up all that a faulted queue has not started, since every worker may be busy or gone.
    /// Returns whether the queue is then empty, with nothing running.
    pub fn drain(&self, index: u32, cause: Error) -> bool {
        let Some(place) = self.scheduler.queue(index) else { return true };
        if place.running() > 0 {
            self.cancel_unclaimed(index, cause, |_| true);
        }
        let Some(mut consumer) = self.scheduler.lock(index) else { return true };
        loop {
            if let (step, false) = self.poll_without_launching((index, place), &mut consumer) {
                return step == Step::Idle && place.running() == 0;
            }
        }
    }
}
