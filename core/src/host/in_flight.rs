//! Counts the threads that are at some work, so that stopping can wait for them.

use crate::atomic::{AtomicU32, Ordering::*};
use crate::sync::poll_until;
use crate::{Error, Platform, Result};

const CLOSED: u32 = 1;
const ONE_THREAD: u32 = 2;

/// One word holds both the count and the flag, so whoever enters is either refused or waited for.
#[derive(Default)]
pub struct InFlight(AtomicU32);

/// Counts its thread until it is dropped.
pub struct InFlightGuard<'a>(&'a InFlight);

impl InFlight {
    /// Fails with [`Error::ShutDown`] after [`InFlight::close`].
    pub fn enter(&self) -> Result<InFlightGuard<'_>> {
        let enter = |word: u32| (word & CLOSED == 0).then_some(word + ONE_THREAD);
        self.0.fetch_update(Relaxed, Relaxed, enter).or(Err(Error::ShutDown))?;
        Ok(InFlightGuard(self))
    }

    /// Refuses newcomers, and waits for the others.
    pub fn close(&self, platform: &dyn Platform) {
        // Acquire: pairs with each guard's drop.
        poll_until(platform, || self.0.fetch_or(CLOSED, Acquire) < ONE_THREAD);
    }
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        // Release: pairs with `close`.
        self.0.0.fetch_sub(ONE_THREAD, Release);
    }
}
