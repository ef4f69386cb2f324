//! The CPU agent beside OpenMP and rayon, all with default settings, at each power of two up to the
//! machine's cores: `cargo bench --bench cores [-- ROW...]`. Every row checks its results, and the
//! ratios at the end are those for all cores.

mod jobs;
mod sides;

use aqlite_benches::{Report, nanoseconds_each};
use aqlite_os_linux::{Grid, Runtime};
use jobs::{Job, Kind};
use sides::{Aqlite, OpenMp};
use std::cell::Cell;
use std::path::Path;
use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// Tells a child process how many cores to keep. Each pool sizes itself from the affinity mask.
const CORES: &str = "AQLITE_BENCH_CORES";
const ROUNDS: usize = 9;

fn main() {
    let (program, all) = (std::env::current_exe().unwrap(), core_affinity::get_core_ids().unwrap());
    let library = program.with_file_name("cores-openmp.so");
    if let Ok(cores) = std::env::var(CORES) {
        return measure(&all[..cores.parse().unwrap()], all.len(), &library);
    }
    OpenMp::compile(&library);
    let powers = (0..).map(|power| 1 << power).take_while(|&cores| cores < all.len());
    for cores in powers.chain([all.len()]) {
        println!("== {cores} of {} cores", all.len());
        let mut child = Command::new(&program);
        child.args(std::env::args().skip(1)).env(CORES, cores.to_string());
        assert!(child.status().unwrap().success());
    }
}

fn measure(cores: &[core_affinity::CoreId], all: usize, library: &Path) {
    // SAFETY: zero is an empty set, and the ids are the kernel's own.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cores.iter().for_each(|core| libc::CPU_SET(core.id, &mut set));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
    let (aqlite, openmp, mut report) =
        (Aqlite::new(), OpenMp::load(library), Report::from_arguments());
    let on_openmp: (&str, &dyn Fn(&Job)) = ("OpenMP", &|job| openmp.run(job));
    let rows = [
        ("fork_join_vs_openmp", Kind::ForkJoin, on_openmp, false),
        ("stencil_vs_openmp", Kind::Stencil, on_openmp, false),
        ("tasks_vs_openmp", Kind::Tasks, on_openmp, false),
        ("fork_join_vs_rayon", Kind::ForkJoin, ("rayon", &sides::rayon), false),
        ("uneven_vs_rayon", Kind::Uneven, ("rayon", &sides::rayon), false),
        ("crowded_stencil", Kind::Stencil, on_openmp, true),
        ("crowded_tasks", Kind::Tasks, on_openmp, true),
    ];
    for (row, kind, (name, peer), is_crowded) in rows {
        let digest: Cell<Option<u64>> = Cell::new(None);
        let time = |side: &dyn Fn(&Job)| {
            let mut job = Job::new(kind, cores.len());
            // A step of OpenMP's can take a time slice when its threads are preempted.
            job.steps /= if is_crowded && kind != Kind::Tasks { 50 } else { 1 };
            // Lets the other side's threads fall asleep.
            thread::sleep(Duration::from_millis(60));
            let time = nanoseconds_each(job.steps as u64, || side(&job));
            let made = job.digest();
            assert!(
                digest.replace(Some(made)).is_none_or(|before| before == made),
                "results differ"
            );
            time
        };
        if report.wants(row) {
            beside_busy_threads(if is_crowded { cores.len() } else { 0 }, || {
                let ours = &mut || time(&|job| aqlite.run(job));
                report.compare(row, ROUNDS, ("aqlite", ours), (name, &mut || time(peer)));
            });
        }
    }
    if report.wants("eight_streams_vs_one") {
        let [eight, one] = &mut [8, 1].map(|threads| {
            let runtime = &aqlite.runtime;
            move || launch_from(threads, runtime)
        });
        report.compare("eight_streams_vs_one", ROUNDS, ("eight", eight), ("one", one));
    }
    if cores.len() == all {
        report.finish();
    }
}

fn beside_busy_threads(count: usize, work: impl FnOnce()) {
    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        (0..count).for_each(|_| _ = scope.spawn(|| while !is_over.load(Relaxed) {}));
        work();
        is_over.store(true, Relaxed);
    });
}

/// The time for each launch, when every one of `threads` launches on a stream of its own.
fn launch_from(threads: usize, runtime: &Runtime) -> f64 {
    const LAUNCHES: u64 = 100_000;
    let ready = Barrier::new(threads);
    let launch_all = || {
        let (stream, runs) = (
            runtime.stream().unwrap(),
            &*Box::leak(Box::new(crossbeam_utils::CachePadded::new(AtomicU64::new(0)))),
        );
        ready.wait();
        let time = nanoseconds_each(LAUNCHES * threads as u64, || {
            for _ in 0..LAUNCHES {
                stream
                    .launch(Grid::SINGLE, (), move |_, ()| {
                        runs.store(runs.load(Relaxed) + 1, Relaxed)
                    })
                    .unwrap();
            }
            stream.finish().unwrap();
        });
        assert_eq!(runs.load(Relaxed), LAUNCHES);
        time
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(launch_all)).collect();
        running.into_iter().map(|it| it.join().unwrap()).fold(0.0, f64::max)
    })
}
