//! A hash table from names to values that also numbers its entries in order.

use super::array::Array;
use crate::Memory;
use aqlite_core::{Error, Result};

/// The most symbols of one executable. Its printf formats have the same limit.
pub const MAX_SYMBOLS: usize = 1 << 24;

/// Entries are found by a scope and a name, in constant time.
pub(super) struct Directory<T> {
    source: &'static dyn Memory,
    entries: Array<Entry<T>>,
    names: Array<u8>,
    /// Open addressing, at most half full: an entry's position plus 1, or 0 for none.
    buckets: Array<u32>,
}

struct Entry<T> {
    scope: u32,
    name_start: usize,
    name_end: usize,
    value: T,
}

impl<T> Directory<T> {
    pub const fn new(source: &'static dyn Memory) -> Self {
        Self {
            source,
            entries: Array::new(source),
            names: Array::new(source),
            buckets: Array::new(source),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The scope, name and value at a position.
    pub fn get(&self, position: usize) -> Option<(u32, &[u8], &T)> {
        let entry = self.entries.get(position)?;
        Some((entry.scope, self.names.get(entry.name_start..entry.name_end)?, &entry.value))
    }

    pub fn value_mut(&mut self, position: usize) -> Option<&mut T> {
        Some(&mut self.entries.get_mut(position)?.value)
    }

    pub fn position(&self, scope: u32, name: &[u8]) -> Option<usize> {
        (self.buckets[self.bucket(scope, name)?] as usize).checked_sub(1)
    }

    pub fn insert(&mut self, scope: u32, name: &[u8], value: T) -> Result<()> {
        if self.position(scope, name).is_some() {
            return Err(Error::DuplicateSymbol);
        }
        if self.len() == MAX_SYMBOLS {
            return Err(Error::TooManySymbols);
        }
        if self.len() >= self.buckets.len() / 2 {
            self.buckets = Array::zeroed(self.source, (4 * self.len()).max(1024))?;
            self.link_from(0);
        }
        self.entries.reserve(1)?;
        let name_start = self.names.len();
        self.names.extend(name)?;
        self.entries.push(Entry { scope, name_start, name_end: self.names.len(), value })?;
        self.link_from(self.len() - 1);
        Ok(())
    }

    /// Removes the entries from position `len` on.
    pub fn truncate(&mut self, len: usize) {
        if let Some(first) = self.entries.get(len) {
            self.names.truncate(first.name_start);
            self.entries.truncate(len);
            self.buckets.fill(0);
            self.link_from(0);
        }
    }

    fn link_from(&mut self, first: usize) {
        for position in first..self.len() {
            if let Some(bucket) =
                self.get(position).and_then(|(scope, name, _)| self.bucket(scope, name))
            {
                self.buckets[bucket] = position as u32 + 1;
            }
        }
    }

    /// The bucket that has this entry, or else the empty one where it belongs.
    fn bucket(&self, scope: u32, name: &[u8]) -> Option<usize> {
        // FNV-1a, whose upper half is the better mixed.
        let hash = (scope.to_le_bytes().iter().chain(name))
            .fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            });
        let start = ((hash ^ hash >> 32) as usize).checked_rem(self.buckets.len())?;
        (start..self.buckets.len()).chain(0..start).find(|&bucket| {
            let entry = self.get((self.buckets[bucket] as usize).wrapping_sub(1));
            entry.is_none_or(|entry| (entry.0, entry.1) == (scope, name))
        })
    }
}
