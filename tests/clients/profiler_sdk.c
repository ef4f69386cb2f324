/* What rocprofiler-register loads in place of rocprofiler-sdk: it gets the API table, and wraps a call. */
#include <aqlite/hsa.h>
#include <stdio.h>

static __typeof__(hsa_queue_create) *create_queue;

static hsa_status_t announce_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                   void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                   uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **queue)
{
    puts("a queue is created");
    return create_queue(agent, size, type, callback, data, private_bytes, group_bytes, queue);
}

void *rocprofiler_configure(void) { return NULL; }

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count)
{
    CoreApiTable *core = ((HsaApiTable *)tables[0])->core_;
    printf("profiling %s %d\n", name, (int)version);
    create_queue = core->hsa_queue_create_fn;
    core->hsa_queue_create_fn = announce_queue;
    return instance != 0 || count != 1;
}
