//! PC sampling: while a kernel runs, the timer interrupt records where it is.

use aqlite_core::abi::Sample;
use aqlite_core::atomic::{AtomicU64, Ordering::Relaxed};
use aqlite_core::sampling::SampleStorage;
use bare_metal::board;

const INTERVAL_NS: u64 = 200_000;
const NO_DISPATCH: u64 = u64::MAX;

pub static SAMPLES: SampleStorage<64> = SampleStorage::new();
/// For each core, the id of the packet whose kernel is running.
static RUNNING: [AtomicU64; 2] = [const { AtomicU64::new(NO_DISPATCH) }; 2];

pub fn sample_during(packet_id: u64, kernel: impl FnOnce()) {
    RUNNING[board::core_id()].store(packet_id, Relaxed);
    board::set_alarm(board::nanoseconds() + INTERVAL_NS);
    kernel();
    RUNNING[board::core_id()].store(NO_DISPATCH, Relaxed);
}

/// Outside a kernel the timer stays off, so that an idle core is left asleep.
pub fn on_alarm(pc: usize) {
    let (correlation, timestamp) = (RUNNING[board::core_id()].load(Relaxed), board::nanoseconds());
    if correlation != NO_DISPATCH {
        SAMPLES.buffer().record(&Sample {
            pc: pc as u64,
            exec_mask: 1,
            hardware_id: board::core_id() as u32,
            timestamp,
            correlation,
            ..Sample::default()
        });
        board::set_alarm(timestamp + INTERVAL_NS);
    }
}
