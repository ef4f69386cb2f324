//! Regions of a [`Memory`].

use super::{Memory, PAGE};
use crate::{Error, Result};
use core::ptr::NonNull;

/// A [`Memory`] that outlives the mappings that are made from it.
#[derive(Clone, Copy)]
pub(crate) struct MemoryRef(NonNull<dyn Memory>);

// SAFETY: it stands for a `&dyn Memory`, which is `Sync`.
unsafe impl Send for MemoryRef {}
// SAFETY: it stands for a `&dyn Memory`, which is `Sync`.
unsafe impl Sync for MemoryRef {}

impl From<&'static dyn Memory> for MemoryRef {
    fn from(memory: &'static dyn Memory) -> Self {
        Self(memory.into())
    }
}

impl MemoryRef {
    /// # Safety
    /// `memory` stays in place for as long as the result, or a mapping from it, is used.
    #[cfg(feature = "stream")]
    pub unsafe fn new(memory: &(dyn Memory + 'static)) -> Self {
        Self(memory.into())
    }

    fn get(&self) -> &dyn Memory {
        // SAFETY: the memory is static, or whoever made the reference keeps it.
        unsafe { self.0.as_ref() }
    }
}

/// Zeroed pages that go back to their source when dropped.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
    source: MemoryRef,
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
    pub fn new(source: impl Into<MemoryRef>, len: usize) -> Result<Self> {
        let (source, len) = (source.into(), whole_pages(len)?);
        Ok(Self { base: source.get().map(len).ok_or(Error::OutOfMemory)?, len, source })
    }

    /// Pages of which few may ever be touched.
    pub fn sparse(source: impl Into<MemoryRef>, len: usize) -> Result<Self> {
        let (source, len) = (source.into(), whole_pages(len)?);
        Ok(Self { base: source.get().map_sparse(len).ok_or(Error::OutOfMemory)?, len, source })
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
        unsafe { self.source.get().unmap(self.base, self.len) };
    }
}
