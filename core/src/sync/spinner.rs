//! The part of a wait that is spent awake.

use crate::Platform;
use crate::atomic::{AtomicU32, Ordering::Relaxed};

/// Decides how long to stay awake before sleeping, from how earlier waits in the same place went.
///
/// Yielding lets a writer on the same core run at once, but beside a busy thread it forfeits a
/// time slice that a sleeper would keep. And staying awake is waste where waits are long. So
/// `history` counts how many short waits must pass before it is tried again.
#[derive(Debug)]
pub struct Spinner<'a> {
    history: &'a AtomicU32,
    started: u64,
    pub(crate) until: u64,
}

impl<'a> Spinner<'a> {
    const LONG_NS: u64 = 250_000;
    const AFTER_SLOW_YIELD: u32 = 64;

    /// Begins a wait that may stay awake for `budget` nanoseconds.
    pub fn start(history: &'a AtomicU32, now: u64, budget: u64) -> Self {
        let budget = if history.load(Relaxed) == 0 { budget } else { 0 };
        Self { history, started: now, until: now.saturating_add(budget) }
    }

    /// Yields once and returns true, or returns false when it is time to sleep.
    pub fn linger(&mut self, platform: &dyn Platform, now: u64) -> bool {
        if now >= self.until {
            return false;
        }
        platform.yield_now();
        if platform.now().saturating_sub(now) > Self::LONG_NS {
            self.history.store(Self::AFTER_SLOW_YIELD, Relaxed);
        }
        true
    }

    /// Records how long the wait took.
    pub fn finish(self, now: u64) {
        let before = self.history.load(Relaxed);
        let long = now.saturating_sub(self.started) > Self::LONG_NS;
        let after = if long { before.max(1) } else { before.saturating_sub(1) };
        if after != before {
            self.history.store(after, Relaxed);
        }
    }
}
