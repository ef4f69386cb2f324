//! The vector memory instructions: DS, FLAT, GLOBAL, SCRATCH and MUBUF.

use super::decode::{operand, vector_register};
use super::named::NULL;
use super::{Operand, bit, field, signed_field};

/// The memory that an instruction addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Segment {
    Flat,
    Scratch,
    Global,
    Group,
    Buffer,
}

/// The part of a register that a load fills or a store takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Low,
    High,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Atomic {
    Swap,
    CompareSwap,
    CompareSwapFloat,
    Add,
    Subtract,
    ReverseSubtract,
    /// Stops at zero.
    ClampedSubtract,
    MinSigned,
    MinUnsigned,
    MaxSigned,
    MaxUnsigned,
    And,
    Or,
    Xor,
    /// Clears the first operand's bits and sets the second's.
    MaskOr,
    Increment,
    Decrement,
    /// Subtracts the first operand if it can, and otherwise adds the second.
    Wrap,
    AddFloat,
    MinFloat,
    MaxFloat,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Load {
        signed: bool,
    },
    Store,
    Atomic(Atomic),
    /// These three move data between lanes, and touch no memory.
    Swizzle,
    Permute,
    BackwardPermute,
    /// Adds the number of active lanes to a counter, or subtracts it.
    Append,
    Consume,
    /// A barrier for the waves of a whole grid, and the instruction that prepares it.
    GridBarrier,
    GridBarrierInit,
    /// Invalidates the cache of this level.
    Invalidate(u8),
    Nop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Addressing {
    Single,
    /// Two elements, at offsets that count in this many elements.
    Pair(u8),
    /// Each lane's number takes the place of an address register.
    ByLane,
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub segment: Segment,
    pub access: Access,
    /// The size of one element.
    pub bytes: u8,
    pub part: Part,
    pub addressing: Addressing,
    pub result: Operand,
    pub address: Operand,
    /// A buffer's index. It comes before the address in a pair of registers.
    pub index: Operand,
    /// A scalar address, or a buffer's descriptor.
    pub base: Operand,
    pub scalar_offset: Operand,
    pub data: [Operand; 2],
    pub offset: i32,
    pub glc: bool,
    pub slc: bool,
    pub dlc: bool,
}

impl Transfer {
    fn new(segment: Segment, (access, bytes, part): (Access, u8, Part)) -> Self {
        let none = Operand::None;
        Self {
            segment,
            access,
            bytes,
            part,
            addressing: Addressing::Single,
            result: none,
            address: none,
            index: none,
            base: none,
            scalar_offset: none,
            data: [none; 2],
            offset: 0,
            glc: false,
            slc: false,
            dlc: false,
        }
    }

    /// The registers of one element.
    pub fn registers(&self) -> u32 {
        u32::from(self.bytes).div_ceil(4)
    }

    pub(super) fn group(word: u32, second: u32) -> Option<Self> {
        use {self::Atomic as A, Access::*, Part::*};
        let code = field(word, 18, 8);
        // Below 128, bit 5 asks for a result and bit 6 for 64 bits.
        let (returns, size) = (code & 32 != 0, if code & 64 != 0 { 8 } else { 4 });
        let atomic = |atomic: A| (Atomic(atomic), size, Whole);
        let [unsigned, signed] = [false, true].map(|signed| Load { signed });
        let shape = match code {
            20 => (Nop, 0, Whole),
            21 => atomic(A::AddFloat),
            25 => (GridBarrierInit, 4, Whole),
            29 => (GridBarrier, 4, Whole),
            30 | 31 => (Store, code as u8 - 29, Whole),
            52 => atomic(A::Wrap),
            53 => (Swizzle, 4, Whole),
            54..=56 | 118..=120 => (unsigned, size, Whole),
            57..=60 => (Load { signed: code & 1 != 0 }, 1 + u8::from(code >= 59), Whole),
            61 => (Consume, 4, Whole),
            62 => (Append, 4, Whole),
            121 => (Atomic(A::AddFloat), 4, Whole),
            0..128 => match code & 31 {
                13..=15 if returns => atomic(A::Swap),
                13..=15 => (Store, size, Whole),
                16 => atomic(A::CompareSwap),
                17 => atomic(A::CompareSwapFloat),
                18 => atomic(A::MinFloat),
                19 => atomic(A::MaxFloat),
                low => atomic(*GROUP_ATOMICS.get(low as usize)?),
            },
            160 | 161 => (Store, code as u8 - 159, High),
            162..=167 => (
                if code / 2 == 82 { signed } else { unsigned },
                1 + u8::from(code >= 166),
                if code & 1 == 0 { Low } else { High },
            ),
            176 => (Store, 4, Whole),
            177 => (unsigned, 4, Whole),
            178 => (Permute, 4, Whole),
            179 => (BackwardPermute, 4, Whole),
            222 | 223 => (Store, if code == 222 { 12 } else { 16 }, Whole),
            254 | 255 => (unsigned, if code == 254 { 12 } else { 16 }, Whole),
            _ => return None,
        };
        let mut it = Self::new(Segment::Group, shape);
        // Of the global data share there is only the grid's barrier.
        if bit(word, 17) != matches!(it.access, GridBarrier | GridBarrierInit) {
            return None;
        }
        it.offset = field(word, 0, 16) as i32;
        it.addressing = match code {
            14 | 46 | 55 | 78 | 110 | 119 => Addressing::Pair(1),
            15 | 47 | 56 | 79 | 111 | 120 => Addressing::Pair(64),
            176 | 177 => Addressing::ByLane,
            _ => Addressing::Single,
        };
        let elements = 1 + u32::from(matches!(it.addressing, Addressing::Pair(_)));
        let (addresses, data, results) = match it.access {
            Load { .. } | Swizzle => (1, 0, elements),
            Store => (1, elements, 0),
            Atomic(A::CompareSwap | A::CompareSwapFloat | A::MaskOr | A::Wrap) => {
                (1, 2, returns.into())
            }
            Atomic(_) => (1, elements, elements * u32::from(returns)),
            Permute | BackwardPermute => (1, 1, 1),
            Append | Consume => (0, 0, 1),
            GridBarrier | GridBarrierInit => (1, 0, 0),
            Invalidate(_) | Nop => (0, 0, 0),
        };
        let register = |byte: u32, count: u32| vector_register(field(second, 8 * byte, 8), count);
        it.address = register(0, addresses * u32::from(it.addressing != Addressing::ByLane))?;
        it.data[0] = register(1, it.registers() * u32::from(data > 0))?;
        it.data[1] = register(2, it.registers() * u32::from(data > 1))?;
        it.result = register(3, it.registers() * results)?;
        Some(it)
    }

    pub(super) fn flat(word: u32, second: u32) -> Option<Self> {
        let segments = [Segment::Flat, Segment::Scratch, Segment::Global];
        let (segment, code) = (*segments.get(field(word, 16, 2) as usize)?, field(word, 18, 8));
        let mut it = match (segment, code) {
            (Segment::Global, 40 | 41) => Self {
                addressing: Addressing::ByLane,
                ..Self::new(segment, shape(if code == 40 { 20 } else { 26 })?)
            },
            (Segment::Scratch, 38..) | (Segment::Flat, 55) => return None,
            _ => Self::new(segment, shape(code)?),
        };
        (it.dlc, it.glc, it.slc) = (bit(word, 13), bit(word, 14), bit(word, 15));
        it.offset = match segment {
            Segment::Flat => field(word, 0, 12) as i32,
            _ => signed_field(word, 13),
        };
        let base = field(second, 16, 7);
        let has_base = segment != Segment::Flat && base != NULL.into();
        let (bases, addresses) = match segment {
            Segment::Scratch => (has_base.into(), field(second, 23, 1)),
            _ if it.addressing == Addressing::ByLane => (2 * u32::from(has_base), 0),
            _ if has_base => (2, 1),
            _ => (0, 2),
        };
        it.base = operand(base, bases)?;
        it.address = vector_register(field(second, 0, 8), addresses)?;
        it.with_data(field(second, 8, 8), second >> 24)
    }

    pub(super) fn buffer(word: u32, second: u32) -> Option<Self> {
        let mut it = match field(word, 18, 8) {
            code @ (43 | 44) => {
                let shape = (Access::Invalidate(code as u8 - 43), 0, Part::Whole);
                return Some(Self::new(Segment::Buffer, shape));
            }
            // Bit 21 asks for a texture's residency.
            _ if bit(second, 21) => return None,
            code => Self::new(Segment::Buffer, shape(code)?),
        };
        (it.slc, it.dlc, it.glc) = (bit(word, 12), bit(word, 13), bit(word, 14));
        it.offset = field(word, 0, 12) as i32;
        it.base = operand(4 * field(second, 16, 5), 4)?;
        it.scalar_offset = operand(second >> 24, 1)?;
        let (first, indexed) = (field(second, 0, 8), field(second, 23, 1));
        it.index = vector_register(first, indexed)?;
        it.address = vector_register(first + indexed, field(second, 22, 1))?;
        it.with_data(field(second, 8, 8), field(second, 8, 8))
    }

    fn with_data(mut self, data: u32, result: u32) -> Option<Self> {
        let registers = self.registers();
        let is_load = matches!(self.access, Access::Load { .. });
        if let Access::Atomic(Atomic::CompareSwap | Atomic::CompareSwapFloat) = self.access {
            self.data[1] = vector_register(data + registers, registers)?;
        }
        if !is_load {
            self.data[0] = vector_register(data, registers)?;
        }
        if is_load || (self.glc && self.access != Access::Store) {
            self.result = vector_register(result, registers)?;
        }
        Some(self)
    }
}

const GROUP_ATOMICS: [Atomic; 13] = {
    use Atomic::*;
    [
        Add,
        Subtract,
        ReverseSubtract,
        Increment,
        Decrement,
        MinSigned,
        MaxSigned,
        MinUnsigned,
        MaxUnsigned,
        And,
        Or,
        Xor,
        MaskOr,
    ]
};

/// What an opcode of FLAT, GLOBAL, SCRATCH or MUBUF does.
fn shape(code: u32) -> Option<(Access, u8, Part)> {
    use {self::Atomic as A, Access::*, Part::*};
    let code = code as u8;
    Some(match code {
        16..=19 => (Load { signed: code & 1 != 0 }, 1 + u8::from(code >= 18), Whole),
        20..=23 => (Load { signed: false }, 4 * (code - 19), Whole),
        24 | 25 => (Store, code - 23, Whole),
        26..=29 => (Store, 4 * (code - 25), Whole),
        30..=35 => {
            let part = if code < 33 { Low } else { High };
            (Load { signed: code % 3 == 1 }, 1 + u8::from(code % 3 == 2), part)
        }
        36 | 37 => (Store, code - 35, High),
        _ => {
            let atomic = match code {
                51 | 65 => A::Swap,
                52 | 66 => A::CompareSwap,
                53 | 67 => A::Add,
                54 | 68 => A::Subtract,
                55 => A::ClampedSubtract,
                56 | 69 => A::MinSigned,
                57 | 70 => A::MinUnsigned,
                58 | 71 => A::MaxSigned,
                59 | 72 => A::MaxUnsigned,
                60 | 73 => A::And,
                61 | 74 => A::Or,
                62 | 75 => A::Xor,
                63 | 76 => A::Increment,
                64 | 77 => A::Decrement,
                80 => A::CompareSwapFloat,
                81 => A::MinFloat,
                82 => A::MaxFloat,
                86 => A::AddFloat,
                _ => return None,
            };
            (Atomic(atomic), if (65..80).contains(&code) { 8 } else { 4 }, Whole)
        }
    })
}
