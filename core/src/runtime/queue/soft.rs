//! Soft queues: a ring and a doorbell whose consumer is the application.

use super::{Backend, Blueprint, Entry, Queue, QueueOptions, QueueRef, Queues};
use crate::abi::{Condition, Packet};
use crate::runtime::memory::Mapping;
use crate::runtime::part::{Part, Shared};
use crate::runtime::signal::{Signal, SignalSlab};
use crate::{Agent, Error, Processor, Result, Rules, Step, Wait};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

struct Soft;

impl Backend for Soft {
    fn release(&self, entry: &Entry) {
        if entry.consumer_taken.load(Relaxed) {
            // The consumer held a reference to the queue, and so has gone.
            let (ring, cause) =
                (entry.queue().ring(), entry.queue().fault().unwrap_or(Error::Closed));
            for packet in (ring.read_index()..).map_while(|id| ring.pending(id)) {
                entry.queue().discard(&packet, cause, &entry.table.signals);
            }
        }
        #[cfg(feature = "kfd")]
        let _ = entry.table.signals.devices.share_queue(entry.index, None);
    }

    fn not_run(&self, entry: &Entry) -> u64 {
        let ring = entry.queue().ring();
        entry.queue().not_run() + ring.write_index().saturating_sub(ring.read_index())
    }
}

impl Part<Queues> {
    /// # Safety
    /// `ring` has room for `options.size` packets, and is the queue's alone while it lives.
    pub(crate) unsafe fn create_soft(
        &self,
        options: &QueueOptions,
        doorbell: &Signal,
        ring: NonNull<u8>,
        memory: Option<Mapping>,
    ) -> Result<Queue> {
        if !ring.addr().get().is_multiple_of(crate::Queue::RING_ALIGNMENT) {
            return Err(Error::InvalidArgument);
        }
        let doorbell = Some(doorbell.ref_in(&self.signals)?);
        // The caller's ring may be in memory that kernels write, and they need the indices too.
        #[cfg(feature = "kfd")]
        let is_shared = memory.is_none();
        let mut connect = |_entry: &Entry| {
            #[cfg(feature = "kfd")]
            if is_shared {
                let page = _entry.queue().abi().expose_provenance();
                return self.signals.devices.share_queue(_entry.index, Some(page));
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
        // SAFETY: the caller gives the ring.
        unsafe { self.create(blueprint, &mut connect) }.map(Queue::new)
    }
}

impl Queue {
    /// The one consumer of a queue made by
    /// [`soft_queue_in`](crate::runtime::Runtime::soft_queue_in).
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] unless this is a soft queue, and [`Error::AlreadyClaimed`] if its
    /// consumer has been taken.
    pub fn take_consumer(&self) -> Result<SoftConsumer> {
        let entry = &self.entry;
        if entry.backend.has_agent() || entry.wrapped.is_some() {
            return Err(Error::InvalidQueue);
        }
        if entry.consumer_taken.swap(true, Relaxed) {
            return Err(Error::AlreadyClaimed);
        }
        // SAFETY: a soft queue has no other consumer, and the reference keeps the ring.
        let consumer = unsafe { entry.consumer() };
        Ok(SoftConsumer {
            processor: MaybeUninit::new(Processor::new(consumer, Rules::new(u32::MAX))),
            entry: entry.clone(),
            table: entry.table.share(),
        })
    }
}

/// The reading end of a soft queue.
pub struct SoftConsumer {
    /// Initialised. The wrapper lets a drop of this value free the ring that it refers to.
    processor: MaybeUninit<Processor<'static>>,
    entry: QueueRef,
    /// Dropped last.
    table: Shared<Queues>,
}

impl SoftConsumer {
    fn parts(&mut self) -> (&mut Processor<'static>, &crate::Queue<'static>, &SignalSlab) {
        // SAFETY: `take_consumer` wrote the processor.
        (unsafe { self.processor.assume_init_mut() }, &self.entry.queue, &self.table.signals)
    }

    /// Takes the next packet, waiting for one. Completing it is the caller's job.
    ///
    /// # Errors
    /// [`Error::Timeout`] when `wait` ends. Once the queue has faulted or closed, the cause, and
    /// the packets that are left are given up.
    pub fn pop(&mut self, wait: impl Into<Wait>) -> Result<Packet> {
        let (processor, queue, signals) = self.parts();
        let mut wait: Option<Wait> = Some(wait.into());
        loop {
            let fault = queue.fault();
            match (processor.take(), fault) {
                (Some(packet), None) => {
                    queue.wake_producers();
                    return Ok(packet);
                }
                (Some(packet), Some(cause)) => queue.discard(&packet, cause, signals),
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
        let (processor, queue, signals) = self.parts();
        let platform = signals.hub().platform();
        let (wait, has_faulted) = (wait.into().fixed(platform), || queue.has_faulted());
        loop {
            // Before the step, which is then sure to give up what is left.
            let had_faulted = has_faulted();
            let step = processor.serve_or_wait(queue, signals, agent, wait, &[], has_faulted);
            let is_waiting = matches!(step, Step::Idle | Step::Blocked);
            if had_faulted || !is_waiting || platform.now() >= wait.deadline(0).0 {
                return step;
            }
        }
    }
}
