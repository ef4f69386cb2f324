//! The opcodes that kernels spend their time in. Their results round to nearest.
#![allow(clippy::neg_cmp_op_on_partial_ord, reason = "the negated comparisons accept NaNs")]

use super::{AND_XOR_B32, AND_XOR_B64, INSERT_HALF, opcodes};
use crate::float::{Float, max, min};
use crate::simd::Simd;
use crate::wave::join;

opcodes! { opcode, all_lanes, |at|
    0x011 => f32(a: f32, b: f32) -> bool = a < b;
    0x012 => f32(a: f32, b: f32) -> bool = a == b;
    0x013 => f32(a: f32, b: f32) -> bool = a <= b;
    0x014 => f32(a: f32, b: f32) -> bool = a > b;
    0x016 => f32(a: f32, b: f32) -> bool = a >= b;
    0x019 => f32(a: f32, b: f32) -> bool = !(a >= b);
    0x01b => f32(a: f32, b: f32) -> bool = !(a > b);
    0x01c => f32(a: f32, b: f32) -> bool = !(a <= b);
    0x01d => f32(a: f32, b: f32) -> bool = a != b;
    0x01e => f32(a: f32, b: f32) -> bool = !(a < b);
    0x041 => i32(a: i32, b: i32) -> bool = a < b;
    0x042 => i32(a: i32, b: i32) -> bool = a == b;
    0x043 => i32(a: i32, b: i32) -> bool = a <= b;
    0x044 => i32(a: i32, b: i32) -> bool = a > b;
    0x045 => i32(a: i32, b: i32) -> bool = a != b;
    0x046 => i32(a: i32, b: i32) -> bool = a >= b;
    0x049 => u32(a: u32, b: u32) -> bool = a < b;
    0x04a => u32(a: u32, b: u32) -> bool = a == b;
    0x04b => u32(a: u32, b: u32) -> bool = a <= b;
    0x04c => u32(a: u32, b: u32) -> bool = a > b;
    0x04d => u32(a: u32, b: u32) -> bool = a != b;
    0x04e => u32(a: u32, b: u32) -> bool = a >= b;
    0x020..=0x02f => f64(a: f64, b: f64) -> bool = at.compare(a, b);
    0x050..=0x057 => i64(a: i64, b: i64) -> bool = at.compare(a, b);
    0x058..=0x05f => u64(a: u64, b: u64) -> bool = at.compare(a, b);

    0x101 => cndmask_b32(a: u32, b: u32, c: bool) -> u32 = if c { b } else { a };
    0x103 => add_f32(a: f32, b: f32) -> f32 = a + b;
    0x104 => sub_f32(a: f32, b: f32) -> f32 = a - b;
    0x105 => subrev_f32(a: f32, b: f32) -> f32 = b - a;
    0x108 => mul_f32(a: f32, b: f32) -> f32 = a * b;
    0x109 => mul_i32_i24(a: i32, b: i32) -> i32 = i24(a).wrapping_mul(i24(b));
    0x10b => mul_u32_u24(a: u32, b: u32) -> u32 = u24(a).wrapping_mul(u24(b));
    0x10f => min_f32(a: f32, b: f32) -> f32 = min(a, b);
    0x110 => max_f32(a: f32, b: f32) -> f32 = max(a, b);
    0x111 => min_i32(a: i32, b: i32) -> i32 = a.min(b);
    0x112 => max_i32(a: i32, b: i32) -> i32 = a.max(b);
    0x113 => min_u32(a: u32, b: u32) -> u32 = a.min(b);
    0x114 => max_u32(a: u32, b: u32) -> u32 = a.max(b);
    0x118 => lshlrev_b32(a: u32, b: u32) -> u32 = b.wrapping_shl(a);
    0x119 => lshrrev_b32(a: u32, b: u32) -> u32 = b.wrapping_shr(a);
    0x11a => ashrrev_i32(a: u32, b: i32) -> i32 = b.wrapping_shr(a);
    0x11b => and_b32(a: u32, b: u32) -> u32 = a & b;
    0x11c => or_b32(a: u32, b: u32) -> u32 = a | b;
    0x11d => xor_b32(a: u32, b: u32) -> u32 = a ^ b;
    0x120 => add_co_ci_u32(a: u32, b: u32, c: bool) -> (u32, bool) = add(a, b, c);
    0x121 => sub_co_ci_u32(a: u32, b: u32, c: bool) -> (u32, bool) = subtract(a, b, c);
    0x122 => subrev_co_ci_u32(a: u32, b: u32, c: bool) -> (u32, bool) = subtract(b, a, c);
    0x125 => add_nc_u32(a: u32, b: u32) -> u32 = a.wrapping_add(b);
    0x126 => sub_nc_u32(a: u32, b: u32) -> u32 = a.wrapping_sub(b);
    0x127 => subrev_nc_u32(a: u32, b: u32) -> u32 = b.wrapping_sub(a);
    0x12b => fmac_f32(a: f32, b: f32, c: f32) -> f32 = at.simd.fma32(a, b, c);
    0x12c => fmamk_f32(a: f32, b: f32, c: f32) -> f32 = at.simd.fma32(a, b, c);
    0x12d => fmaak_f32(a: f32, b: f32, c: f32) -> f32 = at.simd.fma32(a, b, c);

    0x181 => mov_b32(a: u32) -> u32 = a;
    0x185 => cvt_f32_i32(a: i32) -> f32 = a as f32;
    0x186 => cvt_f32_u32(a: u32) -> f32 = a as f32;
    0x18f => cvt_f32_f64(a: f64) -> f32 = a as f32;
    0x190 => cvt_f64_f32(a: f32) -> f64 = a.into();
    0x1aa => rcp_f32(a: f32) -> f32 = (1.0 / a.flushed()).flushed();

    0x20a => mad_i32_i24(a: i32, b: i32, c: i32) -> i32 = i24(a).wrapping_mul(i24(b)).wrapping_add(c);
    0x20b => mad_u32_u24(a: u32, b: u32, c: u32) -> u32 = u24(a).wrapping_mul(u24(b)).wrapping_add(c);
    0x210 => bfe_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_shr(b) & !u32::MAX.wrapping_shl(c);
    0x212 => bfi_b32(a: u32, b: u32, c: u32) -> u32 = a & b | !a & c;
    0x213 => fma_f32(a: f32, b: f32, c: f32) -> f32 = at.simd.fma32(a, b, c);
    0x214 => fma_f64(a: f64, b: f64, c: f64) -> f64 = at.simd.fma64(a, b, c);
    0x216 => alignbit_b32(a: u32, b: u32, c: u32) -> u32 = (a << 1).wrapping_shl(!c) | b.wrapping_shr(c);
    0x246 => lshl_add_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_shl(b).wrapping_add(c);
    0x247 => add_lshl_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_add(b).wrapping_shl(c);
    0x255 => add3_u32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_add(b).wrapping_add(c);
    0x256 => lshl_or_b32(a: u32, b: u32, c: u32) -> u32 = a.wrapping_shl(b) | c;
    0x257 => and_or_b32(a: u32, b: u32, c: u32) -> u32 = a & b | c;
    0x2fe => mad_u64_u32(a: u32, b: u32, c: u64) -> (u64, bool) = {
        let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
        (sum, sum < c)
    };
    0x300 => add_co_u32(a: u32, b: u32) -> (u32, bool) = add(a, b, false);
    0x301 => sub_co_u32(a: u32, b: u32) -> (u32, bool) = subtract(a, b, false);
    0x327 => add_f64(a: f64, b: f64) -> f64 = a + b;
    0x328 => mul_f64(a: f64, b: f64) -> f64 = a * b;
    0x32c => mul_lo_u32(a: u32, b: u32) -> u32 = a.wrapping_mul(b);
    0x32d => mul_hi_u32(a: u32, b: u32) -> u32 = ((u64::from(a) * u64::from(b)) >> 32) as u32;
    0x33c => lshlrev_b64(a: u32, b: u64) -> u64 = shift_left(b as u32, (b >> 32) as u32, a & 63);
    0x33d => lshrrev_b64(a: u32, b: u64) -> u64 = b.wrapping_shr(a);

    AND_XOR_B32 => and_xor(a: u32, b: u32, c: u32) -> u32 = a & b ^ c;
    AND_XOR_B64 => and_xor(a: u64, b: u64, c: u64) -> u64 = a & b ^ c;
    INSERT_HALF => insert_half(half: u16, old: u32, shift: u32) -> u32 =
        old & !0xffffu32.wrapping_shl(shift) | u32::from(half).wrapping_shl(shift);
}

#[inline(always)]
pub(super) fn i24(value: i32) -> i32 {
    value << 8 >> 8
}

#[inline(always)]
pub(super) fn u24(value: u32) -> u32 {
    value & 0xff_ffff
}

/// In halves, as the registers hold them.
#[inline(always)]
fn shift_left(low: u32, high: u32, amount: u32) -> u64 {
    let crossing =
        low.unbounded_shr(32u32.wrapping_sub(amount)) | low.unbounded_shl(amount.wrapping_sub(32));
    join(low.unbounded_shl(amount), high.unbounded_shl(amount) | crossing)
}

/// Unlike `carrying_add`, this is vectorised.
#[inline(always)]
pub(super) fn add(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = a.wrapping_add(b).wrapping_add(carry.into());
    (sum, (a & b | (a | b) & !sum) >> 31 != 0)
}

#[inline(always)]
pub(super) fn subtract(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let (difference, carry) = add(a, !b, !borrow);
    (difference, !carry)
}
