//! The platform.

#[cfg(feature = "hsa")]
use super::os::prepare;
use super::platform::{aqlite_platform_t, install, require_platform};
#[cfg(not(feature = "hsa"))]
use super::signal::prepare;
use crate::prelude::*;
use aqlite_core::atomic::InterruptMask;

/// Gives the library its machine, and keeps a copy of `platform`. It is the first call, made once.
#[export(locks, unguarded)]
unsafe fn aqlite_platform_init(platform: In<aqlite_platform_t>) -> hsa_status_t {
    let spare = &mut core::mem::MaybeUninit::uninit();
    let platform = platform.current(spare)?;
    valid(platform.now.is_some() && platform.thread_id.is_some())?;
    valid(platform.wait.is_some() == platform.wake.is_some())?;
    valid(platform.mask_interrupts.is_some() == platform.restore_interrupts.is_some())?;
    require(require_platform().is_err(), HSA_STATUS_ERROR_INVALID_RUNTIME_STATE)?;
    // SAFETY: this is the library's first call, which one core makes, so nothing reads the statics
    // yet. The port has given its memory for good, and vouches for its hooks.
    unsafe {
        if let (Some(mask), Some(restore)) = (platform.mask_interrupts, platform.restore_interrupts)
        {
            InterruptMask { mask, restore }.install();
        }
        prepare(platform)?;
        install(platform);
    }
    Ok(())
}
