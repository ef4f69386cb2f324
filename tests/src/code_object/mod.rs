//! Code objects and device behaviour for tests that have no GPU compiler.

pub mod exercise;
mod message_pack;
mod sample;
mod wave;

pub use message_pack::Value;
pub use sample::{Relocation, Sample, SampleSymbol};
pub use wave::{Wave, printf_message};
