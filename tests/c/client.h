/* What most of the C tests do with the runtime. */
#ifndef CLIENT_H
#define CLIENT_H

#include "cases.h"

#define NO_SIGNAL ((hsa_signal_t){0})
#define MADE_UP(type) ((type){0x1234567880})

/* Starts the runtime with these fields of its configuration. */
#define INIT(...) OK(aqlite_init(&(aqlite_config_t){.size = sizeof(aqlite_config_t), LIMITS __VA_ARGS__}))

/* The value of an attribute: QUERY(uint32_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_NODE). */
#define QUERY(type, function, object, attribute)           \
    ({                                                     \
        type value_;                                       \
        OK(function(object, (unsigned)attribute, &value_)); \
        value_;                                            \
    })

/* Any iteration's handles, which are all one 64-bit word. */
typedef struct {
    uint64_t handles[64];
    size_t count;
} list_t;

#define COLLECTOR(kind)                                                          \
    static inline hsa_status_t collect_##kind(hsa_##kind##_t item, void *data) \
    {                                                                            \
        list_t *list = data;                                                     \
        list->handles[list->count++] = item.handle;                              \
        return HSA_STATUS_SUCCESS;                                               \
    }
COLLECTOR(agent)
COLLECTOR(region)
COLLECTOR(amd_memory_pool)
COLLECTOR(isa)
COLLECTOR(cache)
COLLECTOR(wavefront)

static inline list_t agents(void)
{
    list_t list = {0};
    OK(hsa_iterate_agents(collect_agent, &list));
    return list;
}

static inline hsa_agent_t host_agent(void) { return (hsa_agent_t){agents().handles[0]}; }

/* The CPU agent: the first that takes dispatches and is a CPU. */
static inline hsa_agent_t cpu_agent(void)
{
    list_t list = agents();
    for (size_t i = 0;; i++) {
        CHECK(i < list.count);
        hsa_agent_t agent = {list.handles[i]};
        if (QUERY(uint32_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_FEATURE) &&
            QUERY(uint32_t, hsa_agent_get_info, agent, HSA_AGENT_INFO_DEVICE) == HSA_DEVICE_TYPE_CPU)
            return agent;
    }
}

static inline hsa_region_t first_region(hsa_agent_t agent)
{
    list_t list = {0};
    OK(hsa_agent_iterate_regions(agent, collect_region, &list));
    return (hsa_region_t){list.handles[0]};
}

static inline hsa_amd_memory_pool_t first_pool(hsa_agent_t agent)
{
    list_t list = {0};
    OK(hsa_amd_agent_iterate_memory_pools(agent, collect_amd_memory_pool, &list));
    return (hsa_amd_memory_pool_t){list.handles[0]};
}

static inline void *allocate(size_t size)
{
    void *memory;
    OK(hsa_amd_memory_pool_allocate(first_pool(host_agent()), size, 0, &memory));
    return memory;
}

static inline uint64_t timestamp(void)
{
    uint64_t now;
    OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &now));
    return now;
}

static inline hsa_signal_t new_signal(hsa_signal_value_t value)
{
    hsa_signal_t signal;
    OK(hsa_signal_create(value, 0, NULL, &signal));
    return signal;
}

static inline hsa_signal_t stale_signal(void)
{
    hsa_signal_t signal = new_signal(0);
    OK(hsa_signal_destroy(signal));
    return signal;
}

static inline void await(hsa_signal_t signal, hsa_signal_value_t value)
{
    EQUAL(hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, value, UINT64_MAX,
                                    HSA_WAIT_STATE_BLOCKED),
          value);
}

/* What a queue's error callback has seen. */
typedef struct {
    _Atomic int calls;
    hsa_status_t status;
    hsa_queue_t *source;
} fault_t;

static inline void note_fault(hsa_status_t status, hsa_queue_t *source, void *data)
{
    fault_t *fault = data;
    if (!fault)
        OK(status);
    fault->status = status;
    fault->source = source;
    fault->calls++;
}

/* `create` is hsa_queue_create or its intercepting twin. With no `fault`, one fails the case. */
static inline hsa_queue_t *new_queue(__typeof__(hsa_queue_create) *create, hsa_agent_t agent,
                                     fault_t *fault)
{
    hsa_queue_t *queue;
    OK(create(agent, 64, HSA_QUEUE_TYPE_MULTI, note_fault, fault, UINT32_MAX, UINT32_MAX, &queue));
    return queue;
}

static inline uint64_t kernel(aqlite_kernel_t function)
{
    uint64_t object;
    OK(aqlite_kernel_register("test kernel", function, NULL, &object));
    return object;
}

static inline uint16_t header(hsa_packet_type_t type)
{
    return type | 1 << HSA_PACKET_HEADER_BARRIER |
           HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
           HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
}

static inline hsa_kernel_dispatch_packet_t dispatch_packet(uint64_t kernel, uint32_t items,
                                                           void *arguments, hsa_signal_t done)
{
    return (hsa_kernel_dispatch_packet_t){
        .header = header(HSA_PACKET_TYPE_KERNEL_DISPATCH), .setup = 1,
        .workgroup_size_x = items < 64 ? items : 64, .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = items, .grid_size_y = 1, .grid_size_z = 1,
        .kernel_object = kernel, .kernarg_address = arguments, .completion_signal = done};
}

/* Writes any packet and rings the doorbell. Returns the packet's id. */
static inline uint64_t submit(hsa_queue_t *queue, const void *packet)
{
    uint64_t id = hsa_queue_add_write_index_relaxed(queue, 1);
    UNTIL(id - hsa_queue_load_read_index_scacquire(queue) < queue->size);
    uint32_t *slot = (uint32_t *)queue->base_address + id % queue->size * 16, words[16];
    memcpy(words, packet, 64);
    memcpy(slot + 1, words + 1, 60);
    __atomic_store_n(slot, words[0], __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, id);
    return id;
}

static inline void dispatch(hsa_queue_t *queue, uint64_t kernel, uint32_t items, void *arguments,
                            hsa_signal_t done)
{
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(kernel, items, arguments, done);
    submit(queue, &packet);
}

static inline void barrier(hsa_queue_t *queue, hsa_signal_t dependency, hsa_signal_t done)
{
    submit(queue, &(hsa_barrier_and_packet_t){.header = header(HSA_PACKET_TYPE_BARRIER_AND),
                                              .dep_signal = {dependency},
                                              .completion_signal = done});
}

/* Waits for all that has been submitted. */
static inline void drain(hsa_queue_t *queue)
{
    hsa_signal_t done = new_signal(1);
    barrier(queue, NO_SIGNAL, done);
    await(done, 0);
    OK(hsa_signal_destroy(done));
}

static inline pthread_t spawn(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, argument));
    return thread;
}

static inline int thread_count(void)
{
    FILE *file = fopen("/proc/self/status", "r");
    char line[256];
    int count = 0;
    while (fgets(line, sizeof line, file))
        sscanf(line, "Threads: %d", &count);
    fclose(file);
#if defined(__clang__)
    /* ThreadSanitizer has a thread of its own. */
    count -= __has_feature(thread_sanitizer);
#endif
    return count;
}

#endif
