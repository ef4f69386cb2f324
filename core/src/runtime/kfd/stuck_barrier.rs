//! Finds barriers that wait for failed work. A GPU knows nothing of failures and would wait for
//! ever, so the host faults the queue when the GPU has come to such a barrier.

use super::queue::GpuQueue;
use crate::abi::{Condition, PacketKind, SignalHandle};
use crate::{Order, Signal, Signals};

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

/// Whether packet `id` is a barrier that failures keep from being met, by the CPU agent's rules.
/// `fails` says whether a signal will never meet a condition that it does not meet now.
fn is_blocked(queue: &GpuQueue, id: u64, fails: fn(&Signal, Condition, i64) -> bool) -> bool {
    let never_meets = |handle: SignalHandle, mask: i64, condition: Condition, operand: i64| {
        queue.signals.find(handle).is_some_and(|signal| {
            let is_met = condition.holds(signal.load(Order::Relaxed) & mask, operand);
            // Which values a mask lets through is not worked out: all the work has to end.
            !is_met
                && if mask == -1 {
                    fails(signal, condition, operand)
                } else {
                    fails(signal, Condition::Equal, 0)
                }
        })
    };
    let never_ends = |handle: &SignalHandle| never_meets(*handle, -1, Condition::Equal, 0);
    queue.entry.queue.ring().pending(id).is_some_and(|packet| match packet.kind() {
        PacketKind::BarrierAnd(barrier) => barrier.dependencies.iter().any(never_ends),
        PacketKind::BarrierOr(barrier) => {
            let mut present = barrier.dependencies.iter().filter(|it| !it.is_none()).peekable();
            present.peek().is_some() && present.all(never_ends)
        }
        PacketKind::BarrierValue(barrier) => {
            Condition::from_number(barrier.condition).is_some_and(|condition| {
                never_meets(barrier.signal, barrier.mask, condition, barrier.value)
            })
        }
        _ => false,
    })
}

/// Whether packet `id` is a barrier that waits for work of which some has failed.
pub(super) fn is_at_risk(queue: &GpuQueue, id: u64) -> bool {
    is_blocked(queue, id, |signal, _, _| signal.has_abandoned_work())
}

pub(super) fn outlook(queue: &GpuQueue) -> Outlook {
    let (ring, published) = (queue.entry.queue.ring(), queue.published());
    let (first, limit) = (ring.read_index(), ring.write_index());
    let count = limit.wrapping_sub(first).min(ring.size().into());
    let ids = || (0..count).map(|offset| first.wrapping_add(offset));
    let Some(barrier) = ids().find(|&id| is_at_risk(queue, id)) else {
        return Outlook::Clear;
    };
    let has_failed = |signal: &Signal, condition: Condition, operand: i64| {
        matches!(signal.until(condition, operand).test(), Some(Err(_)))
    };
    // The read index may lag behind the headers that the GPU has cleared.
    if ids().find(|&id| !ring.header_at(id).is_invalid()) != Some(barrier)
        || !is_blocked(queue, barrier, has_failed)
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
