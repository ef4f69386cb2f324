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
    /// Whether the queue can go on, or waits only for the host.
    released: bool,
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
    /// How many more packets must complete the signal, beyond those known to be able to.
    needed: i64,
    /// How many packets that complete it are not known to be able to.
    held_up: u64,
}

impl Edge {
    /// Whether the wait needs a packet that is held up.
    fn is_in_vain(&self) -> bool {
        self.needed > 0 && self.held_up > 0
    }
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

/// A queue's packets, oldest first, with at most `most` of each kind of place.
/// One that is not published is `None`.
pub(super) fn packets(
    source: &dyn Source,
    (number, queue): (usize, &QueueState),
    most: usize,
) -> impl Iterator<Item = (Place, Option<Packet>)> {
    let running =
        source.running(number).iter().take(most).map(|&(id, it)| (Place::Running(id), Some(it)));
    let held = (0..queue.held.min(most)).map(move |at| (Place::Held(at), source.held(number, at)));
    let pending = queue.pending().take(most);
    running
        .chain(held)
        .chain(pending.map(move |id| (Place::Pending(id), source.packet(number, id))))
}

impl Node {
    /// An unused node.
    pub const fn new() -> Self {
        Self { waits: [None; EDGES], any: false, released: false, stuck_on: None, walk: 0 }
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.waits.iter().any(Option::is_some)
    }

    /// The wait that keeps this queue from ever going on, if no more queues are released.
    fn hindrance(&self) -> Option<&Edge> {
        let mut edges = self.waits.iter().flatten();
        let escapes = self.any && !edges.clone().all(Edge::is_in_vain);
        edges.find(|edge| edge.is_in_vain()).filter(|_| !escapes)
    }

    /// The node of a queue whose next packet is `packet`.
    fn at(packet: &Packet, source: &dyn Source) -> Self {
        let mut node = Self::new();
        // The wait ends when the value, which each completion lowers by one, is down to `goal`.
        let unmet = |signal: SignalHandle, holds: &dyn Fn(i64) -> bool, goal: i64| {
            let value = source.value(signal);
            let needed = value.map_or(1, |value| value.saturating_sub(goal).max(1));
            let waits = !signal.is_none() && !value.is_some_and(holds);
            waits.then_some(Edge { signal, completer: None, needed, held_up: 0 })
        };
        match packet.kind() {
            kind @ (PacketKind::BarrierAnd(barrier) | PacketKind::BarrierOr(barrier)) => {
                node.any = matches!(kind, PacketKind::BarrierOr(_));
                for (wait, &signal) in node.waits.iter_mut().zip(&barrier.dependencies) {
                    *wait = unmet(signal, &|value| value == 0, 0);
                    if node.any && wait.is_none() && !signal.is_none() {
                        return Self::new();
                    }
                }
            }
            PacketKind::BarrierValue(barrier) => {
                let condition = Condition::from_number(barrier.condition);
                let holds = |value: i64| {
                    condition.is_none_or(|it| it.holds(value & barrier.mask, barrier.value))
                };
                let goal = match condition.filter(|_| barrier.mask == -1) {
                    Some(Condition::Equal) => barrier.value,
                    Some(Condition::Less) => barrier.value.saturating_sub(1),
                    _ => i64::MAX,
                };
                node.waits[0] = unmet(barrier.signal, &holds, goal);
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
            node.waits[0] =
                Some(Edge { signal: SignalHandle::NONE, completer, needed: 1, held_up: 1 });
        }
    }
    release_all_that_can_go_on(source, nodes);
    name_completers(source, nodes);
    for node in nodes.iter_mut().filter(|node| !node.released) {
        node.stuck_on = node.hindrance().and_then(|edge| edge.completer).map(|(queue, _)| queue);
    }
}

/// Visits each wait for a signal that a packet of queue `number` completes.
fn for_each_wait_on(
    source: &dyn Source,
    number: usize,
    nodes: &mut [Node],
    visit: &dyn Fn(&mut Edge, Place),
) {
    let Some(queue) = source.queue(number) else {
        return;
    };
    for (place, packet) in packets(source, (number, &queue), usize::MAX) {
        let signal = packet.map_or(SignalHandle::NONE, |it| it.completion_signal());
        if !signal.is_none() {
            edges(nodes).filter(|edge| edge.signal == signal).for_each(|edge| visit(edge, place));
        }
    }
}

fn edges(nodes: &mut [Node]) -> impl Iterator<Item = &mut Edge> {
    nodes.iter_mut().flat_map(|node| &mut node.waits).flatten()
}

/// Takes every packet that is not running to be held up, then lets go of one queue after another.
fn release_all_that_can_go_on(source: &dyn Source, nodes: &mut [Node]) {
    for number in 0..nodes.len() {
        for_each_wait_on(source, number, nodes, &|edge, place| match place {
            Place::Running(_) => edge.needed -= 1,
            _ => edge.held_up += 1,
        });
    }
    let is_next = |node: &Node| !node.released && node.hindrance().is_none();
    while let Some((number, node)) = nodes.iter_mut().enumerate().find(|(_, node)| is_next(node)) {
        node.released = true;
        for_each_wait_on(source, number, nodes, &|edge, place| {
            if !matches!(place, Place::Running(_)) {
                (edge.needed, edge.held_up) = (edge.needed - 1, edge.held_up.saturating_sub(1));
            }
        });
        // Only the waits for room have a completer yet.
        let waits_for_room = |edge: &&mut Edge| edge.completer.is_some_and(|it| it.0 == number);
        edges(nodes).filter(waits_for_room).for_each(|edge| edge.held_up = 0);
    }
}

/// A wait that is in vain gets a packet that is held up, and any other one that is not: one that
/// is running, if there is one.
fn name_completers(source: &dyn Source, nodes: &mut [Node]) {
    // Blocked queues first: where several packets count a signal down, theirs is the one to name.
    for blocked in [true, false] {
        for number in 0..nodes.len() {
            let Some(node) = nodes.get(number).filter(|node| node.is_blocked() == blocked) else {
                continue;
            };
            let released = node.released;
            for_each_wait_on(source, number, nodes, &|edge, place| {
                let is_running = matches!(place, Place::Running(_));
                let is_held_up = !released && !is_running;
                if (edge.completer.is_none() || is_running) && is_held_up == edge.is_in_vain() {
                    edge.completer = Some((number, place));
                }
            });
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
