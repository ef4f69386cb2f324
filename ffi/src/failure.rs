//! A status other than success, with what `aqlite_last_error` will say about it.
//!
//! The cause travels in the value and is stored only when a call returns it to C, so a call that
//! succeeds pays nothing. The library without `hsa` keeps the status alone.

use aqlite_core::Error;
use core::ffi::{CStr, c_char};
use core::num::{NonZeroU32, NonZeroU64};
use core::ptr;

/// A status other than success.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Code(pub NonZeroU32);

/// A status as C has it. Rust guarantees that this is passed as a `u32` in which 0 is `Ok`.
pub type CStatus = Result<(), Code>;

/// A status with its cause. `#[export]` turns it into a [`CStatus`].
pub type hsa_status_t = Result<(), Failure>;

/// Why a call failed: one of these constants, or the [code](Error::code) of an [`Error`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cause(pub u16);

impl Cause {
    /// The status says all that is known.
    pub const STATUS: Self = Self(0);
    /// The failure's text gives the cause, after the argument's name if there is one.
    pub const TEXT: Self = Self(0x100);
    pub const NULL: Self = Self(0x101);
    /// The program's callback returned the status.
    pub const CALLBACK: Self = Self(0x102);
}

/// It has two fields, so that functions return it in two registers. Failures are equal if their
/// statuses are.
#[cfg(feature = "hsa")]
#[derive(Clone, Copy)]
pub struct Failure {
    /// The cause in 16 bits, and above it the status. So a constant fits a short instruction.
    bits: NonZeroU64,
    /// Null, or a static C string: the argument's name, unless the cause is [`Cause::TEXT`].
    pub text: *const c_char,
}

#[cfg(not(feature = "hsa"))]
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Failure(Code);

// SAFETY: the text is static and never changes.
unsafe impl Send for Failure {}

#[cfg(feature = "hsa")]
impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        self.code() == other.code()
    }
}

#[cfg(feature = "hsa")]
impl Failure {
    #[inline(always)]
    pub const fn from_parts(code: Code, cause: Cause, text: *const c_char) -> Self {
        let bits = (code.0.get() as u64) << 16 | cause.0 as u64;
        // SAFETY: the status is not 0.
        Self { bits: unsafe { NonZeroU64::new_unchecked(bits) }, text }
    }

    #[inline(always)]
    pub const fn code(self) -> Code {
        // SAFETY: `from_parts` put a `Code` above the cause.
        Code(unsafe { NonZeroU32::new_unchecked((self.bits.get() >> 16) as u32) })
    }

    #[inline(always)]
    pub const fn cause(self) -> Cause {
        Cause(self.bits.get() as u16)
    }

    /// Names the argument, unless one is named already.
    #[inline(always)]
    pub fn about(self, argument: &'static CStr) -> Self {
        Self { text: if self.text.is_null() { argument.as_ptr() } else { self.text }, ..self }
    }
}

#[cfg(not(feature = "hsa"))]
impl Failure {
    pub const fn from_parts(code: Code, _: Cause, _: *const c_char) -> Self {
        Self(code)
    }

    pub const fn code(self) -> Code {
        self.0
    }

    pub const fn cause(self) -> Cause {
        Cause::STATUS
    }

    pub fn about(self, _: &'static CStr) -> Self {
        self
    }
}

impl Failure {
    #[inline(always)]
    pub const fn new(code: Code, cause: Cause) -> Self {
        Self::from_parts(code, cause, ptr::null())
    }

    #[inline(always)]
    const fn text(self) -> *const c_char {
        core::cfg_select! { feature = "hsa" => { self.text } _ => { ptr::null() } }
    }

    #[inline(always)]
    pub const fn caused_by(self, error: Error) -> Self {
        Self::from_parts(self.code(), Cause(error.code() as u16), self.text())
    }

    /// Gives the cause in words: `c"size: not a multiple of 32"`.
    #[inline(always)]
    pub const fn because(self, text: &'static CStr) -> Self {
        Self::from_parts(self.code(), Cause::TEXT, text.as_ptr())
    }
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self::new(code, Cause::CALLBACK)
    }
}

/// The string at the start of `bytes`, for `#[export]`.
pub const fn static_text(bytes: &'static [u8]) -> &'static CStr {
    match CStr::from_bytes_until_nul(bytes) {
        Ok(text) => text,
        Err(_) => c"",
    }
}

/// An outcome, as a callback gets it.
pub fn c_status(outcome: Result<(), impl Into<Failure>>) -> CStatus {
    outcome.map_err(|failure| failure.into().code())
}

/// Names the argument of a failure. `#[export]` and `#[names_arguments]` write most calls of this.
#[inline(always)]
pub fn blame<T, E: Into<Failure>>(
    outcome: Result<T, E>,
    argument: &'static CStr,
) -> Result<T, Failure> {
    match outcome {
        Ok(value) => Ok(value),
        Err(failure) => Err(failure.into().about(argument)),
    }
}

/// For the calls whose statuses HSA prescribes.
pub trait OrStatus<T> {
    /// Fails with `status`, whatever the cause, and keeps the cause.
    fn or_status(self, status: Failure) -> Result<T, Failure>;

    /// Fails with `failure` in place of `error`.
    fn explain(self, error: Error, failure: Failure) -> Result<T, Failure>;
}

impl<T, E: Into<Failure>> OrStatus<T> for Result<T, E> {
    #[inline(always)]
    fn or_status(self, status: Failure) -> Result<T, Failure> {
        self.map_err(|cause| {
            let failure: Failure = cause.into();
            Failure::from_parts(status.code(), failure.cause(), failure.text())
        })
    }

    #[inline(always)]
    fn explain(self, error: Error, failure: Failure) -> Result<T, Failure> {
        let is_it = |found: Failure| found.cause() == Cause(error.code().into());
        self.map_err(Into::into).map_err(|found| if is_it(found) { failure } else { found })
    }
}

/// Fails with `failure` unless `condition` holds.
#[inline(always)]
pub fn require(condition: bool, failure: Failure) -> hsa_status_t {
    if condition { Ok(()) } else { Err(failure) }
}
