/* The device's math library, division and rounding modes, beside the host's. Each row has a name, the
 * error that OpenCL allows in units of the last place, and the two ways to compute it from x, y, z. */
typedef unsigned long u64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define ROWS(ROW, T) \
    ONE(ROW, T, acos, 4) ONE(ROW, T, acosh, 4) ONE(ROW, T, asin, 4) ONE(ROW, T, asinh, 4) ONE(ROW, T, atan, 5) \
    ONE(ROW, T, atanh, 5) ONE(ROW, T, cbrt, 2) ONE(ROW, T, cos, 4) ONE(ROW, T, cosh, 4) ONE(ROW, T, erf, 16) \
    ONE(ROW, T, erfc, 16) ONE(ROW, T, exp, 3) ONE(ROW, T, exp2, 3) ONE(ROW, T, exp10, 3) ONE(ROW, T, expm1, 3) \
    ONE(ROW, T, log, 3) ONE(ROW, T, log2, 3) ONE(ROW, T, log10, 3) ONE(ROW, T, log1p, 2) ONE(ROW, T, logb, 0) \
    ONE(ROW, T, round, 0) ONE(ROW, T, sin, 4) ONE(ROW, T, sinh, 4) ONE(ROW, T, tan, 5) ONE(ROW, T, tanh, 5) \
    TWO(ROW, T, atan2, 6) TWO(ROW, T, fmod, 0) TWO(ROW, T, hypot, 4) TWO(ROW, T, pow, 16) TWO(ROW, T, remainder, 0) \
    ROW(T, rsqrt, 2, DEVICE(T, rsqrt, (T), (x)), 1 / sqrtl(x)) \
    ROW(T, sqrt, 0, __builtin_elementwise_sqrt(x), __builtin_elementwise_sqrt(x)) \
    ROW(T, divide, 0, x / y, (T)(x / y)) \
    DIRECTED(ROW, T, 5, FE_UPWARD) DIRECTED(ROW, T, 10, FE_DOWNWARD) DIRECTED(ROW, T, 15, FE_TOWARDZERO)
#define ONE(ROW, T, name, limit) ROW(T, name, limit, DEVICE(T, name, (T), (x)), name##l(x))
#define TWO(ROW, T, name, limit) ROW(T, name, limit, DEVICE(T, name, (T, T), (x, y)), name##l(x, y))
#define DIRECTED(ROW, T, mode, host_mode) \
    ROW(T, add_##host_mode, 0, IN_MODE(T, mode, "v_add_" #T " %0, %1, %2"), IN_MODE(T, host_mode, (Wide_##T)x + y)) \
    ROW(T, mul_##host_mode, 0, IN_MODE(T, mode, "v_mul_" #T " %0, %1, %2"), IN_MODE(T, host_mode, (Wide_##T)x * y)) \
    ROW(T, fma_##host_mode, 0, IN_MODE(T, mode, "v_fma_" #T " %0, %1, %2, %3"), IN_MODE(T, host_mode, FMA_##T(x, y, z)))
#define ALL(ROW) ROWS(ROW, f16) ROWS(ROW, f32) ROWS(ROW, f64)

/* A third of the arguments are any bits, a third are small, and a third are near 1. */
#define ARGUMENT(T, word) \
    ((word) % 3 == 0 ? ((union { u64 bits; T value; }){(word) >> 2 | (word) << 62}).value \
                     : (T)(float)((int)((word) >> 32) * ((word) % 3 == 1 ? 0x1p-26 : 0x1p-30)))
#define ARGUMENTS(T) T x = ARGUMENT(T, input[i]), y = ARGUMENT(T, input[i + 1]), z = ARGUMENT(T, input[i + 2])

#ifdef __AMDGPU__
#define DEVICE(T, name, types, arguments) ({ T __ocml_##name##_##T types; __ocml_##name##_##T arguments; })
#define IN_MODE(T, mode, instruction) \
    ({ T result; __asm__("s_round_mode " #mode "\n" instruction "\ns_round_mode 0" : "=v"(result) : "v"(x), "v"(y), "v"(z)); result; })
#define COMPUTE(T, name, limit, device, host) { ARGUMENTS(T); results[row++ * COUNT + i] = device; }

__attribute__((amdgpu_kernel, visibility("default"))) void kernel(const u64 *input, f64 *results)
{
    unsigned row = 0, i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
    ALL(COMPUTE)
}
#else
#define _GNU_SOURCE
#include <fenv.h>
#include <math.h>
#include <stdio.h>

typedef f64 Wide_f16, Wide_f64;
typedef f32 Wide_f32;
#define FMA_f16 fma
#define FMA_f32 fmaf
#define FMA_f64 fma
#define IN_MODE(T, mode, value) ({ fesetround(mode); volatile T result = value; fesetround(FE_TONEAREST); result; })

/* In units of the last place of a type with these bits of precision and this largest exponent. */
static double error(long double found, long double wanted, int precision, int largest)
{
    if (isnan(found) || isnan(wanted))
        return isnan(found) && isnan(wanted) ? 0 : INFINITY;
    if (!found && !wanted)
        return !signbit(found) == !signbit(wanted) ? 0 : INFINITY;
    long double top = ldexpl(1, largest + 1);
    found = fmaxl(fminl(found, top), -top);
    wanted = fmaxl(fminl(wanted, top), -top);
    return fabsl(found - wanted) / ldexpl(1, fmax(logbl(wanted), 1 - largest) - precision + 1);
}
#define FORMAT_f16 11, 15
#define FORMAT_f32 24, 127
#define FORMAT_f64 53, 1023

#define CHECK(T, name, limit, device, host) \
    for (int i = 0; i < COUNT; i++) { \
        ARGUMENTS(T); \
        long double found = results[row * COUNT + i], wanted = host; \
        if (error(found, wanted, FORMAT_##T) > limit) { \
            fprintf(stderr, #T " " #name "(%a, %a, %a) is %La, not %La\n", (f64)x, (f64)y, (f64)z, found, wanted); \
            counts[1]++; \
            break; \
        } \
    } \
    counts[0] = ++row;

/* The input is the arguments' bits and then the device's results. Counts all rows, and wrong ones. */
void host(const u64 *input, unsigned *counts)
{
    const f64 *results = (const f64 *)input + COUNT + 2;
    unsigned row = 0;
    ALL(CHECK)
}
#endif
