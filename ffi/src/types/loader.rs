//! AMD's loader extension.

use super::*;

c_enums! {
    enum hsa_ven_amd_loader_code_object_storage_type_t {
        HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_NONE = 0,
        HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_FILE = 1,
        HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY = 2,
    }

    enum hsa_ven_amd_loader_loaded_code_object_kind_t {
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_KIND_PROGRAM = 1,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_KIND_AGENT = 2,
    }

    enum hsa_ven_amd_loader_loaded_code_object_info_t {
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_EXECUTABLE = 1,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_KIND = 2,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_AGENT = 3,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_TYPE = 4,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE = 5,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_SIZE = 6,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_FILE = 7,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_DELTA = 8,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE = 9,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE = 10,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI_LENGTH = 11,
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI = 12,
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_ven_amd_loader_segment_descriptor_t {
    pub agent: hsa_agent_t,
    pub executable: hsa_executable_t,
    pub code_object_storage_type: hsa_ven_amd_loader_code_object_storage_type_t,
    pub code_object_storage_base: *const c_void,
    pub code_object_storage_size: usize,
    pub code_object_storage_offset: usize,
    pub segment_base: *const c_void,
    pub segment_size: usize,
}

c_growing_tables! {
    struct hsa_ven_amd_loader_1_00_pfn_t {
        hsa_ven_amd_loader_query_host_address: Option<
            unsafe extern "C" fn(
                device_address: *const c_void,
                host_address: *mut *const c_void,
            ) -> CStatus,
        >,
        hsa_ven_amd_loader_query_segment_descriptors: Option<
            unsafe extern "C" fn(
                segment_descriptors: *mut hsa_ven_amd_loader_segment_descriptor_t,
                num_segment_descriptors: *mut usize,
            ) -> CStatus,
        >,
        hsa_ven_amd_loader_query_executable: Option<
            unsafe extern "C" fn(
                device_address: *const c_void,
                executable: *mut hsa_executable_t,
            ) -> CStatus,
        >,
    }

    struct hsa_ven_amd_loader_1_01_pfn_t {
        hsa_ven_amd_loader_executable_iterate_loaded_code_objects: Option<
            unsafe extern "C" fn(
                executable: hsa_executable_t,
                callback: Option<
                    unsafe extern "C" fn(
                        executable: hsa_executable_t,
                        loaded_code_object: hsa_loaded_code_object_t,
                        data: *mut c_void,
                    ) -> CStatus,
                >,
                data: *mut c_void,
            ) -> CStatus,
        >,
        hsa_ven_amd_loader_loaded_code_object_get_info: Option<
            unsafe extern "C" fn(
                loaded_code_object: hsa_loaded_code_object_t,
                attribute: hsa_ven_amd_loader_loaded_code_object_info_t,
                value: *mut c_void,
            ) -> CStatus,
        >,
    }

    struct hsa_ven_amd_loader_1_02_pfn_t {
        hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size: Option<
            unsafe extern "C" fn(
                file: hsa_file_t,
                offset: usize,
                size: usize,
                code_object_reader: *mut hsa_code_object_reader_t,
            ) -> CStatus,
        >,
    }

    struct hsa_ven_amd_loader_1_03_pfn_t {
        hsa_ven_amd_loader_iterate_executables: Option<
            unsafe extern "C" fn(
                callback: Option<
                    unsafe extern "C" fn(
                        executable: hsa_executable_t,
                        data: *mut c_void,
                    ) -> CStatus,
                >,
                data: *mut c_void,
            ) -> CStatus,
        >,
    }
}
