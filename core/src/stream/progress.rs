//! Everything that moves a stream on after a command is accepted, short of waiting.
//!
//! No thread holds two streams' locks, and none holds one across user code, a doorbell or a wait.

use super::encoder::{Packets, Stop};
use super::foreign::{Answer, Ask};
use super::state::{Binding, Change, HostWork, StreamState, Work};
use super::wait::Goal;
use super::{Event, Stream, Watch};
use crate::Error;
use crate::atomic::Ordering::*;
use crate::sync::{SpinGuard, spin_lock, without_unwinding};

pub(super) type Guard<'a> = SpinGuard<'a, StreamState<'a>>;

/// The most host steps and callbacks in one pass, since each may enqueue another.
const CALLS_PER_PASS: u32 = 64;
/// Callbacks that are due go first after this many entries have been encoded in a row.
const ENCODES_PER_CALLBACK: u32 = 256;

impl<'a> StreamState<'a> {
    /// Adds the progress signal to `watch`. The lock has been held since the state was examined.
    pub fn watch_progress(&mut self, watch: &mut Watch<'a>) {
        self.wanted |= Change::ENDED;
        watch.add(self.progress);
    }
}

impl<'a> Stream<'a> {
    #[inline]
    pub(super) fn lock(&'a self) -> Guard<'a> {
        spin_lock(&self.state, self.platform)
    }

    /// Also gives the sequence of the newest command.
    #[inline]
    pub(super) fn lock_with_newest(&'a self) -> (Guard<'a>, u64) {
        let state = self.lock();
        let newest = state.newest();
        (state, newest)
    }

    /// Runs `action` without the lock. [`Stream::detach`] waits for it.
    pub(super) fn unlocked<R>(
        &'a self,
        state: Guard<'a>,
        action: impl FnOnce() -> R,
    ) -> (Guard<'a>, R) {
        self.unlocked_users.fetch_add(1, Relaxed);
        drop(state);
        let result = without_unwinding(action);
        // Release: pairs with `detach`.
        self.unlocked_users.fetch_sub(1, Release);
        (self.lock(), result)
    }

    pub(super) fn publish(&'a self, state: Guard<'a>, packets: Packets<'a>) -> Guard<'a> {
        self.unlocked(state, || drop(packets)).0
    }

    /// Completes what has ended, and deals with a fault. `watch` gets the queue's status signal as
    /// it was before that.
    pub(super) fn catch_up(&'a self, mut state: Guard<'a>, watch: &mut Watch<'a>) -> Guard<'a> {
        if let (Some(to), None) = (state.binding, state.fault) {
            watch.add(to.queue.status());
            if let Some(cause) = state.retire().or(to.queue.fault()) {
                state = self.stop(state, to, cause);
                watch.polled |= state.fault.is_none();
            }
        }
        state
    }

    /// Faults the queue and, if nothing runs on it any more, fails what was submitted to it.
    #[cold]
    pub(super) fn stop(&'a self, state: Guard<'a>, to: Binding<'a>, cause: Error) -> Guard<'a> {
        let (cause, first) = (to.queue.fault().unwrap_or(cause), state.first);
        let (mut state, is_quiet) = self.unlocked(state, || to.device.stop(to.queue, cause));
        if is_quiet && state.fault.is_none() && state.binding.is_some() && state.first == first {
            state.fail_submitted(cause);
        }
        state
    }

    /// Does a bounded amount of what can be done without waiting, and returns what to wait for
    /// next. Only a thread that is `serving`, or is inside a release function that it called while
    /// it was, runs host steps and callbacks.
    pub(super) fn progress(
        &'a self,
        mut state: Guard<'a>,
        serving: bool,
    ) -> (Guard<'a>, Watch<'a>) {
        let serving =
            serving || (state.releaser_serves && state.releaser == self.platform.thread_id());
        // An entry that has been found to wait for something else, and the watch for that.
        let mut held: Option<(u64, Watch<'a>)> = None;
        let (mut calls, mut encodes) = (0u32, 0u32);
        loop {
            let held_watch = held.as_ref().filter(|(sequence, _)| *sequence == state.encoded);
            let (is_held, mut watch) =
                (held_watch.is_some(), held_watch.map_or_else(Watch::default, |held| held.1));
            state = self.catch_up(state, &mut watch);
            let Some(to) = state.binding else { return (state, watch) };
            if let Some((release, block, len)) = state.reclaim() {
                (state.releaser, state.releaser_serves) = (self.platform.thread_id(), serving);
                // SAFETY: the command has ended, and its block is not reclaimed until this returns.
                state = self.call(state, to, &mut || unsafe { release(block, len) });
                (state.releaser, state.releaser_serves) = (0, false);
                continue;
            }
            let is_server = serving && state.server == 0;
            let may_call = is_server && calls < CALLS_PER_PASS;
            let is_callback_due =
                is_server && state.next_callback().is_some_and(|next| next < state.completed);
            let may_encode = serving || !state.options.worker || state.is_server_busy();
            let (next, mut is_host_step_due) = (state.encoded, false);
            if may_encode && !is_held && !(is_callback_due && encodes >= ENCODES_PER_CALLBACK) {
                encodes += 1;
                let packets = match state.emit(self, to) {
                    Ok(None) => continue,
                    Ok(packets) => packets,
                    Err(Stop::Drained) => None,
                    Err(stop @ (Stop::NoSlot | Stop::NoSignal)) => {
                        state.watch_for_room(stop, &mut watch);
                        watch.lacks_room = true;
                        None
                    }
                    Err(Stop::NotIdle) => state.watch_for_end(to, next - 1, &mut watch),
                    Err(Stop::Host) => {
                        is_host_step_due = is_server;
                        None
                    }
                    // The signal is tested again, because the watch must be older than the test.
                    Err(Stop::Signal(signal)) => {
                        watch.add(signal);
                        match state.emit(self, to) {
                            Ok(None) => continue,
                            emitted => emitted.unwrap_or(None),
                        }
                    }
                    Err(Stop::Foreign(event)) => {
                        let later: Option<Watch<'a>>;
                        (state, later) = self.resolve(state, event);
                        held = later.map(|watch| (next, watch));
                        continue;
                    }
                };
                if let Some(packets) = packets {
                    state = self.publish(state, packets);
                    continue;
                }
            }
            if may_call && is_callback_due {
                if let Some(pending) = state.callbacks.pop_front() {
                    state.callbacks_called += 1;
                    (state, _) =
                        self.call_as_server(state, to, pending.sequence, || pending.call());
                }
            } else if may_call && is_host_step_due {
                let later: Option<Watch<'a>>;
                (state, later) = self.run_host_step(state, to);
                held = later.map(|watch| (next, watch));
            } else if is_held && state.fault.is_some() && state.deferred != next {
                held = None;
            } else {
                watch.is_ready = is_callback_due || is_host_step_due;
                watch.may_stall |= state.external_waits > 0;
                return (state, watch);
            }
            (calls, encodes) = (calls + 1, 0);
        }
    }

    /// Calls the program's code without the lock, once `state` says which thread is inside it.
    fn call(&'a self, mut state: Guard<'a>, to: Binding<'a>, code: &mut dyn FnMut()) -> Guard<'a> {
        if state.options.worker && state.is_server_busy() && state.encoded < state.accepted {
            // Waiters may now have to encode.
            state.notify(Change::ENCODED);
        }
        drop(state);
        without_unwinding(|| to.device.call(code));
        self.lock()
    }

    fn call_as_server<R>(
        &'a self,
        mut state: Guard<'a>,
        to: Binding<'a>,
        sequence: u64,
        function: impl FnOnce() -> R,
    ) -> (Guard<'a>, Option<R>) {
        (state.server, state.serving) = (self.platform.thread_id(), sequence);
        state.server_awaits = None;
        let (mut function, mut result) = (Some(function), None);
        state = self.call(state, to, &mut || result = function.take().map(|once| once()));
        state.server = 0;
        state.notify(Change::ENDED);
        (state, result)
    }

    /// From a host step that then returns [`Error::WouldBlock`]: has the step called again once
    /// `event` has ended, even if its own command has failed.
    pub(crate) fn defer_until(&'a self, event: Event<'a>) -> Error {
        self.lock().server_awaits = Some((event.stream, Goal::Completed(event.sequence)));
        Error::WouldBlock
    }

    /// Runs the host step that is next. Returns a watch if the step asks to be called again later.
    fn run_host_step(
        &'a self,
        mut state: Guard<'a>,
        to: Binding<'a>,
    ) -> (Guard<'a>, Option<Watch<'a>>) {
        let next = state.encoded;
        if let (Some((stream, goal)), true) = (state.server_awaits, state.deferred == next) {
            drop(state);
            let mut watch = Watch::default();
            let answer = stream.event(goal.sequence()).answer(Ask::End, &mut watch);
            (watch.may_stall, watch.lacks_room, state) = (true, false, self.lock());
            if matches!(answer, Answer::Later) {
                return (state, Some(watch));
            }
            // Another thread may have become the server meanwhile.
            if state.server != 0 || state.encoded != next {
                return (state, None);
            }
        }
        let start = self.platform.now();
        let so_far = state.skip_cause.or(state.fault).map_or(Ok(()), Err);
        let (Work::Host(work), block) = (state.entry(next).work, state.entry(next).block) else {
            return (state, None);
        };
        // SAFETY: `enqueue` requires the step to be sound with its block, which is not yet released.
        let (mut state, outcome) = self.call_as_server(state, to, next, || unsafe {
            let transfer = match &work {
                HostWork::Function(function) => return function(block, so_far),
                HostWork::Transfer => &*block.cast(),
                HostWork::Recorded(replay) => replay.transfer().ok_or(Error::InvalidPacket)?,
            };
            so_far.and_then(|()| to.device.transfer_on_host(transfer))
        });
        let (outcome, mut watch) = (outcome.unwrap_or(Ok(())), Watch::default());
        if state.server_awaits.is_some() {
            state.deferred = next;
            return (state, None);
        }
        if so_far.is_ok() && outcome == Err(Error::WouldBlock) {
            (state.deferred, watch.polled) = (next, true);
            return (state, Some(watch));
        }
        if state.options.profiling {
            let times = &mut state.entry(next).times;
            *times = if times.end == 0 { start } else { times.start }..self.platform.now().max(1);
        }
        match (so_far.and(outcome), work.rest()) {
            (Ok(()), Some(rest)) => {
                (state.entry(next).work, state.acquire_system) = (Work::Replay(rest), true);
            }
            (outcome, _) => _ = state.pass(outcome),
        }
        (state, None)
    }
}
