//! Commands captured once as ready-made packets.

use super::hazard::Hazards;
use super::kernarg::MIN_ALIGNMENT;
use super::replay::stand_in;
use super::state::Work;
use super::{Command, Device, Step};
use crate::abi::Packet;
use crate::{Error, Result, Rules};
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// Kernels, transfers, markers and raw packets, with their barrier bits worked out. A stream
/// replays them as [`Step::Replay`], which costs it one 64-byte copy a packet. A transfer that the
/// agent has no kernel for goes to the copy engine or the host at each replay, in its place.
///
/// Packets fill the memory from its start, and argument blocks from its end.
pub struct Recording<'a> {
    base: *mut u8,
    packets: usize,
    /// Where the newest argument block starts.
    arguments: usize,
    hazards: Hazards,
    rules: Rules,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: it owns its memory as a `&mut` does.
unsafe impl Send for Recording<'_> {}
// SAFETY: a shared reference changes nothing.
unsafe impl Sync for Recording<'_> {}

impl<'a> Recording<'a> {
    /// An empty recording in `memory`, which the agent must be able to read.
    pub fn new(memory: &'a mut [MaybeUninit<u8>], rules: Rules) -> Self {
        let padding = memory.as_ptr().align_offset(align_of::<Packet>());
        let memory = memory.get_mut(padding..).unwrap_or_default();
        Self {
            base: memory.as_mut_ptr().cast(),
            packets: 0,
            arguments: memory.len(),
            hazards: Hazards::new(true),
            rules,
            memory: PhantomData,
        }
    }

    /// Adds a command of one step, and returns its argument block, which may be patched while no
    /// replay is under way.
    ///
    /// # Errors
    /// [`Error::RecordingFull`]; [`Error::Unsupported`] for several steps, a wait list, a release
    /// function, a host step, a wait for a value or another replay.
    ///
    /// # Safety
    /// The argument block of a transfer starts with a [`Transfer`](super::Transfer).
    pub unsafe fn push(
        &mut self,
        command: &Command<'_, '_>,
        device: &dyn Device<'_>,
    ) -> Result<*mut u8> {
        let ([step], [], None) = (command.steps, command.after, command.release) else {
            return Err(Error::Unsupported);
        };
        if matches!(step, Step::Host(_) | Step::Until(..) | Step::Replay(_)) {
            return Err(Error::Unsupported);
        }
        command.check(&self.rules)?;
        if !command.alignment.is_power_of_two() {
            return Err(Error::InvalidArgument);
        }
        let mask = command.alignment.max(MIN_ALIGNMENT) - 1;
        let start = (self.arguments.checked_sub(command.size))
            .and_then(|start| start.checked_sub((self.base.addr() + start) & mask))
            .filter(|&start| start >= (self.packets + 1) * size_of::<Packet>())
            .ok_or(Error::RecordingFull)?;
        let block = self.base.wrapping_add(start);
        // SAFETY: the block is inside the memory, and a transfer's starts with a `Transfer`.
        let work = unsafe {
            command.write_arguments(block);
            command.lower(step, block, device, &mut self.hazards)
        };
        let packet = if let Work::Packet(packet) = work { packet } else { stand_in(block) };
        // SAFETY: the slot is aligned, and ends before `start`.
        unsafe { self.base.cast::<Packet>().add(self.packets).write(packet) };
        (self.packets, self.arguments) = (self.packets + 1, start);
        Ok(block)
    }

    /// The packets so far, for [`Step::Replay`]. Adding more leaves these where they are. A transfer
    /// that no kernel makes is an invalid packet here, so only a stream can send them.
    pub fn packets(&self) -> &[Packet] {
        if self.packets == 0 {
            return &[];
        }
        // SAFETY: `push` wrote this many.
        unsafe { core::slice::from_raw_parts(self.base.cast(), self.packets) }
    }
}
