//! What aqlite and ROCr cost the host when both drive the same model of the amdkfd driver.
//!
//! Each round is a fresh process. The run fails if aqlite makes more ioctls than ROCr to start,
//! for a queue or for a dispatch.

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

/// Builds or installs a code object, the model, aqlite and ROCr, and gives their paths.
fn prepare() -> [String; 4] {
    let script = r#"source .ci/tools.sh
        mkdir -p "$0"
        tests/driver-model/build "$0/libdriver-model.so"
        need_packages clang-19 lld-19 >&2
        source=benches/benches/driver/kernels.cl
        [ "$0/kernels.co" -nt $source ] ||
            clang-19 -target amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -O1 $source -o "$0/kernels.co"
        make -s -C ffi shared BUILD="$0" >&2
        rocr_prefix"#;
    let folder = format!("{}/driver", env!("CARGO_TARGET_TMPDIR"));
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut bash = Command::new("bash");
    let rocr = output_of(bash.args(["-ec", script, &folder]).current_dir(repository));
    [
        format!("{folder}/kernels.co"),
        format!("{folder}/libdriver-model.so"),
        format!("{folder}/libhsa-runtime64.so.1"),
        format!("{}/lib/libhsa-runtime64.so.1", rocr.trim_end()),
    ]
}

fn main() -> ExitCode {
    if let Ok(library) = env::var(RUNTIME) {
        client::measure(&library, &std::fs::read(env::args().nth(1).unwrap()).unwrap());
        return ExitCode::SUCCESS;
    }
    let [code, model, runtimes @ ..] = prepare();
    let mut rows: BTreeMap<(usize, String), [Vec<f64>; 2]> = BTreeMap::new();
    for turn in 0..2 * (ROUNDS + 1) {
        let mut child = Command::new(env::current_exe().unwrap());
        child.env("LD_PRELOAD", &model).arg(&code);
        let figures = output_of(child.env(RUNTIME, &runtimes[turn % 2]));
        let warm = turn >= 2;
        for (position, line) in figures.lines().enumerate().filter(|_| warm) {
            let (row, value) = line.split_once(' ').unwrap();
            rows.entry((position, row.into())).or_default()[turn % 2].push(value.parse().unwrap());
        }
    }

    println!("{:<24}{:>10}{:>10}", "row", "aqlite", "ROCr");
    let mut verdict = ExitCode::SUCCESS;
    for ((_, row), samples) in rows {
        let [ours, theirs] = samples.map(median);
        println!("{row:<24}{ours:>10.1}{theirs:>10.1}");
        if row.ends_with("ioctls") && !row.contains("load") && ours > theirs {
            eprintln!("{row}: aqlite makes more than ROCr");
            verdict = ExitCode::FAILURE;
        }
    }
    verdict
}
