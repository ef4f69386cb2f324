//! Which device is to complete a signal. A GPU that faults never says which packets it had in
//! hand, so their signals must know.
//!
//! For aqlite's own crates, and outside the compatibility promise.

use super::{ENDED_BY_THREAD, Order, SET_ASIDE, Signal};
use crate::Error;
use crate::atomic::Ordering::Relaxed;

/// Names a queue or an engine of a device.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promiser(u32);

impl Promiser {
    const LAST: u32 = (1 << 30) - 1;

    /// The promiser with this number. Numbers repeat after 2³⁰ − 1.
    pub const fn new(number: u32) -> Self {
        Self(number % Self::LAST + 1)
    }

    /// Its bit among [`Promises::MANY`].
    fn bit(self) -> u64 {
        1 << (self.0 % 62)
    }
}

/// The set of those who have promised. With neither flag it is empty, or holds one promiser above
/// the low half of the value at its latest promise.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Promises(u64);

impl Promises {
    /// Each half holds a promiser.
    const TWO: u64 = 1 << 62;
    /// The bits below the flags are a mask, in which every 62nd promiser has the same bit.
    const MANY: u64 = 1 << 63;

    fn one(promiser: Promiser, value: i64) -> Self {
        Self(u64::from(promiser.0) << 32 | u64::from(value as u32))
    }

    fn halves(self) -> [Promiser; 2] {
        [Promiser((self.0 >> 32) as u32 & Promiser::LAST), Promiser(self.0 as u32)]
    }

    fn contains(self, promiser: Promiser) -> bool {
        let [first, second] = self.halves();
        match self.0 {
            Self::MANY.. => self.0 & promiser.bit() != 0,
            Self::TWO.. => promiser == first || promiser == second,
            _ => promiser == first,
        }
    }

    fn with(self, promiser: Promiser, value: i64) -> Self {
        let [first, second] = self.halves();
        match self.0 {
            Self::MANY.. => Self(self.0 | promiser.bit()),
            Self::TWO.. if self.contains(promiser) => self,
            Self::TWO.. => Self(Self::MANY | first.bit() | second.bit() | promiser.bit()),
            _ if self.0 == 0 || promiser == first => Self::one(promiser, value),
            _ => Self(Self::TWO | u64::from(first.0) << 32 | u64::from(promiser.0)),
        }
    }
}

// The word of `Promises` is relaxed: the fences that pair a submission with a fault order it too.
#[doc(hidden)]
impl Signal {
    /// Notes that `promiser` has been given work that completes this signal. The note lasts until
    /// the next [store](Signal::store).
    #[inline(always)]
    pub fn promise(&self, promiser: Promiser) {
        let value = self.load(Order::Relaxed);
        // A signal that counts only this work has no other promiser to race with.
        if value == 1 && !self.is_promised() {
            self.promise.store(Promises::one(promiser, value).0, Relaxed);
        } else {
            self.join_promises(promiser, value);
        }
    }

    #[cold]
    #[inline(never)]
    fn join_promises(&self, promiser: Promiser, value: i64) {
        let join =
            |word: u64| Some(Promises(word).with(promiser, value).0).filter(|&it| it != word);
        _ = self.promise.fetch_update(Relaxed, Relaxed, join);
    }

    /// Whether `promiser` was given work on this signal, which has neither come to 0 nor failed.
    pub fn may_be_owed_by(&self, promiser: Promiser) -> bool {
        Promises(self.promise.load(Relaxed)).contains(promiser)
            && self.load(Order::Relaxed) != 0
            && self.failure().is_none()
    }

    /// For when `promiser` has stopped: fails the signal if it is still owed.
    ///
    /// A signal that counts the work of several queues may be owed only by others. So after a
    /// mere [`Error::Closed`], one that others share or whose value has moved since the promise is
    /// left alone. After a fault such a signal fails: the other choice is a hang.
    pub fn break_promise(&self, promiser: Promiser, cause: Error) {
        let untouched = Promises::one(promiser, self.load(Order::Relaxed));
        let is_spared = cause == Error::Closed && Promises(self.promise.load(Relaxed)) != untouched;
        if self.may_be_owed_by(promiser) && !is_spared {
            self.fail(cause);
        }
    }

    /// Marks the signal for a search of all signals to pass over. Relaxed, here and below: the
    /// thread that marks it also searches.
    pub fn set_aside(&self) {
        self.state.fetch_or(SET_ASIDE, Relaxed);
    }

    /// Clears the mark of [`Signal::set_aside`], and returns whether it was there.
    pub fn take_back(&self) -> bool {
        self.state.load(Relaxed) & SET_ASIDE != 0
            && self.state.fetch_and(!SET_ASIDE, Relaxed) & SET_ASIDE != 0
    }

    #[inline]
    pub(super) fn forget_promise(&self) {
        if self.promise.load(Relaxed) != 0 {
            crate::atomic::cold_path();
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
