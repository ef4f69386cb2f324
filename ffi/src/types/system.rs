//! The system and its extensions.

use super::*;

c_enums! {
    enum hsa_endianness_t {
        HSA_ENDIANNESS_LITTLE = 0,
        HSA_ENDIANNESS_BIG = 1,
    }

    enum hsa_machine_model_t {
        HSA_MACHINE_MODEL_SMALL = 0,
        HSA_MACHINE_MODEL_LARGE = 1,
    }

    enum hsa_profile_t {
        HSA_PROFILE_BASE = 0,
        HSA_PROFILE_FULL = 1,
    }

    enum hsa_system_info_t {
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
        /// Newer than ROCm 7.2, as are all that follow.
        HSA_AMD_SYSTEM_INFO_FABRIC_HANDLES_SUPPORTED = 0x209,
        HSA_AMD_SYSTEM_INFO_HOST_ALLOC_DMA_BUF_SUPPORTED = 0x20A,
    }

    enum hsa_extension_t {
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
    }

    enum hsa_amd_log_flag_t {
        HSA_AMD_LOG_FLAG_BLIT_KERNEL_PKTS = 0,
        HSA_AMD_LOG_FLAG_AQL = 0,
        HSA_AMD_LOG_FLAG_SDMA = 1,
        HSA_AMD_LOG_FLAG_INFO = 2,
    }
}

c_structs! {
    struct hsa_dim3_t {
        x: u32,
        y: u32,
        z: u32,
    }
}

pub const HSA_AMD_INTERFACE_VERSION_MAJOR: u16 = 1;
/// Newer than ROCm 7.2.
pub const HSA_AMD_INTERFACE_VERSION_MINOR: u16 = 33;
