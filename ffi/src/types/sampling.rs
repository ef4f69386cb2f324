//! AMD's PC-sampling extension.

use crate::argument::Info;
use crate::failure::CStatus;
use core::ffi::c_void;

c_handles!(hsa_ven_amd_pcs_t);

pub type hsa_ven_amd_pcs_data_copy_callback_t = Option<
    unsafe extern "C" fn(
        hsa_callback_data: *mut c_void,
        data_size: usize,
        destination: Info,
    ) -> CStatus,
>;

pub type hsa_ven_amd_pcs_data_ready_callback_t = Option<
    unsafe extern "C" fn(
        client_callback_data: *mut c_void,
        data_size: usize,
        lost_sample_count: usize,
        data_copy_callback: hsa_ven_amd_pcs_data_copy_callback_t,
        hsa_callback_data: *mut c_void,
    ),
>;

pub type hsa_ven_amd_pcs_iterate_configuration_callback_t =
    fn(configuration: &hsa_ven_amd_pcs_configuration_t) -> CStatus;

c_enums! {
    enum hsa_ven_amd_pcs_method_kind_t {
        HSA_VEN_AMD_PCS_METHOD_HOSTTRAP_V1 = 0,
        HSA_VEN_AMD_PCS_METHOD_STOCHASTIC_V1 = 1,
    }

    enum hsa_ven_amd_pcs_units_t {
        HSA_VEN_AMD_PCS_INTERVAL_UNITS_MICRO_SECONDS = 0,
        HSA_VEN_AMD_PCS_INTERVAL_UNITS_CLOCK_CYCLES = 1,
        HSA_VEN_AMD_PCS_INTERVAL_UNITS_INSTRUCTIONS = 2,
    }

    enum hsa_ven_amd_pcs_configuration_flags_t {
        HSA_VEN_AMD_PCS_CONFIGURATION_FLAGS_INTERVAL_POWER_OF_2 = 1,
    }
}

c_structs! {
    struct hsa_ven_amd_pcs_configuration_t {
        method: hsa_ven_amd_pcs_method_kind_t,
        units: hsa_ven_amd_pcs_units_t,
        min_interval: usize,
        max_interval: usize,
        flags: u64,
    }
}

c_text!(
    perf_sample_hosttrap_v1_t,
    "
typedef struct {
    uint64_t pc;
    uint64_t exec_mask;
    uint32_t workgroup_id_x, workgroup_id_y, workgroup_id_z;
    uint32_t wave_in_wg : 6, chiplet : 3, reserved : 23;
    uint32_t hw_id;
    uint32_t reserved0;
    uint64_t reserved1;
    uint64_t timestamp;
    uint64_t correlation_id;
} perf_sample_hosttrap_v1_t;"
);

c_text!(
    perf_sample_snapshot_v1_t,
    "
typedef struct {
    uint64_t pc;
    uint64_t exec_mask;
    uint32_t workgroup_id_x, workgroup_id_y, workgroup_id_z;
    uint32_t wave_in_wg : 6, chiplet : 3, reserved : 23;
    uint32_t hw_id;
    uint32_t perf_snapshot_data;
    uint32_t perf_snapshot_data1;
    uint32_t perf_snapshot_data2;
    uint64_t timestamp;
    uint64_t correlation_id;
} perf_sample_snapshot_v1_t;"
);
