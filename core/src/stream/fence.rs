//! Fences: the completion signals in the ring, which are all that a stream knows of its agent's
//! progress.

use super::Watch;
use super::encoder::{Packets, Stop, push, reserve};
use super::pool::PoolSignal;
use super::state::{Binding, Change, StreamState, marker};
use crate::sync::without_unwinding;
use crate::{Error, Order};

/// A completion signal in the ring. At 0 it says that every entry before `through` has ended.
#[derive(Clone, Copy)]
pub(super) struct Fence<'a> {
    pub signal: &'a PoolSignal<'a>,
    pub through: u64,
    /// The sequence that its timestamps belong to, or 0.
    pub timed: u64,
    /// The two signals that handed a transfer to the copy engine and back, just before it.
    pub handover: Option<[&'a PoolSignal<'a>; 2]>,
}

/// What has gone into the ring since the newest fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unfenced {
    Nothing,
    Waits,
    Work,
}

impl Fence<'_> {
    /// Gives its signals back to the pool.
    #[inline]
    pub fn release(&self) {
        self.signal.add_users(-1);
        self.handover.iter().flatten().for_each(|signal| signal.add_users(-1));
    }
}

/// How an entry can be seen to have ended.
pub(super) enum Fenced<'a> {
    /// When this signal is 0.
    By(&'a PoolSignal<'a>),
    /// Publish this marker, and ask again.
    Marker(Packets<'a>),
    /// Not yet: the watch says when to ask again.
    Later,
}

impl<'a> StreamState<'a> {
    pub fn push_fence(&mut self, signal: &'a PoolSignal<'a>, through: u64, timed: u64) {
        signal.add_users(1);
        // There is room, because there are no more fences than signals.
        self.fences.push_back(Fence { signal, through, timed, handover: None });
        self.unfenced = Unfenced::Nothing;
        self.set_checkpoint();
    }

    #[inline]
    pub fn is_checkpoint_due(&mut self) -> bool {
        let (sequence, position) = self.checkpoint;
        self.encoded >= sequence || self.entry(self.encoded).kernarg_end > position
    }

    pub fn set_checkpoint(&mut self) {
        let position = self.entry(self.encoded.min(self.newest())).kernarg_end;
        self.checkpoint = (
            self.encoded + self.entries.len() as u64 / 2,
            position + self.kernargs.capacity() as u64 / 2,
        );
    }

    /// A marker that fences all that is in the ring.
    pub fn mark(&mut self, to: Binding<'a>) -> Result<Packets<'a>, Stop<'a>> {
        let [pooled] = self.pool.find().ok_or(Stop::NoSignal)?;
        let mut packets = reserve(to, 1)?;
        push(&mut packets, &[marker().completion(pooled.signal.handle()).into()]);
        self.push_fence(pooled, self.in_ring(), 0);
        Ok(packets)
    }

    /// Every entry before this has all its packets in the ring.
    fn in_ring(&self) -> u64 {
        if self.barrier.is_empty() { self.encoded } else { self.barrier_start }
    }

    /// Finds or makes the fence of an entry that has not completed.
    pub fn fence_for(
        &mut self,
        to: Binding<'a>,
        sequence: u64,
        watch: &mut Watch<'a>,
    ) -> Fenced<'a> {
        if sequence >= self.in_ring() {
            self.entry(sequence).awaited = true;
            self.wanted |= Change::ENCODED;
            return Fenced::Later;
        }
        let index = self.fences.partition_point(|fence| fence.through <= sequence);
        if let Some(fence) = self.fences.get(index) {
            return Fenced::By(fence.signal);
        }
        self.mark(to).map(Fenced::Marker).unwrap_or_else(|stop| {
            self.watch_for_room(stop, watch);
            Fenced::Later
        })
    }

    /// Watches for an entry to end, unless a marker must first be published.
    pub fn watch_for_end(
        &mut self,
        to: Binding<'a>,
        sequence: u64,
        watch: &mut Watch<'a>,
    ) -> Option<Packets<'a>> {
        match self.fence_for(to, sequence, watch) {
            Fenced::By(pooled) => watch.add_pending(pooled.signal),
            Fenced::Marker(packets) => return Some(packets),
            Fenced::Later => {}
        }
        None
    }

    /// Watches for the end of a [`Stop::NoSlot`] or [`Stop::NoSignal`].
    pub fn watch_for_room(&mut self, stop: Stop<'a>, watch: &mut Watch<'a>) {
        // Waking for each signal would keep the waiter in the agent's cache lines, but a later
        // fence may be behind a barrier that only the waiter can open.
        if let Some(oldest) = self.fences.get(0) {
            watch.add_pending(oldest.signal.signal);
        }
        watch.polled |= self.fences.is_empty() || matches!(stop, Stop::NoSlot);
    }

    /// Whether every packet so far is known to have completed.
    pub fn is_idle(&self) -> bool {
        self.fences.is_empty() && self.unfenced == Unfenced::Nothing
    }

    /// Completes the entries whose fences are signalled. Returns the cause if a fence has failed.
    #[inline]
    pub fn retire(&mut self) -> Option<Error> {
        let device = self.binding?.device;
        while let Some(&mut fence) = self.fences.get(0) {
            let signal = fence.signal.signal;
            if signal.load(Order::Acquire) != 0 {
                return signal.failure();
            }
            if fence.timed != 0
                && let Some(times) = signal.timestamps()
            {
                let kept = &mut self.entry(fence.timed).times;
                if kept.end == 0 {
                    kept.start = without_unwinding(|| device.host_time(times.start));
                }
                kept.end = without_unwinding(|| device.host_time(times.end));
            }
            fence.release();
            self.fences.pop_front();
            self.complete_to(fence.through);
        }
        None
    }
}
