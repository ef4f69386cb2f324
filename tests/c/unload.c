/* Opening and closing the drop-in library. */
#define NOT_LINKED
#include "cases.h"

#include <dlfcn.h>

#define CALL(name) ((__typeof__(name) *)dlsym(library, #name))

static void note_call(void *flag) { *(_Atomic int *)flag = 1; }

BARE_CASE(dlclose_after_shut_down_unloads_and_leaves_nothing_behind)
{
    for (int life = 0; life < 3; life++) {
        _Atomic int ran = 0;
        void *library = dlopen(getenv("AQLITE_LIB"), RTLD_NOW);
        CHECK(dlvsym(library, "hsa_init", "ROCR_1"));
        OK(CALL(hsa_init)());
        OK(CALL(hsa_amd_async_function)(note_call, &ran));
        UNTIL(ran);
        OK(CALL(hsa_shut_down)());
        OK(dlclose(library));
        CHECK(!dlopen(getenv("AQLITE_LIB"), RTLD_NOW | RTLD_NOLOAD));
    }
    /* A fork handler that stayed registered would crash the child. */
    int status;
    if (fork() == 0)
        _exit(0);
    wait(&status);
    EQUAL(status, 0);
}
