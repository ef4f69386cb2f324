//! One packet's place in a ring.
//!
//! The header hands the body from its producer to the consumer, and the read index hands it back.
//! An observer, such as a dump, is party to neither, so the body is written with atomic stores.

use super::Field;
use crate::abi::Packet;
use crate::atomic::{self, Ordering::Relaxed, note_read, note_write};
use core::ptr::from_ref;
use core::sync::atomic::AtomicU32;

/// One packet's place in a ring.
#[repr(C, align(64))]
pub struct Slot {
    pub(super) first_word: atomic::AtomicU32,
    pub(super) second_word: AtomicU32,
    pub(super) fields: [Field; 7],
}

static_assertions::const_assert_eq!(size_of::<Slot>(), size_of::<Packet>());

impl Slot {
    /// A slot of zeros. That is not an empty slot until [`Ring::reset`](super::Ring::reset) has run.
    pub const fn zeroed() -> Self {
        Self {
            first_word: atomic::AtomicU32::new(0),
            second_word: AtomicU32::new(0),
            fields: [const { Field::zeroed() }; 7],
        }
    }

    /// Tells the processor that this slot is about to be written.
    #[inline]
    pub(super) fn prefetch_for_write(&self) {
        atomic::prefetch_for_write(from_ref(self).addr());
    }

    /// Writes all of `packet` but its first word.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn write_body(&self, packet: &Packet) {
        note_write(&self.second_word);
        // Relaxed: the header's release publishes it.
        self.second_word.store(packet.second_word, Relaxed);
        self.fields[0].store(packet.first_field);
        // Spelled out, because a build for size would keep a loop.
        self.fields[1].store(packet.other_fields[0]);
        self.fields[2].store(packet.other_fields[1]);
        self.fields[3].store(packet.other_fields[2]);
        self.fields[4].store(packet.other_fields[3]);
        self.fields[5].store(packet.other_fields[4]);
        self.fields[6].store(packet.other_fields[5]);
    }

    /// The packet that begins with `first_word`. The loads are plain, so they can be wide.
    ///
    /// # Safety
    /// Nothing is writing the body.
    #[inline]
    pub(super) unsafe fn read(&self, first_word: u32) -> Packet {
        note_read(&self.second_word);
        let [first_field, other_fields @ ..] = &self.fields;
        // SAFETY: no store races with these loads, and a `Field` is laid out as a `u64`.
        unsafe {
            Packet {
                first_word,
                second_word: *self.second_word.as_ptr(),
                first_field: *from_ref(first_field).cast(),
                other_fields: *from_ref(other_fields).cast(),
            }
        }
    }
}
