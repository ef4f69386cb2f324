//! Queues and interception.

use super::{agent::*, signal::*};
use core::ffi::c_void;

pub type hsa_queue_type32_t = u32;

pub type hsa_amd_queue_intercept_packet_writer =
    Option<unsafe extern "C" fn(pkts: *const c_void, pkt_count: u64)>;

pub type hsa_amd_queue_intercept_handler = Option<
    unsafe extern "C" fn(
        pkts: *const c_void,
        pkt_count: u64,
        user_pkt_index: u64,
        data: *mut c_void,
        writer: hsa_amd_queue_intercept_packet_writer,
    ),
>;

pub type hsa_amd_runtime_queue_notifier = fn(queue: *const hsa_queue_t, agent: hsa_agent_t);

c_enums! {
    enum hsa_queue_type_t {
        HSA_QUEUE_TYPE_MULTI = 0,
        HSA_QUEUE_TYPE_SINGLE = 1,
        HSA_QUEUE_TYPE_COOPERATIVE = 2,
    }

    enum hsa_queue_feature_t {
        HSA_QUEUE_FEATURE_KERNEL_DISPATCH = 1,
        HSA_QUEUE_FEATURE_AGENT_DISPATCH = 2,
    }

    enum hsa_amd_queue_priority_t {
        HSA_AMD_QUEUE_PRIORITY_LOW = 0,
        HSA_AMD_QUEUE_PRIORITY_NORMAL = 1,
        HSA_AMD_QUEUE_PRIORITY_HIGH = 2,
    }

    enum hsa_queue_info_attribute_t {
        HSA_AMD_QUEUE_INFO_AGENT = 0,
        HSA_AMD_QUEUE_INFO_DOORBELL_ID = 1,
        /// Newer than ROCm 7.2, as are all that follow.
        HSA_QUEUE_INFO_USE_COUNT = 2,
        HSA_QUEUE_INFO_HW_ID = 3,
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MAJOR = 4,
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MINOR = 5,
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MAJOR = 6,
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MINOR = 7,
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_RING_BUFFER = 8,
        HSA_AMD_QUEUE_INFO_PROPERTIES = 9,
        HSA_AMD_QUEUE_INFO_VM_FAULT_STATUS = 10,
        HSA_AMD_QUEUE_INFO_VM_FAULT_ADDRESS = 11,
        HSA_AMD_QUEUE_INFO_VM_FAULT_REASON = 12,
        HSA_AMD_QUEUE_INFO_ENGINE_TYPE = 13,
        HSA_AMD_QUEUE_INFO_SDMA_ENGINE_ID = 14,
        HSA_AMD_QUEUE_INFO_READ_POINTER = 15,
        HSA_AMD_QUEUE_INFO_WRITE_POINTER = 16,
    }

    enum hsa_amd_queue_create_flag_t {
        HSA_AMD_QUEUE_CREATE_SYSTEM_MEM = 0,
        HSA_AMD_QUEUE_CREATE_DEVICE_MEM_RING_BUF = 1,
        HSA_AMD_QUEUE_CREATE_DEVICE_MEM_QUEUE_DESCRIPTOR = 2,
    }

    /// Newer than ROCm 7.2.
    enum hsa_amd_queue_engine_t {
        HSA_AMD_QUEUE_ENGINE_COMPUTE = 0,
        HSA_AMD_QUEUE_ENGINE_SDMA = 1,
        HSA_AMD_QUEUE_ENGINE_AIE = 2,
    }
}

c_structs! {
    struct hsa_queue_t {
        r#type: hsa_queue_type32_t,
        features: u32,
        base_address: *mut c_void,
        #[cfg(target_pointer_width = "32")]
        reserved0: u32,
        doorbell_signal: hsa_signal_t,
        size: u32,
        reserved1: u32,
        id: u64,
    }
}
