//! The cost of one operation as the number of live objects grows.

use crate::dispatch::Dispatcher;
use aqlite_benches::{Report, Side, nanoseconds_each};
use aqlite_os_linux::{Condition, Order, Queue, QueueOptions, Runtime, Signal, Wait};

const OPERATIONS: u64 = 20_000;

/// Measures what `side` makes for each of `counts`.
fn at_each<F: FnMut() -> f64>(
    report: &Report,
    row: &str,
    counts: &[usize],
    side: impl Fn(usize) -> F,
) {
    let mut made: Vec<(String, F)> =
        counts.iter().map(|&count| (format!("[{count}]"), side(count))).collect();
    let mut sides: Vec<Side<'_>> =
        made.iter_mut().map(|(name, side)| (name.as_str(), side as _)).collect();
    report.measure(row, 11, &mut sides);
}

fn many_signals(runtime: &Runtime, count: usize) -> Vec<Signal> {
    (0..count).map(|_| runtime.signal(0).unwrap()).collect()
}

pub fn signals(report: &mut Report, row: &str) {
    at_each(
        report,
        &format!("{row}, create + store + wait + destroy"),
        &[100, 10_000, 100_000],
        |count| {
            let runtime = Runtime::new().unwrap();
            let others = many_signals(&runtime, count);
            move || {
                let _kept = &others;
                nanoseconds_each(OPERATIONS, || {
                    for _ in 0..OPERATIONS {
                        let signal = runtime.signal(1).unwrap();
                        signal.store(0, Order::Release);
                        signal.wait_for_completion().unwrap();
                    }
                })
            }
        },
    );
}

pub fn handlers(report: &mut Report, row: &str) {
    at_each(report, &format!("{row}, add + fire + answer"), &[10, 1000, 50_000], |count| {
        let runtime = Runtime::new().unwrap();
        for signal in many_signals(&runtime, count) {
            runtime
                .add_handler(&signal, Condition::Equal, 1, |value| {
                    value.is_ok_and(|_| panic!("an idle handler ran"))
                })
                .unwrap();
        }
        let (trigger, answer) = (runtime.signal(0).unwrap(), runtime.signal(0).unwrap());
        move || {
            let first = trigger.load(Order::Relaxed) + 1;
            nanoseconds_each(OPERATIONS, || {
                for turn in (first..).take(OPERATIONS as usize) {
                    let reply = answer.clone();
                    let handler = move |_| {
                        reply.store(turn, Order::Release);
                        false
                    };
                    runtime.add_handler(&trigger, Condition::Equal, turn, handler).unwrap();
                    trigger.store(turn, Order::Release);
                    answer.wait(Condition::Equal, turn, Wait::FOREVER).unwrap();
                }
            })
        }
    });
}

pub fn queues(report: &mut Report, row: &str) {
    for (what, spread) in [("round trip on one", false), ("round trip on each in turn", true)] {
        at_each(report, &format!("{row}, {what}"), &[1, 10, 100, 1000], |count| {
            let runtime = Runtime::new().unwrap();
            let queues: Vec<Queue> = (0..count)
                .map(|_| runtime.queue_with(&QueueOptions::with_size(64)).unwrap())
                .collect();
            let dispatcher = Dispatcher::new(&runtime);
            dispatcher.round_trips(&queues, count as u64);
            move || {
                let _kept = &runtime;
                dispatcher.round_trips(&queues[if spread { 0 } else { count - 1 }..], OPERATIONS)
            }
        });
    }
}
