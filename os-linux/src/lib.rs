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
//! The runtime itself is portable, and is [`aqlite_core::runtime`]. This crate binds it to Linux and
//! re-exports it. A [`Runtime`] makes [`Signal`]s and [`Queue`]s. A queue runs closures safely, or
//! takes raw [`abi`] packets, and [`Runtime::intercept`] puts interceptors in front of any queue.
//!
//! Items that this documentation does not show serve aqlite's own crates, and are outside the
//! compatibility promise.
//!
//! # Features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `cpu-agent`, a default | Kernels and scopes on the host's cores |
//! | `probe`, a default | Lets the `aqlite` command look into the program. It implies `sampling` |
//! | `code-object` | The module `executable`, which loads AMDGPU code |
//! | `kfd` | The module `kfd`, which makes AMD GPUs agents |
//! | `stream`, `link`, `sampling`, `selftest` | The module of that name |
#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(clippy::missing_errors_doc)]

mod descriptor;
#[cfg(feature = "link")]
pub mod link;
mod linux;
mod sys;

#[doc(inline)]
pub use aqlite_core::runtime::*;
pub use descriptor::PollDescriptor;
