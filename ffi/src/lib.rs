//! aqlite's C ABI. Each entry point checks, converts and calls; the logic is in the other crates.
//!
//! # Adding a call
//! Write it in its family's file with a doc comment and `#[export(...)]`, whose first option says
//! whether the call may wait, and then run `make headers`. That function is the one source of the
//! symbol, its hook in the tools' API table, its prototype and its place in `docs/symbols.md`.
//! Types and constants whose names start with `hsa_`, `amd_` or `aqlite_` reach the headers in the
//! same way: `declare.rs` has the macros for them, and `argument.rs` the types of arguments.
//!
//! # Layers
//! A module uses only those before it: `failure`, `status`, `argument`, `types`, `boundary`, then
//! `freestanding` and `host`, the families of calls (`log`, `link`, `hsa`, `linux`), and `start`.
#![no_std]
#![allow(non_camel_case_types)]
// The type of a C function says `CStatus`, where a Rust function says `hsa_status_t`.
#![deny(improper_ctypes_definitions)]
// Without every feature, some of the shared helpers have no caller.
#![cfg_attr(
    not(all(feature = "tool-loader", feature = "stream")),
    allow(dead_code, unused_imports, unused_macros)
)]

// Only the workspace's own checks build this crate with unwinding, which needs `std`.
#[cfg(not(panic = "abort"))]
extern crate std;

#[macro_use]
mod declare;

mod argument;
mod boundary;
mod failure;
#[cfg(not(feature = "linux"))]
mod freestanding;
mod growing;
#[cfg(feature = "hsa")]
mod hsa;
#[cfg(feature = "link")]
mod link;
#[cfg(feature = "linux")]
mod linux;
#[cfg(feature = "log")]
mod log;
#[cfg(all(feature = "hsa", not(feature = "linux")))]
mod no_os;
#[cfg(feature = "linux")]
mod process;
mod queue_index;
mod signal_value;
#[cfg(feature = "hsa")]
mod start;
mod status;
#[cfg(feature = "log")]
mod text;
mod types;

// What the HSA calls need from the machine, beyond the runtime's `Os`.
#[cfg(all(feature = "hsa", not(feature = "linux")))]
use no_os as host;
#[cfg(feature = "linux")]
use process as host;

/// What a family of calls needs.
mod prelude {
    pub use crate::argument::*;
    pub use crate::failure::*;
    pub use crate::status::*;
    pub use crate::types::*;
    pub use aqlite_core::Order;
    #[cfg(feature = "hsa")]
    pub use aqlite_core::runtime::system::System;
    pub use aqlite_ffi_codegen::{export, names_arguments};
    pub use core::ffi::{c_char, c_int, c_void};
}
