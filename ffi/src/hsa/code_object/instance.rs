//! The registry of the running system.

use crate::prelude::*;
use aqlite_core::runtime::executable::registry::Registry;
use aqlite_core::runtime::system::System;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

/// The running system's registry. The child of a `fork` abandons it, and overwrites it on a start.
struct Instance(UnsafeCell<MaybeUninit<Registry<'static>>>);

// SAFETY: it is written and dropped only while no call can reach it, and has its own lock.
unsafe impl Sync for Instance {}

static INSTANCE: Instance = Instance(UnsafeCell::new(MaybeUninit::uninit()));

/// # Safety
/// The runtime is starting, and refuses calls.
pub unsafe fn start(system: &'static System) {
    // SAFETY: no call can reach the instance while the runtime starts.
    unsafe { INSTANCE.0.get().write(MaybeUninit::new(Registry::new(system))) };
}

/// # Safety
/// The runtime has stopped, and now refuses calls.
pub unsafe fn shut_down() {
    // SAFETY: `start` wrote it. Once the system has stopped, no kernel or callback uses it.
    unsafe { (*INSTANCE.0.get()).assume_init_drop() };
}

pub fn registry() -> Result<&'static Registry<'static>, Failure> {
    system()?;
    // SAFETY: `start` wrote it before the system was published.
    Ok(unsafe { (*INSTANCE.0.get()).assume_init_ref() })
}
