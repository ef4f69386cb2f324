//! Keeps a callback's panic from leaving work half done.

/// Calls `function`, and ends the process if it panics. Its one cost is that the call cannot be
/// a tail call, and with `panic = "abort"` it has none.
#[inline(always)]
pub fn without_unwinding<R>(function: impl FnOnce() -> R) -> R {
    #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
    #[inline(always)]
    extern "C" fn call<R, F: FnOnce() -> R>(function: F) -> R {
        function()
    }
    call(function)
}
