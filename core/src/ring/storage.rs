//! A ring's memory as a static.

use super::{Consumer, Ring, Slot};
use crate::abi::AmdQueue;
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::{Error, Result};

/// The slots and the `amd_queue_t` of a ring of `N` packets. It is all zeros until claimed, so a
/// static one takes no space in the image.
#[repr(C, align(256))]
pub struct RingStorage<const N: usize> {
    slots: [Slot; N],
    abi: AmdQueue,
    claimed: AtomicU32,
}

impl<const N: usize> RingStorage<N> {
    /// Unclaimed storage. `N` must be a power of two.
    pub const fn new() -> Self {
        const { assert!(N.is_power_of_two(), "a ring's size is a power of two") };
        Self {
            slots: [const { Slot::zeroed() }; N],
            abi: AmdQueue::zeroed(),
            claimed: AtomicU32::new(0),
        }
    }

    /// Empties the ring and returns its consumer, whose `ring()` serves producers.
    ///
    /// # Errors
    /// [`Error::AlreadyClaimed`] after the first call.
    pub fn claim(&self) -> Result<Consumer<'_>> {
        let (abi, slots) = self.claim_parts()?;
        // SAFETY: the memory is private and was claimed just now, so nothing else uses it.
        unsafe {
            let ring = Ring::new(slots, &abi.write_index, &abi.read_index)?;
            ring.reset();
            Ok(Consumer::new(ring))
        }
    }

    pub(crate) fn claim_parts(&self) -> Result<(&AmdQueue, &[Slot])> {
        match self.claimed.swap(1, Relaxed) {
            0 => Ok((&self.abi, &self.slots)),
            _ => Err(Error::AlreadyClaimed),
        }
    }
}

impl<const N: usize> Default for RingStorage<N> {
    fn default() -> Self {
        Self::new()
    }
}
