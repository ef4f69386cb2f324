//! The HSA runtime on Linux: one file for each family of calls.

mod agent;
mod amd_logging;
#[cfg(feature = "tools")]
mod api_entries;
#[cfg(feature = "tools")]
pub mod api_table;
mod batch_copy;
#[cfg(feature = "code-object")]
mod code_object;
mod config;
mod copy;
mod events;
mod files;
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
mod queue_descriptors;
#[cfg(feature = "sampling")]
mod sampling;
mod shared_queues;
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
#[cfg(feature = "kfd")]
mod variables;
#[cfg(feature = "kfd")]
mod virtual_memory;
mod wait;
