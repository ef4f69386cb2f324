//! Shared pages as sealed memfds. Another process opens one through `/proc`, which Linux allows only
//! to a process that may read the owner's memory anyway.

use super::futex::{self, Futex};
use super::memory::Pages;
use super::{CText, Descriptor, checked, clock, host, read_link};
use aqlite_core::runtime::PAGE;
use aqlite_core::runtime::os::{Contents, PagesName, SharedPages};
use aqlite_core::{Deadline, Error, Result, log};
use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::AtomicU32;

pub struct Memfds;

/// This process and one of its descriptors, as a [`PagesName`] has them.
fn place_of(descriptor: c_int) -> u64 {
    u64::from(host::process_id()) << 32 | descriptor as u64
}

fn file_name(secret: u64, label: u64) -> Option<CText> {
    CText::new(format_args!("aqlite-ipc-{secret:x}-{label:x}")).ok()
}

/// Where `/proc` has the descriptor, if that is the memfd with this secret and label.
fn path_of(PagesName { place, secret }: PagesName, label: u64) -> Option<CText> {
    let path = CText::new(format_args!("/proc/{}/fd/{}", place >> 32, place as u32)).ok()?;
    let buffer = &mut [0; 96];
    let name = read_link(&path, buffer)?.strip_prefix(b"/memfd:")?.strip_suffix(b" (deleted)")?;
    (name == file_name(secret, label)?.to_bytes()).then_some(path)
}

/// Opens the memfd of this name, and checks that it is what it claims to be. Returns its secret too.
fn open(name: PagesName, label: u64, size: usize) -> Option<(Descriptor, u64)> {
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_NONBLOCK;
    let file = Descriptor::open(&path_of(name, label)?, flags).ok()?;
    // The owner may have closed the descriptor since the first look, and opened another file.
    path_of(PagesName { place: place_of(file.number()), ..name }, label)?;
    (file.sealed_size() == Some(size)).then_some((file, name.secret))
}

/// Makes a memfd that begins as `contents`, and its secret. Pages of zeros take no memory.
fn create(label: u64, size: usize, contents: &[u8]) -> Option<(Descriptor, u64)> {
    let secret = host::random().ok()? | 1;
    let file = Descriptor::sealed_memfd(&file_name(secret, label)?, size).ok()?;
    for (page, offset) in contents.chunks_exact(PAGE).zip((0..).step_by(PAGE)) {
        if page != [0; PAGE] {
            file.write_all(Some(offset), page).ok()?;
        }
    }
    Some((file, secret))
}

impl SharedPages for Memfds {
    unsafe fn share(
        &self,
        pages: Range<usize>,
        contents: Contents,
        label: u64,
    ) -> Result<PagesName> {
        let (start, size) = (core::ptr::with_exposed_provenance(pages.start), pages.len());
        let (file, secret) = match contents {
            Contents::Zeros => create(label, size, &[]).ok_or(Error::File),
            Contents::Copied => {
                // SAFETY: the pages are mapped, and nothing writes them meanwhile.
                create(label, size, unsafe { core::slice::from_raw_parts(start, size) })
                    .ok_or(Error::File)
            }
            Contents::Named(name) => open(name, label, size).ok_or(Error::StaleHandle),
        }?;
        // SAFETY: the contents have been copied or given up.
        let mapped = unsafe { Pages::shared(file.number(), 0).map_over(pages.start, size) };
        // `unshare` closes the descriptor.
        mapped
            .map(|()| PagesName { place: place_of(file.keep()), secret })
            .or(Err(Error::OutOfMemory))
    }

    unsafe fn unshare(&self, pages: Range<usize>, name: PagesName) {
        // SAFETY: the pages are those of `share`, and are given up.
        if unsafe { Pages::ZEROS.map_over(pages.start, pages.len()) }.is_err() {
            log!(Error, "pages that were shared with another process cannot be unmapped");
        }
        drop(Descriptor::new(name.place as c_int));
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
        if checked(woken).is_err_and(|errno| errno != libc::EAGAIN) {
            // Before Linux 5.16 there is no such call, and the caller then looks every millisecond.
            futex::sleep(Deadline(clock::now() + 1_000_000));
        }
    }

    fn wake(&self, word: &AtomicU32) {
        Futex::Shared.wake(word);
    }
}
