//! Padding against false sharing.

use core::ops::Deref;

/// Keeps a value off its neighbours' cache lines, which cores fetch in pairs. On a 32-bit machine
/// with no OS, memory counts for more, and it pads nothing.
#[cfg_attr(not(target_os = "none"), repr(align(128)))]
#[cfg_attr(all(target_os = "none", target_pointer_width = "64"), repr(align(64)))]
pub struct CacheLine<T>(pub T);

impl<T> Deref for CacheLine<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
