//! The loom atomic behind one address.

use crate::model::{distance_at, thread_id};
use core::sync::atomic::Ordering::{self, Relaxed};
use std::cell::Cell;
use std::rc::Rc;

/// Loom treats the making of an atomic as a plain write, so these are made before any thread is,
/// when their values are not known. Each holds its distance from the initial value.
#[derive(Default)]
pub struct Distance {
    atomic: loom::sync::atomic::AtomicU64,
    /// What was written last, as a first guess for [`Word::update`].
    last: Cell<u64>,
    /// A bit for each thread that has loaded it since the last write.
    readers: Cell<u32>,
}

pub struct Word {
    distance: Rc<Distance>,
    initial: u64,
    address: usize,
}

impl Word {
    /// `None` while the model has one thread.
    pub fn at(address: usize, initial: u64) -> Option<Self> {
        distance_at(address).map(|distance| Self { distance, initial, address })
    }

    fn value(&self, distance: u64) -> u64 {
        distance.wrapping_add(self.initial)
    }

    fn distance_to(&self, value: u64) -> u64 {
        value.wrapping_sub(self.initial)
    }

    /// Loom tries a write before the last load of its word, but not before earlier ones. So a thread
    /// that loads and then writes would hide another's load, and that order would never be tried.
    /// Hence each reader also touches a word of its own, which the next writer touches too.
    fn touch_mark_of(&self, reader: usize) {
        if let Some(mark) = distance_at(self.address | reader << (usize::BITS - 8)) {
            mark.atomic.fetch_add(0, Relaxed);
        }
    }

    /// The atomic, for a write that may have to go before loads that have been made.
    fn contested(&self) -> &loom::sync::atomic::AtomicU64 {
        let readers = self.distance.readers.take();
        if readers.count_ones() > 1 {
            let others = readers & !(1 << thread_id());
            (1..8).filter(|it| others >> it & 1 != 0).for_each(|it| self.touch_mark_of(it));
        }
        &self.distance.atomic
    }

    pub fn load(self, order: Ordering) -> u64 {
        let reader = thread_id();
        self.touch_mark_of(reader);
        let distance = self.distance.atomic.load(order);
        self.distance.readers.update(|readers| readers | 1 << reader);
        self.value(distance)
    }

    /// The newest value of a 32-bit word, as the kernel reads a futex: a failed exchange.
    pub fn newest(self) -> u64 {
        let (Ok(found) | Err(found)) = self.compare_exchange(1, 1, Relaxed, Relaxed);
        found
    }

    pub fn store(self, value: u64, order: Ordering) {
        self.contested().store(self.distance_to(value), order);
        self.distance.last.set(self.distance_to(value));
    }

    pub fn swap(self, value: u64, order: Ordering) -> u64 {
        let old = self.contested().swap(self.distance_to(value), order);
        self.distance.last.set(self.distance_to(value));
        self.value(old)
    }

    pub fn add(self, operand: u64, order: Ordering) -> u64 {
        let old = self.contested().fetch_add(operand, order);
        self.distance.last.set(old.wrapping_add(operand));
        self.value(old)
    }

    pub fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        let (old, new) = (self.distance_to(old), self.distance_to(new));
        let found = self.contested().compare_exchange(old, new, success, failure);
        found
            .inspect(|_| self.distance.last.set(new))
            .map(|old| self.value(old))
            .map_err(|found| self.value(found))
    }

    /// Any other read-modify-write, since it cannot be applied to the distance.
    pub fn update(self, order: Ordering, change: impl Fn(u64) -> u64) -> u64 {
        let mut old = self.value(self.distance.last.get());
        while let Err(found) = self.compare_exchange(old, change(old), order, Relaxed) {
            old = found;
        }
        old
    }
}
