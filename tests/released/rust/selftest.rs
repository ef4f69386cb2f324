// Tests the CPU agent and every AMD GPU, and prints a report fit for a bug tracker.
//
//     cargo run --release --example selftest

use aqlite_os_linux::{Runtime, selftest};
use std::io::{self, Write};
use std::{fmt, process::ExitCode};

/// Standard output with no buffer, so that a check that hangs shows.
struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut out = io::stdout();
        out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(|_| fmt::Error)
    }
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let passed = selftest::run(&Runtime::new()?, &mut Console)?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
