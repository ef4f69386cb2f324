//! The `aqlite` command, run as a user runs it.

mod dump;
mod gpu;
mod hangs;
mod launch;
mod profile;
mod trace;

use aqlite_tests::c::{Link, command, compile, prefix, repository, succeed};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

/// How `subject.h`'s awkward name is shown.
const AWKWARD: &str = r#"say "hi" <b>&amp;</b> \ \xff\n a;b 12"#;

static STATIC: LazyLock<PathBuf> =
    LazyLock::new(|| compile("cli/tests/cli/subject.c", Link::Static));
static SHARED: LazyLock<PathBuf> =
    LazyLock::new(|| compile("cli/tests/cli/subject.c", Link::Shared));

static SCENES: LazyLock<PathBuf> =
    LazyLock::new(|| compile("cli/tests/cli/scenes.c", Link::Shared));

static PIPELINE: LazyLock<PathBuf> = LazyLock::new(|| example("pipeline"));

fn example(name: &str) -> PathBuf {
    build_example("aqlite-examples", name).join(name)
}

/// A Rust program of this package's tests.
fn own_example(name: &str) -> PathBuf {
    build_example("aqlite-cli", name).join(name)
}

/// Returns the folder that it is in.
fn build_example(package: &str, name: &str) -> PathBuf {
    let target = prefix().parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "-p", package, "--example", name, "--target-dir"]).arg(target);
    succeed(cargo.current_dir(repository()));
    target.join("debug/examples")
}

fn aqlite(arguments: &[&str]) -> Command {
    let mut aqlite = command(Path::new(env!("CARGO_BIN_EXE_aqlite")));
    aqlite.args(arguments);
    aqlite
}

/// The exit status, standard output and standard error.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code().unwrap(), out, err)
}

/// Runs `aqlite ACTION -o FILE -- PROGRAM ..`, and gives the status, standard error and the file.
fn watch(action: &str, program: &Path, arguments: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = aqlite(&[action, "-o", "result"]);
    command.args((action == "profile").then_some("--rate=9973")).arg("--");
    let (status, _, err) = outcome(command.arg(program).args(arguments).current_dir(&folder));
    let result = std::fs::read_to_string(folder.path().join("result"));
    (status, err.clone(), result.expect(&err))
}

/// A program that waits for its standard input to close.
struct Waiting(Child);

impl Waiting {
    fn start(command: &mut Command) -> Self {
        // A shell's background job ignores SIGINT, and the tests' children would inherit that.
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            });
        }
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the child has not been reaped.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
