//! The runtime's signals.

#[cfg(feature = "kfd")]
mod devices;
mod group;
mod handle;
mod ipc;
mod slab;
#[cfg(feature = "probe")]
mod waiters;

#[cfg(feature = "kfd")]
pub(crate) use devices::Devices;
pub(crate) use group::{SignalGroup, SignalGroups};
pub use handle::Signal;
pub use ipc::MAX_IPC_SIGNALS;
pub(crate) use slab::{SignalRef, SignalSlab};
#[cfg(feature = "probe")]
pub(crate) use waiters::WAITERS;
#[cfg(feature = "probe")]
pub use waiters::Waiter;
