//! One GPU of one runtime.

use super::allocation::{Allocation, Flags};
use super::cooperative::Cooperative;
use super::copy::Engines;
use super::discovery::GpuInfo;
use super::driver::{self, PROCESS, Plain};
use super::fault::FaultState;
use super::gpus::Gpus;
use super::liveness::LivenessProbe;
use super::queue::RING_SIZES;
use super::scratch::ScratchPool;
use super::settings::Settings;
use super::uapi::{GetClockCounters, SetTrapHandler};
use super::virtual_queue::SharedQueues;
use crate::Result;
use crate::amdgpu::{ClockMap, ClockPair, CodeCacheInvalidation, CuMask, PAGE_BYTES};
use crate::runtime::QueueOptions;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::{Link, Part};
use crate::runtime::queue::QueueRef;
use crate::runtime::services::ServiceKind;
use crate::runtime::signal::SignalSlab;
use crate::sync::Mutex;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use zerocopy::IntoBytes;

/// Where a GPU's page of built-in code has each piece. The trap handler is at its start.
pub(super) const BARRIER_INIT_OFFSET: u64 = 1536;
pub(super) const BLIT_OFFSET: u64 = 2048;
pub(super) const INVALIDATION_OFFSET: u64 = 3584;
/// The trap handler's data: the addresses of the sample buffers.
pub(super) const TRAP_DATA_OFFSET: u64 = 4032;

pub(super) struct Device {
    pub info: GpuInfo,
    /// Set before the device is lent to anyone. The GPUs are dropped first, so no drop follows it.
    pub gpus: spin::Once<Link<Gpus>>,
    /// Its position among the runtime's GPUs.
    pub index: u8,
    pub uses_sdma: bool,
    /// The compute units that its queues may use.
    pub cu_mask: CuMask,
    pub engines: Mutex<Engines>,
    /// How many streams have a copy ring of their own.
    pub stream_rings: AtomicU32,
    /// How many hardware queues it has. Relaxed: it only guides a choice.
    pub queue_count: AtomicU32,
    pub shared_queues: Mutex<SharedQueues>,
    pub scratch: Mutex<ScratchPool>,
    /// The queue for the runtime's own packets. It ends with the runtime's table of queues.
    utility: Mutex<Option<ManuallyDrop<QueueRef>>>,
    pub cooperative: Mutex<Option<Cooperative>>,
    pub liveness: Mutex<LivenessProbe>,
    pub fault: FaultState,
    clock: Mutex<ClockMap>,
    /// Whether `aqlite profile` has tried to sample it.
    #[cfg(feature = "probe")]
    pub is_profiled: core::sync::atomic::AtomicBool,
}

impl Device {
    pub fn new(
        index: u8,
        info: &GpuInfo,
        settings: &Settings,
        signals: &SignalSlab,
    ) -> Result<Self> {
        let node = &info.node;
        Ok(Self {
            info: *info,
            gpus: spin::Once::new(),
            index,
            uses_sdma: node.sdma_engines > 0
                && settings.sdma.unwrap_or(node.chip.has_usable_sdma()),
            cu_mask: Settings::cu_mask(index, node),
            engines: Mutex::new(Engines::default()),
            stream_rings: AtomicU32::new(0),
            queue_count: AtomicU32::new(0),
            shared_queues: Mutex::new(SharedQueues::default()),
            scratch: Mutex::new(ScratchPool::default()),
            utility: Mutex::new(None),
            cooperative: Mutex::new(None),
            liveness: Mutex::new(LivenessProbe::default()),
            fault: FaultState::new(signals.create_private(0)?),
            clock: Mutex::new(ClockMap::default()),
            #[cfg(feature = "probe")]
            is_profiled: false.into(),
        })
    }

    /// All of the runtime's GPUs, and what they share.
    pub fn gpus(&self) -> &Part<Gpus> {
        self.gpus.wait()
    }

    /// Fails once the driver has stopped running this process's work on the GPU.
    pub fn health(&self) -> Result<()> {
        self.info.space.get().health()
    }

    /// The address of the GPU's page of built-in code. The first call installs the trap handler,
    /// without which a wave that fails would halt and tell nobody.
    pub fn code_page(&self) -> Result<u64> {
        let (space, chip) = (self.info.space.get(), self.info.node.chip);
        let _lock = PROCESS.lock();
        if space.code_page.load(Relaxed) == 0 {
            let page = Allocation::new(self.info.space, PAGE_BYTES, Flags::CONTROL)?;
            page.write(0, chip.trap_handler());
            if let Some(kernel) = chip.barrier_init() {
                page.write(BARRIER_INIT_OFFSET as usize, kernel.image());
            }
            page.write(BLIT_OFFSET as usize, chip.blit().image());
            let invalidation = CodeCacheInvalidation::new(chip);
            page.write(INVALIDATION_OFFSET as usize, invalidation.words().as_bytes());
            let request = SetTrapHandler {
                tba_addr: page.address(),
                tma_addr: page.address() + TRAP_DATA_OFFSET,
                gpu_id: space.gpu_id(),
                ..Default::default()
            };
            // SAFETY: the page is kept for as long as the process lives.
            unsafe { driver::call(PROCESS.kfd(), request) }?;
            space.code_page.store(page.keep(), Relaxed);
        }
        Ok(space.code_page.load(Relaxed))
    }

    pub fn read_clocks(&self) -> Result<ClockPair> {
        let request = GetClockCounters { gpu_id: self.info.driver_id, ..Default::default() };
        let counters = request.call()?;
        // The driver's "system" clock is the runtime's, plus the time spent suspended.
        let nanos = counters.system_clock_counter.saturating_sub(driver::os().time_suspended());
        Ok(ClockPair { ticks: counters.gpu_clock_counter, nanos })
    }

    /// What must be in place before the GPU is given work.
    pub fn prepare(&self) -> Result<()> {
        self.health()?;
        let (gpus, mut clock) = (self.gpus(), self.clock.lock(PLATFORM));
        // The longer the span between readings, the better the counter's rate is known.
        if clock.is_empty() {
            clock.record(self.read_clocks()?);
        }
        drop(clock);
        gpus.signals.services.start_threads(ServiceKind::Gpus, &gpus.service, 1)
    }

    /// Whether it has been [prepared](Self::prepare).
    pub fn has_had_work(&self) -> bool {
        !self.clock.lock(PLATFORM).is_empty()
    }

    /// Two readings of the GPU's counter, on the runtime's clock.
    pub fn host_time(&self, ticks: Range<u64>) -> Result<Range<u64>> {
        let mut clock = self.clock.lock(PLATFORM);
        if clock.is_stale_for(ticks.end) {
            clock.record(self.read_clocks()?);
        }
        Ok(clock.nanos(ticks.start)..clock.nanos(ticks.end))
    }
}

impl Part<Device> {
    /// The queue for the runtime's own packets, which the first call creates.
    pub fn utility_queue(&self) -> Result<QueueRef> {
        let mut utility = self.utility.lock(PLATFORM);
        if let Some(queue) = utility.as_deref() {
            return Ok(queue.clone());
        }
        let queue = self.create_queue(&QueueOptions::with_size(*RING_SIZES.start()))?;
        *utility = Some(ManuallyDrop::new(queue.clone()));
        Ok(queue)
    }
}
