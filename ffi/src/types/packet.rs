//! AQL packets.

use super::*;

pub type hsa_amd_packet_type8_t = u8;

pub type amd_intercept_marker_handler = Option<
    unsafe extern "C" fn(
        packet: *const amd_aql_intercept_marker_t,
        queue: *mut hsa_queue_t,
        packet_id: u64,
    ),
>;

c_text!(
    amd_intercept_marker_handler,
    "
struct amd_aql_intercept_marker_s;
typedef void (*amd_intercept_marker_handler)(const struct amd_aql_intercept_marker_s *packet,
                                             hsa_queue_t *queue, uint64_t packet_id);"
);

c_enums! {
    enum hsa_packet_type_t {
        HSA_PACKET_TYPE_VENDOR_SPECIFIC = 0,
        HSA_PACKET_TYPE_INVALID = 1,
        HSA_PACKET_TYPE_KERNEL_DISPATCH = 2,
        HSA_PACKET_TYPE_BARRIER_AND = 3,
        HSA_PACKET_TYPE_AGENT_DISPATCH = 4,
        HSA_PACKET_TYPE_BARRIER_OR = 5,
    }

    enum hsa_fence_scope_t {
        HSA_FENCE_SCOPE_NONE = 0,
        HSA_FENCE_SCOPE_AGENT = 1,
        HSA_FENCE_SCOPE_SYSTEM = 2,
    }

    enum hsa_packet_header_t {
        HSA_PACKET_HEADER_TYPE = 0,
        HSA_PACKET_HEADER_BARRIER = 8,
        HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
        HSA_PACKET_HEADER_ACQUIRE_FENCE_SCOPE = 9,
        HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11,
        HSA_PACKET_HEADER_RELEASE_FENCE_SCOPE = 11,
    }

    enum hsa_packet_header_width_t {
        HSA_PACKET_HEADER_WIDTH_TYPE = 8,
        HSA_PACKET_HEADER_WIDTH_BARRIER = 1,
        HSA_PACKET_HEADER_WIDTH_SCACQUIRE_FENCE_SCOPE = 2,
        HSA_PACKET_HEADER_WIDTH_ACQUIRE_FENCE_SCOPE = 2,
        HSA_PACKET_HEADER_WIDTH_SCRELEASE_FENCE_SCOPE = 2,
        HSA_PACKET_HEADER_WIDTH_RELEASE_FENCE_SCOPE = 2,
    }

    enum hsa_kernel_dispatch_packet_setup_t {
        HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS = 0,
    }

    enum hsa_kernel_dispatch_packet_setup_width_t {
        HSA_KERNEL_DISPATCH_PACKET_SETUP_WIDTH_DIMENSIONS = 2,
    }

    enum hsa_amd_packet_type_t {
        HSA_AMD_PACKET_TYPE_BARRIER_VALUE = 2,
        HSA_AMD_PACKET_TYPE_AIE_ERT = 3,
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_kernel_dispatch_packet_t {
    pub header: u16,
    pub setup: u16,
    pub workgroup_size_x: u16,
    pub workgroup_size_y: u16,
    pub workgroup_size_z: u16,
    pub reserved0: u16,
    pub grid_size_x: u32,
    pub grid_size_y: u32,
    pub grid_size_z: u32,
    pub private_segment_size: u32,
    pub group_segment_size: u32,
    pub kernel_object: u64,
    pub kernarg_address: *mut c_void,
    #[cfg(target_pointer_width = "32")]
    pub reserved1: u32,
    pub reserved2: u64,
    pub completion_signal: hsa_signal_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_agent_dispatch_packet_t {
    pub header: u16,
    pub r#type: u16,
    pub reserved0: u32,
    pub return_address: *mut c_void,
    #[cfg(target_pointer_width = "32")]
    pub reserved1: u32,
    pub arg: [u64; 4],
    pub reserved2: u64,
    pub completion_signal: hsa_signal_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_barrier_and_packet_t {
    pub header: u16,
    pub reserved0: u16,
    pub reserved1: u32,
    pub dep_signal: [hsa_signal_t; 5],
    pub reserved2: u64,
    pub completion_signal: hsa_signal_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_barrier_or_packet_t {
    pub header: u16,
    pub reserved0: u16,
    pub reserved1: u32,
    pub dep_signal: [hsa_signal_t; 5],
    pub reserved2: u64,
    pub completion_signal: hsa_signal_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_vendor_packet_header_t {
    pub header: u16,
    pub AmdFormat: hsa_amd_packet_type8_t,
    pub reserved: u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_barrier_value_packet_t {
    pub header: hsa_amd_vendor_packet_header_t,
    pub reserved0: u32,
    pub signal: hsa_signal_t,
    pub value: hsa_signal_value_t,
    pub mask: hsa_signal_value_t,
    pub cond: hsa_signal_condition32_t,
    pub reserved1: u32,
    pub reserved2: u64,
    pub reserved3: u64,
    pub completion_signal: hsa_signal_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_profiling_dispatch_time_t {
    pub start: u64,
    pub end: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct amd_aql_intercept_marker_t {
    pub header: u16,
    pub format: u8,
    pub reserved: [u8; 5],
    pub callback: amd_intercept_marker_handler,
    #[cfg(target_pointer_width = "32")]
    pub reserved1: u32,
    pub user_data: [u64; 6],
}

pub const AMD_AQL_FORMAT_INTERCEPT_MARKER: u8 = 0xFE;

const _: () = {
    use aqlite_core::abi::{HsaQueue, Packet};
    assert!(size_of::<hsa_kernel_dispatch_packet_t>() == size_of::<Packet>());
    assert!(size_of::<hsa_queue_t>() == size_of::<HsaQueue>());
};
