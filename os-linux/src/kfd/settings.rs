//! ROCr's environment variables that change how GPUs are driven.

use super::driver;
use aqlite_core::log;
use core::ffi::CStr;

/// What the environment asked for when the GPUs were found.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    /// `HSA_ENABLE_SDMA`. Unset, each chip has its own default.
    pub sdma: Option<bool>,
}

impl Settings {
    pub fn from_environment() -> Self {
        Self { sdma: switch(c"HSA_ENABLE_SDMA") }
    }
}

/// A variable that is `0` or `1`. An empty one counts as unset, and any other gets a warning.
fn switch(name: &CStr) -> Option<bool> {
    match driver::os().variable(name)? {
        b"0" => Some(false),
        b"1" => Some(true),
        b"" => None,
        value => {
            let [name, value] = [name.to_bytes(), value].map(log::Text);
            log!(Warn, "{name}={value} is ignored: it must be 0 or 1");
            None
        }
    }
}
