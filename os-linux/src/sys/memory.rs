//! Where the runtime's memory comes from.

use aqlite_core::{Error, Result};
use core::alloc::Layout;
use core::ptr::{self, NonNull};

/// Every mapping is aligned to this.
pub const PAGE: usize = 4096;

/// A source of memory for the runtime's tables and rings. It is asked when the runtime or a queue
/// is created, and never on the way of a packet.
///
/// # Safety
/// `map` returns memory that is zeroed, aligned to 4,096 bytes, readable and writable by every
/// thread, and used for nothing else until it is given to `unmap`. Neither method unwinds.
pub unsafe trait Memory: Sync {
    /// Returns `len` bytes, or `None`.
    fn map(&self, len: usize) -> Option<NonNull<u8>>;

    /// Takes back what `map` returned.
    ///
    /// # Safety
    /// `base` and `len` are those of one call of `map`, and the memory is no longer used.
    unsafe fn unmap(&self, base: NonNull<u8>, len: usize);
}

/// Anonymous pages, which cost nothing until they are touched.
pub struct Anonymous;

// SAFETY: a fresh private mapping is zeroed and page-aligned.
unsafe impl Memory for Anonymous {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses an unused address.
        let base = unsafe {
            libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        };
        NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(base.as_ptr().cast(), len) };
    }
}

/// Zeroed memory that goes back to its source when dropped.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
    source: &'static dyn Memory,
}

// SAFETY: a mapping only hands out its address.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(source: &'static dyn Memory, len: usize) -> Result<Self> {
        let len =
            len.max(1).checked_next_multiple_of(PAGE).filter(|&len| len <= isize::MAX as usize);
        let len = len.ok_or(Error::OutOfMemory)?;
        Ok(Self { base: source.map(len).ok_or(Error::OutOfMemory)?, len, source })
    }

    /// A mapping that will be touched only here and there, so must not get huge pages.
    pub fn sparse(source: &'static dyn Memory, len: usize) -> Result<Self> {
        let mapping = Self::new(source, len)?;
        // SAFETY: the range is ours, and this advice changes no contents.
        unsafe { libc::madvise(mapping.base.as_ptr().cast(), mapping.len, libc::MADV_NOHUGEPAGE) };
        Ok(mapping)
    }

    pub fn base(&self) -> NonNull<u8> {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this came from `source`, and whoever derived references from it has ended them.
        unsafe { self.source.unmap(self.base, self.len) };
    }
}

/// An array's place in a mapping that is being planned.
pub(crate) struct Plot<T> {
    offset: usize,
    count: usize,
    element: core::marker::PhantomData<T>,
}

/// Lays arrays out one after another.
#[derive(Default)]
pub(crate) struct Plan {
    len: usize,
}

impl Plan {
    pub fn array<T>(&mut self, count: usize) -> Plot<T> {
        const { assert!(align_of::<T>() <= PAGE) };
        let offset = self.place(Layout::new::<T>(), count);
        Plot { offset, count, element: core::marker::PhantomData }
    }

    /// Starts the next array on a page of its own.
    pub fn new_page(&mut self) {
        self.len = self.len.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
    }

    /// Overflow saturates, and the mapping is then refused.
    fn place(&mut self, element: Layout, count: usize) -> usize {
        let offset =
            self.len.checked_next_multiple_of(element.align().max(64)).unwrap_or(usize::MAX);
        self.len = offset.saturating_add(element.size().saturating_mul(count));
        offset
    }

    pub fn map(self, source: &'static dyn Memory) -> Result<Mapping> {
        Mapping::sparse(source, self.len)
    }
}

impl<T> Plot<T> {
    /// The array's address in `mapping`, which its plan made.
    pub fn pointer(&self, mapping: &Mapping) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(
            mapping.base.as_ptr().wrapping_add(self.offset).cast(),
            self.count,
        )
    }

    /// # Safety
    /// This plot's plan made `mapping`, zero is a valid `T`, and the slice does not outlive the
    /// mapping.
    pub unsafe fn shared(self, mapping: &Mapping) -> &'static [T] {
        // SAFETY: the caller's promise.
        unsafe { &*self.pointer(mapping) }
    }

    /// # Safety
    /// As for [`Plot::shared`].
    pub unsafe fn unique(self, mapping: &Mapping) -> &'static mut [T] {
        // SAFETY: the caller's promise; the plot is consumed, so nothing else refers to the array.
        unsafe { &mut *self.pointer(mapping) }
    }
}
