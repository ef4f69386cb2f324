//! A program for the tests, which uses the engine and has no runtime.

use aqlite_core::{Hub, Platform, Signal};

struct OneThread;

// SAFETY: the program has one thread.
unsafe impl Platform for OneThread {
    fn now(&self) -> u64 {
        0
    }

    fn thread_id(&self) -> usize {
        1
    }
}

fn main() -> aqlite_core::Result<()> {
    static HUB: Hub = Hub::new(&OneThread);
    Signal::new(&HUB, 0).wait_for_completion()
}
