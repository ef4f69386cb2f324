//! Memory out of one buffer that the program owns.
//!
//! The buffer holds pages, then a flag for each. Free runs of pages are listed by size, with their
//! links in the pages themselves, and a run that is freed merges with its neighbours.

use super::{Memory, PAGE, PageAligned};
use crate::runtime::os::PLATFORM;
use crate::sync::Mutex;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::num::NonZeroUsize;
use core::ptr::NonNull;

/// A [`Memory`] over a buffer whose place is known only at run time. It zeroes what it gives out,
/// and never remaps the buffer or advises the OS on it.
pub struct Arena {
    pages: Pages,
    runs: Mutex<FreeRuns>,
}

// SAFETY: the lock gives each page to one owner at a time.
unsafe impl Sync for Arena {}

/// An [`Arena`] that holds its `N` bytes, for a `static`. It starts as zeros, so it takes no space
/// in the image.
///
/// ```
/// use aqlite_os_linux::StaticArena;
///
/// static MEMORY: StaticArena<{ 1 << 20 }> = StaticArena::new();
/// let mut config = aqlite_os_linux::Config::new();
/// config.memory = &MEMORY;
/// ```
pub struct StaticArena<const N: usize> {
    bytes: PageAligned<UnsafeCell<MaybeUninit<[u8; N]>>>,
    runs: Mutex<FreeRuns>,
}

// SAFETY: the lock gives each page to one owner at a time.
unsafe impl<const N: usize> Sync for StaticArena<N> {}

impl Arena {
    /// An arena over `len` bytes at `buffer`, whatever they hold and however they are aligned.
    ///
    /// # Safety
    /// The bytes are writable, and the arena's alone for as long as it or what it gives out is used.
    pub unsafe fn new(buffer: NonNull<u8>, len: usize) -> Self {
        Self { pages: Pages::new(buffer.as_ptr(), len), runs: Mutex::new(FreeRuns::new()) }
    }

    /// The size of a buffer, however aligned, that can give out `len` bytes of whole pages.
    pub const fn bytes_for(len: usize) -> usize {
        len.div_ceil(PAGE).saturating_mul(PAGE + 1).saturating_add(PAGE - 1)
    }
}

impl<const N: usize> StaticArena<N> {
    /// An arena that has given nothing out.
    #[allow(clippy::new_without_default, reason = "it belongs in a static, not on a stack")]
    pub const fn new() -> Self {
        let bytes = PageAligned(UnsafeCell::new(MaybeUninit::uninit()));
        Self { bytes, runs: Mutex::new(FreeRuns::new()) }
    }

    fn pages(&self) -> Pages {
        Pages::new(self.bytes.get().cast(), N)
    }
}

// SAFETY: `Pages::map` zeroes an aligned run, which is in no free list until it comes back.
unsafe impl Memory for Arena {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        self.pages.map(&self.runs, len)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        self.pages.unmap(&self.runs, base, len);
    }
}

// SAFETY: `Pages::map` zeroes an aligned run, which is in no free list until it comes back.
unsafe impl<const N: usize> Memory for StaticArena<N> {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        self.pages().map(&self.runs, len)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        self.pages().unmap(&self.runs, base, len);
    }
}

/// A free run is named by the index just past its last page, which is never 0.
type Link = Option<NonZeroUsize>;

struct FreeRuns {
    /// The pages from here on are free, and in no list. The page before is taken.
    top: usize,
    /// For each `n`, the runs of at least `2^n` pages and fewer than twice that.
    lists: [Link; 24],
}

/// At the start of a free run's last page. Its first page starts with `len` too.
#[repr(C)]
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    previous: Link,
    next: Link,
}

impl FreeRuns {
    const fn new() -> Self {
        Self { top: 0, lists: [None; _] }
    }

    fn class_of(&self, len: usize) -> usize {
        (len.max(1).ilog2() as usize).min(self.lists.len() - 1)
    }
}

/// The buffer. Whoever holds the lock on its [`FreeRuns`] owns the flags and the free pages.
#[derive(Clone, Copy)]
struct Pages {
    first: *mut u8,
    count: usize,
}

impl Pages {
    fn new(buffer: *mut u8, len: usize) -> Self {
        let padding = buffer.addr().wrapping_neg() % PAGE;
        let count = len.saturating_sub(padding) / (PAGE + 1);
        Self { first: buffer.wrapping_add(padding), count }
    }

    fn page<T>(self, index: usize) -> *mut T {
        self.first.wrapping_add(index * PAGE).cast()
    }

    /// Whether the page is free. Only the first and last pages of runs below the top have a flag.
    fn flag(self, index: usize) -> *mut bool {
        self.page::<bool>(self.count).wrapping_add(index)
    }

    fn run(self, end: NonZeroUsize) -> *mut Run {
        self.page(end.get() - 1)
    }

    fn map(self, runs: &Mutex<FreeRuns>, len: usize) -> Option<NonNull<u8>> {
        let len = len.div_ceil(PAGE).max(1);
        let start = self.take(&mut runs.lock(PLATFORM), len)?;
        // SAFETY: the run lies in the buffer, and has just become this caller's.
        unsafe { self.page::<u8>(start).write_bytes(0, len * PAGE) };
        NonNull::new(self.page(start))
    }

    /// Prefers the head of a list, then the top, and searches a list only when both fail.
    fn take(self, runs: &mut FreeRuns, len: usize) -> Option<usize> {
        // SAFETY: `list` wrote the record of every run that a link names.
        let read = |end: NonZeroUsize| unsafe { *self.run(end) };
        let fits = |&end: &NonZeroUsize| read(end).len >= len;
        let class = runs.class_of(len);
        let head = runs.lists[class..].iter().flatten().copied().find(fits);
        let start = if head.is_none() && len <= self.count - runs.top {
            runs.top += len;
            runs.top - len
        } else {
            let mut similar = core::iter::successors(runs.lists[class], |&end| read(end).next);
            let end = head.or_else(|| similar.find(fits))?;
            let start = self.unlist(runs, end);
            self.list(runs, start + len, end.get());
            start
        };
        self.mark(start, start + len, false);
        Some(start)
    }

    fn unmap(self, runs: &Mutex<FreeRuns>, base: NonNull<u8>, len: usize) {
        let runs = &mut *runs.lock(PLATFORM);
        let mut start = (base.addr().get() - self.first.addr()) / PAGE;
        let mut end = start + len.div_ceil(PAGE).max(1);
        // SAFETY: the pages on either side of a run end or start another, so their flags are
        // written, and a free run's first page starts with its length.
        unsafe {
            if let Some(lower) = NonZeroUsize::new(start).filter(|_| *self.flag(start - 1)) {
                start = self.unlist(runs, lower);
            }
            if end < runs.top && *self.flag(end) {
                end += *self.page::<usize>(end);
                NonZeroUsize::new(end).map(|higher| self.unlist(runs, higher));
            }
        }
        if end == runs.top { runs.top = start } else { self.list(runs, start, end) }
    }

    fn mark(self, start: usize, end: usize, is_free: bool) {
        // SAFETY: the run is not empty and lies in the buffer, which has a flag for each page.
        unsafe { (*self.flag(start), *self.flag(end - 1)) = (is_free, is_free) };
    }

    /// Lists the pages from `start` to `end` as free, if there are any.
    fn list(self, runs: &mut FreeRuns, start: usize, end: usize) {
        let Some(link) = NonZeroUsize::new(end).filter(|_| start < end) else { return };
        let len = end - start;
        let next = runs.lists[runs.class_of(len)].replace(link);
        self.mark(start, end, true);
        // SAFETY: these pages and those of the next run are free, and a page can hold a record.
        unsafe {
            *self.page::<usize>(start) = len;
            *self.run(link) = Run { len, previous: None, next };
            next.inspect(|&next| (*self.run(next)).previous = Some(link));
        }
    }

    /// Takes a run out of its list, and returns its first page.
    fn unlist(self, runs: &mut FreeRuns, end: NonZeroUsize) -> usize {
        // SAFETY: `list` wrote the records of this run and of its neighbours in the list.
        unsafe {
            let Run { len, previous, next } = *self.run(end);
            next.inspect(|&next| (*self.run(next)).previous = previous);
            match previous {
                Some(previous) => (*self.run(previous)).next = next,
                None => runs.lists[runs.class_of(len)] = next,
            }
            end.get() - len
        }
    }
}
