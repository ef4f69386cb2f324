//! The slab of queues, and a queue's life in it.
//!
//! A queue is closed when its last handle goes, and its memory is freed when its last reference
//! goes. If that happens where the queue's running work cannot be waited for, the service thread
//! frees it.

use super::intercept::InterceptCell;
use super::service::{Requests, Task};
use super::{Backend, Entry, QueueOptions};
use crate::abi::{AmdQueue, HsaQueue};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*, fence};
use crate::host::{self, Item, Unique};
use crate::runtime::handler::Handlers;
use crate::runtime::memory::{Mapping, PageAligned};
use crate::runtime::part::{Group, Link, Part, Shared, Uncounted};
use crate::runtime::signal::{SignalRef, SignalSlab};
use crate::runtime::slab::{Ref, Slab, keep};
use crate::runtime::storage::{Array, Size, Storage, Zeroable};
use crate::runtime::{Config, context};
use crate::sync::Mutex;
use crate::{Error, QueueSetup, Result, Slot, Watches, log};
use core::cell::UnsafeCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;

const QUARANTINE: u32 = 16;

/// Keeps a queue's memory. It does not keep the runtime mapped.
pub(crate) type QueueRef = Ref<Entry>;

/// An `amd_queue_t` alone on its page, as a GPU's driver requires.
#[repr(transparent)]
struct Record(PageAligned<UnsafeCell<AmdQueue>>);

// SAFETY: a record is rewritten only while its slot is reserved; otherwise it is all atomics.
unsafe impl Sync for Record {}
// SAFETY: it is made of integers.
unsafe impl Zeroable for Record {}

/// What [`create`](Part::create) makes a queue from.
pub(crate) struct Blueprint<'a> {
    pub backend: &'a (dyn Backend + 'static),
    pub options: &'a QueueOptions,
    /// The ring's first slot, and the mapping to free with the queue if there is one.
    pub ring: NonNull<Slot>,
    pub memory: Option<Mapping>,
    /// The caller's doorbell, which makes it a soft queue.
    pub doorbell: Option<SignalRef>,
    pub wrapped: Option<QueueRef>,
}

pub(crate) struct Queues {
    pub(crate) slab: Slab<Entry>,
    records: Array<Record>,
    /// Null, or as many records again for the queues that are [on a device](Backend::is_on_device).
    device_records: AtomicPtr<Record>,
    pub(super) intercepts: Array<InterceptCell>,
    pub(super) tasks: Array<Task>,
    pub(super) requests: Requests,
    next_id: AtomicU64,
    /// The bytes of all rings together. Relaxed: it guards no data.
    ring_bytes: AtomicU64,
    pub config: Config,
    pub signals: Link<SignalSlab>,
    pub handlers: Link<Handlers>,
    #[cfg(feature = "probe")]
    pub probe: Link<crate::runtime::trace::Probe>,
}

impl Queues {
    pub fn size(config: &Config) -> Size {
        let count = config.queues as usize;
        Part::<Self>::SIZE
            + Slab::<Entry>::size(count)
            + Size::array::<Record>(count)
            + Size::array::<InterceptCell>(count)
            + Size::array::<Task>(count)
            + Requests::size(config.queues)
    }

    pub fn new(
        group: &mut Group,
        storage: &mut Storage,
        config: &Config,
        signals: &Part<SignalSlab>,
        handlers: &Part<Handlers>,
        #[cfg(feature = "probe")] probe: Link<crate::runtime::trace::Probe>,
    ) -> Result<Shared<Self>> {
        let count = config.queues as usize;
        // SAFETY: the links go into a later part of the same group.
        let (signals, handlers) = unsafe { (signals.link(), handlers.link()) };
        let queues = Self {
            slab: Slab::new(storage, count)?.with(|slab| slab.with_quarantine(QUARANTINE)),
            records: storage.zeroed(count)?,
            device_records: AtomicPtr::default(),
            intercepts: storage.zeroed(count)?,
            tasks: storage.zeroed(count)?,
            requests: Requests::new(storage, config.queues)?,
            next_id: AtomicU64::new(0),
            ring_bytes: AtomicU64::new(0),
            config: *config,
            signals,
            handlers,
            #[cfg(feature = "probe")]
            probe,
        };
        group.add(storage, queues)
    }

    /// Gives the queues that are [on a device](Backend::is_on_device) records of their own.
    ///
    /// # Safety
    /// `base` starts one page for each of [`Config::queues`]. A page is readable and writable for
    /// as long as its queue lives.
    pub unsafe fn set_device_records(&self, base: NonNull<u8>) {
        // Relaxed: whatever publishes the device or one of its queues publishes this too.
        self.device_records.store(base.as_ptr().cast(), Relaxed);
    }

    #[inline]
    pub(crate) fn keep(&self, entry: host::Ref<'_, Entry>) -> QueueRef {
        // SAFETY: the table is a part. References to its entries are held by later parts, by the
        // entries themselves, and beside counted handles.
        unsafe { keep(entry) }
    }

    /// Refuses a ring size that is not a power of two from `least` to the configured most, or
    /// that the limit on all rings has no room for.
    pub fn check_size(&self, size: u32, least: u32) -> Result<usize> {
        let fits = size.is_power_of_two() && (least..=self.config.max_queue_size).contains(&size);
        if !fits || (size as usize).checked_mul(size_of::<Slot>()).is_none() {
            return Err(Error::InvalidSize);
        }
        self.with_ring(self.ring_bytes.load(Relaxed), size).ok_or(Error::TooManyRingBytes)?;
        Ok(size as usize)
    }

    /// The bytes of all rings after one more, unless they pass the limit.
    fn with_ring(&self, bytes: u64, size: u32) -> Option<u64> {
        Some(bytes + ring_bytes(size)).filter(|&total| total <= self.config.ring_bytes)
    }

    pub(super) fn refund_ring(&self, size: u32) {
        self.ring_bytes.fetch_sub(ring_bytes(size), Relaxed);
    }

    /// The queue in a slot, if it has one.
    pub fn get(&self, index: u32) -> Option<QueueRef> {
        self.slab.get_live(index).map(|entry| self.keep(entry))
    }

    /// The queue with this address, unless it is withdrawn.
    pub fn find(&self, address: *const HsaQueue) -> Option<QueueRef> {
        let bases = [self.records.as_ptr(), self.device_records.load(Relaxed)];
        bases.into_iter().find_map(|base| {
            let index = address.addr().wrapping_sub(base.addr()) / size_of::<Record>();
            let entry = self.slab.get_listed(index.try_into().ok()?)?;
            ptr::addr_eq(entry.queue().abi(), address).then(|| self.keep(entry))
        })
    }

    /// Every queue, whether or not it is withdrawn.
    pub fn iter(&self) -> impl Iterator<Item = QueueRef> {
        self.slab.iter().map(|entry| self.keep(entry))
    }

    pub fn raise_all(&self, cause: Error) {
        // Pairs with the fence in `create`.
        fence(SeqCst);
        self.iter().for_each(|entry| entry.backend.raise(&entry, cause));
    }

    pub fn close_all(&self, cause: Error) {
        self.iter().for_each(|entry| entry.close(cause));
    }
}

fn ring_bytes(size: u32) -> u64 {
    u64::from(size) * size_of::<Slot>() as u64
}

impl Part<Queues> {
    /// Makes a queue with one handle. `connect` hands it to its consumer before it can be found.
    /// The entry stays where it is until its backend has released it.
    ///
    /// # Safety
    /// `blueprint.ring` has room for `options.size` slots, and is the queue's alone while it lives.
    pub unsafe fn create(
        &self,
        blueprint: Blueprint<'_>,
        connect: &mut dyn FnMut(&Entry) -> Result<()>,
    ) -> Result<QueueRef> {
        self.signals.services.check_running()?;
        let (slot, size) =
            (self.slab.reserve().ok_or(Error::TooManyQueues)?, blueprint.options.size);
        let charge = |bytes: u64| self.with_ring(bytes, size);
        self.ring_bytes.fetch_update(Relaxed, Relaxed, charge).or(Err(Error::TooManyRingBytes))?;
        let index = slot.index();
        // SAFETY: the slot is reserved, and the caller gives the ring.
        let entry = slot.try_fill(|| unsafe { self.build(index, blueprint) });
        let entry = entry.inspect_err(|_| self.refund_ring(size))?;
        connect(&entry)?;
        let entry = self.keep(entry.publish());
        log!(Debug, "queue {} has a ring of {size} packets", entry.queue().id());
        #[cfg(feature = "probe")]
        self.probe.listing.set_row(
            index,
            crate::runtime::trace::Row {
                queue: entry.queue().abi().addr() as u64,
                status: entry.queue().status().handle().0,
                wraps: entry.wrapped.as_ref().map_or(0, |wrapped| u64::from(wrapped.index) + 1),
                overflow: entry
                    .intercept()
                    .map_or(0, |it| ptr::from_ref(it.overflow()).expose_provenance() as u64),
                ..Default::default()
            },
        );
        // Pairs with the fence in `raise_all`: a shut-down that missed the queue is seen here.
        fence(SeqCst);
        self.signals.services.check_running().map(|()| entry)
    }

    /// # Safety
    /// As for [`create`](Self::create), and the caller has reserved slot `index`.
    unsafe fn build(&self, index: u32, blueprint: Blueprint<'_>) -> Result<Entry> {
        let Blueprint { backend, options, ring, memory, doorbell, wrapped } = blueprint;
        let records = match backend.is_on_device() {
            true => self.device_records.load(Relaxed),
            false => self.records.as_ptr().cast_mut(),
        };
        let record: *mut AmdQueue = records.wrapping_add(index as usize).cast();
        let is_soft = doorbell.is_some();
        let doorbell = match doorbell {
            Some(doorbell) => doorbell,
            // A kernel may ring an intercept queue.
            None if wrapped.is_some() => self.signals.create_internal(0)?,
            None => self.signals.create_private(0)?,
        };
        let status = self.signals.create_private(0)?;
        status.reserve_for_queue(record);
        if !is_soft {
            doorbell.reserve_for_queue(record);
        }
        // SAFETY: the entry keeps both signals beside the queue.
        let [rung, raised] = [&doorbell, &status].map(|it| unsafe { &*ptr::from_ref(&**it) });
        let mut setup = QueueSetup::new(rung, raised);
        (setup.queue_type, setup.features) = (options.queue_type, options.features);
        setup.id = match &wrapped {
            Some(wrapped) => Some(wrapped.queue().id()),
            None => (!is_soft).then(|| self.next_id.fetch_add(1, Relaxed)),
        };
        // SAFETY: the record is the reserved slot's, and the caller gives the ring. An entry is
        // used only while its table is, and its backend is a constant or a part of the runtime. The
        // drop of the table calls no backend.
        let (queue, table, backend) = unsafe {
            record.write(AmdQueue::zeroed());
            let slots = NonNull::slice_from_raw_parts(ring, options.size as usize).as_ref();
            (crate::Queue::in_memory(&*record, slots, setup)?, self.link(), Uncounted::new(backend))
        };
        Ok(Entry {
            watches: Mutex::new(Watches::new()),
            queue,
            backend,
            table,
            index,
            options: *options,
            wrapped,
            handles: AtomicU64::new(1),
            consumer_taken: false.into(),
            on_error: AtomicU64::new(0),
            retry: Mutex::new(None),
            dependants: AtomicU32::new(0),
            _signals: [doorbell, status],
            memory,
        })
    }
}

impl Item for Entry {
    fn release(entry: Unique<'_, Self>) {
        // A kernel or a callback does not wait here, since the queue's work may be waiting for it.
        if !context::is_in_callback() && !entry.is_calling() {
            entry.close(Error::Closed);
        } else if !entry.try_close(Error::Closed) {
            entry.backend.start_service(&entry);
            return entry.table.share().release_later(entry);
        }
        Self::free(entry);
    }
}

impl Entry {
    /// Frees a queue that is closed and quiet.
    pub(super) fn free(entry: Unique<'_, Self>) {
        #[cfg(feature = "probe")]
        entry.table.probe.listing.set_row(entry.index, Default::default());
        entry.backend.release(&entry);
        entry.tell_dependants();
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // SAFETY: the runtime's last handle has gone. Of a queue that was never released, only the
        // ring is outside the runtime's storage.
        unsafe { self.slab.leftovers() }.for_each(|entry| entry.memory = None);
    }
}
