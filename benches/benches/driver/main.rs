//! What aqlite and ROCr cost the host when both drive the same model of the amdkfd driver.
//!
//! Each round is a fresh process. The run fails if aqlite takes more ioctls or engine packets than
//! ROCr 7.2 in any row but the loads and the wait that sleeps, where it is known to.

mod client;

use aqlite_benches::median;
use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

const ROUNDS: usize = 15;
/// Names the runtime that a child process measures.
const RUNTIME: &str = "AQLITE_MEASURED_RUNTIME";

fn output_of(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

/// Builds or installs ROCm's libraries, a code object, the model, aqlite and ROCr, and gives their paths.
fn prepare() -> [String; 5] {
    let script = r#"source .ci/tools.sh
        source .ci/rocm.sh
        mkdir -p "$0"
        tests/driver-model/build "$0/libdriver-model.so"
        need_packages clang-19 lld-19 >&2
        source=benches/benches/driver/kernels.cl
        [ "$0/kernels.co" -nt $source ] ||
            clang-19 -target amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -O1 $source -o "$0/kernels.co"
        make -s -C ffi shared BUILD="$0" >&2
        current_rocm_libraries"#;
    let folder = format!("{}/driver", env!("CARGO_TARGET_TMPDIR"));
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut bash = Command::new("bash");
    let rocm = output_of(bash.args(["-ec", script, &folder]).current_dir(repository));
    [
        rocm.trim_end().into(),
        format!("{folder}/kernels.co"),
        format!("{folder}/libdriver-model.so"),
        format!("{folder}/libhsa-runtime64.so.1"),
        format!("{}/libhsa-runtime64.so.1", rocm.trim_end()),
    ]
}

fn main() -> ExitCode {
    if let Ok(library) = env::var(RUNTIME) {
        client::measure(&library, &std::fs::read(env::args().nth(1).unwrap()).unwrap());
        return ExitCode::SUCCESS;
    }
    let [rocm, code, model, runtimes @ ..] = prepare();
    let mut rows: BTreeMap<(usize, String), [Vec<f64>; 2]> = BTreeMap::new();
    for turn in 0..2 * (ROUNDS + 1) {
        // ROCr needs a newer libc, so both runtimes get it. Its images need a real graphics driver.
        let mut child = Command::new(format!("{rocm}/ld-linux-x86-64.so.2"));
        child.args(["--library-path", &rocm, "--preload", &model]).env("HSA_DISABLE_IMAGE", "1");
        child.arg(env::current_exe().unwrap()).arg(&code);
        let figures = output_of(child.env(RUNTIME, &runtimes[turn % 2]));
        let warm = turn >= 2;
        for (position, line) in figures.lines().enumerate().filter(|_| warm) {
            let (row, value) = line.split_once(' ').unwrap();
            rows.entry((position, row.into())).or_default()[turn % 2].push(value.parse().unwrap());
        }
    }

    println!("{:<24}{:>12}{:>12}", "row", "aqlite", "ROCr");
    let mut verdict = ExitCode::SUCCESS;
    for ((_, row), samples) in rows {
        let [ours, theirs] = samples.map(median);
        let remark = if ours > theirs { "  more than ROCr" } else { "" };
        println!("{row:<24}{ours:>12.3}{theirs:>12.3}{remark}");
        let is_judged = !["load", "asleep", "_us", "_ns"].iter().any(|part| row.contains(part));
        if ours > theirs && is_judged {
            verdict = ExitCode::FAILURE;
        }
    }
    verdict
}
