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

mod events;
#[cfg(feature = "kfd")]
mod gpu;
mod group;
mod host;
mod info;
#[cfg(feature = "kfd")]
mod ipc;
#[cfg(all(feature = "link", feature = "cpu-agent"))]
mod link;
mod list;
mod memory;
mod queues;
#[cfg(feature = "sampling")]
mod sampling;
#[cfg(feature = "cpu-agent")]
mod simulated;
mod topology;
mod transfer;
#[cfg(feature = "kfd")]
mod virtual_memory;

pub use crate::runtime::memory::{AllocationFlags, Arena, FreeCallback, PoolKind};
pub use crate::transfer::{Pitched, Transfer};
pub use events::{Event, MAX_LISTENERS};
pub use group::GroupId;
pub use info::{Access, AgentInfo, DeviceType, GpuShape, Link, Name, PoolInfo};
pub use memory::{Allocation, Block, GRANULE};
pub use topology::{Agent, MAX_AGENTS, MAX_POOLS, Pool, isa_runs_on};
#[cfg(feature = "cpu-agent")]
pub use {
    crate::runtime::cpu::Progress,
    simulated::{Simulator, Turn},
};
#[cfg(feature = "kfd")]
pub use {
    crate::runtime::kfd::Permission,
    ipc::IpcHandle,
    virtual_memory::{MemoryHandle, Reservation},
};

use crate::runtime::memory::Allocations;
use crate::runtime::part::{Group, Part, Shared};
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Size, Storage};
use crate::runtime::{Config, Runtime};
#[cfg(feature = "kfd")]
use crate::sync::Mutex;
use crate::{Platform, Result};

/// How a [`System`] is sized and run, which is as its runtime is. It dereferences to that [`Config`].
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct SystemConfig {
    /// Every capacity and tunable.
    pub runtime: Config,
}

impl SystemConfig {
    /// The defaults.
    pub const fn new() -> Self {
        Self { runtime: Config::new() }
    }
}

impl core::ops::Deref for SystemConfig {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.runtime
    }
}

impl core::ops::DerefMut for SystemConfig {
    fn deref_mut(&mut self) -> &mut Config {
        &mut self.runtime
    }
}

/// A [`Runtime`] as HSA shows it: by agents and their pools of memory. It holds nothing else.
///
/// Dropping it stops the runtime, and then frees every allocation.
#[repr(transparent)]
pub struct System {
    runtime: Runtime,
}

/// The part of a runtime that a [`System`] works on, beside its allocations.
pub(crate) struct SystemTables {
    topology: topology::Topology,
    events: events::Events,
    groups: Slab<group::SignalGroup>,
    #[cfg(feature = "kfd")]
    allocations: crate::runtime::part::Link<Allocations>,
    #[cfg(feature = "kfd")]
    virtual_memory: Mutex<virtual_memory::VirtualMemory>,
    #[cfg(feature = "kfd")]
    ipc: Mutex<Option<ipc::Server>>,
}

impl SystemTables {
    pub fn size(config: &Config) -> Size {
        let groups = Slab::<group::SignalGroup>::size(config.signal_groups as usize);
        Part::<Self>::SIZE
            + topology::Topology::size(config)
            + events::Events::size(config)
            + groups
    }

    pub fn new(
        group: &mut Group,
        storage: &mut Storage,
        config: &Config,
        _allocations: &Part<Allocations>,
    ) -> Result<Shared<Self>> {
        let tables = Self {
            topology: topology::Topology::new(storage, config)?,
            events: events::Events::new(storage, config)?,
            groups: Slab::new(storage, config.signal_groups as usize)?,
            // SAFETY: the link is stored in a later part of the same group.
            #[cfg(feature = "kfd")]
            allocations: unsafe { _allocations.link() },
            #[cfg(feature = "kfd")]
            virtual_memory: Mutex::new(virtual_memory::VirtualMemory::new(config.memory)),
            #[cfg(feature = "kfd")]
            ipc: Mutex::new(None),
        };
        group.add(storage, tables)
    }
}

impl Drop for SystemTables {
    fn drop(&mut self) {
        (0..self.groups.high_water()).for_each(|index| _ = self.groups.slots().remove_at(index));
    }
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
    pub fn new(config: &Config) -> Result<Self> {
        Runtime::with_config(config).map(|runtime| Self { runtime })
    }

    /// The runtime, for signals, handlers and native kernels.
    #[inline]
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    fn tables(&self) -> &Part<SystemTables> {
        &self.runtime.parts.system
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
