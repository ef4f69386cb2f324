//! The link between two processes, beside a bare cache line, iceoryx2 and a Unix socket.
//!
//! Each round starts its processes anew, on the first two cores that the benchmark may use. Every
//! answer is checked. Arguments select rows.

mod floors;
mod iceoryx2;
mod ours;
mod processes;

use aqlite_benches::Report;

const ROUNDS: usize = 21;
const TRIPS: u64 = 20_000;
const SLEEPING_TRIPS: u64 = 1_000;
const PACKETS: u64 = 1 << 16;

fn main() {
    let mut report = Report::from_arguments();
    let mut row = |name: &str, mut ours: fn() -> f64, peer: &str, mut theirs: fn() -> f64| {
        if report.wants(name) {
            report.compare(name, ROUNDS, ("aqlite", &mut ours), (peer, &mut theirs));
        }
    };
    row("roundtrip_vs_floor", ours::round_trip, "cache line", floors::cache_line);
    row("roundtrip_vs_iceoryx2", ours::round_trip, "iceoryx2", iceoryx2::round_trip);
    row("stream_vs_iceoryx2", ours::stream::<32>, "iceoryx2", iceoryx2::stream);
    row("sleeping_vs_socket", ours::sleeping_round_trip, "socket", floors::socket);

    let alone = |name: &str, mut ours: fn() -> f64| {
        if report.wants(name) {
            report.measure(name, ROUNDS, &mut [("aqlite", &mut ours)]);
        }
    };
    alone("roundtrip_of_a_kernel", ours::kernel_round_trip);
    alone("roundtrip_through_a_queue", ours::queue_round_trip);
    alone("stream_through_a_queue", ours::queue_stream);
    alone("stream_without_batches", ours::stream::<1>);
    report.finish();
}
