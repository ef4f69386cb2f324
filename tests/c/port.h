/* A port for the library with no OS, made of this process's threads and futexes. With NO_THREADS it
 * offers the runtime none, so that work runs only inside waits and aqlite_poll. */
#include <aqlite/freestanding.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

static _Alignas(4096) char port_memory[512 << 20];
static _Thread_local void *port_words[AQLITE_THREAD_WORDS];

static uint64_t port_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static size_t port_thread_id(void) { return (size_t)port_words; }
static void **port_thread_words(void) { return port_words; }
static void port_print(const char *text, size_t size) { fwrite(text, 1, size, stderr); }
static void port_wake(const uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX); }

static void port_wait(const uint32_t *word, uint32_t expected, uint64_t deadline)
{
    struct timespec time = {deadline / 1000000000, deadline % 1000000000};
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected, deadline == UINT64_MAX ? NULL : &time, NULL, FUTEX_BITSET_MATCH_ANY);
}

#ifndef NO_THREADS
typedef struct {
    pthread_t id;
    void (*entry)(void *);
    void *argument;
} port_thread_t;

static void *port_run(void *thread)
{
    ((port_thread_t *)thread)->entry(((port_thread_t *)thread)->argument);
    return NULL;
}

static void *port_spawn(const char *name UNUSED, size_t stack_bytes UNUSED, void (*entry)(void *), void *argument)
{
    port_thread_t *thread = malloc(sizeof *thread);
    *thread = (port_thread_t){.entry = entry, .argument = argument};
    OK(pthread_create(&thread->id, NULL, port_run, thread));
    return thread;
}

static void port_join(void *thread)
{
    pthread_t id = ((port_thread_t *)thread)->id;
    OK(pthread_equal(id, pthread_self()) ? pthread_detach(id) : pthread_join(id, NULL));
    free(thread);
}
#endif

static void start_port(void)
{
    OK(aqlite_platform_init(&(aqlite_platform_t){
        .size = sizeof(aqlite_platform_t), .now = port_now, .thread_id = port_thread_id, .wait = port_wait, .wake = port_wake,
        .memory = port_memory, .memory_bytes = sizeof port_memory, .cores = 2, .thread_words = port_thread_words, .print = port_print,
#ifndef NO_THREADS
        .spawn = port_spawn, .join = port_join,
#endif
    }));
}

/* The defaults suit a microcontroller. A case's own settings follow these, and win. */
#pragma GCC diagnostic ignored "-Woverride-init"
#define LIMITS                                                                                                    \
    .max_signals = 1 << 16, .max_queues = 256, .max_queue_size = 1 << 16, .max_handlers = 1 << 16,                \
    .max_interceptors = 16, .max_overflow_packets = 1 << 16, .max_kernels = 256, .max_allocations = 1 << 16,      \
    .max_copies = 1 << 16, .max_signal_groups = 256, .max_streams = 64, .max_stream_commands = 1024,              \
    .max_stream_signals = 128, .group_bytes = 64 << 10,
#define START() aqlite_init(&(aqlite_config_t){.size = sizeof(aqlite_config_t), LIMITS})
