/* Reaches each limit of the C API at its default. `tests/limits` runs the cases under a memory cap. */
#define CASE_SECONDS 600
#include "client.h"

enum { KI = 1 << 10, MI = 1 << 20 };

/* `call` succeeds for each `i` below `limit`, and is refused for the next. */
#define REACH(limit, call)                              \
    do {                                                \
        size_t i = 0;                                   \
        hsa_status_t status;                            \
        while (!(status = (call)) && i < (limit))       \
            i++;                                        \
        EQUAL(i, limit);                                \
        FAILS(OUT_OF_RESOURCES, status);                \
    } while (0)

CASE(a_mebi_of_allocations)
{
    static void *blocks[MI + 1];
    hsa_region_t region = first_region(host_agent());
    REACH(MI, hsa_memory_allocate(region, 1, &blocks[i]));
    strcpy(blocks[0], "kept");
    OK(hsa_memory_free(blocks[MI / 2]));
    REACH(1, hsa_memory_allocate(region, 1, &blocks[MI / 2 + i * MI / 2]));
    EQUAL(strcmp(blocks[0], "kept"), 0);
    for (size_t i = 0; i < MI; i++)
        OK(hsa_memory_free(blocks[i]));
}

CASE(a_mebi_of_locks)
{
    static char bytes[MI + 1];
    void *seen;
    REACH(MI, hsa_amd_memory_lock(&bytes[i], 1, NULL, 0, &seen));
    for (size_t i = 0; i < MI; i++)
        OK(hsa_amd_memory_unlock(&bytes[i]));
    OK(hsa_amd_memory_lock(bytes, 1, NULL, 0, &seen));
}

static void count_call(void *address UNUSED, void *calls) { ++*(size_t *)calls; }

CASE(a_mebi_of_deallocation_callbacks)
{
    size_t calls = 0;
    char *memory = allocate(MI);
    REACH(MI - 1, hsa_amd_register_deallocation_callback(memory + i, count_call, &calls));
    OK(hsa_amd_memory_pool_free(memory));
    EQUAL(calls, MI - 1);
}

CASE(sixty_four_kibi_of_copies)
{
    static char from = 1, to[64 * KI + 1];
    hsa_agent_t host = host_agent();
    hsa_signal_t gate = new_signal(1), done = new_signal(64 * KI);
    REACH(64 * KI, hsa_amd_memory_async_copy(&to[i], host, &from, host, 1, 1, &gate, done));
    hsa_signal_store_screlease(gate, 0);
    await(done, 0);
    EQUAL(strlen(to), 64 * KI);
}

CASE(sixty_four_kibi_of_signal_groups)
{
    hsa_signal_t signal = new_signal(0);
    hsa_agent_t host = host_agent();
    static hsa_signal_group_t groups[64 * KI + 1];
    REACH(64 * KI, hsa_signal_group_create(1, &signal, 1, &host, &groups[i]));
    for (size_t i = 0; i < 64 * KI; i++)
        OK(hsa_signal_group_destroy(groups[i]));
    OK(hsa_signal_group_create(1, &signal, 1, &host, groups));
}

static hsa_status_t execute(const hsa_kernel_dispatch_packet_t *packet UNUSED, void *data UNUSED)
{
    return HSA_STATUS_SUCCESS;
}

CASE(sixty_four_agents)
{
    hsa_agent_t agent;
    size_t room = 64 - agents().count;
    REACH(room, aqlite_agent_create("dsp", HSA_DEVICE_TYPE_DSP, "isa", execute, NULL, &agent));
    drain(new_queue(hsa_queue_create, (hsa_agent_t){agents().handles[63]}, NULL));
}

static bool accept_table(HsaApiTable *table UNUSED, uint64_t version UNUSED, uint64_t count UNUSED,
                         const char *const *names UNUSED)
{
    return true;
}

static int unloads;
static void count_unload(void) { unloads++; }

BARE_CASE(sixteen_tools)
{
    OK(hsa_init());
    REACH(16, aqlite_tool_attach(accept_table, count_unload));
    OK(hsa_shut_down());
    EQUAL(unloads, 16);
}

static hsa_status_t count_event(const hsa_amd_event_t *event UNUSED, void *calls)
{
    ++*(int *)calls;
    return HSA_STATUS_SUCCESS;
}

static void ignore_queue(const hsa_queue_t *queue UNUSED, hsa_agent_t agent UNUSED, void *data UNUSED) {}

CASE(thirty_two_listeners)
{
    static int calls = 0;
    hsa_agent_t agent;
    OK(aqlite_agent_create("dsp", HSA_DEVICE_TYPE_DSP, "isa", execute, NULL, &agent));
    OK(hsa_amd_runtime_queue_create_register(ignore_queue, NULL));
    REACH(31, hsa_amd_register_system_event_handler(count_event, &calls));
    OK(aqlite_agent_report_memory_fault(agent, 0, HSA_AMD_MEMORY_FAULT_READ_ONLY));
    EQUAL(calls, 31);
}

CASE(sixty_four_kibi_of_executables_and_readers)
{
    static hsa_executable_t executables[64 * KI + 1];
    static hsa_code_object_reader_t readers[64 * KI + 1];
    REACH(64 * KI, hsa_executable_create_alt(HSA_PROFILE_FULL, 0, NULL, &executables[i]));
    REACH(64 * KI, hsa_code_object_reader_create_from_memory("text", 4, &readers[i]));
    for (size_t i = 0; i < 64 * KI; i++) {
        OK(hsa_executable_destroy(executables[i]));
        OK(hsa_code_object_reader_destroy(readers[i]));
    }
}

CASE(sixty_four_kibi_of_code_objects)
{
    static char bytes[4096];
    static hsa_code_object_t objects[64 * KI + 1];
    size_t size = fread(bytes, 1, sizeof bytes, fopen(EMPTY_CODE_OBJECT, "rb"));
    REACH(64 * KI, hsa_code_object_deserialize(bytes, size, NULL, &objects[i]));
    for (size_t i = 0; i < 64 * KI; i++)
        OK(hsa_code_object_destroy(objects[i]));
}

CASE(sixty_four_kibi_of_services)
{
    static aqlite_services_t services[64 * KI + 1];
    hsa_agent_t agent = cpu_agent();
    REACH(64 * KI, aqlite_services_create(agent, 64, false, &services[i]));
    for (size_t i = 0; i < 64 * KI; i++)
        OK(aqlite_services_destroy(services[i]));
}

static hsa_status_t define(hsa_executable_t executable, size_t number)
{
    static char variable;
    char name[16];
    snprintf(name, sizeof name, "%zx", number);
    return hsa_executable_global_variable_define(executable, name, &variable);
}

CASE(sixteen_mebi_of_symbols)
{
    hsa_executable_t executable;
    OK(hsa_executable_create_alt(HSA_PROFILE_FULL, 0, NULL, &executable));
    REACH(16 * MI, define(executable, i));
    FAILS(VARIABLE_ALREADY_DEFINED, define(executable, 0));
    FAILS(VARIABLE_ALREADY_DEFINED, define(executable, 16 * MI - 1));
}

static hsa_status_t create_intercepted(hsa_queue_t **queue)
{
    return hsa_amd_queue_intercept_create(cpu_agent(), 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, queue);
}

/* 512 intercept queues would take 2 GiB of address space, so the cap comes before the limit. */
CASE(the_memory_cap_itself)
{
    hsa_queue_t *queues[KI];
    size_t count = 0;
    hsa_status_t status;
    while (!(status = create_intercepted(&queues[count])))
        count++;
    EQUAL(status, HSA_STATUS_ERROR_OUT_OF_RESOURCES);
    CHECK(count > 0 && count < 512);
    for (size_t i = 0; i < count; i++)
        drain(queues[i]);
    OK(hsa_queue_destroy(queues[0]));
    UNTIL(create_intercepted(queues) == HSA_STATUS_SUCCESS);
    drain(queues[0]);
}
