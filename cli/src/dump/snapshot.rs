//! A copy of one runtime's queues, streams and waiting threads, and the source of the core's report.

use super::links::Link;
use super::process::Process;
use super::streams::StreamCopy;
use super::threads::Thread;
use super::{image, name_of};
use crate::names::printable;
use aqlite_core::Error;
use aqlite_core::abi::{AmdQueue, AmdSignal, HsaQueue, KernelDispatch, Packet, SignalHandle};
use aqlite_core::dump::{QueueState, Source};
use aqlite_os_linux::probe::{Directory, Layouts, Row, closure_name, registered_kernel};
use rustc_hash::FxHashMap;
use std::fmt::{self, Write};
use std::mem::offset_of;
use zerocopy::{FromBytes, IntoBytes};

/// The most packets that are copied from one ring or overflow.
const MOST_PACKETS: u64 = 1 << 20;

/// What is to complete a signal. Queues and streams are numbered by their slots.
#[derive(Clone, Copy)]
pub enum Completer {
    /// A packet that has left this queue's ring, by its id.
    Running(usize, u64),
    Pending(usize, u64),
    /// A packet in this intercept queue's overflow, by its place.
    Held(usize, usize),
    /// A command that this stream holds, by its number.
    Command(usize, u64),
}

pub struct QueueCopy {
    pub state: QueueState,
    pub doorbell: SignalHandle,
    /// The address of its link's region, or 0.
    pub link: u64,
    name: String,
    /// From the read index on.
    pub packets: Vec<Packet>,
    /// An intercept queue's overflow.
    pub held: Vec<Packet>,
    /// Dispatches that have left the ring, and that a worker or a link's server has. The oldest is first.
    pub running: Vec<(u64, Packet)>,
}

pub struct Snapshot<'a> {
    pub process: &'a Process,
    pub directory: Directory,
    /// By slot of the runtime's table.
    pub queues: Vec<Option<QueueCopy>>,
    pub streams: Vec<Option<StreamCopy>>,
    pub threads: Vec<Thread>,
    /// Where each worker is in emulated code.
    pub waves: Vec<String>,
    completers: FxHashMap<u64, Vec<Completer>>,
}

impl<'a> Snapshot<'a> {
    /// A copy of everything but the threads, which belong to the whole process.
    pub fn take(process: &'a Process, directory: Directory) -> Self {
        let streams = process.read_table(directory.streams);
        let mut snapshot = Self {
            process,
            directory,
            queues: Vec::new(),
            streams: streams.iter().map(|row| StreamCopy::take(process, row)).collect(),
            threads: Vec::new(),
            waves: Vec::new(),
            completers: FxHashMap::default(),
        };
        let rows: Vec<Row> = process.read_table(directory.rows);
        snapshot.queues =
            (0..).zip(&rows).map(|(slot, row)| snapshot.copy_queue(slot, row)).collect();
        for worker in 0..directory.workers[1] {
            snapshot.note_running(directory.workers[0] + worker * Layouts::WORKER as u64);
        }
        snapshot.completers = snapshot.find_completers();
        snapshot
    }

    fn field<T: FromBytes + IntoBytes>(&self, address: u64, offset: usize) -> Option<T> {
        self.process.read(address.checked_add(offset as u64).filter(|_| address != 0)?)
    }

    fn copy_queue(&self, slot: u32, row: &Row) -> Option<QueueCopy> {
        let size = self
            .field::<u32>(row.queue, offset_of!(HsaQueue, size))
            .filter(|size| size.is_power_of_two())?;
        let word = |offset: usize| self.field::<u64>(row.queue, offset);
        let (id, base) =
            (word(offset_of!(HsaQueue, id))?, word(offset_of!(HsaQueue, base_address))?);
        let (read, write) =
            (word(offset_of!(AmdQueue, read_index))?, word(offset_of!(AmdQueue, write_index))?);
        let mut state = QueueState::new(id, size, read, write);
        state.fault =
            self.value(SignalHandle(row.status)).and_then(|code| Error::from_code(code as u8));
        state.wraps = (row.wraps as usize).checked_sub(1);
        let doorbell = SignalHandle(word(offset_of!(HsaQueue, doorbell_signal))?);
        let watchers: Option<u32> = self.signal_field(doorbell, Layouts::SIGNAL_WATCHERS);
        state.awaits_doorbell = watchers.is_some_and(|bits| bits & Layouts::SLEEPERS != 0);

        let (size, stride) = (u64::from(size), size_of::<Packet>() as u64);
        let (first, pending) =
            (read % size, write.saturating_sub(read).min(size).min(MOST_PACKETS));
        let before_wrap = pending.min(size - first);
        let mut packets: Vec<Packet> =
            self.process.read_array(base.wrapping_add(first * stride), before_wrap)?;
        packets.extend(self.process.read_array::<Packet>(base, pending - before_wrap)?);
        let held = self.copy_overflow(row.overflow).unwrap_or_default();
        state.held = held.len();
        let (link, name) = (row.link, name_of(row.name.as_bytes()));
        let mut running = Vec::new();
        if let Some(link) = (link != 0).then(|| Link::at(self.process, link)).flatten() {
            let pending = link.pending();
            // Whoever rings sends the packets, unless they must wait for the server.
            state.awaits_doorbell = pending.is_empty();
            running.extend(pending.iter().filter_map(|it| self.in_flight(slot, row, it.0)));
        }
        Some(QueueCopy { state, doorbell, link, name, packets, held, running })
    }

    /// The dispatch that a link's request stands for, if it is from the queue in `slot`.
    fn in_flight(&self, slot: u32, row: &Row, request: u32) -> Option<(u64, Packet)> {
        let [table, count, stride] = row.in_flight;
        let entry = table + u64::from(request.wrapping_sub(1)).checked_rem(count)? * stride;
        let (id, owner): (u64, u32) = (self.field(entry, 64)?, self.field(entry, 72)?);
        (owner == slot).then(|| Some((id, self.field(entry, 0)?)))?
    }

    fn copy_overflow(&self, overflow: u64) -> Option<Vec<Packet>> {
        let [base, start, end] = self.field::<[usize; 3]>(overflow, 0)?.map(|word| word as u64);
        let first = base.checked_add(start.checked_mul(size_of::<Packet>() as u64)?)?;
        self.process.read_array(first, end.saturating_sub(start).min(MOST_PACKETS))
    }

    /// The queue and the packet id of the call of a kernel at `running`.
    pub fn dispatch_of(&self, running: u64) -> Option<(usize, u64)> {
        let correlation: u64 = self.field(running, Layouts::RUNNING_CORRELATION)?;
        let id: u64 = self.field(running, Layouts::RUNNING_PACKET_ID)?;
        let number = (correlation >> 32) as usize;
        // A worker that has moved on meanwhile may have been read in pieces that do not match.
        let place = id % u64::from(self.copy(number)?.state.size);
        (place == correlation & u64::from(u32::MAX)).then_some((number, id))
    }

    fn note_running(&mut self, worker: u64) -> Option<()> {
        let running: u64 = self.field(worker, Layouts::WORKER_RUNNING)?;
        let (number, id) = self.dispatch_of(running)?;
        let packet: Packet = self.field(self.field(running, Layouts::RUNNING_PACKET)?, 0)?;
        let pc: u64 = self.field(worker, Layouts::WORKER_SIMULATED_PC)?;
        let queue = self.queues.get_mut(number)?.as_mut()?;
        if let Err(place) = queue.running.binary_search_by_key(&id, |it| it.0) {
            queue.running.insert(place, (id, packet));
        }
        if pc != 0 {
            let dispatch: KernelDispatch = zerocopy::transmute!(packet);
            let offset =
                pc.wrapping_sub(image::entry(self.process, dispatch.kernel_object)?) as i64;
            let (number, sign) = (queue.state.id, if offset < 0 { "-" } else { "" });
            let distance = offset.unsigned_abs();
            self.waves.push(format!(
                "queue {number} #{id}: a wave is at offset {sign}{distance:#x} of its kernel"
            ));
        }
        Some(())
    }

    fn find_completers(&self) -> FxHashMap<u64, Vec<Completer>> {
        let mut all: FxHashMap<u64, Vec<Completer>> = FxHashMap::default();
        let mut add = |signal: SignalHandle, completer| {
            if !signal.is_none() {
                all.entry(signal.0).or_default().push(completer);
            }
        };
        for (number, queue) in self.all_queues() {
            for (id, packet) in &queue.running {
                add(packet.completion_signal(), Completer::Running(number, *id));
            }
            for (place, packet) in queue.held.iter().enumerate() {
                add(packet.completion_signal(), Completer::Held(number, place));
            }
            let ring = (queue.state.read..).zip(&queue.packets);
            for (id, packet) in ring.filter(|(_, packet)| !packet.header().is_invalid()) {
                add(packet.completion_signal(), Completer::Pending(number, id));
            }
        }
        for (number, stream) in self.all_streams() {
            for command in &stream.held {
                command
                    .signals()
                    .for_each(|it| add(it, Completer::Command(number, command.number)));
            }
        }
        all
    }

    pub fn completers(&self, signal: SignalHandle) -> &[Completer] {
        self.completers.get(&signal.0).map_or(&[], Vec::as_slice)
    }

    /// Whether the handle is of a slot in the runtime's own table.
    pub fn has_signal(&self, signal: SignalHandle) -> bool {
        let ([base, count], size) = (self.directory.signals, Layouts::SIGNAL as u64);
        signal.0.checked_sub(base).is_some_and(|offset| offset % size == 0 && offset / size < count)
    }

    /// A field of a signal, which may also be one that is shared with another process.
    fn signal_field<T: FromBytes + IntoBytes>(
        &self,
        signal: SignalHandle,
        offset: usize,
    ) -> Option<T> {
        let is_shared = || {
            signal.0.is_multiple_of(align_of::<AmdSignal>() as u64)
                && self.field(signal.0, offset_of!(AmdSignal, kind)) == Some(AmdSignal::USER)
        };
        (self.has_signal(signal) || is_shared()).then(|| self.field(signal.0, offset))?
    }

    /// A signal, its value, and what is to complete it.
    pub fn describe_signal(&self, signal: SignalHandle) -> String {
        let Some(value) = self.value(signal) else {
            return format!("{signal:?}, which does not exist");
        };
        match self.has_failed(signal) {
            true => format!("{signal:?} = {value}, whose work has failed"),
            false => format!("{signal:?} = {value}, {}", self.describe_completer(signal)),
        }
    }

    fn describe_completer(&self, signal: SignalHandle) -> String {
        match self.completers(signal).first() {
            Some(&(Completer::Running(queue, id) | Completer::Pending(queue, id))) => {
                format!("completed by #{id} of {}", self.queue_name(queue))
            }
            Some(&Completer::Held(queue, place)) => {
                format!("completed by held #{place} of {}", self.queue_name(queue))
            }
            Some(&Completer::Command(stream, command)) => {
                format!("completed by command {command} of {}", self.stream_name(stream))
            }
            None if !self.has_signal(signal) => "which another process or runtime may write".into(),
            None => "which no pending packet completes".into(),
        }
    }

    pub fn queue_name(&self, number: usize) -> String {
        aqlite_core::dump::queue_name(self, number).to_string()
    }

    pub fn stream_name(&self, number: usize) -> String {
        let stream = self.streams.get(number).and_then(Option::as_ref);
        match stream.and_then(|stream| self.name(stream.queue)) {
            Some(name) => format!("stream {number} \"{name}\""),
            None => format!("stream {number}"),
        }
    }

    pub fn all_queues(&self) -> impl Iterator<Item = (usize, &QueueCopy)> {
        self.queues.iter().enumerate().filter_map(|(number, it)| Some((number, it.as_ref()?)))
    }

    pub fn all_streams(&self) -> impl Iterator<Item = (usize, &StreamCopy)> {
        self.streams.iter().enumerate().filter_map(|(number, it)| Some((number, it.as_ref()?)))
    }

    /// Queue `number`, and each queue below it.
    pub fn stack(&self, number: usize) -> impl Iterator<Item = (usize, &QueueCopy)> {
        let with_copy = |number: usize| Some((number, self.copy(number)?));
        std::iter::successors(with_copy(number), move |(_, queue)| with_copy(queue.state.wraps?))
            .take(self.queues.len())
    }

    /// The name of a kernel that was given to queue `number`.
    pub fn describe_kernel(&self, number: usize, dispatch: &KernelDispatch) -> String {
        let name = match self.stack(number).find(|(_, queue)| queue.link != 0) {
            Some((_, queue)) => {
                Link::at(self.process, queue.link).and_then(|it| it.kernel_name(dispatch))
            }
            None => self.kernel_name(dispatch).map(|name| printable(&name)),
        };
        name.filter(|name| !name.is_empty())
            .unwrap_or_else(|| format!("kernel {:?}", dispatch.kernel_object))
    }

    fn kernel_name(&self, dispatch: &KernelDispatch) -> Option<Vec<u8>> {
        if let Some((address, length)) = closure_name(dispatch) {
            return self.process.read_array(address, length as u64);
        }
        let [base, count] = self.directory.kernels;
        let Some(index) = registered_kernel(dispatch.kernel_object).filter(|&index| index < count)
        else {
            return image::kernel_name(self.process, dispatch.kernel_object);
        };
        let address = base + index * Layouts::KERNEL as u64 + Layouts::KERNEL_NAME as u64;
        let name: Vec<u8> =
            self.process.read_array(address, (Layouts::KERNEL - Layouts::KERNEL_NAME) as u64)?;
        Some(name.into_iter().take_while(|&byte| byte != 0).collect())
    }

    pub fn copy(&self, number: usize) -> Option<&QueueCopy> {
        self.queues.get(number)?.as_ref()
    }
}

impl Source for Snapshot<'_> {
    fn queue(&self, number: usize) -> Option<QueueState> {
        Some(self.copy(number)?.state)
    }

    fn packet(&self, number: usize, id: u64) -> Option<Packet> {
        let queue = self.copy(number)?;
        let packet = queue.packets.get(id.checked_sub(queue.state.read)? as usize)?;
        (!packet.header().is_invalid()).then_some(*packet)
    }

    fn held(&self, number: usize, place: usize) -> Option<Packet> {
        self.copy(number)?.held.get(place).copied()
    }

    fn running(&self, number: usize) -> &[(u64, Packet)] {
        self.copy(number).map_or(&[], |queue| &queue.running)
    }

    fn value(&self, signal: SignalHandle) -> Option<i64> {
        self.signal_field(signal, offset_of!(AmdSignal, value))
    }

    fn has_failed(&self, signal: SignalHandle) -> bool {
        self.signal_field::<u8>(signal, Layouts::SIGNAL_FAILURE).is_some_and(|code| code != 0)
    }

    /// An intercept queue has the id of the queue that it wraps, and so they share a name.
    fn name(&self, number: usize) -> Option<&str> {
        let id = self.copy(number)?.state.id;
        let named = self.all_queues().find(|(_, it)| it.state.id == id && !it.name.is_empty());
        named.map(|(_, queue)| queue.name.as_str())
    }

    fn write_completer(&self, out: &mut dyn Write, signal: SignalHandle) -> fmt::Result {
        out.write_str(&self.describe_completer(signal))
    }

    fn write_dispatch(
        &self,
        out: &mut dyn Write,
        number: usize,
        dispatch: &KernelDispatch,
    ) -> fmt::Result {
        out.write_str(&self.describe_kernel(number, dispatch))
    }
}
