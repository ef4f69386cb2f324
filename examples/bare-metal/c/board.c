#include "board.h"

#include <stdatomic.h>

#define FINISHER ((volatile uint32_t *)0x100000)
#define SOFTWARE_INTERRUPTS ((volatile uint32_t *)0x2000000)
/* The timer's registers have 64 bits, and are accessed in halves. */
#define ALARMS ((volatile uint32_t(*)[2])0x2004000)
#define TIME ((volatile uint32_t *)0x200BFF8)
#define UART ((volatile char *)0x10000000)
#define TIMER_NS 100
#define TICK_NS 50000
#define MSTATUS_MIE 8
#define ILLEGAL_INSTRUCTION 2

_Alignas(16) unsigned char stacks[2][STACK_BYTES];
volatile bool board_expects_abort;
static const uint32_t *_Atomic sleeping_on[2];
static _Atomic uint32_t wake_ups[2];
static void (*volatile on_tick[2])(void);

/* Orders memory and device accesses alike. */
static void fence(void) { __asm__ volatile("fence" ::: "memory"); }

uint64_t board_now(void) {
    uint32_t high, low;
    do high = TIME[1], low = TIME[0];
    while (high != TIME[1]);
    return ((uint64_t)high << 32 | low) * TIMER_NS;
}

size_t board_thread_id(void) {
    size_t core;
    __asm__("csrr %0, mhartid" : "=r"(core));
    return core + 1;
}

/* Interrupts are masked. */
static void set_alarm(size_t core, uint64_t deadline) {
    uint64_t at = deadline / TIMER_NS + 1;
    ALARMS[core][1] = at >> 32;
    ALARMS[core][0] = at;
}

/* Interrupts are taken only while a core ticks. Otherwise they just end a wfi. */
static void mask(void) { __asm__ volatile("csrci mstatus, %0" ::"i"(MSTATUS_MIE) : "memory"); }

static void unmask(size_t core) {
    if (on_tick[core]) __asm__ volatile("csrsi mstatus, %0" ::"i"(MSTATUS_MIE) : "memory");
}

void board_tick(void (*handler)(void)) {
    size_t core = board_thread_id() - 1;
    mask();
    on_tick[core] = handler;
    set_alarm(core, board_now() + TICK_NS);
    unmask(core);
}

__attribute__((interrupt("machine"), aligned(4))) void on_trap(void) {
    size_t core = board_thread_id() - 1;
    intptr_t cause;
    __asm__ volatile("csrr %0, mcause" : "=r"(cause));
    if (cause == ILLEGAL_INSTRUCTION && board_expects_abort) board_exit(true);
    if (cause >= 0) board_fail("exception");
    SOFTWARE_INTERRUPTS[core] = 0;
    on_tick[core]();
    set_alarm(core, board_now() + TICK_NS);
}

void board_wait(const uint32_t *word, uint32_t expected, uint64_t deadline) {
    size_t core = board_thread_id() - 1;
    mask();
    if (!on_tick[core]) set_alarm(core, deadline);
    sleeping_on[core] = word;
    fence(); /* Either board_wake sees the sleeper, or this sees the word changed. */
    if (__atomic_load_n(word, __ATOMIC_RELAXED) == expected) __asm__ volatile("wfi");
    sleeping_on[core] = NULL;
    wake_ups[core] += SOFTWARE_INTERRUPTS[core];
    SOFTWARE_INTERRUPTS[core] = 0;
    fence();
    unmask(core);
}

void board_wake(const uint32_t *word) {
    fence();
    for (size_t core = 0; core < 2; core++)
        if (sleeping_on[core] == word) SOFTWARE_INTERRUPTS[core] = 1;
}

void board_notify_host(void *data) {
    (void)data;
    fence();
    *UART = 0;
}

/* For a core that ticks: it looks for the host's bytes at each tick. */
bool board_wait_for_host(uint64_t deadline, void *data) {
    (void)data;
    while (!(UART[5] & 1) && board_now() < deadline) __asm__ volatile("wfi");
    while (UART[5] & 1) (void)*UART;
    return true;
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

void board_fail(const char *what) {
    board_print(what);
    board_print("\n");
    board_exit(false);
}

void board_exit(bool passed) {
    board_print(passed ? "PASS\n" : "FAIL\n");
    for (;;) *FINISHER = passed ? 0x5555 : 0x13333;
}
