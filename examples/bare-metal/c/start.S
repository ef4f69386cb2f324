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
    la t0, on_exception
    csrw mtvec, t0
    /* The software and timer interrupts end a wfi, and are never taken. */
    li t0, 0x88
    csrw mie, t0
    tail core_main

    .balign 4
on_exception:
    li a0, 0
    tail board_exit
