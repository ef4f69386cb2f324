//! Moving bytes between a file and memory.

use super::Transfer;
use super::agent::Agent;
use aqlite_core::{Error, Result};
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr::with_exposed_provenance_mut;

/// How much passes at a time between a file and memory that the host cannot see.
const STAGING: usize = 64 << 10;

/// A descriptor of a command's own, so that the caller may close the original.
pub(super) struct File(pub c_int);

impl File {
    /// Fails with [`Error::WouldBlock`] if the process has no descriptor left.
    pub fn duplicate(descriptor: c_int) -> Result<Self> {
        // SAFETY: any number may be asked about.
        match unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) } {
            // SAFETY: it is this thread's own.
            ..0 if unsafe { *libc::__errno_location() } == libc::EMFILE => Err(Error::WouldBlock),
            ..0 => Err(Error::File),
            copy => Ok(Self(copy)),
        }
    }

    /// Whether a regular file is shorter than `len`.
    pub fn ends_before(&self, len: u64) -> bool {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: a call that succeeds fills the status in.
        let status = unsafe {
            (libc::fstat(self.0, status.as_mut_ptr()) == 0).then(|| status.assume_init())
        };
        status.is_some_and(|file| {
            file.st_mode & libc::S_IFMT == libc::S_IFREG && (file.st_size as u64) < len
        })
    }

    /// Fills the range from the file, or the file from the range.
    ///
    /// # Safety
    /// The range is valid for that, and nothing else writes it.
    pub unsafe fn transfer(
        &self,
        agent: &dyn Agent,
        offset: u64,
        address: u64,
        len: u64,
        to_file: bool,
    ) -> Result<()> {
        // SAFETY: the caller's promise covers the range, and the stack covers the rest.
        unsafe {
            if agent.is_on_host(address, len) {
                return move_all(self.0, address, len, Some(offset), to_file);
            }
            let mut staging = MaybeUninit::<[u8; STAGING]>::uninit();
            let staged = staging.as_mut_ptr().expose_provenance() as u64;
            (0..len).step_by(STAGING).try_for_each(|done| {
                let len = (len - done).min(STAGING as u64);
                let file_part =
                    || move_all(self.0, staged, len, Some(offset.saturating_add(done)), to_file);
                let (to, from) =
                    if to_file { (staged, address + done) } else { (address + done, staged) };
                let memory_part = || agent.transfer_on_host(&Transfer::linear(to, from, len)?);
                match to_file {
                    true => memory_part().and_then(|()| file_part()),
                    false => file_part().and_then(|()| memory_part()),
                }
            })
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::close(self.0) };
    }
}

pub(super) fn write_all(descriptor: c_int, bytes: &[u8]) -> Result<()> {
    let address = bytes.as_ptr().expose_provenance() as u64;
    // SAFETY: the bytes are only read.
    unsafe { move_all(descriptor, address, bytes.len() as u64, None, true) }
}

/// # Safety
/// The host may read the range and, unless it goes to the file, write it.
unsafe fn move_all(
    descriptor: c_int,
    address: u64,
    len: u64,
    offset: Option<u64>,
    to_file: bool,
) -> Result<()> {
    let mut done: u64 = 0;
    while done < len {
        let (bytes, count) =
            (with_exposed_provenance_mut((address + done) as usize), (len - done) as usize);
        let offset = offset.map(|offset| libc::off_t::try_from(offset.saturating_add(done)));
        // SAFETY: the caller's promise.
        let (moved, error) = unsafe {
            let moved = match (offset.transpose().map_err(|_| Error::File)?, to_file) {
                (Some(offset), true) => libc::pwrite(descriptor, bytes, count, offset),
                (Some(offset), false) => libc::pread(descriptor, bytes, count, offset),
                (None, _) => libc::write(descriptor, bytes, count),
            };
            (moved, *libc::__errno_location())
        };
        match moved {
            1.. => done += moved as u64,
            0 if !to_file => return Err(Error::EndOfFile),
            ..0 if error == libc::EINTR => {}
            _ => return Err(Error::File),
        }
    }
    Ok(())
}
