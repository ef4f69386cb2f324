/* The library for a machine with no OS. Storage is given for good; static storage is the usual.
 * With the feature `hsa` it has the calls of aqlite.h too: see library.h.
 * The opening of aqlite/hsa.h explains the last line of each call's comment.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_FREESTANDING_H
#define AQLITE_FREESTANDING_H

#include "hsa.h"
#include "logging.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The most interceptors on one queue. */
#define AQLITE_MAX_HOOKS 8

typedef struct aqlite_intercept_s {
    uint64_t opaque[128];
} aqlite_intercept_t;

/** An interceptor. It must stay as it is while attached. */
typedef struct aqlite_hook_s {
    /**
     * Gives `aqlite_hook_write`, in any number of calls before it returns, what should run in
     * place of `packets`. `index` is where the user submitted the packet being rewritten.
     */
    void (*intercept)(const void *packets, size_t count, uint64_t index, void *writer, void *data);
    /** For that function. */
    void *data;
    /** Must be 0. */
    size_t reserved[2];
} aqlite_hook_t;

/** The length of the array that the platform's `thread_words` gives. */
#define AQLITE_THREAD_WORDS 8

/** The most cores of a platform without `thread_words`. */
#define AQLITE_MAX_CORES 16

/** Room for one signal. */
typedef struct __attribute__((aligned(128))) aqlite_signal_storage_s {
    uint64_t opaque[16];
} aqlite_signal_storage_t;

/** What aqlite needs from the machine. Without `wait` and `wake`, waits spin. */
typedef struct aqlite_platform_s {
    /** `sizeof(aqlite_platform_t)`, so that later versions can add fields. */
    uint32_t size;
    /** The length of `signals`. A queue takes two, and an intercept queue one. */
    uint32_t signal_count;
    /** Room for every signal, in memory that all who complete them can reach. */
    aqlite_signal_storage_t *signals;
    /** Nanoseconds on a clock that never goes back. */
    uint64_t (*now)(void);
    /**
     * A nonzero number that no other thread or core has at this moment. An interrupt handler
     * that makes only the calls that may be made anywhere may get that of the code it interrupted.
     */
    size_t (*thread_id)(void);
    /**
     * Sleeps if `*word` is `expected`, until `wake` or until `now` reaches `deadline`. It may return
     * early, but must not miss a wake that follows a change to the word.
     */
    void (*wait)(const uint32_t *word, uint32_t expected, uint64_t deadline);
    /**
     * Wakes all that sleep on `word`. It is called only when somebody may be asleep, by whoever
     * ends that wait. That may be an interrupt handler, so it must not wait.
     */
    void (*wake)(const uint32_t *word);
    /**
     * Masks this core's interrupts, and returns their earlier state. Only a machine without 64-bit
     * atomics calls it. Null suits privileged code on Cortex-M, and machine mode on RISC-V.
     */
    size_t (*mask_interrupts)(void);
    /** Puts back the state that `mask_interrupts` returned. */
    void (*restore_interrupts)(size_t state);
    /**
     * For producers that see the signals at other addresses: turns a handle that a packet holds
     * into this side's, and returns any other value as it is. May be null.
     */
    uint64_t (*translate_signal)(uint64_t handle);
    /**
     * This and the rest serve a library with `hsa`, which uses neither `signals` nor
     * `translate_signal`. Its tables, rings and allocations all go here.
     */
    void *memory;
    /** The bytes at `memory`. */
    size_t memory_bytes;
    /** How many cores run kernels. Default: 1. */
    size_t cores;
    /** Writes to the console. Messages go here until `aqlite_log_set_callback`. May be null. */
    void (*print)(const char *text, size_t size);
    /**
     * Gives the calling thread's own `AQLITE_THREAD_WORDS` pointers, which start as null. It may be
     * null if there is no `spawn` and `thread_id` is never above `AQLITE_MAX_CORES`.
     */
    void **(*thread_words)(void);
    /**
     * Starts a thread that calls `entry(argument)`, and returns its handle, or null if it cannot.
     * Without it, work runs in waits, `aqlite_poll` and `aqlite_run_worker`.
     */
    void *(*spawn)(const char *name, size_t stack_bytes, void (*entry)(void *argument), void *argument);
    /**
     * Waits for a thread to end, and frees it. A thread that joins itself returns at once, and is
     * freed after it has ended.
     */
    void (*join)(void *thread);
} aqlite_platform_t;

/**
 * Runs a queue's dispatches, each to its end. Anything but success faults the queue, except that
 * `HSA_STATUS_ERROR_RESOURCE_BUSY` leaves the packet for a later step.
 */
typedef struct aqlite_executor_s {
    /** `sizeof(aqlite_executor_t)`, so that later versions can add fields. */
    uint32_t size;
    /** The most group memory that a dispatch may ask for. */
    uint32_t max_group_bytes;
    /** Runs a kernel dispatch, whose shape has been checked. May be null. */
    hsa_status_t (*kernel)(const hsa_kernel_dispatch_packet_t *packet, void *data);
    /** Runs an agent dispatch. May be null. */
    hsa_status_t (*call)(const hsa_agent_dispatch_packet_t *packet, void *data);
    /** For all of these functions. */
    void *data;
    /**
     * Makes others' writes visible before a packet's work, say by invalidating a cache. It follows
     * the processor's own fence, and is not called for scope none. May be null.
     */
    void (*acquire)(hsa_fence_scope_t scope, void *data);
    /**
     * Makes a packet's writes visible before its completion, say by cleaning a cache. It precedes
     * the processor's own fence, and is not called for scope none. May be null.
     */
    void (*release)(hsa_fence_scope_t scope, void *data);
} aqlite_executor_t;

/** Room for a packet processor, which `aqlite_processor_init` fills. */
typedef struct aqlite_processor_s {
    uint64_t opaque[24];
} aqlite_processor_t;

/** Room for a queue, without its ring. */
typedef struct __attribute__((aligned(64))) aqlite_queue_storage_s {
    uint64_t opaque[64];
} aqlite_queue_storage_t;

/**
 * A ring that exists already, such as a device's. With `doorbell_register` or `ring_doorbell`, its
 * consumer is the device. With neither, the consumer may be anything that a new queue's may.
 */
typedef struct aqlite_ring_s {
    /** `sizeof(aqlite_ring_t)`, so that later versions can add fields. */
    uint32_t size;
    /** How many packets the ring holds: a power of two. */
    uint32_t packet_count;
    /** The first slot, aligned to 64 bytes. */
    void *base;
    /** The id of the next packet to reserve, aligned to 8 bytes. */
    uint64_t *write_index;
    /** The id of the next packet to consume, aligned to 8 bytes. */
    uint64_t *read_index;
    /** Gets the id of the last packet published, behind a fence for devices. May be null. */
    uint64_t *doorbell_register;
    /** Gets that id too, for a doorbell of any other form. May be null. */
    void (*ring_doorbell)(uint64_t index, void *data);
    /**
     * Runs in `aqlite_queue_submit`, between writing the packets and publishing their first
     * header: the place to clean a cache, or to fence write-combined memory. May be null.
     */
    void (*flush)(void *data);
    /** For those two functions. */
    void *data;
} aqlite_ring_t;

/** Room for one run of the self-check. */
typedef struct __attribute__((aligned(128))) aqlite_self_check_s {
    uint64_t opaque[192];
} aqlite_self_check_t;

/* ---- The platform ---- */

/**
 * Gives the library its machine, and keeps a copy of `platform`. It is the first call, made once.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_platform_init(const aqlite_platform_t *platform);

#if !defined(AQLITE_HAS_HSA)

/* ---- Intercept queues ---- */

/**
 * Passes the packets of `proxy` through interceptors into `wrapped`, on the core that rings the
 * proxy's doorbell. The proxy has no consumer yet. `wrapped` holds at least 4 packets, has no
 * `flush` hook, and gets no other packets from now on. `overflow` has room for `overflow_size`
 * packets: the most that one packet may become. Call it before the wrapped queue's processor
 * first waits.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_intercept_init(
    aqlite_intercept_t *intercept,
    hsa_queue_t *proxy,
    hsa_queue_t *wrapped,
    void *overflow,
    size_t overflow_size);

/**
 * Forwards what is waiting. A processor on the wrapped queue does this itself. With any other
 * consumer, call it whenever that has made progress, and when a device has rung the doorbell.
 * Never waits. Call it anywhere.
 */
hsa_status_t aqlite_intercept_poll(aqlite_intercept_t *intercept);

/**
 * Puts an interceptor in front of the others, even while packets flow. `id` may be null.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_hook_attach(
    aqlite_intercept_t *intercept,
    const aqlite_hook_t *hook,
    uint64_t *id);

/**
 * Takes an interceptor out, first waiting for a call that is under way on another core.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_hook_detach(aqlite_intercept_t *intercept, uint64_t id);

/**
 * For an interceptor: passes packets on. It never waits. A write past the overflow's size is
 * refused whole, and faults the proxy.
 * Never waits. Call it only from the function that was given its first argument.
 */
hsa_status_t aqlite_hook_write(void *writer, const void *packets, size_t count);
#endif

#if defined(AQLITE_HAS_CPU_AGENT)

/* ---- The runtime, in a library built with the feature `hsa` ---- */

/**
 * On a platform without `spawn`: lends the calling core to the CPU agent as compute unit `unit`,
 * from 1 to one below `cores`, until the runtime shuts down. It is refused before `hsa_init`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_run_worker(uint32_t unit);
#endif

#if !defined(AQLITE_HAS_HSA)

/* ---- The packet processor ---- */

/**
 * Makes a processor the consumer of `queue`, which must have none yet.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_processor_init(
    aqlite_processor_t *processor,
    hsa_queue_t *queue,
    const aqlite_executor_t *executor);

/**
 * Takes at most one packet, and polls the intercept queue that feeds the queue, if any. With
 * nothing to do it sleeps for up to `timeout` nanoseconds. Call it in a loop, on one core at a
 * time. It returns `HSA_STATUS_ERROR_RESOURCE_BUSY` if it took no packet, and a fault's status
 * once; later packets are then discarded, and their waiters get that status.
 * May wait for work. Call it from threads and callbacks, and anywhere with a timeout of 0.
 */
hsa_status_t aqlite_processor_step(aqlite_processor_t *processor, uint64_t timeout);

/* ---- Queues ---- */

/**
 * Makes an empty queue. `ring` has room for `size` packets, a power of two, and is aligned to 256
 * bytes. Its consumer may be a processor, an intercept queue, your own code or a device.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_queue_init(
    aqlite_queue_storage_t *storage,
    void *ring,
    uint32_t size,
    hsa_queue_t **queue);

/**
 * Makes a queue of a live ring, and changes none of its slots or indices: producers and the
 * consumer start where the indices stand. It keeps a copy of `ring`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_queue_attach(
    aqlite_queue_storage_t *storage,
    const aqlite_ring_t *ring,
    hsa_queue_t **queue);

/**
 * Publishes all of `packets` behind one doorbell, or none. It waits up to `timeout` nanoseconds
 * for room, and then ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. With 0 it never waits.
 * May wait for work. Call it from threads and callbacks, and anywhere with a timeout of 0.
 */
hsa_status_t aqlite_queue_submit(
    hsa_queue_t *queue,
    const void *packets,
    size_t count,
    uint64_t timeout);

/**
 * Returns the status of the queue's fault, or success while it has none.
 * Never waits. Call it anywhere.
 */
hsa_status_t aqlite_queue_status(const hsa_queue_t *queue);

/**
 * Faults the queue, as an executor that returned `cause` would: say, from a device's error
 * interrupt. The first fault stays.
 * Never waits. Call it anywhere.
 */
hsa_status_t aqlite_queue_raise(hsa_queue_t *queue, hsa_status_t cause);
#endif

#if defined(AQLITE_HAS_SELF_CHECK)

/* ---- The porter's self-check, in a library built with the feature `self-check` ---- */

/**
 * Prepares one run, before either core starts its part. Put `check` in the memory that will hold
 * your rings and signals: the check's own ring, signals and payloads are all inside it.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_self_check_init(aqlite_self_check_t *check);

/**
 * Tests the platform's hooks and sends `packets` checked packets, while another core is in
 * `aqlite_self_check_follow`. Any one answer must come within `patience` nanoseconds. Returns
 * null, or what is wrong.
 * May wait for work. Call it from threads and callbacks.
 */
const char *aqlite_self_check_lead(aqlite_self_check_t *check, uint32_t packets, uint64_t patience);

/**
 * The other core's part. Returns null once the leader has finished, or what is wrong. When both
 * have returned, the storage is free.
 * May wait for work. Call it from threads and callbacks.
 */
const char *aqlite_self_check_follow(aqlite_self_check_t *check, uint64_t patience);
#endif

#if !defined(AQLITE_HAS_HSA)

/* ---- Signals ---- */

/**
 * Wakes whatever waits on a signal. Call it from the interrupt of a device that has written the
 * value, or on a queue's doorbell when a device has published packets.
 * Never waits. Call it anywhere.
 */
hsa_status_t aqlite_signal_notify(hsa_signal_t signal);

/**
 * Declares that a device writes the signal and raises no interrupt. Waiters then look again after
 * sleeps of 20 microseconds to 8 milliseconds.
 * Never waits. Call it anywhere.
 */
hsa_status_t aqlite_signal_mark_polled(hsa_signal_t signal);

/**
 * Waits until the condition holds, and gives the value in `seen`, which may be null. After
 * `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. If the packet that was to
 * complete the signal never will, it ends with the status of that queue's fault.
 * May wait for work. Call it from threads and callbacks, and anywhere with a timeout of 0.
 */
hsa_status_t aqlite_signal_wait(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t compare_value,
    uint64_t timeout,
    hsa_signal_value_t *seen);
#endif

#ifdef __cplusplus
}
#endif

/* ---- Layouts ---- */

AQLITE_ASSERT(sizeof(aqlite_intercept_t) == 1024);
AQLITE_ASSERT(sizeof(aqlite_hook_t) == AQLITE_BY_ABI(32, 16, 16));
AQLITE_ASSERT(sizeof(aqlite_platform_t) == AQLITE_BY_ABI(128, 68, 68));
AQLITE_ASSERT(sizeof(aqlite_signal_storage_t) == 128);
AQLITE_ASSERT(sizeof(aqlite_executor_t) == AQLITE_BY_ABI(48, 28, 28));
AQLITE_ASSERT(sizeof(aqlite_processor_t) == 192);
AQLITE_ASSERT(sizeof(aqlite_queue_storage_t) == 512);
AQLITE_ASSERT(sizeof(aqlite_ring_t) == AQLITE_BY_ABI(64, 36, 36));
AQLITE_ASSERT(sizeof(aqlite_self_check_t) == 1536);

#endif
