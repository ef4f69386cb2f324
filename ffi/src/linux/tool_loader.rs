//! Loads the libraries that `HSA_TOOLS_LIB` names.
//!
//! A library that has accepted stays loaded for good: even `hsa_shut_down` may return through it.

use super::instance::Life;
use super::tools::{self, AQLITE_MAX_TOOLS, aqlite_tool_load_t, aqlite_tool_unload_t};
use crate::prelude::*;
use core::ffi::CStr;
use core::mem::transmute;
use heapless::Vec;

/// Room for the variable's text.
const MAX_BYTES: usize = 8192;

fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` gives null or a C string. A set-user-id program must not obey it.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null() && libc::getauxval(libc::AT_SECURE) == 0)
            .then(|| CStr::from_ptr(value).to_bytes())
    }
}

/// Ends each name with a zero byte. Spaces separate names, except in quotes or after a backslash.
fn split(list: &[u8], names: &mut Vec<u8, MAX_BYTES>) -> Result<(), u8> {
    let (mut bytes, mut quoted) = (list.iter().copied(), false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'\\' => names.push(bytes.next().unwrap_or(0))?,
            b' ' if !quoted => names.push(0)?,
            _ => names.push(byte)?,
        }
    }
    names.push(0)
}

/// As in ROCr, a library that fails does not fail `hsa_init`; those after it are told its name.
pub fn load_all(life: &Life) {
    if let Some(list) = variable(c"HSA_TOOLS_LIB") {
        load_listed(life, list);
    }
}

#[inline(never)]
fn load_listed(life: &Life, list: &[u8]) {
    let mut names = Vec::new();
    if split(list, &mut names).is_err() {
        return report(c"HSA_TOOLS_LIB", c"the list is too long");
    }
    let mut loaded = Vec::<*mut c_void, AQLITE_MAX_TOOLS>::new();
    let mut failed = Vec::<*const c_char, AQLITE_MAX_TOOLS>::new();
    let names = names.split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul);
    for name in names.filter(|name| !name.is_empty()) {
        // SAFETY: the user has asked for this library to run.
        let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
        let outcome = if library.is_null() {
            // SAFETY: after a failure, `dlerror` gives a C string.
            Err(unsafe { CStr::from_ptr(libc::dlerror()) })
        } else if loaded.contains(&library) {
            Ok(())
        } else {
            start(life, library, &failed).inspect(|()| _ = loaded.push(library))
        };
        if let Err(cause) = outcome {
            report(name, cause);
            _ = failed.push(name.as_ptr());
        }
    }
}

fn start(life: &Life, library: *mut c_void, failed: &[*const c_char]) -> Result<(), &'static CStr> {
    // SAFETY: a tool's functions have these types, and a missing one becomes `None`.
    let (on_load, on_unload) = unsafe {
        (
            transmute::<*mut c_void, aqlite_tool_load_t>(libc::dlsym(library, c"OnLoad".as_ptr())),
            transmute::<*mut c_void, aqlite_tool_unload_t>(libc::dlsym(
                library,
                c"OnUnload".as_ptr(),
            )),
        )
    };
    tools::attach(life, on_load, on_unload, failed).map_err(|failure| match failure {
        HSA_STATUS_ERROR_INVALID_ARGUMENT => c"it has no OnLoad",
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => c"too many tools",
        _ => c"its OnLoad declined",
    })
}

fn report(name: &CStr, cause: &CStr) {
    if variable(c"HSA_TOOLS_REPORT_LOAD_FAILURE").is_some_and(|value| value == b"1") {
        for part in [c"aqlite: cannot load ", name, c": ", cause, c"\n"] {
            // SAFETY: the bytes are readable.
            unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.count_bytes()) };
        }
    }
}
