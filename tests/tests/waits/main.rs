//! Waits that meet failed work, waits from callbacks, and what many waiters cost.
#![allow(clippy::undocumented_unsafe_blocks)]

mod callbacks;
mod event_loop;
mod failures;
mod futures;
mod ipc;
mod process;
mod scale;
#[allow(dead_code, unused_imports)]
#[path = "../engine/support.rs"]
mod support;
