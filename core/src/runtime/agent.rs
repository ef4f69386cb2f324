//! The one trait behind every agent: the host, the CPU agent, a GPU, a simulator or a link.
//!
//! An agent's description and pools are data, in the [`topology`](super::topology). What it does for
//! one of its queues is that queue's [`Backend`](super::queue::Backend).

use crate::abi::KernelObject;
use crate::runtime::memory::{AllocationFlags, Allocations, Record, Source};
use crate::runtime::part::Part;
use crate::runtime::queue::{Queue, QueueOptions, Queues};
use crate::{Error, Result};
use core::ops::Range;
#[cfg(feature = "stream")]
use {
    crate::Signal,
    crate::runtime::{memory::Memory, os, queue::Entry},
    crate::stream::{Options, Route, Transfer},
};

/// The most that [`Config::agents`](super::Config::agents) may be. A set of agents is a `u128`.
pub const MAX_AGENTS: u32 = 120;

/// What differs from one kind of agent to another. The defaults suit an agent that shares the
/// host's memory and clock.
///
/// The topology's `dispatch!` calls a method on an [`Agent`](super::topology::Agent).
pub(crate) trait AgentOps: Sync {
    /// Creates a queue in the runtime's table. The options are within the agent's limits.
    fn create_queue(&self, _table: &Part<Queues>, _options: &QueueOptions) -> Result<Queue> {
        Err(Error::Unsupported)
    }

    /// Converts one of the agent's timestamps to the runtime's clock. It must not wait.
    fn host_time(&self, ticks: u64) -> u64 {
        ticks
    }

    /// If the agent has kernels of its own: this one's kernel object, and the size of its arguments.
    fn find_kernel(&self, _name: &[u8]) -> Option<(KernelObject, u32)> {
        None
    }

    /// Makes the agent forget cached instructions, after code has been placed in its memory.
    #[cfg(feature = "code-object")]
    fn invalidate_code_caches(&self) -> Result<()> {
        Ok(())
    }

    /// Who provides the memory of the agent's pools.
    fn memory_source(&self) -> Source {
        Source::Host
    }

    /// Allocates `size` bytes of the class that `record` names, and enters them in `table`.
    fn allocate(
        &self,
        table: &Allocations,
        record: Record,
        size: usize,
        flags: AllocationFlags,
    ) -> Result<usize> {
        table.allocate_on_host(size, record, !flags.is_empty())
    }

    /// The bytes that can still be allocated, if the agent counts them.
    fn available_memory(&self) -> Option<Result<u64>> {
        None
    }

    /// Lets the agent reach another agent's allocation, which starts at `address`.
    fn allow_access(&self, _address: usize) -> Result<()> {
        Ok(())
    }

    /// Comes before any agent's memory is freed, which must be out of use on return.
    fn unmap(&self, _range: Range<usize>) {}

    /// Memory that the agent and the host both use at one address, for a stream's arguments and
    /// buffers, unless the runtime's own will do. It lasts as long as the runtime.
    #[cfg(feature = "stream")]
    fn shared_memory(&self) -> Option<&(dyn Memory + 'static)> {
        None
    }

    /// Narrows a stream's rules, and says whether the agent runs barrier-value packets.
    #[cfg(feature = "stream")]
    fn configure_stream(&self, _options: &mut Options) {}

    /// As [`Device::route`](crate::stream::Device::route), for the stream over `queue`.
    #[cfg(feature = "stream")]
    fn route(&self, _queue: &Entry, _transfer: &Transfer) -> Route {
        Route::Host
    }

    /// As [`Device::start_transfer`](crate::stream::Device::start_transfer), for the stream over `queue`.
    #[cfg(feature = "stream")]
    fn start_transfer(
        &self,
        _queue: &Entry,
        _transfer: &Transfer,
        _ready: &Signal,
        _done: &Signal,
    ) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// Moves a range to the agent, or to the host. By default it makes the pages resident.
    #[cfg(feature = "stream")]
    fn migrate(&self, address: u64, len: u64, _to_host: bool) -> Result<()> {
        os::files().populate(address as usize, len as usize)
    }

    /// Maps a file at an offset over a page-aligned range or, with `None`, puts zeros back.
    ///
    /// # Safety
    /// The range is the caller's, and nothing uses it meanwhile.
    #[cfg(feature = "stream")]
    unsafe fn map_external(&self, address: u64, len: u64, file: Option<(i32, u64)>) -> Result<()> {
        // SAFETY: the pages are the caller's to replace.
        unsafe { os::files().map_over(address as usize, len as usize, file) }
    }
}

/// The host, which owns the system's memory and has no queues. It also stands for any agent that
/// treats streams as the defaults do.
pub(crate) struct Host;

impl AgentOps for Host {}
