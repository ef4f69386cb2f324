/* The driver's interface, spelt out because its own header needs libdrm's, and the records that
 * the GPU's firmware reads. */
#ifndef ABI_H
#define ABI_H

#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

/* X(name, number, direction, handler and argument type, first interface minor) */
#define KFD_IOCTLS(X)                                              \
    X(GET_VERSION, 0x01, _IOR, get_version, 0)                     \
    X(CREATE_QUEUE, 0x02, _IOWR, create_queue, 0)                  \
    X(DESTROY_QUEUE, 0x03, _IOWR, destroy_queue, 0)                \
    X(SET_MEMORY_POLICY, 0x04, _IOW, set_memory_policy, 0)         \
    X(GET_CLOCK_COUNTERS, 0x05, _IOWR, get_clock_counters, 0)      \
    X(UPDATE_QUEUE, 0x07, _IOW, update_queue, 0)                   \
    X(CREATE_EVENT, 0x08, _IOWR, create_event, 0)                  \
    X(DESTROY_EVENT, 0x09, _IOW, destroy_event, 0)                 \
    X(SET_EVENT, 0x0A, _IOW, set_event, 0)                         \
    X(RESET_EVENT, 0x0B, _IOW, reset_event, 0)                     \
    X(WAIT_EVENTS, 0x0C, _IOWR, wait_events, 0)                    \
    X(SET_SCRATCH_BACKING_VA, 0x11, _IOWR, set_scratch_backing, 0) \
    X(SET_TRAP_HANDLER, 0x13, _IOW, set_trap_handler, 0)           \
    X(GET_PROCESS_APERTURES_NEW, 0x14, _IOWR, get_apertures, 0)    \
    X(ACQUIRE_VM, 0x15, _IOW, acquire_vm, 0)                       \
    X(ALLOC_MEMORY_OF_GPU, 0x16, _IOWR, alloc_memory, 0)           \
    X(FREE_MEMORY_OF_GPU, 0x17, _IOW, free_memory, 0)              \
    X(MAP_MEMORY_TO_GPU, 0x18, _IOWR, map_memory, 0)               \
    X(UNMAP_MEMORY_FROM_GPU, 0x19, _IOWR, unmap_memory, 0)         \
    X(SET_CU_MASK, 0x1A, _IOW, set_cu_mask, 0)                     \
    X(GET_DMABUF_INFO, 0x1C, _IOWR, get_dmabuf_info, 0)            \
    X(IMPORT_DMABUF, 0x1D, _IOWR, import_dmabuf, 0)                \
    X(ALLOC_QUEUE_GWS, 0x1E, _IOWR, alloc_queue_gws, 2)            \
    X(SVM, 0x20, _IOWR, svm, 5)                                    \
    X(SET_XNACK_MODE, 0x21, _IOWR, set_xnack_mode, 5)              \
    X(AVAILABLE_MEMORY, 0x23, _IOWR, available_memory, 9)          \
    X(EXPORT_DMABUF, 0x24, _IOWR, export_dmabuf, 12)               \
    X(RUNTIME_ENABLE, 0x25, _IOWR, runtime_enable, 13)             \
    X(PC_SAMPLE, 0x85, _IOWR, pc_sample, 16)

/* The render node's, beside AMDGPU_INFO: X(name, number, handler and argument type) */
#define DRM_IOCTLS(X)                               \
    X(GEM_CLOSE, 0x09, gem_close)                   \
    X(PRIME_HANDLE_TO_FD, 0x2D, prime_handle_to_fd) \
    X(PRIME_FD_TO_HANDLE, 0x2E, prime_fd_to_handle) \
    X(GEM_MMAP, 0x41, gem_mmap)                     \
    X(GEM_VA, 0x48, gem_va)

#define X(name, number, handler) DRM_##name = number,
enum { DRM_IOCTLS(X) };
#undef X

struct get_version { u32 major, minor; };
struct create_queue {
    u64 ring, write_pointer, read_pointer, doorbell_offset;
    u32 ring_bytes, gpu_id, type, percentage, priority, queue_id;
    u64 eop, eop_bytes, save_area;
    u32 save_bytes, stack_bytes, sdma_engine, pad;
};
struct destroy_queue { u32 queue_id, pad; };
struct update_queue { u64 ring; u32 queue_id, ring_bytes, percentage, priority; };
struct set_cu_mask { u32 queue_id, bits; u64 mask; };
struct alloc_queue_gws { u32 queue_id, count, first, pad; };
enum { QUEUE_PM4, QUEUE_SDMA, QUEUE_AQL, QUEUE_SDMA_XGMI, QUEUE_SDMA_BY_ENGINE };

struct set_memory_policy { u64 base, bytes; u32 gpu_id, policy, alternate_policy, flags; };
struct get_clock_counters { u64 gpu, cpu, system, frequency; u32 gpu_id, pad; };
struct set_scratch_backing { u64 address; u32 gpu_id, pad; };
struct set_trap_handler { u64 code, data; u32 gpu_id, pad; };
struct get_apertures { u64 array; u32 count, pad; };
struct apertures { u64 lds[2], scratch[2], gpuvm[2]; u32 gpu_id, pad; };
struct acquire_vm { u32 render_fd, gpu_id; };
struct set_xnack_mode { int32_t mode; };
struct runtime_enable { u64 r_debug; u32 mode, capabilities; };

struct create_event { u64 page; u32 trigger, type, auto_reset, node, event_id, slot; };
struct destroy_event { u32 event_id, pad; };
struct set_event { u32 event_id, pad; };
struct reset_event { u32 event_id, pad; };
struct wait_events { u64 array; u32 count, all, timeout_ms, result; };
union event_data {
    u64 age;
    struct { u32 not_present, read_only, no_execute, imprecise; u64 address; u32 gpu_id, type; } fault;
    struct { u32 type, cause, memory_lost, gpu_id; } reset;
};
struct wait_entry { union event_data data; u64 extension; u32 event_id, pad; };
enum { EVENT_SIGNAL = 0, EVENT_RESET = 3, EVENT_DEBUG = 5, EVENT_FAULT = 8 };
enum { RESET_CAUSE_ECC = 1, FAULT_SRAM_ECC = 1 };
enum { WAIT_COMPLETE, WAIT_TIMEOUT, WAIT_FAILED };
enum { SIGNAL_EVENTS = 4096, FIRST_OTHER_EVENT = 1 << 30 };

struct alloc_memory { u64 address, bytes, handle, offset; u32 gpu_id, flags; };
struct free_memory { u64 handle; };
struct map_memory { u64 handle, gpu_ids; u32 count, done; };
struct unmap_memory { u64 handle, gpu_ids; u32 count, done; };
struct available_memory { u64 bytes; u32 gpu_id, pad; };
struct get_dmabuf_info { u64 bytes, metadata; u32 metadata_bytes, gpu_id, flags; int fd; };
struct import_dmabuf { u64 address, handle; u32 gpu_id; int fd; };
struct export_dmabuf { u64 handle; u32 flags; int fd; };
struct gem_close { u32 handle, pad; };
struct prime_handle_to_fd { u32 handle, flags; int fd; };
struct prime_fd_to_handle { u32 handle, flags; int fd; };
struct gem_mmap { u64 handle_or_offset; };
struct gem_va { u32 handle, pad, operation, flags; u64 address, offset, bytes; };
enum { VA_MAP = 1, VA_UNMAP = 2, VA_REPLACE = 4 };
enum { VA_READABLE = 2, VA_WRITABLE = 4, VA_EXECUTABLE = 8 };
#define MEMORY_VRAM 0x1u
#define MEMORY_GTT 0x2u
#define MEMORY_USERPTR 0x4u
#define MEMORY_DOORBELL 0x8u
#define MEMORY_MMIO 0x10u
#define MEMORY_DOUBLE_MAPPED (1u << 27)
#define MEMORY_PUBLIC (1u << 29)
#define MEMORY_EXECUTABLE (1u << 30)
#define MEMORY_WRITABLE (1u << 31)

/* An mmap offset on /dev/kfd holds a kind in bits 62-63 and a GPU's id in bits 46-61. */
enum { OFFSET_MMIO = 0, OFFSET_EVENTS = 2, OFFSET_DOORBELLS = 3 };
#define KFD_OFFSET(kind, gpu_id) ((u64)(kind) << 62 | (u64)(gpu_id) << 46)
enum { DOORBELL_BYTES = 8192 };

struct svm_attribute { u32 type, value; };
struct svm { u64 start, bytes; u32 op, count; struct svm_attribute attributes[]; };
enum { SVM_PREFERRED, SVM_PREFETCH, SVM_ACCESS, SVM_IN_PLACE, SVM_NO_ACCESS, SVM_SET_FLAGS,
       SVM_CLEAR_FLAGS, SVM_GRANULARITY };
enum { SVM_HOST_ACCESS = 1, SVM_COHERENT = 2, SVM_READ_ONLY = 8, SVM_EXECUTABLE = 0x10,
       SVM_ALWAYS_MAPPED = 0x40 };
#define SVM_NOWHERE UINT32_MAX

/* Only AMD's out-of-tree driver has this call. */
struct pc_sample { u64 array; u32 count, op, gpu_id, trace_id, flags, revision; };
struct sample_setting { u64 interval, minimum, maximum, flags; u32 method, unit; };

/* The render node's AMDGPU_INFO request, and the start of its answer to DEV_INFO. */
struct drm_info { u64 answer; u32 answer_bytes, query, detail[4]; };
struct drm_device {
    u32 id, revisions[3], family, engines, arrays_per_engine, counter_khz, unused[26];
    u64 flags;
};
enum { DEVICE_IS_APU = 1 };

/* The start of libdrm's amdgpu_gpu_info. */
struct libdrm_gpu { u32 id, revisions[2], family; u64 flags, unused[2]; u32 counts[8], counter_khz; };

struct signal { int64_t kind, value; u64 mailbox; u32 event_id, pad; u64 start, end, rest[2]; };

struct queue_record {
    u8 software[56];
    u64 write_index;
    u32 lds_aperture, scratch_aperture, last_cu, last_wave;
    u8 legacy[48];
    u64 read_index;
    u32 read_index_offset, tmpring, scratch_descriptor[4];
    u64 scratch, scratch_bytes;
    u32 scratch_lane_bytes, properties;
    u64 scratch_last_index, inactive_signal;
};
enum { RECORD_POINTERS_64 = 2, RECORD_PROFILING = 8, RECORD_SCRATCH_ONCE = 16 };

union packet {
    struct { u16 header, setup; u32 body[13]; u64 completion; };
    struct {
        u16 header, setup, workgroup[3], pad;
        u32 grid[3], private_bytes, group_bytes;
        u64 kernel, kernarg;
    } dispatch;
    struct { u64 header, dependencies[5]; } barrier;
    struct { u64 header, signal; int64_t value, mask; u32 condition; } barrier_value;
};
enum { PACKET_VENDOR, PACKET_INVALID, PACKET_DISPATCH, PACKET_AND, PACKET_AGENT, PACKET_OR };

struct descriptor {
    u32 group_bytes, private_bytes, kernarg_bytes, pad;
    int64_t entry;
    u32 registers[8];
    u16 properties, preload, rest[2];
};

/* The driver's exception codes. */
enum { LAST_WAVE_ERROR = 6, ERROR_DIMENSIONS = 16, ERROR_GROUP_BYTES, ERROR_CODE,
       ERROR_PACKET = 20, ERROR_WORKGROUP, ERROR_REGISTERS, ERROR_VENDOR_PACKET };

#endif
