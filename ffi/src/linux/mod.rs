//! What the C library needs from a Linux process: `abort`, `fork`, the environment, files and
//! other libraries.

mod amd_logging;
mod files;
#[cfg(all(feature = "link", feature = "cpu-agent"))]
pub mod link;
mod poll_descriptor;
#[cfg(feature = "tool-loader")]
mod tool_loader;
#[cfg(feature = "kfd")]
mod variables;

pub use amd_logging::end as after_shut_down;

use crate::hsa::life::Life;
use crate::prelude::*;
use aqlite_os_linux::Config;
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

/// The name of the file that `code` was loaded from.
pub fn library_name(code: *const c_void) -> Option<&'static [u8]> {
    let mut library = core::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills the structure when it succeeds, with a C string for the file's path.
    let path = unsafe {
        (libc::dladdr(code, library.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(library.assume_init().dli_fname))
    };
    path?.to_bytes().rsplit(|&byte| byte == b'/').next()
}

/// What `hsa_init` starts the runtime with, and `aqlite_init` starts from.
pub fn config() -> Result<Config, Failure> {
    Ok(Config::new())
}

pub fn after_start(_life: &Life) {
    #[cfg(feature = "kfd")]
    variables::warn_of_ignored();
    #[cfg(feature = "tool-loader")]
    tool_loader::load_all(_life);
}

/// Comes before the life lock is taken: the child of every later `fork` abandons the runtime.
pub fn prepare() -> hsa_status_t {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    // Relaxed: two threads may both register the handler, which does no harm.
    if !WATCHING.load(Relaxed) {
        // SAFETY: the handler runs on a child's only thread, and `dlclose` unregisters it.
        let error =
            unsafe { libc::pthread_atfork(None, None, Some(crate::hsa::instance::abandon)) };
        require(error == 0, aqlite_core::Error::OutOfMemory.into())?;
        WATCHING.store(true, Relaxed);
    }
    Ok(())
}
