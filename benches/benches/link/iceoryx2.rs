//! Builds and runs `benches/iceoryx2`. `ICEORYX2_PEER` names a copy that has been built already.

use crate::processes::pin;
use crate::{PACKETS, TRIPS};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("ICEORYX2_PEER").map_or_else(build, PathBuf::from));

fn build() -> PathBuf {
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/iceoryx2");
    // iceoryx2 makes its bindings with libclang.
    let script = r#". ./.ci/tools.sh && need_packages libclang1-19 libclang-common-19-dev &&
        "$0" build --release --locked --manifest-path benches/iceoryx2/Cargo.toml --target-dir "$1""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script, env!("CARGO"), target]);
    bash.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    assert!(bash.status().is_ok_and(|status| status.success()), "cannot build iceoryx2");
    format!("{target}/release/iceoryx2-peer").into()
}

/// Starts the receiver and then the sender, and returns the figure that one of them prints.
fn measure(roles: [&str; 2], count: u64, measuring: usize) -> f64 {
    let program = &*PROGRAM;
    let start = |role: &str, core: usize| {
        pin(core);
        let service = format!("aqlite-bench-{}-{}", roles[0], std::process::id());
        let mut command = Command::new(program);
        command.args([role, &service, &count.to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let line = |side: &mut Child| {
        // A byte at a time, so that the next line stays in the pipe.
        let output = BufReader::with_capacity(1, side.stdout.as_mut().unwrap());
        output.lines().next().expect("iceoryx2-peer prints a line").unwrap()
    };
    let mut receiver = start(roles[0], 1);
    assert_eq!(line(&mut receiver), "ready");
    let mut sides = [receiver, start(roles[1], 0)];
    let nanoseconds = line(&mut sides[measuring]).parse().unwrap();
    assert!(sides.iter_mut().all(|side| side.wait().unwrap().success()));
    nanoseconds
}

pub fn round_trip() -> f64 {
    measure(["server", "client"], TRIPS, 1)
}

pub fn stream() -> f64 {
    measure(["subscriber", "publisher"], PACKETS, 0)
}
