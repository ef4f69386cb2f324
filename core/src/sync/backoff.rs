//! Waiting for something that wakes nobody. The waiter naps, so whoever it waits for can run at
//! any priority: a real-time thread that only yields would starve an ordinary one.

use crate::atomic::{AtomicU32, spin_loop};
use crate::{Deadline, Platform};

const SPINS: u32 = 32;
const FIRST_NAP_NS: u64 = 16_000;
const MOST_DOUBLINGS: u32 = 6;

/// Tests `is_done` until it holds, spinning at first and then napping for up to a millisecond.
#[cold]
pub fn poll_until(platform: &dyn Platform, mut is_done: impl FnMut() -> bool) {
    let mut round: u32 = 0;
    while !is_done() {
        back_off(platform, round);
        round = round.saturating_add(1);
    }
}

fn back_off(platform: &dyn Platform, round: u32) {
    match round.checked_sub(SPINS) {
        Some(naps) if !cfg!(loom) => {
            let end = platform.now().saturating_add(FIRST_NAP_NS << naps.min(MOST_DOUBLINGS));
            platform.wait(&AtomicU32::new(0), 0, Deadline(end));
        }
        _ => spin_loop(),
    }
}

/// A lock for short sections. Unlike a [`Mutex`](super::Mutex) it is released
/// with a plain store.
#[cfg(not(loom))]
pub type SpinLock<T> = spin::mutex::SpinMutex<T>;
/// The models must see the lock's atomics.
#[cfg(loom)]
pub type SpinLock<T> = super::Mutex<T>;

/// Holds a [`SpinLock`] until dropped.
#[cfg(not(loom))]
pub(crate) type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;
#[cfg(loom)]
pub(crate) type SpinGuard<'a, T> = super::MutexGuard<'a, T>;

/// Takes `lock`, napping if the holder has been preempted.
#[inline(always)]
pub(crate) fn spin_lock<'a, T>(
    lock: &'a SpinLock<T>,
    platform: &'a dyn Platform,
) -> SpinGuard<'a, T> {
    #[cfg(not(loom))]
    loop {
        match lock.try_lock() {
            Some(guard) => return guard,
            None => poll_until(platform, || !lock.is_locked()),
        }
    }
    #[cfg(loom)]
    lock.lock(platform)
}

/// Runs `work` under `lock`.
#[inline(always)]
pub fn with_spin_lock<T, R>(
    lock: &SpinLock<T>,
    platform: &dyn Platform,
    work: impl FnOnce(&mut T) -> R,
) -> R {
    work(&mut spin_lock(lock, platform))
}
