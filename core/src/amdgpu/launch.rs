//! Records that a GPU kernel shares with the host that launched it, and how many of its
//! workgroups a GPU can hold.
#![allow(unsafe_code)]

use super::{Family, Node};
use crate::abi::{Grid, KernelDispatch, assert_layout};
use crate::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What `hidden_multigrid_sync_arg` points at in a cooperative launch on one GPU.
#[derive(Clone, Copy, Debug, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct GridSync {
    across_gpus: u64,
    grid_id: u32,
    grids: u32,
    items_before: u64,
    items: u64,
    counters: [u32; 2],
    groups: u32,
    padding: u32,
}

assert_layout!(GridSync, 48, across_gpus @ 0, grid_id @ 8, grids @ 12, items_before @ 16,
    items @ 24, counters @ 32, groups @ 40, padding @ 44);

impl GridSync {
    /// The record for a launch of `grid`.
    pub fn new(grid: Grid) -> Self {
        let along = |axis: usize| grid.size[axis].div_ceil(grid.workgroup[axis].max(1).into());
        Self {
            grids: 1,
            items: grid.size.into_iter().map(u64::from).fold(1, u64::saturating_mul),
            groups: (0..3).map(along).fold(1, u32::saturating_mul),
            ..Self::default()
        }
    }

    /// How many workgroups meet.
    pub const fn groups(&self) -> u32 {
        self.groups
    }
}

impl Node {
    /// How many workgroups of `grid` can run at once, for a kernel with waves of `lanes`, this
    /// first resource register, and `group_bytes` of group memory. It errs on the low side.
    pub fn resident_workgroups(
        &self,
        grid: Grid,
        lanes: u32,
        resources1: u32,
        group_bytes: u32,
    ) -> u32 {
        // Vector registers: the unit that the descriptor counts, the unit in which they are
        // allocated, and how many a SIMD has for waves of this width.
        let is_large = matches!(self.chip.version(), 110000 | 110001 | 110501 | 120000 | 120001);
        let narrow = 64 / lanes.clamp(32, 64);
        let (counted, allocated, total) = match self.chip.family() {
            Family::Gfx9 | Family::Gfx908 => (4, 4, 256),
            Family::Gfx90a | Family::Gfx94 => (8, 8, 512),
            _ if is_large => (4 * narrow, 12 * narrow, 768 * narrow),
            _ => (4 * narrow, 8 * narrow, 512 * narrow),
        };
        let registers = (((resources1 & 0x3F) + 1) * counted).next_multiple_of(allocated);
        // On gfx9 a SIMD's 800 scalar registers may hold no more than seven waves.
        let most = if self.chip.generation() == 9 { 7 } else { u32::MAX };
        let waves = ((total / registers).min(most) * self.simds_per_unit).min(self.waves_per_unit);

        let items = grid.workgroup.into_iter().map(u32::from).fold(1, u32::saturating_mul);
        // From gfx10 on a workgroup has a pair of compute units' SIMDs.
        let units = if self.chip.pairs_compute_units() { 2 } else { 1 };
        let by_waves = waves * units / items.div_ceil(lanes.max(1)).max(1);
        let by_memory =
            self.group_memory_bytes.checked_div(group_bytes.saturating_add(1023) & !1023);
        // A compute unit has 16 barriers.
        by_waves.min(by_memory.unwrap_or(16).min(16) * units) * (self.compute_units / units)
    }
}

/// Where kernels ask the host to launch others. `hidden_default_queue` points at it.
///
/// It starts with two 32-bit words, the bytes used and the bytes available, and records follow.
/// A record is a kernel dispatch packet with the size of the explicit arguments in place of their
/// address, and then the arguments, padded to 8 bytes. A kernel claims its bytes with an atomic
/// add to the first word, and writes them only if they fit.
#[derive(Debug)]
pub struct ChildMailbox {
    base: *const u8,
    capacity: usize,
    /// The records between these offsets have been collected and not taken.
    next: usize,
    end: usize,
}

impl ChildMailbox {
    const HEADER_BYTES: usize = 8;

    /// Makes `memory` an empty mailbox.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] unless it has room for the header, and a size that fits 32 bits.
    pub fn reset(memory: &mut [u8]) -> Result<()> {
        let capacity = memory.len().saturating_sub(Self::HEADER_BYTES) as u32;
        [0, capacity].write_to_prefix(memory).map_err(|_| Error::InvalidSize)
    }

    /// The reader of a mailbox.
    ///
    /// # Safety
    /// The `len` bytes at `base` were [reset](Self::reset), and outlive the reader.
    pub const unsafe fn new(base: *const u8, len: usize) -> Self {
        Self { base, capacity: len - Self::HEADER_BYTES, next: 0, end: 0 }
    }

    /// Takes note of the records that have been added, and returns whether there are any.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`] if a record did not fit.
    ///
    /// # Safety
    /// No kernel is adding a record, and none ever changes an earlier one.
    pub unsafe fn collect(&mut self) -> Result<bool> {
        // SAFETY: the word is the mailbox's, and nothing is writing it.
        let used = unsafe { self.base.cast::<u32>().read_unaligned() } as usize;
        if used > self.capacity {
            return Err(Error::OutOfMemory);
        }
        self.end = used.max(self.next);
        Ok(self.next < self.end)
    }

    /// The next collected child, and its arguments.
    ///
    /// # Errors
    /// [`Error::InvalidPacket`] for a record that passes the end.
    pub fn pop(&mut self) -> Result<Option<(KernelDispatch, &[u8])>> {
        if self.next == self.end {
            return Ok(None);
        }
        // SAFETY: the range is within the mailbox, and collected records do not change.
        let rest = unsafe {
            core::slice::from_raw_parts(
                self.base.add(Self::HEADER_BYTES + self.next),
                self.end - self.next,
            )
        };
        let (packet, rest) =
            KernelDispatch::read_from_prefix(rest).map_err(|_| Error::InvalidPacket)?;
        let len = usize::try_from(packet.kernarg_address).ok();
        let arguments = len.and_then(|len| rest.get(..len)).ok_or(Error::InvalidPacket)?;
        self.next =
            self.end.min(self.next + size_of_val(&packet) + arguments.len().next_multiple_of(8));
        Ok(Some((packet, arguments)))
    }
}
