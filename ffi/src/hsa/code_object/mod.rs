//! Code objects, executables and AMD's loader extension.

mod diagnosis;
mod executable;
mod launch;
mod legacy;
pub mod loader;
mod reader;
mod registry;
mod symbol;
