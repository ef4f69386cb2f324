//! Sharing VRAM with other processes, and mapping theirs.

use super::{Access, Agent, MemoryHandle, System};
use crate::runtime::ipc::fresh_name;
use crate::runtime::kfd::{File, Permission};
use crate::runtime::memory::{Record, Sharing};
use crate::runtime::os::{self, IpcHandle};
use crate::runtime::services::ServiceKind;
use crate::{Error, Result};
use core::cell::Cell;
use zerocopy::IntoBytes;

impl System {
    /// Shares the VRAM allocation of `size` bytes that starts at `address`.
    pub(super) fn share_vram(&self, address: usize, size: usize) -> Result<IpcHandle> {
        if !self.has_virtual_memory() {
            return Err(Error::Unsupported);
        }
        let parts = &self.runtime.parts;
        let place = parts.memory_server.listen()?;
        parts.services.start_threads(ServiceKind::Ipc, &parts.memory_server, 1)?;
        let secret = Cell::new(fresh_name()?);
        self.allocations().amend(address, &|record| match record.sharing {
            Sharing::SharedVram { secret: earlier } => secret.set(earlier),
            _ => record.sharing = Sharing::SharedVram { secret: secret.get() },
        })?;
        Ok(IpcHandle { place, secret: secret.get(), address: address as u64, size: size as u64 })
    }

    pub(super) fn attach_vram(
        &self,
        handle: &IpcHandle,
        is_wanted: &dyn Fn(&Agent, Access) -> bool,
    ) -> Result<usize> {
        if self.runtime.parts.memory_server.name() == Some(handle.place) {
            return Err(Error::InvalidArgument);
        }
        let (file, offset) = os::gpu_driver().ask(handle.place, handle.as_bytes())?;
        // SAFETY: the descriptor has just arrived.
        let memory = self.import_memory(unsafe { File::adopt(file) }.number())?;
        let attached = self.map_attached(memory, offset as usize, handle.size(), is_wanted);
        self.release_memory(memory).and(attached)
    }

    fn map_attached(
        &self,
        memory: MemoryHandle,
        offset: usize,
        size: usize,
        is_wanted: &dyn Fn(&Agent, Access) -> bool,
    ) -> Result<usize> {
        const LARGE_PAGE_BYTES: usize = 2 << 20;
        let (pool, _) = self.memory_properties(memory)?;
        let address = self.reserve(size, size.min(LARGE_PAGE_BYTES).next_power_of_two(), 0)?;
        // SAFETY: this takes no access away.
        let allow = |agent| unsafe { self.set_access(address, size, agent, Permission::ReadWrite) };
        let others = self.agents().filter(|agent| is_wanted(agent, agent.access(pool)));
        let attach = |record: &mut Record| record.sharing = Sharing::AttachedVram;
        let mapped = self
            .map(address, size, memory, offset)
            .and_then(|()| self.allocations().amend(address, &attach))
            .and_then(|()| [pool.owner].into_iter().chain(others).try_for_each(allow));
        if mapped.is_err() {
            // SAFETY: nobody has been told of the addresses.
            _ = unsafe { (self.unmap(address, size), self.unreserve(address, size)) };
        }
        mapped.map(|()| address)
    }
}
