//! What a signal keeps in a page that other processes map too.

use super::{PEERS, SHARED, Signal};
use crate::atomic::{AtomicU32, Ordering::*};

/// The cache line before a shared signal. It holds no address, so whatever a peer writes is safe.
#[repr(C, align(64))]
struct SharedWords {
    /// Bumped by every write.
    epoch: AtomicU32,
    /// In place of the failure's bits of `state`.
    failure: AtomicU32,
}

impl Signal {
    /// Makes writes and failures reach other processes, until the next reset.
    ///
    /// # Safety
    /// The 64 bytes before the signal are exposed, and are its own for as long as it exists.
    pub(crate) unsafe fn mark_shared(&self) {
        // Relaxed: publishing the signal publishes these.
        self.state.fetch_or(SHARED, Relaxed);
        self.watchers.fetch_or(PEERS, Relaxed);
    }

    fn shared_words(&self) -> Option<&SharedWords> {
        let address = core::ptr::from_ref(self).addr().wrapping_sub(size_of::<SharedWords>());
        // SAFETY: only `mark_shared` sets the bit.
        (self.watchers.load(Relaxed) & PEERS != 0)
            .then(|| unsafe { &*core::ptr::with_exposed_provenance(address) })
    }

    /// The word that every write bumps, in any process.
    pub(crate) fn shared_epoch(&self) -> &AtomicU32 {
        self.shared_words().map_or(&self.epoch, |words| &words.epoch)
    }

    #[cold]
    pub(super) fn shared_failure(&self) -> &AtomicU32 {
        self.shared_words().map_or(&self.state, |words| &words.failure)
    }

    #[cold]
    pub(crate) fn notify_peers(&self) {
        // Release: a peer that sees the bump sees the write.
        self.shared_epoch().fetch_add(1, Release);
        self.hub.host.wake_peers(self.shared_epoch());
    }

    /// Notifies this process's watchers if the epoch has moved from `seen`, and returns whether it had.
    /// The caller can then sleep for as long as the epoch is `seen`.
    pub(crate) fn relay(&self, seen: &AtomicU32) -> bool {
        // Acquire: pairs with the writer's bump. `seen` is relaxed: a stale one only notifies again.
        let epoch = self.shared_epoch().load(Acquire);
        let is_written = seen.swap(epoch, Relaxed) != epoch;
        if is_written {
            self.wake_local_watchers();
            if self.has_abandoned_work() {
                self.hub.announce_failure();
            }
        }
        is_written
    }
}
