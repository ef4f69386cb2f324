use crate::machine::*;
use aqlite_loom::abi::Condition::*;
use aqlite_loom::*;
use aqlite_loom_atomics::model;
use std::mem::MaybeUninit;

/// Adds 1 to its data, once.
struct Count(&'static Data);

impl Handler for Count {
    fn call(&mut self, _: Result<i64>) -> bool {
        self.0.add(1);
        false
    }
}

fn handlers(hub: &'static Hub) -> &'static Handlers<'static, Count> {
    share(Handlers::new(hub, model::share([const { MaybeUninit::uninit() }; 2])))
}

fn serve_one_call(handlers: &Handlers<Count>) {
    while !handlers.poll() {
        handlers.wait(Wait::FOREVER, || false).unwrap();
    }
}

#[test]
fn a_write_that_races_with_the_first_handler_is_seen() {
    check_both_hubs(3, |hub| {
        let (handlers, signal, calls) = (handlers(hub), signal(hub, 1), data());
        let thread = spawn(|| {
            calls.set(10);
            signal.store(0, Order::Release);
        });
        handlers.add(signal, Equal, 0, Count(calls)).unwrap();
        serve_one_call(handlers);
        thread.join();
        assert_eq!(calls.get(), 11);
    });
}

/// A handler's removal makes the next write fence, unless an earlier write has undone that.
#[test]
fn a_write_that_races_with_the_next_handler_is_seen() {
    for is_written_between in [false, true] {
        check_both_hubs(2, move |hub| {
            let (handlers, signal, calls) = (handlers(hub), signal(hub, 2), data());
            handlers.add(signal, Equal, 1, Count(calls)).unwrap();
            signal.store(1, Order::Release);
            assert!(handlers.poll());
            if is_written_between {
                signal.store(1, Order::Release);
            }
            let thread = spawn(|| signal.store(0, Order::Release));
            handlers.add(signal, Equal, 0, Count(calls)).unwrap();
            serve_one_call(handlers);
            thread.join();
            assert_eq!(calls.get(), 2);
        });
    }
}

#[test]
fn a_write_that_races_with_a_later_handler_is_seen() {
    check_both_hubs(2, |hub| {
        let (handlers, signal, calls) = (handlers(hub), signal(hub, 1), data());
        handlers.add(signal, Equal, 7, Count(calls)).unwrap();
        handlers.poll();
        let thread = spawn(|| {
            signal.store(0, Order::Release);
            serve_one_call(handlers);
        });
        handlers.add(signal, Equal, 0, Count(calls)).unwrap();
        thread.join();
        assert_eq!(calls.get(), 1);
    });
}

#[test]
fn a_write_to_a_signal_that_is_listed_already_is_seen() {
    check_both_hubs(3, |hub| {
        let (handlers, signal, calls) = (handlers(hub), signal(hub, 2), data());
        handlers.add(signal, Equal, 0, Count(calls)).unwrap();
        handlers.poll();
        signal.complete(None);
        let thread = spawn(|| signal.complete(None));
        serve_one_call(handlers);
        thread.join();
        assert_eq!(calls.get(), 1);
    });
}

#[test]
fn two_writers_share_the_ready_list() {
    check(2, || {
        let hub = hub();
        let (handlers, calls) = (handlers(hub), data());
        let signals = [signal(hub, 2), signal(hub, 1)];
        for signal in signals {
            handlers.add(signal, Equal, 0, Count(calls)).unwrap();
        }
        handlers.poll();
        signals[0].complete(None);
        let writers = signals.map(|signal| spawn(|| signal.complete(None)));
        while calls.get() < 2 {
            serve_one_call(handlers);
        }
        writers.into_iter().for_each(|writer| writer.join());
    });
}

#[test]
fn one_store_reaches_a_handler_and_a_waiter() {
    check(2, || {
        let hub = hub();
        let (handlers, signal, calls) = (handlers(hub), signal(hub, 1), data());
        handlers.add(signal, Equal, 0, Count(calls)).unwrap();
        handlers.poll();
        let server = spawn(|| serve_one_call(handlers));
        let waiter = spawn(|| signal.wait_for_completion());
        signal.store(0, Order::Release);
        server.join();
        assert_eq!((waiter.join(), calls.get()), (Ok(()), 1));
    });
}

#[test]
fn no_call_follows_or_overlaps_a_removal() {
    check(3, || {
        let hub = hub();
        let (handlers, calls) = (handlers(hub), data());
        let id = handlers.add(signal(hub, 0), Equal, 0, Count(calls)).unwrap();
        let server = spawn(|| handlers.poll());
        let _ = handlers.remove(id);
        let before = calls.get();
        assert_eq!(u64::from(server.join()), before);
    });
}
