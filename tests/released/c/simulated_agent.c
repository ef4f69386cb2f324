/* Gives a toy machine a whole HSA runtime: queues, signals, barriers and memory. */
#include "common.h"

/* The machine. A kernel object is the address of a program of `+` and `*`, which add one to its
 * argument and double it. */
static hsa_status_t execute(const hsa_kernel_dispatch_packet_t *packet, void *data)
{
    int *value = packet->kernarg_address;
    (void)data;
    for (const char *instruction = (const char *)packet->kernel_object; *instruction; instruction++) {
        if (*instruction == '+')
            *value += 1;
        else if (*instruction == '*')
            *value *= 2;
        else
            return HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION; /* Faults the queue. */
    }
    return HSA_STATUS_SUCCESS;
}

int main(void)
{
    hsa_agent_t agent;
    hsa_queue_t *queue;
    char name[64];
    int value = 0;

    check(hsa_init());
    check(aqlite_agent_create("toy-1", HSA_DEVICE_TYPE_DSP, "toy", execute, NULL, &agent));

    /* From here on it is an agent like any other. */
    check(hsa_agent_get_info(agent, HSA_AGENT_INFO_NAME, name));
    check(hsa_queue_create(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    hsa_kernel_dispatch_packet_t packet = dispatch_1d((uintptr_t)"+**+**+*", 1, &value);
    check(hsa_signal_create(1, 0, NULL, &packet.completion_signal));
    submit(queue, &packet);
    wait_for(packet.completion_signal);
    printf("%s computed %d\n", name, value);

    check(hsa_shut_down());
}
