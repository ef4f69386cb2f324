/* Executables, readers, the older code objects and the loader extension, on simulated agents.
 * The files in $SAMPLES come from `Sample` in tests/src/code_object. */
#include "client.h"
#include "versions.h"
#include <fcntl.h>

#define SYMBOL(type, symbol, name) \
    QUERY(type, hsa_executable_symbol_get_info, symbol, HSA_EXECUTABLE_SYMBOL_INFO_##name)
#define CODE_SYMBOL(type, symbol, name) \
    QUERY(type, hsa_code_symbol_get_info, symbol, HSA_CODE_SYMBOL_INFO_##name)
#define LOADED(type, loaded, name)                                              \
    QUERY(type, loader().hsa_ven_amd_loader_loaded_code_object_get_info, loaded, \
          HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_##name)

typedef struct {
    char bytes[8192];
    size_t size;
} file_t;

static int open_sample(const char *name, int mode)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("SAMPLES"), name);
    int descriptor = open(path, mode);
    CHECK(descriptor >= 0);
    return descriptor;
}

static file_t *sample(const char *name)
{
    file_t *file = malloc(sizeof *file);
    int descriptor = open_sample(name, O_RDONLY);
    file->size = read(descriptor, file->bytes, sizeof file->bytes);
    close(descriptor);
    return file;
}

/* Plays `scale`: it prints the number of full workgroups into the printf buffer. */
static hsa_status_t execute(const hsa_kernel_dispatch_packet_t *packet, void *data UNUSED)
{
    uint32_t *arguments = packet->kernarg_address, *buffer = *(uint32_t **)(arguments + 22);
    memcpy(buffer + 2, (uint32_t[]){1, arguments[4]}, 8);
    buffer[0] = 8;
    return HSA_STATUS_SUCCESS;
}

static hsa_agent_t simulated(const char *isa)
{
    hsa_agent_t agent;
    OK(aqlite_agent_create("simulated", HSA_DEVICE_TYPE_GPU, isa, execute, NULL, &agent));
    return agent;
}

static hsa_agent_t new_gpu(void) { return simulated("amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-"); }

static hsa_executable_t new_executable(void)
{
    hsa_executable_t executable;
    OK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR, "-x", &executable));
    return executable;
}

static hsa_code_object_reader_t new_reader(const file_t *file)
{
    hsa_code_object_reader_t reader;
    OK(hsa_code_object_reader_create_from_memory(file->bytes, file->size, &reader));
    return reader;
}

/* Loads a sample, and then destroys its reader and its bytes. */
static hsa_status_t load(hsa_executable_t executable, hsa_agent_t agent, const char *name)
{
    file_t *file = sample(name);
    hsa_code_object_reader_t reader = new_reader(file);
    hsa_status_t status = hsa_executable_load_agent_code_object(executable, agent, reader, NULL, NULL);
    OK(hsa_code_object_reader_destroy(reader));
    explicit_bzero(file, sizeof *file);
    free(file);
    return status;
}

static hsa_executable_symbol_t find(hsa_executable_t executable, hsa_agent_t agent, const char *name)
{
    hsa_executable_symbol_t symbol;
    OK(hsa_executable_get_symbol_by_name(executable, name, &agent, &symbol));
    return symbol;
}

static hsa_ven_amd_loader_1_03_pfn_t loader(void)
{
    hsa_ven_amd_loader_1_03_pfn_t table;
    OK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof table, &table));
    return table;
}

static hsa_status_t note(uint64_t handle, list_t *list)
{
    list->handles[list->count++] = handle;
    return list->count == 7 ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static hsa_status_t note_symbol(hsa_executable_t executable UNUSED, hsa_executable_symbol_t symbol, void *list)
{
    CHECK(SYMBOL(bool, symbol, IS_DEFINITION));
    return note(symbol.handle, list);
}

static hsa_status_t note_agent_symbol(hsa_executable_t executable, hsa_agent_t agent,
                                      hsa_executable_symbol_t symbol, void *list)
{
    EQUAL(SYMBOL(hsa_agent_t, symbol, AGENT).handle, agent.handle);
    return note_symbol(executable, symbol, list);
}

static hsa_status_t note_code_symbol(hsa_code_object_t object UNUSED, hsa_code_symbol_t symbol, void *list)
{
    return note(symbol.handle, list);
}

static hsa_status_t note_loaded(hsa_executable_t executable UNUSED, hsa_loaded_code_object_t loaded, void *list)
{
    return note(loaded.handle, list);
}

COLLECTOR(executable)

CASE(symbols_describe_kernels_and_variables)
{
    hsa_agent_t gpu = new_gpu();
    hsa_executable_t executable = new_executable();
    OK(load(executable, gpu, "plain"));
    hsa_executable_symbol_t kernel = find(executable, gpu, "scale.kd"), table = find(executable, gpu, "table");
    EQUAL(SYMBOL(uint64_t, kernel, KERNEL_OBJECT), 0);
    EQUAL(QUERY(uint32_t, hsa_executable_get_info, executable, HSA_EXECUTABLE_INFO_STATE), 0);
    OK(hsa_executable_freeze(executable, NULL));
    EQUAL(QUERY(uint32_t, hsa_executable_get_info, executable, HSA_EXECUTABLE_INFO_STATE), 1);
    EQUAL(QUERY(uint32_t, hsa_executable_get_info, executable, HSA_EXECUTABLE_INFO_PROFILE), HSA_PROFILE_FULL);
    uint32_t result = 1;
    OK(hsa_executable_validate_alt(executable, NULL, &result));
    EQUAL(result, 0);

    char name[] = "..........";
    OK(hsa_executable_symbol_get_info(kernel, HSA_EXECUTABLE_SYMBOL_INFO_NAME, name));
    OK(strcmp(name, "scale.kd.."));
    EQUAL(SYMBOL(uint32_t, kernel, NAME_LENGTH), 8);
    EQUAL(SYMBOL(uint32_t, kernel, TYPE), HSA_SYMBOL_KIND_KERNEL);
    EQUAL(*SYMBOL(uint32_t *, kernel, KERNEL_OBJECT), 512);
    EQUAL(SYMBOL(uint32_t, kernel, KERNEL_GROUP_SEGMENT_SIZE), 512);
    EQUAL(SYMBOL(uint32_t, kernel, KERNEL_PRIVATE_SEGMENT_SIZE), 48);
    EQUAL(SYMBOL(uint32_t, kernel, KERNEL_KERNARG_SEGMENT_SIZE), 272);
    EQUAL(SYMBOL(uint32_t, kernel, KERNEL_KERNARG_SEGMENT_ALIGNMENT), 32);
    CHECK(!SYMBOL(bool, kernel, KERNEL_DYNAMIC_CALLSTACK));

    EQUAL(SYMBOL(uint32_t, table, TYPE), HSA_SYMBOL_KIND_VARIABLE);
    EQUAL(SYMBOL(uint32_t, table, VARIABLE_SIZE), 4);
    EQUAL(SYMBOL(uint32_t, table, VARIABLE_SEGMENT), HSA_VARIABLE_SEGMENT_READONLY);
    EQUAL(SYMBOL(uint32_t, table, VARIABLE_ALLOCATION), HSA_VARIABLE_ALLOCATION_AGENT);
    CHECK(SYMBOL(bool, table, VARIABLE_IS_CONST));
    int **pointers = SYMBOL(int **, find(executable, gpu, "pointers"), VARIABLE_ADDRESS), counter;
    OK(hsa_memory_copy(&counter, pointers[0], sizeof counter));
    EQUAL(counter, 7);
    EQUAL(pointers[1], SYMBOL(char *, table, VARIABLE_ADDRESS) + 2);

    FAILS(INVALID_ARGUMENT, hsa_executable_symbol_get_info(table, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, name));
    FAILS(INVALID_ARGUMENT, hsa_executable_symbol_get_info(kernel, 99, name));
    FAILS(INVALID_ARGUMENT, hsa_executable_symbol_get_info(kernel, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, NULL));
    FAILS(INVALID_SYMBOL_NAME, hsa_executable_get_symbol_by_name(executable, "scale", &gpu, &table));
    FAILS(INVALID_SYMBOL_NAME, hsa_executable_get_symbol_by_name(executable, "table", NULL, &table));
    FAILS(INVALID_SYMBOL_NAME, hsa_executable_get_symbol(executable, "module", "table", gpu, 0, &table));
    FAILS(INVALID_ARGUMENT, hsa_executable_get_symbol(executable, NULL, NULL, gpu, 0, &table));
    FAILS(INVALID_ARGUMENT, hsa_executable_get_symbol_by_name(executable, "table", &gpu, NULL));
    OK(hsa_executable_get_symbol(executable, NULL, "scale.kd", gpu, 0, &table));
    EQUAL(table.handle, kernel.handle);
}

CASE(external_variables_are_defined_before_loading)
{
    hsa_agent_t gpus[] = {new_gpu(), new_gpu()};
    hsa_executable_t executable = new_executable();
    char shared[8], own[8];
    FAILS(VARIABLE_UNDEFINED, load(executable, gpus[0], "external"));
    OK(hsa_executable_global_variable_define(executable, "outside", shared));
    OK(hsa_executable_readonly_variable_define(executable, gpus[1], "outside", own));
    FAILS(VARIABLE_ALREADY_DEFINED, hsa_executable_global_variable_define(executable, "outside", own));
    FAILS(VARIABLE_ALREADY_DEFINED, hsa_executable_agent_global_variable_define(executable, gpus[1], "outside", own));
    FAILS(INVALID_AGENT, hsa_executable_agent_global_variable_define(executable, MADE_UP(hsa_agent_t), "x", own));
    FAILS(INVALID_ARGUMENT, hsa_executable_global_variable_define(executable, NULL, own));
    FAILS(INVALID_SYMBOL_NAME, hsa_executable_global_variable_define(executable, "", own));
    OK(load(executable, gpus[0], "external"));
    OK(load(executable, gpus[1], "external"));
    FAILS(VARIABLE_ALREADY_DEFINED, load(executable, gpus[0], "plain"));
    OK(hsa_executable_freeze(executable, NULL));
    EQUAL(SYMBOL(char **, find(executable, gpus[0], "pointers"), VARIABLE_ADDRESS)[2], shared + 4);
    EQUAL(SYMBOL(char **, find(executable, gpus[1], "pointers"), VARIABLE_ADDRESS)[2], own + 4);

    list_t program = {0}, agent = {0}, all = {0};
    OK(hsa_executable_iterate_program_symbols(executable, note_symbol, &program));
    OK(hsa_executable_iterate_agent_symbols(executable, gpus[1], note_agent_symbol, &agent));
    EQUAL(hsa_executable_iterate_symbols(executable, note_symbol, &all), HSA_STATUS_INFO_BREAK);
    CHECK(program.count == 1 && agent.count == 6 && all.count == 7);
    hsa_executable_symbol_t symbol;
    OK(hsa_executable_get_symbol(executable, "", "outside", MADE_UP(hsa_agent_t), 0, &symbol));
    EQUAL(symbol.handle, program.handles[0]);
    EQUAL(SYMBOL(uint32_t, symbol, VARIABLE_ALLOCATION), HSA_VARIABLE_ALLOCATION_PROGRAM);
    FAILS(INVALID_ARGUMENT, hsa_executable_iterate_symbols(executable, NULL, NULL));

    FAILS(FROZEN_EXECUTABLE, hsa_executable_freeze(executable, NULL));
    FAILS(FROZEN_EXECUTABLE, hsa_executable_global_variable_define(executable, "late", own));
    FAILS(FROZEN_EXECUTABLE, load(executable, new_gpu(), "plain"));
}

static void explains(const char *name, hsa_agent_t agent, const char *expected)
{
    char reason[256];
    file_t *file = sample(name);
    OK(aqlite_code_object_diagnose(file->bytes, file->size, agent, reason, sizeof reason));
    CHECK(strstr(reason, expected) && !*reason == !*expected);
}

CASE(bad_code_objects_are_refused_with_a_reason)
{
    hsa_agent_t gpu = new_gpu(), other = simulated("amdgcn-amd-amdhsa--gfx1100");
    hsa_executable_t executable = new_executable();
    FAILS(INVALID_CODE_OBJECT, load(executable, gpu, "truncated"));
    FAILS(INVALID_CODE_OBJECT, load(executable, gpu, "bad-metadata"));
    FAILS(INCOMPATIBLE_ARGUMENTS, load(executable, gpu, "xnack"));
    FAILS(INCOMPATIBLE_ARGUMENTS, load(executable, gpu, "gfx803"));
    FAILS(INCOMPATIBLE_ARGUMENTS, load(executable, other, "plain"));
    FAILS(INCOMPATIBLE_ARGUMENTS, load(executable, cpu_agent(), "plain"));
    FAILS(INCOMPATIBLE_ARGUMENTS, load(executable, host_agent(), "plain"));
    FAILS(INCOMPATIBLE_ARGUMENTS, hsa_executable_load_program_code_object(executable, new_reader(sample("plain")), NULL, NULL));
    FAILS(INVALID_AGENT, load(executable, MADE_UP(hsa_agent_t), "plain"));
    OK(load(executable, gpu, "plain"));
    OK(load(executable, other, "generic"));

    explains("plain", gpu, "");
    explains("truncated", gpu, "truncated");
    explains("bad-metadata", gpu, "bad metadata");
    explains("xnack", gpu, "xnack or sramecc setting: it is for amdgcn-amd-amdhsa--gfx90a:xnack+, and");
    char cut[] = "12345";
    OK(aqlite_code_object_diagnose("text", 4, gpu, cut, 4));
    OK(memcmp(cut, "not\0005", 5));
}

CASE(stale_and_made_up_handles_are_refused)
{
    hsa_agent_t gpu = new_gpu();
    hsa_executable_t stale = new_executable(), executable;
    OK(load(stale, gpu, "plain"));
    hsa_executable_symbol_t symbol = find(stale, gpu, "table");
    hsa_code_object_reader_t reader = new_reader(sample("plain"));
    uint32_t value;
    for (int restart = 0; restart < 2; restart++) {
        if (restart) {
            OK(hsa_shut_down());
            OK(hsa_init());
            gpu = new_gpu();
        } else {
            OK(hsa_executable_destroy(stale));
            OK(hsa_code_object_reader_destroy(reader));
        }
        executable = new_executable();
        OK(load(executable, gpu, "plain"));
        new_reader(sample("plain"));
        FAILS(INVALID_EXECUTABLE, hsa_executable_destroy(stale));
        FAILS(INVALID_EXECUTABLE, hsa_executable_freeze(stale, NULL));
        FAILS(INVALID_EXECUTABLE, hsa_executable_validate(stale, &value));
        FAILS(INVALID_EXECUTABLE, load(stale, gpu, "plain"));
        FAILS(INVALID_EXECUTABLE_SYMBOL, hsa_executable_symbol_get_info(symbol, 0, &value));
        FAILS(INVALID_CODE_OBJECT_READER, hsa_code_object_reader_destroy(reader));
        FAILS(INVALID_CODE_OBJECT_READER, hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
    }
    FAILS(INVALID_EXECUTABLE, hsa_executable_get_info((hsa_executable_t){executable.handle + 1}, 1, &value));
    FAILS(INVALID_EXECUTABLE, hsa_executable_get_info(MADE_UP(hsa_executable_t), 1, &value));
    symbol.handle = find(executable, gpu, "zeroed").handle + 1;
    FAILS(INVALID_EXECUTABLE_SYMBOL, hsa_executable_symbol_get_info(symbol, 0, &value));
    FAILS(INVALID_CODE_OBJECT, hsa_code_object_destroy((hsa_code_object_t){executable.handle}));
    FAILS(INVALID_ARGUMENT, hsa_executable_get_info(executable, 0, &value));
    FAILS(INVALID_ARGUMENT, hsa_executable_validate(executable, NULL));
    FAILS(INVALID_ARGUMENT, hsa_executable_create(2, 0, NULL, &executable));
    FAILS(INVALID_ARGUMENT, hsa_executable_create(0, 2, NULL, &executable));
    FAILS(INVALID_ARGUMENT, hsa_executable_create_alt(0, 3, NULL, &executable));
    FAILS(INVALID_ARGUMENT, hsa_executable_create_alt(0, 0, NULL, NULL));
    FAILS(INVALID_ARGUMENT, hsa_code_object_reader_create_from_memory(&value, 0, &reader));
    FAILS(INVALID_ARGUMENT, hsa_code_object_reader_create_from_memory(NULL, 4, &reader));
    OK(hsa_executable_create(0, HSA_EXECUTABLE_STATE_FROZEN, NULL, &executable));
    FAILS(FROZEN_EXECUTABLE, load(executable, gpu, "plain"));
}

CASE(the_executable_limit_is_an_error_that_passes)
{
    hsa_executable_t last, refused;
    for (int i = 0; i < 65536; i++)
        last = new_executable();
    FAILS(OUT_OF_RESOURCES, hsa_executable_create(0, 0, NULL, &refused));
    OK(hsa_executable_destroy(last));
    new_executable();
}

static hsa_status_t provide(size_t size, hsa_callback_data_t refusal, void **address)
{
    *address = malloc(size);
    return refusal.handle;
}

CASE(the_older_code_objects_load_and_answer_queries)
{
    file_t *file = sample("plain");
    hsa_code_object_t object;
    FAILS(INVALID_CODE_OBJECT, hsa_code_object_deserialize(file->bytes, 100, NULL, &object));
    FAILS(INVALID_ARGUMENT, hsa_code_object_deserialize(file->bytes, 0, NULL, &object));
    OK(hsa_code_object_deserialize(file->bytes, file->size, NULL, &object));
    explicit_bzero(file, sizeof *file);

    void *bytes;
    size_t size;
    OK(hsa_code_object_serialize(object, provide, (hsa_callback_data_t){0}, NULL, &bytes, &size));
    CHECK(size == sample("plain")->size && !memcmp(bytes, sample("plain")->bytes, size));
    FAILS(FATAL, hsa_code_object_serialize(object, provide, (hsa_callback_data_t){HSA_STATUS_ERROR_FATAL}, NULL, &bytes, &size));
    char version[64];
    OK(hsa_code_object_get_info(object, HSA_CODE_OBJECT_INFO_VERSION, version));
    OK(strcmp(version, "5.0"));
    hsa_isa_t isa;
    OK(hsa_isa_from_name("amdgcn-amd-amdhsa--gfx90a", &isa));
    EQUAL(QUERY(uint64_t, hsa_code_object_get_info, object, HSA_CODE_OBJECT_INFO_ISA), isa.handle);
    FAILS(INVALID_ARGUMENT, hsa_code_object_get_info(object, 6, version));

    hsa_code_symbol_t symbol;
    list_t symbols = {0};
    OK(hsa_code_object_iterate_symbols(object, note_code_symbol, &symbols));
    OK(hsa_code_object_get_symbol_from_name(object, NULL, "scale.kd", &symbol));
    CHECK(symbols.count == 5 && symbols.handles[0] == symbol.handle);
    EQUAL(CODE_SYMBOL(uint32_t, symbol, KERNEL_KERNARG_SEGMENT_ALIGNMENT), 32);
    EQUAL(CODE_SYMBOL(uint32_t, symbol, KERNEL_WAVEFRONT_SIZE), 64);
    OK(hsa_code_object_get_symbol(object, "zeroed", &symbol));
    EQUAL(CODE_SYMBOL(uint32_t, symbol, VARIABLE_SIZE), 4096);
    FAILS(INVALID_SYMBOL_NAME, hsa_code_object_get_symbol(object, "absent", &symbol));

    hsa_agent_t gpu = new_gpu();
    hsa_executable_t executable = new_executable();
    OK(hsa_executable_load_code_object(executable, gpu, object, NULL));
    OK(hsa_code_object_destroy(object));
    OK(hsa_executable_freeze(executable, NULL));
    EQUAL(*SYMBOL(int *, find(executable, gpu, "counter"), VARIABLE_ADDRESS), 7);
    FAILS(INVALID_CODE_SYMBOL, hsa_code_symbol_get_info(symbol, 0, version));
    FAILS(INVALID_CODE_OBJECT, hsa_executable_load_code_object(new_executable(), gpu, object, NULL));
}

static void has_uri(hsa_loaded_code_object_t loaded, const char *start, const char *end)
{
    char uri[4096] = {0};
    OK(loader().hsa_ven_amd_loader_loaded_code_object_get_info(loaded, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI, uri));
    EQUAL(LOADED(uint32_t, loaded, URI_LENGTH), strlen(uri));
    OK(strncmp(uri, start, strlen(start)));
    OK(strcmp(uri + strlen(uri) - strlen(end), end));
}

CASE(readers_take_files_and_parts_of_them)
{
    __auto_type read_part = loader().hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size;
    hsa_code_object_reader_t reader;
    hsa_loaded_code_object_t loaded;
    size_t size = sample("plain")->size;
    int bundle = open_sample("a bundle#1", O_RDONLY);
    OK(read_part(bundle, 3, size, &reader));
    OK(hsa_executable_load_agent_code_object(new_executable(), new_gpu(), reader, NULL, &loaded));
    char end[64];
    snprintf(end, sizeof end, "/a%%20bundle%%231#offset=3&size=%zu", size);
    has_uri(loaded, "file:///", end);
    EQUAL(LOADED(uint32_t, loaded, CODE_OBJECT_STORAGE_TYPE), HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_FILE);
    EQUAL(LOADED(int, loaded, CODE_OBJECT_STORAGE_FILE), bundle);
    EQUAL(lseek(bundle, 0, SEEK_CUR), 0);

    OK(hsa_code_object_reader_create_from_file(open_sample("plain", O_RDONLY), &reader));
    OK(hsa_executable_load_agent_code_object(new_executable(), new_gpu(), reader, NULL, NULL));
    FAILS(INVALID_CODE_OBJECT, read_part(bundle, 4, size, &reader));
    FAILS(INVALID_CODE_OBJECT, read_part(bundle, SIZE_MAX, 2, &reader));
    FAILS(INVALID_CODE_OBJECT, read_part(bundle, 0, 0, &reader));
    FAILS(INVALID_ARGUMENT, hsa_code_object_reader_create_from_file(bundle, NULL));
    FAILS(INVALID_FILE, hsa_code_object_reader_create_from_file(-1, &reader));
    FAILS(INVALID_FILE, hsa_code_object_reader_create_from_file(open_sample(".", O_RDONLY), &reader));
    FAILS(INVALID_FILE, hsa_code_object_reader_create_from_file(open_sample("plain", O_WRONLY), &reader));
}

CASE(the_loader_extension_maps_addresses_to_code_objects)
{
    hsa_ven_amd_loader_1_03_pfn_t table = {0};
    OK(hsa_system_get_extension_table(HSA_EXTENSION_AMD_LOADER, 1, 1, &table));
    CHECK(table.hsa_ven_amd_loader_loaded_code_object_get_info && !table.hsa_ven_amd_loader_iterate_executables);
    table = loader();

    hsa_agent_t gpu = new_gpu();
    hsa_executable_t empty = new_executable(), executable = new_executable(), owner;
    file_t *file = sample("plain");
    hsa_loaded_code_object_t loaded;
    OK(hsa_executable_load_agent_code_object(executable, gpu, new_reader(file), NULL, &loaded));
    OK(hsa_executable_freeze(executable, NULL));
    char *base = LOADED(char *, loaded, LOAD_BASE), uri[64];
    size_t size = LOADED(uint64_t, loaded, LOAD_SIZE), count = 0;
    EQUAL(SYMBOL(char *, find(executable, gpu, "scale.kd"), KERNEL_OBJECT), base + 0x100);
    EQUAL(LOADED(char *, loaded, LOAD_DELTA), base);
    EQUAL(LOADED(uint64_t, loaded, EXECUTABLE), executable.handle);
    EQUAL(LOADED(uint64_t, loaded, AGENT), gpu.handle);
    EQUAL(LOADED(char *, loaded, CODE_OBJECT_STORAGE_MEMORY_BASE), file->bytes);
    snprintf(uri, sizeof uri, "memory://%d#offset=%p&size=%zu", getpid(), file->bytes, file->size);
    has_uri(loaded, uri, uri);

    const void *host;
    OK(table.hsa_ven_amd_loader_query_host_address(base + size - 1, &host));
    EQUAL(host, base + size - 1);
    OK(table.hsa_ven_amd_loader_query_executable(base, &owner));
    EQUAL(owner.handle, executable.handle);
    FAILS(INVALID_ARGUMENT, table.hsa_ven_amd_loader_query_executable(base + size, &owner));
    FAILS(INVALID_ARGUMENT, table.hsa_ven_amd_loader_query_host_address(NULL, &host));

    hsa_ven_amd_loader_segment_descriptor_t segments[2];
    FAILS(INVALID_ARGUMENT, table.hsa_ven_amd_loader_query_segment_descriptors(segments, &count));
    OK(table.hsa_ven_amd_loader_query_segment_descriptors(NULL, &count));
    EQUAL(count, 1);
    OK(table.hsa_ven_amd_loader_query_segment_descriptors(segments, &count));
    CHECK(segments[0].segment_base == base && segments[0].code_object_storage_size == file->size);
    FAILS(INCOMPATIBLE_ARGUMENTS, table.hsa_ven_amd_loader_query_segment_descriptors(segments, &(size_t){2}));

    list_t executables = {0}, objects = {0};
    OK(hsa_executable_destroy(empty));
    OK(table.hsa_ven_amd_loader_iterate_executables(collect_executable, &executables));
    OK(table.hsa_ven_amd_loader_executable_iterate_loaded_code_objects(executable, note_loaded, &objects));
    CHECK(executables.count == 1 && executables.handles[0] == executable.handle);
    CHECK(objects.count == 1 && objects.handles[0] == loaded.handle);
    OK(hsa_executable_destroy(executable));
    FAILS(INVALID_ARGUMENT, table.hsa_ven_amd_loader_query_executable(base, &owner));
    FAILS(INVALID_CODE_OBJECT, table.hsa_ven_amd_loader_loaded_code_object_get_info(loaded, 1, uri));
}

CASE(a_prepared_dispatch_gets_its_hidden_arguments_and_prints)
{
    hsa_agent_t gpu = new_gpu();
    hsa_executable_t executable = new_executable();
    OK(load(executable, gpu, "plain"));
    OK(hsa_executable_freeze(executable, NULL));
    hsa_executable_symbol_t kernel = find(executable, gpu, "scale.kd");
    aqlite_launch_t launch = {.size = sizeof launch, .dynamic_group_size = 100};
    OK(aqlite_services_create(gpu, 4096, true, &launch.services));
    hsa_kernel_dispatch_packet_t packet = dispatch_packet(0, 1000, allocate(272), new_signal(1)), wide = packet;
    OK(aqlite_kernel_prepare(kernel, &launch, &packet));
    EQUAL(packet.kernel_object, SYMBOL(uint64_t, kernel, KERNEL_OBJECT));
    CHECK(packet.group_segment_size == 612 && packet.private_segment_size == 48);
    submit(new_queue(hsa_queue_create, gpu, NULL), &packet);
    await(packet.completion_signal, 0);
    OK(aqlite_services_flush(launch.services, kernel));

    void *versions[] = {OLDER(launch, heap), newer(&launch, 0)};
    for (size_t i = 0; i < COUNT(versions); i++) {
        packet.group_segment_size = 0;
        OK(aqlite_kernel_prepare(kernel, versions[i], &packet));
        EQUAL(packet.group_segment_size, 612);
    }
    FAILS(INVALID_ARGUMENT, aqlite_kernel_prepare(kernel, newer(&launch, 1), &packet));

    wide.workgroup_size_x = 257;
    FAILS(INVALID_ARGUMENT, aqlite_kernel_prepare(kernel, NULL, &wide));
    FAILS(INVALID_EXECUTABLE_SYMBOL, aqlite_kernel_prepare(find(executable, gpu, "table"), NULL, &packet));
    OK(aqlite_services_destroy(launch.services));
    FAILS(INVALID_ARGUMENT, aqlite_kernel_prepare(kernel, &launch, &packet));
    /* These are left for the shut-down. */
    OK(aqlite_services_create(gpu, 0, true, &launch.services));
}
