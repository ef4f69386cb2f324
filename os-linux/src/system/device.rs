//! What the system needs from an accelerator's driver.

use super::{Agent, Allocation, Link, Pool, Transfer};
use crate::{Queue, QueueOptions, Runtime, Signal};
use aqlite_core::Result;
use aqlite_core::abi::SignalHandle;

/// A range of addresses that agents can use.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block {
    /// Its first byte.
    pub address: usize,
    /// The bytes that were asked for.
    pub size: usize,
    /// Whatever its device needs to find it again.
    pub token: u64,
}

impl Block {
    /// A block with these fields.
    pub const fn new(address: usize, size: usize, token: u64) -> Self {
        Self {
            address,
            size,
            token,
        }
    }
}

/// An accelerator with memory of its own.
///
/// The first device also provides the host's memory, and makes it reachable for all devices.
///
/// # Safety
/// A block is valid until it is released, on the host too if its pool says so.
pub unsafe trait Device: Sync {
    /// Creates a queue. The options have been checked against the agent's description.
    fn create_queue(&self, runtime: &Runtime, options: &QueueOptions) -> Result<Queue>;

    /// Allocates from one of its own pools, or from one that has no device.
    fn allocate(&self, pool: Pool<'_>, size: usize, executable: bool) -> Result<Block>;

    /// Makes some of the program's memory reachable for all devices, perhaps at another address.
    ///
    /// # Safety
    /// The memory stays mapped until the block is released.
    unsafe fn pin(&self, address: usize, size: usize) -> Result<Block>;

    /// Undoes [`Device::allocate`] or [`Device::pin`].
    ///
    /// # Safety
    /// This device made the allocation's block, which nothing uses any more.
    unsafe fn release(&self, allocation: &Allocation);

    /// Makes another device's allocation reachable for this one.
    fn map(&self, allocation: &Allocation) -> Result<()>;

    /// Starts a transfer that runs once every dependency is 0, and then completes `done`, with
    /// timestamps in the device's ticks if it is `timed`. A device with no engine for it answers
    /// [`Error::Unsupported`](aqlite_core::Error), and the host does it if it can.
    ///
    /// # Safety
    /// The device can reach both sides, and they stay valid until `done` completes.
    unsafe fn transfer(
        &self,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
        timed: bool,
    ) -> Result<()>;

    /// Makes it forget the instructions and constants that it has cached, and waits for that.
    fn invalidate_code_caches(&self) -> Result<()>;

    /// Its connection to another device, if it has one.
    fn link(&self, peer: &Agent) -> Option<Link>;

    /// How many bytes of its own memory can still be allocated.
    fn available_memory(&self) -> Result<u64>;

    /// Turns one of its timestamps into nanoseconds of [`Runtime::now`].
    fn nanoseconds(&self, ticks: u64) -> u64;
}
