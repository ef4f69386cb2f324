//! Turns records into packets.
//!
//! A step reserves its slots and finds its signals before it changes anything. It returns the
//! reservation unpublished, because an intercept queue's doorbell runs user code, which must not
//! find the stream locked.

use super::command::{Dependency, Event};
use super::ledger::{Binding, Flight, Ledger, Uncovered, Work, interest, marker};
use super::pool::Pooled;
use super::{Stream, Watch};
use crate::abi::{Barrier, BarrierValue, FenceScope, Packet, PacketType, SignalHandle};
use crate::{Error, Order, Reservation, Signal, Until};
use core::mem::take;

/// Packets that become visible when this is dropped.
pub(super) type Packets<'a> = Reservation<'a, &'a Signal>;

/// Why the next record cannot be encoded now.
#[derive(Clone, Copy)]
pub(super) enum Stop<'a> {
    /// There is none.
    Drained,
    /// The ring is full, or the queue has faulted.
    NoSlot,
    NoSignal,
    /// It needs everything before it to have completed.
    Behind,
    /// It is the host's to run.
    Host,
    /// It waits for a signal, which the host must test.
    Signal(&'a Signal),
    /// It waits for another stream, which must be asked without this one's lock.
    Foreign(Event<'a>),
}

type Emitted<'a> = Result<Option<Packets<'a>>, Stop<'a>>;

/// How a record can be seen to have ended.
pub(super) enum Cover<'a> {
    /// When this signal is 0.
    By(&'a Pooled<'a>),
    /// Publish this marker, and ask again.
    Marker(Packets<'a>),
    /// Not yet: the watch says when to ask again.
    Later,
}

impl<'a> Ledger<'a> {
    /// Encodes the next record, or a packet that must come before it.
    #[inline(never)]
    pub fn emit(&mut self, stream: &Stream<'a>, to: Binding<'a>) -> Emitted<'a> {
        if self.encoded == self.accepted {
            return Err(Stop::Drained);
        }
        let plain = self.gate_len == 0 && self.poison.is_none() && self.fault.is_none();
        let plain = plain && !self.is_checkpoint_due();
        match self.record(self.encoded).work {
            Work::Packet(packet) if plain => self.submit(to, packet),
            _ => self.emit_other(stream, to),
        }
    }

    #[inline(never)]
    fn emit_other(&mut self, stream: &Stream<'a>, to: Binding<'a>) -> Emitted<'a> {
        let work = self.record(self.encoded).work;
        if let Some(cause) = self.poison.or(self.fault) {
            self.gate_len = 0;
            if !matches!(work, Work::Host(_)) {
                return self.pass(Err(cause));
            }
        }
        let is_wait = matches!(work, Work::Wait(_) | Work::Loan(..) | Work::Nothing);
        if self.gate_len == self.gate.len() || (self.gate_len > 0 && !is_wait) {
            return self.close_gate(to);
        }
        if self.is_checkpoint_due() {
            self.set_checkpoint();
            if self.uncovered == Uncovered::Work
                && let Ok(packets) = self.mark(to)
            {
                return Ok(Some(packets));
            }
        }
        match work {
            Work::Packet(packet) => self.submit(to, packet),
            Work::Batch(packets, sent) => self.submit_batch(to, packets, sent),
            Work::CopyEngine => self.hand_over(to),
            Work::Until(until, mask) => self.wait_for_value(to, until, mask),
            Work::Host(_) if self.completed < self.encoded => Err(Stop::Behind),
            Work::Host(_) => Err(Stop::Host),
            Work::Wait(Dependency::Event(event) | Dependency::EndOf(event))
                if !core::ptr::eq(event.stream, stream) =>
            {
                Err(Stop::Foreign(event))
            }
            Work::Wait(Dependency::Event(event)) if (1..self.encoded).contains(&event.sequence) => {
                let outcome = self.outcome(event.sequence);
                self.pass(outcome)
            }
            Work::Wait(Dependency::Event(_)) => self.pass(Err(Error::StaleHandle)),
            Work::Wait(Dependency::User(signal) | Dependency::Signal(signal)) => {
                match signal.until(crate::abi::Condition::Equal, 0).test() {
                    Some(outcome) => self.pass(outcome.map(drop)),
                    None if matches!(work, Work::Wait(Dependency::User(_))) => {
                        Err(Stop::Signal(signal))
                    }
                    None => {
                        self.borrowed += 1;
                        self.add_to_gate(signal)
                    }
                }
            }
            Work::Loan(_, pooled) => self.add_to_gate(pooled.signal),
            Work::Wait(Dependency::EndOf(_)) | Work::Handover(_) | Work::Nothing => {
                self.pass(Ok(()))
            }
        }
    }

    /// Moves past a record that needs no packet. A failure skips the rest of its command.
    pub fn pass(&mut self, outcome: crate::Result<()>) -> Emitted<'a> {
        self.poison = self.poison.or(outcome.err());
        let failure = self.poison;
        let record = self.record(self.encoded);
        record.failure = failure;
        if !matches!(record.work, Work::Loan(..)) {
            record.work = Work::Nothing;
        }
        if record.last {
            self.poison = None;
        }
        (self.force_barrier, self.acquire_system) = (true, true);
        self.advance();
        if self.uncovered == Uncovered::Nothing && self.gate_len == 0 {
            match self.flying.clone().next_back() {
                Some(newest) => self.flight(newest).through = self.encoded,
                None => self.complete_to(self.encoded),
            }
        }
        Ok(None)
    }

    #[inline]
    fn advance(&mut self) {
        if self.record(self.encoded).awaited {
            self.checkpoint.0 = 0;
        }
        self.encoded += 1;
        self.ring_bell(interest::ENCODED);
    }

    /// Encodes a record that is one packet.
    #[inline]
    fn submit(&mut self, to: Binding<'a>, packet: Packet) -> Emitted<'a> {
        let pooled = self.signal_if(self.encoded)?;
        let mut packets = reserve(to, 1)?;
        self.put(&mut packets, packet, pooled, self.encoded + 1);
        self.advance();
        Ok(Some(packets))
    }

    /// A signal for the record, if it is observed.
    #[inline]
    fn signal_if(&mut self, sequence: u64) -> Result<Option<&'a Pooled<'a>>, Stop<'a>> {
        match self.record(sequence).observed {
            true => Ok(Some(self.pool.find::<1>().ok_or(Stop::NoSignal)?[0])),
            false => Ok(None),
        }
    }

    /// Writes a packet of the current record, with what its place in the stream adds to its header.
    #[inline]
    fn put(
        &mut self,
        packets: &mut Packets<'a>,
        mut packet: Packet,
        pooled: Option<&'a Pooled<'a>>,
        through: u64,
    ) {
        let mut header = packet.header();
        if take(&mut self.force_barrier) | pooled.is_some() {
            header = header.with_barrier(true);
        }
        let (mut acquire, mut release) = (header.acquire(), header.release());
        if header.packet_type() == Some(PacketType::KernelDispatch)
            && take(&mut self.acquire_system)
        {
            acquire = Some(FenceScope::System);
        }
        self.uncovered = Uncovered::Work;
        if let Some(pooled) = pooled {
            release = Some(FenceScope::System);
            packet.set_completion_signal(pooled.signal.handle());
            let timed = if self.options.profiling { self.encoded } else { 0 };
            self.launch_flight(pooled, through, timed);
        }
        if let (Some(acquire), Some(release)) = (acquire, release) {
            header = header.with_fences(acquire, release);
        }
        packet.set_header(header);
        let record = self.record(self.encoded);
        record.packet_id = record.packet_id.min(packets.first_id());
        push(packets, &packet);
    }

    pub fn launch_flight(&mut self, pooled: &'a Pooled<'a>, through: u64, timed: u64) {
        pooled.hold();
        if self.flying.start >= self.flights.len() {
            let laps = self.flights.len();
            self.flying = self.flying.start - laps..self.flying.end - laps;
        }
        // There are no more flights than signals, so the slot is free.
        let index = self.flying.end & (self.flights.len() - 1);
        if let Some(slot) = self.flights.get_mut(index) {
            slot.write(Flight { pooled, through, timed });
        }
        self.flying.end += 1;
        self.uncovered = Uncovered::Nothing;
        self.set_checkpoint();
    }

    #[inline]
    fn is_checkpoint_due(&mut self) -> bool {
        let (sequence, position) = self.checkpoint;
        self.encoded >= sequence || self.record(self.encoded).kernarg_end > position
    }

    fn set_checkpoint(&mut self) {
        let position = self.record(self.encoded.min(self.accepted - 1)).kernarg_end;
        self.checkpoint = (
            self.encoded + self.records.len() as u64 / 2,
            position + self.kernargs.capacity() as u64 / 2,
        );
    }

    /// A marker whose signal covers all that is in the ring.
    fn mark(&mut self, to: Binding<'a>) -> Result<Packets<'a>, Stop<'a>> {
        let [pooled] = self.pool.find().ok_or(Stop::NoSignal)?;
        let mut packets = reserve(to, 1)?;
        push(&mut packets, &marker().completion(pooled.signal.handle()).into());
        self.launch_flight(pooled, self.in_ring(), 0);
        Ok(packets)
    }

    /// Every record before this has all its packets in the ring.
    fn in_ring(&self) -> u64 {
        if self.gate_len > 0 { self.gate_start } else { self.encoded }
    }

    /// Finds or makes the signal that tells when a record, which has not completed, has.
    pub fn cover(&mut self, to: Binding<'a>, sequence: u64, watch: &mut Watch<'a>) -> Cover<'a> {
        if sequence >= self.in_ring() {
            self.record(sequence).awaited = true;
            self.interest |= interest::ENCODED;
            return Cover::Later;
        }
        let (mut low, mut high) = (self.flying.start, self.flying.end);
        while low < high {
            let middle = low.midpoint(high);
            match self.flight(middle).through > sequence {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        if low < self.flying.end {
            return Cover::By(self.flight(low).pooled);
        }
        match self.mark(to) {
            Ok(packets) => Cover::Marker(packets),
            Err(stop) => {
                self.watch_for_room(stop, watch);
                Cover::Later
            }
        }
    }

    /// Watches for the end of a [`Stop::NoSlot`] or [`Stop::NoSignal`].
    pub fn watch_for_room(&mut self, stop: Stop<'a>, watch: &mut Watch<'a>) {
        // Waking for each signal would keep the waiter in the agent's cache lines, but one
        // further on may be behind a barrier that only the waiter can open.
        if !self.flying.is_empty() {
            watch.add_pending(self.flight(self.flying.start).pooled.signal);
        }
        watch.polled |= self.flying.is_empty() || matches!(stop, Stop::NoSlot);
    }

    fn add_to_gate(&mut self, signal: &Signal) -> Emitted<'a> {
        if self.gate_len == 0 {
            (self.gate_start, self.gate) = (self.encoded, [SignalHandle::NONE; _]);
        }
        if let Some(place) = self.gate.get_mut(self.gate_len) {
            *place = signal.handle();
            self.gate_len += 1;
        }
        self.advance();
        Ok(None)
    }

    /// Emits the barrier for the dependencies gathered. Earlier work gets a signal first, or its
    /// events could be seen only from behind a barrier that may stay shut.
    fn close_gate(&mut self, to: Binding<'a>) -> Emitted<'a> {
        if self.uncovered == Uncovered::Work {
            return self.mark(to).map(Some);
        }
        let mut packets = reserve(to, 1)?;
        let mut barrier = Barrier::and([]).fences(FenceScope::None, FenceScope::None);
        barrier.dependencies = self.gate;
        push(&mut packets, &barrier.into());
        (self.gate_len, self.uncovered, self.acquire_system) = (0, Uncovered::Waits, true);
        Ok(Some(packets))
    }

    fn wait_for_value(&mut self, to: Binding<'a>, until: Until<'a>, mask: i64) -> Emitted<'a> {
        if self.options.barrier_value {
            if self.uncovered == Uncovered::Work {
                return self.mark(to).map(Some);
            }
            let barrier = BarrierValue::new(until.signal.handle(), until.condition, until.operand);
            let barrier = barrier.masked(mask).ordered();
            self.acquire_system = true;
            return self.submit(to, barrier.fences(FenceScope::None, FenceScope::None).into());
        }
        if self.completed < self.encoded {
            return Err(Stop::Behind);
        }
        let value = until.signal.load(Order::Acquire) & mask;
        match until.signal.failure() {
            _ if until.condition.holds(value, until.operand) => {
                self.record(self.encoded).work = Work::Packet(marker().into());
                self.acquire_system = true;
                Ok(None)
            }
            Some(cause) => self.pass(Err(cause)),
            None => Err(Stop::Signal(until.signal)),
        }
    }

    /// Switches to the copy engine and back: a marker releases it, and a barrier waits for it.
    fn hand_over(&mut self, to: Binding<'a>) -> Emitted<'a> {
        let [ready, done, own] = self.pool.find().ok_or(Stop::NoSignal)?;
        let mut packets = reserve(to, 2)?;
        let record = self.record(self.encoded);
        // SAFETY: the record is a transfer's, so its block starts with one.
        let transfer = unsafe { &*record.block.cast() };
        // On an error the unwritten slots become empty barriers.
        match to.device.start_transfer(transfer, ready.signal, done.signal) {
            Ok(()) => {}
            Err(Error::WouldBlock) => {
                record.work = Work::Host(None);
                return Ok(Some(packets));
            }
            Err(cause) => return self.pass(Err(cause)).map(|_| Some(packets)),
        }
        ready.hold();
        done.hold();
        record.work = Work::Handover([ready, done]);
        let own = record.observed.then_some(own);
        push(&mut packets, &marker().completion(ready.signal.handle()).into());
        let back = Barrier::and([done.signal.handle()]).fences(FenceScope::None, FenceScope::None);
        self.put(&mut packets, back.into(), own, self.encoded + 1);
        self.acquire_system = true;
        self.advance();
        Ok(Some(packets))
    }

    /// Copies as much of a recording as the ring holds, and ends it with a marker if it is observed.
    fn submit_batch(&mut self, to: Binding<'a>, all: *const [Packet], sent: usize) -> Emitted<'a> {
        // SAFETY: whoever enqueued the recording keeps it unchanged until the command has ended.
        let rest = unsafe { &*all }.get(sent..).unwrap_or_default();
        let Some((first, others)) = rest.split_first() else {
            return self.submit(to, marker().into());
        };
        let timed = self.options.profiling && sent == 0;
        let pooled = if timed { self.signal_if(self.encoded)? } else { None };
        let size = to.queue.ring().size() as usize;
        let count = if rest.len() <= size { rest.len() } else { size / 2 };
        let mut packets = reserve(to, count)?;
        self.force_barrier |= sent == 0;
        self.put(&mut packets, *first, pooled, self.encoded);
        for packet in others.iter().take(count - 1) {
            push(&mut packets, packet);
        }
        self.uncovered = Uncovered::Work;
        let record = self.record(self.encoded);
        record.work = Work::Batch(all, sent + count);
        if count == rest.len() && !record.observed {
            self.advance();
        }
        Ok(Some(packets))
    }
}

#[inline]
fn reserve<'a>(to: Binding<'a>, count: usize) -> Result<Packets<'a>, Stop<'a>> {
    to.queue.try_reserve(count).map_err(|_| Stop::NoSlot)
}

#[inline]
fn push(packets: &mut Packets<'_>, packet: &Packet) {
    // SAFETY: whoever enqueued a command vouches for its packets, and the stream keeps their
    // arguments and signals until they have completed. The slot was reserved for this one.
    let _ = unsafe { packets.push(packet) };
}
