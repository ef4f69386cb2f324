//! What tracing and sampling cost: `cargo bench --bench overhead`.
//!
//! It runs itself under the real `aqlite trace`, with one runtime that is traced and one that is not.

use aqlite_benches::{Report, median, nanoseconds_each};
use aqlite_os_linux::abi::KernelDispatch;
use aqlite_os_linux::probe::CHANNEL_VARIABLE;
use aqlite_os_linux::sampling::SamplingOptions;
use aqlite_os_linux::{Grid, Order, Runtime, Workgroup};
use std::ffi::c_void;
use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A round has this many batches of round trips, and spans many of the command's turns at
/// emptying the channel. Its median batch meets none of them, and its mean has them all.
const BATCHES: usize = 500;
const TRIPS: u64 = 100;

fn mean(samples: Vec<f64>) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

extern "C" fn nothing(_: &mut Workgroup<'_>, _: *mut c_void) {}

/// Measures an empty kernel's round trip.
fn round_trips(runtime: &Runtime, summarise: fn(Vec<f64>) -> f64) -> impl FnMut() -> f64 {
    let (queue, done) = (runtime.queue().unwrap(), runtime.signal(0).unwrap());
    let kernel = runtime.register_kernel(nothing, std::ptr::null_mut()).unwrap();
    move || {
        let packet = KernelDispatch::new(kernel, Grid::SINGLE).completion(done.handle());
        let batch = || {
            for _ in 0..TRIPS {
                done.store(1, Order::Relaxed);
                // SAFETY: the kernel takes no arguments, and the signal outlives the wait.
                unsafe { queue.submit(&[packet.into()]) }.unwrap();
                done.wait_for_completion().unwrap();
            }
        };
        summarise((0..BATCHES).map(|_| nanoseconds_each(TRIPS, batch)).collect())
    }
}

/// The median, over the rounds, of the first side's time over the second's.
fn print_cost(row: &str, samples: &[Vec<f64>]) {
    let ratios = samples[0].iter().zip(&samples[1]).map(|(with, without)| with / without);
    println!("cost {row} {:.3}", median(ratios.collect()));
}

fn sampling(report: &Report, row: &str, runtime: &Runtime) {
    let queue = runtime.queue().unwrap();
    let sampler = runtime
        .sampler(&SamplingOptions::every_microseconds(1000), |samples| samples.for_each(drop));
    let sampler = sampler.unwrap();
    let kernel = |_: &mut Workgroup<'_>| {
        black_box(
            (0..black_box(100_000u64))
                .fold(1u64, |state, round| (state ^ state >> 7).wrapping_mul(round | 1)),
        );
    };
    let compute = || {
        nanoseconds_each(1, || queue.run(Grid::new_1d(200 * runtime.workers(), 1), kernel).unwrap())
    };
    let mut sampled = || {
        sampler.start().unwrap();
        let time = compute();
        sampler.stop().unwrap();
        time
    };
    let samples = report.measure(
        row,
        61,
        &mut [("sampled", &mut sampled), ("not sampled", &mut { compute })],
    );
    print_cost(row, &samples);
    let counts = sampler.counts();
    println!("{row}: {} samples, {} lost", counts.delivered, counts.lost);
    assert!(counts.delivered > 0 && counts.lost == 0);
}

fn main() {
    let variable = CHANNEL_VARIABLE.to_str().unwrap();
    if std::env::var_os(variable).is_none() {
        let this = std::env::current_exe().unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "run",
            "--release",
            "-p",
            "aqlite-cli",
            "--",
            "trace",
            "-o",
            "/dev/null",
            "--",
        ]);
        panic!("{}", cargo.arg(this).args(std::env::args().skip(1)).exec());
    }
    let traced = Runtime::new().unwrap();
    // SAFETY: no other thread has started yet.
    unsafe { std::env::remove_var(variable) };
    let (plain, report) = (Runtime::new().unwrap(), Report::from_arguments());

    for (row, summarise) in
        [("traced_round_trip_median", median as fn(_) -> _), ("traced_round_trip_mean", mean)]
    {
        if report.wants(row) {
            let [mut with, mut without] = [&traced, &plain].map(|it| round_trips(it, summarise));
            print_cost(
                row,
                &report.measure(row, 21, &mut [("traced", &mut with), ("untraced", &mut without)]),
            );
        }
    }
    if report.wants("sampling_at_1khz") {
        sampling(&report, "sampling_at_1khz", &plain);
    }
}
