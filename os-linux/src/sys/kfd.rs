//! Linux as a [`GpuDriver`].

mod socket;

use super::host::{self, open};
use super::memory::{self, errno as last_errno};
use aqlite_core::log;
use aqlite_core::runtime::os::{Backing, DeviceNode, Find, GpuDriver, errno};
use core::ffi::{CStr, c_int, c_void};
use core::fmt::{self, Write};
use core::ptr::{NonNull, with_exposed_provenance_mut as pointer};
use errno::Errno;

// The few architectures that number their errors differently have no amdkfd driver.
const _: () = assert!(errno::ETIME == libc::ETIME && errno::EALREADY == libc::EALREADY);

const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

struct Kfd;

/// The way to the driver.
pub fn driver() -> &'static dyn GpuDriver {
    &Kfd
}

/// Turns the -1 of a failed call into its error number.
fn checked(result: c_int) -> Result<c_int, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}

fn create_file(name: &CStr, len: usize) -> Result<c_int, Errno> {
    // SAFETY: the name is terminated, and the descriptor is closed only if it is not returned.
    unsafe {
        let file = checked(libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC))?;
        checked(libc::ftruncate64(file, len as i64))
            .map(|_| file)
            .inspect_err(|_| _ = Kfd.close(file))
    }
}

/// The address at which the file in memory called `name` is mapped.
fn find_mapping(name: &str) -> Option<usize> {
    let file = open(format_args!("/proc/self/maps"), libc::O_RDONLY).ok()?;
    // A line reads like `7f00-7f01 rw-p 00000000 00:01 42   /memfd:NAME (deleted)`.
    let parse = |line: &[u8]| {
        let line = str::from_utf8(line.strip_suffix(b" (deleted)\n")?).ok()?;
        let (start, _) = line.strip_suffix(name)?.strip_suffix(" /memfd:")?.split_once('-')?;
        usize::from_str_radix(start, 16).ok()
    };
    // Each read gives whole lines, unless one is longer than the buffer.
    let (mut buffer, mut found) = ([0u8; 4096], None);
    while found.is_none() {
        // SAFETY: the buffer is writable for its length.
        let count = unsafe { libc::read(file, buffer.as_mut_ptr().cast(), buffer.len()) };
        let Some(lines @ [_, ..]) = buffer.get(..count as usize) else { break };
        found = lines.split_inclusive(|&byte| byte == b'\n').find_map(parse);
    }
    // SAFETY: the file was opened above, and is not used again.
    unsafe { Kfd.close(file) };
    found
}

// SAFETY: the files are the driver's own, and the kernel gives out each address once.
unsafe impl GpuDriver for Kfd {
    fn open(&self, node: DeviceNode) -> Result<c_int, Errno> {
        match node {
            DeviceNode::Kfd => open(format_args!("/dev/kfd"), libc::O_RDWR),
            DeviceNode::Render(minor) => {
                open(format_args!("/dev/dri/renderD{minor}"), libc::O_RDWR)
            }
        }
    }

    unsafe fn close(&self, file: c_int) -> bool {
        // SAFETY: the descriptor is ours to close. Linux frees it whatever the result, and these
        // files hold no written data that an error could concern.
        checked(unsafe { libc::close(file) }) != Err(libc::EBADF)
    }

    fn duplicate(&self, file: c_int) -> Result<c_int, Errno> {
        // SAFETY: the call takes no address.
        checked(unsafe { libc::fcntl(file, libc::F_DUPFD_CLOEXEC, 0) })
    }

    fn create_file(&self, len: usize) -> Result<c_int, Errno> {
        create_file(c"aqlite", len)
    }

    fn random(&self) -> Result<u64, Errno> {
        let mut number = 0u64;
        // SAFETY: the number is writable. So few bytes come whole, or not at all.
        checked(unsafe { libc::getrandom((&raw mut number).cast(), 8, 0) } as c_int).map(|_| number)
    }

    fn listen(&self, name: u64) -> Result<c_int, Errno> {
        socket::listen(name)
    }

    fn answer(&self, socket: c_int, may_wait: bool, find: Find<'_>) -> bool {
        socket::answer(socket, may_wait, find)
    }

    fn stop_answering(&self, socket: c_int) {
        socket::stop_answering(socket);
    }

    fn ask(&self, name: u64, request: &[u8]) -> aqlite_core::Result<(c_int, u64)> {
        socket::ask(name, request)
    }

    unsafe fn ioctl(&self, file: c_int, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        // SAFETY: this method's contract makes the argument fit the request.
        checked(unsafe { libc::ioctl(file, request as _, argument) }).map(drop)
    }

    fn read_topology(&self, path: fmt::Arguments<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
        let path = format_args!("/sys/devices/virtual/kfd/kfd/topology/{path}");
        host::read(path, buffer).map(<[u8]>::len)
    }

    fn reserve(&self, len: usize, align: usize, hint: usize) -> Result<usize, Errno> {
        let padded = len.checked_add(align - memory::page_size()).ok_or(errno::ENOMEM)?;
        // SAFETY: without MAP_FIXED the kernel replaces nothing.
        let start = unsafe { libc::mmap(pointer(hint), padded, libc::PROT_NONE, ANONYMOUS, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(last_errno());
        }
        let start = start.expose_provenance();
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
        const WRITABLE: c_int = libc::PROT_READ | libc::PROT_WRITE;
        let (access, flags, file, offset) = match backing {
            Backing::Nothing => (libc::PROT_NONE, ANONYMOUS, -1, 0),
            Backing::Zeros | Backing::Pinnable => (WRITABLE, ANONYMOUS, -1, 0),
            Backing::Device { file, offset, is_writable } => (
                if is_writable { WRITABLE } else { libc::PROT_READ },
                libc::MAP_SHARED,
                file,
                offset,
            ),
        };
        let start = pointer(address);
        // SAFETY: this method's contract makes the range ours, with contents that nothing needs.
        let mapped = unsafe {
            libc::mmap64(start, len, access, flags | libc::MAP_FIXED, file, offset as i64)
        };
        if mapped == libc::MAP_FAILED {
            return Err(last_errno());
        }
        // SAFETY: the advice changes no contents.
        let advise = |advice: c_int| checked(unsafe { libc::madvise(start, len, advice) });
        if let Backing::Pinnable = backing
            && let Err(errno) = advise(libc::MADV_HUGEPAGE)
        {
            log!(Debug, "host memory gets no huge pages: madvise gave errno {errno}");
        }
        match backing {
            Backing::Nothing | Backing::Zeros => Ok(()),
            _ => self.keep_from_children(address, len),
        }
    }

    fn keep_from_children(&self, address: usize, len: usize) -> Result<(), Errno> {
        // SAFETY: the advice changes nothing in this process.
        checked(unsafe { libc::madvise(pointer(address), len, libc::MADV_DONTFORK) }).map(drop)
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
        let mut text = heapless::String::<64>::new();
        write!(text, "{name}\0").ok()?;
        // SAFETY: the path is terminated.
        checked(unsafe { libc::access(c"/dev/kfd".as_ptr(), libc::F_OK) }).ok()?;
        if let Some(address) = find_mapping(text.trim_end_matches('\0')) {
            return NonNull::new(pointer(address));
        }
        let file = create_file(CStr::from_bytes_with_nul(text.as_bytes()).ok()?, len).ok()?;
        // SAFETY: the kernel chooses the address, and the descriptor is not used again.
        unsafe {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let base = libc::mmap(pointer(0), len, access, libc::MAP_PRIVATE, file, 0);
            self.close(file);
            NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED)
        }
    }

    fn read_product_names(&self, buffer: &mut [u8]) -> usize {
        let read = |prefix: &str| {
            let names = host::read(format_args!("{prefix}/share/libdrm/amdgpu.ids"), buffer);
            names.ok().map(<[u8]>::len)
        };
        ["/opt/amdgpu", "/usr"].into_iter().find_map(read).unwrap_or(0)
    }

    fn time_suspended(&self) -> u64 {
        super::clock::time_suspended()
    }

    fn variable(&self, name: &CStr) -> Option<&[u8]> {
        // SAFETY: the name is terminated.
        let value = unsafe { libc::getenv(name.as_ptr()) };
        // SAFETY: a value is a C string, which lives until the program changes its environment.
        (!value.is_null()).then(|| unsafe { CStr::from_ptr(value) }.to_bytes())
    }
}
