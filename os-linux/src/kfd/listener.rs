//! The thread that sleeps on the driver's events. It wakes the waiters of signals that a GPU has
//! written, gives queues scratch memory, and turns faults into failures. It runs no user code.

use super::driver::{GpuSet, ProcessLock, SpaceId};
use super::event::{self, Event};
use super::gpus::Gpus;
use super::uapi::{self, EventData, HardwareException, MemoryException};
use crate::background::{Background, Duty};
use crate::queue::Queues;
use crate::state::State;
use crate::sys::clock;
use aqlite_core::amdgpu::Interrupts;
use aqlite_core::sync::Mutex;
use aqlite_core::{Error, Result};
use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::*, fence};
use heapless::Vec;

const LINES: usize = Interrupts::LINES;
/// In poll mode, the least time between two looks at the events.
const POLL_INTERVAL_NS: u64 = 50_000;
const FAULT_EVENTS: [u32; 2] = [uapi::KFD_IOC_EVENT_MEMORY, uapi::KFD_IOC_EVENT_HW_EXCEPTION];

/// What stopped a whole GPU. The driver runs no more of this process's work on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuFault {
    /// What happened.
    pub kind: FaultKind,
    /// For a memory fault, the page that was touched.
    pub address: u64,
    /// Whether the address may be another than the one at fault.
    pub imprecise: bool,
}

/// See [`GpuFault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The page is not mapped on the GPU.
    NotPresent,
    /// A write to a page that is read-only.
    ReadOnly,
    /// Code was fetched from a page that is not executable.
    NotExecutable,
    /// The memory had an error that could not be corrected.
    BadMemory,
    /// The GPU hung, and was reset.
    ResetAfterHang,
    /// The GPU was reset after an error that could not be corrected.
    ResetAfterBadMemory,
}

impl GpuFault {
    /// What waits and queues report.
    pub fn cause(&self) -> Error {
        match self.kind {
            FaultKind::ResetAfterHang | FaultKind::ResetAfterBadMemory => Error::DeviceLost,
            _ => Error::MemoryFault,
        }
    }

    /// The fault in a wait's entry, with the driver's name for its GPU, or 0 if there is none.
    fn decode(event_type: u32, data: &[u64; 4]) -> (u32, Self) {
        if event_type == uapi::KFD_IOC_EVENT_HW_EXCEPTION {
            // SAFETY: both types are plain integers, and the union holds either.
            let reset: HardwareException = unsafe { core::mem::transmute_copy(data) };
            let kind = if reset.reset_cause == 0 {
                FaultKind::ResetAfterHang
            } else {
                FaultKind::ResetAfterBadMemory
            };
            return (reset.gpu_id, Self { kind, address: 0, imprecise: true });
        }
        // SAFETY: as above.
        let fault: MemoryException = unsafe { core::mem::transmute_copy(data) };
        let kind = match fault {
            MemoryException { error_type: uapi::KFD_MEM_ERR_GPU_HANG, .. } => {
                FaultKind::ResetAfterHang
            }
            MemoryException { error_type: 1.., .. } => FaultKind::BadMemory,
            MemoryException { not_present: 0, read_only: 1.., .. } => FaultKind::ReadOnly,
            MemoryException { not_present: 0, no_execute: 1.., .. } => FaultKind::NotExecutable,
            _ => FaultKind::NotPresent,
        };
        (fault.gpu_id, Self { kind, address: fault.va, imprecise: fault.imprecise != 0 })
    }
}

impl fmt::Display for GpuFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            FaultKind::NotPresent => "the page is not mapped",
            FaultKind::ReadOnly => "the page is read-only",
            FaultKind::NotExecutable => "the page is not executable",
            FaultKind::BadMemory => "uncorrectable memory error",
            FaultKind::ResetAfterHang => return f.write_str("the GPU was reset after a hang"),
            FaultKind::ResetAfterBadMemory => {
                return f.write_str("the GPU was reset after a memory error");
            }
        };
        write!(f, "GPU memory fault at {:#x}: {what}", self.address)
    }
}

pub(super) struct Listener {
    pub thread: Background,
    /// Fired by a queue that needs something, and by the host to have the wait begun anew.
    pub attention: Event,
    pub interrupts: Interrupts<'static>,
    /// Only the thread, or in poll mode whoever has the turn, uses this.
    seen: Mutex<Seen>,
    next_poll: AtomicU64,
}

struct Seen {
    /// The ages at which the lines, and last `attention`, were answered. Events start at 1.
    ages: [u64; LINES + 1],
    /// One for each of [`FAULT_EVENTS`]. They stay set once they have fired.
    faults: [Option<Event>; 2],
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
            seen: Mutex::new(Seen { ages: [1; _], faults }),
            next_poll: AtomicU64::new(0),
        })
    }

    /// Waits for events, or only looks, and answers them. Returns whether there were any.
    fn listen(&self, gpus: &'static Gpus, sleep: bool) -> bool {
        let state = gpus.state;
        let mut seen = self.seen.lock(state.platform);
        let Seen { ages, faults } = &mut *seen;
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

        let outcome = event::wait_for_any(&mut entries, sleep);
        let mut answers = entries.iter().map(|entry| &entry.data);
        let (mut fired, mut attention) = (0, false);
        for (line, &[age, ..]) in lines().zip(&mut answers) {
            // If the driver cannot wait, everything is looked at after a nap.
            if core::mem::replace(&mut ages[line], age) != age || outcome.is_err() {
                if line == LINES { attention = true } else { fired |= 1 << line }
            }
        }
        for ((event, event_type), data) in
            faults.iter_mut().zip(FAULT_EVENTS).filter(|(event, _)| event.is_some()).zip(answers)
        {
            if let (gpu_id @ 1.., fault) = GpuFault::decode(event_type, data) {
                // Another GPU may fault later, and only a new event can tell.
                *event = Event::new(event_type).ok();
                gpus.fail(gpu_id, fault);
                attention = true;
            }
        }
        drop(seen);

        if attention {
            serve_queues(gpus);
        }
        if fired != 0 {
            let signals = &state.signals;
            self.interrupts
                .answer(fired, signals.high_water() as usize, |index| signals.at(index as u32));
        }
        if outcome.is_err() && sleep {
            clock::nap(1_000_000);
        }
        attention || fired != 0
    }
}

fn serve_queues(gpus: &'static Gpus) {
    // Pairs with the fence after a queue is created, where a fault is looked for.
    fence(SeqCst);
    let state = gpus.state;
    for (index, cell) in (0..gpus.queues_used.load(Relaxed)).zip(gpus.queues) {
        if cell.is_taken(state)
            && let Some(entry) = Queues::pin(state, index)
            && let Err(cause) = cell.serve(&entry, state)
        {
            entry.backend.raise(state, &entry, cause);
        }
    }
}
