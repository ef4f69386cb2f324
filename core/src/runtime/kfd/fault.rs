//! What stops a whole GPU, and how the program is told.

use super::device::Device;
use super::gpu::Gpu;
use super::gpus::Gpus;
use super::uapi::{self, HardwareException, MemoryException};
use crate::abi::{Condition, KernelObject};
use crate::runtime::os::PLATFORM;
use crate::runtime::signal::SignalRef;
use crate::sync::Mutex;
use crate::{Error, HandlerId, Order, Result, log};
use core::fmt;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use zerocopy::transmute;

/// What stopped a whole GPU. The driver runs no more of this process's work on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuFault {
    /// What happened.
    pub kind: FaultKind,
    /// For a memory fault, the page that was touched.
    pub address: u64,
    /// Whether the address may be another than the one at fault.
    pub imprecise: bool,
}

/// See [`GpuFault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The page is not mapped on the GPU.
    NotPresent,
    /// A write to a page that is read-only.
    ReadOnly,
    /// Code was fetched from a page that is not executable.
    NotExecutable,
    /// The memory had an error that could not be corrected.
    BadMemory,
    /// A page fault that came together with another GPU's. The driver keeps the details of only one.
    Unreported,
    /// The GPU hung, and was reset.
    ResetAfterHang,
    /// The GPU was reset after an error that could not be corrected.
    ResetAfterBadMemory,
}

impl GpuFault {
    pub(super) const UNREPORTED: Self =
        Self { kind: FaultKind::Unreported, address: 0, imprecise: true };

    /// What waits and queues report.
    pub fn cause(&self) -> Error {
        match self.kind {
            FaultKind::ResetAfterHang | FaultKind::ResetAfterBadMemory => Error::DeviceLost,
            _ => Error::MemoryFault,
        }
    }

    /// The fault in a wait's entry, with the driver's name for its GPU, or 0 if there is none.
    pub(super) fn decode(event_type: u32, data: &[u64; 4]) -> (u32, Self) {
        if event_type == uapi::KFD_IOC_EVENT_HW_EXCEPTION {
            let reset: HardwareException = transmute!([data[0], data[1]]);
            let kind = match reset.reset_cause {
                0 => FaultKind::ResetAfterHang,
                _ => FaultKind::ResetAfterBadMemory,
            };
            return (reset.gpu_id, Self { kind, address: 0, imprecise: true });
        }
        let fault: MemoryException = transmute!(*data);
        let kind = match fault.error_type {
            uapi::KFD_MEM_ERR_GPU_HANG => FaultKind::ResetAfterHang,
            // The driver sends this only with a reset.
            uapi::KFD_MEM_ERR_SRAM_ECC => FaultKind::ResetAfterBadMemory,
            0 if fault.not_present == 0 && fault.read_only != 0 => FaultKind::ReadOnly,
            0 if fault.not_present == 0 && fault.no_execute != 0 => FaultKind::NotExecutable,
            0 => FaultKind::NotPresent,
            _ => FaultKind::BadMemory,
        };
        (fault.gpu_id, Self { kind, address: fault.va, imprecise: fault.imprecise != 0 })
    }
}

impl fmt::Display for GpuFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            FaultKind::NotPresent => "the page is not mapped",
            FaultKind::ReadOnly => "the page is read-only",
            FaultKind::NotExecutable => "the page is not executable",
            FaultKind::BadMemory => "uncorrectable memory error",
            FaultKind::Unreported => return f.write_str("GPU memory fault at an unknown address"),
            FaultKind::ResetAfterHang => return f.write_str("the GPU was reset after a hang"),
            FaultKind::ResetAfterBadMemory => {
                return f.write_str("the GPU was reset after a memory error");
            }
        };
        write!(f, "GPU memory fault at {:#x}: {what}", self.address)
    }
}

/// A GPU's fault, once it has one.
pub(super) struct FaultState {
    /// Turns nonzero when there is a `record`.
    status: SignalRef,
    record: Mutex<Option<FaultRecord>>,
    /// How many callbacks are yet to say whether they deal with the fault. Relaxed: a callback that
    /// races with the fault may or may not keep it from being logged.
    callbacks: AtomicU32,
}

#[derive(Clone, Copy)]
struct FaultRecord {
    fault: GpuFault,
    /// The first queue that had work: its id, its packet and that packet's kernel.
    suspect: Option<(u64, u64, KernelObject)>,
    /// Whether it has been logged, or a callback has taken it.
    is_told: bool,
}

impl FaultState {
    pub fn new(status: SignalRef) -> Self {
        Self { status, record: Mutex::new(None), callbacks: AtomicU32::new(0) }
    }
}

impl Gpus {
    /// Records a fault of the GPU that the driver calls `gpu_id`, and fails its transfers. The
    /// caller fails its queues. A reset stops every queue of the process, on whichever GPU.
    pub fn fail(&self, gpu_id: u32, fault: GpuFault) {
        let cause = fault.cause();
        let is_hit =
            |device: &Device| device.info.driver_id == gpu_id || cause == Error::DeviceLost;
        for device in self.devices.iter().filter(|device| is_hit(device)) {
            let is_bystander = device.info.driver_id != gpu_id && !device.has_had_work();
            let mut record = FaultRecord { fault, suspect: None, is_told: is_bystander };
            // The GPU's one line stands for those of its queues.
            self.for_each_queue(|queue| {
                if queue.device.index == device.index {
                    let has_callback = !queue.entry.queue().take_fault_report();
                    if let Some((packet, kernel)) = queue.current_packet(true) {
                        record.suspect.get_or_insert((queue.entry.queue().id(), packet, kernel));
                        record.is_told |= has_callback;
                    }
                }
            });
            device.fault.record.lock(PLATFORM).get_or_insert(record);
            self.log_fault_unless_told(device);
            _ = device.info.space.get().fault.compare_exchange(0, cause.code(), Relaxed, Relaxed);
            device.engines.lock(PLATFORM).halt(self, cause);
            device.fault.status.store(1, Order::Release);
        }
    }

    fn log_fault_unless_told(&self, device: &Device) {
        let mut record = device.fault.record.lock(PLATFORM);
        if let Some(FaultRecord { fault, suspect, is_told: is_told @ false }) = &mut *record
            && device.fault.callbacks.load(Relaxed) == 0
        {
            *is_told = true;
            let place = fmt::from_fn(|f| {
                let Some((queue, packet, kernel)) = *suspect else { return Ok(()) };
                write!(f, " with queue {queue} at packet {packet}")?;
                self.kernel_name(kernel).map_or(Ok(()), |name| write!(f, " in kernel {name}"))
            });
            log!(Error, "GPU {} faulted{place}: {fault}", device.index);
        }
    }
}

/// Counts as one of a GPU's fault callbacks until it is dropped.
struct Registration(Gpu);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.device.fault.callbacks.fetch_sub(1, Relaxed);
        self.0.gpus().log_fault_unless_told(&self.0.device);
    }
}

impl Gpu {
    /// What has stopped the GPU, if anything has. Its queues and transfers have then failed with
    /// [`GpuFault::cause`], and it refuses new ones.
    pub fn fault(&self) -> Option<GpuFault> {
        self.device.fault.record.lock(PLATFORM).map(|record| record.fault)
    }

    /// Has `callback` run once, on the handler thread, if the GPU faults. The fault is then not
    /// logged. [`Runtime::remove_handler`](crate::runtime::Runtime::remove_handler) takes it back.
    ///
    /// # Errors
    /// [`Error::TooManyHandlers`], [`Error::NoThread`] or [`Error::ShutDown`].
    pub fn on_fault(&self, callback: impl FnOnce(GpuFault) + Send + 'static) -> Result<HandlerId> {
        let report = self.fault_handler(move |fault| {
            callback(fault);
            true
        });
        let status = self.device.fault.status.clone();
        self.gpus().queues.handlers.add_handler(status, Condition::NotEqual, 0, report)
    }

    /// The same for good. `callback` returns whether it has dealt with the fault.
    pub(crate) fn add_fault_callback(
        &self,
        callback: impl FnOnce(GpuFault) -> bool + Send + 'static,
    ) -> Result<()> {
        let (status, report) = (self.device.fault.status.clone(), self.fault_handler(callback));
        self.gpus().queues.handlers.add_callback(status, Condition::NotEqual, 0, report).map(drop)
    }

    fn fault_handler<F: FnOnce(GpuFault) -> bool + Send + 'static>(
        &self,
        callback: F,
    ) -> impl FnMut(Result<i64>) -> bool + Send + use<F> {
        self.device.fault.callbacks.fetch_add(1, Relaxed);
        let (registration, mut callback) = (Registration(self.clone()), Some(callback));
        move |_| {
            let gpu = &registration.0;
            if callback.take().zip(gpu.fault()).is_some_and(|(callback, fault)| callback(fault)) {
                gpu.device.fault.record.lock(PLATFORM).iter_mut().for_each(|it| it.is_told = true);
            }
            false
        }
    }
}
