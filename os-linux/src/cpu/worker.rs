//! A worker, and how it runs the workgroups that it has claimed.

use super::job::Job;
use super::lane::{Claim, Lane, NOBODY};
use super::pace::Pace;
use super::shuffle::{Random, permute};
use super::{Cpu, Desk, Workgroup};
use crate::state::State;
use crate::sys::{clock, thread};
use crate::{Config, Priority};
use aqlite_core::{Bounds, Error};
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;

/// A dispatch shorter than this is not worth another worker's cache misses. Without
/// optimisation an empty one takes several microseconds.
const SHORT_NS: u64 = if cfg!(debug_assertions) { 20_000 } else { 2_000 };
/// After this many short dispatches in a row, a lane's leader stops timing them and works alone.
pub(super) const SHORT_STREAK: u32 = 16;
pub(super) const ALL_PRIORITIES: RangeInclusive<u32> = Priority::Low as u32..=Priority::High as u32;

/// What a worker carries from one search to the next.
pub(crate) struct Habits {
    /// Where the next search starts, so that lanes take turns.
    pub(super) next_lane: u32,
    /// Present in the reordering mode.
    pub(super) random: Option<Random>,
    /// Whether the thread is bound to its own core.
    pub(super) bound: bool,
    pub(super) pace: Pace,
}

impl Habits {
    pub fn new(config: &Config, worker: u32) -> Self {
        let random = config.reorder_seed.map(|seed| Random(seed ^ u64::from(worker) << 48));
        Self { next_lane: 0, random, bound: false, pace: Pace::default() }
    }
}

pub(super) struct Worker<'a> {
    pub(super) state: &'static State,
    pub(super) cpu: &'static Cpu,
    pub(super) number: u32,
    desk: &'static Desk,
    #[cfg(feature = "sampling")]
    pub(super) gauge: &'static super::Gauge,
    group_memory: *mut u8,
    pub(super) habits: &'a mut Habits,
    /// A worker claims this fraction of a dispatch's remaining workgroups at a time.
    pub(super) share: u64,
    /// How many of its own lanes the search under way has found empty, and blocked.
    pub empty: u32,
    pub blocked: u32,
}

/// Workgroups to run, and what the search learnt on the way.
pub(super) struct Work {
    pub(super) index: u32,
    pub(super) lane: &'static Lane,
    pub(super) claim: Claim,
    /// Workgroups that were just posted for others.
    pub(super) posted: u64,
    /// Whether this worker has only now become the lane's leader.
    pub(super) new_leader: bool,
}

impl<'a> Worker<'a> {
    pub fn new(state: &'static State, number: u32, habits: &'a mut Habits) -> Option<Self> {
        let cpu = &state.cpu;
        let desk = cpu.desks.get(number as usize)?;
        desk.thread.store(thread::current_id(), Relaxed);
        let pages = cpu.group_memory.len() / cpu.desks.len();
        let group_memory =
            cpu.group_memory.as_ptr().wrapping_add(number as usize * pages).cast_mut().cast();
        let share =
            if habits.random.is_some() { u64::MAX } else { 2 * u64::from(cpu.worker_count()) };
        Some(Self {
            state,
            cpu,
            number,
            desk,
            #[cfg(feature = "sampling")]
            gauge: cpu.ticker.gauges.get(number as usize)?,
            group_memory,
            habits,
            share,
            empty: 0,
            blocked: 0,
        })
    }

    /// How a lane's `leader` names this worker.
    #[inline]
    pub fn as_leader(&self) -> u32 {
        self.number + 1
    }

    /// Gets help where it would be used, then runs the workgroups.
    #[inline(always)]
    pub fn run(&mut self, work: Work) {
        let Work { index, lane, claim, posted, new_leader } = work;
        let crew = &self.cpu.crew;
        let masked = lane.settings.masked.load(Relaxed);
        let leads = lane.settings.leader.load(Relaxed) == self.as_leader();
        let streak = if leads { lane.short_streak().load(Relaxed) } else { SHORT_STREAK };
        let timed = streak < SHORT_STREAK;
        let next =
            timed.then(|| claim.job().queue().ring()).map(|ring| ring.header_at(ring.read_index()));
        let overlaps = next.is_some_and(|header| !header.is_invalid() && !header.barrier());
        if overlaps {
            lane.settings.leader.store(NOBODY, Relaxed);
        }
        let others = new_leader && self.another_lane_is_unled(index);
        let wanted = u32::try_from(posted).unwrap_or(u32::MAX).saturating_add(u32::from(overlaps));
        if masked {
            crew.call(wanted, &|worker| lane.allows(worker));
            self.bind_to_own_core();
        }
        let helpers = if masked { 0 } else { wanted }.saturating_add(u32::from(others));
        crew.begin(self.number, helpers, new_leader);

        let started = timed.then(clock::now);
        #[cfg(feature = "stream")]
        let failure = (lane.settings.meter)
            .measure(claim.parts(), || self.run_workgroups(index, lane, &claim));
        #[cfg(not(feature = "stream"))]
        let failure = self.run_workgroups(index, lane, &claim);
        self.finish(claim, failure);
        if let Some(started) = started {
            let short = clock::now() - started < SHORT_NS;
            lane.short_streak().store(if short { streak + 1 } else { 0 }, Relaxed);
        }
    }

    /// Reports a claim as over, and completes its dispatch if that was the last.
    #[inline(always)]
    pub fn finish(&self, claim: Claim, failure: Option<Error>) {
        // Before the completion, so that whoever it lets submit finds a searcher and wakes nobody.
        if self.desk.is_idle() {
            self.cpu.crew.end(self.number);
        }
        claim.finish(failure, |job, failure| job.wrap_up(self.state, failure));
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
    #[inline(always)]
    fn run_workgroups(&mut self, index: u32, lane: &'static Lane, claim: &Claim) -> Option<Error> {
        let (job, mut parts) = (claim.job(), claim.parts());
        let dispatch = &job.dispatch;
        if let Some(seed) =
            self.state.config.reorder_seed.filter(|_| !lane.settings.hooked.load(Relaxed))
        {
            let place = permute(parts.start, dispatch.group_count(), seed ^ dispatch.id());
            parts = place..place + 1;
        }
        let first = parts.start;
        self.inside(index, lane, job, first, |worker, priority| {
            (first..).zip(dispatch.workgroups_in(parts)).find_map(|(position, bounds)| {
                if position > first && worker.cpu.prioritised.load(Relaxed) {
                    worker.serve_above(priority);
                }
                #[cfg(feature = "sampling")]
                worker.gauge.reach(position);
                worker.run_workgroup(lane, job, bounds)
            })
        })
    }

    /// Calls `run` with the lane's priority, while the desk says that the worker is in that lane,
    /// and the gauge that it is in `job`, starting with the workgroup at `position`.
    #[inline(always)]
    #[cfg_attr(not(feature = "sampling"), allow(unused_variables))]
    pub fn inside(
        &mut self,
        index: u32,
        lane: &Lane,
        job: &Job,
        position: u64,
        run: impl FnOnce(&mut Self, u32) -> Option<Error>,
    ) -> Option<Error> {
        let priority = lane.priority().min(*ALL_PRIORITIES.end());
        let running = self.desk.running.get(priority as usize)?;
        let outer = running.load(Relaxed);
        running.store(index + 1, Relaxed);
        #[cfg(feature = "sampling")]
        let failure = {
            let sampled = super::Running::new(&job.dispatch, index, job.queue().ring().size());
            self.gauge.around(
                &sampled,
                position,
                #[inline(always)]
                || run(self, priority),
            )
        };
        #[cfg(not(feature = "sampling"))]
        let failure = run(self, priority);
        running.store(outer, Relaxed);
        failure
    }

    /// Calls the job's kernel for one workgroup. Returns why the job must stop.
    #[inline(always)]
    pub fn run_workgroup(&self, lane: &Lane, job: &Job, bounds: Bounds) -> Option<Error> {
        if let Some(cause) = job.reason_to_stop(self.state, || lane.settings.halted.load(Relaxed)) {
            return Some(cause);
        }
        let (dispatch, packet) = (&job.dispatch, job.dispatch.packet());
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
        // SAFETY: whoever submitted the packet promised that this is sound, and the job's pin
        // keeps the kernel.
        unsafe { (job.function)(&mut workgroup, job.context) };
        if workgroup.trapped == 0 {
            return None;
        }
        lane.settings.halted.store(true, Relaxed);
        job.queue().raise(workgroup.cause());
        job.queue().fault()
    }

    /// Between two workgroups, runs whatever has a higher priority.
    #[inline(never)]
    fn serve_above(&mut self, priority: u32) {
        if self.desk.running.iter().skip(priority as usize + 1).any(|lane| lane.load(Relaxed) != 0)
        {
            return;
        }
        #[cfg(feature = "sampling")]
        let gauge = self.gauge;
        let mut serve = || while self.serve(priority + 1..=*ALL_PRIORITIES.end()) {};
        #[cfg(feature = "sampling")]
        gauge.aside(&mut serve);
        #[cfg(not(feature = "sampling"))]
        serve();
    }
}
