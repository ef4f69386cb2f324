/* A tool library that shows the benchmark the two intercept calls, which ROCr does not export. */
#include <aqlite/hsa.h>

__typeof__(hsa_amd_queue_intercept_create) *intercept_create;
__typeof__(hsa_amd_queue_intercept_register) *intercept_register;

bool OnLoad(HsaApiTable *table)
{
    intercept_create = table->amd_ext_->hsa_amd_queue_intercept_create_fn;
    intercept_register = table->amd_ext_->hsa_amd_queue_intercept_register_fn;
    return true;
}
