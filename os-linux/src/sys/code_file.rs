//! Code objects in files, and the streams that their kernels print to.

use super::memory::errno;
use aqlite_core::code_object::printf::Stream;
use aqlite_core::{Error, Result};
use core::ffi::c_int;
use core::fmt::Write;
use core::mem::MaybeUninit;

fn status_of(file: c_int) -> Option<libc::stat64> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` fills the structure when it succeeds.
    unsafe { (libc::fstat64(file, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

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

/// Prints a kernel's text, or flushes if there is none. It goes through the C library's buffers,
/// so that it keeps its order with the host's own `printf`, and `ferror` shows a failure.
pub fn print(stream: Stream, text: &[u8]) {
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
        static mut stderr: *mut libc::FILE;
    }
    // SAFETY: the C library's streams are valid and take their own locks.
    unsafe {
        let file = if stream == Stream::Stdout { stdout } else { stderr };
        if text.is_empty() {
            libc::fflush(file);
        } else {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), file);
        }
    }
}
