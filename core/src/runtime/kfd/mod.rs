//! AMD GPUs, driven through Linux's amdkfd driver with no ROCm installed.
//!
//! This has run against models of the driver, and not yet on hardware.
//!
//! ```
//! use aqlite_os_linux::abi::Barrier;
//! use aqlite_os_linux::kfd::MemoryKind;
//!
//! let runtime = aqlite_os_linux::Runtime::new()?;
//! for why_not in runtime.gpu_diagnoses() {
//!     eprintln!("{why_not}");
//! }
//! for gpu in runtime.gpus() {
//!     let mut buffer = gpu.allocate(MemoryKind::Vram, 4096)?;
//!     buffer.write(0, b"hello")?;
//!
//!     let (queue, done) = (gpu.queue()?, runtime.signal(1)?);
//!     // SAFETY: a barrier follows no address but its signal's, which outlives it.
//!     unsafe { queue.submit(&[Barrier::and([]).completion(done.handle()).into()]) }?;
//!     done.wait_for_completion()?;
//! }
//! # Ok::<(), aqlite_os_linux::Error>(())
//! ```

// The driver, with no knowledge of a runtime.
mod allocation;
mod diagnosis;
mod discovery;
mod driver;
mod driver_queue;
mod event;
mod physical;
mod settings;
mod svm;
mod uapi;
pub(crate) mod virtual_memory;

// GPUs as agents of a runtime.
mod agent;
mod barrier;
mod blit;
mod buffer;
mod cooperative;
mod copy;
mod copy_ring;
mod device;
mod doorbell;
mod fault;
mod gpu;
mod gpus;
mod hardware;
mod interrupt_thread;
mod liveness;
#[cfg(feature = "probe")]
mod probe;
mod queue;
mod queue_map;
#[cfg(feature = "sampling")]
mod sampling;
mod scratch;
mod shared_signals;
#[cfg(feature = "stream")]
mod stream;
mod virtual_queue;

pub use crate::transfer::{Pitched, Transfer};
pub use buffer::{GpuBuffer, MemoryKind, Pinned};
pub use diagnosis::{Diagnosis, Refusal};
pub use discovery::GpuInfo;
pub(crate) use driver::File;
pub use driver::{MAX_GPUS, last_refusal};
pub use fault::{FaultKind, GpuFault};
pub use gpu::Gpu;
pub(crate) use gpus::GpuService;
pub use physical::{Permission, close_descriptor};
pub(crate) use physical::{Physical, describe_dmabuf, export_buffer};
pub use svm::{Location, SharedRange, SvmAccess, SvmChange, SvmFlags, SvmState};
pub use virtual_memory::MemoryHandle;
pub(crate) use virtual_memory::VirtualMemory;
