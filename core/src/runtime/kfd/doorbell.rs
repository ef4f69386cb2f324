//! Rings a GPU queue's register, and first records which signals the queue is to complete.

use super::barrier;
use super::queue::GpuQueue;
use crate::Doorbell;
use crate::atomic::Ordering::*;
use core::ops::Range;

impl Doorbell for GpuQueue {
    fn ring(&self, index: u64) {
        let (queue, first) = (self.entry.queue(), self.next.load(Relaxed));
        let ring = queue.ring();
        let is_near = |first: u64| index.wrapping_sub(first) < u64::from(ring.size());
        // A later submitter has rung first, and passed over this batch while it was unpublished.
        let first = if is_near(first) { first } else { ring.read_index() };
        let first = if is_near(first) { first } else { index };
        if first < index {
            self.record_batch(first..index);
        }
        self.record_inline(index);
        if self.overtaken.load(Relaxed) != 0 {
            self.record_overtaken(index);
        }
        // Release, here and where a bit of `overtaken` is cleared: pairs with `published`.
        self.next.store(index.wrapping_add(1), Release);

        if !queue.has_faulted() {
            self.register.ring(index);
        }
        // Pairs with the fences in `raise` and before the interrupt thread's search: either those
        // see these packets, or this sees the fault and the failed signals.
        self.signals.hub().writer_fence();
        if let Some(cause) = queue.fault() {
            self.give_up(cause);
        } else if self.inherits_failures && self.gpus.interrupts.has_seen_failure.load(Relaxed) {
            self.check_dependencies(first..index.wrapping_add(1));
        }
    }
}

impl GpuQueue {
    /// For the packets before the one that is rung.
    #[inline(never)]
    fn record_batch(&self, ids: Range<u64>) {
        let ring = self.entry.queue().ring();
        for id in ids {
            if !ring.header_at(id).is_invalid() {
                self.record(id);
            } else if id >= ring.read_index() {
                self.overtaken.fetch_or(1 << (id % 64), Relaxed);
            }
        }
    }

    #[inline(never)]
    fn record(&self, id: u64) {
        self.record_inline(id);
    }

    #[inline(always)]
    fn record_inline(&self, id: u64) {
        let ring = self.entry.queue().ring();
        if let Some(signal) = self.signals.find_inline(ring.completion_signal_at(id)) {
            self.pending.record(id, signal, || ring.header_at(id).barrier());
        }
    }

    /// The GPU takes a batch that was overtaken as soon as it is published, so before it is rung.
    #[cold]
    fn record_overtaken(&self, last: u64) {
        let ring = self.entry.queue().ring();
        for id in (0..=last).rev().take(64) {
            let is_published =
                id == last || !ring.header_at(id).is_invalid() || id < ring.read_index();
            let bit = 1 << (id % 64);
            if !is_published || self.overtaken.fetch_and(!bit, Release) & bit == 0 {
                break;
            }
            self.record(id);
        }
    }

    /// Tells the interrupt thread if one of these packets waits for work that has failed already.
    #[inline(never)]
    fn check_dependencies(&self, mut ids: Range<u64>) {
        if ids.any(|id| barrier::is_at_risk(self, id)) {
            self.gpus.interrupts.search_for_failures();
        }
    }

    /// An id before which the doorbell has seen every packet published.
    pub fn published(&self) -> u64 {
        let first = self.entry.queue().ring().read_index();
        // Acquire, twice: the headers that `ring` saw are seen after this.
        let next = self.next.load(Acquire);
        // Further on, the ring of another id may have cleared the bit of one that is unpublished.
        let is_sure = self.overtaken.load(Acquire) == 0 && next.wrapping_sub(first) <= 64;
        if is_sure { next } else { first }
    }
}
