//! GPU ticks as host nanoseconds.

/// The two clocks, read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockPair {
    /// The GPU's counter.
    pub ticks: u64,
    /// The host's clock.
    pub nanos: u64,
}

/// The line through the first and the latest [`ClockPair`]. It measures the counter's rate, which
/// differs between chips, and follows its drift.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClockMap {
    first: ClockPair,
    latest: ClockPair,
}

impl ClockMap {
    /// How far past the latest pair a conversion may reach.
    const MAX_REACH_NANOS: u64 = 50_000_000;

    /// Whether no reading has been added.
    pub fn is_empty(&self) -> bool {
        self.first == ClockPair::default()
    }

    /// Adds a reading. If the counter has restarted, so does the map.
    pub fn record(&mut self, pair: ClockPair) {
        if self.is_empty() || pair.ticks < self.latest.ticks {
            self.first = pair;
        }
        self.latest = pair;
    }

    /// Whether a new pair should be recorded before `ticks` is converted.
    pub fn is_stale_for(&self, ticks: u64) -> bool {
        let span = self.latest.ticks - self.first.ticks;
        span == 0
            || ticks.saturating_sub(self.latest.ticks) > span / 4
            || self.nanos(ticks).saturating_sub(self.latest.nanos) > Self::MAX_REACH_NANOS
    }

    /// The host's time when the counter read `ticks`. Convert both ends of an interval with no
    /// [`ClockMap::record`] between them, and its length is never negative.
    pub fn nanos(&self, ticks: u64) -> u64 {
        let span_ticks = (self.latest.ticks - self.first.ticks).max(1);
        let span_nanos = self.latest.nanos.saturating_sub(self.first.nanos);
        let distance = u128::from(ticks.abs_diff(self.latest.ticks)) * u128::from(span_nanos)
            / u128::from(span_ticks);
        let distance = u64::try_from(distance).unwrap_or(u64::MAX);
        if ticks < self.latest.ticks {
            self.latest.nanos.saturating_sub(distance)
        } else {
            self.latest.nanos.saturating_add(distance)
        }
    }
}
