//! What a stream that cannot go on is waiting for.

use super::stall::STALL_CHECK_NS;
use crate::signal::POLL_NS;
use crate::{Deadline, Error, Order, Result, Signal, Wait, wait_until};

/// The longest sleep while something that wakes nobody is awaited.
const LONGEST_POLL_NS: u64 = 2_000_000;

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
    seen: [Option<Seen<'a>>; Watch::MAX_SIGNALS],
    /// Something is awaited that wakes nobody.
    pub(crate) polled: bool,
    /// What is awaited depends on other streams, so a stall is looked for from time to time.
    pub(super) may_stall: bool,
    /// Only the agent's progress is needed, to free a ring slot or a signal.
    pub(super) lacks_room: bool,
    /// More can be done at once.
    pub(super) is_ready: bool,
}

impl<'a> Watch<'a> {
    /// The stream's progress signal, its queue's status and two fences, and three of another stream.
    pub const MAX_SIGNALS: usize = 7;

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

    /// The signals that are watched.
    pub fn signals(&self) -> impl Iterator<Item = &'a Signal> + Clone {
        self.seen.iter().map_while(|seen| Some(seen.as_ref()?.signal))
    }

    /// Whether there is a reason to look at the stream again now.
    #[inline]
    pub fn has_changed(&self) -> bool {
        self.is_ready
            || self.seen.iter().map_while(Option::as_ref).any(|seen| {
                seen.signal.load(Order::Acquire) != seen.value
                    || seen.signal.failure().is_some() != seen.failed
            })
    }

    /// In how many nanoseconds to look again even if no signal changes, after `naps` such sleeps in
    /// a row.
    pub fn timeout(&self, naps: u32) -> Option<u64> {
        let poll = self.polled.then(|| (POLL_NS << naps.min(8)).min(LONGEST_POLL_NS));
        poll.or(self.may_stall.then_some(STALL_CHECK_NS))
    }

    /// Waits until it is time to look again, and returns whether a signal changed. `naps` starts at
    /// 0 and is kept from call to call, so that polling backs off.
    ///
    /// # Errors
    /// [`Error::Timeout`] when `wait` ends.
    pub fn wait(&self, wait: Wait, naps: &mut u32) -> Result<bool> {
        let Some(timeout) = self.timeout(*naps) else {
            return wait_until(self.signals(), wait, || self.has_changed()).map(|()| true);
        };
        let now = self.signals().next().ok_or(Error::InvalidArgument)?.hub.platform.now();
        let end = Deadline(now.saturating_add(timeout));
        match wait_until(self.signals(), wait.no_later_than(now, end), || self.has_changed()) {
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
