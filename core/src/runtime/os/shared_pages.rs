//! Pages that processes share, for signals and for host memory.

use super::memory::PAGE;
use crate::Result;
use crate::atomic::AtomicU32;
use core::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

/// Lets another process attach a shared signal, for as long as the process that gave the handle
/// has that signal. It is plain data, to be sent in any way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct IpcSignalHandle(pub [u32; 8]);

/// Lets another process on the machine map an allocation, for as long as it lives. Whoever has the
/// handle can read and write the allocation, and in VRAM others that share a block with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IpcHandle {
    /// For VRAM, the name of its owner's socket, with [`IpcHandle::VRAM`]. Else a [`PagesName::place`].
    pub(crate) place: u64,
    pub(crate) secret: u64,
    /// For VRAM, its address in its owner. Else 0.
    pub(crate) address: u64,
    /// The allocation's bytes. It is 0 for a signal.
    pub(crate) size: u64,
}

impl IpcHandle {
    pub(crate) const VRAM: u64 = 1 << 63;

    pub(crate) fn of_pages(PagesName { place, secret }: PagesName, size: usize) -> Self {
        Self { place, secret, address: 0, size: size as u64 }
    }

    /// The shared pages, unless the handle is for VRAM.
    pub(crate) fn pages(&self) -> Option<PagesName> {
        let is_for_pages = self.place & Self::VRAM == 0 && self.address == 0;
        is_for_pages.then_some(PagesName { place: self.place, secret: self.secret })
    }

    /// The handle as plain data, for the other process.
    pub fn to_words(self) -> [u32; 8] {
        transmute!(self)
    }

    /// The inverse of [`IpcHandle::to_words`].
    pub fn from_words(words: [u32; 8]) -> Self {
        transmute!(words)
    }

    /// The bytes that [`System::attach`](crate::runtime::system::System::attach) maps, which are
    /// whole pages.
    pub fn size(&self) -> usize {
        usize::try_from(self.size)
            .ok()
            .and_then(|size| size.checked_next_multiple_of(PAGE))
            .unwrap_or(0)
    }
}

/// How other processes find some shared pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PagesName {
    /// Where they are, such as a process and one of its descriptors. It is below 2⁶³.
    pub place: u64,
    /// A random number, not 0, that tells them from whatever is in that place later.
    pub secret: u64,
}

/// What shared pages hold at first.
#[derive(Clone, Copy, Debug)]
pub enum Contents {
    /// They are new, and hold zeros.
    Zeros,
    /// They are new, and hold a copy of the pages that they replace.
    Copied,
    /// They are the pages of this name.
    Named(PagesName),
}

/// The part of an [`Os`](super::Os) that has processes.
pub trait SharedPages: Sync {
    /// Maps shared pages in place of `pages`, and returns this process's name for them. `label` is
    /// kept with new pages, and named ones must have the same.
    ///
    /// # Errors
    /// [`StaleHandle`](crate::Error::StaleHandle) if no pages have that name, label and size. If the
    /// OS refuses, [`File`](crate::Error::File) or [`OutOfMemory`](crate::Error::OutOfMemory).
    ///
    /// # Safety
    /// The range is whole pages of a [mapped](super::Memory::is_mapped) memory. Nothing else writes
    /// them meanwhile, and unless they are copied the caller gives up their contents.
    unsafe fn share(
        &self,
        pages: Range<usize>,
        contents: Contents,
        label: u64,
    ) -> Result<PagesName>;

    /// Puts private zeroed pages back, and ends the name.
    ///
    /// # Safety
    /// The pages and the name are those of one call of `share`, which is undone only once.
    unsafe fn unshare(&self, pages: Range<usize>, name: PagesName);

    /// Sleeps if each of up to 128 words holds the value beside it, until one is woken in any
    /// process. It may return early.
    fn wait_for_any(&self, words: &mut dyn Iterator<Item = (&AtomicU32, u32)>);

    /// Wakes all that sleep on `word`, in every process.
    fn wake(&self, word: &AtomicU32);
}
