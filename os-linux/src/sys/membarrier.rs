//! A fence on every running thread of the process, paid for by the caller alone.

use super::{clock, futex};
use aqlite_core::{Deadline, log};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Far longer than a core keeps a store to itself, which is at most some microseconds.
const STORE_DRAIN_NS: u64 = 500_000;

/// Relaxed: it only keeps the warning from being repeated.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Returns whether the kernel offers it. Registering is for the life of the process.
pub fn register() -> bool {
    command(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// Makes visible all that other threads have stored so far. Call it only after [`register`] has
/// returned true. A seccomp filter that was installed since can still refuse the call; the caller
/// then waits until those stores have left their cores by themselves.
pub fn fence_all_threads() {
    if !command(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        wait_for_stores_to_drain();
    }
}

#[cold]
fn wait_for_stores_to_drain() {
    if !HAS_FAILED.swap(true, Relaxed) {
        log!(Warn, "membarrier is now refused, so going to sleep is slow; use symmetric fences");
    }
    let drained = clock::now() + STORE_DRAIN_NS;
    while clock::now() < drained {
        futex::sleep(Deadline(drained));
    }
}

fn command(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}
