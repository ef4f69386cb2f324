use crate::machine::*;
use aqlite_loom::abi::Condition::*;
use aqlite_loom::atomic::Ordering;
use aqlite_loom::*;
use std::pin::pin;

#[test]
fn a_wait_is_woken_and_acquires() {
    check_both_hubs(3, |hub| {
        let (signal, value) = (signal(hub, 2), data());
        let thread = spawn(|| {
            signal.store(1, Order::Relaxed);
            value.set(7);
            signal.fetch_sub(1, Order::Release);
        });
        assert_eq!(signal.wait(Equal, 0, Wait::FOREVER), Ok(0));
        assert_eq!(value.get(), 7);
        thread.join();
    });
}

#[test]
fn one_store_wakes_two_waiters() {
    check_both_hubs(2, |hub| {
        let signal = signal(hub, 1);
        let waiters = [(); 2].map(|()| spawn(|| signal.wait_for_completion()));
        signal.store(0, Order::Release);
        assert_eq!(waiters.map(|waiter| waiter.join()), [Ok(()); 2]);
    });
}

#[test]
fn two_writers_wake_one_waiter() {
    check(1, || {
        let signal = signal(hub(), 2);
        let writers = [(); 2].map(|()| spawn(|| signal.complete(None)));
        signal.wait_for_completion().unwrap();
        writers.into_iter().for_each(|writer| writer.join());
    });
}

#[test]
fn wait_any_is_woken_by_a_later_signal() {
    check_both_hubs(3, |hub| {
        let signals = [signal(hub, 1), signal(hub, 1)];
        let thread = spawn(move || {
            signals[0].store(2, Order::Release);
            signals[1].store(-3, Order::Release);
        });
        assert_eq!(wait_any(signals.map(|it| it.until(Less, 1)), Wait::FOREVER), Ok((1, -3)));
        thread.join();
    });
}

#[test]
fn wait_all_acquires_from_every_writer() {
    check(2, || {
        let hub = hub();
        let parts = [(); 2].map(|()| (signal(hub, 1), data()));
        let writers = parts.map(|(signal, value)| {
            spawn(|| {
                value.set(1);
                signal.store(0, Order::Release);
            })
        });
        wait_all(parts.map(|(signal, _)| signal.until(Equal, 0)), Wait::FOREVER).unwrap();
        assert_eq!(parts.map(|(_, value)| value.get()), [1, 1]);
        writers.into_iter().for_each(|writer| writer.join());
    });
}

#[test]
fn a_failure_ends_a_wait_and_brings_what_came_before() {
    check_both_hubs(3, |hub| {
        let (signal, value) = (signal(hub, 1), data());
        let thread = spawn(|| {
            value.set(1);
            signal.fail(Error::KernelTrap);
        });
        assert_eq!(signal.wait_for_completion(), Err(Error::KernelTrap));
        assert_eq!(value.get(), 1);
        thread.join();
    });
}

#[test]
fn wait_all_ends_when_a_signal_that_it_does_not_watch_yet_fails() {
    check_both_hubs(3, |hub| {
        let signals = [signal(hub, 1), signal(hub, 1), signal(hub, 1)];
        // A signal's first write always fences.
        signals.iter().for_each(|signal| signal.notify());
        let thread = spawn(move || {
            signals[2].fail(Error::Closed);
            signals[1].fail(Error::KernelTrap);
        });
        let awaited = signals[..2].iter().map(|it| it.until(Equal, 0));
        assert_eq!(wait_all(awaited, Wait::FOREVER), Err(Error::KernelTrap));
        thread.join();
    });
}

#[test]
fn a_store_that_clears_a_failure_still_releases() {
    check(3, || {
        let (signal, value) = (signal(hub(), 1), data());
        signal.fail(Error::Closed);
        let thread = spawn(|| {
            value.set(1);
            signal.store(0, Order::Release);
        });
        if signal.load(Order::Acquire) == 0 {
            assert_eq!((value.get(), signal.failure()), (1, None));
        }
        thread.join();
    });
}

#[test]
fn a_sleeper_starts_to_poll_a_signal_that_is_marked_meanwhile() {
    check(3, || {
        let machine = share(Machine { naps_end: true, ..Machine::default() });
        let signal = signal(hub_on(machine), 1);
        let thread = spawn(|| {
            signal.mark_polled();
            signal.store_silently(0, Order::Release);
        });
        signal.wait_for_completion().unwrap();
        thread.join();
    });
}

#[test]
fn a_redirected_store_sees_the_whole_doorbell() {
    struct Bell(Data);
    impl Doorbell for Bell {
        fn ring(&self, index: u64) {
            self.0.add(index);
        }
    }
    check(3, || {
        let signal = signal(hub(), 0);
        let bells = [(); 2].map(|()| share(Bell(Data::default())));
        let targets = bells.map(|bell| share(bell as &dyn Doorbell));
        let thread = spawn(move || {
            for (bell, target) in bells.into_iter().zip(targets) {
                bell.0.set(10);
                signal.redirect(Some(target));
            }
        });
        signal.store(1, Order::Release);
        thread.join();
        let rung = bells[0].0.get() + bells[1].0.get() - 20;
        assert_eq!(rung + signal.load(Order::Relaxed) as u64, 1);
    });
}

/// What a host does to put a task to rest, as the CPU agent cools a queue and the service thread
/// leaves one: unschedule it, watch, fence, and look once more.
fn run_task(machine: &'static Machine, signal: &Signal, id: u32) {
    let (mut watch, waker) = (pin!(Watch::new()), machine.task(id));
    loop {
        machine.woken.fetch_and(!(1 << id), Ordering::Acquire);
        assert!(watch.as_mut().watch(signal, &waker));
        machine.fence_all_threads();
        if signal.load(Order::Acquire) == 0 {
            return;
        }
        while let woken = machine.woken.load(Ordering::Relaxed)
            && woken & 1 << id == 0
        {
            machine.wait(&machine.woken, woken, Deadline::NEVER);
        }
    }
}

#[test]
fn a_task_that_watches_again_misses_no_write() {
    check(2, || {
        let machine = machine();
        let signal = signal(hub_on(machine), 2);
        let thread = spawn(|| (0..2).for_each(|_| signal.complete(None)));
        run_task(machine, signal, 1);
        thread.join();
    });
}

#[test]
fn two_tasks_that_watch_one_signal_are_both_woken() {
    check(1, || {
        let machine = machine();
        let signal = signal(hub_on(machine), 1);
        let tasks = [1, 2].map(|id| spawn(move || run_task(machine, signal, id)));
        signal.complete(None);
        tasks.into_iter().for_each(|task| task.join());
    });
}

#[test]
fn a_watch_that_is_withdrawn_during_a_write_hides_no_other() {
    check(3, || {
        let machine = machine();
        let signal = signal(hub_on(machine), 1);
        let mut watches = [(); 3].map(|()| Box::pin(Watch::new()));
        for (id, watch) in (0..).zip(&mut watches) {
            assert!(watch.as_mut().watch(signal, &machine.task(id)));
        }
        let [_first, second, _third] = watches;
        let thread = spawn(move || drop(second));
        signal.complete(None);
        thread.join();
        assert_eq!(machine.woken.load(Ordering::Relaxed) & 0b101, 0b101);
    });
}

#[test]
fn a_wake_up_that_is_left_to_the_lists_holder_carries_the_write() {
    check_both_hubs(3, |hub| {
        let (machine, signal, value) = (machine(), signal(hub, 1), data());
        // A signal's first write always fences.
        signal.notify();
        let [mut woken, mut withdrawn] = [(); 2].map(|()| Box::pin(Watch::new()));
        assert!(woken.as_mut().watch(signal, &machine.task(0)));
        assert!(withdrawn.as_mut().watch(signal, &machine.task(1)));
        let holder = spawn(move || {
            drop(withdrawn);
            machine.woken.load(Ordering::Acquire) & 1 == 0 || value.get() == 1
        });
        value.set(1);
        signal.complete(None);
        assert!(holder.join());
    });
}

fn fail_beside_healthy_work(hub: &'static Hub, give_up: fn(&Signal, Error), last_value: i64) {
    let (signal, result) = (signal(hub, 2), data());
    let healthy = spawn(|| {
        result.set(1);
        signal.complete(None);
    });
    let failed = spawn(move || give_up(signal, Error::KernelTrap));
    assert_eq!(signal.wait_for_completion(), Err(Error::KernelTrap));
    assert_eq!((result.get(), signal.load(Order::Relaxed)), (1, last_value));
    healthy.join();
    failed.join();
}

#[test]
fn a_failure_releases_no_waiter_before_the_other_work_has_ended() {
    check_both_hubs(1, |hub| fail_beside_healthy_work(hub, Signal::abandon, 1));
    check(1, || fail_beside_healthy_work(hub(), Signal::abandon_transfer, -1));
}
