//! Tells the host why the kernel has ended, so that it can fail the packets that are left.

use aqlite_core::Error;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, fence};

/// The host's word. It is a static for the panic handler's sake. Each thread stores it for itself.
static WORD: AtomicPtr<AtomicU32> = AtomicPtr::new(core::ptr::null_mut());

/// # Safety
/// Every thread calls it first, with a word that is valid until the kernel ends.
pub unsafe fn report_to(word: *const AtomicU32) {
    WORD.store(word.cast_mut(), Relaxed);
}

pub fn report(cause: Error) {
    // SAFETY: the promise made to `report_to`. Release: pairs with the host's `inherit`.
    unsafe { (*WORD.load(Relaxed)).store(u32::from(cause.code()), Release) };
}

/// Ends all threads at once. The host's CUDA context is of no more use afterwards.
#[inline(always)]
pub fn trap(cause: Error) -> ! {
    report(cause);
    // The store must reach the host before the trap discards what is in flight.
    fence(SeqCst);
    // SAFETY: it does not return.
    unsafe { core::arch::nvptx::trap() }
}
