//! The CRC-32 of a file, computed by kernels on the CPU agent behind an intercept queue.
//!
//! ```text
//! cargo run --release --example pipeline -- FILE
//! ```
//!
//! The file is read in batches, so memory stays bounded. For each batch there is one kernel a
//! chunk, a barrier, and a kernel that folds the chunks' CRCs into the total. Meanwhile the next
//! batch is read.

mod checksum;

use aqlite::Runtime;
use aqlite_os_linux as aqlite;
use checksum::{BATCH_BYTES, TRAFFIC, checksum, observed_queue};
use crc32fast::Hasher;
use spin::Mutex;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

fn read_batch(file: &mut File, batch: &mut Vec<u8>) -> io::Result<()> {
    batch.clear();
    file.take(BATCH_BYTES as u64).read_to_end(batch).map(drop)
}

fn run(path: &Path) -> Result<(), Box<dyn Error>> {
    let naming_the_file = |error: io::Error| format!("{path:?}: {error}");
    let mut file = File::open(path).map_err(naming_the_file)?;
    let runtime = Runtime::new()?;
    let queue = observed_queue(&runtime)?;

    let started = Runtime::now();
    let [mut batch, mut next] = [(); 2].map(|()| Vec::<u8>::with_capacity(BATCH_BYTES));
    let (total, mut bytes) = (Mutex::new(Hasher::new()), 0u64);
    read_batch(&mut file, &mut batch).map_err(naming_the_file)?;
    loop {
        bytes += batch.len() as u64;
        checksum(&queue, &batch, &total, || read_batch(&mut file, &mut next))?
            .map_err(naming_the_file)?;
        if next.is_empty() {
            break;
        }
        std::mem::swap(&mut batch, &mut next);
    }
    let seconds = (Runtime::now() - started) as f64 / 1e9;

    let (packets, dispatches) = (TRAFFIC.packets.load(Relaxed), TRAFFIC.dispatches.load(Relaxed));
    let latency =
        TRAFFIC.latency_total.load(Relaxed) as f64 / TRAFFIC.latency_samples.load(Relaxed) as f64;
    let mut out = io::stdout().lock();
    writeln!(out, "crc32 {:08x}", total.into_inner().finalize())?;
    writeln!(
        out,
        "throughput {:.1} MB/s ({bytes} bytes in {:.3} ms)",
        bytes as f64 / seconds / 1e6,
        seconds * 1e3
    )?;
    writeln!(
        out,
        "packets per second {:.0} ({packets} packets, {dispatches} of them kernels)",
        packets as f64 / seconds
    )?;
    writeln!(
        out,
        "dispatch latency {:.1} us (mean, from the interceptor to the start of each batch)",
        latency / 1e3
    )?;
    Ok(())
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let (Some(path), None) = (arguments.next(), arguments.next()) else {
        eprintln!("usage: pipeline FILE");
        return ExitCode::from(2);
    };
    match run(path.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("pipeline: {error}");
            ExitCode::FAILURE
        }
    }
}
