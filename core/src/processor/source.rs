//! Where the packet processor gets its packets.
#![allow(unsafe_code)]

use super::Checked;
use crate::Consumer;
use crate::abi::{KernelDispatch, Packet};

/// A queue's packets, in order.
///
/// A [`Consumer`] reads them straight from the ring. Across a slow link, implement this for a
/// buffer that [`Consumer::peek_ahead`] fills and [`Consumer::skip`] gives back in batches.
///
/// # Safety
/// Agents act on the packets and trust their shape. So each is one that was soundly submitted, and
/// comes with no [`Checked`] but its own.
pub unsafe trait PacketSource {
    /// The id of the next packet.
    fn next_id(&self) -> u64;

    /// Copies the next packet, which stays the next.
    fn peek(&self) -> Option<Packet>;

    /// The same, if the packet has been [`Checked`] with the processor's rules.
    fn peek_checked(&self) -> Option<(KernelDispatch, Checked)> {
        None
    }

    /// Moves on to the packet after it.
    ///
    /// # Safety
    /// The next packet has been peeked at.
    unsafe fn advance(&mut self);
}

// SAFETY: a ring holds only what was submitted.
unsafe impl PacketSource for Consumer<'_> {
    #[inline]
    fn next_id(&self) -> u64 {
        Consumer::next_id(self)
    }

    #[inline]
    fn peek(&self) -> Option<Packet> {
        Consumer::peek(self)
    }

    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    unsafe fn advance(&mut self) {
        Consumer::advance(self);
    }
}
