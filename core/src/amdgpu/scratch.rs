//! Scratch memory: the private segments of the waves of one queue.
//!
//! The firmware reuses a queue's buffer for later dispatches without asking, so a buffer that the
//! queue keeps must have a slot for every wave that the GPU can hold. A smaller one is lent for one
//! dispatch, with [`USE_SCRATCH_ONCE`](crate::abi::QueueProperties::USE_SCRATCH_ONCE).

use super::{Node, PAGE_BYTES, high, low};
use crate::abi::{AmdQueue, Grid};
use crate::atomic::Ordering::Relaxed;
use crate::{Error, Result};

/// The shape of a queue's scratch buffer: a slot for each wave that may run at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    wave_bytes: u32,
    slots_per_engine: u32,
}

/// The unit in which the size register counts a wave's bytes.
fn granule(node: &Node) -> u32 {
    if node.chip.generation() >= 11 { 256 } else { 1024 }
}

/// The work-items of a workgroup, and the workgroups of the grid.
fn measure(grid: Grid) -> (u32, u64) {
    let axes = grid.size.into_iter().zip(grid.workgroup).take(grid.dimensions.into());
    axes.fold((1, 1), |(items, groups), (size, workgroup)| {
        let workgroup = u32::from(workgroup.max(1));
        (
            items.saturating_mul(workgroup),
            groups.saturating_mul(size.div_ceil(workgroup).max(1).into()),
        )
    })
}

impl Scratch {
    /// No scratch memory, which is how a queue starts.
    pub const NONE: Self = Self { wave_bytes: 0, slots_per_engine: 0 };

    /// A slot for every wave that the GPU can hold, of `lanes` work-items with `private_bytes` each.
    ///
    /// # Errors
    /// [`Error::ScratchTooLarge`] if a wave exceeds the chip's limit.
    pub fn full(node: &Node, private_bytes: u32, lanes: u32) -> Result<Self> {
        const MAX_WAVES: u32 = 0xFFF;
        let size_bits = match node.chip.generation() {
            9 | 10 => 13,
            11 => 15,
            _ => 18,
        };
        let granules = (u64::from(private_bytes) * u64::from(lanes)).div_ceil(granule(node).into());
        if granules >> size_bits != 0 {
            return Err(Error::ScratchTooLarge);
        }
        let slots = node.compute_units.div_ceil(node.shader_engines) * node.scratch_waves_per_unit;
        let slots_per_engine = slots.min(MAX_WAVES / Self::engines_counted(node));
        Ok(Self { wave_bytes: granules as u32 * granule(node), slots_per_engine })
    }

    /// Only as many of the slots as one dispatch of `grid` can occupy.
    #[must_use]
    pub fn for_dispatch(self, node: &Node, grid: Grid, lanes: u32) -> Self {
        let (items, groups) = measure(grid);
        let units_per_engine = node.compute_units.div_ceil(node.shader_engines);
        let rounds = groups.div_ceil(node.compute_units.into());
        let mut per_engine = groups.min(rounds.saturating_mul(units_per_engine.into()));
        if node.chip.generation() >= 10 {
            // These chips deal out small workgroups several at a time.
            per_engine = per_engine.max(256u32.div_ceil(items).min(16).into());
        }
        let slots = per_engine.saturating_mul(items.div_ceil(lanes).into());
        Self { slots_per_engine: slots.min(self.slots_per_engine.into()) as u32, ..self }
    }

    /// As many of the slots as `budget` bytes and the buffer's descriptor hold. `None` if that is
    /// less than one workgroup of `grid` on each shader engine.
    pub fn within(self, node: &Node, budget: u64, grid: Grid, lanes: u32) -> Option<Self> {
        // The descriptor holds one die's bytes in 32 bits.
        let budget = budget.min((u64::from(u32::MAX) - PAGE_BYTES as u64) * u64::from(node.dies));
        let affordable =
            budget.checked_div(self.wave_bytes.into())? / u64::from(node.shader_engines);
        let slots_per_engine = affordable.min(self.slots_per_engine.into()) as u32;
        let least = measure(grid).0.div_ceil(lanes).min(self.slots_per_engine);
        (slots_per_engine >= least).then_some(Self { slots_per_engine, ..self })
    }

    /// How many engines' waves the size register counts: one, or before gfx11 a whole die's.
    fn engines_counted(node: &Node) -> u32 {
        if node.chip.generation() >= 11 { 1 } else { node.shader_engines / node.dies }
    }

    /// The bytes to allocate.
    pub fn bytes(self, node: &Node) -> u64 {
        u64::from(self.wave_bytes) * u64::from(self.slots_per_engine * node.shader_engines)
    }

    /// Describes a buffer of this shape at `address` to the firmware, which must be stalled on
    /// this queue or not yet know it.
    pub fn install(self, node: &Node, address: u64, queue: &AmdQueue) {
        // Swizzled, 32-bit unsigned elements, indexed by lane.
        let (swizzle, format) = match node.chip.generation() {
            9 => (1 << 31, 0x00EA_4FAC),
            10 => (1 << 31, 0x2181_4FAC),
            _ => (1 << 30, 0x2081_4FAC),
        };
        let die_bytes = self.bytes(node) / u64::from(node.dies);
        let descriptor = [low(address), high(address) | swizzle, die_bytes as u32, format];
        let engines = Self::engines_counted(node);
        let resident = node.compute_units * node.scratch_waves_per_unit / engines;
        let waves = self.slots_per_engine.min(resident) * engines;

        // Relaxed: creating or resuming the queue publishes these.
        for (word, value) in queue.scratch_descriptor.iter().zip(descriptor) {
            word.store(value, Relaxed);
        }
        let size_register = waves | (self.wave_bytes / granule(node)) << 12;
        queue.compute_tmpring_size.store(size_register, Relaxed);
        queue.scratch_address.store(address, Relaxed);
        queue.scratch_bytes.store(die_bytes, Relaxed);
        queue.scratch_lane_bytes.store(self.wave_bytes / 64, Relaxed);
    }
}
