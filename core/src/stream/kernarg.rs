//! The ring that holds each command's arguments until it retires.

use crate::{Error, Result};
use core::mem::MaybeUninit;

/// Every block is aligned to at least this, as HSA asks of kernel arguments.
pub(super) const MIN_ALIGNMENT: usize = 16;

/// Positions only rise. A block never wraps: the bytes at the end are skipped instead.
#[derive(Clone, Copy)]
pub(super) struct KernargRing {
    base: *mut u8,
    len: usize,
    /// Where the next block goes, counted from `base`.
    offset: usize,
    head: u64,
    tail: u64,
}

impl KernargRing {
    pub fn new(memory: &mut [MaybeUninit<u8>]) -> Self {
        Self { base: memory.as_mut_ptr().cast(), len: memory.len(), offset: 0, head: 0, tail: 0 }
    }

    /// Takes a block. Anything above half the ring might not fit even when the ring is empty, so
    /// it is refused outright. An empty one is at the address `alignment`.
    #[inline(always)]
    pub fn take(&mut self, size: usize, alignment: usize) -> Result<*mut u8> {
        if !alignment.is_power_of_two() {
            return Err(Error::InvalidArgument);
        }
        if size == 0 {
            return Ok(core::ptr::without_provenance_mut(alignment));
        }
        let mask = alignment.max(MIN_ALIGNMENT) - 1;
        if size.saturating_add(mask) > self.len / 2 {
            return Err(Error::ArgumentsTooLarge);
        }
        let aligned = |offset: usize| offset + ((self.base.addr() + offset).wrapping_neg() & mask);
        let (start, skipped) = match aligned(self.offset) {
            start if start + size <= self.len => (start, start - self.offset),
            _ => (aligned(0), self.len - self.offset + aligned(0)),
        };
        let head = self.head + (skipped + size) as u64;
        if head - self.tail > self.len as u64 {
            return Err(Error::WouldBlock);
        }
        (self.head, self.offset) = (head, start + size);
        Ok(self.base.wrapping_add(start))
    }

    pub fn capacity(&self) -> usize {
        self.len
    }

    /// The position after the newest block.
    pub fn head(&self) -> u64 {
        self.head
    }

    /// Frees every block before `position`.
    pub fn free_to(&mut self, position: u64) {
        self.tail = position;
    }
}
