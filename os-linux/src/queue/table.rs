//! The slab of queues, and a queue's life in it.
//!
//! A queue is closed when its last handle goes, and its memory is freed when its last pin goes.
//! If that happens inside the queue's own kernel or interceptor, the service thread frees it.

use super::intercept::InterceptCell;
use super::{Backend, QueueOptions};
use crate::Config;
use crate::platform::Linux;
use crate::signal::{SignalPin, SignalSlab};
use crate::state::{Kept, State};
use crate::sys::memory::{Mapping, Plan, Plot};
use aqlite_core::abi::{AmdQueue, HsaQueue};
use aqlite_core::host::{Life, Table};
use aqlite_core::sync::Mutex;
use aqlite_core::{Error, HandlerId, QueueSetup, Result, Slot};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

const QUARANTINE: u32 = 16;

/// An `amd_queue_t` alone on its page, as a GPU's driver requires.
#[repr(C, align(4096))]
pub(crate) struct AbiPage(UnsafeCell<AmdQueue>);

// SAFETY: a page is rewritten only while its slot is reserved; otherwise it is all atomics.
unsafe impl Sync for AbiPage {}

pub(crate) struct EntryCell {
    entry: UnsafeCell<MaybeUninit<Entry>>,
    occupied: AtomicBool,
}

// SAFETY: the entry is written and taken only by the slot's sole owner, and shared under pins.
unsafe impl Sync for EntryCell {}

/// One queue.
pub(crate) struct Entry {
    pub queue: aqlite_core::Queue<'static>,
    pub backend: &'static dyn Backend,
    pub index: u32,
    pub tag: u64,
    /// The queue below an intercept queue.
    pub wrapped: Option<QueuePin>,
    /// Handles, which can submit. Pins alone cannot.
    pub handles: AtomicU64,
    /// Whether a soft queue's consumer has been handed out.
    pub consumer_taken: AtomicBool,
    /// The [`HandlerId`] of the error callback, or 0.
    pub on_error: AtomicU64,
    /// The retry signal of the intercept queue above, which packets in this ring may name.
    pub retry: Mutex<Option<SignalPin>>,
    /// Scopes that have ended while packets of theirs are still in the ring: the newest's index
    /// plus one, or 0.
    #[cfg(feature = "cpu-agent")]
    pub orphan_scopes: core::sync::atomic::AtomicU32,
    /// Likewise, streams that ended after a fault.
    #[cfg(feature = "stream")]
    pub orphan_streams: core::sync::atomic::AtomicU32,
    _signals: [SignalPin; 2],
    memory: Option<Mapping>,
}

/// What [`Queues::create`] makes a queue from.
pub(crate) struct Blueprint<'a> {
    pub backend: &'static dyn Backend,
    pub options: &'a QueueOptions,
    /// The ring's first slot, and the mapping to free with the queue if there is one.
    pub ring: NonNull<Slot>,
    pub memory: Option<Mapping>,
    /// The caller's doorbell, which makes it a soft queue.
    pub doorbell: Option<SignalPin>,
    pub wrapped: Option<QueuePin>,
}

pub(crate) struct QueuesPlots {
    lives: Plot<Life>,
    entries: Plot<EntryCell>,
    intercepts: Plot<InterceptCell>,
    pages: Plot<AbiPage>,
}

impl QueuesPlots {
    pub fn new(plan: &mut Plan, config: &Config) -> Self {
        let count = config.queues as usize;
        Self {
            lives: plan.array(count),
            entries: plan.array(count),
            intercepts: plan.array(count),
            pages: plan.array(count),
        }
    }
}

pub(crate) struct Queues {
    table: Table<'static>,
    entries: &'static [EntryCell],
    pub(super) intercepts: &'static [InterceptCell],
    pages: &'static [AbiPage],
    next_id: AtomicU64,
}

impl Queues {
    /// # Safety
    /// The plots' plan made `mapping`, which outlives the result.
    pub unsafe fn new(
        plots: QueuesPlots,
        mapping: &Mapping,
        platform: &'static Linux,
        config: &Config,
    ) -> Self {
        // SAFETY: the caller's promise; zero is valid for each of these.
        unsafe {
            Self {
                table: Table::new(plots.lives.shared(mapping), platform, config.queues, QUARANTINE),
                entries: plots.entries.shared(mapping),
                intercepts: plots.intercepts.shared(mapping),
                pages: plots.pages.shared(mapping),
                next_id: AtomicU64::new(0),
            }
        }
    }

    /// Refuses a ring size that is not a power of two from `least` to the configured most.
    pub fn check_size(state: &State, size: u32, least: u32) -> Result<usize> {
        let fits = size.is_power_of_two() && (least..=state.config.max_queue_size).contains(&size);
        let is_addressable = (size as usize).checked_mul(size_of::<Slot>()).is_some();
        if fits && is_addressable { Ok(size as usize) } else { Err(Error::InvalidSize) }
    }

    /// Makes a queue with one handle. `connect` hands it to its consumer before it can be found.
    ///
    /// # Safety
    /// `blueprint.ring` has room for `options.size` slots, and is the queue's alone while it lives.
    pub unsafe fn create(
        state: &'static State,
        blueprint: Blueprint<'_>,
        connect: &mut dyn FnMut(&'static Entry) -> Result<()>,
    ) -> Result<QueuePin> {
        state.check_running()?;
        let queues = &state.queues;
        let index = queues.table.reserve(true).ok_or(Error::TooManyQueues)?.index;
        // SAFETY: the slot is reserved, and the caller promises the rest.
        let entry = unsafe { queues.fill(state, index, blueprint) };
        if let Err(cause) = entry.and_then(connect) {
            // SAFETY: the slot was never opened.
            unsafe { queues.vacate(index) };
            return Err(cause);
        }
        queues.table.open(index);
        let pin = QueuePin::new(state, entry?);
        #[cfg(feature = "probe")]
        state.listing.set_row(state, index, Some(&pin));
        // Pairs with the fence in `raise_all`: a shut-down that missed the queue is seen here.
        core::sync::atomic::fence(SeqCst);
        state.check_running().map(|()| pin)
    }

    /// # Safety
    /// As for [`Queues::create`], and the caller has reserved slot `index`.
    unsafe fn fill(
        &self,
        state: &'static State,
        index: u32,
        blueprint: Blueprint<'_>,
    ) -> Result<&'static Entry> {
        let Blueprint { backend, options, ring, memory, doorbell, wrapped } = blueprint;
        let (cell, page) = self
            .entries
            .get(index as usize)
            .zip(self.pages.get(index as usize))
            .ok_or(Error::TooManyQueues)?;
        let is_soft = doorbell.is_some();
        let doorbell = match doorbell {
            Some(doorbell) => doorbell,
            // A kernel may ring an intercept queue.
            None if wrapped.is_some() => state.signals.create_internal(0)?,
            None => state.signals.create_private(0)?,
        };
        let status = state.signals.create_private(0)?;
        SignalSlab::reserve_for_queue(status.get(), page.0.get());
        if !is_soft {
            SignalSlab::reserve_for_queue(doorbell.get(), page.0.get());
        }
        let mut setup = QueueSetup::new(doorbell.get(), status.get());
        (setup.queue_type, setup.features) = (options.queue_type, options.features);
        setup.id = match &wrapped {
            Some(wrapped) => Some(wrapped.queue.id()),
            None => (!is_soft).then(|| self.next_id.fetch_add(1, Relaxed)),
        };
        // SAFETY: the page and the cell are the reserved slot's; the ring is the caller's promise.
        unsafe {
            page.0.get().write(AmdQueue::zeroed());
            let slots = NonNull::slice_from_raw_parts(ring, options.size as usize).as_ref();
            let entry = (*cell.entry.get()).write(Entry {
                queue: aqlite_core::Queue::in_memory(&*page.0.get(), slots, setup)?,
                backend,
                index,
                tag: options.tag,
                wrapped,
                handles: AtomicU64::new(1),
                consumer_taken: AtomicBool::new(false),
                on_error: AtomicU64::new(0),
                retry: Mutex::new(None),
                #[cfg(feature = "cpu-agent")]
                orphan_scopes: 0.into(),
                #[cfg(feature = "stream")]
                orphan_streams: 0.into(),
                _signals: [doorbell, status],
                memory,
            });
            cell.occupied.store(true, Relaxed);
            Ok(entry)
        }
    }

    /// The entry of a slot that is pinned, or that the caller owns.
    ///
    /// # Safety
    /// The slot is occupied, and stays so while the reference is used.
    unsafe fn entry(&self, index: u32) -> Option<&'static Entry> {
        // SAFETY: the caller's promise.
        Some(unsafe { (*self.entries.get(index as usize)?.entry.get()).assume_init_ref() })
    }

    /// Pins the queue in a slot, if it has one.
    pub fn pin(state: &'static State, index: u32) -> Option<QueuePin> {
        // SAFETY: the pin keeps the entry.
        let entry =
            state.queues.table.pin_held(index).then(|| unsafe { state.queues.entry(index) })??;
        Some(QueuePin::new(state, entry))
    }

    /// Pins the queue with this address, unless it is withdrawn.
    pub fn find(state: &'static State, address: *const HsaQueue) -> Option<QueuePin> {
        let queues = &state.queues;
        let offset = address.addr().wrapping_sub(queues.pages.as_ptr().addr());
        let index = u32::try_from(offset.rotate_right(size_of::<AbiPage>().ilog2())).ok()?;
        // SAFETY: the pin keeps the entry.
        let entry = queues.table.pin_open(index).then(|| unsafe { queues.entry(index) })??;
        Some(QueuePin::new(state, entry))
    }

    /// Stops [`Queues::find`] for a queue. Returns whether this call was the one that did.
    pub fn withdraw(&self, entry: &Entry) -> bool {
        self.table.close(entry.index)
    }

    pub fn raise_all(&self, state: &'static State, cause: Error) {
        // Pairs with the fence in `create`.
        core::sync::atomic::fence(SeqCst);
        self.each(state, &|entry| entry.backend.raise(state, entry, cause));
    }

    pub fn close_all(&self, state: &'static State, cause: Error) {
        self.each(state, &|entry| entry.close(state, cause));
    }

    pub fn each(&self, state: &'static State, visit: &dyn Fn(&Entry)) {
        (0..self.table.high_water())
            .filter_map(|index| Self::pin(state, index))
            .for_each(|pin| visit(&pin));
    }

    /// Frees a queue whose last pin has gone.
    ///
    /// # Safety
    /// The caller dropped that pin, or was handed the queue by whoever did.
    pub unsafe fn release(state: &'static State, index: u32) {
        // SAFETY: the slot is the caller's.
        let Some(entry) = (unsafe { state.queues.entry(index) }) else {
            return;
        };
        if entry.backend.is_calling(state, entry) {
            return entry.backend.release_later(state, entry);
        }
        entry.close(state, Error::Closed);
        #[cfg(feature = "probe")]
        state.listing.set_row(state, index, None);
        entry.backend.release(state, entry);
        #[cfg(feature = "cpu-agent")]
        state.cpu.scopes.release_all_orphans(entry);
        #[cfg(feature = "stream")]
        state.streams.release_orphans(entry);
        // SAFETY: the slot is the caller's, and the backend has let go of it.
        unsafe { state.queues.vacate(index) };
    }

    /// # Safety
    /// The slot is the caller's, and nothing refers to its entry.
    unsafe fn vacate(&self, index: u32) {
        if let Some(cell) =
            self.entries.get(index as usize).filter(|cell| cell.occupied.swap(false, Relaxed))
        {
            // SAFETY: it was occupied; the caller promises the rest.
            unsafe { (*cell.entry.get()).assume_init_drop() };
        }
        self.table.recycle(index);
    }

    /// Frees the rings of queues that were never released.
    ///
    /// # Safety
    /// Nothing uses the runtime any more.
    pub unsafe fn unmap_leftovers(&self) {
        let used = self.entries.iter().take(self.table.high_water() as usize);
        for cell in used.filter(|cell| cell.occupied.load(Relaxed)) {
            // SAFETY: it is occupied, and is never used again.
            drop(unsafe { ptr::read(&(*cell.entry.get()).assume_init_ref().memory) });
        }
    }
}

impl Entry {
    /// `handles` of a queue that an intercept queue has taken over.
    pub const WRAPPED: u64 = 1 << 63;

    /// This queue, and each below it.
    pub fn stack(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |entry| entry.wrapped.as_deref())
    }

    /// Whether the caller is inside a kernel or an interceptor of this queue or one below it.
    pub fn is_calling(&self, state: &'static State) -> bool {
        self.stack().any(|entry| entry.backend.is_calling(state, entry))
    }

    /// Faults the queue with `cause` and waits until it is quiet.
    pub fn close(&self, state: &'static State, cause: Error) {
        self.backend.raise(state, self, cause);
        self.backend.stop(state, self, cause);
    }

    /// Sets the error callback, and removes the one before.
    pub fn replace_error_handler(&self, state: &State, handler: HandlerId) {
        // It is stale if there was none, or if it has run.
        let _ = state.handlers.remove(HandlerId(self.on_error.swap(handler.0, Relaxed)));
    }

    /// The queue that is finally consumed: this one, unless it intercepts another.
    pub fn innermost(&self) -> &Self {
        self.stack().last().unwrap_or(self)
    }

    /// The first fault of this queue or of one below it, which may not have come up yet.
    pub fn fault(&self) -> Option<Error> {
        self.stack().find_map(|entry| entry.queue.fault())
    }
}

/// Keeps a queue's memory. It does not keep the runtime mapped.
pub(crate) struct QueuePin {
    state: Kept<State>,
    entry: Kept<Entry>,
}

impl QueuePin {
    fn new(state: &'static State, entry: &'static Entry) -> Self {
        Self { state: Kept::new(state), entry: Kept::new(entry) }
    }

    #[inline]
    pub fn state(&self) -> &'static State {
        self.state.get()
    }

    /// Takes over a pin that was forgotten.
    ///
    /// # Safety
    /// A pin of this queue was forgotten, and is taken over only here.
    pub unsafe fn adopt(&self) -> Self {
        Self { ..*self }
    }
}

impl Clone for QueuePin {
    fn clone(&self) -> Self {
        self.state.queues.table.pin_held(self.entry.index);
        Self { ..*self }
    }
}

impl Deref for QueuePin {
    type Target = Entry;

    #[inline]
    fn deref(&self) -> &Entry {
        self.entry.get()
    }
}

impl Drop for QueuePin {
    fn drop(&mut self) {
        let index = self.entry.index;
        if self.state.queues.table.unpin(index) {
            // SAFETY: that was the last pin.
            unsafe { Queues::release(self.state(), index) };
        }
    }
}
