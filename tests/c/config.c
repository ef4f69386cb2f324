/* Settings of aqlite_config_t. Those for GPUs and sampling are tested with their subjects. */
#include "client.h"

#include <linux/membarrier.h>
#include <sys/resource.h>
#include <sys/syscall.h>

BARE_CASE(the_largest_ring_can_be_lowered)
{
    hsa_queue_t *queue;
    INIT(.max_queue_size = 64);
    EQUAL(QUERY(uint32_t, hsa_agent_get_info, cpu_agent(), HSA_AGENT_INFO_QUEUE_MAX_SIZE), 64);
    drain(new_queue(hsa_queue_create, cpu_agent(), NULL));
    CHECK(hsa_queue_create(cpu_agent(), 128, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    OK(hsa_shut_down());
}

/* Runs a kernel's workgroups, and waits for them. */
static void run(aqlite_kernel_t function, uint32_t workgroups, void *arguments)
{
    hsa_signal_t done = new_signal(1);
    dispatch(new_queue(hsa_queue_create, cpu_agent(), NULL), kernel(function), 64 * workgroups, arguments, done);
    await(done, 0);
}

static void measure_stack(aqlite_workgroup_t *group, void *data UNUSED)
{
    pthread_attr_t attributes;
    CHECK(!pthread_getattr_np(pthread_self(), &attributes));
    CHECK(!pthread_attr_getstacksize(&attributes, group->arguments));
}

BARE_CASE(kernels_get_the_stack_that_was_asked_for)
{
    _Alignas(16) size_t bytes = 0;
    INIT(.stack_bytes = 32 << 20);
    run(measure_stack, 1, &bytes);
    CHECK(bytes >= 32 << 20);
    OK(hsa_shut_down());
}

BARE_CASE(a_runtime_with_threads_fits_the_manuals_storage)
{
    static char storage[4 << 20];
    INIT(.workers = 2, .storage = storage, .storage_size = sizeof storage, .max_signals = 1000, .max_queues = 8,
         .max_handlers = 100, .max_overflow_packets = 1000, .max_kernels = 100, .max_allocations = 100,
         .max_copies = 100, .max_signal_groups = 10, .max_gpu_buffers = 100);
    drain(new_queue(hsa_queue_create, cpu_agent(), NULL));
    OK(hsa_shut_down());
}

static void append_id(aqlite_workgroup_t *group, void *data UNUSED)
{
    uint64_t *digits = group->arguments;
    *digits = *digits << 4 | group->id[0];
}

static uint64_t order_of_workgroups(uint64_t seed)
{
    _Alignas(16) uint64_t digits = 0;
    INIT(.poll_mode = true, .reorder_seed = seed);
    run(append_id, 16, &digits);
    OK(hsa_shut_down());
    return digits;
}

BARE_CASE(a_seed_reorders_workgroups_repeatably)
{
    EQUAL(order_of_workgroups(0), 0x0123456789ABCDEF);
    CHECK(order_of_workgroups(1) != order_of_workgroups(0));
    EQUAL(order_of_workgroups(1), order_of_workgroups(1));
}

/* The command works only in a process that has registered for it. */
static bool uses_membarrier(void) { return !syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0); }

BARE_CASE(symmetric_fences_keep_from_membarrier)
{
    INIT(.symmetric_fences = true);
    drain(new_queue(hsa_queue_create, cpu_agent(), NULL));
    CHECK(!uses_membarrier());
    OK(hsa_shut_down());
    INIT(.symmetric_fences = false);
    long offered = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
    EQUAL(uses_membarrier(), offered > 0 && offered & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    OK(hsa_shut_down());
}

/* Whether each of a few waits of 20 ms gave up its core of its own accord. A page fault may do that too. */
static bool waits_sleep(uint64_t spin_nanoseconds)
{
    bool slept = true;
    INIT(.spin_nanoseconds = spin_nanoseconds);
    for (int i = 0; i < 3; i++) {
        struct rusage before, after;
        hsa_signal_t signal = new_signal(1);
        getrusage(RUSAGE_THREAD, &before);
        FAILS(RESOURCE_BUSY, aqlite_signal_wait(signal, HSA_SIGNAL_CONDITION_EQ, 0, 20000000, NULL));
        getrusage(RUSAGE_THREAD, &after);
        slept &= after.ru_nvcsw > before.ru_nvcsw;
    }
    OK(hsa_shut_down());
    return slept;
}

BARE_CASE(a_long_spin_keeps_a_waiter_awake)
{
    /* Under load a wait may run out before it gets to sleep. */
    UNTIL(waits_sleep(0));
    CHECK(!waits_sleep(UINT64_MAX));
}

static aqlite_stream_t stream;
static aqlite_event_t event;
static _Atomic int accepted, called;

static void count_call(hsa_status_t status UNUSED, void *data UNUSED) { called++; }

static void *add_three_callbacks(void *data UNUSED)
{
    for (; accepted < 3; accepted++)
        OK(aqlite_event_on_complete(event, count_call, NULL));
    return NULL;
}

BARE_CASE(a_stream_pushes_back_at_its_signals_and_callbacks)
{
    INIT(.max_stream_signals = 8, .max_stream_callbacks = 2);
    hsa_signal_t gate = new_signal(1);
    aqlite_order_t order = {.flags = AQLITE_ORDER_TRY, .signals = &gate, .signal_count = 1};
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    int in_flight = 0;
    for (int i = 0; i < 32; i++) {
        aqlite_event_state_t state;
        OK(aqlite_stream_marker(stream, &order, &event));
        OK(aqlite_event_query(event, &state));
        in_flight += state != AQLITE_EVENT_QUEUED;
    }
    CHECK(in_flight > 0 && in_flight <= 8);

    pthread_t adder = spawn(add_three_callbacks, NULL);
    UNTIL(accepted >= 2);
    usleep(20000);
    EQUAL(accepted, 2);
    hsa_signal_store_screlease(gate, 0);
    pthread_join(adder, NULL);
    OK(aqlite_stream_finish(stream, UINT64_MAX));
    EQUAL(called, 3);
    OK(hsa_shut_down());
}
