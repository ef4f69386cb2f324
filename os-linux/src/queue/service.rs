//! The service thread: pumps intercept queues when no submitter does, and frees queues that were
//! dropped from inside their own calls. It is apart from the handler thread, so that a handler
//! that blocks holds up no packet.

use super::Queues;
use crate::background::{Background, Duty};
use crate::platform::Watcher;
use crate::state::State;
use aqlite_core::Parker;
use aqlite_core::host::BitSet;
use aqlite_core::{InterceptQueue, Order, Platform, Result, Wait};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*, fence};

const FIRST_POLL_NS: u64 = 20_000;
/// A queue that was full when it was wrapped has no slot for a retry barrier, so it is polled for
/// room. Once it has stood still for this long, looks are this far apart.
const STANDSTILL_NS: u64 = 50_000_000;

pub(crate) struct Service {
    pub thread: Background,
    /// Intercept queues to pump.
    requested: BitSet<'static>,
    /// Intercept queues with a signal that wakes nobody.
    polled: BitSet<'static>,
    /// Whether any has been polled for something other than room.
    polls_for_writes: AtomicBool,
    /// Queues to free.
    doomed: BitSet<'static>,
    parker: Parker,
    /// One more than the index of the queue that is pinned for a visit, or 0.
    visiting: AtomicU32,
    visit_ended: Parker,
}

static SERVING: Duty = Duty { name: c"aqlite-service", run, poll };

impl Service {
    pub fn new([requested, polled, doomed]: [BitSet<'static>; 3]) -> Self {
        Self {
            thread: Background::new(),
            requested,
            polled,
            doomed,
            parker: Parker::new(),
            polls_for_writes: AtomicBool::new(false),
            visiting: AtomicU32::new(0),
            visit_ended: Parker::new(),
        }
    }

    pub fn start(&'static self, state: &'static State) -> Result<()> {
        self.thread.start(state, &SERVING)
    }

    /// Has intercept queue `index` pumped. Takes no lock.
    pub fn request(&self, state: &State, index: u32) {
        self.requested.insert(index);
        self.interrupt(state);
    }

    /// Takes over a queue whose last pin has gone.
    pub fn release_later(&'static self, state: &'static State, index: u32) {
        self.doomed.insert(index);
        // Without a thread the queue is freed with the runtime.
        let _ = self.start(state);
        self.interrupt(state);
    }

    /// For whoever has just dropped its pins on a closed queue. If a visit holds the last one, this
    /// waits until that has freed the queue.
    pub fn wait_out_visit(&self, state: &State, index: u32) {
        // Acquire: pairs with the end of the visit. It cannot time out.
        let ended = || self.visiting.load(Acquire) != index + 1;
        let _ = self.visit_ended.park_until(state.hub, Wait::FOREVER, None, ended);
    }

    pub fn interrupt(&self, state: &State) {
        self.parker.unpark(state.hub);
    }
}

fn run(state: &'static State, _thread: u32) {
    let service = &state.service;
    while !state.is_stopping() {
        poll(state);
        let nap = (!service.polled.is_empty()).then_some(FIRST_POLL_NS);
        let park = |wait: Wait, nap: Option<u64>| {
            service.parker.park_until(state.hub, wait, nap, || {
                request_polled(state);
                !service.requested.is_empty() || !service.doomed.is_empty() || state.is_stopping()
            })
        };
        let only_for_room = nap.is_some() && !service.polls_for_writes.load(Relaxed);
        let patience = if only_for_room { Wait::nanoseconds(STANDSTILL_NS) } else { Wait::FOREVER };
        // The second cannot time out.
        let _ = park(patience, nap).or_else(|_| park(Wait::FOREVER, Some(STANDSTILL_NS)));
    }
}

fn poll(state: &'static State) -> bool {
    let service = &state.service;
    let mut worked = false;
    request_polled(state);
    for index in service.requested.iter().filter(|&index| service.requested.remove(index)) {
        with_intercept(state, index, |intercept| {
            let task = Watcher::Service(index).into();
            let signals @ [_, retry, _] = intercept.wake_signals();
            let [rung, retried, faulted] = signals.map(|signal| signal.watch(task));
            if rung && retried && faulted {
                service.polled.remove(index);
            } else {
                service.polled.insert(index);
                let is_for_room = rung
                    && faulted
                    && retry.load(Order::Relaxed) == 0
                    && intercept.is_wrapped_full();
                service.polls_for_writes.fetch_or(!is_for_room, Relaxed);
            }
            state.platform.fence_all_threads();
            intercept.poll();
        });
        worked = true;
    }
    for index in service.doomed.iter().filter(|&index| service.doomed.remove(index)) {
        // SAFETY: `release_later` handed the queue over, and `remove` gave it to this caller alone.
        unsafe { Queues::release(state, index) };
    }
    worked
}

fn request_polled(state: &'static State) {
    for index in state.service.polled.iter() {
        match with_intercept(state, index, InterceptQueue::needs_poll) {
            Some(true) => _ = state.service.requested.insert(index),
            Some(false) => {}
            None => _ = state.service.polled.remove(index),
        }
    }
}

fn with_intercept<R>(
    state: &'static State,
    index: u32,
    visit: impl FnOnce(&InterceptQueue<'static>) -> R,
) -> Option<R> {
    let service = &state.service;
    service.visiting.store(index + 1, Relaxed);
    // Pairs with the unpinning of a thread that finds the pin below, and then looks at `visiting`.
    fence(Release);
    let outcome = Queues::pin(state, index).and_then(|entry| entry.intercept(state).map(visit));
    // Release: the queue has been freed, if that pin was its last.
    service.visiting.store(0, Release);
    service.visit_ended.unpark(state.hub);
    outcome
}
