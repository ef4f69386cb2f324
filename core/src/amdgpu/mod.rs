//! What a driver for AMD GPUs must compute and encode, with no system call: chip families, the
//! kernel's topology text, queue memory sizes, SDMA and PM4 packets, clocks and built-in code.
//!
//! Only the description of a GPU is shown here. The rest serves aqlite's own driver, and is
//! outside the compatibility promise. All of it follows the Linux driver's and LLVM's source. None
//! of it has run on hardware.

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
pub use topology::{Capabilities, Link, MemoryBank, Node};

// For aqlite's own driver, and outside the compatibility promise.
#[doc(hidden)]
pub use {
    clock::{ClockMap, ClockPair},
    code::{BlitArguments, BuiltinKernel, ExerciseArguments, VectorAddArguments},
    context_save::{ContextSave, ContextSaveHeader},
    cu_mask::CuMask,
    interrupts::{INTERRUPT_LINES, Interrupts},
    launch::{ChildMailbox, GridSync},
    pm4::CodeCacheInvalidation,
    queue_error::{Stall, exception_cause},
    scratch::Scratch,
    sdma::SdmaEncoder,
    topology::{Selector, product_name, property, version_number},
};

/// The GPU's page size.
pub const PAGE_BYTES: usize = 4096;

const fn low(address: u64) -> u32 {
    address as u32
}

const fn high(address: u64) -> u32 {
    (address >> 32) as u32
}
