//! Parallel work on the CPU agent and on rayon, with the same number of threads.

use aqlite_benches::{Report, median, nanoseconds_each};
use aqlite_os_linux::{Grid, Launch, QueueOptions, Runtime};
use crossbeam_utils::CachePadded;
use rayon::prelude::*;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A chain of multiplications that cannot be shortened or vectorised.
#[inline(never)]
pub fn churn(mut value: u64, rounds: u64) -> u64 {
    for _ in 0..rounds {
        value = (value ^ value >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1);
    }
    value
}

fn rounds_in_a_microsecond() -> u64 {
    const ROUNDS: u64 = 1_000_000;
    let times =
        (0..9).map(|_| nanoseconds_each(ROUNDS, || _ = black_box(churn(black_box(1), ROUNDS))));
    (1000.0 / median(times)) as u64
}

/// Each step has one part for each core. A part takes a microsecond, and starts from what its
/// neighbour made in the step before.
struct Chain {
    values: [Vec<CachePadded<AtomicU64>>; 2],
    rounds: u64,
}

impl Chain {
    const STEPS: usize = 20_000;

    fn part(&self, step: usize, part: usize) {
        let (from, to) = (&self.values[step % 2], &self.values[(step + 1) % 2]);
        to[part].store(churn(from[(part + 1) % from.len()].load(Relaxed), self.rounds), Relaxed);
    }

    /// Runs all steps through `run`, and returns the time for one and the result.
    fn time(&self, run: impl FnOnce()) -> (f64, Vec<u64>) {
        (0..).zip(&self.values[0]).for_each(|(seed, value)| value.store(seed, Relaxed));
        let time = nanoseconds_each(Self::STEPS as u64, run);
        (time, self.values[0].iter().map(|value| value.load(Relaxed)).collect())
    }
}

pub fn small(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let queue = runtime.queue_with(&QueueOptions::with_size(4096)).unwrap();
    let parts = runtime.workers() as usize;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(parts).build().unwrap();
    let values = [(); 2].map(|()| (0..parts).map(|_| CachePadded::default()).collect());
    let chain = &Chain { values, rounds: rounds_in_a_microsecond() };
    let steps = || 0..Chain::STEPS;
    let (_, expected) =
        chain.time(|| steps().for_each(|step| (0..parts).for_each(|part| chain.part(step, part))));
    let checked = |run: &dyn Fn()| {
        let (time, result) = chain.time(run);
        assert_eq!(result, expected);
        time
    };

    let launch = Launch::new(Grid::new_1d(parts as u32, 1)).ordered();
    let mut ours = || {
        checked(&|| {
            let all = queue.scope(|scope| {
                steps().try_for_each(|step| {
                    scope.launch(launch, move |group| chain.part(step, group.id[0] as usize))
                })
            });
            all.unwrap();
        })
    };
    let one_step = |step: usize| (0..parts).into_par_iter().for_each(|part| chain.part(step, part));
    let mut rayon = || checked(&|| pool.install(|| steps().for_each(one_step)));
    report.compare(row, 21, ("aqlite", &mut ours), ("rayon", &mut rayon));
}

pub fn large(report: &mut Report, row: &str) {
    const CHUNK: usize = 256;
    let runtime = Runtime::new().unwrap();
    let queue = runtime.queue().unwrap();
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(runtime.workers() as usize).build().unwrap();
    let len = runtime.workers() as usize * 1024 * CHUNK;
    let fill = |offset: usize, chunk: &mut [u64]| {
        (offset as u64..).zip(chunk).for_each(|(i, item)| *item = churn(i, 100))
    };
    let mut expected: Vec<u64> = vec![0; len];
    fill(0, &mut expected);
    let checked = |run: &dyn Fn(&mut [u64])| {
        let mut items: Vec<u64> = vec![1; len];
        let time = nanoseconds_each(1, || run(&mut items));
        assert!(items == expected);
        time
    };

    let mut ours = || checked(&|items| queue.for_each_chunk(items, CHUNK, fill).unwrap());
    let mut rayon = || {
        checked(&|items| {
            pool.install(|| {
                items
                    .par_chunks_mut(CHUNK)
                    .enumerate()
                    .for_each(|(n, chunk)| fill(n * CHUNK, chunk))
            })
        })
    };
    report.compare(row, 21, ("aqlite", &mut ours), ("rayon", &mut rayon));
}
