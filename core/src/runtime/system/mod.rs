//! What HSA puts around the queues: agents, memory pools, copies, signal groups and events.
//!
//! ```
//! use aqlite_os_linux::system::{PoolKind, System, SystemConfig};
//!
//! let system = System::new(&SystemConfig::new())?;
//! let pool = system.host_pool(PoolKind::Fine).unwrap();
//! let address = system.allocate(pool, 100, false)?;
//! assert_eq!(system.allocation(address + 99, 1).unwrap().block.address, address);
//! # Ok::<(), aqlite_os_linux::Error>(())
//! ```

mod agents;
mod events;
mod group;
mod ipc;
#[cfg(feature = "kfd")]
mod ipc_vram;
#[cfg(all(feature = "link", feature = "cpu-agent"))]
mod link;
mod memory;
mod queues;
#[cfg(feature = "sampling")]
mod sampling;
#[cfg(feature = "cpu-agent")]
mod simulated;
mod transfer;
#[cfg(feature = "kfd")]
mod virtual_memory;

pub use crate::runtime::memory::{AllocationFlags, Arena, FreeCallback, PoolKind};
pub use crate::runtime::os::shared_pages::IpcHandle;
pub use crate::runtime::topology::{
    Access, Agent, AgentInfo, DeviceType, Event, GpuShape, Link, MAX_AGENTS, MAX_LISTENERS,
    MAX_POOLS, Name, Pool, PoolInfo, isa_runs_on,
};
pub use crate::transfer::{Pitched, Transfer};
pub use group::GroupId;
pub use ipc::IpcMemory;
pub use memory::{Allocation, Block, GRANULE};
#[cfg(feature = "cpu-agent")]
pub use {
    crate::runtime::cpu::Progress,
    simulated::{Simulator, Turn},
};
#[cfg(feature = "kfd")]
pub use {
    crate::runtime::kfd::{MemoryHandle, Permission},
    virtual_memory::Reservation,
};

use crate::runtime::part::Part;
use crate::runtime::topology::Topology;
use crate::runtime::{Config, Runtime};
use crate::{Platform, Result};

/// How a [`System`] is sized and run, which is as its runtime is.
pub type SystemConfig = Config;

/// A [`Runtime`] as HSA shows it: by agents and their pools of memory. It holds nothing else.
///
/// Dropping it stops the runtime, and then frees every allocation.
#[repr(transparent)]
pub struct System {
    runtime: Runtime,
}

impl Runtime {
    /// Its agents and their memory.
    pub fn system(&self) -> &System {
        // SAFETY: a `System` has the layout of its one field.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

impl System {
    /// Starts a runtime. Agents are looked for when they are first asked for.
    ///
    /// # Errors
    /// As for [`Runtime::with_config`].
    pub fn new(config: &Config) -> Result<Self> {
        Runtime::with_config(config).map(|runtime| Self { runtime })
    }

    /// The runtime, for signals, handlers and native kernels.
    #[inline]
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    fn topology(&self) -> &Part<Topology> {
        &self.runtime.parts.topology
    }

    /// Stops all transfers, queues and threads, as dropping it does, and leaves the memory
    /// allocated.
    pub fn stop(&self) {
        self.runtime.parts.shut_down();
    }

    /// What its locks and waits sleep on.
    pub fn platform(&self) -> &dyn Platform {
        crate::runtime::os::PLATFORM
    }
}

impl Drop for System {
    fn drop(&mut self) {
        self.stop();
        // SAFETY: the queues have stopped, and an allocation lasts no longer than its system.
        unsafe { self.allocations().free_all(|record| record.owner.is_some()) };
    }
}
