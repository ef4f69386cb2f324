//! What the host does with a ring that a device consumes.
//!
//! For aqlite's own crates, and outside the compatibility promise.

use super::Ring;
use crate::abi::{Header, Packet};
use crate::atomic::Ordering::{Relaxed, Release};

#[doc(hidden)]
impl Ring<'_> {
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
