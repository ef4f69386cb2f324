//! HSA/AQL queueing with no heap and no OS.
#![no_std]
#![deny(unsafe_code)]
#![allow(dead_code)]

pub mod abi;
#[cfg(feature = "amdgpu")]
pub mod amdgpu;
pub mod atomic;
#[cfg(feature = "code-object")]
pub mod code_object;
mod error;

pub use error::{Error, Result};
