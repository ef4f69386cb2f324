//! What stands in for a Linux process under the HSA calls: the port's `aqlite_platform_t`.

pub use crate::freestanding::{os::config, platform::abort};

use crate::prelude::*;

/// There is no environment.
pub fn variable(_: &core::ffi::CStr) -> Option<&[u8]> {
    None
}

/// There are no shared libraries.
pub fn is_in_library(_: *const c_void, _: &[&[u8]]) -> bool {
    false
}

/// There is no `fork`, but a start needs the platform.
pub fn prepare(_: unsafe extern "C" fn()) -> hsa_status_t {
    crate::freestanding::platform::require_platform()
}
