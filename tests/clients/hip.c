/* An ordinary client of AMD's HIP runtime, whose package has no headers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TO_DEVICE = 1, TO_HOST = 2, BYTES = 3 << 20 };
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

static void expect_zero(int result, const char *call)
{
    if (result) {
        printf("%s gave %d\n", call, result);
        exit(1);
    }
}
#define OK(call) expect_zero(call, #call)

int main(void)
{
    void *device, *pinned, *stream, *start, *end;
    unsigned char *sent = malloc(BYTES), *received = calloc(1, BYTES);
    int count;
    float milliseconds;
    for (int i = 0; i < BYTES; i++)
        sent[i] = i % 251;
    OK(hipInit(0));
    OK(hipGetDeviceCount(&count));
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
    return printf("correct, with %d devices\n", count), 0;
}
