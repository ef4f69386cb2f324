/* hsa SCENARIO CODE_OBJECT: a client of AMD's own headers that must behave alike on either runtime.
 * ROCr passing a scenario vouches for the driver model; aqlite must then pass it too. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ven_amd_pc_sampling.h>

#include "driver_model.h"
#pragma weak driver_model_count
#pragma weak driver_model_queue_error
#pragma weak driver_model_read
#pragma weak driver_model_reset
#pragma weak driver_model_sample

/* A call may fail once the model has failed one of its own. Then the program ends in good order. */
static void expect(long long actual, long long expected, const char *what)
{
    if (actual == expected)
        return;
    printf("%s is %#llx, not %#llx\n", what, actual, expected);
    fflush(stdout);
    if (!driver_model_count("failed"))
        _exit(1);
    hsa_shut_down();
    exit(0);
}
#define EQUAL(actual, expected) expect(actual, expected, #actual)
#define OK(call) EQUAL(call, HSA_STATUS_SUCCESS)
#define UNTIL(condition) while (!(condition)) usleep(200)

static hsa_agent_t host, gpus[8];
static unsigned gpu_count;
static hsa_kernel_dispatch_packet_t dispatch;
static _Atomic hsa_status_t queue_status;

static hsa_status_t note_agent(hsa_agent_t agent, void *unused)
{
    hsa_device_type_t type;
    OK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type == HSA_DEVICE_TYPE_GPU)
        gpus[gpu_count++] = agent;
    else if (!host.handle)
        host = agent;
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t take_pool(hsa_amd_memory_pool_t pool, void *result)
{
    *(hsa_amd_memory_pool_t *)result = pool;
    return HSA_STATUS_INFO_BREAK;
}

/* From the agent's first pool, for every GPU. */
static void *allocate(hsa_agent_t owner, size_t bytes)
{
    hsa_amd_memory_pool_t pool;
    void *memory;
    EQUAL(hsa_amd_agent_iterate_memory_pools(owner, take_pool, &pool), HSA_STATUS_INFO_BREAK);
    OK(hsa_amd_memory_pool_allocate(pool, bytes, 0, &memory));
    OK(hsa_amd_agents_allow_access(gpu_count, gpus, NULL, memory));
    return memory;
}

static hsa_signal_t new_signal(void)
{
    hsa_signal_t signal;
    OK(hsa_signal_create(1, 0, NULL, &signal));
    return signal;
}

static void await(hsa_signal_t signal)
{
    hsa_signal_value_t value;
    UNTIL((value = hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX,
                                             HSA_WAIT_STATE_BLOCKED)) < 1 || queue_status);
    EQUAL(value, 0);
}

static void load_kernel(const char *path)
{
    static char bytes[1 << 16];
    hsa_code_object_reader_t reader;
    hsa_executable_t executable;
    hsa_executable_symbol_t symbol;
    size_t length = fread(bytes, 1, sizeof bytes, fopen(path, "r"));
    OK(hsa_code_object_reader_create_from_memory(bytes, length, &reader));
    OK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL,
                                 &executable));
    OK(hsa_executable_load_agent_code_object(executable, gpus[0], reader, NULL, NULL));
    OK(hsa_executable_freeze(executable, NULL));
    OK(hsa_executable_get_symbol_by_name(executable, "saxpy.kd", &gpus[0], &symbol));
    dispatch = (hsa_kernel_dispatch_packet_t){
        .header = 0x1502, .setup = 1, .kernarg_address = allocate(host, 4096),
        .workgroup_size_x = 64, .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = 1 << 20, .grid_size_y = 1, .grid_size_z = 1};
    OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT,
                                      &dispatch.kernel_object));
}

static void note_error(hsa_status_t status, hsa_queue_t *queue, void *unused)
{
    queue_status = status;
}

static hsa_queue_t *new_queue(hsa_queue_type32_t type)
{
    hsa_queue_t *queue;
    OK(hsa_queue_create(gpus[0], 2048, type, note_error, NULL, UINT32_MAX, UINT32_MAX, &queue));
    return queue;
}

static hsa_signal_t submit(hsa_queue_t *queue, hsa_kernel_dispatch_packet_t packet)
{
    uint64_t id = hsa_queue_add_write_index_relaxed(queue, 1);
    UNTIL(id - hsa_queue_load_read_index_scacquire(queue) < queue->size);
    uint32_t *slot = (uint32_t *)queue->base_address + id % queue->size * 16;
    packet.completion_signal = new_signal();
    memcpy(slot + 1, (char *)&packet + 4, 60);
    __atomic_store_n(slot, packet.header | packet.setup << 16, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, id);
    return packet.completion_signal;
}

static void copy(void *to, hsa_agent_t to_agent, void *from, hsa_agent_t from_agent, size_t bytes)
{
    hsa_signal_t done = new_signal();
    OK(hsa_amd_memory_async_copy(to, to_agent, from, from_agent, bytes, 0, NULL, done));
    await(done);
}

static void queues(void)
{
    hsa_queue_t *queue = new_queue(HSA_QUEUE_TYPE_MULTI);
    const uint32_t mask[] = {0xF0F0};
    for (uint32_t i = 0; i < queue->size; i++)
        submit(queue, dispatch);
    await(submit(queue, dispatch));
    OK(hsa_amd_queue_set_priority(queue, HSA_AMD_QUEUE_PRIORITY_HIGH));
    OK(hsa_amd_queue_cu_set_mask(queue, 32, mask));
    dispatch.private_segment_size = 100;
    await(submit(queue, dispatch));
    OK(hsa_queue_destroy(queue));
}

static void little_of_everything(void)
{
    hsa_queue_t *queue = new_queue(HSA_QUEUE_TYPE_MULTI);
    char *sent = memset(allocate(host, 4096), 7, 4096), *device = allocate(gpus[0], 4096);
    copy(device, gpus[0], sent, host, 2048);
    dispatch.private_segment_size = 16;
    await(submit(queue, dispatch));
    copy(sent + 2048, host, device, gpus[0], 2048);
    OK(hsa_queue_destroy(queue));
}

static void cooperative(void)
{
    hsa_queue_t *queue = new_queue(HSA_QUEUE_TYPE_COOPERATIVE);
    EQUAL((uintptr_t)new_queue(HSA_QUEUE_TYPE_COOPERATIVE), (uintptr_t)queue);
    OK(hsa_queue_destroy(queue));
    await(submit(queue, dispatch));
    EQUAL(driver_model_count("ALLOC_QUEUE_GWS"), 1);
}

/* So much that ROCr lends it for one dispatch at a time. */
static void large_scratch(void)
{
    hsa_queue_t *queue = new_queue(HSA_QUEUE_TYPE_MULTI);
    for (dispatch.private_segment_size = 16; dispatch.private_segment_size <= 4096;
         dispatch.private_segment_size *= 4) {
        submit(queue, dispatch);
        await(submit(queue, dispatch));
    }
}

static void timestamps(void)
{
    hsa_queue_t *queue = new_queue(HSA_QUEUE_TYPE_MULTI);
    hsa_amd_profiling_dispatch_time_t time;
    uint64_t before, after, frequency;
    OK(hsa_amd_profiling_set_profiler_enabled(queue, 1));
    OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &frequency));
    OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &before));
    usleep(50000);
    hsa_signal_t done = submit(queue, dispatch);
    await(done);
    usleep(50000);
    OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &after));
    OK(hsa_amd_profiling_get_dispatch_time(gpus[0], done, &time));
    EQUAL(before < time.start && time.start <= time.end && time.end < after, true);
}

/* Through each GPU in turn, in more bytes than one packet of some copy engines takes. */
static void copies(void)
{
    const size_t bytes = (5 << 20) + 3;
    char *sent = allocate(host, bytes), *received = allocate(host, bytes), *from = sent;
    for (size_t i = 0; i < bytes; i++)
        sent[i] = i % 251;
    for (unsigned i = 0; i < gpu_count; i++) {
        char *to = allocate(gpus[i], bytes);
        copy(to, gpus[i], from, i ? gpus[i - 1] : host, bytes);
        from = to;
    }
    copy(received, host, from, gpus[gpu_count - 1], bytes);
    EQUAL(memcmp(sent, received, bytes), 0);
}

static void pinning(void)
{
    char *text = strdup("pinned"), seen[7];
    void *pinned;
    OK(hsa_amd_memory_lock(text, sizeof seen, gpus, 1, &pinned));
    EQUAL(driver_model_read(0, (uint64_t)pinned, seen, sizeof seen), true);
    EQUAL(strcmp(seen, "pinned"), 0);
    OK(hsa_amd_memory_unlock(text));
}

static void svm(void)
{
    char *memory = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), seen;
    hsa_amd_svm_attribute_pair_t grant = {HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpus[0].handle};
    hsa_amd_svm_attribute_pair_t place = {HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION, 0};
    hsa_signal_t done = new_signal();
    EQUAL(driver_model_read(0, (uint64_t)memory, &seen, 1), false);
    OK(hsa_amd_svm_attributes_set(memory, 8192, &grant, 1));
    EQUAL(driver_model_read(0, (uint64_t)memory, &seen, 1), true);
    OK(hsa_amd_svm_prefetch_async(memory, 8192, gpus[0], 0, NULL, done));
    await(done);
    OK(hsa_amd_svm_attributes_get(memory, 8192, &place, 1));
    EQUAL(place.value, gpus[0].handle);
}

static void expect_queue_error(hsa_kernel_dispatch_packet_t packet, hsa_status_t expected)
{
    queue_status = HSA_STATUS_SUCCESS;
    submit(new_queue(HSA_QUEUE_TYPE_MULTI), packet);
    UNTIL(queue_status);
    EQUAL(queue_status, expected);
}

static void queue_errors(void)
{
    hsa_kernel_dispatch_packet_t flat = dispatch, greedy = dispatch, foreign = dispatch;
    flat.setup = 0;
    greedy.group_segment_size = 1 << 20;
    foreign.header = HSA_PACKET_TYPE_AGENT_DISPATCH;
    expect_queue_error(flat, HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
    expect_queue_error(greedy, HSA_STATUS_ERROR_INVALID_ALLOCATION);
    expect_queue_error(foreign, HSA_STATUS_ERROR_INVALID_PACKET_FORMAT);
    driver_model_queue_error(4);
    expect_queue_error(dispatch, (hsa_status_t)HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION);
}

static hsa_amd_event_t event;
static atomic_bool event_seen;

static hsa_status_t note_event(const hsa_amd_event_t *reported, void *unused)
{
    /* A reset is reported for every GPU that it stops. */
    if (reported->event_type == HSA_AMD_GPU_HW_EXCEPTION_EVENT && reported->hw_exception.agent.handle != gpus[0].handle)
        return HSA_STATUS_SUCCESS;
    event = *reported;
    event_seen = true;
    return HSA_STATUS_SUCCESS;
}

static void memory_fault(void)
{
    OK(hsa_amd_register_system_event_handler(note_event, NULL));
    dispatch.kernarg_address = (void *)0x12345000;
    submit(new_queue(HSA_QUEUE_TYPE_MULTI), dispatch);
    UNTIL(event_seen);
    EQUAL(event.event_type, HSA_AMD_GPU_MEMORY_FAULT_EVENT);
    EQUAL(event.memory_fault.agent.handle, gpus[0].handle);
    EQUAL(event.memory_fault.virtual_address, 0x12345000);
    EQUAL(event.memory_fault.fault_reason_mask, HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT);
}

static void reset(void)
{
    OK(hsa_amd_register_system_event_handler(note_event, NULL));
    await(submit(new_queue(HSA_QUEUE_TYPE_MULTI), dispatch));
    driver_model_reset(0);
    UNTIL(event_seen);
    EQUAL(event.event_type, HSA_AMD_GPU_HW_EXCEPTION_EVENT);
}

static perf_sample_hosttrap_v1_t samples[100];
static atomic_size_t sample_bytes;

static void take_samples(void *unused, size_t bytes, size_t lost,
                         hsa_ven_amd_pcs_data_copy_callback_t copy_out, void *source)
{
    EQUAL(lost == 0 && sample_bytes + bytes <= sizeof samples, true);
    OK(copy_out(source, bytes, (char *)samples + sample_bytes));
    sample_bytes += bytes;
}

static void sampling(void)
{
    hsa_ven_amd_pcs_t session;
    OK(hsa_ven_amd_pcs_create(gpus[0], HSA_VEN_AMD_PCS_METHOD_HOSTTRAP_V1,
                              HSA_VEN_AMD_PCS_INTERVAL_UNITS_MICRO_SECONDS, 1000, 1000, 1 << 16,
                              take_samples, NULL, &session));
    OK(hsa_ven_amd_pcs_start(session));
    EQUAL(driver_model_sample(0, 100), true);
    OK(hsa_ven_amd_pcs_flush(session));
    UNTIL(sample_bytes == sizeof samples);
    for (unsigned i = 0; i < 100; i++)
        EQUAL(samples[i].workgroup_id_x, i);
    OK(hsa_ven_amd_pcs_stop(session));
    OK(hsa_ven_amd_pcs_destroy(session));
}

int main(int argc, char **argv)
{
#define SCENARIO(function) {#function, function}
    static const struct { const char *name; void (*run)(void); } scenarios[] = {
        SCENARIO(queues),       SCENARIO(cooperative), SCENARIO(large_scratch), SCENARIO(timestamps),
        SCENARIO(copies),       SCENARIO(pinning),     SCENARIO(svm),           SCENARIO(queue_errors),
        SCENARIO(memory_fault), SCENARIO(reset),       SCENARIO(sampling),      SCENARIO(little_of_everything),
    };
    EQUAL(argc, 3);
    OK(hsa_init());
    OK(hsa_iterate_agents(note_agent, NULL));
    load_kernel(argv[2]);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            OK(hsa_shut_down());
            return puts("correct"), 0;
        }
    return 2;
}
