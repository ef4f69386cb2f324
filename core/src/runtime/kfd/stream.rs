//! What a stream needs of a GPU.
//!
//! A few streams get an SDMA ring of their own, where a transfer polls for the stream's earlier work
//! without the host. On a shared ring such a wait would hold other streams up, or deadlock with them.

use super::Gpu;
use super::buffer::MemoryKind;
use super::copy_ring::{CopyRing, RingKind};
use super::gpus::{GpuService, Gpus};
use super::queue::GpuQueue;
use super::svm::{Location, SharedRange, SvmAccess, SvmChange};
use crate::abi::KernelObject;
use crate::runtime::memory::{Buffer, Memory};
use crate::runtime::part::Part;
use crate::runtime::queue::{Entry, Queue, QueueOptions};
use crate::transfer::Transfer;
use crate::{Error, Result, Signal};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

/// How many streams of one GPU get a ring. The smallest GPUs have six in all.
const MAX_STREAM_RINGS: u32 = 3;

impl GpuQueue {
    /// Whether [`Self::start_on_own_ring`] can make `transfer`.
    pub fn suits_own_ring(&self, transfer: &Transfer) -> bool {
        let info = &self.device.info;
        let reaches = |address: u64| self.gpus.locate(address).contains(info.space);
        let has_source = match transfer.pattern() {
            Some(_) => transfer.word_pattern().is_some(),
            None => reaches(transfer.source().address),
        };
        let can_wait = self.device.uses_sdma && info.node.chip.has_reliable_sdma_poll();
        // Each stream of a shared hardware queue would hold up the others.
        can_wait
            && !self.is_shared.load(Relaxed)
            && has_source
            && reaches(transfer.destination().address)
    }

    /// Has the ring wait for `ready` to be 0, make `transfer`, and subtract 1 from `done`. Fails
    /// with [`Error::WouldBlock`] if there is no ring, or no room in it.
    pub fn start_on_own_ring(
        &self,
        transfer: &Transfer,
        ready: &Signal,
        done: &Signal,
    ) -> Result<()> {
        let mut hardware = self.hardware()?;
        if hardware.stream_ring.is_none() {
            hardware.stream_ring = self.open_ring();
        }
        let ring = hardware.stream_ring.as_mut().ok_or(Error::WouldBlock)?;
        ring.submit(transfer, &mut 0, Some(ready), done, false)
    }

    fn open_ring(&self) -> Option<CopyRing> {
        let take = |taken: u32| (taken < MAX_STREAM_RINGS).then_some(taken + 1);
        self.device.stream_rings.fetch_update(Relaxed, Relaxed, take).ok()?;
        // A place stays taken after a refusal, so the driver is asked only a few times.
        CopyRing::new(&self.device, RingKind::General).ok()
    }
}

impl Gpus {
    /// The hardware queue of `entry`, or for a virtual queue one of the same GPU.
    pub fn hardware_queue<'a>(&'a self, entry: &'a Entry) -> Result<&'a GpuQueue> {
        let first = || self.gpu_queues.get(&self.virtual_queues.map.get(entry)?.first);
        self.gpu_queues.get(entry).or_else(|_| first())
    }
}

impl Part<GpuService> {
    /// The GPU that consumes `entry`, if one does, and the address of the `amd_queue_t` that its
    /// kernels are given.
    pub(crate) fn consumer_of(&self, entry: &Entry) -> Option<(Gpu, u64)> {
        let queue = self.get()?.hardware_queue(entry).ok()?;
        let gpu = Gpu { device: queue.device.share(), service: self.share() };
        Some((gpu, queue.entry.queue().abi().addr() as u64))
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

    /// The note on the memory that holds a kernel, if the GPU reaches that memory.
    pub(crate) fn note_of(&self, kernel: KernelObject) -> Result<usize> {
        let note = |it: &mut Buffer| (it.gpus & self.info().bit() != 0).then_some(it.note);
        let note = self.service.allocations.with_buffer(kernel.0 as usize, note);
        note.flatten().ok_or(Error::InvalidKernel)
    }

    /// The kernel that must run before a cooperative launch, if one must. Workgroups are dealt out
    /// evenly, so with some units masked no grid is sure to fit, and the launch is refused.
    pub(crate) fn cooperative_prologue(&self, queue: &Entry) -> Result<Option<KernelObject>> {
        let units = self.gpus().hardware_queue(queue)?.hardware()?.cu_mask.count();
        if units != self.info().node.compute_units {
            return Err(Error::Unsupported);
        }
        self.barrier_init_kernel()
    }

    /// Lets the GPU use ordinary memory, and perhaps moves that.
    pub(super) fn grant(&self, address: u64, len: u64, prefetch: Option<Location>) -> Result<()> {
        let access = SvmChange::Access(self.info().driver_id, SvmAccess::Migrating);
        let range =
            SharedRange::at(self.info(), address as usize..address.wrapping_add(len) as usize)?;
        match prefetch {
            Some(to) => range.change(&[access, SvmChange::Prefetch(to)]),
            None => range.change(&[access]),
        }
    }
}

// SAFETY: the driver's host memory is zeroed, page-aligned and the caller's alone.
unsafe impl Memory for Gpus {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        let address = self.devices.first()?.allocate(MemoryKind::Kernarg, len, false).ok()?;
        NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
    }

    unsafe fn unmap(&self, base: NonNull<u8>, _len: usize) {
        // SAFETY: `map` gave the buffer, which is no longer used.
        unsafe { self.release(base.addr().get() as u64) };
    }
}
