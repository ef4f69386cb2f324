//! Shared pages as sealed memfds. Another process opens one through `/proc`, which Linux allows only
//! to a process that may read the owner's memory anyway.

use super::{clock, memory};
use aqlite_core::runtime::PAGE;
use aqlite_core::runtime::os::{Contents, PagesName, SharedPages};
use aqlite_core::{Deadline, Error, Result, log};
use core::ffi::{CStr, c_int};
use core::fmt::{self, Write};
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut as pointer;
use core::sync::atomic::AtomicU32;

const SEALS: c_int = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;

pub struct Memfds;

/// An open file descriptor.
#[derive(Debug)]
pub struct Descriptor(pub c_int);

impl Descriptor {
    /// Takes over what a system call has returned, unless that has failed.
    pub fn new(result: c_int) -> Option<Self> {
        (result >= 0).then(|| Self(result))
    }

    /// A memfd of `size` zeros, whose size nobody can change.
    pub fn sealed_memfd(name: &CStr, size: libc::off_t) -> Option<Self> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name has its terminator, and the other calls take no pointer.
        unsafe {
            Self::new(libc::memfd_create(name.as_ptr(), flags)).filter(|file| {
                libc::ftruncate(file.0, size) == 0
                    && libc::fcntl(file.0, libc::F_ADD_SEALS, SEALS) == 0
            })
        }
    }

    /// The file's size, if it can never shrink.
    pub fn sealed_size(&self) -> Option<usize> {
        // SAFETY: the calls take no pointer.
        let (seals, size) = unsafe {
            (libc::fcntl(self.0, libc::F_GET_SEALS), libc::lseek(self.0, 0, libc::SEEK_END))
        };
        size.try_into().ok().filter(|_| seals >= 0 && seals & libc::F_SEAL_SHRINK != 0)
    }

    /// This process and the descriptor, as a [`PagesName`] has them.
    fn place(&self) -> u64 {
        u64::from(super::host::process_id()) << 32 | self.0 as u64
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this owns the descriptor, which Linux releases even if the call fails.
        unsafe { libc::close(self.0) };
    }
}

/// A string with room for any of this file's names.
struct Text(heapless::String<96>);

impl Text {
    fn new(text: fmt::Arguments<'_>) -> Self {
        let mut string = heapless::String::new();
        _ = write!(string, "{text}\0");
        Self(string)
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(self.0.as_bytes()).unwrap_or_default()
    }
}

fn file_name(secret: u64, label: u64) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "aqlite-ipc-{secret:x}-{label:x}"))
}

/// Where `/proc` has the descriptor, if that is the memfd with this secret and label.
fn path_of(PagesName { place, secret }: PagesName, label: u64) -> Option<Text> {
    let path = Text::new(format_args!("/proc/{}/fd/{}", place >> 32, place as u32));
    let expected = Text::new(format_args!("/memfd:{} (deleted)", file_name(secret, label)));
    let mut target = [0u8; 96];
    // SAFETY: the path is a C string, and the length leaves the buffer's last 0.
    unsafe { libc::readlink(path.as_c_str().as_ptr(), target.as_mut_ptr().cast(), 95) };
    (CStr::from_bytes_until_nul(&target) == Ok(expected.as_c_str())).then_some(path)
}

/// Opens the memfd of this name, and checks that it is what it claims to be. Returns its secret too.
fn open(name: PagesName, label: u64, size: usize) -> Option<(Descriptor, u64)> {
    let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK;
    // SAFETY: the path is a C string.
    let file =
        Descriptor::new(unsafe { libc::open(path_of(name, label)?.as_c_str().as_ptr(), flags) })?;
    // The owner may have closed the descriptor since the first look, and opened another file.
    path_of(PagesName { place: file.place(), ..name }, label)?;
    (file.sealed_size() == Some(size)).then_some((file, name.secret))
}

/// Makes a memfd that begins as `contents`, and its secret. Pages of zeros take no memory.
fn create(label: u64, size: usize, contents: &[u8]) -> Option<(Descriptor, u64)> {
    let mut secret: u64 = 0;
    // SAFETY: the secret has this size.
    (unsafe { libc::getrandom((&raw mut secret).cast(), 8, 0) } == 8).then_some(())?;
    let name = Text::new(format_args!("{}", file_name(secret | 1, label)));
    let file = Descriptor::sealed_memfd(name.as_c_str(), size as libc::off_t)?;
    // SAFETY: the page is readable.
    let is_copied = |(page, offset): (&[u8], libc::off_t)| unsafe {
        page == [0; PAGE]
            || libc::pwrite(file.0, page.as_ptr().cast(), PAGE, offset) == PAGE as isize
    };
    contents
        .chunks_exact(PAGE)
        .zip((0..).step_by(PAGE))
        .all(is_copied)
        .then_some((file, secret | 1))
}

/// # Safety
/// The caller gives up the contents of `pages`.
unsafe fn map_over(pages: &Range<usize>, flags: c_int, file: c_int) -> bool {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_FIXED);
    // SAFETY: only those pages are replaced.
    unsafe {
        libc::mmap(pointer(pages.start), pages.len(), access, flags, file, 0) != libc::MAP_FAILED
    }
}

impl SharedPages for Memfds {
    unsafe fn share(
        &self,
        pages: Range<usize>,
        contents: Contents,
        label: u64,
    ) -> Result<PagesName> {
        let size = pages.len();
        let (file, secret) = match contents {
            Contents::Zeros => create(label, size, &[]).ok_or(Error::File),
            Contents::Copied => {
                // SAFETY: the pages are mapped, and nothing writes them meanwhile.
                let bytes =
                    unsafe { core::slice::from_raw_parts(pointer(pages.start), pages.len()) };
                create(label, size, bytes).ok_or(Error::File)
            }
            Contents::Named(name) => open(name, label, size).ok_or(Error::StaleHandle),
        }?;
        // SAFETY: the contents have been copied or given up.
        if !unsafe { map_over(&pages, libc::MAP_SHARED, file.0) } {
            return Err(Error::OutOfMemory);
        }
        // `unshare` closes the descriptor.
        Ok(PagesName { place: core::mem::ManuallyDrop::new(file).place(), secret })
    }

    unsafe fn unshare(&self, pages: Range<usize>, name: PagesName) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the pages and the descriptor are those of `share`, and are given up.
        unsafe {
            if !map_over(&pages, flags, -1) {
                log!(Error, "pages that were shared with another process cannot be unmapped");
            }
            libc::close(name.place as c_int);
        }
    }

    fn wait_for_any(&self, words: &mut dyn Iterator<Item = (&AtomicU32, u32)>) {
        // A `futex_waitv`: the value, the address, and the flag for a shared word of 32 bits.
        let waiter = |(word, value): (&AtomicU32, u32)| {
            let [low, high] = if cfg!(target_endian = "little") { [2u64, 0] } else { [0, 2] };
            [value.into(), word.as_ptr().addr() as u64, low | high << 32]
        };
        let waiters = heapless::Vec::<[u64; 3], 128>::from_iter(words.map(waiter).take(128));
        // SAFETY: the kernel only reads the array and the words.
        let woken = unsafe {
            libc::syscall(libc::SYS_futex_waitv, waiters.as_ptr(), waiters.len(), 0, 0usize, 0)
        };
        if woken < 0 && memory::errno() != libc::EAGAIN {
            // Before Linux 5.16 there is no such call, and the caller then looks every millisecond.
            wait(&AtomicU32::new(0), 0, Deadline(clock::now() + 1_000_000));
        }
    }

    fn wake(&self, word: &AtomicU32) {
        wake(word);
    }
}

/// Sleeps if `word`, which other processes may map, holds `expected`. It may return early.
pub fn wait(word: &AtomicU32, expected: u32, deadline: Deadline) {
    // The bitset form is the one that takes an absolute monotonic time.
    let (operation, any) = (libc::FUTEX_WAIT_BITSET, libc::FUTEX_BITSET_MATCH_ANY);
    let time = clock::timespec(deadline.0);
    // SAFETY: the kernel only reads the word and the time.
    unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), operation, expected, &time, 0usize, any)
    };
}

/// Wakes all that sleep on `word`, in every process.
pub fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
