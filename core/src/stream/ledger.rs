//! A stream's state: a ring of records, and four cursors that chase each other through it.
//!
//! `reclaimed <= completed <= encoded <= accepted`. A record is accepted from a caller, encoded
//! into packets, completed when a signal at or after it reaches 0, and reclaimed once its
//! arguments have been released. It then keeps its outcome until its slot is needed again.

use super::callback::Callbacks;
use super::command::{Dependency, HostFn, ReleaseFn};
use super::flight::{Flight, Uncovered};
use super::hazard::Hazards;
use super::kernarg::Kernargs;
use super::pool::{Pool, Pooled};
use super::replay::Replay;
use super::{Device, Options, Stream};
use crate::abi::{Barrier, FenceScope, Packet, SignalHandle};
use crate::{Error, Order, Queue, Signal, Until};
use core::mem::MaybeUninit;
use core::ops::Range;

/// What is left to do for a record, or what it holds until it completes.
#[derive(Clone, Copy)]
pub(super) enum Work<'a> {
    Packet(Packet),
    Replay(Replay),
    CopyEngine,
    Host(HostWork),
    Until(Until<'a>, i64),
    /// The same, once its barrier-value packet is in the ring.
    Barred(Until<'a>, i64),
    Wait(Dependency<'a>),
    /// Another stream's signal, which a barrier names.
    Loan(&'a Stream<'a>, &'a Pooled<'a>),
    Nothing,
}

/// A step that the stream's server takes.
#[derive(Clone, Copy)]
pub(super) enum HostWork {
    Function(HostFn),
    /// The transfer in the record's block.
    Transfer,
    /// The transfer that a replay has come to.
    Recorded(Replay),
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
    /// The dispatches and workgroups that have gone into the ring, while they are counted.
    pub tally: Option<[u64; 2]>,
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

    #[inline]
    pub fn ring_bell(&mut self, change: u8) {
        if self.interest & change != 0 {
            self.interest = 0;
            self.bell.fetch_add(1, Order::Release);
        }
    }

    /// Marks every record before `end` as ended, and gives back the signals that they hold.
    pub fn complete_to(&mut self, end: u64) {
        for sequence in self.completed..end {
            match self.record(sequence).work {
                Work::Loan(lender, pooled) => {
                    lender.take_back(pooled);
                    self.borrowed -= 1;
                }
                Work::Wait(Dependency::Signal(_)) | Work::Barred(..) => self.borrowed -= 1,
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
            let flight = self.flight(number);
            flight.pooled.signal.fail(cause);
            flight.land();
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
}

/// A barrier that completes after all before it, and makes their writes visible to the host.
pub(super) const fn marker() -> Barrier {
    Barrier::and([]).ordered().fences(FenceScope::None, FenceScope::System)
}
