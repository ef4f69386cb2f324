//! The agents, their pools and their instruction sets. All stay until the system shuts down.

use super::list::List;
use super::{Access, AgentInfo, Link, Name, PoolInfo, PoolKind, System, host};
use crate::runtime::Config;
use crate::runtime::os::PLATFORM;
use crate::runtime::storage::{Size, Storage};
use crate::sync::Mutex;
use crate::{Error, Result};
use core::sync::atomic::{AtomicBool, Ordering};

/// The most that [`Config::agents`] may be. A set of agents is a `u128`.
pub const MAX_AGENTS: u32 = 120;
/// The host and the CPU agent, for which a machine that has the most GPUs still has room.
const BUILT_IN_AGENTS: usize = 2;
/// The most pools of one agent.
pub const MAX_POOLS: usize = 4;

/// The agents and the instruction sets that have been named.
pub(super) struct Topology {
    agents: List<Agent>,
    isas: List<Name>,
    discovering: Mutex<()>,
    is_discovered: AtomicBool,
}

impl Topology {
    /// A C handle has a byte for an instruction set.
    fn capacities(config: &Config) -> (usize, usize) {
        let agents = config.agents.min(MAX_AGENTS) as usize;
        (agents + if cfg!(feature = "kfd") { BUILT_IN_AGENTS } else { 0 }, (4 * agents).min(256))
    }

    pub fn size(config: &Config) -> Size {
        let (agents, isas) = Self::capacities(config);
        List::<Agent>::size(agents) + List::<Name>::size(isas)
    }

    pub fn new(storage: &mut Storage, config: &Config) -> Result<Self> {
        if config.agents > MAX_AGENTS {
            return Err(Error::InvalidArgument);
        }
        let (agents, isas) = Self::capacities(config);
        Ok(Self {
            agents: List::new(storage, agents)?,
            isas: List::new(storage, isas)?,
            discovering: Mutex::new(()),
            is_discovered: AtomicBool::new(false),
        })
    }

    /// The agents that have been found or added so far.
    pub fn agents(&self) -> &[Agent] {
        self.agents.as_slice()
    }
}

/// What runs an agent's queues.
pub(super) enum Backend {
    Host,
    #[cfg(feature = "cpu-agent")]
    Cpu,
    #[cfg(feature = "cpu-agent")]
    Simulated(crate::abi::KernelObject),
    #[cfg(feature = "kfd")]
    Gpu(core::mem::ManuallyDrop<crate::runtime::kfd::Gpu>),
}

/// Something that owns memory or runs packets.
pub struct Agent {
    index: u8,
    info: AgentInfo,
    pools: [Option<PoolInfo>; MAX_POOLS],
    coherent: AtomicBool,
    pub(super) backend: Backend,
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
    /// Its number for [`System::agent`]. The host's is 0.
    pub fn index(&self) -> u8 {
        self.index
    }

    /// What it is.
    pub fn info(&self) -> &AgentInfo {
        &self.info
    }

    /// Whether it is hardware with memory of its own, rather than something on the host's cores.
    pub fn is_device(&self) -> bool {
        #[cfg(feature = "kfd")]
        return self.gpu().is_some();
        #[cfg(not(feature = "kfd"))]
        false
    }

    /// How many bytes of its own memory can still be allocated. For the host, that is all of it.
    pub fn available_memory(&self) -> Result<u64> {
        #[cfg(feature = "kfd")]
        if let Some(gpu) = self.gpu() {
            return gpu.available_vram();
        }
        Ok(self
            .pools()
            .find(|pool| pool.info.kind != PoolKind::Group)
            .map_or(0, |pool| pool.info.size as u64))
    }

    /// Whether this is the agent that runs native kernels.
    pub fn is_cpu_agent(&self) -> bool {
        #[cfg(feature = "cpu-agent")]
        return matches!(self.backend, Backend::Cpu);
        #[cfg(not(feature = "cpu-agent"))]
        false
    }

    /// Whether the program's own code runs its dispatches.
    pub fn is_simulated(&self) -> bool {
        #[cfg(feature = "cpu-agent")]
        return matches!(self.backend, Backend::Simulated(_));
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
            (true, false) => on_request(!pool.info.is_simulators),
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
            (true, true) => super::gpu::link(self.gpu()?, other.gpu()?),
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
        #[cfg(feature = "kfd")]
        if let Some(gpu) = self.gpu() {
            return gpu.host_time(ticks..ticks).map_or(0, |time| time.end);
        }
        ticks
    }
}

impl System {
    /// Every agent: the host, then devices and simulated agents, and last the CPU agent, so that
    /// a program that takes the first agent with queues finds an accelerator if there is one.
    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        let agents = self.discovered();
        let (others, cpu) = (agents.iter(), agents.iter());
        others.filter(|agent| !agent.is_cpu_agent()).chain(cpu.filter(|agent| agent.is_cpu_agent()))
    }

    /// The agent with this [`Agent::index`].
    pub fn agent(&self, index: u8) -> Option<&Agent> {
        self.discovered().get(usize::from(index))
    }

    /// Refuses an agent of another system.
    pub(super) fn check_agent(&self, agent: &Agent) -> Result<()> {
        let own = self.agent(agent.index).filter(|&own| core::ptr::eq(own, agent));
        own.map(drop).ok_or(Error::InvalidArgument)
    }

    /// `pool` as this system knows it, whatever has been done to its fields.
    pub(super) fn own_pool<'a>(&self, pool: Pool<'a>) -> Result<Pool<'a>> {
        self.check_agent(pool.owner)?;
        pool.owner.pool(pool.index).ok_or(Error::InvalidArgument)
    }

    /// The agent that runs native kernels, if this build has it.
    pub fn cpu_agent(&self) -> Option<&Agent> {
        self.discovered().iter().find(|agent| agent.is_cpu_agent())
    }

    /// The host's pool of a kind.
    pub fn host_pool(&self, kind: PoolKind) -> Option<Pool<'_>> {
        self.agent(0)?.pools().find(|pool| pool.info.kind == kind)
    }

    /// Looks for agents on the first call, so that a program that asks for none does not wait.
    fn discovered(&self) -> &[Agent] {
        let topology = &self.tables().topology;
        // Acquire: pairs with the store below.
        if !topology.is_discovered.load(Ordering::Acquire) {
            let _discovering = topology.discovering.lock(PLATFORM);
            if !topology.is_discovered.load(Ordering::Relaxed) {
                self.discover();
                topology.is_discovered.store(true, Ordering::Release);
            }
        }
        topology.agents()
    }

    /// Agents for which there is no room are left out.
    fn discover(&self) {
        let host = host::describe();
        let [fine, kernarg, coarse] = host::pools();
        let extended = PoolInfo { kind: PoolKind::ExtendedFine, ..fine };
        _ = self.add_agent(&host, &[fine, kernarg, extended, coarse], Backend::Host);
        #[cfg(feature = "cpu-agent")]
        self.add_cpu_agent(&host);
        #[cfg(feature = "kfd")]
        self.add_gpus();
    }

    pub(super) fn add_agent(
        &self,
        info: &AgentInfo,
        pools: &[PoolInfo],
        backend: Backend,
    ) -> Result<&Agent> {
        if pools.len() > MAX_POOLS {
            return Err(Error::InvalidArgument);
        }
        if info.isa != Name::default() {
            self.remember_isa(info.isa)?;
        }
        let limit = match backend {
            #[cfg(feature = "cpu-agent")]
            Backend::Simulated(_) => self.runtime.config().agents as usize,
            _ => usize::MAX,
        };
        let make = |index: usize| Agent {
            index: index as u8,
            info: *info,
            pools: core::array::from_fn(|index| pools.get(index).copied()),
            coherent: AtomicBool::new(true),
            backend,
        };
        let agents = &self.tables().topology.agents;
        agents.push(|index| (index < limit).then(|| make(index))).ok_or(Error::TooManyAgents)
    }

    /// Every instruction set that has been named so far. A position in this list never changes.
    pub fn isas(&self) -> &[Name] {
        self.discovered();
        self.tables().topology.isas.as_slice()
    }

    /// The position in [`System::isas`] of an agent's instruction set, or of any AMDGPU target.
    pub fn isa_named(&self, name: &[u8]) -> Result<usize> {
        if let Some(position) = self.isas().iter().position(|isa| isa.as_bytes() == name) {
            return Ok(position);
        }
        #[cfg(feature = "code-object")]
        if name.starts_with(b"amdgcn") && crate::code_object::Target::parse(name).is_ok() {
            self.remember_isa(Name::new(name)?)?;
            return self.isa_named(name);
        }
        Err(Error::UnknownTarget)
    }

    fn remember_isa(&self, name: Name) -> Result<&Name> {
        let isas = &self.tables().topology.isas;
        isas.find_or_push(|isa| *isa == name, |_| Some(name)).ok_or(Error::TooManyAgents)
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
