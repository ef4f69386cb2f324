/* A profiler for HSA_TOOLS_LIB. It times each dispatch of an unmodified program.
 *
 *     cc -shared -fPIC profiler_tool.c $(pkg-config --cflags aqlite) -o profiler_tool.so
 *     HSA_TOOLS_LIB=./profiler_tool.so aqlite run -- PROGRAM
 *
 * It calls the runtime only through the table, so it links to no library. */
#include <aqlite/hsa.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* The table as it was, whose entries lead past this tool. */
static CoreApiTable core;
static AmdExtTable amd;
static atomic_ullong dispatches, ticks;

/* A dispatch whose completion signal has been replaced by the tool's. */
typedef struct {
    hsa_agent_t agent;
    hsa_signal_t ours, programs;
} flight_t;

static bool on_completion(hsa_signal_value_t value, void *data)
{
    flight_t *flight = data;
    hsa_amd_profiling_dispatch_time_t time;
    (void)value;
    if (amd.hsa_amd_profiling_get_dispatch_time_fn(flight->agent, flight->ours, &time) == HSA_STATUS_SUCCESS) {
        dispatches++;
        ticks += time.end - time.start;
    }
    if (flight->programs.handle)
        core.hsa_signal_subtract_screlease_fn(flight->programs, 1);
    core.hsa_signal_destroy_fn(flight->ours);
    free(flight);
    return false;
}

/* Returns the signal for the packet: the program's own if it cannot be timed. */
static hsa_signal_t follow(hsa_agent_t agent, hsa_signal_t programs)
{
    flight_t *flight = malloc(sizeof *flight);
    hsa_signal_t ours;
    if (flight && core.hsa_signal_create_fn(1, 0, NULL, &ours) == HSA_STATUS_SUCCESS) {
        *flight = (flight_t){agent, ours, programs};
        if (amd.hsa_amd_signal_async_handler_fn(ours, HSA_SIGNAL_CONDITION_EQ, 0, on_completion, flight) ==
            HSA_STATUS_SUCCESS)
            return ours;
        core.hsa_signal_destroy_fn(ours);
    }
    free(flight);
    return programs;
}

static void intercept(const void *packets, uint64_t count, uint64_t index, void *agent,
                      hsa_amd_queue_intercept_packet_writer write)
{
    (void)index;
    for (uint64_t i = 0; i < count; i++) {
        hsa_kernel_dispatch_packet_t packet = ((const hsa_kernel_dispatch_packet_t *)packets)[i];
        if ((uint8_t)packet.header == HSA_PACKET_TYPE_KERNEL_DISPATCH)
            packet.completion_signal = follow((hsa_agent_t){(uintptr_t)agent}, packet.completion_signal);
        write(&packet, 1);
    }
}

static hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                 void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                 uint32_t private_size, uint32_t group_size, hsa_queue_t **queue)
{
    hsa_status_t status =
        amd.hsa_amd_queue_intercept_create_fn(agent, size, type, on_error, data, private_size, group_size, queue);
    if (status != HSA_STATUS_SUCCESS)
        return status;
    amd.hsa_amd_profiling_set_profiler_enabled_fn(*queue, true);
    return amd.hsa_amd_queue_intercept_register_fn(*queue, intercept, (void *)(uintptr_t)agent.handle);
}

bool OnLoad(HsaApiTable *table, uint64_t version, uint64_t failed_count, const char *const *failed_names)
{
    (void)version, (void)failed_count, (void)failed_names;
    core = *table->core_, amd = *table->amd_ext_;
    table->core_->hsa_queue_create_fn = create_queue;
    return true;
}

void OnUnload(void)
{
    uint64_t frequency;
    core.hsa_system_get_info_fn(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &frequency);
    fprintf(stderr, "profiler: %llu dispatches in %.1f us\n", dispatches, 1e6 * ticks / frequency);
}
