/* A program that knows nothing of tool.c, unless it is static and has to attach it. */
#include "client.h"

#ifdef ATTACH
#include "tool.c"
#endif

BARE_CASE(two_lives)
{
    for (int life = 0; life < 2; life++) {
        OK(hsa_init());
#ifdef ATTACH
        OK(aqlite_tool_attach(OnLoad, OnUnload));
#endif
        hsa_queue_t *queue = new_queue(hsa_queue_create, (hsa_agent_t){agents().handles[1]}, NULL);
        hsa_signal_t done = new_signal(1);
        barrier(queue, NO_SIGNAL, NO_SIGNAL);
        dispatch(queue, 0x1000, 77, NULL, done);
        await(done, 0);
        EQUAL(hsa_signal_load_scacquire(done) + hsa_signal_load_acquire(done) + hsa_signal_load_relaxed(done), 0);
        OK(hsa_shut_down());
    }
}
