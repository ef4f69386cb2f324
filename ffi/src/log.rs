//! Messages about faults and about what the runtime is doing.

use crate::prelude::*;
use aqlite_core::log::{self, Level};
use core::fmt;

c_enums! {
    /// How much a message matters. Each level includes those before it.
    enum aqlite_log_level_t {
        AQLITE_LOG_OFF = 0,
        /// Work has failed, and nothing else tells the program. This is the default.
        AQLITE_LOG_ERROR = 1,
        /// Something was ignored, or is done in a slower way.
        AQLITE_LOG_WARN = 2,
        /// The runtime's life, and calls that were refused.
        AQLITE_LOG_INFO = 3,
        /// Queues, threads and memory as they come and go.
        AQLITE_LOG_DEBUG = 4,
    }
}

/// Takes one message, which has no line ending and lasts until the callback returns. It is called on
/// whichever thread met the event, perhaps under one of aqlite's locks, so it calls nothing of
/// aqlite's.
pub type aqlite_log_callback_t = Option<
    unsafe extern "C" fn(level: aqlite_log_level_t, message: *const c_char, data: *mut c_void),
>;

/// A longer message is cut.
const MESSAGE_BYTES: usize = if cfg!(feature = "linux") { 1024 } else { 192 };

/// Locked only to copy the pair.
static CALLBACK: spin::Mutex<(aqlite_log_callback_t, Data)> =
    spin::Mutex::new((None, Data(core::ptr::null_mut())));

/// Shows messages up to `level`. It needs no `hsa_init`. On Linux, `AQLITE_LOG` sets the level anew
/// as the runtime starts.
#[export(locks, unguarded)]
fn aqlite_log_set_level(level: aqlite_log_level_t) -> hsa_status_t {
    valid(level <= AQLITE_LOG_DEBUG)?;
    log::set_level(Level::ALL.into_iter().find(|&known| known as u32 == level));
    Ok(())
}

/// Sends messages to `callback` in place of standard error, or with null back there. It needs no
/// `hsa_init`. The callback before may still be in a call.
#[export(locks, unguarded)]
pub fn aqlite_log_set_callback(callback: aqlite_log_callback_t, data: *mut c_void) -> hsa_status_t {
    fn deliver(level: Level, message: fmt::Arguments<'_>) {
        let (Some(callback), data) = *CALLBACK.lock() else { return };
        let text = crate::text::c_string::<MESSAGE_BYTES>(message);
        // SAFETY: C gave this function for this data, and the text has its terminator.
        unsafe { callback(level as u32, text.as_ptr().cast(), data.get()) };
    }
    *CALLBACK.lock() = (callback, Data(data));
    log::set_hook(callback.map(|_| deliver as log::Hook));
    Ok(())
}
