//! Shared pages as sealed memfds. Another process opens one through `/proc`, which Linux allows only
//! to a process that may read the owner's memory anyway.

use super::{clock, memory};
use aqlite_core::runtime::os::{IpcSignalHandle, SharedPages};
use aqlite_core::{Deadline, Error, Result, log};
use core::ffi::{CStr, c_int};
use core::fmt::{self, Write};
use core::ptr::NonNull;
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

/// Where `/proc` has the handle's descriptor, if that is the memfd with the handle's secret name.
fn path_of(IpcSignalHandle([process, descriptor, secret @ ..]): &IpcSignalHandle) -> Option<Text> {
    let path = Text::new(format_args!("/proc/{process}/fd/{descriptor}"));
    let expected = Text::new(format_args!("/memfd:{} (deleted)", name(secret)));
    let mut target = [0u8; 96];
    // SAFETY: the path is a C string, and the length leaves the buffer's last 0.
    unsafe { libc::readlink(path.as_c_str().as_ptr(), target.as_mut_ptr().cast(), 95) };
    (CStr::from_bytes_until_nul(&target) == Ok(expected.as_c_str())).then_some(path)
}

fn name(secret: &[u32; 6]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        f.write_str("aqlite-signal-")?;
        secret.iter().try_for_each(|word| write!(f, "{word:08x}"))
    })
}

/// Opens the memfd that `from` names, or makes one, and checks that it is what it claims to be.
fn open(from: Option<&IpcSignalHandle>) -> Result<IpcSignalHandle> {
    let (size, refusal) =
        (memory::page_size() as libc::off_t, from.map_or(Error::File, |_| Error::StaleHandle));
    let mut handle = from.copied().unwrap_or(IpcSignalHandle([0; 8]));
    let [process, descriptor, secret @ ..] = &mut handle.0;
    // SAFETY: the strings are C strings, the secret is writable, and the descriptor is new.
    unsafe {
        let file = if let Some(from) = from {
            let flags = libc::O_RDWR | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK;
            libc::open(path_of(from).ok_or(refusal)?.as_c_str().as_ptr(), flags)
        } else if libc::getrandom(secret.as_mut_ptr().cast(), size_of_val(secret), 0) > 0 {
            let name = Text::new(format_args!("{}", name(secret)));
            libc::memfd_create(
                name.as_c_str().as_ptr(),
                libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
            )
        } else {
            -1
        };
        (*process, *descriptor) = (libc::getpid() as u32, u32::try_from(file).or(Err(refusal))?);
        let is_made = from.is_some()
            || (libc::ftruncate(file, size) == 0
                && libc::fcntl(file, libc::F_ADD_SEALS, SEALS) == 0);
        // The owner may have closed the descriptor since the first look, and opened another file.
        if is_made
            && (from.is_none() || path_of(&handle).is_some())
            && libc::fcntl(file, libc::F_GET_SEALS) & SEALS == SEALS
            && libc::lseek(file, 0, libc::SEEK_END) == size
        {
            return Ok(handle);
        }
        libc::close(file);
    }
    Err(refusal)
}

/// # Safety
/// The caller gives up the contents of `page`.
unsafe fn map_over(page: NonNull<u8>, flags: c_int, file: c_int) -> bool {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_FIXED);
    // SAFETY: only that page is replaced.
    unsafe {
        libc::mmap(page.as_ptr().cast(), memory::page_size(), access, flags, file, 0)
            != libc::MAP_FAILED
    }
}

impl SharedPages for Memfds {
    unsafe fn share(
        &self,
        page: NonNull<u8>,
        from: Option<&IpcSignalHandle>,
    ) -> Result<IpcSignalHandle> {
        let handle = open(from)?;
        // SAFETY: the caller gives up the page's contents, and `open` made the descriptor.
        unsafe {
            if !map_over(page, libc::MAP_SHARED, handle.0[1] as c_int) {
                self.unshare(page, &handle);
                return Err(Error::OutOfMemory);
            }
        }
        Ok(handle)
    }

    unsafe fn unshare(&self, page: NonNull<u8>, handle: &IpcSignalHandle) {
        // SAFETY: the page and the descriptor are those of `share`, and are given up.
        unsafe {
            if !map_over(page, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1) {
                log!(Error, "the page of a shared signal cannot be unmapped");
            }
            libc::close(handle.0[1] as c_int);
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
