//! The limits that `engine::limits` and `tests/c/limits.c` leave, each reached at its default.
//! `tests/limits` runs all three under a memory cap.
#![allow(clippy::undocumented_unsafe_blocks)]

mod code_objects;
mod engine;
mod gpu;
mod printf;
mod streams;

use aqlite_os_linux::{Config, Runtime};
use aqlite_tests::all_of;

/// A runtime with every limit at its default.
fn runtime() -> Runtime {
    let mut config = Config::new();
    config.workers = 2;
    Runtime::with_config(&config).unwrap()
}
