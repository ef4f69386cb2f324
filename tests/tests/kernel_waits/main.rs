//! Waiting calls from inside kernels and sampling callbacks, with threads and in poll mode.
#![allow(clippy::undocumented_unsafe_blocks)]

mod endings;
mod nesting;
mod progress;
mod sampling;
#[allow(dead_code)]
#[path = "../engine/support.rs"]
mod support;

use support::*;

/// Runs a test with spare workers, with none, on one worker, and in poll mode.
fn in_each_mode(test: fn(&Runtime)) {
    with(|_| (), test);
    with(|it| (it.workers, it.spare_workers) = (2, 0), test);
    with(|it| it.workers = 1, test);
    with(|it| it.poll_mode = true, test);
}

/// Submits a dispatch of a raw kernel, and returns its completion signal.
fn launch(runtime: &Runtime, queue: &Queue, kernel: KernelObject, workgroups: u32) -> Signal {
    let done = runtime.signal(1).unwrap();
    submit(
        queue,
        KernelDispatch::new(kernel, Grid::new_1d(workgroups, 1)).completion(done.handle()),
    );
    done
}
