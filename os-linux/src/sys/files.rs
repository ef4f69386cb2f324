//! Linux's files, as the runtime's [`Files`].

use super::memory::errno;
use aqlite_core::runtime::os::Files;
use aqlite_core::{Error, Result};
use core::mem::MaybeUninit;

pub(super) fn status_of(descriptor: i32) -> Option<libc::stat64> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` fills the structure when it succeeds.
    unsafe { (libc::fstat64(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

pub struct LinuxFiles;

// SAFETY: each system call gets only the memory that its method was given.
unsafe impl Files for LinuxFiles {
    fn regular_size(&self, descriptor: i32) -> Option<u64> {
        let status = status_of(descriptor)?;
        (status.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(status.st_size as u64)
    }

    unsafe fn transfer(
        &self,
        descriptor: i32,
        offset: Option<u64>,
        bytes: *mut [u8],
        to_file: bool,
    ) -> Result<()> {
        let mut done: usize = 0;
        while done < bytes.len() {
            let (rest, count) = (bytes.cast::<u8>().wrapping_add(done).cast(), bytes.len() - done);
            let offset = offset.map(|offset| i64::try_from(offset.saturating_add(done as u64)));
            // SAFETY: the range is the rest of `bytes`.
            let moved = unsafe {
                match (offset.transpose().map_err(|_| Error::File)?, to_file) {
                    (Some(offset), true) => libc::pwrite64(descriptor, rest, count, offset),
                    (Some(offset), false) => libc::pread64(descriptor, rest, count, offset),
                    (None, _) => libc::write(descriptor, rest, count),
                }
            };
            match moved {
                1.. => done += moved as usize,
                0 if !to_file => return Err(Error::EndOfFile),
                ..0 if errno() == libc::EINTR => {}
                _ => return Err(Error::File),
            }
        }
        Ok(())
    }

    #[cfg(feature = "stream")]
    unsafe fn map_over(&self, address: usize, len: usize, file: Option<(i32, u64)>) -> Result<()> {
        let (flags, (descriptor, offset)) = match file {
            Some(file) => (libc::MAP_SHARED, file),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, (-1, 0)),
        };
        let (start, access) =
            (core::ptr::with_exposed_provenance_mut(address), libc::PROT_READ | libc::PROT_WRITE);
        let offset = i64::try_from(offset).map_err(|_| Error::File)?;
        // SAFETY: only the caller's pages are replaced.
        let mapped = unsafe {
            libc::mmap64(start, len, access, flags | libc::MAP_FIXED, descriptor, offset)
        };
        (mapped != libc::MAP_FAILED).then_some(()).ok_or(Error::File)
    }

    #[cfg(feature = "stream")]
    fn populate(&self, address: usize, len: usize) -> Result<()> {
        let start = address & !(super::memory::page_size() - 1);
        let len = len.saturating_add(address - start);
        // SAFETY: none of this advice changes contents.
        let advise = |advice| unsafe {
            libc::madvise(core::ptr::with_exposed_provenance_mut(start), len, advice)
        };
        let advice = [libc::MADV_POPULATE_WRITE, libc::MADV_POPULATE_READ, libc::MADV_WILLNEED];
        advice.into_iter().any(|advice| advise(advice) == 0).then_some(()).ok_or(Error::OutOfBounds)
    }

    #[cfg(feature = "stream")]
    fn retain(&self, descriptor: i32, is_urgent: bool) -> Result<i32> {
        super::duplicates::retain(descriptor, is_urgent)
    }

    #[cfg(feature = "stream")]
    fn release(&self, descriptor: Option<i32>) {
        super::duplicates::release(descriptor)
    }

    #[cfg(feature = "code-object")]
    fn path(&self, descriptor: i32, buffer: &mut [u8]) -> Option<usize> {
        use core::fmt::Write;
        status_of(descriptor).filter(|status| status.st_nlink > 0)?;
        let mut link = heapless::Vec::<u8, 32>::new();
        write!(link, "/proc/self/fd/{descriptor}\0").ok()?;
        let (room, len) = (buffer.as_mut_ptr().cast(), buffer.len());
        // SAFETY: the link's name is terminated, and the buffer is writable for its length.
        usize::try_from(unsafe { libc::readlink(link.as_ptr().cast(), room, len) }).ok()
    }
}
