//! The packet processor: AQL's rules of order, as a step that never sleeps.
//!
//! Packets start in order. One with the barrier bit starts only when no dispatch is running. A
//! barrier packet holds back all later ones until it is met, and stays in the ring meanwhile.
//! A slot is freed before its packet completes.

mod agent;
mod barrier;
mod checked;
mod dispatch;
mod source;
mod waiting;

pub use agent::{Agent, Launch, SignalAccess};
pub use dispatch::{Bounds, Checked, Dispatch};
pub use source::PacketSource;

use crate::abi::{FenceScope, Packet, PacketKind, SignalHandle};
use crate::{Consumer, Error, Queue, Result};
use core::marker::PhantomData;

/// What an agent accepts.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rules {
    /// The most work-items in a workgroup.
    pub max_workgroup_size: u64,
    /// The most group memory for a workgroup.
    pub max_group_bytes: u32,
    /// Whether a barrier that waits for failed work faults its own queue, so that nobody waits
    /// for ever. Without this it stays blocked, as on a GPU.
    pub inherit_failures: bool,
}

impl Rules {
    /// Workgroups of any size, up to `max_group_bytes` of group memory, and failures inherited.
    pub const fn new(max_group_bytes: u32) -> Self {
        Self { max_workgroup_size: u64::MAX, max_group_bytes, inherit_failures: true }
    }
}

/// What one step did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// The ring is empty. Wait for the doorbell.
    Idle,
    /// The next packet waits for running dispatches, or for room in the agent.
    Busy,
    /// The next packet is a barrier that waits for [`Processor::blocked_on`].
    Blocked,
    /// A packet completed.
    Completed,
    /// A dispatch was left running.
    Launched,
    /// The next packet is malformed or failed. Reported once; it and all after it are discarded.
    Faulted(Error),
    /// A packet was dropped because of the fault, and its completion signal failed.
    Discarded,
}

impl Step {
    /// Whether another step may get further without anything else happening first.
    pub const fn advanced(self) -> bool {
        !matches!(self, Self::Idle | Self::Busy | Self::Blocked)
    }
}

/// Consumes one ring on behalf of an [`Agent`].
#[derive(Debug)]
pub struct Processor<'a, C = Consumer<'a>> {
    consumer: C,
    ring: PhantomData<&'a ()>,
    rules: Rules,
    fault: Option<Error>,
    /// Which dependencies of the barrier at the head have been seen at 0.
    met: u8,
    /// Whether the agent has been told of the packet at the head.
    begun: bool,
    /// When the barrier at the head began to wait, if it is timed.
    waiting_since: Option<u64>,
}

impl<'a, C: PacketSource> Processor<'a, C> {
    /// A processor for `consumer`'s ring.
    pub const fn new(consumer: C, rules: Rules) -> Self {
        Self {
            consumer,
            ring: PhantomData,
            rules,
            fault: None,
            met: 0,
            begun: false,
            waiting_since: None,
        }
    }

    /// The reading end of the ring.
    #[inline]
    pub fn consumer(&self) -> &C {
        &self.consumer
    }

    /// Carries on with another source, whose next packet is this one's.
    #[inline]
    pub fn with_source<D>(self, consumer: D) -> Processor<'a, D> {
        Processor {
            consumer,
            ring: PhantomData,
            rules: self.rules,
            fault: self.fault,
            met: self.met,
            begun: self.begun,
            waiting_since: self.waiting_since,
        }
    }

    /// Takes the next packet out of the ring without running it.
    #[inline]
    pub fn take(&mut self) -> Option<Packet> {
        self.consumer.peek().inspect(|_| self.advance())
    }

    /// Takes at most one packet.
    #[inline]
    pub fn poll<S: SignalAccess + ?Sized>(&mut self, signals: &S, agent: &mut impl Agent) -> Step {
        self.step(None, signals, agent)
    }

    /// As [`Processor::poll`] for the ring of `queue`, keeping the two in step: they share their
    /// fault, packets not run are counted, and producers are woken.
    #[inline]
    pub fn serve<S: SignalAccess + ?Sized>(
        &mut self,
        queue: &Queue<'_>,
        signals: &S,
        agent: &mut impl Agent,
    ) -> Step {
        let step = self.step(Some(queue), signals, agent);
        match step {
            Step::Faulted(cause) => {
                if cfg!(feature = "log")
                    && let Some(packet) = self.consumer.peek()
                {
                    agent.faulting(queue, self.consumer.next_id(), &packet, cause);
                }
                queue.raise(cause);
            }
            _ if step.advanced() => queue.wake_producers(),
            _ => {}
        }
        step
    }

    #[inline]
    fn step<S: SignalAccess + ?Sized>(
        &mut self,
        queue: Option<&Queue<'_>>,
        signals: &S,
        agent: &mut impl Agent,
    ) -> Step {
        let Some(packet) = &self.consumer.peek() else {
            return Step::Idle;
        };
        // This holds after a fault too: an ordered packet's failure says that all before it ended.
        if packet.header().barrier() && agent.is_running() {
            return Step::Busy;
        }
        if !core::mem::replace(&mut self.begun, true) {
            agent.began(self.consumer.next_id(), packet);
        }
        // Only now, because a dispatch that has just ended may have faulted the queue.
        if let Some(cause) = queue.and_then(Queue::fault) {
            self.fault.get_or_insert(cause);
        }
        if let Some(cause) = self.fault {
            agent.ended(self.consumer.next_id(), Some(cause));
            self.advance();
            if let Some(queue) = queue {
                queue.count_not_run();
            }
            signals.fail(packet.completion_signal(), cause);
            return Step::Discarded;
        }
        match self.execute(packet, signals, agent) {
            Ok(step) => step,
            Err(Error::WouldBlock) => Step::Busy,
            Err(cause) => self.fail(cause),
        }
    }

    fn fail(&mut self, cause: Error) -> Step {
        Step::Faulted(*self.fault.insert(cause.as_fault()))
    }

    #[inline]
    fn execute<S: SignalAccess + ?Sized, A: Agent>(
        &mut self,
        packet: &Packet,
        signals: &S,
        agent: &mut A,
    ) -> Result<Step> {
        let (Some(acquire), Some(release)) = (packet.header().acquire(), packet.header().release())
        else {
            return Err(Error::InvalidPacket);
        };
        let completion = packet.completion_signal();
        let mut started: Option<u64> = None;
        if !completion.is_none() {
            if !signals.exists(completion) {
                return Err(Error::InvalidSignal);
            }
            started = self.waiting_since.or_else(|| agent.timestamp());
        }

        let acquire = |agent: &mut A| {
            if acquire != FenceScope::None {
                agent.acquire(acquire);
            }
        };
        let kind = packet.kind();
        let met = match kind {
            PacketKind::KernelDispatch(kernel) => {
                acquire(agent);
                let checked = Checked::of_kernel(kernel, &self.rules)?;
                let dispatch = checked.dispatch(kernel, self.consumer.next_id(), started);
                if agent.launch(&dispatch)? == Launch::Running {
                    self.advance();
                    return Ok(Step::Launched);
                }
                None
            }
            PacketKind::AgentDispatch(call) => {
                acquire(agent);
                agent.call(call).map(|()| None)?
            }
            PacketKind::Vendor(vendor) => {
                acquire(agent);
                agent.vendor(vendor).map(|()| None)?
            }
            PacketKind::BarrierAnd(barrier) | PacketKind::BarrierOr(barrier) => Some(
                self.barrier_met(barrier, matches!(kind, PacketKind::BarrierAnd(_)), signals)?,
            ),
            PacketKind::BarrierValue(barrier) => Some(self.value_met(barrier, signals)?),
            PacketKind::Marker(_) | PacketKind::Invalid | PacketKind::Unknown(_) => {
                return Err(Error::InvalidPacket);
            }
        };
        match met {
            Some(true) => acquire(agent),
            Some(false) => {
                self.waiting_since = started;
                return Ok(Step::Blocked);
            }
            None => {}
        }
        self.finish(release, completion, started, signals, agent);
        Ok(Step::Completed)
    }

    /// Frees the slot of a packet whose work is done, fences, and completes its signal.
    #[inline(always)]
    fn finish<S: SignalAccess + ?Sized>(
        &mut self,
        release: FenceScope,
        completion: SignalHandle,
        started: Option<u64>,
        signals: &S,
        agent: &mut impl Agent,
    ) {
        agent.ended(self.consumer.next_id(), None);
        self.advance();
        if release != FenceScope::None {
            agent.release(release);
        }
        if !completion.is_none() {
            signals.complete(completion, started.and_then(|start| Some(start..agent.timestamp()?)));
        }
    }

    #[inline]
    #[allow(unsafe_code)]
    fn advance(&mut self) {
        // SAFETY: every caller has just peeked at the packet.
        unsafe { self.consumer.advance() };
        (self.met, self.begun, self.waiting_since) = (0, false, None);
    }
}
