//! Turns entries into packets.
//!
//! A step reserves its slots and finds its signals before it changes anything. It returns the
//! reservation unpublished, because an intercept queue's doorbell runs user code, which must not
//! find the stream locked.

use super::fence::Unfenced;
use super::pool::PoolSignal;
use super::state::{Binding, Change, HostWork, StreamState, Work, marker};
use super::{Dependency, Event, Stream, Transfer};
use crate::abi::{Barrier, BarrierValue, FenceScope, Packet, PacketKind, PacketType, SignalHandle};
use crate::sync::without_unwinding;
use crate::{Dispatch, Error, Order, Reservation, Signal, Until};
use core::mem::take;
use core::num::NonZeroU64;

/// Packets that become visible when this is dropped.
pub(super) type Packets<'a> = Reservation<'a, &'a Signal>;

/// Why the next entry cannot be encoded now.
#[derive(Clone, Copy)]
pub(super) enum Stop<'a> {
    /// There is none.
    Drained,
    /// The ring is full, or the queue has faulted.
    NoSlot,
    NoSignal,
    /// It needs everything before it to have completed.
    NotIdle,
    /// It is the host's to run.
    Host,
    /// It waits for a signal, which the host must test.
    Signal(&'a Signal),
    /// It waits for another stream, which must be asked without this one's lock.
    Foreign(Event<'a>),
}

pub(super) type Emitted<'a> = Result<Option<Packets<'a>>, Stop<'a>>;

impl<'a> StreamState<'a> {
    /// Encodes the next entry, or a packet that must come before it.
    #[inline(never)]
    pub fn emit(&mut self, stream: &Stream<'a>, to: Binding<'a>) -> Emitted<'a> {
        if self.encoded == self.accepted {
            return Err(Stop::Drained);
        }
        let work = self.entry(self.encoded).work;
        if let Some(cause) = self.skip_cause.or(self.fault) {
            self.barrier.clear();
            if !matches!(work, Work::Host(_)) {
                return self.pass(Err(cause));
            }
        }
        let is_wait = matches!(work, Work::Wait(_) | Work::ForeignFence(..) | Work::Nothing);
        if self.barrier.is_full() || !(self.barrier.is_empty() || is_wait) {
            return self.emit_barrier(to);
        }
        if self.is_checkpoint_due() {
            self.set_checkpoint();
            if self.unfenced == Unfenced::Work
                && let Ok(packets) = self.mark(to)
            {
                return Ok(Some(packets));
            }
        }
        match work {
            Work::Packet(packet) => self.submit(to, packet),
            Work::Replay(replay) => self.replay(to, replay),
            Work::CopyEngine => {
                // SAFETY: the entry is a transfer's, so its block starts with one.
                let transfer = unsafe { &*self.entry(self.encoded).block.cast() };
                self.hand_over(to, transfer, HostWork::Transfer)
            }
            Work::Until(until, mask) => self.wait_for_value(to, until, mask),
            Work::Host(_) if !self.is_idle() => Err(Stop::NotIdle),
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
                        self.external_waits += 1;
                        self.add_to_barrier(signal)
                    }
                }
            }
            Work::ForeignFence(_, pooled) => self.add_to_barrier(pooled.signal),
            Work::Wait(Dependency::EndOf(_)) | Work::UntilInRing(..) | Work::Nothing => {
                self.pass(Ok(()))
            }
        }
    }

    /// Moves past an entry that needs no packet. A failure skips the rest of its command.
    pub fn pass(&mut self, outcome: crate::Result<()>) -> Emitted<'a> {
        self.skip_cause = self.skip_cause.or(outcome.err());
        let failure = self.skip_cause;
        let entry = self.entry(self.encoded);
        entry.failure = failure;
        if !matches!(entry.work, Work::ForeignFence(..)) {
            entry.work = Work::Nothing;
        }
        if entry.last {
            self.skip_cause = None;
        }
        (self.force_barrier, self.acquire_system) = (true, true);
        self.advance();
        if self.unfenced == Unfenced::Nothing && self.barrier.is_empty() {
            match self.fences.back() {
                Some(newest) => newest.through = self.encoded,
                None => self.complete_to(self.encoded),
            }
        }
        Ok(None)
    }

    #[inline]
    pub fn advance(&mut self) {
        if self.entry(self.encoded).awaited {
            self.checkpoint.0 = 0;
        }
        self.encoded += 1;
        self.notify(Change::ENCODED);
    }

    /// Encodes an entry that is one packet.
    #[inline]
    pub fn submit(&mut self, to: Binding<'a>, packet: Packet) -> Emitted<'a> {
        let pooled = self.signal_if(self.encoded)?;
        let mut packets = reserve(to, 1)?;
        self.put(&mut packets, packet, pooled, self.encoded + 1);
        self.advance();
        Ok(Some(packets))
    }

    /// A signal for the entry, if it is observed.
    #[inline]
    pub fn signal_if(&mut self, sequence: u64) -> Result<Option<&'a PoolSignal<'a>>, Stop<'a>> {
        match self.entry(sequence).observed {
            true => Ok(Some(self.pool.find::<1>().ok_or(Stop::NoSignal)?[0])),
            false => Ok(None),
        }
    }

    /// Writes a packet of the current entry.
    #[inline]
    pub fn put(
        &mut self,
        packets: &mut Packets<'a>,
        packet: Packet,
        pooled: Option<&'a PoolSignal<'a>>,
        through: u64,
    ) {
        let packet = self.stamp(packet, pooled, through);
        self.count(&[packet]);
        let entry = self.entry(self.encoded);
        entry.taken_at = entry.taken_at.or(NonZeroU64::new(packets.first_id() + 1));
        push(packets, &[packet]);
    }

    /// Adds to the next packet what its place in the stream calls for. With a signal, the packet is
    /// the fence of the entries before `through`.
    #[inline(always)]
    pub fn stamp(
        &mut self,
        mut packet: Packet,
        pooled: Option<&'a PoolSignal<'a>>,
        through: u64,
    ) -> Packet {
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
        self.unfenced = Unfenced::Work;
        if let Some(pooled) = pooled {
            release = Some(FenceScope::System);
            packet.set_completion_signal(pooled.signal.handle());
            let timed = if self.options.profiling { self.encoded } else { 0 };
            self.push_fence(pooled, through, timed);
        }
        if let (Some(acquire), Some(release)) = (acquire, release) {
            header = header.with_fences(acquire, release);
        }
        packet.set_header(header);
        packet
    }

    fn add_to_barrier(&mut self, signal: &Signal) -> Emitted<'a> {
        if self.barrier.is_empty() {
            self.barrier_start = self.encoded;
        }
        // A full barrier has been emitted.
        let _ = self.barrier.push(signal.handle());
        self.advance();
        Ok(None)
    }

    /// Emits the barrier for the dependencies gathered. Earlier work gets a fence first, or its
    /// events could be seen only from behind a barrier that may stay closed.
    fn emit_barrier(&mut self, to: Binding<'a>) -> Emitted<'a> {
        if self.unfenced == Unfenced::Work {
            return self.mark(to).map(Some);
        }
        let mut packets = reserve(to, 1)?;
        push(&mut packets, &[dependency_barrier(&self.barrier)]);
        self.barrier.clear();
        (self.unfenced, self.acquire_system) = (Unfenced::Waits, true);
        Ok(Some(packets))
    }

    fn wait_for_value(&mut self, to: Binding<'a>, until: Until<'a>, mask: i64) -> Emitted<'a> {
        let on_host = !self.options.barrier_value;
        if on_host && !self.is_idle() {
            return Err(Stop::NotIdle);
        }
        match test_value(until, mask) {
            Some(Err(cause)) => self.pass(Err(cause)),
            None if on_host => Err(Stop::Signal(until.signal)),
            Some(Ok(())) if on_host => {
                self.entry(self.encoded).work = Work::Packet(marker().into());
                self.acquire_system = true;
                Ok(None)
            }
            _ if self.unfenced == Unfenced::Work => self.mark(to).map(Some),
            _ => {
                // The value may change again, so only a signal tells that the barrier has opened.
                let sequence = self.encoded;
                self.entry(sequence).observed = true;
                let barrier =
                    BarrierValue::new(until.signal.handle(), until.condition, until.operand);
                let barrier = barrier.masked(mask).fences(FenceScope::None, FenceScope::None);
                let packets = self.submit(to, barrier.into())?;
                self.entry(sequence).work = Work::UntilInRing(until, mask);
                (self.external_waits, self.acquire_system) = (self.external_waits + 1, true);
                Ok(packets)
            }
        }
    }

    /// Switches to the copy engine and back: a marker releases it, and a barrier waits for it.
    /// `on_host` is what the entry becomes if the engine has no room.
    pub fn hand_over(
        &mut self,
        to: Binding<'a>,
        transfer: &Transfer,
        on_host: HostWork,
    ) -> Emitted<'a> {
        let [ready, done, own] = self.pool.find().ok_or(Stop::NoSignal)?;
        let mut packets = reserve(to, 2)?;
        // On an error the unwritten slots become empty barriers.
        match without_unwinding(|| to.device.start_transfer(transfer, ready.signal, done.signal)) {
            Ok(()) => {}
            Err(Error::WouldBlock) => {
                self.entry(self.encoded).work = Work::Host(on_host);
                return Ok(Some(packets));
            }
            Err(cause) => return self.pass(Err(cause)).map(|_| Some(packets)),
        }
        let rest = on_host.rest();
        push(&mut packets, &[marker().completion(ready.signal.handle()).into()]);
        // The barrier has a signal even if nobody observes it, or the other two would not come free.
        let back = dependency_barrier(&[done.signal.handle()]);
        self.put(&mut packets, back, Some(own), self.encoded + u64::from(rest.is_none()));
        ready.add_users(1);
        done.add_users(1);
        if let Some(fence) = self.fences.back() {
            fence.handover = Some([ready, done]);
        }
        self.acquire_system = true;
        match rest {
            Some(rest) => self.entry(self.encoded).work = Work::Replay(rest),
            None => self.advance(),
        }
        Ok(Some(packets))
    }

    /// Adds the dispatches among `packets` to the counters, if those are on.
    #[inline]
    pub fn count(&mut self, packets: &[Packet]) {
        let Some([dispatches, workgroups]) = &mut self.counters else { return };
        for packet in packets {
            if let PacketKind::KernelDispatch(packet) = packet.kind() {
                let dispatch = Dispatch::new(packet, 0, &self.options.rules);
                *dispatches += 1;
                *workgroups = workgroups.saturating_add(dispatch.map_or(0, |it| it.group_count()));
            }
        }
    }
}

/// A barrier for `signals`. The dispatch behind it has the acquire fence.
#[inline]
pub(super) fn dependency_barrier(signals: &[SignalHandle]) -> Packet {
    let mut barrier = Barrier::and([]).fences(FenceScope::None, FenceScope::None);
    barrier.dependencies.iter_mut().zip(signals).for_each(|(to, from)| *to = *from);
    barrier.into()
}

/// How a wait for a masked value would end now, if it would.
pub(super) fn test_value(until: Until<'_>, mask: i64) -> Option<crate::Result<()>> {
    // The failure is read first, so that a value stored before it counts.
    let failure = until.signal.failure();
    let met = until.condition.holds(until.signal.load(Order::Acquire) & mask, until.operand);
    if met { Some(Ok(())) } else { failure.map(Err) }
}

#[inline(never)]
pub(super) fn reserve<'a>(to: Binding<'a>, count: usize) -> Result<Packets<'a>, Stop<'a>> {
    to.queue.try_reserve(count).map_err(|_| Stop::NoSlot)
}

#[inline(never)]
pub(super) fn push(packets: &mut Packets<'_>, next: &[Packet]) {
    // SAFETY: `enqueue` requires a command's packets to be sound, and the stream keeps their
    // arguments and signals until they have completed.
    next.iter().for_each(|packet| _ = unsafe { packets.push(packet) });
}
