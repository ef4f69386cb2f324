//! The Unix socket at which a server takes clients.

use super::connection::Side;
use super::socket::{address_of, await_input, unconnected};
use super::{Connection, Descriptor, SharedMemory, Socket, checked};
use crate::sys::clock;
use aqlite_core::{Error, Result, Wait};
use core::ptr;

/// Takes any number of clients, each into a region of its own. Dropping it removes the path.
pub struct Listener {
    socket: Descriptor,
    address: libc::sockaddr_un,
}

impl Listener {
    /// Listens at `path`, which only its owner may use until it is given another mode. It replaces a
    /// socket that a dead server has left there.
    ///
    /// # Errors
    /// [`Error::AlreadyClaimed`] if a live server or any other file has the path, and
    /// [`Error::InvalidArgument`] if the path is longer than 107 bytes.
    pub fn bind(path: impl AsRef<[u8]>) -> Result<Self> {
        let (socket, address) = (unconnected()?, address_of(path.as_ref())?);
        let name = address.sun_path.as_ptr();
        // SAFETY: the address has the length that is given, its path has a terminator, and zero is
        // valid for each field of a status.
        unsafe {
            let mut status: libc::stat = core::mem::zeroed();
            let is_socket = libc::lstat(name, &mut status) == 0
                && status.st_mode & libc::S_IFMT == libc::S_IFSOCK;
            if is_socket && Socket::connect(&path).is_err_and(|cause| cause == Error::NoServer) {
                checked("unlink", libc::unlink(name))?;
            }
            // Linux makes the file with the socket's own mode, so it is never open to others.
            checked("fchmod", libc::fchmod(socket.0, 0o600))?;
            checked(
                "bind",
                libc::bind(socket.0, (&raw const address).cast(), size_of_val(&address) as _),
            )?;
            let listener = Self { socket, address };
            checked("listen", libc::listen(listener.socket.0, libc::SOMAXCONN)).map(|_| listener)
        }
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
            // SAFETY: the peer's address may be declined with null.
            let accepted = unsafe {
                libc::accept4(self.socket.0, ptr::null_mut(), ptr::null_mut(), libc::SOCK_CLOEXEC)
            };
            match checked("accept", accepted).and_then(|it| Socket::greet(Descriptor(it), &file)) {
                Err(Error::WouldBlock | Error::PeerLost) => {}
                socket => return Connection::new(memory, socket?, Side::Server),
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: the path has its terminator. If it stays, the next `bind` replaces it.
        _ = checked("unlink", unsafe { libc::unlink(self.address.sun_path.as_ptr()) });
    }
}
