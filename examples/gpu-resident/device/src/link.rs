//! The host's queues and signals, seen across PCIe.
//!
//! The link has no atomic read-modify-write, so every word has one writer at a time. A signal is
//! the GPU's from the submission of a packet that names it until that packet completes.

use crate::scout::Scout;
use aqlite_core::abi::{AmdQueue, SignalHandle};
use aqlite_core::{Doorbell, Error, Order, Result, Ring, Signal, SignalAccess, Signals};
use core::cell::Cell;
use core::ops::Range;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{Ordering, fence};

/// # Safety
/// `queue` describes a ring that follows the AQL protocol.
pub unsafe fn ring_of(queue: &AmdQueue) -> Result<Ring<'_>> {
    let base = with_exposed_provenance_mut(queue.hsa.base_address.load(Relaxed) as usize);
    let (write, read) = (queue.write_index.as_ptr(), queue.read_index.as_ptr());
    // SAFETY: the caller's promise.
    unsafe { Ring::attach(base, queue.hsa.size.load(Relaxed), write, read) }
}

/// A host queue's doorbell signal. The host polls it, since a kernel cannot interrupt.
pub struct HostDoorbell<'a>(&'a Signal);

impl<'a> HostDoorbell<'a> {
    /// # Safety
    /// The doorbell of `queue` is a [`Signal`].
    pub unsafe fn of(queue: &'a AmdQueue) -> Self {
        let address = queue.hsa.doorbell_signal.load(Relaxed) as usize;
        // SAFETY: the caller's promise.
        Self(unsafe { &*with_exposed_provenance(address) })
    }
}

impl Doorbell for HostDoorbell<'_> {
    fn ring(&self, index: u64) {
        self.0.store_silently(index as i64, Order::Release);
    }
}

/// The signals that packets may name.
pub struct HostSignals<'a> {
    all: &'a [Signal],
    /// Is reading the value of the one packet's completion signal.
    scout: Option<&'a Scout>,
    /// The signal completed last, with its value: this saves a trip to the host.
    known: Cell<(SignalHandle, i64)>,
}

impl<'a> HostSignals<'a> {
    /// For the packet that `scout` has just fetched, or for one batch of packets, all published
    /// before any of them completes.
    pub fn new(all: &'a [Signal], scout: Option<&'a Scout>) -> Self {
        Self { all, scout, known: Cell::new((SignalHandle::NONE, 0)) }
    }
}

impl SignalAccess for HostSignals<'_> {
    fn exists(&self, handle: SignalHandle) -> bool {
        self.all.exists(handle)
    }

    fn value(&self, handle: SignalHandle) -> Option<i64> {
        self.all.value(handle)
    }

    #[inline(always)]
    fn complete(&self, handle: SignalHandle, _times: Option<Range<u64>>) {
        let Some(signal) = self.all.find(handle) else {
            return;
        };
        // The one system-scope release: pairs with the acquire in the host's wait.
        fence(Ordering::Release);
        let before = match (self.scout, self.known.get()) {
            (Some(scout), _) => scout.sequel().signal_value,
            (None, (known, value)) if known == handle => value,
            _ => signal.load(Order::Relaxed),
        };
        signal.store_silently(before.wrapping_sub(1), Order::Relaxed);
        self.known.set((handle, before.wrapping_sub(1)));
    }

    /// Never called: a fault ends the kernel, and the host fails what is left.
    fn fail(&self, _handle: SignalHandle, _cause: Error) {}
}
