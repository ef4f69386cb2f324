//! The C tests that need no file, process or GPU, on the library with no OS and the port in `port.h`.

use aqlite_tests::c::{Link, command, compile, succeed};

/// The cases that need a Linux process, in whichever file.
const NEED_LINUX: &[&str] = &[];

/// The cases that need the runtime to work while the program does not call it.
const NEED_THREADS: &[&str] = &[];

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

with_and_without_threads!(system, signals, queues, intercept, memory, simulated, streams, errors, current);
