//! Seeded mixed load on one runtime, from four times as many threads as there are cores.
#![allow(clippy::undocumented_unsafe_blocks)]

mod loads;

use loads::{LOADS, Player, Stage, sabotage};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// A thread that ends no round in this many seconds has hung.
const HANG: u64 = 60;
/// The same, when the hang is on purpose.
const EXPECTED_HANG: u64 = 3;
/// How much more the second half of the run may hold at its peak than the first did.
const GROWTH_KIB: u64 = 4096;

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

fn main() {
    let numbers: Vec<u64> = std::env::args().filter_map(|it| it.parse().ok()).collect();
    let [seconds, seed] = numbers[..] else { panic!("usage: tests/soak SECONDS [SEED]") };
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let threads = 4 * thread::available_parallelism().unwrap().get();
    println!("seed {seed}, {threads} threads, {seconds} s");

    let sabotage = std::env::var("AQLITE_SOAK_SABOTAGE").ok().map(|name| sabotage(&name));
    let patience = if sabotage.is_some() { EXPECTED_HANG } else { HANG };
    let whole_stage = Stage::new();
    let (stage, over, started) = (&whole_stage, &AtomicBool::new(false), Instant::now());
    let rounds = &LOADS.map(|_| AtomicU64::new(0));
    // For each thread, when its round began, and which load that is.
    let doing: Vec<[AtomicU64; 2]> = (0..threads).map(|_| Default::default()).collect();
    let (mut random, mut peaks) = (fastrand::Rng::with_seed(seed), [0; 2]);
    thread::scope(|scope| {
        let play = |[since, load]: &[AtomicU64; 2], mut player: Player| {
            while !over.load(Relaxed) {
                let chosen = player.random.usize(..LOADS.len());
                since.store(started.elapsed().as_secs(), Relaxed);
                load.store(chosen as u64, Relaxed);
                sabotage.unwrap_or(LOADS[chosen].1)(&mut player);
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
            let peak = &mut peaks[usize::from(2 * now >= seconds)];
            *peak = resident_kib().max(*peak);
            for [since, load] in &doing {
                let name = LOADS[load.load(Relaxed) as usize].0;
                assert!(now < since.load(Relaxed) + patience, "a round of {name} hangs");
            }
        }
    });

    let (packets, samples) = (stage.packets.load(Relaxed), stage.samples.load(Relaxed));
    for ((name, _), count) in LOADS.iter().zip(rounds) {
        println!("{:>12} rounds of {name}", count.load(Relaxed));
    }
    println!("{samples:>12} samples");
    let rate = packets as f64 / started.elapsed().as_secs_f64() / 1e6;
    println!("{packets:>12} packets ran once each and in order, {rate:.2} million a second");
    println!("peak memory {} KiB in the first half, {} KiB in the second", peaks[0], peaks[1]);
    assert!(peaks[1] <= peaks[0] + GROWTH_KIB, "memory grows");
    assert!(samples > 0 && rounds.iter().all(|it| it.load(Relaxed) > 0), "some load never ran");

    thread::spawn(move || {
        thread::sleep(Duration::from_secs(patience));
        panic!("shutting down hangs");
    });
    drop(whole_stage);
}
