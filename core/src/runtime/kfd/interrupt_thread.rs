//! The thread that sleeps on the driver's events. It wakes the waiters of signals that a GPU has
//! written, gives queues scratch memory, and turns faults into failures. It runs no user code.

use super::driver::{GpuSet, ProcessLock, SpaceId};
use super::event::{self, Event};
use super::fault::GpuFault;
use super::gpus::Gpus;
use super::uapi::{self, EventData};
use crate::Result;
use crate::amdgpu::{INTERRUPT_LINES as LINES, Interrupts};
use crate::atomic::{AtomicU64, Ordering::*};
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::storage::Array;
use crate::sync::Mutex;
use core::slice::Iter;
use core::sync::atomic::AtomicBool;
use heapless::Vec;

/// In poll mode, the least time between two looks at the events.
const POLL_INTERVAL_NS: u64 = 50_000;
/// The time between two looks while a GPU is to do something that raises no interrupt.
const TICK_MS: u32 = 2;
/// The place of [`InterruptThread::attention`], after the lines.
const ATTENTION: usize = LINES;
const FAULT_EVENTS: [u32; 2] = [uapi::KFD_IOC_EVENT_MEMORY, uapi::KFD_IOC_EVENT_HW_EXCEPTION];

pub(super) struct InterruptThread {
    /// Fired by a queue that needs something, and by the host to have the wait begun anew.
    pub attention: Event,
    pub lines: Interrupts<Array<AtomicU64>>,
    /// Only the thread, or in poll mode whoever has the turn, uses this.
    seen: Mutex<Seen>,
    next_poll: AtomicU64,
    /// Whether barriers must be searched for a dependency that has failed.
    must_search: AtomicBool,
    /// Whether the last visit to the queues left something to look at again soon.
    is_following: AtomicBool,
    /// Whether any signal has failed since there were GPUs.
    pub has_seen_failure: AtomicBool,
}

struct Seen {
    /// The ages at which the lines, and last `attention`, were answered. Events start at 1.
    ages: [u64; LINES + 1],
    /// One for each of [`FAULT_EVENTS`]. They stay set once they have fired.
    faults: [Option<Event>; 2],
    is_probing: bool,
}

impl Seen {
    /// Fails the GPUs that the fault events' `answers` name, and probes the others. Returns whether
    /// the queues need a visit.
    fn answer_faults(&mut self, gpus: &Gpus, mut answers: Iter<'_, EventData>) -> bool {
        let mut has_failed = false;
        for (event, event_type) in self.faults.iter_mut().zip(FAULT_EVENTS) {
            if event.is_some()
                && let Some(answer) = answers.next()
                && let (gpu_id @ 1.., fault) = GpuFault::decode(event_type, &answer.data)
            {
                // It stays set, so only a new event can tell of another GPU's fault.
                (*event, has_failed) = (None, true);
                gpus.fail(gpu_id, fault);
            }
            if event.is_none()
                && let Ok(fresh) = Event::new(event_type)
            {
                (*event, self.is_probing) = (Some(fresh), true);
                let used = gpus.devices.iter().filter(|device| device.has_had_work());
                used.for_each(|device| device.liveness.lock(PLATFORM).begin(os::now()));
            }
        }
        let was_probing = core::mem::take(&mut self.is_probing);
        for device in gpus.devices.iter().filter(|_| was_probing) {
            self.is_probing |= device.liveness.lock(PLATFORM).advance(device, os::now());
        }
        has_failed || was_probing
    }
}

impl InterruptThread {
    pub fn new(
        lock: &ProcessLock,
        owner: SpaceId,
        gpus: GpuSet,
        marks: Array<AtomicU64>,
    ) -> Result<Self> {
        let attention = Event::first(lock, owner, gpus)?;
        let faults = [Some(Event::new(FAULT_EVENTS[0])?), Some(Event::new(FAULT_EVENTS[1])?)];
        Ok(Self {
            attention,
            lines: Interrupts::new(marks),
            seen: Mutex::new(Seen { ages: [1; _], faults, is_probing: false }),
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
        // Release: pairs with `answer_events`, whose search then sees the failure or the packet.
        if !self.must_search.swap(true, Release) {
            self.attention.fire();
        }
    }

    /// The thread's turn in poll mode.
    pub fn poll(&self, gpus: &Gpus) -> bool {
        let now = os::now();
        let is_due = |due: u64| (now >= due).then_some(now + POLL_INTERVAL_NS);
        match self.next_poll.fetch_update(Relaxed, Relaxed, is_due) {
            Ok(_) => self.answer_events(gpus, false),
            Err(_) => gpus.virtual_queues.serve(gpus),
        }
    }

    /// Waits for events, or only looks, and answers them. Returns whether there were any.
    pub fn answer_events(&self, gpus: &Gpus, sleep: bool) -> bool {
        let mut seen = self.seen.lock(PLATFORM);
        let wanted = u128::from(self.lines.wanted()) | 1 << ATTENTION;
        let lines = || (0..=ATTENTION).filter(|line| wanted >> line & 1 != 0);
        let events = lines().map(|line| match line {
            ATTENTION => (self.attention.id(), seen.ages[line]),
            _ => (gpus.shared_signals.event_id(line), seen.ages[line]),
        });
        let entry =
            |(event_id, age)| EventData { data: [age, 0, 0, 0], event_id, ..Default::default() };
        let faults = seen.faults.iter().flatten().map(|event| (event.id(), 0));
        let mut entries: Vec<_, { LINES + 3 }> = events.chain(faults).map(entry).collect();

        let is_following = self.is_following.swap(false, Relaxed);
        let is_busy = is_following
            || gpus.virtual_queues.has_requests()
            || seen.is_probing
            || seen.faults.iter().any(Option::is_none);
        let timeout_ms = match (sleep, is_busy) {
            (false, _) => 0,
            (true, true) => TICK_MS,
            (true, false) => u32::MAX,
        };
        let outcome = event::wait_for_any(&mut entries, timeout_ms);
        let (mut answers, mut fired) = (entries.iter(), 0u128);
        for (line, &EventData { data: [age, ..], .. }) in lines().zip(&mut answers) {
            // If the driver cannot wait, everything is looked at after a sleep.
            if core::mem::replace(&mut seen.ages[line], age) != age || outcome.is_err() {
                fired |= 1 << line;
            }
        }
        let attention = seen.answer_faults(gpus, answers) || fired >> ATTENTION != 0;
        let fired = fired as u64;
        drop(seen);

        // Acquire: pairs with `search_for_failures`.
        let must_search = self.must_search.swap(false, Acquire);
        if must_search {
            // Pairs with a submitter's fence: it sees the failure, or the search sees its work.
            gpus.signals.hub().platform().fence_all_threads();
        }
        let search = must_search || is_following;
        if (attention || search) && serve_queues(gpus, search) {
            self.is_following.store(true, Relaxed);
        }
        if fired != 0 {
            let used = gpus.signals.high_water() as usize;
            self.lines.answer(fired, used, |index| gpus.signals.at(index as u32));
        }
        if outcome.is_err() && sleep {
            os::sleep(1_000_000);
        }
        gpus.virtual_queues.serve(gpus) || (attention && !is_busy) || fired != 0
    }
}

/// Answers each queue, and may `search` it for a wait on failed work. Returns whether anything is
/// left for later.
fn serve_queues(gpus: &Gpus, search: bool) -> bool {
    let mut is_left = false;
    gpus.for_each_queue(|queue| is_left |= queue.serve(search));
    for device in &gpus.devices {
        is_left |= device.scratch.lock(PLATFORM).expire_spare(os::now());
    }
    is_left
}
