//! Linux's files, as the runtime's [`Files`].

use super::Descriptor;
#[cfg(feature = "stream")]
use super::{
    duplicates,
    memory::{self, Advice, Pages},
};
use aqlite_core::runtime::os::Files;
use aqlite_core::{Error, Result};

pub struct LinuxFiles;

// SAFETY: each system call gets only the memory that its method was given.
unsafe impl Files for LinuxFiles {
    fn regular_size(&self, descriptor: i32) -> Option<u64> {
        Descriptor::borrowed(descriptor).regular_size()
    }

    unsafe fn transfer(
        &self,
        descriptor: i32,
        offset: Option<u64>,
        bytes: *mut [u8],
        to_file: bool,
    ) -> Result<()> {
        // SAFETY: this method's contract lets the bytes be read and, if need be, written.
        let moved = unsafe { Descriptor::borrowed(descriptor).transfer(offset, bytes, to_file) };
        moved.map_err(|errno| if errno == 0 && !to_file { Error::EndOfFile } else { Error::File })
    }

    #[cfg(feature = "stream")]
    unsafe fn map_over(&self, address: usize, len: usize, file: Option<(i32, u64)>) -> Result<()> {
        let pages = file.map_or(Pages::ZEROS, |(file, offset)| Pages::shared(file, offset));
        // SAFETY: this method's contract gives the old pages up.
        unsafe { pages.map_over(address, len) }.or(Err(Error::File))
    }

    #[cfg(feature = "stream")]
    fn populate(&self, address: usize, len: usize) -> Result<()> {
        let start = address & !(memory::page_size() - 1);
        let len = len.saturating_add(address - start);
        let advise = |advice: Advice| advice.give(start, len);
        advise(Advice::PopulateWrite)
            .or_else(|_| advise(Advice::PopulateRead))
            .or_else(|_| advise(Advice::WillNeed))
            .or(Err(Error::OutOfBounds))
    }

    #[cfg(feature = "stream")]
    fn retain(&self, descriptor: i32, is_urgent: bool) -> Result<i32> {
        duplicates::retain(&Descriptor::borrowed(descriptor), is_urgent)
    }

    #[cfg(feature = "stream")]
    fn release(&self, descriptor: Option<i32>) {
        duplicates::release(descriptor)
    }

    #[cfg(feature = "code-object")]
    fn path(&self, descriptor: i32, buffer: &mut [u8]) -> Option<usize> {
        Descriptor::borrowed(descriptor).status().ok().filter(|status| status.st_nlink > 0)?;
        let link = super::CText::new(format_args!("/proc/self/fd/{descriptor}")).ok()?;
        super::read_link(&link, buffer).map(<[u8]>::len)
    }
}
