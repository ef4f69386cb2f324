//! Finds out why a stream makes no progress, by following what it waits for from stream to stream.
//!
//! Each link says that one goal cannot be reached before another, which stays true. So a cycle is
//! real even though the streams are locked one at a time.

use super::encoder::test_value;
use super::state::{HostWork, StreamState, Work};
use super::wait::Goal;
use super::{Dependency, HostFn, Stream, Watch};
use crate::Error;
use crate::abi::Condition;
use crate::sync::without_unwinding;
use core::ptr;

/// How long a wait that may be stalled goes on between two checks.
pub(crate) const STALL_CHECK_NS: u64 = 100_000_000;

/// What a goal waits for first.
pub(super) enum Blocker<'a> {
    /// Nothing, or work that is running.
    Work,
    /// A kernel, interceptor, host step or callback that this thread is inside.
    Caller,
    /// A signal or a word that only the program can change.
    Program,
    /// A barrier in the ring whose signal has failed. A GPU would wait there for ever.
    FailedSignal,
    /// A goal of another stream, which a barrier in the ring or the server waits for.
    Stream(&'a Stream<'a>, Goal),
    /// The same, for a dependency that is still on the host.
    Dependency(&'a Stream<'a>, Goal),
    /// Itself, by way of other streams.
    Cycle,
}

/// Until dropped, tells the stream whose code this thread is inside what the thread waits for.
pub(super) struct CallerLink<'a> {
    caller: &'a Stream<'a>,
    is_server: bool,
}

impl<'a> CallerLink<'a> {
    #[cold]
    pub fn new(stream: &'a Stream<'a>, goal: Goal) -> Option<Self> {
        let (state, thread) = (stream.lock(), stream.platform.thread_id());
        let device = state.binding?.device;
        let is_caller = |other: &'a Stream<'a>| {
            let state = other.lock();
            state.server == thread || state.is_inside_queue()
        };
        let caller = stream.unlocked(state, || device.find_stream(&is_caller)).1;
        let (caller, mut state) = caller.map(|caller| (caller, caller.lock()))?;
        let is_server = state.server == thread;
        let awaits = if is_server { &mut state.server_awaits } else { &mut state.kernel_awaits };
        awaits
            .is_none()
            .then(|| *awaits = Some((stream, goal)))
            .map(|()| Self { caller, is_server })
    }
}

impl Drop for CallerLink<'_> {
    fn drop(&mut self) {
        let state = &mut *self.caller.lock();
        *(if self.is_server { &mut state.server_awaits } else { &mut state.kernel_awaits }) = None;
    }
}

impl<'a> Stream<'a> {
    /// Whether this thread is the server, and a host step that it has yet to finish has this function
    /// and a block that passes `test`.
    pub(crate) fn has_host_step(
        &'a self,
        function: HostFn,
        test: impl Fn(*mut u8) -> bool,
    ) -> bool {
        let mut state = self.lock();
        state.server == self.platform.thread_id() && (state.encoded..state.accepted).any(|sequence| {
            let entry = state.entry(sequence);
            matches!(entry.work, Work::Host(HostWork::Function(its)) if ptr::fn_addr_eq(its, function))
                && test(entry.block)
        })
    }

    /// Follows a goal's blockers to the last. On the way it faults a stream whose barrier cannot
    /// open, and breaks a cycle by failing a dependency in it with [`Error::WouldDeadlock`].
    ///
    /// It stops early at a stream for which `leave_to` holds, given the number of hops to there.
    #[cold]
    pub(super) fn check_stall(
        &'a self,
        goal: Goal,
        leave_to: fn(&StreamState<'a>, u64) -> bool,
    ) -> Blocker<'a> {
        // Brent's algorithm: `lap` moves up to the walker at each power of two.
        let (mut at, mut lap, mut hops) = ((self, goal), (self, goal), 0u64);
        let mut dependency: Option<(&'a Self, u64)> = None;
        loop {
            let mut state = at.0.catch_up(at.0.lock(), &mut Watch::default());
            let Some(to) = state.binding else { return Blocker::Work };
            if leave_to(&state, hops) {
                return Blocker::Work;
            }
            match state.blocker(at.1, self.platform.thread_id()) {
                Blocker::Stream(stream, goal) => at = (stream, goal),
                Blocker::Dependency(stream, goal) => {
                    (dependency, at) = (Some((at.0, state.encoded)), (stream, goal));
                }
                Blocker::FailedSignal => {
                    if at.0.stop(state, to, Error::DependencyFailed).fault.is_none() {
                        return Blocker::Work;
                    }
                    // The streams on the way here now wait for failed signals too.
                    (at, lap, hops, dependency) = ((self, goal), (self, goal), 0, None);
                    continue;
                }
                last => return last,
            }
            drop(state);
            hops += 1;
            if ptr::eq(at.0, lap.0) && at.1 == lap.1 {
                let Some((stream, sequence)) = dependency else { return Blocker::Cycle };
                let mut state = stream.lock();
                if state.encoded == sequence {
                    let _ = state.pass(Err(Error::WouldDeadlock));
                }
                return Blocker::Work;
            }
            if hops.is_power_of_two() {
                (lap, dependency) = (at, None);
            }
        }
    }
}

impl<'a> StreamState<'a> {
    /// Whether `goal`, which is not reached, needs `thread` to return from a call of the stream's.
    pub fn waits_for_thread(&mut self, goal: Goal, thread: usize) -> bool {
        let needs_release = matches!(goal, Goal::Reclaimed(_) | Goal::Finished(_));
        (self.server == thread && self.waits_for_server(goal))
            || (self.releaser == thread && needs_release)
            || (goal.sequence() >= self.completed && self.is_inside_queue())
    }

    /// Whether this thread is inside a kernel or an interceptor of the stream.
    fn is_inside_queue(&self) -> bool {
        self.binding.is_some_and(|to| without_unwinding(|| to.device.is_calling()))
    }

    /// Whether `goal` needs the server to return from what it runs, or to run a host step.
    fn waits_for_server(&mut self, goal: Goal) -> bool {
        self.is_host_step_next(goal)
            || matches!(goal, Goal::Finished(last) if self.has_callbacks_to(last))
    }

    fn is_host_step_next(&mut self, goal: Goal) -> bool {
        goal.sequence() >= self.encoded && matches!(self.entry(self.encoded).work, Work::Host(_))
    }

    fn blocker(&mut self, goal: Goal, thread: usize) -> Blocker<'a> {
        if self.has_reached(goal) {
            return Blocker::Work;
        }
        if self.waits_for_thread(goal, thread) {
            return Blocker::Caller;
        }
        if let (Some((stream, awaited)), true) =
            (self.kernel_awaits, goal.sequence() >= self.completed)
        {
            return Blocker::Stream(stream, awaited);
        }
        if self.binding.is_some_and(|to| without_unwinding(|| to.device.awaits_program())) {
            return Blocker::Program;
        }
        if let Some(barrier) = self.closed_barrier(goal.sequence()) {
            return barrier;
        }
        // A callback that is not running waits for its command, whose blocker is found below.
        if self.waits_for_server(goal) && (self.server != 0 || self.is_host_step_next(goal)) {
            return match self.server_awaits {
                Some((stream, goal)) => Blocker::Stream(stream, goal),
                None if self.deferred == self.encoded => Blocker::Program,
                None => Blocker::Work,
            };
        }
        match (goal.sequence() >= self.encoded).then(|| self.entry(self.encoded).work) {
            Some(Work::Wait(Dependency::Event(event) | Dependency::EndOf(event))) => {
                Blocker::Dependency(event.stream, Goal::Completed(event.sequence))
            }
            Some(Work::Wait(Dependency::User(_)) | Work::Until(..)) => Blocker::Program,
            _ => Blocker::Work,
        }
    }

    /// What keeps the first closed barrier in the ring from opening, if it comes before `last`.
    fn closed_barrier(&mut self, last: u64) -> Option<Blocker<'a>> {
        let end = if self.external_waits > 0 { self.encoded.min(last + 1) } else { 0 };
        // Work before a barrier has a fence, and is left to end.
        let busy_until = self.fences.get(0).map(|oldest| oldest.through);
        (self.completed..end).find_map(|sequence| {
            let (until, mask, blocker) = match self.entry(sequence).work {
                Work::ForeignFence(event, pooled) => {
                    let blocker = Blocker::Stream(event.stream, Goal::Completed(event.sequence));
                    (pooled.signal.until(Condition::Equal, 0), -1, blocker)
                }
                Work::Wait(Dependency::Signal(signal)) => {
                    (signal.until(Condition::Equal, 0), -1, Blocker::Program)
                }
                Work::UntilInRing(until, mask) => (until, mask, Blocker::Program),
                _ => return None,
            };
            // A command that was skipped has no barrier.
            let last = (sequence..self.encoded).find(|&later| self.entry(later).last);
            match test_value(until, mask) {
                _ if last.is_some_and(|last| self.entry(last).failure.is_some()) => None,
                Some(Ok(())) => None,
                Some(Err(_)) if busy_until.is_some_and(|end| end <= sequence) => {
                    Some(Blocker::Work)
                }
                Some(Err(_)) => Some(Blocker::FailedSignal),
                None => Some(blocker),
            }
        })
    }
}
