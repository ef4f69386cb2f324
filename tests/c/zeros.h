/* Makes each of CALLS with zero for every argument. The includer lists them as X(name, implemented). */
#include "cases.h"

/* In the 64-bit calling conventions, the caller may pass more arguments than the callee reads. */
static hsa_status_t with_zeros(void *function)
{
    hsa_status_t (*volatile call)(long, long, long, long, long, long, long, long, long, long, long, long) = function;
    return call(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}

BARE_CASE(every_call_needs_the_runtime)
{
#define X(name, implemented) FAILS(NOT_INITIALIZED, with_zeros(name));
    CALLS
#undef X
}

CASE(only_unsupported_calls_say_so)
{
#define X(name, implemented) EQUAL(with_zeros(name) != HSA_STATUS_ERROR_NOT_SUPPORTED, implemented);
    CALLS
#undef X
}

CASE(every_refusal_names_its_call)
{
#define X(name, implemented) \
    CHECK(with_zeros(name) == HSA_STATUS_SUCCESS || !strncmp(aqlite_last_error(), #name ": ", sizeof #name + 1));
    CALLS
#undef X
}
