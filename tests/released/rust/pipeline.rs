// The CRC-32 of a file, computed by kernels on the CPU agent behind an intercept queue.
//
// ```text
// cargo run --release --example pipeline -- FILE
// ```
//
// The file is read in batches, so memory stays bounded. For each batch there is one kernel a
// chunk, a barrier, and a kernel that folds the chunks' CRCs into the total. Meanwhile the next
// batch is read.

use aqlite_os_linux::abi::PacketKind;
use aqlite_os_linux::{Grid, Launch, Queue, Runtime};
use crc32fast::Hasher;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_A_BATCH: usize = 16;

/// What the interceptor has seen.
struct Traffic {
    packets: AtomicU64,
    dispatches: AtomicU64,
    /// When each of the latest packets passed, by index. More than a batch's worth.
    passed_at: [AtomicU64; 4 * CHUNKS_A_BATCH],
    /// Over the first kernel of every batch, which has none to queue behind: the time from
    /// passing the interceptor to starting.
    latency_total: AtomicU64,
    latency_samples: AtomicU64,
}

static TRAFFIC: Traffic = Traffic {
    packets: AtomicU64::new(0),
    dispatches: AtomicU64::new(0),
    passed_at: [const { AtomicU64::new(0) }; 4 * CHUNKS_A_BATCH],
    latency_total: AtomicU64::new(0),
    latency_samples: AtomicU64::new(0),
};

impl Traffic {
    fn passed_at(&self, index: u64) -> &AtomicU64 {
        &self.passed_at[index as usize % self.passed_at.len()]
    }

    fn note_start(&self, index: u64) {
        self.latency_total.fetch_add(Runtime::now() - self.passed_at(index).load(Relaxed), Relaxed);
        self.latency_samples.fetch_add(1, Relaxed);
    }
}

fn read_batch(file: &mut File, batch: &mut Vec<u8>) -> io::Result<()> {
    batch.clear();
    file.take((CHUNK_BYTES * CHUNKS_A_BATCH) as u64).read_to_end(batch).map(drop)
}

/// Folds `batch` into `total`, and runs `meanwhile` while the kernels do.
fn checksum<R>(
    queue: &Queue,
    batch: &[u8],
    total: &Mutex<Hasher>,
    meanwhile: impl FnOnce() -> R,
) -> aqlite_os_linux::Result<R> {
    let parts: [OnceLock<Hasher>; CHUNKS_A_BATCH] = Default::default();
    queue.scope(|scope| {
        for (number, (chunk, part)) in batch.chunks(CHUNK_BYTES).zip(&parts).enumerate() {
            scope.launch(Launch::new(Grid::SINGLE).named("crc32"), move |workgroup| {
                if number == 0 {
                    TRAFFIC.note_start(workgroup.packet_id());
                }
                let mut hasher = Hasher::new();
                hasher.update(chunk);
                part.get_or_init(|| hasher);
            })?;
        }
        scope.barrier()?;
        scope.launch(Launch::new(Grid::SINGLE).named("combine"), |workgroup| {
            if batch.is_empty() {
                TRAFFIC.note_start(workgroup.packet_id());
            }
            let mut total = total.lock().unwrap();
            parts.iter().filter_map(OnceLock::get).for_each(|part| total.combine(part));
        })?;
        Ok(meanwhile())
    })
}

fn run(path: &Path) -> Result<(), Box<dyn Error>> {
    let naming_the_file = |error: io::Error| format!("{path:?}: {error}");
    let mut file = File::open(path).map_err(naming_the_file)?;
    let runtime = Runtime::new()?;
    let queue = runtime.intercept(runtime.queue()?)?;
    queue.observe(|packet, index| {
        let is_dispatch = matches!(packet.kind(), PacketKind::KernelDispatch(_));
        TRAFFIC.packets.fetch_add(1, Relaxed);
        TRAFFIC.dispatches.fetch_add(u64::from(is_dispatch), Relaxed);
        TRAFFIC.passed_at(index).store(Runtime::now(), Relaxed);
    })?;

    let started = Runtime::now();
    let [mut batch, mut next] =
        [(); 2].map(|()| Vec::<u8>::with_capacity(CHUNK_BYTES * CHUNKS_A_BATCH));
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
    writeln!(out, "crc32 {:08x}", total.into_inner()?.finalize())?;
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
