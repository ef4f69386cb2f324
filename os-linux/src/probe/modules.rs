//! The ELF files that the process has loaded, with which the command turns addresses into names.

use core::ffi::{CStr, c_int, c_void};

type Visit<'a> = &'a mut dyn FnMut(u64, u64, &[u8]);

/// Calls `visit` with each file's load bias, its end in memory, and its path.
pub fn for_each(mut visit: Visit<'_>) {
    // SAFETY: `each` gets the visitor, for no longer than this call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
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
