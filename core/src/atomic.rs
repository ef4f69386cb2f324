//! The atomic types that the whole crate uses.
//!
//! They are `core`'s own, with two exceptions. On a target without 64-bit atomics, a 64-bit write
//! takes a lock with [interrupts masked](InterruptMask). The loom models get checked stand-ins of
//! the same layout.

#[allow(unsafe_code)]
mod interrupts;
#[cfg(any(loom, not(target_has_atomic = "64")))]
pub mod locked;

pub use core::sync::atomic::Ordering;
pub use interrupts::InterruptMask;

#[cfg(loom)]
pub use aqlite_loom_atomics::*;
#[cfg(not(loom))]
pub use native::*;

/// `core::hint::cold_path`, whose hint is lost in a build for size.
/// For aqlite's own crates; it is outside the compatibility promise.
#[doc(hidden)]
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// Starts taking the cache line at `address`, which need not be valid, for a write that is to come.
/// For aqlite's own crates; it is outside the compatibility promise.
#[doc(hidden)]
#[allow(unsafe_code, unused_variables)]
#[inline(always)]
pub fn prefetch_for_write(address: usize) {
    // SAFETY: a prefetch changes no state, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
    };
    // SAFETY: a prefetch changes no state, and never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
    };
}

#[cfg(not(loom))]
mod native {
    #[cfg(not(target_has_atomic = "64"))]
    pub use super::locked::{AtomicI64, AtomicU64};
    pub use core::hint::spin_loop;
    #[cfg(target_has_atomic = "64")]
    pub use core::sync::atomic::{AtomicI64, AtomicU64};
    pub use core::sync::atomic::{AtomicPtr, AtomicU32, compiler_fence, fence};

    /// Marks a plain read of shared memory, which the loom models check for races.
    #[inline(always)]
    pub(crate) fn note_read<T>(_place: *const T) {}

    /// Marks a plain write to shared memory, which the loom models check for races.
    #[inline(always)]
    pub(crate) fn note_write<T>(_place: *const T) {}
}
