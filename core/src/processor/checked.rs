//! Checking kernel dispatches ahead of the processor.
//!
//! Checking takes most of a small dispatch's time and needs no order. Where one thread is slow and
//! there are many, as on a GPU, those that fetch the packets can do it side by side.

use super::{Agent, Checked, Launch, PacketSource, Processor, Rules, SignalAccess, Step};
use crate::abi::{FenceScope, KernelDispatch, Packet, PacketType};
use crate::{Error, Result};

impl Checked {
    /// `None` for any other packet, which is left to [`Processor::poll`].
    #[inline(always)]
    pub fn new(packet: &Packet, rules: &Rules) -> Option<Self> {
        let header = packet.header();
        let is_kernel = header.packet_type() == Some(PacketType::KernelDispatch);
        if !(is_kernel & header.acquire().is_some() & header.release().is_some()) {
            return None;
        }
        Self::of_kernel(zerocopy::transmute_ref!(packet), rules).ok()
    }
}

impl<C: PacketSource> Processor<'_, C> {
    /// As [`Processor::poll`], after first running all the packets that the source has
    /// [checked](PacketSource::peek_checked). Returns the step that followed them.
    #[inline(always)]
    pub fn poll_batch<S: SignalAccess + ?Sized>(
        &mut self,
        signals: &S,
        agent: &mut impl Agent,
    ) -> Step {
        if self.fault.is_none() {
            while let Some((packet, checked)) = self.consumer.peek_checked() {
                if packet.header.barrier() && agent.is_running() {
                    return Step::Busy;
                }
                if !core::mem::replace(&mut self.begun, true) {
                    agent.began(self.consumer.next_id(), zerocopy::transmute_ref!(&packet));
                }
                match self.launch(&packet, checked, signals, agent) {
                    Ok(()) => {}
                    Err(Error::WouldBlock) => return Step::Busy,
                    Err(cause) => return self.fail(cause),
                }
            }
        }
        self.poll(signals, agent)
    }

    #[inline(always)]
    fn launch<S: SignalAccess + ?Sized>(
        &mut self,
        packet: &KernelDispatch,
        checked: Checked,
        signals: &S,
        agent: &mut impl Agent,
    ) -> Result<()> {
        let (id, completion) = (self.consumer.next_id(), packet.completion_signal);
        let [acquire, release] = [packet.header.acquire(), packet.header.release()]
            .map(|scope| scope.unwrap_or(FenceScope::None));
        if !completion.is_none() && !signals.exists(completion) {
            return Err(Error::InvalidSignal);
        }
        let started = if completion.is_none() { None } else { agent.timestamp() };
        if acquire != FenceScope::None {
            agent.acquire(acquire);
        }
        match agent.launch(&checked.dispatch(packet, id, started))? {
            Launch::Running => self.advance(),
            Launch::Finished => self.finish(release, completion, started, signals, agent),
        }
        Ok(())
    }
}
