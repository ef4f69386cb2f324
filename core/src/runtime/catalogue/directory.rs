//! A hash table from names to values that also numbers its entries in order.

use crate::runtime::memory::{GrowableArray, Memory};
use crate::{Error, Result};

/// The most symbols of one executable. Its printf formats have the same limit.
pub const MAX_SYMBOLS: usize = 1 << 24;

/// Entries are found by a scope and a name, in constant time.
pub(crate) struct Directory<T> {
    keys: Keys,
    pub(super) values: GrowableArray<T>,
}

/// The part that does not depend on the type of the values.
struct Keys {
    entries: GrowableArray<Key>,
    names: GrowableArray<u8>,
    /// Open addressing, at most half full: an entry's position plus 1, or 0 for none.
    buckets: GrowableArray<u32>,
}

struct Key {
    scope: u32,
    name_start: usize,
    name_end: usize,
}

impl<T> Directory<T> {
    pub fn new(source: &'static dyn Memory) -> Self {
        let (entries, names) = (GrowableArray::new(source), GrowableArray::new(source));
        Self {
            keys: Keys { entries, names, buckets: GrowableArray::new(source) },
            values: GrowableArray::new(source),
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The scope, name and value at a position.
    pub fn get(&self, position: usize) -> Option<(u32, &[u8], &T)> {
        let (scope, name) = self.keys.get(position)?;
        Some((scope, name, self.values.get(position)?))
    }

    pub fn position(&self, scope: u32, name: &[u8]) -> Option<usize> {
        (self.keys.buckets[self.keys.bucket(scope, name)?] as usize).checked_sub(1)
    }

    pub fn find(&self, scope: u32, name: &[u8]) -> Option<&T> {
        self.values.get(self.position(scope, name)?)
    }

    /// Makes room for `more` entries, whose names have `name_bytes` in all.
    pub fn reserve(&mut self, more: usize, name_bytes: usize) -> Result<()> {
        self.keys.reserve(more, name_bytes)?;
        self.values.reserve(more)
    }

    /// A name that is taken is a duplicate, whether or not there is room for another.
    pub fn insert(&mut self, scope: u32, name: &[u8], value: T) -> Result<()> {
        self.reserve(1, name.len()).map_err(|cause| {
            self.position(scope, name).map_or(cause, |_| Error::DuplicateSymbol)
        })?;
        self.keys.insert(scope, name)?;
        self.values.push(value)
    }

    /// Removes the entries from position `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.values.truncate(len);
        if let Some(first) = self.keys.entries.get(len) {
            self.keys.names.truncate(first.name_start);
            self.keys.entries.truncate(len);
            self.keys.buckets.fill(0);
            self.keys.link_all();
        }
    }
}

impl Keys {
    fn get(&self, position: usize) -> Option<(u32, &[u8])> {
        let key = self.entries.get(position)?;
        Some((key.scope, self.names.get(key.name_start..key.name_end)?))
    }

    fn reserve(&mut self, more: usize, name_bytes: usize) -> Result<()> {
        let len = self.entries.len().saturating_add(more);
        if len > MAX_SYMBOLS {
            return Err(Error::TooManySymbols);
        }
        if len > self.buckets.len() / 2 {
            let buckets = (2 * len).next_power_of_two().max(1024);
            self.buckets = GrowableArray::zeroed(self.buckets.source(), buckets)?;
            self.link_all();
        }
        self.entries.reserve(more).and_then(|()| self.names.reserve(name_bytes))
    }

    /// Room has been reserved.
    fn insert(&mut self, scope: u32, name: &[u8]) -> Result<()> {
        let bucket = self.bucket(scope, name).filter(|&bucket| self.buckets[bucket] == 0);
        let (bucket, name_start) = (bucket.ok_or(Error::DuplicateSymbol)?, self.names.len());
        self.names.extend(name)?;
        self.entries.push(Key { scope, name_start, name_end: self.names.len() })?;
        self.buckets[bucket] = self.entries.len() as u32;
        Ok(())
    }

    fn link_all(&mut self) {
        for position in 0..self.entries.len() {
            let key = self.get(position);
            if let Some(bucket) = key.and_then(|(scope, name)| self.bucket(scope, name)) {
                self.buckets[bucket] = position as u32 + 1;
            }
        }
    }

    /// The bucket that has this entry, or else the empty one where it belongs.
    fn bucket(&self, scope: u32, name: &[u8]) -> Option<usize> {
        // A word at a time, since mangled names are long. A product's upper half is well mixed.
        let (mut hash, mut rest) = (u64::from(scope), name);
        while !rest.is_empty() {
            let (word, tail) = match rest.split_first_chunk() {
                Some((word, tail)) => (u64::from_le_bytes(*word), tail),
                None => (rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), &[][..]),
            };
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            (hash, rest) = (product as u64 ^ (product >> 64) as u64, tail);
        }
        let start = ((hash ^ hash >> 32) as usize).checked_rem(self.buckets.len())?;
        (start..self.buckets.len()).chain(0..start).find(|&bucket| {
            let entry = self.get((self.buckets[bucket] as usize).wrapping_sub(1));
            entry.is_none_or(|entry| entry == (scope, name))
        })
    }
}
