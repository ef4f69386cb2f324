//! Queues and interception.

use super::*;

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

pub type hsa_amd_runtime_queue_notifier =
    Option<unsafe extern "C" fn(queue: *const hsa_queue_t, agent: hsa_agent_t, data: *mut c_void)>;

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
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_queue_t {
    pub r#type: hsa_queue_type32_t,
    pub features: u32,
    pub base_address: *mut c_void,
    #[cfg(target_pointer_width = "32")]
    pub reserved0: u32,
    pub doorbell_signal: hsa_signal_t,
    pub size: u32,
    pub reserved1: u32,
    pub id: u64,
}
