//! A growable array in the runtime's mappings, for tables whose size is not known at the start.

use super::{Mapping, Memory, PAGE};
use crate::{Error, Result};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

/// Takes no memory while empty, and doubles as it fills.
pub(crate) struct GrowableArray<T> {
    bytes: Bytes,
    len: usize,
    elements: PhantomData<T>,
}

/// The part that does not depend on the element type.
struct Bytes {
    source: &'static dyn Memory,
    mapping: Option<Mapping>,
}

impl Bytes {
    /// Makes room for `wanted` bytes, keeping the first `used`.
    fn reserve(&mut self, used: usize, wanted: Option<usize>) -> Result<()> {
        let wanted = wanted.ok_or(Error::OutOfMemory)?;
        let capacity = self.mapping.as_ref().map_or(0, Mapping::len);
        if wanted <= capacity {
            return Ok(());
        }
        let larger = Mapping::new(self.source, wanted.max(2 * capacity))?;
        if let Some(old) = &self.mapping {
            // SAFETY: the mappings are distinct, and each has at least `used` bytes.
            unsafe { old.base().copy_to_nonoverlapping(larger.base(), used) };
        }
        self.mapping = Some(larger);
        Ok(())
    }
}

impl<T> GrowableArray<T> {
    pub const fn new(source: &'static dyn Memory) -> Self {
        const { assert!(align_of::<T>() <= PAGE) };
        Self { bytes: Bytes { source, mapping: None }, len: 0, elements: PhantomData }
    }

    pub fn source(&self) -> &'static dyn Memory {
        self.bytes.source
    }

    fn base(&self) -> *mut T {
        let mapping = self.bytes.mapping.as_ref();
        mapping.map_or(NonNull::dangling(), |it| it.base().cast()).as_ptr()
    }

    /// After this, adding `more` elements cannot fail.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let wanted = self.len.checked_add(more).and_then(|len| len.checked_mul(size_of::<T>()));
        self.bytes.reserve(self.len * size_of::<T>(), wanted)
    }

    pub fn push(&mut self, element: T) -> Result<()> {
        self.reserve(1)?;
        // SAFETY: there is room, and the place holds nothing yet.
        unsafe { self.base().add(self.len).write(element) };
        self.len += 1;
        Ok(())
    }

    pub fn truncate(&mut self, len: usize) {
        if let Some(tail) = self.get_mut(len..).map(ptr::from_mut) {
            self.len = len;
            // SAFETY: these elements are initialised, and the array no longer has them.
            unsafe { tail.drop_in_place() };
        }
    }
}

#[cfg(feature = "code-object")]
impl<T: zerocopy::FromZeros> GrowableArray<T> {
    /// `len` zeros.
    pub fn zeroed(source: &'static dyn Memory, len: usize) -> Result<Self> {
        let mut array = Self::new(source);
        array.reserve(len)?;
        // A fresh mapping is zeroed, and zero is a valid `T`.
        array.len = len;
        Ok(array)
    }

    /// `len` zeros, of which few may ever be touched.
    pub fn sparse(source: &'static dyn Memory, len: usize) -> Result<Self> {
        let mapping = Some(Mapping::sparse(source, len.saturating_mul(size_of::<T>()))?);
        Ok(Self { bytes: Bytes { source, mapping }, len, elements: PhantomData })
    }
}

impl<T: Copy> GrowableArray<T> {
    pub fn extend(&mut self, more: &[T]) -> Result<()> {
        self.reserve(more.len())?;
        // SAFETY: there is room, and `more` cannot borrow from the array.
        unsafe { self.base().add(self.len).copy_from_nonoverlapping(more.as_ptr(), more.len()) };
        self.len += more.len();
        Ok(())
    }
}

impl core::fmt::Write for GrowableArray<u8> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.extend(text.as_bytes()).map_err(|_| core::fmt::Error)
    }
}

impl<T> Deref for GrowableArray<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` elements are initialised.
        unsafe { core::slice::from_raw_parts(self.base(), self.len) }
    }
}

impl<T> DerefMut for GrowableArray<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` elements are initialised, and the array is borrowed uniquely.
        unsafe { core::slice::from_raw_parts_mut(self.base(), self.len) }
    }
}

impl<T> Drop for GrowableArray<T> {
    fn drop(&mut self) {
        self.truncate(0);
    }
}
