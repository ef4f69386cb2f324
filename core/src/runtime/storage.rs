//! Tables that are cut from one mapping, which lasts until the last of them is dropped.
//!
//! Large zeroed tables are cut from the end, and all else from the start, so that what is written at
//! once shares a few pages.

use crate::atomic::{AtomicU32, AtomicU64, Ordering::*};
use crate::runtime::memory::{Mapping, Memory};
use crate::{Error, Result};
use core::cell::UnsafeCell;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::{Add, Deref, DerefMut, Range};
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;

/// Every piece starts on a cache line of its own.
const LINE_BYTES: usize = 64;
/// The most bytes of a zeroed table that is not large.
const SMALL_BYTES: usize = 256;

/// A type for which zeroed memory is a valid value, so that a table of it needs no writing.
///
/// # Safety
/// All bytes zero are a valid `Self`.
pub unsafe trait Zeroable {}

macro_rules! zeroable {
    ($($integer:ty),*) => {$(
        // SAFETY: it is an integer.
        unsafe impl Zeroable for $integer {}
    )*};
}
zeroable!(u8, u32, u64, usize, AtomicU32, AtomicU64, AtomicUsize);
// SAFETY: any bytes are valid.
unsafe impl<T> Zeroable for MaybeUninit<T> {}
// SAFETY: a cell has the layout of its contents.
unsafe impl<T: Zeroable> Zeroable for UnsafeCell<T> {}
// SAFETY: an array has nothing but its elements.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] {}

/// The bytes that pieces take in a [`Storage`], in whatever order they are cut. A sum that
/// overflows saturates, and the storage is then refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size(usize);

impl Size {
    /// The size of an [`Array`] of `len` elements.
    pub const fn array<T>(len: usize) -> Self {
        let bytes = size_of::<T>().saturating_mul(len).saturating_add(LINE_BYTES - 1);
        let padding = align_of::<T>().saturating_sub(LINE_BYTES);
        Self((bytes & !(LINE_BYTES - 1)).saturating_add(padding))
    }

    /// The bytes that a [`Storage`] of this size asks its source for.
    pub fn bytes(self) -> usize {
        (self + Self::array::<Header>(1)).0
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// The start of the mapping.
struct Header {
    references: AtomicUsize,
    mapping: ManuallyDrop<Mapping>,
}

/// Keeps a storage's mapping from going back to its source.
#[derive(PartialEq, Eq)]
pub struct StorageRef(NonNull<Header>);

// SAFETY: the count is atomic, and a `Mapping` may be dropped on any thread.
unsafe impl Send for StorageRef {}
// SAFETY: a shared reference reaches only the atomic count.
unsafe impl Sync for StorageRef {}

impl StorageRef {
    fn references(&self) -> &AtomicUsize {
        // SAFETY: this reference keeps the header mapped.
        unsafe { &(*self.0.as_ptr()).references }
    }
}

impl Clone for StorageRef {
    fn clone(&self) -> Self {
        // Relaxed: the caller's own reference keeps the mapping meanwhile.
        self.references().fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for StorageRef {
    fn drop(&mut self) {
        // AcqRel: every holder's use comes before the unmapping.
        if self.references().fetch_sub(1, AcqRel) == 1 {
            // SAFETY: this was the last reference. The mapping is moved out before it is dropped.
            drop(ManuallyDrop::into_inner(unsafe { self.0.read() }.mapping));
        }
    }
}

/// One zeroed mapping.
pub struct Storage {
    mapping: StorageRef,
    /// The offsets that have not been handed out.
    free: Range<usize>,
}

impl Storage {
    /// Room for pieces whose sizes add up to `size`.
    pub fn new(source: &'static dyn Memory, size: Size) -> Result<Self> {
        let len = size.bytes();
        let mapping = Mapping::sparse(source, len)?;
        let header = mapping.base().cast::<Header>();
        let (references, mapping) = (AtomicUsize::new(1), ManuallyDrop::new(mapping));
        // SAFETY: the mapping is fresh and aligned, and `len` includes the header.
        unsafe { header.write(Header { references, mapping }) };
        Ok(Self { mapping: StorageRef(header), free: Size::default().bytes()..len })
    }

    /// Whether the pieces that were cut add up to the size that was asked for.
    pub fn is_used_up(&self) -> bool {
        self.free.is_empty()
    }

    /// A table of zeroed elements. Its pages are not touched.
    pub fn zeroed<T: Zeroable>(&mut self, len: usize) -> Result<Array<T>> {
        self.array(len, Size::array::<T>(len).0 > SMALL_BYTES)
    }

    /// Room for values that are about to be written.
    pub fn uninit<T>(&mut self, len: usize) -> Result<Array<MaybeUninit<T>>> {
        self.array(len, false)
    }

    /// A table whose elements are made from their indices.
    pub fn filled<T>(&mut self, len: usize, mut make: impl FnMut(usize) -> T) -> Result<Array<T>> {
        let mut array = self.uninit(len)?;
        array.iter_mut().enumerate().for_each(|(index, place)| _ = place.write(make(index)));
        let (first, mapping) = array.into_raw();
        Ok(Array { elements: NonNull::slice_from_raw_parts(first.cast(), len), _mapping: mapping })
    }

    #[inline(always)]
    fn array<T: Zeroable>(&mut self, len: usize, is_large: bool) -> Result<Array<T>> {
        let first = self.cut(Size::array::<T>(len), align_of::<T>(), is_large)?.cast();
        let elements = NonNull::slice_from_raw_parts(first, len);
        Ok(Array { elements, _mapping: self.mapping.clone() })
    }

    fn cut(&mut self, Size(bytes): Size, alignment: usize, is_large: bool) -> Result<NonNull<u8>> {
        let Range { start, end } = self.free;
        let rest = (end - start).checked_sub(bytes).ok_or(Error::OutOfMemory)?;
        let offset = if is_large { start + rest } else { start };
        self.free = if is_large { start..offset } else { start + bytes..end };
        let base = self.mapping.0.cast::<u8>();
        // The size allows for the padding.
        let padding = (base.addr().get() + offset).wrapping_neg() & (alignment - 1);
        Ok(base.map_addr(|base| base.saturating_add(offset + padding)))
    }
}

/// A slice in a [`Storage`], owned as a `Box` would own it. Its elements are never dropped.
pub struct Array<T> {
    elements: NonNull<[T]>,
    _mapping: StorageRef,
}

// SAFETY: an array owns its elements.
unsafe impl<T: Send> Send for Array<T> {}
// SAFETY: a shared array gives only shared access to its elements.
unsafe impl<T: Sync> Sync for Array<T> {}

impl<T> Array<T> {
    /// The first element, and what keeps it mapped.
    pub fn into_raw(self) -> (NonNull<T>, StorageRef) {
        (self.elements.cast(), self._mapping)
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the elements are valid, this array's alone, and mapped while it lives.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Array<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the elements are valid and mapped, and the array is borrowed uniquely.
        unsafe { self.elements.as_mut() }
    }
}
