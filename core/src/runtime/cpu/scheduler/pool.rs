//! Puts workers to sleep and wakes them, so that work is never left with nobody looking.
//!
//! Whoever makes work counts an announcement, fences, and wakes a sleeper unless a worker is
//! searching. A worker says that it sleeps, fences, and stays up if there has been an announcement
//! since its last look at the queues. One must see the other.
//!
//! Workers poll active queues, whose producers wake nobody. A worker may then vanish into a long
//! kernel, so while any queue is active one sleeper wakes on a timer. If there is no sleeper, the
//! monitor thread does.

use crate::atomic::{AtomicU32, Ordering::*, fence};
use crate::host::CacheLine;
use crate::runtime::storage::{Array, Size, Storage};
use crate::{Deadline, Platform, Result};

/// In a kernel, or not started.
const BUSY: u32 = 0;
const SEARCHING: u32 = 1;
const ASLEEP: u32 = 2;
/// A spare worker that is not needed. Only [`Pool::wake_spare`] wakes it.
const STANDING_BY: u32 = 3;

/// The sleep state of the workers and the monitor.
pub(super) struct Pool {
    states: Array<CacheLine<AtomicU32>>,
    platform: &'static dyn Platform,
    counts: CacheLine<Counts>,
    /// Apart from the counts, which every dispatch reads.
    announcements: CacheLine<AtomicU32>,
}

#[derive(Default)]
struct Counts {
    /// Every worker that has started is below this.
    reach: AtomicU32,
    sleepers: AtomicU32,
    /// 1 while a sleeper has a timer.
    timer_taken: AtomicU32,
    /// The monitor's state. It stands by while no queue is active.
    monitor: AtomicU32,
}

impl Pool {
    pub fn size(workers: u32) -> Size {
        Size::array::<CacheLine<AtomicU32>>(workers as usize)
    }

    pub fn new(
        storage: &mut Storage,
        workers: u32,
        platform: &'static dyn Platform,
    ) -> Result<Self> {
        let (counts, announcements) = (CacheLine(Counts::default()), CacheLine(AtomicU32::new(0)));
        Ok(Self { states: storage.zeroed(workers as usize)?, platform, counts, announcements })
    }

    fn started(&self) -> impl Iterator<Item = &AtomicU32> {
        self.states.iter().take(self.counts.reach.load(Relaxed) as usize).map(|state| &state.0)
    }

    #[inline]
    fn set(&self, worker: u32, new: u32) {
        if let Some(state) = self.states.get(worker as usize) {
            state.store(new, Relaxed);
        }
    }

    /// The worker's thread starts searching.
    pub fn join(&self, worker: u32) {
        let extend = |reach: u32| (reach <= worker).then_some(worker + 1);
        let _ = self.counts.reach.fetch_update(Relaxed, Relaxed, extend);
        self.set(worker, SEARCHING);
    }

    /// The worker starts something that may take long. It sees to it that another will search, and
    /// that about `helpers` do so at once.
    ///
    /// `first` says that the worker has not begun anything since the work became visible.
    #[inline]
    pub fn begin(&self, worker: u32, helpers: u32, first: bool) {
        self.set(worker, BUSY);
        if first {
            // Pairs with the fences in `sleep` and `park_monitor`: a thread that missed the work is
            // seen below.
            fence(SeqCst);
        }
        if !self.has_sleeper() {
            self.wake_monitor();
        } else if self.counts.timer_taken.load(Relaxed) == 0 {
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
    pub fn has_sleeper(&self) -> bool {
        self.counts.sleepers.load(Relaxed) != 0
    }

    /// Whether no worker is free to search.
    pub fn is_saturated(&self) -> bool {
        !self.has_sleeper() && self.started().all(|state| state.load(Relaxed) != SEARCHING)
    }

    /// For [`Pool::sleep`]. A worker reads it before its last look at the queues.
    pub fn announcements(&self) -> u32 {
        // Acquire: pairs with `announce`, so that look finds the work that has been counted.
        self.announcements.load(Acquire)
    }

    /// To be called after making work that `sleep`'s `has_work` will see. Takes no lock.
    pub fn announce(&self) {
        // Release: pairs with `announcements`.
        self.announcements.fetch_add(1, Release);
        // Pairs with the fence in `sleep`.
        fence(SeqCst);
        if self.has_sleeper() {
            self.recruit(1);
        }
    }

    /// Wakes sleepers until `wanted` workers are searching.
    fn recruit(&self, wanted: u32) {
        let searching = self.started().filter(|state| state.load(Relaxed) == SEARCHING);
        self.wake(wanted - searching.take(wanted as usize).count() as u32, &|_| true);
    }

    /// Wakes up to `count` sleepers whose number `is_eligible` accepts.
    pub fn wake(&self, count: u32, is_eligible: &dyn Fn(u32) -> bool) {
        let woken = (0..).zip(self.started()).filter(|&(worker, state)| {
            state.load(Relaxed) == ASLEEP && is_eligible(worker) && self.wake_from(state, ASLEEP)
        });
        woken.take(count as usize).for_each(drop);
    }

    fn wake_from(&self, state: &AtomicU32, from: u32) -> bool {
        // Release: the worker sees the work that it is woken for.
        let is_woken = state.compare_exchange(from, SEARCHING, Release, Relaxed).is_ok();
        if is_woken {
            self.counts.sleepers.fetch_sub(u32::from(from == ASLEEP), Relaxed);
            self.platform.wake(state);
        }
        is_woken
    }

    /// Wakes a spare worker, after making true what its `stand_by` tests.
    pub fn wake_spare(&self, worker: u32) {
        // Pairs with the fences in `stand_by` and `sleep`.
        fence(SeqCst);
        if let Some(state) = self.states.get(worker as usize) {
            let _ = self.wake_from(state, STANDING_BY) || self.wake_from(state, ASLEEP);
        }
    }

    /// Wakes every thread, after making true what their `is_over` tests.
    pub fn wake_all(&self) {
        // Pairs with the sleepers' fences, for the sake of `reach`.
        fence(SeqCst);
        (0..self.counts.reach.load(Relaxed)).for_each(|worker| self.wake_spare(worker));
        self.counts.monitor.swap(BUSY, Relaxed);
        self.platform.wake(&self.counts.monitor);
    }

    /// Sleeps until woken, unless there have been more than `announcements`. If `has_work` and no
    /// other sleeper has a timer, sleeps only until `deadline`. Returns whether another thread ended
    /// the sleep.
    pub fn sleep(
        &self,
        worker: u32,
        announcements: u32,
        deadline: Deadline,
        has_work: impl Fn() -> bool,
        is_over: impl Fn() -> bool,
    ) -> bool {
        let Some(CacheLine(state)) = self.states.get(worker as usize) else { return true };
        let Counts { sleepers, timer_taken, .. } = &self.counts.0;
        sleepers.fetch_add(1, Relaxed);
        state.store(ASLEEP, Relaxed);
        // Pairs with the fences in `begin`, `announce` and `wake_all`.
        fence(SeqCst);
        let is_announced = self.announcements.load(Relaxed) != announcements;
        if is_announced {
            // The announcer may have counted this worker as searching, and woken nobody.
        } else if has_work() && timer_taken.swap(1, Relaxed) == 0 {
            if !is_over() {
                self.platform.wait(state, ASLEEP, deadline);
            }
            // Acquire: pairs with the fence above, of those that left their work to this sleeper.
            timer_taken.swap(0, Acquire);
        } else {
            while state.load(Relaxed) == ASLEEP && !is_over() {
                self.platform.wait(state, ASLEEP, Deadline::NEVER);
            }
        }
        // Acquire: pairs with `wake_from`.
        let was_woken = state.swap(SEARCHING, Acquire) == SEARCHING;
        if !was_woken {
            sleepers.fetch_sub(1, Relaxed);
        }
        was_woken || is_announced
    }

    /// Takes a spare worker out of the pool until `is_needed`. Others may have left work to it.
    pub fn stand_by(&self, worker: u32, has_work: impl Fn() -> bool, is_needed: impl Fn() -> bool) {
        let Some(CacheLine(state)) = self.states.get(worker as usize) else { return };
        state.store(STANDING_BY, Relaxed);
        // Pairs with the fences in `wake_spare` and `announce`.
        fence(SeqCst);
        if has_work() {
            self.recruit(1);
            self.wake_monitor();
        }
        while state.load(Relaxed) == STANDING_BY && !is_needed() {
            self.platform.wait(state, STANDING_BY, Deadline::NEVER);
        }
        // Acquire: pairs with `wake_from`.
        state.swap(SEARCHING, Acquire);
    }

    #[inline]
    fn wake_monitor(&self) {
        let state = &self.counts.monitor;
        if state.load(Relaxed) == STANDING_BY && state.swap(BUSY, Relaxed) != BUSY {
            self.platform.wake(state);
        }
    }

    /// The monitor's sleep: until `deadline` if `has_work`, or else until the last free worker begins.
    pub fn park_monitor(
        &self,
        deadline: Deadline,
        has_work: impl Fn() -> bool,
        is_over: impl Fn() -> bool,
    ) {
        let (state, is_timed) = (&self.counts.monitor, has_work());
        let (asleep, deadline) =
            if is_timed { (ASLEEP, deadline) } else { (STANDING_BY, Deadline::NEVER) };
        state.store(asleep, Relaxed);
        // Pairs with the fences in `begin` and `wake_all`.
        fence(SeqCst);
        if !is_over() && (is_timed || !has_work()) {
            self.platform.wait(state, asleep, deadline);
        }
        state.store(BUSY, Relaxed);
    }
}
