//! Everything that moves a stream on after a command is accepted, and the one loop that waits.
//!
//! No thread holds two streams' locks, and none holds one across user code, a doorbell or a wait.

use super::command::{Dependency, Event};
use super::encoder::{Cover, Packets, Stop};
use super::ledger::{Binding, Ledger, Work, interest};
use super::pool::{KEPT, Pooled};
use super::{Stream, Watch};
use crate::atomic::Ordering::*;
use crate::sync::MutexGuard;
use crate::{Deadline, Error, Order, Result, Wait};

pub(super) type Guard<'a> = MutexGuard<'a, Ledger<'a>>;

/// How far a chain of barriers is followed in search of a fault.
const AUDIT_HOPS: usize = 64;

/// A waiter stays awake behind this many packets, for as long as the agent takes that many in each
/// spell. Waking it would cost the agent more than the packets do.
const BRISK_PACKETS: u64 = 8;
const BRISK_SPELL_NS: u64 = 25_000;

/// What a caller waits for.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// This record is in the ring, or held by something other than a lack of room.
    Placed(u64),
    /// This record is in the ring.
    Encoded(u64),
    Completed(u64),
    Reclaimed(u64),
    /// It is reclaimed, and the callbacks up to it have returned.
    Finished(u64),
}

/// What another stream says about one of its events.
pub(super) enum Answer<'a> {
    Ended(Result<()>),
    Loan(&'a Pooled<'a>),
    /// Ask again after the watch. True if that is for want of a signal to lend.
    Later(bool),
}

/// Where [`Stream::progress`] stopped.
pub(super) struct Standstill<'a> {
    pub watch: Watch<'a>,
    /// Only the agent's progress is needed, to free a slot or a signal.
    pub lacks_room: bool,
}

impl<'a> Stream<'a> {
    #[inline]
    pub(super) fn lock(&'a self) -> Guard<'a> {
        self.ledger.lock(self.platform)
    }

    /// Runs `action` without the lock, on a stream that must not be detached meanwhile.
    fn unlocked<R>(&'a self, ledger: Guard<'a>, action: impl FnOnce() -> R) -> (Guard<'a>, R) {
        self.visitors.fetch_add(1, Relaxed);
        drop(ledger);
        let result = action();
        // Release: pairs with `detach`.
        self.visitors.fetch_sub(1, Release);
        (self.lock(), result)
    }

    fn publish(&'a self, ledger: Guard<'a>, packets: Packets<'a>) -> Guard<'a> {
        self.unlocked(ledger, || drop(packets)).0
    }

    /// Completes what has ended, and deals with a fault. `watch` gets the bell and the queue's
    /// status, as they were before the rest was looked at.
    fn catch_up(&'a self, mut ledger: Guard<'a>, watch: &mut Watch<'a>) -> Guard<'a> {
        if let Some(to) = ledger.binding.filter(|_| ledger.fault.is_none()) {
            watch.add(to.queue.status());
            if let Some(cause) = ledger.retire().or(to.queue.fault()) {
                ledger = self.settle(ledger, to, cause);
                watch.polled |= ledger.fault.is_none();
            }
        }
        ledger
    }

    /// Stops a faulted queue, and only then fails what was on it.
    #[cold]
    fn settle(&'a self, ledger: Guard<'a>, to: Binding<'a>, cause: Error) -> Guard<'a> {
        let (cause, first) = (to.queue.fault().unwrap_or(cause), ledger.first);
        let (mut ledger, quiet) = self.unlocked(ledger, || to.device.stop(to.queue, cause));
        if quiet && ledger.fault.is_none() && ledger.binding.is_some() && ledger.first == first {
            ledger.fail_submitted(cause);
        }
        ledger
    }

    /// Adds the bell to `watch`. The lock must have been held since the state was looked at.
    fn watch_bell(ledger: &mut Ledger<'a>, watch: &mut Watch<'a>) {
        ledger.interest |= interest::ENDED;
        watch.add(ledger.bell);
    }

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

    /// Does all that can be done without waiting. Only a server runs host steps and callbacks.
    pub(super) fn progress(
        &'a self,
        mut ledger: Guard<'a>,
        serving: bool,
    ) -> (Guard<'a>, Standstill<'a>) {
        let mut asked: Option<(u64, Standstill<'a>)> = None;
        loop {
            let held = asked.as_ref().filter(|(next, _)| *next == ledger.encoded);
            let (mut watch, mut lacks_room) =
                held.map_or_else(Default::default, |(_, held)| (held.watch, held.lacks_room));
            let held = held.is_some();
            ledger = self.catch_up(ledger, &mut watch);
            if let Some((release, block, len)) = ledger.reclaim() {
                ledger.releaser = self.platform.thread_id();
                drop(ledger);
                // SAFETY: the command has ended, and its block is not reclaimed until this returns.
                unsafe { release(block, len) };
                ledger = self.lock();
                ledger.releaser = 0;
                continue;
            }
            let may_call = serving && ledger.server == 0;
            if may_call && let Some(pending) = ledger.callbacks.pop_ready() {
                let outcome = pending.outcome.unwrap_or(Ok(()));
                (ledger, ()) =
                    self.call(ledger, pending.sequence, || pending.callback.call(outcome));
                continue;
            }
            let encodes = (serving || !ledger.options.worker) && (!held || ledger.fault.is_some());
            if let Some(to) = ledger.binding.filter(|_| encodes) {
                let next = ledger.encoded;
                match ledger.emit(self, to) {
                    Ok(Some(packets)) => {
                        ledger = self.publish(ledger, packets);
                        continue;
                    }
                    Ok(None) => continue,
                    Err(Stop::Drained) => {}
                    Err(stop @ (Stop::NoSlot | Stop::NoSignal)) => {
                        ledger.watch_for_room(stop, &mut watch);
                        lacks_room = true;
                    }
                    Err(Stop::Behind) => match ledger.cover(to, next - 1, &mut watch) {
                        Cover::By(pooled) => watch.add_pending(pooled.signal),
                        Cover::Marker(packets) => {
                            ledger = self.publish(ledger, packets);
                            continue;
                        }
                        Cover::Later => {}
                    },
                    Err(Stop::Host) if may_call => {
                        let finished: bool;
                        (ledger, finished) = self.run_on_host(ledger, to);
                        watch = Watch::default();
                        watch.polled = true;
                        asked = (!finished).then_some((next, Standstill { watch, lacks_room }));
                        continue;
                    }
                    Err(Stop::Host) => {}
                    // The test is made again, because the watch must be older than it.
                    Err(Stop::Signal(signal)) => {
                        watch.add(signal);
                        if let Ok(packets) = ledger.emit(self, to) {
                            (ledger, ()) = self.unlocked(ledger, || drop(packets));
                            continue;
                        }
                    }
                    Err(Stop::Foreign(event)) => {
                        let standstill: Option<Standstill<'a>>;
                        (ledger, standstill) = self.resolve(ledger, event);
                        asked = standstill.map(|standstill| (next, standstill));
                        continue;
                    }
                }
            }
            watch.audited = ledger.borrowed > 0;
            return (ledger, Standstill { watch, lacks_room });
        }
    }

    /// Calls user code as the stream's server.
    fn call<R>(
        &'a self,
        mut ledger: Guard<'a>,
        sequence: u64,
        function: impl FnOnce() -> R,
    ) -> (Guard<'a>, R) {
        (ledger.server, ledger.serving) = (self.platform.thread_id(), sequence);
        drop(ledger);
        let result = function();
        let mut ledger = self.lock();
        ledger.server = 0;
        ledger.ring_bell(interest::ENDED);
        (ledger, result)
    }

    /// Runs the host step that is next. Returns whether it is done with.
    fn run_on_host(&'a self, mut ledger: Guard<'a>, to: Binding<'a>) -> (Guard<'a>, bool) {
        let (next, timed) = (ledger.encoded, ledger.options.profiling);
        let so_far = ledger.poison.or(ledger.fault).map_or(Ok(()), Err);
        let (work, block) = (ledger.record(next).work, ledger.record(next).block);
        let start = self.platform.now();
        // SAFETY: whoever enqueued the command vouches for the step and its block.
        let (mut ledger, outcome) = self.call(ledger, next, || unsafe {
            match work {
                Work::Host(Some(function)) => function(block, so_far),
                _ => so_far.and_then(|()| to.device.transfer_on_host(&*block.cast())),
            }
        });
        if so_far.is_ok() && outcome == Err(Error::WouldBlock) {
            return (ledger, false);
        }
        if timed {
            ledger.record(next).times = start..self.platform.now().max(1);
        }
        let _ = ledger.pass(so_far.and(outcome));
        (ledger, true)
    }

    /// Waits for `goal`, doing whatever this thread may towards it.
    pub(super) fn reach(&'a self, mut ledger: Guard<'a>, goal: Goal, mut wait: Wait) -> Result<()> {
        let (mut naps, mut serving, mut fixed) = (0u32, false, wait == Wait::FOREVER);
        let mut last_taken: Option<u64> = None;
        loop {
            let standstill: Standstill<'a>;
            (ledger, standstill) = self.progress(ledger, serving);
            let Standstill { mut watch, lacks_room } = standstill;
            let Some(to) = ledger.binding else {
                return Ok(());
            };
            let callback = ledger.callbacks.first().map(|pending| pending.sequence);
            let calling = (ledger.server != 0).then_some(ledger.serving);
            let (reached, awaited) = match goal {
                Goal::Placed(record) => (record < ledger.encoded || !lacks_room, None),
                Goal::Encoded(record) => (record < ledger.encoded, None),
                Goal::Completed(record) => (record < ledger.completed, Some(record)),
                Goal::Reclaimed(record) => (record < ledger.reclaimed, Some(record)),
                Goal::Finished(record) => {
                    let mut calls = callback.into_iter().chain(calling);
                    let called = calls.all(|other| other > record);
                    (record < ledger.reclaimed && called, Some(record))
                }
            };
            // A thread that stays to wait for room needs no help.
            let stays = lacks_room && !reached && wait == Wait::FOREVER && callback.is_none();
            let unattended = ledger.encoded < ledger.accepted || callback.is_some();
            if unattended && !stays && !serving && !to.device.summon() {
                serving = true;
                continue;
            }
            if reached {
                return Ok(());
            }
            ledger.interest |= if awaited.is_none() { interest::ENCODED } else { 0 };
            let first_call = callback.filter(|_| serving);
            let awaited = awaited.into_iter().chain(first_call);
            if let Some(record) = awaited.filter(|&record| record >= ledger.completed).min() {
                match ledger.cover(to, record, &mut watch) {
                    Cover::By(pooled) => watch.add_pending(pooled.signal),
                    Cover::Marker(packets) => {
                        ledger = self.publish(ledger, packets);
                        continue;
                    }
                    Cover::Later => {}
                }
            }
            let me = (ledger.server | ledger.releaser != 0).then(|| self.platform.thread_id());
            let needs_server = match goal {
                Goal::Finished(_) => true,
                Goal::Placed(_) => false,
                Goal::Encoded(record) | Goal::Completed(record) | Goal::Reclaimed(record) => {
                    record >= ledger.encoded
                }
            };
            let needs_releaser = matches!(goal, Goal::Finished(_) | Goal::Reclaimed(_));
            if wait != Wait::NONE
                && (needs_server && me == Some(ledger.server)
                    || needs_releaser && me == Some(ledger.releaser))
            {
                return Err(Error::WouldDeadlock);
            }
            Self::watch_bell(&mut ledger, &mut watch);
            let spin_only = ledger.options.spin_only;
            let (taken, written) = (to.queue.ring().read_index(), to.queue.ring().write_index());
            let brisk = written.saturating_sub(taken) >= BRISK_PACKETS
                && last_taken.replace(taken).is_none_or(|last| taken - last >= BRISK_PACKETS);
            drop(ledger);
            if !core::mem::replace(&mut fixed, true) {
                wait = wait.fixed(self.platform);
            }
            if brisk && !watch.polled {
                let now = self.platform.now();
                let end = Deadline(now.saturating_add(BRISK_SPELL_NS));
                if wait.deadline(now) > end {
                    let _ = watch.wait(Wait::until(end).active(), &mut naps);
                    ledger = self.lock();
                    continue;
                }
            }
            let changed = watch.wait(if spin_only { wait.active() } else { wait }, &mut naps);
            if changed != Ok(true) && watch.audited {
                self.audit();
            }
            changed?;
            ledger = self.lock();
        }
    }

    /// Does all that can be done now, host steps and callbacks included. Returns what to wait for
    /// before calling again, or `None` if nothing more needs a server until it is
    /// [summoned](super::Device::summon).
    pub fn serve(&'a self) -> Option<Watch<'a>> {
        let mut ledger = self.lock();
        if ledger.borrowed > 0 {
            drop(ledger);
            self.audit();
            ledger = self.lock();
        }
        loop {
            let standstill: Standstill<'a>;
            (ledger, standstill) = self.progress(ledger, true);
            let (mut watch, to) = (standstill.watch, ledger.binding?);
            match ledger.callbacks.first().map(|pending| pending.sequence) {
                None if ledger.encoded == ledger.accepted => return None,
                Some(record) if record >= ledger.completed => {
                    match ledger.cover(to, record, &mut watch) {
                        Cover::By(pooled) => watch.add_pending(pooled.signal),
                        Cover::Marker(packets) => {
                            ledger = self.publish(ledger, packets);
                            continue;
                        }
                        Cover::Later => {}
                    }
                }
                _ => {}
            }
            if ledger.encoded == ledger.accepted {
                ledger.interest |= interest::ACCEPTED;
            }
            ledger.interest |= interest::ENCODED;
            Self::watch_bell(&mut ledger, &mut watch);
            return Some(watch);
        }
    }

    /// A GPU's barrier waits for ever on work that has failed. This follows the barriers that
    /// block this stream, and faults a stream whose barrier can no longer open.
    #[cold]
    fn audit(&'a self) {
        let mut stream = self;
        for _ in 0..AUDIT_HOPS {
            let mut ledger = stream.catch_up(stream.lock(), &mut Watch::default());
            let end = if ledger.borrowed > 0 { ledger.encoded } else { 0 };
            let blocker = (ledger.completed..end).find_map(|sequence| {
                let (lender, signal) = match ledger.record(sequence).work {
                    Work::Loan(lender, pooled) => (Some(lender), pooled.signal),
                    Work::Wait(Dependency::Signal(signal)) => (None, signal),
                    _ => return None,
                };
                let pending = signal.load(Order::Acquire) != 0;
                // A command that was skipped has no barrier.
                let last = (sequence..end).find(|&later| ledger.record(later).last);
                let in_ring = last.is_none_or(|last| ledger.record(last).failure.is_none());
                (pending && in_ring).then_some((lender, signal.failure()))
            });
            match (blocker, ledger.binding) {
                (Some((_, Some(_))), Some(to)) => {
                    return drop(stream.settle(ledger, to, Error::DependencyFailed));
                }
                (Some((Some(lender), None)), _) => stream = lender,
                _ => return,
            }
        }
    }
}
