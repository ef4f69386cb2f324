//! The limits that `engine::limits` and `tests/c/limits.c` leave, each reached at its default.
//! `tests/limits` runs all three under a memory cap.
#![allow(clippy::undocumented_unsafe_blocks)]

mod engine;
mod gpu;
mod printf;
mod streams;

use aqlite_os_linux::{Config, Error, Result, Runtime};

/// A runtime with every limit at its default.
fn runtime() -> Runtime {
    let mut config = Config::new();
    config.workers = 2;
    Runtime::with_config(&config).unwrap()
}

/// Makes things until one is refused.
fn all_of<T>(mut make: impl FnMut() -> Result<T>) -> (Vec<T>, Error) {
    let mut made = Vec::new();
    loop {
        match make() {
            Ok(thing) => made.push(thing),
            Err(cause) => return (made, cause),
        }
    }
}
