//! The fast path for the commonest command: one dispatch, after at most one event of another
//! stream, on a direct stream that holds nothing back. It leaves the same entries and packets as
//! accepting and then encoding would, but builds each once, under one lock and one doorbell.

use super::admission::{check, finish_dispatch};
use super::command::{Dependency, Step, Vouched};
use super::encoder::dependency_barrier;
use super::fence::Unfenced;
use super::foreign::{Answer, Ask};
use super::pool::PoolSignal;
use super::state::Work;
use super::{Event, Stream, Watch};
use crate::abi::KernelDispatch;
use core::mem::take;
use core::num::NonZeroU64;

impl<'a> Stream<'a> {
    /// Returns the command's sequence, or `None` if it must take the general path.
    #[inline(always)]
    pub(crate) fn enqueue_fast(&'a self, command: Vouched<'_, 'a>) -> Option<u64> {
        let [Step::Dispatch(packet)] = command.steps else { return None };
        match command.after {
            [] => self.dispatch_now(command, packet, None),
            [Dependency::Event(event)] if !core::ptr::eq(event.stream, self) => {
                self.dispatch_after(command, packet, *event)
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn dispatch_after(
        &'a self,
        command: Vouched<'_, 'a>,
        packet: &KernelDispatch,
        event: Event<'a>,
    ) -> Option<u64> {
        let Answer::Fence(fence) = event.answer(Ask::Outcome, &mut Watch::default()) else {
            return None;
        };
        let sequence = self.dispatch_now(command, packet, Some((event, fence)));
        if sequence.is_none() {
            event.stream.release_foreign(fence);
        }
        sequence
    }

    #[inline(never)]
    fn dispatch_now(
        &'a self,
        command: Vouched<'_, 'a>,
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
            && state.has_room_for(count)
            && (foreign.is_none() || state.unfenced != Unfenced::Work)
            && state.fault.is_none()
            && state.counters.is_none()
            && check(packet, &state.options.rules).is_ok();
        if !plain {
            return None;
        }
        let pooled = match command.observed | take(&mut state.expects_wait) {
            true => Some(state.pool.find::<1>()?[0]),
            false => None,
        };
        let before = state.kernargs;
        let block = state.kernargs.take(command.size, command.alignment).ok()?;
        let Ok(mut packets) = to.queue.try_reserve(count) else {
            state.kernargs = before;
            return None;
        };
        // SAFETY: the block is as large as the command asked.
        unsafe { command.write_arguments(block) };

        if let Some((event, fence)) = foreign {
            state.push(Work::ForeignFence(event, fence), block, before.head());
            (state.external_waits, state.acquire_system) = (state.external_waits + 1, true);
        }
        let (sequence, kernarg_end) = (state.accepted, state.kernargs.head());
        let entry = state.push(Work::Nothing, block, kernarg_end);
        (entry.last, entry.taken_at) = (true, NonZeroU64::new(packets.first_id() + count as u64));
        (entry.release, entry.block_len) = (command.release, command.size);
        state.encoded = sequence + 1;
        let barrier = state.hazards.admit(command.accesses, command.system | pooled.is_some());
        let packet = finish_dispatch(*packet, block, barrier, command.system);
        let packet = state.stamp(packet, pooled, sequence + 1);
        drop(guard);

        // Written any earlier, a slot that the agent is polling would cross between the cores twice:
        // for its body, and again for its header.
        // SAFETY: the command is vouched for, and its entries keep its block and both signals.
        unsafe {
            if let Some((_, fence)) = foreign {
                let _ = packets.push(&dependency_barrier(&[fence.signal.handle()]));
            }
            let _ = packets.push(&packet);
        }
        Some(sequence)
    }
}
