//! What a runtime has once it has found GPUs, from the search to the end.

use super::allocation::{Addresses, Allocation, flags};
use super::cooperative::Cooperative;
use super::copy::Engines;
use super::diagnosis::Diagnosis;
use super::discovery::{Diagnoses, Findings, GpuInfo};
use super::driver::{self, GpuSet, PROCESS, ProcessLock};
use super::fault::GpuFault;
use super::listener::{LISTENING, Listener};
use super::queue::{self, QueueCell, RING_SIZES, Record};
use super::roll_call::RollCall;
use super::settings::Settings;
use super::shared_signals::SharedSignals;
use super::uapi::{self, GetClockCounters, RuntimeEnable, SetTrapHandler};
use crate::QueueOptions;
use crate::queue::QueuePin;
use crate::signal::{Devices, SignalPin};
use crate::state::State;
use crate::sys::memory::{Mapping, Plan};
use aqlite_core::amdgpu::{
    Capabilities, ClockMap, ClockPair, CodeCacheInvalidation, Interrupts, PAGE_BYTES,
};
use aqlite_core::sync::Mutex;
use aqlite_core::{Error, Order, Promiser, Result, Signal};
use core::cell::UnsafeCell;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::Range;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};
use zerocopy::IntoBytes;

/// Where a GPU's page of built-in code has each piece. The trap handler is at its start.
pub(super) const BARRIER_INIT_OFFSET: u64 = 1536;
pub(super) const BLIT_OFFSET: u64 = 2048;
pub(super) const INVALIDATION_OFFSET: u64 = 3584;
/// The trap handler's data: the addresses of the sample buffers.
pub(super) const TRAP_DATA_OFFSET: u64 = 4032;

/// A runtime's GPUs, which it looks for when it is first asked.
pub(crate) struct GpuSlot {
    found: AtomicPtr<Gpus>,
    /// `None` before the search.
    diagnoses: Mutex<Option<Diagnoses>>,
}

pub(super) struct Gpus {
    pub state: &'static State,
    pub devices: &'static [Device],
    pub all: GpuSet,
    /// One for each slot of the runtime's queue table.
    pub queues: &'static [QueueCell],
    /// The cells from here on have never been used.
    pub queues_used: AtomicU32,
    pub signals: SharedSignals,
    pub listener: Listener,
    promisers: AtomicU32,
    /// `self`, in the form that the signal slab can point at.
    hooks: Hooks,
    /// The mapping that all of this is in.
    mapping: ManuallyDrop<Mapping>,
}

struct Hooks(UnsafeCell<MaybeUninit<&'static dyn Devices>>);

// SAFETY: it is written once, before another thread can find the GPUs.
unsafe impl Sync for Hooks {}

/// One GPU of one runtime.
pub(super) struct Device {
    pub info: GpuInfo,
    /// Its position among the runtime's GPUs.
    pub index: u8,
    pub uses_sdma: bool,
    pub engines: Mutex<Engines>,
    /// How many streams have a ring of their own.
    #[cfg(feature = "stream")]
    pub own_rings: AtomicU32,
    /// The queue for the runtime's own packets. It ends with the runtime's table of queues.
    utility: Mutex<Option<ManuallyDrop<QueuePin>>>,
    pub cooperative: Mutex<Option<Cooperative>>,
    pub roll_call: Mutex<RollCall>,
    /// Turns nonzero when there is a `fault`.
    pub status: SignalPin,
    pub fault: Mutex<Option<GpuFault>>,
    clock: Mutex<ClockMap>,
    /// Whether `aqlite profile` has tried to sample it.
    #[cfg(feature = "probe")]
    pub is_profiled: core::sync::atomic::AtomicBool,
}

impl GpuSlot {
    pub const fn new() -> Self {
        Self { found: AtomicPtr::new(core::ptr::null_mut()), diagnoses: Mutex::new(None) }
    }

    /// The GPUs, if a search has found any.
    pub(super) fn get(&self) -> Option<&'static Gpus> {
        // SAFETY: they live as long as the state. Acquire: pairs with `search`.
        unsafe { self.found.load(Acquire).as_ref() }
    }

    /// The listener's turn in poll mode.
    pub fn poll(&self, state: &'static State) -> bool {
        self.get().is_some_and(|gpus| gpus.listener.thread.poll(state))
    }

    /// Looks for GPUs unless that has been done, and returns why any are missing.
    pub(super) fn search(&self, state: &'static State) -> Diagnoses {
        let mut diagnoses = self.diagnoses.lock(state.platform);
        let search = || {
            let (lock, mut diagnoses) = (PROCESS.lock(), Diagnoses::new());
            let found = PROCESS.open(&lock).and_then(|()| Gpus::find(state, &lock, &mut diagnoses));
            match found {
                Ok(gpus) => self.found.store(gpus, Release),
                Err(diagnosis) => _ = diagnoses.push(diagnosis),
            }
            diagnoses
        };
        diagnoses.get_or_insert_with(search).clone()
    }
}

impl Gpus {
    /// Null if there are none. Not inlined, so that a machine with no driver is spared its stack.
    #[inline(never)]
    fn find(
        state: &'static State,
        lock: &ProcessLock,
        diagnoses: &mut Diagnoses,
    ) -> Result<*mut Self, Diagnosis> {
        let mut findings = Findings { gpus: heapless::Vec::new(), diagnoses };
        findings.search(lock);
        if findings.gpus.is_empty() {
            return Ok(core::ptr::null_mut());
        }
        enable_exceptions(lock, &findings.gpus)?;
        Self::create(state, lock, &findings.gpus).map_err(|cause| {
            match (cause, driver::last_refusal()) {
                (Error::Driver, Some(refusal)) => Diagnosis::Refused(refusal),
                _ => Diagnosis::Failed(cause),
            }
        })
    }

    fn create(state: &'static State, lock: &ProcessLock, found: &[GpuInfo]) -> Result<*mut Self> {
        let all = found.iter().fold(GpuSet::default(), |all, gpu| all.with(gpu.space));
        let owner = found.first().ok_or(Error::Unsupported)?.space;
        let mut plan = Plan::default();
        let (this, devices) =
            (plan.array::<Self>(1), plan.array::<MaybeUninit<Device>>(found.len()));
        let marks =
            plan.array(state.signals.memory().len() / size_of::<Signal>() / Interrupts::LINES + 1);
        let queues = plan.array(state.config.queues as usize);
        let mapping = plan.map(state.config.memory)?;

        // SAFETY: the plots are the mapping's, zero is valid for each, and none is used after it.
        let (this, devices, marks, queues) = unsafe {
            (
                this.pointer(&mapping).cast::<Self>(),
                devices.unique(&mapping),
                marks.shared(&mapping),
                queues.shared(&mapping),
            )
        };
        let listener = Listener::new(lock, owner, all, marks)?;
        let settings = Settings::from_environment();
        for (index, (place, info)) in (0..).zip(devices.iter_mut().zip(found)) {
            place.write(Device {
                info: *info,
                index,
                uses_sdma: info.node.sdma_engines > 0
                    && settings.sdma.unwrap_or(info.node.chip.has_usable_sdma()),
                engines: Mutex::new(Engines::default()),
                #[cfg(feature = "stream")]
                own_rings: AtomicU32::new(0),
                utility: Mutex::new(None),
                cooperative: Mutex::new(None),
                roll_call: Mutex::new(RollCall::default()),
                status: state.signals.create_private(0)?,
                fault: Mutex::new(None),
                clock: Mutex::new(ClockMap::default()),
                #[cfg(feature = "probe")]
                is_profiled: false.into(),
            });
        }
        // SAFETY: every device has been written, and `this` is written before it is referred to.
        let (gpus, hooks) = unsafe {
            this.write(Self {
                state,
                devices: devices.assume_init_ref(),
                all,
                queues,
                queues_used: AtomicU32::new(0),
                signals: SharedSignals::new(owner, all),
                listener,
                promisers: AtomicU32::new(1),
                hooks: Hooks(UnsafeCell::new(MaybeUninit::uninit())),
                mapping: ManuallyDrop::new(mapping),
            });
            let gpus: &'static Self = &*this;
            (gpus, &*(*gpus.hooks.0.get()).write(gpus))
        };
        // From here on the state frees them, even if they are never published.
        state.signals.attach(hooks)?;
        state.copies.attach(gpus);
        Ok(core::ptr::from_ref(gpus).cast_mut())
    }

    pub fn new_promiser(&self) -> Promiser {
        Promiser::new(self.promisers.fetch_add(1, Relaxed))
    }

    /// What must be in place before `device` is given work.
    pub fn prepare(&'static self, device: &Device) -> Result<()> {
        device.info.space.get().health()?;
        // The longer the span between readings, the better the counter's rate is known.
        let mut clock = device.clock.lock(self.state.platform);
        if clock.is_empty() {
            clock.record(device.read_clocks()?);
        }
        drop(clock);
        self.listener.thread.start(self.state, &LISTENING)
    }

    /// The queue for the runtime's own packets, which the first call creates.
    pub fn utility_queue(&'static self, device: &'static Device) -> Result<QueuePin> {
        let mut utility = device.utility.lock(self.state.platform);
        let queue = match &*utility {
            Some(queue) => queue,
            None => {
                let options = QueueOptions::with_size(*RING_SIZES.start());
                utility.insert(ManuallyDrop::new(queue::create(self, device, &options)?))
            }
        };
        Ok((**queue).clone())
    }

    /// Records a fault of the GPU that the driver calls `gpu_id`, and fails its transfers. The
    /// caller fails its queues. A reset stops every queue of the process, on whichever GPU.
    pub fn fail(&self, gpu_id: u32, fault: GpuFault) {
        let cause = fault.cause();
        let is_hit =
            |device: &&Device| device.info.driver_id == gpu_id || cause == Error::DeviceLost;
        for device in self.devices.iter().filter(is_hit) {
            device.fault.lock(self.state.platform).get_or_insert(fault);
            let _ =
                device.info.space.get().fault.compare_exchange(0, cause.code(), Relaxed, Relaxed);
            device.engines.lock(self.state.platform).halt(cause);
            device.status.get().store(1, Order::Release);
        }
    }
}

/// Asks the driver to report queues' exceptions, which it does only if asked before the process's
/// first queue. Firmware that cannot take part still reports through the inactive signal.
fn enable_exceptions(_: &ProcessLock, gpus: &[GpuInfo]) -> Result<(), Diagnosis> {
    let able =
        gpus.iter().all(|gpu| gpu.node.capabilities.contains(Capabilities::REPORTS_EXCEPTIONS));
    if able && !PROCESS.reports_exceptions.load(Relaxed) {
        let request = RuntimeEnable {
            mode_mask: uapi::KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK,
            ..Default::default()
        };
        // SAFETY: the request's one address is null.
        unsafe { driver::call(request) }?;
        PROCESS.reports_exceptions.store(true, Relaxed);
    }
    Ok(())
}

impl Devices for Gpus {
    fn share(&self, index: u32, signal: &Signal, interrupts: bool) -> Result<()> {
        self.signals.share(self.state, index, signal, interrupts)
    }

    fn watch(&self, index: u32) {
        if self.listener.interrupts.watch(index as usize) && !self.state.config.poll_mode {
            self.listener.attention.fire();
        }
    }

    fn notice_failure(&self) {
        self.listener.search_for_failures();
    }

    fn share_queue(&self, index: u32, address: Option<usize>) -> Result<()> {
        let (cell, owner) =
            self.queues.get(index as usize).zip(self.devices.first()).ok_or(Error::InvalidQueue)?;
        let record = match address {
            None => Record::Private,
            Some(address) => {
                // SAFETY: the runtime's pages stay mapped until after its GPUs are freed.
                let page = unsafe {
                    Allocation::pin(
                        owner.info.space,
                        address,
                        PAGE_BYTES,
                        Addresses::Untouched,
                        flags::UNCACHED,
                    )
                }?;
                page.map(self.all)?;
                self.queues_used.fetch_max(index + 1, Relaxed);
                Record::Shared(page)
            }
        };
        *cell.record.lock(self.state.platform) = record;
        Ok(())
    }

    fn shut_down(&self) {
        for device in self.devices {
            device.engines.lock(self.state.platform).halt(Error::ShutDown);
        }
        self.listener.thread.stop(self.state, || self.listener.attention.fire());
    }

    unsafe fn free(&self) {
        for cell in self.queues.iter().take(self.queues_used.load(Relaxed) as usize) {
            cell.clear(self.state);
        }
        // SAFETY: nothing uses these any more, and each is read only here. The mapping goes last.
        unsafe {
            self.devices.iter().for_each(|device| drop(core::ptr::read(device)));
            drop(core::ptr::read(&self.signals));
            drop(core::ptr::read(&self.listener));
        }
    }

    fn mapping(&self) -> &Mapping {
        &self.mapping
    }
}

impl Device {
    /// Whether [`Gpus::prepare`] has been called for it.
    pub fn has_had_work(&self, state: &State) -> bool {
        !self.clock.lock(state.platform).is_empty()
    }

    /// The address of the GPU's page of built-in code. The first call installs the trap handler,
    /// without which a wave that fails would halt and tell nobody.
    pub fn code_page(&self) -> Result<u64> {
        let (space, chip) = (self.info.space.get(), self.info.node.chip);
        let _lock = PROCESS.lock();
        if space.code_page.load(Relaxed) == 0 {
            let page = Allocation::new(self.info.space, PAGE_BYTES, flags::CONTROL)?;
            let invalidation = CodeCacheInvalidation::new(chip);
            let pieces = [
                (0, chip.trap_handler()),
                (BARRIER_INIT_OFFSET, chip.barrier_init().map_or(&[][..], |kernel| kernel.image())),
                (BLIT_OFFSET, chip.blit().image()),
                (INVALIDATION_OFFSET, invalidation.words().as_bytes()),
            ];
            // SAFETY: the page is mapped on the host, and nothing else uses it yet.
            let bytes = unsafe { &mut *page.as_ptr::<[u8; PAGE_BYTES]>() };
            for (offset, piece) in pieces {
                bytes
                    .iter_mut()
                    .skip(offset as usize)
                    .zip(piece)
                    .for_each(|(to, from)| *to = *from);
            }
            let request = SetTrapHandler {
                tba_addr: page.address(),
                tma_addr: page.address() + TRAP_DATA_OFFSET,
                gpu_id: space.gpu_id(),
                ..Default::default()
            };
            // SAFETY: the page is kept for as long as the process lives.
            unsafe { driver::call(request) }?;
            space.code_page.store(page.keep(), Relaxed);
        }
        Ok(space.code_page.load(Relaxed))
    }

    fn read_clocks(&self) -> Result<ClockPair> {
        let request = GetClockCounters { gpu_id: self.info.driver_id, ..Default::default() };
        // SAFETY: the request holds no address.
        let counters = unsafe { driver::call(request) }?;
        // The driver's "system" clock is the runtime's, plus the time spent suspended.
        let nanos = counters.system_clock_counter.saturating_sub(driver::os().time_suspended());
        Ok(ClockPair { ticks: counters.gpu_clock_counter, nanos })
    }

    /// Two readings of the GPU's counter, on the runtime's clock.
    pub fn host_time(&self, state: &State, ticks: Range<u64>) -> Result<Range<u64>> {
        let mut clock = self.clock.lock(state.platform);
        if clock.is_stale_for(ticks.end) {
            clock.record(self.read_clocks()?);
        }
        Ok(clock.nanos(ticks.start)..clock.nanos(ticks.end))
    }
}
