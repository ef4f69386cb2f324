//! Barrier packets, as the host sees them.
//!
//! A GPU knows nothing of failures, and would wait for ever at a barrier on failed work. So the host
//! faults the queue when the GPU has come to such a barrier.

use super::queue::GpuQueue;
use crate::abi::{Barrier, Condition, Packet, PacketKind, SignalHandle};
use crate::{Error, Order, Result, Signal, Signals};

/// The signals that `packet` waits for.
pub(super) fn dependencies(
    packet: &Packet,
) -> heapless::Vec<SignalHandle, { Barrier::MAX_DEPENDENCIES }> {
    let handles = match packet.kind() {
        PacketKind::BarrierAnd(barrier) | PacketKind::BarrierOr(barrier) => {
            &barrier.dependencies[..]
        }
        PacketKind::BarrierValue(barrier) => core::slice::from_ref(&barrier.signal),
        _ => &[],
    };
    handles.iter().copied().filter(|handle| !handle.is_none()).collect()
}

/// If `packet` is a barrier: whether it is met, or why it never will be, by the CPU agent's rules.
pub(super) fn is_met(packet: &Packet, signals: &dyn Signals) -> Option<Result<bool>> {
    let test = |handle: SignalHandle, mask: i64, condition: Condition, operand: i64| {
        let signal = signals.find(handle).ok_or(Error::InvalidSignal)?;
        // Which values a mask lets through is not worked out: all the work has to end.
        let until = if mask == -1 {
            signal.until(condition, operand)
        } else {
            signal.until(Condition::Equal, 0)
        };
        let has_failed = matches!(until.test(), Some(Err(_)));
        match condition.holds(signal.load(Order::Acquire) & mask, operand) {
            false if has_failed => Err(Error::DependencyFailed),
            holds => Ok(holds),
        }
    };
    let handles = dependencies(packet);
    let mut outcomes = handles.iter().map(|&handle| test(handle, -1, Condition::Equal, 0));
    Some(match packet.kind() {
        PacketKind::BarrierAnd(_) => outcomes.try_fold(true, |all, outcome| Ok(outcome? && all)),
        PacketKind::BarrierOr(_) => {
            outcomes.max_by_key(|outcome| outcome.ok()).unwrap_or(Ok(false))
        }
        PacketKind::BarrierValue(barrier) if barrier.signal.is_none() => Ok(true),
        PacketKind::BarrierValue(barrier) => Condition::from_number(barrier.condition)
            .ok_or(Error::InvalidPacket)
            .and_then(|condition| test(barrier.signal, barrier.mask, condition, barrier.value)),
        _ => return None,
    })
}

/// Whether packet `id` is a barrier that waits for work of which some has failed.
pub(super) fn is_at_risk(queue: &GpuQueue, id: u64) -> bool {
    queue.entry.queue().ring().pending(id).is_some_and(|packet| {
        let has_failed =
            |handle| queue.signals.find(handle).is_some_and(Signal::has_abandoned_work);
        dependencies(&packet).into_iter().any(has_failed)
            && is_met(&packet, &queue.signals) != Some(Ok(true))
    })
}

/// How near a queue is to a barrier that cannot be met.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    /// It has none.
    Clear,
    /// Other packets come first, or other work on the barrier's signal is still to end.
    Ahead,
    /// Earlier kernels may still run, or an earlier slot may be unpublished.
    Draining,
    /// The GPU is at one, and has nothing else to do.
    Stuck,
}

pub(super) fn outlook(queue: &GpuQueue) -> Outlook {
    let (ring, published) = (queue.entry.queue().ring(), queue.published());
    let (first, limit) = (ring.read_index(), ring.write_index());
    let count = limit.wrapping_sub(first).min(ring.size().into());
    let ids = || (0..count).map(|offset| first.wrapping_add(offset));
    let Some(barrier) = ids().find(|&id| is_at_risk(queue, id)) else {
        return Outlook::Clear;
    };
    let state = ring.pending(barrier).and_then(|packet| is_met(&packet, &queue.signals));
    // The read index may lag behind the headers that the GPU has cleared.
    if ids().find(|&id| !ring.header_at(id).is_invalid()) != Some(barrier)
        || state != Some(Err(Error::DependencyFailed))
    {
        return Outlook::Ahead;
    }
    // An unpublished slot looks the same. `published` may never catch up, as when a kernel rings
    // the doorbell, so this doubt gets a time limit.
    if barrier != first && barrier > published {
        return Outlook::Draining;
    }
    // An earlier packet has ended if its signal counts only packets from the barrier on.
    let is_running = |signal: &Signal| {
        let behind =
            ids().skip_while(|&id| id != barrier).filter(|&id| !ring.header_at(id).is_invalid());
        let sharers = behind.filter(|&id| ring.completion_signal_at(id) == signal.handle()).count();
        signal.load(Order::Relaxed) != sharers as i64
    };
    match queue
        .pending
        .running(barrier, limit, &queue.signals)
        .any(|(_, signal)| is_running(signal))
    {
        true => Outlook::Draining,
        false => Outlook::Stuck,
    }
}
