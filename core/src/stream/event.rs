//! What stands for a command once it has been accepted, and what can be learnt from it.

use super::Stream;
use super::callback::{Callback, Pending};
use super::ledger::{Ledger, interest};
use super::wait::Goal;
use crate::{Error, Result, Wait};
use core::fmt;
use core::ops::Range;

/// A command's place in its stream. It holds no resource.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// Both fields are for the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub stream: &'a Stream<'a>,
    /// Rises from one command to the next, never repeats, and is never 0.
    #[doc(hidden)]
    pub sequence: u64,
}

impl fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event({:p}, {})", self.stream, self.sequence)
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
    /// It has ended, and its record has been reused.
    Recycled,
}

impl Event<'_> {
    /// Refuses a sequence that the stream has not issued.
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub fn check(self) -> Result<()> {
        self.stream.lock().check_issued(self.sequence)
    }

    /// Waits for the command to end, and returns how it did. A recycled event answers `Ok` only if
    /// it is known to have succeeded, and otherwise [`Error::EventRecycled`].
    pub fn wait(self, wait: Wait) -> Result<()> {
        let ledger = self.stream.lock();
        ledger.check_issued(self.sequence)?;
        (self.stream).reach(ledger, Goal::Completed(self.sequence), wait)?;
        self.stream.lock().outcome(self.sequence)
    }

    /// Whether the stream has already seen the command end. This does no work towards it.
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub fn is_retired(self) -> bool {
        self.sequence < self.stream.lock().completed
    }

    /// How far the command has got.
    pub fn status(self) -> Result<Status> {
        self.check()?;
        let _ = self.wait(Wait::NONE);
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
    /// keep it. Callbacks run one at a time, in the order of their commands. One that cannot be
    /// kept is handed back with the reason.
    pub fn on_complete(self, callback: Callback, wait: Wait) -> Result<(), (Error, Callback)> {
        let (stream, sequence) = (self.stream, self.sequence);
        let mut ledger = stream.lock();
        if let Err(cause) = ledger.check_issued(sequence) {
            return Err((cause, callback));
        }
        while ledger.callbacks.is_full() {
            let oldest = ledger.callbacks.first().map_or(0, |first| first.sequence);
            match stream.reach(ledger, Goal::Finished(oldest), wait) {
                Ok(()) => ledger = stream.lock(),
                Err(Error::Timeout) if wait == Wait::NONE => {
                    return Err((Error::WouldBlock, callback));
                }
                Err(cause) => return Err((cause, callback)),
            }
        }
        let outcome = (sequence < ledger.completed).then(|| ledger.outcome(sequence));
        match (ledger.binding, outcome) {
            (None, Some(outcome)) => {
                drop(ledger);
                callback.call(outcome);
            }
            _ => {
                ledger.callbacks.insert(Pending { sequence, outcome, callback });
                ledger.ring_bell(interest::ENDED);
                // Marks the command's place now, before later ones can come between.
                let _ = stream.reach(ledger, Goal::Completed(sequence), Wait::NONE);
            }
        }
        Ok(())
    }
}

impl Ledger<'_> {
    pub fn check_issued(&self, sequence: u64) -> Result<()> {
        let issued = (1..self.accepted).contains(&sequence);
        issued.then_some(()).ok_or(Error::StaleHandle)
    }

    fn is_recycled(&self, sequence: u64) -> bool {
        self.accepted - sequence > self.records.len() as u64
    }

    /// How an encoded record has fared so far. A recycled one succeeded unless it lies between
    /// two failures.
    pub fn outcome(&mut self, sequence: u64) -> Result<()> {
        let failure = match self.is_recycled(sequence) {
            true => self.failures.contains(&sequence).then_some(Error::EventRecycled),
            false => self.record(sequence).failure,
        };
        failure.map_or(Ok(()), Err)
    }

    pub fn status(&mut self, sequence: u64) -> Status {
        if self.is_recycled(sequence) {
            return Status::Recycled;
        }
        if sequence < self.completed {
            return (self.record(sequence).failure).map_or(Status::Complete, Status::Failed);
        }
        let first = sequence - u64::from(self.record(sequence).earlier_steps);
        let taken = self.binding.map_or(0, |to| to.queue.ring().read_index());
        if first < self.completed
            || (self.server != 0 && self.serving == first)
            || self.record(first).packet_id < taken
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
        let first = sequence - u64::from(self.record(sequence).earlier_steps);
        if self.is_recycled(first) {
            return Err(Error::EventRecycled);
        }
        let times = self.record(first).times.start..self.record(sequence).times.end;
        (times.end != 0).then_some(times).ok_or(Error::NotProfiled)
    }
}
