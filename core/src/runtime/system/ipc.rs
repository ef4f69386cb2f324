//! VRAM that other processes map.
//!
//! A dma-buf passes between unrelated processes only over a socket. So the first allocation that is
//! shared starts a service, which gives an allocation's dma-buf to whoever knows its secret.

use super::{Access, Agent, GRANULE, MemoryHandle, System, SystemTables};
use crate::runtime::kfd::{self, File, Permission};
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::Part;
use crate::runtime::services::{Run, Service, ServiceKind};
use crate::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Lets another process on the machine map an allocation, for as long as it lives. Whoever has the
/// handle can read and write the allocation, and others that share a block with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IpcHandle {
    socket: u64,
    secret: u64,
    address: u64,
    size: u64,
}

impl IpcHandle {
    /// The handle as plain data, for the other process.
    pub fn to_words(self) -> [u32; 8] {
        zerocopy::transmute!(self)
    }

    /// The inverse of [`IpcHandle::to_words`].
    pub fn from_words(words: [u32; 8]) -> Self {
        zerocopy::transmute!(words)
    }

    /// The bytes that [`System::attach`] maps, which are whole pages.
    pub fn size(&self) -> usize {
        usize::try_from(self.size)
            .ok()
            .and_then(|size| size.checked_next_multiple_of(GRANULE))
            .unwrap_or(0)
    }
}

/// The socket on which a runtime answers, and its name.
pub(super) struct Server {
    socket: File,
    name: u64,
}

impl Part<SystemTables> {
    /// Answers one request, if there is one. It is a handle, and the answer is an offset.
    fn serve(&self, may_wait: bool) -> bool {
        let answer = |request: &[u8]| {
            let handle =
                IpcHandle::read_from_bytes(request).ok().filter(|handle| handle.secret != 0)?;
            let address = usize::try_from(handle.address).ok()?;
            let found = self.allocations.find(address, 1)?;
            let buffer = self.allocations.with_buffer(address, |buffer| *buffer)?;
            if found.record.secret != handle.secret || found.range.start != address {
                return None;
            }
            Some((
                kfd::export_buffer(buffer.handle).ok()?.keep(),
                (address - buffer.address) as u64,
            ))
        };
        let socket = self.ipc.lock(PLATFORM).as_ref().map(|server| server.socket.number());
        socket.is_some_and(|socket| os::gpu_driver().answer(socket, may_wait, &answer))
    }
}

impl Run for Part<SystemTables> {
    const NAME: &'static core::ffi::CStr = c"aqlite-ipc";

    fn run(&self) {
        while self.serve(true) {}
    }
}

impl Service for Part<SystemTables> {
    fn poll(&self) -> bool {
        self.serve(false)
    }

    fn stop(&self) {
        self.ipc
            .lock(PLATFORM)
            .iter()
            .for_each(|server| os::gpu_driver().stop_answering(server.socket.number()));
    }
}

impl System {
    /// Shares the VRAM allocation that starts at `address`. The first call starts a thread; in poll
    /// mode other processes are answered while this one polls.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for host memory and for mapped memory, which has
    /// [`System::export_memory`].
    pub fn share_with_processes(&self, address: usize) -> Result<IpcHandle> {
        let found =
            self.allocations().find(address, 1).filter(|found| found.range.start == address);
        let found = found.ok_or(Error::InvalidAllocation)?;
        if !found.record.class.is_vram() || found.record.is_virtual || !self.has_virtual_memory() {
            return Err(Error::Unsupported);
        }
        let random = || os::gpu_driver().random().map(|number| number | 1).map_err(|_| Error::File);
        let mut server = self.tables().ipc.lock(PLATFORM);
        let socket = match &*server {
            Some(server) => server.name,
            None => {
                let name = random()?;
                // SAFETY: the descriptor has just been made.
                let socket =
                    unsafe { File::adopt(os::gpu_driver().listen(name).map_err(|_| Error::File)?) };
                server.insert(Server { socket, name }).name
            }
        };
        drop(server);
        self.runtime.parts.services.start_threads(ServiceKind::Ipc, self.tables(), 1)?;
        let fresh = random()?;
        self.allocations().amend(address, &|record| {
            if record.secret == 0 {
                record.secret = fresh;
            }
        })?;
        let secret =
            self.allocations().find(address, 1).ok_or(Error::InvalidAllocation)?.record.secret;
        Ok(IpcHandle { socket, secret, address: address as u64, size: found.range.len() as u64 })
    }

    /// Maps what another process has shared, and returns the address. Its GPU gets access, and so
    /// does each agent that `is_wanted` accepts, given whether it can reach it. The memory stays
    /// until [`System::detach`], even if that process frees it or ends.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the allocation or its process is gone, and [`Error::Timeout`] if that
    /// does not answer within ten seconds. A runtime's own handle is an invalid argument.
    pub fn attach(
        &self,
        handle: &IpcHandle,
        is_wanted: &dyn Fn(&Agent, Access) -> bool,
    ) -> Result<usize> {
        let own_socket = self.tables().ipc.lock(PLATFORM).as_ref().map(|server| server.name);
        if own_socket == Some(handle.socket) {
            return Err(Error::InvalidArgument);
        }
        let (file, offset) = os::gpu_driver().ask(handle.socket, handle.as_bytes())?;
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
        let mapped = self
            .map(address, size, memory, offset)
            .and_then(|()| self.allocations().amend(address, &|record| record.is_attached = true))
            .and_then(|()| [pool.owner].into_iter().chain(others).try_for_each(allow));
        if mapped.is_err() {
            // SAFETY: nobody has been told of the addresses.
            _ = unsafe { (self.unmap(address, size), self.unreserve(address, size)) };
        }
        mapped.map(|()| address)
    }

    /// Undoes [`System::attach`].
    ///
    /// # Safety
    /// No agent uses the memory any more.
    pub unsafe fn detach(&self, address: usize) -> Result<()> {
        let found = self.allocations().find(address, 1).filter(|found| found.record.is_attached);
        let size = found
            .filter(|found| found.range.start == address)
            .ok_or(Error::InvalidAllocation)?
            .range
            .len();
        // SAFETY: this function's contract makes the memory unused.
        unsafe { self.unmap(address, size).and_then(|()| self.unreserve(address, size)) }
    }
}
