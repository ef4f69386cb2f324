//! A stream's own SDMA ring, where a transfer polls for the stream's earlier work without the host.
//!
//! On a shared ring such a wait would hold other streams up, or deadlock with them. A GPU has few
//! rings, so only some streams get one. It stops with the stream's queue.

use super::copy_ring::{CopyRing, RingKind};
use super::queue::Bell;
use aqlite_core::transfer::Transfer;
use aqlite_core::{Error, Result, Signal};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many streams of one GPU get a ring. The smallest GPUs have six in all.
const MAX_STREAM_RINGS: u32 = 3;

pub(super) struct StreamRing {
    pub ring: CopyRing,
    /// The GPU's count of such rings.
    count: &'static AtomicU32,
}

impl Drop for StreamRing {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

impl Bell {
    /// Whether [`Self::start_on_own_ring`] can make `transfer`.
    pub fn suits_own_ring(&self, transfer: &Transfer) -> bool {
        let info = &self.device.info;
        let reaches = |address: u64| self.gpus.locate(address).mapped.contains(info.space);
        let has_source = match transfer.pattern() {
            Some(_) => transfer.word_pattern().is_some(),
            None => reaches(transfer.source().address),
        };
        let can_wait = self.device.uses_sdma && info.node.chip.has_reliable_sdma_poll();
        can_wait && has_source && reaches(transfer.destination().address)
    }

    /// Has the ring wait for `ready` to be 0, make `transfer`, and subtract 1 from `done`. Fails
    /// with [`Error::WouldBlock`] if there is no ring, or no room in it.
    pub fn start_on_own_ring(
        &self,
        transfer: &Transfer,
        ready: &Signal,
        done: &Signal,
    ) -> Result<()> {
        self.with_hardware(&mut |hardware| {
            if hardware.own_ring.is_none() {
                hardware.own_ring = self.open_ring();
            }
            let own = hardware.own_ring.as_mut().ok_or(Error::WouldBlock)?;
            own.ring.submit(transfer, &mut 0, Some(ready), done, false)
        })
    }

    fn open_ring(&self) -> Option<StreamRing> {
        let count = &self.device.own_rings;
        let take = |taken: u32| (taken < MAX_STREAM_RINGS).then_some(taken + 1);
        count.fetch_update(Relaxed, Relaxed, take).ok()?;
        // A place stays taken after a refusal, so the driver is asked only a few times.
        let ring = CopyRing::new(self.gpus, &self.device.info, RingKind::General).ok()?;
        Some(StreamRing { ring, count })
    }
}
