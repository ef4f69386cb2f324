//! A lock for sections of a few instructions, which opens with a plain store.
#![allow(unsafe_code)]

use crate::atomic::{AtomicU32, Ordering::*, note_write, spin_loop};
use crate::{Deadline, Platform};
use core::cell::UnsafeCell;

const SPINS: u32 = 32;
const NAP_NS: u64 = 50_000;

/// Nobody is woken: a thread that outlasts its spin has met a holder that was preempted, and naps
/// so that the holder can run whatever its priority.
pub(super) struct Latch<T> {
    held: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Latch<T> {}

impl<T> Latch<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn with<R>(&self, platform: &dyn Platform, work: impl FnOnce(&mut T) -> R) -> R {
        if !try_take(&self.held) {
            take_slowly(&self.held, platform);
        }
        note_write(self.value.get());
        // SAFETY: this thread holds the latch.
        let result = work(unsafe { &mut *self.value.get() });
        // Release: pairs with `try_take`.
        self.held.store(0, Release);
        result
    }
}

#[inline(always)]
fn try_take(held: &AtomicU32) -> bool {
    // Acquire: pairs with the last holder's release.
    held.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
}

#[cold]
#[inline(never)]
fn take_slowly(held: &AtomicU32, platform: &dyn Platform) {
    let mut spins: u32 = 0;
    while held.load(Relaxed) != 0 || !try_take(held) {
        if spins < SPINS || cfg!(loom) {
            spins += 1;
            spin_loop();
        } else {
            platform.wait(held, 1, Deadline(platform.now().saturating_add(NAP_NS)));
        }
    }
}
