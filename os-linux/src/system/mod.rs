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

mod arena;
mod copy;
mod device;
mod events;
#[cfg(feature = "kfd")]
mod gpu;
mod group;
mod host;
mod info;
mod list;
mod memory;
mod queues;
pub(crate) mod ranges;
#[cfg(feature = "sampling")]
mod sampling;
#[cfg(feature = "cpu-agent")]
mod simulated;
mod slab;
mod topology;
mod transfer;

pub use arena::Arena;
pub use device::{Block, Device};
pub use events::{Event, MAX_LISTENERS};
pub use group::GroupId;
pub use info::{Access, AgentInfo, DeviceType, GpuInfo, Link, Name, PoolInfo, PoolKind};
pub use memory::{Allocation, FreeCallback, GRANULE};
pub use topology::{Agent, MAX_AGENTS, MAX_ISAS, MAX_POOLS, Pool, isa_runs_on};
pub use transfer::{Side, Transfer};

use crate::sys::memory::{Mapping, Plan};
use crate::{Config, Runtime};
use aqlite_core::sync::Mutex;
use aqlite_core::{Platform, Result};
use core::sync::atomic::{AtomicBool, AtomicU32};
use list::List;
use slab::Slab;

/// How a [`System`] is sized. Start from [`SystemConfig::new`] and change fields.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SystemConfig {
    /// The runtime's part.
    pub runtime: Config,
    /// Allocations, locked ranges and their watchers together. Default: 1 Mi.
    pub allocations: u32,
    /// Copies that wait or run on the host. Default: 64 Ki.
    pub copies: u32,
    /// Signal groups. Default: 64 Ki.
    pub signal_groups: u32,
}

impl SystemConfig {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            runtime: Config::new(),
            allocations: 1 << 20,
            copies: 1 << 16,
            signal_groups: 1 << 16,
        }
    }
}

impl Default for SystemConfig {
    fn default() -> Self {
        Self::new()
    }
}

/// A [`Runtime`] with the agents and memory around it. Dropping it stops the runtime, and then
/// frees every allocation.
pub struct System {
    runtime: Runtime,
    /// These point into `_mapping`. No thread of the runtime outlives it, and no `'static`
    /// reference to them leaves the crate.
    lists: &'static Lists,
    copier: &'static copy::Copier,
    allocations: Mutex<memory::Table>,
    groups: Slab<group::Group>,
    /// Calls of [`System::with_group`] under way.
    group_users: AtomicU32,
    discovering: Mutex<()>,
    is_discovered: AtomicBool,
    _mapping: Mapping,
}

/// Zeroed memory is a valid value.
struct Lists {
    agents: List<Agent, MAX_AGENTS>,
    isas: List<Name, MAX_ISAS>,
    events: events::Events,
    #[cfg(feature = "kfd")]
    gpus: List<gpu::GpuDevice, MAX_AGENTS>,
    #[cfg(feature = "cpu-agent")]
    executors: List<simulated::Executor, MAX_AGENTS>,
}

impl System {
    /// Starts a runtime. Agents are looked for when they are first asked for.
    pub fn new(config: &SystemConfig) -> Result<Self> {
        let runtime = Runtime::with_config(&config.runtime)?;
        let state = runtime.state.get();
        let mut plan = Plan::default();
        let (lists, copier) = (plan.array::<Lists>(1), plan.array::<copy::Copier>(1));
        let ranges = plan.array(config.allocations as usize);
        let groups = Slab::plan(&mut plan, config.signal_groups);
        let jobs = Slab::plan(&mut plan, config.copies);
        let mapping = plan.map(config.runtime.memory)?;
        // SAFETY: every plot is of this mapping. The copier is written before it is referred to,
        // and zero is valid for the others.
        unsafe {
            let copier = copier.pointer(&mapping).cast::<copy::Copier>();
            copier.write(copy::Copier::new(state, Slab::new(jobs, &mapping, state.platform)));
            Ok(Self {
                lists: &*lists.pointer(&mapping).cast(),
                copier: &*copier,
                allocations: Mutex::new(memory::Table::new(ranges.unique(&mapping))),
                groups: Slab::new(groups, &mapping, state.platform),
                group_users: AtomicU32::new(0),
                discovering: Mutex::new(()),
                is_discovered: AtomicBool::new(false),
                runtime,
                _mapping: mapping,
            })
        }
    }

    /// The runtime, for signals, handlers and native kernels.
    #[inline]
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Stops all queues and threads, as dropping it does, and leaves the memory allocated.
    pub fn stop(&self) {
        self.runtime.state.get().shut_down();
    }

    /// What its locks and waits sleep on.
    pub fn platform(&self) -> &dyn Platform {
        self.runtime.state.platform
    }
}

impl Drop for System {
    fn drop(&mut self) {
        self.stop();
        self.end_groups();
        self.release_all();
    }
}
