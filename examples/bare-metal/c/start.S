/* Both cores start here. QEMU has loaded the data and zeroed the rest. */
#include "board.h"

    .section .text.start, "ax"
    .globl start
start:
    csrr a0, mhartid
    addi t0, a0, 1
    li t1, STACK_BYTES
    mul t0, t0, t1
    la sp, stacks
    add sp, sp, t0
    la t0, on_trap
    csrw mtvec, t0
    /* The software and timer interrupts. */
    li t0, 0x88
    csrw mie, t0
#ifdef __riscv_flen
    /* The interrupt handler saves the floating-point registers, so they must be on. */
    li t0, 0x2000
    csrs mstatus, t0
#endif
    tail core_main
