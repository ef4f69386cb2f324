//! A list that only grows, so that readers need no lock.

use crate::Platform;
use crate::sync::Mutex;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering::*};

/// Up to `N` items, which are never moved or dropped. Zeroed memory is an empty list.
pub struct List<T, const N: usize> {
    len: AtomicUsize,
    appending: Mutex<()>,
    items: UnsafeCell<MaybeUninit<[T; N]>>,
}

// SAFETY: an item is written once, under the lock, before any reader can reach it.
unsafe impl<T: Send + Sync, const N: usize> Sync for List<T, N> {}

impl<T, const N: usize> List<T, N> {
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the first `len` items are written for good. Acquire: pairs with `push`.
        unsafe { core::slice::from_raw_parts(self.items.get().cast(), self.len.load(Acquire)) }
    }

    /// Appends what `make` makes of its position, unless the list is full.
    pub fn push(&self, platform: &dyn Platform, make: impl FnOnce(usize) -> T) -> Option<&T> {
        self.find_or_push(platform, |_| false, make)
    }

    /// The same, unless there is an item already that `wanted` accepts.
    pub fn find_or_push(
        &self,
        platform: &dyn Platform,
        wanted: impl Fn(&T) -> bool,
        make: impl FnOnce(usize) -> T,
    ) -> Option<&T> {
        let _appending = self.appending.lock(platform);
        let len = self.as_slice().len();
        let position = self.as_slice().iter().position(wanted).unwrap_or(len);
        if position == len && len < N {
            // SAFETY: the place is in bounds, no reader sees it yet, and this thread has the lock.
            unsafe { self.items.get().cast::<T>().add(len).write(make(len)) };
            self.len.store(len + 1, Release);
        }
        self.as_slice().get(position)
    }
}
