//! The HSA runtime on Linux: one file for each family of calls.

/// Exports calls that only fail.
macro_rules! unsupported {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> hsa_status_t;)*) => {$(
        #[export]
        fn $name($(_: $type),*) -> hsa_status_t {
            system()?;
            Err(HSA_STATUS_ERROR)
        }
    )*};
}

#[cfg(feature = "tools")]
mod api_entries;
#[cfg(feature = "tools")]
pub mod api_table;
mod code_object;
pub mod instance;
mod sampling;
mod unsupported;

#[link(name = "c")]
unsafe extern "C" {}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no precondition.
    unsafe { libc::abort() }
}
