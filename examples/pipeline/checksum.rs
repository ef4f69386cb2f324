//! The pipeline's kernels and queue. This one file builds for Linux, and for the bare-metal images.

use crate::aqlite::{Grid, Launch, Queue, Result, Runtime};
use aqlite_core::abi::PacketKind;
use aqlite_core::atomic::{AtomicU64, Ordering::Relaxed};
use crc32fast::Hasher;
use spin::{Mutex, Once};

const CHUNK_BYTES: usize = if cfg!(target_os = "none") { 1 << 10 } else { 256 << 10 };
const CHUNKS_A_BATCH: usize = 16;
pub const BATCH_BYTES: usize = CHUNK_BYTES * CHUNKS_A_BATCH;

/// What the interceptor has seen.
pub struct Traffic {
    pub packets: AtomicU64,
    pub dispatches: AtomicU64,
    /// When each of the latest packets passed, by index. More than a batch's worth.
    passed_at: [AtomicU64; 4 * CHUNKS_A_BATCH],
    /// Over the first kernel of every batch, which has none to queue behind: the time from
    /// passing the interceptor to starting.
    pub latency_total: AtomicU64,
    pub latency_samples: AtomicU64,
}

pub static TRAFFIC: Traffic = Traffic {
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

/// A queue on the CPU agent, behind an interceptor that records the [`TRAFFIC`].
pub fn observed_queue(runtime: &Runtime) -> Result<Queue> {
    let queue = runtime.intercept(runtime.queue()?)?;
    queue.observe(|packet, index| {
        let is_dispatch = matches!(packet.kind(), PacketKind::KernelDispatch(_));
        TRAFFIC.packets.fetch_add(1, Relaxed);
        TRAFFIC.dispatches.fetch_add(u64::from(is_dispatch), Relaxed);
        TRAFFIC.passed_at(index).store(Runtime::now(), Relaxed);
    })?;
    Ok(queue)
}

/// Folds `batch`, of at most [`BATCH_BYTES`], into `total`, and runs `meanwhile` while the kernels do.
pub fn checksum<R>(
    queue: &Queue,
    batch: &[u8],
    total: &Mutex<Hasher>,
    meanwhile: impl FnOnce() -> R,
) -> Result<R> {
    let parts: [Once<Hasher>; CHUNKS_A_BATCH] = [const { Once::new() }; _];
    queue.scope(|scope| {
        for (number, (chunk, part)) in batch.chunks(CHUNK_BYTES).zip(&parts).enumerate() {
            scope.launch(Launch::new(Grid::SINGLE).named("crc32"), move |workgroup| {
                if number == 0 {
                    TRAFFIC.note_start(workgroup.packet_id());
                }
                let mut hasher = Hasher::new();
                hasher.update(chunk);
                part.call_once(|| hasher);
            })?;
        }
        scope.barrier()?;
        scope.launch(Launch::new(Grid::SINGLE).named("combine"), |workgroup| {
            if batch.is_empty() {
                TRAFFIC.note_start(workgroup.packet_id());
            }
            let mut total = total.lock();
            parts.iter().filter_map(Once::get).for_each(|part| total.combine(part));
        })?;
        Ok(meanwhile())
    })
}
