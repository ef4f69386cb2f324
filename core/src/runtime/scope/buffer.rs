//! Memory that the runtime owns, for work that outlives a scope.

use crate::runtime::memory::{Mapping, Memory, PAGE};
use crate::{Error, Result};
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use zerocopy::FromZeros;

/// A page-aligned array of plain values, from the runtime's [`Memory`](crate::runtime::Memory).
pub struct Buffer<T> {
    /// A buffer without memory is empty.
    pub(super) memory: Option<Mapping>,
    len: usize,
    item: PhantomData<T>,
}

impl<T> Buffer<T> {
    pub(crate) fn new(memory: &'static dyn Memory, len: usize) -> Result<Self>
    where
        T: FromZeros,
    {
        const { assert!(align_of::<T>() <= PAGE) };
        let bytes = len.checked_mul(size_of::<T>()).ok_or(Error::OutOfMemory)?;
        Ok(Buffer { memory: Some(Mapping::new(memory, bytes)?), len, item: PhantomData })
    }

    pub(super) fn empty() -> Self {
        Self { memory: None, len: 0, item: PhantomData }
    }

    pub(super) fn items(&self) -> NonNull<[T]> {
        match &self.memory {
            Some(memory) => NonNull::slice_from_raw_parts(memory.base().cast(), self.len),
            None => NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
        }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `len` valid items, and a task that uses it owns the buffer.
        unsafe { self.items().as_ref() }
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the mapping holds `len` valid items, and the buffer is borrowed uniquely.
        unsafe { self.items().as_mut() }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).finish_non_exhaustive()
    }
}
