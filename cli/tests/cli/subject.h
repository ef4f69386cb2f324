/* What the programs that the tests watch have in common. */
#include "../../../examples/c/common.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define AWKWARD "say \"hi\" <b>&amp;</b> \\ \xff\n a;b 12"

static hsa_agent_t agent;
static const hsa_signal_t none;
static void *arguments;
static bool is_careless;
static uint32_t group_bytes, private_bytes;

static inline void unnamed(aqlite_workgroup_t *group, void *data) { (void)group, (void)data; }

static inline uint64_t kernel(const char *name, aqlite_kernel_t function, void *data)
{
    uint64_t object;
    check(aqlite_kernel_register(name, function, data, &object));
    return object;
}

static inline hsa_queue_t *new_queue(void)
{
    hsa_queue_t *queue;
    check(hsa_queue_create(agent, 256, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    return queue;
}

static inline hsa_signal_t new_signal(void)
{
    hsa_signal_t signal;
    check(hsa_signal_create(1, 0, NULL, &signal));
    return signal;
}

static inline hsa_signal_t launch(hsa_queue_t *queue, uint64_t kernel, hsa_signal_t done)
{
    hsa_kernel_dispatch_packet_t packet = dispatch_1d(kernel, 1, arguments);
    packet.completion_signal = done;
    /* As a closure's packet has them, but with no name at that address. */
    packet.reserved0 = 0xC105, packet.reserved2 = is_careless ? 8ul << 48 | 16 : 0;
    packet.group_segment_size = group_bytes, packet.private_segment_size = private_bytes;
    submit(queue, &packet);
    return done;
}

static inline hsa_signal_t barrier(hsa_queue_t *queue, hsa_signal_t dependency, hsa_signal_t done)
{
    submit(queue, &(hsa_barrier_and_packet_t){.header = header(HSA_PACKET_TYPE_BARRIER_AND),
                                              .dep_signal = {dependency}, .completion_signal = done});
    return done;
}

static inline hsa_status_t find_gpu(hsa_agent_t candidate, void *gpu)
{
    hsa_device_type_t type;
    check(hsa_agent_get_info(candidate, HSA_AGENT_INFO_DEVICE, &type));
    *(hsa_agent_t *)gpu = candidate;
    return type == HSA_DEVICE_TYPE_GPU ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static inline void report(const char *line) { puts(line), fflush(stdout); }
