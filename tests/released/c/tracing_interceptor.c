/* Prints each packet on its way through an intercept queue. */
#include "common.h"

/* It may also drop packets, change them or write more. */
static void trace(const void *packets, uint64_t count, uint64_t index, void *file,
                  hsa_amd_queue_intercept_packet_writer write)
{
    for (uint64_t i = 0; i < count; i++) {
        const hsa_kernel_dispatch_packet_t *packet = (const hsa_kernel_dispatch_packet_t *)packets + i;
        fprintf(file, "packet %llu: ", (unsigned long long)index);
        if ((uint8_t)packet->header == HSA_PACKET_TYPE_KERNEL_DISPATCH)
            fprintf(file, "dispatch of %u items\n", packet->grid_size_x);
        else
            fprintf(file, "barrier\n");
    }
    write(packets, count);
}

static void idle(aqlite_workgroup_t *group, void *data) { (void)group, (void)data; }

int main(void)
{
    hsa_agent_t agent;
    hsa_queue_t *queue;
    uint64_t kernel;

    check(hsa_init());
    check(aqlite_cpu_agent(&agent));
    check(aqlite_kernel_register("idle", idle, NULL, &kernel));
    check(hsa_amd_queue_intercept_create(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    check(hsa_amd_queue_intercept_register(queue, trace, stdout));

    hsa_kernel_dispatch_packet_t work = dispatch_1d(kernel, 1000, NULL);
    hsa_barrier_and_packet_t end = {.header = header(HSA_PACKET_TYPE_BARRIER_AND)};
    check(hsa_signal_create(1, 0, NULL, &end.completion_signal));
    submit(queue, &work);
    submit(queue, &end);
    wait_for(end.completion_signal);

    check(hsa_shut_down());
}
