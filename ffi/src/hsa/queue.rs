//! Queues.

use super::shared_queues::leave;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::abi::{AmdQueue, QueueFeatures, QueueType};
use aqlite_core::runtime::system::Agent;
use aqlite_core::runtime::{Priority, Queue, QueueOptions};
use core::mem::offset_of;

/// Told once of a queue's fault.
pub type OnError = Callback<fn(CStatus, *mut hsa_queue_t)>;

/// Null is an invalid queue here.
pub fn find(system: &System, queue: *const hsa_queue_t) -> Result<Queue, Failure> {
    // SAFETY: a queue is wrapped only before C gets its address.
    Ok(unsafe { system.runtime().queue_from_raw(queue.cast()) }?)
}

/// The same, for the calls to which null is an invalid argument.
pub fn find_non_null(system: &System, queue: *const hsa_queue_t) -> Result<Queue, Failure> {
    present(queue)?;
    find(system, queue)
}

fn options(size: u32, queue_type: hsa_queue_type32_t) -> Result<QueueOptions, Failure> {
    let mut options = QueueOptions::with_size(size);
    options.queue_type = match queue_type {
        HSA_QUEUE_TYPE_MULTI => QueueType::Multi,
        HSA_QUEUE_TYPE_SINGLE => QueueType::Single,
        HSA_QUEUE_TYPE_COOPERATIVE => QueueType::Cooperative,
        _ => return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.about(c"type")),
    };
    // In HSA one queue's fault is no other's.
    options.inherit_failures = false;
    Ok(options)
}

#[names_arguments]
pub fn create(
    system: &System,
    agent: hsa_agent_t,
    size: u32,
    r#type: u32,
) -> Result<Queue, Failure> {
    let bad_size = match size.is_power_of_two() {
        true => {
            HSA_STATUS_ERROR_OUT_OF_RESOURCES.because(c"size: more than the agent's largest queue")
        }
        false => invalid(c"size: not a power of two"),
    };
    (system.create_queue(agent.get(system)?, &options(size, r#type)?))
        .explain(Error::Unsupported, HSA_STATUS_ERROR_INVALID_QUEUE_CREATION.about(c"agent"))
        .explain(Error::InvalidSize, bad_size)
}

/// Gives a new queue to C.
pub fn hand_over(queue: Queue, on_error: OnError) -> Result<*mut hsa_queue_t, Failure> {
    if let Ok(callback) = on_error.get() {
        let source = Data(queue.core().abi().cast_mut().cast());
        queue.on_error(move |cause| callback(c_status(Err(cause)), source.get().cast()))?;
    }
    Ok(queue.into_raw().cast_mut().cast())
}

/// Creates a queue on an agent. If it faults, `callback`, which may be null, is called once on
/// the runtime's handler thread. The two segment sizes are hints, and are not needed.
#[export(locks)]
fn hsa_queue_create(
    agent: hsa_agent_t,
    size: u32,
    r#type: hsa_queue_type32_t,
    callback: Callback<fn(status: CStatus, source: *mut hsa_queue_t)>,
    _private_segment_size: u32,
    _group_segment_size: u32,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    queue.check()?;
    queue.set(hand_over(create(system, agent, size, r#type)?, callback)?)
}

/// Creates a queue that the program itself consumes, with its ring in `region`.
#[export(locks)]
fn hsa_soft_queue_create(
    region: hsa_region_t,
    size: u32,
    r#type: hsa_queue_type32_t,
    features: u32,
    doorbell_signal: hsa_signal_t,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    queue.check()?;
    ensure(doorbell_signal.handle != 0, c"doorbell_signal: the handle is 0")?;
    let mut options = options(size, r#type)?;
    options.features = QueueFeatures::from_bits_retain(features);
    let (region, doorbell) = (region.get(system)?, doorbell_signal.get(system)?);
    queue.set(system.create_soft_queue(region, &options, &doorbell)?.cast_mut().cast())
}

/// Destroys a queue. Running workgroups end first; packets that have not started never run. No
/// interceptor or error callback of the queue starts after it returns. A GPU's cooperative queue and
/// a counted queue are shared, and all this happens only when the last user destroys one.
#[export(waits)]
unsafe fn hsa_queue_destroy(queue: *mut hsa_queue_t) -> hsa_status_t {
    present(queue)?;
    if matches!(leave(queue, 1), Ok(Some(1..))) {
        return Ok(());
    }
    // SAFETY: the caller has finished with the queue.
    Ok(unsafe { system.destroy_queue(queue.cast()) }?)
}

/// Stops a queue as destroying it would, and keeps it. It does nothing to a soft queue.
#[export(waits)]
fn hsa_queue_inactivate(queue: *mut hsa_queue_t) -> hsa_status_t {
    find_non_null(system, queue).map(|queue| queue.inactivate())
}

/// Returns the status of a queue's fault, or success while it has none.
#[export(locks)]
fn aqlite_queue_status(queue: *const hsa_queue_t) -> hsa_status_t {
    find_non_null(system, queue)?.fault().map_or(Ok(()), |cause| Err(cause.into()))
}

/// Sets which queue's work an agent takes first. A soft queue refuses this and the next three.
#[export(locks)]
fn hsa_amd_queue_set_priority(
    queue: *mut hsa_queue_t,
    priority: hsa_amd_queue_priority_t,
) -> hsa_status_t {
    set_priority(&find(system, queue)?, priority)
}

#[names_arguments]
pub fn set_priority(queue: &Queue, priority: hsa_amd_queue_priority_t) -> hsa_status_t {
    let priorities = [Priority::Low, Priority::Normal, Priority::High];
    Ok(queue.set_priority(*known(priorities.get(priority as usize))?)?)
}

/// Limits a queue to some compute units. The count is of bits, a multiple of 32; 0 allows all.
/// The answer is `HSA_STATUS_CU_MASK_REDUCED` if `HSA_CU_MASK` has taken some of them away.
#[export(locks)]
fn hsa_amd_queue_cu_set_mask(
    queue: *const hsa_queue_t,
    num_cu_mask_count: u32,
    cu_mask: In<u32>,
) -> hsa_status_t {
    set_cu_mask(system, &find(system, queue)?, num_cu_mask_count, cu_mask)
}

#[names_arguments]
pub fn set_cu_mask(_system: &System, queue: &Queue, bits: u32, cu_mask: In<u32>) -> hsa_status_t {
    ensure(bits.is_multiple_of(32), c"num_cu_mask_count: not a multiple of 32")?;
    let wanted = cu_mask.slice(bits as usize / 32)?;
    queue.set_cu_mask(wanted)?;
    #[cfg(feature = "kfd")]
    if let Some(gpu) = _system.agent_of(queue).and_then(Agent::gpu) {
        require(!gpu.narrows_cu_mask(wanted), HSA_STATUS_CU_MASK_REDUCED)?;
    }
    Ok(())
}

/// Gives that many bits of a queue's mask.
#[export(locks)]
fn hsa_amd_queue_cu_get_mask(
    queue: *const hsa_queue_t,
    num_cu_mask_count: u32,
    mut cu_mask: InOut<u32>,
) -> hsa_status_t {
    let (queue, words) = (find(system, queue)?, num_cu_mask_count as usize / 32);
    let is_whole = words != 0 && num_cu_mask_count.is_multiple_of(32);
    ensure(is_whole, c"num_cu_mask_count: 0, or not a multiple of 32")?;
    let mask = cu_mask.slice_mut(words)?;
    mask.fill(0);
    Ok(queue.cu_mask(mask)?)
}

/// The address and the reasons of the page fault that has stopped an agent, or zeros.
fn memory_fault(_agent: Option<&Agent>) -> (u64, u32) {
    #[cfg(feature = "kfd")]
    if let Some(aqlite_core::runtime::system::Event::MemoryFault { address, reasons }) =
        _agent.and_then(|agent| Some(agent.gpu()?.fault()?.into()))
    {
        return (address, reasons);
    }
    (0, 0)
}

/// Answers a query about a queue.
#[export(locks)]
fn hsa_amd_queue_get_info(
    queue: *mut hsa_queue_t,
    attribute: hsa_queue_info_attribute_t,
    value: Info,
) -> hsa_status_t {
    let found = find(system, queue)?;
    let agent = system.agent_of(&found);
    let index_at = |offset: usize| (queue.addr() + offset) as u64;
    match attribute {
        HSA_AMD_QUEUE_INFO_AGENT => {
            value.set(hsa_agent_t::from(agent.ok_or(HSA_STATUS_ERROR_INVALID_QUEUE)?))
        }
        HSA_AMD_QUEUE_INFO_DOORBELL_ID => value.set(found.info()?.doorbell_id),
        HSA_QUEUE_INFO_USE_COUNT => value.set(leave(queue, 0)?.unwrap_or(u32::MAX)),
        HSA_QUEUE_INFO_HW_ID => value.set(found.id() as u32),
        // There is no ring of metadata.
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_DISPATCH_PKT_VERSION_MAJOR
            ..=HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_BARRIER_PKT_VERSION_MINOR => value.set(0xFF_u8),
        HSA_AMD_QUEUE_INFO_PREFETCH_METADATA_RING_BUFFER | HSA_AMD_QUEUE_INFO_PROPERTIES => {
            value.set(0_u64)
        }
        HSA_AMD_QUEUE_INFO_VM_FAULT_STATUS => value.set(found.fault() == Some(Error::MemoryFault)),
        HSA_AMD_QUEUE_INFO_VM_FAULT_ADDRESS => value.set(memory_fault(agent).0),
        HSA_AMD_QUEUE_INFO_VM_FAULT_REASON => value.set(memory_fault(agent).1),
        HSA_AMD_QUEUE_INFO_ENGINE_TYPE => value.set(HSA_AMD_QUEUE_ENGINE_COMPUTE),
        HSA_AMD_QUEUE_INFO_READ_POINTER => value.set(index_at(offset_of!(AmdQueue, read_index))),
        HSA_AMD_QUEUE_INFO_WRITE_POINTER => value.set(index_at(offset_of!(AmdQueue, write_index))),
        _ => Err(HSA_STATUS_ERROR_INVALID_ARGUMENT),
    }
}
