//! How a worker finds work: it visits the active queues, and in between spins and then sleeps.

use super::park::{BATCH, Found};
use super::queue::{CpuQueue, NOBODY};
use super::run::TIME_SLICE_NS;
use super::shuffle::Random;
use super::{Executor, PRIORITIES, Scheduler};
use crate::abi::KernelObject;
use crate::atomic::{AtomicU32, spin_loop};
use crate::sync::Spinner;
use crate::{Deadline, Step};
use core::ops::RangeInclusive;

/// A queue may be taken from an owner that has not polled it for this long.
pub(super) const STEAL_CHECK_NS: u64 = if cfg!(loom) { 0 } else { 4_000 };
/// A worker that runs only short dispatches makes steal checks once in so many searches. Other
/// workers make them after each dispatch, each stay and each yield.
const UNCHECKED_SEARCHES: u32 = if cfg!(loom) { 0 } else { 1024 };
/// The most visits in a row to one queue, between two searches.
const VISITS_IN_A_STAY: u32 = 256;
/// The first and the longest timed sleep. It bounds how long a packet can wait behind a long kernel
/// while a worker is free.
const TIMER_NS: RangeInclusive<u64> = 125_000..=1_000_000;
/// The same for the monitor, which takes a core from a kernel each time that it wakes.
const MONITOR_NS: RangeInclusive<u64> = 250_000..=4_000_000;
/// Visits to idle queues between two yields: a microsecond or two.
const VISITS_IN_A_SPIN: usize = if cfg!(loom) { 1 } else { 48 };

/// In what capacity a thread works.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A compute unit. Only these own queues.
    Regular,
    /// A thread that stands in for a worker whose kernel waits.
    Spare,
    /// A thread that does a bounded amount of work and returns: a poller, or the monitor.
    Guest,
    /// A kernel that works on the dispatches that it has launched itself.
    Nested,
}

/// One thread's view of the scheduler.
pub struct Worker<'a, E: Executor> {
    pub executor: E,
    pub(super) scheduler: &'a Scheduler<E::Kernel>,
    pub(super) role: Role,
    /// Its place in the pool, or `u32::MAX` if it has none.
    pub(super) number: u32,
    /// The compute unit that it is, or stands in for.
    pub(super) unit: u32,
    /// Where the next search starts, so that queues take turns.
    pub next_queue: u32,
    /// Where the next search of the dispatch table starts.
    pub turn: u32,
    /// Present in the reordering mode.
    pub random: Option<Random>,
    /// Whether its last steal found a share whose worker had not come.
    pub(super) steals_at_once: bool,
    /// Whether it is a spare worker that has just slept a whole timer for want of other work.
    pub(super) has_idled: bool,
    /// The last shared dispatch's kernel and units, and how many of those it claimed at a time.
    pub(super) claim_size: ((KernelObject, u32), u32),
    /// The queue that the last search worked on, if it found one.
    pub(super) last_queue: Option<u32>,
    /// Whether the search under way makes steal checks.
    pub(super) checks_steals: bool,
    /// How many more searches leave other workers' queues alone.
    pub(super) unchecked_searches: u32,
    /// How long its last timed dispatch took, in nanoseconds.
    pub(super) last_duration: u64,
    /// The queues that the latest search has found empty or blocked.
    idle: heapless::Vec<Found, BATCH>,
}

impl<'a, E: Executor> Worker<'a, E> {
    /// Spare workers are numbered after the regular ones.
    #[inline]
    pub fn new(scheduler: &'a Scheduler<E::Kernel>, executor: E, role: Role, number: u32) -> Self {
        let settings = &scheduler.settings;
        Self {
            executor,
            scheduler,
            role,
            number: if matches!(role, Role::Regular | Role::Spare) { number } else { u32::MAX },
            unit: number.checked_rem(settings.workers).unwrap_or(0),
            next_queue: 0,
            turn: 0,
            random: settings.reorder_seed.map(|seed| Random(seed ^ u64::from(number) << 48)),
            steals_at_once: false,
            has_idled: false,
            claim_size: ((KernelObject(0), 0), 1),
            last_queue: None,
            checks_steals: true,
            unchecked_searches: 0,
            last_duration: u64::MAX,
            idle: heapless::Vec::new(),
        }
    }

    /// How a queue's `owner` names this worker.
    #[inline]
    pub(super) fn as_owner(&self) -> u32 {
        if self.role == Role::Regular { self.number + 1 } else { NOBODY }
    }

    /// The life of a regular or spare worker.
    pub fn run_until_stopped(&mut self) {
        let (scheduler, number, history) = (self.scheduler, self.number, AtomicU32::new(0));
        scheduler.pool.join(number);
        while !scheduler.is_stopping() {
            if !self.is_needed() {
                self.executor.bind(None);
                let is_needed = || self.is_needed() || scheduler.is_stopping();
                scheduler.pool.stand_by(number, || scheduler.has_active_queue(), is_needed);
            } else if !self.spin(&history) {
                self.linger_and_sleep(&history);
            }
        }
        // A kernel that stopped the runtime was not waited for, so its queue may hold more packets.
        while self.search() {}
        self.executor.rest();
    }

    /// A spare worker runs only while enough kernels wait.
    #[inline]
    fn is_needed(&self) -> bool {
        self.role == Role::Regular
            || self.number - self.scheduler.settings.workers < self.scheduler.waiting()
    }

    /// The life of the monitor. While every worker is inside a kernel, it does whatever its executor
    /// accepts, and the packets that run no kernel.
    pub fn monitor_until_stopped(&mut self) {
        let (scheduler, mut nap) = (self.scheduler, *MONITOR_NS.start());
        while !scheduler.is_stopping() {
            let deadline = Deadline(scheduler.platform.now() + nap);
            let has_work = || scheduler.has_active_queue();
            scheduler.pool.park_monitor(deadline, has_work, || scheduler.is_stopping());
            nap = (nap * 2).min(*MONITOR_NS.end());
            while scheduler.pool.is_saturated() && self.search() {
                nap = *MONITOR_NS.start();
            }
        }
    }

    /// Tries for a moment to do something, and returns whether it did. It tries only once if it shares
    /// its core, since the other thread may be the one that is to submit.
    #[inline(never)]
    fn spin(&mut self, history: &AtomicU32) -> bool {
        let mut visits_left = if Spinner::is_crowded(history) { 1 } else { VISITS_IN_A_SPIN };
        while visits_left > 0 && !self.search() {
            spin_loop();
            visits_left = visits_left.saturating_sub(self.idle.len().max(1));
        }
        let found = visits_left > 0;
        self.has_idled = false;
        if !found {
            self.executor.rest();
        }
        found
    }

    /// Yields and then sleeps, until it has done something or is no longer needed.
    #[inline(never)]
    fn linger_and_sleep(&mut self, history: &AtomicU32) {
        let (scheduler, platform) = (self.scheduler, self.scheduler.platform);
        let mut now = platform.now();
        let mut spinner = Spinner::start(history, now, scheduler.settings.spin);
        let (mut nap, mut awake_until): (u64, u64) = (*TIMER_NS.start(), 0);
        let (has_work, is_over) = (|| scheduler.has_active_queue(), || scheduler.is_stopping());
        while !is_over() && self.is_needed() {
            let may_sleep = now >= awake_until || !has_work();
            if may_sleep
                && !spinner.linger(platform, now)
                && let seen = scheduler.pool.announcements()
                && !self.park_all()
            {
                self.executor.bind(None);
                let deadline = Deadline(now + nap);
                if !scheduler.pool.sleep(self.number, seen, deadline, has_work, is_over) {
                    nap = (nap * 2).min(*TIMER_NS.end());
                    // Half of the spare workers are kept for other dispatches.
                    self.has_idled = scheduler.waiting() <= scheduler.settings.spare_workers / 2;
                }
                now = platform.now();
                // Long enough for two steal checks of a queue that another worker owns.
                awake_until = now + STEAL_CHECK_NS;
            }
            self.unchecked_searches = 0;
            if self.is_needed() && self.spin(history) {
                break;
            }
            now = platform.now();
        }
        spinner.finish(now);
    }

    /// Visits the active queues, highest priority first, until one gives it something to do.
    /// Returns whether one did.
    #[inline]
    pub fn search(&mut self) -> bool {
        let scheduler = self.scheduler;
        let start = match &mut self.random {
            Some(random) => random.next() as u32 % scheduler.active[1].span(),
            None => self.next_queue,
        };
        self.idle.clear();
        self.checks_steals = self.unchecked_searches == 0;
        self.unchecked_searches =
            self.unchecked_searches.checked_sub(1).unwrap_or(UNCHECKED_SEARCHES);
        let worked = (0..PRIORITIES).rev().any(|priority| {
            scheduler.active[priority].iter_from(start).any(|index| {
                self.next_queue = index + 1;
                self.visit_active(Found { index, priority: priority as u8 })
            })
        });
        if !worked {
            self.last_queue = None;
        }
        worked
    }

    /// Visits a queue, and goes on doing so if the search has come round to it past no queue that this
    /// worker could serve. Passing the other workers' queues would cost more than a short dispatch.
    #[inline]
    fn stay(&mut self, Found { index, priority }: Found, queue: &'a CpuQueue) -> Result<(), Step> {
        let scheduler = self.scheduler;
        let priority = usize::from(priority);
        let may_stay = self.last_queue == Some(index)
            && self.idle.is_empty()
            && self.role == Role::Regular
            && self.random.is_none();
        let (active, mut end) = (may_stay.then(|| scheduler.foremost(priority)).flatten(), None);
        for visits in 1..=VISITS_IN_A_STAY {
            if let Err(step) = self.visit(index, queue) {
                return if visits == 1 { Err(step) } else { Ok(()) };
            }
            let mut is_late = || {
                let now = scheduler.platform.now();
                now >= *end.get_or_insert(now + TIME_SLICE_NS)
            };
            let is_unchanged = active.is_some() && active == scheduler.foremost(priority);
            if !is_unchanged {
                return Ok(());
            } else if visits.is_power_of_two() && is_late() {
                break;
            }
        }
        self.unchecked_searches = 0;
        Ok(())
    }

    #[inline]
    fn visit_active(&mut self, found: Found) -> bool {
        let (scheduler, index) = (self.scheduler, found.index);
        let Some(queue) = scheduler.queue(index) else { return false };
        if queue.priority() != u32::from(found.priority) {
            scheduler.deactivate(index, found.priority.into());
            scheduler.activate(index);
            return true;
        }
        let step = match self.stay(found, queue) {
            Ok(()) => {
                self.last_queue = Some(index);
                return true;
            }
            Err(step) => step,
        };
        if step != Step::Busy && queue.running() == 0 {
            let _ = self.idle.push(found);
            if self.idle.is_full() {
                let has_work = self.park(&self.idle);
                self.idle.clear();
                return has_work;
            }
        } else if queue.is_removed() {
            scheduler.deactivate(index, found.priority.into());
            // A queue that has just taken the place must not be lost.
            if !queue.is_removed() {
                scheduler.activate(index);
            }
        }
        false
    }
}
