//! How a worker finds work: it visits the active queues, and in between spins and then sleeps.

use super::launch::{Launched, Launching};
use super::park::{BATCH, Found};
use super::queue::{CpuQueue, NOBODY, Traits};
use super::shuffle::Random;
use super::{Executor, PRIORITIES, Scheduler};
use crate::atomic::{AtomicU32, Ordering::Relaxed, spin_loop};
use crate::sync::Spinner;
use crate::{Deadline, Step};
use core::ops::RangeInclusive;

/// A queue that has not moved for this long may be taken from its owner.
const STEAL_CHECK_NS: u64 = if cfg!(loom) { 0 } else { 4_000 };
/// The first and the longest timed sleep. It bounds how long a packet can wait behind a long kernel
/// while a worker is free.
const TIMER_NS: RangeInclusive<u64> = 125_000..=1_000_000;
/// The same for the monitor, which takes a core from a kernel each time that it wakes.
const MONITOR_NS: RangeInclusive<u64> = 250_000..=4_000_000;
/// A search that meets more empty queues than this parks them, so that searches stay short.
const MOST_EMPTY_QUEUES: u32 = 4;
/// Searches between two yields: a microsecond or two.
const SEARCHES_IN_A_SPIN: u32 = if cfg!(loom) { 1 } else { 48 };
/// A dispatch shorter than this is not worth another worker's cache misses. Without optimisation an
/// empty one takes several microseconds.
const SHORT_NS: u64 = if cfg!(debug_assertions) { 20_000 } else { 500 };
/// After this many short dispatches in a row, a queue's owner stops timing them and works alone.
const SHORT_STREAK: u32 = 16;
/// In the reordering mode, how long a worker waits for more packets to mix with those it has.
const GATHER_NS: u64 = 50_000;

/// In what capacity a thread works.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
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
pub(crate) struct Worker<'a, E: Executor> {
    pub executor: E,
    pub(super) scheduler: &'a Scheduler<E::Job>,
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
    /// The queues that the search under way has found empty or blocked.
    idle: heapless::Vec<Found, BATCH>,
    empty_count: u32,
}

impl<'a, E: Executor> Worker<'a, E> {
    /// Spare workers are numbered after the regular ones.
    #[inline]
    pub fn new(scheduler: &'a Scheduler<E::Job>, executor: E, role: Role, number: u32) -> Self {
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
            idle: heapless::Vec::new(),
            empty_count: 0,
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
            } else if !self.spin() {
                self.linger_and_sleep(&history);
            }
        }
        // A kernel that stopped the runtime was not waited for, so its queue may hold more packets.
        while self.search() {}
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

    /// Tries for a moment to do something, and returns whether it did.
    #[inline(never)]
    fn spin(&mut self) -> bool {
        let found = (0..SEARCHES_IN_A_SPIN).any(|_| {
            self.search() || {
                spin_loop();
                false
            }
        });
        self.has_idled = false;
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
            if may_sleep && !spinner.linger(platform, now) && !self.park_all() {
                self.executor.bind(None);
                if !scheduler.pool.sleep(self.number, Deadline(now + nap), has_work, is_over) {
                    nap = (nap * 2).min(*TIMER_NS.end());
                    // Half of the spare workers are kept for other dispatches.
                    self.has_idled = scheduler.waiting() <= scheduler.settings.spare_workers / 2;
                }
                now = platform.now();
                // Long enough for two steal checks of a queue that another worker owns.
                awake_until = now + STEAL_CHECK_NS;
            }
            if self.is_needed() && self.spin() {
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
        let mut worked = (0..PRIORITIES).rev().any(|priority| {
            scheduler.active[priority].iter_from(start).any(|index| {
                self.next_queue = index + 1;
                self.visit_active(Found { index, priority: priority as u8 })
            })
        });
        if self.empty_count > MOST_EMPTY_QUEUES {
            worked |= self.park(&self.idle);
        }
        self.idle.clear();
        self.empty_count = 0;
        worked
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
        let step = match self.visit(index, queue) {
            Ok(()) => return true,
            Err(step) => step,
        };
        if step != Step::Busy && queue.running() == 0 {
            self.empty_count += u32::from(step == Step::Idle);
            let _ = self.idle.push(found);
            if self.idle.is_full() {
                let has_work = self.park(&self.idle);
                self.idle.clear();
                self.empty_count = 0;
                return has_work;
            }
        } else if queue.is_vacant() {
            scheduler.deactivate(index, found.priority.into());
            // A queue that has just taken the place must not be lost.
            if !queue.is_vacant() {
                scheduler.activate(index);
            }
        }
        false
    }

    /// Works on one queue only. Returns whether it got anywhere.
    pub fn help(&mut self, index: u32) -> bool {
        self.scheduler.queue(index).is_some_and(|queue| self.visit(index, queue).is_ok())
    }

    /// Helps with the queue's dispatches, or polls its ring. Fails with why it got nowhere.
    #[inline(always)]
    fn visit(&mut self, index: u32, queue: &'a CpuQueue) -> Result<(), Step> {
        let scheduler = self.scheduler;
        let is_allowed = scheduler.allows(index, queue, self.unit)
            || matches!(self.role, Role::Spare | Role::Guest);
        if !is_allowed {
            return self.visit_masked(index, queue);
        }
        if self.interleaves(queue) {
            return self.visit_interleaving(index, queue);
        }
        let mut launching = Launching::InTurn;
        // An owner that has just completed the listed dispatch goes straight on to the ring.
        if let Some(ticket) = queue.listed()
            && (queue.shared.owner.load(Relaxed) != self.as_owner() || queue.running() > 0)
        {
            match scheduler.table.find(ticket) {
                Some(entry) if !self.may_join(&entry) => launching = Launching::Overtaking,
                Some(entry) if self.join(index, queue, entry, None) => return Ok(()),
                Some(_) => {}
                None => queue.unlist(ticket),
            }
        }
        if queue.shared.unlisted.load(Relaxed) > 0 && self.join_unlisted(index, queue) {
            return Ok(());
        }
        let (owner, me) = (queue.shared.owner.load(Relaxed), self.as_owner());
        if owner != me && owner != NOBODY && me != NOBODY && !self.has_stalled(queue) {
            return Err(Step::Busy);
        }
        let (mut consumer, mut launched) = (queue.try_lock().ok_or(Step::Busy)?, None);
        let (step, advanced) = self.poll((index, queue), &mut consumer, launching, &mut launched);
        let Some(launched) = &mut launched else {
            if let Some(ticket) = queue.listed().filter(|_| queue.running() == 0) {
                queue.unlist(ticket);
            }
            drop(consumer);
            if advanced && owner != me && me != NOBODY {
                queue.shared.owner.store(me, Relaxed);
            }
            return if advanced { Ok(()) } else { Err(step) };
        };
        // A dispatch that another worker had to take over from was not short.
        let streak = &queue.owned.short_streak;
        let shorts = if owner == me || owner == NOBODY { streak.load(Relaxed) } else { 0 };
        let overlaps = shorts < SHORT_STREAK && {
            let (ring, next) = (consumer.queue().ring(), consumer.processor.consumer().next_id());
            !ring.header_at(next).is_invalid() && !ring.header_at(next).barrier()
        };
        drop(consumer);
        let next_owner = if overlaps { NOBODY } else { me };
        if owner != next_owner {
            queue.shared.owner.store(next_owner, Relaxed);
        }
        let is_first = owner != me || me == NOBODY;
        let helpers = u32::from(overlaps) + u32::from(is_first && self.is_another_unowned(index));
        match launched {
            Launched::Alone(record) => {
                self.begin_work(index, queue, helpers, is_first);
                let started = (shorts < SHORT_STREAK).then(|| scheduler.platform.now());
                self.run_alone(queue, record);
                if let Some(started) = started {
                    let is_short = scheduler.platform.now() - started < SHORT_NS;
                    if is_short || streak.load(Relaxed) != 0 {
                        streak.store(if is_short { shorts + 1 } else { 0 }, Relaxed);
                    }
                }
            }
            Launched::Shared(lease) => {
                let Some(lease) = lease.take() else { return Ok(()) };
                let helpers = helpers.saturating_add(lease.entry().units - 1);
                self.begin_work(index, queue, helpers, is_first);
                self.join(index, queue, lease.entry(), Some(lease));
            }
        }
        Ok(())
    }

    /// Whether the next active queue has no worker yet. Whoever takes that one asks in turn.
    fn is_another_unowned(&self, index: u32) -> bool {
        let others = self.scheduler.active.iter().flat_map(|set| set.iter_from(index + 1));
        let others = others.filter(|&other| other != index).take(BATCH);
        let mut others = others.filter_map(|other| self.scheduler.queue(other));
        others.any(|queue| queue.shared.owner.load(Relaxed) == NOBODY)
    }

    /// For a queue whose CU mask leaves this worker out: does the packets that run no kernel, and
    /// wakes the allowed workers for the rest.
    #[cold]
    fn visit_masked(&mut self, index: u32, queue: &'a CpuQueue) -> Result<(), Step> {
        let (scheduler, owner) = (self.scheduler, &queue.shared.owner);
        let (Ok(was) | Err(was)) =
            owner.compare_exchange(self.as_owner(), NOBODY, Relaxed, Relaxed);
        if was != self.as_owner() && was != NOBODY && !self.has_stalled(queue) {
            return Err(Step::Busy);
        }
        let mut consumer = queue.try_lock().ok_or(Step::Busy)?;
        let (step, advanced) =
            self.poll((index, queue), &mut consumer, Launching::Never, &mut None);
        if step == Step::Busy && queue.running() == 0 {
            scheduler.pool.wake(1, &|worker| scheduler.allows(index, queue, worker));
        }
        if advanced { Ok(()) } else { Err(step) }
    }

    /// For a hook, and in the reordering mode: launches what AQL allows, then runs one unit.
    #[cold]
    fn visit_interleaving(&mut self, index: u32, queue: &'a CpuQueue) -> Result<(), Step> {
        let (mut step, mut advanced, mut helpers) = (Step::Busy, false, 0u32);
        if let Some(mut consumer) = queue.try_lock() {
            loop {
                let mut launched = None;
                let polled =
                    self.poll((index, queue), &mut consumer, Launching::InTurn, &mut launched);
                (step, advanced) = (polled.0, advanced | polled.1);
                let Some(Launched::Shared(Some(lease))) = launched else { break };
                helpers = helpers.saturating_add(lease.entry().units);
                lease.detach().map(|lease| self.complete(lease));
                if self.role == Role::Regular
                    && !queue.traits().contains(Traits::HOOKED)
                    && !consumer.queue().ring().has_packet()
                {
                    let (platform, word) = (self.scheduler.platform, AtomicU32::new(0));
                    platform.wait(&word, 0, Deadline(platform.now() + GATHER_NS));
                }
            }
        } else if self.random.is_some() {
            return Err(step);
        }
        if helpers > 0 {
            self.begin_work(index, queue, helpers - 1, true);
        }
        let has_run = queue.running() > 0 && self.join_unlisted(index, queue);
        self.scheduler.pool.end(self.number);
        if has_run || advanced { Ok(()) } else { Err(step) }
    }

    /// Whether the queue has stood still since the last steal check. Checks are spaced out, because
    /// each takes a cache line from the owner.
    #[inline]
    fn has_stalled(&self, queue: &CpuQueue) -> bool {
        let (now, check) = (self.scheduler.platform.now(), &queue.steal_check);
        if now.saturating_sub(check.time.load(Relaxed)) < STEAL_CHECK_NS {
            return false;
        }
        check.time.store(now, Relaxed);
        let progress = queue.progress();
        check.progress.swap(progress, Relaxed) == progress
    }
}
