//! A stream's state: a ring of entries, and four cursors that chase each other through it.
//!
//! `reclaimed <= completed <= encoded <= accepted`. A command has an entry for each of its
//! dependencies and steps. An entry is accepted from a caller, encoded into packets, completed when
//! a fence at or after it is signalled, and reclaimed once its arguments have been released. It
//! then keeps its status and timestamps until its slot is needed again.

use super::command::{Dependency, HostFn, ReleaseFn};
use super::deque::Deque;
use super::event::PendingCallback;
use super::failure::Failures;
use super::fence::{Fence, Unfenced};
use super::hazard::Hazards;
use super::kernarg::KernargRing;
use super::pool::{PoolSignal, SignalPool};
use super::replay::Replay;
use super::wait::Goal;
use super::{Device, Event, Options, Stream};
use crate::abi::{Barrier, FenceScope, Packet, SignalHandle};
use crate::{Error, Order, Queue, Signal, Until};
use core::mem::MaybeUninit;
use core::num::NonZeroU64;
use core::ops::Range;

/// What is left to do for an entry, or what it holds until it completes.
// `aqlite dump` reads the variants of this and `HostWork` by their order.
#[derive(Clone, Copy, Default)]
#[repr(usize)]
pub(super) enum Work<'a> {
    Packet(Packet),
    Replay(Replay),
    CopyEngine,
    Host(HostWork),
    Until(Until<'a>, i64),
    /// An `Until` whose barrier-value packet is in the ring.
    UntilInRing(Until<'a>, i64),
    Wait(Dependency<'a>),
    /// A wait for another stream's event, by a reference to the signal of that stream's fence.
    ForeignFence(Event<'a>, &'a PoolSignal<'a>),
    #[default]
    Nothing,
}

/// A step that the stream's server runs.
#[derive(Clone, Copy)]
#[repr(usize)]
pub(super) enum HostWork {
    Function(HostFn),
    /// The transfer in the entry's argument block.
    Transfer,
    /// The transfer that a replay has come to.
    Recorded(Replay),
}

#[derive(Default)]
pub(super) struct Entry<'a> {
    pub work: Work<'a>,
    /// The command's argument block.
    pub block: *mut u8,
    /// Set, with `block_len`, on a command's last entry.
    pub release: Option<ReleaseFn>,
    pub block_len: usize,
    /// The kernarg ring is free up to here once the entry is reclaimed.
    pub kernarg_end: u64,
    /// The read index once the agent has taken its first packet.
    pub taken_at: Option<NonZeroU64>,
    pub times: Range<u64>,
    /// How many of the command's steps come before this one.
    pub earlier_steps: u8,
    /// Whether it ends its command, so that its sequence is an event's.
    pub last: bool,
    pub observed: bool,
    /// Somebody asked about it before it was encoded, so a marker is due right after it.
    pub awaited: bool,
    pub failure: Option<Error>,
}

bitflags::bitflags! {
    /// Changes for which a waiter wants the progress signal written.
    #[derive(Clone, Copy)]
    pub(super) struct Change: u8 {
        const ACCEPTED = 1;
        const ENCODED = 2;
        const ENDED = 4;
    }
}

/// What [`Stream::attach`] gave the stream.
#[derive(Clone, Copy)]
pub(super) struct Binding<'a> {
    pub queue: &'a Queue<'a>,
    pub device: &'a dyn Device<'a>,
}

pub(super) struct StreamState<'a> {
    pub binding: Option<Binding<'a>>,
    pub options: Options,
    pub entries: &'a mut [MaybeUninit<Entry<'a>>],
    pub accepted: u64,
    pub encoded: u64,
    pub completed: u64,
    pub reclaimed: u64,
    /// The first sequence since the stream was attached.
    pub first: u64,
    pub failures: Failures<'a>,
    pub kernargs: KernargRing,
    pub hazards: Hazards,
    pub pool: SignalPool<'a>,
    /// The fences in the ring, oldest first.
    pub fences: Deque<'a, Fence<'a>>,
    pub unfenced: Unfenced,
    /// The sequence and kernarg position at which a marker is due, so that room comes free early.
    pub checkpoint: (u64, u64),
    /// The dependencies gathered for the next barrier packet, and the first one's sequence.
    pub barrier: heapless::Vec<SignalHandle, { Barrier::MAX_DEPENDENCIES }>,
    pub barrier_start: u64,
    /// How many entries that have not completed wait, in the ring, for signals of others.
    pub external_waits: u32,
    /// How many references to this stream's signals other streams have ever taken, wrapping.
    pub foreign_references: u32,
    /// The last `finish` was for a lone command, so the next dispatch gets a signal in advance.
    pub expects_wait: bool,
    /// The next packet needs the barrier bit, because one that may have had it was skipped.
    pub force_barrier: bool,
    /// The next dispatch may read what the host or another engine has written.
    pub acquire_system: bool,
    /// Why the rest of the current command is skipped.
    pub skip_cause: Option<Error>,
    /// The queue's fault, once nothing runs on it any more.
    pub fault: Option<Error>,
    /// By sequence, and then in the order of registration.
    pub callbacks: Deque<'a, PendingCallback>,
    pub callbacks_called: u64,
    /// The thread that is inside a host step or a callback, or 0, and the sequence that it serves.
    pub server: usize,
    pub serving: u64,
    /// What that host step or callback waits for, or what the deferred host step does.
    pub server_awaits: Option<(&'a Stream<'a>, Goal)>,
    /// What a kernel or interceptor of the stream has long been waiting for.
    pub kernel_awaits: Option<(&'a Stream<'a>, Goal)>,
    /// The sequence of the last host step that asked to be called again later.
    pub deferred: u64,
    /// When [`Stream::serve`] next looks for a stall, on the platform's clock.
    pub next_stall_check: u64,
    /// The thread that is inside a release function, or 0.
    pub releaser: usize,
    /// Whether that thread came as the server, whose work its waits must then do.
    pub releaser_serves: bool,
    /// The dispatches and workgroups that have gone into the ring, while they are counted.
    pub counters: Option<[u64; 2]>,
    /// Rises when one of the `wanted` changes happens.
    pub progress: &'a Signal,
    pub wanted: Change,
}

// SAFETY: the pointers are to argument blocks and recordings, which `Stream::enqueue` requires to
// be usable from any thread.
unsafe impl Send for StreamState<'_> {}

impl<'a> StreamState<'a> {
    /// The entry of `sequence`, or of a later one if that has been recycled.
    #[inline]
    pub fn entry(&mut self, sequence: u64) -> &mut Entry<'a> {
        debug_assert!((1..self.accepted).contains(&sequence));
        let index = sequence as usize & (self.entries.len() - 1);
        // SAFETY: the length is a power of two, and every sequence below `accepted` was written.
        unsafe { self.entries.get_unchecked_mut(index).assume_init_mut() }
    }

    /// The sequence of the newest entry, or 0.
    #[inline]
    pub fn newest(&self) -> u64 {
        self.accepted - 1
    }

    #[inline]
    pub fn notify(&mut self, change: Change) {
        if self.wanted.intersects(change) {
            self.wanted = Change::empty();
            self.progress.fetch_add(1, Order::Release);
        }
    }

    /// The sequence of the first callback that has yet to be called.
    pub fn next_callback(&mut self) -> Option<u64> {
        self.callbacks.get(0).map(|pending| pending.sequence)
    }

    /// Whether the server is inside the program's code, so that any thread may encode.
    pub fn is_server_busy(&self) -> bool {
        self.server != 0 || self.releaser_serves
    }

    /// Whether a command is still on the host, or a callback has yet to be called.
    pub fn needs_server(&self) -> bool {
        self.encoded < self.accepted || !self.callbacks.is_empty()
    }

    /// Marks every entry before `end` as ended, and releases the signals that they refer to.
    pub fn complete_to(&mut self, end: u64) {
        for sequence in self.completed..end {
            let entry = self.entry(sequence);
            let failure = entry.failure.filter(|_| entry.last);
            match entry.work {
                Work::ForeignFence(event, signal) => {
                    event.stream.release_foreign(signal);
                    self.external_waits -= 1;
                }
                Work::Wait(Dependency::Signal(_)) | Work::UntilInRing(..) => {
                    self.external_waits -= 1;
                }
                _ => {}
            }
            if let Some(cause) = failure {
                self.note_failure(sequence, cause);
            }
        }
        self.completed = self.completed.max(end);
        self.acquire_system = true;
        self.notify(Change::ENDED);
    }

    /// Lists a command's failure. A callback that waits for the command will report it.
    #[cold]
    fn note_failure(&mut self, sequence: u64, cause: Error) {
        let first = self.callbacks.partition_point(|pending| pending.sequence < sequence);
        let mut index = first;
        while let Some(pending) = self.callbacks.get(index).filter(|it| it.sequence == sequence) {
            pending.failure = Some(cause);
            index += 1;
        }
        self.failures.push(sequence, cause, index > first);
    }

    /// Once nothing runs on a faulted queue: fails all that was submitted and has not completed.
    #[cold]
    pub fn fail_submitted(&mut self, cause: Error) {
        self.retire();
        while let Some(fence) = self.fences.pop_front() {
            fence.signal.signal.fail(cause);
            fence.release();
        }
        for sequence in self.completed..self.encoded {
            self.entry(sequence).failure.get_or_insert(cause);
        }
        (self.fault, self.unfenced) = (Some(cause), Unfenced::Nothing);
        self.barrier.clear();
        self.complete_to(self.encoded);
    }

    /// Reclaims completed entries, up to one whose release function must be called first.
    #[inline]
    pub fn reclaim(&mut self) -> Option<(ReleaseFn, *mut u8, usize)> {
        while self.reclaimed < self.completed && self.releaser == 0 {
            let entry = self.entry(self.reclaimed);
            if let Some(release) = entry.release.take() {
                return Some((release, entry.block, entry.block_len));
            }
            let kernarg_end = entry.kernarg_end;
            self.kernargs.free_to(kernarg_end);
            self.reclaimed += 1;
            self.notify(Change::ENDED);
        }
        None
    }
}

/// A barrier that completes after all before it, and makes their writes visible to the host.
pub(super) const fn marker() -> Barrier {
    Barrier::and([]).ordered().fences(FenceScope::None, FenceScope::System)
}
