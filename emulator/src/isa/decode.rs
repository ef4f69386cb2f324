//! Turns words into instructions. Whatever is reserved, or names a register that does not exist,
//! decodes to nothing.

use super::named::{EXEC, NULL, SCC, VCC};
use super::*;
use crate::{scalar, vector};

impl Instruction {
    /// Decodes the instruction that `words` start with. `None` means that the emulator has no such
    /// instruction, or that `words` end inside it.
    pub fn decode(words: &[u32]) -> Option<Self> {
        let mut decoder = Decoder { words, length: 0, literal: None };
        let word = decoder.next_word()?;
        let kind = match word >> 26 {
            0..0b10_0000 => Kind::Vector(decoder.short_vector(word)?),
            0b10_0000..0b11_0000 => Kind::Scalar(decoder.scalar(word)?),
            0b11_0010 => Kind::Dual(decoder.dual(word)?),
            0b11_0011 if word >> 23 == 0x198 => Kind::Vector(decoder.packed_vector(word)?),
            0b11_0101 => Kind::Vector(decoder.long_vector(word)?),
            0b11_0110 => Kind::Transfer(Transfer::group(word, decoder.next_word()?)?),
            0b11_0111 => Kind::Transfer(Transfer::flat(word, decoder.next_word()?)?),
            0b11_1000 => Kind::Transfer(Transfer::buffer(word, decoder.next_word()?)?),
            0b11_1101 => Kind::ScalarLoad(scalar_load(word, decoder.next_word()?)?),
            _ => return None,
        };
        Some(Self { kind, words: decoder.length })
    }
}

const LITERAL: u32 = 255;
const FIRST_VECTOR: u32 = 256;

/// The operand with this number, `registers` wide. It cannot be a literal.
pub(super) fn operand(code: u32, registers: u32) -> Option<Operand> {
    let low = code as u8;
    Some(match code {
        _ if registers == 0 => Operand::None,
        _ if code == NULL.into() || code == SCC.into() => Operand::Scalar(low),
        0..128 => {
            // The general registers, VCC, the trap handler's registers, and M0 or EXEC.
            let end = [106, 108, 124, 128].into_iter().find(|&end| code < end)?;
            (code.is_multiple_of(registers.min(4)) && code + registers <= end)
                .then_some(Operand::Scalar(low))?
        }
        128..=208 | 235..=238 | 240..=248 => Operand::Inline(low),
        FIRST_VECTOR.. if code + registers <= 2 * FIRST_VECTOR => Operand::Vector(low),
        _ => return None,
    })
}

pub(super) fn vector_register(number: u32, registers: u32) -> Option<Operand> {
    operand(FIRST_VECTOR + number, registers)
}

fn scalar_register(number: u32, registers: u32) -> Option<Operand> {
    if number < 128 || registers == 0 { operand(number, registers) } else { None }
}

struct Decoder<'a> {
    words: &'a [u32],
    length: u8,
    /// All of an instruction's operands share one literal.
    literal: Option<u32>,
}

impl Decoder<'_> {
    fn next_word(&mut self) -> Option<u32> {
        self.length += 1;
        self.words.get(usize::from(self.length - 1)).copied()
    }

    fn source(&mut self, code: u32, ty: Type) -> Option<Operand> {
        if code != LITERAL || ty == Type::None {
            return operand(code, ty.registers());
        }
        self.literal = self.literal.or_else(|| self.next_word());
        self.literal.map(Operand::Literal)
    }

    fn scalar(&mut self, word: u32) -> Option<ScalarAlu> {
        let (format, code) = match field(word, 23, 7) {
            0x7f => (scalar::SOPP, field(word, 16, 7)),
            0x7e => (scalar::SOPC, field(word, 16, 7)),
            0x7d => (scalar::SOP1, field(word, 8, 8)),
            code @ 0x60.. => (scalar::SOPK, code - 0x60),
            code => (scalar::SOP2, code),
        };
        let number = format + code as u16;
        let opcode = scalar::opcode(number)?;
        let ([first, second, _], none) = (opcode.sources, Operand::None);
        let mut width = opcode.result.registers();
        let (sources, immediate) = match format {
            scalar::SOPP => ([none; 2], word as u16),
            _ if number == scalar::SETREG_IMM32 => {
                ([self.source(LITERAL, first)?, none], word as u16)
            }
            scalar::SOPK => {
                width = width.max(first.registers());
                ([none; 2], word as u16)
            }
            _ if scalar::SENDMSG_RTN.contains(&number) => ([none; 2], word as u8 as u16),
            scalar::SOP1 => ([self.source(field(word, 0, 8), first)?, none], 0),
            _ => {
                let first = self.source(field(word, 0, 8), first)?;
                ([first, self.source(field(word, 8, 8), second)?], 0)
            }
        };
        let register = scalar_register(field(word, 16, 7), width)?;
        Some(ScalarAlu { number, opcode, register, sources, immediate })
    }

    /// Starts a vector instruction with the operands that its opcode implies.
    fn vector(&mut self, number: u16, format: VectorFormat, result: u32) -> Option<VectorAlu> {
        let opcode = vector::opcode(number)?;
        let result = match vector::has_scalar_result(number) {
            true => scalar_register(result, 1)?,
            false => vector_register(result, opcode.result.registers())?,
        };
        let mask = match (opcode.writes_mask, vector::writes_exec(number)) {
            (_, true) => Operand::Scalar(EXEC),
            (true, _) => Operand::Scalar(VCC),
            _ => Operand::None,
        };
        Some(VectorAlu {
            number,
            opcode,
            format,
            result,
            mask,
            sources: [Operand::None; 3],
            abs: 0,
            neg: 0,
            op_sel: 0,
            op_sel_hi: 0,
            clamp: false,
            omod: 0,
            dpp: None,
        })
    }

    /// Fills in the sources. The first may announce a DPP word, which then names the register.
    fn vector_sources(&mut self, it: &mut VectorAlu, mut codes: [u32; 3]) -> Option<()> {
        if matches!(codes[0], 233 | 234 | 250) && it.opcode.sources[0] != Type::None {
            let word = self.next_word()?;
            it.dpp = Some(match codes[0] {
                250 => vector::dpp_source_lane(field(word, 8, 9), 0).and(Some(Dpp::Rows(word)))?,
                code => Dpp::Eights { lanes: word >> 8, fetch_inactive: code == 234 },
            });
            if codes[0] == 250 && it.format == VectorFormat::Short {
                it.neg = (field(word, 20, 1) | field(word, 22, 1) << 1) as u8;
                it.abs = (field(word, 21, 1) | field(word, 23, 1) << 1) as u8;
            }
            codes[0] = FIRST_VECTOR + field(word, 0, 8);
            let is_wide = |ty: &Type| ty.bits() == 64;
            if it.format == VectorFormat::Dual
                || codes.contains(&LITERAL)
                || it.opcode.sources.iter().chain([&it.opcode.result]).any(is_wide)
            {
                return None;
            }
        }
        for (index, ty) in it.opcode.sources.into_iter().enumerate() {
            it.sources[index] = match index {
                2 if vector::accumulates(it.number) => it.result,
                _ => self.source(codes[index], ty)?,
            };
            if ty == Type::Mask && !matches!(it.sources[index], Operand::Scalar(_)) {
                return None;
            }
        }
        Some(())
    }

    /// The sources of an instruction that has fields for only two.
    fn short_sources(&mut self, it: &mut VectorAlu, word: u32) -> Option<()> {
        let (first, second) = (field(word, 0, 9), FIRST_VECTOR + field(word, 9, 8));
        let codes = match it.number {
            number if vector::FMAMK.contains(&number) => [first, LITERAL, second],
            number if vector::FMAAK.contains(&number) => [first, second, LITERAL],
            _ => [first, second, VCC.into()],
        };
        self.vector_sources(it, codes)
    }

    fn short_vector(&mut self, word: u32) -> Option<VectorAlu> {
        let number = match field(word, 25, 6) {
            0x3e => field(word, 17, 8) as u16,
            0x3f if !bit(word, 16) => vector::VOP1 + field(word, 9, 7) as u16,
            0x3f => return None,
            code => vector::VOP2 + code as u16,
        };
        let mut it = self.vector(number, VectorFormat::Short, field(word, 17, 8))?;
        self.short_sources(&mut it, word)?;
        // Here the top bit of a 16-bit operand's register picks the half.
        let operands = it.sources.iter_mut().chain([&mut it.result]);
        let types = it.opcode.sources.into_iter().chain([it.opcode.result]);
        for (index, (operand, ty)) in operands.zip(types).enumerate() {
            if let Operand::Vector(register @ 128..) = operand
                && ty.bits() == 16
                && number != vector::PK_FMAC_F16
            {
                *register -= 128;
                it.op_sel |= 1 << index;
            }
        }
        Some(it)
    }

    fn long_sources(&mut self, it: &mut VectorAlu, word: u32) -> Option<u32> {
        let second = self.next_word()?;
        (it.neg, it.clamp) = ((second >> 29) as u8, bit(word, 15));
        self.vector_sources(it, [0, 9, 18].map(|first| field(second, first, 9)))?;
        Some(second)
    }

    fn long_vector(&mut self, word: u32) -> Option<VectorAlu> {
        let number = field(word, 16, 10) as u16;
        if vector::is_only_short(number) {
            return None;
        }
        let mut it = self.vector(number, VectorFormat::Long, field(word, 0, 8))?;
        it.omod = field(self.long_sources(&mut it, word)?, 27, 2) as u8;
        if it.opcode.writes_mask && it.result != Operand::None {
            it.mask = scalar_register(field(word, 8, 7), 1)?;
            return Some(it);
        }
        if it.opcode.writes_mask && !vector::writes_exec(number) {
            it.mask = scalar_register(field(word, 0, 8), 1)?;
        }
        (it.abs, it.op_sel) = (field(word, 8, 3) as u8, field(word, 11, 4) as u8);
        if vector::accumulates(number) {
            it.op_sel = it.op_sel & !4 | it.op_sel >> 1 & 4;
        }
        Some(it)
    }

    fn packed_vector(&mut self, word: u32) -> Option<VectorAlu> {
        let number = vector::VOP3P + field(word, 16, 7) as u16;
        let mut it = self.vector(number, VectorFormat::Packed, field(word, 0, 8))?;
        let second = self.long_sources(&mut it, word)?;
        (it.abs, it.op_sel) = (field(word, 8, 3) as u8, field(word, 11, 3) as u8);
        it.op_sel_hi = (field(second, 27, 2) | field(word, 14, 1) << 2) as u8;
        Some(it)
    }

    fn dual(&mut self, word: u32) -> Option<[VectorAlu; 2]> {
        let second = self.next_word()?;
        // The two results are in registers of opposite parity.
        let results = [second >> 24, field(second, 17, 7) << 1 | !second >> 24 & 1];
        let mut half = |code: u32, result: u32, word: u32| {
            let mut it = self.vector(vector::dual(code)?, VectorFormat::Dual, result)?;
            self.short_sources(&mut it, word).and(Some(it))
        };
        let x = half(field(word, 22, 4), results[0], word)?;
        Some([x, half(field(word, 17, 5), results[1], second)?])
    }
}

fn scalar_load(word: u32, second: u32) -> Option<ScalarLoad> {
    let (words, buffer) = match field(word, 18, 8) {
        code @ (0..=4 | 8..=12) => (1 << (code & 7), code >= 8),
        code @ (32 | 33) => (0, code == 33),
        _ => return None,
    };
    let (result, base) = (field(word, 6, 7), 2 * field(word, 0, 6));
    operand(result, words)?;
    operand(base, if buffer { 4 } else { 2 })?;
    Some(ScalarLoad {
        words: words as u8,
        buffer,
        result: result as u8,
        base: base as u8,
        scalar_offset: operand(second >> 25, 1)?,
        offset: signed_field(second, 21),
        glc: bit(word, 14),
        dlc: bit(word, 13),
    })
}
