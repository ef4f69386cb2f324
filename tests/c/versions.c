/* Programs built against an older or a newer aqlite.h. */
#include "client.h"

#include "versions.h"

static int requests_for_storage;

static void count_requests(aqlite_log_level_t level UNUSED, const char *message, void *data UNUSED)
{
    requests_for_storage += strstr(message, "bytes of storage") != NULL;
}

BARE_CASE(a_configuration_of_any_version_starts_the_runtime)
{
    /* The storage is too small, so a start shows that it was not seen. */
    static char storage[64];
    aqlite_config_t config = {.size = sizeof config, .max_signals = 1, .storage = storage, .storage_size = 64};
    OK(aqlite_log_set_callback(count_requests, NULL));
    FAILS(OUT_OF_RESOURCES, aqlite_init(&config));
    FAILS(OUT_OF_RESOURCES, aqlite_init(newer(&config, 0)));
    EQUAL(requests_for_storage, 2);
    FAILS(INVALID_ARGUMENT, aqlite_init(newer(&config, 1)));
    OK(aqlite_init(OLDER(config, storage)));
    hsa_signal_t signal = new_signal(0);
    FAILS(OUT_OF_RESOURCES, hsa_signal_create(0, 0, NULL, &signal));
    OK(hsa_shut_down());
    OK(aqlite_init(resized(OLDER(config, storage), 4096)));
    OK(hsa_shut_down());
}

BARE_CASE(what_is_not_a_size_is_refused)
{
    aqlite_config_t config = {.size = sizeof config};
    uint32_t sizes[] = {0, sizeof(void *), sizeof config - 4, sizeof config + 1, 4104, UINT32_MAX - 7};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        aqlite_config_t *copy = resized(&config, sizeof config);
        copy->size = sizes[i];
        FAILS(INVALID_ARGUMENT, aqlite_init(copy));
    }
    config.reserved = 1;
    FAILS(INVALID_ARGUMENT, aqlite_init(&config));
}

CASE(stream_options_of_any_version_make_a_stream)
{
    aqlite_stream_t stream;
    aqlite_event_t event;
    uint64_t start, end;
    aqlite_stream_options_t options = {.size = sizeof options, .flags = AQLITE_STREAM_PROFILING};
    FAILS(INVALID_ARGUMENT, aqlite_stream_create(cpu_agent(), newer(&options, 1), &stream));
    FAILS(INVALID_ARGUMENT, aqlite_stream_create(cpu_agent(), &(aqlite_stream_options_t){0}, &stream));
    void *versions[] = {OLDER(options, cu_mask), newer(&options, 0)};
    for (size_t i = 0; i < COUNT(versions); i++) {
        OK(aqlite_stream_create(cpu_agent(), versions[i], &stream));
        OK(aqlite_stream_marker(stream, NULL, &event));
        OK(aqlite_event_wait(event, UINT64_MAX));
        OK(aqlite_event_timestamps(event, &start, &end));
    }
}

static _Atomic int calls;

static void count_call(aqlite_workgroup_t *group UNUSED, void *data UNUSED) { calls++; }

static aqlite_kernel_launch_t three_calls(void)
{
    return (aqlite_kernel_launch_t){.size = sizeof(aqlite_kernel_launch_t), .kernel_object = kernel(count_call),
                                    .dimensions = 1, .grid_size = {3}, .workgroup_size = {1}};
}

CASE(a_launch_of_any_version_runs_and_is_recorded)
{
    aqlite_stream_t stream;
    aqlite_recording_t recording;
    aqlite_kernel_launch_t launch = three_calls();
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    OK(aqlite_recording_create(stream, 4096, &recording));
    void *versions[] = {OLDER(launch, device_queue), newer(&launch, 0)};
    for (size_t i = 0; i < COUNT(versions); i++) {
        OK(aqlite_stream_launch(stream, versions[i], NULL, NULL));
        OK(aqlite_recording_launch(recording, versions[i], NULL));
    }
    FAILS(INVALID_ARGUMENT, aqlite_stream_launch(stream, newer(&launch, 1), NULL, NULL));
    FAILS(INVALID_ARGUMENT, aqlite_recording_launch(recording, newer(&launch, 1), NULL));
    launch.size = 0;
    FAILS(INVALID_ARGUMENT, aqlite_stream_launch(stream, &launch, NULL, NULL));
    OK(aqlite_stream_replay(stream, recording, NULL, NULL));
    OK(aqlite_stream_finish(stream, UINT64_MAX));
    EQUAL(calls, 12);
}

CASE(unknown_flags_and_reserved_words_are_refused)
{
    aqlite_stream_t stream, other;
    aqlite_event_t event;
    aqlite_kernel_launch_t launch = three_calls();
    aqlite_stream_options_t options = {.size = sizeof options};
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    for (options.flags = AQLITE_STREAM_NO_HAZARD_TRACKING << 1; options.flags; options.flags <<= 1)
        FAILS(INVALID_ARGUMENT, aqlite_stream_create(cpu_agent(), &options, &other));
    for (launch.flags = AQLITE_KERNEL_PRINTS << 1; launch.flags; launch.flags <<= 1)
        FAILS(INVALID_ARGUMENT, aqlite_stream_launch(stream, &launch, NULL, NULL));
    aqlite_order_t order = {0};
    for (order.flags = AQLITE_ORDER_SYSTEM_SCOPE << 1; order.flags; order.flags <<= 1)
        FAILS(INVALID_ARGUMENT, aqlite_stream_marker(stream, &order, NULL));
    for (size_t i = 0; i < COUNT(order.reserved); i++) {
        order.reserved[i] = 1;
        FAILS(INVALID_ARGUMENT, aqlite_stream_launch(stream, &launch, &order, NULL));
        order.reserved[i] = 0;
    }
    FAILS(INVALID_INDEX, aqlite_stream_last(stream, &event));
    OK(aqlite_stream_launch(stream, &launch, &order, NULL));
}

CASE(what_this_version_does_not_count_is_zero)
{
    aqlite_stream_t stream;
    aqlite_kernel_launch_t launch = three_calls();
    aqlite_counters_t counters;
    memset(&counters, 0xFF, sizeof counters);
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    OK(aqlite_stream_begin_counters(stream, NULL, NULL));
    OK(aqlite_stream_launch(stream, &launch, NULL, NULL));
    OK(aqlite_stream_end_counters(stream, &counters, NULL, NULL));
    OK(aqlite_stream_finish(stream, UINT64_MAX));
    EQUAL(counters.workgroups, 3);
    for (size_t i = 0; i < COUNT(counters.reserved); i++)
        EQUAL(counters.reserved[i], 0);
}
