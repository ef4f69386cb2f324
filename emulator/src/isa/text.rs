//! Instructions as text that LLVM's assembler turns back into the same words.

use super::named::{EXEC, M0, NULL, SCC, TTMP, VCC};
use super::*;
use crate::{scalar, vector};
use core::fmt::{self, Display, Formatter};

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut line = Line { f, separator: " " };
        match &self.kind {
            Kind::Scalar(it) => line.scalar(it),
            Kind::ScalarLoad(it) => line.scalar_load(it),
            Kind::Vector(it) => line.vector(it),
            Kind::Dual([x, y]) => {
                line.vector(x)?;
                f.write_str(" :: ")?;
                Line { f, separator: " " }.vector(y)
            }
            Kind::Transfer(it) => line.transfer(it),
        }
    }
}

/// An operand that is this many registers wide.
struct Wide(Operand, u32);

impl Display for Wide {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const APERTURES: [&str; 4] =
            ["shared_base", "shared_limit", "private_base", "private_limit"];
        let (file, first) = match self.0 {
            Operand::None => return f.write_str("off"),
            Operand::Scalar(NULL) => return f.write_str("null"),
            Operand::Scalar(M0) => return f.write_str("m0"),
            Operand::Scalar(SCC) => return f.write_str("src_scc"),
            Operand::Scalar(code) if code & !1 == VCC || code & !1 == EXEC => {
                let half = if self.1 == 2 { "" } else { ["_lo", "_hi"][usize::from(code & 1)] };
                return write!(f, "{}{half}", if code < EXEC { "vcc" } else { "exec" });
            }
            Operand::Scalar(code @ TTMP..) => ("ttmp", code - TTMP),
            Operand::Scalar(code) => ("s", code),
            Operand::Vector(register) => ("v", register),
            Operand::Inline(code @ 235..=238) => {
                return write!(f, "src_{}", APERTURES[usize::from(code - 235)]);
            }
            // The assembler knows 1/2π by these digits, unless the operand is a double.
            Operand::Inline(248) if self.1 < 2 => return f.write_str("0.15915494"),
            Operand::Inline(code @ 240..=248) => {
                return f.write_str(Operand::FLOATS[usize::from(code - 240)].0);
            }
            Operand::Inline(_) => return write!(f, "{}", self.0.constant(Type::Int64) as i64),
            Operand::Literal(bits) => return write!(f, "{bits:#x}"),
        };
        match self.1 {
            ..=1 => write!(f, "{file}{first}"),
            count => write!(f, "{file}[{first}:{}]", u32::from(first) + count - 1),
        }
    }
}

struct Line<'a, 'b> {
    f: &'a mut Formatter<'b>,
    /// What comes before the next operand.
    separator: &'static str,
}

impl Line<'_, '_> {
    fn item(&mut self, text: impl Display) -> fmt::Result {
        write!(self.f, "{}{text}", core::mem::replace(&mut self.separator, ", "))
    }

    /// Writes an operand if there is one.
    fn operand(&mut self, operand: Operand, registers: u32) -> fmt::Result {
        if operand == Operand::None { Ok(()) } else { self.item(Wide(operand, registers)) }
    }

    fn flags(&mut self, flags: &[(bool, &str)]) -> fmt::Result {
        flags.iter().filter(|flag| flag.0).try_for_each(|flag| write!(self.f, " {}", flag.1))
    }

    /// Writes ` name:[a,b]` with the low bit of each value.
    fn list(&mut self, name: &str, values: impl Iterator<Item = u32>) -> fmt::Result {
        write!(self.f, " {name}:")?;
        for (index, value) in values.enumerate() {
            write!(self.f, "{}{value}", if index == 0 { '[' } else { ',' })?;
        }
        self.f.write_str("]")
    }

    fn scalar(&mut self, it: &ScalarAlu) -> fmt::Result {
        let Opcode { name, result, sources, .. } = it.opcode;
        write!(self.f, "s_{name}")?;
        let immediate = format_args!("{:#x}", it.immediate);
        let is_first = [scalar::SETREG, scalar::SETREG_IMM32].contains(&it.number);
        if is_first {
            self.item(immediate)?;
        }
        self.operand(it.register, if result == Type::None { 1 } else { result.registers() })?;
        for (source, ty) in it.sources.into_iter().zip(sources) {
            self.operand(source, ty.registers())?;
        }
        let has_immediate = it.number >= scalar::SOPK || scalar::SENDMSG_RTN.contains(&it.number);
        if has_immediate && !is_first && sources[1] != Type::None {
            self.item(immediate)?;
        }
        Ok(())
    }

    fn scalar_load(&mut self, it: &ScalarLoad) -> fmt::Result {
        if it.words == 0 {
            return self.f.write_str(if it.buffer { "s_dcache_inv" } else { "s_gl1_inv" });
        }
        let words = u32::from(it.words);
        write!(self.f, "s_{}load_b{}", if it.buffer { "buffer_" } else { "" }, 32 * words)?;
        self.operand(Operand::Scalar(it.result), words)?;
        self.operand(Operand::Scalar(it.base), if it.buffer { 4 } else { 2 })?;
        self.operand(it.scalar_offset, 1)?;
        write!(self.f, " offset:{}", it.offset)?;
        self.flags(&[(it.glc, "glc"), (it.dlc, "dlc")])
    }

    fn vector_name(&mut self, it: &VectorAlu) -> fmt::Result {
        const RELATIONS: [&str; 16] = [
            "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq",
            "nlt", "t",
        ];
        let name = it.opcode.name;
        self.f.write_str(if it.format == VectorFormat::Dual { "v_dual_" } else { "v_" })?;
        if it.number < vector::VOP2 {
            self.f.write_str(if vector::writes_exec(it.number) { "cmpx_" } else { "cmp_" })?;
            let relation = match (it.opcode.sources[0].is_float(), it.number & 7) {
                (true, _) => RELATIONS[usize::from(it.number & 15)],
                (false, 5) => "ne",
                (false, 7) => "t",
                (false, relation) => RELATIONS[usize::from(relation & 7)],
            };
            if !name.starts_with("class") {
                write!(self.f, "{relation}_")?;
            }
        }
        self.f.write_str(name)?;
        // Without a suffix the assembler picks the shortest format.
        let has_short_form = it.format == VectorFormat::Long && it.number < vector::VOP3;
        self.f.write_str(match (has_short_form, it.dpp) {
            (true, Some(_)) => "_e64_dpp",
            (true, None) => "_e64",
            _ => "",
        })
    }

    fn vector(&mut self, it: &VectorAlu) -> fmt::Result {
        self.vector_name(it)?;
        let is_short = it.format == VectorFormat::Short;
        let is_packed = it.format == VectorFormat::Packed;
        let lists_signs = is_packed && !vector::FMA_MIX.contains(&it.number);
        // LLVM 19 names the lower half only in `v_mov_b16`.
        let names_low = is_short && it.opcode.name == "mov_b16";
        let half = |operand: Operand, index: u32| match operand {
            _ if is_short && bit(it.op_sel.into(), index) => ".h",
            Operand::Vector(_) if names_low => ".l",
            _ => "",
        };
        if it.result != Operand::None {
            let result = Wide(it.result, it.opcode.result.registers());
            self.item(format_args!("{result}{}", half(it.result, 3)))?;
        }
        if !vector::writes_exec(it.number) {
            self.operand(it.mask, 1)?;
        }
        let mut count = it.opcode.sources.iter().filter(|&&ty| ty != Type::None).count() as u32;
        let has_implied_mask =
            it.format == VectorFormat::Dual && it.opcode.sources[2] == Type::Mask;
        count -= u32::from(vector::accumulates(it.number) || has_implied_mask);
        for (index, (source, ty)) in (0..count).zip(it.sources.into_iter().zip(it.opcode.sources)) {
            let wrap = |bits: u8, name| match !lists_signs && bit(bits.into(), index) {
                true => (name, ")"),
                false => ("", ""),
            };
            let (neg, abs) = (wrap(it.neg, "neg("), wrap(it.abs, "abs("));
            let (source, half) = (Wide(source, ty.registers()), half(source, index));
            self.item(format_args!("{}{}{source}{half}{}{}", neg.0, abs.0, abs.1, neg.1))?;
        }
        let bits = |bits: u8| (0..count).map(move |index| field(bits.into(), index, 1));
        if it.op_sel != 0 && is_packed {
            self.list("op_sel", bits(it.op_sel))?;
        } else if it.op_sel != 0 && !is_short {
            let accumulator = vector::accumulates(it.number).then_some(0);
            self.list(
                "op_sel",
                bits(it.op_sel).chain(accumulator).chain([u32::from(it.op_sel >> 3)]),
            )?;
        }
        if is_packed && (it.op_sel_hi != 7 || !lists_signs) {
            self.list("op_sel_hi", bits(it.op_sel_hi))?;
        }
        for (name, signs) in [("neg_lo", it.neg), ("neg_hi", it.abs)] {
            if lists_signs && signs != 0 {
                self.list(name, bits(signs))?;
            }
        }
        let omod = ["", "mul:2", "mul:4", "div:2"][usize::from(it.omod & 3)];
        self.flags(&[(it.clamp, "clamp"), (it.omod != 0, omod)])?;
        it.dpp.map_or(Ok(()), |dpp| self.dpp(dpp))
    }

    fn dpp(&mut self, dpp: Dpp) -> fmt::Result {
        let word = match dpp {
            Dpp::Rows(word) => word,
            Dpp::Eights { lanes, fetch_inactive } => {
                self.list("dpp8", (0..8).map(|lane| field(lanes, 3 * lane, 3)))?;
                return self.flags(&[(fetch_inactive, "fi:1")]);
            }
        };
        let (control, amount) = (field(word, 8, 9), field(word, 8, 4));
        match control >> 4 {
            0x10 => write!(self.f, " row_shl:{amount}"),
            0x11 => write!(self.f, " row_shr:{amount}"),
            0x12 => write!(self.f, " row_ror:{amount}"),
            0x14 => self.f.write_str(if amount == 0 { " row_mirror" } else { " row_half_mirror" }),
            0x15 => write!(self.f, " row_share:{amount}"),
            0x16 => write!(self.f, " row_xmask:{amount}"),
            _ => self.list("quad_perm", (0..4).map(|lane| field(control, 2 * lane, 2))),
        }?;
        write!(self.f, " row_mask:{:#x} bank_mask:{:#x}", word >> 28, field(word, 24, 4))?;
        self.flags(&[(bit(word, 19), "bound_ctrl:1"), (bit(word, 18), "fi:1")])
    }

    fn transfer_name(&mut self, it: &Transfer) -> fmt::Result {
        let is_group = it.segment == Segment::Group;
        let segment = ["flat_", "scratch_", "global_", "ds_", "buffer_"][it.segment as usize];
        let (verb, letter) = match it.access {
            Access::Load { signed: true } => ("load", 'i'),
            Access::Load { .. } if it.bytes == 1 => ("load", 'u'),
            Access::Load { .. } if it.bytes == 2 && (is_group || it.part == Part::Whole) => {
                ("load", 'u')
            }
            Access::Load { .. } => ("load", 'b'),
            Access::Store => ("store", 'b'),
            Access::Atomic(atomic) => atomic_name(atomic, is_group),
            Access::Swizzle => ("swizzle", 'b'),
            Access::Permute => ("permute", 'b'),
            Access::BackwardPermute => ("bpermute", 'b'),
            Access::Append => return self.f.write_str("ds_append"),
            Access::Consume => return self.f.write_str("ds_consume"),
            Access::GridBarrier => return self.f.write_str("ds_gws_barrier"),
            Access::GridBarrierInit => return self.f.write_str("ds_gws_init"),
            Access::Invalidate(level) => return write!(self.f, "buffer_gl{level}_inv"),
            Access::Nop => return self.f.write_str("ds_nop"),
        };
        let is_atomic = matches!(it.access, Access::Atomic(_));
        let addressing = match it.addressing {
            Addressing::Single => "",
            Addressing::Pair(1) => "_2addr",
            Addressing::Pair(_) => "_2addr_stride64",
            Addressing::ByLane => "_addtid",
        };
        let (part, bits) = (["", "_d16", "_d16_hi"][it.part as usize], 8 * u32::from(it.bytes));
        if is_group {
            let returns = if is_atomic && it.result != Operand::None { "_rtn" } else { "" };
            write!(self.f, "{segment}{verb}{addressing}{returns}_{letter}{bits}{part}")
        } else {
            let atomic = if is_atomic { "atomic_" } else { "" };
            write!(self.f, "{segment}{atomic}{verb}{addressing}{part}_{letter}{bits}")
        }
    }

    fn transfer(&mut self, it: &Transfer) -> fmt::Result {
        self.transfer_name(it)?;
        let (registers, has) = (it.registers(), |operand| u32::from(operand != Operand::None));
        let data = registers * (1 + has(it.data[1]));
        let is_pair = matches!(it.addressing, Addressing::Pair(_));
        match it.segment {
            _ if it.bytes == 0 => return Ok(()),
            Segment::Group => {
                self.operand(it.result, registers << u32::from(is_pair))?;
                self.operand(it.address, 1)?;
                it.data.into_iter().try_for_each(|data| self.operand(data, registers))?;
            }
            Segment::Buffer => {
                let first = |a: Operand, b: Operand| if a == Operand::None { b } else { a };
                self.operand(first(it.data[0], it.result), data)?;
                self.item(Wide(first(it.index, it.address), has(it.index) + has(it.address)))?;
                self.operand(it.base, 4)?;
                self.operand(it.scalar_offset, 1)?;
                self.flags(&[(has(it.index) > 0, "idxen"), (has(it.address) > 0, "offen")])?;
            }
            segment => {
                let address = if segment == Segment::Scratch { 1 } else { 2 };
                self.operand(it.result, registers)?;
                if it.addressing == Addressing::Single {
                    self.item(Wide(it.address, address - has(it.base)))?;
                }
                self.operand(it.data[0], data)?;
                if segment != Segment::Flat {
                    self.item(Wide(it.base, address))?;
                }
            }
        }
        if is_pair {
            write!(self.f, " offset0:{} offset1:{}", it.offset & 255, it.offset >> 8)?;
        } else if it.offset != 0 {
            write!(self.f, " offset:{}", it.offset)?;
        }
        let gds = matches!(it.access, Access::GridBarrier | Access::GridBarrierInit);
        self.flags(&[(it.glc, "glc"), (it.slc, "slc"), (it.dlc, "dlc"), (gds, "gds")])
    }
}

/// The operation's name, and the letter of its type.
fn atomic_name(atomic: Atomic, is_group: bool) -> (&'static str, char) {
    let compare = if is_group { "cmpstore" } else { "cmpswap" };
    match atomic {
        Atomic::Swap => (if is_group { "storexchg" } else { "swap" }, 'b'),
        Atomic::CompareSwap => (compare, 'b'),
        Atomic::CompareSwapFloat => (compare, 'f'),
        Atomic::Add => ("add", 'u'),
        Atomic::Subtract => ("sub", 'u'),
        Atomic::ReverseSubtract => ("rsub", 'u'),
        Atomic::ClampedSubtract => ("csub", 'u'),
        Atomic::MinSigned => ("min", 'i'),
        Atomic::MinUnsigned => ("min", 'u'),
        Atomic::MaxSigned => ("max", 'i'),
        Atomic::MaxUnsigned => ("max", 'u'),
        Atomic::And => ("and", 'b'),
        Atomic::Or => ("or", 'b'),
        Atomic::Xor => ("xor", 'b'),
        Atomic::MaskOr => ("mskor", 'b'),
        Atomic::Increment => ("inc", 'u'),
        Atomic::Decrement => ("dec", 'u'),
        Atomic::Wrap => ("wrap", 'b'),
        Atomic::AddFloat => ("add", 'f'),
        Atomic::MinFloat => ("min", 'f'),
        Atomic::MaxFloat => ("max", 'f'),
    }
}
