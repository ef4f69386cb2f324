/* The C fragments of the manual, each in a function that supplies what its text assumes. */
#include "common.h"

/* From docs/code-objects.md. */
void launch(hsa_agent_t gpu, hsa_queue_t *queue, hsa_executable_symbol_t symbol, void *kernarg, hsa_signal_t done)
{
    aqlite_services_t services;                    /* only if the kernel prints or allocates */
    aqlite_services_create(gpu, 1 << 20, true, &services);

    hsa_kernel_dispatch_packet_t packet = {
        .setup = 1, .grid_size_x = 1000, .grid_size_y = 1, .grid_size_z = 1,
        .workgroup_size_x = 64, .workgroup_size_y = 1, .workgroup_size_z = 1,
        .kernarg_address = kernarg,                /* the explicit arguments come first */
        .completion_signal = done};
    aqlite_launch_t launch = {.size = sizeof launch, .services = services, .queue = queue};
    aqlite_kernel_prepare(symbol, &launch, &packet);
    /* Publish the packet and wait for `done`. */
    aqlite_services_flush(services, symbol);
}

/* From docs/c-api.md. */
int main(void)
{
    static char storage[4 << 20];
    aqlite_init(&(aqlite_config_t){
        .size = sizeof(aqlite_config_t), .poll_mode = true, .storage = storage, .storage_size = sizeof storage,
        .max_signals = 1000, .max_queues = 8, .max_handlers = 100, .max_overflow_packets = 1000, .max_kernels = 100,
        .max_allocations = 100, .max_copies = 100, .max_signal_groups = 10, .max_gpu_buffers = 100});
    aqlite_stream_options_t options = {.size = sizeof options, .flags = AQLITE_STREAM_WORKER};
    (void)options;
    check(hsa_shut_down()); /* It fails unless `aqlite_init` has succeeded. */
}
