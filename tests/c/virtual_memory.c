/* Mapped and shared memory, on the driver model with two linked GPUs. It uses HSA's calls alone. */
#include "client.h"

#include "../driver-model/driver_model.h"
#include <sys/mman.h>
#pragma weak driver_model_count
#pragma weak driver_model_read
#pragma weak driver_model_write

#define CHUNK (2 << 20)

static hsa_agent_t gpu(int number) { return (hsa_agent_t){agents().handles[1 + number]}; }

static hsa_amd_vmem_alloc_handle_t new_memory(void)
{
    hsa_amd_vmem_alloc_handle_t memory;
    OK(hsa_amd_vmem_handle_create(first_pool(gpu(0)), CHUNK, MEMORY_TYPE_PINNED, 0, &memory));
    return memory;
}

static char *reserve(size_t size)
{
    void *address;
    OK(hsa_amd_vmem_address_reserve_align(&address, size, 0, CHUNK, 0));
    EQUAL((uintptr_t)address % CHUNK, 0);
    return address;
}

static void allow(char *address, size_t size, hsa_agent_t agent, hsa_access_permission_t permission)
{
    OK(hsa_amd_vmem_set_access(address, size, &(hsa_amd_memory_access_desc_t){permission, agent}, 1));
}

/* The byte that a GPU sees, or -1. */
static int seen(int number, const char *address)
{
    uint8_t byte;
    return driver_model_read(number, (uintptr_t)address, &byte, 1) ? byte : -1;
}

static bool put(int number, char *address, uint8_t byte) { return driver_model_write(number, (uintptr_t)address, &byte, 1); }

static hsa_amd_pointer_type_t type_of(const void *address)
{
    hsa_amd_pointer_info_t info = {.size = sizeof info};
    OK(hsa_amd_pointer_info(address, &info, NULL, NULL, NULL));
    return info.type;
}

CASE(one_memory_is_seen_at_two_addresses_by_those_that_have_access)
{
    bool supported;
    OK(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED, &supported));
    CHECK(supported);
    hsa_amd_vmem_alloc_handle_t memory = new_memory(), again;
    char *first = reserve(3 * CHUNK), *second = first + CHUNK;
    OK(hsa_amd_vmem_map(first, CHUNK, 0, memory, 0));
    OK(hsa_amd_vmem_map(second, CHUNK, 0, memory, 0));
    OK(hsa_amd_vmem_handle_release(memory));
    EQUAL(seen(0, first), -1);
    allow(first, 2 * CHUNK, gpu(0), HSA_ACCESS_PERMISSION_RW);
    allow(second, CHUNK, gpu(1), HSA_ACCESS_PERMISSION_RW);
    allow(first, CHUNK, host_agent(), HSA_ACCESS_PERMISSION_RW);
    CHECK(put(0, first + 9, 42));
    EQUAL(seen(1, second + 9), 42);
    EQUAL(first[9], 42);
    EQUAL(seen(1, first + 9), -1);

    hsa_access_permission_t permission;
    OK(hsa_amd_vmem_get_access(first, &permission, gpu(1)));
    EQUAL(permission, HSA_ACCESS_PERMISSION_NONE);
    OK(hsa_amd_vmem_get_access(second, &permission, gpu(1)));
    EQUAL(permission, HSA_ACCESS_PERMISSION_RW);
    EQUAL(type_of(second), HSA_EXT_POINTER_TYPE_HSA_VMEM);
    EQUAL(type_of(second + CHUNK), HSA_EXT_POINTER_TYPE_RESERVED_ADDR);

    hsa_amd_memory_pool_t pool;
    hsa_amd_memory_type_t type;
    OK(hsa_amd_vmem_retain_alloc_handle(&again, second));
    EQUAL(again.handle, memory.handle);
    OK(hsa_amd_vmem_get_alloc_properties_from_handle(again, &pool, &type));
    CHECK(pool.handle == first_pool(gpu(0)).handle && type == MEMORY_TYPE_PINNED);
    OK(hsa_amd_vmem_handle_release(again));

    FAILS(RESOURCE_FREE, hsa_amd_vmem_address_free(first, 3 * CHUNK));
    OK(hsa_amd_vmem_unmap(first, 2 * CHUNK));
    EQUAL(seen(0, first), -1);
    EQUAL(driver_model_count("objects"), 0);
    FAILS(INVALID_ALLOCATION, hsa_amd_vmem_handle_release(memory));
    OK(hsa_amd_vmem_address_free(first, 3 * CHUNK));
}

CASE(a_descriptor_keeps_memory_and_brings_it_back)
{
    hsa_amd_vmem_alloc_handle_t memory = new_memory();
    char *address = reserve(CHUNK);
    int descriptor;
    OK(hsa_amd_vmem_export_shareable_handle(&descriptor, memory, 0));
    for (int life = 0; life < 2; life++) {
        OK(hsa_amd_vmem_map(address, CHUNK, 0, memory, 0));
        allow(address, CHUNK, gpu(0), HSA_ACCESS_PERMISSION_RW);
        CHECK(life == 0 ? put(0, address, 7) : seen(0, address) == 7);
        OK(hsa_amd_vmem_unmap(address, CHUNK));
        OK(hsa_amd_vmem_handle_release(memory));
        OK(hsa_amd_vmem_import_shareable_handle(descriptor, &memory));
    }
    FAILS(INCOMPATIBLE_ARGUMENTS, hsa_amd_vmem_import_shareable_handle(STDERR_FILENO, &memory));
}

CASE(an_allocation_is_exported_with_its_offset)
{
    char *first, *second;
    int descriptor;
    uint64_t offset;
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 100, 0, (void **)&first));
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 100, 0, (void **)&second));
    CHECK(put(0, second + 50, 9));
    FAILS(INVALID_ALLOCATION, hsa_amd_portable_export_dmabuf(second + 50, 5000, &descriptor, &offset));
    FAILS(INVALID_AGENT, hsa_amd_portable_export_dmabuf(allocate(100), 1, &descriptor, &offset));
    OK(hsa_amd_portable_export_dmabuf(second + 50, 50, &descriptor, &offset));
    char *view = mmap(NULL, offset + 1, PROT_READ, MAP_SHARED, descriptor, 0);
    CHECK(view != MAP_FAILED && view[offset] == 9);
    OK(hsa_amd_portable_close_dmabuf(descriptor));
}

CASE(addresses_that_are_not_registered_are_ordinary_memory)
{
    char *address;
    OK(hsa_amd_vmem_address_reserve((void **)&address, 8192, 0, HSA_AMD_VMEM_ADDRESS_NO_REGISTER));
    address[8191] = 1;
    OK(hsa_amd_vmem_address_free(address, 8192));
}

BARE_CASE(another_process_attaches_to_an_allocation)
{
    int there[2], back[2], status;
    hsa_amd_ipc_memory_t handle;
    char *memory, *other;
    CHECK(!pipe(there) && !pipe(back));
    if (fork() == 0) {
        alarm(CASE_SECONDS);
        close(there[1]);
        EQUAL(read(there[0], &handle, sizeof handle), sizeof handle);
        OK(hsa_init());
        OK(hsa_amd_ipc_memory_attach(&handle, 5000, 0, NULL, (void **)&memory));
        EQUAL(type_of(memory), HSA_EXT_POINTER_TYPE_IPC);
        CHECK(seen(1, memory + 4999) == 1 && put(0, memory, 2));
        OK(hsa_amd_ipc_memory_detach(memory));
        EQUAL(seen(0, memory), -1);
        CHECK(write(back[1], "", 1) == 1 && read(there[0], &status, 1) == 1);
        FAILS(INVALID_ARGUMENT, hsa_amd_ipc_memory_attach(&handle, 5000, 0, NULL, (void **)&memory));
        OK(hsa_shut_down());
        _exit(0);
    }
    close(back[1]);
    OK(hsa_init());
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 100, 0, (void **)&other));
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 5000, 0, (void **)&memory));
    CHECK(put(0, memory + 4999, 1));
    FAILS(INVALID_ARGUMENT, hsa_amd_ipc_memory_create(memory, 100, &handle));
    OK(hsa_amd_ipc_memory_create(memory, 5000, &handle));
    CHECK(write(there[1], &handle, sizeof handle) > 0 && read(back[0], &status, 1) == 1);
    EQUAL(seen(0, memory), 2);
    OK(hsa_amd_memory_pool_free(memory));
    OK(hsa_amd_memory_pool_allocate(first_pool(gpu(0)), 5000, 0, (void **)&memory));
    CHECK(write(there[1], "", 1) == 1 && wait(&status) > 0);
    EQUAL(status, 0);
    OK(hsa_shut_down());
}
