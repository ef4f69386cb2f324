//! Everything that moves a stream on after a command is accepted, short of waiting.
//!
//! No thread holds two streams' locks, and none holds one across user code, a doorbell or a wait.

use super::encoder::{Packets, Stop};
use super::ledger::{Binding, HostWork, Ledger, Work, interest};
use super::{Stream, Watch};
use crate::Error;
use crate::atomic::Ordering::*;
use crate::sync::{MutexGuard, without_unwinding};

pub(super) type Guard<'a> = MutexGuard<'a, Ledger<'a>>;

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
        let result = without_unwinding(action);
        // Release: pairs with `detach`.
        self.visitors.fetch_sub(1, Release);
        (self.lock(), result)
    }

    pub(super) fn publish(&'a self, ledger: Guard<'a>, packets: Packets<'a>) -> Guard<'a> {
        self.unlocked(ledger, || drop(packets)).0
    }

    /// Completes what has ended, and deals with a fault. `watch` gets the bell and the queue's
    /// status, as they were before the rest was looked at.
    pub(super) fn catch_up(&'a self, mut ledger: Guard<'a>, watch: &mut Watch<'a>) -> Guard<'a> {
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
    pub(super) fn settle(&'a self, ledger: Guard<'a>, to: Binding<'a>, cause: Error) -> Guard<'a> {
        let (cause, first) = (to.queue.fault().unwrap_or(cause), ledger.first);
        let (mut ledger, quiet) = self.unlocked(ledger, || to.device.stop(to.queue, cause));
        if quiet && ledger.fault.is_none() && ledger.binding.is_some() && ledger.first == first {
            ledger.fail_submitted(cause);
        }
        ledger
    }

    /// Adds the bell to `watch`. The lock must have been held since the state was looked at.
    pub(super) fn watch_bell(ledger: &mut Ledger<'a>, watch: &mut Watch<'a>) {
        ledger.interest |= interest::ENDED;
        watch.add(ledger.bell);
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
                without_unwinding(|| unsafe { release(block, len) });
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
                    Err(Stop::Behind) => {
                        if let Some(marker) = ledger.watch_for_end(to, next - 1, &mut watch) {
                            ledger = self.publish(ledger, marker);
                            continue;
                        }
                    }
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
        let result = without_unwinding(function);
        let mut ledger = self.lock();
        ledger.server = 0;
        ledger.ring_bell(interest::ENDED);
        (ledger, result)
    }

    /// Runs the host step that is next. Returns whether it is done with.
    fn run_on_host(&'a self, mut ledger: Guard<'a>, to: Binding<'a>) -> (Guard<'a>, bool) {
        let (next, timed) = (ledger.encoded, ledger.options.profiling);
        let so_far = ledger.poison.or(ledger.fault).map_or(Ok(()), Err);
        let (Work::Host(work), block) = (ledger.record(next).work, ledger.record(next).block)
        else {
            return (ledger, true);
        };
        let start = self.platform.now();
        // SAFETY: whoever enqueued the command vouches for the step and its block.
        let (mut ledger, outcome) = self.call(ledger, next, || unsafe {
            let transfer = match &work {
                HostWork::Function(function) => return function(block, so_far),
                HostWork::Transfer => &*block.cast(),
                HostWork::Recorded(replay) => replay.transfer().ok_or(Error::InvalidPacket)?,
            };
            so_far.and_then(|()| to.device.transfer_on_host(transfer))
        });
        if so_far.is_ok() && outcome == Err(Error::WouldBlock) {
            return (ledger, false);
        }
        if timed {
            let times = &mut ledger.record(next).times;
            *times = if times.end == 0 { start } else { times.start }..self.platform.now().max(1);
        }
        match (so_far.and(outcome), work.rest()) {
            (Ok(()), Some(rest)) => {
                (ledger.record(next).work, ledger.acquire_system) = (Work::Replay(rest), true);
            }
            (outcome, _) => _ = ledger.pass(outcome),
        }
        (ledger, true)
    }
}
