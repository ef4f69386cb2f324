/* Squares a thousand numbers on the CPU agent.
 *
 *     cc first_dispatch.c $(pkg-config --cflags --libs aqlite) */
#include "common.h"

/* A native kernel is called once for each workgroup. */
static void square(aqlite_workgroup_t *group, void *data)
{
    uint32_t *numbers = group->arguments;
    (void)data;
    for (uint32_t i = group->start[0]; i < group->start[0] + group->size[0]; i++)
        numbers[i] = i * i;
}

int main(void)
{
    static uint32_t numbers[1000];
    hsa_agent_t agent;
    hsa_queue_t *queue;
    uint64_t kernel;

    check(hsa_init());
    check(aqlite_cpu_agent(&agent));
    check(aqlite_kernel_register("square", square, NULL, &kernel));
    check(hsa_queue_create(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));

    hsa_kernel_dispatch_packet_t packet = dispatch_1d(kernel, 1000, numbers);
    check(hsa_signal_create(1, 0, NULL, &packet.completion_signal));
    submit(queue, &packet);
    wait_for(packet.completion_signal);
    printf("999 squared is %u\n", numbers[999]);

    check(hsa_shut_down());
}
