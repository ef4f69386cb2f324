//! The C ABI, tested by C programs against the installed libraries.

mod code_objects;
mod no_os;
mod symbols;

use aqlite_tests::c::{Link, command, compile, run_cases, succeed};
use std::fs;

macro_rules! static_and_shared {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            run_cases(stringify!($name), Link::Static);
            run_cases(stringify!($name), Link::Shared);
        }
    )*};
}

static_and_shared!(
    system, signals, ipc, queues, intercept, memory, simulated, link, guest, sampling, streams
);
static_and_shared!(errors, printing, callbacks, shut_down, current);

#[test]
fn config() {
    run_cases("config", Link::Shared);
}

#[test]
fn versions() {
    run_cases("versions", Link::Shared);
}

#[test]
fn unload() {
    run_cases("unload", Link::Neither);
}

fn tool_report(loaded: &str) -> String {
    let unloaded = "unloaded 2 packets, 2 loads, 0 queues, status 0";
    format!("{loaded}\nsimulated 77\n{unloaded}\nshut down\n").repeat(2)
}

#[test]
fn a_static_program_attaches_a_tool() {
    let program = compile("tests/c/tool_attached.c", Link::Static);
    assert_eq!(succeed(&mut command(&program)).0, tool_report("loaded 3"));
}

#[test]
fn listed_tools_load_once_and_learn_which_failed() {
    let tool = compile("tests/c/tool.c", Link::Tool);
    let spaced = tool.with_file_name("a tool.so");
    fs::copy(tool, &spaced).unwrap();
    let mut client = command(&compile("tests/c/tool_client.c", Link::Shared));
    client.env("HSA_TOOLS_LIB", format!(r#" no\ such.so  libm.so.6 {spaced:?} {spaced:?}"#));
    let expected = tool_report("loaded 3 [no such.so] [libm.so.6]");
    assert_eq!(succeed(&mut client), (expected, String::new()));

    let complaints = succeed(client.env("HSA_TOOLS_REPORT_LOAD_FAILURE", "1")).1;
    assert!(complaints.starts_with("aqlite: warn: cannot load no such.so: "), "{complaints}");
    assert!(complaints.contains("libm.so.6: it has no OnLoad\n"), "{complaints}");
}

#[test]
fn the_examples_print_what_they_promise() {
    let expected = [
        ("first_dispatch", "999 squared is 998001\n"),
        ("tracing_interceptor", "packet 0: dispatch of 1000 items\npacket 1: barrier\n"),
        ("epoll", "sum 1 is 499500\nsum 2 is 999000\nsum 3 is 1498500\n"),
        ("simulated_agent", "toy-1 computed 42\n"),
    ];
    for (name, output) in expected {
        let program = compile(&format!("examples/c/{name}.c"), Link::Static);
        assert_eq!(succeed(&mut command(&program)).0, output);
    }
}
