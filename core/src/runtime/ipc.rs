//! VRAM that other processes map.
//!
//! A dma-buf passes between unrelated processes only over a socket. So the first allocation that is
//! shared starts a service, which gives an allocation's dma-buf to whoever knows its secret.

use crate::runtime::kfd::{self, File};
use crate::runtime::memory::Allocations;
use crate::runtime::os::{self, IpcHandle, PLATFORM};
use crate::runtime::part::{Link, Part};
use crate::runtime::services::{Run, Service};
use crate::sync::Mutex;
use zerocopy::FromBytes;

/// The socket on which a runtime answers, and its name.
pub(crate) struct Server {
    pub(crate) socket: File,
    pub(crate) name: u64,
}

/// The part of a runtime that answers other processes.
pub(crate) struct MemoryServer {
    allocations: Link<Allocations>,
    /// `None` until the first allocation is shared.
    pub listener: Mutex<Option<Server>>,
}

impl MemoryServer {
    pub fn new(allocations: Link<Allocations>) -> Self {
        Self { allocations, listener: Mutex::new(None) }
    }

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
        let socket = self.listener.lock(PLATFORM).as_ref().map(|server| server.socket.number());
        socket.is_some_and(|socket| os::gpu_driver().answer(socket, may_wait, &answer))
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
        self.listener
            .lock(PLATFORM)
            .iter()
            .for_each(|server| os::gpu_driver().stop_answering(server.socket.number()));
    }
}
