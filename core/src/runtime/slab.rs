//! The core's slab, over tables in a [`Storage`].

use crate::Result;
use crate::host::{self, Item, SlotState, SlotValue};
use crate::runtime::memory::PageAligned;
use crate::runtime::os::PLATFORM;
use crate::runtime::storage::{Size, Storage, StorageRef, Zeroable};
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::slice::from_raw_parts;

type Page = PageAligned<u8>;

/// A counted reference into a slab, with its lifetime erased by [`keep`]. It lends the value only
/// for as long as it is borrowed itself, and does not keep the slab's part.
pub type Ref<T> = host::Ref<'static, T>;

/// Erases the lifetime of a reference that is to be stored.
///
/// # Safety
/// The slab does not move, and outlives the result. That holds for a slab in a part and a reference
/// in the same part, in a later one, or beside a counted handle.
#[inline(always)]
pub unsafe fn keep<T: Item>(reference: host::Ref<'_, T>) -> Ref<T> {
    // SAFETY: the two types differ only in how long the slab is known to last.
    unsafe { core::mem::transmute(reference) }
}

// SAFETY: it is made of integers, and zero is an unused slot.
unsafe impl Zeroable for SlotState {}

/// A slab with its tables. It dereferences to [`host::Slab`].
pub struct Slab<T: 'static> {
    slab: host::Slab<'static, T>,
    _storage: StorageRef,
}

impl<T: Item> Slab<T> {
    pub fn size(capacity: usize) -> Size {
        Size::array::<SlotState>(capacity) + Size::array::<SlotValue<T>>(capacity)
    }

    pub fn new(storage: &mut Storage, capacity: usize) -> Result<Self> {
        Self::with_values::<SlotValue<T>>(storage, capacity, capacity)
    }

    /// The room for [`Slab::in_pages`].
    pub fn size_in_pages(capacity: usize) -> Size {
        Size::array::<SlotState>(capacity) + Size::array::<Page>(Self::pages(capacity))
    }

    /// A slab whose values share no page with anything else.
    pub fn in_pages(storage: &mut Storage, capacity: usize) -> Result<Self> {
        Self::with_values::<Page>(storage, capacity, Self::pages(capacity))
    }

    fn pages(capacity: usize) -> usize {
        capacity.saturating_mul(size_of::<T>()).div_ceil(size_of::<Page>())
    }

    /// `units` of a `U` have room and alignment for `capacity` values.
    fn with_values<U>(storage: &mut Storage, capacity: usize, units: usize) -> Result<Self> {
        let (states, _) = storage.zeroed::<SlotState>(capacity)?.into_raw();
        let (values, _storage) = storage.zeroed::<MaybeUninit<U>>(units)?.into_raw();
        // SAFETY: the tables are fresh, and the reference to the storage keeps them.
        let slab = unsafe {
            let values = from_raw_parts(values.as_ptr().cast(), capacity);
            host::Slab::new(from_raw_parts(states.as_ptr(), capacity), values, PLATFORM)
        };
        Ok(Self { slab, _storage })
    }

    /// Applies the core slab's settings, such as [`host::Slab::with_limit`].
    pub fn with(self, set: impl for<'a> FnOnce(host::Slab<'a, T>) -> host::Slab<'a, T>) -> Self {
        Self { slab: set(self.slab), ..self }
    }
}

impl<T> Deref for Slab<T> {
    type Target = host::Slab<'static, T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.slab
    }
}
