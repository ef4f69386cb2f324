//! Turns an instruction into [ops](crate::op), for one value of `MODE`.

use crate::float::Rounding;
use crate::isa::named::{EXEC, M0, NULL};
use crate::isa::*;
use crate::op::{Handler, Op, Source};
use crate::simd::Level;
use crate::wave::{Mode, extra};
use crate::{memory, scalar, vector};

/// The most ops that one instruction becomes.
pub(crate) const MAX_OPS: usize = 64;

pub(crate) struct Lowering<'a> {
    pub ops: &'a mut heapless::VecView<Op>,
    pub level: Level,
    pub mode: Mode,
    /// The instruction's address.
    pub pc: u64,
    /// The instruction's place in its block, from 1.
    pub count: u8,
}

fn source(operand: Operand, ty: Type) -> Source {
    match operand {
        Operand::Scalar(NULL) => Source::NONE,
        Operand::Scalar(register) => Source::scalar(register),
        Operand::Vector(register) => Source::vector(register.into()),
        constant => Source::constant(constant.constant(ty)),
    }
}

fn scalar_result(operand: Operand) -> u8 {
    match operand {
        Operand::Scalar(register) if register != NULL => register,
        _ => extra::SINK,
    }
}

fn result(operand: Operand) -> u16 {
    match operand {
        Operand::Vector(register) => register.into(),
        Operand::Scalar(_) => scalar_result(operand).into(),
        _ => extra::RESULT,
    }
}

/// The modifiers of one application of an opcode. The first three have a bit for each source.
#[derive(Clone, Copy, Default)]
struct Modifiers {
    high: u8,
    abs: u8,
    neg: u8,
    clamp: bool,
    omod: u8,
    immediate: u32,
    mask: Option<u8>,
}

impl Lowering<'_> {
    /// Returns whether the block goes on after the instruction.
    pub fn instruction(&mut self, instruction: &Instruction) -> bool {
        match &instruction.kind {
            Kind::Scalar(it) => {
                self.scalar(it, self.pc.wrapping_add(4 * instruction.words() as u64));
                return !scalar::ends_block(it.number);
            }
            Kind::ScalarLoad(it) => self.scalar_load(it),
            Kind::Vector(it) => self.vector(it, result(it.result)),
            Kind::Dual([x, y]) => self.dual(x, y),
            Kind::Transfer(it) => self.transfer(it),
        }
        true
    }

    /// Faults, because the words are no instruction or could not be fetched.
    pub fn illegal(&mut self, fetched: bool) {
        self.push(Op::new(scalar::illegal, 0, [Source::NONE; 3]), fetched.into());
    }

    pub fn jump(&mut self, target: u64) {
        let sources = [Source::NONE, Source::NONE, Source::constant(target)];
        self.push(Op::new(scalar::jump_to_next, 0, sources), 0);
    }

    fn push(&mut self, mut op: Op, immediate: u32) {
        (op.pc, op.count, op.immediate) = (self.pc, self.count, immediate);
        let pushed = self.ops.push(op);
        debug_assert!(pushed.is_ok(), "the interpreter leaves room for `MAX_OPS`");
    }

    fn scalar(&mut self, it: &ScalarAlu, next: u64) {
        let [first, second, _] = it.opcode.sources;
        let immediate = Source::constant(it.immediate.into());
        let [a, b] = match it.number {
            number if scalar::does_nothing(number) => return,
            scalar::SETREG_IMM32 => [source(it.sources[0], first), immediate],
            scalar::SOPK.. => [source(it.register, first), immediate],
            number if scalar::SENDMSG_RTN.contains(&number) => [Source::NONE, immediate],
            scalar::SOP1..scalar::SOPC => {
                [source(it.sources[0], first), source(it.register, second)]
            }
            _ => [source(it.sources[0], first), source(it.sources[1], second)],
        };
        let (handler, result) = (it.opcode.handlers.at(self.level), scalar_result(it.register));
        self.push(Op::new(handler, result.into(), [a, b, Source::constant(next)]), 0);
    }

    fn scalar_load(&mut self, it: &ScalarLoad) {
        if it.words == 0 {
            return self.push(Op::new(memory::invalidate, 0, [Source::NONE; 3]), 0);
        }
        // A load into the null register is checked, and only its first word is read.
        let (result, words) =
            if it.result == NULL { (extra::SINK, 1) } else { (it.result, it.words) };
        let sources =
            [Source::scalar(it.base), source(it.scalar_offset, Type::Int32), Source::NONE];
        let mut op = Op::new(memory::scalar_load, result.into(), sources);
        (op.bytes, op.segment) =
            (4 * words, if it.buffer { Segment::Buffer } else { Segment::Global });
        self.push(op, it.offset as u32);
    }

    /// Runs a vector opcode with no modifiers, and returns its result.
    fn apply(&mut self, number: u16, result: u16, sources: [Source; 3]) -> Source {
        if let Some(opcode) = vector::opcode(number) {
            self.push(Op::new(opcode.handlers.at(self.level), result, sources), 0);
        }
        Source::vector(result)
    }

    fn apply_to_float(&mut self, number: u16, ty: Type, result: u16, value: Source) -> Source {
        self.apply(number + ty.bits() as u16 / 32, result, [value, Source::NONE, Source::NONE])
    }

    fn copy(&mut self, result: u16, value: Source) -> Source {
        self.apply(vector::MOV_B32, result, [value, Source::NONE, Source::NONE])
    }

    fn upper_half(&mut self, result: u16, value: Source) -> Source {
        self.apply(vector::LSHRREV_B32, result, [Source::constant(16), value, Source::NONE])
    }

    /// Puts `half` into one half of `old`.
    fn insert(&mut self, result: u16, half: u16, old: u16, high: bool) {
        let shift = Source::constant(16 * u64::from(high));
        self.apply(vector::INSERT_HALF, result, [Source::vector(half), Source::vector(old), shift]);
    }

    /// Applies the modifiers of source `index`.
    fn input(&mut self, index: u16, mut value: Source, ty: Type, with: &Modifiers) -> Source {
        let (register, has) = (extra::INPUTS + 2 * index, |bits: u8| bits >> index & 1 != 0);
        if ty.bits() == 16 && has(with.high) {
            value = self.upper_half(register, value);
        }
        if !matches!(ty, Type::None | Type::Mask) && has(with.abs | with.neg) {
            let sign = |bits: u8| u64::from(has(bits)) << (ty.bits() - 1);
            let [keep, flip] = match ty {
                // Here the two modifiers negate the upper half and the lower.
                Type::Float16Pair | Type::Brain16Pair => {
                    [!0, sign(with.abs) | sign(with.neg) >> 16]
                }
                _ => [!sign(with.abs), sign(with.neg)],
            };
            let number = if ty.bits() == 64 { vector::AND_XOR_B64 } else { vector::AND_XOR_B32 };
            value = self.apply(
                number,
                register,
                [value, Source::constant(keep), Source::constant(flip)],
            );
        }
        value
    }

    /// Runs a vector opcode with its modifiers, and in the wave's mode. A 16-bit result is left
    /// in the lower half of a whole register.
    fn compute(&mut self, number: u16, result: u16, mut sources: [Source; 3], with: &Modifiers) {
        let (Some(usual), mode) = (vector::opcode(number), self.mode) else { return };
        let ty = usual.result;
        if ty == Type::Float16 && mode.limits_halves() {
            return self.illegal(true);
        }
        for ((index, value), ty) in (0..).zip(&mut sources).zip(usual.sources) {
            let register = extra::INPUTS + 2 * index;
            *value = self.input(index, *value, ty, with);
            if mode.flushes_inputs(ty) && !vector::keeps_denormals(number) {
                *value = self.apply_to_float(vector::FLUSH, ty, register, *value);
            }
            if ty.is_float() && !mode.is_ieee() && vector::selects_float(number) {
                *value = self.apply_to_float(vector::QUIET, ty, register, *value);
            }
        }
        let special = match ty.is_float() {
            true if mode.rounding(ty) != Rounding::Nearest => vector::rounding_opcode(number),
            false if with.clamp => vector::saturating_opcode(number),
            _ => None,
        };
        let mut op = Op::new(special.unwrap_or(usual).handlers.at(self.level), result, sources);
        op.second = with.mask.unwrap_or(extra::SINK);
        self.push(op, with.immediate);

        let value = Source::vector(result);
        if mode.flushes_results(ty) {
            // The hardware scales only outside IEEE mode, and only while it flushes.
            if with.omod != 0 && !mode.is_ieee() {
                let exponent = Source::constant(if with.omod == 3 { !0 } else { with.omod.into() });
                self.apply(vector::SCALE + ty.bits() as u16 / 32, result, [value, exponent, value]);
            }
            self.apply_to_float(vector::FLUSH, ty, result, value);
        }
        if with.clamp && ty.is_float() {
            self.apply_to_float(vector::CLAMP, ty, result, value);
        }
    }

    fn copy_scalar(&mut self, to: u8, from: u8) {
        if let Some(mov) = scalar::opcode(scalar::SOP1) {
            let sources = [Source::scalar(from), Source::NONE, Source::NONE];
            self.push(Op::new(mov.handlers.at(self.level), to.into(), sources), 0);
        }
    }

    fn vector(&mut self, it: &VectorAlu, result: u16) {
        let is_mixed = vector::FMA_MIX.contains(&it.number);
        let is_half = |index: usize| is_mixed && bit(it.op_sel_hi.into(), index as u32);
        let mut sources: [Source; 3] = core::array::from_fn(|index| {
            source(
                it.sources[index],
                if is_half(index) { Type::Float16 } else { it.opcode.sources[index] },
            )
        });
        if let Some(dpp) = it.dpp {
            let (handler, immediate): (Handler, u32) = match dpp {
                Dpp::Rows(word) => (vector::move_rows, word),
                Dpp::Eights { lanes, fetch_inactive } => {
                    (vector::move_eights, lanes | u32::from(fetch_inactive) << 24)
                }
            };
            self.copy_scalar(extra::SAVED_EXEC, EXEC);
            self.push(Op::new(handler, extra::MOVED, sources), immediate);
            sources[0] = Source::vector(extra::MOVED);
        }
        let mut with = Modifiers {
            high: it.op_sel,
            abs: it.abs,
            neg: it.neg,
            clamp: it.clamp,
            omod: it.omod,
            immediate: if it.number < vector::VOP2 { it.number.into() } else { it.op_sel.into() },
            mask: Some(scalar_result(it.mask)),
        };
        let [low, high] = [extra::FIRST, extra::FIRST + 1];
        if let Some(&(_, number)) = vector::packed(it.number) {
            let (op_sel_hi, neg_hi) = match it.format {
                VectorFormat::Packed => (it.op_sel_hi, it.abs),
                _ => (0b111, it.neg),
            };
            with.abs = if it.format == VectorFormat::Packed { 0 } else { it.abs };
            self.compute(number, low, sources, &with);
            self.compute(
                number,
                high,
                sources,
                &Modifiers { high: op_sel_hi, neg: neg_hi, ..with },
            );
            self.insert(result, high, low, true);
        } else if is_mixed {
            let halves = Modifiers { high: it.op_sel, ..Modifiers::default() };
            for index in (0..3).filter(|&index| is_half(index)) {
                let half = self.input(index as u16, sources[index], Type::Float16, &halves);
                let register = extra::INPUTS + 2 * index as u16;
                sources[index] = self.apply(vector::CVT_F32_F16, register, [half; 3]);
            }
            let is_whole = it.number == vector::FMA_MIX[0];
            self.compute(vector::FMA_F32, if is_whole { result } else { low }, sources, &with);
            if !is_whole {
                let sources = [Source::vector(low); 3];
                self.compute(vector::CVT_F16_F32, low, sources, &Modifiers::default());
                self.insert(result, low, result, it.number == vector::FMA_MIX[2]);
            }
        } else if it.opcode.result.bits() == 16 {
            self.compute(it.number, low, sources, &with);
            self.insert(result, low, result, it.op_sel & 8 != 0);
        } else {
            if it.format == VectorFormat::Packed && !it.opcode.result.is_float() {
                // In an integer dot product these bits say which sources are signed.
                let signed = if it.opcode.name.contains("_iu") { it.neg } else { 0 };
                (with.immediate, with.neg, with.abs) = (signed.into(), 0, 0);
            }
            self.compute(it.number, result, sources, &with);
        }
        if it.dpp.is_some() && it.mask != Operand::Scalar(EXEC) {
            self.copy_scalar(EXEC, extra::SAVED_EXEC);
        }
    }

    fn dual(&mut self, x: &VectorAlu, y: &VectorAlu) {
        let (first, second) = if y.sources.contains(&x.result) { (y, x) } else { (x, y) };
        let is_swap = second.sources.contains(&first.result);
        self.vector(first, if is_swap { extra::FIRST } else { result(first.result) });
        self.vector(second, result(second.result));
        if is_swap {
            self.copy(result(first.result), Source::vector(extra::FIRST));
        }
    }

    fn transfer(&mut self, it: &Transfer) {
        let [mut address, mut base, data, other] =
            [it.address, it.base, it.data[0], it.data[1]].map(|it| source(it, Type::Int32));
        let (target, mut offset) = (result(it.result), it.offset as u32);
        let special: Option<(Handler, _)> = match it.access {
            Access::Load { .. } | Access::Store | Access::Atomic(_) => None,
            Access::Swizzle => Some((vector::swizzle, [address; 3])),
            Access::Permute | Access::BackwardPermute => {
                Some((vector::permute, [data, address, data]))
            }
            Access::Append | Access::Consume => Some((memory::append, [Source::scalar(M0); 3])),
            Access::GridBarrier => Some((memory::grid_barrier, [address; 3])),
            Access::Invalidate(_) if !cfg!(target_arch = "x86_64") => {
                Some((memory::invalidate, [base; 3]))
            }
            // Each dispatch starts with a barrier of its own, and x86-64's loads all acquire.
            Access::GridBarrierInit | Access::Invalidate(_) | Access::Nop => return,
        };
        if let Some((handler, sources)) = special {
            let mut op = Op::new(handler, target, sources);
            op.access = it.access;
            return self.push(op, offset);
        }
        match it.addressing {
            Addressing::Pair(stride) => {
                let is_in_result = |register: u16| address == Source::vector(target + register);
                if (0..it.registers() as u16).any(is_in_result) {
                    address = self.copy(extra::MOVED, address);
                }
                // An exchange may return its first element into the second's data.
                let other = match it.access {
                    Access::Atomic(_) => {
                        let keep = [other, Source::constant(!0), Source::NONE];
                        self.apply(vector::AND_XOR_B64, extra::FIRST, keep)
                    }
                    _ => other,
                };
                let unit = u32::from(stride) * u32::from(it.bytes);
                let second_target = target + it.registers() as u16;
                self.access(it, target, [address, base, data], unit * (offset & 255));
                return self.access(
                    it,
                    second_target,
                    [address, base, other],
                    unit * (offset >> 8),
                );
            }
            Addressing::ByLane if it.segment == Segment::Group => {
                let low_half = [Source::scalar(M0), Source::constant(0xffff), Source::NONE];
                address = self.apply(vector::AND_XOR_B32, extra::MOVED, low_half);
                self.apply(vector::LANE_OFFSET, extra::MOVED, [address; 3]);
            }
            Addressing::ByLane => {
                address = self.apply(vector::LANE_OFFSET, extra::MOVED, [address; 3])
            }
            Addressing::Single if it.segment == Segment::Buffer => {
                // Each word of a load or store is tested against the buffer's bounds by itself.
                let words = if matches!(it.access, Access::Atomic(_)) { 1 } else { it.registers() };
                let word = Transfer { bytes: it.bytes / words as u8, ..*it };
                let offsets = self.copy(extra::INPUTS, address);
                let indices = self.copy(extra::INPUTS + 2, source(it.index, Type::Int32));
                let sources = [offsets, indices, source(it.scalar_offset, Type::Int32)];
                let mut op = Op::new(memory::buffer_address, extra::MOVED, sources);
                (op.second, op.bytes) = (scalar_result(it.base) & !3, word.bytes);
                (address, base) = (Source::vector(extra::MOVED), Source::NONE);
                for index in 0..words as u16 {
                    self.push(op, offset);
                    let data = Source::vector(result(it.data[0]) + index);
                    self.access(&word, target + index, [address, base, data], 0);
                    offset += 4;
                }
                return;
            }
            Addressing::Single => {}
        }
        self.access(it, target, [address, base, data], offset);
    }

    /// One load, store or atomic operation. The sources are the address, the base and the data.
    fn access(&mut self, it: &Transfer, target: u16, mut sources: [Source; 3], offset: u32) {
        let loads_half = it.part != Part::Whole && it.access != Access::Store;
        if it.part == Part::High && it.access == Access::Store {
            sources[2] = self.upper_half(extra::FIRST, sources[2]);
        }
        let handler = memory::handlers(it.segment, it.access, it.bytes).at(self.level);
        let mut op = Op::new(handler, if loads_half { extra::RESULT } else { target }, sources);
        (op.segment, op.access, op.bytes) = (it.segment, it.access, it.bytes);
        op.second = result(it.data[1]) as u8;
        op.wide_address = match it.segment {
            Segment::Flat | Segment::Buffer => true,
            Segment::Global => it.base == Operand::None && it.addressing == Addressing::Single,
            Segment::Scratch | Segment::Group => false,
        };
        self.push(op, offset);
        if loads_half {
            self.insert(target, extra::RESULT, target, it.part == Part::High);
        }
    }
}
