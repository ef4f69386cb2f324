/* aqlite_last_error, and the log's callback. */
#include "client.h"

#define SAYS(call, message)                                                                      \
    do {                                                                                         \
        CHECK(call);                                                                             \
        if (strcmp(aqlite_last_error(), message))                                                \
            fprintf(stderr, "%s:%d: the message is \"%s\"\n", __FILE__, __LINE__, aqlite_last_error()), _exit(1); \
    } while (0)

static hsa_status_t answer(hsa_agent_t agent UNUSED, void *status) { return (uintptr_t)status; }

CASE(each_mistake_has_its_own_message)
{
    hsa_agent_t cpu = cpu_agent();
    hsa_signal_t signal = new_signal(1);
    hsa_queue_t *queue = new_queue(hsa_queue_create, cpu, NULL), *other;
    uint32_t word = 1;
    void *memory;
    EQUAL(*aqlite_last_error(), 0);
    SAYS(hsa_signal_create(0, 0, NULL, NULL), "hsa_signal_create: signal: the pointer is null");
    SAYS(hsa_signal_create(0, 1, NULL, &signal), "hsa_signal_create: consumers: the pointer is null");
    SAYS(hsa_signal_create(0, 2, (hsa_agent_t[]){cpu, cpu}, &signal), "hsa_signal_create: consumers: an agent is listed twice");
    SAYS(hsa_signal_destroy(stale_signal()), "hsa_signal_destroy: signal: no such signal");
    SAYS(hsa_agent_get_info(cpu, 12345, &word), "hsa_agent_get_info: attribute: unknown");
    SAYS(hsa_agent_get_info(cpu, HSA_AGENT_INFO_NODE, NULL), "hsa_agent_get_info: value: the pointer is null");
    SAYS(hsa_agent_get_info(MADE_UP(hsa_agent_t), HSA_AGENT_INFO_NODE, &word),
         "hsa_agent_get_info: agent: no such agent, or not an agent fit for this call");
    SAYS(hsa_queue_create(cpu, 100, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &other),
         "hsa_queue_create: size: not a power of two");
    SAYS(hsa_queue_create(cpu, 64, 9, NULL, NULL, 0, 0, &other), "hsa_queue_create: type: the value is unknown or out of range");
    SAYS(hsa_queue_create(cpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, NULL), "hsa_queue_create: queue: the pointer is null");
    SAYS(hsa_amd_queue_cu_set_mask(queue, 5, &word), "hsa_amd_queue_cu_set_mask: num_cu_mask_count: not a multiple of 32");
    SAYS(hsa_amd_signal_async_handler(signal, HSA_SIGNAL_CONDITION_EQ, 0, NULL, NULL),
         "hsa_amd_signal_async_handler: handler: the pointer is null");
    SAYS(hsa_amd_memory_pool_allocate(first_pool(cpu), 1, 1 << 20, &memory), "hsa_amd_memory_pool_allocate: flags: the value is unknown or out of range");
    SAYS(aqlite_init(&(aqlite_config_t){0}), "aqlite_init: size: the field must be set to the size of its structure");
    SAYS(hsa_iterate_agents(answer, (void *)0xDEAD0000), "hsa_iterate_agents: the callback returned an error");
    SAYS(hsa_amd_spm_acquire(cpu), "hsa_amd_spm_acquire: the call is not supported");
    SAYS(hsa_amd_signal_wait_any(1, &signal, NULL, NULL, 0, HSA_WAIT_STATE_ACTIVE, NULL),
         "hsa_amd_signal_wait_any: conds: the pointer is null");
}

static hsa_status_t refuse_an_allocation(void *data UNUSED) { return HSA_STATUS_ERROR_INVALID_ALLOCATION; }

CASE(a_host_function_s_status_is_given_no_cause_of_another_s)
{
    aqlite_stream_t stream;
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    OK(aqlite_stream_host_function(stream, refuse_an_allocation, NULL, NULL, NULL));
    SAYS(aqlite_stream_finish(stream, UINT64_MAX),
         "aqlite_stream_finish: the pool cannot give this allocation, or there is none at this address");
}

BARE_CASE(a_limit_is_named_and_blames_no_argument)
{
    hsa_signal_t signal;
    SAYS(hsa_signal_create(0, 0, NULL, &signal), "hsa_signal_create: the runtime is not initialised");
    INIT(.max_signals = 1);
    new_signal(0);
    SAYS(hsa_signal_create(0, 0, NULL, &signal), "hsa_signal_create: the signal limit is reached");
    OK(hsa_shut_down());
}

CASE(calls_that_succeed_keep_the_message_and_statuses_pass_through_whole)
{
    CHECK(hsa_signal_create(0, 0, NULL, NULL));
    const char *first = aqlite_last_error();
    OK(hsa_signal_destroy(new_signal(0)));
    EQUAL(hsa_iterate_agents(answer, (void *)HSA_STATUS_INFO_BREAK), HSA_STATUS_INFO_BREAK);
    EQUAL(aqlite_last_error(), first);
    for (int i = 0; i < 1000; i++) {
        EQUAL((uint32_t)hsa_iterate_agents(answer, (void *)0xDEADBEEF), 0xDEADBEEF);
        CHECK(aqlite_last_error() != first);
    }
    EQUAL(strcmp(first, "hsa_signal_create: signal: the pointer is null"), 0);
}

static void *fail_otherwise(void *unused)
{
    EQUAL(*aqlite_last_error(), 0);
    SAYS(aqlite_cpu_agent(NULL), "aqlite_cpu_agent: agent: the pointer is null");
    return unused;
}

CASE(each_thread_has_its_own_message)
{
    CHECK(hsa_signal_create(0, 0, NULL, NULL));
    pthread_join(spawn(fail_otherwise, NULL), NULL);
    SAYS(true, "hsa_signal_create: signal: the pointer is null");
}

static struct {
    _Atomic int count;
    aqlite_log_level_t level;
    char text[1024];
} logged;

static void keep_message(aqlite_log_level_t level, const char *message, void *data)
{
    EQUAL(data, &logged);
    logged.level = level;
    strcpy(logged.text, message);
    logged.count++;
}

CASE(the_callback_gets_the_messages_of_the_level_that_is_set)
{
    OK(aqlite_log_set_callback(keep_message, &logged));
    CHECK(hsa_signal_create(0, 0, NULL, NULL));
    EQUAL(logged.count, 0);
    OK(aqlite_log_set_level(AQLITE_LOG_INFO));
    CHECK(hsa_signal_create(0, 0, NULL, NULL));
    EQUAL(logged.count, 1);
    EQUAL(logged.level, AQLITE_LOG_INFO);
    EQUAL(strcmp(logged.text, aqlite_last_error()), 0);
    OK(aqlite_log_set_level(AQLITE_LOG_OFF));
    FAILS(INVALID_ARGUMENT, aqlite_log_set_level(AQLITE_LOG_DEBUG + 1));
    EQUAL(logged.count, 1);
}
