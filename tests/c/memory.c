/* Regions, pools, pointers and copies. */
#include "client.h"

#define POOL(type, pool, attribute) \
    QUERY(type, hsa_amd_memory_pool_get_info, pool, HSA_AMD_MEMORY_POOL_INFO_##attribute)

static hsa_amd_pointer_info_t about(const void *pointer)
{
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    OK(hsa_amd_pointer_info(pointer, &info, NULL, NULL, NULL));
    return info;
}

CASE(every_global_pool_allocates_what_it_says)
{
    uint32_t host_flags = 0;
    for (size_t each = 0; each < agents().count; each++) {
        hsa_agent_t agent = {agents().handles[each]};
        list_t pools = {0};
        OK(hsa_amd_agent_iterate_memory_pools(agent, collect_amd_memory_pool, &pools));
        for (size_t i = 0; i < pools.count; i++) {
            hsa_amd_memory_pool_t pool = {pools.handles[i]};
            char *bytes;
            if (!POOL(bool, pool, RUNTIME_ALLOC_ALLOWED)) {
                EQUAL(POOL(uint32_t, pool, SEGMENT), HSA_AMD_SEGMENT_GROUP);
                FAILS(INVALID_ALLOCATION, hsa_amd_memory_pool_allocate(pool, 8, 0, (void **)&bytes));
                continue;
            }
            host_flags |= each == 0 ? POOL(uint32_t, pool, GLOBAL_FLAGS) : 0;
            OK(hsa_amd_memory_pool_allocate(pool, 5000, 0, (void **)&bytes));
            EQUAL((uintptr_t)bytes % POOL(size_t, pool, RUNTIME_ALLOC_ALIGNMENT), 0);
            memset(bytes, 1, 5000);
            hsa_amd_pointer_info_t info = about(bytes + 4999);
            EQUAL(info.type, HSA_EXT_POINTER_TYPE_HSA);
            EQUAL(info.agentBaseAddress, bytes);
            EQUAL(info.hostBaseAddress, bytes);
            EQUAL(info.sizeInBytes, 5000);
            EQUAL(info.agentOwner.handle, agent.handle);
            EQUAL(info.global_flags, POOL(uint32_t, pool, GLOBAL_FLAGS));
            OK(hsa_amd_memory_pool_free(bytes));
            EQUAL(about(bytes).type, HSA_EXT_POINTER_TYPE_UNKNOWN);
            size_t too_much = POOL(size_t, pool, ALLOC_MAX_SIZE) + 1;
            FAILS(INVALID_ALLOCATION, hsa_amd_memory_pool_allocate(pool, too_much, 0, (void **)&bytes));
        }
    }
    EQUAL(host_flags, 15);
}

CASE(allocation_checks_its_arguments)
{
    hsa_region_t region = first_region(host_agent());
    hsa_amd_memory_pool_t pool = first_pool(host_agent()), made_up = MADE_UP(hsa_amd_memory_pool_t);
    void *memory;
    bool result;
    FAILS(INVALID_ARGUMENT, hsa_memory_allocate(region, 0, &memory));
    FAILS(INVALID_ARGUMENT, hsa_memory_allocate(region, 1, NULL));
    FAILS(INVALID_ALLOCATION, hsa_memory_allocate(region, SIZE_MAX, &memory));
    FAILS(INVALID_REGION, hsa_memory_allocate(MADE_UP(hsa_region_t), 1, &memory));
    FAILS(INVALID_REGION, hsa_region_get_info(MADE_UP(hsa_region_t), HSA_REGION_INFO_SIZE, &memory));
    FAILS(INVALID_ARGUMENT, hsa_region_get_info(region, 3, &memory));
    FAILS(INVALID_MEMORY_POOL, hsa_amd_memory_pool_allocate(made_up, 1, 0, &memory));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_pool_allocate(pool, 1, 1 << 20, &memory));
    FAILS(INVALID_ARGUMENT, hsa_agent_iterate_regions(host_agent(), NULL, NULL));
    FAILS(INVALID_AGENT, hsa_agent_iterate_regions(MADE_UP(hsa_agent_t), collect_region, NULL));

    OK(hsa_memory_allocate(region, 100, &memory));
    OK(hsa_memory_assign_agent(memory, cpu_agent(), HSA_ACCESS_PERMISSION_RW));
    FAILS(INVALID_ARGUMENT, hsa_memory_assign_agent(memory, cpu_agent(), 4));
    FAILS(INVALID_ARGUMENT, hsa_memory_assign_agent(NULL, cpu_agent(), HSA_ACCESS_PERMISSION_RW));
    FAILS(INVALID_AGENT, hsa_memory_assign_agent(memory, MADE_UP(hsa_agent_t), HSA_ACCESS_PERMISSION_RW));
    OK(hsa_memory_register(&result, 1));
    OK(hsa_memory_deregister(&result, 1));
    FAILS(INVALID_ARGUMENT, hsa_memory_register(&result, 0));
    OK(hsa_amd_memory_pool_can_migrate(pool, pool, &result));
    FAILS(INVALID_MEMORY_POOL, hsa_amd_memory_pool_can_migrate(pool, made_up, &result));
    FAILS(INVALID_MEMORY_POOL, hsa_amd_memory_migrate(memory, made_up, 0));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_migrate(memory, pool, 1));
    FAILS(INVALID_ALLOCATION, hsa_memory_free((char *)memory + 1));
    OK(hsa_memory_free(memory));
    FAILS(INVALID_ALLOCATION, hsa_memory_free(memory));
    OK(hsa_memory_free(NULL));
}

CASE(pointer_info_keeps_user_data_and_respects_a_short_structure)
{
    char *bytes = allocate(64);
    hsa_agent_t *accessible, agent = cpu_agent();
    uint32_t count;
    OK(hsa_amd_pointer_info_set_userdata(bytes, &count));
    EQUAL(about(bytes + 3).userData, &count);
    hsa_amd_pointer_info_t info = {.size = offsetof(hsa_amd_pointer_info_t, userData), .userData = &info};
    OK(hsa_amd_pointer_info(bytes, &info, malloc, &count, &accessible));
    EQUAL(info.sizeInBytes, 64);
    EQUAL(info.userData, &info);
    EQUAL(count, 2);
    EQUAL(accessible[1].handle, agent.handle);
    free(accessible);

    OK(hsa_amd_agents_allow_access(1, &agent, NULL, bytes));
    FAILS(INVALID_ALLOCATION, hsa_amd_agents_allow_access(1, &agent, NULL, &count));
    FAILS(INVALID_ARGUMENT, hsa_amd_agents_allow_access(1, &agent, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_agents_allow_access(0, &agent, NULL, bytes));
    FAILS(INVALID_ARGUMENT, hsa_amd_agents_allow_access(1, NULL, NULL, bytes));
    FAILS(INVALID_ARGUMENT, hsa_amd_agents_allow_access(1, &agent, &count, bytes));
    FAILS(INVALID_AGENT, hsa_amd_agents_allow_access(1, &MADE_UP(hsa_agent_t), NULL, bytes));
    FAILS(INVALID_ARGUMENT, hsa_amd_pointer_info(NULL, &info, NULL, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_pointer_info(bytes, NULL, NULL, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_pointer_info_set_userdata(&count, NULL));
}

CASE(locks_nest_and_overlap)
{
    static uint32_t words[4096];
    hsa_agent_t agent = cpu_agent();
    void *seen;
    FAILS(INVALID_ALLOCATION, hsa_amd_memory_fill(words, 9, 4));
    OK(hsa_amd_memory_lock(words, sizeof words, NULL, 0, &seen));
    EQUAL(seen, words);
    OK(hsa_amd_memory_lock_to_pool(words + 8, 16, &agent, 1, first_pool(host_agent()), 0, &seen));
    EQUAL(about(words + 100).type, HSA_EXT_POINTER_TYPE_LOCKED);
    OK(hsa_amd_memory_fill(words, 9, 4096));
    EQUAL(words[4095], 9);
    OK(hsa_amd_memory_unlock(words));
    EQUAL(about(words + 100).type, HSA_EXT_POINTER_TYPE_UNKNOWN);
    EQUAL(about(words + 9).hostBaseAddress, words + 8);
    OK(hsa_amd_memory_unlock(words + 8));
    EQUAL(about(words + 9).type, HSA_EXT_POINTER_TYPE_UNKNOWN);

    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock(NULL, 4, NULL, 0, &seen));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock(words, 0, NULL, 0, &seen));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock(words, SIZE_MAX, NULL, 0, &seen));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock(words, 4, NULL, 0, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock(words, 4, &agent, 0, &seen));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock(words, 4, &agent, -1, &seen));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock(words, 4, NULL, 1, &seen));
    FAILS(INVALID_AGENT, hsa_amd_memory_lock(words, 4, &MADE_UP(hsa_agent_t), 1, &seen));
    FAILS(INVALID_MEMORY_POOL, hsa_amd_memory_lock_to_pool(words, 4, NULL, 0, MADE_UP(hsa_amd_memory_pool_t), 0, &seen));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_lock_to_pool(words, 4, NULL, 0, first_pool(host_agent()), 16, &seen));
}

CASE(fill_and_copy_stay_in_bounds)
{
    uint32_t *words = allocate(4096), copy[1024];
    OK(hsa_amd_memory_fill(words, 0, 1024));
    OK(hsa_amd_memory_fill(words + 1, 0xA1B2C3D4, 1022));
    OK(hsa_memory_copy(copy, words, sizeof copy));
    for (int i = 0; i < 1024; i++)
        EQUAL(copy[i], i == 0 || i == 1023 ? 0 : 0xA1B2C3D4);
    FAILS(INVALID_ALLOCATION, hsa_amd_memory_fill(words + 1, 0, 1024));
    FAILS(INVALID_ALLOCATION, hsa_amd_memory_fill(words, 0, SIZE_MAX / 4 + 2));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_fill((char *)words + 2, 0, 1));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_fill(NULL, 0, 1));
    FAILS(INVALID_ARGUMENT, hsa_memory_copy(NULL, words, 4));
    FAILS(INVALID_ARGUMENT, hsa_memory_copy(copy, NULL, 4));
}

static void note_release(void *pointer, void *seen)
{
    *(char *)pointer = 1;
    *(void **)seen = pointer;
}

CASE(deallocation_callbacks_run_once_before_the_memory_goes)
{
    char *bytes = allocate(100), *other = allocate(100);
    void *seen[4] = {0};
    for (int i = 0; i < 3; i++)
        OK(hsa_amd_register_deallocation_callback(bytes + i, note_release, &seen[i]));
    OK(hsa_amd_register_deallocation_callback(other, note_release, &seen[3]));
    OK(hsa_amd_deregister_deallocation_callback(bytes + 1, note_release));
    FAILS(INVALID_ARGUMENT, hsa_amd_deregister_deallocation_callback(bytes + 1, note_release));
    OK(hsa_amd_memory_pool_free(bytes));
    CHECK(seen[0] == bytes && !seen[1] && seen[2] == bytes + 2 && !seen[3]);
    FAILS(INVALID_ALLOCATION, hsa_amd_register_deallocation_callback(seen, note_release, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_register_deallocation_callback(NULL, note_release, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_register_deallocation_callback(other, NULL, NULL));
}

CASE(an_async_copy_waits_for_every_dependency_and_holds_up_no_other)
{
    enum { SIZE = 3 << 20 | 5 };
    char *from = allocate(SIZE), *to = allocate(SIZE), *other = allocate(1);
    hsa_agent_t host = host_agent();
    hsa_signal_t dependencies[23], done = new_signal(1), other_done = new_signal(1);
    for (int i = 0; i < SIZE; i++)
        from[i] = i % 251 + 1, to[i] = 0;
    for (size_t i = 0; i < COUNT(dependencies); i++)
        dependencies[i] = new_signal(1);
    OK(hsa_amd_profiling_async_copy_enable(true));
    OK(hsa_amd_memory_async_copy(to, host, from, cpu_agent(), SIZE, COUNT(dependencies), dependencies, done));
    for (size_t i = 0; i < COUNT(dependencies); i++)
        if (i != 17)
            hsa_signal_store_screlease(dependencies[i], 0);
    OK(hsa_amd_memory_async_copy(other, (hsa_agent_t){0}, from, (hsa_agent_t){0}, 1, 0, NULL, other_done));
    await(other_done, 0);
    EQUAL(*other, 1);
    EQUAL(hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, 10000000, HSA_WAIT_STATE_BLOCKED), 1);
    EQUAL(*to, 0);

    uint64_t opened = timestamp();
    hsa_signal_store_screlease(dependencies[17], 0);
    await(done, 0);
    EQUAL(memcmp(to, from, SIZE), 0);
    hsa_amd_profiling_async_copy_time_t time;
    OK(hsa_amd_profiling_get_async_copy_time(done, &time));
    CHECK(opened <= time.start && time.start < time.end && time.end <= timestamp());

    FAILS(INVALID_ARGUMENT, hsa_amd_profiling_get_async_copy_time(done, NULL));
    FAILS(INVALID_SIGNAL, hsa_amd_profiling_get_async_copy_time(stale_signal(), &time));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy(NULL, host, from, host, 1, 0, NULL, done));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy(to, host, NULL, host, 1, 0, NULL, done));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy(to, host, from, host, 1, 0, NULL, NO_SIGNAL));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy(to, host, from, host, 1, 1, NULL, done));
    FAILS(INVALID_SIGNAL, hsa_amd_memory_async_copy(to, host, from, host, 1, 0, NULL, stale_signal()));
    FAILS(INVALID_SIGNAL, hsa_amd_memory_async_copy(to, host, from, host, 1, 1, &MADE_UP(hsa_signal_t), done));
    FAILS(INVALID_AGENT, hsa_amd_memory_async_copy(to, MADE_UP(hsa_agent_t), from, host, 1, 0, NULL, done));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy_on_engine(to, host, from, host, 1, 0, NULL, done, 3, false));
}

CASE(a_long_chain_of_copies_runs_in_order_even_when_submitted_backwards)
{
    enum { LINKS = 3000 };
    static hsa_signal_t signals[LINKS + 1];
    static uint32_t values[LINKS + 1] = {42};
    hsa_agent_t host = host_agent();
    for (int i = 0; i <= LINKS; i++)
        signals[i] = new_signal(1);
    for (int i = LINKS; i > 0; i--)
        OK(hsa_amd_memory_async_copy(&values[i], host, &values[i - 1], host, 4, 1, &signals[i - 1], signals[i]));
    hsa_signal_store_screlease(signals[0], 0);
    await(signals[LINKS], 0);
    EQUAL(values[LINKS], 42);
}

CASE(an_empty_copy_still_completes)
{
    char byte;
    hsa_signal_t done = new_signal(1);
    OK(hsa_amd_memory_async_copy(&byte, host_agent(), &byte, host_agent(), 0, 0, NULL, done));
    await(done, 0);
}

CASE(a_rectangular_copy_moves_only_its_box)
{
    static uint8_t from[4][6][16], to[3][5][8];
    for (size_t i = 0; i < sizeof from; i++)
        ((uint8_t *)from)[i] = i % 255 + 1;
    hsa_pitched_ptr_t source = {from, 16, sizeof from[0]}, target = {to, 8, sizeof to[0]};
    hsa_dim3_t source_at = {5, 2, 1}, target_at = {1, 1, 1}, box = {7, 3, 2}, too_wide = {8, 3, 2};
    hsa_signal_t done = new_signal(1);
    OK(hsa_amd_memory_async_copy_rect(&target, &target_at, &source, &source_at, &box, cpu_agent(),
                                      hsaHostToDevice, 0, NULL, done));
    await(done, 0);
    for (int z = 0; z < 3; z++)
        for (int y = 0; y < 5; y++)
            for (int x = 0; x < 8; x++)
                EQUAL(to[z][y][x], x >= 1 && y >= 1 && y < 4 && z >= 1 ? from[z][y + 1][x + 4] : 0);
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy_rect(&target, &target_at, &source, &source_at, &too_wide,
                                                           cpu_agent(), hsaHostToDevice, 0, NULL, done));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy_rect(NULL, &target_at, &source, &source_at, &box,
                                                           cpu_agent(), hsaHostToDevice, 0, NULL, done));
}

static _Atomic int own_queues, own_packets;

static void count_packets(const void *packets, uint64_t count, uint64_t index UNUSED, void *data UNUSED,
                          hsa_amd_queue_intercept_packet_writer write)
{
    own_packets += count;
    write(packets, count);
}

static void watch_queue(const hsa_queue_t *queue, hsa_agent_t agent, void *data UNUSED)
{
    EQUAL(agent.handle, cpu_agent().handle);
    OK(hsa_amd_queue_intercept_register((hsa_queue_t *)queue, count_packets, NULL));
    own_queues++;
}

CASE(a_tool_learns_of_the_queue_for_large_copies_and_can_intercept_it)
{
    enum { SIZE = 1 << 20 };
    char *memory = allocate(2 * SIZE);
    hsa_signal_t done = new_signal(2);
    FAILS(INVALID_ARGUMENT, hsa_amd_runtime_queue_create_register(NULL, NULL));
    OK(hsa_amd_runtime_queue_create_register(watch_queue, NULL));
    new_queue(hsa_queue_create, cpu_agent(), NULL);
    for (int i = 1; i >= 0; i--) {
        OK(hsa_amd_memory_async_copy(memory, host_agent(), memory + SIZE, host_agent(), SIZE, 0, NULL, done));
        await(done, i);
    }
    CHECK(own_queues == 1 && own_packets == 2);
}

CASE(a_copy_after_failed_work_does_not_run_and_turns_its_signal_negative)
{
    char from = 1, to = 0;
    fault_t *fault = calloc(1, sizeof *fault);
    hsa_signal_t work = new_signal(1), done = new_signal(1);
    OK(hsa_amd_memory_async_copy(&to, host_agent(), &from, host_agent(), 1, 1, &work, done));
    dispatch(new_queue(hsa_queue_create, cpu_agent(), fault), 0xBAD, 1, NULL, work);
    await(done, -1);
    EQUAL(to, 0);
}

CASE(a_copy_that_runs_past_its_allocation_is_refused)
{
    char *small = allocate(100), *large = allocate(10000);
    OK(hsa_memory_copy(small, large, 4096));
    FAILS(INVALID_ARGUMENT, hsa_memory_copy(small + 1, large, 4096));
    FAILS(INVALID_ARGUMENT, hsa_amd_memory_async_copy(large, host_agent(), small, host_agent(), 5000, 0, NULL, new_signal(1)));
}

BARE_CASE(a_refused_copy_never_runs_and_leaves_its_signal_alone)
{
    INIT(.max_copies = 2, .max_handlers = 3);
    char from = 1, to[3] = {0};
    hsa_agent_t host = host_agent();
    hsa_signal_t gate = new_signal(1), gates[] = {gate, gate, gate}, done = new_signal(2), untouched = new_signal(1);
    OK(hsa_amd_memory_async_copy(&to[0], host, &from, host, 1, 1, gates, done));
    FAILS(OUT_OF_RESOURCES, hsa_amd_memory_async_copy(&to[1], host, &from, host, 1, 3, gates, untouched));
    OK(hsa_amd_memory_async_copy(&to[0], host, &from, host, 1, 1, gates, done));
    FAILS(OUT_OF_RESOURCES, hsa_amd_memory_async_copy(&to[2], host, &from, host, 1, 0, NULL, untouched));
    hsa_signal_store_screlease(gate, 0);
    await(done, 0);
    UNTIL(hsa_amd_memory_async_copy(&to[0], host, &from, host, 1, 0, NULL, done) == HSA_STATUS_SUCCESS);
    EQUAL(hsa_signal_load_scacquire(untouched), 1);
    OK(hsa_shut_down());
    CHECK(to[0] && !to[1] && !to[2]);
}
