//! Safe wrappers over the few things that the runtime asks of Linux.

pub(crate) mod clock;
#[cfg(feature = "cpu-agent")]
pub(crate) mod cpus;
pub(crate) mod futex;
pub(crate) mod log;
pub(crate) mod membarrier;
pub(crate) mod memory;
pub(crate) mod thread;
pub(crate) mod thread_slot;
