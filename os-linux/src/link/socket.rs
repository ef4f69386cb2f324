//! A connected stream socket as a link's transport.

use super::{Transport, failed};
use crate::sys::socket::{Address, Message, poll};
use crate::sys::{Descriptor, checked, clock, host::process_id};
use aqlite_core::{Deadline, Error, Result, log};
use core::ffi::c_int;

/// Carries notifications, a byte each, and tells when the peer has closed or died.
///
/// It belongs to the process that made it: a forked child's copy neither keeps the link nor ends it.
#[derive(Debug)]
pub struct Socket {
    /// It does not block.
    stream: Descriptor,
    /// A pidfd, since a child of the peer's can keep its end open. Linux has these from 5.3 on.
    peer: Option<Descriptor>,
    owner: u32,
}

impl Socket {
    /// Connects to the Unix socket at `path`, such as a serial port of QEMU's.
    ///
    /// # Errors
    /// [`Error::NoServer`], [`Error::PermissionDenied`], or [`Error::WouldBlock`] if the listener's
    /// backlog is full.
    pub fn connect(path: impl AsRef<[u8]>) -> Result<Self> {
        let (socket, address) = socket_for(path.as_ref())?;
        socket.connect(&address).map_err(failed("connect")).map(|()| Self::new(socket))
    }

    fn new(stream: Descriptor) -> Self {
        Self { stream, peer: None, owner: process_id() }
    }

    /// Watches the client of a stream that has just been accepted, and sends it its region and the
    /// server's pidfd.
    pub(super) fn greet(stream: Descriptor, region: &Descriptor) -> Result<Self> {
        let mut socket = Self::new(stream);
        let (mut client, stream) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, socket.stream.number());
        let (place, mut len) = ((&raw mut client).cast(), size_of_val(&client) as libc::socklen_t);
        // SAFETY: the structure has the length that is given.
        let asked = unsafe {
            libc::getsockopt(stream, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len)
        };
        checked(asked).map_err(failed("getsockopt"))?;
        socket.peer = watch_process(client.pid)?;
        let own = watch_process(socket.owner as libc::pid_t)?;
        let sent = socket.stream.send(&[0], [Some(region), own.as_ref()], None, 0);
        sent.map_err(failed("sendmsg")).map(|_| socket)
    }

    /// Takes what [`Socket::greet`] has sent, and returns the region's descriptor.
    pub(super) fn receive_region(&mut self, deadline: Deadline) -> Result<Descriptor> {
        await_input(&self.stream, None, deadline)?;
        let Message { len, descriptors: [region, server], .. } =
            self.stream.receive(&mut [0], 0).map_err(failed("recvmsg"))?;
        self.peer = server;
        region.ok_or(if len == 0 { Error::PeerLost } else { Error::NotALink })
    }

    /// Ends the link, whoever else has the descriptor.
    fn hang_up(&self) {
        // It fails only if the link has ended already.
        _ = self.stream.shut_down(libc::SHUT_RDWR);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.owner == process_id() {
            self.hang_up();
        }
    }
}

impl Transport for Socket {
    fn now(&self) -> u64 {
        clock::now()
    }

    fn notify(&self) {
        match self.stream.send(&[0], [None; 2], None, 0) {
            // A full socket holds notifications already, and a closed one has nobody to wake.
            Ok(_) | Err(libc::EAGAIN | libc::EPIPE | libc::ECONNRESET) => {}
            // The peer would sleep for good.
            Err(errno) => {
                failed("sendmsg")(errno);
                self.hang_up();
            }
        }
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        match await_input(&self.stream, self.peer.as_ref(), deadline) {
            Err(Error::Timeout) => return Ok(()),
            outcome => outcome?,
        }
        match self.stream.read(&mut [0; 256]) {
            Ok([_, ..]) | Err(libc::EINTR | libc::EAGAIN) => Ok(()),
            _ => Err(Error::PeerLost),
        }
    }
}

/// A stream socket that does not block, and the address of `path`. An abstract name is refused: it
/// has no permissions.
pub(super) fn socket_for(path: &[u8]) -> Result<(Descriptor, Address)> {
    let address = Address::new(path).filter(|_| !path.is_empty() && !path.contains(&0));
    let socket = Descriptor::socket(libc::SOCK_STREAM | libc::SOCK_NONBLOCK);
    Ok((socket.map_err(failed("socket"))?, address.ok_or(Error::InvalidArgument)?))
}

/// A pidfd, or `None` if the kernel refuses them or the process is in another namespace.
fn watch_process(id: libc::pid_t) -> Result<Option<Descriptor>> {
    // SAFETY: the call takes no pointer.
    match Descriptor::new(unsafe { libc::syscall(libc::SYS_pidfd_open, id, 0) } as c_int) {
        Err(libc::ESRCH) => Err(Error::PeerLost),
        Err(errno @ (libc::ENOSYS | libc::EPERM | libc::EINVAL)) => {
            log!(Warn, "link: no pidfd (errno {errno}), so a forked child can hide a peer's death");
            Ok(None)
        }
        opened => opened.map(Some).map_err(failed("pidfd_open")),
    }
}

/// Waits until there is something to read or to accept, or a hang-up. Fails once `peer` has exited.
pub(super) fn await_input(
    socket: &Descriptor,
    peer: Option<&Descriptor>,
    deadline: Deadline,
) -> Result<()> {
    loop {
        // A day at a time, which any `time_t` holds.
        let timeout = deadline.0.saturating_sub(clock::now()).min(86_400_000_000_000);
        match poll([Some(socket), peer], libc::POLLIN, timeout) {
            Ok([_, true]) => return Err(Error::PeerLost),
            Ok([true, _]) => return Ok(()),
            Err(errno) if errno != libc::EINTR => return Err(failed("ppoll")(errno)),
            _ if clock::now() >= deadline.0 => return Err(Error::Timeout),
            _ => {}
        }
    }
}
