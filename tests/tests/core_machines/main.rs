//! The core's state machines, stepped by hand on one thread with no OS under them.
#![allow(clippy::undocumented_unsafe_blocks)]

mod batches;
mod bench;
mod intercept;
mod packets;
mod processor;
mod rings;
mod signals;
