/* GPUs through the C API, on the driver model with a gfx90a and a gfx1100. */
#include "client.h"

#include "../driver-model/driver_model.h"
#include <sys/mman.h>
#pragma weak driver_model_count
#pragma weak driver_model_memory_fault
#pragma weak driver_model_read

#define BYTES (3 << 20)

static hsa_agent_t gpu(int number) { return (hsa_agent_t){agents().handles[1 + number]}; }

static uint8_t *vram(int number, size_t size)
{
    void *memory;
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(number)), size, 0, &memory));
    return memory;
}

static uint8_t *patterned(uint8_t *memory, size_t size)
{
    for (size_t i = 0; i < size; i++)
        memory[i] = i % 251;
    return memory;
}

static void copy(void *to, const void *from, size_t size, hsa_signal_t *after, hsa_signal_t done)
{
    OK(hsa_amd_memory_async_copy(to, gpu(0), from, gpu(0), size, after != NULL, after, done));
}

CASE(gpus_are_agents_with_their_target_and_size)
{
    const char *targets[] = {"amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", "amdgcn-amd-amdhsa--gfx1100"};
    for (int i = 0; i < 2; i++) {
        char name[64] = {0};
        EQUAL(QUERY(uint32_t, hsa_agent_get_info, gpu(i), HSA_AGENT_INFO_DEVICE), HSA_DEVICE_TYPE_GPU);
        OK(hsa_isa_get_info_alt(QUERY(hsa_isa_t, hsa_agent_get_info, gpu(i), HSA_AGENT_INFO_ISA),
                                HSA_ISA_INFO_NAME, name));
        EQUAL(strcmp(name, targets[i]), 0);
        EQUAL(QUERY(uint32_t, hsa_agent_get_info, gpu(i), HSA_AGENT_INFO_WAVEFRONT_SIZE), i ? 32 : 64);
    }
    EQUAL(QUERY(uint32_t, hsa_agent_get_info, gpu(1), HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT), 96);
    EQUAL(driver_model_count("queues"), 0);
}

CASE(a_gpu_s_regions_tell_vram_from_host_memory)
{
    list_t regions = {0};
    OK(hsa_agent_iterate_regions(gpu(1), collect_region, &regions));
    /* VRAM, group memory, and the host's three. */
    EQUAL(regions.count, 5);
    for (size_t i = 0; i < regions.count; i++) {
        hsa_region_t region = {regions.handles[i]};
        uint32_t flags = QUERY(uint32_t, hsa_region_get_info, region, HSA_REGION_INFO_GLOBAL_FLAGS);
        EQUAL(QUERY(bool, hsa_region_get_info, region, (int)HSA_AMD_REGION_INFO_HOST_ACCESSIBLE), i >= 2);
        EQUAL(!!(flags & HSA_REGION_GLOBAL_FLAG_FINE_GRAINED), i == 2 || i == 3);
    }
}

CASE(a_gpu_s_link_and_kind_are_the_driver_s)
{
    hsa_amd_memory_pool_link_info_t link;
    uint64_t properties;
    OK(hsa_amd_agent_memory_pool_get_info(gpu(0), first_pool(host_agent()),
                                          HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO, &link));
    CHECK(link.min_bandwidth == 312 && link.max_bandwidth == 32000 && link.coherent_support);
    OK(hsa_agent_get_info(gpu(0), (int)HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES, &properties));
    EQUAL(properties >> HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU, !!strstr(getenv("DRIVER_MODEL_OPTIONS"), "apu"));
}

CASE(plain_and_intercept_queues_run_packets)
{
    drain(new_queue(hsa_queue_create, gpu(0), NULL));
    hsa_queue_t *queue = new_queue(hsa_amd_queue_intercept_create, gpu(1), NULL);
    drain(queue);
    OK(hsa_queue_destroy(queue));
    EQUAL(driver_model_count("packets"), 2);
    /* One of the runtime's threads may be the last to let the queue go. */
    for (int naps = 0; driver_model_count("queues") != 1; naps++)
        CHECK(naps < 60000 && !usleep(1000));
}

CASE(read_only_pageable_memory_goes_round_both_gpus)
{
    uint8_t *from = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint8_t *first = vram(0, BYTES), *second = vram(1, BYTES), *to = calloc(1, BYTES);
    EQUAL(mprotect(patterned(from, BYTES), BYTES, PROT_READ), 0);
    OK(hsa_memory_copy(first, from, BYTES));
    OK(hsa_memory_copy(second, first, BYTES));
    OK(hsa_amd_memory_fill(second + 4, 0, 1));
    OK(hsa_memory_copy(to, second, BYTES));
    EQUAL(memcmp(to, "\0\1\2\3\0\0\0\0", 8), 0);
    EQUAL(memcmp(to + 8, from + 8, BYTES - 8), 0);
}

CASE(a_copy_may_depend_on_a_later_one_and_both_may_share_a_signal)
{
    uint8_t *from = patterned(allocate(100), 100), *first = vram(0, 100), *second = vram(0, 100), seen[100];
    hsa_signal_t uploaded = new_signal(1), done = new_signal(2);
    copy(second, first, 50, &uploaded, done);
    copy(second + 50, first + 50, 50, &uploaded, done);
    copy(first, from, 100, NULL, uploaded);
    await(done, 0);
    CHECK(driver_model_read(0, (uintptr_t)second, seen, 100));
    EQUAL(memcmp(seen, from, 100), 0);
}

CASE(locked_memory_takes_a_timed_rectangle)
{
    uint8_t host[4][16] = {0}, *device = vram(0, 64), *locked;
    OK(hsa_memory_copy(device, patterned(allocate(64), 64), 64));
    OK(hsa_amd_memory_lock(host, sizeof host, NULL, 0, (void **)&locked));
    OK(hsa_amd_profiling_async_copy_enable(true));
    hsa_signal_t done = new_signal(1);
    uint64_t before = timestamp();
    OK(hsa_amd_memory_async_copy_rect(&(hsa_pitched_ptr_t){locked, 16, 64}, &(hsa_dim3_t){1, 1, 0},
                                      &(hsa_pitched_ptr_t){device, 8, 64}, &(hsa_dim3_t){4, 0, 0},
                                      &(hsa_dim3_t){2, 3, 1}, gpu(0), hsaDeviceToHost, 0, NULL, done));
    await(done, 0);
    EQUAL(memcmp(host[3], (uint8_t[]){0, 20, 21, 0}, 4), 0);
    hsa_amd_profiling_async_copy_time_t time;
    OK(hsa_amd_profiling_get_async_copy_time(done, &time));
    CHECK(before < time.start + 10000000 && time.start <= time.end && time.end < timestamp() + 10000000);
    OK(hsa_amd_memory_unlock(host));
}

static void note_activity(UNUSED aqlite_stream_t stream, aqlite_stream_activity_t activity,
                          UNUSED uint64_t bytes, UNUSED aqlite_event_t event, void *last)
{
    *(aqlite_stream_activity_t *)last = activity;
}

CASE(a_tool_is_told_the_direction_of_each_copy)
{
    static aqlite_stream_activity_t last;
    uint8_t *places[] = {patterned(allocate(64), 64), vram(0, 64), vram(0, 64), vram(1, 64), allocate(64)};
    aqlite_stream_activity_t directions[] = {
        AQLITE_STREAM_COPY_HOST_TO_DEVICE, AQLITE_STREAM_COPY_DEVICE_TO_DEVICE,
        AQLITE_STREAM_COPY_PEER, AQLITE_STREAM_COPY_DEVICE_TO_HOST};
    aqlite_stream_t stream;
    OK(aqlite_stream_create(gpu(0), NULL, &stream));
    OK(aqlite_stream_observe(note_activity, &last));
    for (int i = 0; i < 4; i++) {
        OK(aqlite_stream_copy(stream, places[i + 1], places[i], 64, NULL, NULL));
        EQUAL(last, directions[i]);
    }
    OK(aqlite_stream_finish(stream, UINT64_MAX));
    EQUAL(memcmp(places[4], places[0], 64), 0);
    OK(aqlite_stream_observe(NULL, NULL));
}

CASE(the_cooperative_queue_lasts_until_each_user_has_destroyed_it)
{
    hsa_queue_t *queues[2];
    for (int i = 0; i < 2; i++)
        OK(hsa_queue_create(gpu(0), 64, HSA_QUEUE_TYPE_COOPERATIVE, NULL, NULL, 0, 0, &queues[i]));
    CHECK(queues[0] == queues[1]);
    for (int i = 0; i < 2; i++) {
        drain(queues[i]);
        OK(hsa_queue_destroy(queues[i]));
    }
    FAILS(INVALID_QUEUE, hsa_queue_destroy(queues[0]));
}

CASE(svm_attributes_and_prefetch)
{
    uint8_t *memory = patterned(malloc(BYTES), BYTES), byte;
    hsa_amd_svm_attribute_pair_t set[] = {
        {HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpu(1).handle},
        {HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED},
        {HSA_AMD_SVM_ATTRIB_READ_ONLY, 1},
        {HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS, gpu(1).handle}};
    FAILS(INCOMPATIBLE_ARGUMENTS, hsa_amd_svm_attributes_set(memory, BYTES, set, 4));
    FAILS(INVALID_ARGUMENT, hsa_amd_svm_attributes_set(NULL, BYTES, set, 3));
    OK(hsa_amd_svm_attributes_set(memory, BYTES, set, 3));
    CHECK(driver_model_read(1, (uintptr_t)memory + 7, &byte, 1) && byte == 7);

    hsa_signal_t gate = new_signal(1), done = new_signal(1);
    OK(hsa_amd_svm_prefetch_async(memory, BYTES, gpu(1), 1, &gate, done));
    EQUAL(hsa_signal_load_relaxed(done), 1);
    hsa_signal_store_screlease(gate, 0);
    await(done, 0);

    hsa_amd_svm_attribute_pair_t get[] = {
        {HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION, 0}, {HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, 9},
        {HSA_AMD_SVM_ATTRIB_READ_ONLY, 0}, {HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, gpu(0).handle},
        {HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, gpu(1).handle}};
    OK(hsa_amd_svm_attributes_get(memory, BYTES, get, COUNT(get)));
    EQUAL(get[0].value, gpu(1).handle);
    EQUAL(get[1].value, HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED);
    EQUAL(get[2].value, 1);
    EQUAL(get[3].attribute, HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS);
    EQUAL(get[4].attribute, HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE);
}

static hsa_status_t note_event(const hsa_amd_event_t *event, void *data)
{
    if (event->event_type == HSA_AMD_SYSTEM_SHUTDOWN_EVENT) {
        ++*(_Atomic uint64_t *)data;
        return HSA_STATUS_SUCCESS;
    }
    EQUAL(event->event_type, HSA_AMD_GPU_MEMORY_FAULT_EVENT);
    EQUAL(event->memory_fault.agent.handle, gpu(1).handle);
    *(_Atomic uint64_t *)data = event->memory_fault.virtual_address;
    return HSA_STATUS_SUCCESS;
}

CASE(a_memory_fault_reaches_the_waiter_the_queue_and_the_system_handler)
{
    static _Atomic uint64_t address;
    static fault_t fault;
    OK(hsa_amd_register_system_event_handler(note_event, (void *)&address));
    hsa_signal_t done = new_signal(1);
    barrier(new_queue(hsa_queue_create, gpu(1), &fault), new_signal(1), done);
    driver_model_memory_fault(1, 0xabc000);
    FAILS(MEMORY_FAULT, aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL));
    UNTIL(fault.calls == 1 && address == 0xabc000);
    FAILS(MEMORY_FAULT, fault.status);
}

BARE_CASE(the_last_shut_down_is_a_system_event)
{
    _Atomic uint64_t events = 0;
    OK(hsa_init());
    OK(hsa_init());
    OK(hsa_amd_register_system_event_handler(note_event, (void *)&events));
    OK(hsa_shut_down());
    EQUAL(events, 0);
    OK(hsa_shut_down());
    EQUAL(events, 1);
}

BARE_CASE(shutting_down_frees_all_and_the_gpus_come_back)
{
    uint64_t kept = 0;
    for (int round = 0; round < 3; round++) {
        OK(hsa_init());
        drain(new_queue(hsa_queue_create, gpu(0), NULL));
        uint8_t *memory = vram(1, BYTES);
        OK(hsa_memory_copy(memory, allocate(BYTES), BYTES));
        hsa_amd_agents_allow_access(1, (hsa_agent_t[]){gpu(0)}, NULL, memory);
        OK(hsa_shut_down());
        EQUAL(driver_model_count("queues") + driver_model_count("events"), 0);
        EQUAL(driver_model_count("vram_bytes"), 0);
        CHECK(round == 0 || driver_model_count("buffers") == kept);
        kept = driver_model_count("buffers");
    }
}

BARE_CASE(the_table_of_buffers_has_the_configured_size)
{
    void *memory, *first;
    int made = 1;
    INIT(.max_gpu_buffers = 16);
    first = vram(0, 4 << 20);
    while (made <= 16 && !hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 4 << 20, 0, &memory))
        made++;
    EQUAL(made, 16);
    OK(hsa_amd_memory_pool_free(first));
    vram(0, 4 << 20);
    OK(hsa_shut_down());
}

BARE_CASE(a_mask_that_the_environment_narrows_is_reported)
{
    setenv("HSA_CU_MASK", "0:0-7", 1);
    OK(hsa_init());
    hsa_queue_t *queue = new_queue(hsa_queue_create, gpu(0), NULL);
    OK(hsa_amd_queue_cu_set_mask(queue, 32, (uint32_t[]){0xF0}));
    EQUAL(hsa_amd_queue_cu_set_mask(queue, 32, (uint32_t[]){0xFF0}), HSA_STATUS_CU_MASK_REDUCED);
    OK(hsa_shut_down());
    unsetenv("HSA_CU_MASK");
}
