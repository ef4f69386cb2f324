// Multiplies two matrices with HIP, and checks the product. Nothing here knows about aqlite.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int TILE = 16;
using Tile = float[TILE][TILE];

__device__ void load_tile(Tile tile, const float *corner, int size)
{
    tile[threadIdx.y][threadIdx.x] = corner[threadIdx.y * size + threadIdx.x];
}

__device__ float row_by_column(const Tile a, const Tile b, float sum)
{
    for (int k = 0; k < TILE; k++)
        sum += a[threadIdx.y][k] * b[k][threadIdx.x];
    return sum;
}

__global__ void multiply(const float *a, const float *b, float *product, int size)
{
    __shared__ Tile a_tile, b_tile;
    int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    float sum = 0;
    for (int k = 0; k < size; k += TILE) {
        load_tile(a_tile, a + top * size + k, size);
        load_tile(b_tile, b + k * size + left, size);
        __syncthreads();
        sum = row_by_column(a_tile, b_tile, sum);
        __syncthreads();
    }
    product[(top + threadIdx.y) * size + left + threadIdx.x] = sum;
}

static void check(hipError_t status)
{
    if (status != hipSuccess) {
        fprintf(stderr, "%s\n", hipGetErrorString(status));
        exit(1);
    }
}

static float *upload(const std::vector<float> &matrix)
{
    float *copy;
    check(hipMalloc(&copy, matrix.size() * sizeof(float)));
    check(hipMemcpy(copy, matrix.data(), matrix.size() * sizeof(float), hipMemcpyHostToDevice));
    return copy;
}

int main()
{
    const int size = 1024;
    // Small whole numbers, so that every sum is exact.
    std::vector<float> a(size * size), b(a), product(a), expected(a);
    for (int i = 0; i < size * size; i++) {
        a[i] = rand() % 16 - 8;
        b[i] = rand() % 16 - 8;
    }
    for (int row = 0; row < size; row++)
        for (int k = 0; k < size; k++)
            for (int column = 0; column < size; column++)
                expected[row * size + column] += a[row * size + k] * b[k * size + column];

    hipDeviceProp_t device;
    check(hipGetDeviceProperties(&device, 0));
    float *device_a = upload(a), *device_b = upload(b), *device_product = upload(product);
    multiply<<<dim3(size / TILE, size / TILE), dim3(TILE, TILE)>>>(device_a, device_b, device_product, size);
    check(hipMemcpy(product.data(), device_product, product.size() * sizeof(float), hipMemcpyDeviceToHost));

    bool right = product == expected;
    printf("%d x %d on %s (%s): %s\n", size, size, device.name, device.gcnArchName, right ? "right" : "WRONG");
    return !right;
}
