//! A set of small numbers that any thread or interrupt handler may change.

use crate::atomic::{AtomicU32, Ordering::*};

/// One bit a member, in the caller's words. Numbers past the end are never members.
#[derive(Clone, Copy, Debug)]
pub struct BitSet<'a>(pub &'a [AtomicU32]);

impl<'a> BitSet<'a> {
    /// How many words hold the numbers below `capacity`.
    pub const fn words_for(capacity: u32) -> usize {
        capacity.div_ceil(u32::BITS) as usize
    }

    /// The word that holds `member`, and its bit there.
    #[inline]
    pub fn place(&self, member: u32) -> Option<(&'a AtomicU32, u32)> {
        Some((self.0.get((member / u32::BITS) as usize)?, 1 << (member % u32::BITS)))
    }

    /// Adds `member`, and returns whether it is new.
    pub fn insert(&self, member: u32) -> bool {
        // Release: whoever removes the member sees what came before this.
        self.place(member).is_some_and(|(word, bit)| word.fetch_or(bit, Release) & bit == 0)
    }

    /// Takes `member` out, and returns whether it was there.
    pub fn remove(&self, member: u32) -> bool {
        // Acquire: pairs with `insert`.
        self.place(member).is_some_and(|(word, bit)| word.fetch_and(!bit, Acquire) & bit != 0)
    }

    /// Whether there is no member.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.load(Relaxed) == 0)
    }

    /// The least member that is at least `from`.
    #[inline]
    pub fn next(&self, from: u32) -> Option<u32> {
        self.next_within(from, self.0.len() as u32)
    }

    /// The same, among the members in the first `words` words.
    #[inline]
    pub fn next_within(&self, from: u32, words: u32) -> Option<u32> {
        let mut mask = u32::MAX << (from % u32::BITS);
        for index in from / u32::BITS..words {
            // Acquire: pairs with `insert`.
            let bits = self.0.get(index as usize)?.load(Acquire) & mask;
            if bits != 0 {
                return Some(index * u32::BITS + bits.trailing_zeros());
            }
            mask = u32::MAX;
        }
        None
    }

    /// The members, least first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let mut from: u32 = 0;
        core::iter::from_fn(move || self.next(from).inspect(|member| from = member + 1))
    }
}
