/* Four kernels, for gfx1100 and for the host. A workgroup is 16 by 16, or 256 in a row. On the host
 * one call is a workgroup, and each stretch between barriers is a loop over its work-items. */
typedef unsigned u32;

typedef struct {
    float *restrict out;
    const float *restrict a, *restrict b;
    unsigned long size;
} Arguments;

#ifdef __AMDGPU__
#define KERNEL(name) \
    __attribute__((amdgpu_kernel, visibility("default"))) \
    void name(float *restrict out, const float *restrict a, const float *restrict b, u32 size)
#define GROUP(axis) __builtin_amdgcn_workgroup_id_##axis()
#define ITEMS(width, height, ...) \
    { u32 x = __builtin_amdgcn_workitem_id_x(), y = __builtin_amdgcn_workitem_id_y(); __VA_ARGS__ }
#define BARRIER __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define PRIVATE(y, x)
#else
/* The start of `aqlite_workgroup_t`. */
typedef struct {
    u32 x, y, z, bounds[9];
    const Arguments *arguments;
} Workgroup;

#define KERNEL(name) \
    static void name##_body(const Workgroup *, float *restrict, const float *restrict, const float *restrict, u32); \
    void name(const Workgroup *group) \
    { \
        name##_body(group, group->arguments->out, group->arguments->a, group->arguments->b, group->arguments->size); \
    } \
    static void name##_body(const Workgroup *group, float *restrict out, const float *restrict a, \
                            const float *restrict b, u32 size)
#define GROUP(axis) ((unsigned long)group->axis)
#define ITEMS(width, height, ...) \
    for (unsigned long y = 0; y < height; y++) for (unsigned long x = 0; x < width; x++) { __VA_ARGS__ }
#define BARRIER
#define SHARED
#define PRIVATE(y, x) [y][x]
#endif

KERNEL(saxpy)
{
    ITEMS(256, 1, {
        __auto_type i = GROUP(x) * 256 + x;
        if (i < size)
            out[i] = 2 * a[i] + b[i];
    })
}

KERNEL(matrix_multiply)
{
    SHARED float a_tile[16][16], b_tile[16][16];
    float sum PRIVATE(16, 16) = {0};
    for (u32 first = 0; first < size; first += 16) {
        ITEMS(16, 16, {
            a_tile[y][x] = a[(GROUP(y) * 16 + y) * size + first + x];
            b_tile[y][x] = b[(first + y) * size + GROUP(x) * 16 + x];
        })
        BARRIER;
        ITEMS(16, 16, for (int k = 0; k < 16; k++) sum PRIVATE(y, x) += a_tile[y][k] * b_tile[k][x];)
        BARRIER;
    }
    ITEMS(16, 16, out[(GROUP(y) * 16 + y) * size + GROUP(x) * 16 + x] = sum PRIVATE(y, x);)
}

KERNEL(reduction)
{
    SHARED float sums[256];
    ITEMS(256, 1, sums[x] = a[GROUP(x) * 256 + x];)
    for (u32 half = 128; half; half /= 2) {
        BARRIER;
        ITEMS(half, 1, if (x < half) sums[x] += sums[x + half];)
    }
    ITEMS(1, 1, if (x == 0) out[GROUP(x)] = sums[0];)
}

KERNEL(mandelbrot)
{
    ITEMS(16, 16, {
        float c_real = (u32)(GROUP(x) * 16 + x) * 3.f / size - 2, real = 0;
        float c_imaginary = (u32)(GROUP(y) * 16 + y) * 2.f / size - 1, imaginary = 0;
        u32 steps = 0;
        for (; steps < size && real * real + imaginary * imaginary < 4; steps++) {
            float next = real * real - imaginary * imaginary + c_real;
            imaginary = 2 * real * imaginary + c_imaginary;
            real = next;
        }
        out[(GROUP(y) * 16 + y) * size + GROUP(x) * 16 + x] = steps;
    })
}
