//! The queue service: runs intercept queues when no submitter does, and frees queues that were
//! dropped where their work could not be waited for.
//!
//! Its threads call interceptors, which may block. So another thread starts whenever all are busy
//! and there are more intercept queues than threads, and no queue waits for another's interceptor.

use super::{Entry, Queues};
use crate::atomic::{AtomicU32, Ordering::*, fence};
use crate::host::{BitSet, Unique};
use crate::runtime::context;
use crate::runtime::event_loop::Idle;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Part;
use crate::runtime::services::{Run, Service, ServiceKind, Services};
use crate::runtime::storage::{Array, Size, Storage, Zeroable};
use crate::sync::Mutex;
use crate::{Error, Parker, Result, Wait, Wake};
use core::ffi::CStr;
use core::sync::atomic::AtomicPtr;
use core::task::Waker;

/// The most threads of the service, and so of interceptors that may block on them at once.
pub(crate) const MAX_THREADS: u32 = 16;
const FIRST_POLL_NS: u64 = 20_000;

/// What a queue's wakers stand for. It outlives the queue, so a late wake-up is only an extra one.
/// Relaxed: the signal's list carries the fields to the writer.
pub(super) struct Task {
    services: AtomicPtr<Services>,
    kind: AtomicU32,
    index: AtomicU32,
    /// How many service threads have, or are about to have, a reference to the queue.
    visitors: AtomicU32,
}

// SAFETY: it is made of integers and a pointer.
unsafe impl Zeroable for Task {}

impl Task {
    pub fn waker_for(&self, services: &Services, kind: ServiceKind, index: u32) -> Waker {
        // Writers read the task, and keep it in their caches unless it is stored to.
        if self.services.load(Relaxed).is_null() || self.kind.load(Relaxed) != kind as u32 {
            self.services.store(core::ptr::from_ref(services).cast_mut(), Relaxed);
            self.kind.store(kind as u32, Relaxed);
            self.index.store(index, Relaxed);
        }
        // SAFETY: the task lasts as long as the runtime's signals are in use.
        unsafe { self.waker_unchecked() }
    }
}

impl Wake for Task {
    fn wake(&self) {
        // SAFETY: `waker_for` stored the services, which are an earlier part of the same group.
        let services = unsafe { &*self.services.load(Relaxed) };
        let kind = ServiceKind::ALL.get(self.kind.load(Relaxed) as usize);
        if let Some(service) = kind.and_then(|&kind| services.get(kind)) {
            service.wake_task(self.index.load(Relaxed));
            services.event_loop.wake();
        }
    }
}

/// What the service has been asked to do.
pub(super) struct Requests {
    /// The words of three sets of queues: [`Set`]'s.
    sets: [Array<AtomicU32>; 3],
    parker: Parker,
    visit_ended: Parker,
    counts: Mutex<Counts>,
}

/// What decides whether the service needs another thread.
pub(super) struct Counts {
    pub intercept_queues: u32,
    threads: u32,
    /// The threads that are running an intercept queue.
    busy_threads: u32,
}

enum Set {
    /// Intercept queues to run.
    Due,
    /// Intercept queues with a signal that wakes nobody.
    Polled,
    /// Queues to free once they are quiet.
    Released,
}

impl Requests {
    pub fn size(queues: u32) -> Size {
        let set = Size::array::<AtomicU32>(BitSet::words_for(queues));
        set + set + set
    }

    pub fn new(storage: &mut Storage, queues: u32) -> Result<Self> {
        let mut set = || storage.zeroed(BitSet::words_for(queues));
        Ok(Self {
            sets: [set()?, set()?, set()?],
            parker: Parker::new(),
            visit_ended: Parker::new(),
            counts: Mutex::new(Counts { intercept_queues: 0, threads: 1, busy_threads: 0 }),
        })
    }

    fn set(&self, set: Set) -> BitSet<'_> {
        BitSet(&self.sets[set as usize])
    }
}

impl Part<Queues> {
    pub fn start_service(&self) -> Result<()> {
        self.signals.services.start_threads(ServiceKind::Queues, self, 1)
    }

    /// Changes the counts, and starts a thread if a queue could now be left without one.
    pub(super) fn recount(&self, change: fn(&mut Counts)) {
        let mut counts = self.requests.counts.lock(PLATFORM);
        change(&mut counts);
        if counts.busy_threads >= counts.threads
            && counts.threads < counts.intercept_queues.min(MAX_THREADS)
            && self.signals.services.add_thread(ServiceKind::Queues, self).is_ok()
        {
            counts.threads += 1;
        }
    }

    /// Takes over a queue whose last reference has gone. Without a thread it is freed with the
    /// runtime.
    pub(super) fn release_later(&self, entry: Unique<'_, Entry>) {
        self.requests.set(Set::Released).insert(entry.into_index());
        self.wake_threads();
    }

    fn wake_threads(&self) {
        self.requests.parker.unpark(self.signals.hub());
        self.signals.services.event_loop.wake();
    }

    /// For whoever has just dropped its references to a closed queue. If a visit holds the last
    /// one, this waits until that has freed the queue.
    pub(crate) fn wait_out_visits(&self, index: u32) {
        // Acquire: pairs with the end of the visit.
        let has_ended =
            || self.tasks.get(index as usize).is_none_or(|it| it.visitors.load(Acquire) == 0);
        _ = self.requests.visit_ended.park_until(
            self.signals.hub(),
            context::patience(),
            None,
            has_ended,
        );
    }

    fn visit<R>(&self, index: u32, visit: impl FnOnce(&Entry) -> Option<R>) -> Option<R> {
        let visitors = &self.tasks.get(index as usize)?.visitors;
        visitors.fetch_add(1, Relaxed);
        // Pairs with the drop of a reference by a thread that finds ours, and then looks at the count.
        fence(Release);
        let outcome = self.get(index).and_then(|entry| visit(&entry));
        // Release: the queue has been freed, if that reference was its last.
        visitors.fetch_sub(1, Release);
        self.requests.visit_ended.unpark(self.signals.hub());
        outcome
    }

    fn run_intercept(&self, entry: &Entry) -> Option<()> {
        let (queue, requests) = (entry.intercept()?, &self.requests);
        match queue.watch(|signals| entry.watch(ServiceKind::Queues, signals)) {
            true => requests.set(Set::Polled).remove(entry.index),
            false => requests.set(Set::Polled).insert(entry.index),
        };
        self.signals.hub().platform().fence_all_threads();
        // Even if the queue looks idle, since a packet may arrive before the poll.
        self.recount(|counts| counts.busy_threads += 1);
        queue.poll();
        self.recount(|counts| counts.busy_threads -= 1);
        Some(())
    }

    /// Looks at the queues that nothing wakes. Returns whether there is work.
    fn poll_silent(&self) -> bool {
        let [due, polled, released] =
            [Set::Due, Set::Polled, Set::Released].map(|it| self.requests.set(it));
        for index in polled.iter() {
            match self.visit(index, |entry| Some(entry.intercept()?.needs_poll())) {
                Some(true) => _ = due.insert(index),
                Some(false) => {}
                None => _ = polled.remove(index),
            }
        }
        let mut has_freed = false;
        for index in released.iter().filter(|&index| released.remove(index)) {
            // SAFETY: `release_later` gave the slot up, and `remove` gave it to this caller alone.
            let entry = unsafe { self.slab.unique_from_index(index) };
            if entry.try_close(Error::Closed) {
                Entry::free(entry);
                has_freed = true;
            } else {
                released.insert(entry.into_index());
            }
        }
        has_freed || !due.is_empty()
    }

    fn has_silent(&self) -> bool {
        !self.requests.set(Set::Polled).is_empty() || !self.requests.set(Set::Released).is_empty()
    }
}

impl Service for Part<Queues> {
    fn poll(&self) -> bool {
        let (has_work, due) = (self.poll_silent(), self.requests.set(Set::Due));
        for index in due.iter().filter(|&index| due.remove(index)) {
            self.visit(index, |entry| self.run_intercept(entry));
        }
        has_work
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(self.has_silent())
    }

    fn stop(&self) {
        self.wake_threads();
    }

    fn wake_task(&self, index: u32) {
        self.requests.set(Set::Due).insert(index);
        self.wake_threads();
    }
}

impl Run for Part<Queues> {
    const NAME: &'static CStr = c"aqlite-service";

    fn run(&self) {
        let is_stopping = || self.signals.services.is_stopping();
        while !is_stopping() {
            self.poll();
            let nap = self.has_silent().then_some(FIRST_POLL_NS);
            // It cannot time out.
            _ = self.requests.parker.park_until(self.signals.hub(), Wait::FOREVER, nap, || {
                self.poll_silent() || self.has_silent() != nap.is_some() || is_stopping()
            });
        }
    }
}
