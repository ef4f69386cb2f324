//! Where the packet processor gets its packets.
#![allow(unsafe_code)]

use crate::Consumer;
use crate::abi::Packet;

/// A queue's packets, in order.
///
/// A [`Consumer`] reads them straight from the ring. Across a slow link, implement this for a
/// buffer that [`Consumer::peek_ahead`] fills and [`Consumer::skip`] gives back in batches.
pub trait PacketSource {
    /// The id of the next packet.
    fn next_id(&self) -> u64;

    /// Copies the next packet, which stays the next.
    fn peek(&self) -> Option<Packet>;

    /// Moves on to the packet after it.
    ///
    /// # Safety
    /// [`PacketSource::peek`] has returned the next packet.
    unsafe fn advance(&mut self);
}

impl PacketSource for Consumer<'_> {
    #[inline]
    fn next_id(&self) -> u64 {
        Consumer::next_id(self)
    }

    #[inline]
    fn peek(&self) -> Option<Packet> {
        Consumer::peek(self)
    }

    #[inline]
    unsafe fn advance(&mut self) {
        Consumer::advance(self);
    }
}
