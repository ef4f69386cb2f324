//! A link's window as its agent's memory. The server can write the pages, so nothing about them is
//! kept inside.

use crate::link::Window;
use crate::runtime::memory::{Buffer, Class, Memory, PAGE};
use crate::runtime::os::PLATFORM;
use crate::runtime::part::{Part, Shared};
use crate::runtime::storage::{Array, Size, Storage};
use crate::sync::Mutex;
use crate::{Error, Result};
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::*};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Free,
    Taken,
    /// Freed while the server had abandoned requests, which may still write it.
    Quarantined,
}

pub(crate) struct WindowPool {
    /// It borrows from the link's owner, an earlier part of the pool's group.
    window: Window<'static>,
    /// The address of the window's first whole page.
    first_page: usize,
    pages: Mutex<Array<Page>>,
    /// The requests of closed queues that the server has yet to complete.
    pub(super) abandoned: AtomicU32,
}

impl WindowPool {
    /// The bytes in the whole pages of `window`.
    pub fn capacity(window: &Window<'_>) -> usize {
        let skipped = window.address().next_multiple_of(PAGE as u64) - window.address();
        window.size().saturating_sub(skipped as usize) / PAGE * PAGE
    }

    pub fn size(window: &Window<'_>) -> Size {
        Part::<Self>::SIZE + Size::array::<Page>(Self::capacity(window) / PAGE)
    }

    pub fn new(storage: &mut Storage, window: Window<'static>) -> Result<Self> {
        let pages = Mutex::new(storage.filled(Self::capacity(&window) / PAGE, |_| Page::Free)?);
        let first_page = (window.address() as usize).next_multiple_of(PAGE);
        Ok(Self { window, first_page, pages, abandoned: 0.into() })
    }

    pub(super) fn window(&self) -> &Window<'_> {
        &self.window
    }

    pub(super) fn has_abandoned(&self) -> bool {
        // Acquire: pairs with the collection of the last, so its writes come before any reuse.
        self.abandoned.load(Acquire) != 0
    }

    /// Takes the first run of `count` free pages, and returns its address.
    fn take(&self, count: usize) -> Option<usize> {
        let (mut pages, mut run) = (self.pages.lock(PLATFORM), 0);
        let is_quarantine_over = !self.has_abandoned();
        let last = pages.iter().position(|&page| {
            let is_free = page == Page::Free || (page == Page::Quarantined && is_quarantine_over);
            run = if is_free { run + 1 } else { 0 };
            run == count
        })?;
        pages[last + 1 - count..=last].fill(Page::Taken);
        Some(self.first_page + (last + 1 - count) * PAGE)
    }

    fn release(buffer: &Buffer, _: &dyn Memory) -> bool {
        let pool = ptr::with_exposed_provenance_mut(buffer.handle as usize);
        // SAFETY: the handle is the counted reference that `create_buffer` made for this buffer.
        let pool = unsafe { Shared::<Self>::from_raw(pool) };
        let (first, mut pages) =
            ((buffer.address - pool.first_page) / PAGE, pool.pages.lock(PLATFORM));
        let state = if pool.has_abandoned() { Page::Quarantined } else { Page::Free };
        pages[first..][..buffer.len / PAGE].fill(state);
        true
    }
}

impl Part<WindowPool> {
    /// `len` bytes of zeros, which are whole pages. The buffer keeps the region mapped.
    pub(super) fn create_buffer(&self, class: Class, len: usize) -> Result<Buffer> {
        let address = self.take(len / PAGE).ok_or(Error::OutOfMemory)?;
        let mut pages = (address..address + len).step_by(PAGE);
        pages.try_for_each(|page| self.window.write(page as u64, &[0; PAGE]))?;
        let handle = self.share().into_raw().expose_provenance() as u64;
        Ok(Buffer { handle, ..Buffer::new(address, len, class, WindowPool::release) })
    }
}
