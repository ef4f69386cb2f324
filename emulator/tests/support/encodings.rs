//! Random words in each of RDNA3's formats. Only the positions of fields are known here.

use fastrand::Rng;

#[derive(Clone, Copy)]
pub enum Field {
    /// Any operand, by its number.
    Source,
    /// Zero half of the time, as unused fields must be.
    Register,
    /// Mostly zero.
    Modifier,
    /// Mostly all ones.
    Ones,
}
use Field::*;

pub struct Format {
    fixed: u64,
    /// The opcode's first bit, and how many opcodes there are.
    opcode: (u32, u64),
    /// Each field's first bit and width.
    fields: &'static [(Field, u32, u32)],
}

const FLAT: &[(Field, u32, u32)] = &[
    (Register, 0, 13),
    (Modifier, 13, 1),
    (Register, 14, 1),
    (Modifier, 15, 1),
    (Register, 32, 8),
    (Register, 40, 8),
    (Source, 48, 7),
    (Register, 55, 1),
    (Register, 56, 8),
];

#[rustfmt::skip]
pub const FORMATS: [Format; 18] = [
    // SOP2, SOPK, SOP1, SOPC, SOPP and SMEM.
    Format { fixed: 0x8000_0000, opcode: (23, 96), fields: &[(Source, 0, 8), (Source, 8, 8), (Source, 16, 7)] },
    Format { fixed: 0xb000_0000, opcode: (23, 29), fields: &[(Register, 0, 16), (Source, 16, 7)] },
    Format { fixed: 0xbe80_0000, opcode: (8, 128), fields: &[(Source, 0, 8), (Source, 16, 7)] },
    Format { fixed: 0xbf00_0000, opcode: (16, 32), fields: &[(Source, 0, 8), (Source, 8, 8)] },
    Format { fixed: 0xbf80_0000, opcode: (16, 128), fields: &[(Register, 0, 16)] },
    Format { fixed: 0xf400_0000, opcode: (18, 64), fields: &[
        (Register, 0, 6), (Source, 6, 7), (Modifier, 13, 2), (Register, 32, 21), (Source, 57, 7)] },
    // VOP2, VOP1, VOPC, VOP3, VOP3P and VOPD.
    Format { fixed: 0, opcode: (25, 62), fields: &[(Source, 0, 9), (Register, 9, 8), (Register, 17, 8)] },
    Format { fixed: 0x7e00_0000, opcode: (9, 128), fields: &[(Source, 0, 9), (Register, 17, 8)] },
    Format { fixed: 0x7c00_0000, opcode: (17, 256), fields: &[(Source, 0, 9), (Register, 9, 8)] },
    Format { fixed: 0xd400_0000, opcode: (16, 1024), fields: &[
        (Source, 0, 8), (Modifier, 8, 3), (Modifier, 11, 4), (Modifier, 15, 1),
        (Source, 32, 9), (Source, 41, 9), (Source, 50, 9), (Modifier, 59, 2), (Modifier, 61, 3)] },
    Format { fixed: 0xcc00_0000, opcode: (16, 128), fields: &[
        (Register, 0, 8), (Modifier, 8, 3), (Modifier, 11, 3), (Ones, 14, 1), (Modifier, 15, 1),
        (Source, 32, 9), (Source, 41, 9), (Source, 50, 9), (Ones, 59, 2), (Modifier, 61, 3)] },
    Format { fixed: 0xc800_0000, opcode: (17, 512), fields: &[
        (Source, 0, 9), (Register, 9, 8), (Source, 32, 9), (Register, 41, 8), (Register, 49, 15)] },
    // DS, FLAT, SCRATCH, GLOBAL, MUBUF and MTBUF.
    Format { fixed: 0xd800_0000, opcode: (18, 256), fields: &[
        (Register, 0, 16), (Modifier, 17, 1), (Register, 32, 8), (Register, 40, 8), (Register, 48, 8), (Register, 56, 8)] },
    Format { fixed: 0xdc00_0000, opcode: (18, 128), fields: FLAT },
    Format { fixed: 0xdc01_0000, opcode: (18, 128), fields: FLAT },
    Format { fixed: 0xdc02_0000, opcode: (18, 128), fields: FLAT },
    Format { fixed: 0xe000_0000, opcode: (18, 128), fields: &[
        (Register, 0, 12), (Modifier, 12, 2), (Register, 14, 1), (Register, 32, 8), (Register, 40, 8),
        (Register, 48, 5), (Register, 54, 2), (Source, 56, 8)] },
    Format { fixed: 0xe800_0000, opcode: (15, 16), fields: &[(Register, 19, 7), (Register, 32, 21)] },
];

impl Format {
    pub fn opcodes(&self) -> u64 {
        self.opcode.1
    }

    /// Three words, of which the last one or two would be a literal or DPP's.
    pub fn random(&self, opcode: u64, rng: &mut Rng) -> [u32; 3] {
        let mut bits = self.fixed | opcode << self.opcode.0;
        // Some opcodes need nearly every field to be zero or null.
        let is_sparse = rng.u32(..6) == 0;
        for &(field, first, width) in self.fields {
            let value = match (field, rng.u32(..16)) {
                (Source, 0..8) if is_sparse => 124,
                (Source | Register | Modifier, ..14) if is_sparse => 0,
                (Source, 0..4) | (Register, 0..8) | (Modifier, 0..12) => 0,
                (Source, 4..8) => 256 | rng.u64(..256),
                (Source, 8..10) => 4 * rng.u64(..32),
                (Source, 10..14) => {
                    rng.choice([106, 124, 124, 126, 233, 234, 250, 250, 255]).unwrap()
                }
                (Ones, 0..12) => u64::MAX,
                _ => rng.u64(..),
            };
            bits |= (value & ((1 << width) - 1)) << first;
        }
        // A literal of 16 bits, a likely DPP16 word, or anything.
        let extra = rng.u32(..) & rng.choice([0xffff, 0xff0d_7fff, 0xfffd_ffff, u32::MAX]).unwrap();
        let is_short = self.fields.iter().all(|field| field.1 < 32);
        if is_short { [bits as u32, extra, 0] } else { [bits as u32, (bits >> 32) as u32, extra] }
    }
}
