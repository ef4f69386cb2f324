//! What the host does with a ring that a device consumes.
//!
//! For aqlite's own crates, and outside the compatibility promise.

use super::Ring;
use crate::abi::{Header, Packet};
use crate::atomic::AtomicU32;
use crate::atomic::Ordering::{Relaxed, Release};

#[doc(hidden)]
impl Ring<'_> {
    /// The eight bytes at `offset`, a multiple of 8, in the slot of packet `id`. They are only a
    /// hint unless the caller knows that no producer is writing the slot.
    #[inline]
    pub fn peek(&self, id: u64, offset: usize) -> u64 {
        // Atomic halves, since another thread may be emptying the slot by storing to its header.
        // SAFETY: a slot is sixteen aligned words, all in cells, and any bits are valid for them.
        let words = unsafe { &*core::ptr::from_ref(self.slot(id)).cast::<[[AtomicU32; 2]; 8]>() };
        let [first, second] = &words[offset / 8 % 8];
        zerocopy::transmute!([first.load(Relaxed), second.load(Relaxed)])
    }

    /// Empties the ring of a device that has stopped, and shows `give_up` each packet that the
    /// device had not taken. The read index is not trusted, since a device's may lag.
    ///
    /// # Safety
    /// Nothing else consumes the ring.
    pub unsafe fn abandon(&self, mut give_up: impl FnMut(&Packet)) {
        let end = self.write_index();
        for id in 0..u64::from(self.size()) {
            // SAFETY: the caller is the consumer, and a slot with a header has not been released.
            if let Some(packet) = unsafe { self.fetch(id, |_| ()) } {
                self.slot(id).first_word.store(Header::INVALID.0.into(), Relaxed);
                give_up(&packet);
            }
        }
        // Release: pairs with a producer that looks for room.
        self.read.store(end, Release);
    }
}
