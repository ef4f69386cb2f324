//! Safe wrappers over the few things that the runtime asks of Linux.

pub mod clock;
pub mod cpus;
#[cfg(feature = "stream")]
mod duplicates;
#[cfg(any(feature = "stream", feature = "code-object"))]
pub mod files;
pub mod futex;
pub mod host;
#[cfg(feature = "kfd")]
pub mod kfd;
pub mod log;
pub mod membarrier;
pub mod memory;
#[cfg(feature = "sampling")]
pub mod sample_timer;
pub mod shared_pages;
pub mod thread;
pub mod thread_slot;
#[cfg(feature = "probe")]
pub mod trace;
