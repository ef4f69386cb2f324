/* What aqlite adds to the HSA API. To use it with AMD's headers, include theirs first.
 * The opening of aqlite/hsa.h explains the last line of each call's comment.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_AQLITE_H
#define AQLITE_AQLITE_H

#ifdef HSA_RUNTIME_INC_HSA_H_
#include <hsa/hsa_ext_amd.h>
#include "library.h"
#else
#include "hsa.h"
#endif
#include "logging.h"

struct HsaApiTable;

#ifdef __cplusplus
extern "C" {
#endif

typedef struct aqlite_services_s {
    uint64_t handle;
} aqlite_services_t;

/** What a launch has besides its packet. Fields that are not needed are zero. */
typedef struct aqlite_launch_s {
    /** `sizeof(aqlite_launch_t)`, so that later versions can add fields. */
    uint32_t size;
    /** Bytes of group memory beyond the kernel's fixed amount. */
    uint32_t dynamic_group_size;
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
} aqlite_launch_t;

/**
 * How the runtime is sized and run. A field that is 0 takes its default. The defaults below are
 * those of 64-bit Linux; a library for no OS has much smaller ones.
 */
typedef struct aqlite_config_s {
    /** `sizeof(aqlite_config_t)`, so that later versions can add fields. */
    uint32_t size;
    /** Starts no thread: work runs in `aqlite_poll` and inside waits. */
    bool poll_mode;
    /**
     * Keeps from using `membarrier`, with which a thread that goes to sleep interrupts the
     * process's running threads. In exchange, writing a signal takes a fence.
     */
    bool symmetric_fences;
    /** Must be 0. */
    uint16_t reserved;
    /** The real-time signal for PC samples. Another is taken if the program uses it. Default: 59. */
    int32_t sampling_signal;
    /** The CPU agent's threads. Default: one for each core. */
    uint32_t workers;
    /** Live signals. Default: 1 Mi. */
    uint32_t max_signals;
    /** An intercept queue counts twice. Default: 1,024. */
    uint32_t max_queues;
    /** The largest ring, in packets. Default: 1 Mi. */
    uint32_t max_queue_size;
    /** Handlers, error callbacks and awaited dependencies of copies. Default: 64 Ki. */
    uint32_t max_handlers;
    /** Interceptors on one queue. Default: 16. */
    uint32_t max_interceptors;
    /** The most packets that interceptors may make of one. Default: 64 Ki. */
    uint32_t max_overflow_packets;
    /** Registered native kernels. Default: 64 Ki. */
    uint32_t max_kernels;
    /** Allocations, locks, deallocation callbacks and soft queues. Default: 1 Mi. */
    uint32_t max_allocations;
    /** Asynchronous copies in flight on the host. Default: 64 Ki. */
    uint32_t max_copies;
    /** Live signal groups. Default: 64 Ki. */
    uint32_t max_signal_groups;
    /** Open streams. Default: 1,024, or none with `storage`. */
    uint32_t max_streams;
    /** Commands that one stream has pending, a power of two. Default: 1,024. */
    uint32_t max_stream_commands;
    /** Commands with events that one stream has in flight, a power of two. Default: 128. */
    uint32_t max_stream_signals;
    /** Completion callbacks that one stream has pending. Default: as many as commands. */
    uint32_t max_stream_callbacks;
    /** Buffers and pinned ranges on all GPUs together. Default: 1 Mi. */
    uint32_t max_gpu_buffers;
    /** Group memory for one workgroup of the CPU agent. Default: 64 KiB. */
    uint32_t group_bytes;
    /** The most scratch memory that one GPU queue may have. Default: the chip's 4 GiB for each die. */
    uint64_t gpu_scratch_bytes;
    /**
     * How long a waiter or an idle worker may stay awake before it sleeps. Default: 20,000. The
     * least is 1.
     */
    uint64_t spin_nanoseconds;
    /**
     * Makes the CPU agent run dispatches and workgroups in an order drawn from this seed, wherever
     * AQL allows it, to expose missing barriers. Default: no reordering.
     */
    uint64_t reorder_seed;
    /** The stack of each of the runtime's threads. Default: 8 MiB. */
    size_t stack_bytes;
    /**
     * Where all tables, rings and allocations go, until the last `hsa_shut_down` and every wait
     * have returned. Default: anonymous mappings.
     */
    void *storage;
    /** The bytes at `storage`. */
    size_t storage_size;
    /** The bytes of all rings together. Default: 1 GiB. */
    size_t max_ring_bytes;
    /** Threads that stand in for workers whose kernels wait. Default: 256, or 2 with `storage`. */
    size_t max_spare_workers;
} aqlite_config_t;

/** Names an interceptor within its queue. */
typedef struct aqlite_interceptor_s {
    uint64_t handle;
} aqlite_interceptor_t;

/** How many tools can be attached at once. */
#define AQLITE_MAX_TOOLS 16

/** A tool's `OnUnload`. The runtime still works during the call. */
typedef void (*aqlite_tool_unload_t)(void);

/** One call of a native kernel. Later versions may add fields, so pass on the pointer, not a copy. */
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

/**
 * A kernel of the CPU agent. It is called once for each workgroup, on any of the agent's threads.
 * It may submit packets and wait for them. A wait ends early if its own queue stops.
 */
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

typedef struct aqlite_stream_s {
    uint64_t handle;
} aqlite_stream_t;

/** Bits of a stream's flags. */
typedef enum AQLITE_32_BITS {
    /** The stream's thread encodes commands, rather than the caller. */
    AQLITE_STREAM_WORKER = 1,
    /** Every command gets timestamps. */
    AQLITE_STREAM_PROFILING = 2,
    /** Cooperative launches are allowed. */
    AQLITE_STREAM_COOPERATIVE = 4,
    /** Waits spin and yield, but never sleep. */
    AQLITE_STREAM_SPIN_ONLY = 8,
    /** Its queue's priority is low. */
    AQLITE_STREAM_LOW_PRIORITY = 16,
    /** Its queue's priority is high. */
    AQLITE_STREAM_HIGH_PRIORITY = 32,
    /** Declared accesses are taken never to conflict. For showing that a test can tell. */
    AQLITE_STREAM_NO_HAZARD_TRACKING = 64,
} aqlite_stream_flag_t;

/** Bits of a command's flags. */
typedef enum AQLITE_32_BITS {
    /** A full stream answers `HSA_STATUS_ERROR_RESOURCE_BUSY` instead of waiting for room. */
    AQLITE_ORDER_TRY = 1,
    /** Earlier commands and their callbacks end first. */
    AQLITE_ORDER_DRAIN = 2,
    /** The command follows all earlier ones, and has system-scope fences. */
    AQLITE_ORDER_SYSTEM_SCOPE = 4,
} aqlite_order_flag_t;

/** What a stream observer is told. Later versions may tell more: ignore what you do not know. */
typedef enum AQLITE_32_BITS {
    AQLITE_STREAM_CREATED = 0,
    AQLITE_STREAM_DESTROYED = 1,
    AQLITE_STREAM_COPY_HOST_TO_HOST = 2,
    AQLITE_STREAM_COPY_HOST_TO_DEVICE = 3,
    AQLITE_STREAM_COPY_DEVICE_TO_HOST = 4,
    AQLITE_STREAM_COPY_DEVICE_TO_DEVICE = 5,
    AQLITE_STREAM_COPY_PEER = 6,
} aqlite_stream_activity_t;

/** Names a command. It holds no resource, and outlives its stream. */
typedef struct aqlite_event_s {
    /** Means nothing to the caller. */
    uint64_t opaque[2];
} aqlite_event_t;

/** How a stream is made. A field that is 0 takes its default, and a null pointer takes all. */
typedef struct aqlite_stream_options_s {
    /** `sizeof(aqlite_stream_options_t)`, so that later versions can add fields. */
    uint32_t size;
    /** `aqlite_stream_flag_t` bits. */
    uint32_t flags;
    /** The kernarg ring, which also stages writes. Default: 1 MiB. */
    uint32_t kernarg_bytes;
    /** How much one kernel may print. Default: 256 KiB. */
    uint32_t print_bytes;
    /** The file descriptor that kernels print to. Default: standard output. */
    int32_t print_to;
    /** The 32-bit words at `cu_mask`. */
    uint32_t cu_mask_words;
    /** The compute units that it may use. Default: all. */
    const uint32_t *cu_mask;
} aqlite_stream_options_t;

/** What a command waits for, at most 64 things, and how it is enqueued. It may be null. */
typedef struct aqlite_order_s {
    /** `aqlite_order_flag_t` bits. */
    uint32_t flags;
    /** The length of `events`. */
    uint32_t event_count;
    /** The length of `user_events`. */
    uint32_t user_event_count;
    /** The length of `signals`. */
    uint32_t signal_count;
    /** Commands of any stream. If one fails, so does this command. */
    const aqlite_event_t *events;
    /** Signals for `aqlite_user_event_set`. The command is held on the host until they are 0. */
    const hsa_signal_t *user_events;
    /** External signals, which barrier packets await at 0. */
    const hsa_signal_t *signals;
    /** Must be 0. */
    uint64_t reserved[3];
} aqlite_order_t;

/** Told of a stream's activity, on the thread that causes it. `bytes` and `event` are a copy's. */
typedef void (*aqlite_stream_observer_t)(aqlite_stream_t stream, aqlite_stream_activity_t activity, uint64_t bytes, aqlite_event_t event, void *data);

/** One side of a pitched copy. */
typedef struct aqlite_pitched_s {
    /** The box's first byte. */
    void *address;
    /** Bytes from one row to the next; 0 for tight packing. */
    size_t row_pitch;
    /** Bytes from one slice to the next; 0 for tight packing. */
    size_t slice_pitch;
} aqlite_pitched_t;

/** What was counted for one stream. */
typedef struct aqlite_counters_s {
    /** Dispatches. On the CPU agent each copy and fill is one. */
    uint64_t dispatches;
    /** Their workgroups. */
    uint64_t workgroups;
    /** The CPU time of the threads that ran them; 0 on a GPU. */
    uint64_t cpu_nanoseconds;
    /** Set to 0. Later versions may count more here. */
    uint64_t reserved[5];
} aqlite_counters_t;

/** Anything but success fails the commands that wait for the function's event. */
typedef hsa_status_t (*aqlite_host_function_t)(void *data);

/** How far a command has got. */
typedef enum AQLITE_32_BITS {
    /** Accepted, and still on the host. */
    AQLITE_EVENT_QUEUED = 0,
    /** In the agent's queue. */
    AQLITE_EVENT_SUBMITTED = 1,
    AQLITE_EVENT_RUNNING = 2,
    AQLITE_EVENT_COMPLETE = 3,
    /** It failed, or did not run. `aqlite_event_wait` gives the cause. */
    AQLITE_EVENT_FAILED = 4,
    /** It has ended, and its record has been reused. `aqlite_event_wait` still gives how. */
    AQLITE_EVENT_RECYCLED = 5,
} aqlite_event_state_t;

/** Told how a command ended. */
typedef void (*aqlite_event_callback_t)(hsa_status_t status, void *data);

/** Bits of a launch's flags. */
typedef enum AQLITE_32_BITS {
    /**
     * All workgroups run at once, and may call `aqlite_kernel_sync_grid`. A grid that is too
     * large for that is refused with `HSA_STATUS_ERROR_OUT_OF_RESOURCES`.
     */
    AQLITE_KERNEL_COOPERATIVE = 1,
    /** A native kernel may call `aqlite_kernel_print`. */
    AQLITE_KERNEL_PRINTS = 2,
} aqlite_kernel_flag_t;

/** One argument of a kernel. Arguments are copied and packed in order, each at its alignment. */
typedef struct aqlite_parameter_s {
    /** Its bytes. */
    const void *value;
    /** How many. */
    size_t size;
    /** A power of two. */
    size_t alignment;
} aqlite_parameter_t;

/** Memory that a kernel reads or writes. */
typedef struct aqlite_access_s {
    /** The first byte's address. */
    uint64_t address;
    /** How many bytes. */
    uint64_t size;
    /** Whether it may change them. */
    bool writes;
} aqlite_access_t;

/** A kernel launch. Fields that are not needed are zero. */
typedef struct aqlite_kernel_launch_s {
    /** `sizeof(aqlite_kernel_launch_t)`, so that later versions can add fields. */
    uint32_t size;
    /** `aqlite_kernel_flag_t` bits. */
    uint32_t flags;
    /**
     * A registered native kernel, or a loaded one. On a GPU the stream adds its segment sizes,
     * hidden arguments and printf buffer.
     */
    uint64_t kernel_object;
    /** 1, 2 or 3. Sizes along the other axes are ignored. */
    uint16_t dimensions;
    /** Work-items in a workgroup. */
    uint16_t workgroup_size[3];
    /** Work-items in the grid. */
    uint32_t grid_size[3];
    /** Dynamic group memory for each workgroup. */
    uint32_t group_bytes;
    /** The length of `parameters`. */
    uint32_t parameter_count;
    /** The length of `accesses`. */
    uint32_t access_count;
    /** The arguments. */
    const aqlite_parameter_t *parameters;
    /** All the memory that it touches, so that it may overlap its neighbours. Null means any. */
    const aqlite_access_t *accesses;
    /**
     * Another stream of the same agent, on which the kernel may enqueue children with
     * `AQLITE_ORDER_TRY`. The launch completes once that stream has drained. It fails without
     * running if a parent under way there is itself waiting for this stream. A command there that
     * waits for this launch's event, while the launch waits for it, fails too.
     */
    aqlite_stream_t device_queue;
} aqlite_kernel_launch_t;

typedef struct aqlite_recording_s {
    uint64_t handle;
} aqlite_recording_t;

/** Where a recorded kernel's arguments are. */
typedef struct aqlite_node_s {
    /** Means nothing to the caller. */
    uint64_t opaque[3];
} aqlite_node_t;

/**
 * A tool's `OnLoad`. It gets the API table, that table's major version, and the names of the
 * libraries that failed to load before it. It returns false to decline.
 */
typedef bool (*aqlite_tool_load_t)(struct HsaApiTable *table, uint64_t runtime_version, uint64_t failed_tool_count, const char *const *failed_tool_names);

/**
 * One side's region, and what it needs from its machine. Only `now` is required: without the other
 * functions the memory is coherent, and waits spin.
 */
typedef struct aqlite_link_transport_s {
    /** `sizeof(aqlite_link_transport_t)`, so that later versions can add fields. */
    uint32_t size;
    /** The bytes at `region`. */
    uint32_t region_bytes;
    /** The shared memory, aligned to 128 bytes. */
    void *region;
    /** Nanoseconds on a clock that never goes back. */
    uint64_t (*now)(void);
    /** Interrupts the peer, which has said that it may be asleep. */
    void (*notify)(void *data);
    /**
     * Sleeps until `deadline` or the peer's notification. It may return early, and must return at
     * once for a notification that came since the last call. False says that the peer has gone.
     */
    bool (*wait)(uint64_t deadline, void *data);
    /** Writes the cache lines that hold these bytes back to memory, and waits until that is done. */
    void (*clean)(const void *start, size_t size);
    /** Drops the cache lines that hold these bytes. */
    void (*invalidate)(const void *start, size_t size);
    /** For `notify` and `wait`. */
    void *data;
} aqlite_link_transport_t;

/** A kernel that a server offers. */
typedef struct aqlite_link_kernel_s {
    /** At most 60 bytes. */
    const char *name;
    /** At most 256. A dispatch that brings fewer is an invalid packet. */
    size_t argument_bytes;
    /**
     * Runs a whole dispatch, whose shape has been checked. `arguments` is a private copy. The
     * addresses in it are the client's: pass them, with `window`, to `aqlite_link_read` and
     * `aqlite_link_write`. Anything but success fails the dispatch.
     */
    hsa_status_t (*run)(const hsa_kernel_dispatch_packet_t *packet, const void *arguments, const void *window, void *data);
} aqlite_link_kernel_t;

/** What a server offers. A number that is 0 takes its default. */
typedef struct aqlite_link_offer_s {
    /** `sizeof(aqlite_link_offer_t)`, so that later versions can add fields. */
    uint32_t size;
    /** Requests that may be pending, a power of two. Default: 64. */
    uint32_t slots;
    /** Default: 1,024. */
    uint32_t max_workgroup_size;
    /** The most group memory that a dispatch may ask for. The kernels supply it. */
    uint32_t max_group_bytes;
    /**
     * The milliseconds without `aqlite_link_server_beat` after which a client takes the server for
     * dead. Default: never.
     */
    uint32_t heartbeat_timeout_ms;
    /** The length of `kernels`. */
    uint32_t kernel_count;
    /** They must stay as they are while the server is used. */
    const aqlite_link_kernel_t *kernels;
    /** The agent's name, at most 60 bytes. */
    const char *name;
    /** Runs an agent dispatch, and may set its result. May be null. */
    hsa_status_t (*call)(const hsa_agent_dispatch_packet_t *packet, uint64_t *result, const void *window, void *data);
    /** For `call` and the kernels. */
    void *data;
} aqlite_link_offer_t;

typedef struct aqlite_link_server_s {
    uint64_t opaque[64];
} aqlite_link_server_t;

typedef struct aqlite_link_listener_s {
    uint64_t opaque[32];
} aqlite_link_listener_t;

#if defined(AQLITE_HAS_HSA)

/* ---- Why a call failed ---- */

/**
 * Says why the calling thread's last failed call failed, as in "hsa_queue_create: queue: the pointer
 * is null", or gives an empty string if none has. Calls that succeed do not change the answer. The
 * text lasts until the process has asked for 256 different ones, or 4 with no OS.
 * Waits only for locks. Call it from threads and callbacks.
 */
const char *aqlite_last_error(void);
#endif

#if defined(AQLITE_HAS_CODE_OBJECT)

/* ---- Why a code object does not load ---- */

/**
 * Writes why `agent` cannot load a code object, or an empty string if it can, into `capacity`
 * bytes of `reason`. 256 bytes hold any reason. External variables are not looked up.
 * Waits only for locks. Call it from threads and callbacks.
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
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_kernel_prepare(
    hsa_executable_symbol_t symbol,
    const aqlite_launch_t *launch,
    hsa_kernel_dispatch_packet_t *packet);

/**
 * Sets up a printf buffer of `printf_size` bytes for an agent's kernels and, if asked, serves
 * their hostcalls: printf, device memory and calls of host functions. Text goes to `stdout` and
 * `stderr`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_services_create(
    hsa_agent_t agent,
    size_t printf_size,
    bool hostcalls,
    aqlite_services_t *services);

/**
 * Prints and empties the printf buffer. Call it when the dispatches that used it have completed;
 * they must be of the same code object as `symbol`. It also reports a hostcall that has failed.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_services_flush(aqlite_services_t services, hsa_executable_symbol_t symbol);

/**
 * Frees both buffers, which no dispatch may still use.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_services_destroy(aqlite_services_t services);
#endif

#if defined(AQLITE_HAS_HSA)

/* ---- Limits, storage and poll mode ---- */

/**
 * Gives a `storage_size` that is enough, at any alignment, to start in this configuration, whose own
 * storage is not looked at. Rings, streams and allocations need more. It needs no `hsa_init`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_storage_bytes(const aqlite_config_t *config, size_t *bytes);

/**
 * In poll mode, does a bounded amount of pending work without sleeping. `did_work`, which may be
 * null, learns whether there was any.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_poll(bool *did_work);
#endif

#if defined(AQLITE_HAS_EMULATOR)

/* ---- The emulator ---- */

/**
 * Adds a GPU, such as "gfx1100", whose kernels the emulator runs on the CPU agent's threads. `agent`
 * may be null. `hsa_init` does the same for the target in `AQLITE_EMULATE`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_emulator_add(const char *target, hsa_agent_t *agent);
#endif

#if defined(AQLITE_HAS_HSA)

/* ---- Intercept queues ---- */

/**
 * As `hsa_amd_queue_intercept_register`, and names the interceptor in `id`, which may be null.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_interceptor_add(
    hsa_queue_t *queue,
    void (*callback)(const void *packets, uint64_t count, uint64_t user_packet_index, void *data, void (*writer)(const void *packets, uint64_t count)),
    void *data,
    aqlite_interceptor_t *id);

/**
 * Takes an interceptor out, first waiting for a call that is under way on another thread. A kernel
 * or a callback waits a second at most; the call then fails, and the interceptor stays.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_interceptor_remove(hsa_queue_t *queue, aqlite_interceptor_t id);
#endif

#if (defined(AQLITE_HAS_LINK) && defined(AQLITE_HAS_CPU_AGENT))

/* ---- A link's server as an agent ---- */

/**
 * Adds the server of a region as an agent, waiting up to `timeout` nanoseconds for it. The agent's
 * pools are the link's window; if that is not coherent, the program cleans and invalidates its own
 * allocations. It keeps a copy of `transport`, whose region must last until the last `hsa_shut_down`.
 * Once the server has gone, a dispatch faults its queue.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_attach(
    const aqlite_link_transport_t *transport,
    uint64_t timeout,
    hsa_agent_t *agent);

/**
 * Gives the kernel object for a kernel of a link's agent, and the bytes of arguments that its
 * dispatches must bring. `argument_bytes` may be null.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_kernel(
    hsa_agent_t agent,
    const char *name,
    uint64_t *kernel_object,
    uint32_t *argument_bytes);
#endif

#if defined(AQLITE_HAS_PROBE)

/* ---- The names that the `aqlite` command shows for queues and streams ---- */

/**
 * Gives a queue the name that `aqlite trace` and `aqlite dump` show, in place of any earlier one.
 * The name is copied. A trace keeps 4,096 bytes of it, and a dump 64.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_queue_set_name(const hsa_queue_t *queue, const char *name);
#endif

#if (defined(AQLITE_HAS_PROBE) && defined(AQLITE_HAS_STREAM))

/**
 * Names a stream and its queue, as `aqlite_queue_set_name` does.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_set_name(aqlite_stream_t stream, const char *name);
#endif

#if defined(AQLITE_HAS_CPU_AGENT)

/* ---- Native kernels and simulated agents ---- */

/**
 * Gives the agent that runs native kernels.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_cpu_agent(hsa_agent_t *agent);

/**
 * Makes a function known to the CPU agent, and gives the kernel object for its dispatches. Tools
 * show `name`, which may be null.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_kernel_register(
    const char *name,
    aqlite_kernel_t kernel,
    void *data,
    uint64_t *kernel_object);

/**
 * Withdraws a kernel, first waiting for its running dispatches. A later one faults its queue. From
 * inside that kernel, or one that another thread is withdrawing, it is refused and has no effect; so
 * it is from any kernel or callback, if the dispatches have not ended within a second.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_kernel_unregister(uint64_t kernel_object);

/**
 * Adds an agent whose dispatches `execute` runs; the runtime does its queues, barriers, signals
 * and memory. Calls come on the CPU agent's threads, and overlap between queues or where a packet
 * lacks the barrier bit. The two names have at most 63 bytes each.
 * Waits only for locks. Call it from threads and callbacks.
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
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_agent_report_memory_fault(
    hsa_agent_t agent,
    uint64_t address,
    uint32_t reasons);
#endif

/* ---- Queues ---- */

/**
 * Returns the status of a queue's fault, or success while it has none.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_queue_status(const hsa_queue_t *queue);

#if defined(AQLITE_HAS_HSA)

/* ---- Signals and their handlers ---- */

/**
 * As `hsa_amd_signal_async_handler`, and names the handler in `id`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_handler_add(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t value,
    hsa_amd_signal_handler handler,
    void *data,
    aqlite_handler_t *id);

/**
 * Removes a handler, first waiting for a call that is under way on another thread. One that has
 * gone already is an invalid argument. A kernel or a callback waits a second at most; the call then
 * fails, and the handler stays.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_handler_remove(aqlite_handler_t id);

/**
 * In poll mode, has `hook` told when `aqlite_poll` is next due: at `time` on the clock of
 * `HSA_SYSTEM_INFO_TIMESTAMP` in nanoseconds, where 0 is now and `UINT64_MAX` never. Each call
 * replaces the last. When a poll is due, poll until there is no work.
 *
 * The hook is called wherever signals are written, interrupts included, and must not call the
 * runtime. It can be set once, and excludes `aqlite_poll_descriptor`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_set_wake_hook(void (*hook)(uint64_t time, void *data), void *data);
#endif

#if defined(AQLITE_HAS_STREAM)

/* ---- Command streams: their life, and what all their commands share ---- */

/**
 * Creates a stream: commands in order, on a queue of its own. Any thread may use it.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_create(
    hsa_agent_t agent,
    const aqlite_stream_options_t *options,
    aqlite_stream_t *stream);

/**
 * Creates a stream over a queue of at least four packets, such as an intercept queue. Destroy the
 * stream before the queue.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_create_on_queue(
    const hsa_queue_t *queue,
    const aqlite_stream_options_t *options,
    aqlite_stream_t *stream);

/**
 * Waits for the commands that were enqueued before the call, and destroys the stream. It returns
 * early, and the commands run when they can: at once from the stream's own kernels and callbacks;
 * after half a second from any other; and once the stream has waited half a second for a user event,
 * a signal or a word of memory. To be sure that the commands have ended, finish the stream first.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_destroy(aqlite_stream_t stream);

/**
 * Waits until every command so far has been handed to the agent, or has run on the host. After
 * `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_flush(aqlite_stream_t stream, uint64_t timeout);

/**
 * Waits until every command so far has ended and its callbacks have returned. It gives the first
 * of their failures that no event, callback or finish has given; those with the same cause then
 * count as given, and the stream goes on. It gives a fault of the queue every time. After
 * `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`, so 0 makes it a query.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_finish(aqlite_stream_t stream, uint64_t timeout);

/**
 * Gives the newest command's event, or `HSA_STATUS_ERROR_INVALID_INDEX` if there is none.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_last(aqlite_stream_t stream, aqlite_event_t *event);

/**
 * Makes every stream created from now on profile, whatever its flags say.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_force_profiling(bool on);

/**
 * Sets the one stream observer, or with null removes it. The one before may still be in a call.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_observe(aqlite_stream_observer_t observer, void *data);

/* ---- Every command but launches and replays ---- */

/**
 * Does nothing, and completes when all before it has. Like every command, it takes an `order` and
 * gives an `event`, either of which may be null, and it waits for room in a full stream unless it
 * has `AQLITE_ORDER_TRY`. A command that is refused has no effect; one that needs the stream's thread
 * is refused with `HSA_STATUS_ERROR_OUT_OF_RESOURCES` if that cannot start. Memory that it names
 * stays valid until it has ended, and a range outside its allocation is refused with
 * `HSA_STATUS_ERROR_INVALID_INDEX`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_marker(
    aqlite_stream_t stream,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Copies between any two places: host, device, peer or shared memory. This is also how to read.
 * Ranges that overlap are refused with `HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_copy(
    aqlite_stream_t stream,
    void *dst,
    const void *src,
    size_t size,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Copies a box of `width` bytes by `rows` by `slices`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_copy_box(
    aqlite_stream_t stream,
    const aqlite_pitched_t *dst,
    const aqlite_pitched_t *src,
    size_t width,
    size_t rows,
    size_t slices,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Copies from pageable memory through the stream's staging ring, so `src` may be reused at once.
 * With `AQLITE_ORDER_TRY`, or from the stream's own callbacks, it takes at most a quarter of that ring.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_write(
    aqlite_stream_t stream,
    void *dst,
    const void *src,
    size_t size,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Repeats a pattern of up to 128 bytes a whole number of times.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_fill(
    aqlite_stream_t stream,
    void *dst,
    size_t size,
    const void *pattern,
    size_t pattern_size,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Makes `size` bytes at `address` readable at `host`, which for shared memory is the same place.
 * With `discard` the caller will overwrite them, so they are not copied.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_map(
    aqlite_stream_t stream,
    void *host,
    void *address,
    size_t size,
    bool discard,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Ends a mapping. If it was `written`, later commands see what the host put there.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_unmap(
    aqlite_stream_t stream,
    void *host,
    void *address,
    size_t size,
    bool written,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Migrates or prefetches a range to the stream's agent, or to the host. On the CPU agent its pages
 * become resident.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_migrate(
    aqlite_stream_t stream,
    const void *address,
    size_t size,
    bool to_host,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Calls `function` on the stream's thread, after all earlier commands and before all later ones.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_host_function(
    aqlite_stream_t stream,
    aqlite_host_function_t function,
    void *data,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Frees one of the runtime's allocations, once all earlier commands have completed.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_free(
    aqlite_stream_t stream,
    void *address,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Holds later commands until `(word & mask) condition value`, compared without sign. The word has
 * 4 or 8 bytes and is aligned; the stream's thread polls it.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_wait_value(
    aqlite_stream_t stream,
    void *address,
    size_t size,
    uint64_t mask,
    hsa_signal_condition_t condition,
    uint64_t value,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Stores an aligned word of 4 or 8 bytes, once the writes of all earlier commands are visible.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_write_value(
    aqlite_stream_t stream,
    void *address,
    size_t size,
    uint64_t value,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Holds later commands until `(signal & mask) condition value`. A failed signal fails the command
 * or, once a barrier-value packet waits for it, faults the queue.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_wait_signal(
    aqlite_stream_t stream,
    hsa_signal_t signal,
    hsa_signal_value_t mask,
    hsa_signal_condition_t condition,
    hsa_signal_value_t value,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Stores a signal's value, once all earlier commands have completed.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_write_signal(
    aqlite_stream_t stream,
    hsa_signal_t signal,
    hsa_signal_value_t value,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Acquires an external object: maps `size` bytes of a file descriptor, shared, over the memory at
 * `address`. The address and the offset are multiples of the page size, and so is `size` outside
 * the runtime's allocations. Freeing an allocation releases what it has acquired. The command fails
 * over memory that a GPU, a link or another process maps too.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_acquire(
    aqlite_stream_t stream,
    int32_t descriptor,
    uint64_t offset,
    void *address,
    size_t size,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Releases an external object, which keeps what was written. The memory reads as zeros again.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_release(
    aqlite_stream_t stream,
    void *address,
    size_t size,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Moves exactly `size` bytes between memory and a file at `offset`, or fails the command with
 * `HSA_STATUS_ERROR_INVALID_FILE`. The descriptor may be closed at once.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_transfer_file(
    aqlite_stream_t stream,
    int32_t descriptor,
    uint64_t offset,
    void *address,
    size_t size,
    bool to_file,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Sets this stream's counters to zero, and starts them. For a GPU's hardware counters, see
 * `aqlite_stream_packet`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_begin_counters(
    aqlite_stream_t stream,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Stops the counters. `result` is written when the command runs.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_end_counters(
    aqlite_stream_t stream,
    aqlite_counters_t *result,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Passes a 64-byte packet through in order, such as a GPU's performance-counter packet. Its
 * completion signal is 0.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_packet(
    aqlite_stream_t stream,
    const void *packet,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/* ---- Events and user events ---- */

/**
 * Waits for a command to end, and gives how it did. After `timeout` nanoseconds it ends with
 * `HSA_STATUS_ERROR_RESOURCE_BUSY`. A success is known for ever, and a failure at least until its
 * stream has had `max_stream_commands` more failures.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_event_wait(aqlite_event_t event, uint64_t timeout);

/**
 * Gives how far a command has got.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_event_query(aqlite_event_t event, aqlite_event_state_t *state);

/**
 * Gives when a command of a profiling stream started and ended, in nanoseconds of
 * `CLOCK_MONOTONIC`. It fails for one that has not completed or has been recycled.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_event_timestamps(aqlite_event_t event, uint64_t *start, uint64_t *end);

/**
 * Has the stream's thread call `callback` once the command has ended. Later commands go on. This
 * waits for room if the stream has `max_stream_callbacks` pending, and fails with
 * `HSA_STATUS_ERROR_OUT_OF_RESOURCES` if the thread cannot start.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_event_on_complete(
    aqlite_event_t event,
    aqlite_event_callback_t callback,
    void *data);

/**
 * The same, but a full stream answers `HSA_STATUS_ERROR_RESOURCE_BUSY` instead of waiting for room.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_event_try_on_complete(
    aqlite_event_t event,
    aqlite_event_callback_t callback,
    void *data);

/**
 * Ends a user event, which is a signal that starts at 1. Success lets its dependants run; any
 * other status fails them.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_user_event_set(hsa_signal_t signal, hsa_status_t status);

/* ---- Launches, and what a launched native kernel may call ---- */

/**
 * Launches a kernel. Arguments above half the kernarg ring are refused with
 * `HSA_STATUS_ERROR_INVALID_ALLOCATION`, and a bad shape with the status that a queue would fault with.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_launch(
    aqlite_stream_t stream,
    const aqlite_kernel_launch_t *launch,
    const aqlite_order_t *order,
    aqlite_event_t *event);

/**
 * Gives an agent's default device queue, which the runtime destroys. One that has faulted is
 * replaced.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_default_device_queue(hsa_agent_t agent, aqlite_stream_t *stream);

/**
 * Only for a kernel launched with `AQLITE_KERNEL_COOPERATIVE`: returns once every workgroup has
 * called it. If it fails, the queue has faulted and the kernel should return.
 * May wait for work. Call it only from the function that was given its first argument.
 */
hsa_status_t aqlite_kernel_sync_grid(const aqlite_workgroup_t *workgroup);

/**
 * Only for a kernel launched with `AQLITE_KERNEL_PRINTS`: adds `text` to its output, which comes
 * out before its event completes. Text that does not fit the print buffer is refused whole.
 * Waits only for locks. Call it only from the function that was given its first argument.
 */
hsa_status_t aqlite_kernel_print(const aqlite_workgroup_t *workgroup, const char *text);

/* ---- Recordings, and their replay ---- */

/**
 * Creates an empty recording for streams of `stream`'s agent, with `size` bytes of room. A command
 * takes 64 and its arguments. Of the calls on one recording, only replays may overlap in time.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_recording_create(
    aqlite_stream_t stream,
    size_t size,
    aqlite_recording_t *recording);

/**
 * Destroys a recording, first waiting for its replays as `aqlite_stream_destroy` would.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_recording_destroy(aqlite_recording_t recording);

/**
 * Records a launch that has no flag, device queue or printf. `node` may be null.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_recording_launch(
    aqlite_recording_t recording,
    const aqlite_kernel_launch_t *launch,
    aqlite_node_t *node);

/**
 * Records a copy. On a GPU each replay hands it to a copy engine or the host.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_recording_copy(
    aqlite_recording_t recording,
    void *dst,
    const void *src,
    size_t size);

/**
 * Records a fill, in the same way.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_recording_fill(
    aqlite_recording_t recording,
    void *dst,
    size_t size,
    const void *pattern,
    size_t pattern_size);

/**
 * Replaces `size` bytes at `offset` in a recorded kernel's packed arguments, first waiting for
 * replays under way. The accesses that it declared must still hold.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_recording_patch(
    aqlite_recording_t recording,
    aqlite_node_t node,
    size_t offset,
    const void *value,
    size_t size);

/**
 * Replays a recording as ready-made packets, behind one doorbell if they fit the ring.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_stream_replay(
    aqlite_stream_t stream,
    aqlite_recording_t recording,
    const aqlite_order_t *order,
    aqlite_event_t *event);
#endif

#if defined(AQLITE_HAS_TOOLS)

/* ---- Tools ---- */

/**
 * Attaches a tool as `HSA_TOOLS_LIB` would, which is the only way for a static program. It calls
 * `on_load` now, and `on_unload`, which may be null, at the last `hsa_shut_down`. A tool that
 * declines gives `HSA_STATUS_ERROR`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_tool_attach(aqlite_tool_load_t on_load, aqlite_tool_unload_t on_unload);
#endif

/* ---- Waiting for signals ---- */

/**
 * Waits until the condition holds, and gives the value in `seen`, which may be null. After
 * `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. If the packet that was to
 * complete the signal never will, it ends with the status of that queue's fault.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_signal_wait(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t compare_value,
    uint64_t timeout,
    hsa_signal_value_t *seen);

#if defined(AQLITE_HAS_LINK)

/* ---- The link's server, in a library built with the feature `link` ---- */

/**
 * Lays the transport's region out, whatever it holds, and opens it to clients. It keeps copies of
 * both structures, and needs no `hsa_init` or `aqlite_platform_init`. `server` must not move.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_server_init(
    aqlite_link_server_t *server,
    const aqlite_link_transport_t *transport,
    const aqlite_link_offer_t *offer);

/**
 * Runs one request, or takes a new client. With nothing to do it sleeps for up to `timeout`
 * nanoseconds, and ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. Call it in a loop, on one core at a
 * time.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_server_step(aqlite_link_server_t *server, uint64_t timeout);

/**
 * Shows the client that the server lives. Call it from a timer interrupt, several times in each
 * `heartbeat_timeout_ms`.
 * Never waits. Call it anywhere.
 */
hsa_status_t aqlite_link_server_beat(aqlite_link_server_t *server);

/**
 * For a kernel: copies `size` bytes out of the window, from the client's `address`. A range
 * outside the window is `HSA_STATUS_ERROR_MEMORY_FAULT`.
 * Never waits. Call it only from the function that was given its first argument.
 */
hsa_status_t aqlite_link_read(const void *window, uint64_t address, void *to, size_t size);

/**
 * The same, into the window.
 * Never waits. Call it only from the function that was given its first argument.
 */
hsa_status_t aqlite_link_write(const void *window, uint64_t address, const void *from, size_t size);
#endif

#if (defined(AQLITE_HAS_LINK) && defined(AQLITE_HAS_CPU_AGENT))

/* ---- Links between processes ---- */

/**
 * As `aqlite_link_attach`, for the server that listens at `path`. `hsa_init` does the same for the
 * path in `AQLITE_LINK`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_connect(const char *path, uint64_t timeout, hsa_agent_t *agent);

/**
 * Listens for clients at `path`, a Unix socket that starts as its owner's alone. It needs no
 * `hsa_init`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_listen(aqlite_link_listener_t *listener, const char *path);

/**
 * Waits up to `timeout` nanoseconds for one client, gives it a region of `region_bytes`, and serves
 * it on this thread until it hangs up or dies. Call it on as many threads as there are to be clients.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_serve(
    aqlite_link_listener_t *listener,
    const aqlite_link_offer_t *offer,
    size_t region_bytes,
    uint64_t timeout);

/**
 * Closes a listener that no thread is using, and removes its path.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_link_close(aqlite_link_listener_t *listener);
#endif

#if defined(AQLITE_HAS_LINUX)

/* ---- Poll mode inside the program's own event loop ---- */

/**
 * In poll mode, makes a descriptor for `epoll` or `poll`. It is readable when `aqlite_poll` has
 * something to do, until a poll finds no work. Do not read it, and close it when you have done
 * with it. There can be one, and it excludes `aqlite_set_wake_hook`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t aqlite_poll_descriptor(int *descriptor);
#endif

#if defined(AQLITE_HAS_HSA)

/* ---- Starting and stopping the runtime ---- */

/**
 * As `hsa_init`, with a configuration. A runtime that is running already is an invalid state.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t aqlite_init(const aqlite_config_t *config);
#endif

#ifdef __cplusplus
}
#endif

/* ---- Layouts ---- */

AQLITE_ASSERT(sizeof(aqlite_services_t) == 8);
AQLITE_ASSERT(sizeof(aqlite_launch_t) == AQLITE_BY_ABI(80, 64, 60));
AQLITE_ASSERT(sizeof(aqlite_config_t) == AQLITE_BY_ABI(144, 128, 124));
AQLITE_ASSERT(sizeof(aqlite_interceptor_t) == 8);
AQLITE_ASSERT(sizeof(aqlite_workgroup_t) == AQLITE_BY_ABI(88, 80, 76));
AQLITE_ASSERT(sizeof(aqlite_handler_t) == 8);
AQLITE_ASSERT(sizeof(aqlite_stream_t) == 8);
AQLITE_ASSERT(sizeof(aqlite_event_t) == 16);
AQLITE_ASSERT(sizeof(aqlite_stream_options_t) == AQLITE_BY_ABI(32, 28, 28));
AQLITE_ASSERT(sizeof(aqlite_order_t) == AQLITE_BY_ABI(64, 56, 52));
AQLITE_ASSERT(sizeof(aqlite_pitched_t) == AQLITE_BY_ABI(24, 12, 12));
AQLITE_ASSERT(sizeof(aqlite_counters_t) == 64);
AQLITE_ASSERT(sizeof(aqlite_parameter_t) == AQLITE_BY_ABI(24, 12, 12));
AQLITE_ASSERT(sizeof(aqlite_access_t) == AQLITE_BY_ABI(24, 24, 20));
AQLITE_ASSERT(sizeof(aqlite_kernel_launch_t) == AQLITE_BY_ABI(72, 64, 64));
AQLITE_ASSERT(sizeof(aqlite_recording_t) == 8);
AQLITE_ASSERT(sizeof(aqlite_node_t) == 24);
AQLITE_ASSERT(sizeof(aqlite_link_transport_t) == AQLITE_BY_ABI(64, 36, 36));
AQLITE_ASSERT(sizeof(aqlite_link_kernel_t) == AQLITE_BY_ABI(24, 12, 12));
AQLITE_ASSERT(sizeof(aqlite_link_offer_t) == AQLITE_BY_ABI(56, 40, 40));
AQLITE_ASSERT(sizeof(aqlite_link_server_t) == 512);
AQLITE_ASSERT(sizeof(aqlite_link_listener_t) == 256);

#endif
