//! What the GPU back end keeps for some of the entries of the runtime's queue table.

use crate::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::host::{Item, Key};
use crate::runtime::queue::Entry;
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Array, Size, Storage};
use crate::{Doorbell, Error, Result, Signal};
use core::ptr::from_ref;

/// While the queue is in a [`QueueMap`], a store to one of its doorbell signals rings it.
pub(super) trait HasDoorbells: Doorbell + Send + 'static {
    fn doorbell_signals(&self) -> impl Iterator<Item = &Signal>;
}

struct Listed<T: HasDoorbells> {
    queue: T,
    /// The queue, in the form that a doorbell signal points at. Only those signals use it.
    as_doorbell: spin::Once<&'static dyn Doorbell>,
}

impl<T: HasDoorbells> Item for Listed<T> {}

impl<T: HasDoorbells> Drop for Listed<T> {
    fn drop(&mut self) {
        self.queue.doorbell_signals().for_each(|signal| signal.redirect(None));
    }
}

/// A queue lives from before its entry can be found until the entry is released. All accesses are
/// relaxed: publishing and releasing the entry order them.
pub(super) struct QueueMap<T: HasDoorbells> {
    queues: Slab<Listed<T>>,
    /// For each slot of the queue table, the key of its queue or 0.
    keys: Array<AtomicU64>,
    /// The slots from here on have never had one.
    used: AtomicU32,
}

impl<T: HasDoorbells> QueueMap<T> {
    pub fn size(slots: u32) -> Size {
        Slab::<Listed<T>>::size(slots as usize) + Size::array::<AtomicU64>(slots as usize)
    }

    pub fn new(storage: &mut Storage, slots: u32) -> Result<Self> {
        let (queues, keys) = (Slab::new(storage, slots as usize)?, storage.zeroed(slots as usize)?);
        Ok(Self { queues, keys, used: AtomicU32::new(0) })
    }

    pub fn insert(&self, entry: &Entry, queue: T) -> Result<()> {
        let place = self.keys.get(entry.index as usize).ok_or(Error::InvalidQueue)?;
        let listed = Listed { queue, as_doorbell: spin::Once::new() };
        place.store(self.queues.insert(listed).ok_or(Error::TooManyQueues)?.0, Relaxed);
        self.used.fetch_max(entry.index + 1, Relaxed);
        // SAFETY: only the signals keep the reference, and the queue's drop turns them back.
        let Listed { queue, as_doorbell } = unsafe { &*from_ref(self.find(entry)?) };
        let doorbell = as_doorbell.call_once(|| queue);
        queue.doorbell_signals().for_each(|signal| signal.redirect(Some(doorbell)));
        Ok(())
    }

    pub fn get<'a>(&'a self, entry: &'a Entry) -> Result<&'a T> {
        Ok(&self.find(entry)?.queue)
    }

    fn find<'a>(&'a self, entry: &'a Entry) -> Result<&'a Listed<T>> {
        let key = self.keys.get(entry.index as usize).map(|key| Key(key.load(Relaxed)));
        let listed = key.and_then(|key| self.queues.get(key)).ok_or(Error::InvalidQueue)?;
        // SAFETY: the slab keeps the queue until its entry is released, which the borrow prevents.
        Ok(unsafe { &*from_ref(&*listed) })
    }

    /// For the release of the entry in slot `index`.
    pub fn remove(&self, index: u32) {
        let key = self.keys.get(index as usize).map(|key| Key(key.swap(0, Relaxed)));
        drop(key.and_then(|key| self.queues.remove(key)));
    }

    /// The slots that have a queue.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        let used = (0..self.used.load(Relaxed)).zip(self.keys.iter());
        used.filter(|(_, key)| key.load(Relaxed) != 0).map(|(index, _)| index)
    }
}
