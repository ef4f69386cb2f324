/* Prints what a runtime answers to every query about GPUs and their memory, and to bad calls that
 * ROCr survives. Each line is `question = status answer`, and holds no address or handle. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <hsa/hsa_ext_amd.h>

typedef struct {
    uint64_t handles[16];
    unsigned count;
} list_t;

#define COLLECTOR(name, type)                                                \
    static hsa_status_t name(type item, void *list)                          \
    {                                                                        \
        ((list_t *)list)->handles[((list_t *)list)->count++] = item.handle;  \
        return HSA_STATUS_SUCCESS;                                           \
    }
COLLECTOR(collect_agent, hsa_agent_t)
COLLECTOR(collect_pool, hsa_amd_memory_pool_t)
COLLECTOR(collect_region, hsa_region_t)

enum { UNTOUCHED = 0xEE };
static uint8_t out[256];

static void print_answer(hsa_status_t status, const char *question, ...)
{
    va_list arguments;
    va_start(arguments, question);
    vprintf(question, arguments);
    va_end(arguments);
    printf(" = %#x ", status);
    size_t size = sizeof out;
    while (size && out[size - 1] == UNTOUCHED)
        size--;
    for (size_t i = 0; i < size; i++)
        printf("%02x", out[i]);
    putchar('\n');
}
#define ASK(call, ...) (memset(out, UNTOUCHED, sizeof out), print_answer(call, __VA_ARGS__))
#define TRY(call) ASK(call, "%s", #call)

static hsa_agent_t agents[3]; /* The host and two GPUs. */
static const char *const names[] = {"host", "gpu", "peer"};

static void describe_gpu(hsa_agent_t gpu)
{
    static const unsigned ranges[][2] = {{2, 26}, {0xA000, 0xA018}, {0xA106, 0xA117}};
    hsa_isa_t isa;
    for (unsigned range = 0; range < 3; range++)
        for (unsigned id = ranges[range][0]; id < ranges[range][1]; id++)
            if (id != HSA_AGENT_INFO_ISA && id != HSA_AMD_AGENT_INFO_NEAREST_CPU
                && id != HSA_AMD_AGENT_INFO_MEMORY_AVAIL)
                ASK(hsa_agent_get_info(gpu, id, out), "agent %#x of gpu", id);
    char name[64];
    hsa_agent_get_info(gpu, HSA_AGENT_INFO_NAME, name);
    printf("name of gpu = %s\n", name);
    hsa_agent_get_info(gpu, HSA_AGENT_INFO_ISA, &isa);
    for (unsigned id = 0; id < 20; id++)
        ASK(hsa_isa_get_info_alt(isa, id, out), "isa %u of gpu", id);
}

static void describe_link(unsigned user, hsa_amd_memory_pool_t pool, const char *name)
{
    hsa_amd_memory_pool_link_info_t link = {0};
    uint32_t access, hops;
#define LINK(attribute, value) \
    hsa_amd_agent_memory_pool_get_info(agents[user], pool, HSA_AMD_AGENT_MEMORY_POOL_INFO_##attribute, value)
    LINK(ACCESS, &access);
    LINK(NUM_LINK_HOPS, &hops);
    LINK(LINK_INFO, &link);
    printf("link from %s to %s = access %u, %u hops, type %u, distance %u, atomics %d %d, coherent %d\n",
           names[user], name, access, hops, link.link_type, link.numa_distance,
           link.atomic_support_32bit, link.atomic_support_64bit, link.coherent_support);
    if (link.link_type != HSA_AMD_LINK_INFO_TYPE_XGMI)
        printf("link from %s to %s, speed = %u to %u ns, %u to %u MB/s\n", names[user], name,
               link.min_latency, link.max_latency, link.min_bandwidth, link.max_bandwidth);
}

static void describe_memory(unsigned owner)
{
    list_t pools = {0}, regions = {0};
    char name[32];
    uint32_t flags;
    hsa_amd_agent_iterate_memory_pools(agents[owner], collect_pool, &pools);
    for (unsigned i = 0; i < pools.count; i++) {
        hsa_amd_memory_pool_t pool = {pools.handles[i]};
        hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
        sprintf(name, "%s's pool %u", names[owner], flags);
        for (unsigned id = 0; id < 20; id++)
            ASK(hsa_amd_memory_pool_get_info(pool, id, out), "pool %u of %s", id, name);
        for (unsigned user = 0; user < 3; user++)
            describe_link(user, pool, name);
        /* In both runtimes a pool is a region too. */
        hsa_region_t region = {pool.handle};
        for (unsigned id = 0; id < 0xA005; id = id == 9 ? 0xA000 : id + 1)
            ASK(hsa_region_get_info(region, id, out), "region %#x of %s", id, name);
    }
    hsa_agent_iterate_regions(agents[owner], collect_region, &regions);
    for (unsigned i = 0; i < regions.count; i++) {
        hsa_region_t region = {regions.handles[i]};
        hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags);
        printf("regions of %s with flags %u = listed\n", names[owner], flags);
    }
}

static void ignore(void *pointer, void *data) {}

static void misuse_memory(hsa_agent_t host, hsa_agent_t gpu)
{
    list_t hosts = {0}, gpus = {0};
    hsa_amd_agent_iterate_memory_pools(host, collect_pool, &hosts);
    hsa_amd_agent_iterate_memory_pools(gpu, collect_pool, &gpus);
    hsa_amd_memory_pool_t system = {hosts.handles[0]}, vram = {gpus.handles[0]},
                          group = {gpus.handles[gpus.count - 1]}, none = {0};
    hsa_amd_pointer_info_t info = {0};
    hsa_signal_t done, no_signal = {0};
    char own[64], *memory;
    void *pointer;
    hsa_signal_create(1, 0, NULL, &done);
    TRY(hsa_amd_memory_pool_allocate(system, 100, 0, (void **)&memory));
    TRY(hsa_amd_memory_pool_allocate(system, 0, 0, &pointer));
    TRY(hsa_amd_memory_pool_allocate(system, 1, 0, NULL));
    TRY(hsa_amd_memory_pool_allocate(vram, 1ull << 50, 0, &pointer));
    TRY(hsa_amd_memory_pool_allocate(group, 1, 0, &pointer));
    TRY(hsa_amd_memory_pool_allocate(none, 1, 0, &pointer));
    TRY(hsa_memory_allocate((hsa_region_t){0}, 1, &pointer));
    TRY(hsa_memory_free(NULL));
    TRY(hsa_memory_free(memory + 1));
    TRY(hsa_memory_copy(NULL, own, 1));
    TRY(hsa_memory_copy(memory, own, 0));
    TRY(hsa_memory_register(own, 0));
    TRY(hsa_memory_assign_agent(memory, gpu, 0));
    TRY(hsa_amd_memory_fill(memory + 1, 0, 1));
    TRY(hsa_amd_memory_fill(memory, 0, 25));
    TRY(hsa_amd_memory_fill(memory, 0, 26));
    TRY(hsa_amd_memory_fill(own, 0, 1));
    TRY(hsa_amd_agents_allow_access(0, &gpu, NULL, memory));
    TRY(hsa_amd_agents_allow_access(1, NULL, NULL, memory));
    TRY(hsa_amd_agents_allow_access(1, &gpu, NULL, NULL));
    TRY(hsa_amd_agents_allow_access(1, &gpu, NULL, own));
    TRY(hsa_amd_agents_allow_access(1, &gpu, NULL, memory));
    TRY(hsa_amd_memory_lock(own, 0, NULL, 0, &pointer));
    TRY(hsa_amd_memory_lock(own, 1, &gpu, 0, &pointer));
    TRY(hsa_amd_memory_lock(own, 1, NULL, 1, &pointer));
    TRY(hsa_amd_memory_lock_to_pool(own, 1, NULL, 0, vram, 0, &pointer));
    TRY(hsa_amd_memory_lock_to_pool(own, 1, NULL, 0, system, 1, &pointer));
    TRY(hsa_amd_memory_unlock(own));
    TRY(hsa_amd_memory_migrate(memory, vram, 0));
    TRY(hsa_amd_memory_migrate(memory, vram, 1));
    TRY(hsa_amd_pointer_info(memory, &info, NULL, NULL, NULL));
    TRY(hsa_amd_pointer_info_set_userdata(own, own));
    TRY(hsa_amd_register_deallocation_callback(own, ignore, NULL));
    TRY(hsa_amd_register_deallocation_callback(memory, NULL, NULL));
    TRY(hsa_amd_deregister_deallocation_callback(memory, ignore));
    TRY(hsa_amd_memory_async_copy(NULL, gpu, memory, host, 1, 0, NULL, done));
    TRY(hsa_amd_memory_async_copy(memory, gpu, memory, host, 1, 1, NULL, done));
    TRY(hsa_amd_memory_async_copy(memory, gpu, memory, host, 1, 1, &no_signal, done));
    TRY(hsa_amd_memory_async_copy(memory, gpu, memory, host, 1, 0, NULL, no_signal));
    TRY(hsa_amd_memory_copy_engine_status(gpu, gpu, (uint32_t *)out));
    for (unsigned i = 0; i < 2; i++) {
        hsa_amd_memory_pool_allocate(i ? vram : system, 100, 0, &pointer);
        info.size = sizeof info;
        hsa_amd_pointer_info((char *)pointer + 99, &info, NULL, NULL, NULL);
        printf("pointer into %s = type %u, %zu bytes, flags %u, bases %d %d, owner %d\n", names[i],
               info.type, info.sizeInBytes, info.global_flags, info.agentBaseAddress == pointer,
               info.hostBaseAddress == pointer, info.agentOwner.handle == agents[i].handle);
    }
}

static void misuse_queues(hsa_agent_t host, hsa_agent_t gpu)
{
    hsa_agent_t twice[] = {gpu, gpu};
    hsa_queue_t *queue;
    hsa_signal_t signal;
    hsa_signal_group_t group;
    uint32_t pairs = 0x33, odd = 0x5;
    TRY(hsa_signal_create(0, 1, NULL, &signal));
    TRY(hsa_signal_create(0, 2, twice, &signal));
    TRY(hsa_signal_create(0, 0, NULL, NULL));
    TRY(hsa_signal_create(0, 0, NULL, &signal));
    TRY(hsa_signal_group_create(0, &signal, 1, &gpu, &group));
    TRY(hsa_amd_signal_async_handler(signal, HSA_SIGNAL_CONDITION_EQ, 0, NULL, NULL));
    TRY(hsa_amd_async_function(NULL, NULL));
    TRY(hsa_queue_create(gpu, 0, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    TRY(hsa_queue_create(gpu, 100, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    TRY(hsa_queue_create(gpu, 1 << 30, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    TRY(hsa_queue_create(gpu, 64, 3, NULL, NULL, 0, 0, &queue));
    TRY(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, NULL));
    TRY(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_SINGLE, NULL, NULL, 0, 0, &queue));
    printf("a queue = type %u, features %u, size %u\n", queue->type, queue->features, queue->size);
    TRY(hsa_amd_queue_cu_get_mask(queue, 512, (uint32_t *)out));
    TRY(hsa_amd_queue_cu_set_mask(queue, 31, &pairs));
    TRY(hsa_amd_queue_cu_set_mask(queue, 32, NULL));
    TRY(hsa_amd_queue_cu_set_mask(queue, 32, &odd));
    TRY(hsa_amd_queue_cu_set_mask(queue, 32, &pairs));
    TRY(hsa_amd_queue_cu_get_mask(queue, 64, (uint32_t *)out));
    TRY(hsa_amd_queue_cu_get_mask(queue, 0, (uint32_t *)out));
    TRY(hsa_amd_queue_cu_set_mask(queue, 0, NULL));
    TRY(hsa_amd_queue_cu_get_mask(queue, 480, (uint32_t *)out));
    TRY(hsa_amd_queue_set_priority(queue, 3));
    TRY(hsa_amd_queue_get_info(queue, 2, out));
    TRY(hsa_amd_coherency_set_type(gpu, 2));
    TRY(hsa_amd_profiling_get_dispatch_time(gpu, signal, NULL));
    TRY(hsa_amd_profiling_convert_tick_to_system_domain(gpu, 0, NULL));
    TRY(hsa_queue_inactivate(NULL));
    TRY(hsa_queue_destroy(NULL));
    TRY(hsa_queue_destroy(queue));
}

int main(void)
{
    list_t all = {0};
    if (hsa_init() || hsa_iterate_agents(collect_agent, &all) || all.count < 3)
        return 1;
    memcpy(agents, all.handles, sizeof agents);
    for (unsigned id = 0; id < 0x20A; id = id == 8 ? 0x201 : id + 1)
        if (id != HSA_SYSTEM_INFO_TIMESTAMP)
            ASK(hsa_system_get_info(id, out), "system %#x of all", id);
    describe_gpu(agents[1]);
    describe_memory(0);
    describe_memory(1);
    misuse_memory(agents[0], agents[1]);
    misuse_queues(agents[0], agents[1]);
    return hsa_shut_down();
}
