/* Command streams through aqlite.h. Cases that take a mode run in direct and in worker mode. */
#include "client.h"
#include <sys/mman.h>

#define FOREVER UINT64_MAX
#define MOMENT 20000000
#define IN_BOTH_MODES(name)                                \
    static void name##_in(uint32_t mode);                  \
    CASE(name) { name##_in(0), name##_in(AQLITE_STREAM_WORKER); } \
    static void name##_in(uint32_t mode)

static aqlite_stream_t new_stream(uint32_t flags)
{
    aqlite_stream_t stream;
    aqlite_stream_options_t options = {.size = sizeof options, .flags = flags};
    OK(aqlite_stream_create(cpu_agent(), &options, &stream));
    return stream;
}

typedef struct {
    char tag;
    double amount;
    uint32_t *values;
} add_t;

static void add(aqlite_workgroup_t *group, UNUSED void *data)
{
    const add_t *arguments = group->arguments;
    for (uint32_t i = 0; i < group->size[0]; i++)
        arguments->values[group->start[0] + i] += (uint32_t)arguments->amount + arguments->tag;
}

#define PARAMETER(value) {&(value), sizeof(value), _Alignof(__typeof__(value))}
#define LAUNCH(function, items, list)                                                  \
    ((aqlite_kernel_launch_t){.size = sizeof(aqlite_kernel_launch_t),                  \
                              .kernel_object = kernel(function), .dimensions = 1,      \
                              .grid_size = {items}, .workgroup_size = {1},             \
                              .parameters = list, .parameter_count = COUNT(list)})

static hsa_status_t add_to(aqlite_stream_t stream, uint32_t *values, double amount,
                           const aqlite_order_t *order, aqlite_event_t *event)
{
    char tag = 1;
    amount -= tag;
    aqlite_parameter_t parameters[] = {PARAMETER(tag), PARAMETER(amount), PARAMETER(values)};
    aqlite_kernel_launch_t launch = LAUNCH(add, 4, parameters);
    launch.accesses = &(aqlite_access_t){(uintptr_t)values, 16, true};
    launch.access_count = 1;
    return aqlite_stream_launch(stream, &launch, order, event);
}

static int activities[8];

static void observe(UNUSED aqlite_stream_t stream, aqlite_stream_activity_t activity,
                    UNUSED uint64_t bytes, UNUSED aqlite_event_t event, void *counts)
{
    ((int *)counts)[activity]++;
}

static void note(hsa_status_t status, void *place) { *(_Atomic int *)place = (int)status; }

IN_BOTH_MODES(a_job_crosses_two_streams)
{
    memset(activities, 0, sizeof activities);
    OK(aqlite_stream_observe(observe, activities));
    aqlite_stream_t first = new_stream(mode), second = new_stream(mode | AQLITE_STREAM_PROFILING);
    uint32_t *a = allocate(16), *b = allocate(16), host[4] = {1, 2, 3, 4};
    aqlite_event_t added, read, last;
    _Atomic int told = -1;
    uint64_t start, end;
    FAILS(INVALID_INDEX, aqlite_stream_last(first, &last));
    OK(aqlite_stream_write(first, a, host, 16, NULL, NULL));
    memset(host, 0, sizeof host);
    OK(add_to(first, a, 10, NULL, &added));
    OK(aqlite_stream_fill(second, b, 16, &(uint32_t){7}, 4, NULL, NULL));
    OK(aqlite_stream_copy_box(second, &(aqlite_pitched_t){b, 8, 0}, &(aqlite_pitched_t){a + 2, 0, 0}, 4,
                              2, 1, &(aqlite_order_t){.events = &added, .event_count = 1}, NULL));
    OK(aqlite_stream_copy(second, host, b, 16, NULL, &read));
    OK(aqlite_event_on_complete(read, note, &told));
    OK(aqlite_stream_free(second, b, NULL, NULL));
    OK(aqlite_stream_finish(second, FOREVER));
    CHECK(!memcmp(host, (uint32_t[]){13, 7, 14, 7}, 16));
    EQUAL(told, HSA_STATUS_SUCCESS);
    OK(aqlite_event_timestamps(read, &start, &end));
    CHECK(0 < start && start <= end);
    FAILS(INVALID_RUNTIME_STATE, aqlite_event_timestamps(added, &start, &end));
    FAILS(INVALID_ALLOCATION, aqlite_stream_free(second, b, NULL, NULL));
    OK(aqlite_stream_last(first, &last));
    CHECK(!memcmp(&last, &added, sizeof last));
    OK(aqlite_stream_destroy(first));
    OK(aqlite_stream_destroy(second));
    FAILS(INVALID_QUEUE, aqlite_stream_destroy(second));
    FAILS(INVALID_QUEUE, aqlite_stream_marker(second, NULL, NULL));
    CHECK(!memcmp(activities, (int[]){2, 2, 0, 1, 1, 1, 0, 0}, sizeof activities));
}

static hsa_status_t refuse(UNUSED void *data) { return HSA_STATUS_ERROR_INVALID_FILE; }

IN_BOTH_MODES(failures_reach_only_dependants)
{
    aqlite_stream_t stream = new_stream(mode);
    hsa_signal_t user = new_signal(1);
    uint32_t values[4] = {0};
    aqlite_event_t held, host, skipped;
    aqlite_event_state_t state;
    OK(add_to(stream, values, 1, &(aqlite_order_t){.user_events = &user, .user_event_count = 1}, &held));
    OK(aqlite_stream_host_function(stream, refuse, NULL, NULL, &host));
    OK(add_to(stream, values, 10, &(aqlite_order_t){.events = &host, .event_count = 1}, &skipped));
    OK(add_to(stream, values, 100, NULL, NULL));
    OK(aqlite_event_query(held, &state));
    EQUAL(state, AQLITE_EVENT_QUEUED);
    FAILS(RESOURCE_BUSY, aqlite_stream_finish(stream, 0));
    FAILS(RESOURCE_BUSY, aqlite_stream_flush(stream, MOMENT));
    FAILS(RESOURCE_BUSY, aqlite_stream_marker(
        stream, &(aqlite_order_t){.flags = AQLITE_ORDER_TRY | AQLITE_ORDER_DRAIN}, NULL));
    OK(aqlite_user_event_set(user, HSA_STATUS_ERROR_INVALID_ALLOCATION));
    FAILS(INVALID_ALLOCATION, aqlite_event_wait(held, FOREVER));
    FAILS(INVALID_FILE, aqlite_event_wait(skipped, FOREVER));
    OK(aqlite_event_query(skipped, &state));
    EQUAL(state, AQLITE_EVENT_FAILED);
    FAILS(INVALID_FILE, aqlite_event_wait(host, 0));
    OK(aqlite_stream_destroy(stream));
    EQUAL(values[3], 100);
}

IN_BOTH_MODES(bad_commands_are_refused)
{
    aqlite_stream_t stream = new_stream(mode);
    char *block = allocate(64);
    aqlite_parameter_t huge[] = {{block, 1 << 20, 1}}, odd[] = {{block, 1, 3}}, one[] = {{block, 1, 1}};
    FAILS(INVALID_INDEX, aqlite_stream_copy(stream, block + 60, "12345678", 8, NULL, NULL));
    FAILS(INCOMPATIBLE_ARGUMENTS, aqlite_stream_copy(stream, block, block + 4, 8, NULL, NULL));
    FAILS(INVALID_ARGUMENT, aqlite_stream_copy(stream, NULL, block, 8, NULL, NULL));
    FAILS(INVALID_ALLOCATION, aqlite_stream_launch(stream, &LAUNCH(add, 1, huge), NULL, NULL));
    FAILS(INVALID_ARGUMENT, aqlite_stream_launch(stream, &LAUNCH(add, 1, odd), NULL, NULL));
    FAILS(INCOMPATIBLE_ARGUMENTS, aqlite_stream_launch(stream, &LAUNCH(add, 0, one), NULL, NULL));
    FAILS(INVALID_ARGUMENT, aqlite_stream_marker(stream, &(aqlite_order_t){.event_count = 1}, NULL));
    FAILS(INVALID_ARGUMENT, aqlite_event_wait((aqlite_event_t){{1, 2}}, 0));
    FAILS(INVALID_ARGUMENT, aqlite_stream_replay(stream, (aqlite_recording_t){(uintptr_t)block}, NULL, NULL));
    FAILS(INVALID_QUEUE, aqlite_stream_finish(MADE_UP(aqlite_stream_t), 0));
    OK(aqlite_stream_marker(stream, NULL, NULL));
    OK(aqlite_stream_finish(stream, FOREVER));
}

IN_BOTH_MODES(values_files_and_external_objects)
{
    aqlite_stream_t stream = new_stream(mode);
    hsa_signal_t signal = new_signal(0);
    int file = memfd_create("object", 0);
    char *page = allocate(4096), shadow[4], text[5] = "";
    static _Alignas(4096) char foreign[4096];
    _Atomic uint32_t flag = 0;
    uint64_t done = 0;
    aqlite_counters_t counters;
    CHECK(!ftruncate(file, 4096));
    OK(aqlite_stream_wait_value(stream, &flag, 4, ~0u, HSA_SIGNAL_CONDITION_EQ, 2, NULL, NULL));
    FAILS(INVALID_ARGUMENT, aqlite_stream_release(stream, foreign, 100, NULL, NULL));
    OK(aqlite_stream_acquire(stream, file, 0, page, 4096, NULL, NULL));
    OK(aqlite_stream_migrate(stream, page, 4096, false, NULL, NULL));
    OK(aqlite_stream_begin_counters(stream, NULL, NULL));
    OK(aqlite_stream_fill(stream, page, 4096, "ab", 2, NULL, NULL));
    OK(aqlite_stream_map(stream, shadow, page + 1, 4, false, NULL, NULL));
    OK(aqlite_stream_unmap(stream, shadow, page, 4, true, NULL, NULL));
    OK(aqlite_stream_end_counters(stream, &counters, NULL, NULL));
    OK(aqlite_stream_release(stream, page, 4096, NULL, NULL));
    OK(aqlite_stream_transfer_file(stream, file, 1, text, 4, false, NULL, NULL));
    OK(aqlite_stream_write_signal(stream, signal, 6, NULL, NULL));
    OK(aqlite_stream_wait_signal(stream, signal, 3, HSA_SIGNAL_CONDITION_EQ, 2, NULL, NULL));
    OK(aqlite_stream_packet(stream, &(hsa_barrier_and_packet_t){.header = header(HSA_PACKET_TYPE_BARRIER_AND)},
                            NULL, NULL));
    OK(aqlite_stream_write_value(stream, &done, 8, 9, NULL, NULL));
    close(file);
    FAILS(RESOURCE_BUSY, aqlite_stream_finish(stream, MOMENT));
    flag = 2;
    OK(aqlite_stream_finish(stream, FOREVER));
    CHECK(!strcmp(text, "abaa") && page[0] == 0 && done == 9 && counters.dispatches == 3);
}

CASE(freeing_an_allocation_releases_its_external_object)
{
    aqlite_stream_t stream = new_stream(0);
    int file = memfd_create("object", 0);
    char *page = allocate(4096), kept[5] = "";
    CHECK(!ftruncate(file, 4096));
    OK(aqlite_stream_acquire(stream, file, 0, page, 4096, NULL, NULL));
    OK(aqlite_stream_finish(stream, FOREVER));
    strcpy(page, "kept");
    OK(hsa_memory_free(page));
    strcpy(allocate(4096), "next");
    CHECK(pread(file, kept, 4, 0) == 4 && !strcmp(kept, "kept"));
}

static void parent(aqlite_workgroup_t *group, UNUSED void *data)
{
    uint32_t *values = *(uint32_t **)group->arguments;
    aqlite_stream_t queue;
    OK(aqlite_kernel_sync_grid(group));
    OK(aqlite_kernel_print(group, "hello\n"));
    OK(aqlite_stream_default_device_queue(cpu_agent(), &queue));
    OK(add_to(queue, values, 5, &(aqlite_order_t){.flags = AQLITE_ORDER_TRY}, NULL));
}

IN_BOTH_MODES(a_kernel_syncs_prints_and_has_children)
{
    int ends[2];
    uint32_t storage[4] = {0}, *values = storage;
    char text[16] = "";
    aqlite_stream_t stream;
    aqlite_event_t event;
    CHECK(!pipe(ends));
    aqlite_stream_options_t options = {.size = sizeof options, .flags = mode | AQLITE_STREAM_COOPERATIVE,
                                       .print_to = ends[1], .cu_mask = &(uint32_t){1}, .cu_mask_words = 1};
    OK(aqlite_stream_create_on_queue(new_queue(hsa_amd_queue_intercept_create, cpu_agent(), NULL),
                                     &options, &stream));
    aqlite_parameter_t parameters[] = {PARAMETER(values)};
    aqlite_kernel_launch_t launch = LAUNCH(parent, 2, parameters);
    launch.flags = AQLITE_KERNEL_COOPERATIVE | AQLITE_KERNEL_PRINTS;
    OK(aqlite_stream_default_device_queue(cpu_agent(), &launch.device_queue));
    FAILS(OUT_OF_RESOURCES, aqlite_stream_launch(stream, &launch, NULL, NULL));
    launch.grid_size[0] = 1;
    OK(aqlite_stream_launch(stream, &launch, NULL, &event));
    OK(aqlite_event_wait(event, FOREVER));
    CHECK(values[3] == 5 && read(ends[0], text, 15) == 6 && !strcmp(text, "hello\n"));
}

IN_BOTH_MODES(a_recording_is_patched_and_replayed)
{
    aqlite_stream_t stream = new_stream(mode);
    uint32_t storage[4], copy[4], *values = storage;
    char tag = 0;
    double amount = 2;
    aqlite_recording_t recording, forgotten;
    aqlite_node_t node;
    aqlite_parameter_t parameters[] = {PARAMETER(tag), PARAMETER(amount), PARAMETER(values)};
    OK(aqlite_recording_create(stream, 4096, &recording));
    OK(aqlite_recording_create(stream, 4096, &forgotten));
    OK(aqlite_recording_fill(recording, values, 16, &(uint32_t){40}, 4));
    OK(aqlite_recording_launch(recording, &LAUNCH(add, 4, parameters), &node));
    OK(aqlite_recording_copy(recording, copy, values, 16));
    OK(aqlite_stream_replay(stream, recording, NULL, NULL));
    FAILS(INVALID_INDEX, aqlite_recording_patch(recording, node, 20, &amount, 8));
    OK(aqlite_recording_patch(recording, node, 8, &(double){9}, 8));
    EQUAL(copy[3], 42);
    OK(aqlite_stream_replay(stream, recording, NULL, NULL));
    OK(aqlite_recording_destroy(recording));
    EQUAL(copy[3], 49);
    FAILS(INVALID_ARGUMENT, aqlite_recording_destroy(recording));

    /* Each gets the memory of the one before, and not its handle. */
    for (int i = 0; i < 4; i++) {
        aqlite_recording_t stale = recording;
        OK(aqlite_recording_create(stream, 4096, &recording));
        FAILS(INVALID_ARGUMENT, aqlite_stream_replay(stream, stale, NULL, NULL));
        FAILS(INVALID_ARGUMENT, aqlite_recording_destroy(stale));
        OK(aqlite_recording_destroy(recording));
    }
}

static atomic_bool destroyed;

static void destroy(UNUSED hsa_status_t status, void *stream)
{
    OK(aqlite_stream_destroy(*(aqlite_stream_t *)stream));
    destroyed = true;
}

IN_BOTH_MODES(a_callback_destroys_its_stream_and_shut_down_ends_the_rest)
{
    aqlite_stream_t stream = new_stream(mode);
    aqlite_event_t event;
    hsa_signal_t never = new_signal(1);
    destroyed = false;
    OK(aqlite_stream_marker(stream, NULL, &event));
    OK(aqlite_event_on_complete(event, destroy, &stream));
    UNTIL(destroyed);
    FAILS(INVALID_QUEUE, aqlite_stream_finish(stream, 0));
    OK(aqlite_stream_marker(new_stream(mode), &(aqlite_order_t){.user_events = &never, .user_event_count = 1}, NULL));
}

static hsa_status_t succeed(UNUSED void *data) { return HSA_STATUS_SUCCESS; }

static void count_call(UNUSED hsa_status_t status, void *calls) { ++*(atomic_int *)calls; }

IN_BOTH_MODES(finish_gives_a_failure_that_nobody_asked_about)
{
    aqlite_stream_t stream = new_stream(mode);
    OK(aqlite_stream_host_function(stream, refuse, NULL, NULL, NULL));
    OK(aqlite_stream_marker(stream, &(aqlite_order_t){.flags = AQLITE_ORDER_DRAIN}, NULL));
    FAILS(INVALID_FILE, aqlite_stream_finish(stream, FOREVER));
    OK(aqlite_stream_finish(stream, FOREVER));
}

CASE(a_full_stream_refuses_a_callback_and_can_be_destroyed_before_its_user_event_is_set)
{
    aqlite_stream_t stream = new_stream(0);
    hsa_signal_t user = new_signal(1);
    aqlite_event_t event;
    atomic_int calls = 0;
    OK(aqlite_stream_host_function(stream, succeed, NULL,
                                   &(aqlite_order_t){.user_events = &user, .user_event_count = 1}, &event));
    for (int i = 0; i < 1024; i++)
        OK(aqlite_event_try_on_complete(event, count_call, &calls));
    FAILS(RESOURCE_BUSY, aqlite_event_try_on_complete(event, count_call, &calls));
    int threads = thread_count();
    OK(aqlite_stream_destroy(stream));
    FAILS(INVALID_QUEUE, aqlite_stream_finish(stream, 0));
    OK(aqlite_user_event_set(user, HSA_STATUS_SUCCESS));
    UNTIL(calls == 1024 && thread_count() < threads);
}

BARE_CASE(handles_from_before_a_shut_down_are_refused)
{
    aqlite_stream_t streams[2];
    aqlite_event_t events[2];
    aqlite_recording_t recordings[2];
    for (int start = 0; start < 2; start++) {
        OK(hsa_init());
        streams[start] = new_stream(0);
        OK(aqlite_stream_marker(streams[start], NULL, &events[start]));
        OK(aqlite_recording_create(streams[start], 4096, &recordings[start]));
        if (start == 0)
            OK(hsa_shut_down());
    }
    FAILS(INVALID_QUEUE, aqlite_stream_finish(streams[0], 0));
    FAILS(INVALID_ARGUMENT, aqlite_event_wait(events[0], 0));
    FAILS(INVALID_ARGUMENT, aqlite_recording_destroy(recordings[0]));
    OK(aqlite_event_wait(events[1], FOREVER));
    OK(hsa_shut_down());
}
