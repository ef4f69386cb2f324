//! Seeded mixed load on one runtime, from four times as many threads as there are cores.
#![allow(clippy::undocumented_unsafe_blocks)]

mod copies;
mod leaks;
mod loads;
mod nesting;
mod padder;
mod sabotage;
mod streams;

use aqlite_tests::observe::resident_kib;
use loads::{LOADS, Player, Stage};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// A thread that ends no round in this many seconds has hung.
const HANG: u64 = 60;
/// The same, when the hang is on purpose.
const EXPECTED_HANG: u64 = 3;
/// How much more the second half of the run may hold than the first did, for each thread of the
/// process: spare workers start, and stacks deepen, as rarer loads coincide. Medians are compared,
/// since a peak depends on chance.
const GROWTH_KIB: u64 = 128;

fn main() {
    leaks::without_caches();
    let numbers: Vec<u64> = std::env::args().filter_map(|it| it.parse().ok()).collect();
    let [seconds, seed] = numbers[..] else { panic!("usage: tests/soak SECONDS [SEED]") };
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let threads = 4 * thread::available_parallelism().unwrap().get();
    println!("seed {seed}, {threads} threads, {seconds} s");

    let sabotage = std::env::var("AQLITE_SOAK_SABOTAGE").ok().map(|name| sabotage::named(&name));
    let patience = if sabotage.is_some() { EXPECTED_HANG } else { HANG };
    let process_before = leaks::of_process();
    let whole_stage = Stage::new(threads as u32);
    let runtime_before = leaks::of_runtime(&whole_stage.runtime);
    let (stage, over, started) = (&whole_stage, &AtomicBool::new(false), Instant::now());
    let rounds = &LOADS.map(|_| AtomicU64::new(0));
    // For each thread, when its round began, and which load that is.
    let doing: Vec<[AtomicU64; 2]> = (0..threads).map(|_| Default::default()).collect();
    let (mut random, mut resident) = (fastrand::Rng::with_seed(seed), [Vec::new(), Vec::new()]);
    thread::scope(|scope| {
        let play = |[since, load]: &[AtomicU64; 2], mut player: Player| {
            while !over.load(Relaxed) {
                let chosen = player.random.usize(..LOADS.len());
                since.store(started.elapsed().as_secs(), Relaxed);
                load.store(chosen as u64, Relaxed);
                sabotage.unwrap_or(LOADS[chosen].1)(&mut player);
                if sabotage.is_some() {
                    thread::sleep(Duration::from_millis(100));
                }
                rounds[chosen].fetch_add(1, Relaxed);
            }
        };
        let spawn = |doing| {
            let random = random.fork();
            scope.spawn(move || play(doing, Player { stage, random }))
        };
        let players: Vec<_> = doing.iter().map(spawn).collect();
        while !players.iter().all(|player| player.is_finished()) {
            thread::sleep(Duration::from_millis(100));
            let now = started.elapsed().as_secs();
            over.store(now >= seconds, Relaxed);
            resident[usize::from(2 * now >= seconds)].push(resident_kib());
            for [since, load] in &doing {
                let name = LOADS[load.load(Relaxed) as usize].0;
                assert!(now < since.load(Relaxed) + patience, "a round of {name} hangs");
            }
        }
        // Only a join gives a thread's stack back at once.
        players.into_iter().for_each(|player| player.join().unwrap());
    });

    let (packets, samples) = (stage.packets.load(Relaxed), stage.samples.load(Relaxed));
    for ((name, _), count) in LOADS.iter().zip(rounds) {
        println!("{:>12} rounds of {name}", count.load(Relaxed));
    }
    println!("{samples:>12} samples");
    let rate = packets as f64 / started.elapsed().as_secs_f64() / 1e6;
    println!("{packets:>12} packets ran once each and in order, {rate:.2} million a second");
    let [first, second] = resident.map(|mut half| {
        half.sort();
        half[half.len() / 2]
    });
    println!("median memory {first} KiB in the first half, {second} KiB in the second");
    let all_threads = threads + std::fs::read_dir("/proc/self/task").unwrap().count();
    assert!(second <= first + GROWTH_KIB * all_threads as u64, "memory grows");
    let all_ran = samples > 0 && rounds.iter().all(|it| it.load(Relaxed) > 0);
    assert!(all_ran || sabotage.is_some(), "some load never ran");

    let patience = Duration::from_secs(patience);
    leaks::expect_none(runtime_before, patience, || leaks::of_runtime(&stage.runtime));
    let shutting_down = thread::spawn(move || drop(whole_stage));
    let started = Instant::now();
    while !shutting_down.is_finished() {
        assert!(started.elapsed() < patience, "shutting down hangs");
        thread::sleep(Duration::from_millis(10));
    }
    shutting_down.join().unwrap();
    leaks::expect_none(process_before, patience, leaks::of_process);
    println!("no signal, queue, handler, descriptor, thread or mapping has leaked");
}
