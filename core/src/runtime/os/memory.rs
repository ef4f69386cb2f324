//! Where the runtime's memory comes from.

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// The unit in which a [`Memory`] gives: 4,096 bytes, or the 256 that a ring is aligned to on a
/// target that has neither an OS nor GPUs.
pub const PAGE: usize = align_of::<PageAligned<()>>();

/// A value that starts a [`PAGE`], and shares its pages with nothing.
#[cfg_attr(all(target_os = "none", not(feature = "kfd")), repr(C, align(256)))]
#[cfg_attr(any(not(target_os = "none"), feature = "kfd"), repr(C, align(4096)))]
pub(crate) struct PageAligned<T>(pub T);

impl<T> Deref for PageAligned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for PageAligned<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// A source of memory for the runtime's tables, rings and allocations. It is asked when something
/// is created, and never on the way of a packet.
///
/// # Safety
/// `map` and `map_sparse` return memory that is zeroed, aligned to [`PAGE`], readable and writable
/// by every thread, and used for nothing else until it is given to `unmap`. No method unwinds.
pub unsafe trait Memory: Sync {
    /// Returns `len` bytes, or `None`. `len` is a multiple of [`PAGE`].
    fn map(&self, len: usize) -> Option<NonNull<u8>>;

    /// The same for memory of which little may ever be touched, such as a table or a stack.
    fn map_sparse(&self, len: usize) -> Option<NonNull<u8>> {
        self.map(len)
    }

    /// Takes back what `map` or `map_sparse` returned.
    ///
    /// # Safety
    /// `base` and `len` are those of one such call, and the memory is no longer used.
    unsafe fn unmap(&self, base: NonNull<u8>, len: usize);

    /// Whether each result is an anonymous mapping of the OS's. The runtime may then replace its
    /// pages and advise the OS on them, and it cuts small allocations from larger mappings.
    fn is_mapped(&self) -> bool {
        false
    }
}
