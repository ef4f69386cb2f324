//! The one format of handles, and the handles of agents, pools and instruction sets.
//!
//! A handle is a table's key, whose upper half is its generation, with a mask over that half. The
//! mask differs for each kind of handle and each start of the runtime. So a handle of another kind,
//! or from before a shut-down or a fork, decodes to a generation that its table does not hold.
//!
//! HSA fixes the handles of signals and queues: they are addresses.

use crate::boundary::instance::generation;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::system::{Agent, Name, Pool};

pub const NOT_A_GPU: Failure = HSA_STATUS_ERROR_INVALID_AGENT.because(c"agent: not a GPU");

#[derive(Clone, Copy)]
#[allow(dead_code, reason = "which kinds exist depends on the features")]
pub enum Kind {
    Agent = 1,
    /// Regions and memory pools are the same things.
    Pool,
    Cache,
    Isa,
    Wavefront,
    SignalGroup,
    Handler,
    Interceptor,
    Sampler,
    Stream,
    Event,
    Recording,
    Reader,
    CodeObject,
    CodeSymbol,
    Executable,
    Symbol,
    LoadedCodeObject,
    Services,
    VirtualMemory,
}

impl Kind {
    /// Covers the 30 bits of a generation. The top bit keeps a handle from being 0.
    #[inline]
    fn mask(self) -> u64 {
        // An odd factor keeps distinct numbers distinct, and spreads them over all the bits.
        let mixed = (generation() << 5 | self as u32).wrapping_mul(0x9E37_79B9);
        u64::from(mixed & 0x3FFF_FFFF | 1 << 31) << 32
    }

    /// The handle of a table's key.
    #[inline]
    pub fn encode(self, key: u64) -> u64 {
        key ^ self.mask()
    }

    /// The key that a handle stands for, which its table must still check.
    #[inline]
    pub fn decode(self, handle: u64) -> u64 {
        handle ^ self.mask()
    }

    /// The key of a thing that lasts until shut-down, and that a small number names.
    pub fn number<T: TryFrom<u64>>(self, handle: u64) -> Option<T> {
        self.decode(handle).try_into().ok()
    }

    /// The handle of one of an agent's pools or caches.
    pub fn of_part(self, agent: &Agent, part: u8) -> u64 {
        self.encode(u16::from_le_bytes([agent.index(), part]).into())
    }

    /// The inverse of [`Kind::of_part`].
    pub fn part(self, system: &System, handle: u64) -> Option<(&Agent, u8)> {
        let [agent, part] = self.number::<u16>(handle)?.to_le_bytes();
        Some((system.agent(agent)?, part))
    }
}

impl From<&Agent> for hsa_agent_t {
    fn from(agent: &Agent) -> Self {
        Self { handle: Kind::Agent.encode(agent.index().into()) }
    }
}

/// It returns in a register, and each caller's failure is then a constant.
#[inline(never)]
fn agent(system: &System, handle: u64) -> Option<&Agent> {
    system.agent(Kind::Agent.number(handle)?)
}

impl hsa_agent_t {
    #[inline(always)]
    pub fn get(self, system: &System) -> Result<&Agent, Failure> {
        agent(system, self.handle).ok_or(HSA_STATUS_ERROR_INVALID_AGENT)
    }
}

/// Refuses a list in which some handle is not an agent's.
pub fn check_agents(system: &System, agents: &[hsa_agent_t]) -> hsa_status_t {
    agents.iter().try_for_each(|agent| agent.get(system).map(drop))
}

pub fn pool_handle(pool: Pool<'_>) -> u64 {
    Kind::Pool.of_part(pool.owner, pool.index)
}

fn pool(system: &System, handle: u64) -> Option<Pool<'_>> {
    Kind::Pool.part(system, handle).and_then(|(agent, index)| agent.pool(index))
}

impl hsa_region_t {
    pub fn get(self, system: &System) -> Result<Pool<'_>, Failure> {
        pool(system, self.handle).ok_or(HSA_STATUS_ERROR_INVALID_REGION)
    }
}

impl hsa_amd_memory_pool_t {
    pub fn get(self, system: &System) -> Result<Pool<'_>, Failure> {
        pool(system, self.handle).ok_or(HSA_STATUS_ERROR_INVALID_MEMORY_POOL)
    }
}

impl hsa_isa_t {
    pub fn named(system: &System, name: &[u8]) -> Result<Self, Failure> {
        let position = system.isa_named(name).map(|position| Kind::Isa.encode(position as u64));
        let unknown = HSA_STATUS_ERROR_INVALID_ISA_NAME.caused_by(Error::UnknownTarget);
        Ok(Self { handle: position.explain(Error::UnknownTarget, unknown)? })
    }

    #[cfg(feature = "code-object")]
    pub fn of_target(system: &System, target: &dyn core::fmt::Display) -> Result<Self, Failure> {
        let name = crate::text::c_string::<256>(format_args!("{target}"));
        Self::named(system, name.strip_suffix(&[0]).unwrap_or_default())
    }

    pub fn get(self, system: &System) -> Result<&Name, Failure> {
        let position: Option<usize> = Kind::Isa.number(self.handle);
        position.and_then(|at| system.isas().get(at)).ok_or(HSA_STATUS_ERROR_INVALID_ISA)
    }
}
