//! The HSA runtime, on any machine: one file for each family of calls.

mod agent;
mod batch_copy;
#[cfg(feature = "code-object")]
mod code_object;
pub mod config;
mod copy;
#[cfg(feature = "emulator")]
pub mod emulator;
mod events;
mod handles;
mod intercept;
mod ipc_memory;
mod isa;
pub mod life;
#[cfg(all(feature = "link", feature = "cpu-agent"))]
mod link;
mod memory;
#[cfg(feature = "probe")]
mod names;
#[cfg(feature = "cpu-agent")]
mod native;
mod pool;
mod profiling;
mod queue;
mod queue_descriptors;
#[cfg(feature = "sampling")]
mod sampling;
mod shared_queues;
mod signal;
#[cfg(feature = "stream")]
pub mod stream;
#[cfg(feature = "kfd")]
mod svm;
mod system_info;
#[cfg(feature = "tools")]
pub mod tools;
mod unsupported;
#[cfg(feature = "kfd")]
mod virtual_memory;
mod wait;
