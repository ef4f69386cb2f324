//! The one cooperative queue that the driver allows a process on each GPU, shared by all who ask.

use super::gpu::Gpu;
use crate::runtime::os::PLATFORM;
use crate::runtime::queue::{Entry, Queues};
use crate::runtime::{Queue, QueueOptions};
use crate::{Error, Result};
use core::ptr::without_provenance;
use core::sync::atomic::Ordering::Relaxed;

/// Names the queue without keeping it.
#[derive(Clone, Copy)]
pub(super) struct Cooperative {
    address: usize,
    id: u64,
    /// The slot of the hardware queue, which may be below a tracer's intercept queue.
    hardware: u32,
}

impl Cooperative {
    /// Another handle, if the queue still has one, runs, and is not wrapped.
    fn share(self, queues: &Queues) -> Option<Queue> {
        let entry = queues
            .find(without_provenance(self.address))
            .filter(|it| it.queue().id() == self.id && it.fault().is_none())?;
        entry
            .handles
            .fetch_update(Relaxed, Relaxed, |count| {
                (1..Entry::WRAPPED).contains(&count).then(|| count + 1)
            })
            .ok()?;
        Some(Queue::new(entry))
    }

    /// Makes sure that a queue whose last handle is just going has given up the barriers.
    fn retire(self, queues: &Queues) {
        let Some(hardware) = queues.get(self.hardware) else { return };
        if hardware.queue().id() == self.id && hardware.handles.load(Relaxed) == 0 {
            hardware.close(Error::Closed);
        }
    }
}

impl Gpu {
    pub(super) fn cooperative_queue(&self, options: &QueueOptions) -> Result<Queue> {
        let mut current = self.device.cooperative.lock(PLATFORM);
        if let Some(earlier) = *current {
            if let Some(queue) = earlier.share(&self.gpus().queues) {
                return Ok(queue);
            }
            earlier.retire(&self.gpus().queues);
        }
        let queue = self.own_queue(options)?;
        let (address, hardware) = (queue.core().abi().addr(), queue.entry.innermost().index);
        *current = Some(Cooperative { address, id: queue.id(), hardware });
        Ok(queue)
    }
}
