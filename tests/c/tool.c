/* A tool as profilers write them: it turns the program's queues into intercept queues. It also
 * gives the program a simulated agent. It reports on standard output. */
#include <aqlite/aqlite.h>
#include <stdio.h>

static CoreApiTable core;
static AmdExtTable amd;
static unsigned packets, queues, loads;

static void count(const void *some, uint64_t number, uint64_t index, void *data,
                  hsa_amd_queue_intercept_packet_writer write)
{
    (void)index, (void)data;
    packets += number;
    write(some, number);
}

static hsa_status_t create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                           void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data,
                           uint32_t private_size, uint32_t group_size, hsa_queue_t **queue)
{
    hsa_status_t status = amd.hsa_amd_queue_intercept_create_fn(agent, size, type, callback, data,
                                                                private_size, group_size, queue);
    return status ? status : amd.hsa_amd_queue_intercept_register_fn(*queue, count, NULL);
}

static hsa_signal_value_t load(hsa_signal_t signal)
{
    loads++;
    return core.hsa_signal_load_scacquire_fn(signal);
}

static hsa_status_t shut_down(void)
{
    hsa_status_t status = core.hsa_shut_down_fn();
    puts("shut down");
    return status;
}

static void note_queue(const hsa_queue_t *queue, hsa_agent_t agent, void *data)
{
    (void)queue, (void)agent, (void)data;
    queues++;
}

static hsa_status_t execute(const hsa_kernel_dispatch_packet_t *packet, void *data)
{
    (void)data;
    printf("simulated %u\n", packet->grid_size_x);
    return HSA_STATUS_SUCCESS;
}

bool OnLoad(HsaApiTable *table, uint64_t version, uint64_t failed_count, const char *const *failed)
{
    hsa_agent_t agent;
    printf("loaded %d", (int)version);
    for (uint64_t i = 0; i < failed_count; i++)
        printf(" [%s]", failed[i]);
    puts("");
    core = *table->core_, amd = *table->amd_ext_, packets = queues = loads = 0;
    table->core_->hsa_queue_create_fn = create;
    table->core_->hsa_signal_load_scacquire_fn = load;
    table->core_->hsa_shut_down_fn = shut_down;
    return table->version.minor_id == sizeof *table && core.version.minor_id == sizeof core &&
           amd.version.minor_id == sizeof amd &&
           table->pc_sampling_ext_->version.minor_id == sizeof(PcSamplingExtTable) &&
           !amd.hsa_amd_runtime_queue_create_register_fn(note_queue, NULL) &&
           !aqlite_agent_create("toy", HSA_DEVICE_TYPE_GPU, "toy", execute, NULL, &agent);
}

void OnUnload(void)
{
    uint64_t now;
    printf("unloaded %u packets, %u loads, %u queues, status %d\n", packets, loads, queues,
           hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &now));
}
