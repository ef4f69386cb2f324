/* Preloaded after the driver model, this plays on the host the kernels that the real clients need,
 * on the chips that the interpreter lacks. It finds everything through the packet and the GPU's
 * mappings, as the real kernels would. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"
#include "driver_model.h"
#include "saxpy.h"

static void require(bool reached)
{
    if (!reached) {
        fputs("a stand-in kernel was given memory that its GPU cannot reach\n", stderr);
        abort();
    }
}

static void *load(u32 gpu, u64 address, u64 bytes)
{
    void *copy = malloc(bytes + 1);
    require(driver_model_read(gpu, address, copy, bytes));
    return copy;
}

static void store_and_free(u32 gpu, u64 address, void *data, u64 bytes)
{
    require(driver_model_write(gpu, address, data, bytes));
    free(data);
}

/* ROCr uploads code with its own copy kernels. Their arguments are pairs of source and
 * destination boundaries, five or three of them, followed by the size of the grid. */
static void rocr_copy(u32 gpu, const u64 *words, u32 grid)
{
    u32 last = (u32)words[10] == grid && words[8] - words[0] == words[9] - words[1] ? 8 : 4;
    u64 bytes = words[last] - words[0];
    require((u32)words[last + 2] == grid);
    store_and_free(gpu, words[1], load(gpu, words[0], bytes), bytes);
}

/* Its fill kernel takes three boundaries, the pattern and the size of the grid. */
static void rocr_fill(u32 gpu, const u64 *words)
{
    for (u64 address = words[0]; address < words[2]; address += 4)
        require(driver_model_write(gpu, address, &words[3], 4));
}

static void saxpy(u32 gpu, int factor, u64 x_address, u64 y_address)
{
    const u64 bytes = SAXPY_COUNT * sizeof(int);
    int *x = load(gpu, x_address, bytes), *y = load(gpu, y_address, bytes);
    for (int i = 0; i < SAXPY_COUNT; i++)
        y[i] += factor * x[i];
    store_and_free(gpu, y_address, y, bytes);
    free(x);
}

static u64 play(u32 gpu, const void *bytes, void *compiler)
{
    const union packet *packet = bytes;
    struct descriptor kernel;
    u64 words[11] = {0};
    require(driver_model_read(gpu, packet->dispatch.kernel, &kernel, sizeof kernel));
    for (size_t i = 0; i < sizeof words / 8; i++)
        driver_model_read(gpu, packet->dispatch.kernarg + 8 * i, &words[i], 8);
    bool from_rocr = kernel.entry == 256 && !kernel.kernarg_bytes;
    if (from_rocr && words[3] >> 32 == packet->dispatch.grid[0]) {
        rocr_fill(gpu, words);
    } else if (from_rocr) {
        rocr_copy(gpu, words, packet->dispatch.grid[0]);
    } else if (packet->dispatch.grid[0] == SAXPY_COUNT) {
        saxpy(gpu, words[1], words[2], words[0]); /* The one in saxpy.cl. */
    } else if (compiler && words[0]) { /* GCC's constructors and destructors get a null. */
        require(driver_model_read(gpu, words[0], words, 24)); /* GCC passes one array. */
        saxpy(gpu, words[0], words[2], words[1]);
    }
    return 0;
}

__attribute__((constructor)) static void install(void)
{
    driver_model_set_kernel(play, getenv("OPENMP_COMPILER"));
}
