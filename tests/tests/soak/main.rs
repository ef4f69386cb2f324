//! Seeded mixed load on one runtime, from four times as many threads as there are cores.
#![allow(clippy::undocumented_unsafe_blocks)]

mod loads;

use loads::{LOADS, Player, Stage};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// A thread that ends no round for this long has hung.
const HANG: Duration = Duration::from_secs(120);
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

    let (stage, over, started) = (&Stage::new(), &AtomicBool::new(false), Instant::now());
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
                LOADS[chosen].1(&mut player);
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
                assert!(now < since.load(Relaxed) + HANG.as_secs(), "a round of {name} hangs");
            }
        }
    });

    for ((name, _), count) in LOADS.iter().zip(rounds) {
        println!("{:>12} rounds of {name}", count.load(Relaxed));
    }
    println!("{:>12} samples", stage.samples.load(Relaxed));
    println!(
        "{:>12} packets checked for order and exactly-once delivery",
        stage.packets.load(Relaxed)
    );
    println!("peak memory {} KiB in the first half, {} KiB in the second", peaks[0], peaks[1]);
    assert!(peaks[1] <= peaks[0] + GROWTH_KIB, "memory grows");
}
