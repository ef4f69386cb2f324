//! Which signals a device's queue has yet to complete. A GPU that faults never says which packets
//! it had in hand, and by then their slots may have been reused, so the host keeps a record.
//!
//! The first packet that names a signal claims it, by writing its queue and id into the signal. The
//! claim lasts until the signal is armed again, and so tells one use of the signal from the next.
//! Each queue notes every signal that it is given in an entry of its own, with the claim.
//!
//! All accesses are relaxed: the fences that pair a submission with a fault order them too.

use super::{ENDED_BY_THREAD, Order, Signal, Signals};
use crate::Error;
use crate::abi::SignalHandle;
use crate::atomic::{AtomicU64, Ordering::Relaxed};
use core::ops::Deref;
use heapless::Vec;

/// A bit of a claim: other queues have been given the signal too.
const SHARED: u64 = 1 << 63;

// Flags in the low bits of an entry's signal, whose address is aligned.
/// The packet claimed a signal of 1. The entry's other words are not written: the claim says all.
const SOLE: u64 = 1;
/// The packet starts only once all before it have ended.
const ORDERED: u64 = 2;

/// How many packets a device may have started and not ended: far more than its hardware tracks.
const MAX_STARTED: usize = 1024;
/// How many started packets the closing of a queue looks into.
const MAX_EXAMINED: usize = 64;

/// A packet's signal and flags; the signal's claim; and the low halves of the packet's id and of
/// the signal's value at that time. Zeroed memory is an unused entry.
pub type PendingEntry = [AtomicU64; 3];

/// The completion signals of one queue's latest packets.
pub struct PendingSignals<E> {
    owner: u32,
    entries: E,
}

/// What a queue's packets are, which decides how their signals are abandoned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PendingWork {
    /// AQL packets. Those that have not started are still in the ring, and are left to its owner.
    Packets,
    /// Commands of which the record is the only trace.
    Commands,
    /// As `Commands`, for the program's copies, whose signals turn negative.
    #[cfg(feature = "host")]
    Transfers,
}

/// A packet whose signal has been neither completed nor armed again.
struct Pending<'a> {
    entry: &'a PendingEntry,
    signal: &'a Signal,
    id: u32,
    /// The signal's value when the packet was submitted.
    value: i32,
}

/// How many packets before `end` packet `id` is, or less than 1 if it is not before it.
fn age(id: u32, end: u64) -> i32 {
    (end as u32).wrapping_sub(id) as i32
}

impl<E: Deref<Target = [PendingEntry]>> PendingSignals<E> {
    /// How many entries a ring with this many packet ids needs.
    pub const fn entries_for(ring_size: usize) -> usize {
        (ring_size + MAX_STARTED).next_power_of_two()
    }

    /// `entries` are unused, and as many as [`Self::entries_for`] says. `number` tells the queue
    /// from the others of its hub.
    pub const fn new(number: u32, entries: E) -> Self {
        Self { owner: number % i32::MAX as u32 + 1, entries }
    }

    /// Notes that packet `id` completes `signal`. Doing so again changes nothing.
    #[inline(always)]
    pub fn record(&self, id: u64, signal: &Signal, is_ordered: impl FnOnce() -> bool) {
        let Some(entry) = self.entry(id as u32) else { return };
        let claim = u64::from(self.owner) << 32 | u64::from(id as u32);
        // A signal that counts only this packet has no other queue to race with.
        if signal.load(Order::Relaxed) == 1 && !signal.is_claimed() {
            signal.claim.store(claim, Relaxed);
            entry[0].store(signal.handle().0 | SOLE, Relaxed);
        } else {
            self.record_among_others(entry, claim, signal, is_ordered());
        }
    }

    #[cold]
    #[inline(never)]
    fn record_among_others(
        &self,
        entry: &PendingEntry,
        own: u64,
        signal: &Signal,
        is_ordered: bool,
    ) {
        let join = |claim: u64| match claim {
            0 => Some(own),
            _ => (claim >> 32 != own >> 32 && claim & SHARED == 0).then_some(claim | SHARED),
        };
        let claim = match signal.claim.fetch_update(Relaxed, Relaxed, join) {
            Ok(0) => own,
            Ok(claim) | Err(claim) => claim & !SHARED,
        };
        entry[1].store(claim, Relaxed);
        entry[2].store(own << 32 | u64::from(signal.load(Order::Relaxed) as u32), Relaxed);
        entry[0].store(signal.handle().0 | if is_ordered { ORDERED } else { 0 }, Relaxed);
    }

    #[inline(always)]
    fn entry(&self, id: u32) -> Option<&PendingEntry> {
        self.entries.get(id as usize & self.entries.len().wrapping_sub(1))
    }

    /// The entries that packets before `limit` may have used.
    fn used(&self, limit: u64) -> impl Iterator<Item = &PendingEntry> {
        self.entries.iter().take(limit.try_into().unwrap_or(usize::MAX))
    }

    fn pending<'a>(
        &'a self,
        limit: u64,
        signals: &'a dyn Signals,
    ) -> impl Iterator<Item = Pending<'a>> {
        self.used(limit).filter_map(move |entry| {
            let word = entry[0].load(Relaxed);
            let signal = signals.find(SignalHandle(word & !(SOLE | ORDERED)))?;
            let claim = signal.claim.load(Relaxed) & !SHARED;
            let (is_same_use, id, value) = if word & SOLE != 0 {
                let is_its = self.entry(claim as u32).is_some_and(|it| core::ptr::eq(it, entry));
                (claim >> 32 == self.owner.into() && is_its, claim as u32, 1)
            } else {
                let detail = entry[2].load(Relaxed);
                (claim == entry[1].load(Relaxed), (detail >> 32) as u32, detail as i32)
            };
            let is_owed = is_same_use && signal.load(Order::Relaxed) != 0;
            is_owed.then_some(Pending { entry, signal, id, value })
        })
    }

    /// The age of the latest ordered packet before `end`. All that are older have ended.
    fn oldest_running(&self, end: u64, limit: u64) -> i32 {
        let ordered = self.used(limit).filter(|entry| entry[0].load(Relaxed) & ORDERED != 0);
        let ages = ordered.map(|entry| age((entry[2].load(Relaxed) >> 32) as u32, end));
        ages.filter(|&age| age > 0).min().unwrap_or(i32::MAX)
    }

    /// The ids and signals of the packets before `end` that may still be running. No packet from `limit`
    /// on has been recorded.
    pub fn running<'a>(
        &'a self,
        end: u64,
        limit: u64,
        signals: &'a dyn Signals,
    ) -> impl Iterator<Item = (u64, &'a Signal)> {
        let ages = 1..=self.oldest_running(end, limit);
        let running =
            self.pending(limit, signals).filter(move |it| ages.contains(&age(it.id, end)));
        running
            .filter(|it| it.signal.failure().is_none())
            .map(move |it| (end - age(it.id, end) as u64, it.signal))
    }

    /// For a queue that has stopped, having started the packets before `end`: [abandons] the signal
    /// of each that may have been running, once, and those of the later ones if `work` says so.
    ///
    /// A started packet may have ended while other work keeps its signal from 0. After a fault it
    /// is abandoned all the same, as the other choice is a hang. After a mere [`Error::Closed`] it
    /// is spared, unless the queue is sure to owe the signal something.
    ///
    /// [abandons]: Signal::abandon
    pub fn abandon(
        &self,
        (end, limit): (u64, u64),
        work: PendingWork,
        cause: Error,
        signals: &dyn Signals,
    ) {
        let oldest = self.oldest_running(end, limit);
        let may_be_running = |packet: &Pending<'_>| (1..=oldest).contains(&age(packet.id, end));
        let give_up = |packet: Pending<'_>| {
            packet.entry[0].fetch_and(ORDERED, Relaxed);
            match work {
                #[cfg(feature = "host")]
                PendingWork::Transfers => packet.signal.abandon_transfer(cause),
                _ => packet.signal.abandon(cause),
            }
        };
        let running = self.pending(limit, signals).filter(may_be_running);
        if cause == Error::Closed {
            let is_owed = |it: &Pending<'_>| self.is_sure_to_fail(it.signal, (end, limit), signals);
            // All are judged before any entry is cleared.
            let lost: Vec<_, MAX_EXAMINED> = running.take(MAX_EXAMINED).filter(is_owed).collect();
            lost.into_iter().for_each(give_up);
        } else {
            running.for_each(give_up);
        }
        if work != PendingWork::Packets {
            self.pending(limit, signals).filter(|it| age(it.id, end) <= 0).for_each(give_up);
        }
    }

    /// Whether this queue has an unstarted packet for `signal`, or more packets than the signal has
    /// fallen by.
    fn is_sure_to_fail(
        &self,
        signal: &Signal,
        (end, limit): (u64, u64),
        signals: &dyn Signals,
    ) -> bool {
        let packets = || self.pending(limit, signals).filter(|it| core::ptr::eq(it.signal, signal));
        let highest = packets().map(|packet| packet.value).max().unwrap_or(0);
        let fall = i64::from(highest).saturating_sub(signal.load(Order::Relaxed));
        let is_shared = signal.claim.load(Relaxed) & SHARED != 0;
        packets().any(|packet| age(packet.id, end) <= 0)
            || (!is_shared && fall < packets().count() as i64)
    }
}

impl Signal {
    #[inline]
    pub(super) fn forget_claim(&self) {
        if self.claim.load(Relaxed) != 0 {
            crate::atomic::cold_path();
            self.claim.store(0, Relaxed);
        }
    }
}

/// Who is likely to end a wait on several signals. A waiter keeps its core for a device, and
/// yields it for a thread, which may need that very core. If either could, the last time decides.
#[derive(Default)]
pub(super) struct Writers {
    has_device: bool,
    has_thread: bool,
    /// The sum of the values that devices owe, which moves when they complete something.
    owed: i64,
}

impl Writers {
    pub fn of<'a>(signals: impl Iterator<Item = &'a Signal>) -> Self {
        signals.fold(Self::default(), |writers, signal| match signal.is_claimed() {
            true => Self {
                has_device: true,
                owed: writers.owed.wrapping_add(signal.load(Order::Relaxed)),
                ..writers
            },
            false => Self { has_thread: true, ..writers },
        })
    }

    /// `first`, of the signals, remembers the last time. Relaxed: it is only a hint.
    pub fn expects_device(&self, first: &Signal) -> bool {
        self.has_device && !(self.has_thread && first.state.load(Relaxed) & ENDED_BY_THREAD != 0)
    }

    /// Notes who has ended the wait.
    pub fn learn<'a>(&self, first: &Signal, signals: impl Iterator<Item = &'a Signal>) {
        if self.has_device && self.has_thread {
            match Self::of(signals).owed == self.owed {
                true => first.state.fetch_or(ENDED_BY_THREAD, Relaxed),
                false => first.state.fetch_and(!ENDED_BY_THREAD, Relaxed),
            };
        }
    }
}
