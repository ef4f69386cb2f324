//! A connected stream socket as a link's transport.

use super::{Descriptor, Transport, checked, last_error};
use crate::sys::{clock, host::process_id, memory::errno};
use aqlite_core::{Deadline, Error, Result, log};
use core::ffi::c_int;
use core::ptr;

/// Carries notifications, a byte each, and tells when the peer has closed or died.
///
/// It belongs to the process that made it: a forked child's copy neither keeps the link nor ends it.
#[derive(Debug)]
pub struct Socket {
    stream: Descriptor,
    /// A pidfd, since a child of the peer's can keep its end open. Linux has these from 5.3 on.
    peer: Option<Descriptor>,
    owner: u32,
}

/// A control message that holds the region's descriptor, and perhaps the server's pidfd.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptors: [c_int; 2],
}

const fn rights_bytes(count: usize) -> usize {
    size_of::<libc::cmsghdr>() + count * size_of::<c_int>()
}

impl Socket {
    /// Connects to the Unix socket at `path`, such as a serial port of QEMU's.
    ///
    /// # Errors
    /// [`Error::NoServer`], [`Error::PermissionDenied`], or [`Error::WouldBlock`] if the listener's
    /// backlog is full.
    pub fn connect(path: impl AsRef<[u8]>) -> Result<Self> {
        let (socket, address) = (unconnected()?, address_of(path.as_ref())?);
        let (place, len) = ((&raw const address).cast(), size_of_val(&address) as libc::socklen_t);
        // SAFETY: the address has the length that is given.
        checked("connect", unsafe { libc::connect(socket.0, place, len) })?;
        Ok(Self::new(socket))
    }

    fn new(stream: Descriptor) -> Self {
        Self { stream, peer: None, owner: process_id() }
    }

    /// Watches the client of a stream that has just been accepted, and sends it its region.
    pub(super) fn greet(stream: Descriptor, region: &Descriptor) -> Result<Self> {
        let mut socket = Self::new(stream);
        let (mut client, stream) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, socket.stream.0);
        let (place, mut len) = ((&raw mut client).cast(), size_of_val(&client) as libc::socklen_t);
        // SAFETY: the structure has the length that is given.
        let asked = unsafe {
            libc::getsockopt(stream, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len)
        };
        socket.peer = checked("getsockopt", asked).and_then(|_| watch_process(client.pid))?;
        let own = watch_process(socket.owner as libc::pid_t)?;
        with_message(|message, rights| {
            rights.descriptors = [region.0, own.as_ref().map_or(0, |own| own.0)];
            rights.header.cmsg_len = rights_bytes(1 + usize::from(own.is_some())) as _;
            (rights.header.cmsg_level, rights.header.cmsg_type) =
                (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            message.msg_control = ptr::from_mut(rights).cast();
            // SAFETY: the message's pointers outlive the call.
            let sent = unsafe { libc::sendmsg(stream, message, libc::MSG_NOSIGNAL) };
            checked("sendmsg", sent as c_int).map(|_| socket)
        })
    }

    /// Takes what [`Socket::greet`] has sent, and returns the region's descriptor.
    pub(super) fn receive_region(&mut self, deadline: Deadline) -> Result<Descriptor> {
        await_input(&self.stream, None, deadline)?;
        with_message(|message, rights| {
            // The kernel closes any descriptor that finds no room.
            rights.descriptors = [-1; 2];
            message.msg_control = ptr::from_mut(rights).cast();
            // SAFETY: the message's pointers outlive the call.
            let received = unsafe { libc::recvmsg(self.stream.0, message, libc::MSG_CMSG_CLOEXEC) };
            let is_rights = rights.header.cmsg_type == libc::SCM_RIGHTS;
            let [region, server] =
                rights.descriptors.map(|it| (is_rights && it >= 0).then(|| Descriptor(it)));
            self.peer = server;
            match checked("recvmsg", received as c_int)? {
                0 => Err(Error::PeerLost),
                _ => region.ok_or(Error::NotALink),
            }
        })
    }

    /// Ends the link, whoever else has the descriptor.
    fn hang_up(&self) {
        // SAFETY: the call takes no pointer. It fails only if the link has ended already.
        unsafe { libc::shutdown(self.stream.0, libc::SHUT_RDWR) };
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
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the byte is readable.
        let sent = unsafe { libc::send(self.stream.0, c"".as_ptr().cast(), 1, flags) };
        // A full socket holds notifications already, and a closed one has nobody to wake. After any
        // other failure the peer would sleep for good, so it gets a hang-up.
        if sent < 0 && !matches!(errno(), libc::EAGAIN | libc::EPIPE | libc::ECONNRESET) {
            last_error("send");
            self.hang_up();
        }
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        match await_input(&self.stream, self.peer.as_ref(), deadline) {
            Err(Error::Timeout) => return Ok(()),
            outcome => outcome?,
        }
        let flags = libc::MSG_DONTWAIT;
        let mut bytes: [u8; 256] = [0; _];
        // SAFETY: the buffer has this length.
        match unsafe { libc::recv(self.stream.0, bytes.as_mut_ptr().cast(), bytes.len(), flags) } {
            1.. => Ok(()),
            -1 if matches!(errno(), libc::EINTR | libc::EAGAIN) => Ok(()),
            _ => Err(Error::PeerLost),
        }
    }
}

/// A Unix stream socket that does not block.
pub(super) fn unconnected() -> Result<Descriptor> {
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the call takes no pointer.
    checked("socket", unsafe { libc::socket(libc::AF_UNIX, kind, 0) }).map(Descriptor)
}

/// The address of a path, with its terminator. An abstract name is refused: it has no permissions.
pub(super) fn address_of(path: &[u8]) -> Result<libc::sockaddr_un> {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; _] };
    if path.is_empty() || path.len() >= address.sun_path.len() || path.contains(&0) {
        return Err(Error::InvalidArgument);
    }
    address.sun_path.iter_mut().zip(path).for_each(|(place, &byte)| *place = byte as _);
    Ok(address)
}

/// A pidfd, or `None` if the kernel refuses them or the process is in another namespace.
fn watch_process(id: libc::pid_t) -> Result<Option<Descriptor>> {
    // SAFETY: the call takes no pointer.
    match unsafe { libc::syscall(libc::SYS_pidfd_open, id, 0) } as c_int {
        -1 if errno() == libc::ESRCH => Err(Error::PeerLost),
        -1 if matches!(errno(), libc::ENOSYS | libc::EPERM | libc::EINVAL) => {
            log!(
                Warn,
                "link: no pidfd (errno {}), so a forked child can hide a peer's death",
                errno()
            );
            Ok(None)
        }
        result => checked("pidfd_open", result).map(Descriptor).map(Some),
    }
}

/// Waits until there is something to read or to accept, or a hang-up. Fails once `peer` has exited.
pub(super) fn await_input(
    socket: &Descriptor,
    peer: Option<&Descriptor>,
    deadline: Deadline,
) -> Result<()> {
    loop {
        let entry = |fd: c_int| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        let mut entries = [entry(socket.0), entry(peer.map_or(-1, |peer| peer.0))];
        // A day at a time, which any `time_t` holds.
        let timeout =
            clock::timespec(deadline.0.saturating_sub(clock::now()).min(86_400_000_000_000));
        // SAFETY: the entries and the timeout outlive the call, and the mask may be null.
        match unsafe { libc::ppoll(entries.as_mut_ptr(), 2, &timeout, ptr::null()) } {
            1.. if entries[1].revents != 0 => return Err(Error::PeerLost),
            1.. => return Ok(()),
            -1 if errno() != libc::EINTR => return Err(last_error("ppoll")),
            _ if clock::now() >= deadline.0 => return Err(Error::Timeout),
            _ => {}
        }
    }
}

/// Lends a message of one byte, and zeroed room for its control message.
fn with_message<T>(exchange: impl FnOnce(&mut libc::msghdr, &mut Rights) -> T) -> T {
    let mut byte: u8 = 0;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zero is valid for each field of both.
    let (mut message, mut rights): (libc::msghdr, Rights) = unsafe { core::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen, message.msg_controllen) =
        (&raw mut data, 1, rights_bytes(2) as _);
    exchange(&mut message, &mut rights)
}
