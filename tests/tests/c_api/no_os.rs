//! The C tests that need no file, process or GPU, on the library with no OS and the port in `port.h`.

use aqlite_tests::c::{Link, command, compile, succeed};

/// The cases that need a file, or more agents than firmware has room for.
const NEED_LINUX: &[&str] = &[
    "values_files_and_external_objects",
    "freeing_an_allocation_releases_its_external_object",
    "a_kernel_syncs_prints_and_has_children",
    "creation_checks_its_arguments_and_has_a_limit",
];

/// The cases that need the runtime to work while the program does not call it.
const NEED_THREADS: &[&str] = &[
    "a_callback_cannot_restart_the_runtime_that_is_waiting_for_it",
    "shut_down_ends_a_callback_s_wait_for_work_that_failed",
    "a_full_stream_refuses_a_callback_and_can_be_destroyed_before_its_user_event_is_set",
];

fn run(name: &str, threads: bool) {
    let program = compile(&format!("tests/c/{name}.c"), Link::NoOs { threads });
    let skipped = [NEED_LINUX, if threads { &[] } else { NEED_THREADS }].concat().join(" ");
    succeed(command(&program).env("SKIPPED_CASES", skipped));
}

macro_rules! with_and_without_threads {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            run(stringify!($name), true);
            run(stringify!($name), false);
        }
    )*};
}

with_and_without_threads!(
    system, signals, queues, intercept, memory, simulated, streams, errors, current
);
