/* QEMU's RISC-V virt machine with two cores of 32 or 64 bits, in machine mode. */
#define STACK_BYTES 8192

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* aqlite's four hooks. */
uint64_t board_now(void);
size_t board_thread_id(void);
void board_wait(const uint32_t *word, uint32_t expected, uint64_t deadline);
void board_wake(const uint32_t *word);

/* Has this core call `handler` from a timer interrupt every 50 microseconds, or with null stop. */
void board_tick(void (*handler)(void));

/* A link's hooks: RAM that the host sees too, and the UART as a doorbell each way. */
#define HOST_REGION ((void *)0x80100000)
#define HOST_REGION_BYTES (256 << 10)
void board_notify_host(void *data);
bool board_wait_for_host(uint64_t deadline, void *data);

/* Makes an illegal instruction, with which the library aborts, a pass. */
extern volatile bool board_expects_abort;

bool board_is_asleep(size_t core);
uint32_t board_wake_ups(size_t core);
size_t board_peak_stack(size_t core);
void board_print(const char *text);
void board_print_number(uint64_t value, unsigned base, int least_digits);
_Noreturn void board_exit(bool passed);
_Noreturn void board_fail(const char *what);

#define REQUIRE(condition) ((condition) ? (void)0 : board_fail(#condition))
#define MUST(call) REQUIRE((call) == HSA_STATUS_SUCCESS)
#endif
