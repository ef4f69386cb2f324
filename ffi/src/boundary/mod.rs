//! What happens where C enters the library. `#[export]` writes the calls of these functions.

#[cfg(feature = "tools")]
mod api_entries;
#[cfg(feature = "tools")]
pub mod api_table;
#[cfg(feature = "hsa")]
pub mod instance;
#[cfg(feature = "hsa")]
pub mod last_error;

use crate::prelude::*;
use core::ffi::CStr;

/// Lends the running system to a call, and keeps its memory until the call returns.
#[cfg(feature = "hsa")]
#[inline(always)]
pub fn guarded(name: &'static CStr, body: impl FnOnce(&System) -> hsa_status_t) -> CStatus {
    use instance::Guard;
    /// One copy of each half for all calls.
    #[inline(never)]
    fn begin() -> Option<Guard> {
        Guard::new().ok()
    }
    #[inline(never)]
    fn finish(name: *const c_char, guard: Option<Guard>, outcome: hsa_status_t) -> CStatus {
        let outcome = guard.map(drop).ok_or(HSA_STATUS_ERROR_NOT_INITIALIZED).and(outcome);
        outcome.inspect_err(|&failure| last_error::record(name, failure)).map_err(Failure::code)
    }
    let guard = begin();
    let outcome = match &guard {
        Some(system) => body(system),
        // `finish` refuses the call.
        None => Ok(()),
    };
    stop_exceptions();
    finish(name.as_ptr(), guard, outcome)
}

/// Ends the call `name`, and keeps its failure for `aqlite_last_error`.
#[inline(always)]
pub fn unguarded(_name: &'static CStr, outcome: hsa_status_t) -> CStatus {
    stop_exceptions();
    let Err(failure) = outcome else { return Ok(()) };
    #[cfg(feature = "hsa")]
    last_error::record(_name.as_ptr(), failure);
    Err(failure.code())
}

/// Makes a C++ exception that reaches the calling function end the process. Every way into the
/// library that can lead to a callback has this after its last call, which so keeps its frame.
///
/// The library has no clean-up code for unwinding, so an exception that passed through it would
/// leave locks held and packets half done. This takes no instruction: it names a personality routine
/// in the function's unwind table, which backtraces ignore.
#[inline(always)]
pub fn stop_exceptions() {
    #[cfg(all(feature = "linux", panic = "abort", not(target_arch = "arm")))]
    {
        /// `_URC_FATAL_PHASE1_ERROR` makes the thrower call `std::terminate`, its stack intact.
        extern "C" fn refuse_to_unwind() -> core::ffi::c_int {
            aqlite_core::log!(
                Error,
                "a callback threw an exception, which cannot pass through aqlite"
            );
            3
        }
        // SAFETY: the directive changes only the unwind table. 0x1B is a 32-bit relative address.
        unsafe {
            core::arch::asm!(
                ".cfi_personality 0x1B, {}",
                sym refuse_to_unwind,
                options(nostack, preserves_flags),
            );
        }
    }
}
