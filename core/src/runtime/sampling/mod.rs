//! PC sampling: sessions that deliver an agent's samples to a callback.
//!
//! ```
//! use aqlite_os_linux::sampling::SamplingOptions;
//! use aqlite_os_linux::{Grid, Runtime};
//!
//! let runtime = Runtime::new()?;
//! let sampler = runtime.sampler(&SamplingOptions::every_microseconds(1000), |samples| {
//!     for sample in samples {
//!         println!("{:#x} in workgroup {:?}", sample.pc, sample.workgroup);
//!     }
//! })?;
//! sampler.start()?;
//! runtime.queue()?.run(Grid::new_1d(64, 1), |_| { /* work */ })?;
//! sampler.stop()?;
//! # Ok::<(), aqlite_os_linux::Error>(())
//! ```

mod delivery;
mod options;
mod session;

pub use crate::abi::Sample;
pub use crate::runtime::cpu::Position;
pub use crate::runtime::os::{SampleTimer, SampledWorker};
pub use crate::sampling::SampleCounts;
pub use delivery::Samples;
pub use options::{Configuration, Method, SamplingOptions, Unit};
pub use session::{MAX_SAMPLERS, Sampler};
pub(crate) use session::{Session, Sessions, Source};
