/* Signals that processes share. */
#include "client.h"
#include <sys/wait.h>

static hsa_signal_value_t wait_until(hsa_signal_t signal, hsa_signal_value_t value)
{
    return hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, value, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
}

CASE(a_child_attaches_a_signal_and_answers_on_it)
{
    hsa_signal_t signal;
    hsa_amd_ipc_signal_t handle;
    OK(hsa_amd_signal_create(1, 0, NULL, HSA_AMD_SIGNAL_IPC, &signal));
    OK(hsa_amd_ipc_signal_create(signal, &handle));
    pid_t child = fork();
    if (child == 0) {
        OK(hsa_init());
        OK(hsa_amd_ipc_signal_attach(&handle, &signal));
        hsa_signal_add_screlease(signal, 1);
        wait_until(signal, 3);
        hsa_signal_add_screlease(signal, 1);
        OK(hsa_signal_destroy(signal));
        _exit(0);
    }
    EQUAL(wait_until(signal, 2), 2);
    usleep(20000);
    hsa_signal_store_screlease(signal, 3);
    EQUAL(wait_until(signal, 4), 4);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(hsa_signal_destroy(signal));
    FAILS(INVALID_SIGNAL, hsa_signal_destroy(signal));
}

CASE(bad_arguments_are_refused)
{
    hsa_signal_t signal;
    hsa_amd_ipc_signal_t handle = {{1, 2, 3}};
    FAILS(INVALID_ARGUMENT, hsa_amd_ipc_signal_create(new_signal(0), &handle));
    FAILS(INVALID_SIGNAL, hsa_amd_ipc_signal_create(stale_signal(), &handle));
    FAILS(INVALID_ARGUMENT, hsa_amd_ipc_signal_attach(&handle, &signal));
    FAILS(INVALID_ARGUMENT, hsa_amd_ipc_signal_attach(NULL, &signal));
}
