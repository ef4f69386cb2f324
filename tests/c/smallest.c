/* The program whose growth the size limits bound: signals and a soft queue. With BASELINE it is
 * the same program without aqlite. */
#include <aqlite/hsa.h>

#ifdef BASELINE
int main(void) {}
#else

static hsa_status_t take_region(hsa_region_t region, void *found)
{
    *(hsa_region_t *)found = region;
    return HSA_STATUS_INFO_BREAK;
}

static hsa_status_t search_agent(hsa_agent_t agent, void *found)
{
    return hsa_agent_iterate_regions(agent, take_region, found);
}

int main(void)
{
    hsa_region_t region;
    hsa_signal_t doorbell;
    hsa_queue_t *queue;
    if (hsa_init() || hsa_iterate_agents(search_agent, &region) != HSA_STATUS_INFO_BREAK ||
        hsa_signal_create(-1, 0, NULL, &doorbell) ||
        hsa_soft_queue_create(region, 64, HSA_QUEUE_TYPE_MULTI, HSA_QUEUE_FEATURE_AGENT_DISPATCH, doorbell, &queue))
        return 1;
    hsa_signal_store_screlease(doorbell, hsa_queue_add_write_index_relaxed(queue, 1));
    hsa_signal_add_screlease(doorbell, 1);
    hsa_queue_store_read_index_screlease(queue, 1);
    return hsa_signal_wait_scacquire(doorbell, HSA_SIGNAL_CONDITION_EQ, 1, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) != 1 ||
           hsa_queue_destroy(queue) || hsa_signal_destroy(doorbell) || hsa_shut_down();
}

#endif
