//! The library for a machine with no OS and no libc: with `hsa` the platform under the runtime, and
//! without it the engine's rings, signals, intercept queues and processor.
//!
//! The engine lives in the caller's storage, which must outlast its use. So nothing is destroyed,
//! and calls cannot tell a queue or an intercept queue from a made-up pointer.

#[cfg(not(feature = "hsa"))]
mod intercept;
#[cfg(feature = "hsa")]
mod os;
pub mod platform;
#[cfg(not(feature = "hsa"))]
mod processor;
#[cfg(not(feature = "hsa"))]
pub mod queue;
#[cfg(feature = "self-check")]
mod self_check;
#[cfg(not(feature = "hsa"))]
mod signal;

#[cfg(feature = "hsa")]
pub use os::{config, prepare};
#[cfg(not(feature = "hsa"))]
use signal::prepare;

use crate::prelude::*;

/// C's opaque `storage`, as the place for a `T`. Programs compile its size in, so it has room to spare
/// for later versions.
fn room_for<S, T>(storage: Out<S>) -> Result<*mut T, Failure> {
    const { assert!(size_of::<T>() <= size_of::<S>() && align_of::<T>() <= align_of::<S>()) };
    let place = storage.pointer()?.cast::<T>();
    valid(place.is_aligned()).map(|()| place.as_ptr())
}

/// The engine's outcome as a status. One copy serves every call.
#[cfg(not(feature = "hsa"))]
#[inline(never)]
fn status_of(outcome: aqlite_core::Result<()>) -> hsa_status_t {
    Ok(outcome?)
}

/// Raises an illegal-instruction exception, which is what there is of `abort` with no OS.
#[inline(always)]
pub fn abort() -> ! {
    // SAFETY: the instruction changes nothing, and the loop covers a handler that skips it.
    unsafe {
        core::cfg_select! {
            any(target_arch = "arm", target_arch = "aarch64") => { core::arch::asm!("udf #0") }
            any(target_arch = "riscv32", target_arch = "riscv64") => { core::arch::asm!("unimp") }
            any(target_arch = "x86", target_arch = "x86_64") => { core::arch::asm!("ud2") }
            _ => {}
        }
    }
    loop {
        core::hint::spin_loop();
    }
}

/// No call of the engine's can panic: the size check finds no reference to this.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
