//! Linux as the [`Platform`] of a runtime's signals.

use crate::sys::{clock, futex, membarrier, thread};
use aqlite_core::{Deadline, Platform};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};

pub(crate) struct Linux {
    /// Whether a fence reaches every thread, so that writers need none.
    pub asymmetric: bool,
}

impl Linux {
    pub fn new(asymmetric: bool) -> &'static Self {
        match asymmetric && membarrier::register() {
            true => &Self { asymmetric: true },
            false => &Self { asymmetric: false },
        }
    }
}

// SAFETY: live threads have distinct, nonzero ids. The hub is asymmetric only if `asymmetric` is
// set, and then `membarrier` reaches every thread.
unsafe impl Platform for Linux {
    fn now(&self) -> u64 {
        clock::now()
    }

    fn thread_id(&self) -> usize {
        thread::current_id()
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        futex::wait(word, expected, deadline);
    }

    fn wake(&self, word: &AtomicU32) {
        futex::wake(word);
    }

    fn yield_now(&self) {
        thread::yield_now();
    }

    fn fence_all_threads(&self) {
        fence(SeqCst);
        if self.asymmetric {
            membarrier::fence_all_threads();
        }
    }
}
