//! Loads the libraries that `HSA_TOOLS_LIB` names.
//!
//! A library that has accepted stays loaded for good: even `hsa_shut_down` may return through it.

use super::life::Life;
use super::process::variable;
use super::tools::{self, AQLITE_MAX_TOOLS, aqlite_tool_load_t, aqlite_tool_unload_t};
use crate::prelude::*;
use aqlite_core::log::{self, Level, Text};
use core::ffi::CStr;
use core::mem::transmute;
use heapless::Vec;

/// Room for the variable's text.
const MAX_BYTES: usize = 8192;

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
    let declined = match on_load {
        Some(_) => c"its OnLoad declined, or there are too many tools",
        None => c"it has no OnLoad",
    };
    tools::attach(life, on_load, on_unload, failed).or(Err(declined))
}

/// A warning, which ROCr's variable shows whatever the log's level.
fn report(name: &CStr, cause: &CStr) {
    if variable(c"HSA_TOOLS_REPORT_LOAD_FAILURE") == Some(b"1") || log::is_enabled(Level::Warn) {
        let (name, cause) = (Text(name.to_bytes()), Text(cause.to_bytes()));
        log::write(Level::Warn, format_args!("cannot load {name}: {cause}"));
    }
}
