/* The PC-sampling extension on the CPU agent. */
#include "client.h"

#include <signal.h>

#define HOST_TRAP HSA_VEN_AMD_PCS_METHOD_HOSTTRAP_V1
#define MICROSECONDS HSA_VEN_AMD_PCS_INTERVAL_UNITS_MICRO_SECONDS
#define SAMPLE sizeof(perf_sample_hosttrap_v1_t)
#define AN_HOUR 3600000000

static atomic_bool finished;
static perf_sample_hosttrap_v1_t samples[1 << 14];
static atomic_size_t bytes, losses;
static hsa_ven_amd_pcs_t session;

extern char __start_spinning[], __stop_spinning[];

__attribute__((section("spinning"))) static void spin(aqlite_workgroup_t *group UNUSED, void *data UNUSED)
{
    while (!atomic_load_explicit(&finished, memory_order_relaxed)) {}
}

/* Copies as many bytes a call as `part` says. */
static void take(void *part, size_t size, size_t lost, hsa_ven_amd_pcs_data_copy_callback_t copy, void *source)
{
    char scratch;
    FAILS(INVALID_ARGUMENT, copy(source, size + 4096, &scratch));
    size = size < (size_t)part ? size : (size_t)part;
    if (bytes + size <= sizeof samples) {
        OK(copy(source, size, (char *)samples + bytes));
        bytes += size;
    }
    losses += lost;
}

static hsa_status_t create(size_t interval, size_t latency, size_t size, size_t part)
{
    return hsa_ven_amd_pcs_create(cpu_agent(), HOST_TRAP, MICROSECONDS, interval, latency, size, take,
                                  (void *)part, &session);
}

/* Starts a kernel that runs until `finished`, as packet 1 of its queue. */
static hsa_queue_t *keep_busy(void)
{
    uint64_t kernel;
    OK(aqlite_kernel_register("spin", spin, NULL, &kernel));
    hsa_queue_t *queue = new_queue(hsa_queue_create, cpu_agent(), NULL);
    drain(queue);
    dispatch(queue, kernel, 1, NULL, NO_SIGNAL);
    return queue;
}

static hsa_status_t count(const hsa_ven_amd_pcs_configuration_t *offer, void *offers)
{
    CHECK(offer->method == HOST_TRAP && offer->units == MICROSECONDS && offer->flags == 0);
    FAILS(INVALID_ARGUMENT, create(offer->min_interval - 1, 0, 2 * SAMPLE, 0));
    FAILS(INVALID_ARGUMENT, create(offer->max_interval + 1, 0, 2 * SAMPLE, 0));
    OK(create(offer->max_interval, SIZE_MAX, 2 * SAMPLE, 0));
    OK(hsa_ven_amd_pcs_start(session));
    OK(hsa_ven_amd_pcs_destroy(session));
    ++*(int *)offers;
    return HSA_STATUS_INFO_BREAK;
}

CASE(an_agent_lists_what_it_can_do)
{
    int offers = 0;
    hsa_ven_amd_pc_sampling_1_00_pfn_t table;
    OK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_PC_SAMPLING, 1, sizeof table, &table));
    CHECK(table.hsa_ven_amd_pcs_flush == hsa_ven_amd_pcs_flush);
    OK(table.hsa_ven_amd_pcs_iterate_configuration(host_agent(), count, &offers));
    EQUAL(hsa_ven_amd_pcs_iterate_configuration(cpu_agent(), count, &offers), HSA_STATUS_INFO_BREAK);
    EQUAL(offers, 1);
    FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_iterate_configuration(cpu_agent(), NULL, NULL));
    FAILS(INVALID_AGENT, hsa_ven_amd_pcs_iterate_configuration(MADE_UP(hsa_agent_t), count, NULL));
}

CASE(a_failed_create_leaves_no_session)
{
    hsa_agent_t cpu = cpu_agent();
    FAILS(INVALID_ARGUMENT, create(0, 0, 2 * SAMPLE, 0));
    FAILS(INVALID_ARGUMENT, create(1000, 0, 0, 0));
    FAILS(INVALID_ARGUMENT, create(1000, 0, 3 * SAMPLE, 0));
    FAILS(INVALID_ARGUMENT, create(1000, 0, 2 * SAMPLE + 1, 0));
    FAILS(OUT_OF_RESOURCES, create(1000, 0, (size_t)1 << 62, 0));
    FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_create(cpu, HOST_TRAP, MICROSECONDS, 1000, 0, 128, NULL, NULL, &session));
    FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_create(cpu, HOST_TRAP, MICROSECONDS, 1000, 0, 128, take, NULL, NULL));
    for (unsigned other = 1; other < 4; other++) {
        FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_create(cpu, other, MICROSECONDS, 1024, 0, 128, take, NULL, &session));
        FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_create(cpu, HOST_TRAP, other, 1024, 0, 128, take, NULL, &session));
    }
    FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_create(host_agent(), HOST_TRAP, MICROSECONDS, 1000, 0, 128, take, NULL, &session));
    FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_create_from_id(1, cpu, HOST_TRAP, MICROSECONDS, 1000, 0, 128, take, NULL, &session));
    EQUAL(session.handle, 0);
    EQUAL(thread_count(), 1);
    OK(create(1000, 0, 2 * SAMPLE, 0));
    FAILS(RESOURCE_BUSY, create(1000, 0, 2 * SAMPLE, 0));
}

CASE(an_unknown_session_is_an_invalid_argument)
{
    hsa_ven_amd_pcs_t unknown[4] = {{0}, MADE_UP(hsa_ven_amd_pcs_t)};
    OK(create(1000, 0, 2 * SAMPLE, 0));
    unknown[2] = session;
    OK(hsa_shut_down());
    OK(hsa_init());
    OK(create(1000, 0, 2 * SAMPLE, 0));
    FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_start(unknown[2]));
    OK(hsa_ven_amd_pcs_destroy(unknown[3] = session));
    OK(create(1000, 0, 2 * SAMPLE, 0));
    for (size_t i = 0; i < COUNT(unknown); i++) {
        FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_start(unknown[i]));
        FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_stop(unknown[i]));
        FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_flush(unknown[i]));
        FAILS(INVALID_ARGUMENT, hsa_ven_amd_pcs_destroy(unknown[i]));
    }
}

CASE(samples_copied_in_odd_parts_are_whole_and_inside_the_kernel)
{
    uint64_t started = timestamp();
    keep_busy();
    OK(create(200, AN_HOUR, 16 * SAMPLE, 24));
    OK(hsa_ven_amd_pcs_start(session));
    UNTIL(bytes >= 50 * SAMPLE);
    /* Destroying a running session stops it, and delivers the rest. */
    OK(hsa_ven_amd_pcs_destroy(session));
    size_t total = bytes, inside = 0;
    EQUAL(total % SAMPLE, 0);
    for (size_t i = 0; i < total / SAMPLE; i++) {
        inside += samples[i].pc >= (uintptr_t)__start_spinning && samples[i].pc < (uintptr_t)__stop_spinning;
        CHECK(samples[i].timestamp > started && samples[i].timestamp < timestamp());
        EQUAL((uint32_t)samples[i].correlation_id, 1);
    }
    /* One can fall between the agent's note of the workgroup and its call. */
    CHECK(inside + 1 >= total / SAMPLE);
    usleep(5000);
    EQUAL(bytes, total);
    finished = true;
}

static atomic_int signals;

static void on_signal(int number UNUSED) { signals++; }

static void sample_and_shut_down(void)
{
    keep_busy();
    OK(create(100, 0, 64 * SAMPLE, SIZE_MAX));
    OK(hsa_ven_amd_pcs_start(session));
    UNTIL(bytes > 0);
    finished = true;
    OK(hsa_shut_down());
}

BARE_CASE(the_hosts_handlers_are_left_alone)
{
    OK(hsa_init());
    signal(SIGRTMAX - 5, on_signal);
    sample_and_shut_down();
    EQUAL(signals, 0);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        CHECK(signal(number, SIG_DFL) == (number == SIGRTMAX - 5 ? on_signal : SIG_DFL));
    CHECK(signal(SIGFPE, SIG_DFL) == SIG_DFL);
    UNTIL(thread_count() == 1);
}

BARE_CASE(a_program_that_handles_every_signal_is_sampled_and_gets_its_own)
{
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        signal(number, on_signal);
    OK(hsa_init());
    keep_busy();
    OK(create(100, 0, 64 * SAMPLE, SIZE_MAX));
    OK(hsa_ven_amd_pcs_start(session));
    UNTIL(bytes > 0);
    raise(SIGRTMAX - 5);
    EQUAL(signals, 1);
    finished = true;
    OK(hsa_shut_down());
    CHECK(signal(SIGRTMAX - 5, SIG_DFL) == on_signal);
}

BARE_CASE(a_signal_that_the_program_waits_for_reaches_it_before_and_during_sampling)
{
    sigset_t all, awaited;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    sigprocmask(SIG_BLOCK, &all, NULL);
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGRTMAX - 5);
    OK(hsa_init());
    keep_busy();
    OK(create(100, 0, 64 * SAMPLE, SIZE_MAX));
    for (int is_sampling = 0; is_sampling < 2; is_sampling++) {
        if (is_sampling) {
            OK(hsa_ven_amd_pcs_start(session));
            UNTIL(bytes > 0);
        }
        kill(getpid(), SIGRTMAX - 5);
        usleep(20000);
        EQUAL(sigwaitinfo(&awaited, NULL), SIGRTMAX - 5);
    }
    finished = true;
    OK(hsa_shut_down());
}

BARE_CASE(a_program_that_uses_the_default_signal_names_another)
{
    signal(SIGRTMAX - 5, on_signal);
    INIT(.sampling_signal = SIGRTMAX - 6);
    sample_and_shut_down();
    CHECK(signal(SIGRTMAX - 5, SIG_DFL) == on_signal);
}
