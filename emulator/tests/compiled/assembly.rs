//! What C cannot ask for, written in assembly with its results from the RDNA3 manual.

use crate::decoding::assemble;
use crate::support::TestMachine;
use aqlite_core::abi::Grid;
use aqlite_emulator::{Level, TrapHandler};

/// Runs one wave with v0 as the lane, v1 as 99, v2 as the lane times 4, and `s[0:1]` as the address
/// of 32 words that count from 100. Returns v1.
fn run(code: &str, level: Level) -> Vec<u32> {
    let start = "v_mov_b32 v1, 99; v_lshlrev_b32 v2, 2, v0; v_mov_b32 v200, v2";
    let end = "s_mov_b32 exec_lo, -1; global_store_b32 v200, v1, s[0:1]; s_endpgm";
    let mut machine = TestMachine::default();
    let mut packet =
        machine.load_words(&assemble(&[start, code, end].join(";")), Grid::new_1d(32, 32));
    packet.kernarg_address = machine.add(&Vec::from_iter(100u32..132)[..]);
    machine.run(&packet, level).unwrap_or_else(|fault| panic!("{code}: {fault}"));
    machine.read(packet.kernarg_address)
}

type Case = (&'static str, fn(u32) -> u32);

fn check(cases: &[Case]) {
    let mut failures = Vec::new();
    for (code, expected) in cases {
        for level in [Level::PORTABLE, Level::detect()] {
            let (found, expected) = (run(code, level), Vec::from_iter((0..32).map(expected)));
            if found != expected {
                failures.push(format!("{code}\n  gave {found:x?}\n   not {expected:x?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[rustfmt::skip]
fn values_cross_lanes() {
    check(&[
        ("v_mov_b32 v1, v0 quad_perm:[1,0,3,3]", |n| n & !3 | [1, 0, 3, 3][n as usize % 4]),
        ("v_mov_b32 v1, v0 row_shr:3", |n| if n % 16 < 3 { 99 } else { n - 3 }),
        ("v_mov_b32 v1, v0 row_shl:3 bound_ctrl:1", |n| if n % 16 > 12 { 0 } else { n + 3 }),
        ("v_mov_b32 v1, v0 row_ror:1", |n| n & 16 | ((n + 15) % 16)),
        ("v_mov_b32 v1, v0 row_mirror row_mask:2 bank_mask:1", |n| if n / 4 == 4 { 47 - n } else { 99 }),
        ("v_add_nc_u32 v1, v0, v0 row_half_mirror", |n| 2 * (n & !7) + 7),
        ("v_mov_b32 v1, v0 row_share:5", |n| n & 16 | 5),
        ("s_mov_b32 exec_lo, 7; v_mov_b32 v1, v0 row_xmask:1", |n| if n < 2 { n ^ 1 } else { 99 }),
        ("s_mov_b32 exec_lo, 7; v_mov_b32 v1, v0 row_xmask:1 fi:1", |n| if n < 3 { n ^ 1 } else { 99 }),
        ("v_mov_b32 v1, v0 dpp8:[7,6,5,4,3,2,1,0]", |n| n ^ 7),
        ("v_cmp_gt_u32 vcc_lo, v0, v0 row_xmask:1; v_mov_b32 v1, vcc_lo", |_| 0x5555_5555),
        ("s_mov_b32 s8, 0x87654321; s_mov_b32 s9, 0x0fedcba9; v_permlane16_b32 v1, v0, s8, s9", |n| n & 16 | ((n + 1) % 16)),
        ("v_permlanex16_b32 v1, v0, -1, -1", |n| if n < 16 { 31 } else { 15 }),
        ("s_mov_b32 exec_lo, 0x30; v_readfirstlane_b32 s8, v2; v_writelane_b32 v1, s8, 33", |n| if n == 1 { 16 } else { 99 }),
        ("s_mov_b32 exec_lo, 1; v_readlane_b32 s8, v2, 9; v_mov_b32 v1, s8", |n| if n == 0 { 36 } else { 99 }),
        ("ds_bpermute_b32 v1, v2, v0 offset:8", |n| (n + 2) % 32),
        ("ds_permute_b32 v1, v2, v0 offset:8", |n| (n + 30) % 32),
        ("ds_swizzle_b32 v1, v0 offset:swizzle(REVERSE,8)", |n| n ^ 7),
        ("ds_swizzle_b32 v1, v0 offset:swizzle(BROADCAST,4,1)", |n| n & !3 | 1),
        ("ds_swizzle_b32 v1, v0 offset:swizzle(QUAD_PERM,3,2,1,0)", |n| n ^ 3),
        ("v_mbcnt_lo_u32_b32 v1, 0x55555555, 1", |n| n.div_ceil(2) + 1),
        ("v_swap_b32 v1, v2; v_sub_nc_u32 v1, v1, v2", |n| (4 * n).wrapping_sub(99)),
        ("s_mov_b32 m0, 2; v_movrels_b32 v1, v0", |n| 4 * n),
        ("s_mov_b32 m0, 1; v_movreld_b32 v0, 5", |_| 5),
        ("s_mov_b32 m0, 3; s_movreld_b32 s8, 7; s_movrels_b32 s20, s8; v_add_nc_u32 v1, s20, s11", |_| 14),
        ("v_dual_mov_b32 v1, v2 :: v_dual_mov_b32 v2, v1; v_add_nc_u32 v1, v1, v2", |n| 4 * n + 99),
    ]);
}

#[test]
#[rustfmt::skip]
fn modifiers_and_modes_apply() {
    check(&[
        ("v_add_f32 v1, -|-2.0|, 1.0", |_| (-1f32).to_bits()),
        ("v_add_f32 v1, 2.0, 1.0 clamp", |_| 1f32.to_bits()),
        ("v_add_f32 v1, 0x7fc00000, 1.0 clamp", |_| 0),
        ("v_add_f32 v1, 2.0, 1.0 mul:4", |_| 3f32.to_bits()),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 10), 0; v_add_f32 v1, 2.0, 1.0 div:2", |_| 1.5f32.to_bits()),
        ("v_add_f32 v1, v0, v0", |n| 2 * n),
        ("s_denorm_mode 14; v_mul_f32 v1, 0x7e000000, v0", |_| 0),
        ("s_denorm_mode 13; v_mul_f32 v1, -0.5, 0x00800000", |_| 1 << 31),
        ("s_round_mode 1; v_cvt_f32_u32 v1, 0x1000001", |_| 16_777_218f32.to_bits()),
        ("s_round_mode 2; v_sub_f32 v1, 1.0, 1.0", |_| 1 << 31),
        ("v_max_f32 v1, 0x7f800001, 1.0", |_| 0x7fc0_0001),
        ("v_min_f32 v1, 0x80000000, 0", |_| 1 << 31),
        ("v_fract_f32 v1, 0x80000001", |_| 0x3f7f_ffff),
        ("v_rcp_f32 v1, v0", |_| f32::INFINITY.to_bits()),
        ("v_sin_f32 v1, 0x3e800000", |_| 1f32.to_bits()),
        ("v_cvt_pk_rtz_f16_f32 v1, 0x47800000, -1.0", |_| 0xbc00_7bff),
        ("v_mul_dx9_zero_f32 v1, 0x7f800000, 0", |_| 0),
        ("v_mov_b32 v1, -1; v_add_f16 v1, 1.0, 1.0", |_| 0xffff_4000),
        ("v_mov_b32 v3, 0x50000; v_mad_u16 v1, v3, v0, 1 op_sel:[1,0,0,1]", |n| (5 * n + 1) << 16 | 99),
        ("v_mov_b32 v3, 0x40003c00; v_pk_add_f16 v1, v3, v3 op_sel:[1,0] op_sel_hi:[0,1] neg_hi:[0,1]", |_| 0xbc00_4200),
        ("v_mov_b32 v3, 0x40003c00; v_fma_mixhi_f16 v1, -v3, 2.0, v3 op_sel:[1,0,0] op_sel_hi:[1,0,1]", |_| 0xc200_0063),
        ("v_mov_b32 v3, 0x40003c00; v_dot2_f32_f16 v1, v3, v3, 0.5", |_| 5.5f32.to_bits()),
        ("v_mov_b32 v3, 0xff02; v_dot4_i32_iu8 v1, v3, v3, 0 neg_lo:[1,0,0]", |_| -251i32 as u32),
        ("v_sub_nc_u32 v1, 9, v0 clamp", |n| 9u32.saturating_sub(n)),
        ("v_mad_i32_i24 v1, 0x7fffff, 0x7fffff, 0 clamp", |_| i32::MAX as u32),
        ("v_mov_b32 v3, 0x80112233; v_perm_b32 v1, v3, v0, 0x0b0c0500", |n| 0xff00_2200 | n),
        ("v_sad_u8 v1, 0x0a000a00, v0, 1", |n| 21 + n),
        ("s_bfe_i32 s8, -3, 0x20000; v_mov_b32 v1, s8", |_| 1),
        ("s_wqm_b32 s8, 0x201; s_quadmask_b32 s9, s8; v_add_nc_u32 v1, s8, s9", |_| 0xf14),
    ]);
}

#[test]
#[rustfmt::skip]
fn memory_is_addressed_in_every_way() {
    check(&[
        ("global_load_addtid_b32 v1, s[0:1]", |n| 100 + n),
        ("global_load_d16_hi_i8 v1, v2, s[0:1]", |n| ((100 + n) as i8 as u32) << 16 | 99),
        ("v_mov_b32 v3, 0; global_atomic_csub_u32 v1, v3, v0, s[0:1] glc", |n| 100u32.saturating_sub((0..n).sum())),
        ("v_mov_b32 v3, 0; v_mov_b32 v4, 104; global_atomic_inc_u32 v1, v3, v4, s[0:1] glc", |n| (100 + n) % 105),
        ("s_mov_b64 s[8:9], s[0:1]; s_mov_b32 s10, 42; s_mov_b32 s11, 0x30000000; buffer_load_b64 v[0:1], v2, s[8:11], 0 offen", |n| if n < 9 { 101 + n } else { 0 }),
        ("s_mov_b32 s8, s0; s_or_b32 s9, s1, 0x80000; s_mov_b64 s[10:11], 4; buffer_load_b32 v1, v0, s[8:11], 4 idxen", |n| if n < 4 { 101 + 2 * n } else { 0 }),
        ("s_mov_b64 s[8:9], s[0:1]; s_mov_b64 s[10:11], 8; s_buffer_load_b64 s[12:13], s[8:11], 4; v_add_nc_u32 v1, s12, s13", |_| 101),
        ("s_load_b128 s[8:11], s[0:1], 120; v_add_nc_u32 v1, s9, s10", |_| 131),
        ("s_mov_b32 m0, 8; ds_store_addtid_b32 v0 offset:4; ds_load_2addr_b32 v[1:2], v2 offset0:3 offset1:4", |n| n),
        ("ds_store_b32 v2, v1; s_mov_b32 m0, 0; ds_append v1; ds_consume v1", |_| 131),
        ("ds_store_b32 v2, v1; ds_cmpstore_b32 v2, v0, v1; ds_load_b32 v1, v2", |n| n),
        ("v_mov_b32 v3, 0; ds_store_b32 v3, v3; v_mov_b32 v4, 1.0; ds_add_rtn_f32 v1, v3, v4", |n| (n as f32).to_bits()),
        ("s_mov_b64 s[8:9], src_shared_base; v_mov_b32 v3, s9; flat_store_b32 v[2:3], v0; ds_load_b32 v1, v2", |n| n),
        ("s_mov_b64 s[8:9], src_private_base; v_mov_b32 v3, s9; flat_store_b32 v[2:3], v0 offset:3; scratch_load_b32 v1, v2, off offset:3", |n| n),
    ]);
}

#[test]
fn our_trap_handler_resumes_a_debug_trap_and_reports_an_abort() {
    let handler = include_bytes!("../../../core/src/amdgpu/code/bin/trap_handler.gfx11-generic");
    let mut machine = TestMachine::default();
    machine.trap_handler = Some(TrapHandler { code: machine.add_constant(handler), data: 0 });
    let code = "s_cmp_eq_u32 0, 0; s_trap 3; s_cbranch_scc0 1; s_trap 2; s_endpgm";
    let packet = machine.load_words(&assemble(code), Grid::SINGLE);
    machine.execute(&packet, |it| machine.advance(it, Level::detect(), 10_000)).unwrap();
    // The doorbell's id, and the driver's bit for an abort.
    assert_eq!(*machine.interrupts.lock().unwrap(), [(5 | 1 << 10, true)]);
}
