//! One queue, as the table holds it.

use super::{Backend, QueueOptions, QueueRef, Queues};
use crate::abi::Barrier;
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*};
use crate::runtime::memory::Mapping;
use crate::runtime::part::{Link, Uncounted};
use crate::runtime::services::ServiceKind;
use crate::runtime::signal::SignalRef;
use crate::sync::Mutex;
use crate::{Consumer, Error, HandlerId, Signal, Watches};
use core::pin::Pin;
use core::sync::atomic::AtomicBool;

/// A barrier's dependencies, and the queue's status.
const MAX_WATCHED: usize = Barrier::MAX_DEPENDENCIES + 1;

pub(crate) struct Entry {
    /// First, so that it is dropped before the signals that it watches.
    pub(super) watches: Mutex<Watches<'static, MAX_WATCHED>>,
    /// It borrows the table's record, and the ring and the signals that are kept below.
    pub(super) queue: crate::Queue<'static>,
    pub backend: Uncounted<dyn Backend>,
    pub table: Link<Queues>,
    pub index: u32,
    pub options: QueueOptions,
    /// The queue below an intercept queue.
    pub wrapped: Option<QueueRef>,
    /// Handles, which can submit. References alone cannot.
    pub handles: AtomicU64,
    /// Whether a soft queue's consumer has been handed out.
    pub consumer_taken: AtomicBool,
    /// The [`HandlerId`] of the error callback, or 0.
    pub(super) on_error: AtomicU64,
    /// The retry signal of the intercept queue above, which packets in this ring may name.
    pub retry: Mutex<Option<SignalRef>>,
    /// A bit for each kind of service that is to be told of the queue's release.
    pub(super) dependants: AtomicU32,
    pub(super) _signals: [SignalRef; 2],
    pub(super) memory: Option<Mapping>,
}

impl Entry {
    /// `handles` of a queue that an intercept queue has taken over.
    pub const WRAPPED: u64 = 1 << 63;

    /// The ring, the doorbell and the fault.
    #[inline(always)]
    pub fn queue(&self) -> &crate::Queue<'_> {
        &self.queue
    }

    /// The ring's consumer, with its lifetime erased so that it can be stored.
    ///
    /// # Safety
    /// The ring has no other consumer, and this one is not used after the queue's release.
    pub unsafe fn consumer(&self) -> Consumer<'static> {
        // SAFETY: the caller is the ring's only consumer.
        unsafe { Consumer::new(self.queue.ring()) }
    }

    /// This queue, and each below it.
    pub fn stack(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |entry| entry.wrapped.as_deref())
    }

    /// The queue that is finally consumed: this one, unless it intercepts another.
    pub fn innermost(&self) -> &Self {
        self.stack().last().unwrap_or(self)
    }

    /// The first fault of this queue or of one below it, which may not have come up yet.
    pub fn fault(&self) -> Option<Error> {
        self.stack().find_map(|entry| entry.queue().fault())
    }

    /// Whether the caller is inside a kernel or an interceptor of this queue or one below it.
    pub fn is_calling(&self) -> bool {
        self.stack().any(|entry| entry.backend.is_calling(entry))
    }

    /// Whether a kernel that came through this queue is waiting for a signal of the program's.
    pub fn awaits_program(&self) -> bool {
        self.stack().any(|entry| entry.backend.awaits_program(entry))
    }

    /// Faults the queue with `cause` and waits until it is quiet, if the caller can.
    pub fn close(&self, cause: Error) {
        self.backend.raise(self, cause);
        self.backend.stop(self, cause);
    }

    /// Closes the queue if that needs no wait for the program's code, and returns whether it did.
    /// Either way the queue is faulted with `cause`.
    pub fn try_close(&self, cause: Error) -> bool {
        self.backend.raise(self, cause);
        let is_quiet = !self.is_calling() && self.stack().all(|it| it.backend.is_quiet(it));
        if is_quiet {
            self.backend.stop(self, cause);
        }
        is_quiet
    }

    /// Has the next write to one of up to six `signals` call the `wake_task` of the queue's
    /// service with the queue's index. It replaces the last such request. The caller must then
    /// fence and look again, as after [`Watch::watch`](crate::Watch::watch).
    ///
    /// Returns false if one of the signals is polled, so that the call may never come.
    #[must_use]
    pub fn watch<'s>(
        &self,
        service: ServiceKind,
        signals: impl IntoIterator<Item = &'s Signal>,
    ) -> bool {
        let Some(task) = self.table.tasks.get(self.index as usize) else { return false };
        let slab = &self.table.signals;
        let own = signals.into_iter().filter_map(|signal| slab.kept(signal));
        // SAFETY: the slab's signals stay in their slots, and it is an earlier part than the table.
        let own = own.map(|signal| unsafe { &*core::ptr::from_ref(signal) });
        let mut watches = self.watches.lock(slab.hub().platform());
        // SAFETY: an entry is dropped where it was written.
        let watches = unsafe { Pin::new_unchecked(&mut *watches) };
        watches.watch(own, &task.waker_for(&slab.services, service, self.index))
    }

    /// Has a service's `queue_released` called just before the queue's memory is freed.
    pub fn add_dependant(&self, service: ServiceKind) {
        // Relaxed: the caller's reference is dropped before the release.
        self.dependants.fetch_or(1 << service as u32, Relaxed);
    }

    pub(super) fn tell_dependants(&self) {
        let (services, dependants) = (&self.table.signals.services, self.dependants.load(Relaxed));
        let kinds = ServiceKind::ALL.into_iter().filter(|&kind| dependants & 1 << kind as u32 != 0);
        kinds.filter_map(|kind| services.get(kind)).for_each(|it| it.queue_released(self.index));
    }

    /// Sets the error callback, and removes the one before.
    pub fn replace_error_handler(&self, handler: Option<HandlerId>) {
        self.stack().for_each(|entry| entry.queue().set_fault_handled(handler.is_some()));
        let before = self.on_error.swap(handler.map_or(0, |handler| handler.0), Relaxed);
        if before != 0
            && let Some(handlers) = self.table.signals.services.get(ServiceKind::Handlers)
        {
            handlers.remove_handler(HandlerId(before));
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.table.refund_ring(self.queue.ring().size());
    }
}
