//! A connected stream socket as a link's transport.

use super::{Descriptor, Transport, checked, last_error};
use crate::sys::{clock, memory::errno};
use aqlite_core::{Deadline, Error, Result};
use core::ffi::c_int;
use core::ptr;

/// Carries notifications, a byte each, and tells when the peer has closed or died.
#[derive(Debug)]
pub struct Socket(pub(super) Descriptor);

/// A control message that holds one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: c_int,
}

/// Leaves no room for a second descriptor, which the kernel then closes.
const RIGHTS_BYTES: usize = size_of::<libc::cmsghdr>() + size_of::<c_int>();

impl Socket {
    /// Connects to the Unix socket at `path`, such as a serial port of QEMU's.
    ///
    /// # Errors
    /// [`Error::NoServer`], [`Error::PermissionDenied`], or [`Error::WouldBlock`] if the listener's
    /// backlog is full.
    pub fn connect(path: impl AsRef<[u8]>) -> Result<Self> {
        let (socket, address) = (unconnected()?, address_of(path.as_ref())?);
        // SAFETY: the address has the length that is given, and `fcntl` takes no pointer.
        unsafe {
            let connected =
                libc::connect(socket.0, (&raw const address).cast(), size_of_val(&address) as _);
            checked("connect", connected)?;
            checked("fcntl", libc::fcntl(socket.0, libc::F_SETFL, 0))?;
        }
        Ok(Self(socket))
    }

    pub(super) fn send_descriptor(&self, file: &Descriptor) -> Result<()> {
        with_message(|message, rights| {
            rights.header.cmsg_len = RIGHTS_BYTES as _;
            (rights.header.cmsg_level, rights.header.cmsg_type) =
                (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            rights.descriptor = file.0;
            message.msg_control = ptr::from_mut(rights).cast();
            // SAFETY: the message's pointers outlive the call.
            checked("sendmsg", unsafe { libc::sendmsg(self.0.0, message, libc::MSG_NOSIGNAL) }
                as c_int)
            .map(drop)
        })
    }

    pub(super) fn receive_descriptor(&self, deadline: Deadline) -> Result<Descriptor> {
        await_input(&self.0, deadline)?;
        with_message(|message, rights| {
            message.msg_control = ptr::from_mut(rights).cast();
            // SAFETY: the message's pointers outlive the call.
            let received = unsafe { libc::recvmsg(self.0.0, message, libc::MSG_CMSG_CLOEXEC) };
            let header = &rights.header;
            match checked("recvmsg", received as c_int)? {
                0 => Err(Error::PeerLost),
                _ if header.cmsg_type == libc::SCM_RIGHTS
                    && header.cmsg_len == RIGHTS_BYTES as _ =>
                {
                    Ok(Descriptor(rights.descriptor))
                }
                _ => Err(Error::NotALink),
            }
        })
    }
}

impl Transport for Socket {
    fn now(&self) -> u64 {
        clock::now()
    }

    fn notify(&self) {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the byte is readable.
        let sent = unsafe { libc::send(self.0.0, c"".as_ptr().cast(), 1, flags) };
        // A full socket holds notifications already, and a closed one has nobody to wake. After any
        // other failure the peer would sleep for good, so it gets a hang-up.
        if sent < 0 && !matches!(errno(), libc::EAGAIN | libc::EPIPE | libc::ECONNRESET) {
            last_error("send");
            // SAFETY: the call takes no pointer.
            unsafe { libc::shutdown(self.0.0, libc::SHUT_RDWR) };
        }
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        if deadline != Deadline::NEVER && await_input(&self.0, deadline) == Err(Error::Timeout) {
            return Ok(());
        }
        let flags = if deadline == Deadline::NEVER { 0 } else { libc::MSG_DONTWAIT };
        let mut bytes: [u8; 256] = [0; _];
        // SAFETY: the buffer has this length.
        match unsafe { libc::recv(self.0.0, bytes.as_mut_ptr().cast(), bytes.len(), flags) } {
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

/// Waits until there is something to read or to accept, or a hang-up.
pub(super) fn await_input(socket: &Descriptor, deadline: Deadline) -> Result<()> {
    loop {
        let mut entry = libc::pollfd { fd: socket.0, events: libc::POLLIN, revents: 0 };
        // A day at a time, which any `time_t` holds.
        let timeout =
            clock::timespec(deadline.0.saturating_sub(clock::now()).min(86_400_000_000_000));
        // SAFETY: the entry and the timeout outlive the call, and the mask may be null.
        match unsafe { libc::ppoll(&mut entry, 1, &timeout, ptr::null()) } {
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
        (&raw mut data, 1, RIGHTS_BYTES as _);
    exchange(&mut message, &mut rights)
}
