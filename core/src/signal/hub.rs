//! What a family of signals shares.

use super::FIRST_SHARED_EPOCH;
use super::ready::ReadyList;
use crate::Platform;
use crate::atomic::{AtomicU32, Ordering::*, compiler_fence, fence};
use core::time::Duration;

const SHARED_EPOCHS: usize = if cfg!(loom) { 2 } else { (u32::BITS - FIRST_SHARED_EPOCH) as usize };

/// Joins signals to a [`Platform`]. A program usually has one, in a static.
// In this order, the epochs keep what every writer reads apart from what every waiter writes.
#[repr(C)]
pub struct Hub {
    pub(crate) platform: &'static dyn Platform,
    pub(crate) spin_ns: u64,
    asymmetric: bool,
    #[cfg(feature = "host")]
    pub(crate) host: &'static dyn super::Host,
    /// Waits on several signals sleep on one of these. Sharing costs only extra wake-ups.
    epochs: [AtomicU32; SHARED_EPOCHS],
    next_epoch: AtomicU32,
    failures: AtomicU32,
    failure_watchers: AtomicU32,
    pub(super) ready: ReadyList,
}

impl Hub {
    /// How long a waiter stays awake unless [`Hub::with_spin`] says otherwise: 20 µs.
    pub const DEFAULT_SPIN: Duration = Duration::from_micros(20);

    /// A hub on `platform`.
    pub const fn new(platform: &'static dyn Platform) -> Self {
        Self {
            platform,
            spin_ns: Self::DEFAULT_SPIN.as_nanos() as u64,
            asymmetric: false,
            #[cfg(feature = "host")]
            host: &(),
            epochs: [const { AtomicU32::new(0) }; SHARED_EPOCHS],
            next_epoch: AtomicU32::new(0),
            failures: AtomicU32::new(0),
            failure_watchers: AtomicU32::new(0),
            ready: ReadyList::new(),
        }
    }

    /// Sets how long a waiter may stay awake before it sleeps.
    #[must_use]
    pub const fn with_spin(mut self, spin: Duration) -> Self {
        self.spin_ns =
            if spin.as_nanos() > u64::MAX as u128 { u64::MAX } else { spin.as_nanos() as u64 };
        self
    }

    /// Drops the fence from every signal write. The platform's `fence_all_threads` must then
    /// reach all threads, or wake-ups are lost.
    #[must_use]
    pub const fn asymmetric(mut self) -> Self {
        self.asymmetric = true;
        self
    }

    /// Makes the hub a runtime's.
    #[cfg(feature = "host")]
    #[doc(hidden)]
    #[must_use]
    pub const fn with_host(mut self, host: &'static dyn super::Host) -> Self {
        self.host = host;
        self
    }

    /// The platform under this hub.
    pub fn platform(&self) -> &'static dyn Platform {
        self.platform
    }

    pub(crate) fn is_asymmetric(&self) -> bool {
        self.asymmetric
    }

    /// Orders a store before a look for sleepers. Pairs with their `fence_all_threads`.
    #[inline]
    pub fn writer_fence(&self) {
        if self.asymmetric { compiler_fence(SeqCst) } else { fence(SeqCst) }
    }

    /// Wakes all that sleep on `epoch`, or are about to.
    #[inline(never)]
    pub(crate) fn bump(&self, epoch: &AtomicU32) {
        // Release: pairs with the load in `block`.
        epoch.fetch_add(1, Release);
        self.platform.wake(epoch);
    }

    /// Picks a shared epoch, and returns it with its watcher bit.
    pub(super) fn shared_epoch(&self) -> (&AtomicU32, u32) {
        let index = self.next_epoch.fetch_add(1, Relaxed) as usize % SHARED_EPOCHS;
        (&self.epochs[index], 1 << (FIRST_SHARED_EPOCH as usize + index))
    }

    pub(super) fn bump_shared(&self, mut set: u32) {
        while let Some(epoch) = self.epochs.get(set.trailing_zeros() as usize) {
            self.bump(epoch);
            set &= set - 1;
        }
    }

    /// A count that moves whenever some signal fails.
    pub(super) fn failures(&self) -> u32 {
        // Acquire: pairs with `announce_failure`.
        self.failures.load(Acquire)
    }

    /// Tells waits for all of many signals, which watch one at a time, to look at the rest.
    pub(super) fn announce_failure(&self) {
        // Release: whoever sees the count move sees the failure.
        self.failures.fetch_add(1, Release);
        // Pairs with the sleeper's fence after `watch_failures`.
        self.writer_fence();
        if self.failure_watchers.load(Relaxed) != 0 {
            // Acquire: pairs with `watch_failures`.
            self.bump_shared(self.failure_watchers.swap(0, Acquire) >> FIRST_SHARED_EPOCH);
        }
        #[cfg(feature = "host")]
        self.host.notice_failure();
    }

    /// Asks for one bump of the shared epoch with this watcher bit when any signal fails.
    pub(super) fn watch_failures(&self, bit: u32) {
        // Release: the bump comes after the sleeper's load of the epoch.
        self.failure_watchers.fetch_or(bit, Release);
    }
}
