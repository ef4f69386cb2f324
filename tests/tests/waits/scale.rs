//! Many waiters. Each size would take hours if the cost were quadratic.

use crate::support::*;
use Condition::*;
use aqlite_core::Watch;
use std::task::{Wake, Waker};

fn polled() -> Runtime {
    runtime(|it| (it.poll_mode, it.handlers) = (true, 1 << 18))
}

#[test]
fn handlers_on_a_timeline_run_one_for_each_step() {
    in_time(|| {
        let (runtime, (calls, count)) = (polled(), counter());
        let timeline = runtime.signal(0).unwrap();
        for step in 1..=100_000 {
            let count = count.clone();
            let condition = if step % 2 == 0 { AtLeast } else { Equal };
            let handler = move |_| count.fetch_add(1, SeqCst) == u64::MAX;
            runtime.add_handler(&timeline, condition, step, handler).unwrap();
        }
        for step in 1..=100_000 {
            timeline.fetch_add(1, Order::Release);
            assert!(runtime.poll() && calls.load(SeqCst) == step);
        }
    });
}

#[test]
fn handlers_on_polled_signals_run_whether_or_not_the_write_wakes() {
    in_time(|| {
        let (runtime, (calls, count)) = (polled(), counter());
        let signals = Vec::from_iter((0..100_000).map(|_| runtime.signal(0).unwrap()));
        for signal in &signals {
            let count = count.clone();
            signal.mark_polled();
            runtime
                .add_handler(signal, Equal, 1, move |_| count.fetch_add(1, SeqCst) == u64::MAX)
                .unwrap();
        }
        let (silent, waking) = signals.split_at(1000);
        for (done, signal) in (1..).zip(waking) {
            signal.store(1, Order::Release);
            assert!(runtime.poll() && calls.load(SeqCst) == done);
        }
        silent.iter().for_each(|signal| signal.store_silently(1, Order::Release));
        while calls.load(SeqCst) < 100_000 {
            runtime.poll();
        }
    });
}

#[test]
fn a_write_runs_exactly_the_handlers_that_it_satisfies() {
    let (runtime, mut random) = (polled(), fastrand::Rng::with_seed(13));
    let (signal, called) = (runtime.signal(0).unwrap(), Arc::new(Mutex::new(Vec::new())));
    let mut model: Vec<(u32, Condition, i64, HandlerId)> = Vec::new();
    for name in 0..3000 {
        match random.u8(..8) {
            0 if !model.is_empty() => {
                let (.., id) = model.remove(random.usize(..model.len()));
                assert_eq!(runtime.remove_handler(id), Ok(()));
            }
            1 => signal.store(random.i64(-30..30), Order::Release),
            _ => {
                let condition = [Equal, Equal, Equal, NotEqual, Less, AtLeast][random.usize(..6)];
                let (operand, called) = (random.i64(-40..40), called.clone());
                let handler = move |_| (called.lock().unwrap().push(name), false).1;
                let id = runtime.add_handler(&signal, condition, operand, handler).unwrap();
                model.push((name, condition, operand, id));
            }
        }
        runtime.poll();
        let value = signal.load(Order::Relaxed);
        let due =
            model.extract_if(.., |(_, condition, operand, _)| condition.holds(value, *operand));
        let mut called = std::mem::take(&mut *called.lock().unwrap());
        called.sort();
        assert_eq!(called, Vec::from_iter(due.map(|it| it.0)));
    }
}

struct Count(Arc<AtomicU64>);

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_write_wakes_the_watches_of_its_own_signal_and_no_other() {
    let (runtime, (wakes, count)) = (polled(), counter());
    let (signals, waker) =
        ([(); 100].map(|()| runtime.signal(1).unwrap()), Waker::from(Arc::new(Count(count))));
    let mut watches = Vec::from_iter((0..400).map(|_| Box::pin(Watch::new())));
    for (watch, signal) in watches.iter_mut().zip(signals.iter().cycle()) {
        assert!(watch.as_mut().watch(signal, &waker));
    }
    watches.drain(100..200);
    for (written, signal) in (1..).zip(&signals) {
        (0..2).for_each(|_| signal.complete(None));
        assert_eq!(wakes.load(SeqCst), 3 * written);
    }
}

#[test]
fn a_chain_of_signals_that_two_queues_each_await_runs_to_its_end() {
    with(
        |it| it.queues = 4000,
        |runtime| {
            let signals = Vec::from_iter((0..=2000).map(|_| runtime.signal(1).unwrap()));
            let bystanders = runtime.signal(2000).unwrap();
            let queues = Vec::from_iter((0..4000).map(|_| sized(runtime, 4)));
            for (step, pair) in signals.windows(2).zip(queues.chunks(2)) {
                let after = Barrier::and([step[0].handle()]);
                submit(&pair[0], after.completion(step[1].handle()));
                submit(&pair[1], after.completion(bystanders.handle()));
            }
            open(&signals[0]);
            assert_eq!([completion(&signals[2000]), completion(&bystanders)], [Ok(()); 2]);
        },
    );
}
