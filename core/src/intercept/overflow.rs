//! The packets that an intercept queue holds for want of room in the wrapped ring.
#![allow(unsafe_code)]

use crate::abi::Packet;
use crate::ring::Field;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Only the holder of the queue's lock changes it. A report may read its first three words from
/// another thread or process: the address of the packets, and the start and end of those held.
///
/// Relaxed: a report on a queue that is moving may be of different moments anyway.
#[doc(hidden)]
#[repr(C)]
pub struct Overflow {
    first: NonNull<[Field; 8]>,
    start: AtomicUsize,
    end: AtomicUsize,
    pub(super) capacity: usize,
}

impl Overflow {
    /// # Safety
    /// `packets` are its own for as long as it is used.
    pub(super) unsafe fn new(packets: &mut [Packet]) -> Self {
        let ([start, end], capacity) = (Default::default(), packets.len());
        Self { first: NonNull::from(packets).cast(), start, end, capacity }
    }

    fn places(&self) -> &[[Field; 8]] {
        // SAFETY: `new` was given this many packets, which have the same layout.
        unsafe { NonNull::slice_from_raw_parts(self.first, self.capacity).as_ref() }
    }

    pub(crate) fn held(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held().is_empty()
    }

    /// For the lock's holder: the held packets, which it must not use after an `append`.
    pub(super) fn packets(&self) -> &[Packet] {
        let held = self.places().get(self.held()).unwrap_or_default();
        // SAFETY: the two have one layout, and only `append` writes them.
        unsafe { &*(core::ptr::from_ref(held) as *const [Packet]) }
    }

    /// For a report: the held packet that is `place` from the first. It may be torn.
    #[cfg(feature = "dump")]
    pub(crate) fn packet(&self, place: usize) -> Option<Packet> {
        let fields = self.places().get(self.held().nth(place)?)?;
        Some(zerocopy::transmute!(fields.each_ref().map(Field::load)))
    }

    /// Holds `packets` too. All that is appended since it was last empty must fit the capacity.
    pub(super) fn append(&self, packets: &[Packet]) {
        if self.is_empty() {
            self.clear();
        }
        let end = self.held().end;
        for (place, packet) in self.places().iter().skip(end).zip(packets) {
            let values: &[u64; 8] = zerocopy::transmute_ref!(packet);
            place.iter().zip(values).for_each(|(field, &value)| field.store(value));
        }
        self.end.store(end + packets.len(), Relaxed);
    }

    pub(super) fn remove_first(&self, count: usize) {
        self.start.store(self.held().start + count, Relaxed);
    }

    pub(super) fn clear(&self) {
        self.end.store(0, Relaxed);
        self.start.store(0, Relaxed);
    }
}
