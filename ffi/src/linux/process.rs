//! What the C library needs from a Linux process: `abort`, `fork` and the environment.

use crate::prelude::*;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[link(name = "c")]
unsafe extern "C" {}

pub fn abort() -> ! {
    // SAFETY: `abort` has no precondition.
    unsafe { libc::abort() }
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// An environment variable's value. A set-user-id program has none.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` gives null or a C string, which lasts until the program changes the variable.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null() && libc::getauxval(libc::AT_SECURE) == 0)
            .then(|| CStr::from_ptr(value).to_bytes())
    }
}

/// Has the child of every later `fork` abandon the runtime.
pub fn watch_forks() -> hsa_status_t {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    // Relaxed: two threads may both register the handler, which does no harm.
    if !WATCHING.load(Relaxed) {
        // SAFETY: the handler runs on a child's only thread, and `dlclose` unregisters it.
        let error = unsafe { libc::pthread_atfork(None, None, Some(super::instance::abandon)) };
        require(error == 0, aqlite_core::Error::OutOfMemory.into())?;
        WATCHING.store(true, Relaxed);
    }
    Ok(())
}
