//! Finds barriers that wait for failed work. A GPU knows nothing of failures and would wait for
//! ever, so the host faults the queue when the GPU has come to such a barrier.

use crate::state::State;
use aqlite_core::abi::{Condition, PacketKind, SignalHandle};
use aqlite_core::{Order, Promiser, Ring, Signals};

/// How near a queue is to a barrier that cannot be met.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outlook {
    /// It has none.
    Clear,
    /// Other packets come first.
    Ahead,
    /// Earlier kernels may still run, or an earlier slot may be unpublished.
    Draining,
    /// The GPU is at one, and has nothing else to do.
    Stuck,
}

/// Whether packet `id` is a barrier that failures keep from being met, by the CPU agent's rules.
pub(super) fn is_hopeless(ring: Ring<'_>, id: u64, signals: &dyn Signals) -> bool {
    let fails = |handle: SignalHandle, holds: &dyn Fn(i64) -> bool| {
        let signal = signals.find(handle);
        signal.is_some_and(|it| it.failure().is_some() && !holds(it.load(Order::Relaxed)))
    };
    let never_ends = |handle: &SignalHandle| fails(*handle, &|value| value == 0);
    ring.pending(id).is_some_and(|packet| match packet.kind() {
        PacketKind::BarrierAnd(barrier) => barrier.dependencies.iter().any(never_ends),
        PacketKind::BarrierOr(barrier) => {
            let mut present = barrier.dependencies.iter().filter(|it| !it.is_none()).peekable();
            present.peek().is_some() && present.all(never_ends)
        }
        PacketKind::BarrierValue(barrier) => fails(barrier.signal, &|value| {
            let condition = Condition::from_number(barrier.condition);
            condition.is_none_or(|it| it.holds(value & barrier.mask, barrier.value))
        }),
        _ => false,
    })
}

/// Looks through the packets of the queue that `promiser` stands for. All before `published` are
/// known to have been published.
pub(super) fn outlook(
    ring: Ring<'_>,
    published: u64,
    promiser: Promiser,
    state: &State,
) -> Outlook {
    let (first, signals) = (ring.read_index(), &state.signals);
    let count = ring.write_index().wrapping_sub(first).min(ring.size().into());
    let ids = || (0..count).map(|offset| first.wrapping_add(offset));
    let Some(barrier) = ids().find(|&id| is_hopeless(ring, id, signals)) else {
        return Outlook::Clear;
    };
    // The read index may lag behind the headers that the GPU has cleared.
    if ids().find(|&id| !ring.header_at(id).is_invalid()) != Some(barrier) {
        return Outlook::Ahead;
    }
    // An unpublished slot looks the same. `published` may never catch up, as when a kernel rings
    // the doorbell, so this doubt gets a time limit.
    if barrier != first && barrier > published {
        return Outlook::Draining;
    }
    // Earlier slots may have been reused, so only the signals know what still runs. One that is
    // also named from the barrier on will fail either way.
    let doomed =
        ids().skip_while(|&id| id != barrier).filter(|&id| !ring.header_at(id).is_invalid());
    doomed
        .filter_map(|id| signals.find(ring.completion_signal_at(id)))
        .for_each(|signal| signal.set_aside());
    let owed = signals.all().filter(|it| !it.take_back() && it.may_be_owed_by(promiser));
    let running = owed.filter(|it| signals.find(it.handle()).is_some());
    // Counted to the end, so that no mark is left.
    if running.count() == 0 { Outlook::Stuck } else { Outlook::Draining }
}
