//! A status other than success, with what `aqlite_last_error` will say about it.
//!
//! The cause travels in the value and is stored only when a call returns it to C, so a call that
//! succeeds pays nothing. The library without `hsa` keeps the status alone.

use crate::status::{CStatus, Code, HSA_STATUS_ERROR_INVALID_ARGUMENT, hsa_status_t};
use aqlite_core::Error;
use core::ffi::{CStr, c_char};

/// Why a call failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The status says all that is known.
    Status,
    /// The failure's text gives the cause, after the argument's name if there is one.
    Text,
    Null,
    /// The program's callback returned the status.
    Callback,
    Runtime(Error),
}

/// Two failures are equal if their statuses are.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "hsa"), repr(transparent), derive(PartialEq))]
pub struct Failure {
    pub code: Code,
    #[cfg(feature = "hsa")]
    pub cause: Cause,
    /// Null, or a static C string: the argument's name, unless the cause is [`Cause::Text`].
    #[cfg(feature = "hsa")]
    pub text: *const c_char,
}

// SAFETY: the text is static and never changes.
unsafe impl Send for Failure {}

#[cfg(feature = "hsa")]
impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

#[cfg(feature = "hsa")]
impl Failure {
    pub const fn new(code: Code) -> Self {
        Self { code, cause: Cause::Status, text: core::ptr::null() }
    }

    pub const fn with_cause(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// Gives the cause in words: `c"size: not a multiple of 32"`.
    pub const fn because(self, text: &'static CStr) -> Self {
        Self { cause: Cause::Text, text: text.as_ptr(), ..self }
    }

    /// Names the argument, unless one is named already.
    #[inline(always)]
    pub fn about(self, argument: &'static CStr) -> Self {
        Self { text: if self.text.is_null() { argument.as_ptr() } else { self.text }, ..self }
    }
}

#[cfg(not(feature = "hsa"))]
impl Failure {
    pub const fn new(code: Code) -> Self {
        Self { code }
    }

    pub const fn with_cause(self, _: Cause) -> Self {
        self
    }

    pub const fn because(self, _: &'static CStr) -> Self {
        self
    }

    pub fn about(self, _: &'static CStr) -> Self {
        self
    }
}

impl Failure {
    pub const fn caused_by(self, error: Error) -> Self {
        self.with_cause(Cause::Runtime(error))
    }
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self::new(code).with_cause(Cause::Callback)
    }
}

/// An outcome, as a callback gets it.
pub fn c_status(outcome: Result<(), impl Into<Failure>>) -> CStatus {
    outcome.map_err(|failure| failure.into().code)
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

/// For a call whose status HSA prescribes, whatever the cause.
pub trait OrStatus<T> {
    /// Fails with `status`, and keeps the cause.
    fn or_status(self, status: Failure) -> Result<T, Failure>;
}

impl<T, E: Into<Failure>> OrStatus<T> for Result<T, E> {
    #[inline(always)]
    fn or_status(self, status: Failure) -> Result<T, Failure> {
        self.map_err(|cause| {
            let mut failure: Failure = cause.into();
            failure.code = status.code;
            failure
        })
    }
}

/// Fails with `failure` unless `condition` holds.
#[inline(always)]
pub fn require(condition: bool, failure: Failure) -> hsa_status_t {
    if condition { Ok(()) } else { Err(failure) }
}

/// Refuses an argument as out of range unless `condition` holds.
#[inline(always)]
pub fn valid(condition: bool) -> hsa_status_t {
    require(condition, HSA_STATUS_ERROR_INVALID_ARGUMENT)
}

/// Refuses an argument unless `condition` holds, and says [why](Failure::because).
#[inline(always)]
pub fn ensure(condition: bool, cause: &'static CStr) -> hsa_status_t {
    require(condition, HSA_STATUS_ERROR_INVALID_ARGUMENT.because(cause))
}
