//! What the system needs from an accelerator's driver.

use super::{Agent, Allocation, Link, Pool};
use crate::memory::Pin;
use crate::{Queue, QueueOptions, Runtime};
use aqlite_core::Result;

/// An accelerator with memory of its own.
///
/// The first device also provides the host's memory, and makes it reachable for all devices.
///
/// # Safety
/// An allocation is valid until it is freed, on the host too if its pool says so.
pub(crate) unsafe trait Device: Sync {
    /// Creates a queue. The options have been checked against the agent's description.
    fn create_queue(&self, runtime: &Runtime, options: &QueueOptions) -> Result<Queue>;

    /// Allocates from one of its own pools, or from one that has no device.
    fn allocate(&self, pool: Pool<'_>, size: usize, executable: bool) -> Result<usize>;

    /// Makes some of the program's memory reachable for all devices, perhaps at another address.
    ///
    /// # Safety
    /// The memory stays mapped until the pin is released.
    unsafe fn pin(&self, address: usize, size: usize) -> Result<Pin>;

    /// Makes another device's allocation reachable for this one.
    fn map(&self, allocation: &Allocation) -> Result<()>;

    /// Makes it forget the instructions and constants that it has cached, and waits for that.
    #[cfg(feature = "code-object")]
    fn invalidate_code_caches(&self) -> Result<()>;

    /// Its connection to another device, if it has one.
    fn link(&self, peer: &Agent) -> Option<Link>;

    /// How many bytes of its own memory can still be allocated.
    fn available_memory(&self) -> Result<u64>;

    /// Turns one of its timestamps into nanoseconds of [`Runtime::now`].
    fn nanoseconds(&self, ticks: u64) -> u64;

    /// The GPU that it is, if it is one of the driver's.
    #[cfg(feature = "kfd")]
    fn gpu(&self) -> Option<&crate::kfd::Gpu> {
        None
    }
}
