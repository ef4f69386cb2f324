//! The porter's self-check, in a library built with the feature `self-check`.

use super::platform::{Hooks, require_platform};
use crate::prelude::*;
use aqlite_core::Hub;
use aqlite_core::self_check::{Flaw, SelfCheck};
use core::time::Duration;

static HUB: Hub = Hub::new(&Hooks);

c_storage! {
    /// Room for one run of the self-check.
    #[room(words = 192, align = 128)]
    type aqlite_self_check_t = SelfCheck;
}

fn run(check: &In<SelfCheck>, role: impl FnOnce(&SelfCheck) -> Result<(), Flaw>) -> *const c_char {
    let Ok(check) = valid(check.address().is_aligned()).and_then(|()| check.get()) else {
        return c"the self-check's storage is null or misaligned".as_ptr();
    };
    role(check).map_or_else(|flaw| flaw.text().as_ptr(), |()| core::ptr::null())
}

/// Prepares one run, before either core starts its part. Put `check` in the memory that will hold
/// your rings and signals: the check's own ring, signals and payloads are all inside it.
#[export(locks, unguarded)]
fn aqlite_self_check_init(check: Out<aqlite_self_check_t>) -> hsa_status_t {
    require_platform()?;
    check.aligned()?;
    check.set(SelfCheck::new(&HUB))
}

/// Tests the platform's hooks and sends `packets` checked packets, while another core is in
/// `aqlite_self_check_follow`. Any one answer must come within `patience` nanoseconds. Returns
/// null, or what is wrong.
#[export(waits, unguarded)]
fn aqlite_self_check_lead(
    check: InOut<aqlite_self_check_t>,
    packets: u32,
    patience: u64,
) -> *const c_char {
    run(&check, |check| check.lead(packets, Duration::from_nanos(patience)))
}

/// The other core's part. Returns null once the leader has finished, or what is wrong. When both
/// have returned, the storage is free.
#[export(waits, unguarded)]
fn aqlite_self_check_follow(check: InOut<aqlite_self_check_t>, patience: u64) -> *const c_char {
    run(&check, |check| check.follow(Duration::from_nanos(patience)))
}
