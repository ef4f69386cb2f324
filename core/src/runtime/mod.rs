//! The whole runtime: signals, queues, the CPU agent, scopes, streams, sampling, agents and memory,
//! over an [`Os`](os::Os) and with no heap.
//!
//! A [`Runtime`] makes [`Signal`]s and [`Queue`]s. A queue runs closures safely, or takes raw
//! [`abi`] packets, and [`Runtime::intercept`] puts interceptors in front of any queue. On Linux,
//! `aqlite-os-linux` supplies the OS and re-exports this module.

mod agent;
mod api;
#[cfg(feature = "code-object")]
mod catalogue;
mod config;
#[doc(hidden)]
pub mod context;
mod copy;
#[cfg(feature = "cpu-agent")]
mod cpu;
mod event_loop;
#[cfg(feature = "code-object")]
pub mod executable;
mod handle;
mod handler;
#[cfg(feature = "kfd")]
mod ipc;
#[cfg(feature = "kfd")]
pub mod kfd;
#[cfg(all(feature = "link", feature = "cpu-agent"))]
mod link;
mod memory;
pub mod os;
mod part;
mod parts;
#[cfg(feature = "probe")]
#[doc(hidden)]
pub mod probe;
mod queue;
#[cfg(feature = "sampling")]
pub mod sampling;
#[cfg(feature = "cpu-agent")]
mod scope;
#[cfg(feature = "selftest")]
pub mod selftest;
mod services;
mod signal;
mod slab;
mod storage;
#[cfg(feature = "stream")]
pub mod stream;
pub mod system;
mod topology;
#[cfg(feature = "probe")]
mod trace;

pub use crate::abi::{self, Condition, Grid};
pub use crate::host::MAX_CLOSURE_BYTES;
pub use crate::{
    Deadline, Error, HandlerId, InterceptorId, Order, Result, Wait, Writer, log, wait_all, wait_any,
};
pub use config::Config;
pub use handle::Runtime;
pub use memory::{Arena, Memory, PAGE, StaticArena};
#[cfg(feature = "sampling")]
pub use os::{SampleTimer, SampledWorker};
pub use queue::{Priority, Queue, QueueInfo, QueueOptions, SoftConsumer};
#[cfg(feature = "cpu-agent")]
pub use scope::{Buffer, Launch, Lent, Scope, Task};
pub use signal::{MAX_IPC_SIGNALS, Signal};
#[cfg(feature = "cpu-agent")]
pub use {
    api::cpu::LentWorker,
    cpu::{KernelFn, Workgroup},
};
