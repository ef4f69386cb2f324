//! A set of queue numbers that any thread or interrupt handler may change.
//!
//! It is two [`BitSet`]s. The summary has one bit for each word of members, so a search costs
//! little however many queues there are, or once were.

use crate::Result;
use crate::atomic::{AtomicU32, Ordering::*};
use crate::host::BitSet;
use crate::runtime::storage::{Array, Size, Storage};

const BITS: u32 = u32::BITS;

pub(super) struct QueueSet {
    members: Array<AtomicU32>,
    /// Whoever adds to an empty word sets its bit here, and whoever empties one clears it.
    summary: Array<AtomicU32>,
    /// How many words of the summary have ever been used.
    reach: AtomicU32,
}

impl QueueSet {
    fn words(capacity: u32) -> [usize; 2] {
        [BITS, BITS * BITS].map(|members| capacity.div_ceil(members) as usize)
    }

    pub fn size(capacity: u32) -> Size {
        let [members, summary] = Self::words(capacity).map(Size::array::<AtomicU32>);
        members + summary
    }

    pub fn new(storage: &mut Storage, capacity: u32) -> Result<Self> {
        let [members, summary] = Self::words(capacity).map(|words| storage.zeroed(words));
        Ok(Self { members: members?, summary: summary?, reach: AtomicU32::new(0) })
    }

    fn place(&self, member: u32) -> Option<[(&AtomicU32, u32); 2]> {
        Some([BitSet(&self.members).place(member)?, BitSet(&self.summary).place(member / BITS)?])
    }

    /// Adds `member`, and returns whether it is new.
    pub fn insert(&self, member: u32) -> bool {
        let Some([(word, bit), (summary, word_bit)]) = self.place(member) else { return false };
        // Release: whoever finds or removes the member sees what came before this.
        let before = word.fetch_or(bit, Release);
        if before == 0 || summary.load(Relaxed) & word_bit == 0 {
            let reach = member / (BITS * BITS) + 1;
            let extend = |old: u32| (old < reach).then_some(reach);
            let _ = self.reach.fetch_update(Relaxed, Relaxed, extend);
            // Release: pairs with `remove`, whose second look then finds the member.
            summary.fetch_or(word_bit, Release);
        }
        before & bit == 0
    }

    /// Takes `member` out. Returns whether that hid other members from searches for a moment.
    #[must_use]
    pub fn remove(&self, member: u32) -> bool {
        let Some([(word, bit), (summary, word_bit)]) = self.place(member) else { return false };
        // Acquire, twice: pairs with `insert`.
        if word.fetch_and(!bit, Acquire) != bit {
            return false;
        }
        summary.fetch_and(!word_bit, Acquire);
        let is_refilled = word.load(Relaxed) != 0;
        if is_refilled {
            // Release: passes on to the next `remove` what this one acquired.
            summary.fetch_or(word_bit, Release);
        }
        is_refilled
    }

    /// The least member that is at least `from`.
    #[inline]
    pub fn next(&self, from: u32) -> Option<u32> {
        let (reach, mut first_word) = (self.reach.load(Relaxed), from / BITS);
        loop {
            let word = BitSet(&self.summary).next_within(first_word, reach)?;
            first_word = word + 1;
            if let found @ Some(_) =
                BitSet(&self.members).next_within(from.max(word * BITS), first_word)
            {
                return found;
            }
        }
    }

    /// The members, from `start` up and then round to it.
    #[inline]
    pub fn iter_from(&self, start: u32) -> impl Iterator<Item = u32> {
        let (mut from, mut end) = (start, u32::MAX);
        core::iter::from_fn(move || {
            loop {
                match self.next(from).filter(|&member| member < end) {
                    Some(member) => {
                        from = member + 1;
                        return Some(member);
                    }
                    None if end == u32::MAX && start > 0 => (from, end) = (0, start),
                    None => return None,
                }
            }
        })
    }

    /// One more than the greatest member.
    pub fn span(&self) -> u32 {
        self.iter_from(0).last().map_or(1, |last| last + 1)
    }

    /// A number that changes when one member is added or removed.
    #[inline(always)]
    pub fn checksum(&self) -> u32 {
        let (reach, mut sum, mut from) = (self.reach.load(Relaxed), 0u32, 0);
        while let Some(word) = BitSet(&self.summary).next_within(from, reach) {
            let members = self.members.get(word as usize).map_or(0, |it| it.load(Relaxed));
            (sum, from) = (sum.wrapping_add(members), word + 1);
        }
        sum
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.reach.load(Relaxed) == 0 || self.next(0).is_none()
    }

    /// Whether there is a member besides `member`.
    #[inline]
    pub fn has_other_than(&self, member: u32) -> bool {
        self.reach.load(Relaxed) != 0
            && self.next(0).is_some_and(|first| first != member || self.next(member + 1).is_some())
    }
}
