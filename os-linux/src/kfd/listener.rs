//! The thread that sleeps on the driver's events. It wakes the waiters of signals that a GPU has
//! written, gives queues scratch memory, and turns faults into failures. It runs no user code.

use super::driver::{GpuSet, ProcessLock, SpaceId};
use super::event::{self, Event};
use super::fault::GpuFault;
use super::gpus::Gpus;
use super::uapi::{self, EventData};
use crate::background::{Background, Duty};
use crate::state::State;
use crate::sys::clock;
use aqlite_core::amdgpu::Interrupts;
use aqlite_core::sync::Mutex;
use aqlite_core::{Platform, Result};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*, fence};
use heapless::Vec;

const LINES: usize = Interrupts::LINES;
/// In poll mode, the least time between two looks at the events.
const POLL_INTERVAL_NS: u64 = 50_000;
/// The time between two looks while a GPU is to do something that raises no interrupt.
const TICK_MS: u32 = 2;
const FAULT_EVENTS: [u32; 2] = [uapi::KFD_IOC_EVENT_MEMORY, uapi::KFD_IOC_EVENT_HW_EXCEPTION];

pub(super) struct Listener {
    pub thread: Background,
    /// Fired by a queue that needs something, and by the host to have the wait begun anew.
    pub attention: Event,
    pub interrupts: Interrupts<'static>,
    /// Only the thread, or in poll mode whoever has the turn, uses this.
    seen: Mutex<Seen>,
    next_poll: AtomicU64,
    /// Whether barriers must be searched for a dependency that has failed.
    must_search: AtomicBool,
    /// Whether the last search found such a wait, and could not end it yet.
    is_following: AtomicBool,
    /// Whether any signal has failed since there were GPUs.
    pub has_seen_failure: AtomicBool,
}

struct Seen {
    /// The ages at which the lines, and last `attention`, were answered. Events start at 1.
    ages: [u64; LINES + 1],
    /// One for each of [`FAULT_EVENTS`]. They stay set once they have fired.
    faults: [Option<Event>; 2],
    is_calling_roll: bool,
}

pub(super) static LISTENING: Duty = Duty { name: c"aqlite-gpu", run, poll };

fn run(state: &'static State, _thread: u32) {
    while let Some(gpus) = state.gpus.get().filter(|_| !state.is_stopping()) {
        gpus.listener.listen(gpus, true);
    }
}

fn poll(state: &'static State) -> bool {
    state.gpus.get().is_some_and(|gpus| {
        let (now, next) = (clock::now(), &gpus.listener.next_poll);
        let is_due = |due: u64| (now >= due).then_some(now + POLL_INTERVAL_NS);
        next.fetch_update(Relaxed, Relaxed, is_due).is_ok() && gpus.listener.listen(gpus, false)
    })
}

impl Listener {
    pub fn new(
        lock: &ProcessLock,
        owner: SpaceId,
        gpus: GpuSet,
        marks: &'static [AtomicU64],
    ) -> Result<Self> {
        let attention = Event::first(lock, owner, gpus)?;
        let faults = [Some(Event::new(FAULT_EVENTS[0])?), Some(Event::new(FAULT_EVENTS[1])?)];
        Ok(Self {
            thread: Background::new(),
            attention,
            interrupts: Interrupts::new(marks),
            seen: Mutex::new(Seen { ages: [1; _], faults, is_calling_roll: false }),
            next_poll: AtomicU64::new(0),
            must_search: AtomicBool::new(false),
            is_following: AtomicBool::new(false),
            has_seen_failure: AtomicBool::new(false),
        })
    }

    /// Has the GPUs' queues searched for waits that a failed signal keeps from ending.
    #[cold]
    pub fn search_for_failures(&self) {
        // Relaxed: the search begins with a fence on all threads.
        self.has_seen_failure.store(true, Relaxed);
        // Release: pairs with `listen`, whose search then sees the failure or the packet.
        if !self.must_search.swap(true, Release) {
            self.attention.fire();
        }
    }

    /// Waits for events, or only looks, and answers them. Returns whether there were any.
    fn listen(&self, gpus: &'static Gpus, sleep: bool) -> bool {
        let state = gpus.state;
        let mut seen = self.seen.lock(state.platform);
        let Seen { ages, faults, is_calling_roll } = &mut *seen;
        let wanted = self.interrupts.wanted();
        let lines = || (0..=LINES).filter(|&line| line == LINES || wanted >> line & 1 != 0);

        let mut entries = Vec::<EventData, { LINES + 3 }>::new();
        let mut add = |event_id: u32, age: u64| {
            let _ =
                entries.push(EventData { data: [age, 0, 0, 0], event_id, ..Default::default() });
        };
        for line in lines() {
            add(
                if line == LINES { self.attention.id() } else { gpus.signals.event_id(line) },
                ages[line],
            );
        }
        faults.iter().flatten().for_each(|event| add(event.id(), 0));

        let is_following = self.is_following.swap(false, Relaxed);
        let is_busy = is_following || *is_calling_roll || faults.iter().any(Option::is_none);
        let timeout_ms = match (sleep, is_busy) {
            (false, _) => 0,
            (true, true) => TICK_MS,
            (true, false) => u32::MAX,
        };
        let outcome = event::wait_for_any(&mut entries, timeout_ms);
        let mut answers = entries.iter().map(|entry| &entry.data);
        let (mut fired, mut attention) = (0, false);
        for (line, &[age, ..]) in lines().zip(&mut answers) {
            // If the driver cannot wait, everything is looked at after a nap.
            if core::mem::replace(&mut ages[line], age) != age || outcome.is_err() {
                if line == LINES { attention = true } else { fired |= 1 << line }
            }
        }
        for (event, event_type) in faults.iter_mut().zip(FAULT_EVENTS) {
            let answer = event.as_ref().and_then(|_| answers.next());
            if let Some((gpu_id @ 1.., fault)) =
                answer.map(|data| GpuFault::decode(event_type, data))
            {
                // It stays set, so only a new event can tell of another GPU's fault.
                *event = None;
                gpus.fail(gpu_id, fault);
                attention = true;
            }
            if event.is_none()
                && let Ok(fresh) = Event::new(event_type)
            {
                (*event, *is_calling_roll) = (Some(fresh), true);
                gpus.begin_roll_call(clock::now());
            }
        }
        if *is_calling_roll {
            *is_calling_roll = gpus.continue_roll_call(clock::now());
            attention = true;
        }
        drop(seen);

        // Acquire: pairs with `search_for_failures`.
        let must_search = self.must_search.swap(false, Acquire);
        if must_search {
            // Pairs with a submitter's fence: it sees the failure, or the search sees its work.
            state.platform.fence_all_threads();
        }
        let search = must_search || is_following;
        if (attention || search) && serve_queues(gpus, search) {
            self.is_following.store(true, Relaxed);
        }
        if fired != 0 {
            let signals = &state.signals;
            self.interrupts
                .answer(fired, signals.high_water() as usize, |index| signals.at(index as u32));
        }
        if outcome.is_err() && sleep {
            clock::nap(1_000_000);
        }
        (attention && !is_busy) || fired != 0
    }
}

/// Answers each queue, and may `search` it for a wait on failed work. Returns
/// whether such a wait is left for later.
fn serve_queues(gpus: &'static Gpus, search: bool) -> bool {
    // Pairs with the fence after a queue is created, where a fault is looked for.
    fence(SeqCst);
    let (state, mut is_left) = (gpus.state, false);
    for (index, cell) in (0..gpus.queues_used.load(Relaxed)).zip(gpus.queues) {
        if cell.is_taken(state)
            && let Some(entry) = state.queues.get(index)
        {
            match cell.serve(&entry, state, search) {
                Ok(is_ahead) => is_left |= is_ahead,
                Err(cause) => entry.backend.raise(&entry, cause),
            }
        }
    }
    is_left
}
