//! Queues from descriptors, and counted queues.

use super::queue::{create, find, hand_over, hsa_queue_destroy, set_cu_mask, set_priority};
use super::shared_queues::{join, leave};
use crate::prelude::*;

/// Packets in a counted queue, if the agent takes so many.
const COUNTED_QUEUE_SIZE: u32 = 16384;

/// Newer than ROCm 7.2.
pub const HSA_AMD_QUEUE_CREATE_DESC_VERSION: u16 = 1;

c_structs! {
    /// Newer than ROCm 7.2.
    struct hsa_amd_compute_queue_params_t {
        cu_mask: In<u32>,
        r#type: hsa_queue_type32_t,
        private_segment_size: u32,
        /// In bits.
        cu_mask_count: u32,
        reserved: [u32; 3],
    }

    /// Newer than ROCm 7.2. AMD's header has it as a union with members for the other engines.
    struct hsa_amd_queue_engine_params_t {
        compute: hsa_amd_compute_queue_params_t,
        #[cfg(target_pointer_width = "32")]
        reserved: u32,
    }

    /// Newer than ROCm 7.2.
    struct hsa_amd_queue_create_desc_t {
        version: u16,
        flags: u16,
        engine_type: u8,
        reserved_header: [u8; 3],
        queue_size_bytes: u32,
        priority: hsa_amd_queue_priority_t,
        callback: Callback<fn(status: CStatus, source: *mut hsa_queue_t)>,
        /// The result, or null if this descriptor failed.
        queue: *mut hsa_queue_t,
        engine: hsa_amd_queue_engine_params_t,
        traffic_class: u32,
        reserved: [u8; 20],
    }
}

impl hsa_amd_queue_create_desc_t {
    fn check(&self) -> hsa_status_t {
        const PLACES: u32 = HSA_AMD_QUEUE_CREATE_DEVICE_MEM_RING_BUF
            | HSA_AMD_QUEUE_CREATE_DEVICE_MEM_QUEUE_DESCRIPTOR;
        let is_current = self.version == HSA_AMD_QUEUE_CREATE_DESC_VERSION;
        ensure(is_current, c"version: not one that is known")?;
        ensure(u32::from(self.flags) & !PLACES == 0, c"flags: a flag is unknown")?;
        let (engine, size) = (u32::from(self.engine_type), self.queue_size_bytes);
        ensure(engine <= HSA_AMD_QUEUE_ENGINE_AIE, c"engine_type: not one that is known")?;
        let other_engine = HSA_STATUS_ERROR_INVALID_QUEUE_CREATION
            .because(c"engine_type: only compute queues can be made");
        require(engine == HSA_AMD_QUEUE_ENGINE_COMPUTE, other_engine)?;
        let is_size = size.is_power_of_two() && size >= 64;
        ensure(is_size, c"queue_size_bytes: not a power of two of at least 64")?;
        let reserved =
            (self.reserved_header, self.engine.compute.reserved, self.traffic_class, self.reserved);
        ensure(reserved == Default::default(), c"a reserved field is not 0")
    }

    fn create(&self, system: &System, agent: hsa_agent_t) -> Result<*mut hsa_queue_t, Failure> {
        self.check()?;
        let compute = self.engine.compute;
        let queue = create(system, agent, self.queue_size_bytes / 64, compute.r#type)?;
        set_priority(&queue, self.priority)?;
        if compute.cu_mask_count != 0 {
            match set_cu_mask(system, &queue, compute.cu_mask_count, compute.cu_mask) {
                Err(failure) if failure != HSA_STATUS_CU_MASK_REDUCED => return Err(failure),
                _ => {}
            }
        }
        hand_over(queue, self.callback)
    }
}

/// Newer than ROCm 7.2. Creates a compute queue for each descriptor, with its priority and mask, and
/// returns the first failure. The queues that were made stay. Rings are in system memory, wherever
/// `flags` would have them.
#[export(locks)]
fn hsa_amd_queue_create(
    agent: hsa_agent_t,
    mut descs: InOut<hsa_amd_queue_create_desc_t>,
    num_descs: u32,
) -> hsa_status_t {
    agent.get(system)?;
    ensure(num_descs != 0, c"num_descs: there is no descriptor")?;
    let mut outcome: hsa_status_t = Ok(());
    for descriptor in descs.slice_mut(num_descs as usize)? {
        let created = descriptor.create(system, agent);
        descriptor.queue = created.unwrap_or_default();
        outcome = outcome.and(created.map(drop));
    }
    outcome
}

/// Newer than ROCm 7.2. Gives a new queue while the agent has fewer than `GPU_MAX_HW_QUEUES`, or 4, of
/// this priority from this call, and then the one with the fewest users, at the same address. A
/// fault calls the callback of the user for whom the queue was made, whose `data` must so last as
/// long as the queue, and the queue is not given out again.
#[export(locks)]
fn hsa_amd_counted_queue_acquire(
    agent: hsa_agent_t,
    r#type: hsa_queue_type_t,
    priority: hsa_amd_queue_priority_t,
    callback: Callback<fn(status: CStatus, source: *mut hsa_queue_t)>,
    _flags: u64,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    queue.check()?;
    let size = COUNTED_QUEUE_SIZE.min(agent.get(system)?.info().max_queue_size).max(1);
    let not_multi =
        HSA_STATUS_ERROR_INVALID_QUEUE_CREATION.because(c"type: a shared queue has many producers");
    require(r#type == HSA_QUEUE_TYPE_MULTI, not_multi)?;
    let is_healthy = |queue: *mut _| find(system, queue).is_ok_and(|it| it.fault().is_none());
    queue.set(join((agent, priority), is_healthy, || {
        let queue = create(system, agent, size, r#type)?;
        set_priority(&queue, priority).and_then(|()| hand_over(queue, callback))
    })?)
}

/// Newer than ROCm 7.2. Undoes one `hsa_amd_counted_queue_acquire`. The last user destroys the queue.
#[export(waits)]
unsafe fn hsa_amd_counted_queue_release(queue: *mut hsa_queue_t) -> hsa_status_t {
    match leave(queue, 1)? {
        // SAFETY: the queue's last user has finished with it.
        Some(0) => unsafe { hsa_queue_destroy(system, queue) },
        users => ensure(users.is_some(), c"queue: not a counted queue, or released already"),
    }
}
