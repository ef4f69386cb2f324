//! Which device is to complete a signal. A GPU that faults never says which packets it had in
//! hand, so their signals must know.
//!
//! For aqlite's own crates, and outside the compatibility promise.

use super::{ENDED_BY_THREAD, Order, Signal};
use crate::Error;
use crate::atomic::Ordering::Relaxed;

/// Names a queue or an engine of a device.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promiser(u32);

impl Promiser {
    /// Stands for all who have promised, once there is more than one.
    const SEVERAL: u64 = u32::MAX as u64;

    /// The promiser with this number, which is not 0.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }
}

// The word holds the promiser, and the low half of the value when the promise was made. It is
// relaxed: the fences that pair a submission with a fault order it too.
#[doc(hidden)]
impl Signal {
    /// Notes that `promiser` has been given work that completes this signal. The note lasts until
    /// the next [store](Signal::store).
    #[inline]
    pub fn promise(&self, promiser: Promiser) {
        let value = self.load(Order::Relaxed) as u32;
        let (mine, before) = (u64::from(promiser.0), self.promise.load(Relaxed) >> 32);
        let who = if before == 0 || before == mine { mine } else { Promiser::SEVERAL };
        self.promise.store(who << 32 | u64::from(value), Relaxed);
    }

    /// Whether `promiser` alone was given work on this signal, and has completed none since.
    pub fn is_owed_by(&self, promiser: Promiser) -> bool {
        let value = self.load(Order::Relaxed);
        let mine = u64::from(promiser.0) << 32 | u64::from(value as u32);
        value != 0 && self.promise.load(Relaxed) == mine && self.failure().is_none()
    }

    /// For when `promiser` has stopped: fails the signal if it is still owed.
    ///
    /// A signal that counts the work of several queues may be owed only by others. So after a
    /// mere [`Error::Closed`], one whose value has moved since the promise is left alone.
    /// After a fault such a signal fails, whichever queues it counts: the other choice is a hang.
    pub fn break_promise(&self, promiser: Promiser, cause: Error) {
        let (promise, value) = (self.promise.load(Relaxed), self.load(Order::Relaxed));
        let is_owed = value != 0 && (cause != Error::Closed || value as u32 == promise as u32);
        let may_share = promise >> 32 == Promiser::SEVERAL && cause != Error::Closed;
        if (promise >> 32 == u64::from(promiser.0) || may_share) && is_owed {
            self.fail(cause);
        }
    }

    #[inline]
    pub(super) fn forget_promise(&self) {
        if self.promise.load(Relaxed) != 0 {
            core::hint::cold_path();
            self.promise.store(0, Relaxed);
        }
    }
}

/// Who is likely to end a wait on several signals. A waiter keeps its core for a device, and
/// yields it for a thread, which may need that very core. If either could, the last time decides.
#[derive(Default)]
pub(super) struct Writers {
    has_device: bool,
    has_thread: bool,
    /// The sum of the values that devices owe, which moves when they complete something.
    owed: i64,
}

impl Writers {
    pub fn of<'a>(signals: impl Iterator<Item = &'a Signal>) -> Self {
        signals.fold(Self::default(), |writers, signal| match signal.is_promised() {
            true => Self {
                has_device: true,
                owed: writers.owed.wrapping_add(signal.load(Order::Relaxed)),
                ..writers
            },
            false => Self { has_thread: true, ..writers },
        })
    }

    /// `first`, of the signals, remembers the last time. Relaxed: it is only a hint.
    pub fn expects_device(&self, first: &Signal) -> bool {
        self.has_device && !(self.has_thread && first.state.load(Relaxed) & ENDED_BY_THREAD != 0)
    }

    /// Notes who has ended the wait.
    pub fn learn<'a>(&self, first: &Signal, signals: impl Iterator<Item = &'a Signal>) {
        if self.has_device && self.has_thread {
            match Self::of(signals).owed == self.owed {
                true => first.state.fetch_or(ENDED_BY_THREAD, Relaxed),
                false => first.state.fetch_and(!ENDED_BY_THREAD, Relaxed),
            };
        }
    }
}
