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
mod list;
mod memory;
mod queues;
#[cfg(feature = "sampling")]
mod sampling;
#[cfg(feature = "cpu-agent")]
mod simulated;
mod slab;
mod topology;
mod transfer;

pub use crate::runtime::memory::{AllocationFlags, Arena, FreeCallback, PoolKind};
pub use crate::transfer::{Pitched, Transfer};
pub use events::{Event, MAX_LISTENERS};
pub use group::GroupId;
pub use info::{Access, AgentInfo, DeviceType, GpuShape, Link, Name, PoolInfo};
pub use memory::{Allocation, Block, GRANULE};
pub use topology::{Agent, MAX_AGENTS, MAX_ISAS, MAX_POOLS, Pool, isa_runs_on};
#[cfg(feature = "cpu-agent")]
pub use {
    crate::runtime::cpu::Progress,
    simulated::{Simulator, Turn},
};

use crate::runtime::memory::Plan;
use crate::runtime::state::Kept;
use crate::runtime::{Config, Runtime};
use crate::sync::Mutex;
use crate::{Platform, Result};
use core::sync::atomic::AtomicBool;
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
    /// Signal groups. Default: 64 Ki.
    pub signal_groups: u32,
}

impl SystemConfig {
    /// The defaults.
    pub const fn new() -> Self {
        Self { runtime: Config::new(), allocations: 1 << 20, signal_groups: 1 << 16 }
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
    /// These point into a mapping that lasts as long as the runtime's state, and so outlasts its
    /// handlers and kernels. No `'static` reference to them leaves the crate.
    lists: Kept<Lists>,
    groups: Kept<Slab<group::Group>>,
    discovering: Mutex<()>,
    is_discovered: AtomicBool,
    /// Last, since it keeps the memory of the others.
    runtime: Runtime,
}

/// Zeroed memory is a valid value.
struct Lists {
    agents: List<Agent, MAX_AGENTS>,
    isas: List<Name, MAX_ISAS>,
    events: events::Events,
}

impl System {
    /// Starts a runtime. Agents are looked for when they are first asked for.
    pub fn new(config: &SystemConfig) -> Result<Self> {
        let runtime = Runtime::with_config(&config.runtime)?;
        let state = runtime.state.get();
        let mut plan = Plan::default();
        let lists = plan.array::<Lists>(1);
        let slab = plan.array::<Slab<group::Group>>(1);
        let groups = Slab::plan(&mut plan, config.signal_groups);
        let mapping = plan.map(config.runtime.memory)?;
        // SAFETY: every plot is of this mapping. The slab is written before it is
        // referred to, and zero is valid for the others.
        let system = unsafe {
            let slab = slab.pointer(&mapping).cast::<Slab<group::Group>>();
            slab.write(Slab::new(groups, &mapping, state.platform));
            Self {
                lists: Kept::new(&*lists.pointer(&mapping).cast()),
                groups: Kept::new(&*slab),
                discovering: Mutex::new(()),
                is_discovered: AtomicBool::new(false),
                runtime,
            }
        };
        state.allocations.set_program_limit(config.allocations);
        *state.annex.lock(state.platform) = Some(mapping);
        Ok(system)
    }

    /// The runtime, for signals, handlers and native kernels.
    #[inline]
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Stops all transfers, queues and threads, as dropping it does, and leaves the memory
    /// allocated.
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
        self.groups.remove_all();
        // SAFETY: the queues have stopped, and an allocation lasts no longer than its system.
        unsafe { self.allocations().free_all(|record| record.owner.is_some()) };
    }
}
