//! Writes the files that `tests/c/code_objects.c` loads, and runs it.

use aqlite_tests::c::{Link, command, compile, prefix, succeed};
use aqlite_tests::code_object::{Sample, Value};
use std::fs;

#[test]
fn code_objects() {
    let plain = Sample::default().build();
    let for_target =
        |abi_version, flags| Sample { abi_version, flags, ..Sample::default() }.build();
    let bad_metadata = Sample { kernels: vec![Value::Number(1)], ..Sample::default() };
    let samples = prefix().join("code-objects");
    fs::create_dir_all(&samples).unwrap();
    for (name, bytes) in [
        ("plain", plain.clone()),
        ("a bundle#1", [&b"pad"[..], &plain].concat()),
        ("truncated", plain[..plain.len() - 1].to_vec()),
        ("external", Sample::default().with_external("outside").build()),
        ("bad-metadata", bad_metadata.build()),
        ("xnack", for_target(3, 0x73f)),
        ("gfx803", for_target(3, 0x02a)),
        ("generic", for_target(4, 0x0100_0054)),
    ] {
        fs::write(samples.join(name), bytes).unwrap();
    }
    for link in [Link::Static, Link::Shared] {
        let printed =
            succeed(command(&compile("tests/c/code_objects.c", link)).env("SAMPLES", &samples));
        assert_eq!(printed, ("value: 15\n".into(), String::new()));
    }
}
