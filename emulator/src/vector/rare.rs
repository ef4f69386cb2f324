//! The other opcodes, and the forms that saturate or round in another direction.

use super::common::{add, i24, subtract, u24};
use super::{At, LANE_OFFSET, found, opcodes};
use crate::float::{self, Brain, Float, Half, Rounding, clamp, max, median, min};
use crate::isa::{bit, field, signed_field};
use crate::value::{Value, pack_pair, unpack_pair};
use crate::wave::join;

opcodes! { opcode, each_lane, |at|
    0x000..=0x00f => f16(a: Half, b: Half) -> bool = at.compare(a.value(), b.value());
    0x010..=0x01f => f32(a: f32, b: f32) -> bool = at.compare(a, b);
    0x031..=0x036 => i16(a: i16, b: i16) -> bool = at.compare(a, b);
    0x039..=0x03e => u16(a: u16, b: u16) -> bool = at.compare(a, b);
    0x040..=0x047 => i32(a: i32, b: i32) -> bool = at.compare(a, b);
    0x048..=0x04f => u32(a: u32, b: u32) -> bool = at.compare(a, b);
    0x07d => class_f16(a: Half, b: u16) -> bool = float::class(a) & u32::from(b) != 0;
    0x07e => class_f32(a: f32, b: u32) -> bool = float::class(a) & b != 0;
    0x07f => class_f64(a: f64, b: u32) -> bool = float::class(a) & b != 0;

    0x102 => dot2acc_f32_f16(a: [Half; 2], b: [Half; 2], c: f32) -> f32 = dot(a, b, c);
    0x106 => fmac_dx9_zero_f32(a: f32, b: f32, c: f32) -> f32 = at.legacy_fma(a, b, c);
    0x107 => mul_dx9_zero_f32(a: f32, b: f32) -> f32 = at.legacy_mul(a, b);
    0x10a => mul_hi_i32_i24(a: i32, b: i32) -> i32 = (wide_product(i24(a), i24(b)) >> 32) as i32;
    0x10c => mul_hi_u32_u24(a: u32, b: u32) -> u32 = (wide_product(u24(a), u24(b)) >> 32) as u32;
    0x11e => xnor_b32(a: u32, b: u32) -> u32 = !(a ^ b);
    0x12f => cvt_pk_rtz_f16_f32(a: f32, b: f32) -> u32 =
        pack_pair([a, b].map(|it| float::product::<Half>(it.into(), 1.0, 0, Rounding::TowardZero)));
    0x132 => add_f16(a: Half, b: Half) -> Half = Half::nearest(a.value() + b.value());
    0x133 => sub_f16(a: Half, b: Half) -> Half = Half::nearest(a.value() - b.value());
    0x134 => subrev_f16(a: Half, b: Half) -> Half = Half::nearest(b.value() - a.value());
    0x135 => mul_f16(a: Half, b: Half) -> Half = Half::nearest(a.value() * b.value());
    0x136 => fmac_f16(a: Half, b: Half, c: Half) -> Half = at.fma(a, b, c);
    0x137 => fmamk_f16(a: Half, b: Half, c: Half) -> Half = at.fma(a, b, c);
    0x138 => fmaak_f16(a: Half, b: Half, c: Half) -> Half = at.fma(a, b, c);
    0x139 => max_f16(a: Half, b: Half) -> Half = max(a, b);
    0x13a => min_f16(a: Half, b: Half) -> Half = min(a, b);
    0x13b => ldexp_f16(a: Half, b: i16) -> Half = at.scaled(a.value(), b.into());

    0x180 => nop() -> () = ();
    0x183 => cvt_i32_f64(a: f64) -> i32 = a as i32;
    0x184 => cvt_f64_i32(a: i32) -> f64 = a.into();
    0x187 => cvt_u32_f32(a: f32) -> u32 = a as u32;
    0x188 => cvt_i32_f32(a: f32) -> i32 = a as i32;
    0x18a => cvt_f16_f32(a: f32) -> Half = Half::nearest(a.into());
    0x18b => cvt_f32_f16(a: Half) -> f32 = a.value() as f32;
    0x18c => cvt_nearest_i32_f32(a: f32) -> i32 = libm::floor(a.value() + 0.5) as i32;
    0x18d => cvt_floor_i32_f32(a: f32) -> i32 = libm::floorf(a) as i32;
    0x18e => cvt_off_f32_i4(a: u32) -> f32 = signed_field(a, 4) as f32 / 16.0;
    0x191 => cvt_f32_ubyte0(a: u32) -> f32 = a.to_le_bytes()[0].into();
    0x192 => cvt_f32_ubyte1(a: u32) -> f32 = a.to_le_bytes()[1].into();
    0x193 => cvt_f32_ubyte2(a: u32) -> f32 = a.to_le_bytes()[2].into();
    0x194 => cvt_f32_ubyte3(a: u32) -> f32 = a.to_le_bytes()[3].into();
    0x195 => cvt_u32_f64(a: f64) -> u32 = a as u32;
    0x196 => cvt_f64_u32(a: u32) -> f64 = a.into();
    0x197 => trunc_f64(a: f64) -> f64 = libm::trunc(a);
    0x198 => ceil_f64(a: f64) -> f64 = libm::ceil(a);
    0x199 => rndne_f64(a: f64) -> f64 = libm::rint(a);
    0x19a => floor_f64(a: f64) -> f64 = libm::floor(a);
    0x19b => pipeflush() -> () = ();
    0x19c => mov_b16(a: u16) -> u16 = a;
    0x1a0 => fract_f32(a: f32) -> f32 = float::fract(a);
    0x1a1 => trunc_f32(a: f32) -> f32 = libm::truncf(a);
    0x1a2 => ceil_f32(a: f32) -> f32 = libm::ceilf(a);
    0x1a3 => rndne_f32(a: f32) -> f32 = libm::rintf(a);
    0x1a4 => floor_f32(a: f32) -> f32 = libm::floorf(a);
    0x1a5 => exp_f32(a: f32) -> f32 = a.flushed().map(libm::exp2).flushed();
    0x1a7 => log_f32(a: f32) -> f32 = a.flushed().map(libm::log2);
    0x1ab => rcp_iflag_f32(a: f32) -> f32 = (1.0 / a.flushed()).flushed();
    0x1ae => rsq_f32(a: f32) -> f32 = a.flushed().map(reciprocal_root);
    0x1af => rcp_f64(a: f64) -> f64 = 1.0 / a;
    0x1b1 => rsq_f64(a: f64) -> f64 = reciprocal_root(a);
    0x1b3 => sqrt_f32(a: f32) -> f32 = libm::sqrtf(a.flushed());
    0x1b4 => sqrt_f64(a: f64) -> f64 = libm::sqrt(a);
    0x1b5 => sin_f32(a: f32) -> f32 = a.map(float::sine);
    0x1b6 => cos_f32(a: f32) -> f32 = a.map(float::cosine);
    0x1b7 => not_b32(a: u32) -> u32 = !a;
    0x1b8 => bfrev_b32(a: u32) -> u32 = a.reverse_bits();
    0x1b9 => clz_i32_u32(a: u32) -> u32 = found(a.leading_zeros(), 32);
    0x1ba => ctz_i32_b32(a: u32) -> u32 = found(a.trailing_zeros(), 32);
    0x1bb => cls_i32(a: i32) -> u32 = found((a ^ a >> 31).leading_zeros(), 32);
    0x1bc => frexp_exp_i32_f64(a: f64) -> i32 = float::frexp(a).1;
    0x1bd => frexp_mant_f64(a: f64) -> f64 = float::frexp(a).0;
    0x1be => fract_f64(a: f64) -> f64 = float::fract(a);
    0x1bf => frexp_exp_i32_f32(a: f32) -> i32 = float::frexp(a).1;
    0x1c0 => frexp_mant_f32(a: f32) -> f32 = float::frexp(a).0;
    0x1d0 => cvt_f16_u16(a: u16) -> Half = at.scaled(a.into(), 0);
    0x1d1 => cvt_f16_i16(a: i16) -> Half = at.scaled(a.into(), 0);
    0x1d2 => cvt_u16_f16(a: Half) -> u16 = a.value() as u16;
    0x1d3 => cvt_i16_f16(a: Half) -> i16 = a.value() as i16;
    0x1d4 => rcp_f16(a: Half) -> Half = a.map(f64::recip);
    0x1d5 => sqrt_f16(a: Half) -> Half = a.map(libm::sqrt);
    0x1d6 => rsq_f16(a: Half) -> Half = a.map(reciprocal_root);
    0x1d7 => log_f16(a: Half) -> Half = a.map(libm::log2);
    0x1d8 => exp_f16(a: Half) -> Half = a.map(libm::exp2);
    0x1d9 => frexp_mant_f16(a: Half) -> Half = float::frexp(a).0;
    0x1da => frexp_exp_i16_f16(a: Half) -> i16 = float::frexp(a).1 as i16;
    0x1db => floor_f16(a: Half) -> Half = a.map(libm::floor);
    0x1dc => ceil_f16(a: Half) -> Half = a.map(libm::ceil);
    0x1dd => trunc_f16(a: Half) -> Half = a.map(libm::trunc);
    0x1de => rndne_f16(a: Half) -> Half = a.map(libm::rint);
    0x1df => fract_f16(a: Half) -> Half = float::fract(a);
    0x1e0 => sin_f16(a: Half) -> Half = a.map(float::sine);
    0x1e1 => cos_f16(a: Half) -> Half = a.map(float::cosine);
    0x1e2 => sat_pk_u8_i16(a: u32) -> u16 =
        u16::from_le_bytes(unpack_pair(a.into()).map(|it: i16| it.clamp(0, 255) as u8));
    0x1e3 => cvt_norm_i16_f16(a: Half) -> i16 = signed_norm(a);
    0x1e4 => cvt_norm_u16_f16(a: Half) -> u16 = unsigned_norm(a);
    0x1e9 => not_b16(a: u16) -> u16 = !a;
    0x1ea => cvt_i32_i16(a: i16) -> i32 = a.into();
    0x1eb => cvt_u32_u16(a: u16) -> u32 = a.into();

    0x209 => fma_dx9_zero_f32(a: f32, b: f32, c: f32) -> f32 = at.legacy_fma(a, b, c);
    0x211 => bfe_i32(a: i32, b: u32, c: u32) -> i32 =
        if c & 31 == 0 { 0 } else { signed_field(a.wrapping_shr(b) as u32, c & 31) };
    0x215 => lerp_u8(a: u32, b: u32, c: u32) -> u32 =
        bytewise(|first| (field(a, first, 8) + field(b, first, 8) + field(c, first, 1)) / 2);
    0x217 => alignbyte_b32(a: u32, b: u32, c: u32) -> u32 = (join(b, a) >> (8 * (c & 3))) as u32;
    0x219 => min3_f32(a: f32, b: f32, c: f32) -> f32 = min(min(a, b), c);
    0x21a => min3_i32(a: i32, b: i32, c: i32) -> i32 = a.min(b).min(c);
    0x21b => min3_u32(a: u32, b: u32, c: u32) -> u32 = a.min(b).min(c);
    0x21c => max3_f32(a: f32, b: f32, c: f32) -> f32 = max(max(a, b), c);
    0x21d => max3_i32(a: i32, b: i32, c: i32) -> i32 = a.max(b).max(c);
    0x21e => max3_u32(a: u32, b: u32, c: u32) -> u32 = a.max(b).max(c);
    0x21f => med3_f32(a: f32, b: f32, c: f32) -> f32 = median(a, b, c);
    0x220 => med3_i32(a: i32, b: i32, c: i32) -> i32 = middle(a, b, c);
    0x221 => med3_u32(a: u32, b: u32, c: u32) -> u32 = middle(a, b, c);
    0x222 => sad_u8(a: u32, b: u32, c: u32) -> u32 = differences(a, b, 8).wrapping_add(c);
    0x223 => sad_hi_u8(a: u32, b: u32, c: u32) -> u32 = (differences(a, b, 8) << 16).wrapping_add(c);
    0x224 => sad_u16(a: u32, b: u32, c: u32) -> u32 = differences(a, b, 16).wrapping_add(c);
    0x225 => sad_u32(a: u32, b: u32, c: u32) -> u32 = a.abs_diff(b).wrapping_add(c);
    0x226 => cvt_pk_u8_f32(a: f32, b: u32, c: u32) -> u32 =
        bytewise(|first| if first == 8 * (b & 3) { (a as u8).into() } else { c >> first });
    0x227 => div_fixup_f32(a: f32, b: f32, c: f32) -> f32 = float::div_fixup(a, b, c);
    0x228 => div_fixup_f64(a: f64, b: f64, c: f64) -> f64 = float::div_fixup(a, b, c);
    0x237 => div_fmas_f32(a: f32, b: f32, c: f32) -> f32 = at.div_fmas(a, b, c);
    0x238 => div_fmas_f64(a: f64, b: f64, c: f64) -> f64 = at.div_fmas(a, b, c);
    0x239 => msad_u8(a: u32, b: u32, c: u32) -> u32 = masked_differences(a, b).wrapping_add(c);
    0x240 => xor3_b32(a: u32, b: u32, c: u32) -> u32 = a ^ b ^ c;
    0x241 => mad_u16(a: u16, b: u16, c: u16) -> u16 = a.wrapping_mul(b).wrapping_add(c);
    0x244 => perm_b32(a: u32, b: u32, c: u32) -> u32 =
        bytewise(|first| select_byte(join(b, a), field(c, first, 8)));
    0x245 => xad_u32(a: u32, b: u32, c: u32) -> u32 = (a ^ b).wrapping_add(c);
    0x248 => fma_f16(a: Half, b: Half, c: Half) -> Half = at.fma(a, b, c);
    0x249 => min3_f16(a: Half, b: Half, c: Half) -> Half = min(min(a, b), c);
    0x24a => min3_i16(a: i16, b: i16, c: i16) -> i16 = a.min(b).min(c);
    0x24b => min3_u16(a: u16, b: u16, c: u16) -> u16 = a.min(b).min(c);
    0x24c => max3_f16(a: Half, b: Half, c: Half) -> Half = max(max(a, b), c);
    0x24d => max3_i16(a: i16, b: i16, c: i16) -> i16 = a.max(b).max(c);
    0x24e => max3_u16(a: u16, b: u16, c: u16) -> u16 = a.max(b).max(c);
    0x24f => med3_f16(a: Half, b: Half, c: Half) -> Half = median(a, b, c);
    0x250 => med3_i16(a: i16, b: i16, c: i16) -> i16 = middle(a, b, c);
    0x251 => med3_u16(a: u16, b: u16, c: u16) -> u16 = middle(a, b, c);
    0x253 => mad_i16(a: i16, b: i16, c: i16) -> i16 = a.wrapping_mul(b).wrapping_add(c);
    0x254 => div_fixup_f16(a: Half, b: Half, c: Half) -> Half = float::div_fixup(a, b, c);
    0x258 => or3_b32(a: u32, b: u32, c: u32) -> u32 = a | b | c;
    0x259 => mad_u32_u16(a: u16, b: u16, c: u32) -> u32 = multiply_add(a, b, c) as u32;
    0x25a => mad_i32_i16(a: i16, b: i16, c: i32) -> i32 = multiply_add(a, b, c) as i32;
    0x25d => cndmask_b16(a: u16, b: u16, c: bool) -> u16 = if c { b } else { a };
    0x25e => maxmin_f32(a: f32, b: f32, c: f32) -> f32 = min(max(a, b), c);
    0x25f => minmax_f32(a: f32, b: f32, c: f32) -> f32 = max(min(a, b), c);
    0x260 => maxmin_f16(a: Half, b: Half, c: Half) -> Half = min(max(a, b), c);
    0x261 => minmax_f16(a: Half, b: Half, c: Half) -> Half = max(min(a, b), c);
    0x262 => maxmin_u32(a: u32, b: u32, c: u32) -> u32 = a.max(b).min(c);
    0x263 => minmax_u32(a: u32, b: u32, c: u32) -> u32 = a.min(b).max(c);
    0x264 => maxmin_i32(a: i32, b: i32, c: i32) -> i32 = a.max(b).min(c);
    0x265 => minmax_i32(a: i32, b: i32, c: i32) -> i32 = a.min(b).max(c);
    0x266 => dot2_f16_f16(a: [Half; 2], b: [Half; 2], c: Half) -> Half = dot(a, b, c);
    0x267 => dot2_bf16_bf16(a: [Brain; 2], b: [Brain; 2], c: Brain) -> Brain = dot(a, b, c);
    0x2fc => div_scale_f32(a: f32, b: f32, c: f32) -> (f32, bool) = float::div_scale(a, b, c);
    0x2fd => div_scale_f64(a: f64, b: f64, c: f64) -> (f64, bool) = float::div_scale(a, b, c);
    0x2ff => mad_i64_i32(a: i32, b: i32, c: i64) -> (i64, bool) = {
        let sum = multiply_add(a, b, c);
        (sum as i64, sum < 0)
    };
    0x302 => subrev_co_u32(a: u32, b: u32) -> (u32, bool) = b.overflowing_sub(a);
    0x303 => add_nc_u16(a: u16, b: u16) -> u16 = a.wrapping_add(b);
    0x304 => sub_nc_u16(a: u16, b: u16) -> u16 = a.wrapping_sub(b);
    0x305 => mul_lo_u16(a: u16, b: u16) -> u16 = a.wrapping_mul(b);
    0x306 => cvt_pk_i16_f32(a: f32, b: f32) -> u32 = pack_pair([a as i16, b as i16]);
    0x307 => cvt_pk_u16_f32(a: f32, b: f32) -> u32 = pack_pair([a as u16, b as u16]);
    0x309 => max_u16(a: u16, b: u16) -> u16 = a.max(b);
    0x30a => max_i16(a: i16, b: i16) -> i16 = a.max(b);
    0x30b => min_u16(a: u16, b: u16) -> u16 = a.min(b);
    0x30c => min_i16(a: i16, b: i16) -> i16 = a.min(b);
    0x30d => add_nc_i16(a: i16, b: i16) -> i16 = a.wrapping_add(b);
    0x30e => sub_nc_i16(a: i16, b: i16) -> i16 = a.wrapping_sub(b);
    0x311 => pack_b32_f16(a: Half, b: Half) -> u32 = pack_pair([a, b]);
    0x312 => cvt_pk_norm_i16_f16(a: Half, b: Half) -> u32 = pack_pair([a, b].map(signed_norm));
    0x313 => cvt_pk_norm_u16_f16(a: Half, b: Half) -> u32 = pack_pair([a, b].map(unsigned_norm));
    0x31c => ldexp_f32(a: f32, b: i32) -> f32 = libm::scalbnf(a, b);
    0x31d => bfm_b32(a: u32, b: u32) -> u32 = (1u32.wrapping_shl(a) - 1).wrapping_shl(b);
    0x31e => bcnt_u32_b32(a: u32, b: u32) -> u32 = a.count_ones().wrapping_add(b);
    0x31f => mbcnt_lo_u32_b32(a: u32, b: u32) -> u32 = field(a, 0, at.lane).count_ones().wrapping_add(b);
    0x320 => mbcnt_hi_u32_b32(a: u32, b: u32) -> u32 = b;
    0x321 => cvt_pk_norm_i16_f32(a: f32, b: f32) -> u32 = pack_pair([a, b].map(signed_norm));
    0x322 => cvt_pk_norm_u16_f32(a: f32, b: f32) -> u32 = pack_pair([a, b].map(unsigned_norm));
    0x323 => cvt_pk_u16_u32(a: u32, b: u32) -> u32 = pack_pair::<u16>([a, b].map(|it| saturate(it.into())));
    0x324 => cvt_pk_i16_i32(a: i32, b: i32) -> u32 = pack_pair::<i16>([a, b].map(|it| saturate(it.into())));
    0x325 => sub_nc_i32(a: i32, b: i32) -> i32 = a.wrapping_sub(b);
    0x326 => add_nc_i32(a: i32, b: i32) -> i32 = a.wrapping_add(b);
    0x329 => min_f64(a: f64, b: f64) -> f64 = min(a, b);
    0x32a => max_f64(a: f64, b: f64) -> f64 = max(a, b);
    0x32b => ldexp_f64(a: f64, b: i32) -> f64 = libm::scalbn(a, b);
    0x32e => mul_hi_i32(a: i32, b: i32) -> i32 = (wide_product(a, b) >> 32) as i32;
    0x32f => trig_preop_f64(a: f64, b: u32) -> f64 = float::trig_preop(a, b);
    0x338 => lshlrev_b16(a: u16, b: u16) -> u16 = b.wrapping_shl(a.into());
    0x339 => lshrrev_b16(a: u16, b: u16) -> u16 = b.wrapping_shr(a.into());
    0x33a => ashrrev_i16(a: u16, b: i16) -> i16 = b.wrapping_shr(a.into());
    0x33e => ashrrev_i64(a: u32, b: i64) -> i64 = b.wrapping_shr(a);
    0x362 => and_b16(a: u16, b: u16) -> u16 = a & b;
    0x363 => or_b16(a: u16, b: u16) -> u16 = a | b;
    0x364 => xor_b16(a: u16, b: u16) -> u16 = a ^ b;

    0x413 => dot2_f32_f16(a: [Half; 2], b: [Half; 2], c: f32) -> f32 = dot(a, b, c);
    0x416 => dot4_i32_iu8(a: u32, b: u32, c: i32) -> i32 = at.dot(a, b, c, 8) as i32;
    0x417 => dot4_u32_u8(a: u32, b: u32, c: u32) -> u32 = at.dot(a, b, c, 8) as u32;
    0x418 => dot8_i32_iu4(a: u32, b: u32, c: i32) -> i32 = at.dot(a, b, c, 4) as i32;
    0x419 => dot8_u32_u4(a: u32, b: u32, c: u32) -> u32 = at.dot(a, b, c, 4) as u32;
    0x41a => dot2_f32_bf16(a: [Brain; 2], b: [Brain; 2], c: f32) -> f32 = dot(a, b, c);
    // Lowering converts the halves among these three's sources and results.
    0x420 => fma_mix_f32(a: f32, b: f32, c: f32) -> f32 = at.fma(a, b, c);
    0x421 => fma_mixlo_f16(a: f32, b: f32, c: f32) -> f32 = at.fma(a, b, c);
    0x422 => fma_mixhi_f16(a: f32, b: f32, c: f32) -> f32 = at.fma(a, b, c);

    LANE_OFFSET => lane_offset(base: u32) -> u32 = base.wrapping_add(4 * at.lane);
    0x510 => flush(a: Half) -> Half = a.flushed();
    0x511 => flush(a: f32) -> f32 = a.flushed();
    0x512 => flush(a: f64) -> f64 = a.flushed();
    0x514 => quiet(a: Half) -> Half = a.quieted();
    0x515 => quiet(a: f32) -> f32 = a.quieted();
    0x516 => quiet(a: f64) -> f64 = a.quieted();
    0x518 => clamp(a: Half) -> Half = clamp(a, at.mode.clamps_nan());
    0x519 => clamp(a: f32) -> f32 = clamp(a, at.mode.clamps_nan());
    0x51a => clamp(a: f64) -> f64 = clamp(a, at.mode.clamps_nan());
    // Adding zero makes -0 positive, as the output modifiers do.
    0x51c => scale(a: Half, b: i32) -> Half = at.scaled(a.value() + 0.0, b);
    0x51d => scale(a: f32, b: i32) -> f32 = at.scaled(a.value() + 0.0, b);
    0x51e => scale(a: f64, b: i32) -> f64 = at.scaled(a + 0.0, b);
}

// The integer opcodes that heed the clamp bit, with that bit set.
opcodes! { saturating_opcode, each_lane, |at|
    0x109 => mul(a: i32, b: i32) -> i32 = i24(a).saturating_mul(i24(b));
    0x10b => mul(a: u32, b: u32) -> u32 = u24(a).saturating_mul(u24(b));
    0x120 => add(a: u32, b: u32, c: bool) -> (u32, bool) = unless_carried(add(a, b, c), u32::MAX);
    0x121 => sub(a: u32, b: u32, c: bool) -> (u32, bool) = unless_carried(subtract(a, b, c), 0);
    0x122 => subrev(a: u32, b: u32, c: bool) -> (u32, bool) = unless_carried(subtract(b, a, c), 0);
    0x125 | 0x300 => add(a: u32, b: u32) -> (u32, bool) = unless_carried(a.overflowing_add(b), u32::MAX);
    0x126 | 0x301 => sub(a: u32, b: u32) -> (u32, bool) = unless_carried(a.overflowing_sub(b), 0);
    0x127 | 0x302 => subrev(a: u32, b: u32) -> (u32, bool) = unless_carried(b.overflowing_sub(a), 0);
    0x20a => mad(a: i32, b: i32, c: i32) -> i32 = saturate(multiply_add(i24(a), i24(b), c));
    0x20b => mad(a: u32, b: u32, c: u32) -> u32 = saturate(multiply_add(u24(a), u24(b), c));
    0x222 => sad(a: u32, b: u32, c: u32) -> u32 = differences(a, b, 8).saturating_add(c);
    0x223 => sad(a: u32, b: u32, c: u32) -> u32 = (differences(a, b, 8) << 16).saturating_add(c);
    0x224 => sad(a: u32, b: u32, c: u32) -> u32 = differences(a, b, 16).saturating_add(c);
    0x225 => sad(a: u32, b: u32, c: u32) -> u32 = a.abs_diff(b).saturating_add(c);
    0x239 => msad(a: u32, b: u32, c: u32) -> u32 = masked_differences(a, b).saturating_add(c);
    0x241 => mad(a: u16, b: u16, c: u16) -> u16 = saturate(multiply_add(a, b, c));
    0x253 => mad(a: i16, b: i16, c: i16) -> i16 = saturate(multiply_add(a, b, c));
    0x259 => mad(a: u16, b: u16, c: u32) -> u32 = saturate(multiply_add(a, b, c));
    0x25a => mad(a: i16, b: i16, c: i32) -> i32 = saturate(multiply_add(a, b, c));
    0x2fe => mad(a: u32, b: u32, c: u64) -> (u64, bool) = {
        let sum = multiply_add(a, b, c);
        (saturate(sum), sum >> 64 != 0)
    };
    0x2ff => mad(a: i32, b: i32, c: i64) -> (i64, bool) = {
        let sum = multiply_add(a, b, c);
        (saturate(sum), sum < 0)
    };
    0x303 => add(a: u16, b: u16) -> u16 = a.saturating_add(b);
    0x304 => sub(a: u16, b: u16) -> u16 = a.saturating_sub(b);
    0x305 => mul(a: u16, b: u16) -> u16 = a.saturating_mul(b);
    0x30d => add(a: i16, b: i16) -> i16 = a.saturating_add(b);
    0x30e => sub(a: i16, b: i16) -> i16 = a.saturating_sub(b);
    0x325 => sub(a: i32, b: i32) -> i32 = a.saturating_sub(b);
    0x326 => add(a: i32, b: i32) -> i32 = a.saturating_add(b);
    0x416 => dot(a: u32, b: u32, c: i32) -> i32 = saturate(at.dot(a, b, c, 8));
    0x417 => dot(a: u32, b: u32, c: u32) -> u32 = saturate(at.dot(a, b, c, 8));
    0x418 => dot(a: u32, b: u32, c: i32) -> i32 = saturate(at.dot(a, b, c, 4));
    0x419 => dot(a: u32, b: u32, c: u32) -> u32 = saturate(at.dot(a, b, c, 4));
}

// In any rounding mode, the opcodes whose usual forms only round to nearest.
opcodes! { rounding_opcode, each_lane, |at|
    0x103 => add(a: f32, b: f32) -> f32 = at.sum(a.into(), b.into());
    0x104 => sub(a: f32, b: f32) -> f32 = at.sum(a.into(), -b.value());
    0x105 => subrev(a: f32, b: f32) -> f32 = at.sum(b.into(), -a.value());
    0x108 => mul(a: f32, b: f32) -> f32 = at.product(a, b);
    0x12b..=0x12d | 0x213 => fma(a: f32, b: f32, c: f32) -> f32 = at.fma(a, b, c);
    0x132 => add(a: Half, b: Half) -> Half = at.sum(a.value(), b.value());
    0x133 => sub(a: Half, b: Half) -> Half = at.sum(a.value(), -b.value());
    0x134 => subrev(a: Half, b: Half) -> Half = at.sum(b.value(), -a.value());
    0x135 => mul(a: Half, b: Half) -> Half = at.product(a, b);
    0x185 => cvt(a: i32) -> f32 = at.scaled(a.into(), 0);
    0x186 => cvt(a: u32) -> f32 = at.scaled(a.into(), 0);
    0x18a => cvt(a: f32) -> Half = at.scaled(a.into(), 0);
    0x18f => cvt(a: f64) -> f32 = at.scaled(a, 0);
    0x214 => fma(a: f64, b: f64, c: f64) -> f64 = at.fma(a, b, c);
    0x31c => ldexp(a: f32, b: i32) -> f32 = at.scaled(a.into(), b);
    0x327 => add(a: f64, b: f64) -> f64 = at.sum(a, b);
    0x328 => mul(a: f64, b: f64) -> f64 = at.product(a, b);
    0x32b => ldexp(a: f64, b: i32) -> f64 = at.scaled(a, b);
}

/// Arithmetic in the wave's rounding mode.
impl At<()> {
    fn fma<F: Float>(&self, a: F, b: F, c: F) -> F {
        float::fused(a.value(), b.value(), c.value(), 0, self.rounding::<F>())
    }

    fn sum<F: Float>(&self, a: f64, b: f64) -> F {
        float::fused(a, 1.0, b, 0, self.rounding::<F>())
    }

    fn product<F: Float>(&self, a: F, b: F) -> F {
        float::product(a.value(), b.value(), 0, self.rounding::<F>())
    }

    fn scaled<F: Float>(&self, value: f64, exponent: i32) -> F {
        float::product(value, 1.0, exponent, self.rounding::<F>())
    }

    fn div_fmas<F: Float>(&self, a: F, b: F, c: F) -> F {
        float::div_fmas(a, b, c, self.vcc(), self.rounding::<F>())
    }

    /// Zero times anything, even a NaN, is zero.
    fn legacy_mul(&self, a: f32, b: f32) -> f32 {
        if a == 0.0 || b == 0.0 { 0.0 } else { self.product(a, b) }
    }

    fn legacy_fma(&self, a: f32, b: f32, c: f32) -> f32 {
        if a == 0.0 || b == 0.0 { c } else { self.fma(a, b, c) }
    }

    /// Of integers that are `width` bits wide, and signed where their `neg` bit is set.
    fn dot(&self, a: u32, b: u32, c: impl Into<i128>, width: u32) -> i128 {
        let element = |source: u32, word: u32| match bit(self.immediate, source) {
            true => signed_field(word, width),
            false => field(word, 0, width) as i32,
        };
        let firsts = (0..32).step_by(width as usize);
        let products = firsts.map(|first| element(0, a >> first) * element(1, b >> first));
        i128::from(products.sum::<i32>()) + c.into()
    }
}

fn dot<T: Float, F: Float>(a: [T; 2], b: [T; 2], c: F) -> F {
    F::nearest(a[0].value() * b[0].value() + a[1].value() * b[1].value() + c.value())
}

fn reciprocal_root(value: f64) -> f64 {
    1.0 / libm::sqrt(value)
}

fn signed_norm<F: Float>(value: F) -> i16 {
    libm::rint(value.value().clamp(-1.0, 1.0) * 32767.0) as i16
}

fn unsigned_norm<F: Float>(value: F) -> u16 {
    libm::rint(value.value() * 65535.0) as u16
}

fn wide_product<T: Into<i128>>(a: T, b: T) -> i128 {
    a.into() * b.into()
}

fn multiply_add<T: Into<i128>>(a: T, b: T, c: impl Into<i128>) -> i128 {
    wide_product(a, b) + c.into()
}

fn saturate<T: Value + Into<i128>>(value: i128) -> T {
    let bits = T::TYPE.bits();
    let lowest = T::unpack(1 << (bits - 1)).into().min(0);
    T::unpack(value.max(lowest).min(lowest + (1 << bits) - 1) as u64)
}

fn unless_carried((value, carried): (u32, bool), limit: u32) -> (u32, bool) {
    (if carried { limit } else { value }, carried)
}

fn middle<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

/// A word whose bytes `byte` gives, by their first bits.
fn bytewise(byte: impl Fn(u32) -> u32) -> u32 {
    u32::from_le_bytes([0, 8, 16, 24].map(|first| byte(first) as u8))
}

fn select_byte(bytes: u64, selector: u32) -> u32 {
    match selector {
        0..8 => (bytes >> (8 * selector)) as u32,
        8..12 => 0xff * (bytes >> (16 * (selector - 8) + 15) & 1) as u32,
        12 => 0,
        _ => 0xff,
    }
}

/// The sum of the absolute differences of fields that are `width` bits wide.
fn differences(a: u32, b: u32, width: u32) -> u32 {
    let firsts = (0..32).step_by(width as usize);
    firsts.map(|first| field(a, first, width).abs_diff(field(b, first, width))).sum()
}

/// Leaves out the bytes that are zero in `b`.
fn masked_differences(a: u32, b: u32) -> u32 {
    differences(bytewise(|first| if field(b, first, 8) == 0 { 0 } else { a >> first }), b, 8)
}
