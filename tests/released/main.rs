//! The programs that version 0.1 showed its users, which must keep working.
//!
//! `rust`, `c` and `firmware` are frozen copies from the README, the manual, the API documentation
//! and the examples. If a copy stops working, mend the product and leave the copy as it is.
#![allow(dead_code, reason = "some programs need a device, and are only compiled")]

use aqlite_tests::c::{Link, command, compile, repository, succeed};
use std::path::PathBuf;
use std::process::Command;

#[allow(unused_must_use, unused_variables, reason = "fragments leave their results to the reader")]
#[path = "rust/manual.rs"]
mod manual;
#[allow(unused_variables, reason = "examples leave their results to the reader")]
#[path = "rust/rustdoc.rs"]
mod rustdoc;
#[path = "rust/selftest.rs"]
mod selftest;

/// Writes a file that spans several kernels, and returns its path and its bytes.
fn input(name: &str) -> (PathBuf, Vec<u8>) {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let bytes: Vec<u8> = (0..600_000u32).map(|index| (index % 251) as u8).collect();
    std::fs::write(&path, &bytes).unwrap();
    (path, bytes)
}

mod pipeline {
    include!("rust/pipeline.rs");

    #[test]
    fn gives_the_crc() {
        let (path, bytes) = crate::input("released-pipeline");
        run(&path).unwrap();
        let (runtime, total) = (Runtime::new().unwrap(), Mutex::new(Hasher::new()));
        checksum(&runtime.queue().unwrap(), &bytes, &total, || ()).unwrap();
        assert_eq!(total.into_inner().unwrap().finalize(), crc32fast::hash(&bytes));
    }
}

mod histogram {
    include!("rust/histogram.rs");

    #[test]
    fn counts_in_every_mode() {
        let (path, bytes) = crate::input("released-histogram");
        let mut expected: [u64; 256] = [0; _];
        bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
        for mode in [Mode::Direct, Mode::Worker, Mode::Replay] {
            assert_eq!(histogram(&path, mode).unwrap(), expected);
        }
    }
}

#[test]
fn c_programs_print_what_they_promised() {
    let expected: [(&str, &str); _] = [
        ("first_dispatch", "999 squared is 998001\n"),
        ("tracing_interceptor", "packet 0: dispatch of 1000 items\npacket 1: barrier\n"),
        ("simulated_agent", "toy-1 computed 42\n"),
        ("manual", ""),
    ];
    for (name, output) in expected {
        let program = compile(&format!("tests/released/c/{name}.c"), Link::Static);
        assert_eq!(succeed(&mut command(&program)), (output.into(), String::new()));
    }
}

#[test]
fn c_tool_profiles_a_program() {
    let tool = compile("tests/released/c/profiler_tool.c", Link::Tool);
    let program = compile("tests/released/c/first_dispatch.c", Link::Shared);
    let report = succeed(command(&program).env("HSA_TOOLS_LIB", tool)).1;
    assert!(report.starts_with("profiler: 1 dispatches"), "{report}");
}

#[test]
fn firmware_in_c_compiles() {
    let mut cc = Command::new("cc");
    cc.args(["-std=c11", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-fsyntax-only"]);
    succeed(cc.current_dir(repository()).args(["-Iffi/include", "tests/released/firmware/main.c"]));
}
