// The second-level trap handler. The driver's own handler saves and restores waves, and jumps
// here for everything else, with:
//
//   ttmp0, ttmp1    the PC in bits 0-47, and above it the trap id and gfx12's scheduling mode
//   ttmp12          the wave's status register
//   ttmp14, ttmp15  the data address given with SET_TRAP_HANDLER, where the addresses of the
//                   sample blocks are: host traps', then stochastic samples'
//
// ttmp2 to ttmp5 are free. A debug trap or a PC sample resumes the wave. Anything else is fatal:
// the handler sends the driver the causes and the queue's doorbell id, and halts the wave.

.set GENERATION, .amdgcn.gfx_generation_number
.set MINOR, .amdgcn.gfx_generation_minor
.set STEPPING, .amdgcn.gfx_generation_stepping

// The chips that AMD's driver can sample: gfx90a by host trap, and the others by both methods.
.set HAS_SNAPSHOTS, GENERATION == 12 || (GENERATION == 9 && MINOR >= 4)
.set RECORDS_SAMPLES, HAS_SNAPSHOTS || (GENERATION == 9 && STEPPING == 10)

// The interrupt's payload: the doorbell id, then one bit for each of the driver's wave exceptions.
.set DOORBELL_MASK,       0x3ff
.set WAVE_ABORT,          1 << 10
.set WAVE_TRAP,           1 << 11
.set MATH_ERROR,          1 << 12
.set ILLEGAL_INSTRUCTION, 1 << 13
.set MEMORY_VIOLATION,    1 << 14
.set APERTURE_VIOLATION,  1 << 15

// The ids that LLVM gives to llvm.trap and llvm.debugtrap.
.set ABORT_ID, 2
.set DEBUG_ID, 3

.if GENERATION < 12
    .set TRAP_ID_FIELD,   16 | 8 << 16      // of ttmp1
    .set HOST_TRAP_BIT,   24                // of ttmp1
    .set HALT_BIT,        13                // of the status
    .set BAD_ADDRESS_BIT, 8                 // of the exception flags, like the next two
    .set ILLEGAL_BIT,     11
    .set XNACK_ERROR_BIT, 28
    .set FLAGS,           3                 // the number of TRAPSTS, which has the next two
    .set HOST_TRAP_FLAG,  22
    .set SNAPSHOT_FLAG,   26
.else
    .set TRAP_ID_FIELD,   28 | 4 << 16
    .set MODE_FIELD,      26 | 2 << 16      // of ttmp1
    .set SCHED_MODE,      26                // a register that clang 19 has no name for
    .set SCC_BIT,         9
    .set HALT_BIT,        14
    .set BAD_ADDRESS_BIT, 4
    .set ILLEGAL_BIT,     6
    .set XNACK_ERROR_BIT, 12
    .set FLAGS,           17                // EXCP_FLAG_PRIV
    .set HOST_TRAP_FLAG,  7
    .set SNAPSHOT_FLAG,   10
.endif

// Adds `cause` to the causes in ttmp3 if SCC is set.
.macro report_if_scc cause
    s_cselect_b32 ttmp4, \cause, 0
    s_or_b32 ttmp3, ttmp3, ttmp4
.endm

.macro await_message
  .if GENERATION < 12
    s_waitcnt lgkmcnt(0)
  .else
    s_wait_kmcnt 0
  .endif
.endm

// Leaves the id of the queue's doorbell in ttmp2. Before gfx11 it changes ttmp3 too.
.macro get_doorbell
  .if GENERATION < 11
    // The answer replaces all of EXEC, and clears bit 31.
    s_mov_b64 ttmp[2:3], exec
    s_mov_b32 exec_lo, 0x80000000
    s_sendmsg sendmsg(MSG_GET_DOORBELL)
await_doorbell\@:
    s_nop 7
    s_bitcmp1_b32 exec_lo, 31
    s_cbranch_scc1 await_doorbell\@
    s_mov_b32 exec_hi, ttmp3
    s_mov_b32 ttmp3, exec_lo
    s_mov_b32 exec_lo, ttmp2
    s_mov_b32 ttmp2, ttmp3
  .else
    s_sendmsg_rtn_b32 ttmp2, sendmsg(MSG_RTN_GET_DOORBELL)
    await_message
  .endif
    s_and_b32 ttmp2, ttmp2, DOORBELL_MASK
.endm

// Loads past the scalar cache, which the host's writes do not reach.
.macro load instruction, to, base, offset
  .if GENERATION < 12
    \instruction \to, \base, \offset glc
  .else
    \instruction \to, \base, \offset scope:SCOPE_SYS
  .endif
    await_message
.endm

// Sets SCC if the trap is a stochastic sample.
.macro test_snapshot_flag
    s_getreg_b32 ttmp2, hwreg(FLAGS, SNAPSHOT_FLAG, 1)
    s_cmp_lg_u32 ttmp2, 0
.endm

.section .text.trap_handler, "ax"
.p2align 8
trap_handler:
.if HAS_SNAPSHOTS
    test_snapshot_flag
    s_cbranch_scc0 no_snapshot
    load s_load_dwordx2, ttmp[14:15], ttmp[14:15], 8
    s_branch record_sample
no_snapshot:
.endif
.if RECORDS_SAMPLES
  .if GENERATION < 12
    s_bitcmp1_b32 ttmp1, HOST_TRAP_BIT
  .else
    s_getreg_b32 ttmp2, hwreg(FLAGS, HOST_TRAP_FLAG, 1)
    s_cmp_lg_u32 ttmp2, 0
  .endif
    s_cbranch_scc0 no_sample
    load s_load_dwordx2, ttmp[14:15], ttmp[14:15], 0
    s_branch record_sample
no_sample:
.endif
    s_mov_b32 ttmp3, 0

    // A host trap interrupts an instruction, and carries an id that means nothing here.
.if GENERATION < 12
    s_bitcmp1_b32 ttmp1, HOST_TRAP_BIT
    s_cbranch_scc1 exceptions
.endif
    s_bfe_u32 ttmp2, ttmp1, TRAP_ID_FIELD
    s_cbranch_scc0 exceptions

    // The PC is at an s_trap. Step over it.
    s_add_u32 ttmp0, ttmp0, 4
    s_addc_u32 ttmp1, ttmp1, 0
    s_cmp_eq_u32 ttmp2, DEBUG_ID
    s_cbranch_scc1 exceptions
    s_mov_b32 ttmp3, WAVE_TRAP
    s_cmp_eq_u32 ttmp2, ABORT_ID
    s_cmov_b32 ttmp3, WAVE_ABORT

exceptions:
    // An arithmetic exception counts only if the kernel enabled it.
.if GENERATION < 12
    s_getreg_b32 ttmp4, hwreg(HW_REG_TRAPSTS, 0, 7)
    s_getreg_b32 ttmp5, hwreg(HW_REG_MODE, 12, 7)
    s_getreg_b32 ttmp2, hwreg(HW_REG_TRAPSTS)
.else
    s_getreg_b32 ttmp4, hwreg(HW_REG_EXCP_FLAG_USER, 0, 7)
    s_getreg_b32 ttmp5, hwreg(HW_REG_TRAP_CTRL, 0, 7)
    s_getreg_b32 ttmp2, hwreg(HW_REG_EXCP_FLAG_PRIV)
.endif
    s_and_b32 ttmp4, ttmp4, ttmp5
    report_if_scc MATH_ERROR
    s_bitcmp1_b32 ttmp2, ILLEGAL_BIT
    report_if_scc ILLEGAL_INSTRUCTION
    s_bitcmp1_b32 ttmp2, XNACK_ERROR_BIT
    report_if_scc MEMORY_VIOLATION
    // A bad address with no translation error lies outside every aperture.
    s_and_b32 ttmp2, ttmp2, 1 << XNACK_ERROR_BIT | 1 << BAD_ADDRESS_BIT
    s_cmp_eq_u32 ttmp2, 1 << BAD_ADDRESS_BIT
    report_if_scc APERTURE_VIOLATION
    s_cmp_eq_u32 ttmp3, 0
    s_cbranch_scc1 resume

    // The wave will never run again, so M0 need not be kept.
    s_mov_b32 ttmp4, ttmp3
    get_doorbell
    s_or_b32 m0, ttmp2, ttmp4
    s_nop 0                                 // a message may not directly follow a write to M0
    s_sendmsg sendmsg(MSG_INTERRUPT)
    await_message

    // Halt at an address of our own: a wave halted on s_endpgm cannot be saved.
    s_bitset1_b32 ttmp12, HALT_BIT
    s_getpc_b64 ttmp[0:1]
after_getpc:
    s_add_u32 ttmp0, ttmp0, halted - after_getpc
    s_addc_u32 ttmp1, ttmp1, 0

resume:
.if GENERATION == 12
    s_bfe_u32 ttmp3, ttmp1, MODE_FIELD
.endif
    s_and_b32 ttmp1, ttmp1, 0xffff

    // On chips with XNACK the driver's handler moved the replay state out of IB_STS.
.if GENERATION == 9
  .if MINOR < 4
    s_lshr_b32 ttmp2, ttmp11, 26 - 15
  .else
    s_lshr_b32 ttmp2, ttmp13, 26 - 15
  .endif
    s_and_b32 ttmp2, ttmp2, 0x3f << 15
    s_setreg_b32 hwreg(HW_REG_IB_STS), ttmp2
.elseif GENERATION == 10 && MINOR < 3
    s_bfe_u32 ttmp2, ttmp11, 24 | 7 << 16
    s_lshl_b32 ttmp2, ttmp2, 15
    s_lshr_b32 ttmp3, ttmp11, 31
    s_lshl_b32 ttmp3, ttmp3, 25
    s_or_b32 ttmp2, ttmp2, ttmp3
    s_setreg_b32 hwreg(HW_REG_IB_STS), ttmp2
.endif

    // The zero flags of EXEC and VCC cannot be written, only recomputed. SCC is restored last.
    s_and_b64 exec, exec, exec
    s_and_b64 vcc, vcc, vcc
.if GENERATION < 12
    s_setreg_b32 hwreg(HW_REG_STATUS), ttmp12
.else
    // Only bits 9 to 15 are ours. Below them, a barrier or a wake-up may have arrived meanwhile.
    s_lshr_b32 ttmp2, ttmp12, SCC_BIT
    s_setreg_b32 hwreg(SCHED_MODE, 0, 2), ttmp3
    s_setreg_b32 hwreg(HW_REG_STATE_PRIV, SCC_BIT, 7), ttmp2
.endif
    s_rfe_b64 ttmp[0:1]

halted:
    s_sleep 127
    s_branch halted

.if RECORDS_SAMPLES
    .include "record_sample.s"
.endif
