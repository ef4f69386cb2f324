//! ROCr's environment variables that change how GPUs are driven.

use super::driver;
use crate::amdgpu::{CuMask, Node};
use crate::log;
use core::ffi::CStr;

/// What the environment asked for when the GPUs were found.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    /// `HSA_ENABLE_SDMA`. Unset, each chip has its own default.
    pub sdma: Option<bool>,
    /// `HSA_ENABLE_INTERRUPT`. Without interrupts, waiters poll the signals that GPUs write.
    pub interrupts: bool,
    /// The opposite of `HSA_NO_SCRATCH_RECLAIM`: whether scratch may be lent for one dispatch.
    pub reclaims_scratch: bool,
}

impl Settings {
    pub fn from_environment() -> Self {
        Self {
            sdma: switch(c"HSA_ENABLE_SDMA"),
            interrupts: switch(c"HSA_ENABLE_INTERRUPT").unwrap_or(true),
            reclaims_scratch: !switch(c"HSA_NO_SCRATCH_RECLAIM").unwrap_or(false),
        }
    }

    /// The compute units that `HSA_CU_MASK` leaves to the GPU at this position.
    pub fn cu_mask(gpu: u8, node: &Node) -> CuMask {
        let text = log::Text(driver::os().variable(c"HSA_CU_MASK").unwrap_or_default());
        let (wanted, is_well_formed) = CuMask::from_setting(text.0, gpu.into());
        if !is_well_formed && gpu == 0 {
            log!(Warn, "HSA_CU_MASK={text} is ignored from its first malformed set on");
        }
        let all = CuMask::all(node);
        wanted.map_or(Ok(all), |wanted| all.restrict(wanted.words(), node)).unwrap_or_else(|_| {
            log!(Warn, "HSA_CU_MASK is ignored for GPU {gpu}: it leaves no unit, or splits a pair");
            all
        })
    }
}

/// A variable that is `0` or `1`. An empty one counts as unset, and any other gets a warning.
pub(super) fn switch(name: &CStr) -> Option<bool> {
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
