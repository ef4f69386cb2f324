//! The histogram example, run as a user would.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn expected(bytes: &[u8]) -> String {
    let mut counts = [0u64; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let lines = counts.iter().enumerate();
    lines.map(|(byte, count)| format!("{byte} {count}\n")).collect()
}

#[test]
fn every_mode_counts_files_and_pipes_and_names_a_missing_file() {
    let build = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--example", "histogram"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .status();
    assert!(build.unwrap().success());
    let program = Path::new(SCRATCH).join("../debug/examples/histogram");
    let file = Path::new(SCRATCH).join("histogram input");
    let bytes: Vec<u8> =
        (0..(8 << 20) + 77u32).map(|at| (at.wrapping_mul(at) >> 7) as u8).collect();
    for len in [0, 1, 4 << 20, bytes.len()] {
        std::fs::write(&file, &bytes[..len]).unwrap();
        let expected = expected(&bytes[..len]);
        for mode in ["direct", "worker", "replay"] {
            let output = Command::new(&program).arg(&file).args(["--mode", mode]).output().unwrap();
            assert!(output.stdout == expected.as_bytes(), "{mode}, {len} bytes: {output:?}");
        }
    }

    let mut command = Command::new(&program);
    let mut child =
        command.arg("/dev/stdin").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&bytes).unwrap();
    assert!(child.wait_with_output().unwrap().stdout == expected(&bytes).as_bytes());

    std::fs::remove_file(&file).unwrap();
    let output = Command::new(&program).arg(&file).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(message.contains("histogram input") && message.lines().count() == 1, "{message}");
}
