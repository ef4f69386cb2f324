//! Moving 64-byte packets between threads, one at a time, through rings of the same size.
//!
//! aqlite's side rings a doorbell signal for every packet. What a thread does at a full or empty
//! ring matters more than the ring does, so each side is run with three policies and is credited
//! with its best.

use aqlite_benches::{Report, nanoseconds_each};
use aqlite_core::abi::{AgentDispatch, Packet, PacketKind};
use aqlite_core::{Producer, RingStorage, SingleProducer};
use aqlite_os_linux::Runtime;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::Backoff;
use std::hint::spin_loop;
use std::thread;

const SLOTS: usize = 1024;
const PACKETS: u64 = 1_000_000;
const ROUNDS: usize = 21;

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
        [Policy::Spin, Policy::Snooze, Policy::Pause]
            .map(side)
            .into_iter()
            .fold(f64::MAX, f64::min)
    };
    report.compare(
        row,
        ROUNDS,
        ("aqlite", &mut || best(&ours)),
        (peer_name, &mut || best(&peer)),
    );
}

#[inline]
fn produce(policy: Policy, count: u64, mut push: impl FnMut(Packet) -> bool) {
    for number in 0..count {
        retry(policy, || {
            push(AgentDispatch::new(0, [number; 4]).into()).then_some(())
        });
    }
}

#[inline]
fn consume(policy: Policy, producers: u64, mut pop: impl FnMut() -> Option<Packet>) {
    let numbers =
        (0..PACKETS).map(
            |_| match std::hint::black_box(retry(policy, &mut pop)).kind() {
                PacketKind::AgentDispatch(packet) => packet.arguments[3],
                other => panic!("got {other:?}"),
            },
        );
    let each = PACKETS / producers;
    assert_eq!(numbers.sum::<u64>(), producers * each * (each - 1) / 2);
}

/// Times the consumer's share of `threads`, which starts the producers.
fn time<'env>(threads: impl for<'scope> FnOnce(&'scope thread::Scope<'scope, 'env>)) -> f64 {
    nanoseconds_each(PACKETS, || thread::scope(threads))
}

pub fn stream(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let doorbell = &runtime.signal(0).unwrap();
    let ours = |policy: Policy| {
        let storage: Box<RingStorage<SLOTS>> = Box::default();
        let mut consumer = storage.claim().unwrap();
        // SAFETY: it is the ring's only producer.
        let mut producer = unsafe { SingleProducer::new(consumer.ring(), &**doorbell) };
        time(move |scope| {
            scope.spawn(move || {
                produce(policy, PACKETS, move |packet| {
                    // SAFETY: the consumer follows no address.
                    unsafe { producer.try_submit(&[packet]) }.is_ok()
                })
            });
            consume(policy, 1, move || consumer.pop());
        })
    };
    let rtrb = |policy: Policy| {
        let (mut producer, mut consumer) = rtrb::RingBuffer::<Packet>::new(SLOTS);
        time(move |scope| {
            scope.spawn(move || {
                produce(policy, PACKETS, move |packet| producer.push(packet).is_ok())
            });
            consume(policy, 1, move || consumer.pop().ok());
        })
    };
    compare(report, row, ours, "rtrb", rtrb);
}

pub fn two_producers(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let doorbell = &runtime.signal(0).unwrap();
    let ours = |policy: Policy| {
        let storage: Box<RingStorage<SLOTS>> = Box::default();
        let mut consumer = storage.claim().unwrap();
        let producer = &Producer::new(consumer.ring(), &**doorbell);
        time(move |scope| {
            for _ in 0..2 {
                scope.spawn(move || {
                    produce(policy, PACKETS / 2, |packet| {
                        // SAFETY: the consumer follows no address.
                        unsafe { producer.try_submit(&[packet]) }.is_ok()
                    })
                });
            }
            consume(policy, 2, move || consumer.pop());
        })
    };
    let crossbeam = |policy: Policy| {
        let queue = &ArrayQueue::<Packet>::new(SLOTS);
        time(move |scope| {
            for _ in 0..2 {
                scope.spawn(move || {
                    produce(policy, PACKETS / 2, |packet| queue.push(packet).is_ok())
                });
            }
            consume(policy, 2, || queue.pop());
        })
    };
    compare(report, row, ours, "ArrayQueue", crossbeam);
}
