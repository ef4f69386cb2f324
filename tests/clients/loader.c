/* loader FILE: loads the first AMDGPU code object inside FILE on the first GPU, and prints each
 * symbol and every nonzero word of the GPU's memory, relative to the load address.
 * It leaves out the notes, which aqlite does not upload. */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <hsa/hsa_ven_amd_loader.h>

#define OK(call) ((call) ? fprintf(stderr, "failed: %s\n", #call), _exit(1) : (void)0)
#define SYMBOL(name)                                                                           \
    ({                                                                                         \
        uint64_t value = 0;                                                                    \
        OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_##name, &value)); \
        value;                                                                                 \
    })

static uint64_t base;

static hsa_status_t take_gpu(hsa_agent_t agent, void *gpu)
{
    hsa_device_type_t type;
    OK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    *(hsa_agent_t *)gpu = agent;
    return type == HSA_DEVICE_TYPE_GPU ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static hsa_status_t describe(hsa_executable_t executable, hsa_agent_t gpu,
                             hsa_executable_symbol_t symbol, void *unused)
{
    char *name = calloc(SYMBOL(NAME_LENGTH) + 1, 1);
    OK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_NAME, name));
    if (SYMBOL(TYPE) == HSA_SYMBOL_KIND_KERNEL)
        printf("kernel %s at %#lx: %lu %lu %lu %lu %lu\n", name, SYMBOL(KERNEL_OBJECT) - base,
               SYMBOL(KERNEL_KERNARG_SEGMENT_SIZE), SYMBOL(KERNEL_KERNARG_SEGMENT_ALIGNMENT),
               SYMBOL(KERNEL_GROUP_SEGMENT_SIZE), SYMBOL(KERNEL_PRIVATE_SEGMENT_SIZE),
               SYMBOL(KERNEL_DYNAMIC_CALLSTACK));
    else
        printf("variable %s at %#lx: %lu\n", name, SYMBOL(VARIABLE_ADDRESS) - base,
               SYMBOL(VARIABLE_SIZE));
    return HSA_STATUS_SUCCESS;
}

int main(int argc, char **argv)
{
    int file = open(argv[1], O_RDONLY);
    size_t length = lseek(file, 0, SEEK_END), size;
    char *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file, 0);
    char *code = memmem(bytes, length, "\177ELF\2\1\1\100", 8);
    OK(!code);

    hsa_agent_t gpu;
    hsa_ven_amd_loader_1_01_pfn_t loader;
    hsa_executable_t executable;
    hsa_code_object_reader_t reader;
    hsa_loaded_code_object_t loaded;
    OK(hsa_init());
    OK(hsa_iterate_agents(take_gpu, &gpu) != HSA_STATUS_INFO_BREAK);
    OK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader));
    OK(hsa_executable_create_alt(HSA_PROFILE_FULL, 0, NULL, &executable));
    OK(hsa_code_object_reader_create_from_memory(code, bytes + length - code, &reader));
    OK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, &loaded));
    OK(hsa_executable_freeze(executable, NULL));

    __auto_type query = loader.hsa_ven_amd_loader_loaded_code_object_get_info;
    OK(query(loaded, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE, &base));
    OK(query(loaded, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE, &size));
    OK(hsa_executable_iterate_agent_symbols(executable, gpu, describe, NULL));
    uint64_t *words = calloc(size + 8, 1);
    OK(hsa_memory_copy(words, (void *)base, size));
    Elf64_Ehdr header;
    memcpy(&header, code, sizeof header);
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        memcpy(&segment, code + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_NOTE)
            memset((char *)words + segment.p_vaddr, 0, segment.p_filesz);
    }
    for (size_t i = 0; i * 8 < size; i++) {
        if (words[i] - base <= size)
            printf("pointer at %#zx: %#lx\n", i * 8, words[i] - base);
        else if (words[i])
            printf("word at %#zx: %#lx\n", i * 8, words[i]);
    }
    printf("%zu bytes\n", size);
    return hsa_executable_destroy(executable);
}
