//! Arguments from C, and the checks that refuse them.
//!
//! Only a C caller makes these values, and it thereby promises what the call's documentation asks:
//! a pointer is null, which is an error here, or good for what the call does with it. That is why
//! their methods are safe.

use crate::failure::{Cause, Failure, blame, hsa_status_t, require};
use crate::status::HSA_STATUS_ERROR_INVALID_ARGUMENT;
use core::ffi::{CStr, c_char, c_void};
use core::marker::PhantomData;
use core::ptr::NonNull;

const NULL: Failure = Failure::new(HSA_STATUS_ERROR_INVALID_ARGUMENT.code(), Cause::NULL);
pub const UNKNOWN_ATTRIBUTE: Failure = invalid(c"attribute: unknown");

/// An invalid argument, and [why](Failure::because).
#[inline(always)]
pub const fn invalid(cause: &'static CStr) -> Failure {
    HSA_STATUS_ERROR_INVALID_ARGUMENT.because(cause)
}

/// Refuses an argument unless `condition` holds, and says why.
#[inline(always)]
pub fn ensure(condition: bool, cause: &'static CStr) -> hsa_status_t {
    require(condition, invalid(cause))
}

/// Refuses an argument as out of range unless `condition` holds.
#[inline(always)]
pub fn valid(condition: bool) -> hsa_status_t {
    require(condition, HSA_STATUS_ERROR_INVALID_ARGUMENT)
}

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
    require(!pointer.is_null(), NULL)
}

/// For a field whose zero asks for the default.
pub fn set_unless_zero<T: Default + PartialEq>(setting: &mut T, given: T) {
    if given != T::default() {
        *setting = given;
    }
}

/// A handle for a call that returns no status, and so cannot refuse it: C promises that it is live.
#[repr(transparent)]
pub struct Live<T>(T);

impl<T: Copy> Live<T> {
    #[inline(always)]
    pub fn handle(&self) -> T {
        self.0
    }
}

/// The pointer that C gives with a callback, and expects back on any thread.
#[derive(Clone, Copy)]
#[repr(transparent)]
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

/// A function of C's, which may be null, with its `void *` data. `S` is its signature without the
/// data, which it takes last. A raw pointer in `S` is a handle; memory is passed by reference.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Callback<S>(Option<unsafe extern "C" fn()>, Data, PhantomData<S>);

impl<S> Callback<S> {
    /// # Safety
    /// Any thread may call `function` with the arguments of `S` and then `data`.
    pub const unsafe fn new(function: Option<unsafe extern "C" fn()>, data: *mut c_void) -> Self {
        Self(function, Data(data), PhantomData)
    }

    /// Where the function's code is.
    pub fn address(&self) -> Result<*const c_void, Failure> {
        Ok(non_null(self.0)? as *const c_void)
    }
}

/// Gives the callbacks of each shape of signature a method that makes a closure of them.
macro_rules! closures {
    ($($method:ident<$($generic:ident),*>($($argument:ident: $type:ty),*);)*) => {$(
        impl<$($generic,)* R> Callback<fn($($type),*) -> R> {
            #[allow(dead_code, reason = "which shapes are used depends on the features")]
            pub fn $method(self) -> Result<impl Fn($($type),*) -> R + Copy, Failure> {
                let (function, data) = (non_null(self.0)?, self.1);
                // SAFETY: the function has this type, and was given for this data.
                Ok(move |$($argument: $type),*| unsafe {
                    let function: unsafe extern "C" fn($($type,)* *mut c_void) -> R =
                        core::mem::transmute(function);
                    function($($argument,)* data.get())
                })
            }
        }
    )*};
}

closures! {
    get<>();
    get<A>(a: A);
    get<A, B>(a: A, b: B);
    get<A, B, C>(a: A, b: B, c: C);
    get<A, B, C, D>(a: A, b: B, c: C, d: D);
    get_by_reference<A>(a: &A);
}

impl<T> Callback<fn(T) -> crate::failure::CStatus> {
    /// HSA's iteration: it ends at the first status other than success, which is its result.
    pub fn visit(self, items: impl IntoIterator<Item = T>) -> hsa_status_t {
        Ok(items.into_iter().try_for_each(self.get()?)?)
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
        blame(valid((1..=isize::MAX as usize).contains(&size)), c"size")?;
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

/// `uint32_t num_name, const T *name`.
#[derive(Clone, Copy)]
pub struct List<T>(u32, In<T>);

impl<T> List<T> {
    /// # Safety
    /// `first` is null or has `length` elements.
    pub unsafe fn new(length: u32, first: In<T>) -> Self {
        Self(length, first)
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn get(&self) -> Result<&[T], Failure> {
        self.1.slice(self.0 as usize)
    }
}

/// `T *` to a value that C has initialised. It reads as an [`In`].
#[repr(transparent)]
pub struct InOut<T>(In<T>);

impl<T> core::ops::Deref for InOut<T> {
    type Target = In<T>;

    fn deref(&self) -> &In<T> {
        &self.0
    }
}

impl<T> InOut<T> {
    /// For a call that has the value alone.
    pub fn get_mut(&mut self) -> Result<&mut T, Failure> {
        // SAFETY: C passes null, or a `T` that nothing else uses during the call.
        non_null(unsafe { self.address().cast_mut().as_mut() })
    }

    /// The same for an array that is not empty, whose length C passed beside it.
    pub fn slice_mut(&mut self, length: usize) -> Result<&mut [T], Failure> {
        present(self.address())?;
        // SAFETY: the pointer is not null, and C leaves its `length` elements to the call.
        Ok(unsafe { core::slice::from_raw_parts_mut(self.address().cast_mut(), length) })
    }
}

/// `T *` to room for a result.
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
        (0..).zip(values).try_for_each(|(index, value)| self.offset(index).set(value))
    }

    /// An element of the array for which C has made room. Null stays null.
    pub fn offset(&self, index: usize) -> Self {
        Self(if self.is_null() { self.0 } else { self.0.wrapping_add(index) })
    }

    pub fn pointer(&self) -> Result<NonNull<T>, Failure> {
        non_null(NonNull::new(self.0))
    }

    /// The same, for storage that C may have misaligned.
    #[cfg(not(feature = "linux"))]
    pub fn aligned(&self) -> Result<*mut T, Failure> {
        self.check().and(valid(self.0.is_aligned())).map(|()| self.0)
    }
}

/// The `void *` into which a query writes; the attribute asked for decides the type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Info(*mut c_void);

impl Info {
    pub const NULL: Self = Self(core::ptr::null_mut());

    pub fn check(self) -> hsa_status_t {
        blame(present(self.0), c"value")
    }

    pub fn set<T>(self, value: T) -> hsa_status_t {
        self.check()?;
        // SAFETY: the pointer is not null, and C passes room for the attribute's type.
        unsafe { self.0.cast::<T>().write_unaligned(value) };
        Ok(())
    }

    /// The room from `offset` bytes on, which C has made.
    pub fn after(self, offset: usize) -> Self {
        Self(self.array::<u8>().offset(offset).0.cast())
    }

    /// For an answer that is an array.
    pub fn array<T>(self) -> Out<T> {
        Out(self.0.cast())
    }

    /// Writes exactly `length` bytes: as much of `bytes` as fits, then zeros.
    pub fn set_bytes(self, bytes: &[u8], length: usize) -> hsa_status_t {
        self.check()?;
        let (first, copied) = (self.0.cast::<u8>(), bytes.len().min(length));
        // SAFETY: the pointer is not null, and C passes room of its own for `length` bytes.
        unsafe {
            first.copy_from_nonoverlapping(bytes.as_ptr(), copied);
            first.add(copied).write_bytes(0, length - copied);
        }
        Ok(())
    }
}
