//! The file that the `aqlite` command shares with a program, and the program's loaded ELF files.

use super::memory::{Pages, unmap};
use super::{Descriptor, host, read_link};
use aqlite_core::runtime::os::TraceSink;
use aqlite_core::runtime::probe::{CHANNEL_VARIABLE, Channel};
use core::ffi::{CStr, c_int, c_void};
use core::ptr::NonNull;

type Visit<'a> = &'a mut dyn FnMut(u64, u64, &[u8]);

pub struct CommandChannel;

// SAFETY: the memory is a shared mapping of a whole file.
unsafe impl TraceSink for CommandChannel {
    /// A privileged program takes no path from its environment.
    fn open(&self) -> Option<NonNull<[u8]>> {
        // SAFETY: the call takes no pointer.
        if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
            return None;
        }
        let file = Descriptor::open(host::variable(CHANNEL_VARIABLE)?, libc::O_RDWR).ok()?;
        let (len, mut pages) =
            (file.regular_size()?.try_into().ok()?, Pages::shared(file.number(), 0));
        // Only a file of a channel's size is read in, so that no record waits for a page.
        if len == size_of::<Channel>() {
            pages.flags |= libc::MAP_POPULATE;
        }
        Some(NonNull::slice_from_raw_parts(pages.map(0, len).ok()?, len))
    }

    unsafe fn close(&self, memory: NonNull<[u8]>) {
        // SAFETY: `open` mapped this range, and the caller has finished with it.
        unsafe { unmap(memory.as_ptr().cast(), memory.len()) }
    }

    fn thread_number(&self) -> u32 {
        super::sample_timer::thread_id()
    }

    fn for_each_module(&self, mut visit: Visit<'_>) {
        // SAFETY: `each` gets the visitor, for no longer than this call.
        unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
    }
}

unsafe extern "C" fn each(module: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
    const PROGRAM: &CStr = c"/proc/self/exe";
    // SAFETY: the C library describes a loaded file, and passes on the visitor.
    let (bias, segments, name, visit) = unsafe {
        let libc::dl_phdr_info { dlpi_addr, dlpi_name, dlpi_phdr, dlpi_phnum, .. } = *module;
        let name = if dlpi_name.is_null() { c"" } else { CStr::from_ptr(dlpi_name) };
        let segments = core::slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into());
        (dlpi_addr, segments, name, &mut *visit.cast::<Visit<'_>>())
    };
    let end = segments.iter().map(|segment| segment.p_vaddr + segment.p_memsz).max();
    let (mut buffer, mut path) = ([0; libc::PATH_MAX as usize], name.to_bytes());
    // The program itself has no name with glibc, and this one with musl.
    if name.is_empty() || name == PROGRAM {
        path = read_link(PROGRAM, &mut buffer).unwrap_or_default();
    }
    visit(bias as _, (bias + end.unwrap_or(0)) as _, path);
    0
}
