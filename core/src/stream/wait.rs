//! The one loop that waits, and the server's pass, which says what to wait for.

use super::progress::Guard;
use super::stall::{Blocker, CallerLink, STALL_CHECK_NS};
use super::state::{Binding, Change, StreamState};
use super::{Stream, Watch};
use crate::sync::without_unwinding;
use crate::{Error, Result, Wait};

/// How many stall checks in a row a drop waits through: half a second.
const STALLS_BEFORE_GIVING_UP: u32 = 5;

/// What a caller waits for: that the entry with this sequence has come so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// It is in the ring, or the server will put it there and only room is not lacking.
    Placed(u64),
    /// It is in the ring, or has run on the host.
    Encoded(u64),
    Completed(u64),
    Reclaimed(u64),
    /// It is reclaimed, and the callbacks up to it have returned.
    Finished(u64),
}

impl Goal {
    pub fn sequence(self) -> u64 {
        let (Self::Placed(sequence)
        | Self::Encoded(sequence)
        | Self::Completed(sequence)
        | Self::Reclaimed(sequence)
        | Self::Finished(sequence)) = self;
        sequence
    }
}

impl<'a> StreamState<'a> {
    #[inline]
    pub fn has_reached(&mut self, goal: Goal) -> bool {
        match goal {
            Goal::Placed(sequence) | Goal::Encoded(sequence) => sequence < self.encoded,
            Goal::Completed(sequence) => sequence < self.completed,
            Goal::Reclaimed(sequence) => sequence < self.reclaimed,
            Goal::Finished(last) => last < self.reclaimed && !self.has_callbacks_to(last),
        }
    }

    /// Whether a callback or host step up to `last` has yet to return.
    pub fn has_callbacks_to(&mut self, last: u64) -> bool {
        (self.server != 0 && self.serving <= last)
            || self.next_callback().is_some_and(|next| next <= last)
    }
}

impl<'a> Stream<'a> {
    /// Does whatever this thread may towards `goal`. Returns what to wait for unless it is reached.
    /// `serving` starts as false, and is set once this thread has had to stand in for the server.
    #[inline]
    pub(super) fn approach(
        &'a self,
        mut state: Guard<'a>,
        goal: Goal,
        may_stay: bool,
        serving: &mut bool,
    ) -> Option<(Guard<'a>, Binding<'a>, Watch<'a>)> {
        loop {
            let mut watch: Watch<'a>;
            (state, watch) = self.progress(state, *serving);
            let (reached, is_placing) = (state.has_reached(goal), matches!(goal, Goal::Placed(_)));
            let to = state.binding.filter(|_| !reached || state.needs_server())?;
            // A thread that stays to wait for room needs no server. No callback stays for that.
            let stays =
                watch.lacks_room && !reached && !without_unwinding(|| to.device.is_in_callback());
            let is_attended = *serving || (stays && may_stay && state.callbacks.is_empty());
            if state.needs_server()
                && !is_attended
                && !without_unwinding(|| to.device.wake_server())
            {
                *serving = true;
                continue;
            }
            if reached || (is_placing && !stays && !(*serving && state.options.has_server)) {
                return None;
            }
            let needs_end = !is_placing && !matches!(goal, Goal::Encoded(_));
            let ends =
                [needs_end.then(|| goal.sequence()), state.next_callback().filter(|_| *serving)];
            if let Some(next) = ends.into_iter().flatten().filter(|&it| it >= state.completed).min()
                && let Some(marker) = state.watch_for_end(to, next, &mut watch)
            {
                state = self.publish(state, marker);
                continue;
            }
            if !needs_end || state.options.worker {
                state.wanted |= Change::ENCODED;
            }
            state.watch_progress(&mut watch);
            return Some((state, to, watch));
        }
    }

    /// Waits for `goal`, doing whatever this thread may towards it.
    pub(super) fn reach(&'a self, mut locked: Guard<'a>, goal: Goal, mut wait: Wait) -> Result<()> {
        let (mut naps, mut serving) = (0u32, false);
        let (mut link, mut is_late) = (None::<CallerLink<'a>>, false);
        let mut stalls: u32 = 0;
        while let Some((mut state, to, mut watch)) =
            self.approach(locked, goal, wait == Wait::FOREVER, &mut serving)
        {
            let in_callback = without_unwinding(|| to.device.is_in_callback());
            let may_be_caller = in_callback || state.server | state.releaser != 0;
            if may_be_caller
                && wait != Wait::NONE
                && state.waits_for_thread(goal, self.platform.thread_id())
            {
                return Err(Error::WouldDeadlock);
            }
            if is_late {
                return Err(Error::Timeout);
            }
            watch.may_stall |= in_callback;
            let (spin_only, is_shut_down) =
                (state.options.spin_only, state.fault == Some(Error::ShutDown));
            drop(state);
            if wait != Wait::FOREVER {
                wait = wait.fixed(self.platform);
            }
            if let outcome @ (Ok(false) | Err(_)) =
                watch.wait(if spin_only { wait.active() } else { wait }, &mut naps)
            {
                if in_callback && wait == Wait::FOREVER && link.is_none() {
                    link = CallerLink::new(self, goal);
                }
                let blocker = watch.may_stall.then(|| self.check_stall(goal, |_, _| false));
                outcome?;
                match blocker {
                    // Whoever shuts the runtime down waits for this callback to return.
                    _ if in_callback && is_shut_down => return Err(Error::ShutDown),
                    Some(Blocker::Caller) => return Err(Error::WouldDeadlock),
                    Some(Blocker::Cycle) if in_callback => return Err(Error::WouldDeadlock),
                    // The program cannot act while this call holds up its drop.
                    Some(Blocker::Program)
                        if in_callback && wait == Wait::FOREVER && to.device.is_in_drop() =>
                    {
                        stalls += 1;
                        if stalls == 2 * STALLS_BEFORE_GIVING_UP {
                            return Err(Error::WouldDeadlock);
                        }
                    }
                    _ => {}
                }
            }
            // A stream that keeps changing must not keep a wait from its deadline.
            is_late = wait != Wait::FOREVER && wait.deadline(0).0 <= self.platform.now();
            locked = self.lock();
        }
        Ok(())
    }

    /// Waits for `goal` on behalf of a drop, which must end. Returns false once the goal has needed
    /// the program to act for half a second. A callback waits no longer than that for any reason.
    pub(super) fn reach_unless_stalled(&'a self, goal: Goal) -> bool {
        let mut stalls: u32 = 0;
        while stalls < STALLS_BEFORE_GIVING_UP {
            match self.reach(self.lock(), goal, Wait::nanoseconds(STALL_CHECK_NS)) {
                Err(Error::Timeout) => {}
                outcome => return outcome.is_ok(),
            }
            let in_callback = self.lock().binding.is_some_and(|to| to.device.is_in_callback());
            stalls = match self.check_stall(goal, |_, _| false) {
                Blocker::Work if !in_callback => 0,
                Blocker::Caller => break,
                _ => stalls + 1,
            };
        }
        false
    }

    /// Does a bounded amount of what can be done now, host steps and callbacks included. Returns
    /// what to wait for before calling again, or `None` if nothing more needs a server until it is
    /// [woken](super::Device::wake_server).
    pub fn serve(&'a self) -> Option<Watch<'a>> {
        self.serve_until(|state| !state.needs_server())
    }

    /// As [`Stream::serve`], but returns `None` only once every command has been reclaimed too.
    pub(crate) fn serve_to_end(&'a self) -> Option<Watch<'a>> {
        self.serve_until(|state| state.has_reached(Goal::Finished(state.newest())))
    }

    fn serve_until(&'a self, is_done: fn(&mut StreamState<'a>) -> bool) -> Option<Watch<'a>> {
        let mut state = self.lock();
        loop {
            let mut watch: Watch<'a>;
            (state, watch) = self.progress(state, true);
            let (to, last) = (state.binding?, state.newest());
            if is_done(&mut state) {
                return None;
            }
            let end = state.next_callback().or((state.encoded > last).then_some(last));
            if let Some(next) = end.filter(|&next| next >= state.completed)
                && let Some(marker) = state.watch_for_end(to, next, &mut watch)
            {
                state = self.publish(state, marker);
                continue;
            }
            let now = if watch.may_stall { self.platform.now() } else { 0 };
            if now > state.next_stall_check {
                state.next_stall_check = now.saturating_add(STALL_CHECK_NS);
                // So that a chain costs no more than its length, each server looks only as far as the
                // next. A cycle is followed from its last deferred host step before a dependency.
                let leave_to: fn(&StreamState<'a>, u64) -> bool =
                    match state.deferred == state.encoded {
                        true => |other, hops| hops == 1 && other.deferred == other.encoded,
                        false => |other, hops| hops > 0 && other.needs_server(),
                    };
                drop(state);
                self.check_stall(Goal::Completed(last), leave_to);
                state = self.lock();
                continue;
            }
            let all_encoded = state.encoded == state.accepted;
            state.wanted |= if all_encoded { Change::ACCEPTED } else { Change::ENCODED };
            state.watch_progress(&mut watch);
            return Some(watch);
        }
    }
}
