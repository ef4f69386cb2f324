//! Loads tools: those of rocprofiler-register, or the libraries that `HSA_TOOLS_LIB` names.
//!
//! A library that has accepted stays loaded for good: even `hsa_shut_down` may return through it.

use crate::boundary::api_table::{self, HsaApiTable};
use crate::host::variable;
use crate::hsa::life::{AQLITE_MAX_TOOLS, Life, aqlite_tool_unload_t};
use crate::hsa::tools::{self, aqlite_tool_load_t};
use crate::prelude::*;
use aqlite_core::log::{self, Level, Text};
use core::ffi::CStr;
use core::mem::transmute;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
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
    // As in ROCr, a profiler that takes the table turns the older kind of tool off by default.
    const OFF: [&[u8]; 6] = [b"0", b"off", b"false", b"no", b"n", b"f"];
    let is_off = |value: &[u8]| OFF.iter().any(|off| value.eq_ignore_ascii_case(off));
    if is_profiler_present()
        && register_with_profiler()
        && variable(c"HSA_TOOLS_ROCPROFILER_V1_TOOLS").is_none_or(is_off)
    {
        return;
    }
    if let Some(list) = variable(c"HSA_TOOLS_LIB") {
        load_listed(life, list);
    }
}

// The address of a rocprofiler tool's entry point, or null. `dlsym` would allocate when it fails.
core::arch::global_asm!(
    ".weak rocprofiler_configure",
    ".pushsection .data.rel.ro.__aqlite_profiler, \"aw\"",
    ".globl __aqlite_profiler",
    ".hidden __aqlite_profiler",
    ".p2align 3",
    "__aqlite_profiler: .dc.a rocprofiler_configure",
    ".popsection",
);

/// Whether rocprofiler-register would find a tool. Most processes so never load that library.
fn is_profiler_present() -> bool {
    unsafe extern "C" {
        safe static __aqlite_profiler: usize;
    }
    let is_asked_for = [c"ROCP_TOOL_LIBRARIES", c"ROCPROFILER_REGISTER_FORCE_LOAD"]
        .into_iter()
        .any(|name| variable(name).is_some());
    (__aqlite_profiler != 0 || is_asked_for)
        && variable(c"HSA_TOOLS_DISABLE_REGISTER") != Some(b"1")
}

/// Offers the API table to rocprofiler-register, and returns whether a tool took it.
#[cold]
fn register_with_profiler() -> bool {
    type Version = extern "C" fn() -> u32;
    type Register = unsafe extern "C" fn(
        *const c_char,
        Version,
        u32,
        *mut *mut HsaApiTable,
        u64,
        *mut u64,
    ) -> c_int;
    /// That of ROCr 7.2.4's library, 1.18.0.
    extern "C" fn version() -> u32 {
        11800
    }
    const LIBRARY: &CStr = c"librocprofiler-register.so.0";
    /// The library may keep the address of this pointer.
    static TABLE: AtomicPtr<HsaApiTable> = AtomicPtr::new(core::ptr::null_mut());

    // SAFETY: the user has asked for a profiler, and that library's function has this type.
    let register: Option<Register> = unsafe {
        let library = libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_LAZY);
        let name = c"rocprofiler_register_library_api_table";
        library.as_mut().and_then(|library| transmute(libc::dlsym(library, name.as_ptr())))
    };
    let Some(register) = register else {
        let library = Text(LIBRARY.to_bytes());
        aqlite_core::log!(Error, "a profiler is present, but {library} cannot be loaded");
        return false;
    };
    // Relaxed: the life lock orders starts.
    TABLE.store(api_table::open(), Relaxed);
    // SAFETY: the name is a C string, there is one table, and the identifier is one word.
    let status =
        unsafe { register(c"hsa".as_ptr(), version, version(), TABLE.as_ptr(), 1, &mut 0) };
    if status != 0 {
        aqlite_core::log!(Warn, "rocprofiler-register did not take the API table: status {status}");
        api_table::close();
    }
    status == 0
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
    #[allow(clippy::missing_transmute_annotations, reason = "the binding has the types")]
    let (on_load, on_unload): (aqlite_tool_load_t, aqlite_tool_unload_t) = unsafe {
        let find = |name: &CStr| libc::dlsym(library, name.as_ptr());
        (transmute(find(c"OnLoad")), transmute(find(c"OnUnload")))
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
