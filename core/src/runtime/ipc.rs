//! VRAM that other processes map.
//!
//! A dma-buf passes between unrelated processes only over a socket. So the first allocation that is
//! shared starts a service, which gives an allocation's dma-buf to whoever knows its secret.

use crate::runtime::kfd::{self, File};
use crate::runtime::memory::{Allocations, Found, Sharing};
use crate::runtime::os::{self, IpcHandle, PLATFORM};
use crate::runtime::part::{Link, Part};
use crate::runtime::services::{Run, Service};
use crate::sync::Mutex;
use crate::{Error, Result};
use zerocopy::FromBytes;

/// A name for a socket, or a secret, that no other process can guess.
pub(crate) fn fresh_name() -> Result<u64> {
    os::gpu_driver().random().map(|number| number | IpcHandle::VRAM).or(Err(Error::File))
}

/// The part of a runtime that answers other processes.
pub(crate) struct MemoryServer {
    allocations: Link<Allocations>,
    /// The socket and its name, once an allocation has been shared.
    listener: Mutex<Option<(File, u64)>>,
}

impl MemoryServer {
    pub fn new(allocations: Link<Allocations>) -> Self {
        Self { allocations, listener: Mutex::new(None) }
    }

    /// Opens the socket unless that has been done, and returns its name.
    pub fn listen(&self) -> Result<u64> {
        let mut listener = self.listener.lock(PLATFORM);
        if let Some((_, name)) = *listener {
            return Ok(name);
        }
        let name = fresh_name()?;
        let socket = os::gpu_driver().listen(name).or(Err(Error::File))?;
        // SAFETY: the descriptor has just been made.
        *listener = Some((unsafe { File::adopt(socket) }, name));
        Ok(name)
    }

    pub fn name(&self) -> Option<u64> {
        self.listener.lock(PLATFORM).as_ref().map(|(_, name)| *name)
    }

    fn socket(&self) -> Option<core::ffi::c_int> {
        self.listener.lock(PLATFORM).as_ref().map(|(socket, _)| socket.number())
    }

    /// Answers one request, if there is one. It is a handle, and the answer is an offset.
    fn serve(&self, may_wait: bool) -> bool {
        let answer = |request: &[u8]| {
            let IpcHandle { secret, address, .. } = IpcHandle::read_from_bytes(request).ok()?;
            let address = usize::try_from(address).ok()?;
            let Found { range, record, .. } = self.allocations.find(address, 1)?;
            let buffer = self.allocations.with_buffer(address, |buffer| *buffer)?;
            if record.sharing != (Sharing::SharedVram { secret }) || range.start != address {
                return None;
            }
            let file = kfd::export_buffer(buffer.handle).ok()?;
            Some((file.keep(), (address - buffer.address) as u64))
        };
        self.socket().is_some_and(|socket| os::gpu_driver().answer(socket, may_wait, &answer))
    }
}

impl Run for Part<MemoryServer> {
    const NAME: &'static core::ffi::CStr = c"aqlite-ipc";

    fn run(&self) {
        while self.serve(true) {}
    }
}

impl Service for Part<MemoryServer> {
    fn poll(&self) -> bool {
        self.serve(false)
    }

    fn stop(&self) {
        self.socket().inspect(|&socket| os::gpu_driver().stop_answering(socket));
    }
}
