//! The `aqlite` command.

mod advice;
mod dump;
mod info;
mod library;
mod names;
mod output;
mod profile;
mod program;
mod trace;
mod watch;

use anyhow::Result;
use aqlite_os_linux::Runtime;
use clap::{CommandFactory, Parser, Subcommand};
use program::Program;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// Shows what the queues of programs that run on aqlite are doing.
#[derive(Parser)]
#[command(name = "aqlite", version)]
struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List agents, memory pools and limits, and say why a GPU is not usable
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run an unmodified HSA program on aqlite
    Run(Program),
    /// Record every packet of a program, as a trace that Perfetto opens
    Trace {
        /// Where to write the trace
        #[arg(short, long, value_name = "FILE.json", default_value = "trace.json")]
        output: PathBuf,
        #[command(flatten)]
        program: Program,
    },
    /// Sample a program's kernels, and draw a flame graph
    Profile {
        /// Where to write the flame graph
        #[arg(short, long, value_name = "FILE.svg", default_value = "profile.svg")]
        output: PathBuf,
        /// Samples a second
        #[arg(long, value_name = "HZ", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=20_000))]
        rate: u32,
        #[command(flatten)]
        program: Program,
    },
    /// Show what a live or hung process's queues, streams, links and threads wait for
    Dump {
        /// The process
        pid: u32,
        /// How many packets of each queue, and commands of each stream, to show
        #[arg(long, value_name = "COUNT", default_value_t = 8)]
        packets: u64,
    },
    /// Test the CPU agent and each GPU, and print a report fit for a bug tracker
    Selftest,
    /// Print the script that completes this command's arguments in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Prints each piece at once, so that a test that hangs the machine has been named.
struct Console;

impl std::fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        let mut out = io::stdout();
        out.write_all(text.as_bytes()).and_then(|()| out.flush()).map_err(|_| std::fmt::Error)
    }
}

fn run(action: Action) -> Result<ExitCode> {
    let report = match action {
        Action::Run(program) => return Err(program.replace_this_process()),
        Action::Trace { output, program } => return trace::run(&program, output),
        Action::Profile { output, rate, program } => return profile::run(&program, output, rate),
        Action::Selftest => {
            let passed = aqlite_os_linux::selftest::run(&Runtime::new()?, &mut Console)?;
            return Ok(ExitCode::from(u8::from(!passed)));
        }
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "aqlite", &mut script);
            String::from_utf8(script)?
        }
        Action::Info { json } => info::report(json)?,
        Action::Dump { pid, packets } => dump::report(pid, packets)?,
    };
    match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn main() -> ExitCode {
    run(Arguments::parse().action).unwrap_or_else(|error| {
        eprintln!("aqlite: {error:#}");
        ExitCode::from(error.downcast_ref::<program::CannotRun>().map_or(1, |it| it.status))
    })
}
