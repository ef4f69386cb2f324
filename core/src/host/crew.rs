//! Puts workers to sleep and wakes them, so that work is never left with nobody looking.
//!
//! Whoever makes work does so, fences, and wakes a sleeper unless a worker is searching. A worker
//! says that it sleeps, fences, and looks for work once more. One must see the other.
//!
//! Workers poll busy queues, whose producers wake nobody. A worker may then vanish into a long
//! kernel, so while there is such work one sleeper, the lookout, wakes on a timer.

use crate::atomic::{AtomicU32, Ordering::*, fence};
use crate::{Deadline, Platform};

const SEARCHING: u32 = 0;
const BUSY: u32 = 1;
const ASLEEP: u32 = 2;

/// One worker's state. Zeroed memory is a worker that is searching for work.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Seat(AtomicU32);

/// How a sleep ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slept {
    /// Somebody has work for this worker.
    Called,
    /// It is the lookout's time to look.
    Lookout,
}

/// The sleep state of a pool of workers.
#[repr(align(64))]
pub struct Crew<'a> {
    seats: &'a [Seat],
    platform: &'a dyn Platform,
    sleepers: AtomicU32,
    lookout: AtomicU32,
}

impl<'a> Crew<'a> {
    /// A crew of `seats.len()` workers, all searching.
    pub const fn new(seats: &'a [Seat], platform: &'a dyn Platform) -> Self {
        Self { seats, platform, sleepers: AtomicU32::new(0), lookout: AtomicU32::new(0) }
    }

    /// The worker starts something that may take long. It sees to it that another will search, and
    /// that about `helpers` do so at once.
    ///
    /// `first` says that the worker has not begun anything since the work became visible.
    #[inline]
    pub fn begin(&self, worker: u32, helpers: u32, first: bool) {
        self.set(worker, BUSY);
        if first {
            // Pairs with the fence in `sleep`: a worker that missed the work is counted below.
            fence(SeqCst);
        }
        if self.sleepers.load(Relaxed) == 0 {
            return;
        }
        if self.lookout.load(Relaxed) == 0 {
            // Pairs with itself: of two workers that begin at once, one sees the other busy.
            fence(SeqCst);
            self.recruit(helpers.max(1));
        } else if helpers > 0 {
            self.recruit(helpers);
        }
    }

    /// The worker is about to search again.
    #[inline]
    pub fn end(&self, worker: u32) {
        self.set(worker, SEARCHING);
    }

    #[inline]
    fn set(&self, worker: u32, state: u32) {
        if let Some(seat) = self.seats.get(worker as usize) {
            seat.0.store(state, Relaxed);
        }
    }

    /// To be called after making work that `sleep`'s `has_work` will see. Takes no lock.
    pub fn announce(&self) {
        // Pairs with the fence in `sleep`.
        fence(SeqCst);
        if self.sleepers.load(Relaxed) != 0 {
            self.recruit(1);
        }
    }

    /// Wakes sleepers until `wanted` workers are searching.
    fn recruit(&self, wanted: u32) {
        let searching = self.seats.iter().filter(|seat| seat.0.load(Relaxed) == SEARCHING);
        self.call(wanted - searching.take(wanted as usize).count() as u32, &|_| true);
    }

    /// Wakes up to `count` sleepers whose number `eligible` accepts.
    pub fn call(&self, mut count: u32, eligible: &dyn Fn(u32) -> bool) {
        for (worker, Seat(state)) in (0..).zip(self.seats) {
            if count == 0 {
                return;
            }
            // Release: the worker sees the work that it is woken for.
            if state.load(Relaxed) == ASLEEP
                && eligible(worker)
                && state.compare_exchange(ASLEEP, SEARCHING, Release, Relaxed).is_ok()
            {
                self.sleepers.fetch_sub(1, Relaxed);
                self.platform.wake(state);
                count -= 1;
            }
        }
    }

    /// Wakes every sleeper, after making true something that `sleep`'s `is_over` will see.
    pub fn call_all(&self) {
        // Pairs with the fence in `sleep`.
        fence(SeqCst);
        self.call(u32::MAX, &|_| true);
    }

    /// Sleeps until called. If `has_work` and there is no other lookout, sleeps only until `look`.
    /// The worker is searching before the call and after it.
    pub fn sleep(
        &self,
        worker: u32,
        look: Deadline,
        has_work: impl Fn() -> bool,
        is_over: impl Fn() -> bool,
    ) -> Slept {
        let Some(Seat(state)) = self.seats.get(worker as usize) else {
            return Slept::Called;
        };
        self.sleepers.fetch_add(1, Relaxed);
        state.store(ASLEEP, Relaxed);
        // Pairs with the fences above.
        fence(SeqCst);
        // AcqRel, twice: a lookout that steps down sees the work that made others rely on it.
        let is_lookout = has_work() && self.lookout.swap(1, AcqRel) == 0;
        while state.load(Relaxed) == ASLEEP && !is_over() {
            self.platform.wait(state, ASLEEP, if is_lookout { look } else { Deadline::NEVER });
            if is_lookout {
                break;
            }
        }
        if is_lookout {
            self.lookout.swap(0, AcqRel);
        }
        // Acquire: pairs with `call`.
        if state.swap(SEARCHING, Acquire) == SEARCHING {
            return Slept::Called;
        }
        self.sleepers.fetch_sub(1, Relaxed);
        Slept::Lookout
    }
}
