//! The file that the `aqlite` command shares with a program, and the program's loaded ELF files.

use super::memory::unmap;
use aqlite_core::runtime::os::TraceSink;
use aqlite_core::runtime::probe::CHANNEL_VARIABLE;
use core::ffi::{CStr, c_int, c_void};
use core::ptr::{self, NonNull};

type Visit<'a> = &'a mut dyn FnMut(u64, u64, &[u8]);

pub struct CommandChannel;

// SAFETY: the memory is a shared mapping of a whole file.
unsafe impl TraceSink for CommandChannel {
    /// A privileged program takes no path from its environment.
    fn open(&self) -> Option<NonNull<[u8]>> {
        // SAFETY: the variable is a C string, and the kernel chooses an unused address.
        unsafe {
            let path = libc::getenv(CHANNEL_VARIABLE.as_ptr());
            if path.is_null() || libc::getauxval(libc::AT_SECURE) != 0 {
                return None;
            }
            let file = libc::open(path, libc::O_RDWR | libc::O_CLOEXEC);
            if file < 0 {
                return None;
            }
            let len = usize::try_from(libc::lseek(file, 0, libc::SEEK_END)).unwrap_or(0);
            // Only a file of a channel's size is read in, so that no record waits for a page.
            let is_channel = len == size_of::<aqlite_core::runtime::probe::Channel>();
            let flags = libc::MAP_SHARED | if is_channel { libc::MAP_POPULATE } else { 0 };
            let start = libc::mmap(
                ptr::null_mut(),
                len,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                file,
                0,
            );
            libc::close(file);
            let start = NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED)?;
            Some(NonNull::slice_from_raw_parts(start, len))
        }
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

unsafe extern "C" fn each(
    module: *mut libc::dl_phdr_info,
    _size: usize,
    visit: *mut c_void,
) -> c_int {
    let mut own_path = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the C library describes a loaded file, and the buffer is writable for its length.
    unsafe {
        let module = &*module;
        let segments =
            core::slice::from_raw_parts(module.dlpi_phdr, usize::from(module.dlpi_phnum));
        let end = segments.iter().map(|segment| segment.p_vaddr + segment.p_memsz).max();
        let mut path =
            module.dlpi_name.as_ref().map_or(&[][..], |name| CStr::from_ptr(name).to_bytes());
        // The program itself has no name with glibc, and this one with musl.
        if path.is_empty() || path == b"/proc/self/exe" {
            let length = libc::readlink(
                c"/proc/self/exe".as_ptr(),
                own_path.as_mut_ptr().cast(),
                own_path.len(),
            );
            path = own_path.get(..length as usize).unwrap_or_default();
        }
        (*visit.cast::<Visit<'_>>())(
            module.dlpi_addr as _,
            (module.dlpi_addr + end.unwrap_or(0)) as _,
            path,
        );
    }
    0
}
