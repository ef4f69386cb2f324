//! The libraries' symbols, against the table in the documentation.

use aqlite_tests::c::{Link, command, compile, prefix, repository, shared_library, succeed};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Each symbol of `docs/symbols.md`, and whether it is said to be implemented.
fn documented() -> Vec<(String, bool)> {
    let page = fs::read_to_string(repository().join("docs/symbols.md")).unwrap();
    let (implemented, unsupported) = page.split_once("## Unsupported").unwrap();
    let names = |text: &str, is_implemented: bool| -> Vec<(String, bool)> {
        let calls =
            text.split('`').filter(|it| it.starts_with("hsa_") || it.starts_with("aqlite_"));
        calls.map(|name| (name.into(), is_implemented)).collect()
    };
    [names(implemented, true), names(unsupported, false)].concat()
}

fn symbols(library: &Path, options: &[&str]) -> BTreeSet<String> {
    let listing = succeed(Command::new("nm").arg("--portability").args(options).arg(library)).0;
    let names = listing.lines().filter(|line| !line.ends_with(':'));
    names.filter_map(|line| Some(line.split_once(' ')?.0.into())).collect()
}

#[test]
fn both_libraries_export_just_what_is_documented() {
    let names: BTreeSet<String> = documented().into_iter().map(|(name, _)| name).collect();
    // The exports of ROCr 7.2.4, those that it has gained since, and the three calls that it keeps in its table.
    assert_eq!(names.iter().filter(|name| name.starts_with("hsa_")).count(), 260 + 21 + 3);
    assert_eq!(symbols(&prefix().join("lib/libaqlite.a"), &["-g", "--defined-only"]), names);
    let versioned = names.iter().map(|name| format!("{name}@@ROCR_1")).chain(["ROCR_1".into()]);
    assert_eq!(symbols(&shared_library(), &["-D", "--defined-only"]), versioned.collect());
}

#[test]
fn the_library_needs_only_libc_and_has_no_constructor_or_heap() {
    let dynamic = succeed(Command::new("readelf").arg("-d").arg(shared_library())).0;
    let named: Vec<&str> =
        dynamic.lines().filter_map(|line| line.split(['[', ']']).nth(1)).collect();
    assert_eq!(named, ["libc.so.6", "libhsa-runtime64.so.1"]);

    let archive = prefix().join("lib/libaqlite.a");
    let sections = succeed(Command::new("readelf").arg("-SW").arg(&archive)).0;
    assert!(
        sections.contains(".text")
            && !sections.contains("init_array")
            && !sections.contains("fini_array")
    );
    let imports = symbols(&archive, &["--undefined-only"]);
    assert!(imports.contains("mmap"));
    for name in
        ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "dlopen", "atexit"]
    {
        assert!(!imports.contains(name), "{name} is used");
    }
}

/// Calls every function that returns a status, with zero for each argument.
#[test]
fn each_call_has_its_documented_status_and_survives_zeros() {
    let read = |name| fs::read_to_string(prefix().join("include/aqlite").join(name)).unwrap();
    let headers = read("hsa.h") + &read("aqlite.h") + &read("logging.h");
    let mut calls = String::new();
    for (name, implemented) in documented() {
        let exempt = ["hsa_init", "hsa_shut_down", "hsa_status_string", "aqlite_init"];
        // The log, the size of storage and a link's server need no runtime.
        let standalone = [
            "log_",
            "storage_bytes",
            "link_serve",
            "link_read",
            "link_write",
            "link_listen",
            "link_close",
        ];
        let is_exempt = exempt.contains(&name.as_str())
            || standalone.iter().any(|start| name.starts_with(&format!("aqlite_{start}")));
        if headers.contains(&format!("\nhsa_status_t {name}(")) && !is_exempt {
            calls += &format!("X({name}, {implemented}) \\\n");
        }
    }
    assert!(calls.lines().count() > 150);
    let source = prefix().join("zeros.c");
    let harness = repository().join("tests/c/zeros.h");
    fs::write(&source, format!("#define CALLS \\\n{calls}\n#include {harness:?}\n")).unwrap();
    succeed(&mut command(&compile(source.to_str().unwrap(), Link::Shared)));
}
