//! RDNA3 instructions as they are encoded: their fields, their decoding and their text.

mod decode;
mod text;
mod transfer;

pub(crate) use transfer::{Access, Addressing, Atomic, Part, Segment, Transfer};

use crate::op::Opcode;

/// One decoded instruction. It displays in the syntax of LLVM's assembler.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub(crate) kind: Kind,
    words: u8,
}

impl Instruction {
    /// The most 32-bit words that an instruction has.
    pub const MAX_WORDS: usize = 3;

    /// Its length in 32-bit words.
    pub fn words(&self) -> usize {
        self.words.into()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Scalar(ScalarAlu),
    ScalarLoad(ScalarLoad),
    Vector(VectorAlu),
    /// Both read their sources before either writes.
    Dual([VectorAlu; 2]),
    Transfer(Transfer),
}

/// What an operand holds. That decides its width, its constants and its modifiers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    None,
    /// One bit for each lane, in a scalar register.
    Mask,
    Int16,
    Int32,
    Uint64,
    Int64,
    Float16,
    Float32,
    Float64,
    /// Two halves that one operation reads together.
    Float16Pair,
    Brain16Pair,
}

impl Type {
    pub const fn bits(self) -> u32 {
        match self {
            Self::None => 0,
            Self::Int16 | Self::Float16 => 16,
            Self::Uint64 | Self::Int64 | Self::Float64 => 64,
            _ => 32,
        }
    }

    pub const fn registers(self) -> u32 {
        self.bits().div_ceil(32)
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Float32 | Self::Float64)
    }
}

/// The numbers of the scalar operands that have names.
pub(crate) mod named {
    pub const VCC: u8 = 106;
    pub const TTMP: u8 = 108;
    pub const NULL: u8 = 124;
    pub const M0: u8 = 125;
    pub const EXEC: u8 = 126;
    pub const SCC: u8 = 253;
}

/// Where flat addresses show group memory. Each aperture is 4 GiB long.
pub const GROUP_APERTURE: u64 = 1 << 48;
/// Where flat addresses show private memory.
pub const PRIVATE_APERTURE: u64 = 2 << 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operand {
    None,
    Scalar(u8),
    Vector(u8),
    /// A constant that the operand's number stands for.
    Inline(u8),
    Literal(u32),
}

impl Operand {
    /// The inline constants 240 to 248: their text, and their bits as half, float and double.
    const FLOATS: [(&str, u16, u32, u64); 9] = [
        ("0.5", 0x3800, 0x3f00_0000, 0x3fe0 << 48),
        ("-0.5", 0xb800, 0xbf00_0000, 0xbfe0 << 48),
        ("1.0", 0x3c00, 0x3f80_0000, 0x3ff0 << 48),
        ("-1.0", 0xbc00, 0xbf80_0000, 0xbff0 << 48),
        ("2.0", 0x4000, 0x4000_0000, 0x4000 << 48),
        ("-2.0", 0xc000, 0xc000_0000, 0xc000 << 48),
        ("4.0", 0x4400, 0x4080_0000, 0x4010 << 48),
        ("-4.0", 0xc400, 0xc080_0000, 0xc010 << 48),
        ("0.15915494309189532", 0x3118, 0x3e22_f983, 0x3fc4_5f30_6dc9_c882),
    ];

    /// The bits of a constant as `ty`, or 0 for a register.
    pub fn constant(self, ty: Type) -> u64 {
        match self {
            Self::Inline(code @ 128..=192) => u64::from(code - 128),
            Self::Inline(code @ 193..=208) => u64::from(code - 192).wrapping_neg(),
            Self::Inline(235) => GROUP_APERTURE,
            Self::Inline(236) => GROUP_APERTURE | u64::from(u32::MAX),
            Self::Inline(237) => PRIVATE_APERTURE,
            Self::Inline(238) => PRIVATE_APERTURE | u64::from(u32::MAX),
            Self::Inline(code @ 240..=248) => {
                let (_, half, float, double) = Self::FLOATS[usize::from(code - 240)];
                match ty {
                    Type::Float16 | Type::Float16Pair => half.into(),
                    Type::Brain16Pair => (float >> 16).into(),
                    _ if ty.bits() == 64 => double,
                    _ => float.into(),
                }
            }
            Self::Literal(bits) => match ty {
                Type::Float64 => u64::from(bits) << 32,
                Type::Int64 => bits as i32 as u64,
                _ => bits.into(),
            },
            _ => 0,
        }
    }
}

/// SOP2, SOP1, SOPC, SOPK or SOPP.
#[derive(Clone, Copy)]
pub(crate) struct ScalarAlu {
    /// The opcode, plus its format's base in [`crate::scalar`].
    pub number: u16,
    pub opcode: Opcode,
    /// The `SDST` field, which some opcodes read.
    pub register: Operand,
    pub sources: [Operand; 2],
    /// The 16-bit constant of SOPK and SOPP, or the message of `s_sendmsg_rtn`.
    pub immediate: u16,
}

/// SMEM.
#[derive(Clone, Copy)]
pub(crate) struct ScalarLoad {
    /// How many registers it fills. With none, it only invalidates a cache.
    pub words: u8,
    /// Whether `base` is a buffer descriptor rather than an address.
    pub buffer: bool,
    pub result: u8,
    pub base: u8,
    pub scalar_offset: Operand,
    pub offset: i32,
    pub glc: bool,
    pub dlc: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum VectorFormat {
    /// VOP1, VOP2 or VOPC.
    Short,
    /// VOP3.
    Long,
    /// VOP3P.
    Packed,
    /// Half of a VOPD.
    Dual,
}

/// A vector ALU instruction. Each modifier has a bit for each source.
#[derive(Clone, Copy)]
pub(crate) struct VectorAlu {
    /// The opcode as VOP3 numbers it, or its format's base in [`crate::vector`] plus the opcode.
    pub number: u16,
    pub opcode: Opcode,
    pub format: VectorFormat,
    pub result: Operand,
    /// Where the carries or a comparison's bits go.
    pub mask: Operand,
    pub sources: [Operand; 3],
    /// In VOP3P these bits are `neg_hi`.
    pub abs: u8,
    pub neg: u8,
    /// Picks the upper half of a source or, with bit 3, of the result.
    pub op_sel: u8,
    pub op_sel_hi: u8,
    pub clamp: bool,
    pub omod: u8,
    pub dpp: Option<Dpp>,
}

/// Makes each lane read the first source of another lane.
#[derive(Clone, Copy)]
pub(crate) enum Dpp {
    /// DPP16, with its whole word.
    Rows(u32),
    /// DPP8, with three bits for each lane of eight.
    Eights { lanes: u32, fetch_inactive: bool },
}

/// `count` bits of `word`, from bit `first`.
pub(crate) const fn field(word: u32, first: u32, count: u32) -> u32 {
    word >> first & ((1 << count) - 1)
}

pub(crate) const fn bit(word: u32, position: u32) -> bool {
    word >> position & 1 != 0
}

/// As [`field`], with the sign extended.
pub(crate) const fn signed_field(word: u32, count: u32) -> i32 {
    ((word << (32 - count)) as i32) >> (32 - count)
}
