//! Empty kernels on the resident processor and through the CUDA driver, in alternating rounds.

use crate::cuda::Cuda;
use crate::resident::{PATIENCE, RING_SIZE, Resident, completion};
use anyhow::Result;
use aqlite_core::Order;
use aqlite_core::abi::{FenceScope, Grid, KernelDispatch, Packet};
use protocol::{BLOCK_THREADS, EMPTY, scramble};
use std::time::{Duration, Instant};

const ROUNDS: usize = 5;
const TRIPS: usize = 2000;
/// Dispatches in one graph, and graphs in one back-to-back run.
const GRAPH_NODES: usize = 1000;
const GRAPHS: usize = 20;

/// Microseconds for one dispatch, a value for each round.
#[derive(Default)]
struct Side {
    round_trip: Vec<f64>,
    after_pause: Vec<f64>,
    full_grid: Vec<f64>,
    back_to_back: Vec<f64>,
    /// Dispatches that were built beforehand and go in together: a batch, or a graph.
    prebuilt: Vec<f64>,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn microseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e6)
}

/// The median time of `trip`, each after a random pause below `longest_pause_ns`.
fn trips(longest_pause_ns: u64, trip: impl Fn() -> Result<()>) -> Result<f64> {
    let timed = (0..TRIPS as u64).map(|number| {
        if let Some(pause) = scramble(number).checked_rem(longest_pause_ns) {
            let until = Instant::now() + Duration::from_nanos(pause);
            while Instant::now() < until {}
        }
        microseconds(&trip)
    });
    timed.collect::<Result<_>>().map(median)
}

impl Side {
    /// `trip` runs a grid of blocks and threads and waits; `run` does so for many of one thread.
    fn measure(
        &mut self,
        blocks: u32,
        trip: impl Fn(u32, u32) -> Result<()>,
        run: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        // The warm-up takes the ring past its first lap.
        run(2 * RING_SIZE)?;
        self.round_trip.push(trips(0, || trip(1, 1))?);
        self.after_pause.push(trips(20_000, || trip(1, 1))?);
        self.full_grid.push(trips(0, || trip(blocks, BLOCK_THREADS))?);
        let count = GRAPH_NODES * GRAPHS;
        self.back_to_back.push(microseconds(|| run(count))? / count as f64);
        Ok(())
    }
}

pub fn run<'a>(cuda: &Cuda, start: impl Fn() -> Result<Resident<'a>>) -> Result<()> {
    let launch = |count: usize| (0..count).try_for_each(|_| cuda.launch_empty(1, 1));
    let graph = cuda.capture(|| launch(GRAPH_NODES))?;
    let replay = || (0..GRAPHS).try_for_each(|_| cuda.launch_graph(&graph)).and(cuda.synchronize());
    replay()?;
    let blocks = cuda.multiprocessors - 1;
    let (mut ours, mut theirs) = (Side::default(), Side::default());
    for _ in 0..ROUNDS {
        let trip = |blocks, threads| cuda.launch_empty(blocks, threads).and(cuda.synchronize());
        theirs.measure(blocks, trip, |count| launch(count).and(cuda.synchronize()))?;
        theirs.prebuilt.push(microseconds(replay)? / (GRAPH_NODES * GRAPHS) as f64);

        // The same promises as a CUDA stream's: in order, and visible to the host at the end.
        let gpu = start()?;
        let (queue, done) = (gpu.queue, gpu.signal(0));
        // SAFETY: the packets hold only a signal.
        let submit =
            |packet: KernelDispatch| unsafe { queue.submit(&[packet.ordered().into()], PATIENCE) };
        let trip = |blocks: u32, threads: u32| {
            done.store(1, Order::Relaxed);
            let grid = Grid::new_1d(blocks * threads, threads as u16);
            submit(KernelDispatch::new(EMPTY, grid).completion(done.handle()))?;
            completion(done)
        };
        let inner =
            KernelDispatch::new(EMPTY, Grid::SINGLE).fences(FenceScope::Agent, FenceScope::Agent);
        ours.measure(blocks, trip, |count| {
            (1..count).try_for_each(|_| submit(inner).map(drop))?;
            trip(1, 1)
        })?;
        let batch: Vec<Packet> = vec![inner.ordered().into(); GRAPH_NODES];
        let batches = || {
            // SAFETY: the packets hold no address.
            (0..GRAPHS).try_for_each(|_| unsafe { queue.submit(&batch, PATIENCE) }.map(drop))?;
            trip(1, 1)
        };
        ours.prebuilt.push(microseconds(batches)? / (GRAPH_NODES * GRAPHS) as f64);
        gpu.stop(queue)?;
    }

    let rows = [
        ("round_trip_vs_launch", ours.round_trip, theirs.round_trip),
        ("round_trip_after_pause", ours.after_pause, theirs.after_pause),
        ("round_trip_full_grid", ours.full_grid, theirs.full_grid),
        ("back_to_back_vs_stream", ours.back_to_back.clone(), theirs.back_to_back),
        ("back_to_back_vs_graph", ours.back_to_back, theirs.prebuilt.clone()),
        ("batches_vs_graph", ours.prebuilt, theirs.prebuilt),
    ]
    .map(|(name, ours, theirs)| (name, median(ours), median(theirs)));
    println!("{:<24}{:>10}{:>10}  (microseconds on {})", "", "aqlite", "CUDA", cuda.name);
    for (name, ours, theirs) in rows {
        println!("{name:<24}{ours:>10.3}{theirs:>10.3}");
    }
    for (name, ours, theirs) in rows {
        println!("ratio {name} {:.2}", theirs / ours);
    }
    Ok(())
}
