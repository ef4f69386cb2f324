//! Whether the barrier at the head of the ring is met, and what it still waits for.

use super::{PacketSource, Processor, SignalAccess};
use crate::abi::{Barrier, BarrierValue, Condition, Packet, PacketKind, SignalHandle};
use crate::{Error, Result};

impl<C: PacketSource> Processor<'_, C> {
    /// The signals that the barrier at the head of the ring still waits for.
    pub fn blocked_on(&self) -> impl Iterator<Item = SignalHandle> + Clone + use<C> {
        self.blockers().into_iter().filter(|signal| !signal.is_none())
    }

    /// The same, with gaps.
    pub(super) fn blockers(&self) -> [SignalHandle; Barrier::MAX_DEPENDENCIES] {
        let mut signals = [SignalHandle::NONE; _];
        match self.consumer.peek().as_ref().map(Packet::kind) {
            Some(PacketKind::BarrierAnd(barrier) | PacketKind::BarrierOr(barrier)) => {
                signals = barrier.dependencies
            }
            Some(PacketKind::BarrierValue(barrier)) => signals[0] = barrier.signal,
            _ => {}
        }
        for (place, signal) in signals.iter_mut().enumerate() {
            if self.met & 1 << place != 0 {
                *signal = SignalHandle::NONE;
            }
        }
        signals
    }

    /// A barrier-AND, which `needs_all`, fails with any dependency, and a barrier-OR with all.
    pub(super) fn barrier_met<S: SignalAccess + ?Sized>(
        &mut self,
        barrier: &Barrier,
        needs_all: bool,
        signals: &S,
    ) -> Result<bool> {
        let (mut failed, mut pending) = (false, false);
        for (place, &signal) in barrier.dependencies.iter().enumerate() {
            if signal.is_none() || self.met & 1 << place != 0 {
                continue;
            }
            match self.test(signal, signals, -1, Condition::Equal, 0) {
                Ok(true) => self.met |= 1 << place,
                Ok(false) => pending = true,
                Err(Error::DependencyFailed) if !needs_all => failed = true,
                Err(cause) => return Err(cause),
            }
        }
        if needs_all {
            Ok(!pending)
        } else if failed && !pending && self.met == 0 {
            Err(Error::DependencyFailed)
        } else {
            Ok(self.met != 0)
        }
    }

    pub(super) fn value_met<S: SignalAccess + ?Sized>(
        &self,
        barrier: &BarrierValue,
        signals: &S,
    ) -> Result<bool> {
        let condition = Condition::from_number(barrier.condition).ok_or(Error::InvalidPacket)?;
        if barrier.signal.is_none() {
            return Ok(true);
        }
        self.test(barrier.signal, signals, barrier.mask, condition, barrier.value)
    }

    #[inline(always)]
    fn test<S: SignalAccess + ?Sized>(
        &self,
        signal: SignalHandle,
        signals: &S,
        mask: i64,
        condition: Condition,
        operand: i64,
    ) -> Result<bool> {
        if condition.holds(signals.value(signal).ok_or(Error::InvalidSignal)? & mask, operand) {
            Ok(true)
        } else if self.rules.inherit_failures && signals.has_failed(signal) {
            Err(Error::DependencyFailed)
        } else {
            Ok(false)
        }
    }
}
