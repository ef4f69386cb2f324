//! AMD's switch for logging.

use crate::log::{aqlite_log_level_t, aqlite_log_set_callback};
use crate::prelude::*;
use aqlite_core::log::{self, Level};
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

const NOT_LOGGING: u8 = u8::MAX;
/// How many levels were shown before `hsa_amd_enable_logging` showed all. Relaxed: it guards no data.
static LEVELS_BEFORE: AtomicU8 = AtomicU8::new(NOT_LOGGING);
/// Whether that call has replaced standard error.
static HAS_FILE: AtomicBool = AtomicBool::new(false);

/// Undoes `hsa_amd_enable_logging`, after which the program may close its file.
pub fn end() {
    let levels = LEVELS_BEFORE.swap(NOT_LOGGING, Relaxed);
    if levels != NOT_LOGGING {
        log::set_level(Level::ALL.into_iter().take(levels.into()).next_back());
    }
    if HAS_FILE.swap(false, Relaxed) {
        _ = aqlite_log_set_callback(None, core::ptr::null_mut());
    }
}

/// If any bit of the eight bytes at `flags` is set, shows every message, in `file`, which is a
/// `FILE *`, or with null where they went before. With no bit set, or at the last `hsa_shut_down`,
/// the level goes back, and a file gives way to standard error.
#[export(locks)]
unsafe fn hsa_amd_enable_logging(flags: InOut<u8>, file: *mut c_void) -> hsa_status_t {
    unsafe extern "C" fn print(
        level: aqlite_log_level_t,
        message: *const c_char,
        file: *mut c_void,
    ) {
        let level =
            Level::ALL.iter().find(|&&known| known as u32 == level).map_or("", |l| l.name());
        let (format, length) = (c"aqlite: %.*s: %s\n", level.len() as c_int);
        // SAFETY: the program keeps its file open while it logs, and the format fits the arguments.
        unsafe {
            libc::fprintf(file.cast(), format.as_ptr(), length, level.as_ptr(), message);
            libc::fflush(file.cast());
        }
    }
    let is_on = flags.slice(8)?.iter().any(|&byte| byte != 0);
    end();
    if is_on {
        let levels = Level::ALL.into_iter().filter(|&level| log::is_enabled(level)).count();
        LEVELS_BEFORE.store(levels as u8, Relaxed);
        log::set_level(Some(Level::Debug));
    }
    if is_on && !file.is_null() {
        HAS_FILE.store(true, Relaxed);
        aqlite_log_set_callback(Some(print), file)?;
    }
    Ok(())
}
