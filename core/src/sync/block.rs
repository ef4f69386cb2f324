//! The one waiting loop: spin briefly, yield for a while, then sleep.

use crate::atomic::{AtomicU32, Ordering::*, spin_loop};
use crate::{Deadline, Error, Hub, Platform, Result};
use core::time::Duration;

/// Checks between two yields: about a microsecond.
const BURST: usize = 32;
/// The first nap of a waiter whose writer wakes nobody. Naps then double, up to the longest.
pub(crate) const POLL_NS: u64 = 20_000;
const LONGEST_POLL_NS: u64 = 8_000_000;

/// How long a call may wait, and whether it may sleep. A `Duration` or [`Deadline`] converts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    nanoseconds: u64,
    relative: bool,
    active: bool,
}

impl Wait {
    /// No time limit.
    pub const FOREVER: Self = Self::until(Deadline::NEVER);
    /// Tests once.
    pub const NONE: Self = Self::until(Deadline::NOW);

    /// Gives up at `deadline`.
    pub const fn until(deadline: Deadline) -> Self {
        Self { nanoseconds: deadline.0, relative: false, active: false }
    }

    /// Gives up after this many nanoseconds. Any value is fine.
    pub const fn nanoseconds(nanoseconds: u64) -> Self {
        Self { nanoseconds, relative: true, active: false }
    }

    /// Spins and yields but never sleeps: the lowest latency, at the price of a core.
    #[must_use]
    pub const fn active(self) -> Self {
        Self { active: true, ..self }
    }

    /// The same wait with its end fixed now, for use by several calls in a row.
    #[doc(hidden)]
    #[must_use]
    pub fn fixed(self, platform: &dyn Platform) -> Self {
        let nanoseconds =
            if self.relative { self.deadline(platform.now()).0 } else { self.nanoseconds };
        Self { nanoseconds, relative: false, ..self }
    }

    /// When a wait that starts at `now` ends.
    #[doc(hidden)]
    pub const fn deadline(self, now: u64) -> Deadline {
        Deadline(if self.relative {
            now.saturating_add(self.nanoseconds)
        } else {
            self.nanoseconds
        })
    }

    /// This wait, ended at `latest` if it would go on longer.
    #[doc(hidden)]
    #[must_use]
    pub fn no_later_than(self, now: u64, latest: Deadline) -> Self {
        Self { nanoseconds: self.deadline(now).min(latest).0, relative: false, ..self }
    }
}

impl From<Duration> for Wait {
    fn from(timeout: Duration) -> Self {
        Self::nanoseconds(Deadline::after(0, timeout).0)
    }
}

impl From<Deadline> for Wait {
    fn from(deadline: Deadline) -> Self {
        Self::until(deadline)
    }
}

/// Decides how long to stay awake before sleeping, from how earlier waits in the same place went.
///
/// Yielding lets a writer on the same core run at once, but beside a busy thread it forfeits a
/// time slice that a sleeper would keep. And staying awake is waste where waits are long. So
/// `history` counts how many short waits must pass before it is tried again.
#[derive(Debug)]
pub struct Spinner<'a> {
    history: &'a AtomicU32,
    started: u64,
    until: u64,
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

/// Where a waiter sleeps, and how it asks to be woken.
pub(crate) struct Spot<'a> {
    /// Bumped with release, then woken, by whoever answers `arm`.
    pub epoch: &'a AtomicU32,
    /// For the [`Spinner`].
    pub history: &'a AtomicU32,
    /// How many signals one check reads.
    pub breadth: usize,
    /// Whether a device, rather than another thread, is to end the wait.
    pub awaits_device: bool,
    /// Asks for one wake-up, with a release. Returns a first nap if some writer wakes nobody.
    pub arm: &'a dyn Arm,
}

/// A closure for [`Spot::arm`]. The table of a `dyn Fn` would link a second copy of each.
pub(crate) trait Arm {
    fn arm(&self) -> Option<u64>;
}

impl<F: Fn() -> Option<u64>> Arm for F {
    fn arm(&self) -> Option<u64> {
        self()
    }
}

impl Hub {
    /// Waits until `ready`, which the caller has just found false.
    pub(crate) fn block(
        &self,
        wait: Wait,
        spot: &Spot<'_>,
        ready: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        if wait.nanoseconds == 0 {
            return Err(Error::Timeout);
        }
        let burst = if self.spin_ns == 0 { 0 } else { BURST / (1 + spot.breadth / 8) };
        if spin(burst, ready) {
            return Ok(());
        }
        let platform = self.platform;
        let mut now = platform.now();
        let deadline = wait.deadline(now);
        let mut spinner = Spinner::start(spot.history, now, self.spin_ns);
        let mut naps: u32 = 0;
        loop {
            let drove = platform.drive();
            if drove == Some(true) {
                naps = 0;
            } else if cfg!(feature = "amdgpu") && spot.awaits_device && now < spinner.until {
                // A device does not need this core, so yielding it would only cost a system call.
            } else if wait.active {
                platform.yield_now();
            } else if !spinner.linger(platform, now) {
                // Acquire: a bump that this load sees brings the writer's value with it.
                let epoch = spot.epoch.load(Acquire);
                let poll = spot.arm.arm().or(drove.map(|_| POLL_NS));
                // Pairs with the writer's fence between its store and its look for sleepers:
                // either it sees the request, or `ready` sees the store.
                platform.fence_all_threads();
                if ready() {
                    break;
                }
                let nap =
                    poll.map_or(u64::MAX, |first| (first << naps).min(first.max(LONGEST_POLL_NS)));
                naps = (naps + 1).min(16);
                platform.wait(spot.epoch, epoch, deadline.min(Deadline(now.saturating_add(nap))));
            }
            if ready() || (naps == 0 && drove != Some(true) && spin(burst, ready)) {
                break;
            }
            now = platform.now();
            if now >= deadline.0 {
                spinner.finish(now);
                return if ready() { Ok(()) } else { Err(Error::Timeout) };
            }
        }
        spinner.finish(platform.now());
        Ok(())
    }
}

fn spin(checks: usize, ready: &mut dyn FnMut() -> bool) -> bool {
    (0..checks).any(|_| {
        spin_loop();
        ready()
    })
}
