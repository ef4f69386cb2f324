//! A stream's own SDMA ring, where a transfer polls for the stream's earlier work without the host.
//!
//! On a shared ring such a wait would hold other streams up, or deadlock with them. A GPU has few
//! rings, so only some streams get one. It stops with the stream's queue.

use super::copy_ring::{CopyRing, RingKind};
use super::queue::GpuQueue;
use crate::transfer::Transfer;
use crate::{Error, Result, Signal};
use core::sync::atomic::Ordering::Relaxed;

/// How many streams of one GPU get a ring. The smallest GPUs have six in all.
const MAX_STREAM_RINGS: u32 = 3;

impl GpuQueue {
    /// Whether [`Self::start_on_own_ring`] can make `transfer`.
    pub fn suits_own_ring(&self, transfer: &Transfer) -> bool {
        let info = &self.device.info;
        let reaches = |address: u64| self.gpus.locate(address).mapped.contains(info.space);
        let has_source = match transfer.pattern() {
            Some(_) => transfer.word_pattern().is_some(),
            None => reaches(transfer.source().address),
        };
        let can_wait = self.device.uses_sdma && info.node.chip.has_reliable_sdma_poll();
        // Each stream of a shared hardware queue would hold up the others.
        can_wait
            && !self.is_shared.load(Relaxed)
            && has_source
            && reaches(transfer.destination().address)
    }

    /// Has the ring wait for `ready` to be 0, make `transfer`, and subtract 1 from `done`. Fails
    /// with [`Error::WouldBlock`] if there is no ring, or no room in it.
    pub fn start_on_own_ring(
        &self,
        transfer: &Transfer,
        ready: &Signal,
        done: &Signal,
    ) -> Result<()> {
        let mut hardware = self.hardware()?;
        if hardware.stream_ring.is_none() {
            hardware.stream_ring = self.open_ring();
        }
        let ring = hardware.stream_ring.as_mut().ok_or(Error::WouldBlock)?;
        ring.submit(transfer, &mut 0, Some(ready), done, false)
    }

    fn open_ring(&self) -> Option<CopyRing> {
        let take = |taken: u32| (taken < MAX_STREAM_RINGS).then_some(taken + 1);
        self.device.stream_rings.fetch_update(Relaxed, Relaxed, take).ok()?;
        // A place stays taken after a refusal, so the driver is asked only a few times.
        CopyRing::new(&self.gpus, &self.device.info, RingKind::General).ok()
    }
}
