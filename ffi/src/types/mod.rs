//! The types and constants of HSA and of AMD's extensions, under their C names.
//!
//! The headers are generated from these items, and CI compares them with AMD's. An enumeration is
//! an integer here, since C may pass any value.
#![allow(dead_code, non_snake_case, non_upper_case_globals, unused_imports)]

mod agent;
mod code_object;
mod event;
mod loader;
mod memory;
mod packet;
mod queue;
mod sampling;
mod signal;
mod system;
mod unsupported;

pub use {agent::*, code_object::*, event::*, loader::*, memory::*, packet::*, queue::*};
pub use {sampling::*, signal::*, system::*, unsupported::*};

/// `volatile T` in the headers.
pub type Volatile<T> = T;
