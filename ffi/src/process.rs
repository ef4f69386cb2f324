//! What the HSA calls need from a Linux process: `abort`, `fork`, the environment and other
//! libraries.

use crate::prelude::*;
use aqlite_os_linux::Config;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[link(name = "c")]
unsafe extern "C" {
    pub safe fn abort() -> !;
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// An environment variable's value. A set-user-id program has none.
pub fn variable(name: &CStr) -> Option<&[u8]> {
    // SAFETY: `getenv` gives null or a C string, which lasts until the program changes the variable.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null() && libc::getauxval(libc::AT_SECURE) == 0)
            .then(|| CStr::from_ptr(value).to_bytes())
    }
}

/// Whether `code` was loaded from a file whose name starts with one of `names`.
pub fn is_in_library(code: *const c_void, names: &[&[u8]]) -> bool {
    let mut library = core::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills the structure when it succeeds, with a C string for the file's path.
    let path = unsafe {
        (libc::dladdr(code, library.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(library.assume_init().dli_fname))
    };
    let file = path.and_then(|path| path.to_bytes().rsplit(|&byte| byte == b'/').next());
    file.is_some_and(|file| names.iter().any(|name| file.starts_with(name)))
}

/// What `hsa_init` starts the runtime with, and `aqlite_init` starts from.
pub fn config() -> Config {
    Config::new()
}

/// Comes before the life lock is first taken: the child of every later `fork` runs `in_child`.
pub fn prepare(in_child: unsafe extern "C" fn()) -> hsa_status_t {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    // Relaxed: two threads may both register the handler, which does no harm.
    if !WATCHING.load(Relaxed) {
        // SAFETY: the handler runs on a child's only thread, and `dlclose` unregisters it.
        let error = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        require(error == 0, aqlite_core::Error::OutOfMemory.into())?;
        WATCHING.store(true, Relaxed);
    }
    Ok(())
}
