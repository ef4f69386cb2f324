//! What a driver for AMD GPUs must compute and encode, with no system call: chip families, the
//! kernel's topology text, queue memory sizes, SDMA and PM4 packets, clocks and built-in code.
//!
//! All of it follows the Linux driver's and LLVM's source. None of it has run on hardware.

mod chip;
mod clock;
mod code;
mod context_save;
mod cu_mask;
mod interrupts;
mod launch;
mod pm4;
mod queue_error;
mod scratch;
mod sdma;
mod topology;

pub use chip::{Chip, Family};
pub use clock::{ClockMap, ClockPair};
pub use code::{BlitArguments, BuiltinKernel, ExerciseArguments, VectorAddArguments};
pub use context_save::{ContextSave, ContextSaveHeader};
pub use cu_mask::CuMask;
pub use interrupts::{INTERRUPT_LINES, Interrupts};
pub use launch::{ChildMailbox, GridSync};
pub use pm4::CodeCacheInvalidation;
pub use queue_error::{Stall, exception_cause};
pub use scratch::Scratch;
pub use sdma::SdmaEncoder;
pub use topology::{Capabilities, Link, MemoryBank, Node, Selector};
pub use topology::{product_name, property, version_number};

/// The GPU's page size.
pub const PAGE_BYTES: usize = 4096;

const fn low(address: u64) -> u32 {
    address as u32
}

const fn high(address: u64) -> u32 {
    (address >> 32) as u32
}
