// The part of the trap handler that records a PC sample, by the protocol of `sampling.rs`. It is
// entered with ttmp14 and ttmp15 at the address of a page-aligned sample block, or at 0, and may
// change ttmp2 to ttmp5 and those two; on gfx12 also ttmp6, ttmp10, ttmp11 and ttmp13.
// A half holds at most 2^24 samples.

// Offsets in the block; the last three are half 0's, and half 1's are 16 further on.
.set TICKETS,   0
.set CAPACITY,  8
.set WRITTEN,   16
.set WATERMARK, 20
.set DUE,       24

// Offsets in a sample.
.set PC,          0
.set LANES,       8
.set WORKGROUP,   16
.set WAVE,        28
.set HARDWARE_ID, 32
.set SNAPSHOT,    36
.set TIMESTAMP,   48
.set CORRELATION, 56

// Offsets in a signal.
.set VALUE,    8
.set MAILBOX,  16
.set EVENT_ID, 24

// gfx9 writes memory with scalar instructions. gfx12 has none, and borrows lane 0 of v0 and v1.
.if GENERATION == 9
  .macro begin_writing
  .endm

  .macro end_writing
  .endm

  .macro store value, base, offset
    s_store_dword \value, \base, \offset glc
    await_message
  .endm

  .macro await_stores
    s_dcache_wb
    await_message
  .endm

  // Leaves the old count in ttmp2 and ttmp3.
  .macro take_ticket
    s_mov_b64 ttmp[2:3], 1
    s_atomic_add_x2 ttmp[2:3], ttmp[14:15], TICKETS glc
    await_message
  .endm

  // Leaves the old count in ttmp2.
  .macro count_written
    s_mov_b32 ttmp2, 1
    s_atomic_add ttmp2, ttmp[14:15], WRITTEN glc
    await_message
  .endm
.else
  .macro begin_writing
    s_mov_b64 ttmp[10:11], exec
    s_mov_b64 exec, 1
    v_readlane_b32 ttmp6, v0, 0
    v_readlane_b32 ttmp13, v1, 0
  .endm

  .macro end_writing
    v_writelane_b32 v0, ttmp6, 0
    v_writelane_b32 v1, ttmp13, 0
    s_mov_b64 exec, ttmp[10:11]
  .endm

  .macro store value, base, offset
    v_mov_b32 v0, \value
    v_mov_b32 v1, 0
    global_store_b32 v1, v0, \base offset:\offset scope:SCOPE_SYS
  .endm

  .macro await_stores
    s_wait_storecnt 0
  .endm

  .macro take_ticket
    v_mov_b32 v0, 1
    v_mov_b32 v1, 0
    global_atomic_add_u64 v[0:1], v1, v[0:1], ttmp[14:15] offset:TICKETS th:TH_ATOMIC_RETURN scope:SCOPE_SYS
    s_wait_loadcnt 0
    v_readlane_b32 ttmp2, v0, 0
    v_readlane_b32 ttmp3, v1, 0
  .endm

  .macro count_written
    v_mov_b32 v0, 1
    v_mov_b32 v1, 0
    global_atomic_add_u32 v0, v1, v0, ttmp[14:15] offset:WRITTEN th:TH_ATOMIC_RETURN scope:SCOPE_SYS
    s_wait_loadcnt 0
    v_readlane_b32 ttmp2, v0, 0
  .endm
.endif

// Writes a word of the sample, whose address is in ttmp4 and ttmp5.
.macro put offset, value
    store \value, ttmp[4:5], \offset
.endm

.macro put_bits offset, source, first, count
    s_bfe_u32 ttmp2, \source, \first | \count << 16
    put \offset, ttmp2
.endm

.macro put_register offset, name
    s_getreg_b32 ttmp2, hwreg(\name)
    put \offset, ttmp2
.endm

// Copies some bits of a hardware register into ttmp2, from bit `place` on.
.macro add_field place, name, first, count
    s_getreg_b32 ttmp3, hwreg(\name, \first, \count)
    s_lshl_b32 ttmp3, ttmp3, \place
    s_or_b32 ttmp2, ttmp2, ttmp3
.endm

record_sample:
    begin_writing
    s_cmp_eq_u64 ttmp[14:15], 0
    s_cbranch_scc1 sampled
    take_ticket
    load s_load_dword, ttmp4, ttmp[14:15], CAPACITY
    s_and_b32 ttmp5, ttmp3, 0x7fffffff
    s_cbranch_scc1 sampled
    s_cmp_ge_u32 ttmp2, ttmp4
    s_cbranch_scc1 sampled

    // The slot is number half * capacity + ticket, after the block, which is as long as one.
    s_lshr_b32 ttmp3, ttmp3, 31
    s_mul_i32 ttmp4, ttmp4, ttmp3
    s_add_u32 ttmp4, ttmp4, ttmp2
    s_add_u32 ttmp4, ttmp4, 1
    s_lshl_b32 ttmp4, ttmp4, 6
    s_add_u32 ttmp4, ttmp14, ttmp4
    s_addc_u32 ttmp5, ttmp15, 0
    s_lshl4_add_u32 ttmp14, ttmp3, ttmp14

    // Who was running. The dispatcher left most of it in trap registers.
.if GENERATION == 9
    s_mov_b64 ttmp[2:3], exec
    put LANES, ttmp2
    put LANES + 4, ttmp3
    put WORKGROUP, ttmp8
    put WORKGROUP + 4, ttmp9
    put WORKGROUP + 8, ttmp10
    put_register HARDWARE_ID, HW_REG_HW_ID
  .if MINOR < 4
    put_bits WAVE, ttmp11, 0, 6
    put_bits CORRELATION, ttmp6, 0, 25
  .else
    s_getreg_b32 ttmp3, hwreg(HW_REG_XCC_ID)
    s_lshl_b32 ttmp3, ttmp3, 8
    s_and_b32 ttmp2, ttmp11, 0x3f
    s_or_b32 ttmp2, ttmp2, ttmp3
    put WAVE, ttmp2
    put_bits CORRELATION, ttmp11, 6, 25
  .endif
    get_doorbell
    put CORRELATION + 4, ttmp2
    s_memrealtime ttmp[2:3]
.else
    put LANES, ttmp10
    put LANES + 4, ttmp11
    put WORKGROUP, ttmp9
    put_bits WORKGROUP + 4, ttmp7, 0, 16
    put_bits WORKGROUP + 8, ttmp7, 16, 16
    // Profilers expect two registers in one word. Wave, WGP, array and engine stay in place.
    s_getreg_b32 ttmp2, hwreg(HW_REG_HW_ID1)
    s_and_b32 ttmp2, ttmp2, 0xd3c1f
    add_field 14, HW_REG_HW_ID1, 8, 2       // SIMD
    add_field 5, HW_REG_HW_ID2, 0, 4        // queue
    add_field 20, HW_REG_HW_ID2, 4, 2       // pipe
    add_field 17, HW_REG_HW_ID2, 8, 1       // micro engine
    add_field 23, HW_REG_HW_ID2, 16, 5      // workgroup
    add_field 28, HW_REG_HW_ID2, 24, 4      // VMID
    put HARDWARE_ID, ttmp2
    put_bits WAVE, ttmp8, 25, 5
    put_bits CORRELATION, ttmp8, 0, 25
    get_doorbell
    put CORRELATION + 4, ttmp2
    s_sendmsg_rtn_b64 ttmp[2:3], sendmsg(MSG_RTN_GET_REALTIME)
.endif
    await_message
    put TIMESTAMP, ttmp2
    put TIMESTAMP + 4, ttmp3

    // Where it was. A stochastic sample's PC is the hardware's, not the trap's.
.if HAS_SNAPSHOTS
    test_snapshot_flag
    s_cbranch_scc0 trap_pc
  .if GENERATION == 9
    put_register SNAPSHOT, HW_REG_SQ_PERF_SNAPSHOT_DATA
    put_register SNAPSHOT + 4, HW_REG_SQ_PERF_SNAPSHOT_DATA1
    put_register PC, HW_REG_SQ_PERF_SNAPSHOT_PC_LO
    put_register PC + 4, HW_REG_SQ_PERF_SNAPSHOT_PC_HI
  .else
    put_register SNAPSHOT, HW_REG_PERF_SNAPSHOT_DATA
    put_register SNAPSHOT + 4, HW_REG_PERF_SNAPSHOT_DATA1
    put_register SNAPSHOT + 8, HW_REG_PERF_SNAPSHOT_DATA2
    put_register PC, HW_REG_PERF_SNAPSHOT_PC_LO
    put_register PC + 4, HW_REG_PERF_SNAPSHOT_PC_HI
  .endif
    s_setreg_imm32_b32 hwreg(FLAGS, SNAPSHOT_FLAG, 1), 0
    s_branch written
trap_pc:
.endif
    put PC, ttmp0
    put_bits PC + 4, ttmp1, 0, 16

written:
    await_stores
    count_written
    load s_load_dword, ttmp3, ttmp[14:15], WATERMARK
    s_cmp_eq_u32 ttmp2, ttmp3
    s_cbranch_scc0 sampled

    // Wake the reader. Its signal is only ever 0 or 1, and always has a mailbox.
    load s_load_dwordx2, ttmp[4:5], ttmp[14:15], DUE
    s_mov_b32 ttmp2, 0
    store ttmp2, ttmp[4:5], VALUE
    await_stores
    load s_load_dword, ttmp2, ttmp[4:5], EVENT_ID
    load s_load_dwordx2, ttmp[14:15], ttmp[4:5], MAILBOX
    store ttmp2, ttmp[14:15], 0
    await_stores
    s_mov_b32 ttmp3, m0
    s_mov_b32 m0, ttmp2
    s_nop 0
    s_sendmsg sendmsg(MSG_INTERRUPT)
    await_message
    s_mov_b32 m0, ttmp3

sampled:
    end_writing
.if HAS_SNAPSHOTS
    // The hardware holds a snapshot until the upper half of its PC is read, even a lost one.
    test_snapshot_flag
    s_cbranch_scc0 acknowledge
  .if GENERATION == 9
    s_getreg_b32 ttmp2, hwreg(HW_REG_SQ_PERF_SNAPSHOT_PC_HI)
  .else
    s_getreg_b32 ttmp2, hwreg(HW_REG_PERF_SNAPSHOT_PC_HI)
  .endif
    s_setreg_imm32_b32 hwreg(FLAGS, SNAPSHOT_FLAG, 1), 0
    s_nop 1                                 // gfx9 needs two cycles between writes to a register
acknowledge:
    s_setreg_imm32_b32 hwreg(FLAGS, HOST_TRAP_FLAG, 1), 0
.endif

    // An s_trap that came at the same moment has not been stepped over, and will trap again.
    s_mov_b32 ttmp3, 0
    s_branch exceptions
