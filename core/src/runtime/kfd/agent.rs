//! A GPU as one of the runtime's agents.

use super::Gpu;
use crate::Result;
use crate::runtime::agent::AgentOps;
use crate::runtime::memory::{AllocationFlags, Allocations, Record, Source};
use crate::runtime::part::Part;
use crate::runtime::queue::{Queue, QueueOptions, Queues};
#[cfg(feature = "stream")]
use {
    super::Location,
    crate::Signal,
    crate::runtime::{agent::Host, memory::Memory, queue::Entry},
    crate::stream::{Options, Route, Transfer},
};

impl AgentOps for Gpu {
    fn create_queue(&self, _table: &Part<Queues>, options: &QueueOptions) -> Result<Queue> {
        self.queue_with(options)
    }

    fn host_time(&self, ticks: u64) -> u64 {
        self.device.host_time(ticks..ticks).map_or(0, |time| time.end)
    }

    fn invalidate_code_caches(&self) -> Result<()> {
        Gpu::invalidate_code_caches(self)
    }

    fn memory_source(&self) -> Source {
        Source::Vram(self.device.index)
    }

    /// The class is this GPU's VRAM, or host memory for all GPUs.
    fn allocate(
        &self,
        _table: &Allocations,
        record: Record,
        size: usize,
        flags: AllocationFlags,
    ) -> Result<usize> {
        self.device.allocate_for(record, size, flags)
    }

    fn available_memory(&self) -> Option<Result<u64>> {
        Some(self.available_vram())
    }

    fn allow_access(&self, address: usize) -> Result<()> {
        self.device.map(address as u64)
    }

    #[cfg(feature = "stream")]
    fn shared_memory(&self) -> Option<&(dyn Memory + 'static)> {
        Some(&**self.gpus())
    }

    #[cfg(feature = "stream")]
    fn configure_stream(&self, options: &mut Options) {
        let node = &self.info().node;
        options.rules.max_workgroup_size = 1024;
        options.rules.max_group_bytes = node.group_memory_bytes;
        options.barrier_value = node.chip.has_barrier_value();
    }

    #[cfg(feature = "stream")]
    fn route(&self, queue: &Entry, transfer: &Transfer) -> Route {
        match self.gpus().hardware_queue(queue) {
            Ok(queue) if queue.suits_own_ring(transfer) => Route::CopyEngine,
            _ => Route::Host,
        }
    }

    #[cfg(feature = "stream")]
    fn start_transfer(
        &self,
        queue: &Entry,
        transfer: &Transfer,
        ready: &Signal,
        done: &Signal,
    ) -> Result<()> {
        self.gpus().hardware_queue(queue)?.start_on_own_ring(transfer, ready, done)
    }

    /// A buffer stays where it was allocated.
    #[cfg(feature = "stream")]
    fn migrate(&self, address: u64, len: u64, to_host: bool) -> Result<()> {
        if len == 0 || self.service.has_mapped(address) {
            return Ok(());
        }
        let to = if to_host { Location::Host } else { Location::Gpu(self.info().driver_id) };
        self.grant(address, len, Some(to))
    }

    /// The GPU follows ordinary memory as shared virtual memory.
    #[cfg(feature = "stream")]
    unsafe fn map_external(&self, address: u64, len: u64, file: Option<(i32, u64)>) -> Result<()> {
        // SAFETY: the range is the caller's, and is ordinary memory.
        unsafe { Host.map_external(address, len, file) }?;
        self.grant(address, len, None)
    }
}
