//! What an agent offers, and what a session asks for.

use crate::{Error, Result};
use core::time::Duration;

/// How samples are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// A timer on the host interrupts the running code.
    HostTrap = 0,
    /// The GPU samples itself, and says why each wave did or did not issue.
    Stochastic = 1,
}

/// What an interval counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Microseconds.
    Microseconds = 0,
    /// The agent's clock cycles.
    Cycles = 1,
    /// Instructions.
    Instructions = 2,
}

impl Method {
    /// Decodes HSA's number for a method.
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::HostTrap, Self::Stochastic].get(number as usize).copied()
    }
}

impl Unit {
    /// Decodes HSA's number for a unit.
    pub fn from_number(number: u32) -> Option<Self> {
        [Self::Microseconds, Self::Cycles, Self::Instructions].get(number as usize).copied()
    }
}

/// One way in which an agent can be sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Configuration {
    /// How samples are taken.
    pub method: Method,
    /// What the intervals count.
    pub unit: Unit,
    /// The shortest interval.
    pub min_interval: u64,
    /// The longest interval.
    pub max_interval: u64,
    /// Whether the interval must be a power of two.
    pub power_of_two: bool,
}

/// How a session samples. Start from [`SamplingOptions::new`] and change fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SamplingOptions {
    /// How samples are taken.
    pub method: Method,
    /// What `interval` counts.
    pub unit: Unit,
    /// The distance between samples.
    pub interval: u64,
    /// How long a sample may wait for others. Less than 1 ms counts as 1 ms. Default: 100 ms.
    pub latency: Duration,
    /// The most samples in one delivery; as many again are kept while the callback has yet to
    /// take those. It is called when there are half as many. It is even, and not 0.
    /// Default: 4,096.
    pub capacity: u32,
    /// For a GPU, the id of a session that the caller has made with the driver, and will end.
    pub driver_id: Option<u32>,
}

impl SamplingOptions {
    /// The defaults, with these three.
    pub const fn new(method: Method, unit: Unit, interval: u64) -> Self {
        Self {
            method,
            unit,
            interval,
            latency: Duration::from_millis(100),
            capacity: 4096,
            driver_id: None,
        }
    }

    /// Host traps at this interval.
    pub const fn every_microseconds(interval: u64) -> Self {
        Self::new(Method::HostTrap, Unit::Microseconds, interval)
    }

    /// Refuses options that are malformed, or that none of `offers` allows.
    pub(crate) fn check(&self, mut offers: impl Iterator<Item = Configuration>) -> Result<()> {
        let allows = |offer: Configuration| {
            (offer.method, offer.unit) == (self.method, self.unit)
                && (offer.min_interval.max(1)..=offer.max_interval).contains(&self.interval)
                && (!offer.power_of_two || self.interval.is_power_of_two())
        };
        let valid = self.capacity != 0 && self.capacity.is_multiple_of(2) && offers.any(allows);
        valid.then_some(()).ok_or(Error::InvalidArgument)
    }
}
