/* The controls of the driver model, for the process into which it is preloaded.
 * `gpu` is a position in DRIVER_MODEL_GPUS. README.md lists the names of calls and counters. */
#ifndef DRIVER_MODEL_H
#define DRIVER_MODEL_H

#include <stdbool.h>
#include <stdint.h>

/* The value of a counter. An unknown name aborts. */
uint64_t driver_model_count(const char *name);

/* Makes the `nth` call from now (1 is the next, 0 none) fail with `error`. A null `call` means
 * any but WAIT_EVENTS and SET_EVENT, whose number depends on timing. As in Linux, a DESTROY_QUEUE
 * that fails with ETIME or EIO frees the queue all the same. */
#define DRIVER_MODEL_ALWAYS UINT64_MAX /* As `nth`: every such call. */
void driver_model_fail(const char *call, uint64_t nth, int error);

/* While paused, the GPUs neither start nor finish anything. */
void driver_model_pause(bool paused);

/* Raises a page fault at `address`, which stops every queue of the GPU. */
void driver_model_memory_fault(uint32_t gpu, uint64_t address);

/* Raises a page fault on each GPU whose bit is set, lowest first, before any thread can wake. */
void driver_model_memory_faults(uint32_t gpus);

/* Resets the GPU after a hang, which stops every queue of the GPU. */
void driver_model_reset(uint32_t gpu);

/* Resets the GPU after an uncorrectable error, which fires the page fault events too. */
void driver_model_reset_after_ecc(uint32_t gpu);

/* Makes the next dispatch, on any queue, fail with an exception code: 1-6 or 16-23. */
void driver_model_queue_error(uint32_t code);

/* Takes `count` PC samples now. Returns false unless the GPU has a started sampling session. */
bool driver_model_sample(uint32_t gpu, uint32_t count);

/* Copy from and to memory as the GPU sees it. They return false where the GPU would fault. */
bool driver_model_read(uint32_t gpu, uint64_t address, void *to, uint64_t bytes);
bool driver_model_write(uint32_t gpu, uint64_t address, const void *from, uint64_t bytes);

/* Host code that stands in for every kernel, called with a copy of the 64-byte packet once that
 * has passed its checks. No queue advances meanwhile. Returns how many more nanoseconds the
 * dispatch lasts. */
typedef uint64_t driver_model_kernel(uint32_t gpu, const void *packet, void *context);
void driver_model_set_kernel(driver_model_kernel *kernel, void *context);

#endif
