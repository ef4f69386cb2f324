/* Soft queues, the CPU agent's queues and native kernels. */
#include "client.h"

#define MULTI HSA_QUEUE_TYPE_MULTI

static hsa_queue_t *new_soft_queue(uint32_t size, hsa_signal_t doorbell)
{
    hsa_queue_t *queue;
    OK(hsa_soft_queue_create(first_region(host_agent()), size, HSA_QUEUE_TYPE_SINGLE,
                             HSA_QUEUE_FEATURE_AGENT_DISPATCH, doorbell, &queue));
    return queue;
}

CASE(a_soft_queue_is_what_was_asked_for)
{
    hsa_signal_t doorbell = new_signal(-1);
    hsa_queue_t *queue = new_soft_queue(8, doorbell);
    uint32_t mask = 1;
    hsa_agent_t agent;
    EQUAL(queue->type, HSA_QUEUE_TYPE_SINGLE);
    EQUAL(queue->features, HSA_QUEUE_FEATURE_AGENT_DISPATCH);
    EQUAL(queue->size, 8);
    EQUAL(queue->doorbell_signal.handle, doorbell.handle);
    EQUAL((uintptr_t)queue->base_address % 256, 0);
    CHECK(queue->id >= 0x80000000 && new_soft_queue(1, doorbell)->id != queue->id);
    for (int slot = 0; slot < 8; slot++)
        EQUAL(((hsa_barrier_and_packet_t *)queue->base_address)[slot].header, HSA_PACKET_TYPE_INVALID);
    barrier(queue, NO_SIGNAL, NO_SIGNAL);
    EQUAL(hsa_signal_load_relaxed(doorbell), 0);
    EQUAL(thread_count(), 1);

    OK(hsa_queue_inactivate(queue));
    FAILS(INVALID_QUEUE, hsa_amd_queue_set_priority(queue, HSA_AMD_QUEUE_PRIORITY_HIGH));
    FAILS(INVALID_QUEUE, hsa_amd_queue_cu_set_mask(queue, 32, &mask));
    FAILS(INVALID_QUEUE, hsa_amd_queue_cu_get_mask(queue, 32, &mask));
    FAILS(INVALID_QUEUE, hsa_amd_queue_get_info(queue, HSA_AMD_QUEUE_INFO_AGENT, &agent));
    OK(hsa_queue_destroy(queue));
    OK(hsa_signal_destroy(doorbell));
}

CASE(every_spelling_of_every_index_operation_computes)
{
    hsa_queue_t *q = new_soft_queue(4, new_signal(0));
#define UPDATES(order)                                    \
    hsa_queue_store_write_index_relaxed(q, 5);            \
    EQUAL(hsa_queue_add_write_index_##order(q, 2), 5);    \
    EQUAL(hsa_queue_cas_write_index_##order(q, 0, 1), 7); \
    EQUAL(hsa_queue_cas_write_index_##order(q, 7, 9), 7); \
    EQUAL(hsa_queue_load_write_index_relaxed(q), 9);
    UPDATES(relaxed) UPDATES(scacquire) UPDATES(screlease) UPDATES(scacq_screl)
    UPDATES(acquire) UPDATES(release) UPDATES(acq_rel)
#define STORES(store, load, value)                       \
    hsa_queue_store_read_index_##store(q, value);        \
    hsa_queue_store_write_index_##store(q, value + 1);   \
    EQUAL(hsa_queue_load_read_index_##load(q), value);   \
    EQUAL(hsa_queue_load_write_index_##load(q), value + 1);
    STORES(relaxed, relaxed, 10) STORES(screlease, scacquire, 20) STORES(release, acquire, (1ull << 40))
}

CASE(creation_and_destruction_check_their_arguments)
{
    hsa_region_t region = first_region(host_agent());
    hsa_signal_t doorbell = new_signal(0);
    hsa_agent_t agent = cpu_agent();
    hsa_queue_t *queue, made_up = {0};
    FAILS(INVALID_ARGUMENT, hsa_soft_queue_create(region, 0, MULTI, 1, doorbell, &queue));
    FAILS(INVALID_ARGUMENT, hsa_soft_queue_create(region, 6, MULTI, 1, doorbell, &queue));
    FAILS(INVALID_ARGUMENT, hsa_soft_queue_create(region, 8, 3, 1, doorbell, &queue));
    FAILS(INVALID_ARGUMENT, hsa_soft_queue_create(region, 8, MULTI, 1, NO_SIGNAL, &queue));
    FAILS(INVALID_ARGUMENT, hsa_soft_queue_create(region, 8, MULTI, 1, doorbell, NULL));
    FAILS(INVALID_SIGNAL, hsa_soft_queue_create(region, 8, MULTI, 1, stale_signal(), &queue));
    FAILS(INVALID_REGION, hsa_soft_queue_create(MADE_UP(hsa_region_t), 8, MULTI, 1, doorbell, &queue));

    __typeof__(hsa_queue_create) *creators[] = {hsa_queue_create, hsa_amd_queue_intercept_create};
    for (size_t i = 0; i < COUNT(creators); i++) {
#define CREATE(agent, size, type, out) creators[i](agent, size, type, NULL, NULL, 0, 0, out)
        uint32_t most = QUERY(uint32_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_QUEUE_MAX_SIZE);
        FAILS(INVALID_ARGUMENT, CREATE(agent, 0, MULTI, &queue));
        FAILS(INVALID_ARGUMENT, CREATE(agent, 96, MULTI, &queue));
        FAILS(OUT_OF_RESOURCES, CREATE(agent, most * 2, MULTI, &queue));
        FAILS(INVALID_ARGUMENT, CREATE(agent, 64, 3, &queue));
        FAILS(INVALID_ARGUMENT, CREATE(agent, 64, MULTI, NULL));
        FAILS(INVALID_AGENT, CREATE(MADE_UP(hsa_agent_t), 64, MULTI, &queue));
        FAILS(INVALID_QUEUE_CREATION, CREATE(host_agent(), 64, MULTI, &queue));
        OK(CREATE(agent, 1, HSA_QUEUE_TYPE_SINGLE, &queue));
        EQUAL(queue->size, QUERY(uint32_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_QUEUE_MIN_SIZE));
        FAILS(INVALID_SIGNAL, hsa_signal_destroy(queue->doorbell_signal));
        drain(queue);
        OK(hsa_queue_destroy(queue));
        FAILS(INVALID_QUEUE, hsa_queue_destroy(queue));
        FAILS(INVALID_QUEUE, hsa_queue_inactivate(queue));
    }
    FAILS(INVALID_ARGUMENT, hsa_queue_destroy(NULL));
    FAILS(INVALID_ARGUMENT, hsa_queue_inactivate(NULL));
    FAILS(INVALID_QUEUE, hsa_queue_destroy(&made_up));
    FAILS(INVALID_ARGUMENT, hsa_amd_profiling_set_profiler_enabled(NULL, 1));
    FAILS(INVALID_QUEUE, hsa_amd_profiling_set_profiler_enabled(&made_up, 1));
    FAILS(INVALID_QUEUE, hsa_amd_queue_set_priority(&made_up, HSA_AMD_QUEUE_PRIORITY_LOW));
    FAILS(INVALID_QUEUE, hsa_amd_queue_cu_set_mask(NULL, 0, NULL));
}

static void number_items(aqlite_workgroup_t *group, void *data UNUSED)
{
    uint32_t *items = group->arguments, *scratch = group->group_memory;
    const hsa_kernel_dispatch_packet_t *packet = group->packet;
    scratch[255] = group->id[0];
    for (uint32_t y = group->start[1]; y < group->start[1] + group->size[1]; y++)
        for (uint32_t x = group->start[0]; x < group->start[0] + group->size[0]; x++)
            items[y * packet->grid_size_x + x] += 1000 * scratch[255] + group->id[1] + 1;
}

CASE(a_native_kernel_covers_a_grid_with_partial_workgroups_and_is_timed)
{
    static uint32_t items[7][100];
    hsa_queue_t *queue = new_queue(hsa_queue_create, cpu_agent(), NULL);
    hsa_signal_t done = new_signal(1);
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel(number_items), 100, items, done);
    packet.setup = 2, packet.grid_size_y = 7, packet.workgroup_size_y = 4, packet.group_segment_size = 1024;
    OK(hsa_amd_profiling_set_profiler_enabled(queue, 1));
    uint64_t before = timestamp(), converted;
    submit(queue, &packet);
    await(done, 0);
    for (int y = 0; y < 7; y++)
        for (int x = 0; x < 100; x++)
            EQUAL(items[y][x], 1000 * (x / 64) + y / 4 + 1);

    hsa_amd_profiling_dispatch_time_t time;
    OK(hsa_amd_profiling_get_dispatch_time(cpu_agent(), done, &time));
    CHECK(before <= time.start && time.start <= time.end && time.end <= timestamp());
    OK(hsa_amd_profiling_convert_tick_to_system_domain(cpu_agent(), time.end, &converted));
    EQUAL(converted, time.end);
    FAILS(INVALID_AGENT, hsa_amd_profiling_get_dispatch_time(MADE_UP(hsa_agent_t), done, &time));
    FAILS(INVALID_SIGNAL, hsa_amd_profiling_get_dispatch_time(cpu_agent(), stale_signal(), &time));
    FAILS(INVALID_ARGUMENT, hsa_amd_profiling_get_dispatch_time(cpu_agent(), done, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_profiling_convert_tick_to_system_domain(cpu_agent(), 1, NULL));
}

static void count_call(aqlite_workgroup_t *group, void *data UNUSED) { ++*(_Atomic int *)group->arguments; }
static void trap(aqlite_workgroup_t *group, void *data UNUSED) { group->trap = 1; }

/* The packet faults its queue with `status`, once, and neither it nor the next completes. */
static void expect_fault(hsa_kernel_dispatch_packet_t packet, hsa_status_t status)
{
    __typeof__(hsa_queue_create) *creators[] = {hsa_queue_create, hsa_amd_queue_intercept_create};
    for (size_t i = 0; i < COUNT(creators); i++) {
        fault_t fault = {0};
        hsa_queue_t *queue = new_queue(creators[i], cpu_agent(), &fault);
        hsa_signal_t done = packet.completion_signal = new_signal(1), later = new_signal(1);
        OK(aqlite_queue_status(queue));
        submit(queue, &packet);
        barrier(queue, NO_SIGNAL, later);
        EQUAL(aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL), status);
        EQUAL(aqlite_signal_wait(later, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL), status);
        UNTIL(fault.calls);
        EQUAL(fault.status, status);
        EQUAL(fault.source, queue);
        EQUAL(aqlite_queue_status(queue), status);
        /* Programs take the return of HSA's own wait for completion, so it runs its full time. */
        uint64_t start = timestamp();
        EQUAL(hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, 2000000, HSA_WAIT_STATE_BLOCKED), 1);
        CHECK(timestamp() - start >= 2000000);
        OK(hsa_queue_destroy(queue));
        EQUAL(fault.calls, 1);
    }
}

CASE(a_bad_dispatch_faults_its_queue_and_never_completes)
{
    _Atomic int calls = 0;
    hsa_kernel_dispatch_packet_t good = dispatch_packet(kernel(count_call), 1, &calls, NO_SIGNAL), bad;
    bad = good, bad.kernel_object = (uintptr_t)allocate(64);
    expect_fault(bad, HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
    bad = good, bad.setup = 0;
    expect_fault(bad, HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
    bad = good, bad.group_segment_size = UINT32_MAX;
    expect_fault(bad, HSA_STATUS_ERROR_INVALID_ALLOCATION);
    bad = good, bad.header = header(HSA_PACKET_TYPE_AGENT_DISPATCH);
    expect_fault(bad, HSA_STATUS_ERROR_INVALID_PACKET_FORMAT);
    bad = good, bad.kernel_object = kernel(trap);
    expect_fault(bad, HSA_STATUS_ERROR_EXCEPTION);
    EQUAL(calls, 0);
}

static void destroy_source(hsa_status_t status UNUSED, hsa_queue_t *source, void *destroyed)
{
    OK(hsa_queue_destroy(source));
    *(_Atomic int *)destroyed = 1;
}

CASE(an_error_callback_may_destroy_its_queue)
{
    _Atomic int destroyed = 0;
    hsa_queue_t *queue;
    hsa_signal_t gate = new_signal(1);
    OK(hsa_queue_create(cpu_agent(), 64, MULTI, destroy_source, &destroyed, 0, 0, &queue));
    barrier(queue, gate, NO_SIGNAL);
    dispatch(queue, 0xBAD, 1, NULL, NO_SIGNAL);
    hsa_signal_store_screlease(gate, 0);
    UNTIL(destroyed);
}

CASE(an_inactive_queue_runs_nothing_more_and_reports_no_error)
{
    _Atomic int calls = 0;
    hsa_queue_t *queue = new_queue(hsa_queue_create, cpu_agent(), NULL);
    hsa_signal_t gate = new_signal(1), done = new_signal(1);
    barrier(queue, gate, NO_SIGNAL);
    dispatch(queue, kernel(count_call), 1, &calls, done);
    OK(hsa_queue_inactivate(queue));
    OK(hsa_queue_inactivate(queue));
    hsa_signal_store_screlease(gate, 0);
    FAILS(INVALID_QUEUE, aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL));
    OK(hsa_queue_destroy(queue));
    EQUAL(calls, 0);
}

CASE(priority_mask_and_information_pass_through_interception)
{
    __typeof__(hsa_queue_create) *creators[] = {hsa_queue_create, hsa_amd_queue_intercept_create};
    for (size_t i = 0; i < COUNT(creators); i++) {
        hsa_queue_t *queue = new_queue(creators[i], cpu_agent(), NULL);
        uint32_t all[64], mask[64] = {1}, units = 0;
        OK(hsa_amd_queue_cu_get_mask(queue, 2048, all));
        for (int word = 0; word < 64; word++)
            units += __builtin_popcount(all[word]);
        EQUAL(units, QUERY(uint32_t, hsa_agent_get_info, cpu_agent(), HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT));
        OK(hsa_amd_queue_cu_set_mask(queue, 32, mask));
        OK(hsa_amd_queue_cu_get_mask(queue, 64, mask));
        CHECK(mask[0] == 1 && mask[1] == 0);
        OK(hsa_amd_queue_set_priority(queue, HSA_AMD_QUEUE_PRIORITY_HIGH));
        drain(queue);
        OK(hsa_amd_queue_cu_set_mask(queue, 0, NULL));
        OK(hsa_amd_queue_cu_get_mask(queue, 2048, mask));
        EQUAL(memcmp(mask, all, sizeof all), 0);
        EQUAL(QUERY(hsa_agent_t, hsa_amd_queue_get_info, queue, HSA_AMD_QUEUE_INFO_AGENT).handle, cpu_agent().handle);

        FAILS(INVALID_ARGUMENT, hsa_amd_queue_set_priority(queue, 3));
        FAILS(INVALID_ARGUMENT, hsa_amd_queue_cu_set_mask(queue, 31, mask));
        FAILS(INVALID_ARGUMENT, hsa_amd_queue_cu_set_mask(queue, 32, NULL));
        FAILS(INVALID_ARGUMENT, hsa_amd_queue_cu_get_mask(queue, 0, mask));
        FAILS(INVALID_ARGUMENT, hsa_amd_queue_cu_get_mask(queue, 33, mask));
        FAILS(INVALID_ARGUMENT, hsa_amd_queue_get_info(queue, 99, mask));
        FAILS(INVALID_ARGUMENT, hsa_amd_queue_get_info(queue, HSA_AMD_QUEUE_INFO_AGENT, NULL));
    }
}

static void wait_in_vain(void *signal)
{
    hsa_signal_t failed = *(hsa_signal_t *)signal;
    hsa_signal_add_screlease(failed, 1);
    CHECK(hsa_signal_wait_scacquire(failed, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED));
}

CASE(shut_down_ends_a_callback_s_wait_for_work_that_failed)
{
    static hsa_signal_t done;
    static fault_t fault;
    dispatch(new_queue(hsa_queue_create, cpu_agent(), &fault), 0xBAD, 1, NULL, done = new_signal(1));
    FAILS(INVALID_CODE_OBJECT, aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL));
    OK(hsa_amd_async_function(wait_in_vain, &done));
    UNTIL(hsa_signal_load_scacquire(done) == 2);
    usleep(10000);
}

enum { STREAMED = 200000 };

static void *consume(void *soft_queue)
{
    hsa_queue_t *queue = soft_queue;
    for (hsa_signal_value_t next = 0; next < STREAMED;) {
        hsa_signal_value_t last = hsa_signal_wait_scacquire(queue->doorbell_signal, HSA_SIGNAL_CONDITION_GTE, next,
                                                            UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
        CHECK(last >= next);
        for (; next <= last; next++)
            EQUAL(((hsa_barrier_and_packet_t *)queue->base_address)[next % queue->size].dep_signal[0].handle, next);
        hsa_queue_store_read_index_screlease(queue, next);
    }
    return NULL;
}

CASE(a_blocked_consumer_sees_every_packet_of_a_stream)
{
    hsa_queue_t *queue = new_soft_queue(4096, new_signal(-1));
    pthread_t consumer = spawn(consume, queue);
    for (uint64_t id = 0; id < STREAMED; id++)
        barrier(queue, (hsa_signal_t){id}, NO_SIGNAL);
    pthread_join(consumer, NULL);
}

enum { URGENT_AT = 20000, LONGEST_CLAIM = 16 };
static hsa_queue_t *urgent;
static hsa_kernel_dispatch_packet_t urgent_packet;
static uint32_t newest_workgroup, overtaken_at;

static void note_place(aqlite_workgroup_t *group UNUSED, void *data UNUSED) { overtaken_at = newest_workgroup; }

static void submit_midway(aqlite_workgroup_t *group, void *data UNUSED)
{
    if ((newest_workgroup = group->id[0]) == URGENT_AT)
        submit(urgent, &urgent_packet);
}

BARE_CASE(however_quick_its_workgroups_a_dispatch_soon_gives_way_to_a_higher_priority)
{
    INIT(.workers = 1);
    hsa_queue_t *usual = new_queue(hsa_queue_create, cpu_agent(), NULL);
    urgent = new_queue(hsa_queue_create, cpu_agent(), NULL);
    OK(hsa_amd_queue_set_priority(urgent, HSA_AMD_QUEUE_PRIORITY_HIGH));
    urgent_packet = dispatch_packet(kernel(note_place), 1, NULL, NO_SIGNAL);
    uint64_t long_grid = kernel(submit_midway);
    /* The worker passes over a queue that the monitor has in hand just then, so a round may be late. */
    int late = 0;
    for (int round = 0; round < 10; round++) {
        dispatch(usual, long_grid, 64 * 2 * URGENT_AT, NULL, NO_SIGNAL);
        drain(usual);
        drain(urgent);
        late += overtaken_at >= URGENT_AT + LONGEST_CLAIM;
    }
    CHECK(late <= 2);
    OK(hsa_shut_down());
}
