// Ordinary HIP programs. Each is a case, named by the argument; with none, it lists the names.
// Those whose names start with `fault` do something wrong on purpose.
#include <hip/hip_runtime.h>

#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define HIP(call) EXPECT((call) == hipSuccess)

static std::map<std::string, void (*)()> cases;
#define CASE(name) \
    static void case_##name(); \
    static auto added_##name = cases[#name] = case_##name; \
    static void case_##name()

// Device memory that starts as zeros, or as a copy of a vector.
template <typename T> struct Buffer {
    T *data;
    size_t count;

    explicit Buffer(size_t count) : count(count)
    {
        HIP(hipMalloc(&data, count * sizeof(T)));
        HIP(hipMemset(data, 0, count * sizeof(T)));
    }
    explicit Buffer(const std::vector<T> &values) : Buffer(values.size())
    {
        HIP(hipMemcpy(data, values.data(), count * sizeof(T), hipMemcpyHostToDevice));
    }
    ~Buffer() { HIP(hipFree(data)); }
    std::vector<T> read() const
    {
        std::vector<T> values(count);
        HIP(hipMemcpy(values.data(), data, count * sizeof(T), hipMemcpyDeviceToHost));
        return values;
    }
};

static std::vector<int> counting(int count, int first = 0)
{
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), first);
    return values;
}

__device__ int item() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void add(int *values, int count, int amount)
{
    if (item() < count)
        values[item()] += amount;
}

CASE(copies_and_fills)
{
    const int count = 1000003;
    Buffer<int> a(counting(count)), b(count);
    HIP(hipMemcpy(b.data, a.data, count * sizeof(int), hipMemcpyDeviceToDevice));
    HIP(hipMemset((char *)b.data + 5, 0xff, 77));
    HIP(hipMemsetD32(b.data + 100, 7, 1000));
    HIP(hipMemcpy2D(b.data + 2000, 40, a.data, 80, 12, 5, hipMemcpyDeviceToDevice));
    auto expected = counting(count);
    memset((char *)expected.data() + 5, 0xff, 77);
    std::fill_n(&expected[100], 1000, 7);
    for (int i = 0; i < 15; i++)
        expected[2000 + i / 3 * 10 + i % 3] = i / 3 * 20 + i % 3;
    EXPECT(b.read() == expected);
}

__global__ void number(int *values)
{
    int x = item(), y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
    int index = (z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x;
    values[index] += index;
}

CASE(three_dimensions)
{
    Buffer<int> values(2 * 3 * 4 * 5 * 7 * 3);
    number<<<dim3(2, 3, 4), dim3(5, 7, 3)>>>(values.data);
    EXPECT(values.read() == counting(values.count));
}

__constant__ int factors[4];
__device__ int total = 5;
__global__ void add_factors() { atomicAdd(&total, factors[threadIdx.x % 4]); }

CASE(globals)
{
    int result;
    HIP(hipMemcpyToSymbol(factors, counting(4, 1).data(), sizeof factors));
    add_factors<<<3, 100>>>();
    HIP(hipMemcpyFromSymbol(&result, total, sizeof result));
    EXPECT(result == 5 + 75 * 10);
}

__global__ void greet() { printf("%s %d of %u: %.2f\n", "item", item(), gridDim.x, item() / 4.0); }

CASE(printf)
{
    greet<<<3, 40>>>();
    HIP(hipDeviceSynchronize());
}

// Unoptimised, clang 19 cannot compile the device library's allocator or its reductions.
#ifndef __OPTIMIZE__
#define __syncthreads_count(predicate) (__syncthreads(), blockDim.x / 2)
#else
__global__ void use_heap(int *sums)
{
    int count = 1 + item() % 50, *block = (int *)malloc(count * sizeof(int));
    for (int i = 0; i < count; i++)
        block[i] = item();
    __syncthreads();
    for (int i = 0; i < count; i++)
        sums[item()] += ((volatile int *)block)[i];
    free(block);
}

CASE(device_malloc)
{
    Buffer<int> sums(256);
    use_heap<<<4, 64>>>(sums.data);
    auto found = sums.read();
    for (int i = 0; i < 256; i++)
        EXPECT(found[i] == i * (1 + i % 50));
}
#endif

__global__ void evaluate(double *results)
{
    float x = 0.1f + item() / 8.f;
    __half2 pair = __hfma2(__floats2half2_rn(item(), 1), __float2half2_rn(2), __float2half2_rn(0.5));
    results[item()] = sinf(x) + pow(x, 1.5) + lgamma((double)x) + __expf(-x) + j0(x) + __low2float(pair) * __high2float(pair);
}

CASE(math)
{
    Buffer<double> results(200);
    evaluate<<<2, 100>>>(results.data);
    auto found = results.read();
    for (int i = 0; i < 200; i++) {
        double x = 0.1f + i / 8.f;
        EXPECT(fabs(found[i] - (sin(x) + pow(x, 1.5) + lgamma(x) + exp(-x) + j0(x) + (2 * i + 0.5) * 2.5)) < 1e-4);
    }
}

__global__ void reduce(const int *values, int *results, float *halves)
{
    extern __shared__ int partial[];
    int value = values[item()], sum = value;
    for (int distance = warpSize / 2; distance; distance /= 2)
        sum += __shfl_down(sum, distance);
    if (threadIdx.x % warpSize == 0)
        partial[threadIdx.x / warpSize] = sum;
    int odd = __syncthreads_count(value % 2);
    if (threadIdx.x < blockDim.x / warpSize)
        atomicAdd(&results[0], partial[threadIdx.x]);
    atomicMax(&results[1], odd);
    atomicMax(&results[2], __popcll(__ballot(value % 4 == 0)));
    atomicAdd(halves, 0.5f);
}

CASE(shuffles_and_atomics)
{
    Buffer<int> values(counting(8192)), results(3);
    Buffer<float> halves(1);
    reduce<<<8, 1024, 32 * sizeof(int)>>>(values.data, results.data, halves.data);
    EXPECT(results.read() == std::vector<int>({8192 * 8191 / 2, 512, 8}) && halves.read()[0] == 4096);
}

struct Sequence {
    __device__ virtual int at(int n) const { return n; }
};
struct Fibonacci : Sequence {
    __device__ int at(int n) const override { return n < 2 ? n : at(n - 1) + at(n - 2); }
};

__global__ void call(int *results)
{
    Sequence plain;
    Fibonacci recursive;
    const Sequence *volatile chosen = item() % 2 ? &plain : &recursive;
    results[item()] = chosen->at(item());
}

CASE(virtual_calls_and_recursion)
{
    Buffer<int> results(11);
    HIP(hipDeviceSetLimit(hipLimitStackSize, 8192));
    call<<<1, 11>>>(results.data);
    EXPECT(results.read() == std::vector<int>({0, 1, 1, 3, 3, 5, 8, 7, 21, 9, 55}));
}

CASE(streams_and_events)
{
    Buffer<int> values(counting(100000));
    hipStream_t streams[2];
    hipEvent_t start, handed;
    HIP(hipEventCreate(&start));
    HIP(hipEventCreate(&handed));
    for (auto &stream : streams)
        HIP(hipStreamCreate(&stream));
    HIP(hipEventRecord(start, streams[0]));
    for (int turn = 0; turn < 20; turn++) {
        add<<<391, 256, 0, streams[turn % 2]>>>(values.data, values.count, 1);
        HIP(hipEventRecord(handed, streams[turn % 2]));
        HIP(hipStreamWaitEvent(streams[1 - turn % 2], handed, 0));
    }
    float milliseconds;
    HIP(hipEventSynchronize(handed));
    HIP(hipEventElapsedTime(&milliseconds, start, handed));
    EXPECT(milliseconds > 0 && values.read() == counting(100000, 20));
}

CASE(graphs)
{
    Buffer<int> values(counting(500)), copy(500);
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t launchable;
    HIP(hipStreamCreate(&stream));
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    add<<<2, 256, 0, stream>>>(values.data, 500, 2);
    HIP(hipMemcpyAsync(copy.data, values.data, 500 * sizeof(int), hipMemcpyDeviceToDevice, stream));
    add<<<2, 256, 0, stream>>>(copy.data, 500, 1);
    HIP(hipStreamEndCapture(stream, &graph));
    HIP(hipGraphInstantiate(&launchable, graph, nullptr, nullptr, 0));
    for (int i = 0; i < 5; i++)
        HIP(hipGraphLaunch(launchable, stream));
    HIP(hipStreamSynchronize(stream));
    EXPECT(copy.read() == counting(500, 11));
}

__managed__ int managed_count = 3;

CASE(managed_memory)
{
    int *values;
    HIP(hipMallocManaged(&values, 5000 * sizeof(int)));
    std::iota(values, values + 5000, 0);
    add<<<20, 256>>>(values, 5000, 4);
    add<<<1, 1>>>(&managed_count, 1, 4);
    HIP(hipDeviceSynchronize());
    EXPECT(std::vector<int>(values, values + 5000) == counting(5000, 4) && managed_count == 7);
    HIP(hipFree(values));
}

CASE(registered_and_pooled_memory)
{
    auto values = counting(3000);
    int *mapped, *pooled;
    HIP(hipHostRegister(values.data(), 3000 * sizeof(int), hipHostRegisterMapped));
    HIP(hipHostGetDevicePointer((void **)&mapped, values.data(), 0));
    HIP(hipMallocAsync(&pooled, 3000 * sizeof(int), 0));
    add<<<12, 256>>>(mapped, 3000, 1);
    HIP(hipMemcpyAsync(pooled, mapped, 3000 * sizeof(int), hipMemcpyDefault));
    add<<<12, 256>>>(pooled, 3000, 1);
    HIP(hipMemcpyAsync(mapped, pooled, 3000 * sizeof(int), hipMemcpyDefault));
    HIP(hipFreeAsync(pooled, 0));
    HIP(hipDeviceSynchronize());
    EXPECT(values == counting(3000, 2));
}

__global__ void rotate(int *values, int rounds)
{
    auto grid = cooperative_groups::this_grid();
    for (int round = 0; round < rounds; round++) {
        int next = values[(item() + 77) % grid.size()];
        grid.sync();
        values[item()] = next;
        grid.sync();
    }
}

CASE(cooperative_launch)
{
    int each, units;
    HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&each, rotate, 64, 0));
    HIP(hipDeviceGetAttribute(&units, hipDeviceAttributeMultiprocessorCount, 0));
    auto expected = counting(each * units * 64);
    Buffer<int> values(expected);
    // An unoptimised kernel's first launch makes HIP set up its heap, which spoils the grid's barrier.
    for (int rounds : {0, 10}) {
        void *arguments[] = {&values.data, &rounds};
        HIP(hipLaunchCooperativeKernel(rotate, each * units, 64, arguments, 0, 0));
    }
    std::rotate(expected.begin(), expected.begin() + 770 % expected.size(), expected.end());
    EXPECT(each > 1 && values.read() == expected);
}

// Every workgroup waits for each of this player's turns, which the first then takes.
__global__ void take_turns(volatile int *turn, int first)
{
    for (int mine = first; mine < 20; mine += 2) {
        while (*turn < mine)
            ;
        if (item() == 0)
            *turn = mine + 1;
        __threadfence_system();
    }
}

CASE(waiting_for_the_host)
{
    volatile int *turn;
    HIP(hipHostMalloc((void **)&turn, sizeof *turn, hipHostMallocCoherent));
    *turn = 0;
    take_turns<<<8, 32>>>(turn, 0);
    for (int mine = 1; mine < 20; mine += 2) {
        while (*turn < mine)
            std::this_thread::yield();
        *turn = mine + 1;
    }
    HIP(hipDeviceSynchronize());
}

CASE(waiting_for_another_queue)
{
    Buffer<int> turn(1);
    hipStream_t streams[2];
    for (int player = 0; player < 2; player++) {
        HIP(hipStreamCreateWithFlags(&streams[player], hipStreamNonBlocking));
        HIP(hipDeviceSynchronize());
    }
    for (int player = 0; player < 2; player++)
        take_turns<<<8, 32, 0, streams[player]>>>(turn.data, player);
    HIP(hipDeviceSynchronize());
    EXPECT(turn.read()[0] == 20);
}

__global__ void insist() { assert(item() != 70); }

CASE(fault_assert)
{
    insist<<<2, 64>>>();
    HIP(hipDeviceSynchronize());
}

CASE(fault_past_the_end)
{
    Buffer<int> before(1024), values(1024), after(1024);
    add<<<5, 256>>>(values.data, 1025, 1);
    HIP(hipDeviceSynchronize());
}

CASE(fault_host_pointer)
{
    add<<<1, 1>>>(counting(1).data(), 1, 1);
    HIP(hipDeviceSynchronize());
}

CASE(fault_group_memory)
{
    Buffer<int> values(64), results(3);
    Buffer<float> halves(1);
    reduce<<<1, 64, sizeof(int)>>>(values.data, results.data, halves.data);
    HIP(hipDeviceSynchronize());
}

CASE(fault_stack_overflow)
{
    Buffer<int> results(1000);
    call<<<1, 1000>>>(results.data);
    HIP(hipDeviceSynchronize());
}

__global__ void spin(volatile int *flag)
{
    printf("spinning\n");
    while (!*flag)
        ;
}

// It never ends, so it is not listed.
static void endless()
{
    Buffer<int> flag(1);
    setbuf(stdout, nullptr);
    spin<<<1, 1>>>(flag.data);
    HIP(hipDeviceSynchronize());
}

int main(int count, char **arguments)
{
    if (count > 1 && arguments[1] == std::string("endless"))
        endless();
    else if (count > 1)
        cases.at(arguments[1])();
    else
        for (auto &entry : cases)
            puts(entry.first.c_str());
}
