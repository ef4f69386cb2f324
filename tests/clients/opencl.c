/* An ordinary OpenCL client: it writes a buffer on the first GPU, copies it there, and reads it back. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICE_GPU = 4, DEVICE_NAME = 0x102B, READ_WRITE = 1, BLOCKING = 1, BYTES = 256 << 10 };
int clGetPlatformIDs(unsigned room, void **platforms, unsigned *count);
int clGetDeviceIDs(void *platform, uint64_t type, unsigned room, void **devices, unsigned *count);
int clGetDeviceInfo(void *device, unsigned what, size_t room, void *value, size_t *size);
void *clCreateContext(const intptr_t *properties, unsigned count, void **devices, void *notify, void *data, int *status);
void *clCreateCommandQueueWithProperties(void *context, void *device, const uint64_t *properties, int *status);
void *clCreateBuffer(void *context, uint64_t flags, size_t bytes, void *host, int *status);
int clEnqueueWriteBuffer(void *queue, void *buffer, unsigned blocking, size_t offset, size_t bytes, const void *from,
                         unsigned waits, void **events, void **event);
int clEnqueueCopyBuffer(void *queue, void *from, void *to, size_t from_offset, size_t to_offset, size_t bytes,
                        unsigned waits, void **events, void **event);
int clEnqueueReadBuffer(void *queue, void *buffer, unsigned blocking, size_t offset, size_t bytes, void *to,
                        unsigned waits, void **events, void **event);
int clReleaseMemObject(void *buffer);
int clReleaseCommandQueue(void *queue);
int clReleaseContext(void *context);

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
    static unsigned char sent[BYTES], received[BYTES];
    void *platform, *device, *buffers[2];
    char name[64];
    int status;
    for (int i = 0; i < BYTES; i++)
        sent[i] = i % 251;
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, DEVICE_GPU, 1, &device, NULL));
    OK(clGetDeviceInfo(device, DEVICE_NAME, sizeof name, name, NULL));
    void *context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    OK(status);
    void *queue = clCreateCommandQueueWithProperties(context, device, NULL, &status);
    OK(status);
    for (int i = 0; i < 2; i++) {
        buffers[i] = clCreateBuffer(context, READ_WRITE, BYTES, NULL, &status);
        OK(status);
    }
    OK(clEnqueueWriteBuffer(queue, buffers[0], BLOCKING, 0, BYTES, sent, 0, NULL, NULL));
    OK(clEnqueueCopyBuffer(queue, buffers[0], buffers[1], 0, 0, BYTES, 0, NULL, NULL));
    OK(clEnqueueReadBuffer(queue, buffers[1], BLOCKING, 0, BYTES, received, 0, NULL, NULL));
    OK(memcmp(received, sent, BYTES));
    for (int i = 0; i < 2; i++)
        OK(clReleaseMemObject(buffers[i]));
    OK(clReleaseCommandQueue(queue));
    OK(clReleaseContext(context));
    return printf("correct, on %s\n", name), 0;
}
