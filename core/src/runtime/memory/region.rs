//! Regions of a [`Memory`].

use super::{Memory, PAGE};
use crate::{Error, Result};
use core::ptr::NonNull;

/// Zeroed pages that go back to their source when dropped.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
    source: &'static dyn Memory,
}

// SAFETY: any thread may give memory back to its source.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives out the address and nothing else.
unsafe impl Sync for Mapping {}

/// `len` in whole pages, if a slice can be that long.
pub(super) fn whole_pages(len: usize) -> Result<usize> {
    let len = len.max(1).checked_add(PAGE - 1).map(|len| len & !(PAGE - 1));
    len.filter(|&len| len <= isize::MAX as usize).ok_or(Error::OutOfMemory)
}

impl Mapping {
    pub fn new(source: &'static dyn Memory, len: usize) -> Result<Self> {
        let len = whole_pages(len)?;
        Ok(Self { base: source.map(len).ok_or(Error::OutOfMemory)?, len, source })
    }

    /// Pages of which few may ever be touched.
    pub fn sparse(source: &'static dyn Memory, len: usize) -> Result<Self> {
        let len = whole_pages(len)?;
        Ok(Self { base: source.map_sparse(len).ok_or(Error::OutOfMemory)?, len, source })
    }

    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    /// The size in bytes, which is whole pages.
    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages came from `source`, and whoever derived references has ended them.
        unsafe { self.source.unmap(self.base, self.len) };
    }
}
