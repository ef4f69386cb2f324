//! How a worker finds work: it visits the hot lanes, and in between spins and then sleeps.

use super::cooling::cool;
use super::express::Miss;
use super::lane::{Lane, Launching, NOBODY, Turn};
use super::shuffle::Random;
use super::worker::{ALL_PRIORITIES, Habits, Work, Worker};
use crate::background::Duty;
use crate::state::State;
use crate::sys::clock;
use aqlite_core::host::Slept;
use aqlite_core::sync::Spinner;
use aqlite_core::{Deadline, Step};
use core::hint::spin_loop;
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A lane that has not moved for this long may be taken from its leader.
const GLANCE_NS: u64 = 4_000;
/// The lookout's first and longest sleep. It bounds how long a packet can wait behind a long
/// kernel while a worker is free.
const LOOKOUT_NS: RangeInclusive<u64> = 125_000..=1_000_000;
/// A worker that leads more empty lanes than this cools them, so that a search stays short.
const MOST_EMPTY_LANES: u32 = 4;
/// The same for blocked lanes, which are dearer to cool.
const MOST_BLOCKED_LANES: u32 = 32;
/// Spins between two yields: a microsecond or two.
const BURST: u32 = 48;
/// In the reordering mode, how long a worker waits for more packets to mix with those it has.
const GATHER_NS: u64 = 50_000;

pub(super) static WORKING: Duty = Duty { name: c"aqlite-worker", run, poll };

fn run(state: &'static State, number: u32) {
    state.cpu.cpus.bind_this_thread();
    let mut habits = Habits::new(&state.config, number);
    let Some(mut worker) = Worker::new(state, number, &mut habits) else {
        return;
    };
    let history = AtomicU32::new(0);
    #[cfg(feature = "sampling")]
    worker.gauge.worker_starts(state);
    while !state.is_stopping() {
        if !worker.spin() {
            worker.linger_and_sleep(&history);
        }
    }
    // A kernel that stopped the runtime was not waited for, so nobody else wraps up its job.
    for lane in state.cpu.lanes.iter().take(state.cpu.lanes_used.load(Relaxed) as usize) {
        if let Some(course) = lane.try_helm().as_deref_mut().and_then(Option::as_mut) {
            while lane.turn(state, course, Launching::Never).advanced {}
        }
    }
    #[cfg(feature = "sampling")]
    worker.gauge.worker_ends(state);
}

fn poll(state: &'static State) -> bool {
    let Some(mut habits) = state.cpu.poller.try_lock() else {
        return false;
    };
    Worker::new(state, 0, &mut habits).is_some_and(|mut worker| worker.serve(ALL_PRIORITIES))
}

impl Worker<'_> {
    /// Tries for a moment to do something, and returns whether it did.
    #[inline(never)]
    fn spin(&mut self) -> bool {
        (0..BURST).any(|_| {
            self.serve(ALL_PRIORITIES) || {
                spin_loop();
                false
            }
        })
    }

    /// Yields and then sleeps, until it has done something or the runtime stops.
    #[inline(never)]
    fn linger_and_sleep(&mut self, history: &AtomicU32) {
        let state = self.state;
        let budget = u64::try_from(state.config.spin.as_nanos()).unwrap_or(u64::MAX);
        let mut now = clock::now();
        let mut spinner = Spinner::start(history, now, budget);
        let mut nap = *LOOKOUT_NS.start();
        let mut awake_until: u64 = 0;
        while !state.is_stopping() {
            let may_sleep = now >= awake_until || self.cpu.hot.is_empty();
            if may_sleep
                && !spinner.linger(state.platform, now)
                && !cool(state, self.as_leader(), true)
            {
                if self.sleep(Deadline(now + nap)) == Slept::Lookout {
                    nap = (nap * 2).min(*LOOKOUT_NS.end());
                }
                now = clock::now();
                // Long enough to glance twice at a lane that another leads.
                awake_until = now + GLANCE_NS;
            }
            if self.spin() {
                break;
            }
            now = clock::now();
        }
        spinner.finish(now);
    }

    fn sleep(&mut self, look: Deadline) -> Slept {
        let (state, cpu) = (self.state, self.cpu);
        if core::mem::take(&mut self.habits.bound) {
            cpu.cpus.bind_this_thread();
        }
        cpu.crew.sleep(self.number, look, || !cpu.hot.is_empty(), || state.is_stopping())
    }

    /// Visits the hot lanes that have one of these priorities, highest first, until one gives it
    /// something to do. Returns whether one did.
    #[inline(always)]
    pub(super) fn serve(&mut self, priorities: RangeInclusive<u32>) -> bool {
        if !self.cpu.prioritised.load(Relaxed) {
            return self.serve_at(None);
        }
        priorities.rev().any(|priority| self.serve_at(Some(priority)))
    }

    #[inline(never)]
    fn serve_at(&mut self, priority: Option<u32>) -> bool {
        let hot = self.cpu.hot_lanes();
        let start = match &mut self.habits.random {
            Some(random) => {
                (random.next() % (u64::from(self.cpu.lanes_used.load(Relaxed)) + 1)) as u32
            }
            None => self.habits.next_lane,
        };
        let (mut from, mut end) = (start, u32::MAX);

        (self.empty, self.blocked) = (0, 0);
        loop {
            let Some(index) = hot.next(from).filter(|&index| index < end) else {
                if end != u32::MAX || start == 0 {
                    break;
                }
                (from, end) = (0, start);
                continue;
            };
            from = index + 1;
            let lane = self.cpu.lanes.get(index as usize);
            let Some(lane) =
                lane.filter(|lane| priority.is_none_or(|wanted| lane.priority() == wanted))
            else {
                continue;
            };
            if self.visit(index, lane) {
                self.habits.next_lane = from;
                return true;
            }
        }
        let blocked_too = self.blocked > MOST_BLOCKED_LANES;
        (blocked_too || self.empty > MOST_EMPTY_LANES)
            && cool(self.state, self.as_leader(), blocked_too)
    }

    /// Helps with the lane's dispatches, or takes a turn at its ring. Returns whether it got
    /// anywhere.
    #[inline(always)]
    fn visit(&mut self, index: u32, lane: &'static Lane) -> bool {
        if self.habits.random.is_some() {
            return self.visit_shuffling(index, lane);
        }
        match self.express(index, lane) {
            Ok(()) => return true,
            Err(Miss::Empty) => {
                self.empty += 1;
                return false;
            }
            Err(Miss::NeedsTurn) => {}
        }
        let allowed = lane.allows(self.number);
        let mut turn = Turn::new();
        let mut new_leader = false;
        if allowed {
            turn.claim = lane.board.claim(0, self.share);
        }
        if turn.claim.is_none() {
            let leader = lane.settings.leader.load(Relaxed);
            new_leader = leader != self.as_leader();
            if new_leader && leader != NOBODY && !has_stopped(lane) {
                return false;
            }
            if let Some(mut helm) = lane.try_helm()
                && let Some(course) = helm.as_mut()
            {
                let launching =
                    if allowed { Launching::AndKeep(self.share) } else { Launching::ForOthers };
                lane.take_turn(self.state, course, launching, &mut turn);
                if leader == NOBODY || !new_leader {
                    self.empty += u32::from(turn.step == Step::Idle && course.posted == 0);
                    self.blocked += u32::from(turn.step == Step::Blocked);
                }
            }
            if !allowed {
                self.hand_to_allowed(lane, leader);
            } else if new_leader && turn.advanced {
                if leader != NOBODY {
                    lane.short_streak().store(0, Relaxed);
                }
                lane.settings.leader.store(self.as_leader(), Relaxed);
            }
        }
        let Some(claim) = turn.claim else {
            return turn.advanced;
        };
        self.run(Work { index, lane, claim, posted: turn.posted, new_leader });
        true
    }

    /// For a lane whose CU mask leaves this worker out.
    #[cold]
    fn hand_to_allowed(&self, lane: &Lane, leader: u32) {
        if leader == self.as_leader() {
            lane.settings.leader.store(NOBODY, Relaxed);
        }
        if lane.board.has_unclaimed() {
            self.cpu.crew.call(u32::MAX, &|worker| lane.allows(worker));
        }
    }

    /// The reordering mode: launches all that AQL allows, then runs one workgroup at random.
    #[cold]
    fn visit_shuffling(&mut self, index: u32, lane: &'static Lane) -> bool {
        let Some(mut helm) = lane.try_helm() else {
            return false;
        };
        let Some(course) = helm.as_mut() else {
            return false;
        };
        let (mut advanced, mut posted): (bool, u64) = (false, 0);
        loop {
            let turn = lane.turn(self.state, course, Launching::ForOthers);
            (advanced, posted) = (advanced | turn.advanced, posted.saturating_add(turn.posted));
            if turn.posted == 0 || turn.step != Step::Idle || self.state.config.poll_mode {
                break;
            }
            clock::nap(GATHER_NS);
        }
        let slot = self.habits.random.as_mut().map_or(0, Random::next);
        let claim = lane.allows(self.number).then(|| lane.board.claim(slot as u32, self.share));
        drop(helm);
        let Some(claim) = claim.flatten() else {
            self.hand_to_allowed(lane, NOBODY);
            return advanced;
        };
        self.run_out_of_line(Work { index, lane, claim, posted, new_leader: true });
        true
    }

    #[inline(never)]
    fn run_out_of_line(&mut self, work: Work) {
        self.run(work);
    }
}

/// Whether the lane has stood still since the last glance at it. Glances are spaced out, because
/// each takes a cache line from the leader.
#[inline]
fn has_stopped(lane: &Lane) -> bool {
    let now = clock::now();
    if now.saturating_sub(lane.glance.at.load(Relaxed)) < GLANCE_NS {
        return false;
    }
    lane.glance.at.store(now, Relaxed);
    let progress = lane.progress();
    lane.glance.progress.swap(progress, Relaxed) == progress
}
