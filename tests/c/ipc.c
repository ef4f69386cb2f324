/* Signals and host memory that processes share. */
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

CASE(a_child_attaches_host_memory_and_keeps_it_after_the_owner_has_freed_it)
{
    list_t all = agents();
    for (size_t i = 0; i < all.count; i++) {
        char *memory;
        hsa_signal_t turn;
        hsa_amd_ipc_memory_t handle;
        hsa_amd_ipc_signal_t turn_handle;
        OK(hsa_amd_memory_pool_allocate(first_pool((hsa_agent_t){all.handles[i]}), 5000, 0, (void **)&memory));
        memory[4999] = 1;
        FAILS(INVALID_ARGUMENT, hsa_amd_ipc_memory_create(memory, 100, &handle));
        OK(hsa_amd_ipc_memory_create(memory, 5000, &handle));
        FAILS(INVALID_ARGUMENT, hsa_amd_ipc_memory_detach(memory));
        OK(hsa_amd_signal_create(0, 0, NULL, HSA_AMD_SIGNAL_IPC, &turn));
        OK(hsa_amd_ipc_signal_create(turn, &turn_handle));
        pid_t child = fork();
        if (child == 0) {
            hsa_amd_pointer_info_t info = {.size = sizeof info};
            OK(hsa_init());
            OK(hsa_amd_ipc_signal_attach(&turn_handle, &turn));
            OK(hsa_amd_ipc_memory_attach(&handle, 5000, 0, NULL, (void **)&memory));
            OK(hsa_amd_pointer_info(memory, &info, NULL, NULL, NULL));
            EQUAL(info.type, HSA_EXT_POINTER_TYPE_IPC);
            memory[0] = memory[4999] + 1;
            hsa_signal_store_screlease(turn, 1);
            wait_until(turn, 2);
            EQUAL(memory[0], 2);
            CHECK(hsa_amd_memory_pool_free(memory) != HSA_STATUS_SUCCESS);
            OK(hsa_amd_ipc_memory_detach(memory));
            FAILS(INVALID_ARGUMENT, hsa_amd_ipc_memory_attach(&handle, 5000, 0, NULL, (void **)&memory));
            _exit(0);
        }
        wait_until(turn, 1);
        EQUAL(memory[0], 2);
        OK(hsa_amd_memory_pool_free(memory));
        hsa_signal_store_screlease(turn, 2);
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}
