//! The completion signals in the ring, which are all that a stream knows of its agent's progress.

use super::Watch;
use super::encoder::{Packets, Stop, push, reserve};
use super::ledger::{Binding, Ledger, interest, marker};
use super::pool::Pooled;
use crate::sync::without_unwinding;
use crate::{Error, Order};

/// A completion signal in the ring. At 0 it says that every record before `through` has ended.
#[derive(Clone, Copy)]
pub(super) struct Flight<'a> {
    pub pooled: &'a Pooled<'a>,
    pub through: u64,
    /// The record that its timestamps belong to, or 0.
    pub timed: u64,
    /// The two signals that handed a transfer to the copy engine and back, just before it.
    pub handover: Option<[&'a Pooled<'a>; 2]>,
}

/// What has gone into the ring since the newest flight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Uncovered {
    Nothing,
    Waits,
    Work,
}

impl Flight<'_> {
    /// Gives its signals back to the pool.
    #[inline]
    pub fn land(&self) {
        self.pooled.release();
        self.handover.into_iter().flatten().for_each(Pooled::release);
    }
}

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
    /// Flight number `number`, which is in `flying`.
    #[inline]
    pub fn flight(&mut self, number: usize) -> &mut Flight<'a> {
        let index = number & (self.flights.len() - 1);
        // SAFETY: the length is a power of two, and the numbers in `flying` were written.
        unsafe { self.flights.get_unchecked_mut(index).assume_init_mut() }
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
            slot.write(Flight { pooled, through, timed, handover: None });
        }
        self.flying.end += 1;
        self.uncovered = Uncovered::Nothing;
        self.set_checkpoint();
    }

    #[inline]
    pub fn is_checkpoint_due(&mut self) -> bool {
        let (sequence, position) = self.checkpoint;
        self.encoded >= sequence || self.record(self.encoded).kernarg_end > position
    }

    pub fn set_checkpoint(&mut self) {
        let position = self.record(self.encoded.min(self.accepted - 1)).kernarg_end;
        self.checkpoint = (
            self.encoded + self.records.len() as u64 / 2,
            position + self.kernargs.capacity() as u64 / 2,
        );
    }

    /// A marker whose signal covers all that is in the ring.
    pub fn mark(&mut self, to: Binding<'a>) -> Result<Packets<'a>, Stop<'a>> {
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

    /// Watches for a record to end, unless a marker must first be published.
    pub fn watch_for_end(
        &mut self,
        to: Binding<'a>,
        sequence: u64,
        watch: &mut Watch<'a>,
    ) -> Option<Packets<'a>> {
        match self.cover(to, sequence, watch) {
            Cover::By(pooled) => watch.add_pending(pooled.signal),
            Cover::Marker(packets) => return Some(packets),
            Cover::Later => {}
        }
        None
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

    /// Whether every packet so far is known to have completed.
    pub fn is_idle(&self) -> bool {
        self.flying.is_empty() && self.uncovered == Uncovered::Nothing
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
                    kept.start = without_unwinding(|| device.host_time(times.start));
                }
                kept.end = without_unwinding(|| device.host_time(times.end));
            }
            flight.land();
            self.flying.start += 1;
            self.complete_to(flight.through);
        }
        None
    }
}
