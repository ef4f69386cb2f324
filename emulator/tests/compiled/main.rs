//! The interpreter against LLVM's assembler, clang and the host. `.ci/run emulator` installs those
//! and runs this.

mod assembly;
mod decoding;
mod differential;
mod math_library;
mod programs;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::process::Command;

fn scratch_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("emulator-{name}"))
}

/// Writes `source` to a file called `name`, and compiles that to a shared object.
fn clang(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let (input, output) = (scratch_file(name), scratch_file(&format!("{name}.so")));
    std::fs::write(&input, source).unwrap();
    let mut command = Command::new("clang-19");
    command.args(["-w", "-ffp-contract=off", "-o"]).arg(&output).arg(&input).args(flags);
    assert!(command.status().unwrap().success(), "{command:?}");
    output
}

fn compile_for_gpu(name: &str, source: &str, flags: &[&str]) -> Vec<u8> {
    let target = ["-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1100", "-nogpulib"];
    std::fs::read(clang(name, source, &[&target, flags].concat())).unwrap()
}

/// Compiles for the host, and calls the `void host(const void *, void *)` there.
fn run_on_host<In, Out>(name: &str, source: &str, input: &[In], output: &mut [Out]) {
    let flags = ["-O0", "-shared", "-fPIC", "-Xclang", "-ffloat16-excess-precision=none", "-lm"];
    let path = CString::new(clang(name, source, &flags).to_str().unwrap()).unwrap();
    // SAFETY: each test's source defines this function, for buffers of the sizes that it passes.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", std::ffi::CStr::from_ptr(libc::dlerror()));
        let host: extern "C" fn(*const In, *mut Out) =
            std::mem::transmute(libc::dlsym(library, c"host".as_ptr()));
        host(input.as_ptr(), output.as_mut_ptr());
        libc::dlclose(library);
    }
}
