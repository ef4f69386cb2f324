//! Tests that need a process of their own.

use std::os::unix::process::ExitStatusExt;
use std::panic::catch_unwind;
use std::process::Command;
use std::{env, thread};

const VARIABLE: &str = "AQLITE_TEST_ALONE";

/// The command that runs the calling test again, alone; or `None` if this is that run.
pub fn rerun() -> Option<Command> {
    env::var_os(VARIABLE).is_none().then(|| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
        command.env(VARIABLE, "1");
        command
    })
}

/// Checks that each of `cases` ends its process, by a panic whose message is "on purpose".
pub fn each_aborts(cases: &[fn()]) {
    if rerun().is_none() {
        let case = cases[env::var(VARIABLE).unwrap().parse::<usize>().unwrap()];
        // SAFETY: the limit is a valid one. It saves the time of a core dump.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        return drop(catch_unwind(case));
    }
    for case in 0..cases.len() {
        let output = rerun().unwrap().env(VARIABLE, case.to_string()).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stderr);
        let aborted = output.status.signal() == Some(libc::SIGABRT);
        assert!(aborted && printed.contains("on purpose"), "case {case}: {printed}");
    }
}
