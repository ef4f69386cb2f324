//! Sleeping on a word of memory.

use super::clock;
use aqlite_core::Deadline;
use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::AtomicU32;

/// Who may use a word. Its sleepers and wakers must agree.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Futex {
    /// Only this process.
    Private = libc::FUTEX_PRIVATE_FLAG,
    /// Every process that maps it.
    Shared = 0,
}

impl Futex {
    /// Sleeps if `word` holds `expected`. It may return early.
    pub fn wait(self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        let time = clock::timespec(deadline.0);
        // The bitset form is the one that takes an absolute monotonic time.
        let operation = libc::FUTEX_WAIT_BITSET;
        self.call(word, operation, expected, (deadline != Deadline::NEVER).then_some(&time));
    }

    /// Wakes all that sleep on `word`.
    pub fn wake(self, word: &AtomicU32) {
        self.call(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
    }

    #[inline]
    fn call(self, word: &AtomicU32, operation: c_int, value: u32, time: Option<&libc::timespec>) {
        let (operation, any) = (operation | self as c_int, libc::FUTEX_BITSET_MATCH_ANY);
        let time = time.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: for a wait or a wake, the kernel only reads the word and the time.
        unsafe {
            libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, time, 0usize, any)
        };
    }
}

/// Sleeps until `deadline`, or less.
pub fn sleep(deadline: Deadline) {
    Futex::Private.wait(&AtomicU32::new(0), 0, deadline);
}
