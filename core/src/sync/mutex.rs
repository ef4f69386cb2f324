//! A lock that sleeps where the platform can, and spins where it cannot.

use crate::atomic::{AtomicU32, Ordering::*, note_write, spin_loop};
use crate::{Deadline, Platform};
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;
const SPINS: u32 = if cfg!(loom) { 1 } else { 32 };

/// Mutual exclusion for short sections. Not for interrupt handlers.
pub struct Mutex<T> {
    state: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

/// Holds a [`Mutex`] until dropped.
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    platform: &'a dyn Platform,
    /// Makes the guard `Sync` only if `T` is.
    value: PhantomData<&'a mut T>,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), value: UnsafeCell::new(value) }
    }

    /// Takes the lock, sleeping on `platform` if need be.
    #[inline(always)]
    pub fn lock<'a>(&'a self, platform: &'a dyn Platform) -> MutexGuard<'a, T> {
        if !try_acquire(&self.state) {
            acquire_contended(&self.state, platform);
        }
        note_write(self.value.get());
        MutexGuard { mutex: self, platform, value: PhantomData }
    }

    /// Takes the lock if it is free.
    pub fn try_lock<'a>(&'a self, platform: &'a dyn Platform) -> Option<MutexGuard<'a, T>> {
        try_acquire(&self.state).then(|| {
            note_write(self.value.get());
            MutexGuard { mutex: self, platform, value: PhantomData }
        })
    }
}

#[inline]
fn try_acquire(state: &AtomicU32) -> bool {
    // Acquire, here and below: pairs with the release in the guard's drop.
    state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

#[cold]
fn acquire_contended(state: &AtomicU32, platform: &dyn Platform) {
    for _ in 0..SPINS {
        spin_loop();
        if state.load(Relaxed) == FREE && try_acquire(state) {
            return;
        }
    }
    while state.swap(CONTENDED, Acquire) != FREE {
        platform.wait(state, CONTENDED, Deadline::NEVER);
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.mutex.state.swap(FREE, Release) == CONTENDED {
            self.platform.wake(&self.mutex.state);
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed uniquely.
        unsafe { &mut *self.mutex.value.get() }
    }
}
