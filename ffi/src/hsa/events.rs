//! System events.

use crate::prelude::*;
use aqlite_core::runtime::system::Event;

fn to_c(agent: hsa_agent_t, event: Event<'_>) -> Option<hsa_amd_event_t> {
    let mut detail = hsa_amd_event_t::ZERO.detail;
    // Every member starts with the agent.
    detail.memory_fault.agent = agent;
    let event_type = match event {
        Event::MemoryFault { address, reasons } => {
            detail.memory_fault.virtual_address = address;
            detail.memory_fault.fault_reason_mask = reasons;
            HSA_AMD_GPU_MEMORY_FAULT_EVENT
        }
        Event::Reset { ecc } => {
            detail.hw_exception.reset_type = HSA_AMD_HW_EXCEPTION_RESET_TYPE_OTHER;
            detail.hw_exception.reset_cause = match ecc {
                true => HSA_AMD_HW_EXCEPTION_CAUSE_ECC,
                false => HSA_AMD_HW_EXCEPTION_CAUSE_GPU_HANG,
            };
            HSA_AMD_GPU_HW_EXCEPTION_EVENT
        }
        Event::MemoryInUse { address } => {
            detail.memory_error.virtual_address = address;
            detail.memory_error.error_reason_mask = HSA_AMD_MEMORY_ERROR_MEMORY_IN_USE;
            HSA_AMD_GPU_MEMORY_ERROR_EVENT
        }
        Event::ShutDown => HSA_AMD_SYSTEM_SHUTDOWN_EVENT,
        _ => return None,
    };
    Some(hsa_amd_event_t { event_type, detail })
}

/// Adds a handler for agents' memory faults and resets, for memory that the driver will not free, and
/// for the last `hsa_shut_down`. A fault is logged unless some handler returns `HSA_STATUS_SUCCESS`.
/// Either way the queues concerned fault.
#[export(locks)]
fn hsa_amd_register_system_event_handler(
    callback: Callback<hsa_amd_system_event_callback_t>,
) -> hsa_status_t {
    let callback = callback.get_by_reference()?;
    Ok(system.listen(move |agent, event| {
        to_c(agent.into(), event).is_some_and(|event| callback(&event).is_ok())
    })?)
}

/// Newer than ROCm 7.2. Gives the driver's event that a GPU fires when it changes `signal`, or 0 if
/// it has none. Signals share events.
#[export(locks)]
fn hsa_amd_signal_get_event_id(signal: hsa_signal_t, event_id: Out<u32>) -> hsa_status_t {
    let signal = signal.get(system)?;
    // SAFETY: the signal is retained, and the field is an atomic.
    event_id.set(unsafe { &*signal.abi() }.event_id.load(core::sync::atomic::Ordering::Relaxed))
}

/// Has `callback` told of each queue that the runtime makes for its own work from now on, such as
/// the one for large copies. It is an intercept queue, and still empty.
#[export(locks)]
fn hsa_amd_runtime_queue_create_register(
    callback: Callback<hsa_amd_runtime_queue_notifier>,
) -> hsa_status_t {
    let callback = callback.get()?;
    Ok(system.listen(move |agent, event| {
        if let Event::OwnQueue(queue) = event {
            callback(queue.core().abi().cast(), agent.into());
        }
        false
    })?)
}
