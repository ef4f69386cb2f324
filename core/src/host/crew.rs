//! Puts workers to sleep and wakes them, so that work is never left with nobody looking.
//!
//! Whoever makes work does so, fences, and wakes a sleeper unless a worker is searching. A worker
//! says that it sleeps, fences, and looks for work once more. One must see the other.
//!
//! Workers poll busy queues, whose producers wake nobody. A worker may then vanish into a long
//! kernel, so while there is such work one sleeper, the lookout, wakes on a timer.

use crate::atomic::{AtomicU32, Ordering::*, fence};
use crate::{Deadline, Platform};

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;

/// One worker's place. Zeroed memory is a valid one.
#[derive(Debug, Default)]
#[repr(align(64))]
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
    searching: Seat,
}

impl<'a> Crew<'a> {
    /// A crew of `seats.len()` workers, all awake.
    pub const fn new(seats: &'a [Seat], platform: &'a dyn Platform) -> Self {
        Self {
            seats,
            platform,
            sleepers: AtomicU32::new(0),
            lookout: AtomicU32::new(0),
            searching: Seat(AtomicU32::new(0)),
        }
    }

    /// The caller is out of work and spins for more.
    #[inline]
    pub fn start_search(&self) {
        self.searching.0.fetch_add(1, Relaxed);
    }

    /// The caller no longer spins. It goes on to `ensure_lookout`, or searches again.
    #[inline]
    pub fn end_search(&self) {
        self.searching.0.fetch_sub(1, Relaxed);
    }

    /// To be called after making work that `sleep`'s `has_work` will see. Takes no lock.
    pub fn announce(&self) {
        // Pairs with the fence in `sleep`.
        fence(SeqCst);
        self.recruit(1);
    }

    /// Wakes sleepers until about `wanted` workers are searching. Only a hint: there is no fence.
    #[inline]
    pub fn recruit(&self, wanted: u32) {
        if self.sleepers.load(Relaxed) != 0 {
            // Below zero when a worker has ended its search before its caller has counted it.
            let searching = (self.searching.0.load(Relaxed) as i32).max(0) as u32;
            self.call(wanted.saturating_sub(searching), &|_| true);
        }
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
                && state.swap(AWAKE, Release) == ASLEEP
            {
                self.sleepers.fetch_sub(1, Relaxed);
                self.start_search();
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

    /// To be called before work that may take long. `first` says that the caller has not called
    /// this since the work in question became visible.
    #[inline]
    pub fn ensure_lookout(&self, first: bool) {
        if first {
            // Pairs with the fence in `sleep`: a worker that missed the work is counted below.
            fence(SeqCst);
        }
        if self.lookout.load(Relaxed) == 0 {
            self.recruit(1);
        }
    }

    /// Sleeps until called. If `has_work` and there is no other lookout, sleeps only until `look`.
    /// The caller is searching before the call and after it.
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
        self.end_search();
        self.sleepers.fetch_add(1, Relaxed);
        state.store(ASLEEP, Relaxed);
        // Pairs with the fences above.
        fence(SeqCst);
        // AcqRel, and release below: a lookout that steps down sees the work that made others
        // rely on it.
        let is_lookout = has_work() && self.lookout.swap(1, AcqRel) == 0;
        // Acquire: pairs with `call`.
        while state.load(Acquire) == ASLEEP && !is_over() {
            self.platform.wait(
                state,
                ASLEEP,
                if is_lookout { look } else { Deadline::NEVER },
            );
            if is_lookout {
                break;
            }
        }
        if is_lookout {
            self.lookout.swap(0, AcqRel);
        }
        if state.swap(AWAKE, Acquire) == AWAKE {
            return Slept::Called;
        }
        self.sleepers.fetch_sub(1, Relaxed);
        self.start_search();
        Slept::Lookout
    }
}
