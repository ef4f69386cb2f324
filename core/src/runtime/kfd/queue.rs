//! A GPU's AQL queue, and what the runtime's table of queues asks of it.

use super::allocation::{Allocation, Flags};
use super::barrier::{self, Outlook};
use super::device::Device;
use super::event::abi_of;
use super::gpus::Gpus;
use super::hardware::Hardware;
use super::queue_map::HasDoorbells;
use crate::abi::{AmdSignal, KernelObject, Packet, QueueFeatures, QueueType};
use crate::atomic::{AtomicU64, Ordering::*, fence};
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::{Link, Part, Uncounted};
use crate::runtime::queue::{Backend, Blueprint, Entry, QueueRef};
use crate::runtime::signal::{SignalRef, SignalSlab};
use crate::runtime::storage::{Array, Size, Storage};
use crate::runtime::{Priority, QueueInfo, QueueOptions};
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, MmioDoorbell, PendingEntry, PendingSignals, PendingWork, Result};
use crate::{Signal, Slot, log};
use core::fmt::Display;
use core::ops::{Range, RangeInclusive};
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;

/// The ring sizes that are known to work, in packets. The least is one page.
pub(super) const RING_SIZES: RangeInclusive<u32> = 64..=1 << 17;

/// How long the kernels before a barrier that cannot be met may take to end.
pub(super) const DRAIN_NS: u64 = 10_000_000_000;

/// The record of the signals that a queue or a copy ring has yet to complete.
pub(super) type Pending = PendingSignals<Array<PendingEntry>>;

/// It lives from before its entry can be found until the entry is released.
pub(super) struct GpuQueue {
    pub register: MmioDoorbell,
    pub entry: Uncounted<Entry>,
    pub signals: Link<SignalSlab>,
    pub pending: Pending,
    /// The id after the last one rung. Submitters that race may make it repeat or skip.
    pub next: AtomicU64,
    /// A bit for each id, modulo 64, that was still unpublished when a later one was rung.
    pub overtaken: AtomicU64,
    pub inherits_failures: bool,
    /// Whether virtual queues forward their packets to it. Relaxed: their lock publishes it.
    pub is_shared: AtomicBool,
    /// Whether its packets make transfers. Relaxed: the engines' lock publishes it.
    pub is_blit: AtomicBool,
    pub gpus: Link<Gpus>,
    pub device: Link<Device>,
    /// The doorbell signal that C and kernels find in the `hsa_queue_t`. A kernel takes its value
    /// for the register's address and stores there, so it is not the one that safe code is lent.
    published_doorbell: SignalRef,
    hardware: Mutex<Hardware>,
}

impl HasDoorbells for GpuQueue {
    fn doorbell_signals(&self) -> impl Iterator<Item = &Signal> {
        [&self.published_doorbell, self.entry.queue().doorbell()].into_iter()
    }
}

impl Gpus {
    /// A record for a ring with this many packet ids.
    pub fn pending_signals(&self, ring_size: usize) -> Result<Pending> {
        let entries = Pending::entries_for(ring_size);
        let mut storage = Storage::new(self.config.memory, Size::array::<PendingEntry>(entries))?;
        Ok(Pending::new(self.next_ring_number.fetch_add(1, Relaxed), storage.zeroed(entries)?))
    }

    /// Calls `visit` for every GPU queue, and keeps its entry meanwhile.
    pub fn for_each_queue(&self, mut visit: impl FnMut(&GpuQueue)) {
        // Pairs with the fence after a queue is created, where a fault is looked for.
        fence(SeqCst);
        for entry in self.gpu_queues.slots().filter_map(|index| self.queues.get(index)) {
            _ = self.gpu_queues.get(&entry).map(&mut visit);
        }
    }
}

impl Part<Device> {
    /// Creates a hardware queue, with one handle.
    pub fn create_queue(&self, options: &QueueOptions) -> Result<QueueRef> {
        let gpus = self.gpus();
        let slots = gpus.queues.check_size(options.size, *RING_SIZES.start())?;
        if !RING_SIZES.contains(&options.size) {
            return Err(Error::InvalidSize);
        }
        if options.features != QueueFeatures::KERNEL_DISPATCH
            || options.dispatch_hook.is_some()
            || (options.queue_type == QueueType::Cooperative && self.info.node.global_barriers == 0)
        {
            return Err(Error::Unsupported);
        }
        self.prepare()?;
        self.code_page()?;

        let ring = Allocation::new(self.info.space, slots * size_of::<Slot>(), Flags::CONTROL)?;
        let blueprint = Blueprint {
            backend: gpus,
            options,
            ring: NonNull::new(ring.as_ptr()).ok_or(Error::OutOfMemory)?,
            memory: None,
            doorbell: None,
            wrapped: None,
        };
        let mut ring = Some(ring);
        let mut connect =
            |entry: &Entry| self.connect(entry, ring.take().ok_or(Error::InvalidQueue)?, options);
        // SAFETY: the ring is large enough, and `connect` keeps it for as long as the queue lives.
        let queue = unsafe { gpus.queues.create(blueprint, &mut connect) }?;
        // A fault that was met before this queue could be found. Pairs with `for_each_queue`.
        fence(SeqCst);
        self.health().map(|()| queue)
    }

    /// Puts a new entry's queue on the GPU.
    fn connect(&self, entry: &Entry, ring: Allocation, options: &QueueOptions) -> Result<()> {
        let (gpus, record) = (self.gpus(), entry.queue().abi().cast_mut());
        let pending = gpus.pending_signals(options.size as usize)?;
        // SAFETY: the queue is new, and its record is alone in one of the device records' pages.
        let hardware = unsafe { Hardware::new(self, record, ring, &gpus.interrupts.attention) }?;
        let driver_queue = hardware.driver_queue()?;
        let published_doorbell = gpus.signals.create_private(driver_queue.doorbell as i64)?;
        published_doorbell.reserve_for_queue(record);
        // Relaxed: publishing the entry publishes these.
        abi_of(&published_doorbell).kind.store(AmdSignal::DOORBELL, Relaxed);
        hardware.record().hsa.doorbell_signal.store(published_doorbell.handle().0, Relaxed);
        // SAFETY: the queue goes into the GPUs' map, which the three parts outlive. Releasing the
        // entry drops it.
        let (signals, link, device, uncounted) =
            unsafe { (gpus.signals.link(), gpus.link(), self.link(), Uncounted::new(entry)) };
        let queue = GpuQueue {
            register: driver_queue.doorbell(),
            entry: uncounted,
            signals,
            pending,
            next: AtomicU64::new(0),
            overtaken: AtomicU64::new(0),
            inherits_failures: options.inherit_failures,
            is_shared: AtomicBool::new(false),
            is_blit: AtomicBool::new(false),
            gpus: link,
            device,
            published_doorbell,
            hardware: Mutex::new(hardware),
        };
        self.queue_count.fetch_add(1, Relaxed);
        gpus.gpu_queues.insert(entry, queue)
    }
}

impl Drop for GpuQueue {
    fn drop(&mut self) {
        self.device.queue_count.fetch_sub(1, Relaxed);
        abi_of(&self.published_doorbell).kind.store(AmdSignal::USER, Relaxed);
    }
}

impl GpuQueue {
    /// The queue on the hardware, unless it has stopped.
    pub fn hardware(&self) -> Result<MutexGuard<'_, Hardware>> {
        let hardware = self.hardware.lock(PLATFORM);
        self.entry.queue().fault().map_or(Ok(hardware), Err)
    }

    /// Answers the firmware's requests, and may `search` the ring for a barrier that cannot be met.
    /// Faults the queue if it cannot go on. Returns whether to look again soon.
    pub fn serve(&self, search: bool) -> bool {
        let Ok(mut hardware) = self.hardware() else { return false };
        let served = self.device.health().and_then(|()| {
            let lacks_scratch = hardware.serve(&self.device, self.entry.queue().ring())?;
            Ok(lacks_scratch | (search && self.inherits_failures && self.search(&mut hardware)?))
        });
        drop(hardware);
        served.unwrap_or_else(|cause| {
            let may_have_started = matches!(
                cause,
                Error::KernelTrap
                    | Error::IllegalInstruction
                    | Error::ApertureViolation
                    | Error::MemoryFault
            );
            let (packet, kernel) = self.current_packet(may_have_started).unzip();
            let name = kernel.and_then(|kernel| self.gpus.kernel_name(kernel));
            let name = name.as_ref().map(|name| name as &dyn Display);
            self.entry.queue().report_fault(cause, packet, name);
            self.raise(cause);
            false
        })
    }

    /// Fails once the queue is stuck at a barrier. Until then, returns whether it will be.
    fn search(&self, hardware: &mut Hardware) -> Result<bool> {
        let (now, since) = (os::now(), hardware.draining_since.take());
        match barrier::outlook(self) {
            Outlook::Clear => Ok(false),
            Outlook::Ahead => Ok(true),
            Outlook::Draining if since.is_none_or(|since| now - since < DRAIN_NS) => {
                hardware.draining_since = since.or(Some(now));
                Ok(true)
            }
            Outlook::Draining | Outlook::Stuck => Err(Error::DependencyFailed),
        }
    }

    /// The packet to name in a fault's report, and its kernel if it has one: the oldest that is
    /// known to be running if the culprit `may_have_started`, or else the one that the GPU is at.
    pub fn current_packet(&self, may_have_started: bool) -> Option<(u64, KernelObject)> {
        let ring = self.entry.queue().ring();
        let (next, limit) = (ring.read_index(), ring.write_index());
        let running = self.pending.running(next, limit, &self.signals).map(|(id, _)| id);
        let id = running.filter(|_| may_have_started).min().or((next < limit).then_some(next))?;
        let is_in_ring = limit - id <= ring.size().into();
        let kernel = is_in_ring.then(|| self.hardware.lock(PLATFORM).kernel_at(id));
        Some((id, kernel.unwrap_or(KernelObject(0))))
    }

    /// The GPU stops first, because a failed signal says that its packet's memory is free.
    fn raise(&self, cause: Error) {
        let Ok(mut hardware) = self.hardware() else { return };
        hardware.halt(&self.device, self.entry.queue().ring(), cause);
        self.entry.queue().raise(cause);
        drop(hardware);
        // Pairs with the fence in `ring`.
        self.signals.hub().platform().fence_all_threads();
        self.give_up(cause);
        if self.is_shared.load(Relaxed) && cause != Error::ShutDown {
            let slots = self.gpus.virtual_queues.map.slots();
            slots.for_each(|index| self.gpus.wake_virtual_queue(index));
        }
    }

    /// Halts the queue, and then abandons the completion signal of each packet that has not ended.
    #[cold]
    pub fn give_up(&self, cause: Error) {
        let (queue, mut hardware) = (self.entry.queue(), self.hardware.lock(PLATFORM));
        let stopped_at = hardware.halt(&self.device, queue.ring(), cause);
        let is_blit = self.is_blit.load(Relaxed);
        let work = if is_blit { PendingWork::Transfers } else { PendingWork::Packets };
        self.pending.abandon((stopped_at, queue.ring().write_index()), work, cause, &self.signals);
        let discard = |packet: &Packet| {
            if !is_blit {
                queue.discard(packet, cause, &self.signals);
            }
        };
        // SAFETY: the GPU has stopped, and the lock makes this the only consumer.
        unsafe { queue.ring().abandon(discard) };
    }
}

impl Backend for Part<Gpus> {
    fn raise(&self, entry: &Entry, cause: Error) {
        _ = self.gpu_queues.get(entry).map(|queue| queue.raise(cause));
    }

    fn stop(&self, entry: &Entry, cause: Error) {
        // Whoever raised the fault may not have finished giving up.
        let cause = entry.queue().fault().unwrap_or(cause);
        _ = self.gpu_queues.get(entry).map(|queue| queue.give_up(cause));
    }

    fn release(&self, entry: &Entry) {
        self.gpu_queues.remove(entry.index);
    }

    fn is_on_device(&self) -> bool {
        true
    }

    fn is_shared(&self, entry: &Entry) -> bool {
        self.gpu_queues.get(entry).is_ok_and(|queue| queue.hardware.lock(PLATFORM).is_cooperative())
    }

    fn has_agent(&self) -> bool {
        true
    }

    fn host_time(&self, entry: &Entry, ticks: Range<u64>) -> Result<Range<u64>> {
        self.gpu_queues.get(entry)?.device.host_time(ticks)
    }

    /// The firmware reads the queue's properties when it first runs it, and when it is mapped again.
    fn start_profiling(&self, entry: &Entry) {
        if entry.queue().ring().write_index() != 0
            && let Ok(hardware) = self.gpu_queues.get(entry).and_then(GpuQueue::hardware)
            && let Err(cause) = hardware.remap()
        {
            log!(Error, "queue {} cannot start profiling: {cause}", entry.queue().id());
            drop(hardware);
            self.raise(entry, cause);
        }
    }

    fn set_priority(&self, entry: &Entry, priority: Priority) -> Result<()> {
        self.gpu_queues.get(entry)?.hardware()?.set_priority(priority)
    }

    fn set_cu_mask(&self, entry: &Entry, mask: &[u32]) -> Result<()> {
        let queue = self.gpu_queues.get(entry)?;
        queue.hardware()?.set_cu_mask(&queue.device, mask)
    }

    fn cu_mask(&self, entry: &Entry, mask: &mut [u32]) -> Result<()> {
        let current = self.gpu_queues.get(entry)?.hardware()?.cu_mask;
        let words = current.words().iter().copied().chain(core::iter::repeat(0));
        mask.iter_mut().zip(words).for_each(|(place, word)| *place = word);
        Ok(())
    }

    fn info(&self, entry: &Entry) -> Result<QueueInfo> {
        let queue = self.gpu_queues.get(entry)?;
        let hardware = queue.hardware()?;
        Ok(QueueInfo {
            priority: hardware.priority,
            compute_units: queue.device.info.node.compute_units,
            doorbell_id: hardware.driver_queue()?.doorbell,
        })
    }
}
