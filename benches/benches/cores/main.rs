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
use std::process::{Child, Command, Stdio};
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// Tells a child process how many cores to keep. Each pool sizes itself from the affinity mask.
const CORES: &str = "AQLITE_BENCH_CORES";
/// Tells a child process to keep a core busy until its input ends.
const BUSY: &str = "AQLITE_BENCH_BUSY";
const ROUNDS: usize = 9;

/// A way to run a job, and its name.
type Way<'a> = (&'a str, &'a dyn Fn(&Job) -> usize);

fn main() {
    if std::env::var_os(BUSY).is_some() {
        thread::spawn(|| {
            loop {
                std::hint::black_box(())
            }
        });
        std::io::read_to_string(std::io::stdin()).unwrap();
        return;
    }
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
    let queued: Way<'_> = ("aqlite", &|job| aqlite.run(job));
    let waited: Way<'_> = ("aqlite", &|job| aqlite.run_waiting(job));
    let openmp: Way<'_> = ("OpenMP", &|job| openmp.run(job));
    let rayon: Way<'_> = ("rayon", &sides::rayon);
    let rows = [
        ("fork_join_vs_openmp", Kind::ForkJoin, queued, openmp),
        ("stencil_vs_openmp", Kind::Stencil, queued, openmp),
        ("tasks_vs_openmp", Kind::Tasks, queued, openmp),
        ("fork_join_vs_rayon", Kind::ForkJoin, queued, rayon),
        ("uneven_vs_rayon", Kind::Uneven, queued, rayon),
        ("waited_fork_join", Kind::ForkJoin, waited, openmp),
        ("waited_stencil", Kind::Stencil, waited, openmp),
        ("crowded_fork_join", Kind::ForkJoin, queued, openmp),
        ("crowded_stencil", Kind::Stencil, queued, openmp),
        ("crowded_tasks", Kind::Tasks, queued, openmp),
    ];
    for (row, kind, ours, peer) in rows {
        let is_crowded = row.starts_with("crowded");
        let digest: Cell<Option<u64>> = Cell::new(None);
        let time = |side: &dyn Fn(&Job) -> usize| {
            let (job, mut steps) = (Job::new(kind, cores.len()), 0);
            // Lets the other side's threads fall asleep.
            thread::sleep(Duration::from_millis(30));
            let time = nanoseconds_each(1, || steps = side(&job)) / steps as f64;
            if steps < job.steps {
                return time;
            }
            let made = job.digest();
            assert!(
                digest.replace(Some(made)).is_none_or(|before| before == made),
                "results differ"
            );
            time
        };
        if report.wants(row) {
            beside_busy_processes(if is_crowded { cores.len() } else { 0 }, || {
                let (time_ours, time_peer) = (&mut || time(ours.1), &mut || time(peer.1));
                report.compare(row, ROUNDS, (ours.0, time_ours), (peer.0, time_peer));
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

fn beside_busy_processes(count: usize, work: impl FnOnce()) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(BUSY, "1").stdin(Stdio::piped());
    let children: Vec<Child> = (0..count).map(|_| command.spawn().unwrap()).collect();
    work();
    // Waiting closes a child's input.
    children.into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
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
