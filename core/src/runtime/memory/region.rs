//! Regions of a [`Memory`], and the layout of arrays in them.

use super::{Memory, PAGE};
use crate::{Error, Result};
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

/// Arrays start on a cache line of their own.
const CACHE_LINE: usize = 64;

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
    let len = len.max(1).checked_next_multiple_of(PAGE);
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

/// Where an array starts in the region that a layout describes.
pub(crate) struct Plot<T> {
    offset: usize,
    count: usize,
    element: PhantomData<T>,
}

/// Lays arrays out one after another. Overflow saturates, and the region is then refused.
#[derive(Default)]
pub(crate) struct Plan {
    len: usize,
}

impl Plan {
    pub fn array<T>(&mut self, count: usize) -> Plot<T> {
        const { assert!(align_of::<T>() <= PAGE) };
        self.align_to(align_of::<T>().max(CACHE_LINE));
        let offset = self.len;
        self.len = offset.saturating_add(size_of::<T>().saturating_mul(count));
        Plot { offset, count, element: PhantomData }
    }

    fn align_to(&mut self, align: usize) {
        self.len = self.len.checked_next_multiple_of(align).unwrap_or(usize::MAX);
    }

    /// The bytes that [`Plan::map`] asks for.
    pub fn len(&self) -> usize {
        whole_pages(self.len).unwrap_or(usize::MAX)
    }

    pub fn map(self, source: &'static dyn Memory) -> Result<Mapping> {
        Mapping::sparse(source, self.len())
    }
}

impl<T> Plot<T> {
    /// The array's address in `region`, which its layout made.
    pub fn pointer(&self, region: &Mapping) -> *mut [T] {
        let first = region.base.as_ptr().wrapping_add(self.offset);
        ptr::slice_from_raw_parts_mut(first.cast(), self.count)
    }

    /// # Safety
    /// This array's layout made `region`, zero is a valid `T`, and the region lasts for `'a`.
    pub unsafe fn shared<'a>(self, region: &Mapping) -> &'a [T] {
        // SAFETY: the layout gave the array aligned bytes of its own, which start as zeros.
        unsafe { &*self.pointer(region) }
    }

    /// # Safety
    /// This array's layout made `region`, zero is a valid `T`, and the region lasts for `'a`.
    pub unsafe fn unique<'a>(self, region: &Mapping) -> &'a mut [T] {
        // SAFETY: the bytes are the array's alone, and `self`, which alone finds them, is consumed.
        unsafe { &mut *self.pointer(region) }
    }
}
