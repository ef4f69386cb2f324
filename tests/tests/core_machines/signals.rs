use crate::bench::*;
use std::mem::MaybeUninit;
use std::pin::pin;
use std::sync::mpsc;

#[test]
fn a_wait_with_no_way_to_sleep_spins_to_its_deadline() {
    let ([signal], board) = signals();
    assert_eq!(signal.wait(Condition::Equal, 0, Deadline(500_000)), Err(Error::Timeout));
    assert!((500_000..510_000).contains(&board.now()));
}

#[test]
fn a_watch_is_answered_once() {
    let ([signal], board) = signals();
    let mut watch = pin!(Watch::new());
    assert!(watch.as_mut().watch(signal, &board.waker()));
    signal.store_silently(5, Order::Relaxed);
    assert_eq!(board.tasks_woken.load(Relaxed), 0);
    (0..3).for_each(|_| signal.complete(None));
    assert_eq!(board.tasks_woken.load(Relaxed), 1);
}

#[test]
fn a_handle_is_looked_up_without_being_trusted() {
    let (signals, _) = signals::<2>();
    let first = signals[0].handle().0;
    let found = [0, 128, 64, 256, -128]
        .map(|offset| signals.find(SignalHandle(first.wrapping_add_signed(offset))).is_some());
    assert_eq!(found, [true, true, false, false, false]);
}

#[test]
fn handlers_take_one_turn_a_poll_in_the_order_that_they_came() {
    let hub = &*leak(Hub::new(leak(Board::default())));
    let (signal, (sender, calls)) = (&*leak(Signal::new(hub, 1)), mpsc::channel());
    let mut slots = [const { MaybeUninit::uninit() }; 3];
    let handlers = Handlers::new(hub, &mut slots);
    let add = |name: char, stays: bool| {
        let sender = sender.clone();
        handlers.add(signal, Condition::Equal, 0, move |_| sender.send(name).is_ok() && stays)
    };
    let poll = || (handlers.poll(), calls.try_iter().collect::<String>());
    let ids = [add('a', true), add('b', false), add('c', true)].map(Result::unwrap);
    assert_eq!((add('d', true), poll()), (Err(Error::TooManyHandlers), (false, "".into())));
    signal.complete(None);
    assert_eq!([poll().1, poll().1], ["abc", "ac"]);
    handlers.remove(ids[0]).and(add('d', false)).unwrap();
    assert_eq!((handlers.remove(ids[1]), poll().1), (Err(Error::StaleHandle), "cd".into()));
    signal.complete(None);
    assert!(!poll().0);
}

#[test]
fn a_reset_signal_forgets_its_last_owners_doorbell() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    struct Counter(AtomicU32);
    impl Doorbell for Counter {
        fn ring(&self, _: u64) {
            self.0.fetch_add(1, Relaxed);
        }
        fn nudge(&self) {
            self.ring(0);
        }
    }
    static CALLS: Counter = Counter(AtomicU32::new(0));
    static OWNER: &dyn Doorbell = &CALLS;
    let ([signal], _) = signals::<1>();
    signal.redirect(Some(&OWNER));
    for _ in 0..2 {
        signal.ring(7);
        signal.nudge();
        assert_eq!(CALLS.0.load(Relaxed), 2);
        signal.reset(0);
    }
}

#[test]
fn adding_a_handler_that_must_wait_revisits_none_of_the_signals_others() {
    let ([signal], _) = signals();
    let slots = leak([const { MaybeUninit::uninit() }; 3]);
    let handlers = Handlers::new(signal.hub(), slots);
    let once = |_: Result<i64>| false;
    handlers.add(signal, Condition::Equal, 0, once).unwrap();
    assert!(!handlers.poll());
    handlers.add(signal, Condition::Equal, 0, once).unwrap();
    assert_eq!(handlers.wait(Wait::NONE, || false), Err(Error::Timeout));
    handlers.add(signal, Condition::Equal, 1, once).unwrap();
    assert!(handlers.poll());
}

#[test]
fn a_wait_does_not_spin_on_a_core_that_another_thread_wants() {
    use std::sync::atomic::AtomicU64;
    #[derive(Default)]
    struct Shared {
        clock: AtomicU64,
        yield_ns: AtomicU64,
    }
    unsafe impl Platform for Shared {
        fn now(&self) -> u64 {
            self.clock.load(Relaxed)
        }

        fn thread_id(&self) -> usize {
            1
        }

        fn yield_now(&self) {
            self.clock.fetch_add(self.yield_ns.load(Relaxed), Relaxed);
        }
    }
    let core = &*leak(Shared::default());
    let signal = Signal::new(leak(Hub::new(core)), 0);
    let spins = [5_000, 5_000, 200, 200].map(|yield_ns| {
        core.yield_ns.store(yield_ns, Relaxed);
        let (start, mut looks) = (core.now(), 0);
        let has_yielded = || {
            looks += 1;
            core.now() > start
        };
        wait_until([&signal], Wait::FOREVER, has_yielded).unwrap();
        looks > 2
    });
    assert_eq!(spins, [true, false, false, true]);
}
