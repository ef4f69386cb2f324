//! Waits across streams: one lends the other a completion signal to name in a barrier packet.

use super::encoder::test_value;
use super::flight::Cover;
use super::ledger::{Ledger, Work};
use super::pool::{KEPT, Pooled};
use super::progress::{Guard, Standstill};
use super::{Dependency, Event, Stream, Watch};
use crate::abi::Condition;
use crate::atomic::Ordering::*;
use crate::{Error, Result};

/// How far a chain of barriers is followed in search of a fault.
const AUDIT_HOPS: usize = 64;

/// What another stream says about one of its events.
pub(super) enum Answer<'a> {
    Ended(Result<()>),
    Loan(&'a Pooled<'a>),
    /// Ask again after the watch. True if that is for want of a signal to lend.
    Later(bool),
}

/// Why a barrier in the ring is shut.
enum Blocker<'a> {
    /// Its signal has failed.
    Failed,
    /// It waits for this stream.
    Lender(&'a Stream<'a>),
    /// It waits for something else, or work before it has yet to end.
    Other,
}

impl<'a> Stream<'a> {
    /// For another stream, whose next record waits for `sequence` of this one.
    pub(super) fn answer(
        &'a self,
        sequence: u64,
        fails_too: bool,
        watch: &mut Watch<'a>,
    ) -> Answer<'a> {
        let mut ledger = self.lock();
        if let Err(cause) = ledger.check_issued(sequence) {
            return Answer::Ended(Err(cause));
        }
        let (before, mut caught_up) = (*watch, false);
        loop {
            let outcome = ledger.outcome(sequence).or_else(|cause| match fails_too {
                true => Err(cause),
                false => Ok(()),
            });
            let to = ledger.binding.filter(|_| sequence >= ledger.completed);
            let Some(to) = to.filter(|_| outcome.is_ok()) else {
                return Answer::Ended(outcome);
            };
            let mut lacks_signal = false;
            match ledger.cover(to, sequence, watch) {
                Cover::Marker(packets) => {
                    ledger = self.publish(ledger, packets);
                    continue;
                }
                Cover::By(pooled) => {
                    lacks_signal = self.loans.load(Relaxed) as usize + KEPT >= ledger.pool.len();
                    if !lacks_signal && to.queue.fault().is_none() {
                        pooled.hold();
                        self.loans.fetch_add(1, Relaxed);
                        return Answer::Loan(pooled);
                    }
                    watch.add_pending(pooled.signal);
                }
                Cover::Later => {}
            }
            if caught_up {
                Self::watch_bell(&mut ledger, watch);
                return Answer::Later(lacks_signal);
            }
            (*watch, caught_up) = (before, true);
            ledger = self.catch_up(ledger, watch);
        }
    }

    /// Ends a loan made by `answer`.
    pub(super) fn take_back(&self, pooled: &Pooled<'a>) {
        pooled.release();
        self.loans.fetch_sub(1, Relaxed);
    }

    /// Asks about the event that the next record waits for. Returns a standstill if it must wait
    /// on the host.
    pub(super) fn resolve(
        &'a self,
        mut ledger: Guard<'a>,
        event: Event<'a>,
    ) -> (Guard<'a>, Option<Standstill<'a>>) {
        let next = ledger.encoded;
        let fails_too = matches!(ledger.record(next).work, Work::Wait(Dependency::Event(_)));
        drop(ledger);
        let mut watch = Watch::default();
        let answer = event.stream.answer(event.sequence, fails_too, &mut watch);
        let mut ledger = self.lock();
        // Another thread may have asked too.
        let open = ledger.encoded == next && matches!(ledger.record(next).work, Work::Wait(_));
        match answer {
            Answer::Ended(outcome) if open => _ = ledger.pass(outcome),
            Answer::Loan(pooled) if open => {
                ledger.record(next).work = Work::Loan(event.stream, pooled);
                ledger.borrowed += 1;
            }
            Answer::Loan(pooled) => event.stream.take_back(pooled),
            Answer::Later(lacks_signal) if open => {
                let lacks_room = lacks_signal && ledger.borrowed > 0;
                return (ledger, Some(Standstill { watch, lacks_room }));
            }
            _ => {}
        }
        (ledger, None)
    }

    /// A GPU's barrier waits for ever on a signal that has failed. This follows the barriers that
    /// block this stream, and faults a stream whose barrier can no longer open.
    #[cold]
    pub(super) fn audit(&'a self) {
        let mut stream = self;
        for _ in 0..AUDIT_HOPS {
            let mut ledger = stream.catch_up(stream.lock(), &mut Watch::default());
            match (ledger.blocker(), ledger.binding) {
                (Some(Blocker::Failed), Some(to)) => {
                    return drop(stream.settle(ledger, to, Error::DependencyFailed));
                }
                (Some(Blocker::Lender(lender)), _) => stream = lender,
                _ => return,
            }
        }
    }
}

impl<'a> Ledger<'a> {
    /// What keeps the first barrier that is shut from opening.
    fn blocker(&mut self) -> Option<Blocker<'a>> {
        let end = if self.borrowed > 0 { self.encoded } else { 0 };
        // Work before a barrier has a signal, and is left to end.
        let busy = self.flying.clone().next().map(|oldest| self.flight(oldest).through);
        (self.completed..end).find_map(|sequence| {
            let (lender, until, mask) = match self.record(sequence).work {
                Work::Loan(lender, pooled) => {
                    (Some(lender), pooled.signal.until(Condition::Equal, 0), -1)
                }
                Work::Wait(Dependency::Signal(it)) => (None, it.until(Condition::Equal, 0), -1),
                Work::Barred(until, mask) => (None, until, mask),
                _ => return None,
            };
            // A command that was skipped has no barrier.
            let last = (sequence..end).find(|&later| self.record(later).last);
            let skipped = last.is_some_and(|last| self.record(last).failure.is_some());
            match test_value(until, mask) {
                _ if skipped => None,
                Some(Ok(())) => None,
                Some(Err(_)) if busy.is_none_or(|end| end > sequence) => Some(Blocker::Failed),
                _ => Some(lender.map_or(Blocker::Other, Blocker::Lender)),
            }
        })
    }
}
