//! AQL packets.

use super::{queue::*, signal::*};
use core::ffi::c_void;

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

c_structs! {
    struct hsa_kernel_dispatch_packet_t {
        header: u16,
        setup: u16,
        workgroup_size_x: u16,
        workgroup_size_y: u16,
        workgroup_size_z: u16,
        reserved0: u16,
        grid_size_x: u32,
        grid_size_y: u32,
        grid_size_z: u32,
        private_segment_size: u32,
        group_segment_size: u32,
        kernel_object: u64,
        kernarg_address: *mut c_void,
        #[cfg(target_pointer_width = "32")]
        reserved1: u32,
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }

    struct hsa_agent_dispatch_packet_t {
        header: u16,
        r#type: u16,
        reserved0: u32,
        return_address: *mut c_void,
        #[cfg(target_pointer_width = "32")]
        reserved1: u32,
        arg: [u64; 4],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }

    struct hsa_barrier_and_packet_t {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [hsa_signal_t; 5],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }

    struct hsa_barrier_or_packet_t {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [hsa_signal_t; 5],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }

    struct hsa_amd_vendor_packet_header_t {
        header: u16,
        AmdFormat: hsa_amd_packet_type8_t,
        reserved: u8,
    }

    struct hsa_amd_barrier_value_packet_t {
        header: hsa_amd_vendor_packet_header_t,
        reserved0: u32,
        signal: hsa_signal_t,
        value: hsa_signal_value_t,
        mask: hsa_signal_value_t,
        cond: hsa_signal_condition32_t,
        reserved1: u32,
        reserved2: u64,
        reserved3: u64,
        completion_signal: hsa_signal_t,
    }

    struct hsa_amd_profiling_dispatch_time_t {
        start: u64,
        end: u64,
    }

    struct amd_aql_intercept_marker_t {
        header: u16,
        format: u8,
        reserved: [u8; 5],
        callback: amd_intercept_marker_handler,
        #[cfg(target_pointer_width = "32")]
        reserved1: u32,
        user_data: [u64; 6],
    }
}

pub const AMD_AQL_FORMAT_INTERCEPT_MARKER: u8 = 0xFE;

const _: () = {
    use aqlite_core::abi::{HsaQueue, Packet};
    assert!(size_of::<hsa_kernel_dispatch_packet_t>() == size_of::<Packet>());
    assert!(size_of::<hsa_queue_t>() == size_of::<HsaQueue>());
};
