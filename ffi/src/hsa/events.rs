//! System events.

use crate::prelude::*;
use aqlite_core::runtime::system::Event;

fn to_c(agent: hsa_agent_t, event: Event<'_>) -> Option<hsa_amd_event_t> {
    let (event_type, detail) = match event {
        Event::MemoryFault { address, reasons } => {
            let memory_fault = hsa_amd_gpu_memory_fault_info_t {
                agent,
                virtual_address: address,
                fault_reason_mask: reasons,
            };
            (HSA_AMD_GPU_MEMORY_FAULT_EVENT, EventDetail { memory_fault })
        }
        Event::Reset { ecc } => {
            let reset_cause = if ecc {
                HSA_AMD_HW_EXCEPTION_CAUSE_ECC
            } else {
                HSA_AMD_HW_EXCEPTION_CAUSE_GPU_HANG
            };
            let hw_exception = hsa_amd_gpu_hw_exception_info_t {
                agent,
                reset_type: HSA_AMD_HW_EXCEPTION_RESET_TYPE_OTHER,
                reset_cause,
            };
            (HSA_AMD_GPU_HW_EXCEPTION_EVENT, EventDetail { hw_exception })
        }
        Event::MemoryInUse { address } => {
            let memory_error = hsa_amd_gpu_memory_error_info_t {
                agent,
                virtual_address: address,
                error_reason_mask: HSA_AMD_MEMORY_ERROR_MEMORY_IN_USE,
            };
            (HSA_AMD_GPU_MEMORY_ERROR_EVENT, EventDetail { memory_error })
        }
        Event::ShutDown => {
            let memory_fault =
                hsa_amd_gpu_memory_fault_info_t { agent, virtual_address: 0, fault_reason_mask: 0 };
            (HSA_AMD_SYSTEM_SHUTDOWN_EVENT, EventDetail { memory_fault })
        }
        _ => return None,
    };
    Some(hsa_amd_event_t { event_type, detail })
}

/// Adds a handler for agents' memory faults and resets, for memory that the driver will not free, and
/// for the last `hsa_shut_down`. A fault is logged unless some handler returns `HSA_STATUS_SUCCESS`.
/// Either way the queues concerned fault.
#[export(locks)]
fn hsa_amd_register_system_event_handler(
    callback: hsa_amd_system_event_callback_t,
    data: *mut c_void,
) -> hsa_status_t {
    let (system, callback, data) = (system()?, non_null(callback)?, Data(data));
    Ok(system.listen(move |agent, event| {
        // SAFETY: the program registered the function for events, with this data.
        let call = |event| unsafe { callback(&event, data.get()) }.is_ok();
        to_c(agent.into(), event).is_some_and(call)
    })?)
}

/// Newer than ROCm 7.2. Gives the driver's event that a GPU fires when it changes `signal`, or 0 if
/// it has none. Signals share events.
#[export(locks)]
fn hsa_amd_signal_get_event_id(signal: hsa_signal_t, event_id: Out<u32>) -> hsa_status_t {
    let signal = signal.get()?;
    // SAFETY: the signal is retained, and the field is an atomic.
    event_id.set(unsafe { &*signal.abi() }.event_id.load(core::sync::atomic::Ordering::Relaxed))
}

/// Has `callback` told of each queue that the runtime makes for its own work from now on, such as
/// the one for large copies. It is an intercept queue, and still empty.
#[export(locks)]
fn hsa_amd_runtime_queue_create_register(
    callback: hsa_amd_runtime_queue_notifier,
    user_data: *mut c_void,
) -> hsa_status_t {
    let (system, callback, data) = (system()?, non_null(callback)?, Data(user_data));
    Ok(system.listen(move |agent, event| {
        if let Event::OwnQueue(queue) = event {
            // SAFETY: the caller's function takes these arguments.
            unsafe { callback(queue.core().abi().cast(), agent.into(), data.get()) };
        }
        false
    })?)
}
