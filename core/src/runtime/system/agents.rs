//! Finding a system's agents, and naming their instruction sets.

use super::{Agent, Name, Pool, PoolInfo, PoolKind, System};
use crate::abi::KernelObject;
use crate::runtime::topology::{Kind, dispatch, host};
use crate::{Error, Result};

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
        let own = self.agent(agent.index()).filter(|&own| core::ptr::eq(own, agent));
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
    pub(super) fn discovered(&self) -> &[Agent] {
        self.topology().discovered(|| self.discover())
    }

    /// Agents for which there is no room are left out.
    fn discover(&self) {
        let host = host::describe();
        let [fine, kernarg, coarse] = host::pools();
        let extended = PoolInfo { kind: PoolKind::ExtendedFine, ..fine };
        _ = self.topology().add(&host, &[fine, kernarg, extended, coarse], Kind::Host);
        #[cfg(feature = "cpu-agent")]
        self.add_cpu_agent(&host);
        #[cfg(feature = "kfd")]
        self.runtime
            .gpus()
            .for_each(|gpu| self.topology().add_gpu(&gpu, self.runtime.config().memory));
    }

    /// The GPU that provides the host's memory, and makes it reachable for all GPUs.
    #[cfg(feature = "kfd")]
    pub(super) fn first_gpu(&self) -> Option<&crate::runtime::kfd::Gpu> {
        self.agents().find_map(Agent::gpu)
    }

    /// The kernel object of one of `agent`'s own kernels, and the size of its arguments in bytes.
    /// Only links have such kernels.
    pub fn find_kernel(
        &self,
        agent: &Agent,
        name: impl AsRef<[u8]>,
    ) -> Option<(KernelObject, u32)> {
        self.check_agent(agent).ok()?;
        dispatch!(agent, find_kernel(name.as_ref()))
    }

    /// Every instruction set that has been named so far. A position in this list never changes.
    pub fn isas(&self) -> &[Name] {
        self.discovered();
        self.topology().isas()
    }

    /// The position in [`System::isas`] of an agent's instruction set, or of any AMDGPU target.
    ///
    /// # Errors
    /// [`Error::UnknownTarget`] for any other name; [`Error::TooManyAgents`] once four sets for each of
    /// [`Config::agents`](crate::runtime::Config::agents), or 256, have been named.
    pub fn isa_named(&self, name: &[u8]) -> Result<usize> {
        if let Some(position) = self.isas().iter().position(|isa| isa.as_bytes() == name) {
            return Ok(position);
        }
        #[cfg(feature = "code-object")]
        if name.starts_with(b"amdgcn") && crate::code_object::Target::parse(name).is_ok() {
            self.topology().remember_isa(Name::new(name)?)?;
            return self.isa_named(name);
        }
        Err(Error::UnknownTarget)
    }
}
