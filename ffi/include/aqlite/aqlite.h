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

typedef struct aqlite_services_s {
    uint64_t handle;
} aqlite_services_t;

/** What a launch has besides its packet. All zeros are valid. */
typedef struct aqlite_launch_s {
    /** The printf and hostcall buffers, or 0 for none. */
    aqlite_services_t services;
    /** The queue that the packet goes to, for kernels that ask for it. */
    const hsa_queue_t *queue;
    /** What OpenCL adds to each global id. */
    uint64_t global_offset[3];
    /** The heap of the device library's `malloc`. */
    void *heap;
    /** The state of a cooperative launch. */
    void *multigrid_sync;
    /** OpenCL's default device queue. */
    void *default_queue;
    /** The parent's record for device-side enqueue. */
    void *completion_action;
    /** Bytes of group memory beyond the kernel's fixed amount. */
    uint32_t dynamic_group_size;
} aqlite_launch_t;

/** How the runtime is sized and run. A field that is 0 takes its default. */
typedef struct aqlite_config_s {
    /** `sizeof(aqlite_config_t)`, so that later versions can add fields. */
    size_t size;
    /** Starts no thread: work runs in `aqlite_poll` and inside waits. */
    bool poll_mode;
    /** The CPU agent's threads. Default: one for each core. */
    uint32_t workers;
    /** Default: 1 Mi. */
    uint32_t max_signals;
    /** An intercept queue counts twice. Default: 1,024. */
    uint32_t max_queues;
    /** Handlers, error callbacks and awaited dependencies of copies. Default: 64 Ki. */
    uint32_t max_handlers;
    /** On one queue. Default: 16. */
    uint32_t max_interceptors;
    /** The most packets that interceptors may make of one. Default: 64 Ki. */
    uint32_t max_overflow_packets;
    /** Default: 64 Ki. */
    uint32_t max_kernels;
    /** Allocations, locks, deallocation callbacks and soft queues. Default: 1 Mi. */
    uint32_t max_allocations;
    /** Asynchronous copies in flight on the host. Default: 64 Ki. */
    uint32_t max_copies;
    /** Default: 64 Ki. */
    uint32_t max_signal_groups;
    /** Group memory for one workgroup of the CPU agent. Default: 64 KiB. */
    uint32_t group_bytes;
    /**
     * Where all tables, rings and allocations go, until the last `hsa_shut_down`. Default:
     * anonymous mappings.
     */
    void *storage;
    /** The bytes at `storage`. */
    size_t storage_size;
} aqlite_config_t;

/** Names an interceptor within its queue. */
typedef struct aqlite_interceptor_s {
    uint64_t handle;
} aqlite_interceptor_t;

/** One call of a native kernel. */
typedef struct aqlite_workgroup_s {
    /** The workgroup's id along each axis. */
    uint32_t id[3];
    /** The grid position of its first work-item. */
    uint32_t start[3];
    /** Its work-items along each axis: fewer than a full workgroup's at the grid's far edges. */
    uint32_t size[3];
    /** The grid's workgroups along each axis. */
    uint32_t groups[3];
    /** The packet's kernarg address. */
    void *arguments;
    /** This workgroup's own memory, page-aligned and not cleared. */
    void *group_memory;
    /** The dispatch. */
    const hsa_kernel_dispatch_packet_t *packet;
    /** Its id in the agent's queue. */
    uint64_t packet_id;
    /** The bytes of group memory. */
    uint32_t group_bytes;
    /** Set it to 1 to fault the queue with `HSA_STATUS_ERROR_EXCEPTION`. */
    uint32_t trap;
} aqlite_workgroup_t;

/** A kernel of the CPU agent. It is called once for each workgroup, on any of the agent's threads. */
typedef void (*aqlite_kernel_t)(aqlite_workgroup_t *workgroup, void *data);

/**
 * Runs one whole dispatch of a simulated agent. Anything but success faults the queue, with that
 * status if a queue can have it and otherwise with `HSA_STATUS_ERROR_EXCEPTION`.
 */
typedef hsa_status_t (*aqlite_execute_t)(const hsa_kernel_dispatch_packet_t *packet, void *data);

/** Names a handler that can be removed. */
typedef struct aqlite_handler_s {
    uint64_t handle;
} aqlite_handler_t;

/** How many tools can be attached at once. */
#define AQLITE_MAX_TOOLS 16

/**
 * A tool's `OnLoad`. It gets the API table, that table's major version, and the names of the
 * libraries that failed to load before it. It returns false to decline.
 */
typedef bool (*aqlite_tool_load_t)(struct HsaApiTable *table, uint64_t runtime_version, uint64_t failed_tool_count, const char *const *failed_tool_names);

/** A tool's `OnUnload`. The runtime still works during the call. */
typedef void (*aqlite_tool_unload_t)(void);

/* ---- Why a code object does not load ---- */

/**
 * Writes why `agent` cannot load a code object, or an empty string if it can, into `capacity`
 * bytes of `reason`. 256 bytes hold any reason. External variables are not looked up.
 */
hsa_status_t aqlite_code_object_diagnose(
    const void *code_object,
    size_t size,
    hsa_agent_t agent,
    char *reason,
    size_t capacity);

/* ---- Hidden kernel arguments, printf and hostcalls ---- */

/**
 * Completes a packet whose grid and `kernarg_address` are set: it writes the kernel object and
 * both segment sizes, and the hidden arguments behind the explicit ones. A grid that the kernel
 * was not compiled for is refused. `launch` may be null.
 */
hsa_status_t aqlite_kernel_prepare(
    hsa_executable_symbol_t symbol,
    const aqlite_launch_t *launch,
    hsa_kernel_dispatch_packet_t *packet);

/**
 * Sets up a printf buffer of `printf_size` bytes for an agent's kernels and, if asked, serves
 * their hostcalls: printf, device memory and calls of host functions. Text goes to `stdout` and
 * `stderr`.
 */
hsa_status_t aqlite_services_create(
    hsa_agent_t agent,
    size_t printf_size,
    bool hostcalls,
    aqlite_services_t *services);

/**
 * Prints and empties the printf buffer. Call it when the dispatches that used it have completed;
 * they must be of the same code object as `symbol`. It also reports a hostcall that has failed.
 */
hsa_status_t aqlite_services_flush(aqlite_services_t services, hsa_executable_symbol_t symbol);

/** Frees both buffers, which no dispatch may still use. */
hsa_status_t aqlite_services_destroy(aqlite_services_t services);

/* ---- Limits, storage and poll mode ---- */

/** As `hsa_init`, with a configuration. A runtime that is running already is an invalid state. */
hsa_status_t aqlite_init(const aqlite_config_t *config);

/**
 * In poll mode, does a bounded amount of pending work without sleeping. `did_work`, which may be
 * null, learns whether there was any.
 */
hsa_status_t aqlite_poll(bool *did_work);

/* ---- Intercept queues ---- */

/** As `hsa_amd_queue_intercept_register`, and names the interceptor in `id`, which may be null. */
hsa_status_t aqlite_interceptor_add(
    hsa_queue_t *queue,
    void (*callback)(const void *packets, uint64_t count, uint64_t user_packet_index, void *data, void (*writer)(const void *packets, uint64_t count)),
    void *data,
    aqlite_interceptor_t *id);

/** Takes an interceptor out, first waiting for a call that is under way on another thread. */
hsa_status_t aqlite_interceptor_remove(hsa_queue_t *queue, aqlite_interceptor_t id);

/* ---- Native kernels and simulated agents ---- */

/** Gives the agent that runs native kernels. */
hsa_status_t aqlite_cpu_agent(hsa_agent_t *agent);

/**
 * Makes a function known to the CPU agent, and gives the kernel object for its dispatches. Tools
 * show `name`, which may be null.
 */
hsa_status_t aqlite_kernel_register(
    const char *name,
    aqlite_kernel_t kernel,
    void *data,
    uint64_t *kernel_object);

/** Withdraws a kernel, first waiting for its running dispatches. A later one faults its queue. */
hsa_status_t aqlite_kernel_unregister(uint64_t kernel_object);

/**
 * Adds an agent whose dispatches `execute` runs; the runtime does its queues, barriers, signals
 * and memory. Calls come on the CPU agent's threads, and overlap between queues or where a packet
 * lacks the barrier bit. The two names have at most 63 bytes each.
 */
hsa_status_t aqlite_agent_create(
    const char *name,
    hsa_device_type_t device_type,
    const char *isa,
    aqlite_execute_t execute,
    void *data,
    hsa_agent_t *agent);

/**
 * For a simulator: tells the system event handlers of a memory fault, before it returns.
 * `reasons` holds `hsa_amd_memory_fault_reason_t` bits.
 */
hsa_status_t aqlite_agent_report_memory_fault(
    hsa_agent_t agent,
    uint64_t address,
    uint32_t reasons);

/* ---- Queues ---- */

/** Returns the status of a queue's fault, or success while it has none. */
hsa_status_t aqlite_queue_status(const hsa_queue_t *queue);

/* ---- Signals and their handlers ---- */

/** As `hsa_amd_signal_async_handler`, and names the handler in `id`. */
hsa_status_t aqlite_handler_add(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t value,
    hsa_amd_signal_handler handler,
    void *arg,
    aqlite_handler_t *id);

/**
 * Removes a handler, first waiting for a call that is under way on another thread. One that has
 * gone already is an invalid argument.
 */
hsa_status_t aqlite_handler_remove(aqlite_handler_t id);

/* ---- Tools ---- */

/**
 * Attaches a tool as `HSA_TOOLS_LIB` would, which is the only way for a static program. It calls
 * `on_load` now, and `on_unload`, which may be null, at the last `hsa_shut_down`. A tool that
 * declines gives `HSA_STATUS_ERROR`.
 */
hsa_status_t aqlite_tool_attach(aqlite_tool_load_t on_load, aqlite_tool_unload_t on_unload);

/* ---- Waiting for signals ---- */

/**
 * Waits until the condition holds, and gives the value in `seen`, which may be null. After
 * `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. If the packet that was to
 * complete the signal never will, it ends with the status of that queue's fault.
 */
hsa_status_t aqlite_signal_wait(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t compare_value,
    uint64_t timeout,
    hsa_signal_value_t *seen);

#ifdef __cplusplus
}
#endif

#endif
