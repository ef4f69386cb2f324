//! Pointers from C.
//!
//! Only a C caller makes these values, and it thereby promises what the call's documentation asks:
//! a pointer is null, which is an error here, or good for what the call does with it. That is why
//! their methods are safe.

use crate::failure::{Cause, Failure, blame, valid};
use crate::status::{CStatus, HSA_STATUS_ERROR_INVALID_ARGUMENT, hsa_status_t};
use core::ffi::{CStr, c_char, c_void};
use core::ptr::NonNull;

const NULL: Failure = Failure::new(HSA_STATUS_ERROR_INVALID_ARGUMENT.code(), Cause::NULL);

/// Refuses a null pointer or callback.
pub fn non_null<T>(argument: Option<T>) -> Result<T, Failure> {
    argument.ok_or(NULL)
}

/// Refuses a number that did not convert, such as an unknown enumerator.
pub fn known<T>(converted: Option<T>) -> Result<T, Failure> {
    converted.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT)
}

/// Refuses a null pointer.
#[inline(always)]
pub fn present<T>(pointer: *const T) -> hsa_status_t {
    if pointer.is_null() { Err(NULL) } else { Ok(()) }
}

/// The pointer that C gives with a callback, and expects back on any thread.
#[derive(Clone, Copy)]
pub struct Data(pub *mut c_void);

// SAFETY: Rust never follows the pointer.
unsafe impl Send for Data {}
// SAFETY: sharing it shares only the address.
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
        // SAFETY: C passes null, or a `T` that lasts for the call.
        non_null(unsafe { self.0.as_ref() })
    }

    /// The array whose length C passed beside it. An empty one may be null.
    pub fn slice(&self, length: usize) -> Result<&[T], Failure> {
        if length == 0 {
            return Ok(&[]);
        }
        present(self.0)?;
        // SAFETY: the pointer is not null, and C passes `length` elements.
        Ok(unsafe { core::slice::from_raw_parts(self.0, length) })
    }
}

impl In<c_void> {
    /// The bytes whose number C passed beside it. There must be some.
    pub fn bytes(&self, size: usize) -> Result<&[u8], Failure> {
        present(self.0)?;
        valid((1..=isize::MAX as usize).contains(&size))
            .map_err(|failure| failure.about(c"size"))?;
        // SAFETY: the pointer is not null, and C passes `size` bytes.
        Ok(unsafe { core::slice::from_raw_parts(self.0.cast(), size) })
    }
}

impl In<c_char> {
    /// A string's bytes, without the terminator.
    pub fn text(&self) -> Result<&[u8], Failure> {
        present(self.0)?;
        // SAFETY: the pointer is not null, and C ends its strings with a zero byte.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }
}

/// `T *`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub const UNWANTED: Self = Self(core::ptr::null_mut());

    /// For one call that makes another. It is used while `place` lasts.
    pub fn to(place: &mut T) -> Self {
        Self(place)
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Refuses null. Call it before making anything that a failed [`Out::set`] would leak.
    pub fn check(&self) -> hsa_status_t {
        present(self.0)
    }

    pub fn set(&self, value: T) -> hsa_status_t {
        self.check()?;
        // SAFETY: the pointer is not null, and C passes room for a `T`.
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
            // SAFETY: the pointer is not null, and C passes room for the whole array.
            unsafe { self.0.add(index).write(value) };
        }
        Ok(())
    }

    /// An element of the array for which C has made room. Null stays null.
    pub fn offset(&self, index: usize) -> Self {
        Self(if self.is_null() { self.0 } else { self.0.wrapping_add(index) })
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
        blame(present(self.0), c"value")
    }

    pub fn set<T>(self, value: T) -> hsa_status_t {
        self.check()?;
        // SAFETY: the pointer is not null, and C passes room for the attribute's type.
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
        self.check()?;
        self.array().set_all(padded.take(length))
    }
}

/// HSA's iteration: it ends at the first status other than success, which is its result.
pub fn visit<T>(
    mut items: impl Iterator<Item = T>,
    callback: Option<unsafe extern "C" fn(T, *mut c_void) -> CStatus>,
    data: *mut c_void,
) -> hsa_status_t {
    let callback = blame(non_null(callback), c"callback")?;
    // SAFETY: C gave this function for this data.
    Ok(items.try_for_each(|item| unsafe { callback(item, data) })?)
}
