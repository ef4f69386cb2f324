//! Moving 64-byte packets between threads, one at a time, through rings of the same size.
//!
//! aqlite's side rings a doorbell signal for every packet. What a thread does at a full or empty
//! ring matters more than the ring does, so each side is run with three policies and is credited
//! with its best.

use aqlite_benches::{Report, nanoseconds_each};
use aqlite_core::abi::{AgentDispatch, Packet, PacketKind};
use aqlite_core::{Consumer, Producer, RingStorage, Signal, SingleProducer};
use aqlite_os_linux::Runtime;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::Backoff;
use std::hint::spin_loop;
use std::sync::Barrier;
use std::thread;

const SLOTS: usize = 1024;
const PACKETS: u64 = 1_000_000;
const ROUNDS: usize = 15;

/// What to do when the ring is full or empty.
#[derive(Clone, Copy, Debug)]
enum Policy {
    Spin,
    /// crossbeam's `Backoff::snooze`.
    Snooze,
    /// Stand back for about a microsecond, so that the two ends draw apart; then yield.
    Pause,
}

#[inline]
fn retry<T>(policy: Policy, mut attempt: impl FnMut() -> Option<T>) -> T {
    let backoff = Backoff::new();
    for failures in 0u64.. {
        match (attempt(), policy) {
            (Some(value), _) => return value,
            (None, Policy::Snooze) => backoff.snooze(),
            // With more threads than cores, spinning alone would waste whole time slices.
            (None, Policy::Spin) if failures < 256 => spin_loop(),
            (None, Policy::Pause) if failures < 4 => (0..64).for_each(|_| spin_loop()),
            (None, _) => thread::yield_now(),
        }
    }
    unreachable!()
}

/// Compares each side's best policy.
fn compare(
    report: &mut Report,
    row: &str,
    ours: impl Fn(Policy) -> f64,
    peer_name: &str,
    peer: impl Fn(Policy) -> f64,
) {
    let best = |side: &dyn Fn(Policy) -> f64| {
        [Policy::Spin, Policy::Snooze, Policy::Pause].map(side).into_iter().fold(f64::MAX, f64::min)
    };
    report.compare(row, ROUNDS, ("aqlite", &mut || best(&ours)), (peer_name, &mut || best(&peer)));
}

#[inline]
fn produce(policy: Policy, count: u64, mut push: impl FnMut(Packet) -> bool) {
    for number in 0..count {
        retry(policy, || push(AgentDispatch::new(0, [number; 4]).into()).then_some(()));
    }
}

#[inline]
fn consume(policy: Policy, producers: u64, mut pop: impl FnMut() -> Option<Packet>) {
    let numbers = (0..PACKETS).map(|_| {
        let packet = retry(policy, &mut pop);
        // Makes both sides copy all 64 bytes out.
        std::hint::black_box(&packet);
        match packet.kind() {
            PacketKind::AgentDispatch(packet) => packet.arguments[3],
            _ => panic!("got another type of packet"),
        }
    });
    let each = PACKETS / producers;
    assert_eq!(numbers.sum::<u64>(), producers * each * (each - 1) / 2);
}

type Work<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Times the slowest of `threads`, each bound to the next core, round and round.
fn time<'a>(threads: Vec<Work<'a>>) -> f64 {
    let cores = core_affinity::get_core_ids().unwrap();
    let all_bound = &Barrier::new(threads.len());
    thread::scope(|scope| {
        let start = |(work, &core): (Work<'a>, _)| {
            scope.spawn(move || {
                assert!(core_affinity::set_for_current(core));
                all_bound.wait();
                nanoseconds_each(PACKETS, work)
            })
        };
        let running: Vec<_> = threads.into_iter().zip(cores.iter().cycle()).map(start).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).fold(0.0, f64::max)
    })
}

pub fn stream(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let doorbell: &Signal = &runtime.signal(0).unwrap();
    let ours = |policy: Policy| {
        let storage: Box<RingStorage<SLOTS>> = Box::default();
        let consumer = storage.claim().unwrap();
        let ring = consumer.ring();
        let producing = move || {
            // SAFETY: it is the ring's only producer.
            let mut producer = unsafe { SingleProducer::new(ring, doorbell) };
            produce(policy, PACKETS, |packet| {
                // SAFETY: the consumer follows no address.
                unsafe { producer.try_submit(&[packet]) }.is_ok()
            });
        };
        time(vec![Box::new(producing), Box::new(move || drain(policy, 1, consumer))])
    };
    let rtrb = |policy: Policy| {
        let (producer, consumer) = rtrb::RingBuffer::<Packet>::new(SLOTS);
        let producing = move || {
            let mut producer = producer;
            produce(policy, PACKETS, |packet| producer.push(packet).is_ok());
        };
        let consuming = move || {
            let mut consumer = consumer;
            consume(policy, 1, || consumer.pop().ok());
        };
        time(vec![Box::new(producing), Box::new(consuming)])
    };
    compare(report, row, ours, "rtrb", rtrb);
}

fn drain(policy: Policy, producers: u64, mut consumer: Consumer<'_>) {
    consume(policy, producers, || consumer.pop());
}

/// On two cores the producers share one, and the consumer has the other.
pub fn producers<const COUNT: u64>(report: &mut Report, row: &str) {
    if COUNT > core_affinity::get_core_ids().unwrap().len() as u64 {
        return println!("{row}: too few cores");
    }
    let runtime = Runtime::new().unwrap();
    let doorbell: &Signal = &runtime.signal(0).unwrap();
    let ours = |policy: Policy| {
        let storage: Box<RingStorage<SLOTS>> = Box::default();
        let consumer = storage.claim().unwrap();
        let producer = &Producer::new(consumer.ring(), doorbell);
        let producing = move || {
            // SAFETY: the consumer follows no address.
            let push = |packet: Packet| unsafe { producer.try_submit(&[packet]) }.is_ok();
            produce(policy, PACKETS / COUNT, push);
        };
        time_many(COUNT, producing, Box::new(move || drain(policy, COUNT, consumer)))
    };
    let crossbeam = |policy: Policy| {
        let queue = &ArrayQueue::<Packet>::new(SLOTS);
        let producing =
            move || produce(policy, PACKETS / COUNT, |packet| queue.push(packet).is_ok());
        time_many(COUNT, producing, Box::new(move || consume(policy, COUNT, || queue.pop())))
    };
    compare(report, row, ours, "ArrayQueue", crossbeam);
}

fn time_many<'a>(count: u64, producer: impl Fn() + Copy + Send + 'a, consumer: Work<'a>) -> f64 {
    let mut threads: Vec<Work<'a>> = (0..count).map(|_| Box::new(producer) as _).collect();
    threads.insert(1, consumer);
    time(threads)
}
