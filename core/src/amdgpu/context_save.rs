//! The area in which the driver saves a queue's waves when it preempts them.

use super::{Node, PAGE_BYTES};
use crate::abi::assert_layout;
use zerocopy::{Immutable, IntoBytes};

const PAGE: u32 = PAGE_BYTES as u32;

/// The sizes of a queue's context-save area. The driver refuses any but these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContextSave {
    /// One die's control stack, header included.
    pub control_stack_bytes: u32,
    /// One die's control stack and wave state.
    pub die_bytes: u32,
    /// One die's share of the debugger's space, which follows the last die.
    pub debugger_bytes: u32,
    /// The whole area.
    pub total_bytes: usize,
    dies: u32,
}

/// What starts each die's part of the area.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct ContextSaveHeader {
    saved_state: [u32; 4],
    debugger_offset: u32,
    debugger_bytes: u32,
    error_address: u64,
    error_event: u32,
    reserved: u32,
}

assert_layout!(ContextSaveHeader, 40, saved_state @ 0, debugger_offset @ 16, debugger_bytes @ 20,
    error_address @ 24, error_event @ 32, reserved @ 36);

impl ContextSave {
    /// The sizes for queues of `node`.
    pub fn of(node: &Node) -> Self {
        Self::with_vector_registers(
            node,
            match node.chip.version() {
                90008 | 90010 | 90400..=90402 | 90500 => 0x80000,
                110000 | 110001 | 110501 | 120000 | 120001 => 0x60000,
                _ => 0x40000,
            },
        )
    }

    /// The sizes that a driver which refuses [`Self::of`] may want. About a year of kernels insist
    /// on an area that is too small for gfx1151's registers, and publish no size.
    pub fn too_small(node: &Node) -> Option<Self> {
        let is_miscounted = node.chip.version() == 110501 && node.published_save_sizes.contains(&0);
        is_miscounted.then(|| Self::with_vector_registers(node, 0x40000))
    }

    fn with_vector_registers(node: &Node, vector_register_bytes: u32) -> Self {
        const SCALAR_REGISTER_BYTES: u32 = 0x4000;
        const HARDWARE_REGISTER_BYTES: u32 = 0x1000;
        const GFX10_STACK_LIMIT: u32 = 0x7000;

        let units = node.compute_units / node.dies;
        let (waves, stack_bytes_per_wave) = match node.chip.generation() {
            9 => ((40 * units).min(512 * node.shader_engines / node.dies), 8),
            _ => (32 * units, 12),
        };
        let mut stack = (size_of::<ContextSaveHeader>() as u32 + 8 + waves * stack_bytes_per_wave)
            .next_multiple_of(PAGE);
        if node.chip.generation() == 10 {
            stack = stack.min(GFX10_STACK_LIMIT);
        }
        let group_bytes =
            if node.chip.version() == 90500 { node.group_memory_bytes } else { 0x10000 };
        let unit_bytes =
            vector_register_bytes + group_bytes + SCALAR_REGISTER_BYTES + HARDWARE_REGISTER_BYTES;
        let [die_bytes, control_stack_bytes] = match node.published_save_sizes {
            [0, _] | [_, 0] => [stack + (units * unit_bytes).next_multiple_of(PAGE), stack],
            published => published,
        };
        let debugger_bytes = (32 * waves).next_multiple_of(64);
        Self {
            control_stack_bytes,
            die_bytes,
            debugger_bytes,
            total_bytes: ((die_bytes as usize + debugger_bytes as usize) * node.dies as usize)
                .next_multiple_of(PAGE_BYTES),
            dies: node.dies,
        }
    }

    /// Each die's header and its offset. When the queue raises an exception, the driver sets a
    /// bit in the word at `error_address` and fires `error_event`.
    pub fn headers(
        self,
        error_address: u64,
        error_event: u32,
    ) -> impl Iterator<Item = (usize, ContextSaveHeader)> {
        (0..self.dies).map(move |die| {
            let header = ContextSaveHeader {
                saved_state: [0; 4],
                debugger_offset: (self.dies - die).wrapping_mul(self.die_bytes),
                debugger_bytes: self.debugger_bytes * self.dies,
                error_address,
                error_event,
                reserved: 0,
            };
            (die as usize * self.die_bytes as usize, header)
        })
    }
}
