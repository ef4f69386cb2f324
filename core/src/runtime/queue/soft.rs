//! Soft queues: a ring and a doorbell whose consumer is the application.

use super::{Backend, Blueprint, Entry, Queue, QueueOptions, QueuePin};
use crate::abi::{Condition, Packet};
use crate::runtime::memory::Mapping;
use crate::runtime::state::{Outliving, StateRef};
use crate::runtime::{Runtime, Signal};
use crate::{Agent, Consumer, Error, Processor, Result, Rules, Slot, Step, Wait, wait_until};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

struct Soft;

impl Backend for Soft {
    fn release(&self, entry: &Entry) {
        if entry.consumer_taken.load(Relaxed) {
            // The consumer held a reference to the queue, and so has gone.
            let (ring, cause) = (entry.queue.ring(), entry.queue.fault().unwrap_or(Error::Closed));
            for packet in (ring.read_index()..).map_while(|id| ring.pending(id)) {
                entry.queue.discard(&packet, cause, &entry.table.signals);
            }
        }
        #[cfg(feature = "kfd")]
        let _ = entry.table.signals.devices.share_queue(entry.index, None);
    }

    fn not_run(&self, entry: &Entry) -> u64 {
        let ring = entry.queue.ring();
        entry.queue.not_run() + ring.write_index().saturating_sub(ring.read_index())
    }
}

impl Runtime {
    /// Creates a soft queue, and its consumer. Ids count up from 0x8000_0000.
    ///
    /// ```
    /// use aqlite_os_linux::abi::{AgentDispatch, PacketKind};
    /// use aqlite_os_linux::{QueueOptions, Runtime, Wait};
    ///
    /// let runtime = Runtime::new()?;
    /// let (queue, mut consumer) = runtime.soft_queue(&QueueOptions::new(), &runtime.signal(-1)?)?;
    /// // SAFETY: the consumer below follows no address.
    /// unsafe { queue.submit(&[AgentDispatch::new(7, [1, 2, 3, 4]).into()]) }?;
    /// let packet = consumer.pop(Wait::FOREVER)?;
    /// assert!(matches!(packet.kind(), PacketKind::AgentDispatch(call) if call.function == 7));
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    pub fn soft_queue(
        &self,
        options: &QueueOptions,
        doorbell: &Signal,
    ) -> Result<(Queue, SoftConsumer)> {
        let slots = self.state.queues.check_size(options.size, 1)?;
        let memory = Mapping::new(self.state.config.memory, slots * size_of::<Slot>())?;
        // SAFETY: the mapping is large enough, and lives as long as the queue.
        let queue = unsafe { self.create_soft(options, doorbell, memory.base(), Some(memory)) }?;
        let consumer = queue.take_consumer()?;
        Ok((queue, consumer))
    }

    /// Creates a soft queue whose ring is the caller's memory, aligned to 256 bytes.
    ///
    /// # Safety
    /// `ring` has 64 bytes for each packet, and is used only as this queue's ring until every
    /// handle and the consumer are gone.
    pub unsafe fn soft_queue_in(
        &self,
        options: &QueueOptions,
        doorbell: &Signal,
        ring: NonNull<u8>,
    ) -> Result<Queue> {
        self.state.queues.check_size(options.size, 1)?;
        // SAFETY: the caller gives the ring for as long as the queue lives.
        unsafe { self.create_soft(options, doorbell, ring, None) }
    }

    /// # Safety
    /// As for [`Runtime::soft_queue_in`].
    unsafe fn create_soft(
        &self,
        options: &QueueOptions,
        doorbell: &Signal,
        ring: NonNull<u8>,
        memory: Option<Mapping>,
    ) -> Result<Queue> {
        if !ring.addr().get().is_multiple_of(crate::Queue::RING_ALIGNMENT) {
            return Err(Error::InvalidArgument);
        }
        let doorbell = Some(doorbell.pin_in(&self.state.signals)?);
        // The caller's ring may be in memory that kernels write, and they need the indices too.
        #[cfg(feature = "kfd")]
        let is_shared = memory.is_none();
        let mut connect = |_entry: &'static Entry| {
            #[cfg(feature = "kfd")]
            if is_shared {
                let page = _entry.queue.abi().expose_provenance();
                return self.state.signals.devices.share_queue(_entry.index, Some(page));
            }
            Ok(())
        };
        let blueprint = Blueprint {
            backend: &Soft,
            options,
            ring: ring.cast(),
            memory,
            doorbell,
            wrapped: None,
        };
        // SAFETY: the ring has room for the size that was checked, and outlives the queue.
        unsafe { self.state.queues.create(blueprint, &mut connect) }.map(Queue::new)
    }
}

impl Queue {
    /// The consumer of a queue made by [`Runtime::soft_queue_in`]. There is only one.
    pub fn take_consumer(&self) -> Result<SoftConsumer> {
        let entry = &self.entry;
        if entry.backend.has_agent() || entry.wrapped.is_some() {
            return Err(Error::InvalidQueue);
        }
        if entry.consumer_taken.swap(true, Relaxed) {
            return Err(Error::AlreadyClaimed);
        }
        // SAFETY: a soft queue has no other consumer, and the pin keeps the ring.
        let consumer = unsafe { Consumer::new(entry.queue.ring()) };
        Ok(SoftConsumer {
            processor: Outliving::new(Processor::new(consumer, Rules::new(u32::MAX))),
            entry: entry.clone(),
            state: self.state.clone(),
        })
    }
}

/// The reading end of a soft queue.
pub struct SoftConsumer {
    processor: Outliving<Processor<'static>>,
    entry: QueuePin,
    /// Dropped last.
    state: StateRef,
}

impl SoftConsumer {
    /// Takes the next packet, waiting for one. Completing it is the caller's job. Once the queue
    /// has faulted or closed, the packets left are given up and this returns the cause.
    pub fn pop(&mut self, wait: impl Into<Wait>) -> Result<Packet> {
        let queue = &self.entry.queue;
        let mut wait: Option<Wait> = Some(wait.into());
        loop {
            let fault = queue.fault();
            match (self.processor.take(), fault) {
                (Some(packet), None) => {
                    queue.wake_producers();
                    return Ok(packet);
                }
                (Some(packet), Some(cause)) => queue.discard(&packet, cause, &self.state.signals),
                (None, Some(cause)) => return Err(cause),
                (None, None) => {
                    let mut ready = || queue.ring().has_packet() || queue.fault().is_some();
                    let rung = queue.doorbell().until(Condition::AtLeast, 0);
                    rung.wait_on(wait.take().unwrap_or(Wait::NONE), &mut ready)?;
                }
            }
        }
    }

    /// Runs the core's packet processor for one step on `agent`, waiting while the ring is empty
    /// or a barrier is blocked. [`Step::Idle`] or [`Step::Blocked`] means that the wait ran out,
    /// or that the queue has stopped and is empty.
    pub fn serve(&mut self, agent: &mut impl Agent, wait: impl Into<Wait>) -> Step {
        use crate::Signals;
        let (queue, signals) = (&self.entry.queue, &self.state.signals);
        let wait = wait.into().fixed(self.state.platform);
        loop {
            // Before the step, which is then sure to give up what is left.
            let stopped = queue.fault().is_some();
            let step = self.processor.serve(queue, signals, agent);
            if stopped || !matches!(step, Step::Idle | Step::Blocked) {
                return step;
            }
            let blockers = self.processor.blocked_on().filter(|_| step == Step::Blocked);
            let blockers = blockers.filter_map(|handle| signals.find(handle));
            let mut next = step;
            let changed =
                wait_until(core::iter::once(queue.doorbell()).chain(blockers), wait, || {
                    next = self.processor.serve(queue, signals, agent);
                    next != step || queue.fault().is_some()
                });
            if changed.is_err() || !matches!(next, Step::Idle | Step::Blocked) {
                return next;
            }
        }
    }
}
