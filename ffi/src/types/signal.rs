//! Signals.

c_handles!(hsa_signal_t, hsa_signal_group_t);

pub type hsa_signal_value_t = i64;

pub type hsa_signal_condition32_t = u32;

pub type hsa_amd_signal_handler = fn(value: hsa_signal_value_t) -> bool;

c_enums! {
    enum hsa_signal_condition_t {
        HSA_SIGNAL_CONDITION_EQ = 0,
        HSA_SIGNAL_CONDITION_NE = 1,
        HSA_SIGNAL_CONDITION_LT = 2,
        HSA_SIGNAL_CONDITION_GTE = 3,
    }

    enum hsa_wait_state_t {
        HSA_WAIT_STATE_BLOCKED = 0,
        HSA_WAIT_STATE_ACTIVE = 1,
    }

    enum hsa_amd_signal_attribute_t {
        HSA_AMD_SIGNAL_AMD_GPU_ONLY = 1,
        HSA_AMD_SIGNAL_IPC = 2,
    }
}
