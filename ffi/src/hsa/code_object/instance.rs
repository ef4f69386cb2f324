//! The registry of the running system.

use crate::prelude::*;
use aqlite_core::runtime::executable::registry::Registry;
use aqlite_core::runtime::system::System;
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The running system's registry. The child of a `fork` abandons it, and overwrites it on a start.
struct Instance(UnsafeCell<MaybeUninit<Registry<'static>>>);

// SAFETY: it is written and dropped only while no call can reach it, and has its own lock.
unsafe impl Sync for Instance {}

static INSTANCE: Instance = Instance(UnsafeCell::new(MaybeUninit::uninit()));
/// Null, or `release` once the registry has been used, so that other programs do not link it.
static RELEASE: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// # Safety
/// The runtime is starting, and refuses calls.
pub unsafe fn start(system: &'static System) {
    // SAFETY: no call can reach the instance while the runtime starts.
    unsafe { INSTANCE.0.get().write(MaybeUninit::new(Registry::new(system))) };
}

/// # Safety
/// The runtime has stopped, and now refuses calls.
pub unsafe fn shut_down() {
    // SAFETY: it is null or `release`. Relaxed: HSA orders every call before the shut-down.
    unsafe {
        if let Some(release) =
            core::mem::transmute::<*mut (), Option<unsafe fn()>>(RELEASE.load(Relaxed))
        {
            release();
        }
    }
}

/// # Safety
/// As for [`shut_down`].
unsafe fn release() {
    // SAFETY: `start` wrote it. Once the system has stopped, no kernel or callback uses it.
    unsafe { (*INSTANCE.0.get()).assume_init_drop() };
}

pub fn registry() -> Result<&'static Registry<'static>, Failure> {
    system()?;
    RELEASE.store(release as *mut (), Relaxed);
    // SAFETY: `start` wrote it before the system was published.
    Ok(unsafe { (*INSTANCE.0.get()).assume_init_ref() })
}
