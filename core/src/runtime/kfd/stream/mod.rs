//! What a stream needs of a GPU.

use super::buffer::MemoryKind;
use super::gpus::{GpuService, Gpus};
use super::queue::GpuQueue;
use super::svm::{Location, SharedRange, SvmAccess, SvmChange};
use super::{Gpu, GpuInfo, Transfer};
use crate::abi::KernelObject;
use crate::runtime::memory::Memory;
use crate::runtime::queue::{Entry, Queue, QueueOptions};
use crate::{Error, Result, Signal};
use core::ptr::{self, NonNull};

/// The GPU queue below a stream.
#[repr(transparent)]
pub(crate) struct StreamQueue(GpuQueue);

impl GpuService {
    /// The GPU queue of `entry`, if a GPU consumes it.
    ///
    /// # Safety
    /// The result is used only while the entry is kept.
    pub(crate) unsafe fn stream_queue(&self, entry: &Entry) -> Option<&'static StreamQueue> {
        let gpus = self.get()?;
        let shared = |_| gpus.virtual_queues.map.get(entry)?.agent();
        let queue = ptr::from_ref(gpus.gpu_queues.get(entry).or_else(shared).ok()?);
        // SAFETY: the two types have one layout, and the entry keeps the queue.
        Some(unsafe { &*queue.cast() })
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

impl StreamQueue {
    pub fn info(&self) -> &GpuInfo {
        &self.0.device.info
    }

    /// Host memory that every GPU reaches.
    pub fn shared_memory(&self) -> &(dyn Memory + 'static) {
        &**self.0.gpus
    }

    /// The address of the queue's `amd_queue_t`.
    pub fn abi_address(&self) -> u64 {
        self.0.entry.queue.abi().addr() as u64
    }

    pub fn timestamp_on_host(&self, ticks: u64) -> u64 {
        self.0.device.host_time(ticks..ticks).map_or(0, |time| time.end)
    }

    pub fn suits_own_ring(&self, transfer: &Transfer) -> bool {
        self.0.suits_own_ring(transfer)
    }

    pub fn start_on_own_ring(
        &self,
        transfer: &Transfer,
        ready: &Signal,
        done: &Signal,
    ) -> Result<()> {
        self.0.start_on_own_ring(transfer, ready, done)
    }

    /// The note on the memory that holds a kernel, if the GPU reaches that memory.
    pub fn note_of(&self, kernel: KernelObject) -> Result<usize> {
        let place = self.0.gpus.locate(kernel.0);
        place.mapped.contains(self.info().space).then_some(place.note).ok_or(Error::InvalidKernel)
    }

    /// The kernel that must run before a cooperative launch, if one must. Workgroups are dealt out
    /// evenly, so with some units masked no grid is sure to fit, and the launch is refused.
    pub fn cooperative_prologue(&self) -> Result<Option<KernelObject>> {
        if self.0.hardware()?.cu_mask.count() != self.info().node.compute_units {
            return Err(Error::Unsupported);
        }
        self.0.device.barrier_init_kernel()
    }

    pub fn is_buffer(&self, address: u64) -> bool {
        self.0.gpus.locate(address).mapped.0 != 0
    }

    /// Lets the GPU use ordinary memory, and perhaps moves that.
    pub fn grant(&self, address: u64, len: u64, prefetch: Option<Location>) -> Result<()> {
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
