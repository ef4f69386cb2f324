//! What tracing and sampling cost: `cargo bench --bench overhead`.
//!
//! It runs itself under the real `aqlite trace`, with one runtime that is traced and one that is not.
//! For the cost with both off, it builds `subject.rs` with and without the features.

mod work;

use aqlite_benches::{Report, Side, median, nanoseconds_each};
use aqlite_os_linux::probe::CHANNEL_VARIABLE;
use aqlite_os_linux::sampling::SamplingOptions;
use aqlite_os_linux::{Grid, Runtime, Workgroup};
use aqlite_tests::c::succeed;
use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A round has this many batches of round trips, and spans several of the command's turns at
/// emptying the channel. Its median batch meets none of them, and its mean has them all.
const BATCHES: usize = 5000;

fn mean(samples: Vec<f64>) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

/// The median, over the rounds, of the first side's time over the second's.
fn print_cost(row: &str, samples: &[Vec<f64>]) {
    let ratios = samples[0].iter().zip(&samples[1]).map(|(with, without)| with / without);
    println!("cost {row} {:.3}", median(ratios));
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

/// Builds a program of the workspace, and keeps it as `copy`.
fn build(package: &str, program: &str, options: &[&str], copy: &str) -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut cargo = Command::new(env!("CARGO"));
    succeed(cargo.args(["build", "--release", "-p", package, "--bin", program]).args(options));
    std::fs::copy(scratch.with_file_name("release").join(program), scratch.join(copy)).unwrap();
    scratch.join(copy)
}

/// Each side is a fresh process. The third is the second again, which shows the noise.
fn both_off(report: &Report) {
    let rows = [("off_round_trip", "1"), ("off_1000_workgroups", "1000")];
    if !rows.iter().any(|(row, _)| report.wants(row)) {
        return;
    }
    let with = build("aqlite-benches", "overhead-subject", &[], "with-probe");
    let without =
        build("aqlite-benches", "overhead-subject", &["--no-default-features"], "without");
    for (row, workgroups) in rows.into_iter().filter(|(row, _)| report.wants(row)) {
        let [mut with, mut without, mut again] = [&with, &without, &without].map(|program| {
            move || succeed(Command::new(program).arg(workgroups)).0.parse::<f64>().unwrap()
        });
        let sides: &mut [Side<'_>] =
            &mut [("built in", &mut with), ("left out", &mut without), ("again", &mut again)];
        let samples = report.measure(row, 151, sides);
        print_cost(row, &samples);
        print_cost(&format!("{row}_noise"), &samples[1..]);
    }
}

fn main() {
    let (variable, report) = (CHANNEL_VARIABLE.to_str().unwrap(), Report::from_arguments());
    if std::env::var_os(variable).is_none() {
        both_off(&report);
        let mut trace =
            Command::new(build("aqlite-cli", "aqlite", &["--no-default-features"], "aqlite"));
        trace.args(["trace", "-o", "/dev/null", "--"]).arg(std::env::current_exe().unwrap());
        panic!("{}", trace.args(std::env::args().skip(1)).exec());
    }
    let traced = Runtime::new().unwrap();
    // SAFETY: no other thread has started yet.
    unsafe { std::env::remove_var(variable) };
    let plain = Runtime::new().unwrap();

    for (row, summarise) in
        [("traced_round_trip_median", median as fn(_) -> _), ("traced_round_trip_mean", mean)]
    {
        if report.wants(row) {
            let [mut with, mut without] = [&traced, &plain].map(|runtime| {
                let mut batch = work::round_trips(runtime, Grid::SINGLE);
                move || {
                    // The command empties the channel meanwhile, and not in the other side's time.
                    std::thread::sleep(std::time::Duration::from_millis(120));
                    summarise((0..BATCHES).map(|_| batch()).collect())
                }
            });
            print_cost(
                row,
                &report.measure(row, 9, &mut [("traced", &mut with), ("untraced", &mut without)]),
            );
        }
    }
    if report.wants("sampling_at_1khz") {
        sampling(&report, "sampling_at_1khz", &plain);
    }
}
