//! Which of a GPU's compute units a queue may use.

use super::Node;
use crate::{Error, Result};
use core::array::from_fn;

/// The driver drops bits past 1,024.
const WORDS: usize = 32;

/// A set of compute units, or of GPUs. Bit `n % 32` of word `n / 32` stands for number `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CuMask([u32; WORDS]);

impl CuMask {
    const EMPTY: Self = Self([0; WORDS]);

    /// Every compute unit of a GPU.
    pub fn all(node: &Node) -> Self {
        Self(from_fn(|index| {
            let units = node.compute_units.saturating_sub(index as u32 * 32).min(32);
            u32::MAX.checked_shr(32 - units).unwrap_or(0)
        }))
    }

    /// Those of these units that are in `wanted`, or all of them if it has no word.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if none is left, or if the chip's pairs of units are split.
    pub fn restrict(&self, wanted: &[u32], node: &Node) -> Result<Self> {
        let beyond = if wanted.is_empty() { u32::MAX } else { 0 };
        let mask = Self(from_fn(|index| self.0[index] & wanted.get(index).unwrap_or(&beyond)));
        let splits_a_pair = mask.0.iter().any(|word| (word ^ word >> 1) & 0x5555_5555 != 0);
        let is_valid = mask != Self::EMPTY && !(splits_a_pair && node.chip.pairs_compute_units());
        is_valid.then_some(mask).ok_or(Error::InvalidArgument)
    }

    /// The bits, the lowest first.
    pub const fn words(&self) -> &[u32] {
        &self.0
    }

    /// How many units it has.
    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// Reads ROCr's `HSA_CU_MASK`: sets such as `0,2-4:0-15,32` or `1:0x337F`, with semicolons
    /// between them, that give some GPUs their units. Spaces are ignored. Returns the units of GPU
    /// `gpu`, if a set names it, and whether the text is well formed. A malformed set is ignored,
    /// and so is all that follows it.
    pub fn from_setting(text: &[u8], gpu: usize) -> (Option<Self>, bool) {
        let (mut named, mut found) = (Self::EMPTY, None);
        let mut sets = text.split(|&byte| byte == b';').filter(|set| visible(set).next().is_some());
        let is_well_formed = sets.try_for_each(|set| {
            let mut halves = set.splitn(2, |&byte| byte == b':');
            let (gpus, units) = (halves.next()?, halves.next()?);
            let (mut mask, was_named) = (Self::EMPTY, named.contains(gpu));
            match visible(units).nth(1) {
                Some(b'x' | b'X') => mask.add_hexadecimal(units),
                _ => mask.add_list(units),
            }?;
            (mask != Self::EMPTY).then_some(())?;
            named.add_list(gpus)?;
            if named.contains(gpu) && !was_named {
                found = Some(mask);
            }
            Some(())
        });
        (found, is_well_formed.is_some())
    }

    fn contains(&self, number: usize) -> bool {
        self.0.get(number / 32).is_some_and(|word| word >> (number % 32) & 1 != 0)
    }

    /// Adds numbers and ranges such as `0,2-4`. None of them may be in the set already.
    fn add_list(&mut self, text: &[u8]) -> Option<()> {
        for range in text.split(|&byte| byte == b',') {
            let mut ends = range.splitn(2, |&byte| byte == b'-').map(decimal);
            let first = ends.next()??;
            let last = ends.next().unwrap_or(Some(first)).filter(|&last| last >= first)?;
            for number in first..=last.min(32 * WORDS - 1) {
                (!self.contains(number)).then(|| self.0[number / 32] |= 1 << (number % 32))?;
            }
        }
        Some(())
    }

    /// Adds the bits of a number such as `0x337F`.
    fn add_hexadecimal(&mut self, text: &[u8]) -> Option<()> {
        let mut digits = visible(text);
        (digits.next() == Some(b'0')).then(|| digits.next())?;
        for (position, digit) in digits.rev().enumerate() {
            let bits = char::from(digit).to_digit(16)? << (position % 8 * 4);
            if let Some(word) = self.0.get_mut(position / 8) {
                *word |= bits;
            }
        }
        Some(())
    }
}

fn visible(text: &[u8]) -> impl DoubleEndedIterator<Item = u8> {
    text.iter().copied().filter(|byte| !byte.is_ascii_whitespace())
}

fn decimal(text: &[u8]) -> Option<usize> {
    visible(text).next()?;
    visible(text).try_fold(0usize, |number, digit| {
        Some(number.saturating_mul(10).saturating_add(char::from(digit).to_digit(10)? as usize))
    })
}
