//! Anonymous mappings, where the runtime's memory comes from by default.

use aqlite_core::log;
use aqlite_core::runtime::{Memory, PAGE};
use core::ffi::{c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Below this size a sparse mapping is not worth more system calls than any other.
const SPARSE_BYTES: usize = 256 << 10;

/// From this size on a sparse mapping is taken for a runtime's tables.
const TABLE_BYTES: usize = 16 << 20;
/// Where the last such mapping was. Relaxed: it is only a hint.
static LAST_TABLE: AtomicUsize = AtomicUsize::new(0);

/// Anonymous pages, which cost nothing until they are touched.
pub struct Anonymous;

// SAFETY: a fresh private mapping is zeroed and page-aligned.
unsafe impl Memory for Anonymous {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        map_near(0, len)
    }

    /// After `mlockall(MCL_FUTURE)` the kernel makes all of a new mapping resident, so the first
    /// page is mapped alone, to see whether it is locked.
    fn map_sparse(&self, len: usize) -> Option<NonNull<u8>> {
        if len < SPARSE_BYTES {
            return self.map(len);
        }
        let hint = fresh_address(len);
        let page = map_near(hint, PAGE)?.as_ptr().cast();
        // SAFETY: the page is ours, and this call only fails, with EBUSY, if it is locked.
        let is_locked =
            unsafe { libc::msync(page, PAGE, libc::MS_INVALIDATE) } != 0 && errno() == libc::EBUSY;
        // SAFETY: nothing else knows of the page.
        let grown = is_locked.then(|| unsafe { grow_locked(page, len) }).flatten();
        let base = grown.or_else(|| {
            // SAFETY: the page is still where it was, and is not used again.
            unsafe { unmap(page, PAGE) };
            map_near(hint, len)
        })?;
        if len >= TABLE_BYTES {
            LAST_TABLE.store(base.addr().get(), Relaxed);
        }
        // SAFETY: the range is ours, and this advice changes no contents.
        let advised = unsafe { libc::madvise(base.as_ptr().cast(), len, libc::MADV_NOHUGEPAGE) };
        // A kernel that has no huge pages says EINVAL.
        if advised != 0 && errno() != libc::EINVAL {
            log!(Warn, "a table may take huge pages: madvise gave errno {}", errno());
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

/// The kernel takes `hint` if it is not 0 and the range is unused, and otherwise chooses.
fn map_near(hint: usize, len: usize) -> Option<NonNull<u8>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: without MAP_FIXED the kernel replaces nothing.
    mapped(unsafe { libc::mmap(ptr::without_provenance_mut(hint), len, access, flags, -1, 0) })
}

/// For a runtime's tables, an address well below that of the last. The handles of signals and
/// queues are addresses in them, which would otherwise come back to life with the next runtime.
fn fresh_address(len: usize) -> usize {
    let below = LAST_TABLE.load(Relaxed).saturating_sub(len).saturating_sub(4 * TABLE_BYTES);
    if len >= TABLE_BYTES { below } else { 0 }
}

fn mapped(result: *mut c_void) -> Option<NonNull<u8>> {
    NonNull::new(result.cast()).filter(|_| result != libc::MAP_FAILED)
}

/// Grows a locked page to `len` bytes, of which each page is locked when it is first touched.
///
/// # Safety
/// The page is an anonymous mapping that nothing refers to, since it may move.
unsafe fn grow_locked(page: *mut c_void, len: usize) -> Option<NonNull<u8>> {
    // SAFETY: the page may move, and the other two calls change no contents.
    unsafe {
        if libc::munlock(page, PAGE) != 0 {
            return None;
        }
        let base = mapped(libc::mremap(page, PAGE, len, libc::MREMAP_MAYMOVE))?;
        if libc::syscall(libc::SYS_mlock2, base.as_ptr(), len, libc::MLOCK_ONFAULT) != 0 {
            log!(Warn, "{len} bytes stay unlocked (errno {}); raise RLIMIT_MEMLOCK", errno());
        }
        Some(base)
    }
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
    super::host::setting(libc::_SC_PAGESIZE)
}

/// Why the calling thread's last system call failed.
pub(crate) fn errno() -> c_int {
    // SAFETY: the location is the thread's own, and always valid.
    unsafe { *libc::__errno_location() }
}
