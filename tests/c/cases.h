/* The C tests' harness. Each CASE runs in a process of its own, under a deadline.
 * With arguments, only the cases so named run. Those named in $SKIPPED_CASES do not. */
#ifndef CASES_H
#define CASES_H

#define _GNU_SOURCE
#include <aqlite/aqlite.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef CASE_SECONDS
#define CASE_SECONDS 60
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))

#define EQUAL(actual, expected)                                                                  \
    do {                                                                                         \
        long long actual_ = (long long)(actual), expected_ = (long long)(expected);              \
        if (actual_ != expected_) {                                                              \
            fprintf(stderr, "%s:%d: %s is %#llx, not %s (%#llx)\n", __FILE__, __LINE__, #actual, \
                    actual_, #expected, expected_);                                              \
            _exit(1);                                                                            \
        }                                                                                        \
    } while (0)
#define CHECK(condition) EQUAL(!!(condition), true)
#define OK(call) EQUAL(call, HSA_STATUS_SUCCESS)
#define FAILS(error, call) EQUAL(call, HSA_STATUS_ERROR_##error)
/* Waits for another thread; the case's deadline ends a wait that never does. */
#ifdef NO_THREADS
#define UNTIL(condition) while (!(condition)) aqlite_poll(NULL), usleep(200)
#else
#define UNTIL(condition) while (!(condition)) usleep(200)
#endif

#ifdef AQLITE_HAS_LINUX
static void start_port(void) {}
#define LIMITS
#define START() hsa_init()
#else
#include "port.h"
#endif

static struct {
    const char *name;
    void (*run)(void);
    bool in_runtime;
} cases[64];
static size_t case_count;

#define DEFINE_CASE(function, needs_runtime)                           \
    static void function(void);                                        \
    __attribute__((constructor)) static void register_##function(void) \
    {                                                                  \
        CHECK(case_count < COUNT(cases));                              \
        cases[case_count].name = #function;                            \
        cases[case_count].run = function;                              \
        cases[case_count++].in_runtime = needs_runtime;                \
    }                                                                  \
    static void function(void)

/* A case that runs between hsa_init and hsa_shut_down. */
#define CASE(function) DEFINE_CASE(function, true)
/* A case that starts the runtime itself. */
#define BARE_CASE(function) DEFINE_CASE(function, false)

/* Weak, for the programs that open the library themselves. */
#ifdef NOT_LINKED
#pragma weak hsa_init
#pragma weak hsa_shut_down
#endif

int main(int argc, char **argv)
{
    const char *skipped = getenv("SKIPPED_CASES");
    int ran = 0, failed = 0;
    for (size_t i = 0; i < case_count; i++) {
        bool chosen = argc == 1;
        for (int arg = 1; arg < argc; arg++)
            chosen |= !strcmp(argv[arg], cases[i].name);
        if (!chosen || (skipped && strstr(skipped, cases[i].name)))
            continue;
        pid_t child = fork();
        if (child == 0) {
            alarm(CASE_SECONDS);
            start_port();
            if (cases[i].in_runtime)
                OK(START());
            cases[i].run();
            if (cases[i].in_runtime)
                OK(hsa_shut_down());
            exit(0);
        }
        int status;
        EQUAL(waitpid(child, &status, 0), child);
        if (status != 0)
            fprintf(stderr, "%s failed with wait status %#x\n", cases[i].name, status);
        failed += status != 0;
        ran++;
    }
    return failed || !ran;
}

#endif
