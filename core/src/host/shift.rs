//! Knows whether any thread is at some work, so that stopping can wait for that.

use crate::atomic::{AtomicU32, Ordering::*};
use crate::sync::poll_until;
use crate::{Error, Platform, Result};

const ENDED: u32 = 1;
const ONE_AT_WORK: u32 = 2;

/// One word holds both the count and the end, so whoever joins is either refused or waited for.
#[derive(Default)]
pub struct Shift(AtomicU32);

/// Counts its thread as at work until it is dropped.
pub struct AtWork<'a>(&'a Shift);

impl Shift {
    /// Fails with [`Error::ShutDown`] once the shift has ended.
    pub fn join(&self) -> Result<AtWork<'_>> {
        let join = |word: u32| (word & ENDED == 0).then_some(word + ONE_AT_WORK);
        self.0.fetch_update(Relaxed, Relaxed, join).map(|_| AtWork(self)).or(Err(Error::ShutDown))
    }

    /// Refuses newcomers, and waits for the others.
    pub fn end(&self, platform: &dyn Platform) {
        // Acquire: pairs with each one's leaving.
        poll_until(platform, || self.0.fetch_or(ENDED, Acquire) < ONE_AT_WORK);
    }
}

impl Drop for AtWork<'_> {
    fn drop(&mut self) {
        // Release: pairs with `end`.
        self.0.0.fetch_sub(ONE_AT_WORK, Release);
    }
}
