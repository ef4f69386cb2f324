//! A worker's life: find work, run it, and in between spin for a moment and then sleep.

use super::cooling::cool;
use super::lane::{Claim, Lane, Launching, NOBODY};
use super::shuffle::{Random, permute};
use super::{Cpu, Desk, Workgroup};
use crate::background::Duty;
use crate::state::State;
use crate::sys::{clock, thread};
use crate::{Config, Priority};
use aqlite_core::host::Slept;
use aqlite_core::sync::Spinner;
use aqlite_core::{Deadline, Error, Step};
use core::hint::spin_loop;
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A lane that has not moved for this long may be taken from its leader.
const GLANCE_NS: u64 = 4_000;
/// The lookout's first and longest sleep. The second bounds how long a packet can wait behind a
/// long kernel while a worker is free.
const LOOKOUT_NS: RangeInclusive<u64> = 125_000..=1_000_000;
/// A dispatch shorter than this is not worth another worker's cache misses.
const SHORT_NS: u64 = 2_000;
/// After this many short dispatches in a row, a lane's leader stops timing them and works alone.
const SHORT_STREAK: u32 = 16;
/// A worker that leads more idle lanes than this cools them, so that a search stays short.
const MOST_IDLE_LANES: u32 = 12;
/// Searches between two looks at the clock.
const BURST: u32 = 64;
/// In the reordering mode, how long a worker waits for more packets to mix with those it has.
const GATHER_NS: u64 = 50_000;
const ALL_PRIORITIES: RangeInclusive<u32> = Priority::Low as u32..=Priority::High as u32;

pub(super) static WORKING: Duty = Duty {
    name: c"aqlite-worker",
    run,
    poll,
};

/// What a worker carries from one search to the next.
pub(crate) struct Habits {
    /// Where the next search starts, so that lanes take turns.
    next_lane: u32,
    /// Present in the reordering mode.
    random: Option<Random>,
    /// Whether the thread is bound to its own core.
    bound: bool,
}

impl Habits {
    pub fn new(config: &Config, worker: u32) -> Self {
        let random = config
            .reorder_seed
            .map(|seed| Random(seed ^ u64::from(worker) << 48));
        Self {
            next_lane: 0,
            random,
            bound: false,
        }
    }
}

struct Worker<'a> {
    state: &'static State,
    cpu: &'static Cpu,
    number: u32,
    desk: &'static Desk,
    group_memory: *mut u8,
    habits: &'a mut Habits,
    /// A worker claims this fraction of a dispatch's remaining workgroups at a time.
    share: u64,
}

/// Workgroups to run, and what the search learnt on the way.
struct Work {
    index: u32,
    lane: &'static Lane,
    claim: Claim,
    /// Workgroups that were just posted for others.
    posted: u64,
    /// Whether this worker has only now become the lane's leader.
    new_leader: bool,
}

enum Found {
    Nothing,
    /// Packets were taken, but there is nothing to run.
    Progress,
    Work(Work),
}

fn run(state: &'static State, number: u32) {
    state.cpu.cpus.bind_this_thread();
    let mut habits = Habits::new(&state.config, number);
    let Some(mut worker) = Worker::new(state, number, &mut habits) else {
        return;
    };
    let history = AtomicU32::new(0);
    while !state.is_stopping() {
        let found = match worker.find(ALL_PRIORITIES) {
            Found::Nothing => worker.search(&history),
            found => found,
        };
        if let Found::Work(work) = found {
            worker.run(work);
        }
    }
}

fn poll(state: &'static State) -> bool {
    let Some(mut habits) = state.cpu.poller.try_lock() else {
        return false;
    };
    let Some(mut worker) = Worker::new(state, 0, &mut habits) else {
        return false;
    };
    match worker.find(ALL_PRIORITIES) {
        Found::Nothing => return false,
        Found::Progress => {}
        Found::Work(work) => worker.run(work),
    }
    true
}

impl<'a> Worker<'a> {
    fn new(state: &'static State, number: u32, habits: &'a mut Habits) -> Option<Self> {
        let cpu = &state.cpu;
        let desk = cpu.desks.get(number as usize)?;
        desk.thread.store(thread::current_id(), Relaxed);
        let pages = cpu.group_memory.len() / cpu.desks.len();
        let group_memory = cpu
            .group_memory
            .as_ptr()
            .wrapping_add(number as usize * pages)
            .cast_mut()
            .cast();
        let share = if habits.random.is_some() {
            u64::MAX
        } else {
            2 * u64::from(cpu.worker_count())
        };
        Some(Self {
            state,
            cpu,
            number,
            desk,
            group_memory,
            habits,
            share,
        })
    }

    /// How a lane's `leader` names this worker.
    fn as_leader(&self) -> u32 {
        self.number + 1
    }

    /// Spins, yields and sleeps until there is something to do, or the runtime stops.
    fn search(&mut self, history: &AtomicU32) -> Found {
        self.spin()
            .unwrap_or_else(|| self.linger_and_sleep(history))
    }

    fn spin(&mut self) -> Option<Found> {
        (0..BURST).find_map(|_| {
            spin_loop();
            Some(self.find(ALL_PRIORITIES)).filter(|found| !matches!(found, Found::Nothing))
        })
    }

    fn linger_and_sleep(&mut self, history: &AtomicU32) -> Found {
        let (state, cpu) = (self.state, self.cpu);
        let budget = u64::try_from(state.config.spin.as_nanos()).unwrap_or(u64::MAX);
        let mut spinner = Spinner::start(history, clock::now(), budget);
        let mut nap = *LOOKOUT_NS.start();
        let found = loop {
            if state.is_stopping() {
                break Found::Nothing;
            }
            if !spinner.linger(state.platform, clock::now()) && !cool(state, self.as_leader()) {
                if core::mem::take(&mut self.habits.bound) {
                    cpu.cpus.bind_this_thread();
                }
                let look = Deadline(clock::now() + nap);
                if cpu.crew.sleep(
                    self.number,
                    look,
                    || !cpu.hot.is_empty(),
                    || state.is_stopping(),
                ) == Slept::Lookout
                {
                    nap = (nap * 2).min(*LOOKOUT_NS.end());
                }
                // Long enough to glance twice at a lane that another leads.
                let until = clock::now() + GLANCE_NS;
                while clock::now() < until && !cpu.hot.is_empty() {
                    if let Some(found) = self.spin() {
                        spinner.finish(clock::now());
                        return found;
                    }
                }
            }
            if let Some(found) = self.spin() {
                break found;
            }
        };
        spinner.finish(clock::now());
        found
    }

    /// Looks once at each hot lane with one of these priorities, highest first.
    #[inline]
    fn find(&mut self, priorities: RangeInclusive<u32>) -> Found {
        if !self.cpu.prioritised.load(Relaxed) {
            return self.find_at(None);
        }
        let mut found = priorities
            .rev()
            .map(|priority| self.find_at(Some(priority)));
        found
            .find(|found| !matches!(found, Found::Nothing))
            .unwrap_or(Found::Nothing)
    }

    #[inline]
    fn find_at(&mut self, priority: Option<u32>) -> Found {
        let hot = self.cpu.hot_lanes();
        let start = match &mut self.habits.random {
            Some(random) => {
                (random.next() % (u64::from(self.cpu.lanes_used.load(Relaxed)) + 1)) as u32
            }
            None => self.habits.next_lane,
        };
        let (mut from, mut wrapped, mut idle) = (start, start == 0, 0);
        let found = loop {
            let Some(index) = hot
                .next(from)
                .filter(|&index| !wrapped || start == 0 || index < start)
            else {
                if wrapped {
                    break Found::Nothing;
                }
                (from, wrapped) = (0, true);
                continue;
            };
            from = index + 1;
            let lane = self.cpu.lanes.get(index as usize);
            let Some(lane) =
                lane.filter(|lane| priority.is_none_or(|wanted| lane.priority() == wanted))
            else {
                continue;
            };
            match self.visit(index, lane) {
                Found::Nothing => {
                    idle += u32::from(
                        [NOBODY, self.as_leader()].contains(&lane.settings.leader.load(Relaxed)),
                    )
                }
                found => {
                    self.habits.next_lane = from;
                    break found;
                }
            }
        };
        if idle > MOST_IDLE_LANES
            && matches!(found, Found::Nothing)
            && cool(self.state, self.as_leader())
        {
            return Found::Progress;
        }
        found
    }

    #[inline]
    fn visit(&mut self, index: u32, lane: &'static Lane) -> Found {
        if self.habits.random.is_some() {
            return self.visit_shuffling(index, lane);
        }
        let allowed = lane.allows(self.number);
        if allowed && let Some(claim) = lane.board.claim(0, self.share) {
            return Found::Work(Work {
                index,
                lane,
                claim,
                posted: 0,
                new_leader: false,
            });
        }
        let leader = lane.settings.leader.load(Relaxed);
        let new_leader = leader != self.as_leader();
        if new_leader && leader != NOBODY && !has_stopped(lane) {
            return Found::Nothing;
        }
        let launching = if allowed {
            Launching::AndKeep(self.share)
        } else {
            Launching::ForOthers
        };
        let turn = lane
            .try_helm()
            .and_then(|mut helm| Some(lane.turn(self.state, helm.as_mut()?, launching)));
        if !allowed {
            self.hand_to_allowed(lane, leader);
        }
        let Some(turn) = turn.filter(|turn| turn.advanced) else {
            return Found::Nothing;
        };
        if new_leader && allowed {
            if leader != NOBODY {
                lane.short_streak().store(0, Relaxed);
            }
            lane.settings.leader.store(self.as_leader(), Relaxed);
        }
        match turn.claim {
            Some(claim) => Found::Work(Work {
                index,
                lane,
                claim,
                posted: turn.posted,
                new_leader,
            }),
            None => Found::Progress,
        }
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

    /// The reordering mode: launches all that AQL allows, then takes one workgroup at random.
    #[cold]
    fn visit_shuffling(&mut self, index: u32, lane: &'static Lane) -> Found {
        let Some(mut helm) = lane.try_helm() else {
            return Found::Nothing;
        };
        let Some(course) = helm.as_mut() else {
            return Found::Nothing;
        };
        let (mut advanced, mut posted) = (false, 0u64);
        loop {
            let turn = lane.turn(self.state, course, Launching::ForOthers);
            (advanced, posted) = (advanced | turn.advanced, posted.saturating_add(turn.posted));
            if turn.posted == 0 || turn.step != Step::Idle || self.state.config.poll_mode {
                break;
            }
            clock::nap(GATHER_NS);
        }
        let slot = self.habits.random.as_mut().map_or(0, Random::next);
        let claim = lane
            .allows(self.number)
            .then(|| lane.board.claim(slot as u32, self.share))
            .flatten();
        match claim {
            Some(claim) => Found::Work(Work {
                index,
                lane,
                claim,
                posted,
                new_leader: true,
            }),
            None => {
                self.hand_to_allowed(lane, NOBODY);
                if advanced {
                    Found::Progress
                } else {
                    Found::Nothing
                }
            }
        }
    }

    /// Gets help where it would be used, then runs the workgroups.
    #[inline]
    fn run(&mut self, work: Work) {
        let Work {
            index,
            lane,
            claim,
            posted,
            new_leader,
        } = work;
        let crew = &self.cpu.crew;
        let masked = lane.settings.masked.load(Relaxed);
        let leads = lane.settings.leader.load(Relaxed) == self.as_leader();
        let streak = if leads {
            lane.short_streak().load(Relaxed)
        } else {
            SHORT_STREAK
        };
        let timed = streak < SHORT_STREAK;
        let next = timed
            .then(|| claim.job().queue().ring())
            .map(|ring| ring.header_at(ring.read_index()));
        let overlaps = next.is_some_and(|header| !header.is_invalid() && !header.barrier());
        if overlaps {
            lane.settings.leader.store(NOBODY, Relaxed);
        }
        let others = new_leader && self.another_lane_is_unled(index);
        let wanted = u32::try_from(posted)
            .unwrap_or(u32::MAX)
            .saturating_add(u32::from(overlaps));
        if masked {
            crew.call(wanted, &|worker| lane.allows(worker));
            self.bind_to_own_core();
        }
        let helpers = if masked { 0 } else { wanted }.saturating_add(u32::from(others));
        crew.begin(self.number, helpers, new_leader);

        let started = timed.then(clock::now);
        let failure = self.run_workgroups(index, lane, &claim);
        // Before the completion, so that whoever it lets submit finds a searcher and wakes nobody.
        if self.desk.is_idle() {
            crew.end(self.number);
        }
        claim.finish(failure, |job, failure| job.wrap_up(self.state, failure));
        if let Some(started) = started {
            let short = clock::now() - started < SHORT_NS;
            lane.short_streak()
                .store(if short { streak + 1 } else { 0 }, Relaxed);
        }
    }

    fn another_lane_is_unled(&self, index: u32) -> bool {
        let hot = self.cpu.hot_lanes();
        let mut others = hot
            .iter()
            .filter(|&other| other != index)
            .filter_map(|other| self.cpu.lanes.get(other as usize));
        others.any(|lane| lane.settings.leader.load(Relaxed) == NOBODY)
    }

    fn bind_to_own_core(&mut self) {
        if !self.state.config.poll_mode && !core::mem::replace(&mut self.habits.bound, true) {
            self.cpu.cpus.only(self.number).bind_this_thread();
        }
    }

    /// Returns why some of the claim did not run.
    #[inline]
    fn run_workgroups(&mut self, index: u32, lane: &'static Lane, claim: &Claim) -> Option<Error> {
        let (job, mut parts) = (claim.job(), claim.parts());
        let (dispatch, packet) = (&job.dispatch, job.dispatch.packet());
        if let Some(seed) = self
            .state
            .config
            .reorder_seed
            .filter(|_| !lane.settings.hooked.load(Relaxed))
        {
            let place = permute(parts.start, dispatch.group_count(), seed ^ dispatch.id());
            parts = place..place + 1;
        }
        let priority = lane.priority().min(*ALL_PRIORITIES.end());
        let running = self.desk.running.get(priority as usize)?;
        let outer = running.load(Relaxed);
        running.store(index + 1, Relaxed);
        let mut first = true;
        let failure = dispatch.workgroups_in(parts).find_map(|bounds| {
            if !core::mem::take(&mut first) && self.cpu.prioritised.load(Relaxed) {
                self.serve_above(priority);
            }
            if let Some(cause) =
                job.reason_to_stop(self.state, || lane.settings.halted.load(Relaxed))
            {
                return Some(cause);
            }
            let mut workgroup = Workgroup {
                bounds,
                groups: dispatch.groups(),
                arguments: core::ptr::with_exposed_provenance(packet.kernarg_address as usize),
                group_memory: self.group_memory,
                packet,
                packet_id: dispatch.id(),
                group_bytes: packet.group_segment_size,
                trapped: 0,
            };
            // SAFETY: whoever submitted the packet promised that this is sound, and the job's
            // pin keeps the kernel.
            unsafe { (job.function)(&mut workgroup, job.context) };
            (workgroup.trapped != 0).then(|| {
                lane.settings.halted.store(true, Relaxed);
                job.queue().raise(workgroup.cause());
                job.queue().fault().unwrap_or(Error::KernelTrap)
            })
        });
        running.store(outer, Relaxed);
        failure
    }

    /// Between two workgroups, runs whatever has a higher priority.
    #[inline(never)]
    fn serve_above(&mut self, priority: u32) {
        if self
            .desk
            .running
            .iter()
            .skip(priority as usize + 1)
            .any(|lane| lane.load(Relaxed) != 0)
        {
            return;
        }
        loop {
            match self.find(priority + 1..=*ALL_PRIORITIES.end()) {
                Found::Nothing => return,
                Found::Progress => {}
                Found::Work(work) => self.run(work),
            }
        }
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
