//! Loom models of the core's own code, which `aqlite_loom` is. See docs/testing.md.
#![allow(unsafe_code)]

mod call_counts;
mod event_loop;
mod handlers;
mod hostcall;
mod intercept;
mod interrupts;
mod link;
mod machine;
mod parts;
mod ring;
mod sampling;
mod scheduler;
mod signal;
mod slab;
mod stream;
mod sync;
mod tables;

// What the source in `parts` takes from its crate.
use aqlite_loom::{Deadline, Error, Platform, Result, Wait, abi, atomic, host, runtime};
