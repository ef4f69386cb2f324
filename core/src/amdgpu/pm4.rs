//! PM4, the command processor's own language, reached from AQL through a vendor packet.

use super::{Chip, high, low};
use crate::abi::VendorPacket;

/// The header of a type-3 packet of `words` words.
const fn header(opcode: u32, words: usize) -> u32 {
    3 << 30 | (words as u32 - 2) << 16 | opcode << 8
}

/// The commands that make a GPU forget every cached instruction and constant. Loading code must
/// end with them: AQL's fences do not reach the instruction cache.
#[derive(Clone, Copy, Debug)]
pub struct CodeCacheInvalidation {
    words: [u32; 8],
    len: usize,
}

impl CodeCacheInvalidation {
    /// The commands for `chip`.
    pub const fn new(chip: Chip) -> Self {
        const ACQUIRE_MEM: u32 = 0x58;
        // Instruction, scalar and L2 caches, with L2 written back first.
        const GFX9_CACHES: u32 = 1 << 29 | 1 << 27 | 1 << 23 | 1 << 18;
        // Instruction, scalar, vector, L1 and L2 caches.
        const GFX10_CACHES: u32 = 1 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 14;
        let (len, second, last) = match chip.generation() {
            9 => (7, GFX9_CACHES, 0),
            _ => (8, 0, GFX10_CACHES),
        };
        // The range starts at 0 and covers all 48 bits.
        let words = [header(ACQUIRE_MEM, len), second, u32::MAX, 0xFF, 0, 0, 0, last];
        Self { words, len }
    }

    /// The words to place in executable memory that the GPU can reach.
    pub fn words(&self) -> &[u32] {
        self.words.get(..self.len).unwrap_or_default()
    }

    /// The AQL packet that runs the words at `address`, on every die.
    pub const fn packet(&self, address: u64) -> VendorPacket {
        const FORMAT: u16 = 1;
        const INDIRECT_BUFFER: u32 = 0x3F;
        const VALID: u32 = 1 << 23;
        const WORDS_LEFT_IN_PACKET: u32 = 10;
        let mut payload = [0; 13];
        payload[0] = header(INDIRECT_BUFFER, 4);
        payload[1] = low(address);
        payload[2] = high(address);
        payload[3] = self.len as u32 | VALID;
        payload[4] = WORDS_LEFT_IN_PACKET;
        VendorPacket::new(FORMAT, payload)
    }
}
