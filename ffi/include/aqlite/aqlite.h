/* What aqlite adds to the HSA API. To use it with AMD's headers, include theirs first.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_AQLITE_H
#define AQLITE_AQLITE_H

#ifdef HSA_RUNTIME_INC_HSA_H_
#include <hsa/hsa_ext_amd.h>
#else
#include "hsa.h"
#endif

struct HsaApiTable;

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __cplusplus
}
#endif

#endif
