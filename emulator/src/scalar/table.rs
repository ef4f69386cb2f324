//! What each scalar opcode does.

use super::control::*;
use super::{Outcome, Tested};
use crate::isa::field;
use crate::isa::named::{EXEC, M0, VCC};
use crate::op::{Context, Flow, Op, Opcode};
use crate::simd::Handlers;
use crate::value::{Arguments, Value};
use crate::vector::found;
use crate::wave::{Wave, lanes};

macro_rules! opcodes {
    (|$wave:ident, $op:ident, $context:ident|
     $($number:literal $name:ident($($source:ident: $ty:ty),*) -> $outcome:ty = $body:expr;)*) => {
        #[allow(clippy::unused_unit, reason = "every row has a result")]
        pub(crate) fn opcode(number: u16) -> Option<Opcode> {
            let opcode: &Opcode = match number {
                $($number => const {
                    fn handler($wave: &mut Wave, $op: &Op, $context: &mut Context) -> Flow {
                        let ($($source,)*): ($($ty,)*) =
                            Arguments::gather(|source, ty| $op.scalar($wave, source, ty));
                        let outcome: $outcome = $body;
                        outcome.apply($wave, $op, $context)
                    }
                    &Opcode {
                        name: stringify!($name),
                        sources: <($($ty,)*)>::TYPES,
                        result: <$outcome as Outcome>::TYPE,
                        writes_mask: false,
                        handlers: Handlers::plain(handler),
                    }
                },)*
                _ => return None,
            };
            Some(*opcode)
        }
    };
}

opcodes! { |wave, op, context|
    // SOP2
    0x000 add_u32(a: u32, b: u32) -> (u32, bool) = a.overflowing_add(b);
    0x001 sub_u32(a: u32, b: u32) -> (u32, bool) = a.overflowing_sub(b);
    0x002 add_i32(a: i32, b: i32) -> (i32, bool) = a.overflowing_add(b);
    0x003 sub_i32(a: i32, b: i32) -> (i32, bool) = a.overflowing_sub(b);
    0x004 addc_u32(a: u32, b: u32) -> (u32, bool) = a.carrying_add(b, wave.scc());
    0x005 subb_u32(a: u32, b: u32) -> (u32, bool) = a.borrowing_sub(b, wave.scc());
    0x006 absdiff_i32(a: i32, b: i32) -> Tested<i32> = Tested(a.wrapping_sub(b).wrapping_abs());
    0x008 lshl_b32(a: u32, b: u32) -> Tested<u32> = Tested(a.wrapping_shl(b));
    0x009 lshl_b64(a: u64, b: u32) -> Tested<u64> = Tested(a.wrapping_shl(b));
    0x00a lshr_b32(a: u32, b: u32) -> Tested<u32> = Tested(a.wrapping_shr(b));
    0x00b lshr_b64(a: u64, b: u32) -> Tested<u64> = Tested(a.wrapping_shr(b));
    0x00c ashr_i32(a: i32, b: u32) -> Tested<i32> = Tested(a.wrapping_shr(b));
    0x00d ashr_i64(a: i64, b: u32) -> Tested<i64> = Tested(a.wrapping_shr(b));
    0x00e lshl1_add_u32(a: u32, b: u32) -> (u32, bool) = shift_and_add(a, 1, b);
    0x00f lshl2_add_u32(a: u32, b: u32) -> (u32, bool) = shift_and_add(a, 2, b);
    0x010 lshl3_add_u32(a: u32, b: u32) -> (u32, bool) = shift_and_add(a, 3, b);
    0x011 lshl4_add_u32(a: u32, b: u32) -> (u32, bool) = shift_and_add(a, 4, b);
    0x012 min_i32(a: i32, b: i32) -> (i32, bool) = (a.min(b), a < b);
    0x013 min_u32(a: u32, b: u32) -> (u32, bool) = (a.min(b), a < b);
    0x014 max_i32(a: i32, b: i32) -> (i32, bool) = (a.max(b), a >= b);
    0x015 max_u32(a: u32, b: u32) -> (u32, bool) = (a.max(b), a >= b);
    0x016 and_b32(a: u32, b: u32) -> Tested<u32> = Tested(a & b);
    0x017 and_b64(a: u64, b: u64) -> Tested<u64> = Tested(a & b);
    0x018 or_b32(a: u32, b: u32) -> Tested<u32> = Tested(a | b);
    0x019 or_b64(a: u64, b: u64) -> Tested<u64> = Tested(a | b);
    0x01a xor_b32(a: u32, b: u32) -> Tested<u32> = Tested(a ^ b);
    0x01b xor_b64(a: u64, b: u64) -> Tested<u64> = Tested(a ^ b);
    0x01c nand_b32(a: u32, b: u32) -> Tested<u32> = Tested(!(a & b));
    0x01d nand_b64(a: u64, b: u64) -> Tested<u64> = Tested(!(a & b));
    0x01e nor_b32(a: u32, b: u32) -> Tested<u32> = Tested(!(a | b));
    0x01f nor_b64(a: u64, b: u64) -> Tested<u64> = Tested(!(a | b));
    0x020 xnor_b32(a: u32, b: u32) -> Tested<u32> = Tested(!(a ^ b));
    0x021 xnor_b64(a: u64, b: u64) -> Tested<u64> = Tested(!(a ^ b));
    0x022 and_not1_b32(a: u32, b: u32) -> Tested<u32> = Tested(a & !b);
    0x023 and_not1_b64(a: u64, b: u64) -> Tested<u64> = Tested(a & !b);
    0x024 or_not1_b32(a: u32, b: u32) -> Tested<u32> = Tested(a | !b);
    0x025 or_not1_b64(a: u64, b: u64) -> Tested<u64> = Tested(a | !b);
    0x026 bfe_u32(a: u32, b: u32) -> Tested<u32> = Tested(extract(a.into(), b & !32, false) as u32);
    0x027 bfe_i32(a: i32, b: u32) -> Tested<i32> = Tested(extract(a.into(), b & !32, true) as i32);
    0x028 bfe_u64(a: u64, b: u32) -> Tested<u64> = Tested(extract(a.into(), b, false) as u64);
    0x029 bfe_i64(a: i64, b: u32) -> Tested<i64> = Tested(extract(a.into(), b, true) as i64);
    0x02a bfm_b32(a: u32, b: u32) -> u32 = (1u32.wrapping_shl(a) - 1).wrapping_shl(b);
    0x02b bfm_b64(a: u32, b: u32) -> u64 = (1u64.wrapping_shl(a) - 1).wrapping_shl(b);
    0x02c mul_i32(a: i32, b: i32) -> i32 = a.wrapping_mul(b);
    0x02d mul_hi_u32(a: u32, b: u32) -> u32 = a.carrying_mul(b, 0).1;
    0x02e mul_hi_i32(a: i32, b: i32) -> i32 = ((i64::from(a) * i64::from(b)) >> 32) as i32;
    0x030 cselect_b32(a: u32, b: u32) -> u32 = if wave.scc() { a } else { b };
    0x031 cselect_b64(a: u64, b: u64) -> u64 = if wave.scc() { a } else { b };
    0x032 pack_ll_b32_b16(a: u32, b: u32) -> u32 = a & 0xffff | b << 16;
    0x033 pack_lh_b32_b16(a: u32, b: u32) -> u32 = a & 0xffff | b & !0xffff;
    0x034 pack_hh_b32_b16(a: u32, b: u32) -> u32 = a >> 16 | b & !0xffff;
    0x035 pack_hl_b32_b16(a: u32, b: u32) -> u32 = a >> 16 | b << 16;

    // SOP1. A second source is the old value of SDST.
    0x100 mov_b32(a: u32) -> u32 = a;
    0x101 mov_b64(a: u64) -> u64 = a;
    0x102 cmov_b32(a: u32, old: u32) -> u32 = if wave.scc() { a } else { old };
    0x103 cmov_b64(a: u64, old: u64) -> u64 = if wave.scc() { a } else { old };
    0x104 brev_b32(a: u32) -> u32 = a.reverse_bits();
    0x105 brev_b64(a: u64) -> u64 = a.reverse_bits();
    0x108 ctz_i32_b32(a: u32) -> u32 = found(a.trailing_zeros(), 32);
    0x109 ctz_i32_b64(a: u64) -> u32 = found(a.trailing_zeros(), 64);
    0x10a clz_i32_u32(a: u32) -> u32 = found(a.leading_zeros(), 32);
    0x10b clz_i32_u64(a: u64) -> u32 = found(a.leading_zeros(), 64);
    0x10c cls_i32(a: i32) -> u32 = found((a ^ a >> 31).leading_zeros(), 32);
    0x10d cls_i32_i64(a: i64) -> u32 = found((a ^ a >> 63).leading_zeros(), 64);
    0x10e sext_i32_i8(a: u32) -> i32 = (a as i8).into();
    0x10f sext_i32_i16(a: u32) -> i32 = (a as i16).into();
    0x110 bitset0_b32(a: u32, old: u32) -> u32 = old & !1u32.wrapping_shl(a);
    0x111 bitset0_b64(a: u32, old: u64) -> u64 = old & !1u64.wrapping_shl(a);
    0x112 bitset1_b32(a: u32, old: u32) -> u32 = old | 1u32.wrapping_shl(a);
    0x113 bitset1_b64(a: u32, old: u64) -> u64 = old | 1u64.wrapping_shl(a);
    0x114 bitreplicate_b64_b32(a: u32) -> u64 = lanes(a).map(|bit| 3 << (2 * bit)).sum();
    0x115 abs_i32(a: i32) -> Tested<i32> = Tested(a.wrapping_abs());
    0x116 bcnt0_i32_b32(a: u32) -> Tested<u32> = Tested(a.count_zeros());
    0x117 bcnt0_i32_b64(a: u64) -> Tested<u32> = Tested(a.count_zeros());
    0x118 bcnt1_i32_b32(a: u32) -> Tested<u32> = Tested(a.count_ones());
    0x119 bcnt1_i32_b64(a: u64) -> Tested<u32> = Tested(a.count_ones());
    0x11a quadmask_b32(a: u32) -> Tested<u32> = Tested(quads(a.into(), 1) as u32);
    0x11b quadmask_b64(a: u64) -> Tested<u64> = Tested(quads(a, 1));
    0x11c wqm_b32(a: u32) -> Tested<u32> = Tested(quads(a.into(), 4) as u32);
    0x11d wqm_b64(a: u64) -> Tested<u64> = Tested(quads(a, 4));
    0x11e not_b32(a: u32) -> Tested<u32> = Tested(!a);
    0x11f not_b64(a: u64) -> Tested<u64> = Tested(!a);
    0x120 and_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| a & exec).0;
    0x121 and_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| a & exec).0;
    0x122 or_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| a | exec).0;
    0x123 or_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| a | exec).0;
    0x124 xor_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| a ^ exec).0;
    0x125 xor_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| a ^ exec).0;
    0x126 nand_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| !(a & exec)).0;
    0x127 nand_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| !(a & exec)).0;
    0x128 nor_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| !(a | exec)).0;
    0x129 nor_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| !(a | exec)).0;
    0x12a xnor_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| !(a ^ exec)).0;
    0x12b xnor_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| !(a ^ exec)).0;
    0x12c and_not0_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| !a & exec).0;
    0x12d and_not0_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| !a & exec).0;
    0x12e or_not0_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| !a | exec).0;
    0x12f or_not0_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| !a | exec).0;
    0x130 and_not1_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| a & !exec).0;
    0x131 and_not1_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| a & !exec).0;
    0x132 or_not1_saveexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| a | !exec).0;
    0x133 or_not1_saveexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| a | !exec).0;
    0x134 and_not0_wrexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| !a & exec).1;
    0x135 and_not0_wrexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| !a & exec).1;
    0x136 and_not1_wrexec_b32(a: u32) -> u32 = update_exec(wave, |exec: u32| a & !exec).1;
    0x137 and_not1_wrexec_b64(a: u64) -> u64 = update_exec(wave, |exec: u64| a & !exec).1;
    0x140 movrels_b32(_a: u32) -> u32 = read_relative(wave, op, wave.scalar(M0));
    0x141 movrels_b64(_a: u64) -> u64 = read_relative(wave, op, wave.scalar(M0));
    0x142 movreld_b32(a: u32) -> u32 = write_relative(wave, op, wave.scalar(M0), a);
    0x143 movreld_b64(a: u64) -> u64 = write_relative(wave, op, wave.scalar(M0), a);
    0x144 movrelsd_2_b32(_a: u32) -> u32 = move_relative(wave, op);
    0x147 getpc_b64() -> u64 = next_pc(op);
    0x148 setpc_b64(a: u64) -> Flow = jump(wave, a);
    0x149 swappc_b64(a: u64) -> (u64, Flow) = (next_pc(op), jump(wave, a));
    0x14a rfe_b64(a: u64) -> Flow = return_from_trap(wave, a);
    0x14c sendmsg_rtn_b32(_a: (), k: u16) -> Option<u32> = ask(context, k).map(|it| it as u32);
    0x14d sendmsg_rtn_b64(_a: (), k: u16) -> Option<u64> = ask(context, k);

    // SOPC
    0x200 cmp_eq_i32(a: i32, b: i32) -> bool = a == b;
    0x201 cmp_lg_i32(a: i32, b: i32) -> bool = a != b;
    0x202 cmp_gt_i32(a: i32, b: i32) -> bool = a > b;
    0x203 cmp_ge_i32(a: i32, b: i32) -> bool = a >= b;
    0x204 cmp_lt_i32(a: i32, b: i32) -> bool = a < b;
    0x205 cmp_le_i32(a: i32, b: i32) -> bool = a <= b;
    0x206 cmp_eq_u32(a: u32, b: u32) -> bool = a == b;
    0x207 cmp_lg_u32(a: u32, b: u32) -> bool = a != b;
    0x208 cmp_gt_u32(a: u32, b: u32) -> bool = a > b;
    0x209 cmp_ge_u32(a: u32, b: u32) -> bool = a >= b;
    0x20a cmp_lt_u32(a: u32, b: u32) -> bool = a < b;
    0x20b cmp_le_u32(a: u32, b: u32) -> bool = a <= b;
    0x20c bitcmp0_b32(a: u32, b: u32) -> bool = a.wrapping_shr(b) & 1 == 0;
    0x20d bitcmp1_b32(a: u32, b: u32) -> bool = a.wrapping_shr(b) & 1 == 1;
    0x20e bitcmp0_b64(a: u64, b: u32) -> bool = a.wrapping_shr(b) & 1 == 0;
    0x20f bitcmp1_b64(a: u64, b: u32) -> bool = a.wrapping_shr(b) & 1 == 1;
    0x210 cmp_eq_u64(a: u64, b: u64) -> bool = a == b;
    0x211 cmp_lg_u64(a: u64, b: u64) -> bool = a != b;

    // SOPK. The first source is the old value of SDST, and the second the constant.
    0x300 movk_i32(_a: (), k: i16) -> i32 = k.into();
    0x301 version(_a: (), _k: u16) -> () = ();
    0x302 cmovk_i32(a: i32, k: i16) -> i32 = if wave.scc() { k.into() } else { a };
    0x303 cmpk_eq_i32(a: i32, k: i16) -> bool = a == i32::from(k);
    0x304 cmpk_lg_i32(a: i32, k: i16) -> bool = a != i32::from(k);
    0x305 cmpk_gt_i32(a: i32, k: i16) -> bool = a > i32::from(k);
    0x306 cmpk_ge_i32(a: i32, k: i16) -> bool = a >= i32::from(k);
    0x307 cmpk_lt_i32(a: i32, k: i16) -> bool = a < i32::from(k);
    0x308 cmpk_le_i32(a: i32, k: i16) -> bool = a <= i32::from(k);
    0x309 cmpk_eq_u32(a: u32, k: u16) -> bool = a == u32::from(k);
    0x30a cmpk_lg_u32(a: u32, k: u16) -> bool = a != u32::from(k);
    0x30b cmpk_gt_u32(a: u32, k: u16) -> bool = a > u32::from(k);
    0x30c cmpk_ge_u32(a: u32, k: u16) -> bool = a >= u32::from(k);
    0x30d cmpk_lt_u32(a: u32, k: u16) -> bool = a < u32::from(k);
    0x30e cmpk_le_u32(a: u32, k: u16) -> bool = a <= u32::from(k);
    0x30f addk_i32(a: i32, k: i16) -> (i32, bool) = a.overflowing_add(k.into());
    0x310 mulk_i32(a: i32, k: i16) -> i32 = a.wrapping_mul(k.into());
    0x311 getreg_b32(_a: (), k: u16) -> Option<u32> = get_register(wave, context, k);
    0x312 setreg_b32(a: u32, k: u16) -> Option<Flow> = set_register(wave, op, k, a);
    0x313 setreg_imm32_b32(a: u32, k: u16) -> Option<Flow> = set_register(wave, op, k, a);
    0x314 call_b64(_a: (), k: i16) -> (u64, Flow) = (next_pc(op), branch(wave, op, k, true));
    0x318 waitcnt_vscnt(_a: u32, _k: u16) -> () = wait_for_stores();
    0x319 waitcnt_vmcnt(_a: u32, _k: u16) -> () = wait_for_loads();
    0x31a waitcnt_expcnt(_a: u32, _k: u16) -> () = ();
    0x31b waitcnt_lgkmcnt(_a: u32, _k: u16) -> () = ();

    // SOPP
    0x400 nop(_a: (), _k: u16) -> () = ();
    0x402 sethalt(_a: (), k: u16) -> Flow = halt(wave, context, k);
    0x403 sleep(_a: (), _k: u16) -> Flow = pause(wave, op, Flow::Sleep);
    0x404 set_inst_prefetch_distance(_a: (), _k: u16) -> () = ();
    0x405 clause(_a: (), _k: u16) -> () = ();
    0x407 delay_alu(_a: (), _k: u16) -> () = ();
    0x408 waitcnt_depctr(_a: (), _k: u16) -> () = ();
    0x409 waitcnt(_a: (), _k: u16) -> () = wait_for_loads();
    0x40a wait_idle() -> () = wait_for_stores();
    0x410 trap(_a: (), k: u16) -> Flow = trap(wave, op, context, k as u8);
    0x411 round_mode(_a: (), k: u16) -> Option<Flow> = set_register(wave, op, ROUNDING, k.into());
    0x412 denorm_mode(_a: (), k: u16) -> Option<Flow> = set_register(wave, op, DENORMALS, k.into());
    0x420 branch(_a: (), k: i16) -> Flow = branch(wave, op, k, true);
    0x421 cbranch_scc0(_a: (), k: i16) -> Flow = branch(wave, op, k, !wave.scc());
    0x422 cbranch_scc1(_a: (), k: i16) -> Flow = branch(wave, op, k, wave.scc());
    0x423 cbranch_vccz(_a: (), k: i16) -> Flow = branch(wave, op, k, wave.scalar(VCC) == 0);
    0x424 cbranch_vccnz(_a: (), k: i16) -> Flow = branch(wave, op, k, wave.scalar(VCC) != 0);
    0x425 cbranch_execz(_a: (), k: i16) -> Flow = branch(wave, op, k, wave.exec() == 0);
    0x426 cbranch_execnz(_a: (), k: i16) -> Flow = branch(wave, op, k, wave.exec() != 0);
    0x427 cbranch_cdbgsys(_a: (), _k: i16) -> () = ();
    0x428 cbranch_cdbguser(_a: (), _k: i16) -> () = ();
    0x429 cbranch_cdbgsys_or_user(_a: (), _k: i16) -> () = ();
    0x42a cbranch_cdbgsys_and_user(_a: (), _k: i16) -> () = ();
    0x430 endpgm(_a: (), _k: u16) -> Flow = Flow::End;
    0x434 wakeup() -> () = ();
    0x435 setprio(_a: (), _k: u16) -> () = ();
    0x436 sendmsg(_a: (), k: u16) -> Option<()> = send(wave, context, k);
    0x438 incperflevel(_a: (), _k: u16) -> () = ();
    0x439 decperflevel(_a: (), _k: u16) -> () = ();
    0x43a ttracedata() -> () = ();
    0x43b ttracedata_imm(_a: (), _k: u16) -> () = ();
    0x43c icache_inv() -> () = ();
    0x43d barrier() -> Flow = pause(wave, op, Flow::Barrier);
}

fn shift_and_add(a: u32, shift: u32, b: u32) -> (u32, bool) {
    let sum = (u64::from(a) << shift) + u64::from(b);
    (sum as u32, sum >> 32 != 0)
}

/// The field whose first bit is in the low half of `place`, and whose width is in the high half.
fn extract(value: i128, place: u32, signed: bool) -> i128 {
    let spare = 128 - field(place, 16, 7);
    let top = (value >> field(place, 0, 6)).unbounded_shl(spare);
    if signed { top.unbounded_shr(spare) } else { (top as u128).unbounded_shr(spare) as i128 }
}

/// For each group of four bits, `width` bits that say whether any of them is set.
fn quads(mask: u64, width: u32) -> u64 {
    let occupied = (0..16).filter(|quad| mask >> (4 * quad) & 15 != 0);
    occupied.map(|quad| ((1 << width) - 1) << (width * quad)).sum()
}

fn read<T: Value>(wave: &Wave, register: u8) -> T {
    T::unpack(if size_of::<T>() == 8 { wave.pair(register) } else { wave.scalar(register).into() })
}

fn write<T: Value>(wave: &mut Wave, register: u8, value: T) {
    match size_of::<T>() {
        8 => wave.set_pair(register, value.pack()),
        _ => wave.set_scalar(register, value.pack() as u32),
    }
}

/// Returns the old `EXEC` and the new.
fn update_exec<T: Value>(wave: &mut Wave, update: impl Fn(T) -> T) -> (T, T) {
    let old = read(wave, EXEC);
    let new = update(old);
    write(wave, EXEC, new);
    wave.set_scc(new.pack() != 0);
    (old, new)
}

/// The general register `distance` after `register`, if there is one.
fn relative(register: u8, distance: u32) -> Option<u8> {
    u8::try_from(distance).ok()?.checked_add(register).filter(|&register| register < VCC)
}

fn read_relative<T: Value>(wave: &Wave, op: &Op, distance: u32) -> T {
    read(wave, relative(op.scalar_register(0), distance).unwrap_or(0))
}

/// Returns what SDST itself holds afterwards.
fn write_relative<T: Value>(wave: &mut Wave, op: &Op, distance: u32, value: T) -> T {
    if let Some(register) = relative(op.result as u8, distance) {
        write(wave, register, value);
    }
    read(wave, op.result as u8)
}

fn move_relative(wave: &mut Wave, op: &Op) -> u32 {
    let distances = wave.scalar(M0);
    let value = read_relative(wave, op, field(distances, 0, 10));
    write_relative(wave, op, field(distances, 16, 10), value)
}
