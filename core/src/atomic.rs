//! The atomic types that the whole crate uses.
//!
//! They are `core`'s own, except that a target without 64-bit atomics gets `portable-atomic`'s
//! (which are not lock-free) and the loom models get checked stand-ins of the same layout.

pub use core::sync::atomic::Ordering;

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
    // SAFETY: as above.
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

/// `portable-atomic`'s types with every ordering fixed at `SeqCst`. Under a lock that costs little,
/// and it lets the compiler drop their panics on a wrong ordering.
#[cfg(not(target_has_atomic = "64"))]
#[allow(missing_docs, reason = "the methods are those of `core`'s atomics")]
mod locked {
    use super::Ordering::{self, SeqCst};

    macro_rules! locked {
        ($name:ident, $value:ty, $($update:ident)*) => {
            #[derive(Debug, Default)]
            #[repr(transparent)]
            pub struct $name(portable_atomic::$name);

            impl $name {
                pub const fn new(value: $value) -> Self {
                    Self(portable_atomic::$name::new(value))
                }

                pub fn load(&self, _: Ordering) -> $value {
                    self.0.load(SeqCst)
                }

                pub fn store(&self, value: $value, _: Ordering) {
                    self.0.store(value, SeqCst);
                }

                pub fn compare_exchange(
                    &self,
                    old: $value,
                    new: $value,
                    _: Ordering,
                    _: Ordering,
                ) -> Result<$value, $value> {
                    self.0.compare_exchange(old, new, SeqCst, SeqCst)
                }

                pub fn compare_exchange_weak(
                    &self,
                    old: $value,
                    new: $value,
                    success: Ordering,
                    failure: Ordering,
                ) -> Result<$value, $value> {
                    self.compare_exchange(old, new, success, failure)
                }

                $(pub fn $update(&self, operand: $value, _: Ordering) -> $value {
                    self.0.$update(operand, SeqCst)
                })*
            }

            impl core::ops::Deref for $name {
                type Target = portable_atomic::$name;

                fn deref(&self) -> &Self::Target {
                    &self.0
                }
            }
        };
    }

    locked!(AtomicI64, i64, swap fetch_add fetch_sub fetch_and fetch_or fetch_xor);
    locked!(AtomicU64, u64, swap fetch_add fetch_sub fetch_and fetch_or fetch_xor);
}
