//! Files, for streams' transfers and for code objects.

use crate::{Error, Result};

/// The machine's files, by descriptor. Each default refuses with [`Error::Unsupported`].
///
/// # Safety
/// A method touches no memory but what it is given, and none unwinds.
pub unsafe trait Files: Sync {
    /// The size of a regular file in bytes.
    fn regular_size(&self, _descriptor: i32) -> Option<u64> {
        None
    }

    /// Reads or writes all of `bytes` at `offset`. A write with no offset goes to the file's position.
    ///
    /// # Errors
    /// [`Error::EndOfFile`] if a read comes short, and otherwise [`Error::File`].
    ///
    /// # Safety
    /// `bytes` may be read and, unless they go to the file, written.
    unsafe fn transfer(
        &self,
        _descriptor: i32,
        _offset: Option<u64>,
        _bytes: *mut [u8],
        _to_file: bool,
    ) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// Writes the file's path into `buffer` and returns its length, if it has a path.
    #[cfg(feature = "code-object")]
    fn path(&self, _descriptor: i32, _buffer: &mut [u8]) -> Option<usize> {
        None
    }

    /// A descriptor for the same file that lasts until [`Files::release`], even if the program
    /// closes its own.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is none to spare, which without `is_urgent` may be so before
    /// the last one has gone; [`Error::File`] if `descriptor` is not open.
    #[cfg(feature = "stream")]
    fn retain(&self, _descriptor: i32, _is_urgent: bool) -> Result<i32> {
        Err(Error::Unsupported)
    }

    /// Ends one [`Files::retain`] or, with `None`, only closes what is no longer needed.
    #[cfg(feature = "stream")]
    fn release(&self, _descriptor: Option<i32>) {}

    /// Maps a file from an offset, shared, over whole pages or, with `None`, puts zeros back.
    ///
    /// # Errors
    /// [`Error::File`] if the file cannot be mapped.
    ///
    /// # Safety
    /// The pages are the caller's to replace, and nothing uses them meanwhile.
    #[cfg(feature = "stream")]
    unsafe fn map_over(
        &self,
        _address: usize,
        _len: usize,
        _file: Option<(i32, u64)>,
    ) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// Makes the pages of a range resident, as they always are where nothing is paged.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if some of them are not mapped.
    #[cfg(feature = "stream")]
    fn populate(&self, _address: usize, _len: usize) -> Result<()> {
        Ok(())
    }
}

pub(super) struct NoFiles;

// SAFETY: the defaults touch nothing.
unsafe impl Files for NoFiles {}
