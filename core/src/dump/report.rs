//! The report's words.

use super::graph::{self, Edge, Node, Place};
use super::{QueueState, Source};
use crate::abi::{Barrier, Condition, Packet, PacketKind};
use core::fmt::{self, Display, Write};

const UNRUNG: &str = "the doorbell has not been rung for it";

/// Writes the report for the first `nodes.len()` queues of `source`, decoding up to `packets` of
/// each. Returns how many dependency cycles there are.
///
/// # Errors
/// Those of `out`.
pub fn write_report(
    out: &mut dyn Write,
    source: &dyn Source,
    nodes: &mut [Node],
    packets: u64,
) -> Result<usize, fmt::Error> {
    graph::build(source, nodes);
    for (number, node) in nodes.iter().enumerate() {
        if let Some(queue) = source.queue(number) {
            write_queue(out, source, (number, &queue), node, packets)?;
        }
    }
    let mut cycles: usize = 0;
    for start in 0..nodes.len() {
        let Some(cycle) = graph::new_cycle(nodes, start) else {
            continue;
        };
        cycles += 1;
        let mut separator = "dependency cycle: ";
        for number in cycle.clone().chain(cycle.take(1)) {
            write!(out, "{separator}{}", queue_name(source, number))?;
            separator = " -> ";
        }
        out.write_str("\n")?;
    }
    Ok(cycles)
}

/// What the report calls queue `number`.
pub fn queue_name(source: &dyn Source, number: usize) -> impl Display {
    fmt::from_fn(move |f| match source.queue(number) {
        Some(queue) => {
            let kind = queue.wraps.map_or("", |_| "intercept ");
            match queue.id {
                id @ ..crate::Queue::FIRST_SOFT_ID => write!(f, "{kind}queue {id}"),
                id => write!(f, "{kind}queue {id:#x}"),
            }?;
            source.name(number).map_or(Ok(()), |name| write!(f, " \"{name}\""))
        }
        None => f.write_str("an unknown queue"),
    })
}

fn write_queue(
    out: &mut dyn Write,
    source: &dyn Source,
    (number, queue): (usize, &QueueState),
    node: &Node,
    packets: u64,
) -> fmt::Result {
    let QueueState { size, read, write, held, .. } = queue;
    let (name, pending) = (queue_name(source, number), queue.pending_count());
    write!(out, "{name}: size {size}, read {read}, write {write}, ")?;
    match queue.fault {
        Some(cause) => write!(out, "stopped: {cause}"),
        None if pending == 0 && *held == 0 => write!(out, "empty"),
        None if *held == 0 => write!(out, "{pending} pending"),
        None => write!(out, "{pending} pending, {held} held"),
    }?;
    out.write_str(if node.is_blocked() { ", blocked\n" } else { "\n" })?;
    let next = if *held > 0 { Place::Held(0) } else { Place::Pending(*read) };
    let most = usize::try_from(packets.max(1)).unwrap_or(usize::MAX);
    for (place, packet) in graph::packets(source, (number, queue), most) {
        let state = if matches!(place, Place::Running(_)) { "running: " } else { "" };
        write!(out, "  {place} {state}")?;
        match packet {
            Some(packet) => write_packet(out, source, number, &packet),
            None if matches!(place, Place::Held(_)) => out.write_str("has moved on"),
            None => out.write_str("reserved, but its header is not written"),
        }?;
        out.write_str("\n")?;
        for edge in node.waits.iter().flatten().filter(|_| place == next) {
            write_wait(out, source, edge)?;
        }
        let is_ready = place == Place::Pending(*read) && packet.is_some() && !node.is_blocked();
        if is_ready && *held == 0 && queue.fault.is_none() && source.running(number).is_empty() {
            if queue.wraps.is_some() {
                writeln!(out, "      {UNRUNG}, or an interceptor has not returned")?;
            } else if queue.awaits_doorbell {
                writeln!(out, "      {UNRUNG}")?;
            }
        }
        if let Some([(id, _), rest @ ..]) = source.running(number).get(most - 1..)
            && place == Place::Running(*id)
            && !rest.is_empty()
        {
            writeln!(out, "  and {} more begun", rest.len())?;
        }
        if place == Place::Held(most - 1) && *held > most {
            writeln!(out, "  and {} more held", held - most)?;
        }
    }
    match pending.saturating_sub(most as u64) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more"),
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running(id) | Self::Pending(id) => write!(f, "#{id}"),
            Self::Held(place) => write!(f, "held #{place}"),
        }
    }
}

fn write_wait(out: &mut dyn Write, source: &dyn Source, edge: &Edge) -> fmt::Result {
    let signal = edge.signal;
    out.write_str("      waiting for ")?;
    if let Some((wrapped, _)) = edge.completer.filter(|_| signal.is_none()) {
        return writeln!(out, "room in {}", queue_name(source, wrapped));
    }
    let Some(value) = source.value(signal) else {
        return writeln!(out, "signal {signal:?}, which does not exist");
    };
    write!(out, "signal {signal:?} = {value}, ")?;
    match edge.completer {
        _ if source.has_failed(signal) => writeln!(out, "whose work has failed"),
        Some((queue, place)) => {
            writeln!(out, "completed by {place} of {}", queue_name(source, queue))
        }
        None => source.write_completer(out, signal).and_then(|()| writeln!(out)),
    }
}

fn write_packet(
    out: &mut dyn Write,
    source: &dyn Source,
    number: usize,
    packet: &Packet,
) -> fmt::Result {
    match packet.kind() {
        PacketKind::KernelDispatch(dispatch) => {
            out.write_str("dispatch ")?;
            source.write_dispatch(out, number, dispatch)?;
            let ([x, y, z], [width, height, depth]) = (dispatch.grid_size, dispatch.workgroup_size);
            write!(out, ", grid {x}x{y}x{z}, workgroup {width}x{height}x{depth}")
        }
        PacketKind::AgentDispatch(call) => write!(out, "agent dispatch {}", call.function),
        PacketKind::BarrierAnd(barrier) => write_barrier(out, "and", barrier),
        PacketKind::BarrierOr(barrier) => write_barrier(out, "or", barrier),
        PacketKind::BarrierValue(barrier) => {
            let relation = match Condition::from_number(barrier.condition) {
                Some(Condition::Equal) => "==",
                Some(Condition::NotEqual) => "!=",
                Some(Condition::Less) => "<",
                Some(Condition::AtLeast) => ">=",
                None => "(malformed)",
            };
            write!(
                out,
                "barrier-value ({:?} & {:#x}) {relation} {}",
                barrier.signal, barrier.mask, barrier.value
            )
        }
        PacketKind::Marker(_) => return out.write_str("marker"),
        PacketKind::Vendor(vendor) => write!(out, "vendor packet of format {}", vendor.format),
        PacketKind::Invalid | PacketKind::Unknown(_) => {
            return write!(out, "malformed, header {:#06x}", packet.header().0);
        }
    }?;
    if packet.header().barrier() {
        out.write_str(", barrier bit")?;
    }
    match packet.completion_signal() {
        signal if signal.is_none() => Ok(()),
        signal => write!(out, ", completes {signal:?}"),
    }
}

fn write_barrier(out: &mut dyn Write, kind: &str, barrier: &Barrier) -> fmt::Result {
    write!(out, "barrier-{kind}")?;
    let mut separator = " on";
    for signal in barrier.dependencies.iter().filter(|it| !it.is_none()) {
        write!(out, "{} {signal:?}", core::mem::take(&mut separator))?;
    }
    Ok(())
}
