//! The short way for the commonest command: one dispatch, after at most one event of another
//! stream, on a direct stream that holds nothing back. It leaves the same records and packets as
//! accepting and then encoding would, but builds each once, under one lock and one doorbell.

use super::admission::finish_dispatch;
use super::command::{Command, Dependency, Step};
use super::flight::Uncovered;
use super::ledger::Work;
use super::loan::Answer;
use super::pool::Pooled;
use super::{Stream, Watch};
use crate::Dispatch;
use crate::abi::{Barrier, FenceScope, KernelDispatch, Packet};
use core::mem::take;

impl<'a> Stream<'a> {
    /// Returns the command's sequence, or `None` if it must go the long way.
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    #[inline]
    pub(super) unsafe fn express(&'a self, command: &Command<'_, 'a>) -> Option<u64> {
        let [Step::Dispatch(packet)] = command.steps else {
            return None;
        };
        let loan = match command.after {
            [] => None,
            [Dependency::Event(event)] if !core::ptr::eq(event.stream, self) => {
                match event.stream.answer(event.sequence, true, &mut Watch::default()) {
                    Answer::Loan(pooled) => Some((event.stream, pooled)),
                    _ => return None,
                }
            }
            _ => return None,
        };
        // SAFETY: the caller's promise.
        let sequence = unsafe { self.dispatch_now(command, packet, loan) };
        if let (None, Some((lender, pooled))) = (sequence, loan) {
            lender.take_back(pooled);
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
        loan: Option<(&'a Stream<'a>, &'a Pooled<'a>)>,
    ) -> Option<u64> {
        let mut guard = self.lock();
        let ledger = &mut *guard;
        let (to, count) = (ledger.binding?, 1 + usize::from(loan.is_some()));
        let plain = !(ledger.options.worker | ledger.options.profiling)
            && ledger.encoded == ledger.accepted
            && ledger.accepted < ledger.checkpoint.0
            && ledger.kernargs.head().saturating_add(command.size as u64) <= ledger.checkpoint.1
            && ledger.accepted - ledger.reclaimed + count as u64 <= ledger.records.len() as u64
            && (loan.is_none() || ledger.uncovered != Uncovered::Work)
            && ledger.fault.is_none()
            && ledger.tally.is_none()
            && packet.setup <= 3
            && Dispatch::new(packet, 0, &ledger.options.rules).is_ok();
        if !plain {
            return None;
        }
        let pooled = match command.observed | take(&mut ledger.expects_wait) {
            true => Some(ledger.pool.find::<1>()?[0]),
            false => None,
        };
        let before = ledger.kernargs;
        let block = ledger.kernargs.take(command.size, command.alignment).ok()?;
        // Used where it lies, for a move would stall. It is published last, without the lock.
        let mut reserved = to.queue.try_reserve(count);
        let Ok(packets) = &mut reserved else {
            ledger.kernargs = before;
            return None;
        };
        // SAFETY: the block is as large as the command asked.
        unsafe { command.write_arguments(block) };

        if let Some((lender, lent)) = loan {
            ledger.push(Work::Loan(lender, lent), block, before.head());
            (ledger.borrowed, ledger.acquire_system) = (ledger.borrowed + 1, true);
        }
        let declared =
            command.accesses.map(|all| if ledger.options.track_hazards { all } else { &[] });
        let ordered = command.system | pooled.is_some() | take(&mut ledger.force_barrier);
        let barrier = ledger.hazards.admit(declared, ordered);
        let scope = |system: bool| match system | command.system {
            true => FenceScope::System,
            false => FenceScope::Agent,
        };
        let (acquire, release) = (scope(take(&mut ledger.acquire_system)), scope(pooled.is_some()));
        let mut packet = finish_dispatch(*packet, block, barrier, false).fences(acquire, release);
        if let Some(pooled) = pooled {
            packet.completion_signal = pooled.signal.handle();
        }
        let packet = Packet::from(packet);

        let (sequence, kernarg_end) = (ledger.accepted, ledger.kernargs.head());
        let record = ledger.push(Work::Nothing, block, kernarg_end);
        (record.last, record.packet_id) = (true, packets.first_id() + count as u64 - 1);
        (record.release, record.block_len) = (command.release, command.size);
        (ledger.encoded, ledger.uncovered) = (sequence + 1, Uncovered::Work);
        if let Some(pooled) = pooled {
            ledger.launch_flight(pooled, sequence + 1, 0);
        }
        drop(guard);

        // Unlocking drains the store buffer. Written before it, a slot that the agent is polling
        // would cross between the cores twice: for its body, and again for its header.
        if let Some((_, lent)) = loan {
            let gate =
                Barrier::and([lent.signal.handle()]).fences(FenceScope::None, FenceScope::None);
            // SAFETY: the record keeps the signal on loan.
            let _ = unsafe { packets.push(&gate.into()) };
        }
        // SAFETY: the caller's promise; the record keeps the block and the signal.
        let _ = unsafe { packets.push(&packet) };
        Some(sequence)
    }
}
