/* The chips on offer, and the machine that the environment asks for. */
#include "model.h"

struct machine machine;

static const struct chip chips[] = {
    /* name, target, PCI id, family, firmware; CUs, SIMDs per CU, waves per SIMD, shader engines,
     * arrays per engine, XCCs; vector register bytes; SDMA engines, xGMI engines, bits of a copy's
     * count; counter kHz, VRAM GiB, sampling methods */
    {"gfx906", 90006, 0x66A1, 141, 472, 60, 4, 10, 4, 1, 1, 0x40000, 2, 0, 22, 27000, 16, 0},
    {"gfx90a", 90010, 0x740F, 141, 83, 104, 4, 8, 8, 1, 1, 0x80000, 2, 3, 30, 25000, 64, 1},
    {"gfx942", 90402, 0x74A1, 141, 150, 304, 4, 8, 32, 1, 8, 0x80000, 2, 14, 22, 100000, 192, 2},
    {"gfx1030", 100300, 0x73BF, 143, 118, 80, 2, 16, 4, 2, 1, 0x40000, 2, 0, 30, 100000, 16, 0},
    {"gfx1100", 110000, 0x744C, 145, 2300, 96, 2, 16, 6, 2, 1, 0x60000, 2, 0, 30, 100000, 24, 0},
    /* With the register size that kernels from 6.12 to 6.17 took it to have. */
    {"gfx1151", 110501, 0x1586, 150, 30, 40, 2, 16, 2, 2, 1, 0x40000, 1, 0, 30, 100000, 16, 0},
    {"gfx1201", 120001, 0x7550, 152, 2700, 64, 2, 16, 4, 2, 1, 0x60000, 2, 0, 30, 100000, 16, 1},
    {"unknown", 990000, 0x7FFF, 255, 1, 64, 2, 16, 4, 2, 1, 0x40000, 2, 0, 30, 100000, 16, 0},
};

static void add_gpu(const char *name)
{
    for (const struct chip *chip = chips; chip < chips + LENGTH(chips); chip++)
        if (strcmp(name, chip->name) == 0 && machine.gpu_count < MAX_GPUS) {
            machine.chips[machine.gpu_count++] = chip;
            return;
        }
    die("DRIVER_MODEL_GPUS: %s is no chip, or there are more than %d", name, MAX_GPUS);
}

static void add_option(const char *option)
{
    static const struct { const char *name; bool *flag; } flags[] = {
        {"no-driver", &machine.no_driver},     {"no-permission", &machine.no_permission},
        {"hidden-gpu", &machine.hidden_gpu},   {"small-bar", &machine.small_bar},
        {"no-svm", &machine.no_svm},           {"no-sdma", &machine.no_sdma},
        {"no-atomics", &machine.no_atomics},   {"no-peers", &machine.no_peers},
        {"xgmi", &machine.xgmi},               {"xnack", &machine.xnack},
        {"pc-sampling", &machine.pc_sampling}, {"published-sizes", &machine.published_sizes},
        {"apu", &machine.apu},                 {"terse", &machine.terse},
    };
    for (size_t i = 0; i < LENGTH(flags); i++)
        if (strcmp(option, flags[i].name) == 0) {
            *flags[i].flag = true;
            return;
        }
    if (sscanf(option, "version=1.%u", &machine.minor) != 1 &&
        sscanf(option, "address-bits=%u", &machine.address_bits) != 1 &&
        sscanf(option, "kernel-ns=%" SCNu64, &machine.kernel_ns) != 1)
        die("DRIVER_MODEL_OPTIONS: %s is no option", option);
}

static void for_each_item(const char *variable, const char *fallback, void add(const char *))
{
    char list[512], *rest;
    snprintf(list, sizeof list, "%s", getenv(variable) ? getenv(variable) : fallback);
    for (char *item = strtok_r(list, ",", &rest); item; item = strtok_r(NULL, ",", &rest))
        add(item);
}

void read_machine(void)
{
    machine.minor = 17;
    machine.address_bits = 47;
    machine.trace = getenv("DRIVER_MODEL_TRACE");
    for_each_item("DRIVER_MODEL_GPUS", "gfx1100", add_gpu);
    for_each_item("DRIVER_MODEL_OPTIONS", "", add_option);
    machine.no_svm |= machine.minor < 5;
}

/* Descending, so that sorting by id or taking a node number for one goes wrong. */
u32 gpu_id_at(u32 index)
{
    return 51000 - 1111 * index;
}

u32 generation(const struct chip *chip)
{
    return chip->target / 10000;
}

bool has_xnack(const struct chip *chip)
{
    return chip->target == 90010 || chip->target == 90402;
}

bool peers_linked(void)
{
    return machine.xgmi || !(machine.no_peers || machine.small_bar);
}

/* The driver's kfd_queue_ctx_save_restore_size. All but `total` are per XCC. */
struct save_sizes save_sizes(const struct chip *chip)
{
    u32 cus = chip->cus / chip->xccs;
    bool gfx9 = generation(chip) == 9;
    u32 waves = gfx9 ? smaller(40 * cus, 512 * chip->engines / chip->xccs) : 32 * cus;
    struct save_sizes sizes = {.stack = round_up(48 + waves * (gfx9 ? 8 : 12), PAGE)};
    if (generation(chip) == 10)
        sizes.stack = smaller(sizes.stack, 0x7000);
    sizes.area = sizes.stack + round_up(cus * (chip->vector_bytes_per_cu + 0x15000), PAGE);
    sizes.debug = round_up(32 * waves, 64);
    sizes.total = round_up((u64)(sizes.area + sizes.debug) * chip->xccs, PAGE);
    return sizes;
}
