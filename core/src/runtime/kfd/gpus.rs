//! What a runtime has once it has found GPUs, from the search to the end.
//!
//! The GPUs are a group of parts of their own, in storage that is mapped only if there are any. The
//! runtime's [`GpuService`] keeps that group.

use super::allocation::Allocation;
use super::device::Device;
use super::diagnosis::Diagnosis;
use super::discovery::{Diagnoses, Findings, GpuInfo};
use super::driver::{self, GpuSet, MAX_GPUS, PROCESS, Plain, ProcessLock};
use super::interrupt_thread::InterruptThread;
use super::queue::GpuQueue;
use super::queue_map::QueueMap;
use super::settings::Settings;
use super::shared_signals::SharedSignals;
use super::uapi::{self, RuntimeEnable};
use super::virtual_queue::VirtualQueues;
use crate::abi::KernelObject;
use crate::amdgpu::{Capabilities, INTERRUPT_LINES, PAGE_BYTES};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*};
use crate::runtime::Config;
use crate::runtime::catalogue::KernelName;
use crate::runtime::copy::{Copies, Router};
use crate::runtime::memory::{Allocations, Mapping, RangeMap};
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::{Group, Link, Part, Shared, Uncounted};
use crate::runtime::queue::Queues;
use crate::runtime::services::{Run, Service};
use crate::runtime::signal::{Devices, SignalSlab};
use crate::runtime::storage::{Size, Storage};
use crate::sync::Mutex;
use crate::{Error, Result, Signal, log};
use core::ffi::CStr;

/// A runtime's GPUs, which it looks for when it is first asked, and their interrupt thread.
pub(crate) struct GpuService {
    config: Config,
    signals: Link<SignalSlab>,
    queues: Link<Queues>,
    pub(super) copies: Link<Copies>,
    pub(super) allocations: Link<Allocations>,
    /// Set even if the GPUs cannot be used, since signals may refer to them by then.
    gpus: spin::Once<Shared<Gpus>>,
    is_usable: spin::Once,
    /// `None` before the search.
    diagnoses: Mutex<Option<Diagnoses>>,
}

pub(super) struct Gpus {
    pub config: Config,
    pub settings: Settings,
    pub signals: Link<SignalSlab>,
    pub queues: Link<Queues>,
    pub service: Link<GpuService>,
    pub devices: heapless::Vec<Link<Device>, MAX_GPUS>,
    pub all: GpuSet,
    pub gpu_queues: QueueMap<GpuQueue>,
    pub virtual_queues: VirtualQueues,
    /// Each soft queue's `amd_queue_t` by its slot, pinned so that kernels can enqueue.
    soft_records: Mutex<RangeMap<Allocation>>,
    pub next_ring_number: AtomicU32,
    pub shared_signals: SharedSignals,
    pub interrupts: InterruptThread,
    /// A page for each slot's `amd_queue_t`. The driver's buffer replaces it, which the runtime's
    /// own memory may not allow.
    records: Mapping,
}

impl GpuService {
    pub fn new(
        config: &Config,
        signals: Link<SignalSlab>,
        queues: Link<Queues>,
        copies: Link<Copies>,
        allocations: Link<Allocations>,
    ) -> Self {
        let (gpus, is_usable, diagnoses) = (spin::Once::new(), spin::Once::new(), Mutex::new(None));
        Self { config: *config, signals, queues, copies, allocations, gpus, is_usable, diagnoses }
    }

    #[inline]
    pub fn router(&self) -> Router<'_> {
        Router { copies: &self.copies, engines: self.get().map(|gpus| gpus as _) }
    }

    /// Whether `address` is in a buffer of the driver's that a GPU maps.
    pub fn has_mapped(&self, address: u64) -> bool {
        self.get().is_some_and(|gpus| gpus.locate(address).0 != 0)
    }

    /// The GPUs, if a search has found any.
    pub(super) fn get(&self) -> Option<&Part<Gpus>> {
        self.is_usable.get().and(self.gpus.get()).map(|gpus| &**gpus)
    }
}

impl Part<GpuService> {
    /// Looks for GPUs unless that has been done, and returns why any are missing.
    pub(crate) fn search(&self) -> Diagnoses {
        let search = || {
            let (lock, mut diagnoses) = (PROCESS.lock(), Diagnoses::new());
            let found = PROCESS.open(&lock).and_then(|()| self.find(&lock, &mut diagnoses));
            _ = found.map_err(|diagnosis| diagnoses.push(diagnosis));
            diagnoses
        };
        self.diagnoses.lock(PLATFORM).get_or_insert_with(search).clone()
    }

    /// Not inlined, so that a machine with no driver is spared its stack.
    #[inline(never)]
    fn find(&self, lock: &ProcessLock, diagnoses: &mut Diagnoses) -> Result<(), Diagnosis> {
        let mut findings = Findings { gpus: heapless::Vec::new(), diagnoses };
        findings.search(lock);
        if findings.gpus.is_empty() {
            return Ok(());
        }
        enable_exceptions(lock, &findings.gpus)?;
        let created = self.create(lock, &findings.gpus);
        let created = created.inspect_err(|cause| log!(Error, "cannot set the GPUs up: {cause}"));
        created.map_err(|cause| match (cause, driver::last_refusal()) {
            (Error::Driver, Some(refusal)) => Diagnosis::Refused(refusal),
            _ => Diagnosis::Failed(cause),
        })
    }

    fn create(&self, lock: &ProcessLock, found: &[GpuInfo]) -> Result<()> {
        let all = found.iter().fold(GpuSet::default(), |all, gpu| all.with(gpu.space));
        let owner = found.first().ok_or(Error::Unsupported)?.space;
        let (config, settings) = (self.config, Settings::from_environment());
        let slots = config.queues as usize;
        let marks = self.signals.memory().len() / size_of::<Signal>() / INTERRUPT_LINES + 1;
        let parts = found.iter().fold(Part::<Gpus>::SIZE, |size, _| size + Part::<Device>::SIZE);
        let tables = QueueMap::<GpuQueue>::size(config.queues) + VirtualQueues::size(config.queues);
        let words = Size::array::<AtomicU64>(marks);
        let storage = &mut Storage::new(config.memory, Group::SIZE + parts + tables + words)?;
        let (mut group, mut devices) = (Group::new(storage)?, heapless::Vec::new());
        for (index, info) in (0..).zip(found) {
            let device = group.add(storage, Device::new(index, info, &settings, &self.signals)?)?;
            // SAFETY: the link goes into a later part of the group.
            _ = devices.push(unsafe { device.link() });
        }
        // SAFETY: the service keeps the GPUs, and is a later part than the others.
        let (signals, queues, service) =
            unsafe { (self.signals.link(), self.queues.link(), self.link()) };
        let gpus = Gpus {
            config,
            settings,
            signals,
            queues,
            service,
            devices,
            all,
            gpu_queues: QueueMap::new(storage, config.queues)?,
            virtual_queues: VirtualQueues::new(storage, config.queues)?,
            soft_records: Mutex::new(RangeMap::new(config.memory)),
            next_ring_number: AtomicU32::new(0),
            shared_signals: SharedSignals::new(),
            interrupts: InterruptThread::new(lock, owner, all, storage.zeroed(marks)?)?,
            records: Mapping::sparse(os::get().memory(), slots.saturating_mul(PAGE_BYTES))?,
        };
        let gpus = group.add(storage, gpus)?;
        let gpus: &Part<Gpus> = self.gpus.call_once(|| gpus);
        // SAFETY: whoever uses a device keeps its group, and its drop does not follow the link.
        gpus.devices.iter().for_each(|device| _ = device.gpus.call_once(|| unsafe { gpus.link() }));
        // SAFETY: the service keeps the GPUs in place, and their drop detaches them.
        self.signals.attach(unsafe { Uncounted::new(gpus) })?;
        // SAFETY: the mapping has a page for each queue, and outlives the queues on the GPUs.
        unsafe { self.queues.set_device_records(gpus.records.base()) };
        self.is_usable.call_once(|| ());
        Ok(())
    }
}

impl Run for Part<GpuService> {
    const NAME: &'static CStr = c"aqlite-gpu";

    fn run(&self) {
        while let Some(gpus) = self.get().filter(|gpus| !gpus.signals.services.is_stopping()) {
            gpus.interrupts.answer_events(gpus, true);
        }
    }
}

impl Service for Part<GpuService> {
    fn poll(&self) -> bool {
        self.get().is_some_and(|gpus| gpus.interrupts.poll(gpus))
    }

    fn wake_task(&self, index: u32) {
        self.get().inspect(|gpus| gpus.wake_virtual_queue(index));
    }

    fn stop(&self) {
        self.get().inspect(|gpus| gpus.interrupts.attention.fire());
    }
}

impl Gpus {
    pub fn device(&self, index: u8) -> Result<&Part<Device>> {
        self.devices.get(usize::from(index)).map(|device| &**device).ok_or(Error::InvalidArgument)
    }

    pub fn kernel_name(&self, kernel: KernelObject) -> Option<KernelName> {
        KernelName::of(&self.service.allocations, kernel)
    }

    /// Has the interrupt thread forward the packets of the virtual queue in slot `index`.
    pub fn wake_virtual_queue(&self, index: u32) {
        if self.virtual_queues.request(index) && !self.config.poll_mode {
            self.interrupts.attention.fire();
        }
    }

    /// Shows every GPU whole pages of the runtime's own memory, at the host's address.
    pub fn pin_in_place(&self, address: usize, len: usize) -> Result<Allocation> {
        let pages = Allocation::pin_in_place(self.device(0)?.info.space, address, len)?;
        pages.map(self.all).map(|()| pages)
    }
}

impl Drop for Gpus {
    fn drop(&mut self) {
        self.signals.devices.detach();
        // Virtual queues that are left over hold nothing outside the runtime's storage.
        self.gpu_queues.slots().for_each(|index| self.gpu_queues.remove(index));
    }
}

/// Asks the driver to report queues' exceptions, which it does only if asked before the process's
/// first queue. A GPU whose firmware cannot take part still reports bad packets.
fn enable_exceptions(_: &ProcessLock, gpus: &[GpuInfo]) -> Result<(), Diagnosis> {
    let is_able = |gpu: &GpuInfo| gpu.node.capabilities.contains(Capabilities::REPORTS_EXCEPTIONS);
    for gpu in gpus.iter().filter(|gpu| !is_able(gpu)) {
        log!(Warn, "the firmware of a {} cannot report a kernel's trap", gpu.node.chip);
    }
    if gpus.iter().any(is_able) && !PROCESS.reports_exceptions.load(Relaxed) {
        let mode_mask = uapi::KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK;
        RuntimeEnable { mode_mask, ..Default::default() }.call()?;
        PROCESS.reports_exceptions.store(true, Relaxed);
    }
    Ok(())
}

impl Devices for Part<Gpus> {
    fn share(&self, index: u32, signal: &Signal, interrupts: bool) -> Result<()> {
        self.shared_signals.share(self, index, signal, interrupts)
    }

    fn watch(&self, index: u32) {
        if self.interrupts.lines.watch(index as usize) && !self.config.poll_mode {
            self.interrupts.attention.fire();
        }
    }

    fn notice_failure(&self) {
        self.interrupts.search_for_failures();
    }

    fn share_queue(&self, index: u32, address: Option<usize>) -> Result<()> {
        let (slot, records) = (index as usize, || self.soft_records.lock(PLATFORM));
        let Some(address) = address else {
            let id = records().starting_at(slot);
            let _unpinned = records().remove(id);
            return Ok(());
        };
        let page = self.pin_in_place(address, PAGE_BYTES)?;
        records().insert(slot..slot + 1, page).map(drop)
    }

    fn stop_transfers(&self) {
        for device in &self.devices {
            device.engines.lock(PLATFORM).halt(self, Error::ShutDown);
        }
    }
}
