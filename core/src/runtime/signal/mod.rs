//! The runtime's signals.

mod api;
#[cfg(feature = "kfd")]
mod devices;
mod handle;
mod slab;

#[cfg(feature = "kfd")]
pub(crate) use devices::Devices;
pub use handle::Signal;
pub(crate) use slab::{SignalPin, SignalSlab};
