//! Which queue waits for which, and which of them can never go on.

use super::{QueueState, Source};
use crate::abi::{Barrier, Condition, Packet, PacketKind, SignalHandle};

const EDGES: usize = Barrier::MAX_DEPENDENCIES;

/// A report's working memory for one queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node {
    /// What the queue's next packet waits for.
    pub(super) waits: [Option<Edge>; EDGES],
    /// Whether one wait that ends is enough.
    any: bool,
    /// The queue that this one will never stop waiting for.
    stuck_on: Option<usize>,
    /// The walk that came here first, plus one.
    walk: usize,
}

/// One thing that a queue waits for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    /// None for an intercept queue, which waits for room.
    pub signal: SignalHandle,
    /// The number of the queue, and the packet, that would end the wait.
    pub completer: Option<(usize, Place)>,
}

/// Where in its queue a packet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// Under way, so that what blocks its queue does not hold it. With its id.
    Running(u64),
    /// In the overflow, this far from the first.
    Held(usize),
    /// In the ring, with its id.
    Pending(u64),
}

/// A queue's packets, oldest first, with at most `most` each from its overflow and its ring.
/// One that is not published is `None`.
pub(super) fn packets(
    source: &dyn Source,
    (number, queue): (usize, &QueueState),
    most: usize,
) -> impl Iterator<Item = (Place, Option<Packet>)> {
    let running = source.running(number).iter().map(|&(id, it)| (Place::Running(id), Some(it)));
    let held = (0..queue.held.min(most)).map(move |at| (Place::Held(at), source.held(number, at)));
    let pending = queue.pending().take(most);
    running
        .chain(held)
        .chain(pending.map(move |id| (Place::Pending(id), source.packet(number, id))))
}

impl Node {
    /// An unused node.
    pub const fn new() -> Self {
        Self { waits: [None; EDGES], any: false, stuck_on: None, walk: 0 }
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.waits.iter().any(Option::is_some)
    }

    /// The queue that this one waits for in vain, if those that are `stuck` never go on.
    fn hindrance(&self, stuck: impl Fn(usize) -> bool) -> Option<usize> {
        let hinders = |edge: &Edge| {
            let (queue, place) = edge.completer?;
            (!matches!(place, Place::Running(_)) && stuck(queue)).then_some(queue)
        };
        let mut edges = self.waits.iter().flatten();
        let escapes = self.any && edges.clone().any(|edge| hinders(edge).is_none());
        edges.find_map(hinders).filter(|_| !escapes)
    }

    /// The node of a queue whose next packet is `packet`.
    fn at(packet: &Packet, source: &dyn Source) -> Self {
        let mut node = Self::new();
        let unmet = |signal: SignalHandle, holds: &dyn Fn(i64) -> bool| {
            let waits = !signal.is_none() && !source.value(signal).is_some_and(holds);
            waits.then_some(Edge { signal, completer: None })
        };
        match packet.kind() {
            kind @ (PacketKind::BarrierAnd(barrier) | PacketKind::BarrierOr(barrier)) => {
                node.any = matches!(kind, PacketKind::BarrierOr(_));
                for (wait, &signal) in node.waits.iter_mut().zip(&barrier.dependencies) {
                    *wait = unmet(signal, &|value| value == 0);
                    if node.any && wait.is_none() && !signal.is_none() {
                        return Self::new();
                    }
                }
            }
            PacketKind::BarrierValue(barrier) => {
                let condition = Condition::from_number(barrier.condition);
                node.waits[0] = unmet(barrier.signal, &|value| {
                    condition.is_none_or(|it| it.holds(value & barrier.mask, barrier.value))
                });
            }
            _ => {}
        }
        node
    }
}

/// Fills in each queue's node.
pub(super) fn build(source: &dyn Source, nodes: &mut [Node]) {
    for (number, node) in nodes.iter_mut().enumerate() {
        *node = Node::new();
        let Some(queue) = source.queue(number).filter(|queue| queue.fault.is_none()) else {
            continue;
        };
        let next = source.packet(number, queue.read);
        let Some(wrapped) = queue.wraps else {
            *node = next.map_or(Node::new(), |packet| Node::at(&packet, source));
            continue;
        };
        // With the wrapped queue empty, it is the doorbell that has not been rung.
        let ahead = source.queue(wrapped).filter(|it| it.pending_count() > 0);
        if let Some(ahead) = ahead.filter(|_| queue.held > 0 || next.is_some()) {
            let completer = Some((wrapped, Place::Pending(ahead.read)));
            node.waits[0] = Some(Edge { signal: SignalHandle::NONE, completer });
        }
    }
    // Blocked queues first: where several packets count a signal down, theirs is the one to name.
    for blocked in [true, false] {
        for number in 0..nodes.len() {
            if nodes.get(number).is_some_and(Node::is_blocked) == blocked {
                find_completers(source, number, nodes);
            }
        }
    }
    find_stuck(nodes);
}

fn find_completers(source: &dyn Source, number: usize, nodes: &mut [Node]) {
    let Some(queue) = source.queue(number) else {
        return;
    };
    for (place, packet) in packets(source, (number, &queue), usize::MAX) {
        let signal = packet.map_or(SignalHandle::NONE, |it| it.completion_signal());
        if signal.is_none() {
            continue;
        }
        for edge in nodes.iter_mut().flat_map(|it| &mut it.waits).flatten() {
            // One that is still to run is the one to name, rather than one that is running.
            if edge.signal == signal
                && matches!(edge.completer, None | Some((_, Place::Running(_))))
            {
                edge.completer = Some((number, place));
            }
        }
    }
}

/// Takes every blocked queue to be stuck, then lets go of those that wait only for others.
fn find_stuck(nodes: &mut [Node]) {
    for node in nodes.iter_mut() {
        node.stuck_on = node.hindrance(|_| true);
    }
    let mut changed = true;
    while core::mem::take(&mut changed) {
        for number in 0..nodes.len() {
            let stuck = |other: usize| nodes.get(other).is_some_and(|it| it.stuck_on.is_some());
            let stuck_on = nodes.get(number).and_then(|node| node.hindrance(stuck));
            if let Some(node) = nodes.get_mut(number) {
                changed |= core::mem::replace(&mut node.stuck_on, stuck_on) != stuck_on;
            }
        }
    }
}

/// Follows the waits from queue `start`, and returns the queues of the cycle that they lead to,
/// unless an earlier call has.
pub(super) fn new_cycle(
    nodes: &mut [Node],
    start: usize,
) -> Option<impl Iterator<Item = usize> + Clone> {
    let mut at = start;
    loop {
        let node = nodes.get_mut(at)?;
        match node.walk {
            0 => (node.walk, at) = (start + 1, node.stuck_on?),
            walk if walk == start + 1 => break,
            _ => return None,
        }
    }
    let nodes: &[Node] = nodes;
    Some(core::iter::successors(Some(at), move |&queue| {
        nodes.get(queue)?.stuck_on.filter(|&next| next != at)
    }))
}
