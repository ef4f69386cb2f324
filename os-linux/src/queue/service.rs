//! The service thread: pumps intercept queues when no submitter does, and frees queues that were
//! dropped from inside their own calls. It is apart from the handler thread, so that a handler
//! that blocks holds up no packet.

use super::Queues;
use crate::background::{Background, Duty};
use crate::platform::Watcher;
use crate::state::State;
use aqlite_core::host::BitSet;
use aqlite_core::{InterceptQueue, Parker, Platform, Result, Wait};
use core::sync::atomic::{AtomicU32, Ordering::*, fence};

const FIRST_POLL_NS: u64 = 20_000;

pub(crate) struct Service {
    pub thread: Background,
    /// Intercept queues to pump.
    requested: BitSet<'static>,
    /// Intercept queues with a signal that wakes nobody.
    polled: BitSet<'static>,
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
        // It cannot time out.
        let _ = service.parker.park_until(state.hub, Wait::FOREVER, nap, || {
            request_polled(state);
            !service.requested.is_empty() || !service.doomed.is_empty() || state.is_stopping()
        });
    }
}

fn poll(state: &'static State) -> bool {
    let service = &state.service;
    let mut worked = false;
    request_polled(state);
    for index in service.requested.iter().filter(|&index| service.requested.remove(index)) {
        with_intercept(state, index, |intercept| {
            if intercept.watch(Watcher::Service(index).into()) {
                service.polled.remove(index);
            } else {
                service.polled.insert(index);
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
