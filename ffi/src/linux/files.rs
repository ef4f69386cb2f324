//! Moving bytes between a file and an agent's memory.

use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::system::{PoolKind, Transfer};
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut as pointer;

/// Memory that the host cannot map passes through a buffer of this size.
const STAGING_BYTES: usize = 4 << 20;

#[repr(C)]
#[derive(Clone, Copy)]
pub union FileHandle {
    handle: *mut c_void,
    fd: c_int,
    pad: [u8; 8],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_ais_file_handle_t {
    file: FileHandle,
}

/// A read or a write, and how far it has got.
struct FileTransfer {
    file: c_int,
    offset: i64,
    is_write: bool,
    done: usize,
    errno: c_int,
}

impl FileTransfer {
    fn new(handle: hsa_amd_ais_file_handle_t, offset: i64, is_write: bool) -> Self {
        // SAFETY: on Linux the handle is a descriptor.
        Self { file: unsafe { handle.file.fd }, offset, is_write, done: 0, errno: 0 }
    }

    /// Moves the next `size` bytes. Returns how many it moved, which is fewer at the file's end.
    ///
    /// # Safety
    /// The host can use `size` bytes at `host`.
    unsafe fn on_host(&mut self, host: usize, size: usize) -> Result<usize, Failure> {
        let mut moved: usize = 0;
        while moved < size {
            let (at, offset) = (pointer(host + moved), self.offset + (self.done + moved) as i64);
            // SAFETY: the rest of the range is the caller's, and `errno` is this thread's.
            let (count, errno) = unsafe {
                let count = match self.is_write {
                    true => libc::pwrite64(self.file, at, size - moved, offset),
                    false => libc::pread64(self.file, at, size - moved, offset),
                };
                (count, *libc::__errno_location())
            };
            match count {
                0 => break,
                1.. => moved += count as usize,
                _ if errno == libc::EINTR => {}
                _ => {
                    self.errno = errno;
                    let is_open = errno != libc::EBADF;
                    ensure(is_open, c"handle: not a descriptor that is open for this")?;
                    return Err(HSA_STATUS_ERROR.caused_by(Error::File));
                }
            }
        }
        Ok(moved)
    }

    /// # Safety
    /// `staging` has `STAGING_BYTES`, and `device` is the caller's.
    unsafe fn through(
        &mut self,
        system: &System,
        staging: usize,
        device: Range<usize>,
    ) -> hsa_status_t {
        for part in device.clone().step_by(STAGING_BYTES) {
            let length = STAGING_BYTES.min(device.end - part);
            // SAFETY: both ranges have `length` bytes.
            let moved = unsafe {
                if self.is_write {
                    system.transfer(&Transfer::copy(staging, part, length))?;
                }
                let moved = self.on_host(staging, length)?;
                if !self.is_write {
                    system.transfer(&Transfer::copy(part, staging, moved))?;
                }
                moved
            };
            self.done += moved;
            if moved < length {
                break;
            }
        }
        Ok(())
    }

    /// # Safety
    /// The range is the caller's to read, or to write for a read of the file.
    unsafe fn run(&mut self, system: &System, device: *mut c_void, size: u64) -> hsa_status_t {
        blame(present(device), c"devicePtr")?;
        ensure(size != 0, c"size: there are no bytes")?;
        let is_in_file = self.offset >= 0 && self.offset.checked_add_unsigned(size).is_some();
        ensure(is_in_file, c"file_offset: the range is outside any file")?;
        let (start, size) = (device.expose_provenance(), size.try_into().unwrap_or(usize::MAX));
        let unknown = HSA_STATUS_ERROR_INVALID_ALLOCATION
            .because(c"devicePtr: the range is not within one allocation");
        let memory = system.allocation(start, size).ok_or(unknown)?;
        if memory.host_address == Some(memory.block.address) {
            // SAFETY: the host maps the allocation at this address.
            return unsafe { self.on_host(start, size) }.map(|moved| self.done = moved);
        }
        let pool = system.host_pool(PoolKind::Fine).ok_or(Error::OutOfMemory)?;
        let staging = system.allocate(pool, STAGING_BYTES, false)?;
        // SAFETY: the buffer is this call's, and the copies that use it end before it is freed.
        unsafe {
            let outcome = self.through(system, staging, start..start + size);
            system.free(staging)?;
            outcome
        }
    }

    fn report(&self, size_copied: Out<u64>, status: Out<i32>) {
        size_copied.set_if_wanted(self.done as u64);
        status.set_if_wanted(-self.errno);
    }
}

/// Reads `size` bytes of a file, or up to its end, into an allocation. `size_copied` gets their
/// number, and `status` 0 or minus the `errno`; either may be null.
#[export(waits)]
#[allow(non_snake_case)]
unsafe fn hsa_amd_ais_file_read(
    handle: hsa_amd_ais_file_handle_t,
    devicePtr: *mut c_void,
    size: u64,
    file_offset: i64,
    size_copied: Out<u64>,
    status: Out<i32>,
) -> hsa_status_t {
    let mut transfer = FileTransfer::new(handle, file_offset, false);
    // SAFETY: C gives the range to be written.
    let outcome = unsafe { transfer.run(system, devicePtr, size) };
    transfer.report(size_copied, status);
    outcome
}

/// The same, from the allocation to the file.
#[export(waits)]
#[allow(non_snake_case)]
unsafe fn hsa_amd_ais_file_write(
    handle: hsa_amd_ais_file_handle_t,
    devicePtr: *mut c_void,
    size: u64,
    file_offset: i64,
    size_copied: Out<u64>,
    status: Out<i32>,
) -> hsa_status_t {
    let mut transfer = FileTransfer::new(handle, file_offset, true);
    // SAFETY: C gives the range to be read.
    let outcome = unsafe { transfer.run(system, devicePtr, size) };
    transfer.report(size_copied, status);
    outcome
}
