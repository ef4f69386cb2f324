//! Queues that share a few of a GPU's hardware queues, each of which pins up to 177 MiB.
//!
//! A virtual queue is a ring in host memory. Whoever rings it forwards its packets to its hardware
//! queue. A barrier is held back on the host until it is met, so nothing on a shared hardware queue
//! waits for a signal, and one queue's wait holds up no other. The interrupt thread then forwards
//! the rest.

use super::barrier;
use super::device::Device;
use super::gpus::Gpus;
use super::queue::DRAIN_NS;
use super::queue_map::{HasDoorbells, QueueMap};
use crate::abi::{Barrier, FenceScope, SignalHandle};
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::host::BitSet;
use crate::runtime::memory::Mapping;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::{Link, Part, Uncounted};
use crate::runtime::queue::{Backend, Blueprint, Entry, QueueRef};
use crate::runtime::services::ServiceKind;
use crate::runtime::signal::SignalRef;
use crate::runtime::storage::{Array, Size, Storage};
use crate::runtime::{QueueInfo, QueueOptions};
use crate::sync::Mutex;
use crate::{Consumer, Doorbell, Error, Order, Parker, Result, Signal, Signals, Slot, Wait};
use core::ops::Range;

/// How many hardware queues a GPU's virtual queues share.
const SHARED_QUEUES: usize = 4;
const SHARED_RING_SLOTS: u32 = 4096;

/// A GPU's shared hardware queues, each named by its slot and id without being kept.
#[derive(Default)]
pub(super) struct SharedQueues {
    queues: [Option<(u32, u64)>; SHARED_QUEUES],
    turn: usize,
}

impl SharedQueues {
    /// The next one in turn, which is created if it has gone or faulted.
    fn next(&mut self, device: &Part<Device>) -> Result<QueueRef> {
        self.turn = (self.turn + 1) % SHARED_QUEUES;
        let (gpus, place) = (device.gpus(), &mut self.queues[self.turn]);
        let find = |(index, id)| {
            gpus.queues.get(index).filter(|it| it.queue().id() == id && it.fault().is_none())
        };
        if let Some(queue) = place.and_then(find) {
            return Ok(queue);
        }
        let size = SHARED_RING_SLOTS.min(gpus.config.max_queue_size);
        let queue = device.create_queue(&QueueOptions::with_size(size))?;
        gpus.gpu_queues.get(&queue)?.is_shared.store(true, Relaxed);
        *place = Some((queue.index, queue.queue().id()));
        Ok(queue)
    }
}

pub(super) struct VirtualQueues {
    pub map: QueueMap<VirtualQueue>,
    /// The queues that the interrupt thread is to forward, as a [`BitSet`].
    requested: Array<AtomicU32>,
}

pub(super) struct VirtualQueue {
    entry: Uncounted<Entry>,
    device: Link<Device>,
    /// Its first hardware queue, which describes the GPU to its stream even after a fault.
    #[cfg_attr(not(feature = "stream"), allow(dead_code, reason = "it is only kept"))]
    pub first: QueueRef,
    /// The completion signal of a barrier behind all that has been forwarded.
    fence: SignalRef,
    forwarder: Mutex<Forwarder>,
}

impl HasDoorbells for VirtualQueue {
    fn doorbell_signals(&self) -> impl Iterator<Item = &Signal> {
        [self.entry.queue().doorbell()].into_iter()
    }
}

struct Forwarder {
    /// It borrows the entry's ring, with the lifetime erased, and is lent to nobody.
    consumer: Consumer<'static>,
    hardware: QueueRef,
    latest: Latest,
}

/// What was forwarded last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Latest {
    Nothing,
    Fence,
    /// A packet whose signal, if it has one here, completes after all the packets before it.
    Packet(SignalHandle),
}

impl VirtualQueues {
    pub fn size(slots: u32) -> Size {
        QueueMap::<VirtualQueue>::size(slots) + Size::array::<AtomicU32>(BitSet::words_for(slots))
    }

    pub fn new(storage: &mut Storage, slots: u32) -> Result<Self> {
        Ok(Self {
            map: QueueMap::new(storage, slots)?,
            requested: storage.zeroed(BitSet::words_for(slots))?,
        })
    }

    /// Asks for the queue in slot `index` to be forwarded. Returns whether that is news.
    pub fn request(&self, index: u32) -> bool {
        BitSet(&self.requested).insert(index)
    }

    pub fn has_requests(&self) -> bool {
        !BitSet(&self.requested).is_empty()
    }

    /// For the interrupt thread. Returns whether any packet was forwarded.
    pub fn serve(&self, gpus: &Gpus) -> bool {
        let requested = BitSet(&self.requested);
        let entries = requested.iter().filter(|&index| requested.remove(index));
        let entries = entries.filter_map(|index| gpus.queues.get(index));
        entries.fold(false, |worked, entry| {
            self.map.get(&entry).is_ok_and(|queue| queue.forward(&|index| _ = self.request(index)))
                | worked
        })
    }
}

impl Part<Device> {
    /// Creates a virtual queue, with one handle.
    pub fn create_virtual_queue(&self, options: &QueueOptions) -> Result<QueueRef> {
        let gpus = self.gpus();
        let slots = gpus.queues.check_size(options.size, 1)?;
        let memory = Mapping::new(gpus.config.memory, slots * size_of::<Slot>())?;
        let hardware = self.shared_queues.lock(PLATFORM).next(self)?;
        let (backend, ring, memory) = (&gpus.virtual_queues, memory.base().cast(), Some(memory));
        let blueprint = Blueprint { backend, options, ring, memory, doorbell: None, wrapped: None };
        let mut connect = |listed: &Entry| {
            // SAFETY: the ring is new. The queue goes into the GPUs' map, which the device outlives,
            // and releasing the entry drops it.
            let (consumer, entry, device) =
                unsafe { (listed.consumer(), Uncounted::new(listed), self.link()) };
            let (first, hardware) = (hardware.clone(), hardware.clone());
            let forwarder = Mutex::new(Forwarder { consumer, hardware, latest: Latest::Nothing });
            let fence = gpus.signals.create_internal(0)?;
            backend.map.insert(listed, VirtualQueue { entry, device, first, fence, forwarder })
        };
        // SAFETY: the ring is the blueprint's own mapping.
        unsafe { gpus.queues.create(blueprint, &mut connect) }
    }
}

impl Doorbell for VirtualQueue {
    fn ring(&self, _index: u64) {
        self.forward(&|index| self.device.gpus().wake_virtual_queue(index));
    }
}

impl VirtualQueue {
    fn hardware(&self) -> QueueRef {
        self.forwarder.lock(PLATFORM).hardware.clone()
    }

    /// Forwards packets up to the first barrier that is not met. Returns whether there were any.
    /// `retry` has the interrupt thread look again.
    fn forward(&self, retry: &dyn Fn(u32)) -> bool {
        let (queue, forwarder) = (self.entry.queue(), &mut *self.forwarder.lock(PLATFORM));
        let first = forwarder.consumer.next_id();
        match queue.fault().map_or_else(|| self.forward_some(forwarder), Err) {
            Ok(()) => {}
            // Nothing wakes the host when a GPU makes room, or when a polled signal changes.
            Err(Error::WouldBlock) => retry(self.entry.index),
            Err(cause) => {
                queue.report_fault(cause, Some(forwarder.consumer.next_id()), None);
                queue.raise(cause);
                if self.is_drained(forwarder) == Ok(true) {
                    self.discard_rest(forwarder);
                }
            }
        }
        queue.wake_producers();
        forwarder.consumer.next_id() != first
    }

    fn forward_some(&self, forwarder: &mut Forwarder) -> Result<()> {
        self.leave_faulted_hardware(forwarder)?;
        if self.entry.queue().is_profiling() && !forwarder.hardware.queue().is_profiling() {
            forwarder.hardware.queue().set_profiling(true);
            forwarder.hardware.backend.start_profiling(&forwarder.hardware);
        }
        let (signals, mut is_watching) = (&self.device.gpus().signals, false);
        while let Some(mut packet) = forwarder.consumer.peek() {
            let (is_ordered, signal) = (packet.header().barrier(), packet.completion_signal());
            let awaited = match barrier::is_met(&packet, signals) {
                None => None,
                Some(Ok(true)) => {
                    let passed = Barrier::and([]).fences(FenceScope::System, FenceScope::System);
                    let passed = if is_ordered { passed.ordered() } else { passed };
                    packet = passed.completion(signal).into();
                    None
                }
                Some(Ok(false)) => Some(barrier::dependencies(&packet)),
                // The kernels before the barrier end first.
                Some(Err(cause)) if self.is_drained(forwarder)? => return Err(cause),
                Some(Err(_)) => Some(heapless::Vec::from_array([self.fence.handle()])),
            };
            match awaited {
                None => {
                    // SAFETY: whoever submitted the packet keeps what it names until it has ended.
                    unsafe { forwarder.hardware.queue().try_submit(&[packet]) }?;
                    forwarder.consumer.pop();
                    forwarder.latest =
                        Latest::Packet(if is_ordered { signal } else { SignalHandle::NONE });
                    is_watching = false;
                }
                Some(_) if is_watching => break,
                Some(awaited) => {
                    let awaited = awaited.iter().filter_map(|&handle| signals.find(handle));
                    is_watching = self.entry.watch(ServiceKind::Gpus, awaited);
                    is_watching.then_some(()).ok_or(Error::WouldBlock)?;
                    // Pairs with a writer's fence: it sees the watch, or the next test its value.
                    signals.hub().platform().fence_all_threads();
                }
            }
        }
        Ok(())
    }

    /// Moves to another hardware queue if this one has faulted, unless that has lost work of ours.
    fn leave_faulted_hardware(&self, forwarder: &mut Forwarder) -> Result<()> {
        let Some(cause) = forwarder.hardware.fault() else { return Ok(()) };
        // After this each signal that the hardware queue still owed has been abandoned.
        forwarder.hardware.close(cause);
        let has_ended = |signal: SignalHandle| {
            self.device.gpus().signals.find(signal).is_some_and(|it| !it.has_abandoned_work())
        };
        let is_whole = match forwarder.latest {
            Latest::Nothing => true,
            Latest::Fence => has_ended(self.fence.handle()),
            Latest::Packet(signal) => has_ended(signal),
        };
        if !is_whole || self.device.health().is_err() {
            // The hardware queue, or the GPU, has reported the fault.
            self.entry.queue().take_fault_report();
            return Err(cause);
        }
        forwarder.hardware = self.device.shared_queues.lock(PLATFORM).next(&self.device)?;
        forwarder.latest = Latest::Nothing;
        Ok(())
    }

    /// Whether nothing that has been forwarded can still run. If that is not known, the fence will
    /// tell, unless there is no room for it yet.
    fn is_drained(&self, forwarder: &mut Forwarder) -> Result<bool> {
        if forwarder.hardware.fault().is_some() {
            return Ok(true);
        }
        if let Latest::Packet(_) = forwarder.latest {
            let fence = Barrier::and([]).ordered().completion(self.fence.handle());
            self.fence.fetch_add(1, Order::Relaxed);
            // SAFETY: the queue keeps the signal until it is drained.
            let submitted = unsafe { forwarder.hardware.queue().try_submit(&[fence.into()]) };
            submitted.inspect_err(|_| _ = self.fence.fetch_sub(1, Order::Relaxed))?;
            forwarder.latest = Latest::Fence;
        }
        Ok(forwarder.latest == Latest::Nothing || self.fence.load(Order::Acquire) == 0)
    }

    fn is_quiet(&self) -> bool {
        self.is_drained(&mut self.forwarder.lock(PLATFORM)) == Ok(true)
    }

    /// Waits for the packets that have been forwarded, and discards the others. A kernel that does
    /// not end in time is stopped, with its whole hardware queue.
    fn stop(&self) {
        let hub = self.device.gpus().signals.hub();
        let deadline = Wait::nanoseconds(DRAIN_NS).fixed(hub.platform());
        if Parker::new().park_until(hub, deadline, Some(20_000), || self.is_quiet()).is_err() {
            self.hardware().close(Error::Closed);
        }
        self.discard_rest(&mut self.forwarder.lock(PLATFORM));
    }

    fn discard_rest(&self, forwarder: &mut Forwarder) {
        let queue = self.entry.queue();
        let Some(cause) = queue.fault() else { return };
        while let Some(packet) = forwarder.consumer.pop() {
            queue.discard(&packet, cause, &self.device.gpus().signals);
        }
    }
}

impl Backend for VirtualQueues {
    fn stop(&self, entry: &Entry, _cause: Error) {
        _ = self.map.get(entry).map(VirtualQueue::stop);
    }

    fn is_quiet(&self, entry: &Entry) -> bool {
        self.map.get(entry).map_or(true, VirtualQueue::is_quiet)
    }

    fn start_service(&self, entry: &Entry) {
        // Without a thread the queue is freed with the runtime.
        _ = entry.table.start_service();
    }

    fn release(&self, entry: &Entry) {
        self.map.remove(entry.index);
    }

    fn has_agent(&self) -> bool {
        true
    }

    fn host_time(&self, entry: &Entry, ticks: Range<u64>) -> Result<Range<u64>> {
        self.map.get(entry)?.device.host_time(ticks)
    }

    fn cu_mask(&self, entry: &Entry, mask: &mut [u32]) -> Result<()> {
        let hardware = self.map.get(entry)?.hardware();
        hardware.backend.cu_mask(&hardware, mask)
    }

    fn info(&self, entry: &Entry) -> Result<QueueInfo> {
        let hardware = self.map.get(entry)?.hardware();
        hardware.backend.info(&hardware)
    }
}
