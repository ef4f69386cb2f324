//! What a report learns of a signal's waiters.

use super::{LASTING, Signal};
use crate::atomic::Ordering::Relaxed;

impl Signal {
    /// The watcher bits that the next write answers and clears.
    pub(crate) const SLEEPERS: u32 = !LASTING;
    pub(crate) const WATCHERS_OFFSET: usize = core::mem::offset_of!(Self, watchers);

    /// Whether somebody has asked to be woken by a write, and none has come since.
    pub(crate) fn has_sleeper(&self) -> bool {
        self.watchers.load(Relaxed) & Self::SLEEPERS != 0
    }
}

/// Shows one wait to `aqlite dump`, from the first [`ListedWait::show`] until it is dropped.
#[cfg(feature = "probe")]
#[derive(Default)]
pub(super) struct ListedWait {
    is_shown: bool,
    /// The word that is nonzero while the wait is listed.
    row: Option<&'static crate::atomic::AtomicU64>,
}

#[cfg(feature = "probe")]
impl ListedWait {
    #[cold]
    pub fn show(&mut self, hub: &super::Hub, spot: &super::block::Spot<'_>) {
        if !core::mem::replace(&mut self.is_shown, true) {
            self.row = hub.host.list_waiter(spot.awaited, spot.signal);
        }
    }
}

#[cfg(feature = "probe")]
impl Drop for ListedWait {
    #[inline]
    fn drop(&mut self) {
        // Release: the next thread to take the row writes it after this one has.
        self.row.inspect(|row| row.store(0, crate::atomic::Ordering::Release));
    }
}
