/* Simulated agents, and system events. */
#include "client.h"

#define ISA "amdgcn-amd-amdhsa--gfx90a:xnack-"

/* The kernel object says what to do: 1 adds up the grid's size, and any other is a status. */
static hsa_status_t execute(const hsa_kernel_dispatch_packet_t *packet, void *total)
{
    if (packet->kernel_object != 1)
        return packet->kernel_object;
    *(uint64_t *)total += packet->grid_size_x;
    return HSA_STATUS_SUCCESS;
}

static uint64_t total;

static hsa_agent_t simulator(void)
{
    hsa_agent_t agent;
    OK(aqlite_agent_create("gfx90a", HSA_DEVICE_TYPE_GPU, ISA, execute, &total, &agent));
    return agent;
}

CASE(it_is_listed_before_the_cpu_agent_and_answers_as_described)
{
    hsa_agent_t agent = simulator();
    char text[64];
    EQUAL(agents().count, 3);
    EQUAL(agents().handles[1], agent.handle);
    OK(hsa_agent_get_info(agent, HSA_AGENT_INFO_NAME, text));
    EQUAL(strcmp(text, "gfx90a"), 0);
    EQUAL(QUERY(uint32_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_DEVICE), HSA_DEVICE_TYPE_GPU);
    EQUAL(QUERY(uint32_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_WAVEFRONT_SIZE), 64);
    OK(hsa_isa_get_info_alt(QUERY(hsa_isa_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_ISA), HSA_ISA_INFO_NAME, text));
    EQUAL(strcmp(text, ISA), 0);

    list_t regions = {0};
    uint32_t flags = 0;
    OK(hsa_agent_iterate_regions(agent, collect_region, &regions));
    for (size_t i = 0; i < regions.count; i++)
        flags |= QUERY(uint32_t, hsa_region_get_info, (hsa_region_t){regions.handles[i]}, HSA_REGION_INFO_GLOBAL_FLAGS);
    CHECK(flags & HSA_REGION_GLOBAL_FLAG_KERNARG);
}

CASE(the_hook_gets_each_dispatch_once_and_barriers_are_done_for_it)
{
    hsa_agent_t agent = simulator();
    hsa_queue_t *queues[] = {new_queue(hsa_queue_create, agent, NULL),
                             new_queue(hsa_amd_queue_intercept_create, agent, NULL)};
    hsa_signal_t first_done = new_signal(1), done = new_signal(1);
    barrier(queues[1], first_done, NO_SIGNAL);
    dispatch(queues[1], 1, 5000, NULL, done);
    for (int i = 0; i < 200; i++)
        dispatch(queues[0], 1, 1000, NULL, i == 199 ? first_done : NO_SIGNAL);
    await(done, 0);
    EQUAL(total, 205000);
    EQUAL(QUERY(hsa_agent_t, hsa_amd_queue_get_info, queues[1], HSA_AMD_QUEUE_INFO_AGENT).handle, agent.handle);
}

CASE(a_failing_hook_faults_its_queue)
{
    hsa_agent_t agent = simulator();
    hsa_status_t given[] = {HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION, HSA_STATUS_ERROR_INVALID_CACHE};
    hsa_status_t reported[] = {HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION, HSA_STATUS_ERROR_EXCEPTION};
    for (size_t i = 0; i < COUNT(given); i++) {
        fault_t fault = {0};
        hsa_signal_t done = new_signal(1);
        dispatch(new_queue(hsa_queue_create, agent, &fault), given[i], 1, NULL, done);
        UNTIL(fault.calls);
        EQUAL(fault.status, reported[i]);
        EQUAL(hsa_signal_load_scacquire(done), 1);
    }
}

CASE(its_memory_takes_copies)
{
    hsa_agent_t agent = simulator();
    hsa_signal_t done = new_signal(1);
    char *memory, back[6];
    OK(hsa_amd_memory_pool_allocate(first_pool(agent), 6, 0, (void **)&memory));
    OK(hsa_amd_memory_async_copy(memory, agent, "hello", host_agent(), 6, 0, NULL, done));
    await(done, 0);
    OK(hsa_memory_copy(back, memory, 6));
    EQUAL(strcmp(back, "hello"), 0);
}

CASE(creation_checks_its_arguments_and_has_a_limit)
{
    hsa_agent_t agent;
    char long_name[65] = {0};
    memset(long_name, 'x', 64);
    FAILS(INVALID_ARGUMENT, aqlite_agent_create(NULL, HSA_DEVICE_TYPE_DSP, "isa", execute, NULL, &agent));
    FAILS(INVALID_ARGUMENT, aqlite_agent_create(long_name, HSA_DEVICE_TYPE_DSP, "isa", execute, NULL, &agent));
    FAILS(INVALID_ARGUMENT, aqlite_agent_create("dsp", 4, "isa", execute, NULL, &agent));
    FAILS(INVALID_ARGUMENT, aqlite_agent_create("dsp", HSA_DEVICE_TYPE_DSP, "", execute, NULL, &agent));
    FAILS(INVALID_ARGUMENT, aqlite_agent_create("dsp", HSA_DEVICE_TYPE_DSP, "isa", NULL, NULL, &agent));
    FAILS(INVALID_ARGUMENT, aqlite_agent_create("dsp", HSA_DEVICE_TYPE_DSP, "isa", execute, NULL, NULL));
    while (agents().count < 64)
        OK(aqlite_agent_create("dsp", HSA_DEVICE_TYPE_DSP, "isa", execute, NULL, &agent));
    FAILS(OUT_OF_RESOURCES, aqlite_agent_create("dsp", HSA_DEVICE_TYPE_DSP, "isa", execute, NULL, &agent));
}

static hsa_status_t note_event(const hsa_amd_event_t *event, void *seen)
{
    *(hsa_amd_event_t *)seen = *event;
    return HSA_STATUS_SUCCESS;
}

CASE(a_memory_fault_reaches_every_system_event_handler)
{
    hsa_agent_t agent = simulator();
    static hsa_amd_event_t seen[2];
    OK(hsa_amd_register_system_event_handler(note_event, &seen[0]));
    OK(hsa_amd_register_system_event_handler(note_event, &seen[1]));
    FAILS(INVALID_ARGUMENT, hsa_amd_register_system_event_handler(NULL, NULL));
    OK(aqlite_agent_report_memory_fault(agent, 0xDEAD000, HSA_AMD_MEMORY_FAULT_READ_ONLY));
    for (int i = 0; i < 2; i++) {
        EQUAL(seen[i].event_type, HSA_AMD_GPU_MEMORY_FAULT_EVENT);
        EQUAL(seen[i].memory_fault.agent.handle, agent.handle);
        EQUAL(seen[i].memory_fault.virtual_address, 0xDEAD000);
        EQUAL(seen[i].memory_fault.fault_reason_mask, HSA_AMD_MEMORY_FAULT_READ_ONLY);
    }
}
