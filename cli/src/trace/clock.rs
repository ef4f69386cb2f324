//! Turns the time-stamp counter's readings in records into nanoseconds.

use aqlite_os_linux::Runtime;
use aqlite_os_linux::probe::{Kind, Record, ticks};
use std::fs;
use std::path::Path;

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// Both clocks at one moment.
#[derive(Clone, Copy)]
pub struct Moment {
    ticks: u64,
    nanoseconds: u64,
}

impl Moment {
    /// `None` unless the kernel trusts the counter on all cores. A GPU's times are on the monotonic
    /// clock, which the counter follows only on average, so beside a GPU it is not used either.
    pub fn now() -> Option<Self> {
        let is_trusted = fs::read(CLOCK_SOURCE).is_ok_and(|source| source == b"tsc\n");
        (is_trusted && !Path::new("/dev/kfd").exists()).then(Self::read)?
    }

    /// The tightest of a few readings, since one may be interrupted.
    pub fn read() -> Option<Self> {
        let reading = |_| {
            let (before, nanoseconds) = (ticks()?, Runtime::now());
            let spread = ticks()?.wrapping_sub(before);
            Some((spread, Self { ticks: before + spread / 2, nanoseconds }))
        };
        (0..8).filter_map(reading).min_by_key(|(spread, _)| *spread).map(|(_, moment)| moment)
    }
}

pub struct Scale {
    first: Moment,
    nanoseconds_a_tick: f64,
    latest: u64,
}

impl Scale {
    pub fn between(first: Moment, last: Moment) -> Self {
        let ticks = last.ticks.saturating_sub(first.ticks).max(1);
        let nanoseconds_a_tick = (last.nanoseconds - first.nanoseconds) as f64 / ticks as f64;
        Self { first, nanoseconds_a_tick, latest: first.ticks }
    }

    /// Converts the time in the next record, if that is in ticks.
    pub fn convert(&mut self, record: &mut Record) {
        let is_ticks = match record.kind() {
            Some(Kind::Begin) => record.detail == 0,
            Some(Kind::HostCall) => true,
            Some(Kind::End) => record.words[2] == 0,
            _ => false,
        };
        if is_ticks {
            // A core may read the counter a little ahead of its turn. The records' order is true.
            self.latest = self.latest.max(record.words[1]);
            let elapsed = (self.latest - self.first.ticks) as f64 * self.nanoseconds_a_tick;
            record.words[1] = self.first.nanoseconds.saturating_add(elapsed as u64);
        }
    }
}
