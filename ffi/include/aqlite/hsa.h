/* The HSA runtime API 1.2 with AMD's extensions, as aqlite offers it.
 * Use this header in place of AMD's, not beside them.
 *
 * Generated from the source of aqlite-ffi by `make headers`. MIT OR Apache-2.0. */
#ifndef AQLITE_HSA_H
#define AQLITE_HSA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "library.h"

#if UINTPTR_MAX == UINT64_MAX
#define HSA_LARGE_MODEL
#endif
#define HSA_LITTLE_ENDIAN
#define HSA_VERSION_1_0 1
#define HSA_API
#define HSA_CALL

/* The last line of each call's comment says whether the call may wait, and from where it may be made.
 *
 *   Locks      The library's own short locks, system calls, and the GPU's driver. Never your work.
 *   Work       Packets, copies, stream commands, your callbacks, or another process.
 *   Callbacks  Kernels, handlers, interceptors and every other function that you give to the library,
 *              unless its own comment forbids calls. The platform's hooks are not callbacks.
 *   Anywhere   Also interrupt handlers and POSIX signal handlers, but not non-maskable interrupts.
 *
 * A call that runs your functions also does whatever they do. For example, a store to the doorbell
 * of an intercept queue runs its interceptors. */

#ifdef __cplusplus
extern "C" {
#endif

#define HSA_API_TABLE_MAJOR_VERSION 3

#define HSA_API_TABLE_STEP_VERSION 1

#define HSA_CORE_API_TABLE_MAJOR_VERSION 2

#define HSA_CORE_API_TABLE_STEP_VERSION 0

#define HSA_AMD_EXT_API_TABLE_MAJOR_VERSION 2

/** Newer than ROCm 7.2. */
#define HSA_AMD_EXT_API_TABLE_STEP_VERSION 0x14

#define HSA_FINALIZER_API_TABLE_MAJOR_VERSION 2

#define HSA_FINALIZER_API_TABLE_STEP_VERSION 0

#define HSA_IMAGE_API_TABLE_MAJOR_VERSION 2

#define HSA_IMAGE_API_TABLE_STEP_VERSION 1

#define HSA_TOOLS_API_TABLE_MAJOR_VERSION 1

#define HSA_TOOLS_API_TABLE_STEP_VERSION 0

#define HSA_PC_SAMPLING_API_TABLE_MAJOR_VERSION 1

#define HSA_PC_SAMPLING_API_TABLE_STEP_VERSION 0

/** The start of every API table. `minor_id` is the table's size in bytes. */
typedef struct ApiTableVersion {
    uint32_t major_id, minor_id, step_id, reserved;
} ApiTableVersion;

/** Newer than ROCm 7.2. */
#define HSA_AMD_MEMORY_COPY_OP_VERSION 1

/** Newer than ROCm 7.2. Swaps and indirect copies are not supported. */
typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_COPY_OP_LINEAR = 0,
    HSA_AMD_MEMORY_COPY_OP_LINEAR_BROADCAST = 1,
    HSA_AMD_MEMORY_COPY_OP_LINEAR_SWAP = 2,
    HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRC = 3,
    HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_DST = 4,
    HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRCDST = 5,
    HSA_AMD_MEMORY_COPY_OP_LINEAR_RECT = 6,
} hsa_amd_memory_copy_op_type_t;

typedef struct hsa_signal_s {
    uint64_t handle;
} hsa_signal_t;

typedef struct hsa_pitched_ptr_s {
    void *base;
    size_t pitch;
    size_t slice;
} hsa_pitched_ptr_t;

typedef struct hsa_dim3_s {
    uint32_t x;
    uint32_t y;
    uint32_t z;
} hsa_dim3_t;

/** Newer than ROCm 7.2. The arguments of one `hsa_amd_memory_async_copy_rect`. */
typedef struct hsa_amd_memory_copy_rect_entry_s {
    const hsa_pitched_ptr_t *dst;
    const hsa_dim3_t *dst_offset;
    const hsa_pitched_ptr_t *src;
    const hsa_dim3_t *src_offset;
    const hsa_dim3_t *range;
} hsa_amd_memory_copy_rect_entry_t;

typedef struct hsa_agent_s {
    uint64_t handle;
} hsa_agent_t;

/**
 * Newer than ROCm 7.2. With `num_entries` 0 it is one copy. Otherwise the destinations are lists of
 * that length, and so are the sources and sizes, except in a broadcast. Boxes are in `rect_list`.
 */
typedef struct hsa_amd_memory_copy_op_s {
    uint16_t version, type, num_entries, traffic_class;
    hsa_signal_t completion_signal;
    union { void *src, **src_list; hsa_amd_memory_copy_rect_entry_t *rect_list; };
    union { hsa_agent_t src_agent, *src_agent_list; };
    union { hsa_agent_t dst_agent, *dst_agent_list; };
    union { void *dst, **dst_list; };
    union { size_t size, *size_list; };
    size_t unused_size;
    /** AMD's `wait`, `signal` and `reserved1`, which must be 0. */
    uint64_t reserved[8];
} hsa_amd_memory_copy_op_t;

typedef enum AQLITE_32_BITS {
    /** The call succeeded. */
    HSA_STATUS_SUCCESS = 0,
    /** A callback ended the iteration early. */
    HSA_STATUS_INFO_BREAK = 1,
    /** No such memory pool. */
    HSA_STATUS_ERROR_INVALID_MEMORY_POOL = 40,
    /** An agent used an address outside every aperture. */
    HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION = 41,
    /** An agent met an illegal instruction. */
    HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION = 42,
    /** An agent touched memory that it has no access to. */
    HSA_STATUS_ERROR_MEMORY_FAULT = 43,
    /** The mask was set, less some compute units that are not available. */
    HSA_STATUS_CU_MASK_REDUCED = 44,
    /** The kernel needs more registers than the agent has. */
    HSA_STATUS_ERROR_OUT_OF_REGISTERS = 45,
    /** The resource is busy; try again. */
    HSA_STATUS_ERROR_RESOURCE_BUSY = 46,
    /** The call is not supported. */
    HSA_STATUS_ERROR_NOT_SUPPORTED = 47,
    /** The call needs XNACK, which is off. Newer than ROCm 7.2. */
    HSA_STATUS_ERROR_XNACK_DISABLED = 48,
    /** The call failed, or this agent or build lacks what it needs. */
    HSA_STATUS_ERROR = 0x1000,
    /** An argument is null, out of range or misaligned. */
    HSA_STATUS_ERROR_INVALID_ARGUMENT = 0x1001,
    /** The agent does not offer this kind of queue. */
    HSA_STATUS_ERROR_INVALID_QUEUE_CREATION = 0x1002,
    /** The allocation is not allowed, too large or unknown. */
    HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003,
    /** No such agent, or not an agent fit for this call. */
    HSA_STATUS_ERROR_INVALID_AGENT = 0x1004,
    /** No such region. */
    HSA_STATUS_ERROR_INVALID_REGION = 0x1005,
    /** No such signal. */
    HSA_STATUS_ERROR_INVALID_SIGNAL = 0x1006,
    /** No such queue, or not a queue fit for this call. */
    HSA_STATUS_ERROR_INVALID_QUEUE = 0x1007,
    /** Memory, threads or one of the runtime's limits ran out. */
    HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
    /** A packet is malformed. */
    HSA_STATUS_ERROR_INVALID_PACKET_FORMAT = 0x1009,
    /** A resource could not be released. */
    HSA_STATUS_ERROR_RESOURCE_FREE = 0x100A,
    /** The runtime is not initialised. */
    HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B,
    /** The runtime was initialised too many times. */
    HSA_STATUS_ERROR_REFCOUNT_OVERFLOW = 0x100C,
    /** The arguments do not go together. */
    HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS = 0x100D,
    /** An index is out of range. */
    HSA_STATUS_ERROR_INVALID_INDEX = 0x100E,
    /** No such instruction set. */
    HSA_STATUS_ERROR_INVALID_ISA = 0x100F,
    /** The code object or kernel object is unknown or malformed. */
    HSA_STATUS_ERROR_INVALID_CODE_OBJECT = 0x1010,
    /** No such executable. */
    HSA_STATUS_ERROR_INVALID_EXECUTABLE = 0x1011,
    /** The executable is frozen. */
    HSA_STATUS_ERROR_FROZEN_EXECUTABLE = 0x1012,
    /** No symbol has this name. */
    HSA_STATUS_ERROR_INVALID_SYMBOL_NAME = 0x1013,
    /** The variable is already defined. */
    HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED = 0x1014,
    /** A variable is not defined. */
    HSA_STATUS_ERROR_VARIABLE_UNDEFINED = 0x1015,
    /** A kernel raised an exception. */
    HSA_STATUS_ERROR_EXCEPTION = 0x1016,
    /** No instruction set has this name. */
    HSA_STATUS_ERROR_INVALID_ISA_NAME = 0x1017,
    /** No such symbol of a code object. */
    HSA_STATUS_ERROR_INVALID_CODE_SYMBOL = 0x1018,
    /** No such symbol of an executable. */
    HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL = 0x1019,
    /** The file descriptor is not valid. */
    HSA_STATUS_ERROR_INVALID_FILE = 0x1020,
    /** No such code-object reader. */
    HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER = 0x1021,
    /** No such cache. */
    HSA_STATUS_ERROR_INVALID_CACHE = 0x1022,
    /** No such wavefront. */
    HSA_STATUS_ERROR_INVALID_WAVEFRONT = 0x1023,
    /** No such signal group. */
    HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP = 0x1024,
    /** The runtime is not in a state that allows this call. */
    HSA_STATUS_ERROR_INVALID_RUNTIME_STATE = 0x1025,
    /** The device is lost. */
    HSA_STATUS_ERROR_FATAL = 0x1026,
    /** No such program. */
    HSA_EXT_STATUS_ERROR_INVALID_PROGRAM = 0x2000,
    /** No such module. */
    HSA_EXT_STATUS_ERROR_INVALID_MODULE = 0x2001,
    /** The module does not fit the program. */
    HSA_EXT_STATUS_ERROR_INCOMPATIBLE_MODULE = 0x2002,
    /** The program already has the module. */
    HSA_EXT_STATUS_ERROR_MODULE_ALREADY_INCLUDED = 0x2003,
    /** Two declarations of a symbol differ. */
    HSA_EXT_STATUS_ERROR_SYMBOL_MISMATCH = 0x2004,
    /** The finalizer failed. */
    HSA_EXT_STATUS_ERROR_FINALIZATION_FAILED = 0x2005,
    /** Two control directives differ. */
    HSA_EXT_STATUS_ERROR_DIRECTIVE_MISMATCH = 0x2006,
    /** The image format is not supported. */
    HSA_EXT_STATUS_ERROR_IMAGE_FORMAT_UNSUPPORTED = 0x3000,
    /** The image size is not supported. */
    HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED = 0x3001,
    /** The image pitch is not supported. */
    HSA_EXT_STATUS_ERROR_IMAGE_PITCH_UNSUPPORTED = 0x3002,
    /** The sampler is not supported. */
    HSA_EXT_STATUS_ERROR_SAMPLER_DESCRIPTOR_UNSUPPORTED = 0x3003,
} hsa_status_t;

typedef struct hsa_executable_s {
    uint64_t handle;
} hsa_executable_t;

typedef enum AQLITE_32_BITS {
    HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_NONE = 0,
    HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_FILE = 1,
    HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY = 2,
} hsa_ven_amd_loader_code_object_storage_type_t;

typedef struct hsa_ven_amd_loader_segment_descriptor_s {
    hsa_agent_t agent;
    hsa_executable_t executable;
    hsa_ven_amd_loader_code_object_storage_type_t code_object_storage_type;
    const void *code_object_storage_base;
    size_t code_object_storage_size;
    size_t code_object_storage_offset;
    const void *segment_base;
    size_t segment_size;
} hsa_ven_amd_loader_segment_descriptor_t;

typedef struct hsa_ven_amd_loader_1_00_pfn_s {
    hsa_status_t (*hsa_ven_amd_loader_query_host_address)(const void *device_address, const void **host_address);
    hsa_status_t (*hsa_ven_amd_loader_query_segment_descriptors)(hsa_ven_amd_loader_segment_descriptor_t *descriptors, size_t *count);
    hsa_status_t (*hsa_ven_amd_loader_query_executable)(const void *device_address, hsa_executable_t *executable);
} hsa_ven_amd_loader_1_00_pfn_t;

typedef struct hsa_loaded_code_object_s {
    uint64_t handle;
} hsa_loaded_code_object_t;

typedef enum AQLITE_32_BITS {
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_EXECUTABLE = 1,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_KIND = 2,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_AGENT = 3,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_TYPE = 4,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE = 5,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_SIZE = 6,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_FILE = 7,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_DELTA = 8,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE = 9,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE = 10,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI_LENGTH = 11,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI = 12,
} hsa_ven_amd_loader_loaded_code_object_info_t;

typedef struct hsa_ven_amd_loader_1_01_pfn_s {
    hsa_status_t (*hsa_ven_amd_loader_query_host_address)(const void *device_address, const void **host_address);
    hsa_status_t (*hsa_ven_amd_loader_query_segment_descriptors)(hsa_ven_amd_loader_segment_descriptor_t *descriptors, size_t *count);
    hsa_status_t (*hsa_ven_amd_loader_query_executable)(const void *device_address, hsa_executable_t *executable);
    hsa_status_t (*hsa_ven_amd_loader_executable_iterate_loaded_code_objects)(hsa_executable_t executable, hsa_status_t (*callback)(hsa_executable_t executable, hsa_loaded_code_object_t loaded, void *data), void *data);
    hsa_status_t (*hsa_ven_amd_loader_loaded_code_object_get_info)(hsa_loaded_code_object_t loaded, hsa_ven_amd_loader_loaded_code_object_info_t attribute, void *value);
} hsa_ven_amd_loader_1_01_pfn_t;

typedef int hsa_file_t;

typedef struct hsa_code_object_reader_s {
    uint64_t handle;
} hsa_code_object_reader_t;

typedef struct hsa_ven_amd_loader_1_02_pfn_s {
    hsa_status_t (*hsa_ven_amd_loader_query_host_address)(const void *device_address, const void **host_address);
    hsa_status_t (*hsa_ven_amd_loader_query_segment_descriptors)(hsa_ven_amd_loader_segment_descriptor_t *descriptors, size_t *count);
    hsa_status_t (*hsa_ven_amd_loader_query_executable)(const void *device_address, hsa_executable_t *executable);
    hsa_status_t (*hsa_ven_amd_loader_executable_iterate_loaded_code_objects)(hsa_executable_t executable, hsa_status_t (*callback)(hsa_executable_t executable, hsa_loaded_code_object_t loaded, void *data), void *data);
    hsa_status_t (*hsa_ven_amd_loader_loaded_code_object_get_info)(hsa_loaded_code_object_t loaded, hsa_ven_amd_loader_loaded_code_object_info_t attribute, void *value);
    hsa_status_t (*hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size)(hsa_file_t file, size_t offset, size_t size, hsa_code_object_reader_t *reader);
} hsa_ven_amd_loader_1_02_pfn_t;

typedef struct hsa_ven_amd_loader_1_03_pfn_s {
    hsa_status_t (*hsa_ven_amd_loader_query_host_address)(const void *device_address, const void **host_address);
    hsa_status_t (*hsa_ven_amd_loader_query_segment_descriptors)(hsa_ven_amd_loader_segment_descriptor_t *descriptors, size_t *count);
    hsa_status_t (*hsa_ven_amd_loader_query_executable)(const void *device_address, hsa_executable_t *executable);
    hsa_status_t (*hsa_ven_amd_loader_executable_iterate_loaded_code_objects)(hsa_executable_t executable, hsa_status_t (*callback)(hsa_executable_t executable, hsa_loaded_code_object_t loaded, void *data), void *data);
    hsa_status_t (*hsa_ven_amd_loader_loaded_code_object_get_info)(hsa_loaded_code_object_t loaded, hsa_ven_amd_loader_loaded_code_object_info_t attribute, void *value);
    hsa_status_t (*hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size)(hsa_file_t file, size_t offset, size_t size, hsa_code_object_reader_t *reader);
    hsa_status_t (*hsa_ven_amd_loader_iterate_executables)(hsa_status_t (*callback)(hsa_executable_t executable, void *data), void *data);
} hsa_ven_amd_loader_1_03_pfn_t;

/** Newer than ROCm 7.2. */
#define HSA_AMD_QUEUE_CREATE_DESC_VERSION 1

typedef uint32_t hsa_queue_type32_t;

/** Newer than ROCm 7.2. */
typedef struct hsa_amd_compute_queue_params_s {
    const uint32_t *cu_mask;
    hsa_queue_type32_t type;
    uint32_t private_segment_size;
    /** In bits. */
    uint32_t cu_mask_count;
    uint32_t reserved[3];
} hsa_amd_compute_queue_params_t;

/** Newer than ROCm 7.2. AMD's header has it as a union with members for the other engines. */
typedef struct hsa_amd_queue_engine_params_s {
    hsa_amd_compute_queue_params_t compute;
#ifndef HSA_LARGE_MODEL
    uint32_t reserved;
#endif
} hsa_amd_queue_engine_params_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_QUEUE_PRIORITY_LOW = 0,
    HSA_AMD_QUEUE_PRIORITY_NORMAL = 1,
    HSA_AMD_QUEUE_PRIORITY_HIGH = 2,
} hsa_amd_queue_priority_t;

typedef struct hsa_queue_s {
    hsa_queue_type32_t type;
    uint32_t features;
    void *base_address;
#ifndef HSA_LARGE_MODEL
    uint32_t reserved0;
#endif
    hsa_signal_t doorbell_signal;
    uint32_t size;
    uint32_t reserved1;
    uint64_t id;
} hsa_queue_t;

/** Newer than ROCm 7.2. */
typedef struct hsa_amd_queue_create_desc_s {
    uint16_t version;
    uint16_t flags;
    uint8_t engine_type;
    uint8_t reserved_header[3];
    uint32_t queue_size_bytes;
    hsa_amd_queue_priority_t priority;
    void (*callback)(hsa_status_t status, hsa_queue_t *source, void *data);
    void *callback_data;
    /** The result, or null if this descriptor failed. */
    hsa_queue_t *queue;
    hsa_amd_queue_engine_params_t engine;
    uint32_t traffic_class;
    uint8_t reserved[20];
} hsa_amd_queue_create_desc_t;

typedef enum AQLITE_32_BITS {
    HSA_VEN_AMD_PCS_METHOD_HOSTTRAP_V1 = 0,
    HSA_VEN_AMD_PCS_METHOD_STOCHASTIC_V1 = 1,
} hsa_ven_amd_pcs_method_kind_t;

typedef enum AQLITE_32_BITS {
    HSA_VEN_AMD_PCS_INTERVAL_UNITS_MICRO_SECONDS = 0,
    HSA_VEN_AMD_PCS_INTERVAL_UNITS_CLOCK_CYCLES = 1,
    HSA_VEN_AMD_PCS_INTERVAL_UNITS_INSTRUCTIONS = 2,
} hsa_ven_amd_pcs_units_t;

typedef struct hsa_ven_amd_pcs_configuration_s {
    hsa_ven_amd_pcs_method_kind_t method;
    hsa_ven_amd_pcs_units_t units;
    size_t min_interval;
    size_t max_interval;
    uint64_t flags;
} hsa_ven_amd_pcs_configuration_t;

typedef hsa_status_t (*hsa_ven_amd_pcs_iterate_configuration_callback_t)(const hsa_ven_amd_pcs_configuration_t *configuration, void *data);

typedef hsa_status_t (*hsa_ven_amd_pcs_data_copy_callback_t)(void *hsa_callback_data, size_t data_size, void *destination);

typedef void (*hsa_ven_amd_pcs_data_ready_callback_t)(void *client_callback_data, size_t data_size, size_t lost_sample_count, hsa_ven_amd_pcs_data_copy_callback_t data_copy_callback, void *hsa_callback_data);

typedef struct hsa_ven_amd_pcs_s {
    uint64_t handle;
} hsa_ven_amd_pcs_t;

typedef struct hsa_ven_amd_pc_sampling_1_00_pfn_s {
    hsa_status_t (*hsa_ven_amd_pcs_iterate_configuration)(hsa_agent_t agent, hsa_ven_amd_pcs_iterate_configuration_callback_t configuration_callback, void *data);
    hsa_status_t (*hsa_ven_amd_pcs_create)(hsa_agent_t agent, hsa_ven_amd_pcs_method_kind_t method, hsa_ven_amd_pcs_units_t units, size_t interval, size_t latency, size_t buffer_size, hsa_ven_amd_pcs_data_ready_callback_t data_ready_callback, void *client_callback_data, hsa_ven_amd_pcs_t *pc_sampling);
    hsa_status_t (*hsa_ven_amd_pcs_create_from_id)(uint32_t pcs_id, hsa_agent_t agent, hsa_ven_amd_pcs_method_kind_t method, hsa_ven_amd_pcs_units_t units, size_t interval, size_t latency, size_t buffer_size, hsa_ven_amd_pcs_data_ready_callback_t data_ready_callback, void *client_callback_data, hsa_ven_amd_pcs_t *pc_sampling);
    hsa_status_t (*hsa_ven_amd_pcs_destroy)(hsa_ven_amd_pcs_t pc_sampling);
    hsa_status_t (*hsa_ven_amd_pcs_start)(hsa_ven_amd_pcs_t pc_sampling);
    hsa_status_t (*hsa_ven_amd_pcs_stop)(hsa_ven_amd_pcs_t pc_sampling);
    hsa_status_t (*hsa_ven_amd_pcs_flush)(hsa_ven_amd_pcs_t pc_sampling);
} hsa_ven_amd_pc_sampling_1_00_pfn_t;

typedef struct hsa_amd_ais_file_handle_s {
    union {
        void *handle;
        int fd;
        uint8_t pad[8];
    };
} hsa_amd_ais_file_handle_t;

typedef struct hsa_cache_s {
    uint64_t handle;
} hsa_cache_t;

typedef struct hsa_isa_s {
    uint64_t handle;
} hsa_isa_t;

typedef struct hsa_wavefront_s {
    uint64_t handle;
} hsa_wavefront_t;

typedef enum AQLITE_32_BITS {
    HSA_AGENT_FEATURE_KERNEL_DISPATCH = 1,
    HSA_AGENT_FEATURE_AGENT_DISPATCH = 2,
} hsa_agent_feature_t;

typedef enum AQLITE_32_BITS {
    HSA_DEVICE_TYPE_CPU = 0,
    HSA_DEVICE_TYPE_GPU = 1,
    HSA_DEVICE_TYPE_DSP = 2,
    HSA_DEVICE_TYPE_AIE = 3,
} hsa_device_type_t;

typedef enum AQLITE_32_BITS {
    HSA_AGENT_INFO_NAME = 0,
    HSA_AGENT_INFO_VENDOR_NAME = 1,
    HSA_AGENT_INFO_FEATURE = 2,
    HSA_AGENT_INFO_MACHINE_MODEL = 3,
    HSA_AGENT_INFO_PROFILE = 4,
    HSA_AGENT_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 5,
    HSA_AGENT_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES = 23,
    HSA_AGENT_INFO_FAST_F16_OPERATION = 24,
    HSA_AGENT_INFO_WAVEFRONT_SIZE = 6,
    HSA_AGENT_INFO_WORKGROUP_MAX_DIM = 7,
    HSA_AGENT_INFO_WORKGROUP_MAX_SIZE = 8,
    HSA_AGENT_INFO_GRID_MAX_DIM = 9,
    HSA_AGENT_INFO_GRID_MAX_SIZE = 10,
    HSA_AGENT_INFO_FBARRIER_MAX_SIZE = 11,
    HSA_AGENT_INFO_QUEUES_MAX = 12,
    HSA_AGENT_INFO_QUEUE_MIN_SIZE = 13,
    HSA_AGENT_INFO_QUEUE_MAX_SIZE = 14,
    HSA_AGENT_INFO_QUEUE_TYPE = 15,
    HSA_AGENT_INFO_NODE = 16,
    HSA_AGENT_INFO_DEVICE = 17,
    HSA_AGENT_INFO_CACHE_SIZE = 18,
    HSA_AGENT_INFO_ISA = 19,
    HSA_AGENT_INFO_EXTENSIONS = 20,
    HSA_AGENT_INFO_VERSION_MAJOR = 21,
    HSA_AGENT_INFO_VERSION_MINOR = 22,
    HSA_AGENT_INFO_LAST = 0x7FFFFFFF,
} hsa_agent_info_t;

typedef enum AQLITE_32_BITS {
    HSA_EXCEPTION_POLICY_BREAK = 1,
    HSA_EXCEPTION_POLICY_DETECT = 2,
} hsa_exception_policy_t;

typedef enum AQLITE_32_BITS {
    HSA_CACHE_INFO_NAME_LENGTH = 0,
    HSA_CACHE_INFO_NAME = 1,
    HSA_CACHE_INFO_LEVEL = 2,
    HSA_CACHE_INFO_SIZE = 3,
} hsa_cache_info_t;

typedef enum AQLITE_32_BITS {
    HSA_ISA_INFO_NAME_LENGTH = 0,
    HSA_ISA_INFO_NAME = 1,
    HSA_ISA_INFO_CALL_CONVENTION_COUNT = 2,
    HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONT_SIZE = 3,
    HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONTS_PER_COMPUTE_UNIT = 4,
    HSA_ISA_INFO_MACHINE_MODELS = 5,
    HSA_ISA_INFO_PROFILES = 6,
    HSA_ISA_INFO_DEFAULT_FLOAT_ROUNDING_MODES = 7,
    HSA_ISA_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES = 8,
    HSA_ISA_INFO_FAST_F16_OPERATION = 9,
    HSA_ISA_INFO_WORKGROUP_MAX_DIM = 12,
    HSA_ISA_INFO_WORKGROUP_MAX_SIZE = 13,
    HSA_ISA_INFO_GRID_MAX_DIM = 14,
    HSA_ISA_INFO_GRID_MAX_SIZE = 16,
    HSA_ISA_INFO_FBARRIER_MAX_SIZE = 17,
} hsa_isa_info_t;

typedef enum AQLITE_32_BITS {
    HSA_FP_TYPE_16 = 1,
    HSA_FP_TYPE_32 = 2,
    HSA_FP_TYPE_64 = 4,
} hsa_fp_type_t;

typedef enum AQLITE_32_BITS {
    HSA_FLUSH_MODE_FTZ = 1,
    HSA_FLUSH_MODE_NON_FTZ = 2,
} hsa_flush_mode_t;

typedef enum AQLITE_32_BITS {
    HSA_ROUND_METHOD_SINGLE = 1,
    HSA_ROUND_METHOD_DOUBLE = 2,
} hsa_round_method_t;

typedef enum AQLITE_32_BITS {
    HSA_WAVEFRONT_INFO_SIZE = 0,
} hsa_wavefront_info_t;

typedef enum AQLITE_32_BITS {
    HSA_IOMMU_SUPPORT_NONE = 0,
    HSA_IOMMU_SUPPORT_V2 = 1,
} hsa_amd_iommu_version_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_AGENT_INFO_CHIP_ID = 0xA000,
    HSA_AMD_AGENT_INFO_CACHELINE_SIZE = 0xA001,
    HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xA002,
    HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY = 0xA003,
    HSA_AMD_AGENT_INFO_DRIVER_NODE_ID = 0xA004,
    HSA_AMD_AGENT_INFO_MAX_ADDRESS_WATCH_POINTS = 0xA005,
    HSA_AMD_AGENT_INFO_BDFID = 0xA006,
    HSA_AMD_AGENT_INFO_MEMORY_WIDTH = 0xA007,
    HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY = 0xA008,
    HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xA009,
    HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU = 0xA00A,
    HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU = 0xA00B,
    HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES = 0xA00C,
    HSA_AMD_AGENT_INFO_NUM_SHADER_ARRAYS_PER_SE = 0xA00D,
    HSA_AMD_AGENT_INFO_HDP_FLUSH = 0xA00E,
    HSA_AMD_AGENT_INFO_DOMAIN = 0xA00F,
    HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES = 0xA010,
    HSA_AMD_AGENT_INFO_UUID = 0xA011,
    HSA_AMD_AGENT_INFO_ASIC_REVISION = 0xA012,
    HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS = 0xA013,
    HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT = 0xA014,
    HSA_AMD_AGENT_INFO_MEMORY_AVAIL = 0xA015,
    HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY = 0xA016,
    HSA_AMD_AGENT_INFO_ASIC_FAMILY_ID = 0xA107,
    HSA_AMD_AGENT_INFO_UCODE_VERSION = 0xA108,
    HSA_AMD_AGENT_INFO_SDMA_UCODE_VERSION = 0xA109,
    HSA_AMD_AGENT_INFO_NUM_SDMA_ENG = 0xA10A,
    HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG = 0xA10B,
    HSA_AMD_AGENT_INFO_IOMMU_SUPPORT = 0xA110,
    HSA_AMD_AGENT_INFO_NUM_XCC = 0xA111,
    HSA_AMD_AGENT_INFO_DRIVER_UID = 0xA112,
    HSA_AMD_AGENT_INFO_NEAREST_CPU = 0xA113,
    HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES = 0xA114,
    HSA_AMD_AGENT_INFO_AQL_EXTENSIONS = 0xA115,
    HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_MAX = 0xA116,
    HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_CURRENT = 0xA117,
    HSA_AMD_AGENT_INFO_CLOCK_COUNTERS = 0xA118,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_PM4_EMULATION = 0xA119,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_LUID = 0xA11A,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_HAS_EXPERT_SCHED_MODE = 0xA11B,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_CUID = 0xA11C,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_SIZE = 0xA11D,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_DIM = 0xA11E,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_SIZE = 0xA11F,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_CLUSTER_MAX_DIM = 0xA120,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_CLUSTER_MAX_SIZE = 0xA121,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_DIM = 0xA122,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_MAX_DATA_PREFETCH_REGIONS = 0xA123,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_HOST_ALLOC_DMABUF_SUPPORTED = 0xA124,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_REQUEST_PERSISTING_L2_CACHE_SIZE = 0xA125,
    /** Newer than ROCm 7.2. */
    HSA_AMD_AGENT_INFO_MAX_PERSISTING_L2_CACHE_SIZE = 0xA126,
} hsa_amd_agent_info_t;

/** Newer than ROCm 7.2. */
typedef enum AQLITE_32_BITS {
    HSA_AMD_AGENT_ATTRIBUTE_REQUEST_PERSISTING_L2_CACHE_SIZE = 0,
} hsa_amd_agent_attribute_t;

/** Newer than ROCm 7.2. */
typedef enum AQLITE_32_BITS {
    HSA_AMD_AGENT_PRELOAD_SKIP_CLOCK_SYNC = 1,
    HSA_AMD_AGENT_PRELOAD_SKIP_BLITS = 2,
} hsa_amd_agent_preload_flag_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU = 1,
} hsa_amd_agent_memory_properties_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_COHERENCY_TYPE_COHERENT = 0,
    HSA_AMD_COHERENCY_TYPE_NONCOHERENT = 1,
} hsa_amd_coherency_type_t;

typedef struct hsa_amd_hdp_flush_s {
    uint32_t *HDP_MEM_FLUSH_CNTL;
    uint32_t *HDP_REG_FLUSH_CNTL;
} hsa_amd_hdp_flush_t;

typedef struct hsa_amd_clock_counters_s {
    uint64_t gpu_clock_counter;
    uint64_t cpu_clock_counter;
    uint64_t system_clock_counter;
    uint64_t system_clock_frequency;
} hsa_amd_clock_counters_t;

typedef struct hsa_executable_symbol_s {
    uint64_t handle;
} hsa_executable_symbol_t;

typedef struct hsa_code_object_s {
    uint64_t handle;
} hsa_code_object_t;

typedef struct hsa_callback_data_s {
    uint64_t handle;
} hsa_callback_data_t;

typedef struct hsa_code_symbol_s {
    uint64_t handle;
} hsa_code_symbol_t;

typedef enum AQLITE_32_BITS {
    HSA_EXECUTABLE_STATE_UNFROZEN = 0,
    HSA_EXECUTABLE_STATE_FROZEN = 1,
} hsa_executable_state_t;

typedef enum AQLITE_32_BITS {
    HSA_EXECUTABLE_INFO_PROFILE = 1,
    HSA_EXECUTABLE_INFO_STATE = 2,
    HSA_EXECUTABLE_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 3,
} hsa_executable_info_t;

typedef enum AQLITE_32_BITS {
    HSA_SYMBOL_KIND_VARIABLE = 0,
    HSA_SYMBOL_KIND_KERNEL = 1,
    HSA_SYMBOL_KIND_INDIRECT_FUNCTION = 2,
} hsa_symbol_kind_t;

typedef enum AQLITE_32_BITS {
    HSA_SYMBOL_LINKAGE_MODULE = 0,
    HSA_SYMBOL_LINKAGE_PROGRAM = 1,
} hsa_symbol_linkage_t;

typedef enum AQLITE_32_BITS {
    HSA_VARIABLE_ALLOCATION_AGENT = 0,
    HSA_VARIABLE_ALLOCATION_PROGRAM = 1,
} hsa_variable_allocation_t;

typedef enum AQLITE_32_BITS {
    HSA_VARIABLE_SEGMENT_GLOBAL = 0,
    HSA_VARIABLE_SEGMENT_READONLY = 1,
} hsa_variable_segment_t;

typedef enum AQLITE_32_BITS {
    HSA_EXECUTABLE_SYMBOL_INFO_TYPE = 0,
    HSA_EXECUTABLE_SYMBOL_INFO_NAME_LENGTH = 1,
    HSA_EXECUTABLE_SYMBOL_INFO_NAME = 2,
    HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME_LENGTH = 3,
    HSA_EXECUTABLE_SYMBOL_INFO_MODULE_NAME = 4,
    HSA_EXECUTABLE_SYMBOL_INFO_AGENT = 20,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS = 21,
    HSA_EXECUTABLE_SYMBOL_INFO_LINKAGE = 5,
    HSA_EXECUTABLE_SYMBOL_INFO_IS_DEFINITION = 17,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ALLOCATION = 6,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SEGMENT = 7,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ALIGNMENT = 8,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE = 9,
    HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_IS_CONST = 10,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT = 22,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE = 11,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT = 12,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE = 13,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE = 14,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK = 15,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_CALL_CONVENTION = 18,
    HSA_EXECUTABLE_SYMBOL_INFO_INDIRECT_FUNCTION_OBJECT = 23,
    HSA_EXECUTABLE_SYMBOL_INFO_INDIRECT_FUNCTION_CALL_CONVENTION = 16,
} hsa_executable_symbol_info_t;

typedef enum AQLITE_32_BITS {
    HSA_CODE_OBJECT_TYPE_PROGRAM = 0,
} hsa_code_object_type_t;

typedef enum AQLITE_32_BITS {
    HSA_CODE_OBJECT_INFO_VERSION = 0,
    HSA_CODE_OBJECT_INFO_TYPE = 1,
    HSA_CODE_OBJECT_INFO_ISA = 2,
    HSA_CODE_OBJECT_INFO_MACHINE_MODEL = 3,
    HSA_CODE_OBJECT_INFO_PROFILE = 4,
    HSA_CODE_OBJECT_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 5,
} hsa_code_object_info_t;

typedef enum AQLITE_32_BITS {
    HSA_CODE_SYMBOL_INFO_TYPE = 0,
    HSA_CODE_SYMBOL_INFO_NAME_LENGTH = 1,
    HSA_CODE_SYMBOL_INFO_NAME = 2,
    HSA_CODE_SYMBOL_INFO_MODULE_NAME_LENGTH = 3,
    HSA_CODE_SYMBOL_INFO_MODULE_NAME = 4,
    HSA_CODE_SYMBOL_INFO_LINKAGE = 5,
    HSA_CODE_SYMBOL_INFO_IS_DEFINITION = 17,
    HSA_CODE_SYMBOL_INFO_VARIABLE_ALLOCATION = 6,
    HSA_CODE_SYMBOL_INFO_VARIABLE_SEGMENT = 7,
    HSA_CODE_SYMBOL_INFO_VARIABLE_ALIGNMENT = 8,
    HSA_CODE_SYMBOL_INFO_VARIABLE_SIZE = 9,
    HSA_CODE_SYMBOL_INFO_VARIABLE_IS_CONST = 10,
    HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE = 11,
    HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT = 12,
    HSA_CODE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE = 13,
    HSA_CODE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE = 14,
    HSA_CODE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK = 15,
    HSA_CODE_SYMBOL_INFO_KERNEL_CALL_CONVENTION = 18,
    HSA_CODE_SYMBOL_INFO_INDIRECT_FUNCTION_CALL_CONVENTION = 16,
    HSA_CODE_SYMBOL_INFO_KERNEL_WAVEFRONT_SIZE = 19,
} hsa_code_symbol_info_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_GPU_MEMORY_FAULT_EVENT = 0,
    HSA_AMD_GPU_HW_EXCEPTION_EVENT = 1,
    HSA_AMD_GPU_MEMORY_ERROR_EVENT = 2,
    HSA_AMD_SYSTEM_SHUTDOWN_EVENT = 3,
} hsa_amd_event_type_t;

typedef struct hsa_amd_gpu_memory_fault_info_s {
    hsa_agent_t agent;
    uint64_t virtual_address;
    uint32_t fault_reason_mask;
} hsa_amd_gpu_memory_fault_info_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_HW_EXCEPTION_RESET_TYPE_OTHER = 1,
} hsa_amd_hw_exception_reset_type_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_HW_EXCEPTION_CAUSE_GPU_HANG = 1,
    HSA_AMD_HW_EXCEPTION_CAUSE_ECC = 2,
} hsa_amd_hw_exception_reset_cause_t;

typedef struct hsa_amd_gpu_hw_exception_info_s {
    hsa_agent_t agent;
    hsa_amd_hw_exception_reset_type_t reset_type;
    hsa_amd_hw_exception_reset_cause_t reset_cause;
} hsa_amd_gpu_hw_exception_info_t;

typedef struct hsa_amd_gpu_memory_error_info_s {
    hsa_agent_t agent;
    uint64_t virtual_address;
    uint32_t error_reason_mask;
} hsa_amd_gpu_memory_error_info_t;

typedef struct hsa_amd_event_s {
    hsa_amd_event_type_t event_type;
    union {
        hsa_amd_gpu_memory_fault_info_t memory_fault;
        hsa_amd_gpu_hw_exception_info_t hw_exception;
        hsa_amd_gpu_memory_error_info_t memory_error;
    };
} hsa_amd_event_t;

typedef hsa_status_t (*hsa_amd_system_event_callback_t)(const hsa_amd_event_t *event, void *data);

typedef enum AQLITE_32_BITS {
    HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT = 0,
    HSA_DEFAULT_FLOAT_ROUNDING_MODE_ZERO = 1,
    HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR = 2,
} hsa_default_float_rounding_mode_t;

__extension__ typedef enum {
    HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT = 1,
    HSA_AMD_MEMORY_FAULT_READ_ONLY = 2,
    HSA_AMD_MEMORY_FAULT_NX = 4,
    HSA_AMD_MEMORY_FAULT_HOST_ONLY = 8,
    HSA_AMD_MEMORY_FAULT_DRAMECC = 16,
    HSA_AMD_MEMORY_FAULT_IMPRECISE = 32,
    HSA_AMD_MEMORY_FAULT_SRAMECC = 64,
    HSA_AMD_MEMORY_FAULT_HANG = 0x80000000,
} hsa_amd_memory_fault_reason_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_ERROR_MEMORY_IN_USE = 1,
} hsa_amd_memory_error_reason_t;

typedef enum AQLITE_32_BITS {
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_KIND_PROGRAM = 1,
    HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_KIND_AGENT = 2,
} hsa_ven_amd_loader_loaded_code_object_kind_t;

typedef struct hsa_region_s {
    uint64_t handle;
} hsa_region_t;

typedef struct hsa_amd_memory_pool_s {
    uint64_t handle;
} hsa_amd_memory_pool_t;

typedef void (*hsa_amd_deallocation_callback_t)(void *ptr, void *user_data);

typedef enum AQLITE_32_BITS {
    HSA_ACCESS_PERMISSION_NONE = 0,
    HSA_ACCESS_PERMISSION_RO = 1,
    HSA_ACCESS_PERMISSION_WO = 2,
    HSA_ACCESS_PERMISSION_RW = 3,
} hsa_access_permission_t;

typedef enum AQLITE_32_BITS {
    HSA_REGION_SEGMENT_GLOBAL = 0,
    HSA_REGION_SEGMENT_READONLY = 1,
    HSA_REGION_SEGMENT_PRIVATE = 2,
    HSA_REGION_SEGMENT_GROUP = 3,
    HSA_REGION_SEGMENT_KERNARG = 4,
} hsa_region_segment_t;

typedef enum AQLITE_32_BITS {
    HSA_REGION_GLOBAL_FLAG_KERNARG = 1,
    HSA_REGION_GLOBAL_FLAG_FINE_GRAINED = 2,
    HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED = 4,
    HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED = 8,
} hsa_region_global_flag_t;

typedef enum AQLITE_32_BITS {
    HSA_REGION_INFO_SEGMENT = 0,
    HSA_REGION_INFO_GLOBAL_FLAGS = 1,
    HSA_REGION_INFO_SIZE = 2,
    HSA_REGION_INFO_ALLOC_MAX_SIZE = 4,
    HSA_REGION_INFO_ALLOC_MAX_PRIVATE_WORKGROUP_SIZE = 8,
    HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED = 5,
    HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE = 6,
    HSA_REGION_INFO_RUNTIME_ALLOC_ALIGNMENT = 7,
} hsa_region_info_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_SDMA_ENGINE_0 = 1,
    HSA_AMD_SDMA_ENGINE_1 = 2,
    HSA_AMD_SDMA_ENGINE_2 = 4,
    HSA_AMD_SDMA_ENGINE_3 = 8,
    HSA_AMD_SDMA_ENGINE_4 = 16,
    HSA_AMD_SDMA_ENGINE_5 = 32,
    HSA_AMD_SDMA_ENGINE_6 = 64,
    HSA_AMD_SDMA_ENGINE_7 = 0x80,
    HSA_AMD_SDMA_ENGINE_8 = 0x100,
    HSA_AMD_SDMA_ENGINE_9 = 0x200,
    HSA_AMD_SDMA_ENGINE_10 = 0x400,
    HSA_AMD_SDMA_ENGINE_11 = 0x800,
    HSA_AMD_SDMA_ENGINE_12 = 0x1000,
    HSA_AMD_SDMA_ENGINE_13 = 0x2000,
    HSA_AMD_SDMA_ENGINE_14 = 0x4000,
    HSA_AMD_SDMA_ENGINE_15 = 0x8000,
} hsa_amd_sdma_engine_id_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_REGION_INFO_HOST_ACCESSIBLE = 0xA000,
    HSA_AMD_REGION_INFO_BASE = 0xA001,
    HSA_AMD_REGION_INFO_BUS_WIDTH = 0xA002,
    HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY = 0xA003,
} hsa_amd_region_info_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_SEGMENT_GLOBAL = 0,
    HSA_AMD_SEGMENT_READONLY = 1,
    HSA_AMD_SEGMENT_PRIVATE = 2,
    HSA_AMD_SEGMENT_GROUP = 3,
} hsa_amd_segment_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED = 2,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED = 8,
} hsa_amd_memory_pool_global_flag_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_POOL_LOCATION_CPU = 0,
    HSA_AMD_MEMORY_POOL_LOCATION_GPU = 1,
} hsa_amd_memory_pool_location_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_POOL_INFO_SEGMENT = 0,
    HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS = 1,
    HSA_AMD_MEMORY_POOL_INFO_SIZE = 2,
    HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED = 5,
    HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE = 6,
    HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT = 7,
    HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL = 15,
    HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE = 16,
    HSA_AMD_MEMORY_POOL_INFO_LOCATION = 17,
    HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE = 18,
} hsa_amd_memory_pool_info_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_POOL_STANDARD_FLAG = 0,
    HSA_AMD_MEMORY_POOL_PCIE_FLAG = 1,
    HSA_AMD_MEMORY_POOL_CONTIGUOUS_FLAG = 2,
    HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG = 4,
    HSA_AMD_MEMORY_POOL_UNCACHED_FLAG = 8,
} hsa_amd_memory_pool_flag_t;

typedef enum AQLITE_32_BITS {
    hsaHostToHost = 0,
    hsaHostToDevice = 1,
    hsaDeviceToHost = 2,
    hsaDeviceToDevice = 3,
} hsa_amd_copy_direction_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED = 0,
    HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT = 1,
    HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT = 2,
} hsa_amd_memory_pool_access_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT = 0,
    HSA_AMD_LINK_INFO_TYPE_QPI = 1,
    HSA_AMD_LINK_INFO_TYPE_PCIE = 2,
    HSA_AMD_LINK_INFO_TYPE_INFINBAND = 3,
    HSA_AMD_LINK_INFO_TYPE_XGMI = 4,
} hsa_amd_link_info_type_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS = 0,
    HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS = 1,
    HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO = 2,
} hsa_amd_agent_memory_pool_info_t;

typedef enum AQLITE_32_BITS {
    HSA_EXT_POINTER_TYPE_UNKNOWN = 0,
    HSA_EXT_POINTER_TYPE_HSA = 1,
    HSA_EXT_POINTER_TYPE_LOCKED = 2,
    HSA_EXT_POINTER_TYPE_GRAPHICS = 3,
    HSA_EXT_POINTER_TYPE_IPC = 4,
    HSA_EXT_POINTER_TYPE_RESERVED_ADDR = 5,
    HSA_EXT_POINTER_TYPE_HSA_VMEM = 6,
} hsa_amd_pointer_type_t;

/** Newer than ROCm 7.2. */
typedef enum AQLITE_32_BITS {
    HSA_AMD_POINTER_INFO_ALLOC_FLAG_EXECUTABLE = 1,
    HSA_AMD_POINTER_INFO_ALLOC_FLAG_CONTIGUOUS = 2,
    HSA_AMD_POINTER_INFO_ALLOC_FLAG_NONPAGED = 4,
    HSA_AMD_POINTER_INFO_ALLOC_FLAG_READONLY = 8,
    HSA_AMD_POINTER_INFO_ALLOC_FLAG_HOST_ACCESS = 16,
    HSA_AMD_POINTER_INFO_ALLOC_FLAG_ATOMIC_FULL = 32,
    HSA_AMD_POINTER_INFO_ALLOC_FLAG_ATOMIC_PARTIAL = 64,
} hsa_amd_pointer_info_alloc_flag_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_VMEM_ADDRESS_NO_REGISTER = 1,
} hsa_amd_vmem_address_reserve_flag_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_DMABUF_MAPPING_TYPE_NONE = 0,
    HSA_AMD_DMABUF_MAPPING_TYPE_PCIE = 1,
} hsa_amd_dma_buf_mapping_type_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED = 0,
    HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED = 1,
    HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE = 2,
} hsa_amd_svm_model_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG = 0,
    HSA_AMD_SVM_ATTRIB_READ_ONLY = 1,
    HSA_AMD_SVM_ATTRIB_HIVE_LOCAL = 2,
    HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY = 3,
    HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION = 4,
    HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION = 5,
    HSA_AMD_SVM_ATTRIB_READ_MOSTLY = 6,
    HSA_AMD_SVM_ATTRIB_GPU_EXEC = 7,
    HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE = 0x200,
    HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE = 0x201,
    HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS = 0x202,
    HSA_AMD_SVM_ATTRIB_ACCESS_QUERY = 0x203,
} hsa_amd_svm_attribute_t;

typedef struct hsa_amd_profiling_async_copy_time_s {
    uint64_t start;
    uint64_t end;
} hsa_amd_profiling_async_copy_time_t;

typedef struct hsa_amd_memory_pool_link_info_s {
    uint32_t min_latency;
    uint32_t max_latency;
    uint32_t min_bandwidth;
    uint32_t max_bandwidth;
    bool atomic_support_32bit;
    bool atomic_support_64bit;
    bool coherent_support;
    hsa_amd_link_info_type_t link_type;
    uint32_t numa_distance;
} hsa_amd_memory_pool_link_info_t;

typedef struct hsa_amd_pointer_info_s {
    uint32_t size;
    hsa_amd_pointer_type_t type;
    void *agentBaseAddress;
    void *hostBaseAddress;
    size_t sizeInBytes;
    void *userData;
    hsa_agent_t agentOwner;
    uint32_t global_flags;
    bool registered;
    /** Newer than ROCm 7.2. */
    uint32_t alloc_flags;
} hsa_amd_pointer_info_t;

typedef struct hsa_amd_svm_attribute_pair_s {
    uint64_t attribute;
    uint64_t value;
} hsa_amd_svm_attribute_pair_t;

typedef uint8_t hsa_amd_packet_type8_t;

struct amd_aql_intercept_marker_s;
typedef void (*amd_intercept_marker_handler)(const struct amd_aql_intercept_marker_s *packet,
                                             hsa_queue_t *queue, uint64_t packet_id);

typedef enum AQLITE_32_BITS {
    HSA_PACKET_TYPE_VENDOR_SPECIFIC = 0,
    HSA_PACKET_TYPE_INVALID = 1,
    HSA_PACKET_TYPE_KERNEL_DISPATCH = 2,
    HSA_PACKET_TYPE_BARRIER_AND = 3,
    HSA_PACKET_TYPE_AGENT_DISPATCH = 4,
    HSA_PACKET_TYPE_BARRIER_OR = 5,
} hsa_packet_type_t;

typedef enum AQLITE_32_BITS {
    HSA_FENCE_SCOPE_NONE = 0,
    HSA_FENCE_SCOPE_AGENT = 1,
    HSA_FENCE_SCOPE_SYSTEM = 2,
} hsa_fence_scope_t;

typedef enum AQLITE_32_BITS {
    HSA_PACKET_HEADER_TYPE = 0,
    HSA_PACKET_HEADER_BARRIER = 8,
    HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
    HSA_PACKET_HEADER_ACQUIRE_FENCE_SCOPE = 9,
    HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11,
    HSA_PACKET_HEADER_RELEASE_FENCE_SCOPE = 11,
} hsa_packet_header_t;

typedef enum AQLITE_32_BITS {
    HSA_PACKET_HEADER_WIDTH_TYPE = 8,
    HSA_PACKET_HEADER_WIDTH_BARRIER = 1,
    HSA_PACKET_HEADER_WIDTH_SCACQUIRE_FENCE_SCOPE = 2,
    HSA_PACKET_HEADER_WIDTH_ACQUIRE_FENCE_SCOPE = 2,
    HSA_PACKET_HEADER_WIDTH_SCRELEASE_FENCE_SCOPE = 2,
    HSA_PACKET_HEADER_WIDTH_RELEASE_FENCE_SCOPE = 2,
} hsa_packet_header_width_t;

typedef enum AQLITE_32_BITS {
    HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS = 0,
} hsa_kernel_dispatch_packet_setup_t;

typedef enum AQLITE_32_BITS {
    HSA_KERNEL_DISPATCH_PACKET_SETUP_WIDTH_DIMENSIONS = 2,
} hsa_kernel_dispatch_packet_setup_width_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_PACKET_TYPE_BARRIER_VALUE = 2,
    HSA_AMD_PACKET_TYPE_AIE_ERT = 3,
} hsa_amd_packet_type_t;

typedef struct hsa_kernel_dispatch_packet_s {
    uint16_t header;
    uint16_t setup;
    uint16_t workgroup_size_x;
    uint16_t workgroup_size_y;
    uint16_t workgroup_size_z;
    uint16_t reserved0;
    uint32_t grid_size_x;
    uint32_t grid_size_y;
    uint32_t grid_size_z;
    uint32_t private_segment_size;
    uint32_t group_segment_size;
    uint64_t kernel_object;
    void *kernarg_address;
#ifndef HSA_LARGE_MODEL
    uint32_t reserved1;
#endif
    uint64_t reserved2;
    hsa_signal_t completion_signal;
} hsa_kernel_dispatch_packet_t;

typedef struct hsa_agent_dispatch_packet_s {
    uint16_t header;
    uint16_t type;
    uint32_t reserved0;
    void *return_address;
#ifndef HSA_LARGE_MODEL
    uint32_t reserved1;
#endif
    uint64_t arg[4];
    uint64_t reserved2;
    hsa_signal_t completion_signal;
} hsa_agent_dispatch_packet_t;

typedef struct hsa_barrier_and_packet_s {
    uint16_t header;
    uint16_t reserved0;
    uint32_t reserved1;
    hsa_signal_t dep_signal[5];
    uint64_t reserved2;
    hsa_signal_t completion_signal;
} hsa_barrier_and_packet_t;

typedef struct hsa_barrier_or_packet_s {
    uint16_t header;
    uint16_t reserved0;
    uint32_t reserved1;
    hsa_signal_t dep_signal[5];
    uint64_t reserved2;
    hsa_signal_t completion_signal;
} hsa_barrier_or_packet_t;

typedef struct hsa_amd_vendor_packet_header_s {
    uint16_t header;
    hsa_amd_packet_type8_t AmdFormat;
    uint8_t reserved;
} hsa_amd_vendor_packet_header_t;

typedef int64_t hsa_signal_value_t;

typedef uint32_t hsa_signal_condition32_t;

typedef struct hsa_amd_barrier_value_packet_s {
    hsa_amd_vendor_packet_header_t header;
    uint32_t reserved0;
    hsa_signal_t signal;
    hsa_signal_value_t value;
    hsa_signal_value_t mask;
    hsa_signal_condition32_t cond;
    uint32_t reserved1;
    uint64_t reserved2;
    uint64_t reserved3;
    hsa_signal_t completion_signal;
} hsa_amd_barrier_value_packet_t;

typedef struct hsa_amd_profiling_dispatch_time_s {
    uint64_t start;
    uint64_t end;
} hsa_amd_profiling_dispatch_time_t;

typedef struct amd_aql_intercept_marker_s {
    uint16_t header;
    uint8_t format;
    uint8_t reserved[5];
    amd_intercept_marker_handler callback;
#ifndef HSA_LARGE_MODEL
    uint32_t reserved1;
#endif
    uint64_t user_data[6];
} amd_aql_intercept_marker_t;

#define AMD_AQL_FORMAT_INTERCEPT_MARKER 0xFE

typedef void (*hsa_amd_queue_intercept_packet_writer)(const void *pkts, uint64_t pkt_count);

typedef void (*hsa_amd_queue_intercept_handler)(const void *pkts, uint64_t pkt_count, uint64_t user_pkt_index, void *data, hsa_amd_queue_intercept_packet_writer writer);

typedef void (*hsa_amd_runtime_queue_notifier)(const hsa_queue_t *queue, hsa_agent_t agent, void *data);

typedef enum AQLITE_32_BITS {
    HSA_QUEUE_TYPE_MULTI = 0,
    HSA_QUEUE_TYPE_SINGLE = 1,
    HSA_QUEUE_TYPE_COOPERATIVE = 2,
} hsa_queue_type_t;

typedef enum AQLITE_32_BITS {
    HSA_QUEUE_FEATURE_KERNEL_DISPATCH = 1,
    HSA_QUEUE_FEATURE_AGENT_DISPATCH = 2,
} hsa_queue_feature_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_QUEUE_INFO_AGENT = 0,
    HSA_AMD_QUEUE_INFO_DOORBELL_ID = 1,
    /** Newer than ROCm 7.2. */
    HSA_QUEUE_INFO_USE_COUNT = 2,
    /** Newer than ROCm 7.2. */
    HSA_QUEUE_INFO_HW_ID = 3,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MAJOR = 4,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MINOR = 5,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MAJOR = 6,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MINOR = 7,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_RING_BUFFER = 8,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_PROPERTIES = 9,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_VM_FAULT_STATUS = 10,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_VM_FAULT_ADDRESS = 11,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_VM_FAULT_REASON = 12,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_ENGINE_TYPE = 13,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_SDMA_ENGINE_ID = 14,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_READ_POINTER = 15,
    /** Newer than ROCm 7.2. */
    HSA_AMD_QUEUE_INFO_WRITE_POINTER = 16,
} hsa_queue_info_attribute_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_QUEUE_CREATE_SYSTEM_MEM = 0,
    HSA_AMD_QUEUE_CREATE_DEVICE_MEM_RING_BUF = 1,
    HSA_AMD_QUEUE_CREATE_DEVICE_MEM_QUEUE_DESCRIPTOR = 2,
} hsa_amd_queue_create_flag_t;

/** Newer than ROCm 7.2. */
typedef enum AQLITE_32_BITS {
    HSA_AMD_QUEUE_ENGINE_COMPUTE = 0,
    HSA_AMD_QUEUE_ENGINE_SDMA = 1,
    HSA_AMD_QUEUE_ENGINE_AIE = 2,
} hsa_amd_queue_engine_t;

typedef enum AQLITE_32_BITS {
    HSA_VEN_AMD_PCS_CONFIGURATION_FLAGS_INTERVAL_POWER_OF_2 = 1,
} hsa_ven_amd_pcs_configuration_flags_t;

typedef struct {
    uint64_t pc;
    uint64_t exec_mask;
    uint32_t workgroup_id_x, workgroup_id_y, workgroup_id_z;
    uint32_t wave_in_wg : 6, chiplet : 3, reserved : 23;
    uint32_t hw_id;
    uint32_t reserved0;
    uint64_t reserved1;
    uint64_t timestamp;
    uint64_t correlation_id;
} perf_sample_hosttrap_v1_t;

typedef struct {
    uint64_t pc;
    uint64_t exec_mask;
    uint32_t workgroup_id_x, workgroup_id_y, workgroup_id_z;
    uint32_t wave_in_wg : 6, chiplet : 3, reserved : 23;
    uint32_t hw_id;
    uint32_t perf_snapshot_data;
    uint32_t perf_snapshot_data1;
    uint32_t perf_snapshot_data2;
    uint64_t timestamp;
    uint64_t correlation_id;
} perf_sample_snapshot_v1_t;

typedef struct hsa_signal_group_s {
    uint64_t handle;
} hsa_signal_group_t;

typedef bool (*hsa_amd_signal_handler)(hsa_signal_value_t value, void *data);

typedef enum AQLITE_32_BITS {
    HSA_SIGNAL_CONDITION_EQ = 0,
    HSA_SIGNAL_CONDITION_NE = 1,
    HSA_SIGNAL_CONDITION_LT = 2,
    HSA_SIGNAL_CONDITION_GTE = 3,
} hsa_signal_condition_t;

typedef enum AQLITE_32_BITS {
    HSA_WAIT_STATE_BLOCKED = 0,
    HSA_WAIT_STATE_ACTIVE = 1,
} hsa_wait_state_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_SIGNAL_AMD_GPU_ONLY = 1,
    HSA_AMD_SIGNAL_IPC = 2,
} hsa_amd_signal_attribute_t;

typedef enum AQLITE_32_BITS {
    HSA_ENDIANNESS_LITTLE = 0,
    HSA_ENDIANNESS_BIG = 1,
} hsa_endianness_t;

typedef enum AQLITE_32_BITS {
    HSA_MACHINE_MODEL_SMALL = 0,
    HSA_MACHINE_MODEL_LARGE = 1,
} hsa_machine_model_t;

typedef enum AQLITE_32_BITS {
    HSA_PROFILE_BASE = 0,
    HSA_PROFILE_FULL = 1,
} hsa_profile_t;

typedef enum AQLITE_32_BITS {
    HSA_SYSTEM_INFO_VERSION_MAJOR = 0,
    HSA_SYSTEM_INFO_VERSION_MINOR = 1,
    HSA_SYSTEM_INFO_TIMESTAMP = 2,
    HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY = 3,
    HSA_SYSTEM_INFO_SIGNAL_MAX_WAIT = 4,
    HSA_SYSTEM_INFO_ENDIANNESS = 5,
    HSA_SYSTEM_INFO_MACHINE_MODEL = 6,
    HSA_SYSTEM_INFO_EXTENSIONS = 7,
    HSA_AMD_SYSTEM_INFO_BUILD_VERSION = 0x200,
    HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED = 0x201,
    HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT = 0x202,
    HSA_AMD_SYSTEM_INFO_MWAITX_ENABLED = 0x203,
    HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED = 0x204,
    HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED = 0x205,
    HSA_AMD_SYSTEM_INFO_XNACK_ENABLED = 0x206,
    HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR = 0x207,
    HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR = 0x208,
    /** Newer than ROCm 7.2. */
    HSA_AMD_SYSTEM_INFO_FABRIC_HANDLES_SUPPORTED = 0x209,
    /** Newer than ROCm 7.2. */
    HSA_AMD_SYSTEM_INFO_HOST_ALLOC_DMA_BUF_SUPPORTED = 0x20A,
} hsa_system_info_t;

typedef enum AQLITE_32_BITS {
    HSA_EXTENSION_FINALIZER = 0,
    HSA_EXTENSION_IMAGES = 1,
    HSA_EXTENSION_PERFORMANCE_COUNTERS = 2,
    HSA_EXTENSION_PROFILING_EVENTS = 3,
    HSA_EXTENSION_STD_LAST = 3,
    HSA_AMD_FIRST_EXTENSION = 0x200,
    HSA_EXTENSION_AMD_PROFILER = 0x200,
    HSA_EXTENSION_AMD_LOADER = 0x201,
    HSA_EXTENSION_AMD_AQLPROFILE = 0x202,
    HSA_EXTENSION_AMD_PC_SAMPLING = 0x203,
    HSA_AMD_LAST_EXTENSION = 0x203,
} hsa_extension_t;

typedef enum AQLITE_32_BITS {
    HSA_AMD_LOG_FLAG_BLIT_KERNEL_PKTS = 0,
    HSA_AMD_LOG_FLAG_AQL = 0,
    HSA_AMD_LOG_FLAG_SDMA = 1,
    HSA_AMD_LOG_FLAG_INFO = 2,
} hsa_amd_log_flag_t;

#define HSA_AMD_INTERFACE_VERSION_MAJOR 1

/** Newer than ROCm 7.2. */
#define HSA_AMD_INTERFACE_VERSION_MINOR 33

typedef struct hsa_ext_image_s {
    uint64_t handle;
} hsa_ext_image_t;

typedef struct hsa_ext_sampler_s {
    uint64_t handle;
} hsa_ext_sampler_t;

typedef struct hsa_amd_vmem_alloc_handle_s {
    uint64_t handle;
} hsa_amd_vmem_alloc_handle_t;

typedef struct hsa_ext_program_s {
    uint64_t handle;
} hsa_ext_program_t;

typedef uint32_t hsa_ext_image_channel_type32_t;

typedef uint32_t hsa_ext_image_channel_order32_t;

typedef uint32_t hsa_ext_sampler_addressing_mode32_t;

typedef uint32_t hsa_ext_sampler_coordinate_mode32_t;

typedef uint32_t hsa_ext_sampler_filter_mode32_t;

typedef struct hsa_amd_ipc_memory_s {
    uint32_t handle[8];
} hsa_amd_ipc_memory_t;

typedef hsa_amd_ipc_memory_t hsa_amd_ipc_signal_t;

typedef enum AQLITE_32_BITS {
    HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS = 0x3000,
    HSA_EXT_AGENT_INFO_IMAGE_1DA_MAX_ELEMENTS = 0x3001,
    HSA_EXT_AGENT_INFO_IMAGE_1DB_MAX_ELEMENTS = 0x3002,
    HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS = 0x3003,
    HSA_EXT_AGENT_INFO_IMAGE_2DA_MAX_ELEMENTS = 0x3004,
    HSA_EXT_AGENT_INFO_IMAGE_2DDEPTH_MAX_ELEMENTS = 0x3005,
    HSA_EXT_AGENT_INFO_IMAGE_2DADEPTH_MAX_ELEMENTS = 0x3006,
    HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS = 0x3007,
    HSA_EXT_AGENT_INFO_IMAGE_ARRAY_MAX_LAYERS = 0x3008,
    HSA_EXT_AGENT_INFO_MAX_IMAGE_RD_HANDLES = 0x3009,
    HSA_EXT_AGENT_INFO_MAX_IMAGE_RORW_HANDLES = 0x300A,
    HSA_EXT_AGENT_INFO_MAX_SAMPLER_HANDLERS = 0x300B,
    HSA_EXT_AGENT_INFO_IMAGE_LINEAR_ROW_PITCH_ALIGNMENT = 0x300C,
} hsa_ext_agent_info_t;

typedef enum AQLITE_32_BITS {
    HSA_EXT_IMAGE_GEOMETRY_1D = 0,
    HSA_EXT_IMAGE_GEOMETRY_2D = 1,
    HSA_EXT_IMAGE_GEOMETRY_3D = 2,
    HSA_EXT_IMAGE_GEOMETRY_1DA = 3,
    HSA_EXT_IMAGE_GEOMETRY_2DA = 4,
    HSA_EXT_IMAGE_GEOMETRY_1DB = 5,
    HSA_EXT_IMAGE_GEOMETRY_2DDEPTH = 6,
    HSA_EXT_IMAGE_GEOMETRY_2DADEPTH = 7,
} hsa_ext_image_geometry_t;

typedef enum AQLITE_32_BITS {
    HSA_EXT_IMAGE_DATA_LAYOUT_OPAQUE = 0,
    HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR = 1,
} hsa_ext_image_data_layout_t;

typedef enum AQLITE_32_BITS {
    MEMORY_TYPE_NONE = 0,
    MEMORY_TYPE_PINNED = 1,
} hsa_amd_memory_type_t;

typedef enum AQLITE_32_BITS {
    HSA_EXT_PROGRAM_INFO_MACHINE_MODEL = 0,
    HSA_EXT_PROGRAM_INFO_PROFILE = 1,
    HSA_EXT_PROGRAM_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 2,
} hsa_ext_program_info_t;

typedef struct hsa_ext_image_format_s {
    hsa_ext_image_channel_type32_t channel_type;
    hsa_ext_image_channel_order32_t channel_order;
} hsa_ext_image_format_t;

typedef struct hsa_ext_image_descriptor_s {
    hsa_ext_image_geometry_t geometry;
    size_t width;
    size_t height;
    size_t depth;
    size_t array_size;
    hsa_ext_image_format_t format;
} hsa_ext_image_descriptor_t;

typedef struct hsa_ext_image_data_info_s {
    size_t size;
    size_t alignment;
} hsa_ext_image_data_info_t;

typedef struct hsa_ext_image_region_s {
    hsa_dim3_t offset;
    hsa_dim3_t range;
} hsa_ext_image_region_t;

typedef struct hsa_ext_sampler_descriptor_s {
    hsa_ext_sampler_coordinate_mode32_t coordinate_mode;
    hsa_ext_sampler_filter_mode32_t filter_mode;
    hsa_ext_sampler_addressing_mode32_t address_mode;
} hsa_ext_sampler_descriptor_t;

typedef struct hsa_amd_image_descriptor_s {
    uint32_t version;
    uint32_t deviceID;
    uint32_t data[1];
} hsa_amd_image_descriptor_t;

typedef struct hsa_amd_memory_access_desc_s {
    hsa_access_permission_t permissions;
    hsa_agent_t agent_handle;
} hsa_amd_memory_access_desc_t;

typedef struct hsa_ext_control_directives_s {
    uint64_t control_directives_mask;
    uint16_t break_exceptions_mask;
    uint16_t detect_exceptions_mask;
    uint32_t max_dynamic_group_size;
    uint64_t max_flat_grid_size;
    uint32_t max_flat_workgroup_size;
    uint32_t reserved1;
    uint64_t required_grid_size[3];
    hsa_dim3_t required_workgroup_size;
    uint8_t required_dim;
    uint8_t reserved2[75];
} hsa_ext_control_directives_t;

typedef struct hsa_ext_sampler_descriptor_v2_s {
    hsa_ext_sampler_coordinate_mode32_t coordinate_mode;
    hsa_ext_sampler_filter_mode32_t filter_mode;
    hsa_ext_sampler_addressing_mode32_t address_modes[3];
} hsa_ext_sampler_descriptor_v2_t;

/** Newer than ROCm 7.2. */
typedef struct hsa_amd_external_semaphore_s {
    uint64_t handle;
} hsa_amd_external_semaphore_t;

/** Newer than ROCm 7.2. */
typedef struct hsa_fabric_handle_s {
    uint8_t handle[16];
} hsa_fabric_handle_t;

typedef struct BrigModuleHeader *hsa_ext_module_t;

typedef int hsa_handle_t;

/** Newer than ROCm 7.2. aqlite never looks inside it. */
typedef void hsa_ext_image_descriptor_v2_t;

/** Newer than ROCm 7.2. aqlite never looks inside it. */
typedef void hsa_amd_external_semaphore_handle_descriptor_t;

#if defined(AQLITE_HAS_HSA)

/* ---- Agents and their caches ---- */

/**
 * Calls `callback` for each agent until it returns anything but success, which is the result.
 * The host comes first and the CPU agent last.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_iterate_agents(
    hsa_status_t (*callback)(hsa_agent_t agent, void *data),
    void *data);

/**
 * Answers a query about an agent. A number that does not apply to it is 0.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value);

/**
 * Gives the exception policies that an agent supports: none.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_agent_get_exception_policies(
    hsa_agent_t agent,
    hsa_profile_t profile,
    uint16_t *mask);

/**
 * Gives the type last set. Fine-grained memory is coherent whichever it is.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_coherency_get_type(hsa_agent_t agent, hsa_amd_coherency_type_t *type);

/**
 * Sets the type that `hsa_amd_coherency_get_type` gives.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_coherency_set_type(hsa_agent_t agent, hsa_amd_coherency_type_t type);

/**
 * Refuses the limit as an invalid argument: no agent reclaims scratch memory asynchronously.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_agent_set_async_scratch_limit(hsa_agent_t agent, size_t threshold);

/**
 * Newer than ROCm 7.2. Does now what a GPU's first work would otherwise wait for. `flags` holds
 * `hsa_amd_agent_preload_flag_t` bits; the clocks are read in any case.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_agent_preload(hsa_agent_t agent, uint64_t flags);

/**
 * Newer than ROCm 7.2. Takes a `size_t` of level-2 cache to set aside. No chip that is supported
 * can set any aside, so only 0 is in range.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_agent_set_attribute(
    hsa_agent_t agent,
    hsa_amd_agent_attribute_t attribute,
    void *value);

/**
 * Calls `callback` for each of an agent's data caches, from level 1.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_agent_iterate_caches(
    hsa_agent_t agent,
    hsa_status_t (*callback)(hsa_cache_t cache, void *data),
    void *data);

/**
 * Answers a query about a cache.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_cache_get_info(hsa_cache_t cache, hsa_cache_info_t attribute, void *value);

/* ---- Lists of copies ---- */

/**
 * Newer than ROCm 7.2. Starts each operation as `hsa_amd_memory_async_copy` would. Each lowers its
 * signal by 1 in all, and may raise it meanwhile if it has several entries. If an entry is refused
 * for its range or for a limit, those before it still run, and the rest do not lower their signals.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_async_batch_copy(
    const hsa_amd_memory_copy_op_t *copy_ops,
    uint32_t num_copy_ops,
    uint32_t num_dep_signals,
    const hsa_signal_t *dep_signals);
#endif

#if defined(AQLITE_HAS_CODE_OBJECT)

/* ---- Executables ---- */

/**
 * Makes an empty executable in either state.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_create(
    hsa_profile_t profile,
    hsa_executable_state_t executable_state,
    const char *options,
    hsa_executable_t *executable);

/**
 * Makes an empty executable. AMDGPU kernels carry their own rounding mode, so any will do.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_create_alt(
    hsa_profile_t profile,
    hsa_default_float_rounding_mode_t default_float_rounding_mode,
    const char *options,
    hsa_executable_t *executable);

/**
 * Frees an executable's code and variables, which no dispatch may still use.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_destroy(hsa_executable_t executable);

/**
 * Refuses every code object as incompatible: all AMDGPU code objects are agent code objects.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_load_program_code_object(
    hsa_executable_t executable,
    hsa_code_object_reader_t code_object_reader,
    const char *options,
    hsa_loaded_code_object_t *loaded_code_object);

/**
 * Loads and relocates a code object, or the one that a Clang offload bundle holds for the agent.
 * The variables that it lacks must be defined already. After a failure the executable is unchanged,
 * and `aqlite_code_object_diagnose` gives the cause.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_load_agent_code_object(
    hsa_executable_t executable,
    hsa_agent_t agent,
    hsa_code_object_reader_t code_object_reader,
    const char *options,
    hsa_loaded_code_object_t *loaded_code_object);

/**
 * Ends loading, and makes the symbols' addresses available.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_freeze(hsa_executable_t executable, const char *options);

/**
 * Answers a query about an executable.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_get_info(
    hsa_executable_t executable,
    hsa_executable_info_t attribute,
    void *value);

/**
 * Defines a variable for the code objects of all agents that are loaded later.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_global_variable_define(
    hsa_executable_t executable,
    const char *variable_name,
    void *address);

/**
 * Defines a variable for one agent's code objects that are loaded later.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_agent_global_variable_define(
    hsa_executable_t executable,
    hsa_agent_t agent,
    const char *variable_name,
    void *address);

/**
 * The same for a variable that kernels only read.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_readonly_variable_define(
    hsa_executable_t executable,
    hsa_agent_t agent,
    const char *variable_name,
    void *address);

/**
 * Gives 0 for any executable that exists: a load that would make it invalid is refused.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_validate(hsa_executable_t executable, uint32_t *result);

/**
 * The same as `hsa_executable_validate`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_validate_alt(
    hsa_executable_t executable,
    const char *options,
    uint32_t *result);

/* ---- The code objects of HSA 1.0 ---- */

/**
 * Checks and copies a code object.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_deserialize(
    void *serialized_code_object,
    size_t serialized_code_object_size,
    const char *options,
    hsa_code_object_t *code_object);

/**
 * Copies a code object into memory that `alloc_callback` provides.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_serialize(
    hsa_code_object_t code_object,
    hsa_status_t (*alloc_callback)(size_t size, hsa_callback_data_t data, void **address),
    hsa_callback_data_t callback_data,
    const char *options,
    void **serialized_code_object,
    size_t *serialized_code_object_size);

/**
 * Frees a code object. Executables that were loaded from it go on working.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_destroy(hsa_code_object_t code_object);

/**
 * Answers a query about a code object.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_get_info(
    hsa_code_object_t code_object,
    hsa_code_object_info_t attribute,
    void *value);

/**
 * Loads a code object as `hsa_executable_load_agent_code_object` does.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_load_code_object(
    hsa_executable_t executable,
    hsa_agent_t agent,
    hsa_code_object_t code_object,
    const char *options);

/**
 * Finds a symbol of a code object.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_get_symbol(
    hsa_code_object_t code_object,
    const char *symbol_name,
    hsa_code_symbol_t *symbol);

/**
 * The same with a module's name, which must be null or empty.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_get_symbol_from_name(
    hsa_code_object_t code_object,
    const char *module_name,
    const char *symbol_name,
    hsa_code_symbol_t *symbol);

/**
 * Answers a query about a symbol of a code object.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_symbol_get_info(
    hsa_code_symbol_t code_symbol,
    hsa_code_symbol_info_t attribute,
    void *value);

/**
 * Calls `callback` for each kernel and variable of a code object.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_iterate_symbols(
    hsa_code_object_t code_object,
    hsa_status_t (*callback)(hsa_code_object_t code_object, hsa_code_symbol_t symbol, void *data),
    void *data);

/* ---- Code-object readers ---- */

/**
 * Reads the code object in a regular file.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_reader_create_from_file(
    hsa_file_t file,
    hsa_code_object_reader_t *code_object_reader);

/**
 * Makes a reader of memory, which must stay as it is until the reader is destroyed.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_reader_create_from_memory(
    const void *code_object,
    size_t size,
    hsa_code_object_reader_t *code_object_reader);

/**
 * Destroys a reader. Executables that were loaded from it go on working, but the address that the
 * loader extension gives for their storage is no longer valid.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t code_object_reader);

/* ---- The symbols of executables ---- */

/**
 * Finds an agent's symbol, or with no agent one that all share. A kernel's name ends in `.kd`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_get_symbol_by_name(
    hsa_executable_t executable,
    const char *symbol_name,
    const hsa_agent_t *agent,
    hsa_executable_symbol_t *symbol);

/**
 * Finds a symbol that all agents share, or else one of `agent`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_get_symbol(
    hsa_executable_t executable,
    const char *module_name,
    const char *symbol_name,
    hsa_agent_t agent,
    int32_t call_convention,
    hsa_executable_symbol_t *symbol);

/**
 * Answers a query about a symbol. Addresses are 0 until the executable is frozen.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_symbol_get_info(
    hsa_executable_symbol_t executable_symbol,
    hsa_executable_symbol_info_t attribute,
    void *value);

/**
 * Calls `callback` for every symbol, in the order of their loading or definition.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_iterate_symbols(
    hsa_executable_t executable,
    hsa_status_t (*callback)(hsa_executable_t exec, hsa_executable_symbol_t symbol, void *data),
    void *data);

/**
 * Calls `callback` for one agent's symbols.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_iterate_agent_symbols(
    hsa_executable_t executable,
    hsa_agent_t agent,
    hsa_status_t (*callback)(hsa_executable_t exec, hsa_agent_t agent, hsa_executable_symbol_t symbol, void *data),
    void *data);

/**
 * Calls `callback` for the variables that all agents share.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_executable_iterate_program_symbols(
    hsa_executable_t executable,
    hsa_status_t (*callback)(hsa_executable_t exec, hsa_executable_symbol_t symbol, void *data),
    void *data);
#endif

#if defined(AQLITE_HAS_HSA)

/* ---- Copies and fills ---- */

/**
 * Copies between any two buffers, and returns when it is done.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_memory_copy(void *dst, const void *src, size_t size);

/**
 * Sets `count` words of an allocation or a locked range.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_fill(void *ptr, uint32_t value, size_t count);

/**
 * Copies once every dependency has been seen at 0, and then subtracts 1 from the completion
 * signal. If a dependency's work fails, that signal turns negative instead.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_async_copy(
    void *dst,
    hsa_agent_t dst_agent,
    const void *src,
    hsa_agent_t src_agent,
    size_t size,
    uint32_t num_dep_signals,
    const hsa_signal_t *dep_signals,
    hsa_signal_t completion_signal);

/**
 * The same. The engine must be one of the sixteen, but the runtime chooses.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_async_copy_on_engine(
    void *dst,
    hsa_agent_t dst_agent,
    const void *src,
    hsa_agent_t src_agent,
    size_t size,
    uint32_t num_dep_signals,
    const hsa_signal_t *dep_signals,
    hsa_signal_t completion_signal,
    hsa_amd_sdma_engine_id_t engine_id,
    bool force_copy_on_sdma);

/**
 * Gives the engine that makes copies from one GPU of a hive to another, if the driver recommends
 * one, and otherwise 0.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_get_preferred_copy_engine(
    hsa_agent_t dst_agent,
    hsa_agent_t src_agent,
    uint32_t *recommended_ids_mask);

/**
 * Gives the engines that can copy between two agents: the first, and the preferred one. Only a
 * GPU may be both agents.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_copy_engine_status(
    hsa_agent_t dst_agent,
    hsa_agent_t src_agent,
    uint32_t *engine_ids_mask);

/**
 * As `hsa_amd_memory_async_copy`, for a box. Offsets and the range count bytes, rows and layers.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_async_copy_rect(
    const hsa_pitched_ptr_t *dst,
    const hsa_dim3_t *dst_offset,
    const hsa_pitched_ptr_t *src,
    const hsa_dim3_t *src_offset,
    const hsa_dim3_t *range,
    hsa_agent_t copy_agent,
    hsa_amd_copy_direction_t dir,
    uint32_t num_dep_signals,
    const hsa_signal_t *dep_signals,
    hsa_signal_t completion_signal);

/* ---- System events ---- */

/**
 * Adds a handler for agents' memory faults and resets, for memory that the driver will not free, and
 * for the last `hsa_shut_down`. A fault is logged unless some handler returns `HSA_STATUS_SUCCESS`.
 * Either way the queues concerned fault.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_register_system_event_handler(
    hsa_amd_system_event_callback_t callback,
    void *data);

/**
 * Newer than ROCm 7.2. Gives the driver's event that a GPU fires when it changes `signal`, or 0 if
 * it has none. Signals share events.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_signal_get_event_id(hsa_signal_t signal, uint32_t *event_id);

/**
 * Has `callback` told of each queue that the runtime makes for its own work from now on, such as
 * the one for large copies. It is an intercept queue, and still empty.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_runtime_queue_create_register(
    hsa_amd_runtime_queue_notifier callback,
    void *data);

/* ---- Intercept queues ---- */

/**
 * Creates a queue whose packets pass through interceptors on their way to an agent's queue. The
 * arguments are those of `hsa_queue_create`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_intercept_create(
    hsa_agent_t agent_handle,
    uint32_t size,
    hsa_queue_type32_t type,
    void (*callback)(hsa_status_t status, hsa_queue_t *source, void *data),
    void *data,
    uint32_t private_segment_size,
    uint32_t group_segment_size,
    hsa_queue_t **queue);

/**
 * Puts an interceptor in front of a queue's others, even while packets flow. What it gives to
 * `writer`, in any number of calls before it returns, runs in place of what it got.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_intercept_register(
    hsa_queue_t *queue,
    hsa_amd_queue_intercept_handler callback,
    void *user_data);

/* ---- Memory that processes share ---- */

/**
 * Lets another process on this machine map a whole allocation, for as long as it lives. Host memory
 * keeps its address and contents, and nothing may write it during the first call for it. For VRAM
 * the first call starts a thread that answers such processes.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_ipc_memory_create(void *ptr, size_t len, hsa_amd_ipc_memory_t *handle);

/**
 * Maps what another process has shared, for the listed agents or, with none, for every GPU that
 * can reach it. GPUs cannot reach shared host memory. A process cannot attach VRAM that it has
 * shared itself: that is `HSA_STATUS_ERROR_INVALID_ARGUMENT`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_ipc_memory_attach(
    const hsa_amd_ipc_memory_t *handle,
    size_t len,
    uint32_t num_agents,
    const hsa_agent_t *mapping_agents,
    void **mapped_ptr);

/**
 * Undoes `hsa_amd_ipc_memory_attach`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_ipc_memory_detach(void *mapped_ptr);

/* ---- Instruction sets and wavefronts ---- */

/**
 * Finds an agent's instruction set, or any AMDGPU target such as `amdgcn-amd-amdhsa--gfx1100`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_isa_from_name(const char *name, hsa_isa_t *isa);

/**
 * Calls `callback` for an agent's instruction set, and then for the generic one that covers it.
 * The host has none. HIP and ROCm's OpenCL up to version 6, and LLVM's OpenMP, are given only the
 * first, since some of their releases refuse a GPU with two.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_agent_iterate_isas(
    hsa_agent_t agent,
    hsa_status_t (*callback)(hsa_isa_t isa, void *data),
    void *data);

/**
 * Answers a query about an instruction set. As in ROCr, the name's length counts its terminator.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void *value);

/**
 * The same for the call convention `index`, of which there is one.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_isa_get_info(hsa_isa_t isa, hsa_isa_info_t attribute, uint32_t index, void *value);

/**
 * Gives the exception policies that an instruction set supports: none.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_isa_get_exception_policies(hsa_isa_t isa, hsa_profile_t profile, uint16_t *mask);

/**
 * Says how a multiply-add rounds: once.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_isa_get_round_method(
    hsa_isa_t isa,
    hsa_fp_type_t fp_type,
    hsa_flush_mode_t flush_mode,
    hsa_round_method_t *round_method);

/**
 * Says whether code for one instruction set runs on an agent with another.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_isa_compatible(hsa_isa_t code_object_isa, hsa_isa_t agent_isa, bool *result);

/**
 * Calls `callback` for an instruction set's default kind of wavefront.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_isa_iterate_wavefronts(
    hsa_isa_t isa,
    hsa_status_t (*callback)(hsa_wavefront_t wavefront, void *data),
    void *data);

/**
 * Answers a query about a kind of wavefront.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_wavefront_get_info(
    hsa_wavefront_t wavefront,
    hsa_wavefront_info_t attribute,
    void *value);

/* ---- Allocations, locks and pointers ---- */

/**
 * Allocates whole pages of a region.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_memory_allocate(hsa_region_t region, size_t size, void **ptr);

/**
 * Allocates whole pages of a pool. `flags` holds `hsa_amd_memory_pool_flag_t` bits.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_pool_allocate(
    hsa_amd_memory_pool_t memory_pool,
    size_t size,
    uint32_t flags,
    void **ptr);

/**
 * Frees what either allocator gave. Null is ignored; any other pointer is an invalid allocation.
 * If the driver keeps the memory, the system event handlers get a memory error and the call fails.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_memory_free(void *ptr);

/**
 * The same as `hsa_memory_free`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_pool_free(void *ptr);

/**
 * Lets an agent use a coarse-grained buffer. Others keep their access.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_memory_assign_agent(void *ptr, hsa_agent_t agent, hsa_access_permission_t access);

/**
 * Checks a hint that full-profile agents will use a buffer. They need no preparation.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_memory_register(void *ptr, size_t size);

/**
 * Withdraws the hint.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_memory_deregister(void *ptr, size_t size);

/**
 * Lets these agents use an allocation, beside those that can already. `flags` must be null. As in
 * ROCr, the host is passed over for VRAM that it cannot map.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_agents_allow_access(
    uint32_t num_agents,
    const hsa_agent_t *agents,
    const uint32_t *flags,
    const void *ptr);

/**
 * Lets every agent use some of the program's own memory, at the address given back.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_lock(
    void *host_ptr,
    size_t size,
    hsa_agent_t *agents,
    int num_agent,
    void **agent_ptr);

/**
 * The same, as memory of one of the host's pools. `flags` holds `hsa_amd_memory_pool_flag_t` bits,
 * which change nothing: locked memory is always coherent.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_lock_to_pool(
    void *host_ptr,
    size_t size,
    hsa_agent_t *agents,
    int num_agent,
    hsa_amd_memory_pool_t pool,
    uint32_t flags,
    void **agent_ptr);

/**
 * Undoes one lock that starts at `host_ptr`. What any of those locks gave stays valid until all are
 * undone. As in ROCr, any other pointer is ignored.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_unlock(void *host_ptr);

/**
 * Describes the allocation or locked range that holds `ptr`, in as much of `info` as its `size`
 * allows. If the last three arguments are given, it also lists the agents that can use it.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_pointer_info(
    const void *ptr,
    hsa_amd_pointer_info_t *info,
    void *(*alloc)(size_t size),
    uint32_t *num_agents_accessible,
    hsa_agent_t **accessible);

/**
 * Keeps a pointer with the allocation that holds `ptr`, for `hsa_amd_pointer_info`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_pointer_info_set_userdata(const void *ptr, void *userdata);

/**
 * Has `callback` called once, just before the allocation that holds `ptr` is freed.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_register_deallocation_callback(
    void *ptr,
    hsa_amd_deallocation_callback_t callback,
    void *user_data);

/**
 * Withdraws one such callback.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_deregister_deallocation_callback(
    void *ptr,
    hsa_amd_deallocation_callback_t callback);

/* ---- Regions and memory pools: two views of the same memory ---- */

/**
 * Calls `callback` for an agent's own regions, and then for the host's if it has no kernarg
 * region of its own. A GPU's fine-grained pool is a region only in an xGMI hive, and an
 * extended-scope pool never is.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_agent_iterate_regions(
    hsa_agent_t agent,
    hsa_status_t (*callback)(hsa_region_t region, void *data),
    void *data);

/**
 * Answers a query about a region.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_region_get_info(hsa_region_t region, hsa_region_info_t attribute, void *value);

/**
 * Calls `callback` for each pool that an agent owns.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent,
    hsa_status_t (*callback)(hsa_amd_memory_pool_t memory_pool, void *data),
    void *data);

/**
 * Answers a query about a pool.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_pool_get_info(
    hsa_amd_memory_pool_t memory_pool,
    hsa_amd_memory_pool_info_t attribute,
    void *value);

/**
 * Answers a query about how an agent reaches a pool.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_agent_memory_pool_get_info(
    hsa_agent_t agent,
    hsa_amd_memory_pool_t memory_pool,
    hsa_amd_agent_memory_pool_info_t attribute,
    void *value);

/**
 * Says whether `hsa_amd_memory_migrate` can move memory between two pools: only from a pool to
 * itself.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_pool_can_migrate(
    hsa_amd_memory_pool_t src_memory_pool,
    hsa_amd_memory_pool_t dst_memory_pool,
    bool *result);

/**
 * Succeeds for memory that is of `memory_pool` already, and is otherwise out of resources.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_memory_migrate(
    const void *ptr,
    hsa_amd_memory_pool_t memory_pool,
    uint32_t flags);

/* ---- Timestamps of dispatches and copies ---- */

/**
 * Turns timestamps on or off for a queue's packets that have not started.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t *queue, int enable);

/**
 * Turns timestamps on or off for later asynchronous copies.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_profiling_async_copy_enable(bool enable);

/**
 * Gives the system timestamps of the packet that completed `signal`, or 0 if it was not timed.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_profiling_get_dispatch_time(
    hsa_agent_t agent,
    hsa_signal_t signal,
    hsa_amd_profiling_dispatch_time_t *time);

/**
 * The same for a copy.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_profiling_get_async_copy_time(
    hsa_signal_t signal,
    hsa_amd_profiling_async_copy_time_t *time);

/**
 * Turns one of an agent's own timestamps into a system timestamp.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_profiling_convert_tick_to_system_domain(
    hsa_agent_t agent,
    uint64_t agent_tick,
    uint64_t *system_tick);

/* ---- Queues ---- */

/**
 * Creates a queue on an agent. If it faults, `callback`, which may be null, is called once on
 * the runtime's handler thread. The two segment sizes are hints, and are not needed.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_queue_create(
    hsa_agent_t agent,
    uint32_t size,
    hsa_queue_type32_t type,
    void (*callback)(hsa_status_t status, hsa_queue_t *source, void *data),
    void *data,
    uint32_t private_segment_size,
    uint32_t group_segment_size,
    hsa_queue_t **queue);

/**
 * Creates a queue that the program itself consumes, with its ring in `region`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_soft_queue_create(
    hsa_region_t region,
    uint32_t size,
    hsa_queue_type32_t type,
    uint32_t features,
    hsa_signal_t doorbell_signal,
    hsa_queue_t **queue);

/**
 * Destroys a queue. Running workgroups end first; packets that have not started never run. No
 * interceptor or error callback of the queue starts after it returns. A GPU's cooperative queue and
 * a counted queue are shared, and all this happens only when the last user destroys one.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_queue_destroy(hsa_queue_t *queue);

/**
 * Stops a queue as destroying it would, and keeps it. It does nothing to a soft queue.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_queue_inactivate(hsa_queue_t *queue);

/**
 * Sets which queue's work an agent takes first. A soft queue refuses this and the next three.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t *queue, hsa_amd_queue_priority_t priority);

/**
 * Limits a queue to some compute units. The count is of bits, a multiple of 32; 0 allows all.
 * The answer is `HSA_STATUS_CU_MASK_REDUCED` if `HSA_CU_MASK` has taken some of them away.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_cu_set_mask(
    const hsa_queue_t *queue,
    uint32_t num_cu_mask_count,
    const uint32_t *cu_mask);

/**
 * Gives that many bits of a queue's mask.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_cu_get_mask(
    const hsa_queue_t *queue,
    uint32_t num_cu_mask_count,
    uint32_t *cu_mask);

/**
 * Answers a query about a queue.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_get_info(
    hsa_queue_t *queue,
    hsa_queue_info_attribute_t attribute,
    void *value);

/* ---- Queues from descriptors, and counted queues ---- */

/**
 * Newer than ROCm 7.2. Creates a compute queue for each descriptor, with its priority and mask, and
 * returns the first failure. The queues that were made stay. Rings are in system memory, wherever
 * `flags` would have them.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_create(
    hsa_agent_t agent,
    hsa_amd_queue_create_desc_t *descs,
    uint32_t num_descs);

/**
 * Newer than ROCm 7.2. Gives a new queue while the agent has fewer than `GPU_MAX_HW_QUEUES`, or 4, of
 * this priority from this call, and then the one with the fewest users, at the same address. A
 * fault calls the callback of the user for whom the queue was made, whose `data` must so last as
 * long as the queue, and the queue is not given out again.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_counted_queue_acquire(
    hsa_agent_t agent,
    hsa_queue_type_t type,
    hsa_amd_queue_priority_t priority,
    void (*callback)(hsa_status_t status, hsa_queue_t *source, void *data),
    void *data,
    uint64_t flags,
    hsa_queue_t **queue);

/**
 * Newer than ROCm 7.2. Undoes one `hsa_amd_counted_queue_acquire`. The last user destroys the queue.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_counted_queue_release(hsa_queue_t *queue);
#endif

#if defined(AQLITE_HAS_SAMPLING)

/* ---- PC sampling ---- */

/**
 * Calls back with each way in which an agent can be sampled.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ven_amd_pcs_iterate_configuration(
    hsa_agent_t agent,
    hsa_ven_amd_pcs_iterate_configuration_callback_t configuration_callback,
    void *data);

/**
 * Makes a stopped sampling session. The callback runs on a thread of the session's own, or in poll
 * mode wherever the runtime is polled, when half of `buffer_size` is ready or `latency`
 * microseconds have passed. It may copy in parts; what it leaves is offered again. An agent that
 * has a session is `RESOURCE_BUSY`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ven_amd_pcs_create(
    hsa_agent_t agent,
    hsa_ven_amd_pcs_method_kind_t method,
    hsa_ven_amd_pcs_units_t units,
    size_t interval,
    size_t latency,
    size_t buffer_size,
    hsa_ven_amd_pcs_data_ready_callback_t data_ready_callback,
    void *client_callback_data,
    hsa_ven_amd_pcs_t *pc_sampling);

/**
 * The same, for a session that the caller has made with a GPU's driver, and will destroy there.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ven_amd_pcs_create_from_id(
    uint32_t pcs_id,
    hsa_agent_t agent,
    hsa_ven_amd_pcs_method_kind_t method,
    hsa_ven_amd_pcs_units_t units,
    size_t interval,
    size_t latency,
    size_t buffer_size,
    hsa_ven_amd_pcs_data_ready_callback_t data_ready_callback,
    void *client_callback_data,
    hsa_ven_amd_pcs_t *pc_sampling);

/**
 * Stops a session, delivers what is left, and frees it. The callback is not called after this.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_ven_amd_pcs_destroy(hsa_ven_amd_pcs_t pc_sampling);

/**
 * Starts taking samples, unless the session has already.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ven_amd_pcs_start(hsa_ven_amd_pcs_t pc_sampling);

/**
 * Stops taking samples, and flushes unless it is called from the callback.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_ven_amd_pcs_stop(hsa_ven_amd_pcs_t pc_sampling);

/**
 * Returns once the callback has been offered every sample taken so far. From the callback it is
 * `RESOURCE_BUSY`.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_ven_amd_pcs_flush(hsa_ven_amd_pcs_t pc_sampling);
#endif

/* ---- Signals and their handlers ---- */

/**
 * Creates a signal. Any agent may wait on it, whichever consumers are named.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_signal_create(
    hsa_signal_value_t initial_value,
    uint32_t num_consumers,
    const hsa_agent_t *consumers,
    hsa_signal_t *signal);

#if defined(AQLITE_HAS_HSA)

/**
 * The same, with `hsa_amd_signal_attribute_t` bits. `HSA_AMD_SIGNAL_IPC` lets other processes attach
 * the signal, unless the runtime has a GPU agent: GPUs cannot reach a shared signal.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_signal_create(
    hsa_signal_value_t initial_value,
    uint32_t num_consumers,
    const hsa_agent_t *consumers,
    uint64_t attributes,
    hsa_signal_t *signal);

/**
 * Gives what another process of the same user needs to attach a signal that was created with
 * `HSA_AMD_SIGNAL_IPC`. The handle is valid until this process destroys the signal.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_ipc_signal_create(hsa_signal_t signal, hsa_amd_ipc_signal_t *handle);

/**
 * Attaches another process's signal, until `hsa_signal_destroy`. The value and any failure are
 * shared, and a write in either process wakes waiters, handlers and barriers in both.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_ipc_signal_attach(const hsa_amd_ipc_signal_t *handle, hsa_signal_t *signal);
#endif

/**
 * Destroys a signal. Its handlers, and waits that are asleep, keep it until they are done.
 * Unless it is 0, the stream commands and copies that wait for it fail as cancelled.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_signal_destroy(hsa_signal_t signal);

#if defined(AQLITE_HAS_HSA)

/**
 * Gives the address of a signal's value. A store there wakes nobody, so from now on the signal's
 * waiters look again after naps of up to 8 ms.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_signal_value_pointer(
    hsa_signal_t signal,
    volatile hsa_signal_value_t **value_ptr);

/**
 * Calls `handler` on the runtime's handler thread when the condition holds, with the value that
 * satisfied it. If it returns true it stays, and is called again while the condition holds.
 * Handlers run one at a time, but one that has waited for 100 ms lets others run inside its wait.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_signal_async_handler(
    hsa_signal_t signal,
    hsa_signal_condition_t cond,
    hsa_signal_value_t value,
    hsa_amd_signal_handler handler,
    void *data);

/**
 * Calls `callback` once, soon, on the runtime's handler thread.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_async_function(void (*callback)(void *data), void *data);
#endif

#if defined(AQLITE_HAS_KFD)

/* ---- Shared virtual memory. These calls fail unless there is a GPU whose driver offers it ---- */

/**
 * Sets attributes of the pages that a range touches. An attribute, or an agent's access, may be
 * given only once.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_svm_attributes_set(
    void *ptr,
    size_t size,
    hsa_amd_svm_attribute_pair_t *attribute_list,
    size_t attribute_count);

/**
 * Gives the attributes that all pages of a range have. The prefetch location is that of the
 * last prefetch that has run.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_svm_attributes_get(
    void *ptr,
    size_t size,
    hsa_amd_svm_attribute_pair_t *attribute_list,
    size_t attribute_count);

/**
 * Moves pages to an agent's memory once every dependency has been seen at 0, and then subtracts
 * 1 from the completion signal, if there is one.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_svm_prefetch_async(
    void *ptr,
    size_t size,
    hsa_agent_t agent,
    uint32_t num_dep_signals,
    const hsa_signal_t *dep_signals,
    hsa_signal_t completion_signal);

/**
 * Newer than ROCm 7.2. Once every dependency has been seen at 0, frees the memory behind the whole
 * pages within each range, which then read as zeros. The completion signal, if there is one, loses
 * 1 in all, and may rise meanwhile. The ranges were reserved with
 * `HSA_AMD_VMEM_ADDRESS_NO_REGISTER`, and stay reserved until then. It needs XNACK.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_svm_discard_batch_async(
    void **ptrs,
    size_t *sizes,
    uint32_t count,
    uint32_t num_dep_signals,
    const hsa_signal_t *dep_signals,
    hsa_signal_t completion_signal);

/**
 * Newer than ROCm 7.2. The same, and then each range is prefetched to the GPU at its position in
 * `dst_agents`, or to the last if there are fewer GPUs than ranges.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_svm_discard_and_prefetch_batch_async(
    void **ptrs,
    size_t *sizes,
    uint32_t count,
    const hsa_agent_t *dst_agents,
    uint32_t num_dst_agents,
    uint32_t num_dep_signals,
    const hsa_signal_t *dep_signals,
    hsa_signal_t completion_signal);
#endif

#if defined(AQLITE_HAS_HSA)

/* ---- The system and its extensions ---- */

/**
 * Answers a query about the system. Timestamps count nanoseconds.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value);

/**
 * Gives the name and meaning of a status. It needs no `hsa_init`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_status_string(hsa_status_t status, const char **status_string);

/**
 * Gives an extension's name, whether or not it is supported.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_extension_get_name(uint16_t extension, const char **name);

/**
 * Says whether one version of an extension works.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_system_extension_supported(
    uint16_t extension,
    uint16_t version_major,
    uint16_t version_minor,
    bool *result);

/**
 * Says whether a major version of an extension works, and if so up to which minor version.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_system_major_extension_supported(
    uint16_t extension,
    uint16_t version_major,
    uint16_t *version_minor,
    bool *result);

/**
 * Says whether one version of an extension works on an agent.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_agent_extension_supported(
    uint16_t extension,
    hsa_agent_t agent,
    uint16_t version_major,
    uint16_t version_minor,
    bool *result);

/**
 * Says whether a major version of an extension works on an agent, and up to which minor version.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_agent_major_extension_supported(
    uint16_t extension,
    hsa_agent_t agent,
    uint16_t version_major,
    uint16_t *version_minor,
    bool *result);

/**
 * Fills in the table of functions of one version of an extension.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_system_get_extension_table(
    uint16_t extension,
    uint16_t version_major,
    uint16_t version_minor,
    void *table);

/**
 * Fills in up to `table_length` bytes of an extension's table of functions.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_system_get_major_extension_table(
    uint16_t extension,
    uint16_t version_major,
    size_t table_length,
    void *table);

/* ---- Unsupported calls: each returns `HSA_STATUS_ERROR_NOT_SUPPORTED` ---- */

/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_get_capability(
    hsa_agent_t agent,
    hsa_ext_image_geometry_t geometry,
    const hsa_ext_image_format_t *image_format,
    uint32_t *capability_mask);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_get_capability_with_layout(
    hsa_agent_t agent,
    hsa_ext_image_geometry_t geometry,
    const hsa_ext_image_format_t *image_format,
    hsa_ext_image_data_layout_t image_data_layout,
    uint32_t *capability_mask);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_data_get_info(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_t *image_descriptor,
    hsa_access_permission_t access_permission,
    hsa_ext_image_data_info_t *image_data_info);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_data_get_info_with_layout(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_t *image_descriptor,
    hsa_access_permission_t access_permission,
    hsa_ext_image_data_layout_t image_data_layout,
    size_t image_data_row_pitch,
    size_t image_data_slice_pitch,
    hsa_ext_image_data_info_t *image_data_info);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_create(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_t *image_descriptor,
    const void *image_data,
    hsa_access_permission_t access_permission,
    hsa_ext_image_t *image);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_create_with_layout(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_t *image_descriptor,
    const void *image_data,
    hsa_access_permission_t access_permission,
    hsa_ext_image_data_layout_t image_data_layout,
    size_t image_data_row_pitch,
    size_t image_data_slice_pitch,
    hsa_ext_image_t *image);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_destroy(hsa_agent_t agent, hsa_ext_image_t image);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_copy(
    hsa_agent_t agent,
    hsa_ext_image_t src_image,
    const hsa_dim3_t *src_offset,
    hsa_ext_image_t dst_image,
    const hsa_dim3_t *dst_offset,
    const hsa_dim3_t *range);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_import(
    hsa_agent_t agent,
    const void *src_memory,
    size_t src_row_pitch,
    size_t src_slice_pitch,
    hsa_ext_image_t dst_image,
    const hsa_ext_image_region_t *image_region);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_export(
    hsa_agent_t agent,
    hsa_ext_image_t src_image,
    void *dst_memory,
    size_t dst_row_pitch,
    size_t dst_slice_pitch,
    const hsa_ext_image_region_t *image_region);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_image_clear(
    hsa_agent_t agent,
    hsa_ext_image_t image,
    const void *data,
    const hsa_ext_image_region_t *image_region);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_sampler_create(
    hsa_agent_t agent,
    const hsa_ext_sampler_descriptor_t *sampler_descriptor,
    hsa_ext_sampler_t *sampler);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_sampler_destroy(hsa_agent_t agent, hsa_ext_sampler_t sampler);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_amd_image_get_info_max_dim(
    hsa_agent_t agent,
    hsa_agent_info_t attribute,
    void *value);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_amd_image_create(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_t *image_descriptor,
    const hsa_amd_image_descriptor_t *image_layout,
    const void *image_data,
    hsa_access_permission_t access_permission,
    hsa_ext_image_t *image);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_amd_interop_map_buffer(
    uint32_t num_agents,
    hsa_agent_t *agents,
    hsa_handle_t interop_handle,
    uint32_t flags,
    size_t *size,
    void **ptr,
    size_t *metadata_size,
    const void **metadata);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_amd_interop_unmap_buffer(void *ptr);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_amd_spm_acquire(hsa_agent_t preferred_agent);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_amd_spm_release(hsa_agent_t preferred_agent);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_amd_spm_set_dest_buffer(
    hsa_agent_t preferred_agent,
    size_t size_in_bytes,
    uint32_t *timeout,
    uint32_t *size_copied,
    void *dest,
    bool *is_data_loss);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_program_create(
    hsa_machine_model_t machine_model,
    hsa_profile_t profile,
    hsa_default_float_rounding_mode_t default_float_rounding_mode,
    const char *options,
    hsa_ext_program_t *program);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_program_destroy(hsa_ext_program_t program);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_program_add_module(hsa_ext_program_t program, hsa_ext_module_t module);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_program_iterate_modules(
    hsa_ext_program_t program,
    hsa_status_t (*callback)(hsa_ext_program_t program, hsa_ext_module_t module, void *data),
    void *data);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_program_get_info(
    hsa_ext_program_t program,
    hsa_ext_program_info_t attribute,
    void *value);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_program_finalize(
    hsa_ext_program_t program,
    hsa_isa_t isa,
    int32_t call_convention,
    hsa_ext_control_directives_t control_directives,
    const char *options,
    hsa_code_object_type_t code_object_type,
    hsa_code_object_t *code_object);
/** Waits only for locks. Call it from threads and callbacks. */
hsa_status_t hsa_ext_sampler_create_v2(
    hsa_agent_t agent,
    const hsa_ext_sampler_descriptor_v2_t *sampler_descriptor,
    hsa_ext_sampler_t *sampler);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ext_image_data_get_info_v2(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_v2_t *image_descriptor,
    hsa_access_permission_t access_permission,
    hsa_ext_image_data_info_t *image_data_info);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ext_image_create_v2(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_v2_t *image_descriptor,
    const void *image_data,
    hsa_access_permission_t access_permission,
    hsa_ext_image_t *image);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ext_image_destroy_v2(hsa_agent_t agent, hsa_ext_image_t image);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_ext_image_mipmap_array_get_level(
    hsa_agent_t agent,
    const hsa_ext_image_t *mipmapped_array,
    uint32_t mip_level,
    const hsa_ext_image_descriptor_v2_t *image_descriptor,
    hsa_ext_image_t *level_image_out);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_image_create_v2(
    hsa_agent_t agent,
    const hsa_ext_image_descriptor_v2_t *image_descriptor,
    const hsa_amd_image_descriptor_t *image_layout,
    const void *image_data,
    hsa_access_permission_t access_permission,
    hsa_ext_image_t *image);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_interop_map_buffer_with_size(
    uint32_t num_agents,
    hsa_agent_t *agents,
    hsa_handle_t interop_handle,
    uint32_t flags,
    size_t size_hint,
    size_t *size,
    void **ptr,
    size_t *metadata_size,
    const void **metadata);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_external_semaphore_handle_open(
    hsa_agent_t agent,
    const hsa_amd_external_semaphore_handle_descriptor_t *desc,
    hsa_amd_external_semaphore_t *out_sem);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_external_semaphore_handle_close(hsa_amd_external_semaphore_t sem);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_signal_external_semaphore(
    hsa_queue_t *queue,
    hsa_amd_external_semaphore_t sem,
    uint64_t value);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_queue_wait_external_semaphore(
    hsa_queue_t *queue,
    hsa_amd_external_semaphore_t sem,
    uint64_t value);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_export_fabric_handle(
    hsa_fabric_handle_t *fabric_handle,
    hsa_amd_vmem_alloc_handle_t handle,
    uint64_t flags);

/**
 * Newer than ROCm 7.2.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_import_fabric_handle(
    hsa_fabric_handle_t fabric_handle,
    hsa_amd_vmem_alloc_handle_t *handle);
#endif

#if defined(AQLITE_HAS_KFD)

/* ---- Virtual-memory management, and dma-bufs ---- */

/**
 * The same as `hsa_amd_vmem_address_reserve_align` with the default alignment.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_address_reserve(void **va, size_t size, uint64_t address, uint64_t flags);

/**
 * Sets addresses aside for `hsa_amd_vmem_map`, at `address` if that is possible. With
 * `HSA_AMD_VMEM_ADDRESS_NO_REGISTER` they are ordinary zeroed memory instead, of any size.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_address_reserve_align(
    void **va,
    size_t size,
    uint64_t address,
    uint64_t alignment,
    uint64_t flags);

/**
 * Gives back a whole reservation in which nothing is mapped.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_address_free(void *va, size_t size);

/**
 * Creates whole pages of a pool's memory, with no address. `flags` must be 0.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_handle_create(
    hsa_amd_memory_pool_t pool,
    size_t size,
    hsa_amd_memory_type_t type,
    uint64_t flags,
    hsa_amd_vmem_alloc_handle_t *memory_handle);

/**
 * Gives up one reference. The memory goes once it has none, and is mapped nowhere.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_handle_release(hsa_amd_vmem_alloc_handle_t memory_handle);

/**
 * Puts whole pages of memory, from `in_offset` on, at reserved addresses where nothing is mapped.
 * No agent can use them before `hsa_amd_vmem_set_access`. `flags` must be 0.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_map(
    void *va,
    size_t size,
    size_t in_offset,
    hsa_amd_vmem_alloc_handle_t memory_handle,
    uint64_t flags);

/**
 * Undoes the mappings that make up exactly this range.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_unmap(void *va, size_t size);

/**
 * Sets what the listed agents may do with the mappings that make up exactly this range. An agent
 * that may write may read too.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_set_access(
    void *va,
    size_t size,
    const hsa_amd_memory_access_desc_t *desc,
    size_t desc_cnt);

/**
 * Gives what an agent may do with the mapping that holds `va`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_get_access(
    void *va,
    hsa_access_permission_t *perms,
    hsa_agent_t agent_handle);

/**
 * Gives a new descriptor, which keeps the memory until it is closed. `flags` must be 0.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_export_shareable_handle(
    int *dmabuf_fd,
    hsa_amd_vmem_alloc_handle_t handle,
    uint64_t flags);

/**
 * Gives a reference to the memory of a descriptor that this or another process has exported.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_import_shareable_handle(
    int dmabuf_fd,
    hsa_amd_vmem_alloc_handle_t *handle);

/**
 * Gives another reference to the memory that is mapped at `addr`.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_retain_alloc_handle(
    hsa_amd_vmem_alloc_handle_t *memory_handle,
    void *addr);

/**
 * Gives the pool and the type that memory was created with.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_vmem_get_alloc_properties_from_handle(
    hsa_amd_vmem_alloc_handle_t memory_handle,
    hsa_amd_memory_pool_t *pool,
    hsa_amd_memory_type_t *type);

/**
 * Gives a dma-buf of the VRAM allocation that holds a range, and the range's offset in it. It also
 * reaches any allocation that shares a block with this one.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_portable_export_dmabuf(
    const void *ptr,
    size_t size,
    int *dmabuf,
    uint64_t *offset);

/**
 * The same. With `HSA_AMD_DMABUF_MAPPING_TYPE_PCIE` it refuses VRAM that other devices cannot
 * reach, for lack of a large BAR.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_portable_export_dmabuf_v2(
    const void *ptr,
    size_t size,
    int *dmabuf,
    uint64_t *offset,
    uint64_t flags);

/**
 * Closes a dma-buf.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_portable_close_dmabuf(int dmabuf);
#endif

/* ---- Waiting for signals ---- */

/**
 * Waits until the condition holds or `timeout_hint` nanoseconds have passed, and returns the last
 * value seen. An active wait never sleeps. With no such signal, or once the runtime has shut
 * down, it returns a value that does not satisfy the condition. With no timeout, if the work that
 * was to complete the signal has failed, it logs the cause and aborts the process.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_signal_value_t hsa_signal_wait_relaxed(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t compare_value,
    uint64_t timeout_hint,
    hsa_wait_state_t wait_state_hint);
/** May wait for work. Call it from threads and callbacks. */
hsa_signal_value_t hsa_signal_wait_scacquire(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t compare_value,
    uint64_t timeout_hint,
    hsa_wait_state_t wait_state_hint);
/** May wait for work. Call it from threads and callbacks. */
hsa_signal_value_t hsa_signal_wait_acquire(
    hsa_signal_t signal,
    hsa_signal_condition_t condition,
    hsa_signal_value_t compare_value,
    uint64_t timeout_hint,
    hsa_wait_state_t wait_state_hint);

#if defined(AQLITE_HAS_HSA)

/**
 * Waits until any condition holds. Returns the first such one's index, and gives its value in
 * `satisfying_value`, which may be null. A timeout or a bad argument returns `UINT32_MAX`. Null
 * and stale signals are passed over. With no timeout, it aborts as `hsa_signal_wait` does once the
 * work of every signal has failed.
 * May wait for work. Call it from threads and callbacks.
 */
uint32_t hsa_amd_signal_wait_any(
    uint32_t signal_count,
    hsa_signal_t *signals,
    hsa_signal_condition_t *conds,
    hsa_signal_value_t *values,
    uint64_t timeout_hint,
    hsa_wait_state_t wait_hint,
    hsa_signal_value_t *satisfying_value);

/**
 * Waits until each condition has been seen to hold, in order, and returns 0. It gives the values in
 * `satisfying_values`, which may be null; a null or stale signal counts as satisfied by 0. A timeout
 * or a bad argument returns `UINT32_MAX`. With no timeout, it aborts as `hsa_signal_wait` does.
 * May wait for work. Call it from threads and callbacks.
 */
uint32_t hsa_amd_signal_wait_all(
    uint32_t signal_count,
    hsa_signal_t *signals,
    hsa_signal_condition_t *conds,
    hsa_signal_value_t *values,
    uint64_t timeout_hint,
    hsa_wait_state_t wait_hint,
    hsa_signal_value_t *satisfying_values);

/**
 * Makes a list of signals to wait on together.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_signal_group_create(
    uint32_t num_signals,
    const hsa_signal_t *signals,
    uint32_t num_consumers,
    const hsa_agent_t *consumers,
    hsa_signal_group_t *signal_group);

/**
 * Destroys a group, and leaves its signals alone.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_signal_group_destroy(hsa_signal_group_t signal_group);

/**
 * Waits until any signal of a group satisfies its condition, and gives that signal and its value.
 * It aborts as `hsa_signal_wait` does once the work of every signal has failed.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_signal_group_wait_any_relaxed(
    hsa_signal_group_t signal_group,
    const hsa_signal_condition_t *conditions,
    const hsa_signal_value_t *compare_values,
    hsa_wait_state_t wait_state_hint,
    hsa_signal_t *signal,
    hsa_signal_value_t *value);
/** May wait for work. Call it from threads and callbacks. */
hsa_status_t hsa_signal_group_wait_any_scacquire(
    hsa_signal_group_t signal_group,
    const hsa_signal_condition_t *conditions,
    const hsa_signal_value_t *compare_values,
    hsa_wait_state_t wait_state_hint,
    hsa_signal_t *signal,
    hsa_signal_value_t *value);
#endif

#if defined(AQLITE_HAS_LINUX)

/* ---- AMD's switch for logging ---- */

/**
 * If any bit of the eight bytes at `flags` is set, shows every message, in `file`, which is a
 * `FILE *`, or with null where they went before. With no bit set, or at the last `hsa_shut_down`,
 * the level goes back, and a file gives way to standard error.
 * Waits only for locks. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_enable_logging(uint8_t *flags, void *file);

/* ---- Moving bytes between a file and an agent's memory ---- */

/**
 * Reads `size` bytes of a file, or up to its end, into an allocation. `size_copied` gets their
 * number, and `status` 0 or minus the `errno`; either may be null.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_ais_file_read(
    hsa_amd_ais_file_handle_t handle,
    void *devicePtr,
    uint64_t size,
    int64_t file_offset,
    uint64_t *size_copied,
    int32_t *status);

/**
 * The same, from the allocation to the file.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_amd_ais_file_write(
    hsa_amd_ais_file_handle_t handle,
    void *devicePtr,
    uint64_t size,
    int64_t file_offset,
    uint64_t *size_copied,
    int32_t *status);
#endif

/* ---- Atomic operations on a queue's indices ---- */

/**
 * The id of the next packet to consume.
 * Never waits. Call it anywhere.
 */
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_load_read_index_acquire(const hsa_queue_t *queue);

/**
 * For a soft queue's consumer: frees the slots before `value`.
 * Never waits. Call it anywhere.
 */
void hsa_queue_store_read_index_relaxed(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
void hsa_queue_store_read_index_screlease(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
void hsa_queue_store_read_index_release(const hsa_queue_t *queue, uint64_t value);

/**
 * The id of the next packet to reserve.
 * Never waits. Call it anywhere.
 */
uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_load_write_index_scacquire(const hsa_queue_t *queue);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_load_write_index_acquire(const hsa_queue_t *queue);

/**
 * For a single producer: reserves the slots before `value`.
 * Never waits. Call it anywhere.
 */
void hsa_queue_store_write_index_relaxed(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
void hsa_queue_store_write_index_screlease(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
void hsa_queue_store_write_index_release(const hsa_queue_t *queue, uint64_t value);

/**
 * Reserves `value` slots, and returns the first one's id. The caller then waits for room.
 * Never waits. Call it anywhere.
 */
uint64_t hsa_queue_add_write_index_relaxed(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_add_write_index_scacquire(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_add_write_index_scacq_screl(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_add_write_index_acquire(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_add_write_index_release(const hsa_queue_t *queue, uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_add_write_index_acq_rel(const hsa_queue_t *queue, uint64_t value);

/**
 * Sets the write index if it is `expected`, and returns the old one.
 * Never waits. Call it anywhere.
 */
uint64_t hsa_queue_cas_write_index_relaxed(
    const hsa_queue_t *queue,
    uint64_t expected,
    uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_cas_write_index_scacquire(
    const hsa_queue_t *queue,
    uint64_t expected,
    uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_cas_write_index_screlease(
    const hsa_queue_t *queue,
    uint64_t expected,
    uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_cas_write_index_scacq_screl(
    const hsa_queue_t *queue,
    uint64_t expected,
    uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_cas_write_index_acquire(
    const hsa_queue_t *queue,
    uint64_t expected,
    uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_cas_write_index_release(
    const hsa_queue_t *queue,
    uint64_t expected,
    uint64_t value);
/** Never waits. Call it anywhere. */
uint64_t hsa_queue_cas_write_index_acq_rel(
    const hsa_queue_t *queue,
    uint64_t expected,
    uint64_t value);

/* ---- Atomic operations on a signal's value ---- */

/**
 * Reads the value.
 * Never waits. Call it anywhere.
 */
hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_load_scacquire(hsa_signal_t signal);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_load_acquire(hsa_signal_t signal);

/**
 * Sets the value and wakes what waits for it. On a doorbell, it rings.
 * Never waits. Call it anywhere.
 */
void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_store_release(hsa_signal_t signal, hsa_signal_value_t value);

/**
 * Sets the value and wakes nobody.
 * Never waits. Call it anywhere.
 */
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_silent_store_screlease(hsa_signal_t signal, hsa_signal_value_t value);

/**
 * Sets the value, and returns the old one.
 * Never waits. Call it anywhere.
 */
hsa_signal_value_t hsa_signal_exchange_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_exchange_scacquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_exchange_screlease(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_exchange_scacq_screl(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_exchange_acquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_exchange_release(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_exchange_acq_rel(hsa_signal_t signal, hsa_signal_value_t value);

/**
 * Sets the value if it is `expected`, and returns the old one.
 * Never waits. Call it anywhere.
 */
hsa_signal_value_t hsa_signal_cas_relaxed(
    hsa_signal_t signal,
    hsa_signal_value_t expected,
    hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_cas_scacquire(
    hsa_signal_t signal,
    hsa_signal_value_t expected,
    hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_cas_screlease(
    hsa_signal_t signal,
    hsa_signal_value_t expected,
    hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_cas_scacq_screl(
    hsa_signal_t signal,
    hsa_signal_value_t expected,
    hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_cas_acquire(
    hsa_signal_t signal,
    hsa_signal_value_t expected,
    hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_cas_release(
    hsa_signal_t signal,
    hsa_signal_value_t expected,
    hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
hsa_signal_value_t hsa_signal_cas_acq_rel(
    hsa_signal_t signal,
    hsa_signal_value_t expected,
    hsa_signal_value_t value);

/**
 * Adds to the value.
 * Never waits. Call it anywhere.
 */
void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_add_scacquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_add_screlease(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_add_scacq_screl(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_add_acquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_add_release(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_add_acq_rel(hsa_signal_t signal, hsa_signal_value_t value);

/**
 * Subtracts from the value.
 * Never waits. Call it anywhere.
 */
void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_subtract_scacquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_subtract_screlease(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_subtract_scacq_screl(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_subtract_acquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_subtract_release(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_subtract_acq_rel(hsa_signal_t signal, hsa_signal_value_t value);

/**
 * Clears the bits that `value` lacks.
 * Never waits. Call it anywhere.
 */
void hsa_signal_and_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_and_scacquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_and_screlease(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_and_scacq_screl(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_and_acquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_and_release(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_and_acq_rel(hsa_signal_t signal, hsa_signal_value_t value);

/**
 * Sets the bits of `value`.
 * Never waits. Call it anywhere.
 */
void hsa_signal_or_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_or_scacquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_or_screlease(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_or_scacq_screl(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_or_acquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_or_release(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_or_acq_rel(hsa_signal_t signal, hsa_signal_value_t value);

/**
 * Flips the bits of `value`.
 * Never waits. Call it anywhere.
 */
void hsa_signal_xor_relaxed(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_xor_scacquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_xor_screlease(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_xor_scacq_screl(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_xor_acquire(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_xor_release(hsa_signal_t signal, hsa_signal_value_t value);
/** Never waits. Call it anywhere. */
void hsa_signal_xor_acq_rel(hsa_signal_t signal, hsa_signal_value_t value);

#if defined(AQLITE_HAS_HSA)

/* ---- Starting and stopping the runtime ---- */

/**
 * Starts the runtime, or counts one more user of it. It starts no thread.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_init(void);

/**
 * Undoes one `hsa_init`. The last call stops all queues, ends all waits, waits for running kernels
 * and callbacks, and frees everything. Any callback may make it. If other calls are under way, the
 * last of them to return frees the memory.
 * May wait for work. Call it from threads and callbacks.
 */
hsa_status_t hsa_shut_down(void);
#endif

#if defined(AQLITE_HAS_TOOLS)

typedef struct CoreApiTable {
    ApiTableVersion version;
    __typeof__(hsa_init) *hsa_init_fn;
    __typeof__(hsa_shut_down) *hsa_shut_down_fn;
    __typeof__(hsa_system_get_info) *hsa_system_get_info_fn;
    __typeof__(hsa_system_extension_supported) *hsa_system_extension_supported_fn;
    __typeof__(hsa_system_get_extension_table) *hsa_system_get_extension_table_fn;
    __typeof__(hsa_iterate_agents) *hsa_iterate_agents_fn;
    __typeof__(hsa_agent_get_info) *hsa_agent_get_info_fn;
    __typeof__(hsa_queue_create) *hsa_queue_create_fn;
    __typeof__(hsa_soft_queue_create) *hsa_soft_queue_create_fn;
    __typeof__(hsa_queue_destroy) *hsa_queue_destroy_fn;
    __typeof__(hsa_queue_inactivate) *hsa_queue_inactivate_fn;
    __typeof__(hsa_queue_load_read_index_scacquire) *hsa_queue_load_read_index_scacquire_fn;
    __typeof__(hsa_queue_load_read_index_relaxed) *hsa_queue_load_read_index_relaxed_fn;
    __typeof__(hsa_queue_load_write_index_scacquire) *hsa_queue_load_write_index_scacquire_fn;
    __typeof__(hsa_queue_load_write_index_relaxed) *hsa_queue_load_write_index_relaxed_fn;
    __typeof__(hsa_queue_store_write_index_relaxed) *hsa_queue_store_write_index_relaxed_fn;
    __typeof__(hsa_queue_store_write_index_screlease) *hsa_queue_store_write_index_screlease_fn;
    __typeof__(hsa_queue_cas_write_index_scacq_screl) *hsa_queue_cas_write_index_scacq_screl_fn;
    __typeof__(hsa_queue_cas_write_index_scacquire) *hsa_queue_cas_write_index_scacquire_fn;
    __typeof__(hsa_queue_cas_write_index_relaxed) *hsa_queue_cas_write_index_relaxed_fn;
    __typeof__(hsa_queue_cas_write_index_screlease) *hsa_queue_cas_write_index_screlease_fn;
    __typeof__(hsa_queue_add_write_index_scacq_screl) *hsa_queue_add_write_index_scacq_screl_fn;
    __typeof__(hsa_queue_add_write_index_scacquire) *hsa_queue_add_write_index_scacquire_fn;
    __typeof__(hsa_queue_add_write_index_relaxed) *hsa_queue_add_write_index_relaxed_fn;
    __typeof__(hsa_queue_add_write_index_screlease) *hsa_queue_add_write_index_screlease_fn;
    __typeof__(hsa_queue_store_read_index_relaxed) *hsa_queue_store_read_index_relaxed_fn;
    __typeof__(hsa_queue_store_read_index_screlease) *hsa_queue_store_read_index_screlease_fn;
    __typeof__(hsa_agent_iterate_regions) *hsa_agent_iterate_regions_fn;
    __typeof__(hsa_region_get_info) *hsa_region_get_info_fn;
    __typeof__(hsa_agent_get_exception_policies) *hsa_agent_get_exception_policies_fn;
    __typeof__(hsa_agent_extension_supported) *hsa_agent_extension_supported_fn;
    __typeof__(hsa_memory_register) *hsa_memory_register_fn;
    __typeof__(hsa_memory_deregister) *hsa_memory_deregister_fn;
    __typeof__(hsa_memory_allocate) *hsa_memory_allocate_fn;
    __typeof__(hsa_memory_free) *hsa_memory_free_fn;
    __typeof__(hsa_memory_copy) *hsa_memory_copy_fn;
    __typeof__(hsa_memory_assign_agent) *hsa_memory_assign_agent_fn;
    __typeof__(hsa_signal_create) *hsa_signal_create_fn;
    __typeof__(hsa_signal_destroy) *hsa_signal_destroy_fn;
    __typeof__(hsa_signal_load_relaxed) *hsa_signal_load_relaxed_fn;
    __typeof__(hsa_signal_load_scacquire) *hsa_signal_load_scacquire_fn;
    __typeof__(hsa_signal_store_relaxed) *hsa_signal_store_relaxed_fn;
    __typeof__(hsa_signal_store_screlease) *hsa_signal_store_screlease_fn;
    __typeof__(hsa_signal_wait_relaxed) *hsa_signal_wait_relaxed_fn;
    __typeof__(hsa_signal_wait_scacquire) *hsa_signal_wait_scacquire_fn;
    __typeof__(hsa_signal_and_relaxed) *hsa_signal_and_relaxed_fn;
    __typeof__(hsa_signal_and_scacquire) *hsa_signal_and_scacquire_fn;
    __typeof__(hsa_signal_and_screlease) *hsa_signal_and_screlease_fn;
    __typeof__(hsa_signal_and_scacq_screl) *hsa_signal_and_scacq_screl_fn;
    __typeof__(hsa_signal_or_relaxed) *hsa_signal_or_relaxed_fn;
    __typeof__(hsa_signal_or_scacquire) *hsa_signal_or_scacquire_fn;
    __typeof__(hsa_signal_or_screlease) *hsa_signal_or_screlease_fn;
    __typeof__(hsa_signal_or_scacq_screl) *hsa_signal_or_scacq_screl_fn;
    __typeof__(hsa_signal_xor_relaxed) *hsa_signal_xor_relaxed_fn;
    __typeof__(hsa_signal_xor_scacquire) *hsa_signal_xor_scacquire_fn;
    __typeof__(hsa_signal_xor_screlease) *hsa_signal_xor_screlease_fn;
    __typeof__(hsa_signal_xor_scacq_screl) *hsa_signal_xor_scacq_screl_fn;
    __typeof__(hsa_signal_exchange_relaxed) *hsa_signal_exchange_relaxed_fn;
    __typeof__(hsa_signal_exchange_scacquire) *hsa_signal_exchange_scacquire_fn;
    __typeof__(hsa_signal_exchange_screlease) *hsa_signal_exchange_screlease_fn;
    __typeof__(hsa_signal_exchange_scacq_screl) *hsa_signal_exchange_scacq_screl_fn;
    __typeof__(hsa_signal_add_relaxed) *hsa_signal_add_relaxed_fn;
    __typeof__(hsa_signal_add_scacquire) *hsa_signal_add_scacquire_fn;
    __typeof__(hsa_signal_add_screlease) *hsa_signal_add_screlease_fn;
    __typeof__(hsa_signal_add_scacq_screl) *hsa_signal_add_scacq_screl_fn;
    __typeof__(hsa_signal_subtract_relaxed) *hsa_signal_subtract_relaxed_fn;
    __typeof__(hsa_signal_subtract_scacquire) *hsa_signal_subtract_scacquire_fn;
    __typeof__(hsa_signal_subtract_screlease) *hsa_signal_subtract_screlease_fn;
    __typeof__(hsa_signal_subtract_scacq_screl) *hsa_signal_subtract_scacq_screl_fn;
    __typeof__(hsa_signal_cas_relaxed) *hsa_signal_cas_relaxed_fn;
    __typeof__(hsa_signal_cas_scacquire) *hsa_signal_cas_scacquire_fn;
    __typeof__(hsa_signal_cas_screlease) *hsa_signal_cas_screlease_fn;
    __typeof__(hsa_signal_cas_scacq_screl) *hsa_signal_cas_scacq_screl_fn;
    __typeof__(hsa_isa_from_name) *hsa_isa_from_name_fn;
    __typeof__(hsa_isa_get_info) *hsa_isa_get_info_fn;
    __typeof__(hsa_isa_compatible) *hsa_isa_compatible_fn;
    __typeof__(hsa_code_object_serialize) *hsa_code_object_serialize_fn;
    __typeof__(hsa_code_object_deserialize) *hsa_code_object_deserialize_fn;
    __typeof__(hsa_code_object_destroy) *hsa_code_object_destroy_fn;
    __typeof__(hsa_code_object_get_info) *hsa_code_object_get_info_fn;
    __typeof__(hsa_code_object_get_symbol) *hsa_code_object_get_symbol_fn;
    __typeof__(hsa_code_symbol_get_info) *hsa_code_symbol_get_info_fn;
    __typeof__(hsa_code_object_iterate_symbols) *hsa_code_object_iterate_symbols_fn;
    __typeof__(hsa_executable_create) *hsa_executable_create_fn;
    __typeof__(hsa_executable_destroy) *hsa_executable_destroy_fn;
    __typeof__(hsa_executable_load_code_object) *hsa_executable_load_code_object_fn;
    __typeof__(hsa_executable_freeze) *hsa_executable_freeze_fn;
    __typeof__(hsa_executable_get_info) *hsa_executable_get_info_fn;
    __typeof__(hsa_executable_global_variable_define) *hsa_executable_global_variable_define_fn;
    __typeof__(hsa_executable_agent_global_variable_define) *hsa_executable_agent_global_variable_define_fn;
    __typeof__(hsa_executable_readonly_variable_define) *hsa_executable_readonly_variable_define_fn;
    __typeof__(hsa_executable_validate) *hsa_executable_validate_fn;
    __typeof__(hsa_executable_get_symbol) *hsa_executable_get_symbol_fn;
    __typeof__(hsa_executable_symbol_get_info) *hsa_executable_symbol_get_info_fn;
    __typeof__(hsa_executable_iterate_symbols) *hsa_executable_iterate_symbols_fn;
    __typeof__(hsa_status_string) *hsa_status_string_fn;
    __typeof__(hsa_extension_get_name) *hsa_extension_get_name_fn;
    __typeof__(hsa_system_major_extension_supported) *hsa_system_major_extension_supported_fn;
    __typeof__(hsa_system_get_major_extension_table) *hsa_system_get_major_extension_table_fn;
    __typeof__(hsa_agent_major_extension_supported) *hsa_agent_major_extension_supported_fn;
    __typeof__(hsa_cache_get_info) *hsa_cache_get_info_fn;
    __typeof__(hsa_agent_iterate_caches) *hsa_agent_iterate_caches_fn;
    __typeof__(hsa_signal_silent_store_relaxed) *hsa_signal_silent_store_relaxed_fn;
    __typeof__(hsa_signal_silent_store_screlease) *hsa_signal_silent_store_screlease_fn;
    __typeof__(hsa_signal_group_create) *hsa_signal_group_create_fn;
    __typeof__(hsa_signal_group_destroy) *hsa_signal_group_destroy_fn;
    __typeof__(hsa_signal_group_wait_any_scacquire) *hsa_signal_group_wait_any_scacquire_fn;
    __typeof__(hsa_signal_group_wait_any_relaxed) *hsa_signal_group_wait_any_relaxed_fn;
    __typeof__(hsa_agent_iterate_isas) *hsa_agent_iterate_isas_fn;
    __typeof__(hsa_isa_get_info_alt) *hsa_isa_get_info_alt_fn;
    __typeof__(hsa_isa_get_exception_policies) *hsa_isa_get_exception_policies_fn;
    __typeof__(hsa_isa_get_round_method) *hsa_isa_get_round_method_fn;
    __typeof__(hsa_wavefront_get_info) *hsa_wavefront_get_info_fn;
    __typeof__(hsa_isa_iterate_wavefronts) *hsa_isa_iterate_wavefronts_fn;
    __typeof__(hsa_code_object_get_symbol_from_name) *hsa_code_object_get_symbol_from_name_fn;
    __typeof__(hsa_code_object_reader_create_from_file) *hsa_code_object_reader_create_from_file_fn;
    __typeof__(hsa_code_object_reader_create_from_memory) *hsa_code_object_reader_create_from_memory_fn;
    __typeof__(hsa_code_object_reader_destroy) *hsa_code_object_reader_destroy_fn;
    __typeof__(hsa_executable_create_alt) *hsa_executable_create_alt_fn;
    __typeof__(hsa_executable_load_program_code_object) *hsa_executable_load_program_code_object_fn;
    __typeof__(hsa_executable_load_agent_code_object) *hsa_executable_load_agent_code_object_fn;
    __typeof__(hsa_executable_validate_alt) *hsa_executable_validate_alt_fn;
    __typeof__(hsa_executable_get_symbol_by_name) *hsa_executable_get_symbol_by_name_fn;
    __typeof__(hsa_executable_iterate_agent_symbols) *hsa_executable_iterate_agent_symbols_fn;
    __typeof__(hsa_executable_iterate_program_symbols) *hsa_executable_iterate_program_symbols_fn;
} CoreApiTable;

typedef struct AmdExtTable {
    ApiTableVersion version;
    __typeof__(hsa_amd_coherency_get_type) *hsa_amd_coherency_get_type_fn;
    __typeof__(hsa_amd_coherency_set_type) *hsa_amd_coherency_set_type_fn;
    __typeof__(hsa_amd_profiling_set_profiler_enabled) *hsa_amd_profiling_set_profiler_enabled_fn;
    __typeof__(hsa_amd_profiling_async_copy_enable) *hsa_amd_profiling_async_copy_enable_fn;
    __typeof__(hsa_amd_profiling_get_dispatch_time) *hsa_amd_profiling_get_dispatch_time_fn;
    __typeof__(hsa_amd_profiling_get_async_copy_time) *hsa_amd_profiling_get_async_copy_time_fn;
    __typeof__(hsa_amd_profiling_convert_tick_to_system_domain) *hsa_amd_profiling_convert_tick_to_system_domain_fn;
    __typeof__(hsa_amd_signal_async_handler) *hsa_amd_signal_async_handler_fn;
    __typeof__(hsa_amd_async_function) *hsa_amd_async_function_fn;
    __typeof__(hsa_amd_signal_wait_any) *hsa_amd_signal_wait_any_fn;
    __typeof__(hsa_amd_queue_cu_set_mask) *hsa_amd_queue_cu_set_mask_fn;
    __typeof__(hsa_amd_memory_pool_get_info) *hsa_amd_memory_pool_get_info_fn;
    __typeof__(hsa_amd_agent_iterate_memory_pools) *hsa_amd_agent_iterate_memory_pools_fn;
    __typeof__(hsa_amd_memory_pool_allocate) *hsa_amd_memory_pool_allocate_fn;
    __typeof__(hsa_amd_memory_pool_free) *hsa_amd_memory_pool_free_fn;
    __typeof__(hsa_amd_memory_async_copy) *hsa_amd_memory_async_copy_fn;
    __typeof__(hsa_amd_memory_async_copy_on_engine) *hsa_amd_memory_async_copy_on_engine_fn;
    __typeof__(hsa_amd_memory_copy_engine_status) *hsa_amd_memory_copy_engine_status_fn;
    __typeof__(hsa_amd_agent_memory_pool_get_info) *hsa_amd_agent_memory_pool_get_info_fn;
    __typeof__(hsa_amd_agents_allow_access) *hsa_amd_agents_allow_access_fn;
    __typeof__(hsa_amd_memory_pool_can_migrate) *hsa_amd_memory_pool_can_migrate_fn;
    __typeof__(hsa_amd_memory_migrate) *hsa_amd_memory_migrate_fn;
    __typeof__(hsa_amd_memory_lock) *hsa_amd_memory_lock_fn;
    __typeof__(hsa_amd_memory_unlock) *hsa_amd_memory_unlock_fn;
    __typeof__(hsa_amd_memory_fill) *hsa_amd_memory_fill_fn;
    __typeof__(hsa_amd_interop_map_buffer) *hsa_amd_interop_map_buffer_fn;
    __typeof__(hsa_amd_interop_unmap_buffer) *hsa_amd_interop_unmap_buffer_fn;
    __typeof__(hsa_amd_image_create) *hsa_amd_image_create_fn;
    __typeof__(hsa_amd_pointer_info) *hsa_amd_pointer_info_fn;
    __typeof__(hsa_amd_pointer_info_set_userdata) *hsa_amd_pointer_info_set_userdata_fn;
    __typeof__(hsa_amd_ipc_memory_create) *hsa_amd_ipc_memory_create_fn;
    __typeof__(hsa_amd_ipc_memory_attach) *hsa_amd_ipc_memory_attach_fn;
    __typeof__(hsa_amd_ipc_memory_detach) *hsa_amd_ipc_memory_detach_fn;
    __typeof__(hsa_amd_signal_create) *hsa_amd_signal_create_fn;
    __typeof__(hsa_amd_ipc_signal_create) *hsa_amd_ipc_signal_create_fn;
    __typeof__(hsa_amd_ipc_signal_attach) *hsa_amd_ipc_signal_attach_fn;
    __typeof__(hsa_amd_register_system_event_handler) *hsa_amd_register_system_event_handler_fn;
    __typeof__(hsa_amd_queue_intercept_create) *hsa_amd_queue_intercept_create_fn;
    __typeof__(hsa_amd_queue_intercept_register) *hsa_amd_queue_intercept_register_fn;
    __typeof__(hsa_amd_queue_set_priority) *hsa_amd_queue_set_priority_fn;
    __typeof__(hsa_amd_memory_async_copy_rect) *hsa_amd_memory_async_copy_rect_fn;
    __typeof__(hsa_amd_runtime_queue_create_register) *hsa_amd_runtime_queue_create_register_fn;
    __typeof__(hsa_amd_memory_lock_to_pool) *hsa_amd_memory_lock_to_pool_fn;
    __typeof__(hsa_amd_register_deallocation_callback) *hsa_amd_register_deallocation_callback_fn;
    __typeof__(hsa_amd_deregister_deallocation_callback) *hsa_amd_deregister_deallocation_callback_fn;
    __typeof__(hsa_amd_signal_value_pointer) *hsa_amd_signal_value_pointer_fn;
    __typeof__(hsa_amd_svm_attributes_set) *hsa_amd_svm_attributes_set_fn;
    __typeof__(hsa_amd_svm_attributes_get) *hsa_amd_svm_attributes_get_fn;
    __typeof__(hsa_amd_svm_prefetch_async) *hsa_amd_svm_prefetch_async_fn;
    __typeof__(hsa_amd_spm_acquire) *hsa_amd_spm_acquire_fn;
    __typeof__(hsa_amd_spm_release) *hsa_amd_spm_release_fn;
    __typeof__(hsa_amd_spm_set_dest_buffer) *hsa_amd_spm_set_dest_buffer_fn;
    __typeof__(hsa_amd_queue_cu_get_mask) *hsa_amd_queue_cu_get_mask_fn;
    __typeof__(hsa_amd_portable_export_dmabuf) *hsa_amd_portable_export_dmabuf_fn;
    __typeof__(hsa_amd_portable_close_dmabuf) *hsa_amd_portable_close_dmabuf_fn;
    __typeof__(hsa_amd_vmem_address_reserve) *hsa_amd_vmem_address_reserve_fn;
    __typeof__(hsa_amd_vmem_address_free) *hsa_amd_vmem_address_free_fn;
    __typeof__(hsa_amd_vmem_handle_create) *hsa_amd_vmem_handle_create_fn;
    __typeof__(hsa_amd_vmem_handle_release) *hsa_amd_vmem_handle_release_fn;
    __typeof__(hsa_amd_vmem_map) *hsa_amd_vmem_map_fn;
    __typeof__(hsa_amd_vmem_unmap) *hsa_amd_vmem_unmap_fn;
    __typeof__(hsa_amd_vmem_set_access) *hsa_amd_vmem_set_access_fn;
    __typeof__(hsa_amd_vmem_get_access) *hsa_amd_vmem_get_access_fn;
    __typeof__(hsa_amd_vmem_export_shareable_handle) *hsa_amd_vmem_export_shareable_handle_fn;
    __typeof__(hsa_amd_vmem_import_shareable_handle) *hsa_amd_vmem_import_shareable_handle_fn;
    __typeof__(hsa_amd_vmem_retain_alloc_handle) *hsa_amd_vmem_retain_alloc_handle_fn;
    __typeof__(hsa_amd_vmem_get_alloc_properties_from_handle) *hsa_amd_vmem_get_alloc_properties_from_handle_fn;
    __typeof__(hsa_amd_agent_set_async_scratch_limit) *hsa_amd_agent_set_async_scratch_limit_fn;
    __typeof__(hsa_amd_queue_get_info) *hsa_amd_queue_get_info_fn;
    __typeof__(hsa_amd_vmem_address_reserve_align) *hsa_amd_vmem_address_reserve_align_fn;
    __typeof__(hsa_amd_enable_logging) *hsa_amd_enable_logging_fn;
    __typeof__(hsa_amd_signal_wait_all) *hsa_amd_signal_wait_all_fn;
    __typeof__(hsa_amd_memory_get_preferred_copy_engine) *hsa_amd_memory_get_preferred_copy_engine_fn;
    __typeof__(hsa_amd_portable_export_dmabuf_v2) *hsa_amd_portable_export_dmabuf_v2_fn;
    __typeof__(hsa_amd_ais_file_write) *hsa_amd_ais_file_write_fn;
    __typeof__(hsa_amd_ais_file_read) *hsa_amd_ais_file_read_fn;
    __typeof__(hsa_amd_counted_queue_acquire) *hsa_amd_counted_queue_acquire_fn;
    __typeof__(hsa_amd_counted_queue_release) *hsa_amd_counted_queue_release_fn;
    __typeof__(hsa_amd_memory_async_batch_copy) *hsa_amd_memory_async_batch_copy_fn;
    __typeof__(hsa_amd_agent_preload) *hsa_amd_agent_preload_fn;
    __typeof__(hsa_amd_svm_discard_batch_async) *hsa_amd_svm_discard_batch_async_fn;
    __typeof__(hsa_amd_signal_get_event_id) *hsa_amd_signal_get_event_id_fn;
    __typeof__(hsa_amd_external_semaphore_handle_open) *hsa_amd_external_semaphore_handle_open_fn;
    __typeof__(hsa_amd_external_semaphore_handle_close) *hsa_amd_external_semaphore_handle_close_fn;
    __typeof__(hsa_amd_vmem_export_fabric_handle) *hsa_amd_vmem_export_fabric_handle_fn;
    __typeof__(hsa_amd_vmem_import_fabric_handle) *hsa_amd_vmem_import_fabric_handle_fn;
    __typeof__(hsa_amd_queue_create) *hsa_amd_queue_create_fn;
    __typeof__(hsa_amd_queue_signal_external_semaphore) *hsa_amd_queue_signal_external_semaphore_fn;
    __typeof__(hsa_amd_queue_wait_external_semaphore) *hsa_amd_queue_wait_external_semaphore_fn;
    __typeof__(hsa_amd_image_create_v2) *hsa_amd_image_create_v2_fn;
    __typeof__(hsa_amd_interop_map_buffer_with_size) *hsa_amd_interop_map_buffer_with_size_fn;
    __typeof__(hsa_amd_svm_discard_and_prefetch_batch_async) *hsa_amd_svm_discard_and_prefetch_batch_async_fn;
    __typeof__(hsa_amd_agent_set_attribute) *hsa_amd_agent_set_attribute_fn;
} AmdExtTable;

typedef struct FinalizerExtTable {
    ApiTableVersion version;
    __typeof__(hsa_ext_program_create) *hsa_ext_program_create_fn;
    __typeof__(hsa_ext_program_destroy) *hsa_ext_program_destroy_fn;
    __typeof__(hsa_ext_program_add_module) *hsa_ext_program_add_module_fn;
    __typeof__(hsa_ext_program_iterate_modules) *hsa_ext_program_iterate_modules_fn;
    __typeof__(hsa_ext_program_get_info) *hsa_ext_program_get_info_fn;
    __typeof__(hsa_ext_program_finalize) *hsa_ext_program_finalize_fn;
} FinalizerExtTable;

typedef struct ImageExtTable {
    ApiTableVersion version;
    __typeof__(hsa_ext_image_get_capability) *hsa_ext_image_get_capability_fn;
    __typeof__(hsa_ext_image_data_get_info) *hsa_ext_image_data_get_info_fn;
    __typeof__(hsa_ext_image_create) *hsa_ext_image_create_fn;
    __typeof__(hsa_ext_image_import) *hsa_ext_image_import_fn;
    __typeof__(hsa_ext_image_export) *hsa_ext_image_export_fn;
    __typeof__(hsa_ext_image_copy) *hsa_ext_image_copy_fn;
    __typeof__(hsa_ext_image_clear) *hsa_ext_image_clear_fn;
    __typeof__(hsa_ext_image_destroy) *hsa_ext_image_destroy_fn;
    __typeof__(hsa_ext_sampler_create) *hsa_ext_sampler_create_fn;
    __typeof__(hsa_ext_sampler_destroy) *hsa_ext_sampler_destroy_fn;
    __typeof__(hsa_ext_image_get_capability_with_layout) *hsa_ext_image_get_capability_with_layout_fn;
    __typeof__(hsa_ext_image_data_get_info_with_layout) *hsa_ext_image_data_get_info_with_layout_fn;
    __typeof__(hsa_ext_image_create_with_layout) *hsa_ext_image_create_with_layout_fn;
    __typeof__(hsa_ext_sampler_create_v2) *hsa_ext_sampler_create_v2_fn;
} ImageExtTable;

typedef struct PcSamplingExtTable {
    ApiTableVersion version;
    __typeof__(hsa_ven_amd_pcs_iterate_configuration) *hsa_ven_amd_pcs_iterate_configuration_fn;
    __typeof__(hsa_ven_amd_pcs_create) *hsa_ven_amd_pcs_create_fn;
    __typeof__(hsa_ven_amd_pcs_create_from_id) *hsa_ven_amd_pcs_create_from_id_fn;
    __typeof__(hsa_ven_amd_pcs_destroy) *hsa_ven_amd_pcs_destroy_fn;
    __typeof__(hsa_ven_amd_pcs_start) *hsa_ven_amd_pcs_start_fn;
    __typeof__(hsa_ven_amd_pcs_stop) *hsa_ven_amd_pcs_stop_fn;
    __typeof__(hsa_ven_amd_pcs_flush) *hsa_ven_amd_pcs_flush_fn;
} PcSamplingExtTable;

/** What a tool's `OnLoad` gets. An entry that it replaces takes effect for the program's calls. */
typedef struct HsaApiTable {
    ApiTableVersion version;
    CoreApiTable *core_;
    AmdExtTable *amd_ext_;
    FinalizerExtTable *finalizer_ext_;
    ImageExtTable *image_ext_;
    struct ToolsApiTable *tools_;
    PcSamplingExtTable *pc_sampling_ext_;
} HsaApiTable;
#endif

#ifdef __cplusplus
}
#endif

/* ---- Layouts ---- */

AQLITE_ASSERT(sizeof(hsa_amd_memory_copy_op_t) == AQLITE_BY_ABI(128, 120, 112));
AQLITE_ASSERT(sizeof(hsa_ven_amd_loader_1_00_pfn_t) == AQLITE_BY_ABI(24, 12, 12));
AQLITE_ASSERT(sizeof(hsa_ven_amd_loader_1_01_pfn_t) == AQLITE_BY_ABI(40, 20, 20));
AQLITE_ASSERT(sizeof(hsa_ven_amd_loader_1_02_pfn_t) == AQLITE_BY_ABI(48, 24, 24));
AQLITE_ASSERT(sizeof(hsa_ven_amd_loader_1_03_pfn_t) == AQLITE_BY_ABI(56, 28, 28));
AQLITE_ASSERT(sizeof(hsa_amd_compute_queue_params_t) == AQLITE_BY_ABI(32, 28, 28));
AQLITE_ASSERT(sizeof(hsa_amd_queue_engine_params_t) == 32);
AQLITE_ASSERT(sizeof(hsa_amd_queue_create_desc_t) == AQLITE_BY_ABI(96, 84, 84));
AQLITE_ASSERT(sizeof(hsa_ven_amd_pc_sampling_1_00_pfn_t) == AQLITE_BY_ABI(56, 28, 28));
AQLITE_ASSERT(sizeof(hsa_amd_ais_file_handle_t) == 8);
AQLITE_ASSERT(sizeof(hsa_status_t) == 4);
AQLITE_ASSERT(sizeof(hsa_agent_t) == 8);
AQLITE_ASSERT(sizeof(hsa_cache_t) == 8);
AQLITE_ASSERT(sizeof(hsa_isa_t) == 8);
AQLITE_ASSERT(sizeof(hsa_wavefront_t) == 8);
AQLITE_ASSERT(sizeof(hsa_amd_hdp_flush_t) == AQLITE_BY_ABI(16, 8, 8));
AQLITE_ASSERT(sizeof(hsa_amd_clock_counters_t) == 32);
AQLITE_ASSERT(sizeof(hsa_code_object_reader_t) == 8);
AQLITE_ASSERT(sizeof(hsa_executable_t) == 8);
AQLITE_ASSERT(sizeof(hsa_loaded_code_object_t) == 8);
AQLITE_ASSERT(sizeof(hsa_executable_symbol_t) == 8);
AQLITE_ASSERT(sizeof(hsa_code_object_t) == 8);
AQLITE_ASSERT(sizeof(hsa_callback_data_t) == 8);
AQLITE_ASSERT(sizeof(hsa_code_symbol_t) == 8);
AQLITE_ASSERT(sizeof(hsa_amd_gpu_memory_fault_info_t) == AQLITE_BY_ABI(24, 24, 20));
AQLITE_ASSERT(sizeof(hsa_amd_gpu_memory_error_info_t) == AQLITE_BY_ABI(24, 24, 20));
AQLITE_ASSERT(sizeof(hsa_amd_gpu_hw_exception_info_t) == 16);
AQLITE_ASSERT(sizeof(hsa_amd_event_t) == AQLITE_BY_ABI(32, 32, 24));
AQLITE_ASSERT(sizeof(hsa_ven_amd_loader_segment_descriptor_t) == AQLITE_BY_ABI(64, 40, 40));
AQLITE_ASSERT(sizeof(hsa_region_t) == 8);
AQLITE_ASSERT(sizeof(hsa_amd_memory_pool_t) == 8);
AQLITE_ASSERT(sizeof(hsa_amd_profiling_async_copy_time_t) == 16);
AQLITE_ASSERT(sizeof(hsa_pitched_ptr_t) == AQLITE_BY_ABI(24, 12, 12));
AQLITE_ASSERT(sizeof(hsa_amd_memory_pool_link_info_t) == 28);
AQLITE_ASSERT(sizeof(hsa_amd_pointer_info_t) == AQLITE_BY_ABI(64, 48, 44));
AQLITE_ASSERT(sizeof(hsa_amd_svm_attribute_pair_t) == 16);
AQLITE_ASSERT(sizeof(hsa_amd_memory_copy_rect_entry_t) == AQLITE_BY_ABI(40, 20, 20));
AQLITE_ASSERT(sizeof(hsa_kernel_dispatch_packet_t) == 64);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, setup) == 2);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, workgroup_size_x) == 4);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, workgroup_size_y) == 6);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, workgroup_size_z) == 8);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, reserved0) == 10);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, grid_size_x) == 12);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, grid_size_y) == 16);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, grid_size_z) == 20);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, private_segment_size) == 24);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, group_segment_size) == 28);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, kernel_object) == 32);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, kernarg_address) == 40);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, reserved2) == 48);
AQLITE_ASSERT(offsetof(hsa_kernel_dispatch_packet_t, completion_signal) == 56);
AQLITE_ASSERT(sizeof(hsa_agent_dispatch_packet_t) == 64);
AQLITE_ASSERT(offsetof(hsa_agent_dispatch_packet_t, type) == 2);
AQLITE_ASSERT(offsetof(hsa_agent_dispatch_packet_t, reserved0) == 4);
AQLITE_ASSERT(offsetof(hsa_agent_dispatch_packet_t, return_address) == 8);
AQLITE_ASSERT(offsetof(hsa_agent_dispatch_packet_t, arg) == 16);
AQLITE_ASSERT(offsetof(hsa_agent_dispatch_packet_t, reserved2) == 48);
AQLITE_ASSERT(offsetof(hsa_agent_dispatch_packet_t, completion_signal) == 56);
AQLITE_ASSERT(sizeof(hsa_barrier_and_packet_t) == 64);
AQLITE_ASSERT(offsetof(hsa_barrier_and_packet_t, reserved0) == 2);
AQLITE_ASSERT(offsetof(hsa_barrier_and_packet_t, reserved1) == 4);
AQLITE_ASSERT(offsetof(hsa_barrier_and_packet_t, dep_signal) == 8);
AQLITE_ASSERT(offsetof(hsa_barrier_and_packet_t, reserved2) == 48);
AQLITE_ASSERT(offsetof(hsa_barrier_and_packet_t, completion_signal) == 56);
AQLITE_ASSERT(sizeof(hsa_barrier_or_packet_t) == 64);
AQLITE_ASSERT(offsetof(hsa_barrier_or_packet_t, reserved0) == 2);
AQLITE_ASSERT(offsetof(hsa_barrier_or_packet_t, reserved1) == 4);
AQLITE_ASSERT(offsetof(hsa_barrier_or_packet_t, dep_signal) == 8);
AQLITE_ASSERT(offsetof(hsa_barrier_or_packet_t, reserved2) == 48);
AQLITE_ASSERT(offsetof(hsa_barrier_or_packet_t, completion_signal) == 56);
AQLITE_ASSERT(sizeof(hsa_amd_vendor_packet_header_t) == 4);
AQLITE_ASSERT(sizeof(hsa_amd_barrier_value_packet_t) == 64);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, reserved0) == 4);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, signal) == 8);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, value) == 16);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, mask) == 24);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, cond) == 32);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, reserved1) == 36);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, reserved2) == 40);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, reserved3) == 48);
AQLITE_ASSERT(offsetof(hsa_amd_barrier_value_packet_t, completion_signal) == 56);
AQLITE_ASSERT(sizeof(hsa_amd_profiling_dispatch_time_t) == 16);
AQLITE_ASSERT(sizeof(amd_aql_intercept_marker_t) == 64);
AQLITE_ASSERT(offsetof(amd_aql_intercept_marker_t, format) == 2);
AQLITE_ASSERT(offsetof(amd_aql_intercept_marker_t, reserved) == 3);
AQLITE_ASSERT(offsetof(amd_aql_intercept_marker_t, callback) == 8);
AQLITE_ASSERT(offsetof(amd_aql_intercept_marker_t, user_data) == 16);
AQLITE_ASSERT(sizeof(hsa_queue_t) == 40);
AQLITE_ASSERT(offsetof(hsa_queue_t, features) == 4);
AQLITE_ASSERT(offsetof(hsa_queue_t, base_address) == 8);
AQLITE_ASSERT(offsetof(hsa_queue_t, doorbell_signal) == 16);
AQLITE_ASSERT(offsetof(hsa_queue_t, size) == 24);
AQLITE_ASSERT(offsetof(hsa_queue_t, reserved1) == 28);
AQLITE_ASSERT(offsetof(hsa_queue_t, id) == 32);
AQLITE_ASSERT(sizeof(hsa_ven_amd_pcs_t) == 8);
AQLITE_ASSERT(sizeof(hsa_ven_amd_pcs_configuration_t) == AQLITE_BY_ABI(32, 24, 24));
AQLITE_ASSERT(sizeof(hsa_signal_t) == 8);
AQLITE_ASSERT(sizeof(hsa_signal_group_t) == 8);
AQLITE_ASSERT(sizeof(hsa_dim3_t) == 12);
AQLITE_ASSERT(sizeof(hsa_ext_image_t) == 8);
AQLITE_ASSERT(sizeof(hsa_ext_sampler_t) == 8);
AQLITE_ASSERT(sizeof(hsa_amd_vmem_alloc_handle_t) == 8);
AQLITE_ASSERT(sizeof(hsa_ext_program_t) == 8);
AQLITE_ASSERT(sizeof(hsa_ext_image_format_t) == 8);
AQLITE_ASSERT(sizeof(hsa_ext_image_descriptor_t) == AQLITE_BY_ABI(48, 28, 28));
AQLITE_ASSERT(sizeof(hsa_ext_image_data_info_t) == AQLITE_BY_ABI(16, 8, 8));
AQLITE_ASSERT(sizeof(hsa_ext_image_region_t) == 24);
AQLITE_ASSERT(sizeof(hsa_ext_sampler_descriptor_t) == 12);
AQLITE_ASSERT(sizeof(hsa_amd_image_descriptor_t) == 12);
AQLITE_ASSERT(sizeof(hsa_amd_ipc_memory_t) == 32);
AQLITE_ASSERT(sizeof(hsa_amd_memory_access_desc_t) == AQLITE_BY_ABI(16, 16, 12));
AQLITE_ASSERT(sizeof(hsa_ext_control_directives_t) == 144);
AQLITE_ASSERT(sizeof(hsa_ext_sampler_descriptor_v2_t) == 20);
AQLITE_ASSERT(sizeof(hsa_amd_external_semaphore_t) == 8);
AQLITE_ASSERT(sizeof(hsa_fabric_handle_t) == 16);

#endif
