//! Sends a runtime's records to the command.

use super::record::split_name_word;
use super::{Channel, Greeting, Kind, Mode, Record, closure_name};
use crate::abi::{KernelDispatch, KernelObject, Packet, PacketKind, Sample};
use crate::atomic::{AtomicU64, Ordering::*};
use crate::runtime::os::{self, Stack, TraceSink};
use crate::runtime::part::Uncounted;
use crate::transfer::Transfer;
use crate::{Error, NoDoorbell, Producer, Reservation};
use core::ops::Range;
use core::{ptr, slice};
use zerocopy::{IntoBytes, transmute};

/// A full channel holds the program up, so that nothing is dropped, unless the command takes no
/// record for this many sleeps. After that, records are dropped until it does.
const SLEEPS: u32 = 5000;
const SLEEP_NS: u64 = 200_000;
const LONGEST_TEXT: usize = 4096;
/// How much of a kernel's stack a sample takes, and how much of that at a time.
const LONGEST_STACK: usize = 32 << 10;
const STACK_PIECE: usize = 1 << 10;

type Slots<'a> = Reservation<'a, NoDoorbell>;

/// The bytes of a transfer, negated for a fill.
#[derive(Clone, Copy)]
pub(crate) struct Moved(i64);

impl From<&Transfer> for Moved {
    fn from(transfer: &Transfer) -> Self {
        let bytes = transfer.bytes() as i64;
        Self(if transfer.pattern().is_some() { bytes.wrapping_neg() } else { bytes })
    }
}

pub(crate) struct Recorder {
    sink: &'static dyn TraceSink,
    /// It is mapped until the recorder is dropped.
    channel: Uncounted<Channel>,
    is_scope: fn(KernelObject) -> bool,
    /// The kernel objects under which streams run closures and transfers. Relaxed: the queue orders
    /// a stream's dispatch after the making of the stream.
    pub stream_closure: AtomicU64,
    pub stream_transfer: AtomicU64,
    /// It borrows the channel's ring, with the lifetime erased, and is lent to nobody.
    producer: Producer<'static, NoDoorbell>,
    runtime: u16,
    pub mode: Mode,
    /// The read index at which the command was last given up on.
    stalled_at: AtomicU64,
    /// Keys of closures whose names have been sent. One that is displaced is sent again.
    named: [AtomicU64; 61],
}

impl Recorder {
    /// Joins the command's channel, if the command started the program, and announces the runtime.
    pub fn join(is_scope: fn(KernelObject) -> bool) -> Option<Self> {
        let sink = os::get().trace_sink()?;
        let channel = open_channel(sink)?;
        // SAFETY: the channel is open, and the producer goes with the recorder.
        let ring = unsafe { (*ptr::from_ref(&*channel)).ring() }?;
        let recorder = Self {
            is_scope,
            sink,
            stream_closure: AtomicU64::new(0),
            stream_transfer: AtomicU64::new(0),
            producer: Producer::new(ring, NoDoorbell),
            runtime: channel.runtimes.fetch_add(1, Relaxed) as u16,
            mode: channel.mode(),
            channel,
            stalled_at: AtomicU64::new(u64::MAX),
            named: [const { AtomicU64::new(0) }; 61],
        };
        let process = os::get().process_id().into();
        recorder.send(Kind::Started, 0, 0, [process, os::now(), 0, 0, 0, 0, 0]);
        recorder.send_modules();
        Some(recorder)
    }

    /// The time for a record of the CPU agent's.
    #[inline]
    pub fn now(&self) -> u64 {
        let wants_ticks = self.mode == Mode::Trace { ticks: true };
        wants_ticks.then(super::ticks).flatten().unwrap_or_else(os::now)
    }

    /// Says that `queue` has reached packet `id` at `time`, or with `queued` that it was given it.
    #[inline]
    pub fn begin(&self, queue: u64, id: u64, packet: &Packet, time: u64, queued: bool) {
        let words: [u64; 8] = transmute!(*packet);
        let (mut key, mut waits) = (0, [0; 5]);
        match packet.kind() {
            PacketKind::KernelDispatch(dispatch) => key = self.introduce(dispatch),
            PacketKind::BarrierAnd(barrier) | PacketKind::BarrierOr(barrier) => {
                waits = transmute!(barrier.dependencies)
            }
            PacketKind::BarrierValue(barrier) => waits[0] = barrier.signal.0,
            _ => {}
        }
        let words = [id, time, words[7], words[0], key, words[1], words[2]];
        self.send(Kind::Begin, queued.into(), queue, words);
        if waits != [0; 5] {
            let [a, b, c, d, e] = waits;
            self.send(Kind::Waits, 0, queue, [id, a, b, c, d, e, 0]);
        }
    }

    /// Sends a [`Kind::Transfer`] or a [`Kind::Copy`].
    #[cold]
    pub fn transfer(&self, kind: Kind, queue: u64, signal: u64, size: Moved, [a, b]: [u64; 2]) {
        let (is_fill, bytes) = (size.0 < 0, size.0.unsigned_abs());
        self.send(kind, is_fill.into(), queue, [signal, bytes, a, b, 0, 0, 0]);
    }

    /// Says that the stream over `queue` is about to call the code of this name.
    #[cfg(feature = "stream")]
    #[cold]
    pub fn begin_host_call(&self, queue: u64, id: u64, name: &'static str) {
        let key = super::record::name_word(name);
        self.introduce_name(key, &name.as_bytes()[..split_name_word(key).1]);
        self.send(Kind::HostCall, 0, queue, [id, self.now(), key, 0, 0, 0, 0]);
    }

    /// Says that packet `id` ran at these times. The start matters only if it was `queued`.
    #[inline]
    pub fn end_timed(&self, queue: u64, id: u64, failure: Option<Error>, times: Range<u64>) {
        let code = failure.map_or(0, Error::code);
        self.send(Kind::End, code, queue, [id, times.end, times.start, 0, 0, 0, 0]);
    }

    /// Comes before the completion signal does, after which the program may exit.
    #[inline(never)]
    pub fn end_now(&self, queue: u64, id: u64, failure: Option<Error>) {
        self.end_timed(queue, id, failure, 0..self.now());
    }

    #[cfg(feature = "kfd")]
    pub fn send_gpu_samples(&self, lost: u64, pcs: impl Iterator<Item = u64>) {
        self.channel.dropped.fetch_add(lost, Relaxed);
        pcs.for_each(|pc| self.send(Kind::Sample, 0, 0, [pc, 0, 0, 0, 0, 0, 0]));
    }

    #[cfg(feature = "kfd")]
    pub fn count_dropped(&self) {
        self.channel.dropped.fetch_add(1, Relaxed);
    }

    pub fn count_unsampled(&self) {
        self.channel.unsampled.fetch_add(1, Relaxed);
    }

    /// Names a kernel whose code is at `address`.
    pub fn name(&self, key: u64, address: u64, name: &[u8]) {
        self.send_text(Kind::Name, 0, [key, address], name);
    }

    /// For a profile's source lines, sends the file of a code object that is loaded at `base`.
    #[cfg(feature = "code-object")]
    pub fn code_object(&self, base: u64, file: &[u8]) {
        if let Mode::Profile(_) = self.mode {
            for (offset, piece) in (0..).step_by(LONGEST_TEXT).zip(file.chunks(LONGEST_TEXT)) {
                self.send_text(Kind::Code, 0, [base, offset], piece);
            }
        }
    }

    /// Sends a sample of the CPU agent's, after a copy of the stack for the command to unwind. It is
    /// called inside an interrupt.
    pub fn send_sample(
        &self,
        sample: &Sample,
        dispatch: &KernelDispatch,
        stack: Option<Stack<'_>>,
    ) {
        let worker = sample.hardware_id.into();
        let mut words = [sample.pc, self.introduce(dispatch), 0, 0, 0, 0, worker];
        if let Some(Stack { timer, registers: [sp, fp, lr], top }) = stack {
            words[2..6].copy_from_slice(&[sp, fp, lr, top].map(|word| word as u64));
            // A kernel that has switched to a stack of its own may be above `top`.
            let (length, mut buffer) = (top.wrapping_sub(sp).min(LONGEST_STACK), [0; STACK_PIECE]);
            let mut offset: usize = 0;
            while offset < length {
                // No piece spans two pages, so all is copied up to the first that cannot be read.
                let address = sp.wrapping_add(offset);
                let piece =
                    &mut buffer[..(STACK_PIECE - address % STACK_PIECE).min(length - offset)];
                if !timer.read_memory(address, piece) {
                    break;
                }
                self.send_text(Kind::Stack, 0, [worker, offset as u64], piece);
                offset += piece.len();
            }
        }
        self.send(Kind::Sample, 0, 0, words);
    }

    pub fn send_modules(&self) {
        self.sink.for_each_module(&mut |bias, end, path| {
            self.send_text(Kind::Module, 0, [bias, end], path)
        });
    }

    /// Returns the kernel's key, which tells it from the others of its runtime: its kernel object,
    /// or a closure's name word. A closure's name is sent first if it is new.
    #[inline]
    fn introduce(&self, dispatch: &KernelDispatch) -> u64 {
        let kernel = dispatch.kernel_object;
        // Another kernel's packet is the program's own work, whose fields may hold anything.
        let is_closure = closure_name(dispatch).is_some()
            && ((self.is_scope)(kernel)
                || (kernel.0 != 0 && kernel.0 == self.stream_closure.load(Relaxed)));
        if !is_closure {
            return kernel.0;
        }
        let (address, length) = split_name_word(dispatch.reserved2);
        let name: *const u8 = ptr::with_exposed_provenance(address as usize);
        // SAFETY: a closure's dispatch has the address and the length of a `&'static str`.
        self.introduce_name(dispatch.reserved2, unsafe { slice::from_raw_parts(name, length) });
        dispatch.reserved2
    }

    /// Sends the name that `key` stands for, if it is new.
    #[inline]
    fn introduce_name(&self, key: u64, name: &[u8]) {
        let named = &self.named[key as usize % self.named.len()];
        // Acquire, and release below: the name is in the ring before any record that needs it.
        if key != 0 && named.load(Acquire) != key {
            self.name(key, 0, name);
            named.store(key, Release);
        }
    }

    #[inline]
    fn send(&self, kind: Kind, detail: u8, queue: u64, words: [u64; 7]) {
        if let Some(mut slots) = self.reserve(1) {
            self.push(&mut slots, kind, detail, queue, words);
        }
    }

    pub(super) fn send_text(&self, kind: Kind, queue: u64, [first, second]: [u64; 2], text: &[u8]) {
        let mut rest = text.get(..LONGEST_TEXT).unwrap_or(text);
        let count = rest.len().div_ceil(Record::TEXT_BYTES).max(1);
        let Some(mut slots) = self.reserve(count) else {
            return;
        };
        for _ in 0..count {
            let (part, mut words);
            (part, rest) = rest.split_at_checked(Record::TEXT_BYTES).unwrap_or((rest, &[]));
            words = [first, second, 0, 0, 0, 0, 0];
            words[2..].as_mut_bytes().iter_mut().zip(part).for_each(|(to, from)| *to = *from);
            let more = if rest.is_empty() { 0 } else { Record::MORE };
            self.push(&mut slots, kind, part.len() as u8 | more, queue, words);
        }
    }

    #[inline]
    fn push(&self, slots: &mut Slots<'_>, kind: Kind, detail: u8, queue: u64, words: [u64; 7]) {
        let (kind, queue) = (kind as u8, queue as u32);
        let record = Record { kind, detail, runtime: self.runtime, queue, words };
        // SAFETY: the command follows no address in a record.
        let _ = unsafe { slots.push(&transmute!(record)) };
    }

    #[inline]
    fn reserve(&self, count: usize) -> Option<Slots<'_>> {
        self.producer.try_reserve(count).ok().or_else(|| self.wait_for_room(count))
    }

    #[cold]
    fn wait_for_room(&self, count: usize) -> Option<Slots<'_>> {
        let read = self.producer.ring().read_index();
        for _ in (0..SLEEPS).take_while(|_| self.stalled_at.load(Relaxed) != read) {
            os::sleep(SLEEP_NS);
            if let Ok(slots) = self.producer.try_reserve(count) {
                return Some(slots);
            }
        }
        self.stalled_at.store(read, Relaxed);
        self.channel.dropped.fetch_add(count as u64, Relaxed);
        None
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let start = ptr::NonNull::from(&*self.channel).cast();
        // SAFETY: the sink gave this memory, and only the recorder used it.
        unsafe { self.sink.close(ptr::NonNull::slice_from_raw_parts(start, size_of::<Channel>())) };
    }
}

/// The command's channel, if it is open and of this version.
fn open_channel(sink: &dyn TraceSink) -> Option<Uncounted<Channel>> {
    let memory = sink.open()?;
    // SAFETY: any bytes are a greeting or a channel, and the memory is found long enough for each
    // before it is taken for one. A channel stays mapped until the recorder leaves.
    unsafe {
        if memory.len() >= size_of::<Greeting>()
            && memory.cast::<Greeting>().as_ref().admits(memory.len())
        {
            return Some(Uncounted::new(memory.cast().as_ref()));
        }
        sink.close(memory);
        None
    }
}
