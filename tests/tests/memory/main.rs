//! Where memory comes from, and the table of allocations and locks.
#![allow(clippy::undocumented_unsafe_blocks)]

mod agents;
mod allocations;
mod arena;
mod c_api;
mod locks;
mod mappings;
mod virtual_memory;

// The private map of ranges has tests of its own, and is built here with what it needs.
#[allow(dead_code, unexpected_cfgs)]
#[path = "../../../core/src/runtime/memory"]
mod private {
    mod growable_array;
    mod ranges;
    mod region;

    use aqlite_os_linux::{Memory, PAGE, StaticArena};
    use {growable_array::GrowableArray, region::Mapping};
}

use aqlite_os_linux::system::{Pool, System, SystemConfig};
use aqlite_os_linux::{Error, Result};

fn start() -> System {
    System::new(&SystemConfig::new()).unwrap()
}

/// The coarse-grained VRAM of a GPU.
fn gpu_pool(system: &System, gpu: usize) -> Pool<'_> {
    system.agents().filter(|agent| agent.is_device()).nth(gpu).unwrap().pool(0).unwrap()
}

/// Runs a test that measures the whole process in a process of its own.
fn alone(test: impl FnOnce()) {
    let Some(mut command) = aqlite_tests::process::rerun() else {
        return test();
    };
    let (printed, _) = aqlite_tests::c::succeed(&mut command);
    assert!(printed.contains("1 passed"), "{printed}");
}
