//! The part of a GPU queue that the driver and the firmware see.

use super::allocation::{Allocation, Flags};
use super::copy_ring::CopyRing;
use super::device::Device;
use super::discovery::GpuInfo;
use super::driver_queue::DriverQueue;
use super::event::{self, Event};
use super::scratch::ScratchBuffer;
use super::uapi::{self, CreateQueue};
use crate::abi::{
    AmdQueue, AmdSignal, KernelDispatch, KernelObject, PacketKind, QueueProperties, QueueType,
};
use crate::amdgpu::{ContextSave, CuMask, PAGE_BYTES, Scratch, Stall, exception_cause};
use crate::atomic::{AtomicU64, Ordering::*};
use crate::runtime::Priority;
use crate::runtime::os::{self, PLATFORM};
use crate::{Error, PendingWork, Result, Ring, log};
use core::mem::{self, offset_of};
use zerocopy::IntoBytes;

/// A queue's page: its `amd_queue_t`, and the two places in which it is told of trouble.
#[repr(C)]
struct QueuePage {
    abi: AmdQueue,
    /// Newer firmware knows a longer `amd_queue_t`.
    abi_tail: [u8; 2304 - size_of::<AmdQueue>()],
    /// The firmware stores a code here and stalls.
    inactive: AmdSignal,
    /// The driver sets a bit here for each exception.
    exceptions: AtomicU64,
}

pub(super) struct Hardware {
    /// Its buffers are the page, the ring, the save area and the end-of-pipe buffer. Each must be
    /// a buffer of its own, of exactly the size that the driver expects.
    queue: DriverQueue,
    scratch: Option<ScratchBuffer>,
    /// The read index at which the queue was halted, once it has been.
    stopped_at: Option<u64>,
    /// Since when it has been at a barrier that cannot be met, with earlier kernels running.
    pub draining_since: Option<u64>,
    pub priority: Priority,
    pub cu_mask: CuMask,
    /// The copy ring of the stream over this queue, which stops with it.
    pub stream_ring: Option<CopyRing>,
}

/// ROCr's values, so that processes on either runtime rank alike. The driver's go up to 15.
fn driver_priority(priority: Priority) -> u32 {
    match priority {
        Priority::Low => 0,
        Priority::Normal => 7,
        Priority::High => 11,
    }
}

impl Hardware {
    /// Puts the queue that `abi` describes on the GPU. `event` fires when it needs [`Self::serve`].
    ///
    /// # Safety
    /// `abi` starts a private page that holds nothing else, which nothing uses during this call
    /// and which stays mapped for as long as the result lives. `ring` is its ring, and is empty.
    pub unsafe fn new(
        device: &Device,
        abi: *mut AmdQueue,
        ring: Allocation,
        event: &Event,
    ) -> Result<Self> {
        let gpu = &device.info;
        // SAFETY: nothing uses the page, and the record is put back into the new one at once.
        let (page_buffer, page) = unsafe {
            let record = abi.read();
            let buffer = Allocation::over_page(gpu.space, abi.expose_provenance(), Flags::CONTROL)?;
            let page = buffer.as_ptr::<QueuePage>();
            (&raw mut (*page).abi).write(record);
            (&raw mut (*page).inactive).write(AmdSignal::new(0));
            (buffer, &*page)
        };
        event::set_mailbox(&page.inactive, event.id());
        describe_gpu(page, gpu);

        let end_of_pipe = (gpu.node.chip.needs_end_of_pipe())
            .then(|| Allocation::new(gpu.space, PAGE_BYTES, Flags::VRAM | Flags::EXECUTABLE))
            .transpose()?;
        let in_page = |offset: usize| page_buffer.address() + offset as u64;
        let create = |sizes: ContextSave| {
            // It is host memory, since the driver reads the first header through the process's
            // mapping. That header tells it where to report exceptions.
            let flags = Flags::HOST | Flags::COHERENT | Flags::EXECUTABLE;
            let save_area = Allocation::new(gpu.space, sizes.total_bytes, flags)?;
            let headers = sizes.headers(in_page(offset_of!(QueuePage, exceptions)), event.id());
            headers.for_each(|(offset, header)| save_area.write(offset, header.as_bytes()));
            let request = CreateQueue {
                write_pointer_address: in_page(offset_of!(AmdQueue, write_index)),
                read_pointer_address: in_page(offset_of!(AmdQueue, read_index)),
                queue_type: uapi::KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
                queue_priority: driver_priority(Priority::Normal),
                eop_buffer_address: end_of_pipe.as_ref().map_or(0, Allocation::address),
                eop_buffer_size: end_of_pipe.as_ref().map_or(0, Allocation::len) as u64,
                ctx_save_restore_address: save_area.address(),
                ctx_save_restore_size: sizes.die_bytes,
                ctl_stack_size: sizes.control_stack_bytes,
                ..Default::default()
            };
            // SAFETY: the buffers are mapped, and go to the queue below.
            unsafe { DriverQueue::create(gpu.space, &ring, request) }
                .map(|queue| (queue, save_area))
        };
        let mut created = create(ContextSave::of(&gpu.node));
        if let (Err(Error::Driver), Some(sizes)) = (&created, ContextSave::too_small(&gpu.node)) {
            created = Ok(create(sizes)?);
            log!(Warn, "this kernel's save area is too small for a {}: update it", gpu.node.chip);
        }
        let (mut queue, context_save) = created?;
        queue.buffers = heapless::Vec::from_array([page_buffer, ring, context_save]);
        queue.buffers.extend(end_of_pipe);
        let mut this = Self {
            queue,
            scratch: None,
            stopped_at: None,
            draining_since: None,
            priority: Priority::Normal,
            cu_mask: CuMask::all(&gpu.node),
            stream_ring: None,
        };
        if device.cu_mask != this.cu_mask {
            this.set_cu_mask(device, &[])?;
        }
        if this.is_cooperative() {
            this.queue.hold_global_barriers(true)?;
        }
        Ok(this)
    }

    fn page(&self) -> &QueuePage {
        // SAFETY: the first buffer holds a `QueuePage`, of which only atomics ever change.
        unsafe { &*self.queue.buffers[0].as_ptr() }
    }

    pub fn record(&self) -> &AmdQueue {
        &self.page().abi
    }

    /// What the slot of packet `id` holds where a dispatch has its kernel, even if it has been freed.
    pub fn kernel_at(&self, id: u64) -> KernelObject {
        let ring = &self.queue.buffers[1];
        let slot = id as usize * size_of::<KernelDispatch>() % ring.len();
        let word = (slot + offset_of!(KernelDispatch, kernel_object)) / size_of::<u64>();
        KernelObject(ring.words::<AtomicU64>()[word].load(Relaxed))
    }

    pub fn is_cooperative(&self) -> bool {
        self.record().hsa.queue_type.load(Relaxed) == QueueType::Cooperative as u32
    }

    pub fn driver_queue(&self) -> Result<&DriverQueue> {
        self.stopped_at.map_or(Ok(&self.queue), |_| Err(Error::Closed))
    }

    pub fn set_priority(&mut self, priority: Priority) -> Result<()> {
        self.driver_queue()?.update(driver_priority(priority), true)?;
        self.priority = priority;
        Ok(())
    }

    /// Takes the queue off the hardware, and puts it back.
    pub fn remap(&self) -> Result<()> {
        let (queue, priority) = (self.driver_queue()?, driver_priority(self.priority));
        queue.update(priority, false).and_then(|()| queue.update(priority, true))
    }

    /// An empty mask allows every unit that the device does, and other bits are ignored.
    pub fn set_cu_mask(&mut self, device: &Device, wanted: &[u32]) -> Result<()> {
        let mask = device.cu_mask.restrict(wanted, &device.info.node)?;
        let words = mask.words().iter().take(device.info.node.compute_units.div_ceil(32) as usize);
        self.driver_queue()?.set_cu_mask(&mut words.copied().collect::<heapless::Vec<_, 32>>())?;
        self.cu_mask = mask;
        Ok(())
    }

    /// Takes the queue and its waves off the hardware for good, and returns the id of the first
    /// packet that it has not started. The queue itself is kept if possible, so that a submitter
    /// that is late rings no other queue's doorbell.
    pub fn halt(&mut self, device: &Device, ring: Ring<'_>, cause: Error) -> u64 {
        if let Some(stopped_at) = self.stopped_at {
            return stopped_at;
        }
        let suspended = self.queue.update(driver_priority(self.priority), false).and_then(|()| {
            // Its successor need not wait for this one's last handle to go.
            if self.is_cooperative() { self.queue.hold_global_barriers(false) } else { Ok(()) }
        });
        let has_stopped = suspended.is_ok() || self.queue.destroy();
        let scratch =
            self.scratch.take().map(|buffer| device.scratch.lock(PLATFORM).give_back(buffer));
        if !has_stopped {
            mem::forget(scratch);
        }
        if let Some(copy_ring) = self.stream_ring.take() {
            copy_ring.halt(device.gpus(), PendingWork::Commands, cause);
            device.stream_rings.fetch_sub(1, Relaxed);
        }
        *self.stopped_at.insert(ring.read_index())
    }

    /// Gives the firmware the scratch memory that it waits for, or takes back what it has used.
    /// Returns whether it has to wait on. Fails with the cause if the queue cannot go on.
    pub fn serve(&mut self, device: &Device, ring: Ring<'_>) -> Result<bool> {
        // Acquire: the firmware has moved the read index before it stores a code.
        let stall = Stall::decode(self.page().inactive.value.load(Acquire) as u64);
        let lanes = match (exception_cause(self.page().exceptions.load(Relaxed)), stall) {
            (Some(cause), _) | (None, Some(Stall::Fault(cause))) => return Err(cause),
            (None, Some(Stall::Scratch { lanes })) => Some(lanes),
            (None, Some(Stall::ScratchUsed)) => None,
            _ => return Ok(false),
        };
        // The firmware stalls for either only once the queue's earlier waves have ended.
        let mut pool = device.scratch.lock(PLATFORM);
        let earlier = self.scratch.take().map(|buffer| pool.give_back(buffer));
        match (lanes, earlier) {
            (None, Some(used)) => pool.keep_spare(used, os::now()),
            (_, outgrown) => drop(outgrown),
        }
        if let Some(lanes) = lanes {
            let dispatch = first_with_scratch(ring).ok_or(Error::InvalidPacket)?;
            self.scratch = pool.take(device, &dispatch, lanes, self.is_cooperative())?;
            if self.scratch.is_none() {
                return Ok(true);
            }
        }
        let (page, once) = (self.page(), QueueProperties::USE_SCRATCH_ONCE.bits());
        let (shape, address) =
            self.scratch.as_ref().map_or((Scratch::NONE, 0), |it| (it.shape, it.memory.address()));
        shape.install(&device.info.node, address, &page.abi);
        if self.scratch.as_ref().is_some_and(|buffer| buffer.is_lent) {
            page.abi.properties.fetch_or(once, Relaxed);
        }
        // Release, twice: the firmware goes on, with the new buffer or with none.
        page.inactive.value.store(0, Release);
        if lanes.is_none() {
            page.abi.properties.fetch_and(!once, Release);
        }
        Ok(false)
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        if !self.queue.destroy() {
            mem::forget(self.scratch.take());
        }
    }
}

/// Fills in what the firmware and kernels read about the GPU.
fn describe_gpu(page: &QueuePage, gpu: &GpuInfo) {
    // Relaxed: creating the queue publishes these.
    let abi = &page.abi;
    abi.group_aperture_hi.store((gpu.group_aperture >> 32) as u32, Relaxed);
    abi.private_aperture_hi.store((gpu.private_aperture >> 32) as u32, Relaxed);
    abi.max_cu_id.store(gpu.node.compute_units - 1, Relaxed);
    abi.max_wave_id.store(gpu.node.waves_per_unit - 1, Relaxed);
    abi.scratch_last_index.store(u64::MAX, Relaxed);
    abi.alt_scratch_last_index.store(u64::MAX, Relaxed);
    abi.inactive_signal.store(page.inactive.handle().0, Relaxed);
    Scratch::NONE.install(&gpu.node, 0, abi);
}

/// The first dispatch in the ring that has private memory. The read index may lag behind the packet
/// that has stalled the queue.
fn first_with_scratch(ring: Ring<'_>) -> Option<KernelDispatch> {
    let first = ring.read_index();
    let ids = (0..u64::from(ring.size())).map(|offset| first.wrapping_add(offset));
    ids.filter_map(|id| ring.pending(id)).find_map(|packet| match packet.kind() {
        PacketKind::KernelDispatch(it) if it.private_segment_size != 0 => Some(*it),
        _ => None,
    })
}
