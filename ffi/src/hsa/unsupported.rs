//! Unsupported calls: each returns `HSA_STATUS_ERROR_NOT_SUPPORTED`.

use crate::prelude::*;

/// Exports calls that only fail.
macro_rules! unsupported {
    ($($(#[$($attribute:tt)*])* fn $name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        unsupported!($(#[$($attribute)*])* $name($($type),*));
    )*};
    ($(#[doc = $doc:literal])? $(#[export($option:ident)])? $name:ident($($type:ty),*)) => {
        #[export(locks, unguarded $(, $option)?)]
        fn $name($(_: $type),*) -> hsa_status_t {
            crate::boundary::instance::require_running().and(Err(HSA_STATUS_ERROR_NOT_SUPPORTED))
        }
    };
}

unsupported! {
    fn hsa_ext_image_get_capability(agent: hsa_agent_t, geometry: hsa_ext_image_geometry_t,
        image_format: *const hsa_ext_image_format_t, capability_mask: *mut u32);
    fn hsa_ext_image_get_capability_with_layout(agent: hsa_agent_t,
        geometry: hsa_ext_image_geometry_t, image_format: *const hsa_ext_image_format_t,
        image_data_layout: hsa_ext_image_data_layout_t, capability_mask: *mut u32);
    fn hsa_ext_image_data_get_info(agent: hsa_agent_t,
        image_descriptor: *const hsa_ext_image_descriptor_t,
        access_permission: hsa_access_permission_t,
        image_data_info: *mut hsa_ext_image_data_info_t);
    fn hsa_ext_image_data_get_info_with_layout(agent: hsa_agent_t,
        image_descriptor: *const hsa_ext_image_descriptor_t,
        access_permission: hsa_access_permission_t, image_data_layout: hsa_ext_image_data_layout_t,
        image_data_row_pitch: usize, image_data_slice_pitch: usize,
        image_data_info: *mut hsa_ext_image_data_info_t);
    fn hsa_ext_image_create(agent: hsa_agent_t, image_descriptor: *const hsa_ext_image_descriptor_t,
        image_data: *const c_void, access_permission: hsa_access_permission_t,
        image: *mut hsa_ext_image_t);
    fn hsa_ext_image_create_with_layout(agent: hsa_agent_t,
        image_descriptor: *const hsa_ext_image_descriptor_t, image_data: *const c_void,
        access_permission: hsa_access_permission_t, image_data_layout: hsa_ext_image_data_layout_t,
        image_data_row_pitch: usize, image_data_slice_pitch: usize, image: *mut hsa_ext_image_t);
    fn hsa_ext_image_destroy(agent: hsa_agent_t, image: hsa_ext_image_t);
    fn hsa_ext_image_copy(agent: hsa_agent_t, src_image: hsa_ext_image_t,
        src_offset: *const hsa_dim3_t, dst_image: hsa_ext_image_t, dst_offset: *const hsa_dim3_t,
        range: *const hsa_dim3_t);
    fn hsa_ext_image_import(agent: hsa_agent_t, src_memory: *const c_void, src_row_pitch: usize,
        src_slice_pitch: usize, dst_image: hsa_ext_image_t,
        image_region: *const hsa_ext_image_region_t);
    fn hsa_ext_image_export(agent: hsa_agent_t, src_image: hsa_ext_image_t, dst_memory: *mut c_void,
        dst_row_pitch: usize, dst_slice_pitch: usize, image_region: *const hsa_ext_image_region_t);
    fn hsa_ext_image_clear(agent: hsa_agent_t, image: hsa_ext_image_t, data: *const c_void,
        image_region: *const hsa_ext_image_region_t);
    fn hsa_ext_sampler_create(agent: hsa_agent_t,
        sampler_descriptor: *const hsa_ext_sampler_descriptor_t, sampler: *mut hsa_ext_sampler_t);
    fn hsa_ext_sampler_destroy(agent: hsa_agent_t, sampler: hsa_ext_sampler_t);
    #[export(no_table_entry)]
    fn hsa_amd_image_get_info_max_dim(agent: hsa_agent_t, attribute: hsa_agent_info_t,
        value: *mut c_void);
    fn hsa_amd_image_create(agent: hsa_agent_t, image_descriptor: *const hsa_ext_image_descriptor_t,
        image_layout: *const hsa_amd_image_descriptor_t, image_data: *const c_void,
        access_permission: hsa_access_permission_t, image: *mut hsa_ext_image_t);
    fn hsa_amd_interop_map_buffer(num_agents: u32, agents: *mut hsa_agent_t,
        interop_handle: hsa_handle_t, flags: u32, size: *mut usize, ptr: *mut *mut c_void,
        metadata_size: *mut usize, metadata: *mut *const c_void);
    fn hsa_amd_interop_unmap_buffer(ptr: *mut c_void);
    fn hsa_amd_spm_acquire(preferred_agent: hsa_agent_t);
    fn hsa_amd_spm_release(preferred_agent: hsa_agent_t);
    fn hsa_amd_spm_set_dest_buffer(preferred_agent: hsa_agent_t, size_in_bytes: usize,
        timeout: *mut u32, size_copied: *mut u32, dest: *mut c_void, is_data_loss: *mut bool);
    fn hsa_ext_program_create(machine_model: hsa_machine_model_t, profile: hsa_profile_t,
        default_float_rounding_mode: hsa_default_float_rounding_mode_t, options: *const c_char,
        program: *mut hsa_ext_program_t);
    fn hsa_ext_program_destroy(program: hsa_ext_program_t);
    fn hsa_ext_program_add_module(program: hsa_ext_program_t, module: hsa_ext_module_t);
    fn hsa_ext_program_iterate_modules(program: hsa_ext_program_t,
        callback: Option<unsafe extern "C" fn(program: hsa_ext_program_t, module: hsa_ext_module_t,
        data: *mut c_void) -> CStatus>, data: *mut c_void);
    fn hsa_ext_program_get_info(program: hsa_ext_program_t, attribute: hsa_ext_program_info_t,
        value: *mut c_void);
    fn hsa_ext_program_finalize(program: hsa_ext_program_t, isa: hsa_isa_t, call_convention: i32,
        control_directives: hsa_ext_control_directives_t, options: *const c_char,
        code_object_type: hsa_code_object_type_t, code_object: *mut hsa_code_object_t);
    fn hsa_ext_sampler_create_v2(agent: hsa_agent_t,
        sampler_descriptor: *const hsa_ext_sampler_descriptor_v2_t,
        sampler: *mut hsa_ext_sampler_t);
    /// Newer than ROCm 7.2, as are all that follow.
    #[export(no_table_entry)]
    fn hsa_ext_image_data_get_info_v2(agent: hsa_agent_t,
        image_descriptor: *const hsa_ext_image_descriptor_v2_t,
        access_permission: hsa_access_permission_t,
        image_data_info: *mut hsa_ext_image_data_info_t);
    #[export(no_table_entry)]
    fn hsa_ext_image_create_v2(agent: hsa_agent_t,
        image_descriptor: *const hsa_ext_image_descriptor_v2_t, image_data: *const c_void,
        access_permission: hsa_access_permission_t, image: *mut hsa_ext_image_t);
    #[export(no_table_entry)]
    fn hsa_ext_image_destroy_v2(agent: hsa_agent_t, image: hsa_ext_image_t);
    #[export(no_table_entry)]
    fn hsa_ext_image_mipmap_array_get_level(agent: hsa_agent_t,
        mipmapped_array: *const hsa_ext_image_t, mip_level: u32,
        image_descriptor: *const hsa_ext_image_descriptor_v2_t,
        level_image_out: *mut hsa_ext_image_t);
    fn hsa_amd_image_create_v2(agent: hsa_agent_t,
        image_descriptor: *const hsa_ext_image_descriptor_v2_t,
        image_layout: *const hsa_amd_image_descriptor_t, image_data: *const c_void,
        access_permission: hsa_access_permission_t, image: *mut hsa_ext_image_t);
    fn hsa_amd_interop_map_buffer_with_size(num_agents: u32, agents: *mut hsa_agent_t,
        interop_handle: hsa_handle_t, flags: u32, size_hint: usize, size: *mut usize,
        ptr: *mut *mut c_void, metadata_size: *mut usize, metadata: *mut *const c_void);
    fn hsa_amd_external_semaphore_handle_open(agent: hsa_agent_t,
        desc: *const hsa_amd_external_semaphore_handle_descriptor_t,
        out_sem: *mut hsa_amd_external_semaphore_t);
    fn hsa_amd_external_semaphore_handle_close(sem: hsa_amd_external_semaphore_t);
    fn hsa_amd_queue_signal_external_semaphore(queue: *mut hsa_queue_t,
        sem: hsa_amd_external_semaphore_t, value: u64);
    fn hsa_amd_queue_wait_external_semaphore(queue: *mut hsa_queue_t,
        sem: hsa_amd_external_semaphore_t, value: u64);
    fn hsa_amd_vmem_export_fabric_handle(fabric_handle: *mut hsa_fabric_handle_t,
        handle: hsa_amd_vmem_alloc_handle_t, flags: u64);
    fn hsa_amd_vmem_import_fabric_handle(fabric_handle: hsa_fabric_handle_t,
        handle: *mut hsa_amd_vmem_alloc_handle_t);
}
