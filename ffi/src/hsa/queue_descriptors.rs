//! Queues from descriptors.

use super::queue::{
    hsa_amd_queue_cu_set_mask, hsa_amd_queue_set_priority, hsa_queue_create, hsa_queue_destroy,
};
use crate::prelude::*;
use core::ptr::null_mut;

/// Newer than ROCm 7.2.
pub const HSA_AMD_QUEUE_CREATE_DESC_VERSION: u16 = 1;

/// Newer than ROCm 7.2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_compute_queue_params_t {
    pub cu_mask: *const u32,
    pub r#type: hsa_queue_type32_t,
    pub private_segment_size: u32,
    /// In bits.
    pub cu_mask_count: u32,
    pub reserved: [u32; 3],
}

/// Newer than ROCm 7.2. AMD's header has it as a union with members for the other engines.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_queue_engine_params_t {
    pub compute: hsa_amd_compute_queue_params_t,
    #[cfg(target_pointer_width = "32")]
    pub reserved: u32,
}

/// Newer than ROCm 7.2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct hsa_amd_queue_create_desc_t {
    pub version: u16,
    pub flags: u16,
    pub engine_type: u8,
    pub reserved_header: [u8; 3],
    pub queue_size_bytes: u32,
    pub priority: hsa_amd_queue_priority_t,
    pub callback:
        Option<unsafe extern "C" fn(status: CStatus, source: *mut hsa_queue_t, data: *mut c_void)>,
    pub callback_data: *mut c_void,
    /// The result, or null if this descriptor failed.
    pub queue: *mut hsa_queue_t,
    pub engine: hsa_amd_queue_engine_params_t,
    pub traffic_class: u32,
    pub reserved: [u8; 20],
}

impl hsa_amd_queue_create_desc_t {
    fn check(&self) -> hsa_status_t {
        const PLACES: u32 = HSA_AMD_QUEUE_CREATE_DEVICE_MEM_RING_BUF
            | HSA_AMD_QUEUE_CREATE_DEVICE_MEM_QUEUE_DESCRIPTOR;
        ensure(
            self.version == HSA_AMD_QUEUE_CREATE_DESC_VERSION,
            c"version: not one that is known",
        )?;
        ensure(u32::from(self.flags) & !PLACES == 0, c"flags: a flag is unknown")?;
        ensure(
            u32::from(self.engine_type) <= HSA_AMD_QUEUE_ENGINE_AIE,
            c"engine_type: not one that is known",
        )?;
        let other_engine = HSA_STATUS_ERROR_INVALID_QUEUE_CREATION
            .because(c"engine_type: only compute queues can be made");
        require(u32::from(self.engine_type) == HSA_AMD_QUEUE_ENGINE_COMPUTE, other_engine)?;
        ensure(
            self.queue_size_bytes.is_power_of_two() && self.queue_size_bytes >= 64,
            c"queue_size_bytes: not a power of two of at least 64",
        )?;
        let reserved =
            (self.reserved_header, self.engine.compute.reserved, self.traffic_class, self.reserved);
        ensure(reserved == Default::default(), c"a reserved field is not 0")
    }

    pub fn create(&self, agent: hsa_agent_t) -> Result<*mut hsa_queue_t, Failure> {
        self.check()?;
        let (compute, size, mut queue) =
            (self.engine.compute, self.queue_size_bytes / 64, null_mut());
        hsa_queue_create(
            agent,
            size,
            compute.r#type,
            self.callback,
            self.callback_data,
            compute.private_segment_size,
            u32::MAX,
            Out::to(&mut queue),
        )?;
        let mut settled = blame(hsa_amd_queue_set_priority(queue, self.priority), c"priority");
        if compute.cu_mask_count != 0 {
            settled = settled.and_then(|()| {
                hsa_amd_queue_cu_set_mask(queue, compute.cu_mask_count, compute.cu_mask.into())
            });
        }
        match settled {
            Err(failure) if failure != HSA_STATUS_CU_MASK_REDUCED => {
                // SAFETY: nobody else has the queue.
                unsafe { hsa_queue_destroy(queue) }.and(Err(failure))
            }
            _ => Ok(queue),
        }
    }
}

/// Newer than ROCm 7.2. Creates a compute queue for each descriptor, with its priority and mask, and
/// returns the first failure. The queues that were made stay. Rings are in system memory, wherever
/// `flags` would have them.
#[export(locks)]
fn hsa_amd_queue_create(
    agent: hsa_agent_t,
    descs: Out<hsa_amd_queue_create_desc_t>,
    num_descs: u32,
) -> hsa_status_t {
    agent.get()?;
    ensure(num_descs != 0, c"num_descs: there is no descriptor")?;
    let mut outcome: hsa_status_t = Ok(());
    for place in (0..num_descs as usize).map(|index| descs.offset(index)) {
        let descriptor = *blame(place.input().get(), c"descs")?;
        let created = descriptor.create(agent);
        place.set(hsa_amd_queue_create_desc_t {
            queue: created.unwrap_or_default(),
            ..descriptor
        })?;
        outcome = outcome.and(created.map(drop));
    }
    outcome
}
