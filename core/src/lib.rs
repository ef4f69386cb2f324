//! HSA/AQL queueing with no heap and no OS.
#![no_std]
#![deny(unsafe_code)]

mod error;

pub use error::{Error, Result};
