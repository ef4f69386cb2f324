//! What the packet processor needs from the machine that runs the work.

use super::Dispatch;
use crate::abi::{
    AgentDispatch, FenceScope, KernelDispatch, Packet, PacketKind, SignalHandle, VendorPacket,
};
use crate::atomic::{Ordering, fence};
use crate::{Error, Order, Queue, Result, Signal, Signals};
use core::ops::Range;

/// How far an agent got with a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Launch {
    /// It has run. The processor fences and completes it.
    Finished,
    /// It is under way. The agent counts it in [`Agent::is_running`], and itself makes the
    /// release fence and completes the signal.
    Running,
}

/// Runs what a [`Processor`](super::Processor) decodes.
///
/// An error from any of these faults the queue, except that [`Error::WouldBlock`] leaves the
/// packet in the ring for a later poll. A panic unwinds out of the poll. The next poll offers the
/// packet again or, if it had [ended](Agent::ended), goes on without completing its signal.
///
/// Only a processor's packets have been vouched for by a submitter. These methods are safe, so an
/// agent that follows addresses in packets must be out of the reach of other safe code.
pub trait Agent {
    /// Runs or starts a checked kernel dispatch.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] to be offered the dispatch again. Any other error faults the queue: an
    /// unknown kernel is [`Error::InvalidKernel`].
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch>;

    /// Whether a dispatch that `launch` left running has yet to complete.
    fn is_running(&mut self) -> bool {
        false
    }

    /// Runs an agent dispatch.
    ///
    /// # Errors
    /// As for [`Agent::launch`]. By default every call is [`Error::InvalidPacket`].
    fn call(&mut self, _packet: &AgentDispatch) -> Result<()> {
        Err(Error::InvalidPacket)
    }

    /// Runs a vendor packet that the processor does not know.
    ///
    /// # Errors
    /// As for [`Agent::launch`]. By default every packet is [`Error::InvalidPacket`].
    fn vendor(&mut self, _packet: &VendorPacket) -> Result<()> {
        Err(Error::InvalidPacket)
    }

    /// For a tracer: packet `id` is next, and has nothing but its own work to wait for. Called once
    /// for each packet.
    fn began(&mut self, _id: u64, _packet: &Packet) {}

    /// For a tracer: packet `id` is about to complete or fail. Not called for a dispatch that
    /// `launch` left running.
    fn ended(&mut self, _id: u64, _failure: Option<Error>) {}

    /// Packet `id` is about to fault `queue`. By default that is logged, with the kernel object of a
    /// dispatch. Called only by [`Processor::serve`](super::Processor::serve), with the feature `log`.
    fn faulting(&mut self, queue: &Queue<'_>, id: u64, packet: &Packet, cause: Error) {
        match packet.kind() {
            PacketKind::KernelDispatch(KernelDispatch { kernel_object, .. }) => {
                queue.report_fault(cause, Some(id), Some(&format_args!("{:#x}", kernel_object.0)))
            }
            _ => queue.report_fault(cause, Some(id), None),
        }
    }

    /// The time, if completion signals should get timestamps.
    fn timestamp(&mut self) -> Option<u64> {
        None
    }

    /// Makes others' writes visible before a packet's work. Not called for scope `None`.
    fn acquire(&mut self, _scope: FenceScope) {
        // Pairs with the release fence of whatever produced the packet's inputs.
        fence(Ordering::Acquire);
    }

    /// Makes a packet's writes visible before its completion. Not called for scope `None`.
    fn release(&mut self, _scope: FenceScope) {
        // Pairs with the acquire of whoever sees the completion.
        fence(Ordering::Release);
    }
}

/// How the processor reads and writes the signals that packets name.
///
/// Every [`Signals`] has it. Implement it directly where signals are another machine's, for
/// example across a link that has no atomic read-modify-write. A panic in a method has the
/// effect of one in an [`Agent`].
pub trait SignalAccess {
    /// Whether `handle` may be completed.
    fn exists(&self, handle: SignalHandle) -> bool;

    /// The value, with acquire; `None` if there is no such signal.
    fn value(&self, handle: SignalHandle) -> Option<i64>;

    /// Whether the work meant to complete the signal never will.
    fn has_failed(&self, _handle: SignalHandle) -> bool {
        false
    }

    /// Stores the times, if any, subtracts 1 with release, and wakes the waiters.
    fn complete(&self, handle: SignalHandle, times: Option<Range<u64>>);

    /// Tells the waiters that the packet will not complete.
    fn fail(&self, handle: SignalHandle, cause: Error);
}

impl<S: Signals + ?Sized> SignalAccess for S {
    #[inline]
    fn exists(&self, handle: SignalHandle) -> bool {
        self.find(handle).is_some()
    }

    #[inline]
    fn value(&self, handle: SignalHandle) -> Option<i64> {
        self.find(handle).map(|signal| signal.load(Order::Acquire))
    }

    fn has_failed(&self, handle: SignalHandle) -> bool {
        self.find(handle).and_then(Signal::failure).is_some()
    }

    #[inline]
    fn complete(&self, handle: SignalHandle, times: Option<Range<u64>>) {
        if let Some(signal) = self.find(handle) {
            signal.complete(times);
        }
    }

    fn fail(&self, handle: SignalHandle, cause: Error) {
        if let Some(signal) = self.find(handle) {
            signal.abandon(cause);
        }
    }
}
