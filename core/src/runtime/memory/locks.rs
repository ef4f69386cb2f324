//! The program's own memory, pinned for GPUs.
//!
//! HSA's unlock names only the host's address, so it cannot say which of two locks has ended. All
//! locks that start at one address are therefore counted together, and their pins stay until the
//! last unlock.

use super::allocations::{Allocations, Record, Tables};
use super::buffers::Buffer;
use super::ranges::Id;
use crate::{Error, Result};
use core::ops::Range;

/// The locks that start at one address.
#[derive(Clone, Copy)]
pub(super) struct Lock {
    count: u64,
    /// The longest of their pins, which leads to the others.
    pub pin: Id,
}

/// Where agents see some of the program's memory.
#[derive(Clone, Copy)]
pub(crate) struct Pin {
    pub address: usize,
    /// What has to be released afterwards, if anything does.
    pub buffer: Option<Buffer>,
}

impl Tables {
    /// Counts another lock, if one that starts where `range` does has a pin for all of it, which
    /// `is_usable` accepts. Returns where agents see it.
    fn lock_again(
        &mut self,
        range: &Range<usize>,
        is_usable: fn(&Record) -> bool,
    ) -> Option<usize> {
        let (locked, lock) = self.locks.get(self.locks.starting_at(range.start)?)?;
        let (pinned, record) = self.pins.get(lock.pin)?;
        (locked.end >= range.end && is_usable(record)).then(|| {
            lock.count += 1;
            pinned.start
        })
    }

    fn insert_pin(&mut self, pin: &Pin, size: usize, mut record: Record) -> Result<Id> {
        self.pins.reserve(self.pins.len() + 1)?;
        self.admit(&record)?;
        let buffer = pin.buffer.map(|buffer| self.buffers.insert(buffer)).transpose();
        record.buffer = buffer.inspect_err(|_| self.dismiss(&record))?;
        self.pins.insert(pin.address..pin.address + size, record)
    }

    /// Adds a lock whose pin is longer than any at its address.
    fn insert_lock(&mut self, range: Range<usize>, pin: &Pin, mut record: Record) -> Result<()> {
        self.locks.reserve(self.locks.len() + 1)?;
        let earlier = self.locks.starting_at(range.start);
        record.shorter = self.locks.get(earlier).map(|(_, lock)| lock.pin);
        let pin = self.insert_pin(pin, range.len(), record)?;
        let count = self.locks.remove(earlier).map_or(0, |(_, lock)| lock.count);
        self.locks.insert(range, Lock { count: count + 1, pin }).map(drop)
    }

    /// Counts an unlock, and returns the longest pin if it was the last.
    fn unlock(&mut self, address: usize) -> Option<Option<Id>> {
        let id = self.locks.starting_at(address)?;
        let (_, lock) = self.locks.get(id)?;
        lock.count -= 1;
        Some(if lock.count == 0 { self.locks.remove(id).map(|(_, lock)| lock.pin) } else { None })
    }
}

impl Allocations {
    /// Locks a range that is not empty, and returns where agents see it. `make` pins it, unless an
    /// earlier lock has.
    pub fn lock(
        &self,
        range: Range<usize>,
        record: Record,
        make: &dyn Fn() -> Result<Pin>,
    ) -> Result<usize> {
        // A pin without a buffer does not survive the program's unmapping its pages.
        if let Some(address) = self.tables().lock_again(&range, |pin| pin.buffer.is_some()) {
            return Ok(address);
        }
        let pin = make()?;
        let mut tables = self.tables();
        let locked = match tables.lock_again(&range, |_| true) {
            Some(address) => Ok(address),
            None => match tables.insert_lock(range, &pin, record) {
                Ok(()) => return Ok(pin.address),
                Err(cause) => Err(cause),
            },
        };
        drop(tables);
        self.discard(pin);
        locked
    }

    /// Undoes one lock that starts at `address`. If it was the last, `before` gets each pin's range
    /// before that is released.
    ///
    /// # Safety
    /// No agent uses the memory through that lock after those calls.
    pub unsafe fn unlock(&self, address: usize, before: &dyn Fn(Range<usize>)) -> Result<()> {
        let mut next = self.tables().unlock(address).ok_or(Error::InvalidArgument)?;
        let take = |id: Id| self.tables().pins.remove(id);
        while let Some((range, record)) = next.and_then(take) {
            next = record.shorter;
            before(range.clone());
            // SAFETY: the pin has left the table, and every lock that it served has ended.
            _ = unsafe { self.give_back(range, &record) };
        }
        Ok(())
    }

    /// Lists a pin that a handle owns, and returns a number for [`Allocations::remove_pin`].
    pub fn add_pin(&self, pin: Pin, size: usize, record: Record) -> Result<Id> {
        let inserted = self.tables().insert_pin(&pin, size, record);
        inserted.inspect_err(|_| self.discard(pin))
    }

    /// # Safety
    /// [`Allocations::add_pin`] returned `id`, whose pin no agent uses any more.
    pub unsafe fn remove_pin(&self, id: Id) {
        let taken = self.tables().pins.remove(id);
        // SAFETY: the pin has left the table, and the contract makes it unused.
        taken.into_iter().for_each(|(range, record)| _ = unsafe { self.give_back(range, &record) });
    }

    /// Releases a pin that never entered the table.
    fn discard(&self, pin: Pin) {
        // SAFETY: nobody has been told the pin's address.
        pin.buffer.into_iter().for_each(|buffer| _ = unsafe { self.release(buffer) });
    }
}
