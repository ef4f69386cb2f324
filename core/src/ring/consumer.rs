//! The reading end of a ring.

use super::Ring;
use crate::abi::Packet;

/// A ring's one reader. No call waits.
#[derive(Debug)]
pub struct Consumer<'a> {
    ring: Ring<'a>,
    next: u64,
}

impl<'a> Consumer<'a> {
    /// Starts reading at the ring's read index.
    ///
    /// # Safety
    /// Nothing else consumes from the ring while this is in use.
    pub unsafe fn new(ring: Ring<'a>) -> Self {
        Self {
            ring,
            next: ring.read_index(),
        }
    }

    /// The ring.
    pub fn ring(&self) -> Ring<'a> {
        self.ring
    }

    /// The id of the next packet.
    #[inline]
    pub fn next_id(&self) -> u64 {
        self.next
    }

    /// Copies the next packet and leaves it in the ring.
    #[inline]
    pub fn peek(&self) -> Option<Packet> {
        // SAFETY: this is the consumer, and `next` is not released.
        unsafe { self.ring.fetch(self.next) }
    }

    /// Takes the next packet and frees its slot.
    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        let packet = self.peek()?;
        self.advance();
        Some(packet)
    }

    /// Frees the slot of the packet that `peek` has returned.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.ring.release(self.next);
        self.next = self.next.wrapping_add(1);
    }
}
