/* What the other headers know of the library and the compiler. MIT OR Apache-2.0. */
#ifndef AQLITE_LIBRARY_H
#define AQLITE_LIBRARY_H

/* The features of the library: the headers declare only the calls that it has. `make install`
 * writes the exact list here. Without it, give the list with -D, or else these are assumed. */
#if defined(AQLITE_HAS_HSA)
#define AQLITE_HAS_LOG 1
#elif defined(__linux__) && !defined(AQLITE_FREESTANDING_H)
#define AQLITE_HAS_CODE_OBJECT 1
#define AQLITE_HAS_CPU_AGENT 1
#define AQLITE_HAS_HSA 1
#define AQLITE_HAS_KFD 1
#define AQLITE_HAS_LINK 1
#define AQLITE_HAS_LINUX 1
#define AQLITE_HAS_LOG 1
#define AQLITE_HAS_PROBE 1
#define AQLITE_HAS_SAMPLING 1
#define AQLITE_HAS_STREAM 1
#define AQLITE_HAS_TOOLS 1
#else
#define AQLITE_HAS_LINK 1
#define AQLITE_HAS_LOG 1
#define AQLITE_HAS_SELF_CHECK 1
#endif

/* Compilers for Arm firmware make enumerations as small as they can. */
#if defined(__ARM_SIZEOF_MINIMAL_ENUM) && __ARM_SIZEOF_MINIMAL_ENUM == 1
#define AQLITE_32_BITS __attribute__((__mode__(__SI__)))
#else
#define AQLITE_32_BITS
#endif

/* For the checks of layouts at the end of each header. */
#include <stdint.h>
#if UINTPTR_MAX == UINT64_MAX
#define AQLITE_BY_ABI(bits64, bits32, x86) (bits64)
#elif defined(__i386__)
#define AQLITE_BY_ABI(bits64, bits32, x86) (x86)
#else
#define AQLITE_BY_ABI(bits64, bits32, x86) (bits32)
#endif
#ifdef __cplusplus
#define AQLITE_ASSERT(condition) static_assert(condition, #condition)
#else
#define AQLITE_ASSERT(condition) __extension__ _Static_assert(condition, #condition)
#endif

#endif
