//! A queue as the driver knows it, AQL or SDMA, and its doorbell register.

use super::allocation::Allocation;
use super::driver::{self, PROCESS, Plain, SpaceId, WithArray, errno};
use super::uapi::{self, AllocQueueGws, CreateQueue, DestroyQueue, SetCuMask, UpdateQueue};
use crate::{Error, MmioDoorbell, Result, log};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

/// The size of a process's doorbell registers on one GPU.
const DOORBELL_BYTES: u64 = 8192;

/// A queue on the hardware.
pub(super) struct DriverQueue {
    /// The buffers that it names. They are freed only once the driver has let go of the queue.
    pub buffers: heapless::Vec<Allocation, 4>,
    id: u32,
    ring_address: u64,
    ring_bytes: u32,
    /// The address of its 64-bit doorbell register.
    pub doorbell: u64,
    /// The process that can destroy it, or 0 once that has been tried.
    process: u32,
    is_destroyed: bool,
}

impl DriverQueue {
    /// Creates a queue on `ring`. `request` supplies what differs between kinds of queue.
    ///
    /// # Safety
    /// Every buffer named must be mapped on `gpu`, and be moved into [`Self::buffers`].
    pub unsafe fn create(gpu: SpaceId, ring: &Allocation, request: CreateQueue) -> Result<Self> {
        let space = gpu.get();
        space.health()?;
        let request = CreateQueue {
            ring_base_address: ring.address(),
            ring_size: ring.len() as u32,
            gpu_id: space.gpu_id(),
            queue_percentage: uapi::KFD_MAX_QUEUE_PERCENTAGE,
            ..request
        };
        // SAFETY: the buffers that the request names outlive the queue.
        let answer = unsafe { driver::call(PROCESS.kfd(), request) }?;
        let mut queue = Self {
            buffers: heapless::Vec::new(),
            id: answer.queue_id,
            ring_address: request.ring_base_address,
            ring_bytes: request.ring_size,
            doorbell: 0,
            process: driver::process_id(),
            is_destroyed: false,
        };

        let within = answer.doorbell_offset % DOORBELL_BYTES;
        let _lock = PROCESS.lock();
        if space.doorbells.load(Relaxed) == 0 {
            let offset = answer.doorbell_offset - within;
            let registers = Allocation::doorbells(gpu, DOORBELL_BYTES as usize, offset)?;
            space.doorbells.store(registers.keep(), Relaxed);
        }
        queue.doorbell = space.doorbells.load(Relaxed) + within;
        Ok(queue)
    }

    pub fn doorbell(&self) -> MmioDoorbell {
        let register = core::ptr::with_exposed_provenance_mut(self.doorbell as usize);
        // SAFETY: the registers stay mapped, at an address that is not 0, until the process ends.
        unsafe { MmioDoorbell::new(NonNull::new_unchecked(register)) }
    }

    /// Sets the priority, from 0 to 15, and puts the queue on or takes it off the hardware.
    pub fn update(&self, priority: u32, running: bool) -> Result<()> {
        let request = UpdateQueue {
            ring_base_address: self.ring_address,
            queue_id: self.id,
            ring_size: self.ring_bytes,
            queue_percentage: if running { uapi::KFD_MAX_QUEUE_PERCENTAGE } else { 0 },
            queue_priority: priority,
        };
        // SAFETY: the ring is the one that the queue already has.
        Ok(unsafe { driver::call(PROCESS.kfd(), request) }.map(drop)?)
    }

    pub fn set_cu_mask(&self, mask: &mut [u32]) -> Result<()> {
        Ok(SetCuMask { queue_id: self.id, ..Default::default() }.call_with(PROCESS.kfd(), mask)?)
    }

    /// Claims or gives up the GPU's hardware barriers, which one queue of a process can hold.
    pub fn hold_global_barriers(&self, hold: bool) -> Result<()> {
        let request =
            AllocQueueGws { queue_id: self.id, num_gws: hold.into(), ..Default::default() };
        request.call().map(drop).map_err(|refusal| match refusal.errno.into() {
            errno::EBUSY => Error::AlreadyClaimed,
            errno::ENODEV => Error::Unsupported,
            _ => refusal.into(),
        })
    }

    /// Stops the queue and its waves. Returns whether the driver has; if not, the GPU may still
    /// use the queue's buffers, and they must be kept.
    pub fn destroy(&mut self) -> bool {
        let request = DestroyQueue { queue_id: self.id, pad: 0 };
        let is_gone = |_| match request.call() {
            Ok(_) => true,
            // The GPU hangs or is being reset. The driver has freed the id all the same, and may
            // already have given it to another queue, so there must be no second try.
            Err(refusal) => matches!(refusal.errno.into(), errno::ETIME | errno::EIO),
        };
        if core::mem::take(&mut self.process) == driver::process_id() {
            self.is_destroyed = (0..2).any(is_gone);
            if !self.is_destroyed {
                let id = self.id;
                log!(Error, "the driver would not destroy its queue {id}, which may still run");
            }
        }
        self.is_destroyed
    }
}

impl Drop for DriverQueue {
    fn drop(&mut self) {
        if !self.destroy() {
            core::mem::forget(core::mem::take(&mut self.buffers));
        }
    }
}
