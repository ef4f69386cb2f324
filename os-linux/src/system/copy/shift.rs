//! Knows whether any thread is at work on a transfer, so that stopping can wait for that.

use crate::sys::thread;
use aqlite_core::{Error, Result};
use core::sync::atomic::{AtomicUsize, Ordering::*};

const ENDED: usize = 1;
const ONE_AT_WORK: usize = 2;

/// One word holds both the count and the end, so whoever joins is either refused or waited for.
#[derive(Default)]
pub(super) struct Shift(AtomicUsize);

/// Counts its thread as at work until it is dropped.
pub(super) struct AtWork<'a>(&'a Shift);

impl Shift {
    pub fn join(&self) -> Result<AtWork<'_>> {
        let join = |word: usize| (word & ENDED == 0).then_some(word + ONE_AT_WORK);
        self.0.fetch_update(Relaxed, Relaxed, join).map(|_| AtWork(self)).or(Err(Error::ShutDown))
    }

    /// Refuses newcomers, and waits for the others.
    pub fn end(&self) {
        // Acquire: pairs with each one's leaving.
        while self.0.fetch_or(ENDED, Acquire) >= ONE_AT_WORK {
            thread::yield_now();
        }
    }
}

impl Drop for AtWork<'_> {
    fn drop(&mut self) {
        // Release: pairs with `end`.
        self.0.0.fetch_sub(ONE_AT_WORK, Release);
    }
}
