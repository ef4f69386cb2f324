/* Start-up, and the queries about the system, agents, caches and instruction sets. */
#include "client.h"

#define AGENT(type, agent, attribute) QUERY(type, hsa_agent_get_info, agent, attribute)

BARE_CASE(initialisation_counts_and_repeats)
{
    uint64_t now;
    hsa_agent_t earlier = {0};
    for (int life = 0; life < 3; life++) {
        FAILS(NOT_INITIALIZED, hsa_shut_down());
        OK(hsa_init());
        OK(hsa_init());
        FAILS(INVALID_AGENT, hsa_agent_get_info(earlier, HSA_AGENT_INFO_NODE, &now));
        earlier = cpu_agent();
        OK(hsa_shut_down());
        drain(new_queue(hsa_queue_create, earlier, NULL));
        OK(hsa_shut_down());
        FAILS(NOT_INITIALIZED, hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &now));
    }
}

static void *start_and_stop(void *unused)
{
    for (int i = 0; i < 200; i++) {
        OK(hsa_init());
        OK(hsa_signal_destroy(new_signal(1)));
        OK(hsa_shut_down());
    }
    return unused;
}

BARE_CASE(threads_start_and_stop_at_once)
{
    pthread_t threads[] = {spawn(start_and_stop, NULL), spawn(start_and_stop, NULL)};
    start_and_stop(NULL);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    FAILS(NOT_INITIALIZED, hsa_shut_down());
}

static int callback_stage;

static void init_during_shut_down(void *status)
{
    uint64_t now;
    __atomic_store_n(&callback_stage, 1, __ATOMIC_RELEASE);
    while (hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &now) == HSA_STATUS_SUCCESS)
        usleep(100);
    *(hsa_status_t *)status = hsa_init();
}

BARE_CASE(a_callback_cannot_restart_the_runtime_that_is_waiting_for_it)
{
    hsa_status_t status = HSA_STATUS_SUCCESS;
    OK(hsa_init());
    OK(hsa_amd_async_function(init_during_shut_down, &status));
    while (!__atomic_load_n(&callback_stage, __ATOMIC_ACQUIRE))
        usleep(100);
    OK(hsa_shut_down());
    FAILS(INVALID_RUNTIME_STATE, status);
}

BARE_CASE(status_strings_name_their_status)
{
    const char *text;
    OK(hsa_status_string(HSA_STATUS_SUCCESS, &text));
    EQUAL(strcmp(text, "HSA_STATUS_SUCCESS: The call succeeded."), 0);
    OK(hsa_status_string(HSA_STATUS_ERROR_INVALID_ISA_NAME, &text));
    CHECK(strstr(text, "HSA_STATUS_ERROR_INVALID_ISA_NAME: ") == text);
    FAILS(INVALID_ARGUMENT, hsa_status_string(0x101A, &text));
    FAILS(INVALID_ARGUMENT, hsa_status_string(HSA_STATUS_SUCCESS, NULL));
}

CASE(timestamps_advance_at_the_stated_rate)
{
    uint64_t frequency, start = timestamp();
    OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &frequency));
    usleep(20000);
    CHECK(timestamp() - start >= frequency / 50);
    CHECK(timestamp() - start < frequency * 50);
    FAILS(INVALID_ARGUMENT, hsa_system_get_info(99, &start));
    FAILS(INVALID_ARGUMENT, hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, NULL));
}

CASE(extensions_are_advertised_only_where_they_work)
{
    uint8_t bits[128];
    uint16_t minor;
    bool supported;
    const char *name;
    void *table[32];
    OK(hsa_system_get_info(HSA_SYSTEM_INFO_EXTENSIONS, bits));
    for (uint16_t id = 0; id < 1024; id++) {
        if (id > HSA_EXTENSION_STD_LAST && (id < HSA_AMD_FIRST_EXTENSION || id > HSA_AMD_LAST_EXTENSION)) {
            FAILS(INVALID_ARGUMENT, hsa_extension_get_name(id, &name));
            FAILS(INVALID_ARGUMENT, hsa_system_extension_supported(id, 1, 0, &supported));
            FAILS(INVALID_ARGUMENT, hsa_agent_extension_supported(id, cpu_agent(), 1, 0, &supported));
            FAILS(INVALID_ARGUMENT, hsa_system_get_extension_table(id, 1, 0, table));
            continue;
        }
        OK(hsa_extension_get_name(id, &name));
        CHECK(strstr(name, "HSA_EXTENSION_") == name);
        OK(hsa_system_major_extension_supported(id, 1, &minor, &supported));
        EQUAL(supported, bits[id / 8] >> id % 8 & 1);
        OK(hsa_system_major_extension_supported(id, 2, &minor, &supported));
        CHECK(!supported);
    }
    EQUAL(bits[0], 0);
    OK(hsa_agent_major_extension_supported(HSA_EXTENSION_IMAGES, cpu_agent(), 1, &minor, &supported));
    CHECK(!supported);
    OK(hsa_agent_extension_supported(HSA_EXTENSION_AMD_PROFILER, cpu_agent(), 1, 0, &supported));
    CHECK(supported);
    EQUAL(hsa_system_get_major_extension_table(HSA_EXTENSION_IMAGES, 1, sizeof table, table), HSA_STATUS_ERROR);
    /* The answer depends on the features; virtual_memory.c checks it. */
    OK(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED, &supported));
    OK(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED, &supported));
    CHECK(!supported);
    FAILS(NOT_SUPPORTED, hsa_amd_interop_unmap_buffer(table));

    FAILS(INVALID_ARGUMENT, hsa_extension_get_name(0, NULL));
    FAILS(INVALID_ARGUMENT, hsa_system_major_extension_supported(0, 1, NULL, &supported));
    FAILS(INVALID_ARGUMENT, hsa_system_major_extension_supported(0, 1, &minor, NULL));
    FAILS(INVALID_ARGUMENT, hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, 8, NULL));
    FAILS(INVALID_AGENT, hsa_agent_extension_supported(0, MADE_UP(hsa_agent_t), 1, 0, &supported));
}

static hsa_status_t stop_at_first(hsa_agent_t agent UNUSED, void *calls)
{
    ++*(int *)calls;
    return HSA_STATUS_INFO_BREAK;
}

CASE(the_host_comes_first_and_then_the_cpu_agent)
{
    EQUAL(agents().count, 2);
    EQUAL(AGENT(uint32_t, host_agent(), HSA_AGENT_INFO_DEVICE), HSA_DEVICE_TYPE_CPU);
    EQUAL(AGENT(uint32_t, host_agent(), HSA_AGENT_INFO_FEATURE), 0);
    EQUAL(AGENT(uint32_t, cpu_agent(), HSA_AGENT_INFO_FEATURE), HSA_AGENT_FEATURE_KERNEL_DISPATCH);
    CHECK(AGENT(uint32_t, cpu_agent(), HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT) >= 1);
    int calls = 0;
    EQUAL(hsa_iterate_agents(stop_at_first, &calls), HSA_STATUS_INFO_BREAK);
    EQUAL(calls, 1);
    FAILS(INVALID_ARGUMENT, hsa_iterate_agents(NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_agent_get_info(cpu_agent(), 99, &calls));
    FAILS(INVALID_ARGUMENT, hsa_agent_get_info(cpu_agent(), HSA_AGENT_INFO_NODE, NULL));
    FAILS(INVALID_AGENT, hsa_agent_get_info(MADE_UP(hsa_agent_t), HSA_AGENT_INFO_NODE, &calls));
    FAILS(INVALID_AGENT, hsa_agent_get_info((hsa_agent_t){first_region(host_agent()).handle},
                                            HSA_AGENT_INFO_NODE, &calls));
}

/* How many bytes a query writes: those that come out the same over two backgrounds. */
#define WRITTEN(call)                                     \
    ({                                                    \
        uint8_t out[256], first[256];                     \
        memset(out, 0x55, sizeof out);                    \
        OK(call);                                         \
        memcpy(first, out, sizeof out);                   \
        memset(out, 0xAA, sizeof out);                    \
        OK(call);                                         \
        size_t size_ = sizeof out;                        \
        while (size_ && first[size_ - 1] == 0x55 && out[size_ - 1] == 0xAA) \
            size_--;                                      \
        size_;                                            \
    })

CASE(every_attribute_has_its_documented_size)
{
    static const uint8_t system[] = {2, 2, 8, 8, 8, 4, 4, 128};
    static const uint8_t amd_system[] = {8, 1, 1, 1, 1, 1, 1, 2, 2};
    static const uint8_t agent[] = {64, 64, 4, 4, 4, 4, 4, 6, 4, 12, 4, 4, 4, 4, 4, 4, 4, 4, 16, 8, 128, 2, 2, 4, 1};
    static const uint8_t amd_agent[] = {4, 4, 4, 4, 4, 4, 4, 4, 4, 64, 4, 4, 4, 4, 16, 4, 1, 7, 4, 1, 4, 8, 8};
    static const uint8_t later_amd_agent[] = {4, 4, 4, 4, 4, 0, 0, 0, 0, 4, 4, 4, 8, 8, 8, 8, 8, 32, 1, 0, 1};
    static const uint8_t isa[] = {4, 0, 0, 0, 0, 2, 2, 3, 3, 1, 0, 0, 6, 4, 12, 0, 8, 4};
    static const uint8_t region[] = {4, 4, 8, 0, 8, 1, 8, 8, 4};
    static const uint8_t pool[] = {4, 4, 8, 0, 0, 1, 8, 8, 0, 0, 0, 0, 0, 0, 0, 1, 8, 4, 8};
#define SIZES(sizes, call)                    \
    for (unsigned i = 0; i < COUNT(sizes); i++) \
        if (sizes[i])                         \
            EQUAL(WRITTEN(call) << 8 | i, sizes[i] << 8 | i);
    SIZES(system, hsa_system_get_info(i, out))
    SIZES(amd_system, hsa_system_get_info(0x200 + i, out))
    for (size_t each = 0; each < agents().count; each++) {
        hsa_agent_t one = {agents().handles[each]};
        SIZES(agent, hsa_agent_get_info(one, i, out))
        SIZES(amd_agent, hsa_agent_get_info(one, 0xA000 + i, out))
        SIZES(later_amd_agent, hsa_agent_get_info(one, 0xA107 + i, out))
        SIZES(region, hsa_region_get_info(first_region(one), i, out))
        SIZES(pool, hsa_amd_memory_pool_get_info(first_pool(one), i, out))
    }
    SIZES(isa, hsa_isa_get_info_alt(AGENT(hsa_isa_t, cpu_agent(), HSA_AGENT_INFO_ISA), i, out))
}

CASE(caches_match_the_agent_s_sizes)
{
    uint32_t sizes[4], known = 0;
    list_t caches = {0};
    OK(hsa_agent_get_info(host_agent(), HSA_AGENT_INFO_CACHE_SIZE, sizes));
    OK(hsa_agent_iterate_caches(host_agent(), collect_cache, &caches));
    for (int level = 0; level < 4; level++)
        known += sizes[level] != 0;
    EQUAL(caches.count, known);
    for (size_t i = 0; i < caches.count; i++) {
        hsa_cache_t cache = {caches.handles[i]};
        char name[128];
        uint8_t level = QUERY(uint8_t, hsa_cache_get_info, cache, HSA_CACHE_INFO_LEVEL);
        EQUAL(QUERY(uint32_t, hsa_cache_get_info, cache, HSA_CACHE_INFO_SIZE), sizes[level - 1]);
        OK(hsa_cache_get_info(cache, HSA_CACHE_INFO_NAME, name));
        EQUAL(QUERY(uint32_t, hsa_cache_get_info, cache, HSA_CACHE_INFO_NAME_LENGTH), strlen(name));
        FAILS(INVALID_ARGUMENT, hsa_cache_get_info(cache, 4, name));
    }
    FAILS(INVALID_CACHE, hsa_cache_get_info(MADE_UP(hsa_cache_t), HSA_CACHE_INFO_SIZE, sizes));
    FAILS(INVALID_ARGUMENT, hsa_agent_iterate_caches(host_agent(), NULL, NULL));
    FAILS(INVALID_AGENT, hsa_agent_iterate_caches(MADE_UP(hsa_agent_t), collect_cache, &caches));
}

static hsa_isa_t named(const char *name)
{
    hsa_isa_t isa;
    OK(hsa_isa_from_name(name, &isa));
    return isa;
}

static bool runs_on(const char *code, const char *agent)
{
    bool result;
    OK(hsa_isa_compatible(named(code), named(agent), &result));
    return result;
}

CASE(instruction_sets_round_trip_through_their_names)
{
    list_t isas = {0}, wavefronts = {0};
    char name[64];
    uint32_t number;
    uint16_t mask;
    bool result;
    hsa_round_method_t method;
    OK(hsa_agent_iterate_isas(host_agent(), collect_isa, &isas));
    EQUAL(isas.count, 0);
    OK(hsa_agent_iterate_isas(cpu_agent(), collect_isa, &isas));
    EQUAL(isas.count, 1);
    hsa_isa_t isa = {isas.handles[0]}, made_up = MADE_UP(hsa_isa_t);
    OK(hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name));
    EQUAL(named(name).handle, isa.handle);
    OK(hsa_isa_iterate_wavefronts(isa, collect_wavefront, &wavefronts));
    hsa_wavefront_t wavefront = {wavefronts.handles[0]};
    EQUAL(QUERY(uint32_t, hsa_wavefront_get_info, wavefront, HSA_WAVEFRONT_INFO_SIZE), 1);
    OK(hsa_isa_get_round_method(isa, HSA_FP_TYPE_32, HSA_FLUSH_MODE_FTZ, &method));
    OK(hsa_isa_get_exception_policies(isa, HSA_PROFILE_FULL, &mask));
    OK(hsa_agent_get_exception_policies(cpu_agent(), HSA_PROFILE_FULL, &mask));

    CHECK(runs_on("amdgcn-amd-amdhsa--gfx90a", "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-"));
    CHECK(!runs_on("amdgcn-amd-amdhsa--gfx90a:xnack+", "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-"));
    CHECK(!runs_on("amdgcn-amd-amdhsa--gfx1100", "amdgcn-amd-amdhsa--gfx1101"));
    CHECK(!runs_on("amdgcn-amd-amdhsa--gfx1100", name));

    FAILS(INVALID_ISA_NAME, hsa_isa_from_name("amdgcn-amd-amdhsa--gfx9999", &isa));
    FAILS(INVALID_ISA_NAME, hsa_isa_from_name("", &isa));
    FAILS(INVALID_ARGUMENT, hsa_isa_from_name(NULL, &isa));
    FAILS(INVALID_ARGUMENT, hsa_isa_from_name(name, NULL));
    FAILS(INVALID_ISA, hsa_isa_get_info_alt(made_up, HSA_ISA_INFO_NAME, name));
    FAILS(INVALID_ARGUMENT, hsa_isa_get_info_alt(isa, 99, name));
    FAILS(INVALID_INDEX, hsa_isa_get_info(isa, HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONT_SIZE, 1, &number));
    FAILS(INVALID_ISA, hsa_isa_compatible(isa, made_up, &result));
    FAILS(INVALID_ARGUMENT, hsa_isa_compatible(isa, isa, NULL));
    FAILS(INVALID_ARGUMENT, hsa_isa_get_round_method(isa, 3, HSA_FLUSH_MODE_FTZ, &method));
    FAILS(INVALID_ARGUMENT, hsa_isa_get_round_method(isa, HSA_FP_TYPE_32, 0, &method));
    FAILS(INVALID_ARGUMENT, hsa_isa_get_exception_policies(isa, 2, &mask));
    FAILS(INVALID_ARGUMENT, hsa_agent_get_exception_policies(cpu_agent(), 2, &mask));
    FAILS(INVALID_WAVEFRONT, hsa_wavefront_get_info(MADE_UP(hsa_wavefront_t), 0, &number));
    FAILS(INVALID_ARGUMENT, hsa_wavefront_get_info(wavefront, 1, &number));
    FAILS(INVALID_ARGUMENT, hsa_isa_iterate_wavefronts(isa, NULL, NULL));
}

CASE(the_coherency_type_is_remembered)
{
    hsa_amd_coherency_type_t type;
    OK(hsa_amd_coherency_get_type(cpu_agent(), &type));
    EQUAL(type, HSA_AMD_COHERENCY_TYPE_COHERENT);
    OK(hsa_amd_coherency_set_type(cpu_agent(), HSA_AMD_COHERENCY_TYPE_NONCOHERENT));
    OK(hsa_amd_coherency_get_type(cpu_agent(), &type));
    EQUAL(type, HSA_AMD_COHERENCY_TYPE_NONCOHERENT);
    FAILS(INVALID_ARGUMENT, hsa_amd_coherency_set_type(cpu_agent(), 2));
    FAILS(INVALID_ARGUMENT, hsa_amd_coherency_get_type(cpu_agent(), NULL));
    FAILS(INVALID_AGENT, hsa_amd_coherency_get_type(MADE_UP(hsa_agent_t), &type));
}
