//! Waiting for a condition that is not a signal's value.

use super::Awaited;
use super::block::Spot;
use crate::atomic::{AtomicU32, Ordering::*};
use crate::{Hub, Result, Wait};

/// Lets any number of threads sleep until a condition over atomics holds. Whoever may have made
/// it true calls [`Parker::unpark`], which is one load while nobody sleeps and takes no lock.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Parker {
    epoch: AtomicU32,
    armed: AtomicU32,
    history: AtomicU32,
}

impl Parker {
    /// A parker with no sleeper. All-zero memory is the same.
    pub const fn new() -> Self {
        Self { epoch: AtomicU32::new(0), armed: AtomicU32::new(0), history: AtomicU32::new(0) }
    }

    /// Waits until `ready`. With `poll_ns`, also looks again after naps that start at that length.
    ///
    /// # Errors
    /// [`Error::Timeout`](crate::Error::Timeout) when `wait` ends.
    pub fn park_until(
        &self,
        hub: &Hub,
        wait: Wait,
        poll_ns: Option<u64>,
        ready: impl FnMut() -> bool,
    ) -> Result<()> {
        self.park_for(Awaited::Internal, hub, wait, poll_ns, ready)
    }

    /// The same, for a wait that the hub's host may end with an error.
    ///
    /// # Errors
    /// [`Error::Timeout`](crate::Error::Timeout) when `wait` ends, or the host's error.
    pub fn park_for(
        &self,
        awaited: Awaited,
        hub: &Hub,
        wait: Wait,
        poll_ns: Option<u64>,
        mut ready: impl FnMut() -> bool,
    ) -> Result<()> {
        if ready() {
            return Ok(());
        }
        let arm = || {
            // Release: the bump that answers this comes after the sleeper's load of the epoch.
            self.armed.swap(1, Release);
            poll_ns
        };
        let spot = Spot {
            epoch: &self.epoch,
            history: &self.history,
            breadth: 1,
            awaits_device: false,
            awaited,
            arm: &arm,
            #[cfg(feature = "probe")]
            signal: &|_| None,
        };
        hub.block(wait, &spot, &mut ready)
    }

    /// Makes every sleeper test its condition again.
    #[inline]
    pub fn unpark(&self, hub: &Hub) {
        hub.writer_fence();
        // Acquire: pairs with `arm`.
        if self.is_armed() && self.armed.swap(0, Acquire) != 0 {
            hub.bump(&self.epoch);
        }
    }

    /// Whether somebody seems to be asleep. Only a hint: there is no fence.
    #[inline]
    pub(crate) fn is_armed(&self) -> bool {
        self.armed.load(Relaxed) != 0
    }
}
