//! The vector unit.
//!
//! An opcode is a function of one lane's values. Those in [`common`] run on all lanes at once, in
//! the host's vector registers; those in [`rare`] run on each active lane in turn.

mod common;
mod cross_lane;
mod rare;

pub(crate) use cross_lane::{dpp_source_lane, move_eights, move_rows, permute, swizzle};
pub(crate) use rare::{rounding_opcode, saturating_opcode};

use crate::float::Rounding;
use crate::isa::named::VCC;
use crate::isa::{Type, bit};
use crate::op::{Flow, Op, Opcode};
use crate::simd::Simd;
use crate::value::{Arguments, Value};
use crate::wave::{LANES, Mode, Vector, Wave, join, lanes};

// Where each format's opcodes start. Comparisons start at 0.
pub(crate) const VOP2: u16 = 0x100;
pub(crate) const VOP1: u16 = 0x180;
pub(crate) const VOP3: u16 = 0x200;
pub(crate) const VOP3P: u16 = 0x400;

// The opcodes that decoding and lowering treat specially, or build others from.
pub(crate) const PK_FMAC_F16: u16 = 0x13c;
pub(crate) const FMAMK: [u16; 2] = [0x12c, 0x137];
pub(crate) const FMAAK: [u16; 2] = [0x12d, 0x138];
pub(crate) const FMA_MIX: [u16; 3] = [0x420, 0x421, 0x422];
pub(crate) const LSHRREV_B32: u16 = 0x119;
pub(crate) const MOV_B32: u16 = 0x181;
pub(crate) const CVT_F16_F32: u16 = 0x18a;
pub(crate) const CVT_F32_F16: u16 = 0x18b;
pub(crate) const FMA_F32: u16 = 0x213;

// Opcodes of our own, for modifiers. From `FLUSH` on each has a half, float and double form.
pub(crate) const AND_XOR_B32: u16 = 0x500;
pub(crate) const AND_XOR_B64: u16 = 0x501;
pub(crate) const INSERT_HALF: u16 = 0x502;
pub(crate) const LANE_OFFSET: u16 = 0x503;
pub(crate) const FLUSH: u16 = 0x510;
pub(crate) const QUIET: u16 = 0x514;
pub(crate) const CLAMP: u16 = 0x518;
pub(crate) const SCALE: u16 = 0x51c;

pub(crate) fn opcode(number: u16) -> Option<Opcode> {
    if let Some(&(name, scalar)) = packed(number) {
        return Some(Opcode { name, ..opcode(scalar)? });
    }
    // A comparison that writes EXEC is otherwise the same.
    let number = if writes_exec(number) { number - 0x80 } else { number };
    common::opcode(number).or_else(|| rare::opcode(number)).or_else(|| cross_lane::opcode(number))
}

/// For a packed opcode: its name, and the opcode that it applies to each half.
pub(crate) fn packed(number: u16) -> Option<&'static (&'static str, u16)> {
    const PACKED: [(&str, u16); 19] = [
        ("pk_mad_i16", 0x253),
        ("pk_mul_lo_u16", 0x305),
        ("pk_add_i16", 0x30d),
        ("pk_sub_i16", 0x30e),
        ("pk_lshlrev_b16", 0x338),
        ("pk_lshrrev_b16", 0x339),
        ("pk_ashrrev_i16", 0x33a),
        ("pk_max_i16", 0x30a),
        ("pk_min_i16", 0x30c),
        ("pk_mad_u16", 0x241),
        ("pk_add_u16", 0x303),
        ("pk_sub_u16", 0x304),
        ("pk_max_u16", 0x309),
        ("pk_min_u16", 0x30b),
        ("pk_fma_f16", 0x248),
        ("pk_add_f16", 0x132),
        ("pk_mul_f16", 0x135),
        ("pk_min_f16", 0x13a),
        ("pk_max_f16", 0x139),
    ];
    match number {
        PK_FMAC_F16 => Some(&("pk_fmac_f16", 0x248)),
        _ => PACKED.get(usize::from(number.checked_sub(VOP3P)?)),
    }
}

/// The opcode that a half of VOPD stands for.
pub(crate) fn dual(code: u32) -> Option<u16> {
    const BOTH: [u16; 13] =
        [0x12b, 0x12d, 0x12c, 0x108, 0x103, 0x104, 0x105, 0x107, 0x181, 0x101, 0x110, 0x10f, 0x102];
    const SECOND_ONLY: [u16; 3] = [0x125, 0x118, 0x11b];
    let code = code as usize;
    BOTH.get(code).or_else(|| SECOND_ONLY.get(code.checked_sub(16)?)).copied()
}

pub(crate) fn writes_exec(number: u16) -> bool {
    (0x80..VOP2).contains(&number)
}

/// `v_readfirstlane` and `v_readlane`.
pub(crate) fn has_scalar_result(number: u16) -> bool {
    matches!(number, 0x182 | 0x360)
}

/// Whether the result's register is also the third source.
pub(crate) fn accumulates(number: u16) -> bool {
    matches!(number, 0x102 | 0x106 | 0x12b | 0x136 | PK_FMAC_F16)
}

pub(crate) fn is_only_short(number: u16) -> bool {
    matches!(number, 0x102 | 0x12c | 0x12d | 0x137 | 0x138 | PK_FMAC_F16)
        || matches!(number, 0x182 | 0x1e5 | 0x1e7 | 0x1e8)
}

/// `v_cmp_class` and `v_div_fmas` see denormals in any mode.
pub(crate) fn keeps_denormals(number: u16) -> bool {
    matches!(number, 0x7d..=0x7f | 0xfd..=0xff | 0x237 | 0x238)
}

/// The minima, maxima and medians of floats.
pub(crate) fn selects_float(number: u16) -> bool {
    matches!(number, 0x10f | 0x110 | 0x139 | 0x13a | 0x219 | 0x21c | 0x21f | 0x249 | 0x24c | 0x24f)
        || matches!(number, 0x25e..=0x261 | 0x329 | 0x32a)
}

/// Where a search for a bit ended, or -1 if it went through all `width` bits.
#[inline(always)]
pub(crate) fn found(position: u32, width: u32) -> u32 {
    if position == width { u32::MAX } else { position }
}

/// What an opcode can see besides its sources.
#[derive(Clone, Copy)]
struct At<S> {
    simd: S,
    lane: u32,
    vcc: u32,
    mode: Mode,
    /// The op's: a comparison's opcode, or the `neg` bits of an integer dot product.
    immediate: u32,
}

impl<S> At<S> {
    #[inline(always)]
    fn new(simd: S, wave: &Wave, op: &Op) -> Self {
        Self { simd, lane: 0, vcc: wave.scalar(VCC), mode: wave.mode, immediate: op.immediate }
    }

    fn vcc(&self) -> bool {
        bit(self.vcc, self.lane)
    }

    fn rounding<T: Value>(&self) -> Rounding {
        self.mode.rounding(T::TYPE)
    }

    /// The low bits of a comparison's opcode accept less, equal, greater and unordered.
    #[inline(always)]
    fn compare<T: Value + PartialOrd>(&self, a: T, b: T) -> bool {
        let accepts = |outcome: u32| bit(self.immediate, outcome);
        let (less, equal, greater) = (a < b, a == b, a > b);
        let unordered = T::TYPE.is_float() & !(less | equal | greater);
        less & accepts(0) | equal & accepts(1) | greater & accepts(2) | unordered & accepts(3)
    }
}

/// What an opcode gives a lane: a value, a bit of a mask, or both.
trait Outputs {
    const TYPE: Type;
    const WRITES_MASK: bool;
    fn split(self) -> (u64, bool);
}

impl<T: Value> Outputs for T {
    const WRITES_MASK: bool = matches!(T::TYPE, Type::Mask);
    const TYPE: Type = if Self::WRITES_MASK { Type::None } else { T::TYPE };

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.pack(), self.pack() != 0)
    }
}

impl<T: Value> Outputs for (T, bool) {
    const WRITES_MASK: bool = true;
    const TYPE: Type = T::TYPE;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.0.pack(), self.1)
    }
}

#[inline(always)]
fn stage<A: Arguments>(wave: &mut Wave, op: &Op) -> [u16; 3] {
    let mut registers = [0; 3];
    for (source, register) in registers.iter_mut().enumerate() {
        if A::TYPES[source] != Type::None {
            *register = op.stage(wave, source, A::TYPES[source]);
        }
    }
    registers
}

#[inline(always)]
fn gather<A: Arguments>(wave: &Wave, registers: [u16; 3], lane: usize) -> A {
    A::gather(
        #[inline(always)]
        |source, ty| {
            let low = wave.vector(registers[source]).0[lane];
            match ty {
                Type::Mask => (low & 1 << lane).into(),
                _ if ty.bits() == 64 => join(low, wave.vector(registers[source] + 1).0[lane]),
                _ => low.into(),
            }
        },
    )
}

#[inline(always)]
fn all_lanes<S: Simd, A: Arguments, R: Outputs>(
    simd: S,
    wave: &mut Wave,
    op: &Op,
    function: impl Fn(At<S>, A) -> R,
) -> Flow {
    let (registers, at, exec) = (stage::<A>(wave, op), At::new(simd, wave, op), wave.exec());
    let [mut low, mut high, mut flags] = [Vector::splat(0); 3];
    for lane in 0..LANES {
        let at = At { lane: lane as u32, ..at };
        let (bits, flag) = function(at, gather(wave, registers, lane)).split();
        (low.0[lane], high.0[lane]) = (bits as u32, (bits >> 32) as u32);
        flags.0[lane] = u32::from(flag).wrapping_neg();
    }
    if R::TYPE != Type::None {
        simd.merge(wave.vector_mut(op.result), &low, exec);
    }
    if R::TYPE.bits() == 64 {
        simd.merge(wave.vector_mut(op.result + 1), &high, exec);
    }
    if R::WRITES_MASK {
        wave.set_scalar(op.second, simd.signs(&flags) & exec);
    }
    Flow::Next
}

/// Gives a lane's outputs, from the registers that hold the sources.
type LaneFunction = fn(At<()>, &Wave, [u16; 3]) -> (u64, bool);

/// Not generic, so that a rare opcode adds little code.
#[inline(never)]
fn each_lane(
    wave: &mut Wave,
    op: &Op,
    (sources, result): ([Type; 3], Type),
    function: LaneFunction,
) -> Flow {
    let registers = core::array::from_fn(|source| match sources[source] {
        Type::None => 0,
        ty => op.stage(wave, source, ty),
    });
    let (at, mut mask) = (At::new((), wave, op), 0);
    for lane in lanes(wave.exec()) {
        let (bits, flag) = function(At { lane: lane as u32, ..at }, wave, registers);
        for register in 0..result.registers() {
            wave.vector_mut(op.result + register as u16).0[lane] = (bits >> (32 * register)) as u32;
        }
        mask |= u32::from(flag) << lane;
    }
    wave.set_scalar(op.second, mask);
    Flow::Next
}

/// Defines a function that looks up the opcodes of a table.
macro_rules! opcodes {
    ($lookup:ident, $runner:ident, |$at:ident|
     $($number:pat => $name:ident($($source:ident: $ty:ty),*) -> $outputs:ty = $body:expr;)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the rows share one form")]
        pub(crate) fn $lookup(number: u16) -> Option<$crate::op::Opcode> {
            use $crate::value::Arguments;
            use $crate::vector::Outputs;
            let opcode: &$crate::op::Opcode = match number {
                $($number => const {
                    &$crate::op::Opcode {
                        name: stringify!($name),
                        sources: <($($ty,)*)>::TYPES,
                        result: <$outputs as Outputs>::TYPE,
                        writes_mask: <$outputs as Outputs>::WRITES_MASK,
                        handlers: opcodes!(@$runner $at, ($($source,)*): ($($ty,)*), $outputs, $body),
                    }
                },)*
                _ => return None,
            };
            Some(*opcode)
        }
    };
    (@all_lanes $at:ident, $sources:tt: $types:ty, $outputs:ty, $body:expr) => {
        $crate::simd::for_each_level!(|simd, wave, op, _| $crate::vector::all_lanes(
            simd,
            wave,
            op,
            #[inline(always)]
            |$at, $sources: $types| -> $outputs { $body }
        ))
    };
    (@each_lane $at:ident, $sources:tt: $types:ty, $outputs:ty, $body:expr) => {
        $crate::simd::Handlers::plain(|wave, op, _| {
            let types = (<$types>::TYPES, <$outputs as Outputs>::TYPE);
            $crate::vector::each_lane(wave, op, types, |$at, wave, registers| {
                let lane = $at.lane as usize % $crate::LANES;
                let $sources: $types = $crate::vector::gather(wave, registers, lane);
                let outputs: $outputs = $body;
                outputs.split()
            })
        })
    };
}
use opcodes;
