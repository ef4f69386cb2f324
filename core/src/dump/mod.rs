//! A report of what queues are doing: their indices, their next packets, the signals that blocked
//! barriers wait for, and any dependency cycle.
//!
//! It only reads, takes no lock and needs no heap, so a watchdog or a debug console can call
//! [`write_queues`] at any moment. While queues run, its lines are of slightly different moments.

mod graph;
mod live;
mod report;

pub use graph::Node;
pub use live::write_queues;
pub use report::{queue_name, write_report};

#[doc(hidden)]
pub use crate::intercept::Overflow;

use crate::Error;
use crate::abi::{KernelDispatch, Packet, SignalHandle};
use core::fmt;

/// What the report says about a queue besides its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueState {
    /// The queue's id.
    pub id: u64,
    /// The ring's size in packets.
    pub size: u32,
    /// The read index.
    pub read: u64,
    /// The write index.
    pub write: u64,
    /// Why it has stopped, if it has.
    pub fault: Option<Error>,
    /// For an intercept queue, the number of the queue that it wraps.
    pub wraps: Option<usize>,
    /// For an intercept queue, how many rewritten packets wait in its overflow.
    pub held: usize,
    /// Whether its consumer waits for the doorbell, which has not been rung since it began to.
    pub awaits_doorbell: bool,
}

impl QueueState {
    /// A healthy queue that wraps no other.
    pub const fn new(id: u64, size: u32, read: u64, write: u64) -> Self {
        Self { id, size, read, write, fault: None, wraps: None, held: 0, awaits_doorbell: false }
    }

    /// The ids of the packets that have a slot. C producers reserve beyond them.
    fn pending(&self) -> impl Iterator<Item = u64> + use<> {
        let read = self.read;
        (0..self.pending_count()).map(move |offset| read.wrapping_add(offset))
    }

    fn pending_count(&self) -> u64 {
        (self.write.wrapping_sub(self.read) as i64).clamp(0, i64::from(self.size)) as u64
    }
}

/// Where a report gets its facts: live queues, or a copy of another machine's or process's.
/// Queues are numbered from 0.
pub trait Source {
    /// The state of a queue.
    fn queue(&self, number: usize) -> Option<QueueState>;

    /// A packet in a queue's ring, or `None` if it is not published.
    fn packet(&self, number: usize, id: u64) -> Option<Packet>;

    /// A packet in an intercept queue's overflow. Place 0 is the next to go on.
    fn held(&self, _number: usize, _place: usize) -> Option<Packet> {
        None
    }

    /// The packets that have left a queue's ring and are known to be running, with their ids.
    fn running(&self, _number: usize) -> &[(u64, Packet)] {
        &[]
    }

    /// A signal's value, or `None` if there is no such signal.
    fn value(&self, signal: SignalHandle) -> Option<i64>;

    /// Whether the work meant to complete a signal never will.
    fn has_failed(&self, _signal: SignalHandle) -> bool {
        false
    }

    /// The name that the program gave a queue, which must be fit to print.
    fn name(&self, _number: usize) -> Option<&str> {
        None
    }

    /// Ends the line about an awaited signal that no packet in a queue completes.
    ///
    /// # Errors
    /// Those of `out`.
    fn write_completer(&self, out: &mut dyn fmt::Write, _signal: SignalHandle) -> fmt::Result {
        out.write_str("which no pending packet completes")
    }

    /// Names the kernel of a dispatch in queue `number`.
    ///
    /// # Errors
    /// Those of `out`.
    fn write_dispatch(
        &self,
        out: &mut dyn fmt::Write,
        _number: usize,
        dispatch: &KernelDispatch,
    ) -> fmt::Result {
        write!(out, "kernel {:?}", dispatch.kernel_object)
    }
}
