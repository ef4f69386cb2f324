//! What stands for a command once it has been accepted, and what can be learnt from it.

use super::Stream;
use super::state::{Change, StreamState};
use super::wait::Goal;
use crate::host::{CallOnce, Inline};
use crate::{Error, Result, Wait};
use core::fmt;
use core::ops::Range;

/// A command's place in its stream. It holds no resource.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Event<'a> {
    pub(crate) stream: &'a Stream<'a>,
    /// Rises from one command to the next, never repeats, and is never 0.
    pub(crate) sequence: u64,
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:p}, {})", self.stream, self.sequence)
    }
}

/// A callback, and the command that it waits for.
pub(super) struct PendingCallback {
    pub sequence: u64,
    /// Set when the command fails.
    pub failure: Option<Error>,
    callback: Inline<dyn CallOnce<Result<()>>>,
}

impl PendingCallback {
    pub fn call(self) {
        self.callback.call(self.failure.map_or(Ok(()), Err));
    }
}

/// How far a command has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Accepted, and still on the host.
    Queued,
    /// In the agent's queue.
    Submitted,
    /// Taken by the agent, or running on the host.
    Running,
    /// It has run, and so has everything before it that did not fail.
    Complete,
    /// It failed, or did not run because something that it depends on did.
    Failed(Error),
    /// It has ended, and its entry has been reused. [`Event::wait`] still says how it ended.
    Recycled,
}

impl Event<'_> {
    /// Whether the command has yet to leave the host. Refuses a sequence that was never issued.
    pub(crate) fn is_on_host(self) -> Result<bool> {
        let state = self.stream.lock();
        state.check_issued(self.sequence).map(|()| self.sequence >= state.encoded)
    }

    /// Waits for the command to end, and returns how it did. A success is known for ever. A failure
    /// is known until at least as many more have come as the stream has entries, and beyond that
    /// while it is asked about; then it reads as a success.
    ///
    /// # Errors
    /// The cause of the command's failure, or as for [`Event::wait_for_end`].
    pub fn wait(self, wait: Wait) -> Result<()> {
        self.wait_for_end(wait)?;
        self.stream.lock().failures.cause(self.sequence, true).map_or(Ok(()), Err)
    }

    /// Waits for the command to end in any way. A failure is left for another call to report.
    ///
    /// # Errors
    /// [`Error::Timeout`]; [`Error::WouldDeadlock`] from a callback that the command waits for;
    /// [`Error::StaleHandle`] if the stream never gave this event.
    pub fn wait_for_end(self, wait: Wait) -> Result<()> {
        let state = self.stream.lock();
        state.check_issued(self.sequence)?;
        self.stream.reach(state, Goal::Completed(self.sequence), wait)
    }

    /// For a command that has ended: its failure, unless the program has been told of that.
    pub(crate) fn report_failure(self) -> Result<()> {
        self.stream.lock().failures.report(self.sequence).map_or(Ok(()), Err)
    }

    /// As [`Stream::drain_unless_stalled`], for one command.
    pub(crate) fn wait_unless_stalled(self) -> bool {
        self.stream.reach_unless_stalled(Goal::Completed(self.sequence))
    }

    /// Whether the stream has already seen the command end. This does no work towards it.
    pub(crate) fn is_retired(self) -> bool {
        self.sequence < self.stream.lock().completed
    }

    /// How far the command has got.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the stream never gave this event.
    pub fn status(self) -> Result<Status> {
        self.is_on_host()?;
        let _ = self.wait_for_end(Wait::NONE);
        Ok(self.stream.lock().status(self.sequence))
    }

    /// When the command started and ended, on the platform's clock.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] until it has ended, [`Error::NotProfiled`], [`Error::EventRecycled`],
    /// or the cause of its failure.
    pub fn timestamps(self) -> Result<Range<u64>> {
        self.status()?;
        self.stream.lock().timestamps(self.sequence)
    }

    /// Has the stream's server call `callback` once the command has ended, waiting for room to
    /// keep it. Callbacks run one at a time, in the order of their commands. The closure captures at
    /// most 64 bytes, and a panic in it aborts the process.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] or [`Error::Timeout`] if no room comes within `wait`, and
    /// [`Error::StaleHandle`] if the stream never gave this event.
    pub fn on_complete(
        self,
        wait: Wait,
        callback: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.add_callback(crate::inline!(callback), wait)
    }

    fn add_callback(
        self,
        callback: Inline<dyn CallOnce<Result<()>>>,
        mut wait: Wait,
    ) -> Result<()> {
        let Self { stream, sequence } = self;
        let mut state = stream.lock();
        state.check_issued(sequence)?;
        while let (true, Some(oldest)) = (state.callbacks.is_full(), state.next_callback()) {
            wait = stream.wait_for(state, Goal::Finished(oldest), wait)?;
            state = stream.lock();
        }
        let failure = state.failures.cause(sequence, true);
        let pending = PendingCallback { sequence, failure, callback };
        if state.binding.is_none() {
            drop(state);
            crate::sync::without_unwinding(|| pending.call());
            return Ok(());
        }
        let index = state.callbacks.partition_point(|other| other.sequence <= sequence);
        state.callbacks.insert(index, pending);
        state.notify(Change::ENDED);
        // Fences the command now, before later ones can come between.
        let _ = stream.reach(state, Goal::Completed(sequence), Wait::NONE);
        Ok(())
    }
}

impl StreamState<'_> {
    pub fn check_issued(&self, sequence: u64) -> Result<()> {
        let issued = (1..self.accepted).contains(&sequence);
        issued.then_some(()).ok_or(Error::StaleHandle)
    }

    fn is_recycled(&self, sequence: u64) -> bool {
        self.accepted - sequence > self.entries.len() as u64
    }

    /// How an entry has fared so far.
    pub fn outcome(&mut self, sequence: u64) -> Result<()> {
        let failure = match sequence < self.completed {
            true => self.failures.cause(sequence, false),
            false => self.entry(sequence).failure,
        };
        failure.map_or(Ok(()), Err)
    }

    pub fn status(&mut self, sequence: u64) -> Status {
        if self.is_recycled(sequence) {
            return Status::Recycled;
        }
        if sequence < self.completed {
            return self.failures.cause(sequence, true).map_or(Status::Complete, Status::Failed);
        }
        let first = sequence - u64::from(self.entry(sequence).earlier_steps);
        let taken = self.binding.map_or(0, |to| to.queue.ring().read_index());
        if first < self.completed
            || (self.server != 0 && self.serving == first)
            || self.entry(first).taken_at.is_some_and(|at| at.get() <= taken)
        {
            Status::Running
        } else if first < self.encoded {
            Status::Submitted
        } else {
            Status::Queued
        }
    }

    /// From the start of a command's first step to the end of its last.
    pub fn timestamps(&mut self, sequence: u64) -> Result<Range<u64>> {
        match self.status(sequence) {
            Status::Complete => {}
            Status::Failed(cause) => return Err(cause),
            Status::Recycled => return Err(Error::EventRecycled),
            _ => return Err(Error::WouldBlock),
        }
        let first = sequence - u64::from(self.entry(sequence).earlier_steps);
        if self.is_recycled(first) {
            return Err(Error::EventRecycled);
        }
        let times = self.entry(first).times.start..self.entry(sequence).times.end;
        (times.end != 0).then_some(times).ok_or(Error::NotProfiled)
    }
}
