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

/// A place is a process and one of its descriptors.
fn own_place(file: c_int) -> u64 {
    u64::from(super::host::process_id()) << 32 | file as u64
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

/// Keeps the new descriptor `file`, if it is one and `is_good`. Returns its place.
fn keep_if(file: c_int, is_good: impl FnOnce() -> bool) -> Option<u64> {
    if file >= 0 && is_good() {
        return Some(own_place(file));
    }
    // SAFETY: nothing else knows of the descriptor.
    (file >= 0).then(|| unsafe { libc::close(file) }).and(None)
}

/// Opens the memfd of this name, and checks that it is what it claims to be.
fn open(name: PagesName, label: u64, size: libc::off_t) -> Option<PagesName> {
    let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK;
    // SAFETY: the path is a C string.
    let file = unsafe { libc::open(path_of(name, label)?.as_c_str().as_ptr(), flags) };
    // SAFETY: the calls take no pointer.
    let is_sealed = || unsafe {
        libc::fcntl(file, libc::F_GET_SEALS) & SEALS == SEALS
            && libc::lseek(file, 0, libc::SEEK_END) == size
    };
    // The owner may have closed the descriptor since the first look, and opened another file.
    let is_same = || path_of(PagesName { place: own_place(file), ..name }, label).is_some();
    Some(PagesName { place: keep_if(file, || is_same() && is_sealed())?, ..name })
}

/// Makes a memfd of `size` bytes that begins as `contents`. Pages of zeros take no memory.
fn create(label: u64, size: libc::off_t, contents: &[u8]) -> Option<PagesName> {
    let mut secret: u64 = 0;
    // SAFETY: the secret has this size.
    (unsafe { libc::getrandom((&raw mut secret).cast(), 8, 0) } == 8).then_some(())?;
    let name = Text::new(format_args!("{}", file_name(secret | 1, label)));
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    let file = unsafe { libc::memfd_create(name.as_c_str().as_ptr(), flags) };
    // SAFETY: the page is readable.
    let is_copied = |(page, offset): (&[u8], libc::off_t)| unsafe {
        page == [0; PAGE] || libc::pwrite(file, page.as_ptr().cast(), PAGE, offset) == PAGE as isize
    };
    // SAFETY: the calls take no pointer.
    let is_sealed = || unsafe {
        libc::ftruncate(file, size) == 0 && libc::fcntl(file, libc::F_ADD_SEALS, SEALS) == 0
    };
    let mut pages = contents.chunks_exact(PAGE).zip((0..).step_by(PAGE));
    Some(PagesName {
        place: keep_if(file, || is_sealed() && pages.all(is_copied))?,
        secret: secret | 1,
    })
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
        let size = pages.len() as libc::off_t;
        let name = match contents {
            Contents::Zeros => create(label, size, &[]).ok_or(Error::File),
            Contents::Copied => {
                // SAFETY: the pages are mapped, and nothing writes them meanwhile.
                let bytes =
                    unsafe { core::slice::from_raw_parts(pointer(pages.start), pages.len()) };
                create(label, size, bytes).ok_or(Error::File)
            }
            Contents::Named(name) => open(name, label, size).ok_or(Error::StaleHandle),
        }?;
        let file = name.place as c_int;
        // SAFETY: the contents have been copied or given up. Only this call knows of the descriptor.
        unsafe {
            if !map_over(&pages, libc::MAP_SHARED, file) {
                libc::close(file);
                return Err(Error::OutOfMemory);
            }
        }
        Ok(name)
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
