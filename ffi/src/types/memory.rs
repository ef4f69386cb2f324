//! Regions, pools, pointers and copies.

use super::{agent::*, system::*};
use crate::argument::In;
use core::ffi::c_void;

c_handles!(hsa_region_t, hsa_amd_memory_pool_t);

pub type hsa_amd_deallocation_callback_t =
    Option<unsafe extern "C" fn(ptr: *mut c_void, user_data: *mut c_void)>;

c_enums! {
    enum hsa_access_permission_t {
        HSA_ACCESS_PERMISSION_NONE = 0,
        HSA_ACCESS_PERMISSION_RO = 1,
        HSA_ACCESS_PERMISSION_WO = 2,
        HSA_ACCESS_PERMISSION_RW = 3,
    }

    enum hsa_region_segment_t {
        HSA_REGION_SEGMENT_GLOBAL = 0,
        HSA_REGION_SEGMENT_READONLY = 1,
        HSA_REGION_SEGMENT_PRIVATE = 2,
        HSA_REGION_SEGMENT_GROUP = 3,
        HSA_REGION_SEGMENT_KERNARG = 4,
    }

    enum hsa_region_global_flag_t {
        HSA_REGION_GLOBAL_FLAG_KERNARG = 1,
        HSA_REGION_GLOBAL_FLAG_FINE_GRAINED = 2,
        HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED = 4,
        HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED = 8,
    }

    enum hsa_region_info_t {
        HSA_REGION_INFO_SEGMENT = 0,
        HSA_REGION_INFO_GLOBAL_FLAGS = 1,
        HSA_REGION_INFO_SIZE = 2,
        HSA_REGION_INFO_ALLOC_MAX_SIZE = 4,
        HSA_REGION_INFO_ALLOC_MAX_PRIVATE_WORKGROUP_SIZE = 8,
        HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED = 5,
        HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE = 6,
        HSA_REGION_INFO_RUNTIME_ALLOC_ALIGNMENT = 7,
    }

    enum hsa_amd_sdma_engine_id_t {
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
    }

    enum hsa_amd_region_info_t {
        HSA_AMD_REGION_INFO_HOST_ACCESSIBLE = 0xA000,
        HSA_AMD_REGION_INFO_BASE = 0xA001,
        HSA_AMD_REGION_INFO_BUS_WIDTH = 0xA002,
        HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY = 0xA003,
    }

    enum hsa_amd_segment_t {
        HSA_AMD_SEGMENT_GLOBAL = 0,
        HSA_AMD_SEGMENT_READONLY = 1,
        HSA_AMD_SEGMENT_PRIVATE = 2,
        HSA_AMD_SEGMENT_GROUP = 3,
    }

    enum hsa_amd_memory_pool_global_flag_t {
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED = 2,
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4,
        HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED = 8,
    }

    enum hsa_amd_memory_pool_location_t {
        HSA_AMD_MEMORY_POOL_LOCATION_CPU = 0,
        HSA_AMD_MEMORY_POOL_LOCATION_GPU = 1,
    }

    enum hsa_amd_memory_pool_info_t {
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
    }

    enum hsa_amd_memory_pool_flag_t {
        HSA_AMD_MEMORY_POOL_STANDARD_FLAG = 0,
        HSA_AMD_MEMORY_POOL_PCIE_FLAG = 1,
        HSA_AMD_MEMORY_POOL_CONTIGUOUS_FLAG = 2,
        HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG = 4,
        HSA_AMD_MEMORY_POOL_UNCACHED_FLAG = 8,
    }

    enum hsa_amd_copy_direction_t {
        hsaHostToHost = 0,
        hsaHostToDevice = 1,
        hsaDeviceToHost = 2,
        hsaDeviceToDevice = 3,
    }

    enum hsa_amd_memory_pool_access_t {
        HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED = 0,
        HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT = 1,
        HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT = 2,
    }

    enum hsa_amd_link_info_type_t {
        HSA_AMD_LINK_INFO_TYPE_HYPERTRANSPORT = 0,
        HSA_AMD_LINK_INFO_TYPE_QPI = 1,
        HSA_AMD_LINK_INFO_TYPE_PCIE = 2,
        HSA_AMD_LINK_INFO_TYPE_INFINBAND = 3,
        HSA_AMD_LINK_INFO_TYPE_XGMI = 4,
    }

    enum hsa_amd_agent_memory_pool_info_t {
        HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS = 0,
        HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS = 1,
        HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO = 2,
    }

    enum hsa_amd_pointer_type_t {
        HSA_EXT_POINTER_TYPE_UNKNOWN = 0,
        HSA_EXT_POINTER_TYPE_HSA = 1,
        HSA_EXT_POINTER_TYPE_LOCKED = 2,
        HSA_EXT_POINTER_TYPE_GRAPHICS = 3,
        HSA_EXT_POINTER_TYPE_IPC = 4,
        HSA_EXT_POINTER_TYPE_RESERVED_ADDR = 5,
        HSA_EXT_POINTER_TYPE_HSA_VMEM = 6,
    }

    /// Newer than ROCm 7.2.
    enum hsa_amd_pointer_info_alloc_flag_t {
        HSA_AMD_POINTER_INFO_ALLOC_FLAG_EXECUTABLE = 1,
        HSA_AMD_POINTER_INFO_ALLOC_FLAG_CONTIGUOUS = 2,
        HSA_AMD_POINTER_INFO_ALLOC_FLAG_NONPAGED = 4,
        HSA_AMD_POINTER_INFO_ALLOC_FLAG_READONLY = 8,
        HSA_AMD_POINTER_INFO_ALLOC_FLAG_HOST_ACCESS = 16,
        HSA_AMD_POINTER_INFO_ALLOC_FLAG_ATOMIC_FULL = 32,
        HSA_AMD_POINTER_INFO_ALLOC_FLAG_ATOMIC_PARTIAL = 64,
    }

    enum hsa_amd_vmem_address_reserve_flag_t {
        HSA_AMD_VMEM_ADDRESS_NO_REGISTER = 1,
    }

    enum hsa_amd_dma_buf_mapping_type_t {
        HSA_AMD_DMABUF_MAPPING_TYPE_NONE = 0,
        HSA_AMD_DMABUF_MAPPING_TYPE_PCIE = 1,
    }

    enum hsa_amd_svm_model_t {
        HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED = 0,
        HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED = 1,
        HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE = 2,
    }

    enum hsa_amd_svm_attribute_t {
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
    }
}

c_structs! {
    struct hsa_amd_profiling_async_copy_time_t {
        start: u64,
        end: u64,
    }

    struct hsa_pitched_ptr_t {
        base: *mut c_void,
        pitch: usize,
        slice: usize,
    }

    struct hsa_amd_memory_pool_link_info_t {
        min_latency: u32,
        max_latency: u32,
        min_bandwidth: u32,
        max_bandwidth: u32,
        atomic_support_32bit: bool,
        atomic_support_64bit: bool,
        coherent_support: bool,
        link_type: hsa_amd_link_info_type_t,
        numa_distance: u32,
    }

    struct hsa_amd_pointer_info_t {
        size: u32,
        r#type: hsa_amd_pointer_type_t,
        agentBaseAddress: *mut c_void,
        hostBaseAddress: *mut c_void,
        sizeInBytes: usize,
        userData: *mut c_void,
        agentOwner: hsa_agent_t,
        global_flags: u32,
        registered: bool,
        /// Newer than ROCm 7.2.
        alloc_flags: u32,
    }

    struct hsa_amd_svm_attribute_pair_t {
        attribute: u64,
        value: u64,
    }

    /// Newer than ROCm 7.2. The arguments of one `hsa_amd_memory_async_copy_rect`.
    struct hsa_amd_memory_copy_rect_entry_t {
        dst: In<hsa_pitched_ptr_t>,
        dst_offset: In<hsa_dim3_t>,
        src: In<hsa_pitched_ptr_t>,
        src_offset: In<hsa_dim3_t>,
        range: In<hsa_dim3_t>,
    }
}
