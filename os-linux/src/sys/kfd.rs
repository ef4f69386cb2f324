//! Linux as a [`GpuDriver`].

use super::memory::{self, Advice, Pages};
use super::socket::{Address, Message, poll};
use super::{CText, Descriptor, Errno, checked, host, read_file};
use aqlite_core::runtime::os::{Backing, DeviceNode, Find, GpuDriver, errno};
use aqlite_core::{Error, log};
use core::ffi::{CStr, c_int, c_void};
use core::fmt::{self, Write};
use core::ptr::{NonNull, with_exposed_provenance_mut as pointer};
use libc::MSG_DONTWAIT;
use zerocopy::IntoBytes;

// The few architectures that number their errors differently have no amdkfd driver.
const _: () = assert!(errno::ETIME == libc::ETIME && errno::EALREADY == libc::EALREADY);

const NOTHING: Pages = Pages { access: libc::PROT_NONE, ..Pages::ZEROS };
/// How long another process may take to accept a request, and to answer it.
const PATIENCE: libc::timeval = libc::timeval { tv_sec: 10, tv_usec: 0 };

struct Kfd;

/// The way to the driver.
pub fn driver() -> &'static dyn GpuDriver {
    &Kfd
}

/// The address at which the file in memory called `name` is mapped.
fn find_mapping(name: &str) -> Option<usize> {
    let file = Descriptor::open(c"/proc/self/maps", libc::O_RDONLY).ok()?;
    // A line reads like `7f00-7f01 rw-p 00000000 00:01 42   /memfd:NAME (deleted)`.
    let parse = |line: &[u8]| {
        let line = str::from_utf8(line.strip_suffix(b" (deleted)\n")?).ok()?;
        let (start, _) = line.strip_suffix(name)?.strip_suffix(" /memfd:")?.split_once('-')?;
        usize::from_str_radix(start, 16).ok()
    };
    // Each read gives whole lines, unless one is longer than the buffer.
    let (mut buffer, mut found) = ([0u8; 4096], None);
    while found.is_none()
        && let Ok(lines @ [_, ..]) = file.read(&mut buffer)
    {
        found = lines.split_inclusive(|&byte| byte == b'\n').find_map(parse);
    }
    found
}

/// Descriptors pass between processes over datagram sockets with these abstract names.
fn address_of(name: u64) -> Result<Address, Errno> {
    let mut text = heapless::Vec::<u8, 32>::new();
    _ = write!(text, "\0aqlite-{name:016x}");
    Address::new(&text).ok_or(libc::ENAMETOOLONG)
}

/// Sends `request` to the socket with this name, and takes its answer.
fn exchange(name: u64, request: &[u8], answer: &mut [u8]) -> Result<Message, Errno> {
    let socket = Descriptor::socket(libc::SOCK_DGRAM)?;
    socket.bind(&Address::ANY)?;
    let (file, len) = (socket.number(), size_of_val(&PATIENCE) as libc::socklen_t);
    for option in [libc::SO_SNDTIMEO, libc::SO_RCVTIMEO] {
        let patience = core::ptr::from_ref(&PATIENCE).cast();
        // SAFETY: the value has the length that is given.
        checked(unsafe { libc::setsockopt(file, libc::SOL_SOCKET, option, patience, len) })?;
    }
    socket.connect(&address_of(name)?)?;
    socket.send(request, [None; 2], None, 0)?;
    socket.receive(answer, 0)
}

// SAFETY: the files are the driver's own, and the kernel gives out each address once.
unsafe impl GpuDriver for Kfd {
    fn open(&self, node: DeviceNode) -> Result<c_int, Errno> {
        let path = match node {
            DeviceNode::Kfd => CText::new(format_args!("/dev/kfd")),
            DeviceNode::Render(minor) => CText::new(format_args!("/dev/dri/renderD{minor}")),
        };
        Descriptor::open(&path?, libc::O_RDWR).map(Descriptor::keep)
    }

    unsafe fn close(&self, file: c_int) -> bool {
        // SAFETY: the descriptor is ours to close. Linux frees it whatever the result, and these
        // files hold no written data that an error could concern.
        checked(unsafe { libc::close(file) }) != Err(libc::EBADF)
    }

    fn duplicate(&self, file: c_int) -> Result<c_int, Errno> {
        Descriptor::borrowed(file).duplicate(0).map(Descriptor::keep)
    }

    fn create_file(&self, len: usize) -> Result<c_int, Errno> {
        Descriptor::memfd(c"aqlite", len, 0).map(Descriptor::keep)
    }

    fn random(&self) -> Result<u64, Errno> {
        host::random()
    }

    fn listen(&self, name: u64) -> Result<c_int, Errno> {
        let socket = Descriptor::socket(libc::SOCK_DGRAM)?;
        socket.bind(&address_of(name)?).map(|()| socket.keep())
    }

    fn answer(&self, socket: c_int, may_wait: bool, find: Find<'_>) -> bool {
        let (socket, mut request) = (Descriptor::borrowed(socket), [0; 64]);
        let is_stopped = || poll([Some(&socket)], libc::POLLRDHUP, 0) == Ok([true]);
        let message = match socket.receive(&mut request, if may_wait { 0 } else { MSG_DONTWAIT }) {
            // Anyone can send an empty message, which is also what a socket that is shut down gives.
            Ok(message) if message.len > 0 || !is_stopped() => message,
            Ok(_) | Err(libc::EAGAIN) => return false,
            Err(errno) => {
                log!(Error, "other processes can no longer attach to shared memory: errno {errno}");
                return false;
            }
        };
        let (file, word) = find(request.get(..message.len).unwrap_or_default()).unwrap_or((-1, 0));
        let (file, to) = (Descriptor::new(file).ok(), Some(&message.sender));
        if let Err(errno) = socket.send(word.as_bytes(), [file.as_ref(), None], to, MSG_DONTWAIT) {
            log!(Warn, "a process that asked for shared memory got no answer: errno {errno}");
        }
        true
    }

    fn stop_answering(&self, socket: c_int) {
        if let Err(errno) = Descriptor::borrowed(socket).shut_down(libc::SHUT_RD) {
            log!(Error, "cannot stop answering other processes: errno {errno}");
        }
    }

    fn ask(&self, name: u64, request: &[u8]) -> aqlite_core::Result<(c_int, u64)> {
        let mut word: u64 = 0;
        match exchange(name, request, word.as_mut_bytes()) {
            Ok(Message { descriptors: [Some(file), _], .. }) => Ok((file.keep(), word)),
            Ok(Message { has_lost_descriptors: true, .. }) => Err(Error::File),
            Ok(_) | Err(libc::ECONNREFUSED | libc::EPIPE) => Err(Error::StaleHandle),
            Err(libc::EAGAIN) => Err(Error::Timeout),
            Err(_) => Err(Error::File),
        }
    }

    unsafe fn ioctl(&self, file: c_int, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        // SAFETY: this method's contract makes the argument fit the request.
        checked(unsafe { libc::ioctl(file, request as _, argument) }).map(drop)
    }

    fn read_topology(&self, path: fmt::Arguments<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
        let path = format_args!("/sys/devices/virtual/kfd/kfd/topology/{path}");
        read_file(path, buffer).map(<[u8]>::len)
    }

    fn reserve(&self, len: usize, align: usize, hint: usize) -> Result<usize, Errno> {
        let padded = len.checked_add(align - memory::page_size()).ok_or(errno::ENOMEM)?;
        let start = NOTHING.map(hint, padded)?.expose_provenance().get();
        let address = start.next_multiple_of(align);
        for padding in [start..address, address + len..start + padded] {
            if !padding.is_empty() {
                // SAFETY: the padding is part of the mapping just made, and nobody is told of it.
                unsafe { self.unmap(padding.start, padding.len()) };
            }
        }
        Ok(address)
    }

    unsafe fn map(&self, address: usize, len: usize, backing: Backing) -> Result<(), Errno> {
        let pages = match backing {
            Backing::Nothing => NOTHING,
            Backing::Zeros | Backing::Pinnable => Pages::ZEROS,
            Backing::Device { file, offset, is_writable: true } => Pages::shared(file, offset),
            Backing::Device { file, offset, .. } => {
                Pages { access: libc::PROT_READ, ..Pages::shared(file, offset) }
            }
        };
        // SAFETY: this method's contract makes the range ours, with contents that nothing needs.
        unsafe { pages.map_over(address, len) }?;
        if let Backing::Pinnable = backing
            && let Err(errno) = Advice::HugePage.give(address, len)
        {
            log!(Debug, "host memory gets no huge pages: madvise gave errno {errno}");
        }
        match backing {
            Backing::Nothing | Backing::Zeros => Ok(()),
            _ => self.keep_from_children(address, len),
        }
    }

    fn keep_from_children(&self, address: usize, len: usize) -> Result<(), Errno> {
        Advice::DontFork.give(address, len)
    }

    unsafe fn discard(&self, address: usize, len: usize) -> Result<(), Errno> {
        // SAFETY: this method's contract makes the contents unwanted.
        checked(unsafe { libc::madvise(pointer(address), len, libc::MADV_DONTNEED) }).map(drop)
    }

    unsafe fn unmap(&self, address: usize, len: usize) {
        // SAFETY: `reserve` mapped the range, and this method's contract makes it unused.
        unsafe { memory::unmap(pointer(address), len) };
    }

    /// A private mapping of a file in memory, which `/proc/self/maps` lists by its name.
    fn lasting_memory(&self, name: fmt::Arguments<'_>, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the path is terminated.
        checked(unsafe { libc::access(c"/dev/kfd".as_ptr(), libc::F_OK) }).ok()?;
        let name = CText::new(name).ok()?;
        if let Some(address) = find_mapping(name.to_str().ok()?) {
            return NonNull::new(pointer(address));
        }
        let file = Descriptor::memfd(&name, len, 0).ok()?;
        Pages { flags: libc::MAP_PRIVATE, ..Pages::shared(file.number(), 0) }.map(0, len).ok()
    }

    fn read_product_names(&self, buffer: &mut [u8]) -> usize {
        let read = |prefix: &str| {
            let names = read_file(format_args!("{prefix}/share/libdrm/amdgpu.ids"), buffer);
            names.ok().map(<[u8]>::len)
        };
        ["/opt/amdgpu", "/usr"].into_iter().find_map(read).unwrap_or(0)
    }

    fn time_suspended(&self) -> u64 {
        super::clock::time_suspended()
    }

    fn variable<'a>(&'a self, name: &'a CStr) -> Option<&'a [u8]> {
        host::variable(name).map(CStr::to_bytes)
    }
}
