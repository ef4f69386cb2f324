//! Code objects, executables and AMD's loader extension.

mod diagnosis;
mod executable;
mod instance;
mod launch;
mod legacy;
pub mod loader;
mod reader;
mod symbol;

use super::handles::Kind;
use crate::prelude::*;
use aqlite_core::runtime::executable::registry::{Key, Tables};
pub use diagnosis::Text;
use instance::registry;
pub use instance::{shut_down, start};

/// What a handle's key holds: a [`Key`], and below it the number of a member in this many bits.
const MEMBER_BITS: u32 = 24;

impl Kind {
    fn of_member(self, key: Key, member: usize) -> u64 {
        self.encode(u64::from(key) << MEMBER_BITS | member as u64)
    }

    fn member(self, handle: u64) -> Result<(Key, usize), Failure> {
        let decoded = self.decode(handle);
        let key = u32::try_from(decoded >> MEMBER_BITS).map_err(|_| self.failure())?;
        Ok((key, decoded as usize % (1 << MEMBER_BITS)))
    }

    fn key(self, handle: u64) -> Result<Key, Failure> {
        let (key, member) = self.member(handle)?;
        require(member == 0, self.failure()).map(|()| key)
    }

    /// What a bad handle of this kind gives.
    fn failure(self) -> Failure {
        match self {
            Self::Reader => HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER,
            Self::CodeObject | Self::LoadedCodeObject => HSA_STATUS_ERROR_INVALID_CODE_OBJECT,
            Self::CodeSymbol => HSA_STATUS_ERROR_INVALID_CODE_SYMBOL,
            Self::Executable => HSA_STATUS_ERROR_INVALID_EXECUTABLE,
            Self::Symbol => HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL,
            _ => HSA_STATUS_ERROR_INVALID_ARGUMENT.because(c"services: the handle is stale"),
        }
    }
}

type Guard = aqlite_core::sync::MutexGuard<'static, Tables<'static>>;

/// Locks the tables. No callback runs, and nothing waits, until the guard is dropped.
#[inline(never)]
fn tables() -> Result<Guard, Failure> {
    Ok(registry()?.lock())
}

impl hsa_executable_t {
    fn new(key: Key) -> Self {
        Self { handle: Kind::Executable.of_member(key, 0) }
    }

    /// The key of an executable that exists now.
    fn key(self) -> Result<Key, Failure> {
        let mut tables = tables()?;
        let key = Kind::Executable.key(self.handle)?;
        tables.entry(key)?;
        Ok(key)
    }
}
