//! A list that only grows, so that readers need no lock.

use crate::Result;
use crate::runtime::os::PLATFORM;
use crate::runtime::storage::{Array, Size, Storage};
use crate::sync::Mutex;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering::*};

/// Items that are never moved, and are dropped only with the list.
pub struct List<T> {
    len: AtomicUsize,
    appending: Mutex<()>,
    items: Array<UnsafeCell<MaybeUninit<T>>>,
}

// SAFETY: an item is written once, under the lock, before any reader can reach it.
unsafe impl<T: Send + Sync> Sync for List<T> {}

impl<T> List<T> {
    pub const fn size(capacity: usize) -> Size {
        Size::array::<T>(capacity)
    }

    pub fn new(storage: &mut Storage, capacity: usize) -> Result<Self> {
        let items = storage.zeroed(capacity)?;
        Ok(Self { len: AtomicUsize::new(0), appending: Mutex::new(()), items })
    }

    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the first `len` items are written for good. Acquire: pairs with `find_or_push`.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr().cast(), self.len.load(Acquire)) }
    }

    /// Appends what `make` makes of its position, unless the list is full or that is nothing.
    pub fn push(&self, make: impl FnOnce(usize) -> Option<T>) -> Option<&T> {
        self.find_or_push(|_| false, make)
    }

    /// The same, unless there is an item already that `wanted` accepts.
    pub fn find_or_push(
        &self,
        wanted: impl Fn(&T) -> bool,
        make: impl FnOnce(usize) -> Option<T>,
    ) -> Option<&T> {
        let _appending = self.appending.lock(PLATFORM);
        let items = self.as_slice();
        items.iter().find(|item| wanted(item)).or_else(|| {
            let (place, item) = (self.items.get(items.len())?, make(items.len())?);
            // SAFETY: no reader sees the place yet, and this thread has the lock.
            unsafe { place.get().write(MaybeUninit::new(item)) };
            self.len.store(items.len() + 1, Release);
            self.as_slice().last()
        })
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        let written = &mut self.items[..*self.len.get_mut()];
        // SAFETY: the first `len` items are written, and nothing borrows them any more.
        written.iter_mut().for_each(|item| unsafe { item.get_mut().assume_init_drop() });
    }
}
