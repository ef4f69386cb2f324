//! A mapping that another process or a device shares.

use super::failed;
use crate::sys::Descriptor;
use crate::sys::memory::{Pages, page_size, unmap};
use aqlite_core::{Error, Result};
use core::ffi::CStr;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

/// A link's region, as the words that [`Client`](super::Client) and [`Server`](super::Server) take.
#[derive(Debug)]
pub struct SharedMemory {
    words: NonNull<[AtomicU32]>,
}

// SAFETY: it owns a mapping, which it gives out only as atomics.
unsafe impl Send for SharedMemory {}
// SAFETY: it owns a mapping, which it gives out only as atomics.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Maps `len` bytes at `offset` of a file: on hugetlbfs, a UIO or PCI resource, or QEMU's RAM.
    /// The offset is a multiple of the file's page size. Whoever may write the file must not
    /// truncate it, which would kill this process at its next access.
    ///
    /// # Errors
    /// [`Error::LinkSize`] if the range is empty or passes the end of a regular file,
    /// [`Error::InvalidArgument`] for a misaligned offset, or why the file cannot be mapped.
    pub fn open(path: &CStr, offset: u64, len: usize) -> Result<Self> {
        let file = Descriptor::open(path, libc::O_RDWR).map_err(failed("open"))?;
        if file.regular_size().is_some_and(|size| size < offset.saturating_add(len as u64)) {
            return Err(Error::LinkSize);
        }
        Self::map(&file, offset, len)
    }

    /// A zeroed region whose size nobody can change, and the descriptor that shares it.
    pub(super) fn create(len: usize) -> Result<(Self, Descriptor)> {
        isize::try_from(len).or(Err(Error::LinkSize))?;
        let file = Descriptor::sealed_memfd(c"aqlite-link", len).map_err(failed("memfd_create"))?;
        Ok((Self::map(&file, 0, len)?, file))
    }

    /// Maps all of a file that a server has sent, if it can never shrink.
    pub(super) fn map_sealed(file: &Descriptor) -> Result<Self> {
        Self::map(file, 0, file.sealed_size().ok_or(Error::LinkSize)?)
    }

    fn map(file: &Descriptor, offset: u64, len: usize) -> Result<Self> {
        let count = len / size_of::<u32>();
        if offset > i64::MAX as u64 || !offset.is_multiple_of(page_size() as u64) {
            return Err(Error::InvalidArgument);
        } else if count == 0 {
            return Err(Error::LinkSize);
        }
        let first = Pages::shared(file.number(), offset).map(0, count * size_of::<u32>());
        Ok(Self {
            words: NonNull::slice_from_raw_parts(first.map_err(failed("mmap"))?.cast(), count),
        })
    }
}

impl Deref for SharedMemory {
    type Target = [AtomicU32];

    fn deref(&self) -> &[AtomicU32] {
        // SAFETY: the words stay mapped until the drop, and any bytes are valid atomics.
        unsafe { self.words.as_ref() }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every borrow of it has ended.
        unsafe { unmap(self.words.as_ptr().cast(), size_of_val(&**self)) };
    }
}
