/* Runs an ordinary HSA program with no OS. Core 0 calls its `main`, and core 1 runs kernels. */
#include "board.h"

#include <aqlite/freestanding.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

int main(void);

static void print(const char *text, size_t size) {
    while (size--) board_print((char[]){*text++, 0});
}

_Noreturn void core_main(size_t core) {
    static char memory[96 << 10];
    static const aqlite_platform_t platform = {
        .size = sizeof platform, .memory = memory, .memory_bytes = sizeof memory, .cores = 2,
        .now = board_now, .thread_id = board_thread_id, .wait = board_wait, .wake = board_wake, .print = print,
    };
    /* The call is refused until the program has started the runtime. */
    while (core == 1) {
        board_wait(&(uint32_t){0}, 0, board_now() + 100000);
        aqlite_run_worker(1);
    }
    MUST(aqlite_platform_init(&platform));
    exit(main());
}

void exit(int status) {
    printf("peak stack: %u bytes on the first core, %u on the second\n", board_peak_stack(0), board_peak_stack(1));
    board_exit(status == 0);
}

int printf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (; *format; format++) {
        if (*format != '%') print(format, 1);
        else if (*++format == 's') board_print(va_arg(arguments, const char *));
        else board_print_number(va_arg(arguments, unsigned), 10, 1);
    }
    va_end(arguments);
    return 0;
}
