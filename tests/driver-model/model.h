/* What the parts of the model share. One lock guards all of `model`; unless a comment says
 * otherwise, the functions declared here expect it held. Handlers return 0 or an errno. */
#ifndef MODEL_H
#define MODEL_H

#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* Its inline wrappers would clash with the functions replaced here. */

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "abi.h"
#include "driver_model.h"

#pragma GCC visibility push(hidden)

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define PRINTF(at) __attribute__((format(printf, at, at + 1)))
#define PAGE ((u64)4096)
#define NS_PER_S ((u64)1000000000)
enum { MAX_GPUS = 8, MAX_QUEUES = 1024, MAX_RUNNING = 8, OTHER_EVENTS = 256, FIRST_MINOR = 128 };

static inline u64 round_up(u64 value, u64 unit) { return (value + unit - 1) / unit * unit; }
static inline u64 smaller(u64 a, u64 b) { return a < b ? a : b; }
static inline u64 join(const u32 *halves) { return halves[0] | (u64)halves[1] << 32; }

static inline u64 read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* ---- machine.c: fixed once the library has loaded, so it needs no lock ---- */

struct chip {
    const char *name;
    u32 target, device_id, family, firmware;
    u32 cus, simds_per_cu, waves_per_simd, engines, arrays_per_engine, xccs;
    u32 vector_bytes_per_cu, sdma_engines, xgmi_engines, sdma_count_bits, counter_khz, vram_gib;
    u32 sampling_methods;
};

struct save_sizes { u32 stack, area, debug; u64 total; };

extern struct machine {
    const struct chip *chips[MAX_GPUS];
    u32 gpu_count, minor, address_bits;
    u64 kernel_ns;
    bool no_driver, no_permission, hidden_gpu, small_bar, no_svm, no_sdma, no_atomics, no_peers,
        xgmi, xnack, apu, published_sizes, pc_sampling, terse, trace;
} machine;

void read_machine(void);
u32 gpu_id_at(u32 index);
u32 generation(const struct chip *chip);
bool has_xnack(const struct chip *chip);
bool peers_linked(void);
static inline u64 address_limit(void) { return (u64)1 << machine.address_bits; }
struct save_sizes save_sizes(const struct chip *chip);

/* ---- topology.c: no lock ---- */

/* The folder that holds the files which the machine shows in /sys, /proc and /dev. */
const char *overlay(void);

/* ---- ranges.c: disjoint address ranges in ascending order ---- */

struct svm_state { u32 preferred, prefetch, flags, granularity, access, in_place; };

struct range {
    u64 start, end;
    struct buffer *buffer; /* In a GPU's address space. */
    u32 queue_users;       /* Likewise. */
    struct svm_state svm;
};

struct ranges { void *root; };

#define EACH_RANGE(range, set, from, to)                             \
    for (struct range *range = ranges_overlap(set, from, to); range; \
         range = range->end < (to) ? ranges_overlap(set, range->end, to) : NULL)

struct range *ranges_overlap(struct ranges *set, u64 start, u64 end);
void ranges_insert(struct ranges *set, struct range range);
void ranges_split(struct ranges *set, u64 address);
void ranges_remove(struct ranges *set, u64 start, u64 end);

/* ---- State ---- */

struct buffer {
    LIST_ENTRY(buffer) link;
    struct gpu *owner;
    u64 handle, address, bytes;
    u64 offset; /* In the backing file; for user memory, its CPU address. */
    u32 flags, mapped_on;
    bool exported, imported;
    int file;      /* An imported one's dma-buf. */
    u32 object;    /* The render node's object, if this only stands for a mapping of it. */
    bool orphaned; /* The user memory behind it has been unmapped. */
    u8 *view;      /* The model's own mapping, made on first use. */
};

struct gpu {
    const struct chip *chip;
    u32 index, id;
    u64 render_file; /* The open file whose address space was acquired. */
    struct ranges space;
    u64 vram_used, vram_blocks, trap_code, trap_data;
    struct buffer doorbells, mmio;
    struct object *objects;
    u32 object_count;
    bool has_memory_policy, stopped;
    struct { u64 address, hash; } instruction_cache[64];
    struct { struct sample_setting setting; u32 trace_id; bool started, profiling; u64 due, taken; } sampling;
};

struct running {
    u64 id, completion, start_ticks, due, entry, kernarg, kernarg_bytes, kernarg_hash;
    u64 scratch, scratch_bytes;
    void *waves; /* The interpreter's, until they have ended. */
    bool returns_scratch;
};

enum stall { NOT_STALLED, WANTS_SCRATCH, RETURNS_SCRATCH, REPORTS_ERROR, HALTED };

struct queue {
    TAILQ_ENTRY(queue) link;
    struct gpu *gpu;
    struct create_queue args;
    u64 pinned[5]; /* Addresses whose mappings it keeps alive. */
    u64 *doorbell;
    u32 doorbell_id;
    bool has_gws, started, profiling;
    u64 next, limit; /* Packets or bytes: the first unread, and the first not yet announced. */
    enum stall stall;
    u32 error, dependencies_met, pm4_done, running_count;
    u64 pm4_result;
    struct running running[MAX_RUNNING];
};

struct event {
    bool live, auto_reset, signalled;
    u32 type;
    u64 age;
    union event_data data;
    LIST_HEAD(, watch) watches;
};

#define CALLS(X) X(open) X(read) X(mmap) X(AMDGPU_INFO)
#define COUNTERS(X) X(calls) X(ioctls) X(failed) X(refused) X(violations) X(faults) X(packets) \
    X(dispatches) X(blits) X(sdma_polls) \
    X(sdma_packets) X(interrupts) X(scratch_requests) X(cache_invalidations) X(samples) \
    X(objects)

enum counter {
#define X(name, ...) COUNT_##name,
    CALLS(X) KFD_IOCTLS(X) DRM_IOCTLS(X) COUNTERS(X)
#undef X
    COUNTER_COUNT
};

extern struct model {
    struct gpu gpus[MAX_GPUS];
    LIST_HEAD(, buffer) buffers;
    void *buffers_by_handle; /* A tree of the same. */
    TAILQ_HEAD(, queue) queues;
    struct queue *queue_by_id[MAX_QUEUES];
    struct event events[SIGNAL_EVENTS + OTHER_EVENTS];
    struct buffer *event_page, own_event_page;
    struct ranges svm, device_mappings, anonymous_mappings;
    struct ranges once_pinned; /* Mapped memory that is, or has been, behind a buffer. */
    int backing;
    u64 backing_used, gtt_used, handles_made;
    bool xnack, runtime_enabled, engine_started, paused, in_kernel;
    u32 injected_error;
    driver_model_kernel *kernel;
    void *kernel_context;
    struct { enum counter call; u64 countdown; int error; } failure;
    u64 counts[COUNTER_COUNT];
} model;

#define X(name, number, direction, handler, minor) int handler(struct handler *args);
KFD_IOCTLS(X)
#undef X

/* ---- process.c ---- */

void lock(void); /* Also sets the model up, should another library's constructor come first. */
void unlock(void);
struct gpu *find_gpu(u32 id);
struct gpu *gpu_at(u32 index);
u64 gpu_ticks(const struct gpu *gpu);
int kfd_ioctl(unsigned long request, void *argument);

/* ---- report.c ---- */

_Noreturn void die(const char *format, ...) PRINTF(1);
void *allocate(size_t bytes);
void open_log(void);
bool logging(void);
void record(const char *format, ...) PRINTF(1);
int begin_call(enum counter call); /* Counts it, and returns the errno that it must fail with. */
int end_call(int error);
int refuse(int error, const char *format, ...) PRINTF(2); /* As Linux would. */
void violation(const char *format, ...) PRINTF(1);        /* What hardware would not survive. */

/* ---- files.c ---- */

struct file { u64 inode; int gpu; /* -1 for /dev/kfd. */ bool inherited; };
const struct file *find_file(int fd);
void inherit_files(void);
u64 count_descriptors(void);

/* ---- drm.c ---- */

int drm_ioctl(struct gpu *gpu, unsigned long request, void *argument);

/* ---- dmabuf.c ---- */

#define X(name, number, handler) int handler(struct gpu *gpu, struct handler *args);
DRM_IOCTLS(X)
#undef X
#define OBJECT_OFFSETS ((u64)1 << 61) /* Where a render node maps its objects. */
int locate_object(struct gpu *gpu, u64 offset); /* Its dma-buf, or -1. */
/* Whether `fd` is a dma-buf. If so, checks an mmap of it and finds the memory behind that. */
bool locate_dmabuf(int fd, u64 offset, u64 bytes, u64 *position, int *error);

/* ---- memory.c ---- */

#define BACKING_BYTES ((u64)1 << 60)
enum access { READ, WRITE, EXECUTE };
void give_backing(struct buffer *buffer, u64 bytes);
u8 *view_of(struct buffer *buffer);
u64 list_buffer(struct buffer *buffer); /* Gives it a handle. */
struct buffer *find_buffer(u64 handle);
bool cpu_mapped(u64 start, u64 bytes);
int locate_mapping(const struct file *file, u64 offset, u64 bytes, int protection, int flags,
                   u64 *backing_offset);
void cpu_unmapped(u64 start, u64 end);

/* ---- access.c: memory as a GPU sees it ---- */

struct region { u64 start, bytes; u8 *host; bool writable; };
struct region region_at(struct gpu *gpu, u64 address); /* `host` is null if it cannot be read. */
bool can_reach(struct gpu *gpu, u64 address, u64 bytes, enum access access);
/* These raise a page fault, and return null or false, where the GPU may not do so. */
bool check_reach(struct gpu *gpu, u64 address, u64 bytes, enum access access, const char *what);
void *reach(struct gpu *gpu, u64 address, u64 bytes, enum access access, const char *what);
bool gpu_copy(struct gpu *gpu, u64 to, u64 from, u64 bytes);
bool gpu_fill(struct gpu *gpu, u64 to, u32 pattern, u64 bytes);
bool peek(struct gpu *gpu, u64 address, void *to, u64 bytes); /* Raises no fault. */
struct signal *reach_signal(struct gpu *gpu, u64 handle);
void change_signal(struct gpu *gpu, struct signal *signal, bool add, int64_t operand);
bool compare(u32 function, u32 value, u32 reference);

/* ---- svm.c ---- */

bool svm_covers_save_area(const struct gpu *gpu, u64 start, u64 bytes);

/* ---- events.c ---- */

void interrupt(u32 event_id);
void stop_gpu(struct gpu *gpu, u32 event_type, union event_data data);

/* ---- queues.c, engine.c and the packet processors; each step says whether it advanced ---- */

#define DOORBELL_SILENT 0xD00BE11D00BE11D0
static inline bool is_aql(const struct queue *queue) { return queue->args.type == QUEUE_AQL; }
void wake_engine(void);
void await_kernel(void);
bool take_doorbell(struct queue *queue, u64 *value);
bool step_aql(struct queue *queue, u64 now);
bool step_sdma(struct queue *queue);
bool step_sampling(struct gpu *gpu, u64 now);
bool run_pm4(struct queue *queue, u64 address, u32 dwords);
bool launch(struct queue *queue, struct queue_record *shared, const union packet *packet,
            struct running *running);
bool is_blit(const struct gpu *gpu, const struct running *running);
bool run_blit(struct gpu *gpu, const union packet *packet);
bool runs_waves(const struct gpu *gpu);
bool start_waves(struct queue *queue, struct queue_record *shared, const union packet *packet,
                 struct running *running);
void step_waves(struct queue *queue, struct queue_record *shared, u64 now);
void end_waves(struct queue *queue);
void check_kernarg_kept(struct queue *queue, const struct running *running);
void stall_queue(struct queue *queue, struct queue_record *shared, enum stall stall, u32 code);
void fail_packet(struct queue *queue, struct queue_record *shared, u32 error, const char *why);

#pragma GCC visibility pop

struct libdrm_device;
int amdgpu_device_get_fd(struct libdrm_device *device);

#endif
