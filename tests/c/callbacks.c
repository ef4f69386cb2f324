/* What works from every kind of callback, with threads and in poll mode: a backtrace and a shut-down.
 * No exception gets out of one. With CXX_EXCEPTIONS it is linked with exceptions.cpp. */
#include "process.h"

#include <unwind.h>

/* What the callback does, once. */
static void (*action)(void);
static _Atomic int entered, acted;
static bool poll_mode;
static pthread_t caller;

static void act(void)
{
    if (!entered++)
        action(), acted++;
}

static hsa_status_t on_agent(hsa_agent_t agent UNUSED, void *data UNUSED) { return act(), 0; }
static void on_workgroup(aqlite_workgroup_t *group UNUSED, void *data UNUSED) { act(); }
static hsa_status_t on_dispatch(const hsa_kernel_dispatch_packet_t *packet UNUSED, void *data UNUSED) { return act(), 0; }
static bool on_value(hsa_signal_value_t value UNUSED, void *data UNUSED) { return act(), false; }
static void on_fault(hsa_status_t status UNUSED, hsa_queue_t *queue UNUSED, void *data UNUSED) { act(); }
static void on_free(void *address UNUSED, void *data UNUSED) { act(); }
static hsa_status_t on_host(void *data UNUSED) { return act(), 0; }
static void on_event(hsa_status_t status UNUSED, void *data UNUSED) { act(); }
static void on_marker(const amd_aql_intercept_marker_t *packet UNUSED, hsa_queue_t *queue UNUSED, uint64_t id UNUSED) { act(); }

static void on_packets(const void *packets, uint64_t count, uint64_t id UNUSED, void *data UNUSED,
                       hsa_amd_queue_intercept_packet_writer write)
{
    act();
    write(packets, count);
}

static aqlite_stream_t new_stream(void)
{
    aqlite_stream_t stream;
    OK(aqlite_stream_create(cpu_agent(), NULL, &stream));
    return stream;
}

static hsa_queue_t *new_intercept_queue(void) { return new_queue(hsa_amd_queue_intercept_create, cpu_agent(), NULL); }

static void in_an_iteration(void) { OK(hsa_iterate_agents(on_agent, NULL)); }
static void in_a_kernel(void) { dispatch(new_queue(hsa_queue_create, cpu_agent(), NULL), kernel(on_workgroup), 1, NULL, NO_SIGNAL); }
static void in_a_handler(void) { OK(hsa_amd_signal_async_handler(new_signal(0), HSA_SIGNAL_CONDITION_EQ, 0, on_value, NULL)); }
static void in_a_host_function(void) { OK(aqlite_stream_host_function(new_stream(), on_host, NULL, NULL, NULL)); }

static void in_a_simulated_agent(void)
{
    hsa_agent_t agent;
    OK(aqlite_agent_create("toy", HSA_DEVICE_TYPE_DSP, "toy", on_dispatch, NULL, &agent));
    dispatch(new_queue(hsa_queue_create, agent, NULL), 1, 1, NULL, NO_SIGNAL);
}

static void in_an_error_callback(void)
{
    hsa_queue_t *queue;
    OK(hsa_queue_create(cpu_agent(), 64, HSA_QUEUE_TYPE_MULTI, on_fault, NULL, 0, 0, &queue));
    submit(queue, &(hsa_barrier_and_packet_t){.header = 77});
}

static void in_an_interceptor(void)
{
    hsa_queue_t *queue = new_intercept_queue();
    OK(hsa_amd_queue_intercept_register(queue, on_packets, NULL));
    barrier(queue, NO_SIGNAL, NO_SIGNAL);
}

static void in_a_marker(void)
{
    submit(new_intercept_queue(), &(amd_aql_intercept_marker_t){.format = AMD_AQL_FORMAT_INTERCEPT_MARKER, .callback = on_marker});
}

static void in_a_deallocation_callback(void)
{
    void *memory = allocate(1);
    OK(hsa_amd_register_deallocation_callback(memory, on_free, NULL));
    OK(hsa_memory_free(memory));
}

static void in_an_event_callback(void)
{
    aqlite_event_t event;
    OK(aqlite_stream_marker(new_stream(), NULL, &event));
    OK(aqlite_event_on_complete(event, on_event, NULL));
}

/* In poll mode, each of these runs the callbacks that are due. */
static hsa_signal_t never;
static void by_polling(void) { aqlite_poll(NULL); }
static void by_looking(void) { hsa_signal_wait_relaxed(never, HSA_SIGNAL_CONDITION_EQ, 0, 0, HSA_WAIT_STATE_ACTIVE); }
static void by_waiting(void) { hsa_signal_wait_relaxed(never, HSA_SIGNAL_CONDITION_EQ, 0, 100000, HSA_WAIT_STATE_BLOCKED); }

static void by_waiting_for_any(void)
{
    hsa_amd_signal_wait_any(1, &never, &(hsa_signal_condition_t){HSA_SIGNAL_CONDITION_EQ}, &(hsa_signal_value_t){0},
                            100000, HSA_WAIT_STATE_BLOCKED, NULL);
}

static void (*enter)(void), (*make_progress)(void);

static void reach_the_callback(void)
{
    caller = pthread_self();
    INIT(.poll_mode = poll_mode);
    never = new_signal(1);
    enter();
    while (!acted)
        poll_mode ? make_progress() : (void)usleep(200);
}

/* Runs `body` in a process of its own for each way into each kind of callback. */
static void in_every_callback(void (*body)(void), int expected_end, const char *expected_text)
{
#define NAMED(function) {#function, function}
    const struct { const char *name; void (*run)(void); }
        contexts[] = {NAMED(in_an_iteration), NAMED(in_a_kernel), NAMED(in_a_simulated_agent), NAMED(in_a_handler),
                      NAMED(in_an_error_callback), NAMED(in_an_interceptor), NAMED(in_a_marker),
                      NAMED(in_a_deallocation_callback), NAMED(in_a_host_function), NAMED(in_an_event_callback)},
        ways[] = {{"with threads", NULL}, NAMED(by_polling), NAMED(by_looking), NAMED(by_waiting), NAMED(by_waiting_for_any)};
    int wrong = 0;
    for (size_t context = 0; context < COUNT(contexts); context++)
        for (size_t way = 0; way < COUNT(ways); way++) {
            enter = contexts[context].run;
            poll_mode = (make_progress = ways[way].run);
            outcome_t outcome = outcome_of(body);
            if (outcome.end != expected_end || !strstr(outcome.printed, expected_text))
                wrong += fprintf(stderr, "%s, %s: ended with %d after \"%s\"\n", contexts[context].name, ways[way].name,
                                 outcome.end, outcome.printed);
        }
    CHECK(!wrong);
}

static void shut_down(void) { OK(hsa_shut_down()); }

static void shut_down_and_start_again(void)
{
    reach_the_callback();
    UNTIL(thread_count() == 1);
    OK(hsa_init());
    drain(new_intercept_queue());
    OK(hsa_shut_down());
}

BARE_CASE(any_callback_may_shut_down)
{
    action = shut_down;
    in_every_callback(shut_down_and_start_again, 0, "");
}

/* The outermost frame of a thread, its entry point, has no return address. */
static _Unwind_Reason_Code keep_frame(struct _Unwind_Context *frame, void *last)
{
    *(uintptr_t *)last = _Unwind_GetIP(frame);
    return _URC_NO_REASON;
}

static void trace_back(void)
{
    uintptr_t last = 1;
    EQUAL(_Unwind_Backtrace(keep_frame, &last), _URC_END_OF_STACK);
    /* A static program has no unwind table for `_start`. */
    extern char _start[];
    CHECK(last == 0 || last - (uintptr_t)_start < 128);
}

BARE_CASE(a_backtrace_from_any_callback_reaches_the_start_of_its_thread)
{
    action = trace_back;
    in_every_callback(reach_the_callback, 0, "");
}

/* What C++ does to throw. It calls `std::terminate` if this returns. */
static void raise_exception(void)
{
    static struct _Unwind_Exception exception;
    _Unwind_Reason_Code reason = _Unwind_RaiseException(&exception);
    /* The program's own frames could have caught it. The runtime's threads have none. */
    CHECK(reason == _URC_FATAL_PHASE1_ERROR || (reason == _URC_END_OF_STACK && !pthread_equal(caller, pthread_self())));
}

BARE_CASE(no_exception_reaches_the_caller)
{
    action = raise_exception;
    in_every_callback(reach_the_callback, 0, "");
}

#ifdef CXX_EXCEPTIONS
void throw_exception(void), catch_exceptions(void (*body)(void));

static void try_to_catch(void) { catch_exceptions(reach_the_callback); }

BARE_CASE(a_cxx_exception_ends_the_process_with_its_text)
{
    action = throw_exception;
    in_every_callback(try_to_catch, -SIGABRT, "thrown by a callback");
}
#endif
