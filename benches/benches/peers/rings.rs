//! Moving 64-byte packets between threads, one at a time, through rings of the same size.
//!
//! aqlite's side rings a doorbell signal for every packet. Both sides back off in the same way
//! when the ring is full or empty, with crossbeam's `Backoff`.

use aqlite_benches::{Report, nanoseconds_each};
use aqlite_core::abi::{AgentDispatch, Packet, PacketKind};
use aqlite_core::{Producer, RingStorage, SingleProducer};
use aqlite_os_linux::Runtime;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::Backoff;
use std::thread;

const SLOTS: usize = 1024;
const PACKETS: u64 = 2_000_000;
const ROUNDS: usize = 21;

#[inline]
fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let backoff = Backoff::new();
    loop {
        match attempt() {
            Some(value) => return value,
            None => backoff.snooze(),
        }
    }
}

#[inline]
fn produce(count: u64, mut push: impl FnMut(Packet) -> bool) {
    for number in 0..count {
        retry(|| push(AgentDispatch::new(0, [number; 4]).into()).then_some(()));
    }
}

#[inline]
fn consume(producers: u64, mut pop: impl FnMut() -> Option<Packet>) {
    let numbers = (0..PACKETS).map(|_| match std::hint::black_box(retry(&mut pop)).kind() {
        PacketKind::AgentDispatch(packet) => packet.arguments[3],
        other => panic!("got {other:?}"),
    });
    let each = PACKETS / producers;
    assert_eq!(numbers.sum::<u64>(), producers * each * (each - 1) / 2);
}

/// Times the consumer's share of `threads`, which starts the producers.
fn time<'env>(threads: impl for<'scope> FnOnce(&'scope thread::Scope<'scope, 'env>)) -> f64 {
    nanoseconds_each(PACKETS, || thread::scope(threads))
}

pub fn stream(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let doorbell = runtime.signal(0).unwrap();
    let mut ours = || {
        let storage: Box<RingStorage<SLOTS>> = Box::default();
        let mut consumer = storage.claim().unwrap();
        // SAFETY: it is the ring's only producer.
        let mut producer = unsafe { SingleProducer::new(consumer.ring(), &*doorbell) };
        time(move |scope| {
            scope.spawn(move || {
                produce(PACKETS, move |packet| {
                    // SAFETY: the consumer follows no address.
                    unsafe { producer.try_submit(&[packet]) }.is_ok()
                })
            });
            consume(1, move || consumer.pop());
        })
    };
    let mut rtrb = || {
        let (mut producer, mut consumer) = rtrb::RingBuffer::<Packet>::new(SLOTS);
        time(move |scope| {
            scope.spawn(move || produce(PACKETS, move |packet| producer.push(packet).is_ok()));
            consume(1, move || consumer.pop().ok());
        })
    };
    report.compare(row, ROUNDS, ("aqlite", &mut ours), ("rtrb", &mut rtrb));
}

pub fn two_producers(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let doorbell = runtime.signal(0).unwrap();
    let mut ours = || {
        let storage: Box<RingStorage<SLOTS>> = Box::default();
        let mut consumer = storage.claim().unwrap();
        let producer = &Producer::new(consumer.ring(), &*doorbell);
        time(move |scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    produce(PACKETS / 2, |packet| {
                        // SAFETY: the consumer follows no address.
                        unsafe { producer.try_submit(&[packet]) }.is_ok()
                    })
                });
            }
            consume(2, move || consumer.pop());
        })
    };
    let mut crossbeam = || {
        let queue = &ArrayQueue::<Packet>::new(SLOTS);
        time(move |scope| {
            for _ in 0..2 {
                scope.spawn(|| produce(PACKETS / 2, |packet| queue.push(packet).is_ok()));
            }
            consume(2, || queue.pop());
        })
    };
    report.compare(
        row,
        ROUNDS,
        ("aqlite", &mut ours),
        ("ArrayQueue", &mut crossbeam),
    );
}
