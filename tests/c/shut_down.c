/* A shut-down ends every wait, and handles from before it, or from a parent process, are refused. */
#include "process.h"

static hsa_signal_t never;
static hsa_signal_condition_t equal = HSA_SIGNAL_CONDITION_EQ;
static hsa_signal_value_t zero;
static _Atomic int waiting;

/* Each wait calls this last, once it has made all that it needs. */
#define WAIT(call) ({ waiting++; CHECK(call); NULL; })

static aqlite_stream_t stuck_stream(aqlite_event_t *event)
{
    aqlite_stream_t stream;
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    OK(aqlite_stream_marker(stream, &(aqlite_order_t){.user_events = &never, .user_event_count = 1}, event));
    return stream;
}

static void *wait_blocked(void *unused UNUSED) { return WAIT(hsa_signal_wait_relaxed(never, equal, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED)); }
static void *wait_actively(void *unused UNUSED) { return WAIT(hsa_signal_wait_relaxed(never, equal, 0, UINT64_MAX, HSA_WAIT_STATE_ACTIVE)); }
static void *wait_for_an_hour(void *unused UNUSED) { return WAIT(hsa_signal_wait_relaxed(never, equal, 0, 3600e9, HSA_WAIT_STATE_BLOCKED)); }
static void *wait_with_a_status(void *unused UNUSED) { return WAIT(aqlite_signal_wait(never, equal, 0, UINT64_MAX, NULL)); }
static void *wait_for_any(void *unused UNUSED) { return WAIT(hsa_amd_signal_wait_any(1, &never, &equal, &zero, UINT64_MAX, HSA_WAIT_STATE_BLOCKED, NULL)); }

static void *wait_for_a_group(void *unused UNUSED)
{
    hsa_agent_t host = host_agent();
    hsa_signal_group_t group;
    hsa_signal_t signal;
    hsa_signal_value_t value;
    OK(hsa_signal_group_create(1, &never, 1, &host, &group));
    return WAIT(hsa_signal_group_wait_any_relaxed(group, &equal, &zero, HSA_WAIT_STATE_BLOCKED, &signal, &value));
}

static void *wait_for_an_event(void *unused UNUSED)
{
    aqlite_event_t event;
    stuck_stream(&event);
    return WAIT(aqlite_event_wait(event, UINT64_MAX));
}

static void *finish_a_stream(void *unused UNUSED)
{
    aqlite_stream_t stream = stuck_stream(NULL);
    return WAIT(aqlite_stream_finish(stream, UINT64_MAX));
}

static void *flush_a_stream(void *unused UNUSED)
{
    aqlite_stream_t stream = stuck_stream(NULL);
    return WAIT((aqlite_stream_flush(stream, UINT64_MAX), true));
}

static void *destroy_a_stream(void *unused UNUSED)
{
    aqlite_stream_t stream = stuck_stream(NULL);
    return WAIT((aqlite_stream_destroy(stream), true));
}

static void *wait_for_room(void *unused)
{
    aqlite_stream_t stream = stuck_stream(NULL);
    for (waiting++; aqlite_stream_marker(stream, NULL, NULL) == HSA_STATUS_SUCCESS;)
        ;
    return unused;
}

static void *query_for_ever(void *unused)
{
    hsa_agent_t agent = cpu_agent();
    uint32_t node;
    for (waiting++; hsa_agent_get_info(agent, HSA_AGENT_INFO_NODE, &node) == HSA_STATUS_SUCCESS;)
        ;
    return unused;
}

static void ignore(aqlite_workgroup_t *group UNUSED, void *data UNUSED) {}

/* The shortest calls, until the shut-down refuses one. */
static void *call_for_ever(void *launch)
{
    aqlite_stream_t stream;
    hsa_signal_t signal;
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    waiting++;
    while (!hsa_signal_create(0, 0, NULL, &signal) && !hsa_signal_wait_relaxed(signal, equal, 0, 0, HSA_WAIT_STATE_ACTIVE) &&
           !hsa_signal_destroy(signal) && !aqlite_stream_launch(stream, launch, NULL, NULL))
        ;
    return NULL;
}

BARE_CASE(calls_may_begin_during_the_last_shut_down)
{
    for (int round = 0; round < 20; round++) {
        INIT(.max_stream_commands = 16);
        aqlite_kernel_launch_t launch = {.size = sizeof launch, .kernel_object = kernel(ignore), .dimensions = 1,
                                         .grid_size = {1, 1, 1}, .workgroup_size = {1, 1, 1}};
        waiting = 0;
        pthread_t threads[] = {spawn(call_for_ever, &launch), spawn(call_for_ever, &launch)};
        UNTIL(waiting == 2);
        OK(hsa_shut_down());
        pthread_join(threads[0], NULL);
        pthread_join(threads[1], NULL);
    }
}

static void linger(const void *packets, uint64_t count, uint64_t id UNUSED, void *data UNUSED,
                   hsa_amd_queue_intercept_packet_writer write)
{
    write(packets, count);
    waiting = 1;
    usleep(2000);
    waiting = 2;
}

static void *submit_a_barrier(void *queue)
{
    barrier(queue, NO_SIGNAL, NO_SIGNAL);
    return NULL;
}

BARE_CASE(a_doorbell_s_store_may_outlast_the_shut_down_that_waited_for_its_interceptor)
{
    /* On one core, the end of the interceptor usually lets the shut-down run before the store returns. */
    cpu_set_t all, one = {0};
    EQUAL(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_SET(sched_getcpu(), &one);
    EQUAL(sched_setaffinity(0, sizeof one, &one), 0);
    for (int round = 0; round < 30; round++) {
        INIT();
        hsa_queue_t *queue = new_queue(hsa_amd_queue_intercept_create, cpu_agent(), NULL);
        OK(hsa_amd_queue_intercept_register(queue, linger, NULL));
        waiting = 0;
        pthread_t thread = spawn(submit_a_barrier, queue);
        UNTIL(waiting);
        OK(hsa_shut_down());
        EQUAL(waiting, 2);
        pthread_join(thread, NULL);
    }
    EQUAL(sched_setaffinity(0, sizeof all, &all), 0);
}

static void shut_down_beside_every_wait(bool poll_mode)
{
    void *(*waits[])(void *) = {wait_blocked, wait_actively, wait_for_an_hour, wait_with_a_status, wait_for_any, wait_for_a_group,
                                wait_for_an_event, finish_a_stream, flush_a_stream, destroy_a_stream, wait_for_room, query_for_ever};
    for (size_t i = 0; i < COUNT(waits); i++) {
        INIT(.poll_mode = poll_mode, .max_stream_commands = 16);
        never = new_signal(1);
        waiting = 0;
        pthread_t thread = spawn(waits[i], NULL);
        UNTIL(waiting);
        usleep(50000);
        OK(hsa_shut_down());
        /* The next start comes at once, perhaps before the waiter has woken. */
        OK(hsa_init());
        pthread_join(thread, NULL);
        OK(hsa_shut_down());
    }
}

BARE_CASE(a_shut_down_ends_every_wait) { shut_down_beside_every_wait(false); }
BARE_CASE(and_in_poll_mode) { shut_down_beside_every_wait(true); }

typedef struct {
    hsa_agent_t agent;
    hsa_region_t region;
    hsa_isa_t isa;
    hsa_signal_t signal;
    hsa_signal_group_t group;
    hsa_queue_t *queue;
    aqlite_handler_t handler;
    aqlite_interceptor_t interceptor;
    uint64_t kernel;
    aqlite_stream_t stream;
    aqlite_event_t event;
    aqlite_recording_t recording;
    hsa_executable_t executable;
    hsa_code_object_reader_t reader;
    hsa_ven_amd_pcs_t sampler;
} handles_t;

static bool stay(hsa_signal_value_t value UNUSED, void *data UNUSED) { return true; }
static void do_nothing(aqlite_workgroup_t *group UNUSED, void *data UNUSED) {}
static void drop_packets(const void *packets UNUSED, uint64_t count UNUSED, uint64_t id UNUSED, void *data UNUSED,
                         hsa_amd_queue_intercept_packet_writer write UNUSED) {}
static void drop_samples(void *data UNUSED, size_t size UNUSED, size_t lost UNUSED,
                         hsa_ven_amd_pcs_data_copy_callback_t copy UNUSED, void *source UNUSED) {}

/* Every start makes the same things in the same order, so their tables give the same keys. */
static handles_t start_and_make_handles(void)
{
    OK(hsa_init());
    handles_t made = {.agent = cpu_agent(), .region = first_region(host_agent()), .signal = new_signal(1), .kernel = kernel(do_nothing)};
    made.queue = new_queue(hsa_amd_queue_intercept_create, made.agent, NULL);
    OK(hsa_isa_from_name("amdgcn-amd-amdhsa--gfx1100", &made.isa));
    OK(hsa_signal_group_create(1, &made.signal, 1, &made.agent, &made.group));
    OK(aqlite_handler_add(made.signal, equal, 0, stay, NULL, &made.handler));
    OK(aqlite_interceptor_add(made.queue, drop_packets, NULL, &made.interceptor));
    OK(aqlite_stream_create(made.agent, NULL, &made.stream));
    OK(aqlite_stream_marker(made.stream, NULL, &made.event));
    OK(aqlite_recording_create(made.stream, 4096, &made.recording));
    OK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR, NULL, &made.executable));
    OK(hsa_code_object_reader_create_from_memory("bytes", 5, &made.reader));
    OK(hsa_ven_amd_pcs_create(made.agent, HSA_VEN_AMD_PCS_METHOD_HOSTTRAP_V1, HSA_VEN_AMD_PCS_INTERVAL_UNITS_MICRO_SECONDS,
                              1000, 1000, 4096, drop_samples, NULL, &made.sampler));
    return made;
}

static handles_t old;

static void refuse_the_old_handles(void)
{
    handles_t new = start_and_make_handles();
    aqlite_event_state_t state;
    uint64_t value;
    FAILS(INVALID_AGENT, hsa_agent_get_info(old.agent, HSA_AGENT_INFO_NODE, &value));
    FAILS(INVALID_REGION, hsa_region_get_info(old.region, HSA_REGION_INFO_SIZE, &value));
    FAILS(INVALID_ISA, hsa_isa_get_info_alt(old.isa, HSA_ISA_INFO_NAME_LENGTH, &value));
    FAILS(INVALID_SIGNAL_GROUP, hsa_signal_group_destroy(old.group));
    FAILS(INVALID_ARGUMENT, aqlite_handler_remove(old.handler));
    FAILS(INVALID_ARGUMENT, aqlite_interceptor_remove(new.queue, old.interceptor));
    CHECK(aqlite_kernel_unregister(old.kernel));
    FAILS(INVALID_QUEUE, aqlite_stream_finish(old.stream, 0));
    CHECK(aqlite_event_query(old.event, &state));
    CHECK(aqlite_stream_marker(new.stream, &(aqlite_order_t){.events = &old.event, .event_count = 1}, NULL));
    FAILS(INVALID_ARGUMENT, aqlite_recording_destroy(old.recording));
    FAILS(INVALID_EXECUTABLE, hsa_executable_destroy(old.executable));
    FAILS(INVALID_CODE_OBJECT_READER, hsa_code_object_reader_destroy(old.reader));
    CHECK(hsa_ven_amd_pcs_destroy(old.sampler));
    FAILS(INVALID_SIGNAL, hsa_signal_destroy(old.signal));
    FAILS(INVALID_QUEUE, hsa_queue_destroy(old.queue));

    /* Nor does a handle pass for one of another kind. */
    FAILS(INVALID_SIGNAL_GROUP, hsa_signal_group_destroy((hsa_signal_group_t){new.handler.handle}));
    FAILS(INVALID_QUEUE, aqlite_stream_destroy((aqlite_stream_t){new.group.handle}));
    OK(hsa_shut_down());
    old = new;
}

BARE_CASE(handles_of_every_kind_are_refused_after_a_shut_down)
{
    old = start_and_make_handles();
    OK(hsa_shut_down());
    for (int life = 0; life < 5; life++)
        refuse_the_old_handles();
}

BARE_CASE(and_after_a_fork)
{
    old = start_and_make_handles();
    outcome_t child = outcome_of(refuse_the_old_handles);
    fputs(child.printed, stderr);
    EQUAL(child.end, 0);
    OK(hsa_shut_down());
}
