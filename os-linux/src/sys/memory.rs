//! Mappings, and the anonymous ones from which the runtime's memory comes by default.

use super::{Errno, checked, errno};
use aqlite_core::log;
use aqlite_core::runtime::{Memory, PAGE};
use core::ffi::{c_int, c_void};
use core::ptr::{NonNull, with_exposed_provenance_mut as pointer};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
#[cfg(target_pointer_width = "64")]
use libc::mmap;
#[cfg(not(target_pointer_width = "64"))]
use libc::mmap64 as mmap;

/// Below this size a sparse mapping is not worth more system calls than any other.
const SPARSE_BYTES: usize = 256 << 10;

/// From this size on a sparse mapping is taken for a runtime's tables.
const TABLE_BYTES: usize = 16 << 20;
/// Where the last such mapping was. Relaxed: it is only a hint.
static LAST_TABLE: AtomicUsize = AtomicUsize::new(0);

/// What a mapping holds, in the terms of `mmap`.
#[derive(Clone, Copy)]
pub struct Pages {
    pub access: c_int,
    pub flags: c_int,
    pub file: c_int,
    pub offset: u64,
}

impl Pages {
    /// Private pages that can be read and written.
    pub const ZEROS: Self = Self {
        flags: libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
        ..Self::shared(-1, 0)
    };

    /// A file's own pages, which can be read and written.
    pub const fn shared(file: c_int, offset: u64) -> Self {
        Self { access: libc::PROT_READ | libc::PROT_WRITE, flags: libc::MAP_SHARED, file, offset }
    }

    /// Maps them at unused addresses: from `hint` if that is not 0 and has room.
    pub fn map(self, hint: usize, len: usize) -> Result<NonNull<u8>, Errno> {
        let (flags, offset) = (self.flags & !libc::MAP_FIXED, self.offset as i64);
        // SAFETY: without MAP_FIXED the kernel replaces nothing.
        mapped(unsafe { mmap(pointer(hint), len, self.access, flags, self.file, offset) })
    }

    /// # Safety
    /// The range is the caller's, and nothing needs what it holds.
    pub unsafe fn map_over(self, address: usize, len: usize) -> Result<(), Errno> {
        let (flags, offset) = (self.flags | libc::MAP_FIXED, self.offset as i64);
        // SAFETY: only the caller's pages are replaced.
        mapped(unsafe { mmap(pointer(address), len, self.access, flags, self.file, offset) })
            .map(drop)
    }
}

fn mapped(result: *mut c_void) -> Result<NonNull<u8>, Errno> {
    NonNull::new(result.cast()).filter(|_| result != libc::MAP_FAILED).ok_or_else(errno)
}

/// The kinds of `madvise` that change no contents.
#[derive(Clone, Copy)]
#[repr(i32)]
#[allow(dead_code, reason = "which advice is given depends on the features")]
pub enum Advice {
    DontFork = libc::MADV_DONTFORK,
    HugePage = libc::MADV_HUGEPAGE,
    NoHugePage = libc::MADV_NOHUGEPAGE,
    PopulateRead = libc::MADV_POPULATE_READ,
    PopulateWrite = libc::MADV_POPULATE_WRITE,
    WillNeed = libc::MADV_WILLNEED,
}

impl Advice {
    pub fn give(self, address: usize, len: usize) -> Result<(), Errno> {
        // SAFETY: the advice changes no contents.
        checked(unsafe { libc::madvise(pointer(address), len, self as c_int) }).map(drop)
    }
}

/// Anonymous pages, which cost nothing until they are touched.
pub struct Anonymous;

// SAFETY: a fresh private mapping is zeroed and page-aligned.
unsafe impl Memory for Anonymous {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        Pages::ZEROS.map(0, len).ok()
    }

    fn map_sparse(&self, len: usize) -> Option<NonNull<u8>> {
        if len < SPARSE_BYTES {
            return self.map(len);
        }
        let hint = fresh_address(len);
        let base = map_if_locked(hint, len).or_else(|| Pages::ZEROS.map(hint, len).ok())?;
        if len >= TABLE_BYTES {
            LAST_TABLE.store(base.addr().get(), Relaxed);
        }
        match Advice::NoHugePage.give(base.addr().get(), len) {
            // A kernel that has no huge pages says EINVAL.
            Ok(()) | Err(libc::EINVAL) => {}
            Err(errno) => log!(Warn, "a table may take huge pages: madvise gave errno {errno}"),
        }
        Some(base)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        // SAFETY: this method's contract makes the range one of our mappings, no longer used.
        unsafe { unmap(base.as_ptr().cast(), len) };
    }

    fn is_mapped(&self) -> bool {
        true
    }
}

/// For a runtime's tables, an address well below that of the last. The handles of signals and
/// queues are addresses in them, which would otherwise come back to life with the next runtime.
fn fresh_address(len: usize) -> usize {
    let below = LAST_TABLE.load(Relaxed).saturating_sub(len).saturating_sub(4 * TABLE_BYTES);
    if len >= TABLE_BYTES { below } else { 0 }
}

/// After `mlockall(MCL_FUTURE)` the kernel makes all of a new mapping resident. So this maps one
/// page and, if that is locked, grows it to `len` bytes that are locked as they are first touched.
fn map_if_locked(hint: usize, len: usize) -> Option<NonNull<u8>> {
    let page = Pages::ZEROS.map(hint, PAGE).ok()?.as_ptr().cast();
    // SAFETY: nothing else knows of the page, so it may move or go. The other calls change no contents.
    unsafe {
        // This call only fails, and only if the page is locked.
        if checked(libc::msync(page, PAGE, libc::MS_INVALIDATE)) == Err(libc::EBUSY)
            && libc::munlock(page, PAGE) == 0
            && let Ok(base) = mapped(libc::mremap(page, PAGE, len, libc::MREMAP_MAYMOVE))
        {
            if libc::syscall(libc::SYS_mlock2, base.as_ptr(), len, libc::MLOCK_ONFAULT) != 0 {
                log!(Warn, "{len} bytes stay unlocked (errno {}); raise RLIMIT_MEMLOCK", errno());
            }
            return Some(base);
        }
        unmap(page, PAGE);
    }
    None
}

/// Unmaps a range. That fails if it would split a mapping of a process that has all it may have;
/// the pages are then freed, and only the addresses are lost.
///
/// # Safety
/// The range is mapped, and nothing uses it any more.
pub(crate) unsafe fn unmap(start: *mut c_void, len: usize) {
    // SAFETY: nothing needs the range or its contents.
    unsafe {
        if libc::munmap(start, len) == 0 {
            return;
        }
        let cause = errno();
        match libc::madvise(start, len, libc::MADV_DONTNEED) {
            0 => log!(Warn, "cannot unmap {len} bytes (errno {cause}); raise vm.max_map_count"),
            _ => log!(Error, "cannot unmap or free {len} bytes at {start:p} (errno {cause})"),
        }
    }
}

/// The size of the kernel's pages, which may be a multiple of [`PAGE`].
pub(crate) fn page_size() -> usize {
    super::setting(libc::_SC_PAGESIZE)
}
