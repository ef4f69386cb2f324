//! The short way for the commonest packet: a dispatch of one workgroup, on a lane that runs nothing
//! else and whose leader has stopped timing it.
//!
//! It takes the same lock, pin and board slot as a turn does, so other threads cannot tell the two
//! apart. It only leaves out the decisions that such a dispatch has no use for. Anything unusual,
//! faults included, stays in the ring for a turn.

use super::job::Job;
use super::lane::{Claim, Lane};
use super::pace::{LEAST_RING, STAND_BACK_NS};
use super::worker::{SHORT_STREAK, Worker};
use crate::sys::clock;
use aqlite_core::Dispatch;
use aqlite_core::abi::Packet;
use aqlite_core::host::Finish;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::Relaxed;

/// How many dispatches a worker runs before it searches again.
const MOST_IN_A_ROW: u32 = 64;
/// How often it looks for the next one meanwhile.
const PATIENCE: u32 = 16;

/// Why the short way had nothing to run.
pub(super) enum Miss {
    /// The lane has neither a packet nor a job.
    Empty,
    NeedsTurn,
}

impl Worker<'_> {
    /// Runs the lane's next dispatch, and those that follow for as long as no other lane is hot.
    #[inline(never)]
    pub(super) fn express(&mut self, index: u32, lane: &'static Lane) -> Result<(), Miss> {
        let (mut outcome, mut left, mut patience) = (Err(Miss::Empty), MOST_IN_A_ROW, 0);
        let mut is_in_burst = false;
        loop {
            match self.take_single(lane) {
                Ok(claim) => {
                    let job = claim.job();
                    is_in_burst = job.dispatch.packet().completion_signal.is_none()
                        && job.queue().ring().size() >= LEAST_RING;
                    self.run_single(index, lane, claim);
                    match is_in_burst {
                        true => self.habits.pace.count(patience == PATIENCE),
                        false => self.habits.pace.interrupt(),
                    }
                    (outcome, left, patience) = (Ok(()), left - 1, PATIENCE);
                }
                Err(Miss::NeedsTurn) => {
                    self.habits.pace.interrupt();
                    return outcome.or(Err(Miss::NeedsTurn));
                }
                Err(Miss::Empty) if self.habits.pace.catch_up(is_in_burst) => {
                    self.stand_back(index, lane)
                }
                Err(Miss::Empty) if patience == 0 => return outcome,
                Err(Miss::Empty) => {
                    patience -= 1;
                    spin_loop();
                }
            }
            if left == 0 || self.state.config.poll_mode || !self.cpu.hot_lanes().is_only(index) {
                return outcome;
            }
        }
    }

    #[cold]
    fn stand_back(&self, index: u32, lane: &Lane) {
        let end = clock::now() + STAND_BACK_NS;
        // Puts off the next glance, which would take this for a leader that has stopped.
        lane.glance.at.store(end, Relaxed);
        while self.cpu.hot_lanes().is_only(index) && clock::now() < end {
            spin_loop();
        }
    }

    #[inline(always)]
    fn take_single(&self, lane: &'static Lane) -> Result<Claim, Miss> {
        let (state, settings) = (self.state, &lane.settings);
        if settings.leader.load(Relaxed) != self.as_leader()
            || lane.short_streak().load(Relaxed) < SHORT_STREAK
        {
            return Err(Miss::NeedsTurn);
        }
        let mut helm = lane.try_helm().ok_or(Miss::NeedsTurn)?;
        let course = helm.as_mut().ok_or(Miss::NeedsTurn)?;
        if lane.reap(state, &mut course.posted) {
            return Err(Miss::NeedsTurn);
        }
        if course.processor.is_idle() {
            return Err(Miss::Empty);
        }
        if course.hook.is_some() || settings.masked.load(Relaxed) || settings.is_metered() {
            return Err(Miss::NeedsTurn);
        }
        let (queue, posted) = (course.queue, &mut course.posted);
        let launch = |_packet: &Packet, dispatch: &Dispatch| {
            let job = Job::new(state, queue, dispatch, dispatch.packet().kernel_object).ok()?;
            #[cfg(feature = "probe")]
            state.trace_begin(queue, dispatch.id(), _packet);
            // SAFETY: `posted` is the board's record, under the helm, and the board is empty.
            unsafe { lane.board.post(posted, job, 1, 1, Finish::ByLastWorker) }
        };
        let claim = course.processor.serve_single(queue, &state.signals, launch);
        let claim = claim.ok_or(Miss::NeedsTurn)?;
        lane.note_progress(queue, &mut course.fenced_turns, false);
        Ok(claim)
    }

    #[inline(always)]
    fn run_single(&mut self, index: u32, lane: &'static Lane, claim: Claim) {
        self.cpu.crew.begin(self.number, 0, false);
        let job = claim.job();
        let failure = self.inside(
            index,
            lane,
            job,
            0,
            #[inline(always)]
            |worker, _| worker.run_workgroup(lane, job, job.dispatch.whole_grid()),
        );
        self.finish(claim, failure);
    }
}
