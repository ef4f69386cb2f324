/* The calls that ROCr gained after 6.3. */
#include "client.h"

static hsa_signal_condition_t below[] = {HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_LT};
static hsa_signal_value_t limits[] = {1, 1, 6, 1};

static void do_nothing(aqlite_workgroup_t *group UNUSED, void *data UNUSED) {}

CASE(a_wait_for_all_gives_each_value_and_passes_over_null_and_stale_signals)
{
    hsa_signal_t gate = new_signal(1), signals[] = {new_signal(1), NO_SIGNAL, new_signal(5), stale_signal()};
    hsa_signal_value_t seen[] = {9, 9, 9, 9};
    hsa_queue_t *queue = new_queue(hsa_queue_create, cpu_agent(), NULL);
    barrier(queue, gate, signals[0]);
    EQUAL(hsa_amd_signal_wait_all(4, signals, below, limits, 1000000, HSA_WAIT_STATE_BLOCKED, NULL), UINT32_MAX);
    EQUAL(hsa_amd_signal_wait_any(4, signals, below, limits, 0, HSA_WAIT_STATE_BLOCKED, NULL), 2);
    hsa_signal_store_screlease(gate, 0);
    EQUAL(hsa_amd_signal_wait_all(4, signals, below, limits, UINT64_MAX, HSA_WAIT_STATE_BLOCKED, seen), 0);
    EQUAL(memcmp(seen, (hsa_signal_value_t[]){0, 0, 5, 0}, sizeof seen), 0);
    EQUAL(hsa_amd_signal_wait_all(4, signals, below, limits, 0, HSA_WAIT_STATE_ACTIVE, NULL), 0);
    EQUAL(hsa_amd_signal_wait_all(1, signals, &(hsa_signal_condition_t){9}, limits, 0, HSA_WAIT_STATE_ACTIVE, NULL), UINT32_MAX);
    EQUAL(hsa_amd_signal_wait_any(1, &NO_SIGNAL, below, limits, UINT64_MAX, HSA_WAIT_STATE_BLOCKED, NULL), UINT32_MAX);
}

CASE(each_good_descriptor_gets_a_queue_that_works)
{
    uint32_t mask = 1;
    fault_t fault = {0};
    hsa_amd_queue_create_desc_t good = {.version = HSA_AMD_QUEUE_CREATE_DESC_VERSION, .queue_size_bytes = 128 * 64,
                                        .priority = HSA_AMD_QUEUE_PRIORITY_HIGH, .callback = note_fault, .callback_data = &fault,
                                        .queue = (hsa_queue_t *)8},
                                descs[] = {good, good, good, good, good};
    descs[0].engine.compute = (hsa_amd_compute_queue_params_t){.cu_mask = &mask, .cu_mask_count = 32};
    descs[1].engine_type = HSA_AMD_QUEUE_ENGINE_SDMA;
    descs[2].priority = 7;
    descs[3].reserved[19] = 1;
    FAILS(INVALID_QUEUE_CREATION, hsa_amd_queue_create(cpu_agent(), descs, COUNT(descs)));
    CHECK(descs[0].queue && !descs[1].queue && !descs[2].queue && !descs[3].queue && descs[4].queue);
    EQUAL(descs[0].queue->size, 128);
    mask = 0;
    OK(hsa_amd_queue_cu_get_mask(descs[0].queue, 32, &mask));
    EQUAL(mask, 1);
    hsa_signal_t done = new_signal(1);
    dispatch(descs[0].queue, kernel(do_nothing), 1, NULL, done);
    await(done, 0);
    EQUAL(*(uint64_t *)(uintptr_t)QUERY(uint64_t, hsa_amd_queue_get_info, descs[0].queue, HSA_AMD_QUEUE_INFO_WRITE_POINTER), 1);
    EQUAL(QUERY(uint32_t, hsa_amd_queue_get_info, descs[0].queue, HSA_QUEUE_INFO_USE_COUNT), UINT32_MAX);
    submit(descs[4].queue, &(hsa_barrier_and_packet_t){.header = 77});
    UNTIL(fault.calls);
    EQUAL(fault.source, descs[4].queue);
}

static hsa_queue_t *acquire(hsa_amd_queue_priority_t priority)
{
    hsa_queue_t *queue;
    OK(hsa_amd_counted_queue_acquire(cpu_agent(), HSA_QUEUE_TYPE_MULTI, priority, NULL, NULL, 0, &queue));
    return queue;
}

BARE_CASE(counted_queues_are_shared_evenly_within_a_priority_and_end_with_their_last_user)
{
    hsa_queue_t *queues[8];
    for (int life = 0; life < 2; life++) {
        OK(hsa_init());
        for (size_t i = 0; i < COUNT(queues); i++)
            queues[i] = acquire(HSA_AMD_QUEUE_PRIORITY_NORMAL);
        for (size_t i = 0; i < 4; i++) {
            EQUAL(queues[i], queues[i + 4]);
            EQUAL(QUERY(uint32_t, hsa_amd_queue_get_info, queues[i], HSA_QUEUE_INFO_USE_COUNT), 2);
        }
        EQUAL(QUERY(uint32_t, hsa_amd_queue_get_info, acquire(HSA_AMD_QUEUE_PRIORITY_LOW), HSA_QUEUE_INFO_USE_COUNT), 1);
        OK(hsa_amd_counted_queue_release(queues[2]));
        drain(queues[2]);
        OK(hsa_amd_counted_queue_release(queues[2]));
        FAILS(INVALID_QUEUE, aqlite_queue_status(queues[2]));
        FAILS(INVALID_ARGUMENT, hsa_amd_counted_queue_release(queues[2]));
        OK(hsa_queue_destroy(queues[3]));
        drain(queues[3]);
        OK(hsa_queue_destroy(queues[3]));
        FAILS(INVALID_QUEUE, aqlite_queue_status(queues[3]));
        FAILS(INVALID_ARGUMENT, hsa_amd_counted_queue_release(queues[3]));
        OK(hsa_shut_down());
    }
}

CASE(a_batch_lowers_its_signal_once_for_each_operation)
{
    char from[] = "abcdefgh", to[6][9] = {0};
    hsa_agent_t host = host_agent(), hosts[] = {host, host};
    hsa_signal_t gate = new_signal(1), done = new_signal(4);
    hsa_dim3_t origin = {0}, range = {2, 2, 1};
    hsa_amd_memory_copy_rect_entry_t box = {&(hsa_pitched_ptr_t){to[5], 2, 4}, &origin, &(hsa_pitched_ptr_t){from, 4, 8}, &origin, &range};
#define OPERATION(kind, ...) {.version = HSA_AMD_MEMORY_COPY_OP_VERSION, .type = HSA_AMD_MEMORY_COPY_OP_##kind, .completion_signal = done, __VA_ARGS__}
    hsa_amd_memory_copy_op_t operations[] = {
        OPERATION(LINEAR, .src = from, .src_agent = host, .dst = to[0], .dst_agent = host, .size = 1),
        OPERATION(LINEAR, .num_entries = 2, .src_list = (void *[]){from, from + 4}, .src_agent = host,
                  .dst_list = (void *[]){to[1], to[2]}, .dst_agent_list = hosts, .size_list = (size_t[]){2, 3}),
        OPERATION(LINEAR_BROADCAST, .num_entries = 2, .src = from, .src_agent = host, .dst_list = (void *[]){to[3], to[4]},
                  .dst_agent_list = hosts, .size = 8),
        OPERATION(LINEAR_RECT, .num_entries = 1, .rect_list = &box, .src_agent_list = hosts, .dst_agent_list = hosts),
        OPERATION(LINEAR_SWAP, .src = from, .dst = to[0], .size = 1)};
    FAILS(NOT_SUPPORTED, hsa_amd_memory_async_batch_copy(operations, 5, 0, NULL));
    OK(hsa_amd_memory_async_batch_copy(operations, 4, 1, &gate));
    EQUAL(to[0][0], 0);
    hsa_signal_store_screlease(gate, 0);
    await(done, 0);
    const char expected[6][9] = {"a", "ab", "efg", "abcdefgh", "abcdefgh", "abef"};
    EQUAL(memcmp(to, expected, sizeof to), 0);
}

#ifdef AQLITE_HAS_LINUX
#include <errno.h>
#include <fcntl.h>

CASE(a_file_is_written_from_an_allocation_and_read_to_its_end)
{
    char *memory = allocate(4096), outside[8];
    hsa_amd_ais_file_handle_t file = {.fd = fileno(tmpfile())};
    uint64_t moved;
    int32_t status;
    strcpy(memory, "0123456789");
    OK(hsa_amd_ais_file_write(file, memory, 10, 5, &moved, &status));
    CHECK(moved == 10 && status == 0);
    OK(hsa_amd_ais_file_read(file, memory + 100, 1000, 8, &moved, NULL));
    CHECK(moved == 7 && !memcmp(memory + 100, "3456789", 7));
    FAILS(INVALID_ALLOCATION, hsa_amd_ais_file_read(file, outside, 8, 0, NULL, NULL));
    FAILS(INVALID_ALLOCATION, hsa_amd_ais_file_read(file, memory, 1 << 20, 0, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_ais_file_read(file, memory, 1, -1, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_ais_file_read((hsa_amd_ais_file_handle_t){.fd = -1}, memory, 1, 0, &moved, &status));
    CHECK(moved == 0 && status == -EBADF);
}
#endif
