//! Time limits for calls that wait.

use crate::{Deadline, Platform};
use core::time::Duration;

/// How long a call may wait, and whether it may sleep. A `Duration` or [`Deadline`] converts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub(crate) nanoseconds: u64,
    relative: bool,
    pub(crate) active: bool,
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

    /// Spins and yields but never sleeps: the lowest latency, at the price of a core. In a runtime, a
    /// real-time thread does sleep after a millisecond, since it would starve the others on its core.
    #[must_use]
    pub const fn active(self) -> Self {
        Self { active: true, ..self }
    }

    /// The same wait with its end fixed now, for use by several calls in a row.
    #[must_use]
    pub(crate) fn fixed(self, platform: &dyn Platform) -> Self {
        let nanoseconds =
            if self.relative { self.deadline(platform.now()).0 } else { self.nanoseconds };
        Self { nanoseconds, relative: false, ..self }
    }

    /// When a wait that starts at `now`, in nanoseconds on the platform's clock, ends.
    pub const fn deadline(self, now: u64) -> Deadline {
        Deadline(if self.relative {
            now.saturating_add(self.nanoseconds)
        } else {
            self.nanoseconds
        })
    }

    /// This wait, ended at `latest` if it would go on longer.
    #[must_use]
    pub(crate) fn no_later_than(self, now: u64, latest: Deadline) -> Self {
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
