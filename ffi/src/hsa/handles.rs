//! The one format of handles, and the handles of agents, pools and instruction sets.
//!
//! A handle is a table's key, whose upper half is its generation, with a mask over that half. The
//! mask differs for each kind of handle and each start of the runtime. So a handle of another kind,
//! or from before a shut-down or a fork, decodes to a generation that its table does not hold.
//!
//! HSA fixes the handles of signals and queues: they are addresses.

use super::instance::generation;
use crate::prelude::*;
use aqlite_core::runtime::system::{Agent, Name, Pool};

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

    /// The handle of a thing that lasts until shut-down, and that two small numbers name.
    pub fn handle(self, first: u8, second: u8) -> u64 {
        self.encode(u16::from_le_bytes([first, second]).into())
    }

    /// The inverse of [`Kind::handle`].
    pub fn numbers(self, handle: u64) -> Option<[u8; 2]> {
        u16::try_from(self.decode(handle)).ok().map(u16::to_le_bytes)
    }
}

impl From<&Agent> for hsa_agent_t {
    fn from(agent: &Agent) -> Self {
        Self { handle: Kind::Agent.handle(agent.index(), 0) }
    }
}

impl hsa_agent_t {
    /// Fails too if the runtime is not running, as every `get` does.
    pub fn get(self) -> Result<&'static Agent, Failure> {
        let system = system()?;
        let numbers = Kind::Agent.numbers(self.handle).filter(|numbers| numbers[1] == 0);
        numbers.and_then(|[index, _]| system.agent(index)).ok_or(HSA_STATUS_ERROR_INVALID_AGENT)
    }
}

pub fn pool_handle(pool: Pool<'_>) -> u64 {
    Kind::Pool.handle(pool.owner.index(), pool.index)
}

fn pool(handle: u64, failure: Failure) -> Result<Pool<'static>, Failure> {
    let system = system()?;
    Kind::Pool
        .numbers(handle)
        .and_then(|[agent, pool]| system.agent(agent)?.pool(pool))
        .ok_or(failure)
}

impl hsa_region_t {
    pub fn get(self) -> Result<Pool<'static>, Failure> {
        pool(self.handle, HSA_STATUS_ERROR_INVALID_REGION)
    }
}

impl hsa_amd_memory_pool_t {
    pub fn get(self) -> Result<Pool<'static>, Failure> {
        pool(self.handle, HSA_STATUS_ERROR_INVALID_MEMORY_POOL)
    }
}

impl hsa_isa_t {
    pub fn named(name: &[u8]) -> Result<Self, Failure> {
        let position = match system()?.isa_named(name) {
            unknown @ Err(aqlite_core::Error::UnknownTarget) => {
                unknown.or_status(HSA_STATUS_ERROR_INVALID_ISA_NAME)?
            }
            named => named?,
        };
        Ok(Self { handle: Kind::Isa.handle(position as u8, 0) })
    }

    pub fn get(self) -> Result<&'static Name, Failure> {
        let isas = system()?.isas();
        let numbers = Kind::Isa.numbers(self.handle).filter(|numbers| numbers[1] == 0);
        numbers
            .and_then(|[position, _]| isas.get(usize::from(position)))
            .ok_or(HSA_STATUS_ERROR_INVALID_ISA)
    }
}
