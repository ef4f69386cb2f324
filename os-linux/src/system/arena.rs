//! Memory for a runtime out of one buffer that the caller owns.

use super::GRANULE;
use crate::Memory;
use aqlite_core::sync::Mutex;
use aqlite_core::{Deadline, Platform};
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

/// Hands out runs of a buffer's pages, first fit. It zeroes each, and so touches all of it.
pub struct Arena {
    first_page: NonNull<u8>,
    /// For each page, whether it is handed out. These take the start of the buffer.
    taken: Mutex<&'static mut [bool]>,
}

// SAFETY: the lock gives each page to one owner at a time.
unsafe impl Sync for Arena {}

/// An arena is there before any runtime, so its lock has a platform of its own.
struct Futex;

// SAFETY: live threads have distinct, nonzero ids.
unsafe impl Platform for Futex {
    fn now(&self) -> u64 {
        crate::sys::clock::now()
    }

    fn thread_id(&self) -> usize {
        crate::sys::thread::current_id()
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        crate::sys::futex::wait(word, expected, deadline);
    }

    fn wake(&self, word: &AtomicU32) {
        crate::sys::futex::wake(word);
    }
}

impl Arena {
    /// An arena over `len` bytes at `buffer`, whatever they hold and however they are aligned.
    ///
    /// # Safety
    /// The bytes are writable, and the arena's alone for as long as it or what it gives out is used.
    pub unsafe fn new(buffer: NonNull<u8>, len: usize) -> Self {
        let start =
            (buffer.addr().get() + len / GRANULE).next_multiple_of(GRANULE) - buffer.addr().get();
        let pages = len.saturating_sub(start) / GRANULE;
        // SAFETY: the flags come before the pages, and both lie in the buffer.
        unsafe {
            buffer.write_bytes(0, pages);
            Self {
                first_page: buffer.add(start.min(len)),
                taken: Mutex::new(core::slice::from_raw_parts_mut(buffer.cast().as_ptr(), pages)),
            }
        }
    }
}

// SAFETY: a run is aligned, zeroed, and marked as taken until it comes back.
unsafe impl Memory for Arena {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        let (pages, mut free) = (len.div_ceil(GRANULE).max(1), 0);
        let mut taken = self.taken.lock(&Futex);
        let last = taken.iter().position(|&taken| {
            free = if taken { 0 } else { free + 1 };
            free == pages
        })?;
        let first = last + 1 - pages;
        taken.get_mut(first..=last)?.fill(true);
        drop(taken);
        // SAFETY: the run lies in the buffer, and is now the caller's.
        unsafe {
            let run = self.first_page.add(first * GRANULE);
            run.write_bytes(0, pages * GRANULE);
            Some(run)
        }
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        let first = (base.addr().get() - self.first_page.addr().get()) / GRANULE;
        let mut taken = self.taken.lock(&Futex);
        taken
            .iter_mut()
            .skip(first)
            .take(len.div_ceil(GRANULE).max(1))
            .for_each(|page| *page = false);
    }
}
