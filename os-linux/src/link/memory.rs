//! A mapping that another process or a device shares.

use super::{Descriptor, checked, last_error};
use crate::sys::memory::{page_size, unmap};
use aqlite_core::{Error, Result};
use core::ffi::CStr;
use core::ops::Deref;
use core::ptr::{self, NonNull};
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
        // SAFETY: the path has its terminator.
        let file = unsafe { libc::open(path.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC) };
        let file = Descriptor(checked("open", file)?);
        if regular_size(&file)?.is_some_and(|size| size < offset.saturating_add(len as u64)) {
            return Err(Error::LinkSize);
        }
        Self::map(&file, offset, len)
    }

    /// A zeroed region whose size nobody can change, and the descriptor that shares it.
    pub(super) fn create(len: usize) -> Result<(Self, Descriptor)> {
        let size: libc::off_t = len.try_into().or(Err(Error::LinkSize))?;
        let file = Descriptor::sealed_memfd(c"aqlite-link", size);
        let file = file.ok_or_else(|| last_error("memfd_create"))?;
        Ok((Self::map(&file, 0, len)?, file))
    }

    /// Maps all of a file that a server has sent, if it can never shrink.
    pub(super) fn map_sealed(file: &Descriptor) -> Result<Self> {
        Self::map(file, 0, file.sealed_size().ok_or(Error::LinkSize)?)
    }

    fn map(file: &Descriptor, offset: u64, len: usize) -> Result<Self> {
        let offset = offset.try_into().ok().filter(|_| offset.is_multiple_of(page_size() as u64));
        let (offset, count) = (offset.ok_or(Error::InvalidArgument)?, len / size_of::<u32>());
        if count == 0 {
            return Err(Error::LinkSize);
        }
        let (len, access) = (count * size_of::<u32>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses an unused address.
        let base =
            unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, file.0, offset) };
        let base = NonNull::new(base).filter(|_| base != libc::MAP_FAILED);
        let first = base.ok_or_else(|| last_error("mmap"))?.cast();
        Ok(Self { words: NonNull::slice_from_raw_parts(first, count) })
    }
}

/// The file's size, unless it is a device.
fn regular_size(file: &Descriptor) -> Result<Option<u64>> {
    // SAFETY: zero is valid for each field, and the call writes no more than the structure.
    let status = unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        checked("fstat", libc::fstat(file.0, &mut status)).map(|_| status)
    }?;
    Ok((status.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(status.st_size as u64))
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
