//! What the GPU back end keeps for some of the entries of the runtime's queue table.

use crate::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::host::{Item, Key};
use crate::runtime::queue::Entry;
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Array, Size, Storage};
use crate::{Doorbell, Error, Result, Signal};
use core::ptr::from_ref;

/// A field of a queue that holds the queue itself, in the form that a doorbell signal points at.
#[derive(Default)]
pub(super) struct AsDoorbell(spin::Once<&'static dyn Doorbell>);

impl AsDoorbell {
    /// Has stores to `signal` ring `queue`, whose field this is.
    ///
    /// # Safety
    /// `queue` stays in place for as long as `signal` is redirected and can be stored to.
    pub unsafe fn redirect(&self, signal: &Signal, queue: &(dyn Doorbell + 'static)) {
        // SAFETY: only the signal keeps the references, and the queue outlasts its use of them.
        let (cell, queue) = unsafe { (&*from_ref(&self.0), &*from_ref(queue)) };
        signal.redirect(Some(cell.call_once(|| queue)));
    }
}

/// A value lives from before its entry can be found until the entry is released. All accesses are
/// relaxed: publishing and releasing the entry order them.
pub(super) struct QueueMap<T: Item + 'static> {
    values: Slab<T>,
    /// For each slot of the queue table, the key of its value or 0.
    keys: Array<AtomicU64>,
    /// The slots from here on have never had one.
    used: AtomicU32,
}

impl<T: Item> QueueMap<T> {
    pub fn size(slots: u32) -> Size {
        Slab::<T>::size(slots as usize) + Size::array::<AtomicU64>(slots as usize)
    }

    pub fn new(storage: &mut Storage, slots: u32) -> Result<Self> {
        let (values, keys) = (Slab::new(storage, slots as usize)?, storage.zeroed(slots as usize)?);
        Ok(Self { values, keys, used: AtomicU32::new(0) })
    }

    pub fn insert<'a>(&'a self, entry: &'a Entry, value: T) -> Result<&'a T> {
        let place = self.keys.get(entry.index as usize).ok_or(Error::InvalidQueue)?;
        place.store(self.values.slots().insert(value).ok_or(Error::TooManyQueues)?.0, Relaxed);
        self.used.fetch_max(entry.index + 1, Relaxed);
        self.get(entry)
    }

    pub fn get<'a>(&'a self, entry: &'a Entry) -> Result<&'a T> {
        let key = self.keys.get(entry.index as usize).map(|key| Key(key.load(Relaxed)));
        let value = key.and_then(|key| self.values.slots().get(key)).ok_or(Error::InvalidQueue)?;
        // SAFETY: the slab keeps the value until its entry is released, which the borrow prevents.
        Ok(unsafe { &*from_ref(&*value) })
    }

    /// For the release of the entry in slot `index`.
    pub fn remove(&self, index: u32) {
        let key = self.keys.get(index as usize).map(|key| Key(key.swap(0, Relaxed)));
        drop(key.and_then(|key| self.values.slots().remove(key)));
    }

    /// The slots that have a value.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        let used = (0..self.used.load(Relaxed)).zip(self.keys.iter());
        used.filter(|(_, key)| key.load(Relaxed) != 0).map(|(index, _)| index)
    }
}
