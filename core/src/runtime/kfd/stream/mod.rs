//! What a stream needs of a GPU.

use super::Gpu;
use super::buffer::MemoryKind;
use super::gpus::{GpuService, Gpus};
use super::queue::GpuQueue;
use super::svm::{Location, SharedRange, SvmAccess, SvmChange};
use crate::abi::KernelObject;
use crate::runtime::memory::Memory;
use crate::runtime::part::Part;
use crate::runtime::queue::{Entry, Queue, QueueOptions};
use crate::{Error, Result};
use core::ptr::{self, NonNull};

impl Gpus {
    /// The hardware queue of `entry`, or for a virtual queue one of the same GPU.
    pub fn hardware_queue<'a>(&'a self, entry: &'a Entry) -> Result<&'a GpuQueue> {
        self.gpu_queues.get(entry).or_else(|_| self.virtual_queues.map.get(entry)?.agent())
    }
}

impl Part<GpuService> {
    /// The GPU that consumes `entry`, if one does, and the address of the `amd_queue_t` that its
    /// kernels are given.
    pub(crate) fn consumer_of(&self, entry: &Entry) -> Option<(Gpu, u64)> {
        let gpus = self.get()?;
        let queue = gpus.hardware_queue(entry).ok()?;
        let gpu = Gpu { gpus: gpus.share(), device: queue.device.share(), service: self.share() };
        Some((gpu, queue.entry.queue.abi().addr() as u64))
    }
}

impl Gpu {
    /// A queue of about the size that `wanted` asks for, which nobody else is given.
    pub(crate) fn queue_for_stream(&self, mut wanted: QueueOptions) -> Result<Queue> {
        wanted.size = wanted.size.clamp(*Self::RING_SIZES.start(), *Self::RING_SIZES.end());
        self.own_queue(&wanted)
    }

    /// Its place among the runtime's GPUs.
    pub(crate) fn position(&self) -> usize {
        self.device.index.into()
    }
}

// SAFETY: the driver's host memory is zeroed, page-aligned and the caller's alone.
unsafe impl Memory for Gpus {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        let address = self.allocate(self.devices.first()?, MemoryKind::Kernarg, len, false).ok()?;
        NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
    }

    unsafe fn unmap(&self, base: NonNull<u8>, _len: usize) {
        // SAFETY: `map` gave the buffer, which is no longer used.
        unsafe { self.release(base.addr().get() as u64) };
    }
}

impl Gpu {
    /// The note on the memory that holds a kernel, if the GPU reaches that memory.
    pub(crate) fn note_of(&self, kernel: KernelObject) -> Result<usize> {
        let place = self.gpus.locate(kernel.0);
        place.mapped.contains(self.info().space).then_some(place.note).ok_or(Error::InvalidKernel)
    }

    /// The kernel that must run before a cooperative launch, if one must. Workgroups are dealt out
    /// evenly, so with some units masked no grid is sure to fit, and the launch is refused.
    pub(crate) fn cooperative_prologue(&self, queue: &Entry) -> Result<Option<KernelObject>> {
        if self.gpus.hardware_queue(queue)?.hardware()?.cu_mask.count()
            != self.info().node.compute_units
        {
            return Err(Error::Unsupported);
        }
        self.device.barrier_init_kernel()
    }

    pub(super) fn is_buffer(&self, address: u64) -> bool {
        self.gpus.locate(address).mapped.0 != 0
    }

    /// Lets the GPU use ordinary memory, and perhaps moves that.
    pub(super) fn grant(&self, address: u64, len: u64, prefetch: Option<Location>) -> Result<()> {
        let memory =
            ptr::slice_from_raw_parts(ptr::with_exposed_provenance(address as usize), len as usize);
        let access = SvmChange::Access(self.info().driver_id, SvmAccess::Migrating);
        let range = SharedRange::new(self.info(), memory)?;
        match prefetch {
            Some(to) => range.change(&[access, SvmChange::Prefetch(to)]),
            None => range.change(&[access]),
        }
    }
}
