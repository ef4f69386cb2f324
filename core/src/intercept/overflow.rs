//! What an intercept queue shows of the packets that it holds for want of room.

use crate::abi::Packet;
use crate::ring::Field;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Three words, which a report may read from another thread or process: the address of the
/// packets, and the start and end of those that are held.
///
/// Relaxed: a report on a queue that is moving may be of different moments anyway.
#[doc(hidden)]
#[repr(C)]
pub struct Overflow {
    packets: NonNull<[Field; 8]>,
    start: AtomicUsize,
    end: AtomicUsize,
}

impl Overflow {
    /// `packets` outlive it.
    pub(super) fn new(packets: &[[Field; 8]]) -> Self {
        Self {
            packets: NonNull::from(packets).cast(),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
        }
    }

    /// `held` lies within the packets.
    pub(super) fn show(&self, held: Range<usize>) {
        self.start.store(held.start, Relaxed);
        self.end.store(held.end, Relaxed);
    }

    pub(crate) fn held(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }

    /// The held packet that is `place` from the first. One that is being replaced may be torn.
    pub(crate) fn packet(&self, place: usize) -> Option<Packet> {
        let index = self.held().nth(place)?;
        // SAFETY: the index is below an end that was shown.
        let fields = unsafe { self.packets.add(index).as_ref() };
        Some(zerocopy::transmute!(fields.each_ref().map(Field::load)))
    }
}
