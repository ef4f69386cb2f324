//! Work that will never complete its signal.
//!
//! The value counts down as work completes, and the signal separately counts the units that were
//! abandoned. A wait fails only where it would have succeeded had those completed, so a failure
//! releases no waiter while the rest of the work that it waits for can still write memory.

use super::{ABANDONED, CAUSE, FAILURE, Order, REARMED, SHARED, Signal};
#[cfg(feature = "host")]
use super::{NEGATE, NEGATION};
use crate::Error;
use crate::abi::Condition;
use crate::atomic::{
    AtomicU32,
    Ordering::{self, *},
};

/// The count saturates, at 262,143, and the failure then ends every wait.
const ONE_ABANDONED: u32 = 1 << ABANDONED.trailing_zeros();

impl Signal {
    /// Ends every wait that the value does not satisfy with `cause`, whatever work is under way.
    /// The value does not change, and the first cause stays.
    pub fn fail(&self, cause: Error) {
        self.record_failure(cause, ABANDONED, 0);
    }

    /// Says that one packet, which was to subtract 1, never will. Waits end with the first such
    /// cause once the other work that they wait for has completed. The value does not change.
    pub fn abandon(&self, cause: Error) {
        self.record_failure(cause, ONE_ABANDONED, 0);
    }

    #[cold]
    fn record_failure(&self, cause: Error, units: u32, flags: u32) {
        // To other processes, this one's shut-down only closes its queues.
        let (word, cause) = match self.failure_word() {
            word if cause != Error::ShutDown || core::ptr::eq(word, &self.state) => (word, cause),
            _ if units == ABANDONED => (&self.state, cause),
            shared => (shared, Error::Closed),
        };
        let record = |state: u32| {
            let cause = if state & CAUSE == 0 { u32::from(cause.code()) } else { 0 };
            let state = state & !REARMED | cause | flags;
            Some(state.checked_add(units).unwrap_or(state | ABANDONED))
        };
        // Release: pairs with `failure_of`, so a waiter also sees the queue's fault.
        let (Ok(_before) | Err(_before)) = word.fetch_update(Release, Relaxed, record);
        #[cfg(feature = "host")]
        if flags & !_before & NEGATE != 0 {
            self.negate_once_settled();
        }
        self.announce_failure();
    }

    #[inline(always)]
    fn failure_word(&self) -> &AtomicU32 {
        #[cfg(feature = "runtime")]
        if self.state.load(Relaxed) & (SHARED | CAUSE) == SHARED {
            return self.shared_failure();
        }
        &self.state
    }

    #[inline(always)]
    #[cfg_attr(loom, track_caller)]
    fn failure_bits(&self, order: Ordering) -> u32 {
        let state = self.state.load(order);
        let is_shared = cfg!(feature = "runtime") && state & SHARED != 0;
        if is_shared { self.failure_word().load(order) } else { state }
    }

    fn announce_failure(&self) {
        self.notify();
        self.hub.announce_failure();
    }

    /// Why the signal will never come to 0, once none of its work is left to run.
    #[inline]
    pub fn failure(&self) -> Option<Error> {
        self.failure_of(self.load(Order::Acquire), Condition::Equal, 0)
    }

    /// Whether any work on the signal has failed, though other work may be left to run.
    #[inline]
    pub fn has_abandoned_work(&self) -> bool {
        self.failure_bits(Relaxed) & CAUSE != 0
    }

    /// The cause that ends a wait which `value` does not satisfy, if there is one yet.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(super) fn failure_of(
        &self,
        value: i64,
        condition: Condition,
        operand: i64,
    ) -> Option<Error> {
        // Acquire: pairs with `record_failure`.
        let state = self.failure_bits(Acquire);
        if state & CAUSE == 0 {
            return None;
        }
        crate::atomic::cold_path();
        let has_failed = if is_settled(state, value) {
            // The value turns negative first. A write that woke nobody may have left that undone.
            #[cfg(feature = "host")]
            if state & NEGATE != 0 && value >= 0 {
                if self.watchers.load(Relaxed) & NEGATION != 0 {
                    self.notify();
                }
                return None;
            }
            true
        } else {
            let lowest = value - i64::from(state / ONE_ABANDONED);
            state & REARMED == 0
                && (condition.holds(lowest, operand) || (lowest + 1..value).contains(&operand))
        };
        has_failed.then(|| Error::from_code(state as u8))?
    }

    /// Before a write that sets the value: the signal's next use starts with no failure.
    #[inline(always)]
    pub(super) fn forget_failure(&self) {
        // Firmware saves the code of a test that the call repeats.
        if cfg!(target_os = "none") || self.has_abandoned_work() {
            self.keep_failure_of(0);
        }
    }

    /// Before a write that raises the value: forgets the abandoned units that the program has
    /// subtracted itself. Any others stay in the value, and keep it from coming to 0.
    #[inline(never)]
    pub(super) fn trim_failure(&self) {
        #[cfg(feature = "amdgpu")]
        if self.is_claimed() && self.load(Order::Relaxed) == 0 {
            self.forget_claim();
        }
        self.keep_failure_of(self.load(Order::Relaxed));
    }

    #[cold]
    #[inline(never)]
    fn keep_failure_of(&self, units: i64) {
        let trim = |state: u32| match units.clamp(0, i64::from(state / ONE_ABANDONED)) as u32 {
            // No later use of the signal has a runtime to complete it.
            _ if cfg!(feature = "host") && state as u8 == Error::ShutDown.code() => None,
            _ if state & CAUSE == 0 => None,
            0 => Some(state & !FAILURE),
            kept => Some(state & !ABANDONED | (kept * ONE_ABANDONED) | REARMED),
        };
        _ = self.failure_word().fetch_update(Relaxed, Relaxed, trim);
    }
}

/// Whether only abandoned work is left in `value`.
fn is_settled(state: u32, value: i64) -> bool {
    state & ABANDONED == ABANDONED || value <= i64::from(state / ONE_ABANDONED)
}

#[cfg(feature = "host")]
impl Signal {
    /// [`Signal::abandon`] for a copy. By AMD's contract the value turns -1, which it does once
    /// none of the signal's work is left to run.
    pub fn abandon_transfer(&self, cause: Error) {
        self.record_failure(cause, ONE_ABANDONED, NEGATE);
    }

    /// One thread at a time has this duty. It passes on by setting the watcher bit, to whichever
    /// writer answers that.
    #[cold]
    pub(super) fn negate_once_settled(&self) {
        let is_due = || {
            // Acquire, twice: whoever sees the negative value sees what the other work wrote.
            let state = self.failure_bits(Acquire);
            (state & NEGATE != 0).then(|| is_settled(state, self.load(Order::Acquire)))
        };
        while is_due() == Some(false) {
            self.arm(NEGATION);
            // Pairs with the fence of a writer that has not seen the bit.
            self.hub.platform.fence_all_threads();
            if is_due() != Some(true) || self.watchers.fetch_and(!NEGATION, Relaxed) & NEGATION == 0
            {
                return;
            }
        }
        if is_due().is_some() {
            self.abi.value.store(-1, Release);
            // Release: whoever sees the failure sees the negative value.
            self.failure_word().fetch_and(!NEGATE, Release);
            self.announce_failure();
        }
    }
}

#[cfg(feature = "runtime")]
impl Signal {
    /// For a signal that its owner has destroyed: cancels what waits for it, unless a device or
    /// another process can still write it. A thread that sleeps on it is taken to await a packet.
    pub(crate) fn fail_if_orphaned(&self) {
        let is_expected = self.watchers.load(Relaxed) & (super::PEERS | super::OWN_EPOCH) != 0;
        if self.load(Order::Relaxed) != 0 && !is_expected && !self.is_claimed() {
            self.fail(Error::Cancelled);
        }
    }
}
