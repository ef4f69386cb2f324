//! The shared memory, reached only through its cache hooks and only within its bounds.

use super::Transport;
use crate::atomic::{AtomicU32, Ordering::*};

/// Offsets are in bytes, and multiples of 4. An access past the end reads nothing and writes nothing.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    pub words: &'a [AtomicU32],
    pub transport: &'a dyn Transport,
}

impl<'a> Region<'a> {
    #[inline]
    pub fn span(&self, offset: usize, count: usize) -> &'a [AtomicU32] {
        self.words.get(offset / 4..).and_then(|rest| rest.get(..count)).unwrap_or_default()
    }

    /// Copies the peer's words, which an earlier [`Region::acquire`] has found to be written.
    #[inline]
    pub fn read(&self, offset: usize, values: &mut [u32]) {
        let words = self.span(offset, values.len());
        self.transport.invalidate(words);
        values.iter_mut().zip(words).for_each(|(value, word)| *value = word.load(Relaxed));
    }

    /// Writes words that a later [`Region::release`] will announce.
    #[inline]
    pub fn write(&self, offset: usize, values: &[u32]) {
        let words = self.span(offset, values.len());
        words.iter().zip(values).for_each(|(word, &value)| word.store(value, Relaxed));
        self.transport.clean(words);
    }

    /// Reads a word, and with it all that the peer wrote before.
    #[inline]
    pub fn acquire(&self, offset: usize) -> u32 {
        let words = self.span(offset, 1);
        self.transport.invalidate(words);
        // Acquire: pairs with the peer's `release`.
        words.first().map_or(0, |word| word.load(Acquire))
    }

    /// Writes a word, after all that this side wrote before.
    #[inline]
    pub fn release(&self, offset: usize, value: u32) {
        let words = self.span(offset, 1);
        // Release: pairs with the peer's `acquire`.
        words.iter().for_each(|word| word.store(value, Release));
        self.transport.clean(words);
    }
}
