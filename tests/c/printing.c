/* What the library prints on standard error, and when it aborts. */
#include "process.h"

#define ENDS(body, expected_end, text)                                                     \
    do {                                                                                   \
        outcome_t outcome = outcome_of(body);                                              \
        if (outcome.end != (expected_end) || !strstr(outcome.printed, text) || (!*text && *outcome.printed)) \
            fprintf(stderr, "%s:%d: ended with %d after \"%s\"\n", __FILE__, __LINE__, outcome.end, outcome.printed), _exit(1); \
    } while (0)

#define REFUSAL "aqlite: info: hsa_signal_create: signal: the pointer is null\n"

static void make_a_mistake(void)
{
    OK(hsa_init());
    CHECK(hsa_signal_create(0, 0, NULL, NULL));
    OK(hsa_shut_down());
}

static void ignore_message(aqlite_log_level_t level UNUSED, const char *message UNUSED, void *data UNUSED) {}

BARE_CASE(the_variable_sets_the_level_and_a_callback_replaces_standard_error)
{
    ENDS(make_a_mistake, 0, "");
    const char *quiet[] = {"", "off", "error", "warn"}, *loud[] = {"info", "debug", " INFO\r"};
    for (size_t i = 0; i < COUNT(quiet); i++) {
        setenv("AQLITE_LOG", quiet[i], true);
        ENDS(make_a_mistake, 0, "");
    }
    setenv("AQLITE_LOG", "loud", true);
    ENDS(make_a_mistake, 0, "aqlite: warn: AQLITE_LOG=loud is not off, error, warn, info or debug\n");
    for (size_t i = 0; i < COUNT(loud); i++) {
        setenv("AQLITE_LOG", loud[i], true);
        ENDS(make_a_mistake, 0, REFUSAL);
    }
    OK(aqlite_log_set_callback(ignore_message, NULL));
    ENDS(make_a_mistake, 0, "");
    OK(aqlite_log_set_callback(NULL, NULL));
    ENDS(make_a_mistake, 0, REFUSAL);
}

static void start_twice(void) { make_a_mistake(), make_a_mistake(); }

BARE_CASE(a_variable_of_rocr_s_that_would_have_had_an_effect_gets_one_warning)
{
    setenv("HSA_ENABLE_DEBUG", "0", true);
    setenv("HSA_SCRATCH_MEM", "", true);
    setenv("HSA_SCRATCH_MEMORY", "1", true);
    ENDS(start_twice, 0, "");
    setenv("HSA_SCRATCH_MEM", "4096", true);
    EQUAL(strcmp(outcome_of(start_twice).printed, "aqlite: warn: HSA_SCRATCH_MEM=4096 is ROCr's, and has no effect here\n"), 0);
    setenv("HSA_ENABLE_DEBUG", "1", true);
    ENDS(start_twice, 0, "HSA_ENABLE_DEBUG=1 is ROCr's");
    setenv("AQLITE_LOG", "off", true);
    ENDS(start_twice, 0, "");
}

static void log_to_a_file_for_a_while(void)
{
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    OK(hsa_init());
    OK(hsa_amd_enable_logging((uint8_t[8]){1}, file));
    CHECK(hsa_signal_create(0, 0, NULL, NULL));
    OK(hsa_amd_enable_logging((uint8_t[8]){0}, file));
    CHECK(aqlite_cpu_agent(NULL));
    EQUAL(strcmp(text, REFUSAL), 0);
    OK(hsa_amd_enable_logging((uint8_t[8]){[7] = 1}, file));
    OK(hsa_shut_down());
    fclose(file);
    free(text);
    make_a_mistake();
}

static void log_to_standard_error(void)
{
    OK(hsa_init());
    OK(hsa_amd_enable_logging((uint8_t[8]){1}, NULL));
    make_a_mistake();
}

BARE_CASE(amd_s_switch_logs_until_it_is_turned_off_or_the_runtime_stops)
{
    ENDS(log_to_a_file_for_a_while, 0, "");
    ENDS(log_to_standard_error, 0, REFUSAL);
}

#define ABORTS(body) ENDS(body, -SIGABRT, "has no timeout and would never return: a kernel trapped\n")

static hsa_queue_t *queue;
static hsa_signal_t done;
static bool poll_mode;
static void (*on_fault)(hsa_status_t, hsa_queue_t *, void *);
static hsa_signal_condition_t below[] = {HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_LT};
static hsa_signal_value_t one[] = {1, 1};

static void trap(aqlite_workgroup_t *group, void *data UNUSED) { group->trap = 1; }

static void start_failing_work(void)
{
    INIT(.poll_mode = poll_mode);
    OK(hsa_queue_create(cpu_agent(), 64, HSA_QUEUE_TYPE_MULTI, on_fault, NULL, 0, 0, &queue));
    dispatch(queue, kernel(trap), 1, NULL, done = new_signal(1));
}

static void wait_blocked(void)
{
    start_failing_work();
    await(done, 0);
}

static void wait_actively(void)
{
    start_failing_work();
    hsa_signal_wait_relaxed(done, HSA_SIGNAL_CONDITION_LT, 1, INT64_MAX, HSA_WAIT_STATE_ACTIVE);
}

static void wait_for_any(void)
{
    start_failing_work();
    hsa_amd_signal_wait_any(1, &done, below, one, UINT64_MAX, HSA_WAIT_STATE_BLOCKED, NULL);
}

static void wait_for_all(void)
{
    start_failing_work();
    hsa_amd_signal_wait_all(2, (hsa_signal_t[]){new_signal(0), done}, below, one, UINT64_MAX, HSA_WAIT_STATE_BLOCKED, NULL);
}

static void wait_for_a_group(void)
{
    start_failing_work();
    hsa_agent_t host = host_agent();
    hsa_signal_group_t group;
    hsa_signal_value_t value;
    OK(hsa_signal_group_create(1, &done, 1, &host, &group));
    hsa_signal_group_wait_any_scacquire(group, below, one, HSA_WAIT_STATE_BLOCKED, &done, &value);
}

static void drain_the_queue(void) { drain(queue); }

static void submit_from_an_exit_handler(void)
{
    start_failing_work();
    FAILS(EXCEPTION, aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL));
    atexit(drain_the_queue);
}

static void only_take_note(hsa_status_t status UNUSED, hsa_queue_t *source UNUSED, void *data UNUSED) {}

BARE_CASE(an_endless_wait_for_failed_work_aborts_with_the_cause)
{
    ABORTS(wait_blocked);
    ABORTS(wait_actively);
    ABORTS(wait_for_any);
    ABORTS(wait_for_all);
    ABORTS(wait_for_a_group);
    on_fault = only_take_note;
    ABORTS(wait_blocked);
    poll_mode = true;
    ABORTS(wait_blocked);
}

BARE_CASE(so_does_one_for_work_submitted_after_the_fault) { ABORTS(submit_from_an_exit_handler); }

static void release_the_waiter(hsa_status_t status UNUSED, hsa_queue_t *source UNUSED, void *data UNUSED)
{
    usleep(100000);
    hsa_signal_store_screlease(done, 0);
}

static void wait_with_timeouts(void)
{
    start_failing_work();
    FAILS(EXCEPTION, aqlite_signal_wait(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, NULL));
    uint64_t start = timestamp();
    EQUAL(hsa_signal_wait_relaxed(done, HSA_SIGNAL_CONDITION_EQ, 0, 1200000000, HSA_WAIT_STATE_BLOCKED), 1);
    CHECK(timestamp() - start >= 1200000000);
    EQUAL(hsa_amd_signal_wait_any(1, &done, below, one, 1000000, HSA_WAIT_STATE_BLOCKED, NULL), UINT32_MAX);
}

static void *complete_late(void *signal)
{
    usleep(1300000);
    hsa_signal_store_screlease(*(hsa_signal_t *)signal, 0);
    return NULL;
}

static void wait_for_failed_or_healthy_work(void)
{
    start_failing_work();
    hsa_signal_t signals[] = {done, new_signal(1)};
    pthread_t thread = spawn(complete_late, &signals[1]);
    EQUAL(hsa_amd_signal_wait_any(2, signals, below, one, UINT64_MAX, HSA_WAIT_STATE_BLOCKED, NULL), 1);
    pthread_join(thread, NULL);
}

static _Atomic bool is_waiting;

static void wait_in_a_kernel(aqlite_workgroup_t *group UNUSED, void *data UNUSED)
{
    is_waiting = true;
    EQUAL(hsa_signal_wait_relaxed(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED), 1);
}

CASE(a_kernel_s_endless_wait_returns_when_its_queue_is_destroyed)
{
    done = new_signal(1);
    dispatch(queue = new_queue(hsa_queue_create, cpu_agent(), NULL), kernel(wait_in_a_kernel), 1, NULL, NO_SIGNAL);
    UNTIL(is_waiting);
    OK(hsa_queue_destroy(queue));
}

BARE_CASE(a_wait_that_can_still_end_goes_on)
{
    on_fault = only_take_note;
    ENDS(wait_with_timeouts, 0, "");
    ENDS(wait_for_failed_or_healthy_work, 0, "");
    on_fault = release_the_waiter;
    ENDS(wait_blocked, 0, "");
    poll_mode = true;
    ENDS(wait_blocked, 0, "");
}
