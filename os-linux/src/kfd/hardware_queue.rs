//! An AQL queue on a GPU, with the memory that the driver and the firmware need for it.

use super::allocation::{Allocation, flags};
use super::discovery::GpuInfo;
use super::driver_queue::DriverQueue;
use super::event::{self, Event};
use super::uapi::{self, CreateQueue};
use crate::Priority;
use aqlite_core::abi::{AmdQueue, AmdSignal, PacketKind, QueueType};
use aqlite_core::amdgpu::{ContextSave, PAGE_BYTES, Scratch, Stall, exception_cause};
use aqlite_core::{Error, MmioDoorbell, Result, Ring};
use core::mem::{ManuallyDrop, offset_of};
use core::sync::atomic::{AtomicU64, Ordering::*};

/// The driver drops mask bits past 1,024.
const MASK_WORDS: usize = 32;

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

/// Each must be a buffer of its own, of exactly the size that the driver expects.
struct Buffers {
    page: Allocation,
    _ring: Allocation,
    _end_of_pipe: Option<Allocation>,
    _context_save: Allocation,
    scratch: Option<Allocation>,
}

pub(super) struct HardwareQueue {
    queue: Option<DriverQueue>,
    /// Freed only once the driver has let go of the queue.
    buffers: ManuallyDrop<Buffers>,
    gpu: &'static GpuInfo,
    running: bool,
    pub published: Option<super::published_doorbell::PublishedDoorbell>,
    /// Since when it has been at a barrier that cannot be met, with earlier kernels running.
    pub draining_since: Option<u64>,
    pub priority: Priority,
    pub cu_mask: [u32; MASK_WORDS],
    /// The copy ring of the stream over this queue, which stops with it.
    #[cfg(feature = "stream")]
    pub own_ring: Option<super::stream_ring::StreamRing>,
}

/// ROCr's values, so that processes on either runtime rank alike. The driver's go up to 15.
fn driver_priority(priority: Priority) -> u32 {
    match priority {
        Priority::Low => 0,
        Priority::Normal => 7,
        Priority::High => 11,
    }
}

/// Word `index` of the mask that has each of the GPU's compute units.
fn all_units(gpu: &GpuInfo, index: usize) -> u32 {
    let units = gpu.node.compute_units.saturating_sub(index as u32 * 32).min(32);
    u32::MAX.checked_shr(32 - units).unwrap_or(0)
}

impl HardwareQueue {
    /// Puts the queue that `abi` describes on the GPU. `event` fires when it needs [`Self::serve`].
    ///
    /// # Safety
    /// `abi` starts a private page that holds nothing else, which nothing uses during this call
    /// and which stays mapped for as long as the result lives. `ring` is its ring, and is empty.
    pub unsafe fn new(
        gpu: &'static GpuInfo,
        abi: *mut AmdQueue,
        ring: Allocation,
        event: &Event,
    ) -> Result<Self> {
        // SAFETY: the caller's promise. The record is put back into the new page at once.
        let (page_buffer, page) = unsafe {
            let record = abi.read();
            let buffer = Allocation::over_page(gpu.space, abi.expose_provenance(), flags::CONTROL)?;
            let page = buffer.as_ptr::<QueuePage>();
            (&raw mut (*page).abi).write(record);
            (&raw mut (*page).inactive).write(AmdSignal::new(0));
            (buffer, &*page)
        };
        event::set_mailbox(&page.inactive, event.id());
        describe_gpu(page, gpu);

        let end_of_pipe = (gpu.node.chip.needs_end_of_pipe())
            .then(|| Allocation::new(gpu.space, PAGE_BYTES, flags::VRAM | flags::EXECUTABLE))
            .transpose()?;
        // Host memory, since the driver reads the first header through the process's mapping.
        let sizes = ContextSave::of(&gpu.node);
        let context_save = Allocation::new(
            gpu.space,
            sizes.total_bytes,
            flags::HOST | flags::COHERENT | flags::EXECUTABLE,
        )?;
        let exceptions = page_buffer.address() + offset_of!(QueuePage, exceptions) as u64;
        for (offset, header) in sizes.headers(exceptions, event.id()) {
            // SAFETY: each die's part is within the buffer, which nothing else uses yet.
            unsafe {
                context_save
                    .as_ptr::<aqlite_core::amdgpu::ContextSaveHeader>()
                    .byte_add(offset)
                    .write_unaligned(header)
            };
        }

        let request = CreateQueue {
            write_pointer_address: page_buffer.address() + offset_of!(AmdQueue, write_index) as u64,
            read_pointer_address: page_buffer.address() + offset_of!(AmdQueue, read_index) as u64,
            queue_type: uapi::KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
            queue_priority: driver_priority(Priority::Normal),
            eop_buffer_address: end_of_pipe.as_ref().map_or(0, Allocation::address),
            eop_buffer_size: end_of_pipe.as_ref().map_or(0, Allocation::len) as u64,
            ctx_save_restore_address: context_save.address(),
            ctx_save_restore_size: sizes.die_bytes,
            ctl_stack_size: sizes.control_stack_bytes,
            ..Default::default()
        };
        // SAFETY: the buffers are mapped, and `drop` frees them after the queue.
        let queue = unsafe { DriverQueue::create(gpu.space, &ring, request) }?;
        let this = Self {
            queue: Some(queue),
            buffers: ManuallyDrop::new(Buffers {
                page: page_buffer,
                _ring: ring,
                _end_of_pipe: end_of_pipe,
                _context_save: context_save,
                scratch: None,
            }),
            gpu,
            running: true,
            published: None,
            draining_since: None,
            #[cfg(feature = "stream")]
            own_ring: None,
            priority: Priority::Normal,
            cu_mask: core::array::from_fn(|index| all_units(gpu, index)),
        };
        if this.is_cooperative() {
            this.driver_queue()?.hold_global_barriers(true)?;
        }
        Ok(this)
    }

    fn page(&self) -> &QueuePage {
        // SAFETY: the buffer holds a `QueuePage`, of which only atomics ever change.
        unsafe { &*self.buffers.page.as_ptr() }
    }

    fn is_cooperative(&self) -> bool {
        self.page().abi.hsa.queue_type.load(Relaxed) == QueueType::Cooperative as u32
    }

    pub fn gpu(&self) -> &'static GpuInfo {
        self.gpu
    }

    pub fn driver_queue(&self) -> Result<&DriverQueue> {
        self.queue.as_ref().filter(|_| self.running).ok_or(Error::Closed)
    }

    pub fn doorbell(&self) -> Result<MmioDoorbell> {
        self.driver_queue().map(DriverQueue::doorbell)
    }

    pub fn set_priority(&mut self, priority: Priority) -> Result<()> {
        self.driver_queue()?.update(driver_priority(priority), true)?;
        self.priority = priority;
        Ok(())
    }

    /// An empty mask allows every unit, and bits past the last unit are ignored.
    pub fn set_cu_mask(&mut self, wanted: &[u32]) -> Result<()> {
        let mask: [u32; MASK_WORDS] = core::array::from_fn(|index| {
            let default = if wanted.is_empty() { u32::MAX } else { 0 };
            wanted.get(index).unwrap_or(&default) & all_units(self.gpu, index)
        });
        let splits_a_pair = |word: &u32| (word ^ word >> 1) & 0x5555_5555 != 0;
        let words = mask.get(..self.gpu.node.compute_units.div_ceil(32) as usize).unwrap_or(&mask);
        if words.iter().all(|&word| word == 0)
            || (self.gpu.node.chip.pairs_compute_units() && words.iter().any(splits_a_pair))
        {
            return Err(Error::InvalidArgument);
        }
        self.driver_queue()?.set_cu_mask(words)?;
        self.cu_mask = mask;
        Ok(())
    }

    /// Takes the queue and its waves off the hardware for good. The queue itself is kept if
    /// possible, so that a submitter that is late rings no other queue's doorbell.
    pub fn halt(&mut self, cause: Error) {
        let suspended = self.driver_queue().map(|queue| {
            queue.update(driver_priority(self.priority), false)?;
            // Its successor need not wait for this one's last handle to go.
            if self.is_cooperative() { queue.hold_global_barriers(false) } else { Ok(()) }
        });
        if let Ok(Err(_)) = suspended {
            self.queue.take_if(|queue| queue.destroy());
        }
        self.running = false;
        #[cfg(feature = "stream")]
        if let Some(mut own) = self.own_ring.take() {
            own.ring.halt(cause);
        }
        #[cfg(not(feature = "stream"))]
        let _ = cause;
    }

    /// Gives the firmware the scratch memory that it is waiting for, if it is. Fails with the
    /// cause if the queue cannot go on.
    pub fn serve(&mut self, ring: Ring<'_>, scratch_budget: u64) -> Result<()> {
        if !self.running {
            return Ok(());
        }
        // Acquire: the firmware has moved the read index before it stores a code.
        let stall = Stall::decode(self.page().inactive.value.load(Acquire) as u64);
        match (exception_cause(self.page().exceptions.load(Relaxed)), stall) {
            (Some(cause), _) | (None, Some(Stall::Fault(cause))) => Err(cause),
            (None, Some(Stall::Scratch { lanes })) => {
                self.grow_scratch(
                    private_bytes(ring).ok_or(Error::InvalidPacket)?,
                    lanes,
                    scratch_budget,
                )?;
                // Release: the firmware goes on, with the new buffer.
                self.page().inactive.value.store(0, Release);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn grow_scratch(&mut self, private_bytes: u32, lanes: u32, mut budget: u64) -> Result<()> {
        let node = &self.gpu.node;
        let full = Scratch::plan(node, private_bytes, lanes, u64::MAX)?;
        // The firmware asks only once the queue's earlier waves have ended.
        self.buffers.scratch = None;
        let mut refusal = Error::ScratchTooLarge;
        loop {
            // The workgroups of a cooperative launch must all run at once.
            let plan = Scratch::plan(node, private_bytes, lanes, budget).ok();
            let plan =
                plan.filter(|&plan| plan == full || !self.is_cooperative()).ok_or(refusal)?;
            match Allocation::new(self.gpu.space, plan.bytes(node) as usize, flags::VRAM) {
                Ok(buffer) => {
                    plan.install(node, buffer.address(), &self.page().abi);
                    self.buffers.scratch = Some(buffer);
                    return Ok(());
                }
                Err(cause) => (refusal, budget) = (cause, plan.bytes(node) / 2),
            }
        }
    }
}

impl Drop for HardwareQueue {
    fn drop(&mut self) {
        if self.queue.as_mut().is_none_or(DriverQueue::destroy) {
            // SAFETY: this is the only place that drops them.
            unsafe { ManuallyDrop::drop(&mut self.buffers) };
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

/// The private memory of the first dispatch in the ring that has any. The read index may lag
/// behind the packet that has stalled the queue.
fn private_bytes(ring: Ring<'_>) -> Option<u32> {
    let first = ring.read_index();
    let ids = (0..u64::from(ring.size())).map(|offset| first.wrapping_add(offset));
    ids.filter_map(|id| ring.pending(id)).find_map(|packet| match packet.kind() {
        PacketKind::KernelDispatch(it) => Some(it.private_segment_size).filter(|&bytes| bytes != 0),
        _ => None,
    })
}
