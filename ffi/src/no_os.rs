//! What stands in for a Linux process under the HSA calls: the port's `aqlite_platform_t`.

pub use crate::freestanding::platform::require_platform as prepare;
pub use crate::freestanding::{abort, config};

use crate::hsa::life::Life;
use core::ffi::{CStr, c_void};

/// There is no environment.
pub fn variable(_: &CStr) -> Option<&'static [u8]> {
    None
}

/// There are no shared libraries.
pub fn library_name(_: *const c_void) -> Option<&'static [u8]> {
    None
}

pub fn after_start(_: &Life) {}

pub fn after_shut_down() {}
