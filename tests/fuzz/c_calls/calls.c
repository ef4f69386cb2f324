/* Reads its input as a sequence of C calls on live, stale and made-up handles. A crash, a hang, a
 * dead handle that is accepted or a live one that is refused is a finding. So is memory that
 * outlasts the shut-down. */
#include "handles.h"
#include "mappings.h"

#include <assert.h>

#define AN_AGENT PICK(hsa_agent_t, AGENT)
#define A_REGION PICK(hsa_region_t, REGION)
#define A_POOL PICK(hsa_amd_memory_pool_t, REGION)
#define AN_ISA PICK(hsa_isa_t, ISA)
#define A_SIGNAL PICK(hsa_signal_t, SIGNAL)
#define A_QUEUE PICK(hsa_queue_t *, QUEUE)
#define A_BUFFER PICK(void *, BUFFER)
#define A_READER PICK(hsa_code_object_reader_t, READER)
#define A_CODE_OBJECT PICK(hsa_code_object_t, CODE_OBJECT)
#define AN_EXECUTABLE PICK(hsa_executable_t, EXECUTABLE)
#define A_SYMBOL PICK(hsa_executable_symbol_t, SYMBOL)
#define A_SAMPLER PICK(hsa_ven_amd_pcs_t, SAMPLER)
#define A_STREAM PICK(aqlite_stream_t, STREAM)
#define AN_EVENT PICK(aqlite_event_t, EVENT)
#define A_RECORDING PICK(aqlite_recording_t, RECORDING)
#define ANSWER ((void *)answer)

static const _Alignas(64) char code_object[] = {
#embed CODE_OBJECT_PATH
};
static _Alignas(64) char answer[4096], memory[1024];
/* The user event that commands may wait for. It is set before any call that would wait for them. */
static hsa_signal_t gate;

/* Mostly a power of two. */
static uint64_t ring_size(void) { return byte() < 192 ? 4 << byte() % 3 : number(); }
/* Mostly the first of `count` values, which is a valid one. */
static uint8_t rarely(uint8_t count) { return byte() < 192 ? 0 : byte() % count; }
static uint32_t attribute(void) { return byte() + (byte() % 2 ? 0xA000 : 0); }
/* Leaves room for 512 bytes. */
static char *place(void) { return memory + 2 * byte(); }

static void kernel(aqlite_workgroup_t *workgroup, void *traps) { workgroup->trap = traps != NULL; }
static hsa_status_t execute(const hsa_kernel_dispatch_packet_t *packet, void *data) { return 0; }
static hsa_status_t give_status(void *status) { return (uintptr_t)status; }
static void on_error(hsa_status_t status, hsa_queue_t *source, void *data) {}
static void on_complete(hsa_status_t status, void *data) {}
static void on_free(void *address, void *data) {}
static bool on_signal(hsa_signal_value_t value, void *data) { return false; }

static void on_samples(void *part, size_t size, size_t lost, hsa_ven_amd_pcs_data_copy_callback_t copy,
                       void *source)
{
    char samples[256];
    assert(copy(source, size < (size_t)part ? size : (size_t)part, samples) == HSA_STATUS_SUCCESS);
}

static void repeat(const void *packets, uint64_t count, uint64_t index, void *times,
                   hsa_amd_queue_intercept_packet_writer write)
{
    for (uintptr_t i = 0; i < (uintptr_t)times; i++)
        write(packets, count);
}

static hsa_status_t note(uint64_t handle)
{
    made.words[0] = handle;
    return byte() % 2 ? HSA_STATUS_SUCCESS : HSA_STATUS_INFO_BREAK;
}

static hsa_status_t note_region(hsa_region_t it, void *data) { return note(it.handle); }
static hsa_status_t note_isa(hsa_isa_t it, void *data) { return note(it.handle); }

static hsa_status_t note_symbol(hsa_executable_t executable, hsa_executable_symbol_t it, void *data)
{
    return note(it.handle);
}

/* The status of an iteration, which has found something if `made` has it. */
static hsa_status_t ended(hsa_status_t status)
{
    return status == HSA_STATUS_INFO_BREAK ? HSA_STATUS_SUCCESS : status;
}

static void call_system(void)
{
    switch (byte() % 9) {
    case 0: TAKES(hsa_system_get_info(attribute(), answer)); break;
    case 1: TAKES(hsa_agent_get_info(AN_AGENT, attribute(), answer)); break;
    case 2:
        keep(REGION, MUST(ended(hsa_agent_iterate_regions(AN_AGENT, note_region, NULL))) && *made.words);
        break;
    case 3: keep(ISA, MUST(ended(hsa_agent_iterate_isas(AN_AGENT, note_isa, NULL))) && *made.words); break;
    case 4: TAKES(hsa_isa_get_info_alt(AN_ISA, attribute(), answer)); break;
    case 5: MUST(hsa_isa_compatible(AN_ISA, AN_ISA, ANSWER)); break;
    case 6: TAKES(hsa_region_get_info(A_REGION, attribute(), answer)); break;
    case 7: TAKES(hsa_amd_memory_pool_get_info(A_POOL, attribute(), answer)); break;
    case 8: TAKES(hsa_amd_agent_memory_pool_get_info(AN_AGENT, A_POOL, byte() % 4, answer)); break;
    }
}

/* Calls that return no status trust their handle. It may be stale. */
static void use_signal(struct slot *slot)
{
    hsa_signal_t signal = {slot->words[0]};
    switch (slot->state == EMPTY ? -1 : byte() % 3) {
    case 0: hsa_signal_store_screlease(signal, number()); break;
    case 1: hsa_signal_subtract_relaxed(signal, number()); break;
    case 2: hsa_signal_wait_scacquire(signal, byte() % 5, number(), byte(), byte() % 3); break;
    }
}

static void call_signals(void)
{
    hsa_signal_condition_t conditions[] = {byte() % 5, HSA_SIGNAL_CONDITION_LT};
    hsa_signal_value_t values[] = {0, 1};
    switch (byte() % 14) {
    case 0: keep(SIGNAL, MUST(hsa_signal_create(number(), 0, NULL, NEW))); break;
    case 1: keep(SIGNAL, TAKES(hsa_amd_signal_create(number(), 1, &AN_AGENT, byte() % 4, NEW))); break;
    case 2: bury(MUST(hsa_signal_destroy(A_SIGNAL))); break;
    case 3: MUST(hsa_amd_signal_value_pointer(A_SIGNAL, ANSWER)); break;
    case 4: MAY(aqlite_signal_wait(A_SIGNAL, *conditions, number(), byte(), NULL)); break;
    case 5:
        hsa_amd_signal_wait_any(byte() % 3, (hsa_signal_t[]){A_SIGNAL, A_SIGNAL}, conditions, values, byte(),
            0, ANSWER);
        break;
    case 6: TAKES(hsa_amd_signal_async_handler(A_SIGNAL, *conditions, number(), on_signal, NULL)); break;
    /* It never runs, so it lives until it is removed. */
    case 7:
        keep(HANDLER, MUST(aqlite_handler_add(A_SIGNAL, HSA_SIGNAL_CONDITION_EQ, 0x5EED5EED5EED, on_signal,
            NULL, NEW)));
        break;
    case 8: bury(MAY(aqlite_handler_remove(PICK(aqlite_handler_t, HANDLER)))); break;
    case 9:
        keep(GROUP, TAKES(hsa_signal_group_create(2, (hsa_signal_t[]){A_SIGNAL, A_SIGNAL}, 1, &AN_AGENT, NEW)));
        break;
    case 10: bury(MUST(hsa_signal_group_destroy(PICK(hsa_signal_group_t, GROUP)))); break;
    case 11: TAKES(hsa_amd_profiling_get_dispatch_time(AN_AGENT, A_SIGNAL, ANSWER)); break;
    default: use_signal(any(SIGNAL));
    }
}

/* Any packet but a marker, whose callback would be the caller's fault. The grid is small, since a
 * stream that is awaited shares the agent's threads with it. */
static void submit(struct slot *queue)
{
    if (queue->state != LIVE)
        return;
    hsa_queue_t *to = (void *)queue->words[0];
    uint64_t id = hsa_queue_load_write_index_relaxed(to);
    if (id - hsa_queue_load_read_index_scacquire(to) >= to->size)
        return;
    hsa_kernel_dispatch_packet_t packet = {
        .header = (2 + byte() % 2 + rarely(7)) % 7 | (byte() % 2 | rarely(255)) << 8, .setup = 1 ^ rarely(4),
        .workgroup_size_x = number(), .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = byte(), .grid_size_y = 1, .grid_size_z = 1,
        .group_segment_size = number(), .kernel_object = ANY(uint64_t, KERNEL),
        .completion_signal = ANY(hsa_signal_t, SIGNAL)};
    if ((packet.header & 0xFF) != HSA_PACKET_TYPE_KERNEL_DISPATCH) {
        memset((char *)&packet + 4, 0, 52);
        ((hsa_barrier_and_packet_t *)&packet)->dep_signal[0] = ANY(hsa_signal_t, SIGNAL);
    }
    uint32_t *slot = (uint32_t *)to->base_address + id % to->size * 16;
    hsa_queue_store_write_index_relaxed(to, id + 1);
    memcpy(slot + 1, (char *)&packet + 4, 60);
    __atomic_store_n(slot, packet.header | packet.setup << 16, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(to->doorbell_signal, id);
}

/* A fault may have taken it out already. */
static void remove_interceptor(struct slot *it)
{
    hsa_queue_t *queue = it->state == EMPTY ? A_QUEUE : (void *)it->owner;
    bury(MAY(aqlite_interceptor_remove(queue, (aqlite_interceptor_t){it->words[0]})));
}

static void call_queues(void)
{
    void *times = (void *)(uintptr_t)(byte() % 6);
    switch (byte() % 20) {
    case 0:
        keep(QUEUE, TAKES(hsa_queue_create(AN_AGENT, ring_size(), rarely(4), on_error, NULL, 0, 0, NEW)));
        break;
    case 1:
        keep(QUEUE, TAKES(hsa_amd_queue_intercept_create(AN_AGENT, ring_size(), rarely(4), on_error, NULL, 0,
            0, NEW)));
        break;
    case 2:
        keep(QUEUE, TAKES(hsa_soft_queue_create(A_REGION, ring_size(), rarely(4), byte(), A_SIGNAL, NEW)));
        break;
    case 3: bury(MUST(hsa_queue_destroy(A_QUEUE))); break;
    case 4: MUST(hsa_queue_inactivate(A_QUEUE)); break;
    case 5: MAY(hsa_amd_queue_set_priority(A_QUEUE, byte() % 4)); break;
    case 6: MAY(hsa_amd_queue_cu_set_mask(A_QUEUE, byte() % 65, (uint32_t[]){byte(), 0})); break;
    case 7: MAY(hsa_amd_queue_cu_get_mask(A_QUEUE, byte(), ANSWER)); break;
    case 8: MAY(hsa_amd_queue_get_info(A_QUEUE, byte() % 3, answer)); break;
    case 9: MUST(hsa_amd_profiling_set_profiler_enabled(A_QUEUE, byte())); break;
    case 10: MAY(hsa_amd_queue_intercept_register(A_QUEUE, repeat, times)); break;
    case 11: keep(INTERCEPTOR, MAY(aqlite_interceptor_add(A_QUEUE, repeat, times, NEW))); break;
    case 12: remove_interceptor(pick(INTERCEPTOR)); break;
    case 13: MAY(aqlite_queue_status(A_QUEUE)); break;
    case 14: keep(KERNEL, MUST(aqlite_kernel_register("fuzz", kernel, times, NEW))); break;
    case 15: bury(MUST(aqlite_kernel_unregister(PICK(uint64_t, KERNEL)))); break;
    default: submit(any(QUEUE));
    }
}

static void call_memory(void)
{
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    size_t size = byte() ? 4096 : number();
    switch (byte() % 13) {
    /* Nothing is allocated from a group segment. */
    case 0: keep(BUFFER, MAY(hsa_memory_allocate(A_REGION, size, NEW))); break;
    case 1: keep(BUFFER, MAY(hsa_amd_memory_pool_allocate(A_POOL, size, rarely(4), NEW))); break;
    case 2: bury(MUST(hsa_memory_free(A_BUFFER))); break;
    case 3: bury(MUST(hsa_amd_memory_pool_free(A_BUFFER))); break;
    case 4:
        MAY(hsa_amd_pointer_info((void *)(ANY(uintptr_t, BUFFER) + number()), &info, NULL, NULL, NULL));
        break;
    case 5: MUST(hsa_amd_pointer_info_set_userdata(A_BUFFER, memory)); break;
    case 6: TAKES(hsa_amd_agents_allow_access(1, &AN_AGENT, NULL, ANY(void *, BUFFER))); break;
    case 7: MUST(hsa_amd_register_deallocation_callback(A_BUFFER, on_free, NULL)); break;
    case 8: MAY(hsa_amd_deregister_deallocation_callback(A_BUFFER, on_free)); break;
    case 9: TAKES(hsa_amd_memory_lock(place(), byte(), &AN_AGENT, 1, ANSWER)); break;
    case 10: MAY(hsa_amd_memory_unlock(place())); break;
    case 11:
        TAKES(hsa_amd_memory_async_copy(place(), AN_AGENT, place(), AN_AGENT, byte(), 0, NULL, A_SIGNAL));
        break;
    case 12:
        TAKES(hsa_amd_memory_async_copy(place(), AN_AGENT, place(), AN_AGENT, byte(), 1, &A_SIGNAL, A_SIGNAL));
        break;
    }
}

static void prepare(void)
{
    aqlite_launch_t launch = {.size = sizeof launch, .dynamic_group_size = number()};
    if (byte() % 2)
        launch.services = PICK(aqlite_services_t, SERVICES);
    hsa_kernel_dispatch_packet_t packet = {
        .setup = 1 ^ rarely(4), .workgroup_size_x = number(), .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = number(), .grid_size_y = 1, .grid_size_z = 1, .kernarg_address = answer};
    /* A variable's symbol is refused too. */
    MAY(aqlite_kernel_prepare(A_SYMBOL, &launch, &packet));
}

static void call_code_objects(void)
{
    static const char *const names[] = {"supplied", "vector_add.kd", "table", ""};
    uint8_t choice = byte();
    const char *name = names[choice % LENGTH(names)];
    size_t size = choice < 240 ? sizeof code_object : sizeof code_object / 16 * (choice - 240);
    switch (byte() % 21) {
    case 0: keep(READER, TAKES(hsa_code_object_reader_create_from_memory(code_object, size, NEW))); break;
    case 1: bury(MUST(hsa_code_object_reader_destroy(A_READER))); break;
    case 2: keep(CODE_OBJECT, TAKES(hsa_code_object_deserialize((void *)code_object, size, NULL, NEW))); break;
    case 3: TAKES(hsa_code_object_get_info(A_CODE_OBJECT, byte() % 8, answer)); break;
    case 4: bury(MUST(hsa_code_object_destroy(A_CODE_OBJECT))); break;
    case 5: keep(EXECUTABLE, TAKES(hsa_executable_create_alt(byte() % 3, byte() % 4, NULL, NEW))); break;
    case 6: TAKES(hsa_executable_global_variable_define(AN_EXECUTABLE, name, memory)); break;
    case 7: TAKES(hsa_executable_agent_global_variable_define(AN_EXECUTABLE, AN_AGENT, name, memory)); break;
    case 8: TAKES(hsa_executable_load_agent_code_object(AN_EXECUTABLE, AN_AGENT, A_READER, NULL, NULL)); break;
    case 9: TAKES(hsa_executable_load_code_object(AN_EXECUTABLE, AN_AGENT, A_CODE_OBJECT, NULL)); break;
    case 10: TAKES(hsa_executable_freeze(AN_EXECUTABLE, NULL)); break;
    case 11: MUST(hsa_executable_validate(AN_EXECUTABLE, ANSWER)); break;
    case 12: bury(MUST(hsa_executable_destroy(AN_EXECUTABLE))); break;
    case 13: keep(SYMBOL, TAKES(hsa_executable_get_symbol_by_name(AN_EXECUTABLE, name, &AN_AGENT, NEW))); break;
    case 14:
        keep(SYMBOL, MUST(ended(hsa_executable_iterate_symbols(AN_EXECUTABLE, note_symbol,
            NULL))) && *made.words);
        break;
    case 15: TAKES(hsa_executable_symbol_get_info(A_SYMBOL, byte() % 26, answer)); break;
    case 16: keep(SERVICES, TAKES(aqlite_services_create(AN_AGENT, byte(), byte() % 2, NEW))); break;
    case 17: MAY(aqlite_services_flush(PICK(aqlite_services_t, SERVICES), A_SYMBOL)); break;
    case 18: bury(MUST(aqlite_services_destroy(PICK(aqlite_services_t, SERVICES)))); break;
    case 19: TAKES(aqlite_code_object_diagnose(code_object, size, AN_AGENT, answer, byte())); break;
    case 20: prepare(); break;
    }
}

static void call_sampling(void)
{
    void *part = (void *)(uintptr_t)byte();
    switch (byte() % 5) {
    /* Not every agent can be sampled. */
    case 0:
        keep(SAMPLER, MAY(hsa_ven_amd_pcs_create(AN_AGENT, rarely(3), rarely(4), 100 * number(), number(),
            64 * byte(), on_samples, part, NEW)));
        break;
    case 1: MUST(hsa_ven_amd_pcs_start(A_SAMPLER)); break;
    case 2: MUST(hsa_ven_amd_pcs_stop(A_SAMPLER)); break;
    case 3: MUST(hsa_ven_amd_pcs_flush(A_SAMPLER)); break;
    case 4: bury(MUST(hsa_ven_amd_pcs_destroy(A_SAMPLER))); break;
    }
}

static void open_gate(void)
{
    hsa_status_t status = byte() < 224 ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR;
    assert(!gate.handle || aqlite_user_event_set(gate, status) == HSA_STATUS_SUCCESS);
    gate.handle = 0;
}

static const aqlite_order_t *order(void)
{
    static aqlite_order_t order;
    static hsa_signal_t user_event;
    uint8_t choice = byte();
    order = (aqlite_order_t){.flags = rarely(9)};
    if (order.flags & AQLITE_ORDER_DRAIN) {
        open_gate();
    } else if (choice & 64) {
        assert(gate.handle || hsa_signal_create(1, 0, NULL, &gate) == HSA_STATUS_SUCCESS);
        user_event = gate, order.user_events = &user_event, order.user_event_count = 1;
    }
    if (choice > 192)
        order.events = &ANY(aqlite_event_t, EVENT), order.event_count = 1;
    return choice ? &order : NULL;
}

/* The grid is small, since destroying a stream waits for it. */
static const aqlite_kernel_launch_t *launch(void)
{
    static aqlite_kernel_launch_t launch;
    static aqlite_parameter_t parameter;
    static aqlite_access_t access;
    uint8_t choice = byte();
    parameter = (aqlite_parameter_t){place(), 32 ^ byte(), (1ull << byte() % 8) << rarely(56)};
    access = (aqlite_access_t){number(), number(), choice & 4};
    launch = (aqlite_kernel_launch_t){
        .size = sizeof launch, .kernel_object = ANY(uint64_t, KERNEL), .dimensions = 1 ^ rarely(5),
        .workgroup_size = {1 + number(), 1, 1}, .grid_size = {1 + byte(), 1, 1}, .group_bytes = number(),
        .flags = rarely(5), .parameters = &parameter, .parameter_count = !(choice & 8),
        .accesses = choice & 16 ? &access : NULL, .access_count = choice >> 4 & 1};
    return &launch;
}

/* Only some commands ask for their event. */
#define COMMAND(name, ...)                                                                                 \
    keep(EVENT, TAKES(aqlite_stream_##name(A_STREAM, __VA_ARGS__ __VA_OPT__(,) order(), event)) && event)

static void call_commands(void)
{
    static aqlite_counters_t counters;
    aqlite_event_t *event = byte() % 2 ? NEW : NULL;
    switch (byte() % 11) {
    case 0: COMMAND(marker); break;
    case 1: COMMAND(fill, place(), byte(), code_object, 1 ^ rarely(255)); break;
    case 2: COMMAND(copy, place(), place(), byte()); break;
    case 3: COMMAND(write, place(), code_object, byte()); break;
    case 4:
        COMMAND(copy_box, &(aqlite_pitched_t){place(), byte() % 16, byte() % 64}, &(aqlite_pitched_t){place()},
            byte() % 8, byte() % 4, byte() % 4);
        break;
    case 5: COMMAND(write_value, place(), 4 ^ rarely(16), number()); break;
    case 6: COMMAND(host_function, give_status, (void *)(uintptr_t)(byte() % 2 * HSA_STATUS_ERROR)); break;
    case 7: COMMAND(begin_counters); break;
    case 8: COMMAND(end_counters, &counters); break;
    case 9: COMMAND(launch, launch()); break;
    /* A stream of another agent is refused. */
    case 10: keep(EVENT, MAY(aqlite_stream_replay(A_STREAM, A_RECORDING, order(), event)) && event); break;
    }
}

static uint64_t timeout(void) { return byte() % 2 ? (open_gate(), UINT64_MAX) : 0; }

static void call_streams(void)
{
    aqlite_stream_options_t options = {.size = sizeof options, .flags = byte() % 64};
    switch (byte() % 16) {
    /* The host has no queues. */
    case 0: keep(STREAM, MAY(aqlite_stream_create(AN_AGENT, &options, NEW))); break;
    case 1: open_gate(), bury(MUST(aqlite_stream_destroy(A_STREAM))); break;
    case 2: TAKES(aqlite_stream_flush(A_STREAM, timeout())); break;
    case 3: TAKES(aqlite_stream_finish(A_STREAM, timeout())); break;
    case 4: keep(EVENT, TAKES(aqlite_stream_last(A_STREAM, NEW))); break;
    case 5: MAY(aqlite_event_wait(AN_EVENT, timeout())); break;
    case 6: MUST(aqlite_event_query(AN_EVENT, ANSWER)); break;
    case 7: MAY(aqlite_event_timestamps(AN_EVENT, ANSWER, ANSWER)); break;
    case 8: MAY(aqlite_event_on_complete(AN_EVENT, on_complete, NULL)); break;
    case 9: keep(RECORDING, TAKES(aqlite_recording_create(A_STREAM, 64 * number(), NEW))); break;
    case 10: open_gate(), bury(MUST(aqlite_recording_destroy(A_RECORDING))); break;
    case 11: open_gate(), keep(NODE, MAY(aqlite_recording_launch(A_RECORDING, launch(), NEW))); break;
    case 12: open_gate(), MAY(aqlite_recording_copy(A_RECORDING, place(), place(), byte())); break;
    case 13:
        open_gate(), MAY(aqlite_recording_fill(A_RECORDING, place(), byte(), code_object, 1 ^ rarely(255)));
        break;
    case 14:
        open_gate(), MAY(aqlite_recording_patch(A_RECORDING, PICK(aqlite_node_t, NODE), number(), memory,
            byte() % 32));
        break;
    case 15: open_gate(); break;
    }
}

static hsa_status_t note_agent(hsa_agent_t agent, void *count)
{
    /* The CPU agent is listed last, and goes first. */
    slots[AGENT][2 - (*(int *)count)++] = (struct slot){{agent.handle}, LIVE};
    return HSA_STATUS_SUCCESS;
}

/* Fills the first slots, so that a call needs few others before it. The input is empty meanwhile.
 * What takes long is there only if `wanted` has its bit. */
static void furnish(uint8_t wanted)
{
#define FURNISH(kind, call) (given_count = 0, keep(kind, MUST(call)))
    hsa_agent_t simulated = {slots[AGENT][1].words[0]};
    FURNISH(SIGNAL, hsa_signal_create(1, 0, NULL, NEW));
    FURNISH(KERNEL, aqlite_kernel_register("fuzz", kernel, NULL, NEW));
    FURNISH(REGION, ended(hsa_agent_iterate_regions(AN_AGENT, note_region, NULL)));
    FURNISH(BUFFER, hsa_memory_allocate(A_REGION, 4096, NEW));
    FURNISH(READER, hsa_code_object_reader_create_from_memory(code_object, sizeof code_object, NEW));
    FURNISH(EXECUTABLE, hsa_executable_create_alt(HSA_PROFILE_BASE, 0, NULL, NEW));
    MUST(hsa_executable_global_variable_define(AN_EXECUTABLE, "supplied", memory));
    if (wanted & 1) {
        MUST(hsa_executable_load_agent_code_object(AN_EXECUTABLE, simulated, A_READER, NULL, NULL));
        FURNISH(SYMBOL, hsa_executable_get_symbol_by_name(AN_EXECUTABLE, "indirect.kd", &simulated, NEW));
    }
    if (wanted & 2)
        FURNISH(QUEUE, hsa_amd_queue_intercept_create(AN_AGENT, 4, 0, on_error, NULL, 0, 0, NEW));
    if (wanted & 4)
        FURNISH(SAMPLER, hsa_ven_amd_pcs_create(AN_AGENT, HSA_VEN_AMD_PCS_METHOD_HOSTTRAP_V1,
            HSA_VEN_AMD_PCS_INTERVAL_UNITS_MICRO_SECONDS, 1000, 0, 256, on_samples, (void *)100, NEW));
    if (wanted & 8) {
        FURNISH(STREAM, aqlite_stream_create(AN_AGENT, NULL, NEW));
        FURNISH(RECORDING, aqlite_recording_create(A_STREAM, 1024, NEW));
        FURNISH(NODE, aqlite_recording_launch(A_RECORDING, launch(), NEW));
    }
    given_count = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static void (*const families[])(void) = {call_system,       call_signals,  call_queues,  call_memory,
                                             call_code_objects, call_sampling, call_streams, call_commands};
    int agents = 0;
    memset(slots, 0, sizeof slots);
    input = input_end = NULL, gate.handle = 0;
    assert(hsa_init() == HSA_STATUS_SUCCESS);
    assert(!aqlite_agent_create("fuzz", HSA_DEVICE_TYPE_GPU, "amdgcn-amd-amdhsa--gfx90a", execute, NULL, NEW));
    assert(!hsa_iterate_agents(note_agent, &agents) && agents == 3);

    furnish(size ? *bytes : 0);

    for (input = bytes, input_end = bytes + size; input < input_end; given_count = 0) {
        made = (struct slot){0};
        families[byte() % LENGTH(families)]();
    }
    assert(hsa_shut_down() == HSA_STATUS_SUCCESS);
    assert(mapped_bytes == 0);
    return 0;
}
