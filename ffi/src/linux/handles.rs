//! The handles of things that last until shut-down: agents, pools, caches and instruction sets.
//!
//! Each holds its kind, which start of the runtime made it, and two small numbers. So a handle of
//! another kind, or from before a shut-down or a fork, is refused.

use super::instance::generation;
use crate::prelude::*;
use aqlite_os_linux::system::{Agent, Name, Pool};

#[derive(Clone, Copy)]
pub enum Kind {
    Agent = 0xA1,
    /// Regions and memory pools are the same things.
    Pool,
    Cache,
    Isa,
    Wavefront,
}

impl Kind {
    pub fn handle(self, first: u8, second: u8) -> u64 {
        (self as u64) << 48
            | u64::from(generation()) << 16
            | u64::from(u16::from_le_bytes([first, second]))
    }

    pub fn numbers(self, handle: u64) -> Option<[u8; 2]> {
        let [first, second, ..] = handle.to_le_bytes();
        (handle == self.handle(first, second)).then_some([first, second])
    }
}

/// Turns a table's key into a handle and back. Every start's tables count from the same key, and
/// this keeps their handles apart.
pub fn salted(key: u64) -> u64 {
    key ^ u64::from(generation() as u16) << 46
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
        match system()?.isa_named(name) {
            Ok(position) => Ok(Self { handle: Kind::Isa.handle(position as u8, 0) }),
            Err(aqlite_core::Error::UnknownTarget) => Err(HSA_STATUS_ERROR_INVALID_ISA_NAME),
            Err(error) => Err(error.into()),
        }
    }

    pub fn get(self) -> Result<&'static Name, Failure> {
        let isas = system()?.isas();
        let numbers = Kind::Isa.numbers(self.handle).filter(|numbers| numbers[1] == 0);
        numbers
            .and_then(|[position, _]| isas.get(usize::from(position)))
            .ok_or(HSA_STATUS_ERROR_INVALID_ISA)
    }
}
