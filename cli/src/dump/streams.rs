//! The commands that streams hold on the host, and what they wait for.

use super::counted;
use super::process::Process;
use super::snapshot::Snapshot;
use aqlite_core::abi::{Condition, Packet, PacketKind, SignalHandle};
use aqlite_core::dump::Source;
use aqlite_os_linux::probe::{StateLayout, StreamRow};
use std::fmt::{self, Write};
use zerocopy::TryFromBytes;

/// The most entries that are copied from one stream.
const MOST_ENTRIES: u64 = 1 << 20;

/// The core's `Work`, with addresses in place of references.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(usize)]
#[allow(dead_code, reason = "values are made from another process's bytes")]
pub enum Work {
    Packet(Packet),
    Replay,
    CopyEngine,
    Host(HostWork),
    Until(Until, i64),
    UntilInRing,
    Wait(Dependency),
    ForeignFence(Event),
    Nothing,
}

/// The core's `HostWork`.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(usize)]
#[allow(dead_code, reason = "values are made from another process's bytes")]
pub enum HostWork {
    Function(usize),
    Transfer,
    Recorded,
}

/// The core's `Dependency`.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(usize)]
#[allow(dead_code, reason = "values are made from another process's bytes")]
pub enum Dependency {
    Event(Event),
    EndOf(Event),
    User(usize),
    Signal(usize),
}

#[derive(Clone, Copy, TryFromBytes)]
#[repr(C)]
pub struct Event {
    stream: usize,
    sequence: u64,
}

#[derive(Clone, Copy, TryFromBytes)]
#[repr(C)]
pub struct Until {
    pub signal: usize,
    condition: Condition,
    operand: i64,
}

/// What is left of a command that has not gone into the ring.
#[derive(Default)]
pub struct Command {
    /// Its event's sequence number.
    pub number: u64,
    /// Its dependencies and its steps, in order.
    pub work: Vec<Work>,
    /// The signal that it is to store a value in.
    writes: Option<SignalHandle>,
}

impl Command {
    /// The signals that it is to complete or write.
    pub fn signals(&self) -> impl Iterator<Item = SignalHandle> {
        let completed = self.work.iter().filter_map(|work| match work {
            Work::Packet(packet) => Some(packet.completion_signal()),
            _ => None,
        });
        completed.chain(self.writes)
    }
}

pub struct StreamCopy {
    /// By which events name it.
    address: u64,
    /// Its queue's slot.
    pub queue: usize,
    /// The signal that its waiters watch.
    pub progress: SignalHandle,
    /// The thread that is inside one of its host steps, callbacks or release functions, or 0.
    pub caller: u64,
    /// Whether that is inside the first held command.
    pub is_in_step: bool,
    /// Whether the first held command is a host step that has asked to be called again.
    is_deferred: bool,
    pub held: Vec<Command>,
}

impl StreamCopy {
    pub fn take(process: &Process, row: &StreamRow) -> Option<Self> {
        let layout: StateLayout = process.read(Some(row.layout).filter(|_| row.stream != 0)?)?;
        let at = |offset: u16| row.state.wrapping_add(offset.into());
        let number = |offset: u16| process.read::<u64>(at(offset));
        let word = |address: u64| process.read::<usize>(address).map(|word| word as u64);
        let [entries, capacity] =
            process.read::<[usize; 2]>(at(layout.entries))?.map(|it| it as u64);
        let (encoded, accepted) = (number(layout.encoded)?, number(layout.accepted)?);

        let (mut held, mut command) = (Vec::new(), Command::default());
        for sequence in (encoded..accepted).take(capacity.min(MOST_ENTRIES) as usize) {
            let size = u64::from(layout.entry_bytes);
            let address = entries.wrapping_add((sequence % capacity).wrapping_mul(size));
            let entry: Vec<u8> = process.read_array(address, size)?;
            // An entry that is being written may be of no kind.
            let work = Work::try_read_from_prefix(entry.get(layout.work.into()..)?);
            let work = work.map_or(Work::Nothing, |(work, _)| work);
            if matches!(work, Work::Host(HostWork::Function(it)) if it as u64 == row.signal_writer)
            {
                let block = word(address + u64::from(layout.block));
                command.writes = block.and_then(|block| process.read(block)).map(SignalHandle);
            }
            command.work.push(work);
            if *entry.get(usize::from(layout.last))? != 0 {
                held.push(Command { number: sequence, ..std::mem::take(&mut command) });
            }
        }
        let (server, serving) = (word(at(layout.server))?, number(layout.serving)?);
        Some(Self {
            address: row.stream,
            queue: row.queue as usize,
            progress: SignalHandle(word(at(layout.progress))?),
            caller: if server != 0 { server } else { word(at(layout.releaser))? },
            is_in_step: server != 0 && serving == encoded,
            is_deferred: number(layout.deferred)? == encoded,
            held,
        })
    }
}

impl Snapshot<'_> {
    /// The slot of the stream that an event belongs to, unless that has ended.
    pub fn stream_of(&self, event: Event) -> Option<usize> {
        self.all_streams().find(|(_, it)| it.address == event.stream as u64).map(|(slot, _)| slot)
    }

    /// Whether a packet that was given to the stream's queue has yet to complete.
    pub fn is_busy(&self, stream: &StreamCopy) -> bool {
        self.stack(stream.queue)
            .any(|(_, it)| it.packets.len() + it.held.len() + it.running.len() > 0)
    }
}

pub fn write(out: &mut String, snapshot: &Snapshot<'_>, most: usize) -> fmt::Result {
    for (number, stream) in snapshot.all_streams() {
        let (name, queue) = (snapshot.stream_name(number), snapshot.queue_name(stream.queue));
        match (stream.held.len(), snapshot.is_busy(stream)) {
            (0, false) => writeln!(out, "{name} on {queue}: no command is pending"),
            (0, true) => writeln!(out, "{name} on {queue}: its commands are in the queue"),
            (count, _) => writeln!(out, "{name} on {queue}: {} held", counted(count, "command")),
        }?;
        if stream.caller != 0 && !stream.is_in_step {
            writeln!(out, "  a callback is running")?;
        }
        for (place, command) in stream.held.iter().enumerate().take(most) {
            writeln!(out, "  command {}: {}", command.number, describe(snapshot, stream, command))?;
            let mut waits: Vec<String> =
                command.work.iter().filter_map(|work| awaited(snapshot, number, work)).collect();
            if place == 0 && stream.is_in_step {
                writeln!(out, "      running on the host")?;
            } else if place == 0 && waits.is_empty() {
                waits.push(match (snapshot.is_busy(stream), stream.is_deferred) {
                    (_, true) => "a word of memory, or for its child kernels".into(),
                    (true, _) => format!("the earlier packets of {queue}"),
                    _ if stream.caller != 0 => "the callback".into(),
                    _ => "the stream's thread or, in poll mode, for the program to poll".into(),
                });
            }
            waits.iter().try_for_each(|wait| writeln!(out, "      waiting for {wait}"))?;
        }
        if stream.held.len() > most {
            writeln!(out, "  and {} more", stream.held.len() - most)?;
        }
    }
    Ok(())
}

/// Says what a command does. A launch may have host steps around its dispatch.
fn describe(snapshot: &Snapshot<'_>, stream: &StreamCopy, command: &Command) -> String {
    let kernel = command.work.iter().find_map(|work| match work {
        Work::Packet(packet) => match packet.kind() {
            PacketKind::KernelDispatch(dispatch) => {
                Some(snapshot.describe_kernel(stream.queue, dispatch))
            }
            _ => None,
        },
        _ => None,
    });
    match (kernel, command.writes, command.work.last()) {
        (Some(kernel), ..) => format!("dispatch {kernel}"),
        (_, Some(signal), _) => format!("write of signal {signal:?}"),
        (.., Some(Work::Host(HostWork::Function(_)))) => "host function".into(),
        (.., Some(Work::Host(HostWork::Transfer) | Work::CopyEngine)) => "copy or fill".into(),
        (.., Some(Work::Host(HostWork::Recorded) | Work::Replay)) => "replay".into(),
        (.., Some(Work::Until(..))) => "wait for a signal".into(),
        _ => "marker or packet".into(),
    }
}

/// What an entry of stream `own` waits for, unless that is known to have happened.
fn awaited(snapshot: &Snapshot<'_>, own: usize, work: &Work) -> Option<String> {
    let unmet = |address: usize, holds: &dyn Fn(i64) -> bool| {
        Some(SignalHandle(address as u64))
            .filter(|&signal| !snapshot.value(signal).is_some_and(holds))
    };
    match *work {
        Work::Wait(Dependency::Event(event) | Dependency::EndOf(event))
        | Work::ForeignFence(event) => {
            let stream = snapshot.stream_of(event).filter(|&stream| stream != own)?;
            let other = snapshot.streams[stream].as_ref()?;
            let is_held = other.held.first().is_some_and(|first| first.number <= event.sequence);
            (is_held || snapshot.is_busy(other))
                .then(|| format!("command {} of {}", event.sequence, snapshot.stream_name(stream)))
        }
        Work::Wait(Dependency::User(signal)) => {
            let signal = unmet(signal, &|value| value == 0)?;
            Some(match snapshot.completers(signal) {
                [] => format!("user event {signal:?}, which the program has not set"),
                _ => format!("user event {}", snapshot.describe_signal(signal)),
            })
        }
        Work::Wait(Dependency::Signal(signal)) => Some(format!(
            "signal {}",
            snapshot.describe_signal(unmet(signal, &|value| value == 0)?)
        )),
        Work::Until(Until { signal, condition, operand }, mask) => {
            let signal = unmet(signal, &|value| condition.holds(value & mask, operand))?;
            Some(format!("signal {}", snapshot.describe_signal(signal)))
        }
        _ => None,
    }
}
