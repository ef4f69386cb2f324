//! The porter's self-check, in a library built with the feature `self-check`.

use super::platform::{Hooks, require_platform};
use crate::prelude::*;
use aqlite_core::Hub;
use aqlite_core::self_check::{Flaw, SelfCheck};
use core::time::Duration;

static HUB: Hub = Hub::new(&Hooks);

/// Room for one run of the self-check.
#[repr(C, align(128))]
pub struct aqlite_self_check_t {
    opaque: [u64; 192],
}
c_text!(
    aqlite_self_check_t,
    "typedef struct __attribute__((aligned(128))) {\n    uint64_t opaque[192];\n} aqlite_self_check_t;"
);

/// # Safety
/// `check` is null or has been initialised.
unsafe fn run(
    check: Out<aqlite_self_check_t>,
    role: impl FnOnce(&SelfCheck) -> Result<(), Flaw>,
) -> *const c_char {
    let Ok(check) = super::room_for::<_, SelfCheck>(check) else {
        return c"the self-check's storage is null or misaligned".as_ptr();
    };
    // SAFETY: the storage holds a check, which is only ever shared.
    role(unsafe { &*check }).map_or_else(|flaw| flaw.text().as_ptr(), |()| core::ptr::null())
}

/// Prepares one run, before either core starts its part. Put `check` in the memory that will hold
/// your rings and signals: the check's own ring, signals and payloads are all inside it.
#[export(locks, unguarded)]
unsafe fn aqlite_self_check_init(check: Out<aqlite_self_check_t>) -> hsa_status_t {
    require_platform()?;
    let check = super::room_for::<_, SelfCheck>(check)?;
    // SAFETY: the caller has given the storage, and no core is using it.
    unsafe { check.write(SelfCheck::new(&HUB)) };
    Ok(())
}

/// Tests the platform's hooks and sends `packets` checked packets, while another core is in
/// `aqlite_self_check_follow`. Any one answer must come within `patience` nanoseconds. Returns
/// null, or what is wrong.
#[export(waits, unguarded)]
unsafe fn aqlite_self_check_lead(
    check: Out<aqlite_self_check_t>,
    packets: u32,
    patience: u64,
) -> *const c_char {
    // SAFETY: the call takes only an initialised check.
    unsafe { run(check, |check| check.lead(packets, Duration::from_nanos(patience))) }
}

/// The other core's part. Returns null once the leader has finished, or what is wrong. When both
/// have returned, the storage is free.
#[export(waits, unguarded)]
unsafe fn aqlite_self_check_follow(
    check: Out<aqlite_self_check_t>,
    patience: u64,
) -> *const c_char {
    // SAFETY: the call takes only an initialised check.
    unsafe { run(check, |check| check.follow(Duration::from_nanos(patience))) }
}
