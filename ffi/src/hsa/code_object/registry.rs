//! The handles of what the system's registry holds.

use crate::boundary::instance::registry;
use crate::hsa::handles::Kind;
use crate::prelude::*;
use aqlite_core::runtime::executable::registry::{Key, Tables};
use aqlite_core::sync::MutexGuard;

/// What a handle's key holds: a [`Key`], and below it the number of a member in this many bits.
pub const MEMBER_BITS: u32 = 24;

impl Kind {
    pub(super) fn of_member(self, key: Key, member: usize) -> u64 {
        self.encode(u64::from(key) << MEMBER_BITS | member as u64)
    }

    pub(super) fn member(self, handle: u64) -> Result<(Key, usize), Failure> {
        let decoded = self.decode(handle);
        let key = u32::try_from(decoded >> MEMBER_BITS).map_err(|_| self.failure())?;
        Ok((key, decoded as usize % (1 << MEMBER_BITS)))
    }

    pub(super) fn key(self, handle: u64) -> Result<Key, Failure> {
        let (key, member) = self.member(handle)?;
        require(member == 0, self.failure()).map(|()| key)
    }

    /// What a bad handle of this kind gives.
    pub(super) fn failure(self) -> Failure {
        match self {
            Self::Reader => HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER,
            Self::CodeObject | Self::LoadedCodeObject => HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
            Self::CodeSymbol => HSA_STATUS_ERROR_INVALID_CODE_SYMBOL,
            Self::Executable => HSA_STATUS_ERROR_INVALID_EXECUTABLE,
            Self::Symbol => HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL,
            _ => invalid(c"services: the handle is stale"),
        }
    }
}

/// Locks the tables. No callback runs, and nothing waits, until the guard is dropped.
#[inline(never)]
pub fn tables(system: &System) -> Result<MutexGuard<'_, Tables<'_>>, Failure> {
    Ok(registry(system)?.lock())
}

impl hsa_executable_t {
    pub(super) fn new(key: Key) -> Self {
        Self { handle: Kind::Executable.of_member(key, 0) }
    }

    /// The key of an executable that exists now.
    pub(super) fn key(self, system: &System) -> Result<Key, Failure> {
        let mut tables = tables(system)?;
        let key = Kind::Executable.key(self.handle)?;
        tables.entry(key)?;
        Ok(key)
    }
}
