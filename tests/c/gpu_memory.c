/* GPUs' descriptions and memory, on the driver model with a gfx942 and a gfx1100 that have small BARs. */
#include "client.h"

#include "../driver-model/driver_model.h"
#pragma weak driver_model_count
#pragma weak driver_model_read
#pragma weak driver_model_write

static hsa_agent_t gpu(int number) { return (hsa_agent_t){agents().handles[1 + number]}; }

static bool said(const char *words) { return strstr(aqlite_last_error(), words); }

CASE(a_gpu_lists_its_generic_isa_second)
{
    const char *names[] = {"amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-",
                           "amdgcn-amd-amdhsa--gfx9-4-generic:sramecc+:xnack-"};
    list_t isas = {0};
    OK(hsa_agent_iterate_isas(gpu(0), collect_isa, &isas));
    EQUAL(isas.count, 2);
    for (int i = 0; i < 2; i++) {
        char name[64];
        OK(hsa_isa_get_info_alt((hsa_isa_t){isas.handles[i]}, HSA_ISA_INFO_NAME, name));
        EQUAL(strcmp(name, names[i]), 0);
    }
}

CASE(the_clock_counters_are_read_together)
{
    uint64_t before = timestamp(), gpu_before = 0;
    for (int i = 0; i < 2; i++) {
        hsa_amd_clock_counters_t clocks =
            QUERY(hsa_amd_clock_counters_t, hsa_agent_get_info, gpu(0), HSA_AMD_AGENT_INFO_CLOCK_COUNTERS);
        CHECK(clocks.system_clock_counter + 1000000 > before && clocks.system_clock_counter < timestamp() + 1000000);
        CHECK(clocks.gpu_clock_counter > gpu_before);
        gpu_before = clocks.gpu_clock_counter;
        usleep(100);
    }
}

CASE(access_is_refused_for_a_gpu_out_of_reach_and_passed_over_for_the_host)
{
    hsa_agent_t list[] = {host_agent(), gpu(0), gpu(1)};
    void *memory;
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 1, 0, &memory));
    OK(hsa_amd_agents_allow_access(2, list, NULL, memory));
    FAILS(INVALID_ARGUMENT, hsa_amd_agents_allow_access(3, list, NULL, memory));
    CHECK(said("cannot reach"));
    FAILS(INVALID_ALLOCATION, hsa_amd_agents_allow_access(2, list, NULL, list));
    CHECK(said("not in an allocation"));
    OK(hsa_amd_svm_attributes_get(memory, 1, NULL, 0));
}
