//! System events.

use super::agent::*;
use crate::failure::CStatus;

pub type hsa_amd_system_event_callback_t = fn(event: &hsa_amd_event_t) -> CStatus;

c_enums! {
    enum hsa_default_float_rounding_mode_t {
        HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT = 0,
        HSA_DEFAULT_FLOAT_ROUNDING_MODE_ZERO = 1,
        HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR = 2,
    }

    enum hsa_amd_event_type_t {
        HSA_AMD_GPU_MEMORY_FAULT_EVENT = 0,
        HSA_AMD_GPU_HW_EXCEPTION_EVENT = 1,
        HSA_AMD_GPU_MEMORY_ERROR_EVENT = 2,
        HSA_AMD_SYSTEM_SHUTDOWN_EVENT = 3,
    }

    enum hsa_amd_memory_fault_reason_t {
        HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT = 1,
        HSA_AMD_MEMORY_FAULT_READ_ONLY = 2,
        HSA_AMD_MEMORY_FAULT_NX = 4,
        HSA_AMD_MEMORY_FAULT_HOST_ONLY = 8,
        HSA_AMD_MEMORY_FAULT_DRAMECC = 16,
        HSA_AMD_MEMORY_FAULT_IMPRECISE = 32,
        HSA_AMD_MEMORY_FAULT_SRAMECC = 64,
        HSA_AMD_MEMORY_FAULT_HANG = 0x80000000,
    }

    enum hsa_amd_memory_error_reason_t {
        HSA_AMD_MEMORY_ERROR_MEMORY_IN_USE = 1,
    }

    enum hsa_amd_hw_exception_reset_type_t {
        HSA_AMD_HW_EXCEPTION_RESET_TYPE_OTHER = 1,
    }

    enum hsa_amd_hw_exception_reset_cause_t {
        HSA_AMD_HW_EXCEPTION_CAUSE_GPU_HANG = 1,
        HSA_AMD_HW_EXCEPTION_CAUSE_ECC = 2,
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union EventDetail {
    pub memory_fault: hsa_amd_gpu_memory_fault_info_t,
    pub hw_exception: hsa_amd_gpu_hw_exception_info_t,
    pub memory_error: hsa_amd_gpu_memory_error_info_t,
}

c_structs! {
    struct hsa_amd_gpu_memory_fault_info_t {
        agent: hsa_agent_t,
        virtual_address: u64,
        fault_reason_mask: u32,
    }

    struct hsa_amd_gpu_memory_error_info_t {
        agent: hsa_agent_t,
        virtual_address: u64,
        error_reason_mask: u32,
    }

    struct hsa_amd_gpu_hw_exception_info_t {
        agent: hsa_agent_t,
        reset_type: hsa_amd_hw_exception_reset_type_t,
        reset_cause: hsa_amd_hw_exception_reset_cause_t,
    }

    struct hsa_amd_event_t {
        event_type: hsa_amd_event_type_t,
        detail: EventDetail,
    }
}
