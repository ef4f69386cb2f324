//! The agents, their pools and their instruction sets. All stay until the system shuts down.

mod events;
#[cfg(feature = "kfd")]
mod gpu;
pub mod host;
mod info;
mod list;

pub use super::agent::MAX_AGENTS;
pub use events::{Event, MAX_LISTENERS};
pub use info::{Access, AgentInfo, DeviceType, GpuShape, Link, Name, PoolInfo};

use crate::runtime::Config;
use crate::runtime::memory::PoolKind;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Part;
use crate::runtime::storage::{Size, Storage};
use crate::sync::Mutex;
use crate::{Error, Result};
use core::sync::atomic::{AtomicBool, Ordering};
use events::Listener;
use list::List;

/// The host and the CPU agent, for which a machine that has the most GPUs still has room.
const BUILT_IN_AGENTS: usize = 2;
/// The most pools of one agent.
pub const MAX_POOLS: usize = 4;

/// The agents and the instruction sets that have been named, and those who listen to them.
pub(crate) struct Topology {
    agents: List<Agent>,
    /// The most agents among which the program can add one.
    limit: usize,
    listeners: List<Listener>,
    /// How many of the agents have their faults passed to the listeners.
    #[cfg(feature = "kfd")]
    watched_agents: Mutex<usize>,
    isas: List<Name>,
    discovering: Mutex<()>,
    is_discovered: AtomicBool,
}

impl Topology {
    /// The most agents, listeners and instruction sets. A C handle has a byte for the last.
    fn capacities(config: &Config) -> [usize; 3] {
        let agents = config.agents.min(MAX_AGENTS) as usize;
        let built_in = if cfg!(feature = "kfd") { BUILT_IN_AGENTS } else { 0 };
        [agents + built_in, MAX_LISTENERS.min(config.handlers as usize), (4 * agents).min(256)]
    }

    pub fn size(config: &Config) -> Size {
        let [agents, listeners, isas] = Self::capacities(config);
        Part::<Self>::SIZE
            + List::<Agent>::size(agents)
            + List::<Name>::size(isas)
            + List::<Listener>::size(listeners)
    }

    pub fn new(storage: &mut Storage, config: &Config) -> Result<Self> {
        if config.agents > MAX_AGENTS {
            return Err(Error::InvalidArgument);
        }
        let [agents, listeners, isas] = Self::capacities(config);
        Ok(Self {
            agents: List::new(storage, agents)?,
            limit: config.agents as usize,
            listeners: List::new(storage, listeners)?,
            #[cfg(feature = "kfd")]
            watched_agents: Mutex::new(0),
            isas: List::new(storage, isas)?,
            discovering: Mutex::new(()),
            is_discovered: AtomicBool::new(false),
        })
    }

    /// The agents that have been found or added so far.
    pub fn agents(&self) -> &[Agent] {
        self.agents.as_slice()
    }

    /// The agents, after the first caller's `discover` has added those that the machine has.
    #[inline]
    pub fn discovered(&self, discover: impl FnOnce()) -> &[Agent] {
        // Acquire: pairs with the store below.
        if !self.is_discovered.load(Ordering::Acquire) {
            let _discovering = self.discovering.lock(PLATFORM);
            if !self.is_discovered.load(Ordering::Relaxed) {
                discover();
                self.is_discovered.store(true, Ordering::Release);
            }
        }
        self.agents()
    }

    pub fn add(&self, info: &AgentInfo, pools: &[PoolInfo], kind: Kind) -> Result<&Agent> {
        if pools.len() > MAX_POOLS {
            return Err(Error::InvalidArgument);
        }
        if info.isa != Name::default() {
            self.remember_isa(info.isa)?;
        }
        let limit =
            if self.is_discovered.load(Ordering::Relaxed) { self.limit } else { usize::MAX };
        let make = |index: usize| Agent {
            index: index as u8,
            info: *info,
            pools: core::array::from_fn(|index| pools.get(index).copied()),
            coherent: AtomicBool::new(true),
            kind,
        };
        self.agents.push(|index| (index < limit).then(|| make(index))).ok_or(Error::TooManyAgents)
    }

    pub fn isas(&self) -> &[Name] {
        self.isas.as_slice()
    }

    pub fn remember_isa(&self, name: Name) -> Result<&Name> {
        self.isas.find_or_push(|isa| *isa == name, |_| Some(name)).ok_or(Error::TooManyAgents)
    }
}

/// Keeps an agent's [`AgentOps`](super::agent::AgentOps).
pub(crate) enum Kind {
    Host,
    #[cfg(feature = "cpu-agent")]
    Cpu(super::part::Link<super::cpu::Cpu>),
    /// With the kernel that the CPU agent calls for its dispatches.
    #[cfg(feature = "cpu-agent")]
    Simulated(crate::abi::KernelObject, super::part::SharedAs<dyn super::agent::AgentOps>),
    #[cfg(all(feature = "link", feature = "cpu-agent"))]
    Link(super::link::LinkAgent),
    /// It is not counted, since the runtime would then keep itself.
    #[cfg(feature = "kfd")]
    Gpu(core::mem::ManuallyDrop<super::kfd::Gpu>),
}

/// Calls a method of `AgentOps` on an [`Agent`]. The call is direct, because a vtable would put
/// every method of every agent into each static program.
macro_rules! dispatch {
    ($agent:expr, $method:ident($($argument:expr),*)) => {{
        use $crate::runtime::agent::{AgentOps, Host};
        use $crate::runtime::topology::Kind;
        match &$agent.kind {
            Kind::Host => AgentOps::$method(&Host, $($argument),*),
            #[cfg(feature = "cpu-agent")]
            Kind::Cpu(cpu) => AgentOps::$method(&**cpu, $($argument),*),
            #[cfg(feature = "cpu-agent")]
            Kind::Simulated(_, simulator) => AgentOps::$method(&**simulator, $($argument),*),
            #[cfg(all(feature = "link", feature = "cpu-agent"))]
            Kind::Link(link) => AgentOps::$method(link, $($argument),*),
            #[cfg(feature = "kfd")]
            Kind::Gpu(gpu) => AgentOps::$method(&**gpu, $($argument),*),
        }
    }};
}
pub(crate) use dispatch;

/// Something that owns memory or runs packets.
pub struct Agent {
    index: u8,
    info: AgentInfo,
    pools: [Option<PoolInfo>; MAX_POOLS],
    coherent: AtomicBool,
    pub(crate) kind: Kind,
}

/// One of an agent's kinds of memory.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Pool<'a> {
    /// Whose it is.
    pub owner: &'a Agent,
    /// Its position among its owner's pools.
    pub index: u8,
    /// What it is.
    pub info: &'a PoolInfo,
}

impl Agent {
    /// Its number for [`System::agent`](crate::runtime::system::System::agent). The host's is 0.
    pub fn index(&self) -> u8 {
        self.index
    }

    /// What it is.
    pub fn info(&self) -> &AgentInfo {
        &self.info
    }

    /// Whether it is hardware with memory of its own, rather than something on the host's cores.
    pub fn is_device(&self) -> bool {
        core::cfg_select! { feature = "kfd" => { self.gpu().is_some() } _ => { false } }
    }

    /// How many bytes of its own memory can still be allocated. For the host, that is all of it.
    ///
    /// # Errors
    /// [`Error::Driver`] if a GPU's driver does not answer.
    pub fn available_memory(&self) -> Result<u64> {
        dispatch!(self, available_memory()).unwrap_or_else(|| {
            let pool = self.pools().find(|pool| pool.info.kind != PoolKind::Group);
            Ok(pool.map_or(0, |pool| pool.info.size as u64))
        })
    }

    /// Whether this is the agent that runs native kernels.
    pub fn is_cpu_agent(&self) -> bool {
        #[cfg(feature = "cpu-agent")]
        return matches!(self.kind, Kind::Cpu(_));
        #[cfg(not(feature = "cpu-agent"))]
        false
    }

    /// Whether the program's own code runs its dispatches.
    pub fn is_simulated(&self) -> bool {
        #[cfg(feature = "cpu-agent")]
        return matches!(self.kind, Kind::Simulated(..));
        #[cfg(not(feature = "cpu-agent"))]
        false
    }

    /// One of its pools.
    pub fn pool(&self, index: u8) -> Option<Pool<'_>> {
        let info = self.pools.get(usize::from(index))?.as_ref()?;
        Some(Pool { owner: self, index, info })
    }

    /// Its pools.
    pub fn pools(&self) -> impl Iterator<Item = Pool<'_>> {
        (0..).map_while(|index| self.pool(index))
    }

    /// Whether it can use `pool`.
    pub fn access(&self, pool: Pool<'_>) -> Access {
        let on_request = |possible: bool| {
            if possible { Access::OnRequest } else { Access::Never }
        };
        match (self.is_device(), pool.owner.is_device()) {
            _ if self.index == pool.owner.index => Access::ByDefault,
            _ if pool.info.kind == PoolKind::Group => Access::Never,
            (false, false) => Access::ByDefault,
            (false, true) => on_request(pool.info.host_accessible),
            (true, false) => on_request(!pool.info.is_owners),
            (true, true) => on_request(
                self.link(pool.owner).is_some()
                    && (pool.info.kind == PoolKind::Coarse
                        || self.info.gpu.hive == pool.owner.info.gpu.hive),
            ),
        }
    }

    /// The connection to another agent's memory. There is none between parts of the host.
    pub fn link(&self, other: &Agent) -> Option<Link> {
        let is_apart = |agent: &Agent| agent.index != 0 && !agent.is_cpu_agent();
        match (self.is_device(), other.is_device()) {
            _ if self.index == other.index => None,
            #[cfg(feature = "kfd")]
            (true, true) => gpu::link(self.gpu()?, other.gpu()?),
            // Over PCIe a device snoops the host's caches, but not the other way round.
            (false, true) => {
                let link = other.info.host_link;
                Some(Link { coherent: link.coherent && link.xgmi, ..link })
            }
            _ => [self, other]
                .into_iter()
                .find(|agent| is_apart(agent))
                .map(|agent| agent.info.host_link),
        }
    }

    /// Whether fine-grained memory is to be coherent for it. Queries report what
    /// [`Agent::set_coherent`] was last given; the memory is coherent either way.
    pub fn is_coherent(&self) -> bool {
        self.coherent.load(Ordering::Relaxed)
    }

    /// See [`Agent::is_coherent`].
    pub fn set_coherent(&self, coherent: bool) {
        self.coherent.store(coherent, Ordering::Relaxed);
    }

    /// Turns one of its timestamps into nanoseconds of the runtime's clock.
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        dispatch!(self, host_time(ticks))
    }
}

/// Whether code built for the instruction set `code` runs on an agent with the set `agent`.
pub fn isa_runs_on(code: &Name, agent: &Name) -> bool {
    #[cfg(feature = "code-object")]
    if let [Ok(code), Ok(agent)] =
        [code, agent].map(|isa| crate::code_object::Target::parse(isa.as_bytes()))
    {
        return code.runs_on(agent).is_ok();
    }
    code == agent
}
