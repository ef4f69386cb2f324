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
    /// Without a runtime there is no scheduler to adapt to.
    const ADAPTS: bool = cfg!(feature = "host");
    const LONG_NS: u64 = 250_000;
    const AFTER_SLOW_YIELD: u32 = 64;
    /// A yield that takes longer than this has let another thread run.
    const SWITCH_NS: u64 = 1_000;
    /// In `history`, in place of a count of 0: the last yield did so.
    const CROWDED: u32 = 1 << 31;

    /// Whether another thread has just wanted this core, so that spinning would keep it waiting.
    pub(crate) fn is_crowded(history: &AtomicU32) -> bool {
        Self::ADAPTS && history.load(Relaxed) == Self::CROWDED
    }

    /// Begins a wait that may stay awake for `budget` nanoseconds.
    pub fn start(history: &'a AtomicU32, now: u64, budget: u64) -> Self {
        let budget =
            if !Self::ADAPTS || history.load(Relaxed) & !Self::CROWDED == 0 { budget } else { 0 };
        Self { history, started: now, until: now.saturating_add(budget) }
    }

    /// Yields once and returns true, or returns false when it is time to sleep.
    pub fn linger(&mut self, platform: &dyn Platform, now: u64) -> bool {
        if now >= self.until {
            return false;
        }
        platform.yield_now();
        if !Self::ADAPTS {
            return true;
        }
        self.record(match platform.now().saturating_sub(now) {
            ..Self::SWITCH_NS => 0,
            Self::SWITCH_NS..Self::LONG_NS => Self::CROWDED,
            _ => Self::AFTER_SLOW_YIELD,
        });
        true
    }

    /// Records how long the wait took.
    pub fn finish(self, now: u64) {
        let is_long = now.saturating_sub(self.started) > Self::LONG_NS;
        match (self.history.load(Relaxed) & !Self::CROWDED, is_long) {
            (0, true) => self.record(1),
            (count @ 1.., false) => self.record(count - 1),
            _ => {}
        }
    }

    /// Writers read the same cache line, so only a change is stored.
    fn record(&self, history: u32) {
        if Self::ADAPTS && self.history.load(Relaxed) != history {
            self.history.store(history, Relaxed);
        }
    }
}
