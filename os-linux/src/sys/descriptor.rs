//! File descriptors, and the calls on them that are safe with any file.

#![allow(dead_code, reason = "which calls are made depends on the features")]

use super::{Errno, checked, retry, zeroed};
use core::ffi::{CStr, c_int};
use core::fmt::{self, Write};
use core::mem::ManuallyDrop;

/// Formatted text as a C string, such as a path.
pub struct CText(heapless::String<512>);

impl CText {
    pub fn new(text: fmt::Arguments<'_>) -> Result<Self, Errno> {
        let mut string = heapless::String::new();
        write!(string, "{text}\0").map(|()| Self(string)).or(Err(libc::ENAMETOOLONG))
    }
}

impl core::ops::Deref for CText {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.0.as_bytes()).unwrap_or_default()
    }
}

/// The commands of `fcntl` that take a number, or nothing.
#[derive(Clone, Copy)]
#[repr(i32)]
enum Control {
    Duplicate = libc::F_DUPFD_CLOEXEC,
    GetFlags = libc::F_GETFL,
    GetSeals = libc::F_GET_SEALS,
    AddSeals = libc::F_ADD_SEALS,
}

/// An open file, which is closed when this is dropped. No program that the process executes
/// inherits one that is made here.
#[derive(Debug)]
pub struct Descriptor(c_int);

impl Descriptor {
    /// Takes over what a system call has just returned, unless that has failed.
    pub fn new(result: c_int) -> Result<Self, Errno> {
        checked(result).map(Self)
    }

    /// A descriptor that stays its owner's.
    pub fn borrowed(number: c_int) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(number))
    }

    pub fn number(&self) -> c_int {
        self.0
    }

    /// Leaves the file open, for the caller to close.
    pub fn keep(self) -> c_int {
        ManuallyDrop::new(self).0
    }

    pub fn open(path: &CStr, flags: c_int) -> Result<Self, Errno> {
        // SAFETY: the path is a C string, and there is a mode in case the flags ask for one.
        Self::new(unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC, 0) })
    }

    /// A file in memory, of `size` zeros. `flags` are those of `memfd_create`.
    pub fn memfd(name: &CStr, size: usize, flags: u32) -> Result<Self, Errno> {
        // SAFETY: the name is a C string.
        let file =
            Self::new(unsafe { libc::memfd_create(name.as_ptr(), flags | libc::MFD_CLOEXEC) })?;
        // SAFETY: the call takes no pointer.
        checked(unsafe { libc::ftruncate64(file.0, size as i64) }).map(|_| file)
    }

    /// A file in memory whose size nobody can change.
    pub fn sealed_memfd(name: &CStr, size: usize) -> Result<Self, Errno> {
        let file = Self::memfd(name, size, libc::MFD_ALLOW_SEALING)?;
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
        file.control(Control::AddSeals, seals).map(|_| file)
    }

    fn control(&self, command: Control, argument: c_int) -> Result<c_int, Errno> {
        // SAFETY: none of these commands takes a pointer.
        checked(unsafe { libc::fcntl(self.0, command as c_int, argument) })
    }

    /// Another descriptor for the file, whose number is at least `lowest`.
    pub fn duplicate(&self, lowest: c_int) -> Result<Self, Errno> {
        self.control(Control::Duplicate, lowest).map(Self)
    }

    /// The flags with which the file is open.
    pub fn flags(&self) -> Result<c_int, Errno> {
        self.control(Control::GetFlags, 0)
    }

    pub fn status(&self) -> Result<libc::stat64, Errno> {
        let mut status = zeroed();
        // SAFETY: the call writes only the structure.
        checked(unsafe { libc::fstat64(self.0, &mut status) }).map(|_| status)
    }

    /// The size in bytes, if the file is a regular one.
    pub fn regular_size(&self) -> Option<u64> {
        let status = self.status().ok()?;
        (status.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(status.st_size as u64)
    }

    /// The size in bytes, if the file can never shrink.
    pub fn sealed_size(&self) -> Option<usize> {
        self.control(Control::GetSeals, 0).ok().filter(|seals| seals & libc::F_SEAL_SHRINK != 0)?;
        self.regular_size()?.try_into().ok()
    }

    /// As much as one read brings.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a [u8], Errno> {
        // SAFETY: the buffer is writable for its length.
        let count =
            checked(unsafe { libc::read(self.0, buffer.as_mut_ptr().cast(), buffer.len()) });
        Ok(buffer.get(..count? as usize).unwrap_or_default())
    }

    /// Writes all of `bytes`, at `offset` or else at the file's position.
    pub fn write_all(&self, offset: Option<u64>, bytes: &[u8]) -> Result<(), Errno> {
        // SAFETY: the bytes go to the file, so they are only read.
        unsafe { self.transfer(offset, core::ptr::from_ref(bytes).cast_mut(), true) }
    }

    /// Reads or writes all of `bytes`. The error is 0 if the file gives or takes no more.
    ///
    /// # Safety
    /// `bytes` may be read and, unless they go to the file, written.
    pub unsafe fn transfer(
        &self,
        offset: Option<u64>,
        bytes: *mut [u8],
        to_file: bool,
    ) -> Result<(), Errno> {
        let mut done: usize = 0;
        while done < bytes.len() {
            let (rest, count) = (bytes.cast::<u8>().wrapping_add(done).cast(), bytes.len() - done);
            // Linux refuses an offset that has become negative.
            let offset = offset.map(|offset| offset.saturating_add(done as u64) as i64);
            // SAFETY: the range is the rest of `bytes`.
            let once = || unsafe {
                match (offset, to_file) {
                    (Some(offset), true) => libc::pwrite64(self.0, rest, count, offset),
                    (Some(offset), false) => libc::pread64(self.0, rest, count, offset),
                    (None, _) => libc::write(self.0, rest, count),
                }
            };
            match retry(once)? {
                0 => return Err(0),
                moved => done += moved,
            }
        }
        Ok(())
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this owns the descriptor, which Linux releases even if the call fails.
        unsafe { libc::close(self.0) };
    }
}

/// As much of a file as one read brings.
pub fn read_file<'a>(path: fmt::Arguments<'_>, buffer: &'a mut [u8]) -> Result<&'a [u8], Errno> {
    Descriptor::open(&CText::new(path)?, libc::O_RDONLY)?.read(buffer)
}

/// As much of a symbolic link's target as `buffer` holds.
pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path is a C string, and the buffer is writable for its length.
    let len = unsafe { libc::readlink(path.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
    buffer.get(..len as usize)
}
