//! Sleeping on a word of this process's memory.

use super::clock;
use aqlite_core::Deadline;
use core::ptr;
use core::sync::atomic::AtomicU32;

/// Sleeps if `word` holds `expected`. It may return early.
pub fn wait(word: &AtomicU32, expected: u32, deadline: Deadline) {
    let time = clock::timespec(deadline.0);
    let time: *const libc::timespec = if deadline == Deadline::NEVER { ptr::null() } else { &time };
    // The bitset form is the one that takes an absolute monotonic time.
    let operation = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only reads the word and the time.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            operation,
            expected,
            time,
            ptr::null::<u32>(),
            libc::FUTEX_BITSET_MATCH_ANY,
        )
    };
}

/// Wakes all that sleep on `word`.
pub fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG,
            i32::MAX,
        )
    };
}
