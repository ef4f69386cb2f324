//! Checks a command, and turns it into entries.

use super::command::{Command, Step, Vouched};
use super::hazard::Hazards;
use super::replay::Replay;
use super::state::{Entry, HostWork, StreamState, Work, marker};
use super::{Access, Device, Route, Transfer};
use crate::abi::{FenceScope, Header, KernelDispatch, Packet, PacketType, SignalHandle};
use crate::sync::without_unwinding;
use crate::{Dispatch, Error, Result, Rules};

impl<'a> StreamState<'a> {
    /// Checks a command and finds room for it, and only then changes anything.
    pub fn accept(&mut self, command: Vouched<'_, 'a>) -> Result<u64> {
        let binding = self.binding.ok_or(Error::Closed)?;
        if let Some(cause) = binding.queue.fault().or(self.fault) {
            return Err(cause);
        }
        let count = command.after.len().saturating_add(command.steps.len());
        if command.steps.len().wrapping_sub(1) > u8::MAX.into() || count > self.entries.len() {
            return Err(Error::InvalidSize);
        }
        command.check(&self.options.rules)?;
        if !self.has_room_for(count) {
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
            let work = unsafe { command.lower(step, block, binding.device, &mut self.hazards) };
            let entry = self.push(work, block, kernarg_start);
            (entry.earlier_steps, entry.observed) = (index as u8, profiling);
        }
        let (sequence, kernarg_end) = (self.newest(), self.kernargs.head());
        let last = self.entry(sequence);
        (last.last, last.kernarg_end) = (true, kernarg_end);
        (last.release, last.block_len) = (command.release, command.size);
        last.observed |= command.observed;
        Ok(sequence)
    }

    #[inline]
    pub fn has_room_for(&self, entries: usize) -> bool {
        self.accepted - self.reclaimed + entries as u64 <= self.entries.len() as u64
    }

    #[inline(always)]
    pub fn push(&mut self, work: Work<'a>, block: *mut u8, kernarg_end: u64) -> &mut Entry<'a> {
        let index = self.accepted as usize & (self.entries.len() - 1);
        self.accepted += 1;
        // SAFETY: the length is a power of two.
        let place = unsafe { self.entries.get_unchecked_mut(index) };
        place.write(Entry { work, block, kernarg_end, ..Entry::default() })
    }
}

impl<'a> Command<'_, 'a> {
    /// Refuses a step that the agent would fault on, or that the stream cannot send.
    pub(super) fn check(&self, rules: &Rules) -> Result<()> {
        self.steps.iter().try_for_each(|step| match step {
            Step::Dispatch(packet) => check(packet, rules),
            Step::Transfer if self.size < size_of::<Transfer>() => Err(Error::InvalidArgument),
            Step::Packet(it) if it.header().is_invalid() || it.is_marker() => {
                Err(Error::InvalidPacket)
            }
            Step::Packet(it) if !it.completion_signal().is_none() => Err(Error::InvalidSignal),
            _ => Ok(()),
        })
    }

    /// Decides who does one of the steps, and whether it must wait for those before it.
    ///
    /// # Safety
    /// For a transfer, `block` starts with one.
    #[inline]
    pub(super) unsafe fn lower(
        &self,
        step: &Step<'a>,
        block: *mut u8,
        device: &dyn Device<'_>,
        hazards: &mut Hazards,
    ) -> Work<'a> {
        let mut dispatch = |packet: KernelDispatch, accesses: Option<&[Access]>| {
            let declared = accesses.filter(|_| self.steps.len() == 1);
            let barrier = hazards.admit(declared, self.system | self.observed);
            Work::Packet(finish_dispatch(packet, block, barrier, self.system))
        };
        let (work, accesses): (Work<'a>, Option<&[Access]>) = match *step {
            Step::Dispatch(packet) => return dispatch(packet, self.accesses),
            Step::Transfer => {
                // SAFETY: the step is a transfer, so `block` starts with one.
                let transfer: &Transfer = unsafe { &*block.cast() };
                match without_unwinding(|| device.route(transfer)) {
                    Route::Kernel(kernel) => {
                        return dispatch(transfer.dispatch(kernel), Some(&transfer.accesses()));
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
        hazards.admit(accesses, true);
        work
    }
}

#[inline(always)]
pub(super) fn check(packet: &KernelDispatch, rules: &Rules) -> Result<()> {
    if packet.setup > 3 {
        Err(Error::InvalidGrid)
    } else {
        Dispatch::new(packet, 0, rules).map(drop)
    }
}

/// Gives a dispatch its header and the address of its arguments.
#[inline]
pub(super) fn finish_dispatch(
    mut packet: KernelDispatch,
    block: *mut u8,
    barrier: bool,
    system: bool,
) -> Packet {
    let scope = if system { FenceScope::System } else { FenceScope::Agent };
    packet.header =
        Header::new(PacketType::KernelDispatch).with_barrier(barrier).with_fences(scope, scope);
    packet.kernarg_address =
        (block.expose_provenance() as u64).wrapping_add(packet.kernarg_address);
    packet.completion(SignalHandle::NONE).into()
}
