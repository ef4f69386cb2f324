/* What the random programs are built on. It compiles for gfx1100 and for the host. */
enum { GROUP = 80, GROUPS = 2, INPUTS = 256, TOTALS = 28 };

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long u64;
typedef long i64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
typedef u16 u16x2 __attribute__((ext_vector_type(2)));
typedef i16 i16x2 __attribute__((ext_vector_type(2)));
typedef f16 f16x2 __attribute__((ext_vector_type(2)));

#define E(name) __builtin_elementwise_##name
#ifdef __AMDGPU__
#define fused E(fma)
#else /* Here clang would fuse halves as floats, and so round twice. */
#define fused(a, b, c) _Generic(a, f16: (f16)((f64)(a) * (f64)(b) + (f64)(c)), default: E(fma)(a, b, c))
#endif
/* Unsigned and at least as wide as int, so that it wraps. */
#define W(value) ((__typeof__(_Generic(value, u64: 0ul, i64: 0ul, default: 0u)))(value))
#define amount(T, value) ((value) & (8 * sizeof(T) - 1))
#define TRUNCATE(T, value) ({ f64 it = value; it > ((T)-1 < 0 ? -1 : 0) * (f64)(1ul << (8 * sizeof(T) - 1)) && it < (1ul << (8 * sizeof(T) - 1)) ? (T)it : (T)7; })
#define BITS(From, To, value) ((union { From from; To to; }){value}).to

/* Leading zeros are counted in at least 32 bits, since clang 19 miscompiles narrower counts. */
#define INTEGER(T, U, Wide, bits) \
    static T divide_##T(T a, T b) { return b == 0 || b == (T)-1 ? a : a / b; } \
    static T modulo_##T(T a, T b) { return b == 0 || b == (T)-1 ? a : a % b; } \
    static T rotate_##T(T a, T b) { return __builtin_rotateleft##bits(a, b); } \
    static T choose_##T(T a, T b, T c) { return a & b | ~a & c; } \
    static T high_product_##T(T a, T b) { return (Wide)a * b >> bits; } \
    static T add_sat_##T(T a, T b) { typedef T V __attribute__((ext_vector_type(1))); return E(add_sat)((V)a, (V)b).x; } \
    static T sub_sat_##T(T a, T b) { typedef T V __attribute__((ext_vector_type(1))); return E(sub_sat)((V)a, (V)b).x; } \
    static T leading_##T(T a) { return __builtin_clzg(W((U)a), -1); } \
    static T trailing_##T(T a) { return __builtin_ctzg((U)a, bits); } \
    static T ones_##T(T a) { return __builtin_popcountg((U)a); } \
    static T reverse_##T(T a) { return __builtin_bitreverse##bits(a); } \
    static T swap_##T(T a) { return __builtin_bswap64(a) >> (64 - bits); } \
    static T magnitude_##T(T a) { return a < 0 ? -W(a) : a; } \
    static T from_##T(u64 word) { return word; } \
    static u64 bits_##T(T a) { return a; }
INTEGER(u8, u8, u32, 8) INTEGER(i8, u8, i32, 8) INTEGER(u16, u16, u32, 16) INTEGER(i16, u16, i32, 16)
INTEGER(u32, u32, u64, 32) INTEGER(i32, u32, i64, 32)
INTEGER(u64, u64, unsigned __int128, 64) INTEGER(i64, u64, __int128, 64)

/* C leaves a NaN's sign and payload open, so none is ever looked at. Half of the inputs are
 * ordinary numbers, and the rest any bits at all. */
#define FLOAT(T, U, suffix) \
    static T plain_##T(T a) { return a != a ? 3 : a; } \
    static T scale_##T(T a, int exponent) { return __builtin_ldexp##suffix(a, exponent); } \
    static T significand_##T(T a) { int exponent; T it = __builtin_frexp##suffix(a, &exponent); return __builtin_isfinite(a) ? it + (T)exponent : a; } \
    static T from_##T(u64 word) { return word & 16 ? (T)((i16)(word >> 5) / 64.f) : plain_##T(BITS(U, T, word >> (64 - 8 * sizeof(T)))); } \
    static u64 bits_##T(T a) { return BITS(T, U, plain_##T(a)); }
FLOAT(f16, u16, f) FLOAT(f32, u32, f) FLOAT(f64, u64, )

#define PAIR(T, Element, Arithmetic, multiply_add) \
    static T add_##T(T a, T b) { return (T)((Arithmetic)a + (Arithmetic)b); } \
    static T sub_##T(T a, T b) { return (T)((Arithmetic)a - (Arithmetic)b); } \
    static T mul_##T(T a, T b) { return (T)((Arithmetic)a * (Arithmetic)b); } \
    static T mad_##T(T a, T b, T c) { return multiply_add; } \
    static T min_##T(T a, T b) { return E(min)(a, b) + (T)0; } \
    static T max_##T(T a, T b) { return E(max)(a, b) + (T)0; } \
    static T from_##T(u64 word) { return (T){from_##Element(word), from_##Element(word << 16 | word >> 48)}; } \
    static u64 bits_##T(T a) { return bits_##Element(a.x) << 16 ^ bits_##Element(a.y); }
PAIR(u16x2, u16, u16x2, a * b + c)
PAIR(i16x2, i16, u16x2, (i16x2)((u16x2)a * (u16x2)b + (u16x2)c))
PAIR(f16x2, f16, f16x2, ((f16x2){fused(a.x, b.x, c.x), fused(a.y, b.y, c.y)}))

#define ADD(T, value) sum = (sum << 7 | sum >> 57) ^ bits_##T(value)
/* The first variable of each type starts the same for all work-items. */
#define DECLARE(T, n) \
    T T##_0 = from_##T(input[n]), T##_1 = from_##T(input[(first + n) % INPUTS]), \
      T##_2 = from_##T(input[(second + 3 * n) % INPUTS]), T##_array[8]; \
    for (int i = 0; i < 8; i++) T##_array[i] = i & 1 ? T##_1 : T##_2;
#define VARIABLES u64 sum = 0; \
    DECLARE(u8, 0) DECLARE(i8, 1) DECLARE(u16, 2) DECLARE(i16, 3) DECLARE(u32, 4) DECLARE(i32, 5) \
    DECLARE(u64, 6) DECLARE(i64, 7) DECLARE(f16, 8) DECLARE(f32, 9) DECLARE(f64, 10) \
    DECLARE(u16x2, 11) DECLARE(i16x2, 12) DECLARE(f16x2, 13)

#define FUNCTION(name, ...) \
    __attribute__((noinline)) static u64 name(const u64 *input, u64 first, u64 second) { VARIABLES __VA_ARGS__ return sum; }

/* Each operation and type has a total of its own, so the order of work-items does not matter. */
#define ATOMIC(name, T, address, value) __atomic_fetch_##name((T *)(address), value, __ATOMIC_RELAXED)

/* The work-items of a workgroup run one phase, exchange their sums, and run another. The output
 * has the totals, each workgroup's totals, and then two sums for each work-item. */
#define PHASE(name, ...) \
    static u64 name(const u64 *input, u64 *totals, u64 *shared_totals, u64 first, u64 second) { VARIABLES __VA_ARGS__ return sum; }
#define SUMS (output + TOTALS * (1 + GROUPS) + 2 * (group * GROUP + item))
#define BEFORE SUMS[0] = exchange[item] = before(input, output, shared_totals, group * GROUP + item, 7 * item)
#define AFTER SUMS[1] = after(input, output, shared_totals, exchange[(item * 13 + 1) % GROUP], item / 3)
#define START if (item < TOTALS) shared_totals[item] = input[item]
#define FINISH if (item < TOTALS) output[TOTALS * (1 + group) + item] = shared_totals[item]

#ifdef __AMDGPU__
#define EACH(step) step; __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); __builtin_amdgcn_s_barrier();
static __attribute__((address_space(3), loader_uninitialized)) u64 shared[TOTALS + GROUP];
#define ENTRY __attribute__((amdgpu_kernel, visibility("default"))) void kernel(const u64 *restrict input, u64 *restrict output) { \
    u32 group = __builtin_amdgcn_workgroup_id_x(), item = __builtin_amdgcn_workitem_id_x(); \
    u64 *shared_totals = (u64 *)shared, *exchange = shared_totals + TOTALS;
#else
#define EACH(step) for (u32 item = 0; item < GROUP; item++) { step; }
#define ENTRY void host(const u64 *input, u64 *output) { \
    u64 shared_totals[TOTALS], exchange[GROUP]; \
    for (u32 group = 0; group < GROUPS; group++)
#endif
#define KERNEL ENTRY { EACH(START) EACH(BEFORE) EACH(AFTER) EACH(FINISH) } }
