//! Passing a descriptor to another process, over a datagram socket with an abstract name.

use super::{Errno, checked};
use aqlite_core::runtime::os::Find;
use aqlite_core::{Error, Result, log};
use core::ffi::c_int;
use core::fmt::Write;
use core::mem::zeroed;

const PATIENCE: libc::timeval = libc::timeval { tv_sec: 10, tv_usec: 0 };

/// A control message with one descriptor.
#[repr(C)]
struct Rights(libc::cmsghdr, c_int);

/// Closes a descriptor that nothing was written through.
struct Owned(c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own. Linux frees it whatever the result.
        unsafe { libc::close(self.0) };
    }
}

fn address_of(name: u64) -> libc::sockaddr_un {
    let mut text = heapless::Vec::<u8, 32>::new();
    _ = write!(text, "\0aqlite-{name:016x}");
    let byte = |index: usize| text.get(index).map_or(0, |&byte| byte as _);
    libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: core::array::from_fn(byte) }
}

/// With a `len` of the family alone, the kernel makes up a name.
fn bound(address: &libc::sockaddr_un, len: usize) -> Result<Owned, Errno> {
    // SAFETY: the address has at least `len` bytes.
    unsafe {
        let socket =
            Owned(checked(libc::socket(libc::AF_UNIX, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0))?);
        checked(libc::bind(socket.0, core::ptr::from_ref(address).cast(), len as _)).map(|_| socket)
    }
}

/// Repeats a call that a signal interrupts.
fn retry(mut call: impl FnMut() -> isize) -> Result<usize, Errno> {
    loop {
        match checked(call() as c_int) {
            Err(libc::EINTR) => {}
            result => return result.map(|count| count as usize),
        }
    }
}

/// A message of one part, with room for a descriptor.
fn message(part: &mut libc::iovec, rights: &mut Rights) -> libc::msghdr {
    // SAFETY: zero suits every field.
    let mut message: libc::msghdr = unsafe { zeroed() };
    (message.msg_iov, message.msg_iovlen) = (part, 1);
    (message.msg_control, message.msg_controllen) =
        (core::ptr::from_mut(rights).cast(), size_of::<Rights>() as _);
    message
}

pub fn listen(name: u64) -> Result<c_int, Errno> {
    bound(&address_of(name), size_of::<libc::sockaddr_un>())
        .map(|socket| core::mem::ManuallyDrop::new(socket).0)
}

pub fn answer(socket: c_int, may_wait: bool, find: Find<'_>) -> bool {
    let (mut request, mut sender) = ([0u8; 64], address_of(0));
    let (mut sender_len, name) =
        (size_of_val(&sender) as libc::socklen_t, (&raw mut sender).cast());
    let (buffer, flags) =
        (request.as_mut_ptr().cast(), if may_wait { 0 } else { libc::MSG_DONTWAIT });
    // SAFETY: the buffer and the address are writable for their lengths.
    let len =
        match retry(|| unsafe { libc::recvfrom(socket, buffer, 64, flags, name, &mut sender_len) })
        {
            // Anyone can send an empty message, which is also what a socket that is shut down gives.
            Ok(0) if is_stopped(socket) => return false,
            Ok(len) => len,
            Err(libc::EAGAIN) => return false,
            Err(errno) => {
                log!(Error, "other processes can no longer attach to shared memory: errno {errno}");
                return false;
            }
        };
    let found =
        find(request.get(..len).unwrap_or_default()).map(|(file, word)| (Owned(file), word));
    // SAFETY: zero suits every field of a header.
    let (mut word, mut rights) = (0u64, Rights(unsafe { zeroed() }, -1));
    if let Some((file, answer)) = &found {
        (word, rights.1) = (*answer, file.0);
        (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        rights.0.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<c_int>()) as _;
    }
    let mut part = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of::<u64>() };
    let mut reply = message(&mut part, &mut rights);
    (reply.msg_name, reply.msg_namelen) = (name.cast(), sender_len);
    if found.is_none() {
        reply.msg_controllen = 0;
    }
    // SAFETY: the message points at values that outlive the call.
    let send = || unsafe { libc::sendmsg(socket, &reply, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) };
    if let Err(errno) = retry(send) {
        log!(Warn, "a process that asked for shared memory got no answer: errno {errno}");
    }
    true
}

fn is_stopped(socket: c_int) -> bool {
    let mut state = libc::pollfd { fd: socket, events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: the one entry is valid, and the call does not wait.
    unsafe { libc::poll(&mut state, 1, 0) > 0 }
}

pub fn stop_answering(socket: c_int) {
    // SAFETY: the call takes no address.
    if let Err(errno) = checked(unsafe { libc::shutdown(socket, libc::SHUT_RD) }) {
        log!(Error, "cannot stop answering other processes: errno {errno}");
    }
}

pub fn ask(name: u64, request: &[u8]) -> Result<(c_int, u64)> {
    let (server, mut word) = (address_of(name), 0u64);
    // SAFETY: zero suits every field of a header.
    let mut rights = Rights(unsafe { zeroed() }, -1);
    let mut part = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of::<u64>() };
    let mut reply = message(&mut part, &mut rights);
    // SAFETY: every address is of a value that outlives its call, with that value's size.
    let exchanged = bound(&server, size_of::<libc::sa_family_t>()).and_then(|owned| unsafe {
        let socket = owned.0;
        for option in [libc::SO_SNDTIMEO, libc::SO_RCVTIMEO] {
            let patience = core::ptr::from_ref(&PATIENCE).cast();
            checked(libc::setsockopt(
                socket,
                libc::SOL_SOCKET,
                option,
                patience,
                size_of_val(&PATIENCE) as _,
            ))?;
        }
        checked(libc::connect(socket, (&raw const server).cast(), size_of_val(&server) as _))?;
        retry(|| libc::send(socket, request.as_ptr().cast(), request.len(), libc::MSG_NOSIGNAL))?;
        retry(|| libc::recvmsg(socket, &mut reply, libc::MSG_CMSG_CLOEXEC))
    });
    match exchanged {
        Ok(_) if rights.1 >= 0 => Ok((rights.1, word)),
        Ok(_) if reply.msg_flags & libc::MSG_CTRUNC != 0 => Err(Error::File),
        Ok(_) | Err(libc::ECONNREFUSED | libc::EPIPE) => Err(Error::StaleHandle),
        Err(libc::EAGAIN) => Err(Error::Timeout),
        Err(_) => Err(Error::File),
    }
}
