//! One queue's place in the CPU agent: its packet processor, its board, and who may serve it.

use super::job::Job;
use crate::Priority;
use crate::state::State;
use crate::sys::clock;
use crate::sys::cpus::MAX_CPUS;
use aqlite_core::abi::{FenceScope, KernelObject};
use aqlite_core::host::{Board, Finish};
use aqlite_core::{Agent, Dispatch, Error, Launch, Processor, Queue, Result, Step};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// How many dispatches of one queue can run at once.
const JOBS: usize = 64;
/// How many packets a worker takes before it looks at other lanes.
const STEPS_A_TURN: u32 = 64;
/// About how many fences on a doorbell cost as much as one on all threads.
pub(super) const FENCED_TURNS: u32 = 256;
pub(super) const NOBODY: u32 = 0;

pub(super) type Claim = aqlite_core::host::Claim<'static, Job>;
pub(super) type Helm = SpinMutexGuard<'static, Option<Course>, spin::Spin>;

/// Zeroed memory is a lane that has never been used. A lane outlives its queues, so a worker that
/// comes late finds an empty one.
#[repr(C)]
pub(crate) struct Lane {
    pub(super) settings: Settings,
    pub(super) glance: Glance,
    lead: Lead,
    pub(super) board: Board<Job, JOBS>,
}

/// What all workers read and few write.
#[repr(C, align(128))]
pub(super) struct Settings {
    /// The leader's number plus one, or [`NOBODY`].
    pub leader: AtomicU32,
    pub priority: AtomicU32,
    /// Running dispatches are to stop at the next workgroup.
    pub halted: AtomicBool,
    pub masked: AtomicBool,
    /// Whether every dispatch goes to a hook.
    pub hooked: AtomicBool,
    /// Whether `helm` has been initialised.
    built: AtomicBool,
    #[cfg(feature = "stream")]
    pub meter: super::meter::Meter,
    pub mask: [AtomicU32; MAX_CPUS as usize / 32],
}

impl Settings {
    #[inline(always)]
    pub fn is_metered(&self) -> bool {
        #[cfg(feature = "stream")]
        return self.meter.is_on();
        #[cfg(not(feature = "stream"))]
        false
    }
}

/// What workers other than the leader last saw of the lane.
#[repr(align(128))]
pub(super) struct Glance {
    pub at: AtomicU64,
    pub progress: AtomicU32,
}

/// What the leader works on.
#[repr(C, align(128))]
struct Lead {
    /// Counts the turns that got somewhere.
    progress: AtomicU32,
    /// How many dispatches in a row were too short to be worth sharing the lane for.
    short_streak: AtomicU32,
    helm: UnsafeCell<MaybeUninit<SpinMutex<Option<Course>>>>,
}

// SAFETY: `helm` is written once, before `built` is set, and is a lock from then on.
unsafe impl Sync for Lead {}

/// The state of the lane's current queue.
pub(super) struct Course {
    pub entry: &'static crate::queue::Entry,
    pub queue: &'static Queue<'static>,
    pub processor: Processor<'static>,
    pub hook: Option<KernelObject>,
    /// The board's slots in use.
    pub posted: u64,
    /// Turns left before the lane counts as busy, and its doorbell stops fencing. At 0, cooling
    /// the lane takes a fence on all threads.
    pub fenced_turns: u32,
}

/// What a turn may do with a dispatch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Launching {
    /// Post it, keep this share of its workgroups, and end the turn.
    AndKeep(u64),
    /// Post it and go on.
    ForOthers,
    /// Leave it in the ring.
    Never,
}

/// What a turn did.
pub(super) struct Turn {
    /// The last step.
    pub step: Step,
    pub advanced: bool,
    /// How many workgroups it posted.
    pub posted: u64,
    pub claim: Option<Claim>,
}

impl Turn {
    #[inline]
    pub fn new() -> Self {
        Self { step: Step::Idle, advanced: false, posted: 0, claim: None }
    }
}

impl Lane {
    /// Starts serving a queue.
    ///
    /// # Safety
    /// The caller has reserved the lane's queue slot.
    pub(super) unsafe fn occupy(&'static self, course: Course) {
        let settings = &self.settings;
        if !settings.built.load(Relaxed) {
            // SAFETY: nobody reads it before `built`, and only the slot's owner gets here.
            unsafe { self.lead.helm.get().write(MaybeUninit::new(SpinMutex::new(None))) };
            // Release: pairs with `try_helm`.
            settings.built.store(true, Release);
        }
        settings.priority.store(Priority::Normal as u32, Relaxed);
        settings.halted.store(false, Relaxed);
        settings.masked.store(false, Relaxed);
        #[cfg(feature = "stream")]
        settings.meter.switch(false);
        self.lead.short_streak.store(0, Relaxed);
        *self.helm() = Some(course);
    }

    #[inline]
    pub(super) fn try_helm(&'static self) -> Option<Helm> {
        // Acquire: pairs with `occupy`.
        let built = self.settings.built.load(Acquire);
        // SAFETY: it is initialised once `built` is set.
        built.then(|| unsafe { (*self.lead.helm.get()).assume_init_ref() })?.try_lock()
    }

    /// Takes the helm of a lane that has been occupied. It is never held across a kernel.
    pub(super) fn helm(&'static self) -> Helm {
        let mut helm: Option<Helm> = None;
        loop {
            super::backend::poll_until(|| {
                helm = self.try_helm();
                helm.is_some()
            });
            if let Some(helm) = helm {
                return helm;
            }
        }
    }

    #[inline]
    pub(super) fn progress(&self) -> u32 {
        self.lead.progress.load(Relaxed)
    }

    #[inline]
    pub(super) fn short_streak(&self) -> &AtomicU32 {
        &self.lead.short_streak
    }

    #[inline]
    pub(super) fn priority(&self) -> u32 {
        self.settings.priority.load(Relaxed)
    }

    /// Whether `worker` may run this lane's kernels.
    #[inline]
    pub(super) fn allows(&self, worker: u32) -> bool {
        let word = self.settings.mask.get(worker as usize / 32);
        // Acquire: pairs with `set_cu_mask`.
        !self.settings.masked.load(Acquire)
            || word.is_some_and(|word| word.load(Relaxed) >> (worker % 32) & 1 != 0)
    }

    /// Wraps up finished jobs, and returns whether any is still running.
    #[inline(always)]
    pub(super) fn reap(&self, state: &State, posted: &mut u64) -> bool {
        if *posted == 0 {
            return false;
        }
        // SAFETY: `posted` is the board's record, which only the holder of the helm has.
        unsafe { self.board.reap(posted, |job, failure| job.wrap_up(state, failure)) };
        *posted != 0
    }

    /// Runs the packet processor until it stops, or has a dispatch for the caller to run.
    pub(super) fn turn(
        &'static self,
        state: &State,
        course: &mut Course,
        launching: Launching,
    ) -> Turn {
        let mut turn = Turn::new();
        self.take_turn(state, course, launching, &mut turn);
        turn
    }

    /// As `turn`, in place: copying the result costs a store-forwarding stall.
    #[inline(never)]
    pub(super) fn take_turn(
        &'static self,
        state: &State,
        course: &mut Course,
        launching: Launching,
        turn: &mut Turn,
    ) {
        let Course { queue, processor, hook, posted, fenced_turns, .. } = course;
        // First, because finished jobs hold their kernels pinned and nothing else may come to ask.
        self.reap(state, posted);
        let mut agent =
            Launcher { state, lane: self, queue, hook: *hook, slots: posted, launching, turn };
        for _ in 0..STEPS_A_TURN {
            let step = processor.serve(queue, &state.signals, &mut agent);
            agent.turn.step = step;
            agent.turn.advanced |= step.advanced();
            if !step.advanced() || agent.turn.claim.is_some() {
                break;
            }
        }
        if agent.turn.advanced {
            // A full turn is a sign of a stream of packets.
            let is_full = agent.turn.claim.is_none() && agent.turn.step.advanced();
            self.note_progress(queue, fenced_turns, is_full);
        }
    }

    /// For the holder of the helm, after a turn that got somewhere.
    #[inline(always)]
    pub(super) fn note_progress(&self, queue: &Queue<'_>, fenced_turns: &mut u32, is_busy: bool) {
        if let Some(left) = fenced_turns.checked_sub(1) {
            *fenced_turns = if is_busy { 0 } else { left };
            if *fenced_turns == 0 {
                queue.doorbell().set_fenced(false);
            }
        }
        self.lead.progress.store(self.progress().wrapping_add(1), Relaxed);
    }
}

/// The lane as its processor's [`Agent`].
struct Launcher<'a> {
    state: &'a State,
    lane: &'static Lane,
    queue: &'static Queue<'static>,
    hook: Option<KernelObject>,
    slots: &'a mut u64,
    launching: Launching,
    turn: &'a mut Turn,
}

impl Agent for Launcher<'_> {
    #[inline]
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
        if self.launching == Launching::Never || Board::<Job, JOBS>::is_full(*self.slots) {
            return Err(Error::WouldBlock);
        }
        let packet = dispatch.packet();
        let job = match Job::new(
            self.state,
            self.queue,
            dispatch,
            self.hook.unwrap_or(packet.kernel_object),
        ) {
            Err(Error::Cancelled) => {
                self.ended(dispatch.id(), Some(Error::Cancelled));
                self.queue.discard(&(*packet).into(), Error::Cancelled, &self.state.signals);
                return Ok(Launch::Running);
            }
            job => job?,
        };
        let parts = if self.hook.is_some() { 1 } else { dispatch.group_count() };
        let keep = match self.launching {
            Launching::AndKeep(share) if parts > share => parts / share,
            Launching::AndKeep(_) => 1,
            _ => 0,
        };
        let awaited = !packet.completion_signal.is_none();
        // A tracer, too, wants to hear of the end as soon as it comes.
        #[cfg(feature = "probe")]
        let awaited = awaited || self.state.tracer().is_some();
        let finish = if awaited || keep == parts { Finish::ByLastWorker } else { Finish::ByPoster };
        // SAFETY: `slots` is the board's record, under the helm, and the board is not full.
        self.turn.claim = unsafe { self.lane.board.post(self.slots, job, parts, keep, finish) };
        self.turn.posted = self.turn.posted.saturating_add(parts - keep);
        Ok(Launch::Running)
    }

    #[inline]
    fn is_running(&mut self) -> bool {
        self.lane.reap(self.state, self.slots)
    }

    #[inline]
    fn began(&mut self, _id: u64, packet: &aqlite_core::abi::Packet) {
        // The signal's cache line then arrives while the packet is checked and run.
        if let signal @ 1.. = packet.completion_signal().0 {
            aqlite_core::atomic::prefetch_for_write(signal as usize);
        }
        #[cfg(feature = "probe")]
        self.state.trace_begin(self.queue, _id, packet);
    }

    #[cfg(feature = "probe")]
    #[inline]
    fn ended(&mut self, id: u64, failure: Option<Error>) {
        self.state.trace_end(self.queue, id, failure);
    }

    #[inline]
    fn timestamp(&mut self) -> Option<u64> {
        self.queue.is_profiling().then(clock::now)
    }

    /// Host memory is coherent, and headers, signals and the board already acquire.
    #[inline]
    fn acquire(&mut self, _scope: FenceScope) {}

    /// As above: a completion is a release.
    #[inline]
    fn release(&mut self, _scope: FenceScope) {}
}
