//! The atomic types that the whole crate uses.
//!
//! They are `core`'s own, except that a target without 64-bit atomics gets `portable-atomic`'s
//! (which are not lock-free) and the loom models get checked stand-ins of the same layout.

pub use core::sync::atomic::Ordering;

#[cfg(loom)]
pub use aqlite_loom_atomics::*;
#[cfg(not(loom))]
pub use native::*;

#[cfg(not(loom))]
mod native {
    pub use core::hint::spin_loop;
    #[cfg(target_has_atomic = "64")]
    pub use core::sync::atomic::{AtomicI64, AtomicU64};
    pub use core::sync::atomic::{AtomicPtr, AtomicU32, compiler_fence, fence};
    #[cfg(not(target_has_atomic = "64"))]
    pub use portable_atomic::{AtomicI64, AtomicU64};

    /// Marks a plain read of shared memory, which the loom models check for races.
    #[inline(always)]
    pub(crate) fn note_read<T>(_place: *const T) {}

    /// Marks a plain write to shared memory, which the loom models check for races.
    #[inline(always)]
    pub(crate) fn note_write<T>(_place: *const T) {}
}
