//! What a stream that cannot go on is waiting for.

use crate::signal::POLL_NS;
use crate::{Deadline, Error, Order, Result, Signal, Wait, wait_until};

/// The longest nap while something that wakes nobody is awaited.
const LONGEST_POLL_NS: u64 = 2_000_000;
/// How often a blocked barrier's dependency is checked for a fault that its agent does not pass on.
const AUDIT_NS: u64 = 100_000_000;

#[derive(Clone, Copy)]
struct Seen<'a> {
    signal: &'a Signal,
    value: i64,
    failed: bool,
}

/// Signals, of which a change in any is a reason to look at a stream again.
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct Watch<'a> {
    /// The stream's own bell, status and two completion signals, and three of another stream.
    seen: [Option<Seen<'a>>; 7],
    /// Something is awaited that wakes nobody.
    pub(super) polled: bool,
    /// A barrier in the ring depends on work elsewhere.
    pub(super) audited: bool,
}

impl<'a> Watch<'a> {
    /// Adds a signal as it is now. The caller tests its condition afterwards.
    pub(super) fn add(&mut self, signal: &'a Signal) {
        self.push(signal, signal.load(Order::Acquire), signal.failure().is_some());
    }

    /// Adds a completion signal that was found pending.
    pub(super) fn add_pending(&mut self, signal: &'a Signal) {
        self.push(signal, 1, false);
    }

    fn push(&mut self, signal: &'a Signal, value: i64, failed: bool) {
        match self.seen.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(Seen { signal, value, failed }),
            None => self.polled = true,
        }
    }

    /// Waits until it is time to look again, or fails with [`Error::Timeout`] when `wait` ends.
    /// `naps` starts at 0 and is kept from call to call, so that polling backs off. Returns
    /// whether a signal changed.
    pub fn wait(&self, wait: Wait, naps: &mut u32) -> Result<bool> {
        let seen = self.seen.iter().map_while(Option::as_ref);
        let changed = || {
            seen.clone().any(|seen| {
                seen.signal.load(Order::Acquire) != seen.value
                    || seen.signal.failure().is_some() != seen.failed
            })
        };
        let signals = seen.clone().map(|seen| seen.signal);
        let nap = match (self.polled, self.audited) {
            (true, _) => (POLL_NS << (*naps).min(8)).min(LONGEST_POLL_NS),
            (false, true) => AUDIT_NS,
            (false, false) => return wait_until(signals, wait, changed).map(|()| true),
        };
        let first = signals.clone().next().ok_or(Error::InvalidArgument)?;
        let now = first.hub.platform.now();
        let end = Deadline(now.saturating_add(nap));
        match wait_until(signals, wait.no_later_than(now, end), changed) {
            Err(Error::Timeout) if wait.deadline(now) > end => {
                *naps = naps.saturating_add(1);
                Ok(false)
            }
            outcome => {
                *naps = 0;
                outcome.map(|()| true)
            }
        }
    }
}
