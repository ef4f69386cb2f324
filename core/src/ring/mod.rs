//! AQL rings: a power-of-two array of packets, a write index and a read index.
//!
//! A producer moves the write index to reserve slots, writes bodies, and stores each header last.
//! The one consumer trusts headers, not the write index: it copies a packet, marks the slot
//! invalid and moves the read index. Nothing here takes a lock or waits.
#![allow(unsafe_code)]

mod consumer;
#[cfg(feature = "amdgpu")]
mod device;
mod doorbell;
mod field;
#[cfg(any(feature = "host", feature = "amdgpu", feature = "dump"))]
mod observer;
mod producer;
mod slot;
mod storage;

pub use consumer::Consumer;
pub use doorbell::{Doorbell, MmioDoorbell, NoDoorbell};
pub(crate) use field::Field;
pub use producer::{Producer, Reservation, SingleProducer};
pub use slot::Slot;
pub use storage::RingStorage;

use crate::abi::{Header, Packet};
use crate::atomic::{AtomicU64, Ordering::*};
use crate::{Error, Result};
use core::fmt;
use core::ptr::NonNull;

/// How many slots ahead of its own a producer or a consumer prefetches.
const AHEAD: u64 = 16;
/// Firmware makes only the prefetch that gains most, and is spared the code of the others.
const PREFETCHES: bool = cfg!(not(any(target_os = "none", target_arch = "nvptx64", loom)));

/// A view of a ring that lives elsewhere: in a static, in a mapping, or on a device.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    /// Not empty, and a power of two long.
    slots: &'a [Slot],
    write: &'a AtomicU64,
    read: &'a AtomicU64,
}

impl<'a> Ring<'a> {
    /// The most packets that a ring can hold.
    pub const MAX_SIZE: u32 = 1 << 31;

    /// Views `slots` and two indices as a ring, and changes none of them.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] unless the number of slots is a power of two, at most
    /// [`Ring::MAX_SIZE`].
    ///
    /// # Safety
    /// Everything else that uses this memory follows the AQL protocol, and before the first use
    /// the slots outside `read..write` have invalid headers, as [`Ring::reset`] leaves them.
    pub unsafe fn new(
        slots: &'a [Slot],
        write: &'a AtomicU64,
        read: &'a AtomicU64,
    ) -> Result<Self> {
        if slots.len().is_power_of_two() && slots.len() <= Self::MAX_SIZE as usize {
            Ok(Self { slots, write, read })
        } else {
            Err(Error::InvalidSize)
        }
    }

    /// Attaches to a ring of `size` packets that already exists, and changes nothing in it.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] unless `size` is a power of two, and [`Error::InvalidArgument`] if a
    /// pointer is null or misaligned. Slots are aligned to 64 bytes, and indices to 8.
    ///
    /// # Safety
    /// As for [`Ring::new`], and the pointers stay valid for `'a`.
    pub unsafe fn attach(
        base: *mut u8,
        size: u32,
        write: *mut u64,
        read: *mut u64,
    ) -> Result<Self> {
        fn checked<T, U>(pointer: *mut T) -> Result<NonNull<U>> {
            NonNull::new(pointer.cast::<U>())
                .filter(|it| it.is_aligned())
                .ok_or(Error::InvalidArgument)
        }
        // No power of two in 32 bits is above `MAX_SIZE`.
        if !size.is_power_of_two() {
            return Err(Error::InvalidSize);
        }
        let slots = NonNull::slice_from_raw_parts(checked::<u8, Slot>(base)?, size as usize);
        let (write, read) = (checked::<u64, AtomicU64>(write)?, checked::<u64, AtomicU64>(read)?);
        // SAFETY: the pointers are aligned and not null, and stay valid for `'a`.
        Ok(unsafe { Self { slots: slots.as_ref(), write: write.as_ref(), read: read.as_ref() } })
    }

    /// Empties the ring: every header invalid, both indices 0.
    ///
    /// # Safety
    /// Nothing is using the ring.
    pub unsafe fn reset(&self) {
        for slot in self.slots {
            slot.first_word.store(u32::from(Header::INVALID.0), Relaxed);
        }
        self.write.store(0, Relaxed);
        self.read.store(0, Relaxed);
    }

    /// How many packets the ring holds.
    #[inline]
    pub fn size(&self) -> u32 {
        self.slots.len() as u32
    }

    /// The address of the first slot.
    pub fn base(&self) -> *const Slot {
        self.slots.as_ptr()
    }

    /// The id of the next packet to reserve.
    #[inline]
    pub fn write_index(&self) -> u64 {
        self.write.load(Relaxed)
    }

    /// The id of the next packet to consume.
    #[inline]
    pub fn read_index(&self) -> u64 {
        // Acquire: pairs with `release`; the slots below it may be written again.
        self.read.load(Acquire)
    }

    /// Whether a packet seems to be ready. Any thread may ask; only the consumer can rely on it.
    #[inline]
    pub fn has_packet(&self) -> bool {
        !Header(self.slot(self.read.load(Relaxed)).first_word.load(Relaxed) as u16).is_invalid()
    }

    /// The header now in the slot of packet `id`.
    #[inline]
    pub fn header_at(&self, id: u64) -> Header {
        // Acquire: pairs with the producer's release, for callers that go on to read the body.
        Header(self.slot(id).first_word.load(Acquire) as u16)
    }

    #[inline]
    fn slot(&self, id: u64) -> &'a Slot {
        // SAFETY: the length is a power of two, so the masked id is below it.
        unsafe { self.slots.get_unchecked(id as usize & (self.slots.len() - 1)) }
    }

    /// Starts taking the cache line of slot `id`, if it is free. An atomic read-modify-write waits
    /// for earlier stores, so without this each packet pays a full miss.
    #[inline]
    fn prefetch_free(&self, id: u64, known_read: u64) {
        if id.wrapping_sub(known_read) < u64::from(self.size()) {
            self.slot(id).prefetch_for_write();
        }
    }

    /// Reserves a slot and publishes a packet with a valid header in it. Returns its id.
    ///
    /// # Safety
    /// The caller is the only producer, knows of `room` free slots, which is at least one, and
    /// promises what [`Reservation::publish`] asks.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) unsafe fn append(&self, packet: &Packet, room: usize) -> u64 {
        let (ring, id, first_word) = (*self, self.write.load(Relaxed), packet.first_word);
        let slot = ring.slot(id);
        if room > AHEAD as usize {
            ring.slot(id.wrapping_add(AHEAD)).prefetch_for_write();
        } else {
            crate::atomic::cold_path();
        }
        ring.write.store(id.wrapping_add(1), Relaxed);
        slot.write_body(packet);
        ring.publish(id, first_word);
        id
    }

    /// Copies packet `id` if it has been published.
    ///
    /// # Safety
    /// The caller is the consumer, and has not released `id`.
    #[inline]
    unsafe fn fetch(&self, id: u64, before_body: impl FnOnce(&Slot)) -> Option<Packet> {
        let slot = self.slot(id);
        // Acquire: pairs with `publish`.
        let first_word = slot.first_word.load(Acquire);
        if Header(first_word as u16).is_invalid() {
            return None;
        }
        before_body(slot);
        // SAFETY: the header is valid, so the body is complete and its producer is done.
        Some(unsafe { slot.read(first_word) })
    }

    /// Gives the slot of packet `id` back to the producers.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn release(&self, id: u64) {
        self.slot(id).first_word.store(u32::from(Header::INVALID.0), Relaxed);
        // Release: the copy and the header above come before the slot's next use.
        self.read.store(id.wrapping_add(1), Release);
    }

    /// Writes the body of packet `id`, and returns the word that will publish it. An invalid
    /// header would stop the ring for good, so it becomes an unknown type, which faults it.
    ///
    /// # Safety
    /// The caller has reserved `id` and has not published it.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    unsafe fn stage(&self, id: u64, packet: &Packet) -> u32 {
        self.slot(id).write_body(packet);
        if packet.header().is_invalid() { packet.first_word | 0xFF } else { packet.first_word }
    }

    #[inline]
    fn publish(&self, id: u64, first_word: u32) {
        // Release: pairs with `fetch`.
        self.slot(id).first_word.store(first_word, Release);
    }
}

impl fmt::Debug for Ring<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring")
            .field("size", &self.size())
            .field("read", &self.read_index())
            .field("write", &self.write_index())
            .finish()
    }
}
