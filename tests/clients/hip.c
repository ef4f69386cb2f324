/* hip CODE_OBJECT [pitched]: an ordinary client of AMD's HIP runtime, whose package has no headers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "saxpy.h"

enum { TO_DEVICE = 1, TO_HOST = 2, BY_ADDRESS = 4, BYTES = 3 << 20 };
int hipInit(unsigned flags);
int hipGetDeviceCount(int *count);
int hipMalloc(void **memory, size_t bytes);
int hipFree(void *memory);
int hipHostMalloc(void **memory, size_t bytes, unsigned flags);
int hipHostFree(void *memory);
int hipMemcpy(void *to, const void *from, size_t bytes, int kind);
int hipMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *stream);
int hipStreamCreate(void **stream);
int hipStreamSynchronize(void *stream);
int hipStreamDestroy(void *stream);
int hipEventCreate(void **event);
int hipEventRecord(void *event, void *stream);
int hipEventElapsedTime(float *milliseconds, void *start, void *end);
int hipEventDestroy(void *event);
int hipSetDevice(int device);
int hipDeviceSynchronize(void);
int hipDeviceEnablePeerAccess(int peer, unsigned flags);
int hipMemGetInfo(size_t *free, size_t *total);
int hipMallocManaged(void **memory, size_t bytes, unsigned flags);
int hipMemPrefetchAsync(const void *memory, size_t bytes, int device, void *stream);
int hipHostRegister(void *memory, size_t bytes, unsigned flags);
int hipHostGetDevicePointer(void **device, void *host, unsigned flags);
int hipHostUnregister(void *memory);
int hipStreamCreateWithPriority(void **stream, unsigned flags, int priority);
int hipStreamWaitEvent(void *stream, void *event, unsigned flags);
int hipStreamAddCallback(void *stream, void callback(void *, int, void *), void *data, unsigned flags);
int hipModuleLoad(void **module, const char *path);
int hipModuleGetFunction(void **function, void *module, const char *name);
int hipModuleLaunchKernel(void *function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                          unsigned items_x, unsigned items_y, unsigned items_z, unsigned shared_bytes,
                          void *stream, void **arguments, void **extra);
int hipModuleUnload(void *module);
int hipMallocPitch(void **memory, size_t *pitch, size_t width, size_t height);
int hipMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, int kind);
int hipExtMallocWithFlags(void **memory, size_t bytes, unsigned flags);

static void expect_zero(int result, const char *call)
{
    if (result) {
        printf("%s gave %d\n", call, result);
        exit(1);
    }
}
#define OK(call) expect_zero(call, #call)

static void copy_and_time(void)
{
    void *device, *pinned, *stream, *start, *end;
    unsigned char *sent = malloc(BYTES), *received = calloc(1, BYTES);
    float milliseconds;
    for (int i = 0; i < BYTES; i++)
        sent[i] = i % 251;
    OK(hipMalloc(&device, BYTES));
    OK(hipHostMalloc(&pinned, BYTES, 0));
    OK(hipStreamCreate(&stream));
    OK(hipEventCreate(&start));
    OK(hipEventCreate(&end));

    OK(hipMemcpy(device, sent, BYTES, TO_DEVICE));
    OK(hipEventRecord(start, stream));
    OK(hipMemcpyAsync(pinned, device, BYTES, TO_HOST, stream));
    OK(hipEventRecord(end, stream));
    OK(hipStreamSynchronize(stream));
    OK(memcmp(pinned, sent, BYTES));
    OK(hipEventElapsedTime(&milliseconds, start, end));
    OK(!(milliseconds > 0 && milliseconds < 100000));

    memset(pinned, 9, BYTES / 2);
    OK(hipMemcpyAsync(device, pinned, BYTES, TO_DEVICE, stream));
    OK(hipStreamSynchronize(stream));
    OK(hipMemcpy(received, device, BYTES, TO_HOST));
    OK(memcmp(received, pinned, BYTES));

    OK(hipEventDestroy(start));
    OK(hipEventDestroy(end));
    OK(hipStreamDestroy(stream));
    OK(hipHostFree(pinned));
    OK(hipFree(device));
}

static void pitched_and_uncached(void)
{
    enum { WIDTH = 1000, HEIGHT = 300, HOST_UNCACHED = 0x10000000, DEVICE_UNCACHED = 3 };
    unsigned char *sent, *received;
    void *pitched, *uncached;
    size_t pitch;
    OK(hipHostMalloc((void **)&sent, WIDTH * HEIGHT, 0));
#ifdef CURRENT
    OK(hipHostMalloc((void **)&received, WIDTH * HEIGHT, HOST_UNCACHED));
#else
    OK(hipHostMalloc((void **)&received, WIDTH * HEIGHT, 0));
#endif
    for (int i = 0; i < WIDTH * HEIGHT; i++)
        sent[i] = i % 251;
    OK(hipExtMallocWithFlags(&uncached, BYTES, DEVICE_UNCACHED));
    OK(hipMallocPitch(&pitched, &pitch, WIDTH, HEIGHT));
    OK(pitch < WIDTH);
    OK(hipMemcpy2D(pitched, pitch, sent, WIDTH, WIDTH, HEIGHT, TO_DEVICE));
    OK(hipMemcpy2D(received, WIDTH, pitched, pitch, WIDTH, HEIGHT, TO_HOST));
    OK(memcmp(received, sent, WIDTH * HEIGHT));
    OK(hipFree(pitched));
    OK(hipFree(uncached));
}

#ifdef CURRENT
typedef struct { int type, id; } location_t;
typedef struct { int type, handle_types; location_t location; void *metadata; unsigned char flags[4]; } properties_t;
typedef struct { location_t location; int flags; } access_t;
typedef struct { char bytes[64]; } ipc_handle_t;
int hipMallocAsync(void **memory, size_t bytes, void *stream);
int hipFreeAsync(void *memory, void *stream);
int hipMemAddressReserve(void **range, size_t bytes, size_t alignment, void *hint, unsigned long long flags);
int hipMemAddressFree(void *range, size_t bytes);
int hipMemCreate(void **handle, size_t bytes, const properties_t *properties, unsigned long long flags);
int hipMemRelease(void *handle);
int hipMemMap(void *range, size_t bytes, size_t offset, void *handle, unsigned long long flags);
int hipMemUnmap(void *range, size_t bytes);
int hipMemSetAccess(void *range, size_t bytes, const access_t *access, size_t count);
int hipIpcGetMemHandle(ipc_handle_t *handle, void *memory);
int hipIpcOpenMemHandle(void **memory, ipc_handle_t handle, unsigned flags);
int hipIpcCloseMemHandle(void *memory);

static unsigned char *pattern(void)
{
    unsigned char *bytes = malloc(BYTES);
    for (int i = 0; i < BYTES; i++)
        bytes[i] = i % 241;
    return bytes;
}

static void expect_pattern(void *device)
{
    void *received = calloc(1, BYTES);
    OK(hipMemcpy(received, device, BYTES, TO_HOST));
    OK(memcmp(received, pattern(), BYTES));
}

static void store_pattern(void *device)
{
    OK(hipMemcpy(device, pattern(), BYTES, TO_DEVICE));
    expect_pattern(device);
}

static void stream_ordered_and_mapped(void)
{
    enum { PINNED = 1, ON_DEVICE = 1, READ_WRITE = 3, SIZE = 4 << 20 };
    void *stream, *memory, *handle;
    OK(hipStreamCreate(&stream));
    OK(hipMallocAsync(&memory, BYTES, stream));
    OK(hipStreamSynchronize(stream));
    store_pattern(memory);
    OK(hipFreeAsync(memory, stream));
    OK(hipStreamSynchronize(stream));

    OK(hipMemAddressReserve(&memory, SIZE, 0, NULL, 0));
    OK(hipMemCreate(&handle, SIZE, &(properties_t){.type = PINNED, .location = {ON_DEVICE}}, 0));
    OK(hipMemMap(memory, SIZE, 0, handle, 0));
    OK(hipMemSetAccess(memory, SIZE, &(access_t){{ON_DEVICE}, READ_WRITE}, 1));
    store_pattern(memory);
    OK(hipMemUnmap(memory, SIZE));
    OK(hipMemRelease(handle));
    OK(hipMemAddressFree(memory, SIZE));
}

/* It forks, so it comes before the first call of HIP's. */
static void share_with_another_process(void)
{
    int ends[2], status;
    ipc_handle_t handle;
    void *memory;
    OK(pipe(ends));
    if (fork() == 0) {
        close(ends[1]);
        OK(read(ends[0], &handle, sizeof handle) != sizeof handle);
        OK(hipIpcOpenMemHandle(&memory, handle, 1));
        expect_pattern(memory);
        OK(hipIpcCloseMemHandle(memory));
        exit(0);
    }
    OK(hipMalloc(&memory, BYTES));
    store_pattern(memory);
    OK(hipIpcGetMemHandle(&handle, memory));
    OK(write(ends[1], &handle, sizeof handle) != sizeof handle);
    OK(wait(&status) < 0 || status != 0);
}
#endif

static void keep_last(void *stream, int status, void *y)
{
    (void)stream;
    OK(status);
    ((int *)y)[SAXPY_COUNT] = ((int *)y)[SAXPY_COUNT - 1];
}

/* A kernel on managed and registered memory, then a callback that another stream orders after it. */
static void launch(const char *code_object)
{
    static int x[SAXPY_COUNT];
    int *y, factor = 3;
    void *module, *function, *first, *second, *launched, *device_x;
    OK(hipMallocManaged((void **)&y, 2 * sizeof x, 1));
    for (int i = 0; i < SAXPY_COUNT; i++)
        x[i] = y[i] = i;
    OK(hipHostRegister(x, sizeof x, 0));
    OK(hipHostGetDevicePointer(&device_x, x, 0));
    OK(hipModuleLoad(&module, code_object));
    OK(hipModuleGetFunction(&function, module, "saxpy"));
    OK(hipStreamCreateWithPriority(&first, 0, -1));
    OK(hipStreamCreate(&second));
    OK(hipEventCreate(&launched));

    void *arguments[] = {&y, &factor, &device_x};
    OK(hipMemPrefetchAsync(y, sizeof x, 0, first));
    OK(hipModuleLaunchKernel(function, SAXPY_COUNT / 100, 1, 1, 100, 1, 1, 0, first, arguments, NULL));
    OK(hipEventRecord(launched, first));
    OK(hipStreamWaitEvent(second, launched, 0));
    OK(hipStreamAddCallback(second, keep_last, y, 0));
    OK(hipDeviceSynchronize());
    OK(y[SAXPY_COUNT] - 4 * (SAXPY_COUNT - 1));

    OK(hipModuleUnload(module));
    OK(hipHostUnregister(x));
    OK(hipFree(y));
}

static void copy_to_peer(void)
{
    void *here, *there;
    char *sent = memset(malloc(BYTES), 5, BYTES), *received = calloc(1, BYTES);
    size_t free_bytes, total_bytes;
    OK(hipMalloc(&here, BYTES));
    OK(hipMemcpy(here, sent, BYTES, TO_DEVICE));
    OK(hipSetDevice(1));
    OK(hipDeviceEnablePeerAccess(0, 0));
    OK(hipMalloc(&there, BYTES));
    OK(hipMemGetInfo(&free_bytes, &total_bytes));
    OK(!(0 < free_bytes && free_bytes <= total_bytes - BYTES));
    OK(hipMemcpy(there, here, BYTES, BY_ADDRESS));
    OK(hipMemcpy(received, there, BYTES, TO_HOST));
    OK(memcmp(received, sent, BYTES));
}

int main(int argc, char **argv)
{
    int count;
    OK(argc < 2);
#ifdef CURRENT
    share_with_another_process();
    stream_ordered_and_mapped();
#endif
    OK(hipInit(0));
    OK(hipGetDeviceCount(&count));
    copy_and_time();
    /* ROCr offers no pitched memory on the model, which has no images. */
    if (argc > 2)
        pitched_and_uncached();
    launch(argv[1]);
    if (count > 1)
        copy_to_peer();
    return printf("correct, with %d devices\n", count), 0;
}
