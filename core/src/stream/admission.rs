//! Checks a command, and turns it into entries.

use super::command::{Command, Step};
use super::replay::Replay;
use super::state::{Entry, HostWork, StreamState, Work, marker};
use super::{Access, Device, Route, Transfer};
use crate::abi::{FenceScope, Header, KernelDispatch, PacketType, SignalHandle};
use crate::sync::without_unwinding;
use crate::{Dispatch, Error, Result, Rules};

impl<'a> StreamState<'a> {
    /// Checks a command and finds room for it, and only then changes anything.
    ///
    /// # Safety
    /// As for [`super::Stream::enqueue`].
    pub unsafe fn accept(&mut self, command: &Command<'_, 'a>) -> Result<u64> {
        let binding = self.binding.ok_or(Error::Closed)?;
        if let Some(cause) = binding.queue.fault().or(self.fault) {
            return Err(cause);
        }
        let count = command.after.len().saturating_add(command.steps.len());
        if command.steps.len().wrapping_sub(1) > u8::MAX.into() || count > self.entries.len() {
            return Err(Error::InvalidSize);
        }
        for step in command.steps {
            check(step, command, &self.options.rules)?;
        }
        if self.accepted - self.reclaimed + count as u64 > self.entries.len() as u64 {
            return Err(Error::WouldBlock);
        }
        let kernarg_start = self.kernargs.head();
        let block = self.kernargs.take(command.size, command.alignment)?;
        // SAFETY: the block is as large as the command asked.
        unsafe { command.write_arguments(block) };

        for dependency in command.after {
            self.push(Work::Wait(*dependency), block, kernarg_start);
        }
        let profiling = self.options.profiling;
        for (index, step) in command.steps.iter().enumerate() {
            // SAFETY: `enqueue` requires a transfer's block to start with one.
            let work = unsafe { self.lower(step, command, block, binding.device) };
            let entry = self.push(work, block, kernarg_start);
            (entry.earlier_steps, entry.observed) = (index as u8, profiling);
        }
        let (sequence, kernarg_end) = (self.accepted - 1, self.kernargs.head());
        let last = self.entry(sequence);
        (last.last, last.kernarg_end) = (true, kernarg_end);
        (last.release, last.block_len) = (command.release, command.size);
        last.observed |= command.observed;
        Ok(sequence)
    }

    #[inline]
    pub fn push(&mut self, work: Work<'a>, block: *mut u8, kernarg_end: u64) -> &mut Entry<'a> {
        let index = self.accepted as usize & (self.entries.len() - 1);
        self.accepted += 1;
        // SAFETY: the length is a power of two.
        unsafe { self.entries.get_unchecked_mut(index) }.write(Entry {
            work,
            block,
            release: None,
            block_len: 0,
            kernarg_end,
            packet_id: u64::MAX,
            times: 0..0,
            earlier_steps: 0,
            last: false,
            observed: false,
            awaited: false,
            failure: None,
        })
    }

    /// # Safety
    /// For a transfer, `block` starts with one.
    #[inline]
    unsafe fn lower(
        &mut self,
        step: &Step<'a>,
        command: &Command<'_, 'a>,
        block: *mut u8,
        device: &dyn Device<'_>,
    ) -> Work<'a> {
        let (work, accesses): (Work<'a>, Option<&[Access]>) = match *step {
            Step::Dispatch(packet) => {
                return self.dispatch(packet, command, command.accesses, block);
            }
            Step::Transfer => {
                // SAFETY: the step is a transfer, so `block` starts with one.
                let transfer: &Transfer = unsafe { &*block.cast() };
                match without_unwinding(|| device.route(transfer)) {
                    Route::Kernel(kernel) => {
                        let (packet, accesses) = (transfer.dispatch(kernel), transfer.accesses());
                        return self.dispatch(packet, command, Some(&accesses), block);
                    }
                    Route::CopyEngine => (Work::CopyEngine, Some(&[])),
                    Route::Host => (Work::Host(HostWork::Transfer), Some(&[])),
                }
            }
            Step::Host(function) => (Work::Host(HostWork::Function(function)), Some(&[])),
            Step::Marker => (Work::Packet(marker().into()), Some(&[])),
            Step::Until(until, mask) => (Work::Until(until, mask), Some(&[])),
            Step::Packet(mut packet) => {
                packet.set_header(packet.header().with_barrier(true));
                (Work::Packet(packet), None)
            }
            Step::Replay(packets) => (Work::Replay(Replay::new(packets)), None),
        };
        self.hazards.admit(accesses, true);
        work
    }

    #[inline]
    fn dispatch(
        &mut self,
        packet: KernelDispatch,
        command: &Command<'_, 'a>,
        accesses: Option<&[Access]>,
        block: *mut u8,
    ) -> Work<'a> {
        let declared = accesses.filter(|_| command.steps.len() == 1);
        let barrier = self.hazards.admit(declared, command.system | command.observed);
        Work::Packet(finish_dispatch(packet, block, barrier, command.system).into())
    }
}

#[inline]
pub(super) fn check(step: &Step<'_>, command: &Command<'_, '_>, rules: &Rules) -> Result<()> {
    match step {
        Step::Dispatch(packet) if packet.setup > 3 => Err(Error::InvalidGrid),
        Step::Dispatch(packet) => Dispatch::new(packet, 0, rules).map(drop),
        Step::Transfer if command.size < size_of::<Transfer>() => Err(Error::InvalidArgument),
        Step::Packet(packet) if packet.header().is_invalid() || packet.is_marker() => {
            Err(Error::InvalidPacket)
        }
        Step::Packet(packet) if !packet.completion_signal().is_none() => Err(Error::InvalidSignal),
        _ => Ok(()),
    }
}

/// Gives a dispatch its header and the address of its arguments.
#[inline]
pub(super) fn finish_dispatch(
    mut packet: KernelDispatch,
    block: *mut u8,
    barrier: bool,
    system: bool,
) -> KernelDispatch {
    let scope = if system { FenceScope::System } else { FenceScope::Agent };
    packet.header =
        Header::new(PacketType::KernelDispatch).with_barrier(barrier).with_fences(scope, scope);
    packet.kernarg_address =
        (block.expose_provenance() as u64).wrapping_add(packet.kernarg_address);
    packet.completion(SignalHandle::NONE)
}
