//! The reading end of a ring.

use super::{AHEAD, PREFETCHES, Ring, Slot};
use crate::abi::{Header, Packet};
use crate::atomic::Ordering::{Relaxed, Release};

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
        Self { ring, next: ring.read_index() }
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
        unsafe { self.ring.fetch(self.next, |_| ()) }
    }

    /// Takes the next packet and frees its slot.
    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        let packet = self.peek()?;
        // Taken apart, it waits in registers while the slot is freed. Whole, it is copied twice.
        let [a, b, c, d, e, f] = packet.other_fields;
        self.advance();
        self.prefetch_backlog();
        Some(Packet { other_fields: [a, b, c, d, e, f], ..packet })
    }

    /// Now and then, starts taking the cache lines of later packets, which the consumer both reads
    /// and writes. Lines that a producer has yet to fill are left in that producer's cache.
    #[inline(always)]
    fn prefetch_backlog(&self) {
        let id = |distance: u64| self.next.wrapping_add(distance);
        if PREFETCHES
            && self.next.is_multiple_of(AHEAD)
            && !self.ring.header_at(id(2 * AHEAD)).is_invalid()
        {
            (AHEAD..2 * AHEAD).for_each(|it| self.ring.slot(id(it)).prefetch_for_write());
        }
    }

    /// Copies the packet `distance` places after the next, if it is published. Several threads may
    /// do so at once, which overlaps their trips across a slow link.
    ///
    /// `before_body` runs once the header has been acquired, to start reads that share the body's trip.
    #[inline]
    pub fn peek_ahead(&self, distance: u32, before_body: impl FnOnce(&Slot)) -> Option<Packet> {
        if distance >= self.ring.size() {
            return None;
        }
        // SAFETY: this is the consumer, and nothing within a lap of `next` is released.
        unsafe { self.ring.fetch(self.next.wrapping_add(u64::from(distance)), before_body) }
    }

    /// Frees the next `count` slots behind a single release.
    ///
    /// # Safety
    /// Each has been seen with a valid header, as by [`Consumer::peek_ahead`].
    #[inline]
    pub unsafe fn skip(&mut self, count: u32) {
        for _ in 0..count {
            let header = &self.ring.slot(self.next).first_word;
            header.store(u32::from(Header::INVALID.0), Relaxed);
            self.next = self.next.wrapping_add(1);
        }
        // Release: as in `Ring::release`.
        self.ring.read.store(self.next, Release);
    }

    /// Frees the slot of the packet that `peek` has returned.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn advance(&mut self) {
        self.ring.release(self.next);
        self.next = self.next.wrapping_add(1);
    }

    /// As [`Consumer::peek`], without the copy.
    #[cfg(not(loom))]
    #[inline(always)]
    pub(crate) fn peek_in_place(&self) -> Option<&Packet> {
        use crate::atomic::Ordering::Acquire;
        let slot = self.ring.slot(self.next);
        // Acquire: pairs with `publish`.
        if Header(slot.first_word.load(Acquire) as u16).is_invalid() {
            return None;
        }
        // SAFETY: the header is valid, so nothing writes the slot until this consumer frees it.
        Some(unsafe { &*core::ptr::from_ref(slot).cast() })
    }

    /// Under loom a header's value is not in its slot.
    #[cfg(loom)]
    pub(crate) fn peek_in_place(&self) -> Option<Packet> {
        self.peek()
    }
}
