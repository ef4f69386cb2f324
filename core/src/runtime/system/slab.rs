//! Objects in a fixed array, named by keys that go stale.

use crate::Platform;
use crate::host::{Key, Life, Table};
use crate::runtime::memory::{Mapping, Plan, Plot};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

pub struct Slab<T: 'static> {
    table: Table<'static>,
    cells: &'static [Cell<T>],
}

pub struct Cell<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: a cell is written and dropped only by its slot's sole owner, and shared under pins.
unsafe impl<T: Send + Sync> Sync for Cell<T> {}

pub type Plots<T> = (Plot<Life>, Plot<Cell<T>>);

impl<T> Slab<T> {
    pub fn plan(plan: &mut Plan, capacity: u32) -> Plots<T> {
        (plan.array(capacity as usize), plan.array(capacity as usize))
    }

    /// # Safety
    /// The plots' plan made `mapping`, which outlives the result.
    pub unsafe fn new(
        (lives, cells): Plots<T>,
        mapping: &Mapping,
        platform: &'static dyn Platform,
    ) -> Self {
        // SAFETY: the caller's promise; zero is valid for both.
        let (lives, cells) = unsafe { (lives.shared(mapping), cells.shared(mapping)) };
        Self { table: Table::new(lives, platform, u32::MAX, 0), cells }
    }

    /// Adds an object, unless the slab is full.
    pub fn insert(&self, object: T) -> Option<Key> {
        let index = self.table.reserve(false)?.index;
        // SAFETY: the slot is reserved, and so empty and ours alone.
        unsafe { self.cells.get(index as usize)?.0.get().write(MaybeUninit::new(object)) };
        Some(self.table.open(index))
    }

    /// Lends the object, unless it has been removed. A removal meanwhile takes effect afterwards.
    pub fn with<R>(&self, key: Key, visit: impl FnOnce(&T) -> R) -> Option<R> {
        let cell = self.cells.get(key.index() as usize).filter(|_| self.table.pin(key))?;
        // SAFETY: the pin keeps the object.
        let result = visit(unsafe { (*cell.0.get()).assume_init_ref() });
        self.unpin(key.index());
        Some(result)
    }

    /// Returns whether this call was the one that removed the object.
    pub fn remove(&self, key: Key) -> bool {
        self.with(key, |_| self.close(key.index())) == Some(true)
    }

    pub fn remove_all(&self) {
        (0..self.table.high_water()).for_each(|index| _ = self.close(index));
    }

    fn close(&self, index: u32) -> bool {
        let closed = self.table.close(index);
        if closed {
            // The pin that `insert` left.
            self.unpin(index);
        }
        closed
    }

    fn unpin(&self, index: u32) {
        if let Some(cell) = self.cells.get(index as usize).filter(|_| self.table.unpin(index)) {
            // SAFETY: that was the last pin.
            unsafe { (*cell.0.get()).assume_init_drop() };
            self.table.recycle(index);
        }
    }
}
