/* The calls of GPUs that ROCr gained after 6.3, on the driver model with two gfx942 that have XNACK on. */
#include "client.h"

#include <errno.h>

#include "../driver-model/driver_model.h"
#pragma weak driver_model_count
#pragma weak driver_model_fail
#pragma weak driver_model_memory_fault

enum { PAGE = 4096 };

static hsa_agent_t gpu(int number) { return (hsa_agent_t){agents().handles[1 + number]}; }

static char *managed(size_t size)
{
    void *memory;
    OK(hsa_amd_vmem_address_reserve(&memory, size, 0, HSA_AMD_VMEM_ADDRESS_NO_REGISTER));
    return memset(memory, 7, size);
}

CASE(a_discard_zeroes_the_whole_pages_of_each_range_after_its_dependency)
{
    char *first = managed(4 * PAGE), *second = managed(PAGE), own[8];
    void *starts[] = {first + 1, second};
    size_t sizes[] = {3 * PAGE, PAGE};
    hsa_signal_t gate = new_signal(1), done = new_signal(1);
    FAILS(INVALID_ARGUMENT, hsa_amd_svm_discard_batch_async((void *[]){first, own}, sizes, 2, 0, NULL, done));
    FAILS(INVALID_ARGUMENT, hsa_amd_svm_discard_batch_async(starts, (size_t[]){1, PAGE + 1}, 2, 0, NULL, done));
    FAILS(INVALID_ARGUMENT, hsa_amd_svm_discard_batch_async(starts, sizes, 0, 0, NULL, done));
    OK(hsa_amd_svm_discard_batch_async(starts, sizes, 2, 1, &gate, done));
    CHECK(first[PAGE] == 7 && second[0] == 7);
    hsa_signal_store_screlease(gate, 0);
    await(done, 0);
    CHECK(first[PAGE - 1] == 7 && first[PAGE] == 0 && first[3 * PAGE - 1] == 0 && first[3 * PAGE] == 7);
    EQUAL(second[0], 0);
}

CASE(stream_commands_cross_adjoining_mappings_but_do_not_leave_them)
{
    char *range, from[] = "abcdefgh", to[9] = {0};
    hsa_amd_vmem_alloc_handle_t memory;
    aqlite_stream_t stream;
    OK(hsa_amd_vmem_address_reserve((void **)&range, 3 * PAGE, 0, 0));
    for (int i = 0; i < 2; i++) {
        hsa_amd_memory_access_desc_t access = {HSA_ACCESS_PERMISSION_RW, gpu(0)};
        OK(hsa_amd_vmem_handle_create(first_pool(gpu(0)), PAGE, MEMORY_TYPE_NONE, 0, &memory));
        OK(hsa_amd_vmem_map(range + i * PAGE, PAGE, 0, memory, 0));
        FAILS(INVALID_ARGUMENT, hsa_memory_copy(range + i * PAGE, from, 8));
        OK(hsa_amd_vmem_set_access(range + i * PAGE, PAGE, &access, 1));
    }
    OK(aqlite_stream_create(gpu(0), NULL, &stream));
    OK(aqlite_stream_copy(stream, range + PAGE - 4, from, 8, NULL, NULL));
    OK(aqlite_stream_fill(stream, range + PAGE - 1, 2, "-", 1, NULL, NULL));
    OK(aqlite_stream_copy(stream, to, range + PAGE - 4, 8, NULL, NULL));
    FAILS(INVALID_INDEX, aqlite_stream_copy(stream, to, range + 2 * PAGE - 4, 8, NULL, NULL));
    FAILS(INVALID_INDEX, aqlite_stream_fill(stream, range, 2 * PAGE + 1, "-", 1, NULL, NULL));
    OK(aqlite_stream_finish(stream, UINT64_MAX));
    CHECK(strcmp(to, "abc--fgh") == 0);
}

CASE(discarded_ranges_are_prefetched_to_their_gpus)
{
    void *starts[] = {managed(PAGE), managed(PAGE), managed(PAGE)};
    size_t sizes[] = {PAGE, PAGE, PAGE};
    hsa_agent_t gpus[] = {gpu(0), gpu(1)}, host = host_agent();
    hsa_signal_t done = new_signal(1);
    FAILS(INVALID_AGENT, hsa_amd_svm_discard_and_prefetch_batch_async(starts, sizes, 3, &host, 1, 0, NULL, done));
    OK(hsa_amd_svm_discard_and_prefetch_batch_async(starts, sizes, 3, gpus, 2, 0, NULL, done));
    await(done, 0);
    for (int i = 0; i < 3; i++) {
        hsa_amd_svm_attribute_pair_t place = {HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION, 0};
        OK(hsa_amd_svm_attributes_get(starts[i], PAGE, &place, 1));
        CHECK(place.value == gpus[i > 0].handle && *(char *)starts[i] == 0);
    }
}

BARE_CASE(a_discard_needs_xnack)
{
    setenv("HSA_XNACK", "0", true);
    OK(hsa_init());
    FAILS(XNACK_DISABLED, hsa_amd_svm_discard_batch_async((void *[]){managed(PAGE)}, (size_t[]){PAGE}, 1, 0, NULL, NO_SIGNAL));
}

CASE(copies_on_a_preloaded_gpu_create_no_queue)
{
    enum { BYTES = 1 << 20 };
    char *vram, *host = allocate(BYTES);
    FAILS(INVALID_AGENT, hsa_amd_agent_preload(host_agent(), 0));
    OK(hsa_amd_agent_preload(gpu(1), HSA_AMD_AGENT_PRELOAD_SKIP_BLITS));
    EQUAL(driver_model_count("queues"), 0);
    OK(hsa_amd_agent_preload(gpu(0), 0));
    EQUAL(driver_model_count("queues"), 3);
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 2 * BYTES, 0, (void **)&vram));
    host[0] = 5;
    OK(hsa_memory_copy(vram, host, BYTES));
    OK(hsa_memory_copy(vram + BYTES, vram, BYTES));
    OK(hsa_memory_copy(host + 1, vram + BYTES, 1));
    CHECK(host[1] == 5 && driver_model_count("queues") == 3);
}

CASE(no_cache_can_be_set_aside)
{
    const hsa_amd_agent_attribute_t request = HSA_AMD_AGENT_ATTRIBUTE_REQUEST_PERSISTING_L2_CACHE_SIZE;
    size_t most = QUERY(size_t, hsa_agent_get_info, gpu(0), HSA_AMD_AGENT_INFO_MAX_PERSISTING_L2_CACHE_SIZE);
    OK(hsa_amd_agent_set_attribute(gpu(0), request, &most));
    FAILS(INVALID_ARGUMENT, hsa_amd_agent_set_attribute(gpu(0), request, &(size_t){most + 1}));
    EQUAL(QUERY(uint64_t, hsa_agent_get_info, gpu(0), HSA_AMD_AGENT_INFO_CLUSTER_MAX_SIZE), 1);
}

CASE(a_signal_names_its_event)
{
    uint32_t event = 0;
    gpu(0);
    hsa_signal_t signal = new_signal(1);
    OK(hsa_amd_signal_get_event_id(signal, &event));
    /* `amd_signal_t` has it after the kind, the value and the mailbox. */
    CHECK(event != 0 && event == ((uint32_t *)(uintptr_t)signal.handle)[6]);
}

CASE(pointer_information_has_the_flags_of_the_allocation)
{
    void *code;
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 1, HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG, &code));
    OK(hsa_amd_pointer_info(code, &info, NULL, NULL, NULL));
    EQUAL(info.alloc_flags, HSA_AMD_POINTER_INFO_ALLOC_FLAG_EXECUTABLE | HSA_AMD_POINTER_INFO_ALLOC_FLAG_NONPAGED |
                                HSA_AMD_POINTER_INFO_ALLOC_FLAG_HOST_ACCESS);
}

static hsa_status_t keep_event(const hsa_amd_event_t *event, void *kept)
{
    if (event->event_type == HSA_AMD_GPU_MEMORY_ERROR_EVENT)
        *(hsa_amd_gpu_memory_error_info_t *)kept = event->memory_error;
    return HSA_STATUS_SUCCESS;
}

CASE(memory_that_the_driver_keeps_is_a_system_event)
{
    static hsa_amd_gpu_memory_error_info_t error;
    void *memory;
    OK(hsa_amd_register_system_event_handler(keep_event, &error));
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(1)), 4 << 20, 0, &memory));
    driver_model_fail("FREE_MEMORY_OF_GPU", DRIVER_MODEL_ALWAYS, EBUSY);
    EQUAL(hsa_amd_memory_pool_free(memory), HSA_STATUS_ERROR);
    driver_model_fail(NULL, 0, 0);
    CHECK(error.agent.handle == gpu(1).handle && error.virtual_address == (uintptr_t)memory);
    EQUAL(error.error_reason_mask, HSA_AMD_MEMORY_ERROR_MEMORY_IN_USE);
}

CASE(a_queue_tells_of_the_page_fault_that_stopped_it)
{
    fault_t fault = {0};
    hsa_queue_t *queue = new_queue(hsa_queue_create, gpu(0), &fault);
    CHECK(!QUERY(bool, hsa_amd_queue_get_info, queue, HSA_AMD_QUEUE_INFO_VM_FAULT_STATUS));
    driver_model_memory_fault(0, 0xDEAD000);
    UNTIL(fault.calls);
    CHECK(QUERY(bool, hsa_amd_queue_get_info, queue, HSA_AMD_QUEUE_INFO_VM_FAULT_STATUS));
    EQUAL(QUERY(uint64_t, hsa_amd_queue_get_info, queue, HSA_AMD_QUEUE_INFO_VM_FAULT_ADDRESS), 0xDEAD000);
    EQUAL(QUERY(uint32_t, hsa_amd_queue_get_info, queue, HSA_AMD_QUEUE_INFO_VM_FAULT_REASON), HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT);
}
