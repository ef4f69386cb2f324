/* Reads its input as a sequence of HSA calls on live, stale and made-up handles. Any status is
 * fine; a crash, a hang, or a live handle that is refused is a finding. */
#include <aqlite/aqlite.h>
#include <assert.h>
#include <string.h>

#define SLOTS 4
#define BUFFER_BYTES 4096

static const uint8_t *input, *input_end;

static uint8_t byte(void) { return input < input_end ? *input++ : 0; }

static uint64_t number(void)
{
    static const uint64_t edges[] = {64, 1024, 1u << 31, UINT32_MAX, 1ull << 63, UINT64_MAX};
    uint8_t choice = byte();
    return choice < 240 ? choice % 40 : edges[choice % 6];
}

/* A destroyed object's handle stays in its slot. */
static struct {
    hsa_agent_t agents[SLOTS];
    hsa_region_t region;
    hsa_signal_t signals[SLOTS];
    hsa_signal_group_t group;
    hsa_queue_t *queues[SLOTS];
    bool queue_is_live[SLOTS];
    void *buffers[SLOTS];
    uint64_t kernel;
    aqlite_stream_t streams[SLOTS];
    aqlite_event_t events[SLOTS];
    hsa_executable_t executable;
} all;

static hsa_agent_t agent(void) { return all.agents[byte() % SLOTS]; }
static hsa_signal_t signal_(void) { return all.signals[byte() % SLOTS]; }
/* For the calls that return no status, and so trust their handle. It may be stale. */
static hsa_signal_t real_signal(void) { return all.signals[byte() % (SLOTS - 1)]; }
static hsa_queue_t *queue(void) { return all.queues[byte() % SLOTS]; }
static aqlite_stream_t stream(void) { return all.streams[byte() % SLOTS]; }
static void *buffer(void) { return all.buffers[byte() % SLOTS]; }

static hsa_status_t note_agent(hsa_agent_t found, void *count)
{
    all.agents[(*(int *)count)++ % SLOTS] = found;
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t note_region(hsa_region_t found, void *data)
{
    all.region = found;
    return HSA_STATUS_SUCCESS;
}

static void kernel(aqlite_workgroup_t *workgroup, void *context) {}
static void on_error(hsa_status_t status, hsa_queue_t *source, void *data) {}
static void on_complete(hsa_status_t status, void *data) {}
static bool on_signal(hsa_signal_value_t value, void *data) { return false; }

static void repeat(const void *packets, uint64_t count, uint64_t index, void *times,
                   hsa_amd_queue_intercept_packet_writer write)
{
    for (uintptr_t i = 0; i < (uintptr_t)times; i++)
        write(packets, count);
}

/* Any packet but a marker, whose callback would be the caller's fault. */
static void submit(hsa_queue_t *to)
{
    uint64_t id = hsa_queue_load_write_index_relaxed(to);
    if (id - hsa_queue_load_read_index_scacquire(to) >= to->size)
        return;
    hsa_kernel_dispatch_packet_t packet = {
        .header = byte() % 7 | byte() << 8, .setup = byte() % 4,
        .workgroup_size_x = number(), .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = number(), .grid_size_y = 1, .grid_size_z = 1,
        .group_segment_size = number(), .kernel_object = all.kernel + byte() / 255,
        .completion_signal = signal_()};
    if ((packet.header & 0xFF) != HSA_PACKET_TYPE_KERNEL_DISPATCH) {
        memset((char *)&packet + 4, 0, 52);
        ((hsa_barrier_and_packet_t *)&packet)->dep_signal[0] = signal_();
    }
    uint32_t *slot = (uint32_t *)to->base_address + id % to->size * 16;
    hsa_queue_store_write_index_relaxed(to, id + 1);
    memcpy(slot + 1, (char *)&packet + 4, 60);
    __atomic_store_n(slot, packet.header | packet.setup << 16, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(to->doorbell_signal, id);
}

/* A stale address may have come to name a later queue. */
static void destroy_queue(hsa_queue_t *which)
{
    bool was_live = false;
    for (int i = 0; i < SLOTS; i++)
        if (all.queues[i] == which)
            was_live |= all.queue_is_live[i], all.queue_is_live[i] = false;
    hsa_status_t status = hsa_queue_destroy(which);
    assert(!was_live || status == HSA_STATUS_SUCCESS);
}

static void make_one_call(void)
{
    static _Alignas(64) char answer[4096], filled[256];
    uint8_t call = byte() % 40, slot = byte() % SLOTS;
    uint32_t mask[2] = {byte(), 0}, attribute = byte() + (byte() % 2 ? 0xA000 : 0);
    hsa_signal_condition_t conditions[SLOTS] = {slot, slot, mask[0] % 5};
    hsa_signal_value_t values[SLOTS] = {0, 1}, value;
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    aqlite_order_t order = {.flags = mask[0] % 9, .events = all.events, .event_count = slot};
    aqlite_event_t *event = attribute % 2 ? &all.events[attribute / 2 % SLOTS] : NULL;
    aqlite_event_state_t state;
    hsa_queue_t *made = NULL;
    switch (call) {
    case 0: hsa_signal_create(number(), 0, NULL, &all.signals[slot]); break;
    case 1: hsa_signal_destroy(signal_()); break;
    case 2: hsa_signal_store_screlease(real_signal(), number()); break;
    case 3: hsa_signal_subtract_relaxed(real_signal(), number()); break;
    case 4: hsa_signal_wait_scacquire(real_signal(), byte() % 5, number(), byte(), byte() % 3); break;
    case 5: hsa_amd_signal_wait_any(slot, all.signals, conditions, values, byte(), 0, &value); break;
    case 6: hsa_amd_signal_async_handler(signal_(), byte() % 5, number(), on_signal, NULL); break;
    case 7: hsa_signal_group_create(slot, all.signals, 1, all.agents, &all.group); break;
    case 8: hsa_signal_group_destroy(all.group); break;
    case 9: hsa_queue_create(agent(), number(), byte() % 4, on_error, NULL, 0, 0, &made); break;
    case 10: hsa_amd_queue_intercept_create(agent(), number(), byte() % 4, on_error, NULL, 0, 0, &made); break;
    case 11: hsa_soft_queue_create(all.region, number(), byte() % 4, byte(), signal_(), &made); break;
    case 12: destroy_queue(queue()); break;
    case 13: hsa_queue_inactivate(queue()); break;
    case 14: hsa_amd_queue_set_priority(queue(), byte() % 4); break;
    case 15: hsa_amd_queue_cu_set_mask(queue(), byte() % 65, mask); break;
    case 16: hsa_amd_profiling_set_profiler_enabled(queue(), byte()); break;
    case 17: hsa_amd_queue_intercept_register(queue(), repeat, (void *)(uintptr_t)(byte() % 3)); break;
    case 18: hsa_memory_allocate(all.region, byte() ? BUFFER_BYTES : number(), &all.buffers[slot]); break;
    case 19: hsa_memory_free(buffer()); break;
    case 20: hsa_amd_pointer_info((void *)((uintptr_t)buffer() + number()), &info, NULL, NULL, NULL); break;
    case 21: hsa_agent_get_info(agent(), attribute, answer); break;
    case 22: hsa_system_get_info(attribute, answer), hsa_region_get_info(all.region, attribute, answer); break;
    case 23: aqlite_stream_create(agent(), &(aqlite_stream_options_t){.size = sizeof(aqlite_stream_options_t), .flags = byte() % 32}, &all.streams[slot]); break;
    case 24: aqlite_stream_destroy(stream()); break;
    case 25: aqlite_stream_marker(stream(), &order, event); break;
    case 26: aqlite_stream_fill(stream(), filled, byte(), "pattern", byte() % 9, &order, event); break;
    case 27: aqlite_stream_finish(stream(), byte() ? UINT64_MAX : 0); break;
    case 28: aqlite_event_wait(all.events[slot], byte() ? UINT64_MAX : 0); break;
    case 29: aqlite_event_query(all.events[slot], &state); break;
    case 30: aqlite_event_on_complete(all.events[slot], on_complete, NULL); break;
    case 31: hsa_executable_create_alt(byte() % 3, byte() % 4, NULL, &all.executable); break;
    case 32: hsa_executable_global_variable_define(all.executable, &"abc"[slot], buffer()); break;
    case 33: byte() % 2 ? hsa_executable_freeze(all.executable, NULL) : hsa_executable_destroy(all.executable); break;
    case 34: hsa_amd_memory_async_copy(filled, agent(), "x", agent(), 1, slot, slot ? all.signals : NULL, signal_()); break;
    default:
        if (all.queue_is_live[slot])
            submit(all.queues[slot]);
    }
    if (made)
        all.queues[slot] = made, all.queue_is_live[slot] = true;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    int agents = 0;
    input = bytes, input_end = bytes + size;
    memset(&all, 0, sizeof all);
    all.agents[SLOTS - 1].handle = all.signals[SLOTS - 1].handle = 0x1234567880;
    all.queues[SLOTS - 1] = all.buffers[SLOTS - 1] = (void *)0x1234567000;
    assert(hsa_init() == HSA_STATUS_SUCCESS);
    for (int i = 0; i < SLOTS - 1; i++)
        hsa_signal_create(1, 0, NULL, &all.signals[i]);
    hsa_iterate_agents(note_agent, &agents);
    hsa_agent_iterate_regions(all.agents[0], note_region, NULL);
    aqlite_kernel_register("fuzz", kernel, NULL, &all.kernel);
    while (input < input_end)
        make_one_call();
    assert(hsa_shut_down() == HSA_STATUS_SUCCESS);
    return 0;
}
