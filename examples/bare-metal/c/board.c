#include "board.h"

#include <stdatomic.h>

#define FINISHER ((volatile uint32_t *)0x100000)
#define SOFTWARE_INTERRUPTS ((volatile uint32_t *)0x2000000)
#define ALARMS ((volatile uint64_t *)0x2004000)
#define TIME ((volatile uint64_t *)0x200BFF8)
#define UART ((volatile char *)0x10000000)
#define TICK_NS 100

_Alignas(16) unsigned char stacks[2][STACK_BYTES];
static const uint32_t *_Atomic sleeping_on[2];
static _Atomic uint32_t wake_ups[2];

/* Orders memory and device accesses alike. */
static void fence(void) { __asm__ volatile("fence" ::: "memory"); }

uint64_t board_now(void) { return *TIME * TICK_NS; }

size_t board_thread_id(void) {
    size_t core;
    __asm__("csrr %0, mhartid" : "=r"(core));
    return core + 1;
}

void board_wait(const uint32_t *word, uint32_t expected, uint64_t deadline) {
    size_t core = board_thread_id() - 1;
    ALARMS[core] = deadline / TICK_NS + 1;
    sleeping_on[core] = word;
    fence(); /* Either board_wake sees the sleeper, or this sees the word changed. */
    if (__atomic_load_n(word, __ATOMIC_RELAXED) == expected) __asm__ volatile("wfi");
    sleeping_on[core] = NULL;
    wake_ups[core] += SOFTWARE_INTERRUPTS[core];
    SOFTWARE_INTERRUPTS[core] = 0;
    fence();
}

void board_wake(const uint32_t *word) {
    fence();
    for (size_t core = 0; core < 2; core++)
        if (sleeping_on[core] == word) SOFTWARE_INTERRUPTS[core] = 1;
}

bool board_is_asleep(size_t core) { return sleeping_on[core] != NULL; }

uint32_t board_wake_ups(size_t core) { return wake_ups[core]; }

size_t board_peak_stack(size_t core) {
    size_t unused = 0;
    while (unused < STACK_BYTES && ((volatile unsigned char *)stacks[core])[unused] == 0) unused++;
    return STACK_BYTES - unused;
}

void board_print(const char *text) {
    while (*text) *UART = *text++;
}

void board_print_number(uint64_t value, unsigned base, int least_digits) {
    if (value >= base || least_digits > 1) board_print_number(value / base, base, least_digits - 1);
    *UART = "0123456789abcdef"[value % base];
}

void board_exit(bool passed) {
    board_print(passed ? "PASS\n" : "FAIL\n");
    for (;;) *FINISHER = passed ? 0x5555 : 0x13333;
}
