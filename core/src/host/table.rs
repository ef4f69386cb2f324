//! Hands out the indices of a fixed array, and tracks who still uses each.
//!
//! One word a slot holds a generation, an OPEN bit and a count of pins. A lookup pins only an open
//! slot. Closing stops new lookups; whoever drops the last pin recycles the slot. The oldest free
//! slot is reused first, and only once a number of others are free too, so that a stale index
//! without a generation is still recognised for a while.

use super::Key;
use crate::Platform;
use crate::atomic::cold_path;
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*};
use crate::sync::{SpinLock, with_spin_lock};

const OPEN: u64 = 1 << 31;
const PINS: u64 = OPEN - 1;
/// Pins stick here, so that leaking them cannot wrap the count.
const PINNED_FOR_GOOD: u64 = 1 << 30;
/// A generation has 30 bits, which leaves two in a key for the caller's tag.
const GENERATIONS: u64 = ((1 << 30) - 1) << 32;

/// A slot's bookkeeping. Zeroed memory is a valid unused one.
#[derive(Debug, Default)]
pub struct Life {
    word: AtomicU64,
    /// These two are written under the table's lock.
    next_free: AtomicU32,
    counted: AtomicU32,
}

impl Life {
    /// Whether a lookup of the slot would succeed now.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        // Acquire: pairs with `open`.
        self.word.load(Acquire) & OPEN != 0
    }
}

/// A slot that belongs to the caller, and cannot be looked up until it is opened.
#[derive(Clone, Copy, Debug)]
pub struct Reserved {
    /// Which slot.
    pub index: u32,
    /// Whether it has never been used.
    pub fresh: bool,
}

struct FreeList {
    oldest: u32,
    newest: u32,
    len: u32,
    counted: u32,
}

/// The allocator and life words for a slab of objects.
pub struct Table<'a> {
    lives: &'a [Life],
    platform: &'a dyn Platform,
    limit: u32,
    quarantine: u32,
    first_generation: u32,
    used: AtomicU32,
    free: Apart<SpinLock<FreeList>>,
}

/// Keeps what allocation writes off the cache line that lookups read.
#[repr(align(64))]
struct Apart<T>(T);

impl<'a> Table<'a> {
    /// A table over unused `lives`. At most `limit` counted slots are out at a time; the rest are
    /// for the host's own needs. Up to `quarantine` freed slots wait while fresh ones last.
    pub const fn new(
        lives: &'a [Life],
        platform: &'a dyn Platform,
        limit: u32,
        quarantine: u32,
    ) -> Self {
        let free = Apart(SpinLock::new(FreeList { oldest: 0, newest: 0, len: 0, counted: 0 }));
        Self {
            lives,
            platform,
            limit,
            quarantine,
            first_generation: 0,
            used: AtomicU32::new(0),
            free,
        }
    }

    /// Starts each slot's generations after `generation`, so that another table's keys miss.
    #[must_use]
    pub const fn starting_after(mut self, generation: u32) -> Self {
        self.first_generation = generation;
        self
    }

    /// Every slot ever handed out is below this.
    pub fn high_water(&self) -> u32 {
        self.used.load(Relaxed)
    }

    /// Takes a slot, or returns `None` at the limit.
    #[inline(always)]
    pub fn reserve(&self, counted: bool) -> Option<Reserved> {
        with_spin_lock(
            &self.free.0,
            self.platform,
            #[inline(always)]
            |free| self.take_free(free, counted),
        )
    }

    #[inline(always)]
    fn take_free(&self, free: &mut FreeList, counted: bool) -> Option<Reserved> {
        if counted && free.counted == self.limit {
            cold_path();
            return None;
        }
        let used = self.used.load(Relaxed);
        let mut slot = Reserved { index: free.oldest, fresh: false };
        if free.len <= self.quarantine {
            cold_path();
            if (used as usize) < self.lives.len() {
                slot = Reserved { index: used, fresh: true };
                self.used.store(used + 1, Relaxed);
            } else if free.len == 0 {
                return None;
            }
        }
        let life = self.lives.get(slot.index as usize)?;
        if !slot.fresh {
            (free.oldest, free.len) = (life.next_free.load(Relaxed), free.len - 1);
        }
        free.counted += u32::from(counted);
        life.counted.store(u32::from(counted), Relaxed);
        Some(slot)
    }

    /// The key that [`Table::open`] will give a reserved slot.
    pub fn next_key(&self, index: u32) -> Key {
        let word = self.word(index).map_or(0, |word| word.load(Relaxed));
        Key(self.generation_after(word) | u64::from(index))
    }

    /// Never 0, so that only a slot that has never been open has a word of 0.
    #[inline(always)]
    fn generation_after(&self, word: u64) -> u64 {
        let last = if word == 0 { u64::from(self.first_generation) << 32 } else { word };
        (last.wrapping_add(1 << 32) & GENERATIONS).max(1 << 32)
    }

    /// Opens a slot under a new generation, with one pin, which is the caller's. The slot is
    /// reserved, or closed and pinned by the caller alone.
    #[inline(always)]
    pub fn open(&self, index: u32) -> Key {
        let Some(word) = self.word(index) else {
            return Key(0);
        };
        let generation = self.generation_after(word.load(Relaxed));
        // Release: whoever pins the slot sees its contents.
        word.store(generation | OPEN | 1, Release);
        Key(generation | u64::from(index))
    }

    /// Pins the slot if it is open under this key's generation.
    #[inline]
    pub fn pin(&self, key: Key) -> bool {
        self.pin_if(key.index(), |word| is_open_as(word, key))
    }

    /// Pins the slot if it is open, whatever its generation.
    #[inline]
    pub fn pin_open(&self, index: u32) -> bool {
        self.pin_if(index, |word| word & OPEN != 0)
    }

    /// Pins the slot if anybody else has it pinned, open or not.
    #[inline]
    pub fn pin_held(&self, index: u32) -> bool {
        self.pin_if(index, |word| word & PINS != 0)
    }

    #[inline]
    fn pin_if(&self, index: u32, allowed: impl Fn(u64) -> bool) -> bool {
        let add =
            |word: u64| allowed(word).then_some(word + u64::from(word & PINNED_FOR_GOOD == 0));
        // Acquire: pairs with `open`.
        self.word(index).is_some_and(|word| word.fetch_update(Acquire, Relaxed, add).is_ok())
    }

    /// Drops a pin. True means that it was the last: the slot is closed and the caller's to
    /// clean up and [recycle](Table::recycle).
    #[inline]
    #[must_use]
    pub fn unpin(&self, index: u32) -> bool {
        let drop_one = |word: u64| match word & PINS {
            1 => Some(word & GENERATIONS),
            2..PINNED_FOR_GOOD => Some(word - 1),
            _ => None,
        };
        // AcqRel: every holder's use of the slot comes before the last one's clean-up.
        let before =
            self.word(index).and_then(|word| word.fetch_update(AcqRel, Relaxed, drop_one).ok());
        before.is_some_and(|word| word & PINS == 1)
    }

    /// Stops lookups. Returns whether this call was the one that did.
    #[inline]
    pub fn close(&self, index: u32) -> bool {
        // Acquire: pairs with `open`, for a caller that holds no pin.
        self.word(index).is_some_and(|word| word.fetch_and(!OPEN, Acquire) & OPEN != 0)
    }

    /// [`Table::close`] and [`Table::unpin`] in one step, for whoever closes to take over the pin
    /// that `open` left. `None` means that the slot was not open.
    #[inline(always)]
    pub fn close_and_unpin(&self, index: u32) -> Option<bool> {
        let close = |word: u64| {
            (word & OPEN != 0).then(|| word - OPEN - u64::from(word & PINNED_FOR_GOOD == 0))
        };
        // AcqRel: as in `unpin`.
        let before = self.word(index)?.fetch_update(AcqRel, Relaxed, close).ok()?;
        Some(before & PINS == 1)
    }

    /// Every slot's bookkeeping.
    #[inline]
    pub fn lives(&self) -> &'a [Life] {
        self.lives
    }

    /// How many pins the slot has.
    #[inline]
    pub fn pins(&self, index: u32) -> u32 {
        // Acquire: pairs with `open` and `unpin`.
        self.word(index).map_or(0, |word| (word.load(Acquire) & PINS) as u32)
    }

    /// Whether the slot has ever been opened.
    pub fn has_been_open(&self, index: u32) -> bool {
        // Acquire: pairs with `open`.
        self.word(index).is_some_and(|word| word.load(Acquire) != 0)
    }

    /// Whether a lookup of the slot would succeed now.
    #[inline]
    pub fn is_open(&self, index: u32) -> bool {
        self.lives.get(index as usize).is_some_and(Life::is_open)
    }

    /// Whether the slot was last reserved as one that counts towards the limit.
    #[inline(always)]
    pub fn is_counted(&self, index: u32) -> bool {
        self.lives.get(index as usize).is_some_and(|life| life.counted.load(Relaxed) != 0)
    }

    /// Frees a slot that has no pins.
    #[inline(always)]
    pub fn recycle(&self, index: u32) {
        with_spin_lock(
            &self.free.0,
            self.platform,
            #[inline(always)]
            |free| self.put_free(free, index),
        );
    }

    #[inline(always)]
    fn put_free(&self, free: &mut FreeList, index: u32) {
        let Some(life) = self.lives.get(index as usize) else {
            return;
        };
        match self.lives.get(free.newest as usize).filter(|_| free.len > 0) {
            Some(newest) => newest.next_free.store(index, Relaxed),
            None => free.oldest = index,
        }
        (free.newest, free.len) = (index, free.len + 1);
        free.counted = free.counted.saturating_sub(life.counted.load(Relaxed));
    }

    #[inline]
    fn word(&self, index: u32) -> Option<&AtomicU64> {
        self.lives.get(index as usize).map(|life| &life.word)
    }
}

#[inline]
fn is_open_as(word: u64, key: Key) -> bool {
    word & (GENERATIONS | OPEN) == key.0 & GENERATIONS | OPEN
}
