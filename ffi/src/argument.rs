//! Pointers from C.
//!
//! Only a C caller makes these values, and it thereby promises what the call's documentation asks:
//! a pointer is null, which is an error here, or good for what the call does with it. That is why
//! their methods are safe.

use crate::status::{Failure, HSA_STATUS_ERROR_INVALID_ARGUMENT, hsa_status_t, valid};
use core::ffi::{CStr, c_char, c_void};
use core::ptr::NonNull;

/// Refuses a null callback.
pub fn non_null<T>(argument: Option<T>) -> Result<T, Failure> {
    argument.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)
}

/// The pointer that C gives with a callback, and expects back on any thread.
#[derive(Clone, Copy)]
pub struct Data(pub *mut c_void);

// SAFETY: Rust never follows the pointer.
unsafe impl Send for Data {}
// SAFETY: as above.
unsafe impl Sync for Data {}

impl Data {
    /// A closure that calls this captures the wrapper, and not just its field.
    pub fn get(self) -> *mut c_void {
        self.0
    }
}

/// `const T *`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

/// For a pointer inside a structure that C has passed.
impl<T> From<*const T> for In<T> {
    fn from(pointer: *const T) -> Self {
        Self(pointer)
    }
}

impl<T> In<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn address(&self) -> *const T {
        self.0
    }

    pub fn get(&self) -> Result<&T, Failure> {
        // SAFETY: see the module's comment.
        non_null(unsafe { self.0.as_ref() })
    }

    /// The array whose length C passed beside it. An empty one may be null.
    pub fn slice(&self, length: usize) -> Result<&[T], Failure> {
        if length == 0 {
            return Ok(&[]);
        }
        valid(!self.is_null())?;
        // SAFETY: see the module's comment.
        Ok(unsafe { core::slice::from_raw_parts(self.0, length) })
    }
}

impl In<c_void> {
    /// The bytes whose number C passed beside it. There must be some.
    pub fn bytes(&self, size: usize) -> Result<&[u8], Failure> {
        valid(!self.is_null() && size > 0 && size <= isize::MAX as usize)?;
        // SAFETY: see the module's comment.
        Ok(unsafe { core::slice::from_raw_parts(self.0.cast(), size) })
    }
}

impl In<c_char> {
    /// A string's bytes, without the terminator.
    pub fn text(&self) -> Result<&[u8], Failure> {
        valid(!self.is_null())?;
        // SAFETY: see the module's comment.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

/// `T *`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub const UNWANTED: Self = Self(core::ptr::null_mut());

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Refuses null. Call it before making anything that a failed [`Out::set`] would leak.
    pub fn check(&self) -> hsa_status_t {
        valid(!self.is_null())
    }

    pub fn set(&self, value: T) -> hsa_status_t {
        self.check()?;
        // SAFETY: see the module's comment.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// For a result that the caller may decline by passing null.
    pub fn set_if_wanted(&self, value: T) {
        _ = self.set(value);
    }

    /// Writes an array, for whose length C has made room.
    pub fn set_all(&self, values: impl IntoIterator<Item = T>) -> hsa_status_t {
        self.check()?;
        for (index, value) in values.into_iter().enumerate() {
            // SAFETY: see the module's comment.
            unsafe { self.0.add(index).write(value) };
        }
        Ok(())
    }

    /// For an input that AMD's prototype does not declare `const`.
    pub fn input(&self) -> In<T> {
        In(self.0)
    }

    pub fn pointer(&self) -> Result<NonNull<T>, Failure> {
        non_null(NonNull::new(self.0))
    }
}

/// The `void *` into which a query writes; the attribute asked for decides the type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Info(*mut c_void);

impl Info {
    pub fn check(self) -> hsa_status_t {
        valid(!self.0.is_null())
    }

    pub fn set<T>(self, value: T) -> hsa_status_t {
        self.check()?;
        // SAFETY: see the module's comment.
        unsafe { self.0.cast::<T>().write_unaligned(value) };
        Ok(())
    }

    /// For an answer that is an array.
    pub fn array<T>(self) -> Out<T> {
        Out(self.0.cast())
    }

    /// Writes exactly `length` bytes: as much of `bytes` as fits, then zeros.
    pub fn set_bytes(self, bytes: &[u8], length: usize) -> hsa_status_t {
        let padded = bytes.iter().copied().chain(core::iter::repeat(0));
        Out(self.0.cast::<u8>()).set_all(padded.take(length))
    }
}

/// HSA's iteration: it ends at the first status other than success, which is its result.
pub fn visit<T>(
    mut items: impl Iterator<Item = T>,
    callback: Option<unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t>,
    data: *mut c_void,
) -> hsa_status_t {
    let callback = non_null(callback)?;
    // SAFETY: see the module's comment.
    items.try_for_each(|item| unsafe { callback(item, data) })
}
