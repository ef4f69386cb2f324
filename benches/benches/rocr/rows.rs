//! What is measured. Each row has a process to itself, and lower is better.

use crate::hsa::*;
use crate::timing::{Alone, each, nanoseconds, now, partner, pin};
use aqlite_benches::median;
use std::ffi::c_void;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::{Duration, Instant};
use std::{env, fs, mem, thread};

pub struct Row {
    pub name: &'static str,
    pub unit: &'static str,
    pub measure: fn(&Path) -> f64,
}

const fn row(name: &'static str, unit: &'static str, measure: fn(&Path) -> f64) -> Row {
    Row { name, unit, measure }
}

pub const ALL: &[Row] = &[
    row("start_us", "us", start_time),
    row("start_rss_kib", "KiB", start_memory),
    row("signal_create_destroy", "ns", |path| {
        on_signal(path, |hsa, _| assert_eq!((hsa.destroy)(hsa.signal(1)), 0))
    }),
    row("signal_store", "ns", |path| on_signal(path, |hsa, signal| (hsa.store)(signal, 2))),
    row("signal_load", "ns", |path| {
        on_signal(path, |hsa, signal| assert_eq!((hsa.load)(signal), 1))
    }),
    row("signal_add", "ns", |path| on_signal(path, |hsa, signal| (hsa.add)(signal, 1))),
    row("wait_any_64", "ns", wait_any),
    row("submit", "ns", submit),
    row("stream", "ns", stream),
    row("pingpong_active", "ns", |path| ping_pong(path, ACTIVE, 1)),
    row("pingpong_same_core", "us", |path| ping_pong(path, BLOCKED, 0) / 1e3),
    row("blocked_wait_cpu", "%", blocked_wait_cpu),
    row("wake_from_sleep", "us", wake_from_sleep),
    row("handler_latency_1", "us", |path| handler_latency(path, 1)),
    row("handler_latency_1000", "us", |path| handler_latency(path, 1000)),
    row("intercept_0", "ns", |path| intercept(path, 0, 1)),
    row("intercept_1", "ns", |path| intercept(path, 1, 1)),
    row("intercept_4", "ns", |path| intercept(path, 4, 1)),
    row("intercept_batch64", "ns", |path| intercept(path, 1, 64)),
    row("queue_plain", "ns", |path| {
        let hsa = Hsa::start(path);
        gated_bursts(hsa, hsa.agent_queue(hsa.create_queue), 1)
    }),
];

fn start_time(path: &Path) -> f64 {
    let start = Instant::now();
    Hsa::start(path);
    start.elapsed().as_secs_f64() * 1e6
}

fn start_memory(path: &Path) -> f64 {
    let resident = || -> f64 {
        let text = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
        text.split_whitespace().skip_while(|word| *word != "Rss:").nth(1).unwrap().parse().unwrap()
    };
    // The first reading brings in its own pages.
    let before = [resident(), resident()][1];
    Hsa::start(path);
    resident() - before
}

fn on_signal(path: &Path, step: impl Fn(&Hsa, u64)) -> f64 {
    let hsa = Hsa::start(path);
    let signal = hsa.signal(1);
    pin(0);
    each(|| step(hsa, signal))
}

/// Only the last of 64 signals is satisfied.
fn wait_any(path: &Path) -> f64 {
    let hsa = Hsa::start(path);
    let signals: Vec<u64> = (0..64).rev().map(|value| hsa.signal(value)).collect();
    let (conditions, operands) = ([EQUAL; 64], [0; 64]);
    let lists = (signals.as_ptr(), conditions.as_ptr(), operands.as_ptr());
    pin(0);
    each(|| {
        assert_eq!((hsa.wait_any)(64, lists.0, lists.1, lists.2, u64::MAX, BLOCKED, &mut 0), 63)
    })
}

/// To a soft queue that nobody reads.
fn submit(path: &Path) -> f64 {
    let hsa = Hsa::start(path);
    let queue = hsa.soft_queue();
    pin(0);
    each(|| hsa.submit_batch(queue, 1))
}

/// To a soft queue whose consumer blocks on the doorbell.
fn stream(path: &Path) -> f64 {
    let hsa = Hsa::start(path);
    let queue = hsa.soft_queue();
    partner(1, || {
        let mut next = 0;
        loop {
            let end = hsa.await_value(queue.doorbell, AT_LEAST, next as i64, BLOCKED) as u64 + 1;
            for id in mem::replace(&mut next, end)..end {
                assert_eq!(queue.header(id).load(Acquire), BARRIER_HEADER);
                queue.header(id).store(INVALID_HEADER, Relaxed);
            }
            (hsa.set_read_index)(queue, end);
        }
    });
    each(|| _ = hsa.submit(queue, 0, 0))
}

fn ping_pong(path: &Path, state: u32, partner_core: usize) -> f64 {
    let hsa = Hsa::start(path);
    let (ping, pong, mut turn) = (hsa.signal(0), hsa.signal(0), 0);
    partner(partner_core, move || {
        for turn in 1.. {
            (hsa.store)(pong, hsa.await_value(ping, EQUAL, turn, state));
        }
    });
    each(|| {
        turn += 1;
        (hsa.store)(ping, turn);
        hsa.await_value(pong, EQUAL, turn, state);
    })
}

/// Returns a function that blocks until another thread's next tick, and says when that was sent.
fn ticks(path: &Path, period: Duration) -> impl Fn() -> u64 {
    let hsa = Hsa::start(path);
    let clock = hsa.signal(0);
    partner(1, move || {
        loop {
            thread::sleep(period);
            (hsa.store)(clock, now() as i64);
        }
    });
    move || hsa.await_value(clock, NOT_EQUAL, (hsa.load)(clock), BLOCKED) as u64
}

/// The share of a core that a waiter uses when it is woken every millisecond.
fn blocked_wait_cpu(path: &Path) -> f64 {
    let next_tick = ticks(path, Duration::from_millis(1));
    let (start, used) = (next_tick(), nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID));
    let end = (0..300).fold(start, |_, _| next_tick());
    100.0 * (nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID) - used) as f64 / (end - start) as f64
}

fn wake_from_sleep(path: &Path) -> f64 {
    let next_tick = ticks(path, Duration::from_millis(5));
    median([(); 101].map(|()| {
        let sent = next_tick();
        (now() - sent) as f64 / 1e3
    }))
}

/// From a store to its handler's entry, back to back, beside handlers that stay idle.
fn handler_latency(path: &Path, idle_handlers: usize) -> f64 {
    static ENTERED: Alone<AtomicU64> = Alone(AtomicU64::new(0));
    static HSA: OnceLock<&Hsa> = OnceLock::new();
    static PINNED: OnceLock<()> = OnceLock::new();
    extern "C" fn handler(_: i64, signal: usize) -> bool {
        let entered = now();
        PINNED.get_or_init(|| pin(1));
        (HSA.wait().store)(signal as u64, 1);
        ENTERED.0.store(entered, Release);
        true
    }

    let hsa = *HSA.get_or_init(|| Hsa::start(path));
    let signals: Vec<u64> = (0..=idle_handlers).map(|_| hsa.signal(1)).collect();
    for &signal in &signals {
        assert_eq!((hsa.add_handler)(signal, EQUAL, 0, handler, signal as usize), 0);
    }
    let fire = || {
        ENTERED.0.store(0, SeqCst);
        let start = now();
        (hsa.store)(signals[idle_handlers], 0);
        std::iter::repeat_with(|| ENTERED.0.load(Acquire)).find(|&time| time != 0).unwrap() - start
    };
    fire();
    pin(0);
    median([(); 9].map(|()| (0..500).map(|_| fire()).sum::<u64>() as f64 / 500.0 / 1e3))
}

const BURST: u64 = RING_SIZE as u64 / 2;
const BURSTS: usize = 201;

/// The producer's time for a packet, while a barrier holds the consumer and so takes it out of play.
fn gated_bursts(hsa: &Hsa, queue: &Queue, batch: u64) -> f64 {
    let signals @ [arrived, gate, drained] = [(); 3].map(|()| hsa.signal(1));
    median([(); BURSTS].map(|()| {
        signals.iter().for_each(|&signal| (hsa.store)(signal, 1));
        hsa.submit(queue, 0, arrived);
        hsa.submit(queue, gate, 0);
        hsa.await_value(arrived, EQUAL, 0, ACTIVE);
        pin(0);
        let start = now();
        (0..BURST / batch).for_each(|_| hsa.submit_batch(queue, batch));
        let time = (now() - start) as f64 / BURST as f64;
        hsa.submit(queue, 0, drained);
        (hsa.store)(gate, 0);
        hsa.await_value(drained, EQUAL, 0, ACTIVE);
        time
    }))
}

fn intercept(path: &Path, interceptors: usize, batch: u64) -> f64 {
    extern "C" fn pass_on(
        packets: *const c_void,
        count: u64,
        _: u64,
        seen: *mut u64,
        write: Writer,
    ) {
        // SAFETY: each interceptor has a counter of its own, and a queue's calls never overlap.
        unsafe { *seen += count };
        write(packets, count);
    }

    let hsa = Hsa::start(path);
    let tool = open(env::var("HSA_TOOLS_LIB").unwrap().as_ref());
    let queue = hsa.agent_queue(*symbol::<&Create>(tool, "intercept_create"));
    let mut seen = vec![0; interceptors];
    for counter in &mut seen {
        assert_eq!(symbol::<&Register>(tool, "intercept_register")(queue, pass_on, counter), 0);
    }
    let time = gated_bursts(hsa, queue, batch);
    assert!(seen.iter().all(|&count| count == BURSTS as u64 * (BURST + 3)));
    time
}
