//! The Unix socket at which a server takes clients.

use super::connection::Side;
use super::socket::{await_input, socket_for};
use super::{Connection, SharedMemory, Socket, failed};
use crate::sys::{Descriptor, checked, clock, socket::Address};
use aqlite_core::{Error, Result, Wait};
use core::ptr;

/// Takes any number of clients, each into a region of its own. Dropping it removes the path.
pub struct Listener {
    socket: Descriptor,
    address: Address,
}

impl Listener {
    /// Listens at `path`, which only its owner may use until it is given another mode. It replaces a
    /// socket that a dead server has left there.
    ///
    /// # Errors
    /// [`Error::AlreadyClaimed`] if a live server or any other file has the path, and
    /// [`Error::InvalidArgument`] if the path is longer than 107 bytes.
    pub fn bind(path: impl AsRef<[u8]>) -> Result<Self> {
        let (socket, address) = socket_for(path.as_ref())?;
        let file = Descriptor::open(address.path(), libc::O_PATH | libc::O_NOFOLLOW);
        let mode = file.and_then(|file| file.status()).map_or(0, |status| status.st_mode);
        let is_socket = mode & libc::S_IFMT == libc::S_IFSOCK;
        if is_socket && Socket::connect(&path).is_err_and(|cause| cause == Error::NoServer) {
            unlink(&address)?;
        }
        // Linux makes the file with the socket's own mode, so it is never open to others.
        // SAFETY: the call takes no pointer.
        checked(unsafe { libc::fchmod(socket.number(), 0o600) }).map_err(failed("fchmod"))?;
        socket.bind(&address).map_err(failed("bind"))?;
        let listener = Self { socket, address };
        // SAFETY: the call takes no pointer.
        let listening = checked(unsafe { libc::listen(listener.socket.number(), libc::SOMAXCONN) });
        listening.map(|_| listener).map_err(failed("listen"))
    }

    /// Waits for a client, and gives it a region of `region_bytes`. One that has gone is passed over.
    ///
    /// # Errors
    /// [`Error::Timeout`] if no client comes, [`Error::LinkSize`] if the region is too small for a
    /// link, and [`Error::OutOfMemory`] or [`Error::File`] if Linux refuses memory or a descriptor.
    pub fn accept(&self, region_bytes: usize, wait: impl Into<Wait>) -> Result<Connection> {
        let deadline = wait.into().deadline(clock::now());
        loop {
            await_input(&self.socket, None, deadline)?;
            let (memory, file) = SharedMemory::create(region_bytes)?;
            let (socket, flags) = (self.socket.number(), libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
            // SAFETY: the peer's address may be declined with null.
            let stream = unsafe { libc::accept4(socket, ptr::null_mut(), ptr::null_mut(), flags) };
            let stream = Descriptor::new(stream).map_err(failed("accept"));
            match stream.and_then(|stream| Socket::greet(stream, &file)) {
                Err(Error::WouldBlock | Error::PeerLost) => {}
                socket => return Connection::new(memory, socket?, Side::Server),
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // If the path stays, the next `bind` replaces it.
        _ = unlink(&self.address);
    }
}

fn unlink(address: &Address) -> Result<()> {
    // SAFETY: the path is a C string.
    checked(unsafe { libc::unlink(address.path().as_ptr()) }).map(drop).map_err(failed("unlink"))
}
