//! Types of the features that aqlite does not offer: images, the finalizer and IPC
//! signals; and of virtual memory.

use super::*;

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

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ext_image_format_t {
    pub channel_type: hsa_ext_image_channel_type32_t,
    pub channel_order: hsa_ext_image_channel_order32_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ext_image_descriptor_t {
    pub geometry: hsa_ext_image_geometry_t,
    pub width: usize,
    pub height: usize,
    pub depth: usize,
    pub array_size: usize,
    pub format: hsa_ext_image_format_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ext_image_data_info_t {
    pub size: usize,
    pub alignment: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ext_image_region_t {
    pub offset: hsa_dim3_t,
    pub range: hsa_dim3_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ext_sampler_descriptor_t {
    pub coordinate_mode: hsa_ext_sampler_coordinate_mode32_t,
    pub filter_mode: hsa_ext_sampler_filter_mode32_t,
    pub address_mode: hsa_ext_sampler_addressing_mode32_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_image_descriptor_t {
    pub version: u32,
    pub deviceID: u32,
    pub data: [u32; 1],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_ipc_memory_t {
    pub handle: [u32; 8],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_memory_access_desc_t {
    pub permissions: hsa_access_permission_t,
    pub agent_handle: hsa_agent_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ext_control_directives_t {
    pub control_directives_mask: u64,
    pub break_exceptions_mask: u16,
    pub detect_exceptions_mask: u16,
    pub max_dynamic_group_size: u32,
    pub max_flat_grid_size: u64,
    pub max_flat_workgroup_size: u32,
    pub reserved1: u32,
    pub required_grid_size: [u64; 3],
    pub required_workgroup_size: hsa_dim3_t,
    pub required_dim: u8,
    pub reserved2: [u8; 75],
}

pub type hsa_ext_module_t = *mut c_void;

c_text!(hsa_ext_module_t, "typedef struct BrigModuleHeader *hsa_ext_module_t;");

pub type hsa_handle_t = c_int;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ext_sampler_descriptor_v2_t {
    pub coordinate_mode: hsa_ext_sampler_coordinate_mode32_t,
    pub filter_mode: hsa_ext_sampler_filter_mode32_t,
    pub address_modes: [hsa_ext_sampler_addressing_mode32_t; 3],
}

/// Newer than ROCm 7.2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_external_semaphore_t {
    pub handle: u64,
}

/// Newer than ROCm 7.2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_fabric_handle_t {
    pub handle: [u8; 16],
}

/// Newer than ROCm 7.2. aqlite never looks inside it.
pub type hsa_ext_image_descriptor_v2_t = c_void;

/// Newer than ROCm 7.2. aqlite never looks inside it.
pub type hsa_amd_external_semaphore_handle_descriptor_t = c_void;
