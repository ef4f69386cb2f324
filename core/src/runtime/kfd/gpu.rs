//! The public handle to a GPU.

use super::device::{BARRIER_INIT_OFFSET, Device, INVALIDATION_OFFSET};
use super::discovery::GpuInfo;
use super::driver::Plain;
use super::gpus::{GpuService, Gpus};
use super::queue::RING_SIZES;
use super::uapi::AvailableMemory;
use crate::Result;
use crate::abi::{FenceScope, KernelObject, QueueType};
use crate::amdgpu::{CodeCacheInvalidation, CuMask};
#[cfg(doc)]
use crate::runtime::Runtime;
use crate::runtime::part::{Part, Shared};
use crate::runtime::{Condition, Queue, QueueOptions, Wait};
use core::fmt;
use core::ops::{Range, RangeInclusive};
use core::sync::atomic::Ordering::Relaxed;

/// With this many hardware queues, a GPU makes further queues virtual if they may be.
const MAX_DEDICATED_QUEUES: u32 = 8;

/// An AMD GPU of a [`Runtime`]. Clones share it, and any thread may use it.
#[derive(Clone)]
pub struct Gpu {
    pub(super) device: Shared<Device>,
    /// For the streams and samplers that it creates. Last, since the GPUs refer to the runtime.
    pub(crate) service: Shared<GpuService>,
}

impl Part<GpuService> {
    /// The usable GPUs. The first call looks for them.
    pub(crate) fn gpus(&self) -> impl Iterator<Item = Gpu> {
        if self.get().is_none() {
            self.search();
        }
        let devices = self.get().into_iter().flat_map(|gpus| &gpus.devices);
        devices.map(|device| Gpu { device: device.share(), service: self.share() })
    }
}

impl Gpu {
    pub(super) fn gpus(&self) -> &Part<Gpus> {
        self.device.gpus()
    }

    /// The GPU's counter and [`Runtime::now`], read together.
    ///
    /// # Errors
    /// [`Driver`](crate::Error::Driver) if the driver refuses the query.
    pub fn read_clocks(&self) -> Result<(u64, u64)> {
        self.device.read_clocks().map(|pair| (pair.ticks, pair.nanos))
    }

    /// The sizes that a queue's ring can have, in packets: the powers of two in this range.
    pub const RING_SIZES: RangeInclusive<u32> = RING_SIZES;

    /// What the GPU is.
    pub fn info(&self) -> &GpuInfo {
        &self.device.info
    }

    /// Whether this GPU can be given access to the VRAM of `owner`.
    pub fn can_reach(&self, owner: &Gpu) -> bool {
        self.info().peers.with(self.info().space).contains(owner.info().space)
    }

    /// The VRAM that the driver would still let this process allocate, in bytes.
    ///
    /// # Errors
    /// [`Driver`](crate::Error::Driver) if the driver refuses the query.
    pub fn available_vram(&self) -> Result<u64> {
        let request = AvailableMemory { gpu_id: self.info().driver_id, ..Default::default() };
        Ok(request.call()?.available)
    }

    /// Whether `HSA_CU_MASK` keeps queues off any of the GPU's compute units that `mask` names.
    pub fn narrows_cu_mask(&self, mask: &[u32]) -> bool {
        let all = CuMask::all(&self.info().node);
        let barred = all.words().iter().zip(self.device.cu_mask.words());
        barred.zip(mask).any(|((all, allowed), wanted)| all & !allowed & wanted != 0)
    }

    /// Creates a queue with the default options.
    ///
    /// # Errors
    /// Those of [`Gpu::queue_with`].
    pub fn queue(&self) -> Result<Queue> {
        let size = QueueOptions::new().size.min(self.gpus().config.max_queue_size);
        self.queue_with(&QueueOptions::with_size(size))
    }

    /// Creates a queue. The first one starts the thread that takes the GPUs' interrupts.
    ///
    /// A process can have one cooperative queue on each GPU. Asking again gives another handle to
    /// it, whatever the other options say, unless it has stopped.
    ///
    /// # Errors
    /// [`InvalidSize`](crate::Error::InvalidSize) for a size outside [`Gpu::RING_SIZES`],
    /// [`Unsupported`](crate::Error::Unsupported) for options that the GPU lacks,
    /// [`TooManyQueues`](crate::Error::TooManyQueues), [`OutOfMemory`](crate::Error::OutOfMemory),
    /// [`Driver`](crate::Error::Driver), or the cause of the GPU's [fault](Gpu::fault).
    /// [`AlreadyClaimed`](crate::Error::AlreadyClaimed) if an intercept queue wraps the cooperative
    /// queue, or a stream created with `cooperative` set has it.
    pub fn queue_with(&self, options: &QueueOptions) -> Result<Queue> {
        match options.queue_type {
            QueueType::Cooperative => self.cooperative_queue(options),
            _ => self.own_queue(options),
        }
    }

    /// A queue that nobody else is given.
    pub(super) fn own_queue(&self, options: &QueueOptions) -> Result<Queue> {
        let is_crowded = self.device.queue_count.load(Relaxed) >= MAX_DEDICATED_QUEUES;
        let queue = Queue::new(match options.may_be_virtual && is_crowded {
            true => self.device.create_virtual_queue(options)?,
            false => self.device.create_queue(options)?,
        });
        #[cfg(feature = "probe")]
        let queue = self.watched(queue)?;
        Ok(queue)
    }

    /// Converts the timestamps of a dispatch or a transfer to the clock of [`Runtime::now`].
    ///
    /// # Errors
    /// [`Driver`](crate::Error::Driver) if the clocks had to be read again, and could not be.
    pub fn host_time(&self, ticks: Range<u64>) -> Result<Range<u64>> {
        self.device.host_time(ticks)
    }

    /// Makes the GPU forget every cached instruction and constant, and waits until it has. Call
    /// it after placing code, before any queue runs it. The first call creates a queue.
    ///
    /// # Errors
    /// Those of [`Gpu::queue`], or the fault that stopped the GPU meanwhile.
    pub fn invalidate_code_caches(&self) -> Result<()> {
        let device = &self.device;
        let queue = device.utility_queue()?;
        let done = self.gpus().signals.create_internal(1)?;
        let commands = CodeCacheInvalidation::new(device.info.node.chip);
        let packet = commands.packet(device.code_page()? + INVALIDATION_OFFSET);
        let packet =
            packet.fences(FenceScope::System, FenceScope::System).completion(done.handle());
        // SAFETY: the commands stay for as long as the process, and the signal until it is done.
        unsafe { queue.queue().submit(&[packet.into()], Wait::FOREVER) }?;
        // The GPU may write the signal until this wait ends, so nothing else may end it.
        let ended = || done.until(Condition::Equal, 0).test();
        done.wait_on(Wait::FOREVER, &mut || ended().is_some())?;
        ended().transpose().map(drop)
    }

    /// The kernel that sets the hardware barrier, ready to dispatch, on a chip that needs it before
    /// each cooperative launch.
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::Error::OutOfMemory) or [`Driver`](crate::Error::Driver) if the
    /// built-in code cannot be placed.
    pub fn barrier_init_kernel(&self) -> Result<Option<KernelObject>> {
        let address = self.device.code_page()? + BARRIER_INIT_OFFSET;
        Ok(self.info().node.chip.barrier_init().map(|_| KernelObject(address)))
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({} at node {})", self.info().node.chip, self.info().node_number)
    }
}
