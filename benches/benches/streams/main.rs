//! Command streams beside PoCL, which is installed if it is missing. On both sides the kernel only
//! counts its runs, without atomic updates, so a kernel that is lost or out of order fails the run.

mod pocl;

use aqlite_benches::{Report, nanoseconds_each};
use aqlite_os_linux::stream::{Enqueue, Event, Stream};
use aqlite_os_linux::{Grid, Runtime};
use pocl::Pocl;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const ROUNDS: usize = 15;
const KERNELS: u64 = 10_000;

#[repr(align(128))]
struct Runs(AtomicU64);

static RUNS: Runs = Runs(AtomicU64::new(0));

fn count() {
    RUNS.0.store(RUNS.0.load(Relaxed) + 1, Relaxed);
}

#[inline]
fn launch(on: &Enqueue<'_>) -> Event {
    on.launch(Grid::SINGLE, (), |_, ()| count()).unwrap()
}

/// Calls `work`, and fails unless it ran this many kernels.
fn checked<R>(kernels: u64, work: impl FnOnce() -> R) -> R {
    let (before, result) = (RUNS.0.load(Relaxed), work());
    assert_eq!(RUNS.0.load(Relaxed) - before, kernels);
    result
}

/// Times `kernels` kernels on each side.
fn against_pocl(
    report: &mut Report,
    row: &str,
    pocl: &mut Option<Pocl>,
    (kernels, mut ours): (u64, impl FnMut()),
    (their_kernels, mut theirs): (u64, impl FnMut(&mut Pocl)),
) {
    if report.wants(row) {
        let pocl = pocl.get_or_insert_with(Pocl::start);
        let mut ours = || checked(kernels, || nanoseconds_each(kernels, &mut ours));
        let mut theirs = || (nanoseconds_each(their_kernels, || theirs(pocl)), pocl.check()).0;
        report.compare(row, ROUNDS, ("aqlite", &mut ours), ("PoCL", &mut theirs));
    }
}

/// Only the calls that enqueue are timed, on a stream that has room for all of them.
fn replay(report: &mut Report, stream: &Stream) {
    const BATCH: u64 = 1000;
    let mut recording = stream.recording(128 << 10).unwrap();
    for _ in 0..BATCH {
        recording.launch(Grid::SINGLE, (), (), |_, (), ()| count()).unwrap();
    }
    let host_cost = |enqueue: &dyn Fn()| {
        let once =
            |_| checked(BATCH, || (nanoseconds_each(BATCH, enqueue), stream.finish().unwrap()).0);
        (0..20).map(once).sum::<f64>() / 20.0
    };
    report.compare(
        "replay_vs_enqueue",
        ROUNDS,
        ("replayed", &mut || host_cost(&|| _ = stream.replay(&recording).unwrap())),
        ("enqueued", &mut || host_cost(&|| (0..BATCH).for_each(|_| _ = launch(stream)))),
    );
}

fn copy(report: &mut Report, stream: &Stream) {
    const BYTES: usize = 64 << 20;
    let [to, from] = [(); 2].map(|()| stream.buffer::<u8>(BYTES).unwrap());
    let timed = |copy: &dyn Fn()| {
        let mark = from.map().unwrap()[0].wrapping_add(1);
        from.map().unwrap().fill(mark);
        let nanoseconds = nanoseconds_each(1, copy);
        assert!(*to.map().unwrap() == *from.map().unwrap());
        nanoseconds
    };
    let by_stream = || stream.copy(&to, &from).and_then(|_| stream.finish()).unwrap();
    let by_memcpy = || black_box(&mut *to.map().unwrap()).copy_from_slice(&from.map().unwrap());
    report.compare(
        "copy_vs_memcpy",
        ROUNDS,
        ("aqlite", &mut || timed(&by_stream)),
        ("memcpy", &mut || timed(&by_memcpy)),
    );
}

fn memory(stream: &Stream) {
    let resident_after = |kernels: u64| {
        checked(kernels, || {
            (0..kernels).for_each(|_| _ = launch(stream));
            stream.finish().unwrap();
        });
        aqlite_tests::observe::resident_kib()
    };
    let (before, after) = (resident_after(200_000), resident_after(10_000_000));
    println!("memory: {before} KiB resident before ten million commands, {after} KiB after");
    assert!(after <= before + 64, "memory grew");
}

fn main() {
    let (mut report, mut pocl) = (Report::from_arguments(), None);
    let runtime = Runtime::new().unwrap();
    let streams = [(); 2].map(|()| runtime.stream().unwrap());
    let [stream, _] = &streams;

    let ours = || (0..KERNELS).for_each(|_| (launch(stream), stream.finish().unwrap()).1);
    let theirs = |pocl: &mut Pocl| (0..1000).for_each(|_| (pocl.launch(), pocl.finish(0)).1);
    against_pocl(&mut report, "launch_finish_vs_pocl", &mut pocl, (KERNELS, ours), (1000, theirs));

    let ours = || {
        (0..KERNELS).for_each(|_| _ = launch(stream));
        stream.finish().unwrap();
    };
    let theirs = |pocl: &mut Pocl| {
        (0..KERNELS).for_each(|_| pocl.launch());
        pocl.finish(0);
    };
    against_pocl(&mut report, "enqueue_vs_pocl", &mut pocl, (KERNELS, ours), (KERNELS, theirs));

    let ours = || {
        let mut event = launch(&stream.observed());
        for link in 1..KERNELS as usize {
            event = launch(&streams[link % 2].after(&[event.into()]).observed());
        }
        streams.iter().for_each(|stream| stream.finish().unwrap());
    };
    let theirs = |pocl: &mut Pocl| {
        pocl.chain(KERNELS as usize);
        (0..2).for_each(|queue| pocl.finish(queue));
    };
    against_pocl(
        &mut report,
        "cross_stream_vs_pocl",
        &mut pocl,
        (KERNELS, ours),
        (KERNELS, theirs),
    );

    if report.wants("replay_vs_enqueue") {
        replay(&mut report, stream);
    }
    if report.wants("copy_vs_memcpy") {
        copy(&mut report, stream);
    }
    if report.wants("memory") {
        memory(stream);
    }
    report.finish();
}
