//! Safe wrappers over the few things that the runtime asks of Linux.

pub(crate) mod clock;
#[cfg(feature = "code-object")]
pub(crate) mod code_file;
#[cfg(feature = "cpu-agent")]
pub(crate) mod cpus;
pub(crate) mod futex;
pub(crate) mod host;
#[cfg(feature = "kfd")]
pub(crate) mod kfd;
pub(crate) mod log;
pub(crate) mod membarrier;
pub(crate) mod memory;
pub(crate) mod thread;
pub(crate) mod thread_slot;
