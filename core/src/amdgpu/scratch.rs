//! Scratch memory: the private segments of the waves of one queue.

use super::{Node, PAGE_BYTES, high, low};
use crate::abi::AmdQueue;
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

impl Scratch {
    /// No scratch memory, which is how a queue starts.
    pub const NONE: Self = Self { wave_bytes: 0, slots_per_engine: 0 };

    /// Sizes scratch for waves of `lanes` work-items with `private_bytes` each.
    ///
    /// If a full GPU of such waves exceeds `budget`, fewer run at once.
    ///
    /// # Errors
    /// [`Error::ScratchTooLarge`] if a wave exceeds the chip's limit, or if `budget` cannot hold
    /// the largest workgroup on every shader engine.
    pub fn plan(node: &Node, private_bytes: u32, lanes: u32, budget: u64) -> Result<Self> {
        const MAX_WAVES: u32 = 0xFFF;
        const MAX_WORKGROUP: u32 = 1024;
        let size_bits = match node.chip.generation() {
            9 | 10 => 13,
            11 => 15,
            _ => 18,
        };
        let granule = u64::from(granule(node));
        let granules = (u64::from(private_bytes) * u64::from(lanes)).div_ceil(granule);
        if granules == 0 {
            return Ok(Self::NONE);
        }
        let wave_bytes = granules * granule;

        let full = node.compute_units.div_ceil(node.shader_engines) * node.scratch_waves_per_unit;
        let countable = MAX_WAVES / Self::engines_counted(node);
        // The descriptor holds one die's bytes in 32 bits.
        let budget = budget.min((u64::from(u32::MAX) - PAGE_BYTES as u64) * u64::from(node.dies));
        let affordable = budget / wave_bytes / u64::from(node.shader_engines);
        let slots_per_engine = affordable.min(full.min(countable).into()) as u32;
        // A later dispatch reuses the buffer unasked, so it must suit workgroups of any size.
        let least = (MAX_WORKGROUP / node.wave_lanes.clamp(32, 64)).min(full);
        if granules >> size_bits != 0 || slots_per_engine < least {
            return Err(Error::ScratchTooLarge);
        }
        Ok(Self { wave_bytes: wave_bytes as u32, slots_per_engine })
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
