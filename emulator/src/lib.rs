//! Runs AMDGPU kernels on any machine.
#![no_std]
#![deny(unsafe_code)]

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

pub use execution::{Execution, Step};
pub use fault::{Cause, Fault, Space};
pub use interpreter::{Interpreter, Position};
pub use isa::Instruction;
pub use launch::{Launch, MAX_GROUP_BYTES, MAX_PRIVATE_BYTES, MAX_WORKGROUP_SIZE, TrapHandler};
pub use memory::{Machine, Region};
pub use simd::Level;
pub use wave::LANES;
