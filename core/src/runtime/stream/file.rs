//! The commands that use files: transfers, and external objects.

use super::slot::Slot;
use super::{Buffer, Direction, Enqueue, Event, Plain, Transfer};
use crate::runtime::memory::Mapping;
use crate::runtime::os;
use crate::{Error, Result};
use core::ptr::{slice_from_raw_parts_mut, with_exposed_provenance_mut};

/// How much passes at a time between a file and memory that the host cannot see.
const STAGING_BYTES: usize = 1 << 20;

/// A descriptor that outlasts the program's own.
pub(super) struct File(pub i32);

impl Drop for File {
    fn drop(&mut self) {
        os::files().release(Some(self.0));
    }
}

impl Enqueue<'_> {
    /// If descriptors are short, the stream's own commands may be what holds them.
    fn retain_file(&self, descriptor: i32) -> Result<File> {
        match os::files().retain(descriptor, false) {
            Err(Error::WouldBlock) => {
                self.drain()?;
                os::files().retain(descriptor, true).map_err(|_| Error::File)
            }
            outcome => outcome,
        }
        .map(File)
    }

    /// Fills `buffer` from a file at `offset`, as [`Enqueue::transfer_file`] does. The
    /// descriptor is one that the caller owns or has borrowed.
    ///
    /// # Errors
    /// As for [`Enqueue::transfer_file`].
    pub fn read_file<T: Plain>(
        &self,
        buffer: &Buffer<T>,
        descriptor: i32,
        offset: u64,
    ) -> Result<Event> {
        self.transfer_buffer(buffer, descriptor, offset, false)
    }

    /// Writes `buffer` to a file at `offset`, as [`Enqueue::transfer_file`] does. The
    /// descriptor is one that the caller owns or has borrowed.
    ///
    /// # Errors
    /// As for [`Enqueue::transfer_file`].
    pub fn write_file<T: Plain>(
        &self,
        buffer: &Buffer<T>,
        descriptor: i32,
        offset: u64,
    ) -> Result<Event> {
        self.transfer_buffer(buffer, descriptor, offset, true)
    }

    fn transfer_buffer<T: Plain>(
        &self,
        buffer: &Buffer<T>,
        descriptor: i32,
        offset: u64,
        to_file: bool,
    ) -> Result<Event> {
        let (address, len, uses) = (buffer.address(), buffer.bytes(), [buffer.used(!to_file)]);
        // SAFETY: the range is the buffer.
        unsafe { self.using(&uses).transfer_file(descriptor, offset, address, len, to_file) }
    }

    /// Moves exactly `len` bytes between memory and a file at `offset`. The descriptor may be
    /// closed at once. The command fails with [`Error::File`] or [`Error::EndOfFile`].
    ///
    /// # Errors
    /// [`Error::File`] if the descriptor cannot be duplicated, and [`Error::Unsupported`] on a
    /// machine without files. Also [those of any command](Enqueue#errors).
    ///
    /// # Safety
    /// As for [`Enqueue::transfer`].
    pub unsafe fn transfer_file(
        &self,
        descriptor: i32,
        offset: u64,
        address: u64,
        len: u64,
        to_file: bool,
    ) -> Result<Event> {
        let range = Transfer::fill(address, len, &[0])?;
        let file = self.check(&range).and_then(|()| self.retain_file(descriptor))?;
        // SAFETY: the range is valid while the command runs, and so is the staging memory.
        let transfer = move |slot: &Slot| unsafe {
            let (file, router): (File, _) = (file, slot.streams.router());
            let file_part = |done: u64, address: u64, len: u64| {
                let bytes = slice_from_raw_parts_mut(
                    with_exposed_provenance_mut(address as usize),
                    len as usize,
                );
                os::files().transfer(file.0, Some(offset.saturating_add(done)), bytes, to_file)
            };
            if router.is_on_host(&range) {
                return file_part(0, address, len);
            }
            let staging =
                Mapping::new(slot.streams.config.memory, STAGING_BYTES.min(len as usize))?;
            let staged = staging.base().as_ptr().expose_provenance() as u64;
            (0..len).step_by(STAGING_BYTES).try_for_each(|done| {
                let len = (len - done).min(STAGING_BYTES as u64);
                if to_file {
                    router.run(&Transfer::linear(staged, address + done, len)?)?;
                    return file_part(done, staged, len);
                }
                file_part(done, staged, len)?;
                router.run(&Transfer::linear(address + done, staged, len)?)
            })
        };
        #[cfg(feature = "probe")]
        let transfer = move |slot: &Slot| super::probe::traced("file transfer", || transfer(slot));
        let direction = if to_file { Direction::DeviceToHost } else { Direction::HostToDevice };
        Ok(self.report_copy(direction, len, self.on_host_once(transfer)?))
    }

    /// Acquires an external object: maps `len` bytes of a file descriptor, shared, over the
    /// memory at `address`. The address and the offset are multiples of the page size. Freeing an
    /// allocation releases what it has acquired. Over memory that a GPU, a link or another process
    /// maps too, the command fails with [`Error::Unsupported`].
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the range is empty or misaligned. Otherwise as for
    /// [`Enqueue::transfer_file`].
    ///
    /// # Safety
    /// The pages, with all of the last one, are the caller's to replace. Until they are released,
    /// the object does not shrink and its other users do not race with the stream.
    pub unsafe fn acquire(
        &self,
        descriptor: i32,
        offset: u64,
        address: u64,
        len: u64,
    ) -> Result<Event> {
        check_pages(address, len, offset)?;
        let (file, end) = (self.retain_file(descriptor)?, offset.saturating_add(len));
        self.on_host_once(move |slot| {
            let file: File = file;
            if os::files().regular_size(file.0).is_some_and(|size| size < end) {
                return Err(Error::EndOfFile);
            }
            // SAFETY: the pages are the caller's to replace.
            unsafe { slot.map_external(address, len, Some((file.0, offset))) }
        })
    }

    /// Releases an external object, which keeps what was written. The memory reads as zeros again.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the range is empty or misaligned. Also [those of any
    /// command](Enqueue#errors).
    ///
    /// # Safety
    /// As for [`Enqueue::acquire`].
    pub unsafe fn release(&self, address: u64, len: u64) -> Result<Event> {
        check_pages(address, len, 0)?;
        // SAFETY: the pages are the caller's to replace.
        self.on_host(move |slot| unsafe { slot.map_external(address, len, None) })
    }
}

impl Slot {
    /// # Safety
    /// The pages are the caller's to replace.
    unsafe fn map_external(&self, address: u64, len: u64, file: Option<(i32, u64)>) -> Result<()> {
        self.streams.router().copies.allocations.prepare_overlay(address as usize, len as usize)?;
        // SAFETY: both have the same requirement.
        unsafe { self.open().agent().map_external(address, len, file) }
    }
}

fn check_pages(address: u64, len: u64, offset: u64) -> Result<()> {
    let is_aligned = (address | offset).is_multiple_of(os::get().page_size() as u64);
    (address != 0 && len != 0 && is_aligned).then_some(()).ok_or(Error::InvalidArgument)
}
