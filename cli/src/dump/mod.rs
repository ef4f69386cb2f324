//! `aqlite dump`: the core's report, on a copy of another process's queues. The process is neither
//! stopped nor asked for anything.

mod image;
mod process;

use crate::names::printable;
use anyhow::Result;
use aqlite_core::Error;
use aqlite_core::abi::{AmdQueue, AmdSignal, HsaQueue, KernelDispatch, Packet, SignalHandle};
use aqlite_core::dump::{Node, QueueState, Source, write_report};
use aqlite_os_linux::probe::{Directory, Layouts, Row, closure_name, registered_kernel};
use process::Process;
use std::fmt::{self, Write};
use std::mem::offset_of;

/// The most packets that are copied from one ring or overflow.
const MOST_PACKETS: u64 = 1 << 20;

pub fn report(pid: u32, packets: u64) -> Result<String> {
    let process = Process::open(pid)?;
    let (runtimes, mut out) = (process.runtimes()?, String::new());
    for (number, &directory) in runtimes.iter().enumerate() {
        let snapshot = Snapshot::take(&process, directory);
        let count = snapshot.queues.iter().flatten().count();
        let which = if runtimes.len() > 1 { format!(", runtime {number}") } else { String::new() };
        writeln!(out, "process {pid}{which}: {count} queue{}", if count == 1 { "" } else { "s" })?;
        write_report(&mut out, &snapshot, &mut vec![Node::new(); snapshot.queues.len()], packets)?;
        snapshot.waves.iter().try_for_each(|wave| writeln!(out, "{wave}"))?;
    }
    Ok(out)
}

struct QueueCopy {
    state: QueueState,
    /// From the read index on.
    packets: Vec<Packet>,
    /// An intercept queue's overflow.
    held: Vec<Packet>,
    /// Dispatches that have left the ring, and that some worker is inside.
    running: Vec<(u64, Packet)>,
}

struct Snapshot<'a> {
    process: &'a Process,
    directory: Directory,
    /// By slot of the runtime's table.
    queues: Vec<Option<QueueCopy>>,
    /// Where each worker is in emulated code.
    waves: Vec<String>,
}

impl<'a> Snapshot<'a> {
    fn take(process: &'a Process, directory: Directory) -> Self {
        let mut snapshot = Self { process, directory, queues: Vec::new(), waves: Vec::new() };
        let rows: Vec<Row> =
            process.read_array(directory.rows[0], directory.rows[1]).unwrap_or_default();
        snapshot.queues = rows.iter().map(|row| snapshot.copy_queue(row)).collect();
        for worker in 0..directory.gauges[1] {
            snapshot.note_running(directory.gauges[0] + worker * Layouts::GAUGE as u64);
        }
        snapshot
    }

    fn field<T: zerocopy::FromBytes + zerocopy::IntoBytes>(
        &self,
        address: u64,
        offset: usize,
    ) -> Option<T> {
        self.process.read(address.checked_add(offset as u64).filter(|_| address != 0)?)
    }

    fn copy_queue(&self, row: &Row) -> Option<QueueCopy> {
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

        let (size, slot) = (u64::from(size), size_of::<Packet>() as u64);
        let (first, pending) =
            (read % size, write.saturating_sub(read).min(size).min(MOST_PACKETS));
        let before_wrap = pending.min(size - first);
        let mut packets: Vec<Packet> =
            self.process.read_array(base.wrapping_add(first * slot), before_wrap)?;
        packets.extend(self.process.read_array::<Packet>(base, pending - before_wrap)?);
        let held = self.copy_overflow(row.overflow).unwrap_or_default();
        state.held = held.len();
        Some(QueueCopy { state, packets, held, running: Vec::new() })
    }

    fn copy_overflow(&self, overflow: u64) -> Option<Vec<Packet>> {
        let [base, start, end] = self.field::<[usize; 3]>(overflow, 0)?.map(|word| word as u64);
        let first = base.checked_add(start.checked_mul(size_of::<Packet>() as u64)?)?;
        self.process.read_array(first, end.saturating_sub(start).min(MOST_PACKETS))
    }

    fn note_running(&mut self, gauge: u64) -> Option<()> {
        let running: u64 = self.field(gauge, Layouts::GAUGE_RUNNING)?;
        let correlation: u64 = self.field(running, Layouts::RUNNING_CORRELATION)?;
        let id: u64 = self.field(running, Layouts::RUNNING_PACKET_ID)?;
        let packet: Packet = self.field(self.field(running, Layouts::RUNNING_PACKET)?, 0)?;
        let pc: u64 = self.field(gauge, Layouts::GAUGE_SIMULATED_PC)?;
        let queue = self.queues.get_mut((correlation >> 32) as usize)?.as_mut()?;
        // A worker that has moved on meanwhile may have been read in pieces that do not match.
        let matches = id % u64::from(queue.state.size) == correlation & u64::from(u32::MAX);
        if let (true, Err(place)) = (matches, queue.running.binary_search_by_key(&id, |it| it.0)) {
            queue.running.insert(place, (id, packet));
        }
        if matches && pc != 0 {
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

    /// A field of a signal, if the handle is one of the runtime's.
    fn signal_field<T: zerocopy::FromBytes + zerocopy::IntoBytes>(
        &self,
        signal: SignalHandle,
        offset: usize,
    ) -> Option<T> {
        let ([base, count], size) = (self.directory.signals, Layouts::SIGNAL as u64);
        let distance = signal.0.checked_sub(base)?;
        (distance % size == 0 && distance / size < count).then(|| self.field(signal.0, offset))?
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

    fn copy(&self, number: usize) -> Option<&QueueCopy> {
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

    fn write_kernel(&self, out: &mut dyn Write, dispatch: &KernelDispatch) -> fmt::Result {
        match self.kernel_name(dispatch).filter(|name| !name.is_empty()) {
            Some(name) => out.write_str(&printable(&name)),
            None => write!(out, "kernel {:?}", dispatch.kernel_object),
        }
    }
}
