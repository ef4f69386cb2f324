/* How the runtime behaves inside somebody else's process. */
#include "client.h"

#include <malloc.h>
#include <signal.h>

static _Atomic int calls;

static void count_call(aqlite_workgroup_t *group UNUSED, void *data UNUSED) { calls++; }

static void never_end(aqlite_workgroup_t *group UNUSED, void *data UNUSED)
{
    for (calls++;;)
        usleep(1000);
}

static bool note_value(hsa_signal_value_t value UNUSED, void *data UNUSED) { return !++calls; }

static void pass_on(const void *packets, uint64_t count, uint64_t index UNUSED, void *data UNUSED,
                    hsa_amd_queue_intercept_packet_writer write)
{
    write(packets, count);
}

/* A dispatch through an interceptor, a handler and a copy. */
static void use_everything(void)
{
    hsa_queue_t *queue = new_queue(hsa_amd_queue_intercept_create, cpu_agent(), NULL);
    hsa_signal_t done = new_signal(1), copied = new_signal(1);
    char *memory = allocate(2 << 20);
    OK(hsa_amd_queue_intercept_register(queue, pass_on, NULL));
    OK(hsa_amd_signal_async_handler(done, HSA_SIGNAL_CONDITION_EQ, 0, note_value, NULL));
    OK(hsa_amd_memory_async_copy(memory, host_agent(), memory + (1 << 20), host_agent(), 1 << 20, 1, &done, copied));
    dispatch(queue, kernel(count_call), 640, NULL, done);
    await(copied, 0);
    OK(hsa_queue_destroy(queue));
    OK(hsa_memory_free(memory));
}

BARE_CASE(no_thread_starts_early_and_none_outlives_shut_down)
{
    OK(hsa_init());
    hsa_signal_wait_relaxed(new_signal(1), HSA_SIGNAL_CONDITION_EQ, 0, 100000, HSA_WAIT_STATE_BLOCKED);
    OK(hsa_memory_free(allocate(1)));
    EQUAL(thread_count(), 1);
    use_everything();
    CHECK(thread_count() > 1);
    OK(hsa_shut_down());
    UNTIL(thread_count() == 1);
}

static volatile sig_atomic_t signal_arrived;
static void note_signal(int number UNUSED) { signal_arrived = 1; }

BARE_CASE(the_host_s_signals_are_left_alone)
{
    struct sigaction before[NSIG] = {0}, after;
    sigset_t blocked;
    signal(SIGUSR1, note_signal);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    OK(hsa_init());
    use_everything();
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &after) == 0)
            EQUAL(after.sa_handler, before[number].sa_handler);

    /* With this thread blocking it, only a thread of the runtime could take the signal. */
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    kill(getpid(), SIGUSR1);
    use_everything();
    CHECK(!signal_arrived);
}

static size_t mapped_pages(void)
{
    size_t pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    EQUAL(fscanf(file, "%zu", &pages), 1);
    fclose(file);
    return pages;
}

BARE_CASE(shut_down_gives_back_all_that_the_program_left)
{
    size_t settled = 0;
    for (int life = 0; life < 20; life++) {
        OK(hsa_init());
        hsa_signal_t never = new_signal(1);
        hsa_agent_t host = host_agent();
        hsa_signal_group_t group;
        hsa_queue_t *soft;
        use_everything();
        barrier(new_queue(hsa_amd_queue_intercept_create, cpu_agent(), NULL), never, NO_SIGNAL);
        OK(hsa_soft_queue_create(first_region(host), 4096, HSA_QUEUE_TYPE_MULTI, 1, never, &soft));
        OK(hsa_signal_group_create(1, &never, 1, &host, &group));
        OK(hsa_amd_memory_async_copy(allocate(1 << 20), host, allocate(1 << 20), host, 1 << 20, 1, &never, new_signal(1)));
        aqlite_stream_t stream;
        aqlite_recording_t recording;
        OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
        for (int i = 0; i < 3; i++) {
            OK(aqlite_recording_create(stream, 4096, &recording));
            OK(aqlite_recording_fill(recording, allocate(64), 64, "x", 1));
            OK(aqlite_stream_replay(stream, recording, &(aqlite_order_t){.signals = &never, .signal_count = i > 0}, NULL));
        }
        OK(hsa_shut_down());
        /* The C library keeps the first threads' stacks. */
        if (life == 9)
            settled = mapped_pages();
    }
    EQUAL(mapped_pages(), settled);
}

/* Runs `body` in a child, and returns the child's exit status. */
static int in_child(void (*body)(void))
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        body();
        exit(0);
    }
    EQUAL(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 256 + status;
}

static hsa_queue_t *start_endless_work(void)
{
    OK(hsa_init());
    hsa_queue_t *queue = new_queue(hsa_amd_queue_intercept_create, cpu_agent(), NULL);
    dispatch(queue, kernel(never_end), 1, NULL, NO_SIGNAL);
    barrier(queue, NO_SIGNAL, NO_SIGNAL);
    UNTIL(calls);
    return queue;
}

static void use_at_exit(void) { OK(hsa_signal_destroy(new_signal(1))); }
static void exit_in_kernel(aqlite_workgroup_t *group UNUSED, void *data UNUSED)
{
    UNTIL(calls);
    usleep(50000);
    exit(43);
}

static void exit_in_function(void *unused UNUSED) { exit(44); }

static void exit_from_main(void)
{
    atexit(use_at_exit);
    start_endless_work();
    exit(42);
}

static void exit_from_kernel(void)
{
    atexit(use_at_exit);
    OK(hsa_init());
    hsa_queue_t *queue = new_queue(hsa_queue_create, cpu_agent(), NULL);
    hsa_signal_t never = new_signal(1);
    dispatch(queue, kernel(exit_in_kernel), 1, NULL, NO_SIGNAL);
    calls++;
    /* A shut-down ends this wait. */
    CHECK(hsa_signal_wait_relaxed(never, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED));
    pause();
}

static void exit_from_event_thread(void)
{
    atexit(use_at_exit);
    start_endless_work();
    OK(hsa_amd_async_function(exit_in_function, NULL));
    pause();
}

BARE_CASE(exit_from_any_thread_with_work_in_flight_gives_the_program_s_status)
{
    EQUAL(in_child(exit_from_main), 42);
    EQUAL(in_child(exit_from_kernel), 43);
    EQUAL(in_child(exit_from_event_thread), 44);
}

static void shut_down_at_exit(void) { hsa_shut_down(); }

static void exit_from_kernel_then_shut_down(void)
{
    atexit(shut_down_at_exit);
    exit_from_kernel();
}

static void exit_from_event_thread_then_shut_down(void)
{
    atexit(shut_down_at_exit);
    OK(hsa_init());
    OK(hsa_amd_async_function(exit_in_function, NULL));
    pause();
}

static void use_then_shut_down(void)
{
    use_everything();
    OK(hsa_shut_down());
}

static void leave_all_to_an_exit_handler(void)
{
    atexit(use_then_shut_down);
    OK(hsa_init());
    exit(45);
}

BARE_CASE(an_exit_handler_may_shut_down_on_any_thread)
{
    EQUAL(in_child(exit_from_kernel_then_shut_down), 43);
    EQUAL(in_child(exit_from_event_thread_then_shut_down), 44);
    EQUAL(in_child(leave_all_to_an_exit_handler), 45);
}

static hsa_signal_t old_signal;
static hsa_queue_t *old_queue;
static hsa_agent_t old_agent;
static _Atomic bool stop;

static void only_exit(void) {}

static void start_afresh(void)
{
    uint32_t node;
    FAILS(NOT_INITIALIZED, hsa_signal_destroy(old_signal));
    FAILS(NOT_INITIALIZED, hsa_shut_down());
    hsa_signal_wait_relaxed(old_signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
    OK(hsa_init());
    use_everything();
    FAILS(INVALID_SIGNAL, hsa_signal_destroy(old_signal));
    FAILS(INVALID_QUEUE, hsa_queue_destroy(old_queue));
    FAILS(INVALID_AGENT, hsa_agent_get_info(old_agent, HSA_AGENT_INFO_NODE, &node));
    OK(hsa_shut_down());
}

static void *keep_busy(void *unused)
{
    while (!stop) {
        OK(hsa_init());
        drain(old_queue);
        OK(hsa_memory_free(allocate(1)));
        OK(hsa_shut_down());
    }
    return unused;
}

CASE(fork_beside_busy_threads_hangs_neither_process)
{
    old_signal = new_signal(1);
    old_queue = new_queue(hsa_amd_queue_intercept_create, old_agent = cpu_agent(), NULL);
    pthread_t threads[] = {spawn(keep_busy, NULL), spawn(keep_busy, NULL)};
    for (int i = 0; i < 20; i++)
        EQUAL(in_child(i % 2 ? only_exit : start_afresh), 0);
    stop = true;
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    use_everything();
}

BARE_CASE(poll_mode_starts_no_thread_and_takes_nothing_from_the_heap)
{
    EQUAL(thread_count(), 1);
    size_t heap = mallinfo2().uordblks;
    INIT(.poll_mode = true);
    use_everything();
    EQUAL(mallinfo2().uordblks, heap);

    hsa_signal_t done = new_signal(1);
    bool worked;
    OK(hsa_amd_signal_async_handler(done, HSA_SIGNAL_CONDITION_EQ, 0, note_value, NULL));
    do
        OK(aqlite_poll(&worked));
    while (worked);
    calls = 0;
    dispatch(new_queue(hsa_queue_create, cpu_agent(), NULL), kernel(count_call), 128, NULL, done);
    usleep(10000);
    EQUAL(calls, 0);
    do
        OK(aqlite_poll(&worked));
    while (worked);
    EQUAL(calls, 3);
    EQUAL(thread_count(), 1);
    OK(hsa_shut_down());
}

static _Alignas(4096) char storage[16 << 20];

static bool in_storage(uint64_t address) { return address - (uintptr_t)storage < sizeof storage; }

BARE_CASE(the_caller_s_storage_holds_everything_and_limits_are_kept)
{
    aqlite_config_t config = {.size = sizeof config, .poll_mode = true, .max_signals = 10, .max_queues = 4,
                              .max_handlers = 16, .max_overflow_packets = 64, .max_allocations = 3,
                              .max_copies = 2, .max_kernels = 8, .max_signal_groups = 1,
                              .storage = storage, .storage_size = 4096};
    hsa_signal_t signal;
    void *memory;
    memset(storage, 0xFF, sizeof storage);
    OK(aqlite_log_set_level(AQLITE_LOG_OFF));
    FAILS(OUT_OF_RESOURCES, aqlite_init(&config));
    config.storage_size = sizeof storage;
    size_t pages = mapped_pages();
    OK(aqlite_init(&config));
    FAILS(INVALID_RUNTIME_STATE, aqlite_init(&config));
    for (int round = 0; round < 3; round++)
        use_everything();
    EQUAL(mapped_pages(), pages);
    CHECK(in_storage(new_signal(0).handle));
    CHECK(in_storage((uintptr_t)new_queue(hsa_queue_create, cpu_agent(), NULL)->base_address));
    for (int i = 0; i < 3; i++)
        CHECK(in_storage((uintptr_t)allocate(1)));
    FAILS(OUT_OF_RESOURCES, hsa_memory_allocate(first_region(host_agent()), 1, &memory));
    for (int made = 7; made < 10; made++)
        new_signal(0);
    FAILS(OUT_OF_RESOURCES, hsa_signal_create(0, 0, NULL, &signal));
    OK(hsa_shut_down());
    FAILS(INVALID_ARGUMENT, aqlite_init(NULL));
    FAILS(INVALID_ARGUMENT, aqlite_init(&(aqlite_config_t){0}));
}

BARE_CASE(the_storage_that_a_configuration_needs_is_known_beforehand)
{
    aqlite_config_t config = {.size = sizeof config, .poll_mode = true, .max_signals = 1000, .max_queues = 8,
                              .max_handlers = 100, .max_kernels = 100,
                              .max_allocations = 100, .max_copies = 100, .max_signal_groups = 10, .max_overflow_packets = 1000,
                              .max_gpu_buffers = 100, .storage = storage};
    size_t needed;
    OK(aqlite_storage_bytes(&config, &needed));
    CHECK(needed <= sizeof storage);
    OK(aqlite_log_set_level(AQLITE_LOG_OFF));
    config.storage_size = needed - (16 << 10);
    FAILS(OUT_OF_RESOURCES, aqlite_init(&config));
    config.storage_size = needed;
    OK(aqlite_init(&config));
    OK(hsa_shut_down());
}

BARE_CASE(the_documented_small_configuration_fits_its_storage)
{
    OK(aqlite_init(&(aqlite_config_t){
        .size = sizeof(aqlite_config_t), .poll_mode = true, .storage = storage, .storage_size = 4 << 20,
        .max_signals = 1000, .max_queues = 8, .max_handlers = 100, .max_overflow_packets = 1000, .max_kernels = 100,
        .max_allocations = 100, .max_copies = 100, .max_signal_groups = 10, .max_gpu_buffers = 100}));
    use_everything();
    OK(hsa_shut_down());
}
