//! What stops a whole GPU, as the driver's fault events describe it.

use super::uapi::{self, HardwareException, MemoryException};
use aqlite_core::Error;
use core::fmt;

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
            // SAFETY: both types are plain integers, and the union holds either.
            let reset: HardwareException = unsafe { core::mem::transmute_copy(data) };
            let kind = if reset.reset_cause == 0 {
                FaultKind::ResetAfterHang
            } else {
                FaultKind::ResetAfterBadMemory
            };
            return (reset.gpu_id, Self { kind, address: 0, imprecise: true });
        }
        // SAFETY: as above.
        let fault: MemoryException = unsafe { core::mem::transmute_copy(data) };
        let kind = match fault {
            MemoryException { error_type: uapi::KFD_MEM_ERR_GPU_HANG, .. } => {
                FaultKind::ResetAfterHang
            }
            // The driver sends this only with a reset.
            MemoryException { error_type: uapi::KFD_MEM_ERR_SRAM_ECC, .. } => {
                FaultKind::ResetAfterBadMemory
            }
            MemoryException { error_type: 1.., .. } => FaultKind::BadMemory,
            MemoryException { not_present: 0, read_only: 1.., .. } => FaultKind::ReadOnly,
            MemoryException { not_present: 0, no_execute: 1.., .. } => FaultKind::NotExecutable,
            _ => FaultKind::NotPresent,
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
