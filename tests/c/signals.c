/* Signals, groups and handlers. */
#include "client.h"

#define EQ HSA_SIGNAL_CONDITION_EQ
#define BLOCKED HSA_WAIT_STATE_BLOCKED

CASE(creation_checks_its_arguments)
{
    hsa_signal_t signal;
    hsa_agent_t consumers[] = {host_agent(), cpu_agent(), host_agent()};
    OK(hsa_signal_create(7, 2, consumers, &signal));
    EQUAL(hsa_signal_load_relaxed(signal), 7);
    FAILS(INVALID_SIGNAL, hsa_signal_destroy((hsa_signal_t){signal.handle + 8}));
    OK(hsa_signal_destroy(signal));
    FAILS(INVALID_SIGNAL, hsa_signal_destroy(signal));
    FAILS(INVALID_SIGNAL, hsa_signal_destroy(MADE_UP(hsa_signal_t)));
    FAILS(INVALID_ARGUMENT, hsa_signal_destroy(NO_SIGNAL));
    FAILS(INVALID_ARGUMENT, hsa_signal_create(0, 0, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_signal_create(0, 1, NULL, &signal));
    FAILS(INVALID_ARGUMENT, hsa_signal_create(0, 3, consumers, &signal));
    FAILS(INVALID_ARGUMENT, hsa_amd_signal_create(0, 3, consumers, 0, &signal));
    FAILS(INVALID_ARGUMENT, hsa_amd_signal_create(0, 0, NULL, 4, &signal));
}

CASE(every_spelling_of_every_operation_computes)
{
    hsa_signal_t s = new_signal(0);
#define UPDATES(order)                                                   \
    hsa_signal_store_relaxed(s, 12), hsa_signal_add_##order(s, 5);       \
    hsa_signal_subtract_##order(s, 3), hsa_signal_and_##order(s, 7);     \
    hsa_signal_or_##order(s, 10), hsa_signal_xor_##order(s, 3);          \
    EQUAL(hsa_signal_exchange_##order(s, INT64_MIN), 13);                \
    EQUAL(hsa_signal_cas_##order(s, 0, 1), INT64_MIN);                   \
    EQUAL(hsa_signal_cas_##order(s, INT64_MIN, -2), INT64_MIN);          \
    EQUAL(hsa_signal_load_relaxed(s), -2);
    UPDATES(relaxed) UPDATES(scacquire) UPDATES(screlease) UPDATES(scacq_screl)
    UPDATES(acquire) UPDATES(release) UPDATES(acq_rel)
    hsa_signal_store_release(s, 1);
    EQUAL(hsa_signal_load_acquire(s), 1);
    hsa_signal_silent_store_relaxed(s, 2);
    EQUAL(hsa_signal_wait_acquire(s, HSA_SIGNAL_CONDITION_GTE, 2, UINT64_MAX, BLOCKED), 2);
    hsa_signal_silent_store_screlease(s, 3);
    EQUAL(hsa_signal_wait_relaxed(s, HSA_SIGNAL_CONDITION_LT, 4, UINT64_MAX, HSA_WAIT_STATE_ACTIVE), 3);
}

static void *clear_soon(void *signal)
{
    usleep(20000);
    hsa_signal_store_screlease(*(hsa_signal_t *)signal, 0);
    return NULL;
}

CASE(short_timeouts_end_and_long_ones_wait)
{
    for (hsa_wait_state_t state = 0; state < 2; state++) {
        hsa_signal_t signal = new_signal(5);
        EQUAL(hsa_signal_wait_scacquire(signal, EQ, 0, 0, state), 5);
        EQUAL(hsa_signal_wait_scacquire(signal, EQ, 0, 1, state), 5);
        uint64_t start = timestamp();
        EQUAL(hsa_signal_wait_scacquire(signal, EQ, 0, 3000000, state), 5);
        CHECK(timestamp() - start >= 3000000);
        for (uint64_t timeout = 1ull << 63; timeout; timeout = timeout == UINT64_MAX ? 0 : UINT64_MAX) {
            hsa_signal_store_relaxed(signal, 5);
            pthread_t thread = spawn(clear_soon, &signal);
            EQUAL(hsa_signal_wait_scacquire(signal, EQ, 0, timeout, state), 0);
            pthread_join(thread, NULL);
        }
    }
}

CASE(wait_any_gives_the_index_and_value_that_satisfied_it)
{
    enum { MANY = 1000 };
    static hsa_signal_t signals[MANY];
    static hsa_signal_condition_t conditions[MANY];
    static hsa_signal_value_t operands[MANY];
    hsa_signal_value_t seen = 99;
    for (int i = 0; i < MANY; i++)
        signals[i] = new_signal(5), conditions[i] = HSA_SIGNAL_CONDITION_LT, operands[i] = 3;
    EQUAL(hsa_amd_signal_wait_any(MANY, signals, conditions, operands, 1000, BLOCKED, &seen), UINT32_MAX);
    pthread_t thread = spawn(clear_soon, &signals[MANY - 1]);
    EQUAL(hsa_amd_signal_wait_any(MANY, signals, conditions, operands, UINT64_MAX, BLOCKED, &seen), MANY - 1);
    EQUAL(seen, 0);
    pthread_join(thread, NULL);
    hsa_signal_store_relaxed(signals[7], -4);
    EQUAL(hsa_amd_signal_wait_any(MANY, signals, conditions, operands, 0, BLOCKED, &seen), 7);
    EQUAL(seen, -4);
    EQUAL(hsa_amd_signal_wait_any(MANY, signals, conditions, operands, 0, BLOCKED, NULL), 7);

    EQUAL(hsa_amd_signal_wait_any(0, NULL, NULL, NULL, UINT64_MAX, BLOCKED, NULL), UINT32_MAX);
    EQUAL(hsa_amd_signal_wait_any(2, signals, NULL, operands, UINT64_MAX, BLOCKED, NULL), UINT32_MAX);
    conditions[1] = 4;
    EQUAL(hsa_amd_signal_wait_any(2, signals, conditions, operands, UINT64_MAX, BLOCKED, NULL), UINT32_MAX);
    hsa_signal_t bad[] = {NO_SIGNAL, MADE_UP(hsa_signal_t), stale_signal()};
    for (size_t i = 0; i < COUNT(bad); i++)
        EQUAL(hsa_amd_signal_wait_any(1, &bad[i], conditions, operands, UINT64_MAX, BLOCKED, NULL), UINT32_MAX);
}

CASE(a_group_waits_for_any_member)
{
    hsa_signal_t members[] = {new_signal(1), new_signal(1), new_signal(1)}, which;
    hsa_signal_condition_t conditions[] = {EQ, EQ, EQ};
    hsa_signal_value_t operands[] = {0, 0, 0}, seen;
    hsa_agent_t consumer = host_agent();
    hsa_signal_group_t group, next;
    OK(hsa_signal_group_create(3, members, 1, &consumer, &group));
    pthread_t thread = spawn(clear_soon, &members[2]);
    OK(hsa_signal_group_wait_any_scacquire(group, conditions, operands, BLOCKED, &which, &seen));
    EQUAL(which.handle, members[2].handle);
    EQUAL(seen, 0);
    pthread_join(thread, NULL);

    FAILS(INVALID_ARGUMENT, hsa_signal_group_wait_any_relaxed(group, NULL, operands, BLOCKED, &which, &seen));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_wait_any_relaxed(group, conditions, NULL, BLOCKED, &which, &seen));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_wait_any_relaxed(group, conditions, operands, BLOCKED, NULL, &seen));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_wait_any_relaxed(group, conditions, operands, BLOCKED, &which, NULL));
    OK(hsa_signal_group_destroy(group));
    OK(hsa_signal_group_create(3, members, 1, &consumer, &next));
    FAILS(INVALID_SIGNAL_GROUP, hsa_signal_group_destroy(group));
    FAILS(INVALID_SIGNAL_GROUP, hsa_signal_group_wait_any_relaxed(group, conditions, operands, BLOCKED, &which, &seen));
    FAILS(INVALID_SIGNAL_GROUP, hsa_signal_group_destroy(MADE_UP(hsa_signal_group_t)));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_create(0, members, 1, &consumer, &group));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_create(3, NULL, 1, &consumer, &group));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_create(3, members, 0, &consumer, &group));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_create(3, members, 1, NULL, &group));
    FAILS(INVALID_ARGUMENT, hsa_signal_group_create(3, members, 1, &consumer, NULL));
    members[1] = stale_signal();
    FAILS(INVALID_SIGNAL, hsa_signal_group_create(3, members, 1, &consumer, &group));
}

static _Atomic int calls;

static bool rearm_twice(hsa_signal_value_t value, void *signal)
{
    EQUAL(value, 0);
    hsa_signal_store_relaxed(*(hsa_signal_t *)signal, 1);
    return ++calls < 3;
}

static void note_call(void *flag) { *(_Atomic int *)flag = 1; }

/* Returns once the event thread has run all that was ready. */
static void flush_events(void)
{
    for (int pass = 0; pass < 2; pass++) {
        _Atomic int ran = 0;
        OK(hsa_amd_async_function(note_call, &ran));
        UNTIL(ran);
    }
}

CASE(a_handler_runs_until_it_returns_false)
{
    hsa_signal_t signal = new_signal(1);
    OK(hsa_amd_signal_async_handler(signal, EQ, 0, rearm_twice, &signal));
    for (int turn = 1; turn <= 3; turn++) {
        hsa_signal_store_screlease(signal, 0);
        UNTIL(calls == turn);
    }
    hsa_signal_store_screlease(signal, 0);
    flush_events();
    EQUAL(calls, 3);
    FAILS(INVALID_ARGUMENT, hsa_amd_signal_async_handler(signal, EQ, 0, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_signal_async_handler(signal, 4, 0, rearm_twice, NULL));
    FAILS(INVALID_SIGNAL, hsa_amd_signal_async_handler(stale_signal(), EQ, 0, rearm_twice, NULL));
    FAILS(INVALID_SIGNAL, hsa_amd_signal_async_handler(NO_SIGNAL, EQ, 0, rearm_twice, NULL));
    FAILS(INVALID_ARGUMENT, hsa_amd_async_function(NULL, NULL));
}

static bool count_forever(hsa_signal_value_t value UNUSED, void *data UNUSED) { return ++calls; }

CASE(a_removed_handler_is_not_called_again)
{
    aqlite_handler_t handler;
    OK(aqlite_handler_add(new_signal(0), EQ, 0, count_forever, NULL, &handler));
    UNTIL(calls > 10);
    OK(aqlite_handler_remove(handler));
    int at_removal = calls;
    flush_events();
    EQUAL(calls, at_removal);
    FAILS(INVALID_ARGUMENT, aqlite_handler_remove(handler));
    FAILS(INVALID_ARGUMENT, aqlite_handler_remove(MADE_UP(aqlite_handler_t)));
}

static void *store_plainly_soon(void *value)
{
    usleep(20000);
    __atomic_store_n((hsa_signal_value_t *)value, 0, __ATOMIC_RELEASE);
    return NULL;
}

CASE(a_store_through_the_value_pointer_ends_a_wait)
{
    hsa_signal_t signal;
    volatile hsa_signal_value_t *value;
    OK(hsa_amd_signal_create(4, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &signal));
    OK(hsa_amd_signal_value_pointer(signal, &value));
    EQUAL(*value, 4);
    pthread_t thread = spawn(store_plainly_soon, (void *)value);
    await(signal, 0);
    pthread_join(thread, NULL);
    FAILS(INVALID_ARGUMENT, hsa_amd_signal_value_pointer(signal, NULL));
    FAILS(INVALID_SIGNAL, hsa_amd_signal_value_pointer(stale_signal(), &value));
}

static hsa_signal_group_t group_of_one(void)
{
    hsa_signal_t member = new_signal(1);
    hsa_agent_t consumer = host_agent();
    hsa_signal_group_t group;
    OK(hsa_signal_group_create(1, &member, 1, &consumer, &group));
    return group;
}

static void *wait_on_group(void *group)
{
    hsa_signal_t which;
    hsa_signal_value_t zero = 0;
    calls++;
    FAILS(NOT_INITIALIZED, hsa_signal_group_wait_any_relaxed(*(hsa_signal_group_t *)group,
                                                             &(hsa_signal_condition_t){EQ}, &zero, BLOCKED, &which, &zero));
    return NULL;
}

BARE_CASE(shut_down_ends_a_group_s_wait_and_its_handle)
{
    OK(hsa_init());
    hsa_signal_group_t old = group_of_one();
    pthread_t thread = spawn(wait_on_group, &old);
    UNTIL(calls);
    usleep(100000);
    OK(hsa_shut_down());
    pthread_join(thread, NULL);
    OK(hsa_init());
    hsa_signal_group_t fresh = group_of_one();
    FAILS(INVALID_SIGNAL_GROUP, hsa_signal_group_destroy(old));
    OK(hsa_signal_group_destroy(fresh));
}

static void shut_down(void *unused UNUSED) { OK(hsa_shut_down()); }

BARE_CASE(a_polled_callback_may_shut_down)
{
    INIT(.poll_mode = true);
    OK(hsa_amd_async_function(shut_down, NULL));
    OK(aqlite_poll(NULL));
    FAILS(NOT_INITIALIZED, aqlite_poll(NULL));
}
