//! Unix sockets, whose messages can carry descriptors.

#![allow(dead_code, reason = "links and shared VRAM each make some of the calls")]

use super::{Descriptor, Errno, checked, clock, retry, zeroed};
use core::ffi::{CStr, c_int};
use core::mem::offset_of;
use core::ptr;

/// A `sockaddr_un`, and how much of it counts.
#[repr(C)]
pub struct Address {
    family: libc::sa_family_t,
    name: [u8; 108],
    len: libc::socklen_t,
}

impl Address {
    /// A socket that is bound to this gets an abstract name that the kernel makes up.
    pub const ANY: Self =
        Self { family: libc::AF_UNIX as _, name: [0; _], len: offset_of!(Self, name) as _ };

    /// A path, or an abstract name if the first byte is 0. It must leave room for a terminator.
    pub fn new(name: &[u8]) -> Option<Self> {
        let mut address = Self { len: size_of::<libc::sockaddr_un>() as _, ..Self::ANY };
        address.name[..107].get_mut(..name.len())?.copy_from_slice(name);
        Some(address)
    }

    pub fn path(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default()
    }
}

/// A `cmsghdr` that holds descriptors.
#[repr(C)]
struct Rights {
    len: usize,
    level: c_int,
    kind: c_int,
    descriptors: [c_int; 2],
}

/// What [`Descriptor::receive`] has taken.
pub struct Message {
    pub len: usize,
    /// The kernel has closed any that found no room here.
    pub descriptors: [Option<Descriptor>; 2],
    /// Whether it has closed any, as it also does if the process may have no more.
    pub has_lost_descriptors: bool,
    pub sender: Address,
}

impl Descriptor {
    /// `kind` is `SOCK_STREAM` or `SOCK_DGRAM`, and perhaps `SOCK_NONBLOCK`.
    pub fn socket(kind: c_int) -> Result<Self, Errno> {
        // SAFETY: the call takes no pointer.
        Self::new(unsafe { libc::socket(libc::AF_UNIX, kind | libc::SOCK_CLOEXEC, 0) })
    }

    pub fn bind(&self, address: &Address) -> Result<(), Errno> {
        self.give_address(libc::bind, address)
    }

    pub fn connect(&self, address: &Address) -> Result<(), Errno> {
        self.give_address(libc::connect, address)
    }

    fn give_address(
        &self,
        call: unsafe extern "C" fn(c_int, *const libc::sockaddr, libc::socklen_t) -> c_int,
        address: &Address,
    ) -> Result<(), Errno> {
        // SAFETY: `bind` and `connect` only read the address, which has this length.
        checked(unsafe { call(self.number(), ptr::from_ref(address).cast(), address.len) })
            .map(drop)
    }

    /// `how` is `SHUT_RD`, `SHUT_WR` or `SHUT_RDWR`. It holds for every descriptor of the socket.
    pub fn shut_down(&self, how: c_int) -> Result<(), Errno> {
        // SAFETY: the call takes no pointer.
        checked(unsafe { libc::shutdown(self.number(), how) }).map(drop)
    }

    /// Sends `bytes` and up to two descriptors, to the peer or to an address. It raises no `SIGPIPE`.
    pub fn send(
        &self,
        bytes: &[u8],
        descriptors: [Option<&Self>; 2],
        to: Option<&Address>,
        flags: c_int,
    ) -> Result<usize, Errno> {
        let (len, level, kind) = (size_of::<libc::cmsghdr>(), libc::SOL_SOCKET, libc::SCM_RIGHTS);
        let mut rights = Rights { len, level, kind, descriptors: [0; _] };
        for (place, file) in rights.descriptors.iter_mut().zip(descriptors.into_iter().flatten()) {
            (*place, rights.len) = (file.number(), rights.len + size_of::<c_int>());
        }
        let mut data = libc::iovec { iov_base: bytes.as_ptr() as _, iov_len: bytes.len() };
        let rights = (rights.len > len).then_some(&mut rights);
        let header = header(&mut data, rights, to.map(|to| (ptr::from_ref(to).cast_mut(), to.len)));
        // SAFETY: the header points at values that outlive the call, which only reads them.
        retry(|| unsafe { libc::sendmsg(self.number(), &header, flags | libc::MSG_NOSIGNAL) })
    }

    /// Takes one message, or as much of a stream as `buffer` holds.
    pub fn receive(&self, buffer: &mut [u8], flags: c_int) -> Result<Message, Errno> {
        let mut rights = Rights { len: 0, level: 0, kind: 0, descriptors: [-1; _] };
        let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let (mut sender, flags) = (Address::ANY, flags | libc::MSG_CMSG_CLOEXEC);
        let name = (&raw mut sender, size_of::<libc::sockaddr_un>() as _);
        let mut header = header(&mut data, Some(&mut rights), Some(name));
        // SAFETY: the header points at values that outlive the call, each writable for its length.
        let len = retry(|| unsafe { libc::recvmsg(self.number(), &mut header, flags) })?;
        let own = |number| (rights.kind == libc::SCM_RIGHTS).then(|| Self::new(number).ok())?;
        Ok(Message {
            len,
            descriptors: rights.descriptors.map(own),
            has_lost_descriptors: header.msg_flags & libc::MSG_CTRUNC != 0,
            sender: Address { len: header.msg_namelen, ..sender },
        })
    }
}

fn header(
    data: &mut libc::iovec,
    rights: Option<&mut Rights>,
    name: Option<(*mut Address, libc::socklen_t)>,
) -> libc::msghdr {
    let mut header: libc::msghdr = zeroed();
    (header.msg_iov, header.msg_iovlen) = (data, 1);
    if let Some(rights) = rights {
        header.msg_control = ptr::from_mut(rights).cast();
        header.msg_controllen = size_of::<Rights>() as _;
    }
    if let Some((name, len)) = name {
        (header.msg_name, header.msg_namelen) = (name.cast(), len);
    }
    header
}

/// Waits for at most this long until a file has one of `events`, a hang-up or an error. Returns which do.
pub fn poll<const N: usize>(
    files: [Option<&Descriptor>; N],
    events: i16,
    nanoseconds: u64,
) -> Result<[bool; N], Errno> {
    let numbers = files.map(|file| file.map_or(-1, Descriptor::number));
    let mut entries = numbers.map(|fd| libc::pollfd { fd, events, revents: 0 });
    let timeout = clock::timespec(nanoseconds);
    // SAFETY: the entries and the timeout outlive the call, and the mask may be null.
    checked(unsafe { libc::ppoll(entries.as_mut_ptr(), N as _, &timeout, ptr::null()) })?;
    Ok(entries.map(|entry| entry.revents != 0))
}
