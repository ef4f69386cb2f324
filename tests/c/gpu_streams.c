/* Streams on the driver model's gfx90a and gfx1100, whose VRAM the host cannot see. */
#include "process.h"

#include "../driver-model/driver_model.h"
#include <fcntl.h>
#pragma weak driver_model_read
#pragma weak driver_model_set_kernel
#pragma weak driver_model_write

#define FOREVER UINT64_MAX

static hsa_agent_t gpu(int number) { return (hsa_agent_t){agents().handles[1 + number]}; }

static void *vram(int number)
{
    void *memory;
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(number)), 16, 0, &memory));
    return memory;
}

/* A launch of the kernel in CODE_OBJECT, which takes a number, on the first GPU. */
static aqlite_kernel_launch_t launch_of(const aqlite_parameter_t *number)
{
    hsa_agent_t agent = gpu(0);
    hsa_code_object_reader_t reader;
    hsa_executable_t executable;
    hsa_executable_symbol_t symbol;
    OK(hsa_code_object_reader_create_from_file(open(getenv("CODE_OBJECT"), O_RDONLY), &reader));
    OK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
    OK(hsa_executable_load_agent_code_object(executable, agent, reader, NULL, NULL));
    OK(hsa_executable_freeze(executable, NULL));
    OK(hsa_executable_get_symbol_by_name(executable, "scale.kd", &agent, &symbol));
    uint64_t object = QUERY(uint64_t, hsa_executable_symbol_get_info, symbol,
                            HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT);
    return (aqlite_kernel_launch_t){.size = sizeof(aqlite_kernel_launch_t), .kernel_object = object,
                                    .dimensions = 1, .grid_size = {128}, .workgroup_size = {64},
                                    .parameters = number, .parameter_count = 1};
}

/* Counts its runs, and asks for one child with the next lower number unless its own is 0. */
static uint64_t play_parent(uint32_t gpu, const void *packet, void *runs)
{
    struct { hsa_kernel_dispatch_packet_t packet; uint64_t number; } child;
    uint64_t arguments[4];
    uint32_t used;
    memcpy(&child.packet, packet, sizeof child.packet);
    CHECK(driver_model_read(gpu, (uintptr_t)child.packet.kernarg_address, arguments, sizeof arguments));
    ++*(_Atomic int *)runs;
    if (arguments[0] == 0)
        return 0;
    child.number = arguments[0] - 1;
    child.packet.kernarg_address = (void *)sizeof child.number;
    CHECK(driver_model_read(gpu, arguments[3], &used, sizeof used));
    CHECK(driver_model_write(gpu, arguments[3] + 8 + used, &child, 72));
    CHECK(driver_model_write(gpu, arguments[3], &(uint32_t){used + 72}, sizeof used));
    return 0;
}

CASE(each_gpu_has_a_default_device_queue_for_children)
{
    static _Atomic int runs;
    aqlite_stream_t stream, again;
    aqlite_event_t event;
    aqlite_parameter_t depth = {&(uint64_t){2}, 8, 8};
    aqlite_kernel_launch_t launch = launch_of(&depth);
    driver_model_set_kernel(play_parent, (void *)&runs);
    OK(aqlite_stream_create(gpu(0), NULL, &stream));
    OK(aqlite_stream_default_device_queue(gpu(1), &launch.device_queue));
    CHECK(aqlite_stream_launch(stream, &launch, NULL, NULL) != HSA_STATUS_SUCCESS);
    OK(aqlite_stream_default_device_queue(gpu(0), &launch.device_queue));
    OK(aqlite_stream_default_device_queue(gpu(0), &again));
    EQUAL(again.handle, launch.device_queue.handle);
    OK(aqlite_stream_launch(stream, &launch, NULL, &event));
    OK(aqlite_event_wait(event, FOREVER));
    EQUAL(runs, 3);
}

static void note_direction(UNUSED aqlite_stream_t stream, aqlite_stream_activity_t activity,
                           UNUSED uint64_t bytes, UNUSED aqlite_event_t event, void *place)
{
    *(aqlite_stream_activity_t *)place = activity;
}

CASE(a_recording_with_transfers_is_counted_and_its_result_goes_to_a_peer)
{
    static aqlite_stream_activity_t direction;
    uint32_t *near = vram(0), *far = vram(1), back[2] = {0};
    aqlite_stream_t stream;
    aqlite_recording_t recording;
    aqlite_counters_t counters;
    aqlite_parameter_t number = {&(uint64_t){0}, 8, 8};
    aqlite_kernel_launch_t launch = launch_of(&number);
    OK(aqlite_stream_create(gpu(0), NULL, &stream));
    OK(aqlite_recording_create(stream, 4096, &recording));
    OK(aqlite_recording_fill(recording, near, 4, &(uint32_t){77}, 4));
    OK(aqlite_recording_launch(recording, &launch, NULL));
    OK(aqlite_recording_copy(recording, near + 1, near, 4));

    OK(aqlite_stream_observe(note_direction, &direction));
    OK(aqlite_stream_begin_counters(stream, NULL, NULL));
    OK(aqlite_stream_replay(stream, recording, NULL, NULL));
    OK(aqlite_stream_end_counters(stream, &counters, NULL, NULL));
    OK(aqlite_stream_wait_value(stream, near + 1, 4, UINT32_MAX, HSA_SIGNAL_CONDITION_EQ, 77, NULL, NULL));
    OK(aqlite_stream_copy(stream, far, near, 8, NULL, NULL));
    EQUAL(direction, AQLITE_STREAM_COPY_PEER);
    OK(aqlite_stream_copy(stream, back, far, 8, NULL, NULL));
    OK(aqlite_stream_finish(stream, FOREVER));
    CHECK(back[0] == 77 && back[1] == 77 && counters.dispatches == 1 && counters.workgroups == 2);
    OK(aqlite_recording_destroy(recording));
}

static hsa_status_t run_with_scratch(uint64_t gpu_scratch_bytes)
{
    static fault_t fault;
    INIT(.gpu_scratch_bytes = gpu_scratch_bytes);
    hsa_signal_t done = new_signal(1);
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(launch_of(NULL).kernel_object, 64, vram(0), done);
    packet.private_segment_size = packet.group_segment_size = 4096;
    submit(new_queue(hsa_queue_create, gpu(0), &fault), &packet);
    hsa_status_t status = aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, FOREVER, NULL);
    OK(hsa_shut_down());
    return status;
}

BARE_CASE(scratch_keeps_to_the_configured_budget)
{
    OK(run_with_scratch(0));
    /* Fewer waves run at once, for as long as each shader engine has room for a workgroup. */
    OK(run_with_scratch(16 << 20));
    FAILS(OUT_OF_RESOURCES, run_with_scratch(4096));
}

/* GPUs would go on using the pages that it replaced. */
CASE(no_stream_acquires_a_file_over_the_driver_s_memory)
{
    aqlite_stream_t stream;
    void *page;
    FILE *file = tmpfile();
    CHECK(!ftruncate(fileno(file), 4096));
    OK(hsa_amd_memory_pool_allocate(first_pool(host_agent()), 4096, 0, &page));
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    OK(aqlite_stream_acquire(stream, fileno(file), 0, page, 4096, NULL, NULL));
    CHECK(aqlite_stream_finish(stream, FOREVER));
}

/* The child has none of the parent's GPU memory, so its waits must not help the parent's stream. */
static void use_a_new_runtime(void)
{
    aqlite_stream_t stream;
    OK(hsa_init());
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    OK(aqlite_stream_marker(stream, NULL, NULL));
    OK(aqlite_stream_finish(stream, FOREVER));
    FAILS(RESOURCE_BUSY, aqlite_signal_wait(new_signal(1), HSA_SIGNAL_CONDITION_EQ, 0, 1000000, NULL));
    _exit(hsa_shut_down());
}

static hsa_status_t fork_a_child(void *data UNUSED) { return outcome_of(use_a_new_runtime).end ? HSA_STATUS_ERROR : 0; }

CASE(the_child_of_a_host_function_may_start_its_own_runtime)
{
    aqlite_stream_t stream;
    OK(aqlite_stream_create(gpu(0), NULL, &stream));
    OK(aqlite_stream_host_function(stream, fork_a_child, NULL, NULL, NULL));
    OK(aqlite_stream_finish(stream, FOREVER));
}
