//! When a worker should stand back from a ring.
//!
//! A worker on the heels of a producer reads each slot's cache line just before the producer writes
//! it, and both then go at the speed of the link between their cores. So one that catches up with
//! a long burst waits until the producer is well ahead.

use core::mem::take;

/// Long enough for a producer to get beyond what either core prefetches.
pub(super) const STAND_BACK_NS: u64 = 6_000;
/// A producer would fill a smaller ring meanwhile, and have to wait.
pub(super) const LEAST_RING: u32 = 512;
/// This many dispatches take several times as long as standing back can delay the last of them.
const LONG_BURST: u32 = 256;
/// Standing back was worth it if it gathered this many.
const GOOD_BACKLOG: u32 = 32;

#[derive(Default)]
pub(super) struct Pace {
    /// Dispatches that were in the ring by the time that the one before had run.
    burst: u32,
    /// Whether the worker has stood back, and not yet caught up again.
    is_behind: bool,
}

impl Pace {
    /// Notes a dispatch that no signal awaits.
    #[inline(always)]
    pub fn count(&mut self, was_waiting: bool) {
        self.burst = self.burst.saturating_add(was_waiting.into());
    }

    /// Notes a packet that somebody may be waiting for. Behind a backlog it is only a checkpoint.
    #[inline(always)]
    pub fn interrupt(&mut self) {
        if !self.is_behind {
            self.burst = 0;
        }
    }

    /// Notes that the ring is empty, and returns whether to stand back.
    #[inline(always)]
    pub fn catch_up(&mut self, may_stand_back: bool) -> bool {
        let was_behind = take(&mut self.is_behind);
        let enough = if was_behind { GOOD_BACKLOG } else { LONG_BURST };
        self.is_behind = may_stand_back && self.burst >= enough;
        if was_behind || self.is_behind {
            self.burst = 0;
        }
        self.is_behind
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(pace: &mut Pace, waiting: u32) -> bool {
        (0..waiting).for_each(|_| pace.count(true));
        pace.catch_up(true)
    }

    #[test]
    fn it_stands_back_after_a_long_burst_and_for_as_long_as_that_gathers_a_backlog() {
        let pace = &mut Pace::default();
        assert!(!after(pace, LONG_BURST - 1));
        assert!(after(pace, 1));
        assert!(after(pace, GOOD_BACKLOG));
        assert!(!after(pace, GOOD_BACKLOG - 1));
        assert!(!after(pace, LONG_BURST - 1));
    }

    #[test]
    fn a_packet_that_may_be_awaited_ends_a_burst() {
        let pace = &mut Pace::default();
        (0..LONG_BURST).for_each(|_| pace.count(true));
        assert!(!pace.catch_up(false));
        pace.interrupt();
        assert!(!after(pace, LONG_BURST - 1));
    }
}
