//! Code objects in files.

use super::files::status_of;
use super::memory::errno;
use aqlite_core::{Error, Result};
use core::ffi::c_int;
use core::fmt::Write;

/// The size of a regular file in bytes.
pub fn size(file: c_int) -> Result<u64> {
    let status = status_of(file).filter(|status| status.st_mode & libc::S_IFMT == libc::S_IFREG);
    Ok(status.ok_or(Error::UnreadableFile)?.st_size as u64)
}

/// Fills `buffer` from `offset`, and leaves the file's position alone. It asks the kernel even for
/// no bytes, which shows whether the file is open for reading.
pub fn read_exactly(file: c_int, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
    loop {
        // SAFETY: the buffer is writable for its length.
        let count =
            unsafe { libc::pread64(file, buffer.as_mut_ptr().cast(), buffer.len(), offset as i64) };
        match usize::try_from(count) {
            Ok(count) if count >= buffer.len() => return Ok(()),
            Ok(0) => return Err(Error::TruncatedCodeObject),
            Ok(count) => (buffer, offset) = (&mut buffer[count..], offset + count as u64),
            Err(_) if errno() == libc::EINTR => {}
            Err(_) => return Err(Error::UnreadableFile),
        }
    }
}

/// Writes the file's path into `buffer` and returns its length, unless it has been deleted.
pub fn path(file: c_int, buffer: &mut [u8]) -> Option<usize> {
    status_of(file).filter(|status| status.st_nlink > 0)?;
    let mut link = heapless::Vec::<u8, 32>::new();
    write!(link, "/proc/self/fd/{file}\0").ok()?;
    // SAFETY: the link's name is terminated, and the buffer is writable for its length.
    let len =
        unsafe { libc::readlink(link.as_ptr().cast(), buffer.as_mut_ptr().cast(), buffer.len()) };
    usize::try_from(len).ok()
}
