//! The porter's self-check, in a library built with the feature `self-check`.

use super::platform::{HUB, require_platform};
use crate::prelude::*;
use aqlite_core::self_check::{Flaw, SelfCheck};
use core::time::Duration;

static CHECK: SelfCheck = SelfCheck::new(&HUB);

fn text(outcome: impl FnOnce() -> Result<(), Flaw>) -> *const c_char {
    match require_platform().map(|()| outcome()) {
        Ok(Ok(())) => core::ptr::null(),
        Ok(Err(flaw)) => flaw.text().as_ptr(),
        Err(_) => c"there is no platform yet".as_ptr(),
    }
}

/// Tests the platform's hooks and sends `packets` checked packets, while another core is in
/// `aqlite_self_check_follow`. Any one answer must come within `patience` nanoseconds. Returns
/// null, or what is wrong.
#[export]
fn aqlite_self_check_lead(packets: u32, patience: u64) -> *const c_char {
    text(|| CHECK.lead(packets, Duration::from_nanos(patience)))
}

/// The other core's part. Returns null once the leader has finished, or what is wrong.
#[export]
fn aqlite_self_check_follow(patience: u64) -> *const c_char {
    text(|| CHECK.follow(Duration::from_nanos(patience)))
}
