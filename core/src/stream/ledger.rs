//! A stream's state: a ring of records, and four cursors that chase each other through it.
//!
//! `reclaimed <= completed <= encoded <= accepted`. A record is accepted from a caller, encoded
//! into packets, completed when a signal at or after it reaches 0, and reclaimed once its
//! arguments have been released. It then keeps its outcome until its slot is needed again.

use super::callback::Callbacks;
use super::command::{Command, Dependency, HostFn, ReleaseFn, Status, Step};
use super::hazard::Hazards;
use super::kernarg::Kernargs;
use super::pool::{Pool, Pooled};
use super::{Access, Device, Options, Route, Stream, Transfer};
use crate::abi::{Barrier, FenceScope, KernelDispatch, Packet, SignalHandle};
use crate::{Dispatch, Error, Order, Queue, Result, Rules, Signal, Until};
use core::mem::MaybeUninit;
use core::ops::Range;

/// What is left to do for a record, or what it holds until it completes.
#[derive(Clone, Copy)]
pub(super) enum Work<'a> {
    Packet(Packet),
    /// Packets, and how many of them are in the ring.
    Batch(*const [Packet], usize),
    CopyEngine,
    /// `None` is a transfer.
    Host(Option<HostFn>),
    Until(Until<'a>, i64),
    Wait(Dependency<'a>),
    /// Another stream's signal, which a barrier names.
    Loan(&'a Stream<'a>, &'a Pooled<'a>),
    /// The two signals that hand a transfer to the copy engine and back.
    Handover([&'a Pooled<'a>; 2]),
    Nothing,
}

pub(super) struct Record<'a> {
    pub work: Work<'a>,
    pub block: *mut u8,
    /// These two are set on a command's last record.
    pub release: Option<ReleaseFn>,
    pub block_len: usize,
    pub kernarg_end: u64,
    /// The id of its first packet, or `u64::MAX`.
    pub packet_id: u64,
    pub times: Range<u64>,
    /// How many of the command's steps come before this one.
    pub earlier_steps: u8,
    pub last: bool,
    pub observed: bool,
    /// Somebody asked about it before it was encoded, so a marker is due right after it.
    pub awaited: bool,
    pub failure: Option<Error>,
}

/// A completion signal in the ring. At 0 it says that every record before `through` has ended.
#[derive(Clone, Copy)]
pub(super) struct Flight<'a> {
    pub pooled: &'a Pooled<'a>,
    pub through: u64,
    /// The record that its timestamps belong to, or 0.
    pub timed: u64,
}

/// What has gone into the ring since the newest flight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Uncovered {
    Nothing,
    Waits,
    Work,
}

/// Changes for which somebody wants the bell rung.
pub(super) mod interest {
    pub const ACCEPTED: u8 = 1;
    pub const ENCODED: u8 = 2;
    pub const ENDED: u8 = 4;
}

#[derive(Clone, Copy)]
pub(super) struct Binding<'a> {
    pub queue: &'a Queue<'a>,
    pub device: &'a dyn Device,
}

pub(super) struct Ledger<'a> {
    pub binding: Option<Binding<'a>>,
    pub options: Options,
    pub records: &'a mut [MaybeUninit<Record<'a>>],
    pub accepted: u64,
    pub encoded: u64,
    pub completed: u64,
    pub reclaimed: u64,
    /// The first sequence since the stream was attached.
    pub first: u64,
    /// Spans every reclaimed record that failed.
    pub failures: Range<u64>,
    pub kernargs: Kernargs,
    pub hazards: Hazards,
    pub pool: Pool<'a>,
    pub flights: &'a mut [MaybeUninit<Flight<'a>>],
    pub flying: Range<usize>,
    pub uncovered: Uncovered,
    /// The sequence and kernarg position at which a marker is due, so that room comes free early.
    pub checkpoint: (u64, u64),
    /// Dependencies gathered for the next barrier packet, and the first one's record.
    pub gate: [SignalHandle; Barrier::MAX_DEPENDENCIES],
    pub gate_len: usize,
    pub gate_start: u64,
    /// How many signals of others are named by records that have not completed.
    pub borrowed: u32,
    /// The last `finish` was for a lone command, so the next dispatch gets a signal in advance.
    pub expects_wait: bool,
    /// The next packet needs the barrier bit, because one that may have had it was skipped.
    pub force_barrier: bool,
    /// The next dispatch may read what the host or another engine has written.
    pub acquire_system: bool,
    /// Why the rest of the current command is skipped.
    pub poison: Option<Error>,
    /// The queue's fault, once nothing runs on it any more.
    pub fault: Option<Error>,
    pub callbacks: Callbacks<'a>,
    /// The thread that is inside a host step or a callback, or 0, and that one's record.
    pub server: usize,
    pub serving: u64,
    /// The thread that is inside a release function, or 0.
    pub releaser: usize,
    pub bell: &'a Signal,
    pub interest: u8,
}

// SAFETY: the pointers are to argument blocks and recordings, which whoever enqueued them has
// promised may be used from any thread.
unsafe impl Send for Ledger<'_> {}

impl<'a> Ledger<'a> {
    /// The record of `sequence`, or of a later one if that has been recycled.
    #[inline]
    pub fn record(&mut self, sequence: u64) -> &mut Record<'a> {
        debug_assert!((1..self.accepted).contains(&sequence));
        let index = sequence as usize & (self.records.len() - 1);
        // SAFETY: the length is a power of two, and every sequence below `accepted` was written.
        unsafe { self.records.get_unchecked_mut(index).assume_init_mut() }
    }

    /// Flight number `number`, which is in `flying`.
    #[inline]
    pub fn flight(&mut self, number: usize) -> &mut Flight<'a> {
        let index = number & (self.flights.len() - 1);
        // SAFETY: the length is a power of two, and the numbers in `flying` were written.
        unsafe { self.flights.get_unchecked_mut(index).assume_init_mut() }
    }

    #[inline]
    pub fn ring_bell(&mut self, change: u8) {
        if self.interest & change != 0 {
            self.interest = 0;
            self.bell.fetch_add(1, Order::Release);
        }
    }

    /// Checks a command and finds room for it, and only then changes anything.
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    pub unsafe fn accept(&mut self, command: &Command<'_, 'a>) -> Result<u64> {
        let binding = self.binding.ok_or(Error::Closed)?;
        if let Some(cause) = binding.queue.fault().or(self.fault) {
            return Err(cause);
        }
        let count = command.after.len().saturating_add(command.steps.len());
        if command.steps.len().wrapping_sub(1) > u8::MAX.into() || count > self.records.len() {
            return Err(Error::InvalidSize);
        }
        for step in command.steps {
            check(step, command, &self.options.rules)?;
        }
        if self.accepted - self.reclaimed + count as u64 > self.records.len() as u64 {
            return Err(Error::WouldBlock);
        }
        let kernarg_start = self.kernargs.head();
        let block = self.kernargs.take(command.size, command.alignment)?;
        // SAFETY: the block is as large as the command asked.
        unsafe { command.write_arguments(block) };

        for dependency in command.after {
            self.push(Work::Wait(*dependency), block, kernarg_start);
        }
        let profiling = self.options.profiling;
        for (index, step) in command.steps.iter().enumerate() {
            // SAFETY: the caller's promise.
            let work = unsafe { self.lower(step, command, block, binding.device) };
            let record = self.push(work, block, kernarg_start);
            (record.earlier_steps, record.observed) = (index as u8, profiling);
        }
        let (sequence, kernarg_end) = (self.accepted - 1, self.kernargs.head());
        let last = self.record(sequence);
        (last.last, last.kernarg_end) = (true, kernarg_end);
        (last.release, last.block_len) = (command.release, command.size);
        last.observed |= command.observed;
        Ok(sequence)
    }

    #[inline]
    pub fn push(&mut self, work: Work<'a>, block: *mut u8, kernarg_end: u64) -> &mut Record<'a> {
        let index = self.accepted as usize & (self.records.len() - 1);
        self.accepted += 1;
        // SAFETY: the length is a power of two.
        unsafe { self.records.get_unchecked_mut(index) }.write(Record {
            work,
            block,
            release: None,
            block_len: 0,
            kernarg_end,
            packet_id: u64::MAX,
            times: 0..0,
            earlier_steps: 0,
            last: false,
            observed: false,
            awaited: false,
            failure: None,
        })
    }

    /// # Safety
    /// For a transfer, `block` starts with one.
    #[inline]
    unsafe fn lower(
        &mut self,
        step: &Step<'a>,
        command: &Command<'_, 'a>,
        block: *mut u8,
        device: &dyn Device,
    ) -> Work<'a> {
        let (work, accesses): (Work<'a>, Option<&[Access]>) = match *step {
            Step::Dispatch(packet) => {
                return self.dispatch(packet, command, command.accesses, block);
            }
            Step::Transfer => {
                // SAFETY: the caller's promise.
                let transfer: &Transfer = unsafe { &*block.cast() };
                match device.route(transfer) {
                    Route::Kernel(kernel) => {
                        let (packet, accesses) = (transfer.dispatch(kernel), transfer.accesses());
                        return self.dispatch(packet, command, Some(&accesses), block);
                    }
                    Route::CopyEngine => (Work::CopyEngine, Some(&[])),
                    Route::Host => (Work::Host(None), Some(&[])),
                }
            }
            Step::Host(function) => (Work::Host(Some(function)), Some(&[])),
            Step::Marker => (Work::Packet(marker().into()), Some(&[])),
            Step::Until(until, mask) => (Work::Until(until, mask), Some(&[])),
            Step::Packet(mut packet) => {
                packet.set_header(packet.header().with_barrier(true));
                (Work::Packet(packet), None)
            }
            Step::Replay(packets) => (Work::Batch(packets, 0), None),
        };
        self.hazards.admit(accesses, true);
        work
    }

    #[inline]
    fn dispatch(
        &mut self,
        packet: KernelDispatch,
        command: &Command<'_, 'a>,
        accesses: Option<&[Access]>,
        block: *mut u8,
    ) -> Work<'a> {
        let declared = accesses.filter(|_| command.steps.len() == 1);
        let declared = declared.map(|all| if self.options.track_hazards { all } else { &[] });
        let barrier = self.hazards.admit(declared, command.system | command.observed);
        Work::Packet(finish_dispatch(packet, block, barrier, command.system).into())
    }

    /// Completes the records whose signals have reached 0. Returns the cause if a signal has failed.
    #[inline]
    pub fn retire(&mut self) -> Option<Error> {
        let device = self.binding?.device;
        while !self.flying.is_empty() {
            let flight = *self.flight(self.flying.start);
            let signal = flight.pooled.signal;
            if signal.load(Order::Acquire) != 0 {
                return signal.failure();
            }
            if let Some(times) = signal.timestamps().filter(|_| flight.timed != 0) {
                let kept = &mut self.record(flight.timed).times;
                if kept.end == 0 {
                    kept.start = device.host_time(times.start);
                }
                kept.end = device.host_time(times.end);
            }
            flight.pooled.release();
            self.flying.start += 1;
            self.complete_to(flight.through);
        }
        None
    }

    /// Marks every record before `end` as ended, and gives back the signals that they hold.
    pub fn complete_to(&mut self, end: u64) {
        for sequence in self.completed..end {
            match self.record(sequence).work {
                Work::Loan(lender, pooled) => {
                    lender.take_back(pooled);
                    self.borrowed -= 1;
                }
                Work::Wait(Dependency::Signal(_)) => self.borrowed -= 1,
                Work::Handover(signals) => signals.into_iter().for_each(Pooled::release),
                _ => {}
            }
        }
        self.completed = self.completed.max(end);
        for index in 0.. {
            match self.callbacks.all().get(index).map(|p| (p.sequence, p.outcome)) {
                Some((sequence, None)) if sequence < end => {
                    let outcome = Some(self.outcome(sequence));
                    if let Some(pending) = self.callbacks.all().get_mut(index) {
                        pending.outcome = outcome;
                    }
                }
                Some((_, Some(_))) => {}
                _ => break,
            }
        }
        self.acquire_system = true;
        self.ring_bell(interest::ENDED);
    }

    /// Once nothing runs on a faulted queue: fails all that was submitted and has not completed.
    #[cold]
    pub fn fail_submitted(&mut self, cause: Error) {
        self.retire();
        for number in self.flying.clone() {
            let pooled = self.flight(number).pooled;
            pooled.signal.fail(cause);
            pooled.release();
        }
        self.flying.start = self.flying.end;
        for sequence in self.completed..self.encoded {
            self.record(sequence).failure.get_or_insert(cause);
        }
        (self.fault, self.uncovered, self.gate_len) = (Some(cause), Uncovered::Nothing, 0);
        self.complete_to(self.encoded);
    }

    /// Reclaims completed records, up to one whose release function must be called first.
    #[inline]
    pub fn reclaim(&mut self) -> Option<(ReleaseFn, *mut u8, usize)> {
        while self.reclaimed < self.completed && self.releaser == 0 {
            let sequence = self.reclaimed;
            let record = self.record(sequence);
            if let Some(release) = record.release.take() {
                return Some((release, record.block, record.block_len));
            }
            let (kernarg_end, failed) = (record.kernarg_end, record.failure.is_some());
            if failed {
                self.failures = self.failures.start.min(sequence)..sequence + 1;
            }
            self.kernargs.free_to(kernarg_end);
            self.reclaimed += 1;
            self.ring_bell(interest::ENDED);
        }
        None
    }

    pub fn check_issued(&self, sequence: u64) -> Result<()> {
        let issued = (1..self.accepted).contains(&sequence);
        issued.then_some(()).ok_or(Error::StaleHandle)
    }

    fn is_recycled(&self, sequence: u64) -> bool {
        self.accepted - sequence > self.records.len() as u64
    }

    /// How an encoded record has fared so far. A recycled one succeeded unless it lies between
    /// two failures.
    pub fn outcome(&mut self, sequence: u64) -> Result<()> {
        let failure = match self.is_recycled(sequence) {
            true => self.failures.contains(&sequence).then_some(Error::EventRecycled),
            false => self.record(sequence).failure,
        };
        failure.map_or(Ok(()), Err)
    }

    pub fn status(&mut self, sequence: u64) -> Status {
        if self.is_recycled(sequence) {
            return Status::Recycled;
        }
        if sequence < self.completed {
            return (self.record(sequence).failure).map_or(Status::Complete, Status::Failed);
        }
        let first = sequence - u64::from(self.record(sequence).earlier_steps);
        let taken = self.binding.map_or(0, |to| to.queue.ring().read_index());
        if first < self.completed
            || (self.server != 0 && self.serving == first)
            || self.record(first).packet_id < taken
        {
            Status::Running
        } else if first < self.encoded {
            Status::Submitted
        } else {
            Status::Queued
        }
    }

    /// From the start of a command's first step to the end of its last.
    pub fn timestamps(&mut self, sequence: u64) -> Result<Range<u64>> {
        match self.status(sequence) {
            Status::Complete => {}
            Status::Failed(cause) => return Err(cause),
            Status::Recycled => return Err(Error::EventRecycled),
            _ => return Err(Error::WouldBlock),
        }
        let first = sequence - u64::from(self.record(sequence).earlier_steps);
        if self.is_recycled(first) {
            return Err(Error::EventRecycled);
        }
        let times = self.record(first).times.start..self.record(sequence).times.end;
        (times.end != 0).then_some(times).ok_or(Error::NotProfiled)
    }
}

/// A barrier that completes after all before it, and makes their writes visible to the host.
pub(super) const fn marker() -> Barrier {
    Barrier::and([]).ordered().fences(FenceScope::None, FenceScope::System)
}

#[inline]
pub(super) fn check(step: &Step<'_>, command: &Command<'_, '_>, rules: &Rules) -> Result<()> {
    match step {
        Step::Dispatch(packet) if packet.setup > 3 => Err(Error::InvalidGrid),
        Step::Dispatch(packet) => Dispatch::new(packet, 0, rules).map(drop),
        Step::Transfer if command.size < size_of::<Transfer>() => Err(Error::InvalidArgument),
        Step::Packet(packet) if packet.header().is_invalid() || packet.is_marker() => {
            Err(Error::InvalidPacket)
        }
        Step::Packet(packet) if !packet.completion_signal().is_none() => Err(Error::InvalidSignal),
        _ => Ok(()),
    }
}

/// Gives a dispatch its header and the address of its arguments.
#[inline]
pub(super) fn finish_dispatch(
    mut packet: KernelDispatch,
    block: *mut u8,
    barrier: bool,
    system: bool,
) -> KernelDispatch {
    use crate::abi::{Header, PacketType};
    let scope = if system { FenceScope::System } else { FenceScope::Agent };
    packet.header =
        Header::new(PacketType::KernelDispatch).with_barrier(barrier).with_fences(scope, scope);
    packet.kernarg_address =
        (block.expose_provenance() as u64).wrapping_add(packet.kernarg_address);
    packet.completion(SignalHandle::NONE)
}
