//! Queues.

use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::abi::{QueueFeatures, QueueType};
use aqlite_core::runtime::{Priority, Queue, QueueOptions};

/// Fails too if the runtime is not running. Null is an invalid queue here.
pub fn find(queue: *const hsa_queue_t) -> Result<Queue, Failure> {
    // SAFETY: a queue is wrapped only before C gets its address.
    Ok(unsafe { system()?.runtime().queue_from_raw(queue.cast()) }?)
}

/// The same, for the calls to which null is an invalid argument.
pub fn find_non_null(queue: *const hsa_queue_t) -> Result<Queue, Failure> {
    system()?;
    present(queue)?;
    find(queue)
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
    agent: hsa_agent_t,
    size: u32,
    queue_type: hsa_queue_type32_t,
    out: Out<*mut hsa_queue_t>,
) -> Result<Queue, Failure> {
    let system = system()?;
    blame(out.check(), c"queue")?;
    match system.create_queue(agent.get()?, &options(size, queue_type)?) {
        Err(Error::Unsupported) => Err(HSA_STATUS_ERROR_INVALID_QUEUE_CREATION.about(c"agent")),
        Err(Error::InvalidSize) if size.is_power_of_two() => {
            Err(HSA_STATUS_ERROR_OUT_OF_RESOURCES
                .because(c"size: more than the agent's largest queue"))
        }
        Err(Error::InvalidSize) => {
            Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.because(c"size: not a power of two"))
        }
        created => Ok(created?),
    }
}

pub type ErrorCallback = unsafe extern "C" fn(CStatus, *mut hsa_queue_t, *mut c_void);

/// Gives a new queue to C.
pub fn hand_over(
    queue: Queue,
    callback: Option<ErrorCallback>,
    data: *mut c_void,
    out: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    if let Some(callback) = callback {
        let (source, data) = (Data(queue.core().abi().cast_mut().cast()), Data(data));
        // SAFETY: the caller's function takes these arguments.
        queue.on_error(move |cause| unsafe {
            callback(c_status(Err(cause)), source.get().cast(), data.get())
        })?;
    }
    out.set(queue.into_raw().cast_mut().cast())
}

/// Creates a queue on an agent. If it faults, `callback`, which may be null, is called once on
/// the runtime's handler thread. The two segment sizes are hints, and are not needed.
#[export(locks)]
fn hsa_queue_create(
    agent: hsa_agent_t,
    size: u32,
    r#type: hsa_queue_type32_t,
    callback: Option<
        unsafe extern "C" fn(status: CStatus, source: *mut hsa_queue_t, data: *mut c_void),
    >,
    data: *mut c_void,
    _private_segment_size: u32,
    _group_segment_size: u32,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    hand_over(create(agent, size, r#type, queue)?, callback, data, queue)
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
    let system = system()?;
    queue.check()?;
    ensure(doorbell_signal.handle != 0, c"doorbell_signal: the handle is 0")?;
    let mut options = options(size, r#type)?;
    options.features = QueueFeatures::from_bits_retain(features);
    queue.set(
        system
            .create_soft_queue(region.get()?, &options, &doorbell_signal.get()?)?
            .cast_mut()
            .cast(),
    )
}

/// Destroys a queue. Running workgroups end first; packets that have not started never run. No
/// interceptor or error callback of the queue starts after it returns. A GPU's cooperative queue and
/// a counted queue are shared, and all this happens only when the last user destroys one.
#[export(waits)]
unsafe fn hsa_queue_destroy(queue: *mut hsa_queue_t) -> hsa_status_t {
    let system = system()?;
    present(queue)?;
    if super::shared_queues::leave(queue).is_ok_and(|users| users > 0) {
        return Ok(());
    }
    // SAFETY: the caller has finished with the queue.
    Ok(unsafe { system.destroy_queue(queue.cast()) }?)
}

/// Stops a queue as destroying it would, and keeps it. It does nothing to a soft queue.
#[export(waits)]
fn hsa_queue_inactivate(queue: *mut hsa_queue_t) -> hsa_status_t {
    find_non_null(queue).map(|queue| queue.inactivate())
}

/// Returns the status of a queue's fault, or success while it has none.
#[export(locks)]
fn aqlite_queue_status(queue: *const hsa_queue_t) -> hsa_status_t {
    find_non_null(queue)?.fault().map_or(Ok(()), |cause| Err(cause.into()))
}

/// Sets which queue's work an agent takes first. A soft queue refuses this and the next three.
#[export(locks)]
fn hsa_amd_queue_set_priority(
    queue: *mut hsa_queue_t,
    priority: hsa_amd_queue_priority_t,
) -> hsa_status_t {
    let queue = find(queue)?;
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
    let queue = find(queue)?;
    ensure(num_cu_mask_count.is_multiple_of(32), c"num_cu_mask_count: not a multiple of 32")?;
    let wanted = cu_mask.slice(num_cu_mask_count as usize / 32)?;
    queue.set_cu_mask(wanted)?;
    #[cfg(feature = "kfd")]
    if let Some(gpu) = system()?.agent_of(&queue).and_then(|agent| agent.gpu()) {
        require(!gpu.narrows_cu_mask(wanted), HSA_STATUS_CU_MASK_REDUCED)?;
    }
    Ok(())
}

/// Gives that many bits of a queue's mask.
#[export(locks)]
fn hsa_amd_queue_cu_get_mask(
    queue: *const hsa_queue_t,
    num_cu_mask_count: u32,
    cu_mask: Out<u32>,
) -> hsa_status_t {
    let (queue, words) = (find(queue)?, num_cu_mask_count as usize / 32);
    ensure(
        words != 0 && num_cu_mask_count.is_multiple_of(32),
        c"num_cu_mask_count: 0, or not a multiple of 32",
    )?;
    cu_mask.set_all(core::iter::repeat_n(0, words))?;
    // SAFETY: those words have just been written.
    Ok(queue
        .cu_mask(unsafe { core::slice::from_raw_parts_mut(cu_mask.pointer()?.as_ptr(), words) })?)
}

/// Answers a query about a queue.
#[export(locks)]
fn hsa_amd_queue_get_info(
    queue: *mut hsa_queue_t,
    attribute: hsa_queue_info_attribute_t,
    value: Info,
) -> hsa_status_t {
    let (raw, queue) = (queue, find(queue)?);
    let agent = system()?.agent_of(&queue);
    match attribute {
        HSA_AMD_QUEUE_INFO_AGENT => {
            value.set(hsa_agent_t::from(agent.ok_or(HSA_STATUS_ERROR_INVALID_QUEUE)?))
        }
        HSA_AMD_QUEUE_INFO_DOORBELL_ID => value.set(queue.info()?.doorbell_id),
        _ => super::shared_queues::newer_info(raw, attribute, value),
    }
}
