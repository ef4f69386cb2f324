/* What the examples share: error checks, and writing packets. */
#include <aqlite/aqlite.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check(hsa_status_t status)
{
    const char *text = "unknown status";
    if (status == HSA_STATUS_SUCCESS || status == HSA_STATUS_INFO_BREAK)
        return;
    hsa_status_string(status, &text);
    fprintf(stderr, "%s\n", text);
    exit(1);
}

/* A packet that waits for those before it, with fences that reach the whole system. */
static inline uint16_t header(hsa_packet_type_t type)
{
    return type << HSA_PACKET_HEADER_TYPE | 1 << HSA_PACKET_HEADER_BARRIER |
           HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
           HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
}

static inline hsa_kernel_dispatch_packet_t dispatch_1d(uint64_t kernel, uint32_t items, void *arguments)
{
    return (hsa_kernel_dispatch_packet_t){
        .header = header(HSA_PACKET_TYPE_KERNEL_DISPATCH),
        .setup = 1 << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS,
        .workgroup_size_x = items < 256 ? items : 256, .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = items, .grid_size_y = 1, .grid_size_z = 1,
        .kernel_object = kernel,
        .kernarg_address = arguments,
    };
}

/* Reserves a slot, waits for it to be free, writes the header last, and rings the doorbell. */
static inline void submit(hsa_queue_t *queue, const void *packet)
{
    uint64_t id = hsa_queue_add_write_index_relaxed(queue, 1);
    while (id - hsa_queue_load_read_index_scacquire(queue) >= queue->size) {}
    uint32_t *slot = (uint32_t *)queue->base_address + id % queue->size * 16, words[16];
    memcpy(words, packet, sizeof words);
    memcpy(slot + 1, words + 1, sizeof words - sizeof *words);
    __atomic_store_n(slot, words[0], __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, id);
}

/* Unlike HSA's own wait, this one ends with the cause if the queue faults. */
static inline void wait_for(hsa_signal_t done)
{
    check(aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL));
}
