//! Code objects, executables and AMD's loader extension.

mod diagnosis;
mod executable;
mod instance;
mod launch;
mod legacy;
pub mod loader;
mod reader;
mod symbol;

use crate::prelude::*;
use aqlite_os_linux::executable::registry::{Key, Tables};
use instance::registry;
pub use instance::{shut_down, start};

/// The top byte of a handle. Below it come a [`Key`] and, in 24 bits, the number of a member.
#[derive(Clone, Copy)]
enum Kind {
    Reader = 0xC1,
    CodeObject,
    CodeSymbol,
    Executable,
    Symbol,
    LoadedCodeObject,
    Services,
}

const MEMBER_BITS: u32 = 24;

impl Kind {
    fn handle(self, key: Key, member: usize) -> u64 {
        let key = u64::from(key.generation) << 16 | u64::from(key.index);
        (self as u64) << 56 | key << MEMBER_BITS | member as u64
    }

    fn member(self, handle: u64) -> Result<(Key, usize), Failure> {
        require(handle >> 56 == self as u64, self.failure())?;
        let key = handle >> MEMBER_BITS;
        let key = Key { index: key as u16, generation: (key >> 16) as u16 };
        Ok((key, handle as usize % (1 << MEMBER_BITS)))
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
            Self::Services => HSA_STATUS_ERROR_INVALID_ARGUMENT,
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
        Self { handle: Kind::Executable.handle(key, 0) }
    }

    /// The key of an executable that exists now.
    fn key(self) -> Result<Key, Failure> {
        let mut tables = tables()?;
        let key = Kind::Executable.key(self.handle)?;
        tables.entry(key)?;
        Ok(key)
    }
}
