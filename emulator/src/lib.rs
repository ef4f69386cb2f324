//! Runs AMDGPU kernels on any machine, and checks each of their memory accesses.
//!
//! It interprets RDNA3 compute code in wave32. [`add`] gives a system a GPU agent that does so:
//!
//! ```
//! use aqlite_os_linux::system::{System, SystemConfig};
//!
//! let system = System::new(&SystemConfig::new())?;
//! let gpu = aqlite_emulator::add(&system, "gfx1100")?;
//! // Load code objects for `gpu` and make queues on it, as for any GPU.
//! assert_eq!(gpu.info().wavefront_size, 32);
//! # Ok::<(), aqlite_os_linux::Error>(())
//! ```
//!
//! The interpreter also works alone. Implement [`Machine`] for your memory, check a packet with
//! [`Launch`], start it as an [`Execution`], and run that with an [`Interpreter`] on each thread.
#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(clippy::missing_errors_doc)]
#![deny(unsafe_code)]

#[cfg(feature = "agent")]
mod agent;
mod execution;
mod fault;
mod float;
mod interpreter;
mod isa;
mod launch;
mod lower;
mod memory;
mod op;
mod scalar;
mod simd;
mod value;
mod vector;
mod wave;

#[cfg(feature = "agent")]
pub use agent::{MAX_DISPATCHES, add};
pub use execution::{Execution, Step};
pub use fault::{Cause, Fault, Space};
pub use interpreter::{Interpreter, Position};
pub use isa::Instruction;
pub use launch::{Launch, MAX_GROUP_BYTES, MAX_PRIVATE_BYTES, MAX_WORKGROUP_SIZE, TrapHandler};
pub use memory::{Machine, Region};
pub use simd::Level;
pub use wave::LANES;
