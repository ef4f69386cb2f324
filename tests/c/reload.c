/* Opening and closing the drop-in library on a machine with a GPU. */
#define NOT_LINKED
#include "cases.h"

#include <dlfcn.h>

static void *library;
#define CALL(name) ((__typeof__(name) *)dlsym(library, #name))

static hsa_status_t use_if_gpu(hsa_agent_t agent, void *count)
{
    hsa_device_type_t type;
    hsa_queue_t *queue;
    OK(CALL(hsa_agent_get_info)(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type != HSA_DEVICE_TYPE_GPU)
        return HSA_STATUS_SUCCESS;
    ++*(int *)count;
    return CALL(hsa_queue_create)(agent, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue);
}

BARE_CASE(a_library_that_is_loaded_again_finds_its_gpus_and_takes_no_more_of_the_driver)
{
    uint64_t (*count)(const char *) = (uint64_t (*)(const char *))dlsym(RTLD_DEFAULT, "driver_model_count");
    uint64_t held = 0;
    for (int life = 0; life < 3; life++) {
        int gpus = 0;
        library = dlopen(getenv("AQLITE_LIB"), RTLD_NOW);
        OK(CALL(hsa_init)());
        OK(CALL(hsa_iterate_agents)(use_if_gpu, &gpus));
        EQUAL(gpus, 2);
        OK(CALL(hsa_shut_down)());
        OK(dlclose(library));
        CHECK(!dlopen(getenv("AQLITE_LIB"), RTLD_NOW | RTLD_NOLOAD));
        if (life == 0)
            held = count("descriptors") + count("buffers");
        EQUAL(count("descriptors") + count("buffers"), held);
    }
}
