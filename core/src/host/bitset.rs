//! A set of small numbers that any thread or interrupt handler may change.

use crate::atomic::{AtomicU64, Ordering::*};

/// One bit a member, in the caller's words. Numbers past the end are never members.
#[derive(Clone, Copy, Debug)]
pub struct BitSet<'a>(pub &'a [AtomicU64]);

impl BitSet<'_> {
    /// How many words hold the numbers below `capacity`.
    pub const fn words_for(capacity: u32) -> usize {
        capacity.div_ceil(u64::BITS) as usize
    }

    fn place(&self, member: u32) -> Option<(&AtomicU64, u64)> {
        Some((self.0.get((member / u64::BITS) as usize)?, 1 << (member % u64::BITS)))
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
        let mut index = from / u64::BITS;
        let mut mask = u64::MAX << (from % u64::BITS);
        loop {
            // Acquire: pairs with `insert`.
            let bits = self.0.get(index as usize)?.load(Acquire) & mask;
            if bits != 0 {
                return Some(index * u64::BITS + bits.trailing_zeros());
            }
            (index, mask) = (index + 1, u64::MAX);
        }
    }

    /// The members, least first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let mut from: u32 = 0;
        core::iter::from_fn(move || self.next(from).inspect(|member| from = member + 1))
    }
}
