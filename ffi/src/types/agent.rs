//! Agents, caches and instruction sets.

use super::*;

c_handles!(hsa_agent_t, hsa_cache_t, hsa_isa_t, hsa_wavefront_t);

c_enums! {
    enum hsa_agent_feature_t {
        HSA_AGENT_FEATURE_KERNEL_DISPATCH = 1,
        HSA_AGENT_FEATURE_AGENT_DISPATCH = 2,
    }

    enum hsa_device_type_t {
        HSA_DEVICE_TYPE_CPU = 0,
        HSA_DEVICE_TYPE_GPU = 1,
        HSA_DEVICE_TYPE_DSP = 2,
        HSA_DEVICE_TYPE_AIE = 3,
    }

    enum hsa_agent_info_t {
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
    }

    enum hsa_exception_policy_t {
        HSA_EXCEPTION_POLICY_BREAK = 1,
        HSA_EXCEPTION_POLICY_DETECT = 2,
    }

    enum hsa_cache_info_t {
        HSA_CACHE_INFO_NAME_LENGTH = 0,
        HSA_CACHE_INFO_NAME = 1,
        HSA_CACHE_INFO_LEVEL = 2,
        HSA_CACHE_INFO_SIZE = 3,
    }

    enum hsa_isa_info_t {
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
    }

    enum hsa_fp_type_t {
        HSA_FP_TYPE_16 = 1,
        HSA_FP_TYPE_32 = 2,
        HSA_FP_TYPE_64 = 4,
    }

    enum hsa_flush_mode_t {
        HSA_FLUSH_MODE_FTZ = 1,
        HSA_FLUSH_MODE_NON_FTZ = 2,
    }

    enum hsa_round_method_t {
        HSA_ROUND_METHOD_SINGLE = 1,
        HSA_ROUND_METHOD_DOUBLE = 2,
    }

    enum hsa_wavefront_info_t {
        HSA_WAVEFRONT_INFO_SIZE = 0,
    }

    enum hsa_amd_iommu_version_t {
        HSA_IOMMU_SUPPORT_NONE = 0,
        HSA_IOMMU_SUPPORT_V2 = 1,
    }

    enum hsa_amd_agent_info_t {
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
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_PM4_EMULATION = 0xA119,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_LUID = 0xA11A,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_HAS_EXPERT_SCHED_MODE = 0xA11B,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_CUID = 0xA11C,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_SIZE = 0xA11D,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_DIM = 0xA11E,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_SIZE = 0xA11F,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_CLUSTER_MAX_DIM = 0xA120,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_CLUSTER_MAX_SIZE = 0xA121,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_DIM = 0xA122,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_MAX_DATA_PREFETCH_REGIONS = 0xA123,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_HOST_ALLOC_DMABUF_SUPPORTED = 0xA124,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_REQUEST_PERSISTING_L2_CACHE_SIZE = 0xA125,
        /// Newer than ROCm 7.2.
        HSA_AMD_AGENT_INFO_MAX_PERSISTING_L2_CACHE_SIZE = 0xA126,
    }

    /// Newer than ROCm 7.2.
    enum hsa_amd_agent_attribute_t {
        HSA_AMD_AGENT_ATTRIBUTE_REQUEST_PERSISTING_L2_CACHE_SIZE = 0,
    }

    /// Newer than ROCm 7.2.
    enum hsa_amd_agent_preload_flag_t {
        HSA_AMD_AGENT_PRELOAD_SKIP_CLOCK_SYNC = 1,
        HSA_AMD_AGENT_PRELOAD_SKIP_BLITS = 2,
    }

    enum hsa_amd_agent_memory_properties_t {
        HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU = 1,
    }

    enum hsa_amd_coherency_type_t {
        HSA_AMD_COHERENCY_TYPE_COHERENT = 0,
        HSA_AMD_COHERENCY_TYPE_NONCOHERENT = 1,
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_hdp_flush_t {
    pub HDP_MEM_FLUSH_CNTL: *mut u32,
    pub HDP_REG_FLUSH_CNTL: *mut u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_clock_counters_t {
    pub gpu_clock_counter: u64,
    pub cpu_clock_counter: u64,
    pub system_clock_counter: u64,
    pub system_clock_frequency: u64,
}
