/* Links: a server in C, and its agent. */
#include "client.h"

#include <signal.h>

#define SECONDS_30 30000000000

/* Stores the grid's size at the address that is its argument. */
static hsa_status_t measure(const hsa_kernel_dispatch_packet_t *packet, const void *arguments, const void *window,
                            UNUSED void *data)
{
    return aqlite_link_write(window, *(const uint64_t *)arguments, &packet->grid_size_x, sizeof(uint32_t));
}

static const aqlite_link_kernel_t kernels[] = {{"measure", sizeof(uint64_t), measure}};
static const aqlite_link_offer_t offer = {.size = sizeof offer, .name = "remote", .kernels = kernels, .kernel_count = 1};

/* Runs the kernel into the agent's pool, or with `stray` outside it. */
static hsa_status_t run(hsa_agent_t agent, bool stray)
{
    list_t regions = {0};
    uint32_t *result, bytes;
    uint64_t kernel;
    FAILS(INVALID_SYMBOL_NAME, aqlite_link_kernel(agent, "other", &kernel, NULL));
    OK(aqlite_link_kernel(agent, "measure", &kernel, &bytes));
    OK(hsa_agent_iterate_regions(agent, collect_region, &regions));
    OK(hsa_memory_allocate((hsa_region_t){regions.handles[0]}, sizeof *result, (void **)&result));
    uint64_t address = (uintptr_t)(stray ? &bytes : result);
    hsa_signal_t done = new_signal(1);
    hsa_queue_t *queue;
    OK(hsa_queue_create(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    dispatch(queue, kernel, 1234, &address, done);
    hsa_status_t status = aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, SECONDS_30, NULL);
    EQUAL(*result, status == HSA_STATUS_SUCCESS ? 1234 : 0);
    EQUAL(bytes, sizeof address);
    return status;
}

BARE_CASE(the_environment_gives_a_program_the_agent_of_another_process)
{
    char path[64];
    aqlite_link_listener_t listener;
    OK(aqlite_log_set_level(AQLITE_LOG_OFF));
    sprintf(path, "/tmp/aqlite-c-link-%d", getpid());
    setenv("AQLITE_LINK", path, 1);
    CHECK(hsa_init() != HSA_STATUS_SUCCESS);

    OK(aqlite_link_listen(&listener, path));
    pid_t server = fork();
    if (server == 0)
        _exit(aqlite_link_serve(&listener, &offer, 1 << 16, SECONDS_30));
    OK(hsa_init());
    OK(aqlite_link_close(&listener));
    hsa_agent_t agent = {agents().handles[1]};
    OK(run(agent, false));
    FAILS(MEMORY_FAULT, run(agent, true));
    kill(server, SIGKILL);
    EQUAL(waitpid(server, NULL, 0), server);
    FAILS(FATAL, run(agent, false));
    CHECK(aqlite_link_connect(path, 0, &agent) != HSA_STATUS_SUCCESS);
    OK(hsa_shut_down());
}

static aqlite_link_server_t server;

static uint64_t now(void)
{
    static uint64_t nanoseconds;
    return nanoseconds += 10000;
}

/* The client's sleep is the server's turn. */
static bool step_server(UNUSED uint64_t deadline, UNUSED void *data)
{
    aqlite_link_server_step(&server, 0);
    return true;
}

CASE(a_region_and_hooks_of_the_program_s_own_make_a_link)
{
    static _Alignas(128) char region[1 << 16];
    aqlite_link_transport_t transport = {.size = sizeof transport, .region = region, .region_bytes = 512, .now = now};
    hsa_agent_t agent;
    CHECK(aqlite_link_server_init(&server, &transport, &offer) != HSA_STATUS_SUCCESS);
    transport.region_bytes = sizeof region;
    FAILS(RESOURCE_BUSY, aqlite_link_attach(&transport, 0, &agent));
    OK(aqlite_link_server_init(&server, &transport, &offer));
    transport.wait = step_server;
    OK(aqlite_link_attach(&transport, SECONDS_30, &agent));
    OK(run(agent, false));
}
