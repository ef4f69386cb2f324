//! The HSA runtime on Linux: one file for each family of calls.

/// Exports calls that only fail.
macro_rules! unsupported {
    ($($(#[$option:ident])? fn $name:ident($($parameter:ident: $type:ty),*) -> hsa_status_t;)*) => {$(
        #[export($($option)?)]
        fn $name($(_: $type),*) -> hsa_status_t {
            Err(HSA_STATUS_ERROR.caused_by(aqlite_core::Error::Unsupported))
        }
    )*};
}

mod agent;
mod amd_logging;
#[cfg(feature = "tools")]
mod api_entries;
#[cfg(feature = "tools")]
pub mod api_table;
#[cfg(feature = "code-object")]
mod code_object;
mod config;
mod copy;
mod events;
mod handles;
pub mod instance;
mod intercept;
mod isa;
pub mod last_error;
mod life;
mod memory;
#[cfg(feature = "cpu-agent")]
mod native;
mod pool;
mod process;
mod profiling;
mod queue;
#[cfg(feature = "sampling")]
mod sampling;
mod signal;
#[cfg(feature = "stream")]
mod stream;
#[cfg(feature = "kfd")]
mod svm;
mod system_info;
#[cfg(feature = "tool-loader")]
mod tool_loader;
#[cfg(feature = "tools")]
mod tools;
mod unsupported;
mod wait;
