//! An aligned allocation from an agent's pool.

use crate::runtime::system::{Agent, Pool, PoolKind, System};
use crate::{Error, Result};

/// Freed on drop.
pub(super) struct Region<'s> {
    pub system: &'s System,
    /// Where the allocation starts: at or before `address`.
    start: usize,
    pub address: usize,
    pub size: usize,
}

impl<'s> Region<'s> {
    /// `align` is a power of two.
    pub fn new(
        system: &'s System,
        pool: Pool<'_>,
        size: usize,
        align: usize,
        executable: bool,
    ) -> Result<Self> {
        let allocate = |slack: usize| -> Result<Self> {
            let padded = size.checked_add(slack).filter(|&padded| padded <= pool.info.size);
            let start = system.allocate(pool, padded.ok_or(Error::OutOfMemory)?, executable)?;
            Ok(Self { system, start, address: start.next_multiple_of(align), size })
        };
        let exact = allocate(0)?;
        if exact.address == exact.start {
            return Ok(exact);
        }
        drop(exact);
        allocate(align)
    }

    /// Memory in which the host and every device see each other's writes at once.
    pub fn coherent(system: &'s System, size: usize) -> Result<Self> {
        let pool = system.host_pool(PoolKind::Fine);
        Self::new(system, pool.ok_or(Error::Unsupported)?, size, 8, false)
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        // SAFETY: the region's owner has ended the host's uses, and whoever gave its address to a
        // device promised to keep it until the device was done.
        _ = unsafe { self.system.free(self.start) };
    }
}

/// The pool for an agent's data: its own memory, or the host's if it has none.
pub(super) fn local_pool<'s>(system: &'s System, agent: &'s Agent) -> Result<Pool<'s>> {
    let own = agent.pools().find(|pool| pool.info.kind == PoolKind::Coarse);
    own.or_else(|| system.host_pool(PoolKind::Coarse)).ok_or(Error::Unsupported)
}
