//! Images and the finalizer, which aqlite does not offer; virtual memory; and IPC.

use super::{agent::*, memory::*, system::*};
use core::ffi::{c_int, c_void};

c_handles!(hsa_ext_image_t, hsa_ext_sampler_t, hsa_amd_vmem_alloc_handle_t, hsa_ext_program_t);

pub type hsa_ext_image_channel_type32_t = u32;
pub type hsa_ext_image_channel_order32_t = u32;
pub type hsa_ext_sampler_addressing_mode32_t = u32;
pub type hsa_ext_sampler_coordinate_mode32_t = u32;
pub type hsa_ext_sampler_filter_mode32_t = u32;

pub type hsa_amd_ipc_signal_t = hsa_amd_ipc_memory_t;

c_enums! {
    enum hsa_ext_agent_info_t {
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
    }

    enum hsa_ext_image_geometry_t {
        HSA_EXT_IMAGE_GEOMETRY_1D = 0,
        HSA_EXT_IMAGE_GEOMETRY_2D = 1,
        HSA_EXT_IMAGE_GEOMETRY_3D = 2,
        HSA_EXT_IMAGE_GEOMETRY_1DA = 3,
        HSA_EXT_IMAGE_GEOMETRY_2DA = 4,
        HSA_EXT_IMAGE_GEOMETRY_1DB = 5,
        HSA_EXT_IMAGE_GEOMETRY_2DDEPTH = 6,
        HSA_EXT_IMAGE_GEOMETRY_2DADEPTH = 7,
    }

    enum hsa_ext_image_data_layout_t {
        HSA_EXT_IMAGE_DATA_LAYOUT_OPAQUE = 0,
        HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR = 1,
    }

    enum hsa_amd_memory_type_t {
        MEMORY_TYPE_NONE = 0,
        MEMORY_TYPE_PINNED = 1,
    }

    enum hsa_ext_program_info_t {
        HSA_EXT_PROGRAM_INFO_MACHINE_MODEL = 0,
        HSA_EXT_PROGRAM_INFO_PROFILE = 1,
        HSA_EXT_PROGRAM_INFO_DEFAULT_FLOAT_ROUNDING_MODE = 2,
    }
}

c_structs! {
    struct hsa_ext_image_format_t {
        channel_type: hsa_ext_image_channel_type32_t,
        channel_order: hsa_ext_image_channel_order32_t,
    }

    struct hsa_ext_image_descriptor_t {
        geometry: hsa_ext_image_geometry_t,
        width: usize,
        height: usize,
        depth: usize,
        array_size: usize,
        format: hsa_ext_image_format_t,
    }

    struct hsa_ext_image_data_info_t {
        size: usize,
        alignment: usize,
    }

    struct hsa_ext_image_region_t {
        offset: hsa_dim3_t,
        range: hsa_dim3_t,
    }

    struct hsa_ext_sampler_descriptor_t {
        coordinate_mode: hsa_ext_sampler_coordinate_mode32_t,
        filter_mode: hsa_ext_sampler_filter_mode32_t,
        address_mode: hsa_ext_sampler_addressing_mode32_t,
    }

    struct hsa_amd_image_descriptor_t {
        version: u32,
        deviceID: u32,
        data: [u32; 1],
    }

    struct hsa_amd_ipc_memory_t {
        handle: [u32; 8],
    }

    struct hsa_amd_memory_access_desc_t {
        permissions: hsa_access_permission_t,
        agent_handle: hsa_agent_t,
    }

    struct hsa_ext_control_directives_t {
        control_directives_mask: u64,
        break_exceptions_mask: u16,
        detect_exceptions_mask: u16,
        max_dynamic_group_size: u32,
        max_flat_grid_size: u64,
        max_flat_workgroup_size: u32,
        reserved1: u32,
        required_grid_size: [u64; 3],
        required_workgroup_size: hsa_dim3_t,
        required_dim: u8,
        reserved2: [u8; 75],
    }

    struct hsa_ext_sampler_descriptor_v2_t {
        coordinate_mode: hsa_ext_sampler_coordinate_mode32_t,
        filter_mode: hsa_ext_sampler_filter_mode32_t,
        address_modes: [hsa_ext_sampler_addressing_mode32_t; 3],
    }

    /// Newer than ROCm 7.2.
    struct hsa_amd_external_semaphore_t {
        handle: u64,
    }

    /// Newer than ROCm 7.2.
    struct hsa_fabric_handle_t {
        handle: [u8; 16],
    }
}

pub type hsa_ext_module_t = *mut c_void;

c_text!(hsa_ext_module_t, "typedef struct BrigModuleHeader *hsa_ext_module_t;");

pub type hsa_handle_t = c_int;

/// Newer than ROCm 7.2. aqlite never looks inside it.
pub type hsa_ext_image_descriptor_v2_t = c_void;

/// Newer than ROCm 7.2. aqlite never looks inside it.
pub type hsa_amd_external_semaphore_handle_descriptor_t = c_void;
