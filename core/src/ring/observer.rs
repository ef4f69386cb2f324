//! Reading a ring that somebody else consumes, at any moment.
//!
//! For aqlite's own crates, and outside the compatibility promise.

use super::{Field, Ring};
use crate::abi::{Header, Packet, SignalHandle};
use crate::atomic::{Ordering::*, fence, note_read};

#[doc(hidden)]
impl Ring<'_> {
    /// Packet `id`, unless it is unpublished or its consumer has freed it.
    pub fn pending(&self, id: u64) -> Option<Packet> {
        let slot = self.slot(id);
        // Acquire: pairs with `publish`.
        let first_word = slot.first_word.load(Acquire);
        if Header(first_word as u16).is_invalid() {
            return None;
        }
        // The loom models check that the header orders the copy after its own packet's body.
        note_read(&slot.second_word);
        let second_word = slot.second_word.load(Relaxed);
        let [first_field, other_fields @ ..] = slot.fields.each_ref().map(Field::load);
        // Keeps the copy before the look at the read index, which moves before the slot is reused.
        // Producers pay for no fence to pair with it, so this rests on a store becoming visible to
        // all other cores at once, as on x86, Armv8 and RISC-V. Elsewhere a copy could be torn.
        fence(Acquire);
        let is_unread = id.wrapping_sub(self.read_index()) < u64::from(self.size());
        is_unread.then_some(Packet { first_word, second_word, first_field, other_fields })
    }

    /// What stands as the completion signal in the slot of packet `id`. Once the packet has been
    /// consumed it may be a later packet's, and in a marker it is no signal's.
    #[inline(always)]
    pub fn completion_signal_at(&self, id: u64) -> SignalHandle {
        let [.., completion_signal] = &self.slot(id).fields;
        SignalHandle(completion_signal.load())
    }
}
