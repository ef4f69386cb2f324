//! Builds C programs against the installed libraries, and runs them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Cargo's target folder: test programs run from `PROFILE/deps` inside it.
fn target_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(3).unwrap().into()
}

/// Runs a command that must succeed, and returns its standard output and standard error.
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into());
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    (out, err)
}

/// The sanitizer that `tests/sanitize` has built everything with, if it runs this.
fn sanitizer() -> Option<String> {
    std::env::var("AQLITE_SANITIZER").ok()
}

/// Runs `make install` with these settings, into a prefix of this name.
fn install(name: &str, settings: &[&str]) -> PathBuf {
    let prefix = target_folder().join(name);
    fs::create_dir_all(&prefix).unwrap();
    // Every build comes through the same file of Cargo's.
    let lock = File::create(target_folder().join("c-tests.lock")).unwrap();
    lock.lock().unwrap();
    succeed(
        Command::new("make")
            .args(["-s", "install", "-C"])
            .arg(repository().join("ffi"))
            .args(settings)
            .env("PREFIX", &prefix)
            .env("CARGO_TARGET_DIR", target_folder())
            .env_remove("RUSTFLAGS"),
    );
    prefix
}

/// The prefix into which `make install` has put this tree's libraries.
pub fn prefix() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    PREFIX.get_or_init(|| match sanitizer() {
        Some(_) => target_folder().join("c-tests"),
        None => install("c-tests", &["EMULATOR="]),
    })
}

/// The same for the HSA library with no OS.
fn no_os_prefix() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    let build = format!("BUILD={}", target_folder().join("c-no-os/build").display());
    PREFIX
        .get_or_init(|| install("c-no-os", &["FEATURES=hsa cpu-agent code-object stream", &build]))
}

/// The installed drop-in library.
pub fn shared_library() -> PathBuf {
    prefix().join("lib/aqlite/libhsa-runtime64.so.1")
}

/// What to make of a C file.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    /// A fully static program.
    Static,
    /// A program that needs the drop-in library.
    Shared,
    /// A program that is not linked to aqlite, and may open it.
    Neither,
    /// A tool library.
    Tool,
    /// A program on the library with no OS, whose port may give it threads.
    NoOs {
        /// Whether the port has `spawn` and `join`.
        threads: bool,
    },
}

/// Compiles `source`, a path from the repository's root. A warning fails, from the linker too.
pub fn compile(source: &str, link: Link) -> PathBuf {
    let prefix = if let Link::NoOs { .. } = link { no_os_prefix() } else { prefix() };
    let output = prefix.join(format!("{}.{link:?}", source.replace('/', "-")));
    let libraries = prefix.join("lib");
    let drop_in = libraries.join("aqlite");
    let mut cc = Command::new(if sanitizer().is_some() { "clang-19" } else { "cc" });
    if let Some(name) = sanitizer() {
        cc.args([&format!("-fsanitize={name}"), "-fuse-ld=lld"]);
    }
    cc.args(["-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]);
    // A released program cannot change, and GCC warns about a comma after an atomic in one of them.
    cc.args(source.starts_with("tests/released").then_some("-Wno-unused-value"));
    cc.arg("-I").arg(prefix.join("include")).arg(repository().join(source));
    // Tests that share a program may compile and run it at the same time.
    let unfinished = output.with_extension(format!("{:?}", std::thread::current().id()));
    cc.arg("-o").arg(&unfinished);
    match link {
        // The sanitizers need a shared libc.
        Link::Static if sanitizer().is_some() => {
            cc.args(["-Wl,--gc-sections", "-laqlite", "-lm", "-L"]).arg(libraries)
        }
        Link::Static => cc.args(["-static", "-laqlite", "-L"]).arg(libraries),
        Link::NoOs { threads } => {
            cc.args((!threads).then_some("-DNO_THREADS")).args(["-laqlite", "-L"]).arg(libraries)
        }
        Link::Neither => cc.arg("-ldl"),
        Link::Shared | Link::Tool => {
            cc.args(matches!(link, Link::Tool).then_some(["-shared", "-fPIC"]).iter().flatten());
            cc.args(["-lhsa-runtime64", "-L"])
                .arg(&drop_in)
                .args(["-Xlinker", "-rpath", "-Xlinker"])
                .arg(&drop_in)
        }
    };
    assert_eq!(succeed(&mut cc).1, "");
    fs::rename(unfinished, &output).unwrap();
    output
}

/// A command for a C program, free of the settings that would change what it sees.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_remove("LD_LIBRARY_PATH").env_remove("HSA_TOOLS_LIB");
    command.env("ROCR_VISIBLE_DEVICES", "").env("AQLITE_LIB", shared_library());
    command
}

/// Runs every `CASE` of `tests/c/NAME.c`. They must pass, and nothing may be printed.
pub fn run_cases(name: &str, link: Link) {
    let printed = succeed(&mut command(&compile(&format!("tests/c/{name}.c"), link)));
    assert_eq!(printed, Default::default());
}
