/* The files that the machine shows. They are real files in a folder beside the library, named
 * after their content and written once, so that every way of reading or listing them works. */
#include "model.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>

#define TOPOLOGY "/sys/devices/virtual/kfd/kfd/topology"
enum { LINK_PCIE = 2, LINK_XGMI = 11 };

static char root[PATH_MAX], draft[PATH_MAX + 8];
static u64 digest = 5381;

static void make_folders(char *path)
{
    for (char *slash = path + strlen(draft); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

/* Adds a file to the digest and, once there is a draft folder, writes it. */
PRINTF(3) static void emit(const char *folder, const char *name, const char *format, ...)
{
    char path[2 * PATH_MAX], text[PAGE];
    va_list values;
    va_start(values, format);
    ssize_t length = vsnprintf(text, sizeof text, format, values);
    va_end(values);
    snprintf(path, sizeof path, "%s%s/%s", draft, folder, name);
    for (const char *byte = path; *byte; byte++)
        digest = digest * 33 + *byte;
    for (const char *byte = text; *byte; byte++)
        digest = digest * 33 + *byte;
    if (!*draft)
        return;
    make_folders(path);
    int fd = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT, 0666);
    if (write(fd, text, length) != length)
        die("cannot write %s: %m", path);
    close(fd);
}

/* Linux singles an engine out only in a hive of eight GPUs with two xGMI engines for each peer. */
static u32 recommended_engines(u32 type, u32 from, u32 to)
{
    if (!from || machine.no_sdma || machine.minor < 17)
        return 0;
    u32 plain = machine.chips[from - 1]->sdma_engines, xgmi = machine.chips[from - 1]->xgmi_engines;
    if (type != LINK_XGMI || !xgmi)
        return (1 << plain) - 1;
    if (machine.gpu_count == 8 && xgmi >= 14)
        return 1 << 2 * ((from - 1) ^ (to - 1));
    return ((1 << xgmi) - 1) << plain;
}

static void emit_link(const char *node, const char *list, u32 index, u32 type, u32 from, u32 to)
{
    char name[64];
    bool pcie = type == LINK_PCIE, between_gpus = from && to;
    snprintf(name, sizeof name, "%s/%u/properties", list, index);
    emit(node, name,
         "type %u\nversion_major 0\nversion_minor 0\nnode_from %u\nnode_to %u\nweight %u\n"
         "min_latency 0\nmax_latency 0\nmin_bandwidth 312\nmax_bandwidth 32000\n"
         "recommended_transfer_size 0\nrecommended_sdma_engine_id_mask %u\nflags %u\n",
         type, from, to, !pcie ? 15 : between_gpus ? 40 : 20, recommended_engines(type, from, to),
         1 | (pcie && to ? 2 : 0) | (pcie && machine.no_atomics ? 12 : 0));
}

static void emit_bank(const char *node, u32 heap_type, u64 bytes)
{
    emit(node, "mem_banks/0/properties",
         "heap_type %u\nsize_in_bytes %" PRIu64 "\nflags 0\nwidth 256\nmem_clk_max 1200\n",
         heap_type, bytes);
}

static void emit_cpu(void)
{
    const char *node = TOPOLOGY "/nodes/0";
    emit(node, "gpu_id", "0\n");
    emit(node, "name", "\n");
    /* The CPU is linked only to GPUs whose memory it can map. */
    u32 links = machine.small_bar ? 0 : machine.gpu_count;
    emit(node, "properties",
         "cpu_cores_count %ld\nsimd_count 0\nmem_banks_count 1\ncaches_count 0\n"
         "io_links_count %u\np2p_links_count 0\ncpu_core_id_base 0\nsimd_id_base 0\n"
         "max_waves_per_simd 0\nlds_size_in_kb 0\ngds_size_in_kb 0\nnum_gws 0\nwave_front_size 0\n"
         "array_count 0\nsimd_arrays_per_engine 0\ncu_per_simd_array 0\nsimd_per_cu 0\n"
         "max_slots_scratch_cu 0\ngfx_target_version 0\nvendor_id 0\ndevice_id 0\nlocation_id 0\n"
         "domain 0\ndrm_render_minor 0\nhive_id 0\nnum_sdma_engines 0\nnum_sdma_xgmi_engines 0\n"
         "num_sdma_queues_per_engine 0\nnum_cp_queues 0\nmax_engine_clk_ccompute 3000\n",
         sysconf(_SC_NPROCESSORS_ONLN), links);
    emit_bank(node, 0, sysconf(_SC_PHYS_PAGES) * PAGE);
    for (u32 gpu = 0; gpu < links; gpu++)
        emit_link(node, "io_links", gpu, LINK_PCIE, 0, gpu + 1);
}

static u32 capability(const struct chip *chip)
{
    const u32 doorbells_64 = 2 << 12, sram_ecc = 1 << 26, svm = 1 << 27, debugging = 1 << 29;
    return doorbells_64 | (generation(chip) == 9 ? sram_ecc : 0) | (machine.no_svm ? 0 : svm) |
           (machine.minor >= 13 ? debugging : 0);
}

static void emit_caches(const char *node, const struct chip *chip, u32 first_simd)
{
    for (u32 level = 1; level <= 2; level++)
        emit(node, level == 1 ? "caches/0/properties" : "caches/1/properties",
             "processor_id_low %u\nlevel %u\nsize %u\ncache_line_size %u\ncache_lines_per_tag 0\n"
             "association 0\nlatency 0\ntype 9\nsibling_map 1,0,0,0,0,0,0,0\n",
             first_simd, level, level == 1 ? 16 : 4096, generation(chip) == 9 ? 64 : 128);
}

static void emit_gpu(u32 index)
{
    const struct chip *chip = machine.chips[index];
    char node[128], name[32], sizes[64] = "";
    u32 io_links = 0, p2p_links = 0, arrays = chip->engines * chip->arrays_per_engine;
    u32 first_simd = 0x80001000 + 0x1000 * index;
    snprintf(node, sizeof node, TOPOLOGY "/nodes/%u", index + 1);
    emit_link(node, "io_links", io_links++, LINK_PCIE, index + 1, 0);
    for (u32 peer = 0; peer < machine.gpu_count && peers_linked(); peer++) {
        if (peer != index && machine.xgmi)
            emit_link(node, "io_links", io_links++, LINK_XGMI, index + 1, peer + 1);
        else if (peer != index)
            emit_link(node, "p2p_links", p2p_links++, LINK_PCIE, index + 1, peer + 1);
    }
    if (machine.published_sizes)
        snprintf(sizes, sizeof sizes, "cwsr_size %u\nctl_stack_size %u\n", save_sizes(chip).area,
                 save_sizes(chip).stack);
    emit(node, "gpu_id", "%u\n", gpu_id_at(index));
    emit(node, "name", "ip discovery\n");
    emit(node, "properties",
         "cpu_cores_count 0\nsimd_count %u\nmem_banks_count 1\ncaches_count 2\nio_links_count %u\n"
         "p2p_links_count %u\ncpu_core_id_base 0\nsimd_id_base %u\nmax_waves_per_simd %u\n"
         "lds_size_in_kb 64\ngds_size_in_kb 0\nnum_gws 64\nwave_front_size %u\narray_count %u\n"
         "simd_arrays_per_engine %u\ncu_per_simd_array %u\nsimd_per_cu %u\n"
         "max_slots_scratch_cu 32\ngfx_target_version %u\nvendor_id 4098\ndevice_id %u\n"
         "location_id %u\ndomain 0\ndrm_render_minor %u\nhive_id %s\nnum_sdma_engines %u\n"
         "num_sdma_xgmi_engines %u\nnum_sdma_queues_per_engine 8\nnum_cp_queues 24\n%s"
         "max_engine_clk_fcompute 2100\nlocal_mem_size 0\nfw_version %u\ncapability %u\n"
         "debug_prop 0\nsdma_fw_version 80\nunique_id %" PRIu64 "\nnum_xcc %u\n"
         "max_engine_clk_ccompute 3000\n",
         chip->cus * chip->simds_per_cu, io_links, p2p_links, first_simd, chip->waves_per_simd,
         generation(chip) == 9 ? 64 : 32, arrays, chip->arrays_per_engine,
         (chip->cus + arrays - 1) / arrays, chip->simds_per_cu, chip->target, chip->device_id,
         (3 + index) << 8, FIRST_MINOR + index, machine.xgmi ? "12302652060662178304" : "0",
         machine.no_sdma ? 0 : chip->sdma_engines, machine.no_sdma ? 0 : chip->xgmi_engines, sizes,
         chip->firmware, capability(chip), 0xA1B2C3D4E5F60700 + index, chip->xccs);
    emit_bank(node, machine.small_bar ? 2 : 1, (u64)chip->vram_gib << 30);
    emit_caches(node, chip, first_simd);
    snprintf(name, sizeof name, "renderD%u", FIRST_MINOR + index);
    emit("/dev/dri", name, "\n");
}

static void emit_machine(void)
{
    emit("/proc", "modules", "%s", machine.no_driver ? "" : "amdgpu 15000000 0 - Live 0x0\n");
    if (machine.no_driver)
        return;
    emit("/dev", "kfd", "\n");
    emit("/sys/module/amdgpu", "initstate", "live\n");
    emit("/sys/module/amdgpu", "holders/.none", "\n");
    emit(TOPOLOGY, "generation_id", "%u\n", machine.gpu_count + 1);
    emit(TOPOLOGY, "system_properties", "platform_oem 0\nplatform_id 0\nplatform_rev 0\n");
    emit_cpu();
    for (u32 index = 0; index < machine.gpu_count; index++)
        emit_gpu(index);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void build_overlay(void)
{
    Dl_info library;
    if (!dladdr(root, &library) || !realpath(library.dli_fname, root))
        die("cannot find its own file");
    emit_machine();
    sprintf(strrchr(root, '/'), "/machine-%016" PRIx64, digest);
    if (syscall(SYS_faccessat, AT_FDCWD, root, F_OK) == 0)
        return;
    snprintf(draft, sizeof draft, "%s.XXXXXX", root);
    if (!mkdtemp(draft))
        die("cannot create %s: %m", draft);
    emit_machine();
    if (rename(draft, root) != 0) /* Another process was quicker. */
        nftw(draft, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *overlay(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, build_overlay);
    return root;
}
