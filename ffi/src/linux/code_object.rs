//! Code objects and executables.

use crate::prelude::*;

unsupported! {
    fn hsa_code_object_reader_create_from_file(file: hsa_file_t,
        code_object_reader: *mut hsa_code_object_reader_t) -> hsa_status_t;
    fn hsa_code_object_reader_create_from_memory(code_object: *const c_void, size: usize,
        code_object_reader: *mut hsa_code_object_reader_t) -> hsa_status_t;
    fn hsa_code_object_reader_destroy(code_object_reader: hsa_code_object_reader_t) -> hsa_status_t;
    fn hsa_executable_create(profile: hsa_profile_t, executable_state: hsa_executable_state_t,
        options: *const c_char, executable: *mut hsa_executable_t) -> hsa_status_t;
    fn hsa_executable_create_alt(profile: hsa_profile_t,
        default_float_rounding_mode: hsa_default_float_rounding_mode_t, options: *const c_char,
        executable: *mut hsa_executable_t) -> hsa_status_t;
    fn hsa_executable_destroy(executable: hsa_executable_t) -> hsa_status_t;
    fn hsa_executable_load_program_code_object(executable: hsa_executable_t,
        code_object_reader: hsa_code_object_reader_t, options: *const c_char,
        loaded_code_object: *mut hsa_loaded_code_object_t) -> hsa_status_t;
    fn hsa_executable_load_agent_code_object(executable: hsa_executable_t, agent: hsa_agent_t,
        code_object_reader: hsa_code_object_reader_t, options: *const c_char,
        loaded_code_object: *mut hsa_loaded_code_object_t) -> hsa_status_t;
    fn hsa_executable_freeze(executable: hsa_executable_t, options: *const c_char) -> hsa_status_t;
    fn hsa_executable_get_info(executable: hsa_executable_t, attribute: hsa_executable_info_t,
        value: *mut c_void) -> hsa_status_t;
    fn hsa_executable_global_variable_define(executable: hsa_executable_t,
        variable_name: *const c_char, address: *mut c_void) -> hsa_status_t;
    fn hsa_executable_agent_global_variable_define(executable: hsa_executable_t, agent: hsa_agent_t,
        variable_name: *const c_char, address: *mut c_void) -> hsa_status_t;
    fn hsa_executable_readonly_variable_define(executable: hsa_executable_t, agent: hsa_agent_t,
        variable_name: *const c_char, address: *mut c_void) -> hsa_status_t;
    fn hsa_executable_validate(executable: hsa_executable_t, result: *mut u32) -> hsa_status_t;
    fn hsa_executable_validate_alt(executable: hsa_executable_t, options: *const c_char,
        result: *mut u32) -> hsa_status_t;
    fn hsa_executable_get_symbol(executable: hsa_executable_t, module_name: *const c_char,
        symbol_name: *const c_char, agent: hsa_agent_t, call_convention: i32,
        symbol: *mut hsa_executable_symbol_t) -> hsa_status_t;
    fn hsa_executable_get_symbol_by_name(executable: hsa_executable_t, symbol_name: *const c_char,
        agent: *const hsa_agent_t, symbol: *mut hsa_executable_symbol_t) -> hsa_status_t;
    fn hsa_executable_symbol_get_info(executable_symbol: hsa_executable_symbol_t,
        attribute: hsa_executable_symbol_info_t, value: *mut c_void) -> hsa_status_t;
    fn hsa_executable_iterate_symbols(executable: hsa_executable_t, callback: Option<unsafe extern
        "C" fn(exec: hsa_executable_t, symbol: hsa_executable_symbol_t, data: *mut c_void)
        -> hsa_status_t>, data: *mut c_void) -> hsa_status_t;
    fn hsa_executable_iterate_agent_symbols(executable: hsa_executable_t, agent: hsa_agent_t,
        callback: Option<unsafe extern "C" fn(exec: hsa_executable_t, agent: hsa_agent_t,
        symbol: hsa_executable_symbol_t, data: *mut c_void) -> hsa_status_t>, data: *mut c_void)
        -> hsa_status_t;
    fn hsa_executable_iterate_program_symbols(executable: hsa_executable_t, callback: Option<unsafe
        extern "C" fn(exec: hsa_executable_t, symbol: hsa_executable_symbol_t, data: *mut c_void)
        -> hsa_status_t>, data: *mut c_void) -> hsa_status_t;
    fn hsa_code_object_serialize(code_object: hsa_code_object_t, alloc_callback: Option<unsafe
        extern "C" fn(size: usize, data: hsa_callback_data_t, address: *mut *mut c_void)
        -> hsa_status_t>, callback_data: hsa_callback_data_t, options: *const c_char,
        serialized_code_object: *mut *mut c_void, serialized_code_object_size: *mut usize)
        -> hsa_status_t;
    fn hsa_code_object_deserialize(serialized_code_object: *mut c_void,
        serialized_code_object_size: usize, options: *const c_char,
        code_object: *mut hsa_code_object_t) -> hsa_status_t;
    fn hsa_code_object_destroy(code_object: hsa_code_object_t) -> hsa_status_t;
    fn hsa_code_object_get_info(code_object: hsa_code_object_t, attribute: hsa_code_object_info_t,
        value: *mut c_void) -> hsa_status_t;
    fn hsa_executable_load_code_object(executable: hsa_executable_t, agent: hsa_agent_t,
        code_object: hsa_code_object_t, options: *const c_char) -> hsa_status_t;
    fn hsa_code_object_get_symbol(code_object: hsa_code_object_t, symbol_name: *const c_char,
        symbol: *mut hsa_code_symbol_t) -> hsa_status_t;
    fn hsa_code_object_get_symbol_from_name(code_object: hsa_code_object_t,
        module_name: *const c_char, symbol_name: *const c_char, symbol: *mut hsa_code_symbol_t)
        -> hsa_status_t;
    fn hsa_code_symbol_get_info(code_symbol: hsa_code_symbol_t, attribute: hsa_code_symbol_info_t,
        value: *mut c_void) -> hsa_status_t;
    fn hsa_code_object_iterate_symbols(code_object: hsa_code_object_t, callback: Option<unsafe
        extern "C" fn(code_object: hsa_code_object_t, symbol: hsa_code_symbol_t, data: *mut c_void)
        -> hsa_status_t>, data: *mut c_void) -> hsa_status_t;
}
