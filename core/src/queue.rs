//! A queue: a ring, its `amd_queue_t`, a doorbell signal and a fault. Alone, this is a soft queue.
#![allow(unsafe_code)]

use crate::abi::{AmdQueue, Packet, QueueFeatures, QueueProperties, QueueType};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*, compiler_fence};
use crate::ring::{Consumer, Producer, Reservation, Ring, RingStorage, Slot};
use crate::signal::{Awaited, POLL_NS, Parker};
use crate::{Doorbell, Error, Order, Result, Signal, Signals, Wait};
use core::fmt;

/// How long a producer leaves a consumer that wakes it alone, before it looks for itself.
const LONG_POLL_NS: u64 = 10_000_000;

/// The consumer has not called `wake_producers`. Devices and C never do.
const SILENT: u32 = 0;
const WAKES: u32 = 1;
/// It does, and the hub is asymmetric.
const WAKES_WITHOUT_FENCE: u32 = 2;
/// Joins either of those while [`Queue::watch_room`] is unanswered.
#[cfg(feature = "async")]
const ROOM_WATCHED: u32 = 4;

/// Bits that keep a fault from being logged. Relaxed: they guard no data.
#[cfg(feature = "log")]
const HANDLED: u32 = 1;
#[cfg(feature = "log")]
const REPORTED: u32 = 2;

/// What a [`Queue`] is made of, besides memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueueSetup<'a> {
    /// Gets the id of the last packet of each submission.
    pub doorbell: &'a Signal,
    /// Starts at 0, and gets the fault's [code](Error::code). Wait on it, or give it a handler.
    pub status: &'a Signal,
    /// Multi-producer by default.
    pub queue_type: QueueType,
    /// Kernel dispatch by default.
    pub features: QueueFeatures,
    /// By default the next soft-queue id, counted from 0x8000_0000.
    pub id: Option<u64>,
}

impl<'a> QueueSetup<'a> {
    /// The defaults, with the two signals that every queue needs.
    pub const fn new(doorbell: &'a Signal, status: &'a Signal) -> Self {
        Self {
            doorbell,
            status,
            queue_type: QueueType::Multi,
            features: QueueFeatures::KERNEL_DISPATCH,
            id: None,
        }
    }
}

/// An HSA queue that any number of threads may submit to, whatever its type says.
///
/// A queue can fault, once and for good. It then refuses submissions, and its consumer fails the
/// completion signal of each packet that will not run.
pub struct Queue<'a> {
    abi: &'a AmdQueue,
    /// A copy, because the one in `abi` shares its cache line with the write index.
    id: u64,
    producer: Producer<'a, &'a Signal>,
    status: &'a Signal,
    fault: AtomicU32,
    #[cfg(feature = "log")]
    reporting: AtomicU32,
    not_run: AtomicU64,
    room: Parker,
    /// The read index at which a sleeping producer wants to be woken.
    wake_at: AtomicU64,
    /// What is known of the consumer's habits.
    consumer: AtomicU32,
}

impl<'a> Queue<'a> {
    /// Ring addresses are multiples of this.
    pub const RING_ALIGNMENT: usize = 256;
    /// Soft-queue ids start here, clear of the ids of agents' queues.
    pub const FIRST_SOFT_ID: u64 = 0x8000_0000;

    /// An empty queue in `storage`, and its consumer.
    ///
    /// # Errors
    /// [`Error::AlreadyClaimed`] if the storage has been used.
    pub fn new<const N: usize>(
        storage: &'a RingStorage<N>,
        setup: QueueSetup<'a>,
    ) -> Result<(Self, Consumer<'a>)> {
        let (abi, slots) = storage.claim_parts()?;
        // SAFETY: the storage was claimed just now, so nothing else uses it.
        unsafe {
            let queue = Self::in_memory(abi, slots, setup)?;
            let consumer = Consumer::new(queue.ring());
            Ok((queue, consumer))
        }
    }

    /// An empty queue in the caller's memory. Fills in `abi` and marks every slot empty.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless `slots` is aligned to [`Queue::RING_ALIGNMENT`], and
    /// [`Error::InvalidSize`] unless its length is a power of two.
    ///
    /// # Safety
    /// `abi` is zeroed, and from now on whatever else uses it or `slots` follows the AQL protocol.
    pub unsafe fn in_memory(
        abi: &'a AmdQueue,
        slots: &'a [Slot],
        setup: QueueSetup<'a>,
    ) -> Result<Self> {
        if !slots.as_ptr().addr().is_multiple_of(Self::RING_ALIGNMENT) {
            return Err(Error::InvalidArgument);
        }
        // SAFETY: all that use the slots and indices follow the protocol, and none does yet.
        let ring = unsafe {
            Ring::new(slots, &abi.write_index, &abi.read_index).inspect(|ring| ring.reset())
        }?;
        // SAFETY: the caller's users of `abi` and the slots follow the protocol.
        Ok(unsafe { Self::attach(abi, ring, setup) })
    }

    /// A queue over a ring that may be in use. Fills in `abi`, and touches no slot and no index.
    ///
    /// # Safety
    /// Whatever else uses `abi` or the ring follows the AQL protocol.
    pub unsafe fn attach(abi: &'a AmdQueue, ring: Ring<'a>, setup: QueueSetup<'a>) -> Self {
        static NEXT_SOFT_ID: core::sync::atomic::AtomicU32 = core::sync::atomic::AtomicU32::new(0);

        let id = setup
            .id
            .unwrap_or_else(|| Self::FIRST_SOFT_ID + u64::from(NEXT_SOFT_ID.fetch_add(1, Relaxed)));
        abi.hsa.queue_type.store(setup.queue_type as u32, Relaxed);
        abi.hsa.features.store(setup.features.bits(), Relaxed);
        abi.hsa.base_address.store(ring.base().expose_provenance() as u64, Relaxed);
        abi.hsa.doorbell_signal.store(setup.doorbell.handle().0, Relaxed);
        abi.hsa.size.store(ring.size(), Relaxed);
        abi.hsa.id.store(id, Relaxed);
        abi.set_fixed_fields();
        Self {
            abi,
            id,
            producer: Producer::new(ring, setup.doorbell),
            status: setup.status,
            fault: AtomicU32::new(0),
            #[cfg(feature = "log")]
            reporting: AtomicU32::new(0),
            not_run: AtomicU64::new(0),
            room: Parker::new(),
            wake_at: AtomicU64::new(0),
            consumer: AtomicU32::new(SILENT),
        }
    }

    /// The `amd_queue_t`, which begins with the `hsa_queue_t`. It is a pointer because a wrong
    /// store to an index corrupts the ring.
    pub fn abi(&self) -> *const AmdQueue {
        self.abi
    }

    /// The queue's id.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The ring.
    #[inline]
    pub fn ring(&self) -> Ring<'a> {
        self.producer.ring()
    }

    /// The doorbell signal.
    #[inline]
    pub fn doorbell(&self) -> &'a Signal {
        self.producer.doorbell()
    }

    /// The signal that turns nonzero when the queue faults.
    pub fn status(&self) -> &'a Signal {
        self.status
    }

    /// Whether completion signals get timestamps.
    #[inline]
    pub fn is_profiling(&self) -> bool {
        self.abi.properties.load(Relaxed) & QueueProperties::PROFILING.bits() != 0
    }

    /// Turns timestamps on or off for packets that have not started.
    pub fn set_profiling(&self, on: bool) {
        let bit = QueueProperties::PROFILING.bits();
        match on {
            true => self.abi.properties.fetch_or(bit, Relaxed),
            false => self.abi.properties.fetch_and(!bit, Relaxed),
        };
    }

    /// Reserves `count` slots without waiting.
    ///
    /// # Errors
    /// As for [`Producer::try_reserve`], or the queue's fault.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn try_reserve(&self, count: usize) -> Result<Reservation<'_, &'a Signal>> {
        match self.fault() {
            None => self.producer.try_reserve(count),
            Some(cause) => Err(cause),
        }
    }

    /// Reserves `count` slots, waiting for room.
    ///
    /// # Errors
    /// [`Error::Timeout`] if `wait` ends first, [`Error::InvalidSize`] if `count` is 0 or more than
    /// the ring holds, or the queue's fault. In a runtime, [`Error::WouldDeadlock`] if only the
    /// caller's return could make room.
    #[inline]
    pub fn reserve(
        &self,
        count: usize,
        wait: impl Into<Wait>,
    ) -> Result<Reservation<'_, &'a Signal>> {
        self.with_room(count, wait.into(), || self.try_reserve(count))
    }

    /// Publishes all of `packets` behind one doorbell, or none. Returns the first one's id.
    ///
    /// # Errors
    /// As for [`Queue::try_reserve`].
    ///
    /// # Safety
    /// As for [`Reservation::publish`].
    #[inline]
    pub unsafe fn try_submit(&self, packets: &[Packet]) -> Result<u64> {
        // SAFETY: the caller vouches for the packets.
        self.fault().map_or_else(|| unsafe { self.producer.try_submit(packets) }, Err)
    }

    /// As [`Queue::try_submit`], waiting for room.
    ///
    /// # Errors
    /// As for [`Queue::reserve`].
    ///
    /// # Safety
    /// As for [`Reservation::publish`].
    #[inline]
    pub unsafe fn submit(&self, packets: &[Packet], wait: impl Into<Wait>) -> Result<u64> {
        // SAFETY: the caller vouches for the packets.
        self.with_room(packets.len(), wait.into(), || unsafe { self.try_submit(packets) })
    }

    /// [`Queue::reserve`] as a future. If it is dropped first, nothing is reserved.
    ///
    /// A consumer that never calls [`Queue::wake_producers`], such as a device, cannot wake the
    /// task, which then only yields between tries.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] if `count` is 0 or more than the ring holds, or the queue's fault.
    #[cfg(feature = "async")]
    pub async fn reserve_async(&self, count: usize) -> Result<Reservation<'_, &'a Signal>> {
        self.when_room(|| self.try_reserve(count)).await
    }

    /// [`Queue::submit`] as a future, woken as [`Queue::reserve_async`] is. If it is dropped first,
    /// nothing is submitted.
    ///
    /// # Errors
    /// As for [`Queue::reserve_async`].
    ///
    /// # Safety
    /// As for [`Reservation::publish`].
    #[cfg(feature = "async")]
    pub async unsafe fn submit_async(&self, packets: &[Packet]) -> Result<u64> {
        // SAFETY: the caller vouches for the packets.
        self.when_room(|| unsafe { self.try_submit(packets) }).await
    }

    /// Repeats `attempt` while it ends with [`Error::WouldBlock`], each time that a slot is freed.
    ///
    /// # Errors
    /// Any other error of `attempt`.
    #[cfg(feature = "async")]
    pub async fn when_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let test = || match attempt() {
            Err(Error::WouldBlock) => None,
            outcome => Some(outcome),
        };
        // A fault writes the status signal, and a freed slot notifies it.
        crate::signal::when_armed([self.status], || self.watch_room(), test).await
    }

    /// Repeats `attempt`, which needs `count` slots, while it ends with [`Error::WouldBlock`], and
    /// waits for room in between. It serves a [`Producer`] with a doorbell of its own.
    ///
    /// # Errors
    /// Any other error of `attempt`, or whatever ends the wait, as for [`Queue::reserve`].
    #[inline(always)]
    pub fn with_room<T>(
        &self,
        count: usize,
        mut wait: Wait,
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt() {
                Err(Error::WouldBlock) => {
                    // A copy, so that `wait` stays in registers while there is room.
                    let mut fixed = wait;
                    self.wait_for_room(count as u32, &mut fixed)?;
                    wait = fixed;
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits until `count` slots were free, or a fault. Fixes the end of `wait`.
    #[cold]
    fn wait_for_room(&self, count: u32, wait: &mut Wait) -> Result<()> {
        let (ring, hub) = (self.ring(), self.status.hub());
        *wait = wait.fixed(hub.platform);
        let poll = if self.consumer.load(Relaxed) != SILENT { LONG_POLL_NS } else { POLL_NS };
        let target = ring.write_index().wrapping_sub(u64::from(ring.size() - count));
        self.wake_at.store(target, Relaxed);
        let ready = || {
            self.doorbell().nudge();
            ring.read_index().wrapping_sub(target) as i64 >= 0 || self.has_faulted()
        };
        self.room.park_for(Awaited::Room(self.doorbell().handle()), hub, *wait, Some(poll), ready)
    }

    /// For the consumer to call after freeing slots. Without it, producers poll for room.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn wake_producers(&self) {
        // Keeps the loads below after the consumer's store of the read index.
        compiler_fence(SeqCst);
        if self.room.is_armed() | (self.consumer.load(Relaxed) != WAKES_WITHOUT_FENCE) {
            self.wake_producers_slowly();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake_producers_slowly(&self) {
        let hub = self.status.hub();
        if self.consumer.load(Relaxed) == SILENT {
            self.consumer
                .store(if hub.is_asymmetric() { WAKES_WITHOUT_FENCE } else { WAKES }, Relaxed);
        }
        hub.writer_fence();
        #[cfg(feature = "async")]
        if self.consumer.load(Relaxed) & ROOM_WATCHED != 0 {
            // Acquire: pairs with `watch_room`.
            self.consumer.fetch_and(!ROOM_WATCHED, Acquire);
            self.status.notify();
        }
        if self.room.is_armed()
            && self.ring().read_index().wrapping_sub(self.wake_at.load(Relaxed)) as i64 >= 0
        {
            self.room.unpark(hub);
        }
    }

    /// Has the status signal notified once, when the consumer next frees a slot. The caller must
    /// then call `fence_all_threads` and look again. Returns false if the consumer wakes nobody.
    #[cfg(feature = "async")]
    pub(crate) fn watch_room(&self) -> bool {
        let wakes = self.consumer.load(Relaxed) != SILENT;
        if wakes {
            // Release: the notification finds whatever the caller has set to watch the signal.
            self.consumer.fetch_or(ROOM_WATCHED, Release);
        }
        wakes
    }

    /// Whether [`Queue::fault`] has a cause to give.
    #[inline]
    pub fn has_faulted(&self) -> bool {
        self.fault.load(Relaxed) != 0
    }

    /// Why the queue has stopped, if it has.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn fault(&self) -> Option<Error> {
        // Relaxed: the cause is all that the word carries.
        match self.fault.load(Relaxed) {
            0 => None,
            code => {
                crate::atomic::cold_path();
                Error::from_code(code as u8)
            }
        }
    }

    /// Faults the queue, unless it has faulted already, and tells everyone who waits on it.
    /// `WouldBlock`, `Timeout`, `WouldDeadlock` and `Cancelled` would say that the queue goes on, so
    /// they become [`Error::KernelTrap`].
    #[cold]
    pub fn raise(&self, cause: Error) {
        let first = self.record_fault(cause);
        self.status.store(i64::from(first.code()), Order::Release);
        self.room.unpark(self.status.hub());
        self.doorbell().notify();
    }

    /// Logs why the queue is about to fault, with the packet's id and the kernel's name if they
    /// are known. Only the first call for a queue logs, and none if the fault is
    /// [handled](Queue::set_fault_handled) or is only the queue's closing.
    #[cfg_attr(feature = "log", cold)]
    #[cfg_attr(not(feature = "log"), inline(always))]
    #[allow(unused_variables)]
    pub fn report_fault(
        &self,
        cause: Error,
        packet: Option<u64>,
        kernel: Option<&dyn fmt::Display>,
    ) {
        #[cfg(feature = "log")]
        if !self.has_faulted()
            && !matches!(cause, Error::Closed | Error::ShutDown)
            && self.reporting.fetch_or(REPORTED, Relaxed) == 0
        {
            let packet = fmt::from_fn(|f| packet.map_or(Ok(()), |id| write!(f, " at packet {id}")));
            let kernel =
                fmt::from_fn(|f| kernel.map_or(Ok(()), |name| write!(f, " in kernel {name}")));
            crate::log!(Error, "queue {} faulted{packet}{kernel}: {}", self.id, cause.as_fault());
        }
    }

    /// For a caller that reports a fault of several queues itself: keeps this queue from logging
    /// one, and returns whether it would have.
    #[cfg(feature = "log")]
    pub fn take_fault_report(&self) -> bool {
        self.reporting.fetch_or(REPORTED, Relaxed) == 0
    }

    /// Says whether a callback takes the queue's fault, so that it need not be logged.
    #[allow(unused_variables)]
    pub fn set_fault_handled(&self, is_handled: bool) {
        #[cfg(feature = "log")]
        match is_handled {
            true => self.reporting.fetch_or(HANDLED, Relaxed),
            false => self.reporting.fetch_and(!HANDLED, Relaxed),
        };
    }

    /// Faults the queue without telling anyone yet. Returns the first cause.
    pub(crate) fn record_fault(&self, cause: Error) -> Error {
        self.report_fault(cause, None, None);
        let cause = cause.as_fault();
        match self.fault.compare_exchange(0, u32::from(cause.code()), Relaxed, Relaxed) {
            Ok(_) => cause,
            Err(code) => Error::from_code(code as u8).unwrap_or(cause),
        }
    }

    /// For the consumer: counts `packet` as not run, and [abandons](Signal::abandon) its
    /// completion signal.
    #[cold]
    pub fn discard(&self, packet: &Packet, cause: Error, signals: &dyn Signals) {
        self.count_not_run();
        if let Some(signal) = signals.find(packet.completion_signal()) {
            signal.abandon(cause);
        }
    }

    /// For the consumer: counts a packet that did not run to its end.
    pub fn count_not_run(&self) {
        self.not_run.fetch_add(1, Relaxed);
    }

    /// How many accepted packets have been given up so far.
    pub fn not_run(&self) -> u64 {
        self.not_run.load(Relaxed)
    }
}

impl fmt::Debug for Queue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("id", &format_args!("{:#x}", self.id()))
            .field("ring", &self.ring())
            .field("fault", &self.fault())
            .finish()
    }
}
