//! The fast path for the commonest command: one dispatch, after at most one event of another
//! stream, on a direct stream that holds nothing back. It leaves the same entries and packets as
//! accepting and then encoding would, but builds each once, under one lock and one doorbell.

use super::admission::finish_dispatch;
use super::command::{Command, Dependency, Step};
use super::fence::Unfenced;
use super::foreign::{Answer, Ask};
use super::pool::PoolSignal;
use super::state::Work;
use super::{Event, Stream, Watch};
use crate::Dispatch;
use crate::abi::{Barrier, FenceScope, KernelDispatch, Packet};
use core::mem::take;

impl<'a> Stream<'a> {
    /// Returns the command's sequence, or `None` if it must take the general path.
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    #[inline]
    pub(super) unsafe fn enqueue_fast(&'a self, command: &Command<'_, 'a>) -> Option<u64> {
        let [Step::Dispatch(packet)] = command.steps else {
            return None;
        };
        let foreign = match command.after {
            [] => None,
            [Dependency::Event(event)] if !core::ptr::eq(event.stream, self) => {
                match event.answer(Ask::Outcome, &mut Watch::default()) {
                    Answer::Fence(pooled) => Some((*event, pooled)),
                    _ => return None,
                }
            }
            _ => return None,
        };
        // SAFETY: `dispatch_now` requires what this function does.
        let sequence = unsafe { self.dispatch_now(command, packet, foreign) };
        if let (None, Some((event, pooled))) = (sequence, foreign) {
            event.stream.release_foreign(pooled);
        }
        sequence
    }

    /// # Safety
    /// As for [`Stream::enqueue`].
    #[inline]
    unsafe fn dispatch_now(
        &'a self,
        command: &Command<'_, 'a>,
        packet: &KernelDispatch,
        foreign: Option<(Event<'a>, &'a PoolSignal<'a>)>,
    ) -> Option<u64> {
        let mut guard = self.lock();
        let state = &mut *guard;
        let (to, count) = (state.binding?, 1 + usize::from(foreign.is_some()));
        let plain = !(state.options.worker | state.options.profiling)
            && state.encoded == state.accepted
            && state.accepted < state.checkpoint.0
            && state.kernargs.head().saturating_add(command.size as u64) <= state.checkpoint.1
            && state.accepted - state.reclaimed + count as u64 <= state.entries.len() as u64
            && (foreign.is_none() || state.unfenced != Unfenced::Work)
            && state.fault.is_none()
            && state.counters.is_none()
            && packet.setup <= 3
            && Dispatch::new(packet, 0, &state.options.rules).is_ok();
        if !plain {
            return None;
        }
        let pooled = match command.observed | take(&mut state.expects_wait) {
            true => Some(state.pool.find::<1>()?[0]),
            false => None,
        };
        let before = state.kernargs;
        let block = state.kernargs.take(command.size, command.alignment).ok()?;
        // Used where it lies, for a move would stall. It is published last, without the lock.
        let mut reserved = to.queue.try_reserve(count);
        let Ok(packets) = &mut reserved else {
            state.kernargs = before;
            return None;
        };
        // SAFETY: the block is as large as the command asked.
        unsafe { command.write_arguments(block) };

        if let Some((event, foreign_fence)) = foreign {
            state.push(Work::ForeignFence(event, foreign_fence), block, before.head());
            (state.external_waits, state.acquire_system) = (state.external_waits + 1, true);
        }
        let ordered = command.system | pooled.is_some() | take(&mut state.force_barrier);
        let barrier = state.hazards.admit(command.accesses, ordered);
        let scope = |system: bool| match system | command.system {
            true => FenceScope::System,
            false => FenceScope::Agent,
        };
        let (acquire, release) = (scope(take(&mut state.acquire_system)), scope(pooled.is_some()));
        let mut packet = finish_dispatch(*packet, block, barrier, false).fences(acquire, release);
        if let Some(pooled) = pooled {
            packet.completion_signal = pooled.signal.handle();
        }
        let packet = Packet::from(packet);

        let (sequence, kernarg_end) = (state.accepted, state.kernargs.head());
        let entry = state.push(Work::Nothing, block, kernarg_end);
        (entry.last, entry.packet_id) = (true, packets.first_id() + count as u64 - 1);
        (entry.release, entry.block_len) = (command.release, command.size);
        (state.encoded, state.unfenced) = (sequence + 1, Unfenced::Work);
        if let Some(pooled) = pooled {
            state.push_fence(pooled, sequence + 1, 0);
        }
        drop(guard);

        // Unlocking drains the store buffer. Written before it, a slot that the agent is polling
        // would cross between the cores twice: for its body, and again for its header.
        if let Some((_, foreign_fence)) = foreign {
            let barrier = Barrier::and([foreign_fence.signal.handle()])
                .fences(FenceScope::None, FenceScope::None);
            // SAFETY: the entry retains the signal.
            let _ = unsafe { packets.push(&barrier.into()) };
        }
        // SAFETY: `enqueue` requires the packet to be sound, and the entry keeps the block and the signal.
        let _ = unsafe { packets.push(&packet) };
        Some(sequence)
    }
}
