//! A GPU's queues, as the rest of the runtime sees them.

use super::allocation::{Allocation, flags};
use super::gpus::{Device, Gpus};
use super::hardware_queue::HardwareQueue;
use super::published_doorbell::PublishedDoorbell;
use super::stuck_barrier::{self, Outlook};
use crate::queue::{Backend, Blueprint, Entry, QueuePin};
use crate::state::State;
use crate::sys::clock;
use crate::{Priority, QueueInfo, QueueOptions};
use aqlite_core::abi::{QueueFeatures, QueueType};
use aqlite_core::sync::Mutex;
use aqlite_core::{Doorbell, Error, MmioDoorbell, Promiser, Result, Slot};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::*, compiler_fence, fence};

/// The ring sizes that are known to work, in packets. The least is one page.
pub(super) const RING_SIZES: core::ops::RangeInclusive<u32> = 64..=1 << 17;

/// How long the kernels before a barrier that cannot be met may take to end.
const DRAIN_NS: u64 = 10_000_000_000;

/// What a slot of the queue table has beside its entry, if a GPU consumes it. Zeroed memory is
/// a cell that is not in use.
pub(super) struct QueueCell {
    hardware: Mutex<Place>,
    /// A soft queue's `amd_queue_t`, pinned so that kernels can enqueue.
    pub record: Mutex<Record>,
    /// It outlives the queue, so that a submitter that races with the queue's end still finds it.
    bell: UnsafeCell<MaybeUninit<Bell>>,
    bell_reference: UnsafeCell<MaybeUninit<&'static dyn Doorbell>>,
}

// SAFETY: the bell is written before its queue can be found, and only shared after that.
unsafe impl Sync for QueueCell {}

/// As [`Place`].
#[repr(u8)]
pub(super) enum Record {
    Private = 0,
    Shared(#[allow(dead_code, reason = "held for its drop")] Allocation) = 1,
}

/// An `Option` whose zeroed form is known to be `None`.
#[repr(u8)]
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it on")]
enum Place {
    Empty = 0,
    Taken(HardwareQueue) = 1,
}

/// Rings a queue's register, and first notes which signals the queue is to complete. A GPU that
/// faults never says which packets it had in hand, and by then their slots may have been reused.
pub(super) struct Bell {
    register: MmioDoorbell,
    cell: &'static QueueCell,
    pub state: &'static State,
    pub entry: &'static Entry,
    pub gpus: &'static Gpus,
    pub device: &'static Device,
    promiser: Promiser,
    inherits_failures: bool,
    is_cooperative: bool,
    /// The id after the last one rung. Submitters that race may make it repeat or skip.
    next: AtomicU64,
    /// A bit for each id, modulo 64, that was still unpublished when a later one was rung.
    overtaken: AtomicU64,
}

impl Doorbell for Bell {
    fn ring(&self, index: u64) {
        let (queue, first) = (&self.entry.queue, self.next.load(Relaxed));
        let ring = queue.ring();
        let is_near = |first: u64| index.wrapping_sub(first) < u64::from(ring.size());
        // A later submitter has rung first, and passed over this batch while it was unpublished.
        let first = if is_near(first) { first } else { ring.read_index() };
        let first = if is_near(first) { first } else { index };
        if first < index {
            self.promise_batch(first..index);
        }
        self.promise_inline(index);
        if self.overtaken.load(Relaxed) != 0 {
            self.promise_overtaken(index);
        }
        // Release, here and where a bit of `overtaken` is cleared: pairs with `published`.
        self.next.store(index.wrapping_add(1), Release);

        if !queue.has_faulted() {
            self.register.ring(index);
        }
        // Pairs with the fences in `raise` and before the listener's search: either those see these
        // packets, or this sees the fault and the failed signals.
        if self.state.platform.asymmetric {
            compiler_fence(SeqCst)
        } else {
            aqlite_core::atomic::cold_path();
            fence(SeqCst)
        }
        if let Some(cause) = queue.fault() {
            self.give_up(cause);
        } else if self.gpus.listener.has_seen_failure.load(Relaxed) && self.inherits_failures {
            self.check_dependencies(first..index.wrapping_add(1));
        }
    }
}

impl Bell {
    /// For the packets before the one that is rung.
    #[inline(never)]
    fn promise_batch(&self, ids: Range<u64>) {
        let ring = self.entry.queue.ring();
        for id in ids {
            if !ring.header_at(id).is_invalid() {
                self.promise(id);
            } else if id >= ring.read_index() {
                self.overtaken.fetch_or(1 << (id % 64), Relaxed);
            }
        }
    }

    #[inline(never)]
    fn promise(&self, id: u64) {
        self.promise_inline(id);
    }

    #[inline(always)]
    fn promise_inline(&self, id: u64) {
        let handle = self.entry.queue.ring().completion_signal_at(id);
        if let Some(signal) = self.state.signals.find_inline(handle) {
            signal.promise(self.promiser);
        }
    }

    /// The GPU takes a batch that was overtaken as soon as it is published, so before it is rung.
    #[cold]
    fn promise_overtaken(&self, last: u64) {
        let ring = self.entry.queue.ring();
        for id in (0..=last).rev().take(64) {
            let is_published =
                id == last || !ring.header_at(id).is_invalid() || id < ring.read_index();
            let bit = 1 << (id % 64);
            if !is_published || self.overtaken.fetch_and(!bit, Release) & bit == 0 {
                break;
            }
            self.promise(id);
        }
    }

    /// Tells the listener if one of these packets waits for work that has failed already.
    #[inline(never)]
    fn check_dependencies(&self, mut ids: Range<u64>) {
        let ring = self.entry.queue.ring();
        if ids.any(|id| stuck_barrier::is_hopeless(ring, id, &self.state.signals)) {
            self.gpus.listener.search_for_failures();
        }
    }

    /// An id before which the doorbell has seen every packet published.
    fn published(&self) -> u64 {
        let first = self.entry.queue.ring().read_index();
        // Acquire, twice: the headers that `ring` saw are seen after this.
        let next = self.next.load(Acquire);
        // Further on, the ring of another id may have cleared the bit of one that is unpublished.
        let is_sure = self.overtaken.load(Acquire) == 0 && next.wrapping_sub(first) <= 64;
        if is_sure { next } else { first }
    }

    /// Fails once the queue is stuck at a barrier. Until then, returns whether it will be.
    fn search(&self, hardware: &mut HardwareQueue) -> Result<bool> {
        let (ring, published) = (self.entry.queue.ring(), self.published());
        let outlook = stuck_barrier::outlook(ring, published, self.promiser, self.state);
        let (now, since) = (clock::now(), hardware.draining_since.take());
        match outlook {
            Outlook::Clear | Outlook::Ahead => Ok(outlook == Outlook::Ahead),
            Outlook::Draining if since.is_none_or(|since| now - since < DRAIN_NS) => {
                hardware.draining_since = since.or(Some(now));
                Ok(true)
            }
            Outlook::Draining | Outlook::Stuck => Err(Error::DependencyFailed),
        }
    }

    /// Works on the queue, unless it has stopped.
    pub fn with_hardware(
        &self,
        visit: &mut dyn FnMut(&mut HardwareQueue) -> Result<()>,
    ) -> Result<()> {
        match &mut *self.cell.hardware.lock(self.state.platform) {
            Place::Taken(hardware) => self.entry.queue.fault().map_or_else(|| visit(hardware), Err),
            Place::Empty => Err(Error::InvalidQueue),
        }
    }

    /// Halts the queue, and then fails the completion signal of each packet that it has not run.
    #[cold]
    fn give_up(&self, cause: Error) {
        let mut place = self.cell.hardware.lock(self.state.platform);
        let Place::Taken(hardware) = &mut *place else {
            return;
        };
        hardware.halt(cause);
        let queue = &self.entry.queue;
        // SAFETY: the GPU has stopped, and the lock makes this the only consumer.
        unsafe { queue.ring().abandon(|packet| queue.discard(packet, cause, &self.state.signals)) };
        self.state.signals.break_promises(self.promiser, cause);
    }
}

impl QueueCell {
    /// Answers the queue's request for scratch memory, and may `search` it for a barrier that
    /// cannot be met. Returns whether one lies ahead, or the cause if the queue cannot go on.
    pub fn serve(&self, entry: &Entry, state: &'static State, search: bool) -> Result<bool> {
        match &mut *self.hardware.lock(state.platform) {
            Place::Empty => Ok(false),
            Place::Taken(hardware) => {
                hardware.gpu().space.get().health()?;
                hardware.serve(entry.queue.ring(), state.config.gpu_scratch_bytes)?;
                let bell = bell(state, entry)?;
                Ok(search && bell.inherits_failures && bell.search(hardware)?)
            }
        }
    }

    pub fn is_taken(&self, state: &State) -> bool {
        matches!(*self.hardware.lock(state.platform), Place::Taken(_))
    }

    /// Destroys the queue, if there is one.
    pub fn clear(&self, state: &State) {
        *self.hardware.lock(state.platform) = Place::Empty;
        *self.record.lock(state.platform) = Record::Private;
    }
}

struct GpuAgent;

/// The bell of a queue whose backend is [`GpuAgent`].
pub(super) fn bell(state: &'static State, entry: &Entry) -> Result<&'static Bell> {
    let cell = state.gpus.get().and_then(|gpus| gpus.queues.get(entry.index as usize));
    // SAFETY: `create` wrote it before the queue could be found.
    Ok(unsafe { (*cell.ok_or(Error::InvalidQueue)?.bell.get()).assume_init_ref() })
}

fn with_hardware(
    state: &'static State,
    entry: &Entry,
    visit: &mut dyn FnMut(&mut HardwareQueue) -> Result<()>,
) -> Result<()> {
    bell(state, entry)?.with_hardware(visit)
}

impl Backend for GpuAgent {
    /// The GPU stops first, because a failed signal says that its packet's memory is free.
    fn raise(&self, entry: &Entry, cause: Error) {
        let state = entry.state();
        let Ok(bell) = bell(state, entry) else { return };
        let halted = with_hardware(state, entry, &mut |hardware| {
            hardware.halt(cause);
            entry.queue.raise(cause);
            Ok(())
        });
        if halted.is_ok() {
            // Pairs with the fence in `ring`.
            aqlite_core::Platform::fence_all_threads(state.platform);
            bell.give_up(cause);
        }
    }

    fn stop(&self, entry: &Entry, cause: Error) {
        let state = entry.state();
        // Whoever raised the fault may not have finished giving up.
        if let Ok(bell) = bell(state, entry) {
            bell.give_up(entry.queue.fault().unwrap_or(cause));
        }
    }

    fn release(&self, entry: &Entry) {
        let state = entry.state();
        entry.queue.doorbell().redirect(None);
        if let Ok(bell) = bell(state, entry) {
            bell.cell.clear(state);
        }
    }

    fn is_shared(&self, entry: &Entry) -> bool {
        let state = entry.state();
        bell(state, entry).is_ok_and(|bell| bell.is_cooperative)
    }

    fn has_agent(&self) -> bool {
        true
    }

    fn host_time(&self, entry: &Entry, ticks: Range<u64>) -> Result<Range<u64>> {
        let state = entry.state();
        bell(state, entry)?.device.host_time(state, ticks)
    }

    fn set_priority(&self, entry: &Entry, priority: Priority) -> Result<()> {
        let state = entry.state();
        with_hardware(state, entry, &mut |hardware| hardware.set_priority(priority))
    }

    fn set_cu_mask(&self, entry: &Entry, mask: &[u32]) -> Result<()> {
        let state = entry.state();
        with_hardware(state, entry, &mut |hardware| hardware.set_cu_mask(mask))
    }

    fn cu_mask(&self, entry: &Entry, mask: &mut [u32]) -> Result<()> {
        let state = entry.state();
        with_hardware(state, entry, &mut |hardware| {
            for (index, word) in mask.iter_mut().enumerate() {
                *word = hardware.cu_mask.get(index).copied().unwrap_or(0);
            }
            Ok(())
        })
    }

    fn info(&self, entry: &Entry) -> Result<QueueInfo> {
        let state = entry.state();
        let mut info = Err(Error::InvalidQueue);
        with_hardware(state, entry, &mut |hardware| {
            info = Ok(QueueInfo {
                priority: hardware.priority,
                compute_units: hardware.gpu().node.compute_units,
                doorbell_id: hardware.driver_queue()?.doorbell,
            });
            Ok(())
        })?;
        info
    }
}

/// Creates a queue on `device`, with one handle.
pub(super) fn create(
    gpus: &'static Gpus,
    device: &'static Device,
    options: &QueueOptions,
) -> Result<QueuePin> {
    let (state, gpu) = (gpus.state, &device.info);
    let slots = state.queues.check_size(options.size, *RING_SIZES.start())?;
    if !RING_SIZES.contains(&options.size) {
        return Err(Error::InvalidSize);
    }
    let is_cooperative = options.queue_type == QueueType::Cooperative;
    if options.features != QueueFeatures::KERNEL_DISPATCH
        || options.dispatch_hook.is_some()
        || (is_cooperative && gpu.node.global_barriers == 0)
    {
        return Err(Error::Unsupported);
    }
    gpus.prepare(device)?;
    device.code_page()?;

    let ring = Allocation::new(gpu.space, slots * size_of::<Slot>(), flags::CONTROL)?;
    let blueprint = Blueprint {
        backend: &GpuAgent,
        options,
        ring: NonNull::new(ring.as_ptr()).ok_or(Error::OutOfMemory)?,
        memory: None,
        doorbell: None,
        wrapped: None,
    };
    let mut ring = Some(ring);
    let mut connect = |entry: &'static Entry| {
        let (cell, ring) =
            gpus.queues.get(entry.index as usize).zip(ring.take()).ok_or(Error::InvalidQueue)?;
        // SAFETY: the queue is new, and the runtime gives each `amd_queue_t` a page of its own.
        let mut hardware = unsafe {
            HardwareQueue::new(gpu, entry.queue.abi().cast_mut(), ring, &gpus.listener.attention)
        }?;
        let (register, address) = (hardware.doorbell()?, hardware.driver_queue()?.doorbell);
        // SAFETY: the cell is the reserved slot's.
        let bell: &'static &'static dyn Doorbell = unsafe {
            let (promiser, next) = (gpus.new_promiser(), AtomicU64::new(0));
            let bell = (*cell.bell.get()).write(Bell {
                register,
                state,
                entry,
                cell,
                gpus,
                inherits_failures: options.inherit_failures,
                is_cooperative,
                device,
                promiser,
                next,
                overtaken: AtomicU64::new(0),
            });
            (*cell.bell_reference.get()).write(bell)
        };
        hardware.published = Some(PublishedDoorbell::new(state, &entry.queue, bell, address)?);
        entry.queue.doorbell().redirect(Some(bell));
        *cell.hardware.lock(state.platform) = Place::Taken(hardware);
        gpus.queues_used.fetch_max(entry.index + 1, Relaxed);
        Ok(())
    };
    // SAFETY: the ring is large enough, and `connect` keeps it for as long as the queue lives.
    let queue = unsafe { state.queues.create(blueprint, &mut connect) }?;
    // A fault that the listener met before it could find this queue. Pairs with its fence.
    fence(SeqCst);
    gpu.space.get().health().map(|()| queue)
}
