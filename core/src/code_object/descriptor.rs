//! The kernel descriptor, whose loaded address is a dispatch's `kernel_object`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::assert_layout;

/// What the packet processor reads to launch a kernel: the `NAME.kd` symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct KernelDescriptor {
    /// Bytes of group memory (LDS) for each workgroup, before any dynamic amount.
    pub group_segment_size: u32,
    /// Bytes of private memory for each work-item; a lower bound with a dynamic stack.
    pub private_segment_size: u32,
    /// Bytes of kernel arguments, hidden ones included; 0 if the compiler does not say.
    pub kernarg_size: u32,
    reserved0: [u8; 4],
    /// The distance from the descriptor to the first instruction.
    pub entry_offset: i64,
    reserved1: [u8; 20],
    /// The `COMPUTE_PGM_RSRC3` register.
    pub resources3: u32,
    /// The `COMPUTE_PGM_RSRC1` register.
    pub resources1: u32,
    /// The `COMPUTE_PGM_RSRC2` register.
    pub resources2: u32,
    /// The registers that the kernel wants set up, its wave size and its kind of stack.
    pub properties: u16,
    /// How many argument words are preloaded into registers (bits 0-6), and from where.
    pub kernarg_preload: u16,
    reserved2: [u8; 4],
}

assert_layout!(KernelDescriptor, 64, group_segment_size @ 0, private_segment_size @ 4,
    kernarg_size @ 8, entry_offset @ 16, resources3 @ 44, resources1 @ 48, resources2 @ 52,
    properties @ 56, kernarg_preload @ 58);

impl KernelDescriptor {
    pub(super) const ALIGN: u64 = 64;
    pub(super) const ENTRY_ALIGN: u64 = 256;
    const WAVE32: u16 = 1 << 10;
    const DYNAMIC_STACK: u16 = 1 << 11;

    /// Work-items in a wave: 32 or 64.
    pub const fn wavefront_size(&self) -> u32 {
        if self.properties & Self::WAVE32 != 0 { 32 } else { 64 }
    }

    /// Whether a dispatch must add room for a call stack to the private segment size.
    pub const fn uses_dynamic_stack(&self) -> bool {
        self.properties & Self::DYNAMIC_STACK != 0
    }
}
