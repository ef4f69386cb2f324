//! Runs aqlite's packet processor inside an NVIDIA GPU: checks, a stress test and a benchmark.

mod bench;
mod checks;
mod cuda;
mod resident;
mod stress;

use anyhow::{Context, Result};
use cuda::Cuda;
use resident::{Arena, Resident};
use std::ffi::CString;
use std::process::ExitCode;
use std::time::Duration;

const USAGE: &str = "usage: run [--build-only | --no-build] [PACKETS]";

fn run() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().context(USAGE)?;
    let packets: u64 =
        arguments.next().map_or(Ok(10_000_000), |text| text.parse()).context(USAGE)?;
    let cuda = Cuda::open(&CString::new(std::fs::read(&path).context(path)?)?)?;
    println!("{}, {} multiprocessors", cuda.name, cuda.multiprocessors);

    let arena = Arena::new(&cuda)?;
    let start = || Resident::start(&cuda, &arena, Duration::from_secs(5));
    let start_impatient = || Resident::start(&cuda, &arena, Duration::from_millis(300));
    checks::vectors(start()?)?;
    checks::barriers(start()?)?;
    checks::device_doorbell(start()?)?;
    checks::fault(start()?)?;
    checks::watchdog(start_impatient()?)?;
    stress::run(start()?, packets)?;
    bench::run(&cuda, start)?;
    checks::overrun(start_impatient()?)
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpu-resident: {error:#}");
            ExitCode::FAILURE
        }
    }
}
