/* The program that the command's tests watch. Its argument says what it does. */
#include "subject.h"

static void crash(aqlite_workgroup_t *group, void *data) { (void)group, (void)data, abort(); }

static void hang(aqlite_workgroup_t *group, void *running)
{
    (void)group;
    hsa_signal_store_screlease(*(hsa_signal_t *)running, 0);
    for (;;)
        pause();
}

__attribute__((noinline)) static void hot_loop(size_t rounds)
{
    for (volatile size_t round = 0; round < rounds; round++) {} /* The hot line. */
}

static void work(aqlite_workgroup_t *group, void *rounds) { (void)group, hot_loop((size_t)rounds); }

static hsa_status_t allocate_arguments(hsa_region_t region, void *unused)
{
    uint32_t flags = 0;
    (void)unused, hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags);
    return flags & HSA_REGION_GLOBAL_FLAG_KERNARG ? hsa_memory_allocate(region, 4096, &arguments) : HSA_STATUS_SUCCESS;
}

static uint64_t load_kernel(const char *path, const char *name)
{
    hsa_code_object_reader_t reader;
    hsa_executable_t executable;
    hsa_executable_symbol_t symbol;
    uint64_t object;
    check(hsa_code_object_reader_create_from_file(fileno(fopen(path, "r")), &reader));
    check(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
    check(hsa_executable_load_agent_code_object(executable, agent, reader, NULL, NULL));
    check(hsa_executable_freeze(executable, NULL));
    check(hsa_executable_get_symbol_by_name(executable, name, &agent, &symbol));
    check(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &object));
    check(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, &group_bytes));
    check(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE, &private_bytes));
    return object;
}

/* Three kernels and a barrier. The last kernel is timed by the program itself. */
static int use_gpu(const char *path, const char *name)
{
    hsa_amd_profiling_dispatch_time_t time;
    check(hsa_iterate_agents(find_gpu, &agent));
    check(hsa_agent_iterate_regions(agent, allocate_arguments, NULL));
    uint64_t object = load_kernel(path, name);
    hsa_queue_t *first = new_queue(), *second = new_queue();
    hsa_signal_t link = new_signal(), done = new_signal();
    check(hsa_amd_profiling_set_profiler_enabled(second, true));
    barrier(second, link, none);
    launch(second, object, done);
    launch(first, object, none);
    launch(first, object, link);
    wait_for(done);
    check(hsa_amd_profiling_get_dispatch_time(agent, done, &time));
    printf("%ld %lu", hsa_signal_load_relaxed(link), time.end - time.start);
    /* Under a trace, a GPU's stream is over an intercept queue. */
    check(aqlite_stream_default_device_queue(agent, &(aqlite_stream_t){0}));
    return hsa_shut_down();
}

/* Puts 300 empty barriers before each dispatch. */
static void pad(const void *packet, uint64_t count, uint64_t index, void *data,
                hsa_amd_queue_intercept_packet_writer write)
{
    (void)index, (void)data;
    for (int i = 0; i < 300 && *(const uint8_t *)packet == HSA_PACKET_TYPE_KERNEL_DISPATCH; i++)
        write(&(hsa_barrier_and_packet_t){.header = header(HSA_PACKET_TYPE_BARRIER_AND)}, 1);
    write(packet, count);
}

static void use_stream(uint32_t flags)
{
    aqlite_stream_t stream;
    aqlite_stream_options_t options = {.size = sizeof options, .flags = flags};
    check(aqlite_stream_create(agent, &options, &stream));
    aqlite_kernel_launch_t launch = {.size = sizeof launch, .dimensions = 1, .grid_size = {1}, .workgroup_size = {1}};
    for (launch.flags = 0; launch.flags <= AQLITE_KERNEL_PRINTS; launch.flags += AQLITE_KERNEL_PRINTS) {
        launch.kernel_object = kernel(launch.flags ? "printing" : "plain", unnamed, NULL);
        check(aqlite_stream_launch(stream, &launch, NULL, NULL));
    }
    check(aqlite_stream_finish(stream, UINT64_MAX));
}

static void *outlive(void *main_thread)
{
    pthread_join((pthread_t)main_thread, NULL);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    report("ready");
    exit(getchar());
}

int main(int argc, char **argv)
{
    const char *scenario = argv[1];
    size_t count = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    alarm(100);
    if (!strcmp(scenario, "aloof") || !strcmp(scenario, "private")) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        prctl(PR_SET_DUMPABLE, !strcmp(scenario, "aloof"));
        report("ready");
        return getchar();
    }
    check(hsa_init());
    if (!strcmp(scenario, "gpu"))
        return use_gpu(argv[2], argv[3]);
    check(aqlite_cpu_agent(&agent));
    hsa_queue_t *first = new_queue(), *second = new_queue();
    uint64_t empty = kernel(NULL, unnamed, NULL);

    if (!strcmp(scenario, "chain")) {
        is_careless = true;
        hsa_signal_t link = new_signal(), done = new_signal();
        barrier(second, link, none);
        launch(second, empty, done);
        launch(first, kernel(AWKWARD, work, (void *)100000), link);
        wait_for(done);
        return hsa_signal_load_relaxed(link) == 0 ? 7 : 1;
    } else if (!strcmp(scenario, "crash")) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        launch(first, empty, none);
        wait_for(launch(first, kernel("doomed", crash, NULL), new_signal()));
    } else if (!strcmp(scenario, "flood") || !strcmp(scenario, "unheard")) {
        if (!strcmp(scenario, "unheard"))
            report("ready"), getchar();
        while (--count)
            launch(first, empty, none);
        wait_for(launch(first, empty, new_signal()));
        report("done");
    } else if (!strcmp(scenario, "busy")) {
        uint64_t major = kernel(AWKWARD, work, (void *)3000000), minor = kernel("minor", work, (void *)1000000);
        for (int round = 0; round < 60; round++)
            launch(first, major, none), launch(first, minor, none);
        wait_for(barrier(first, none, new_signal()));
    } else if (!strcmp(scenario, "streams")) {
        use_stream(0), use_stream(AQLITE_STREAM_WORKER);
    } else if (!strcmp(scenario, "overflow")) {
        hsa_signal_t link = new_signal();
        check(hsa_amd_queue_intercept_create(agent, 256, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &first));
        check(hsa_amd_queue_intercept_register(first, pad, NULL));
        barrier(first, link, none);
        launch(first, empty, link);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        report("ready");
        return getchar();
    } else if (!strcmp(scenario, "rearmed")) {
        uint64_t object = kernel("first", unnamed, NULL);
        hsa_signal_t old = launch(first, object, new_signal()), fresh = new_signal(), done = new_signal();
        wait_for(old);
        hsa_signal_store_screlease(old, 1);
        submit(second, &(hsa_barrier_or_packet_t){.header = header(HSA_PACKET_TYPE_BARRIER_OR),
                                                  .dep_signal = {old, fresh}, .completion_signal = done});
        barrier(second, old, none);
        launch(first, object, fresh);
        wait_for(done);
    } else if (!strcmp(scenario, "headless")) {
        pthread_t thread;
        pthread_create(&thread, NULL, outlive, (void *)pthread_self());
        pthread_exit(NULL);
    } else if (!strcmp(scenario, "deadlock")) {
        hsa_signal_t a = new_signal(), b = new_signal(), c = new_signal(), running = new_signal();
        barrier(first, b, none);
        launch(first, kernel("never", unnamed, NULL), a);
        barrier(second, a, b);
        barrier(new_queue(), launch(new_queue(), kernel("stuck", hang, &running), c), none);
        wait_for(running);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        printf("%#lx %#lx %#lx", a.handle, b.handle, c.handle);
        report("");
        return getchar();
    }
    return hsa_shut_down();
}
