//! The library for a machine with no OS and no libc: with `hsa` the platform under the runtime, and
//! without it the engine's rings, signals, intercept queues and processor.
//!
//! The engine lives in the caller's storage, which must outlast its use. So nothing is destroyed,
//! and calls cannot tell a queue or an intercept queue from a made-up pointer.

mod init;
#[cfg(not(feature = "hsa"))]
mod intercept;
#[cfg(feature = "hsa")]
pub mod os;
pub mod platform;
#[cfg(not(feature = "hsa"))]
mod processor;
#[cfg(not(feature = "hsa"))]
pub mod queue;
#[cfg(feature = "self-check")]
mod self_check;
#[cfg(not(feature = "hsa"))]
mod signal;
