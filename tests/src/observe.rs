//! Looking at what other threads, and the process as a whole, have come to.

use std::time::{Duration, Instant};

/// Far longer than anything in a test takes, however loaded the machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `holds` says so, and panics if that takes [`PATIENCE`].
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came to hold");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// A number from `/proc/self/status`, such as `"Threads:"`. Sizes are in KiB.
pub fn status(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// The process's resident memory, without the pages of files.
pub fn resident_kib() -> u64 {
    status("RssAnon:")
}
