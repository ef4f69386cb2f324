//! Where memory comes from, and the table of allocations and locks.
#![allow(clippy::undocumented_unsafe_blocks)]

mod arena;
mod mappings;

/// Runs a test that measures the whole process in a process of its own.
fn alone(test: impl FnOnce()) {
    let Some(mut command) = aqlite_tests::process::rerun() else {
        return test();
    };
    let (printed, _) = aqlite_tests::c::succeed(&mut command);
    assert!(printed.contains("1 passed"), "{printed}");
}
