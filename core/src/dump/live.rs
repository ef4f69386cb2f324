//! Queues in this address space, as a report's source.

use super::{Node, QueueState, Source, write_report};
use crate::abi::{Packet, SignalHandle};
use crate::{InterceptQueue, Queue, SignalAccess};
use core::fmt;

/// How many packets of each queue [`write_queues`] decodes.
const PACKETS_SHOWN: u64 = 8;

/// Writes the report for `queues`, with the next eight packets of each. Returns how many
/// dependency cycles there are.
///
/// `intercepts` are the intercept queues whose proxies and wrapped queues are among `queues`, and
/// `signals` are those that the packets name.
///
/// # Errors
/// Those of `out`.
pub fn write_queues<const N: usize>(
    out: &mut dyn fmt::Write,
    queues: [&Queue<'_>; N],
    intercepts: &[&InterceptQueue<'_>],
    signals: &dyn SignalAccess,
) -> Result<usize, fmt::Error> {
    let source = Live { queues: &queues, intercepts, signals };
    write_report(out, &source, &mut [Node::new(); N], PACKETS_SHOWN)
}

struct Live<'a, 'q, 'i> {
    queues: &'a [&'a Queue<'q>],
    intercepts: &'a [&'a InterceptQueue<'i>],
    signals: &'a dyn SignalAccess,
}

impl<'i> Live<'_, '_, 'i> {
    /// The intercept queue whose proxy is queue `number`.
    fn intercept(&self, number: usize) -> Option<&InterceptQueue<'i>> {
        let abi = self.queues.get(number)?.abi();
        self.intercepts.iter().copied().find(|it| it.proxy().abi() == abi)
    }
}

impl Source for Live<'_, '_, '_> {
    fn queue(&self, number: usize) -> Option<QueueState> {
        let queue = self.queues.get(number)?;
        let ring = queue.ring();
        let mut state =
            QueueState::new(queue.id(), ring.size(), ring.read_index(), ring.write_index());
        (state.fault, state.awaits_doorbell) = (queue.fault(), queue.doorbell().has_sleeper());
        if let Some(intercept) = self.intercept(number) {
            let wrapped = self.queues.iter().position(|it| it.abi() == intercept.wrapped.abi());
            // A number past the last is a queue that is not listed.
            state.wraps = wrapped.or(Some(self.queues.len()));
            state.held = intercept.overflow().held().len();
        }
        Some(state)
    }

    fn held(&self, number: usize, place: usize) -> Option<Packet> {
        self.intercept(number)?.overflow().packet(place)
    }

    fn packet(&self, number: usize, id: u64) -> Option<Packet> {
        self.queues.get(number)?.ring().pending(id)
    }

    fn value(&self, signal: SignalHandle) -> Option<i64> {
        self.signals.value(signal)
    }

    fn has_failed(&self, signal: SignalHandle) -> bool {
        self.signals.has_failed(signal)
    }
}
