//! aqlite on Linux: a runtime with signals, queues and a CPU agent, over libc alone and with no
//! heap.
//!
//! ```
//! use aqlite_os_linux::Runtime;
//!
//! let runtime = Runtime::new()?;
//! let queue = runtime.queue()?;
//! let mut squares = [0usize; 10_000];
//! queue.for_each_chunk(&mut squares, 256, |offset, chunk| {
//!     for (i, square) in (offset..).zip(chunk) {
//!         *square = i * i;
//!     }
//! })?;
//! assert_eq!(squares[9_999], 99_980_001);
//! # Ok::<(), aqlite_os_linux::Error>(())
//! ```
//!
//! A [`Runtime`] makes [`Signal`]s and [`Queue`]s. A queue runs closures safely, or takes raw
//! [`abi`] packets, and [`Runtime::intercept`] puts interceptors in front of any queue.
//!
//! Items that this documentation does not show serve aqlite's own crates, and are outside the
//! compatibility promise.
#![no_std]

mod background;
mod config;
#[doc(hidden)]
pub mod context;
mod copy;
#[cfg(feature = "cpu-agent")]
mod cpu;
#[cfg(feature = "code-object")]
pub mod executable;
mod handler;
#[cfg(feature = "kfd")]
pub mod kfd;
#[cfg(feature = "link")]
pub mod link;
mod memory;
#[allow(dead_code)]
mod part;
mod platform;
#[cfg(feature = "probe")]
#[doc(hidden)]
pub mod probe;
mod queue;
mod runtime;
#[cfg(feature = "sampling")]
pub mod sampling;
#[cfg(feature = "cpu-agent")]
mod scope;
#[cfg(feature = "selftest")]
pub mod selftest;
#[allow(dead_code)]
mod services;
mod signal;
mod slab;
mod state;
#[allow(dead_code)]
mod storage;
#[cfg(feature = "stream")]
pub mod stream;
mod sys;
pub mod system;

pub use aqlite_core::abi::{self, Condition, Grid};
pub use aqlite_core::host::MAX_CLOSURE_BYTES;
pub use aqlite_core::{
    Deadline, Error, HandlerId, InterceptorId, Order, Result, Wait, Writer, log, wait_all, wait_any,
};
pub use config::Config;
#[cfg(feature = "cpu-agent")]
pub use cpu::{KernelFn, LentWorker, Workgroup};
pub use memory::{Arena, Memory, PAGE, StaticArena};
pub use queue::{Priority, Queue, QueueInfo, QueueOptions, SoftConsumer};
pub use runtime::Runtime;
#[cfg(feature = "cpu-agent")]
pub use scope::{Buffer, Launch, Lent, Scope, Task};
pub use signal::Signal;
#[doc(hidden)]
pub use sys::{Native, thread_slot::ThreadSlot};
