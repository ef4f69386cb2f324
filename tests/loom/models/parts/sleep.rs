//! A thread that nobody wakes is a deadlock.

use super::pool::Pool;
use crate::atomic::{AtomicU32, Ordering::*, spin_loop};
use crate::machine::*;
use crate::runtime::storage::Storage;
use aqlite_loom::Deadline;

const SOON: Deadline = Deadline(2);

/// A pool of three, in which the first `started` workers are searching.
fn pool(started: u32) -> &'static Pool {
    let machine = share(Machine { naps_end: true, ..Machine::default() });
    let pool = share(Pool::new(&mut Storage, 3, machine).unwrap());
    (0..started).for_each(|worker| pool.join(worker));
    pool
}

/// A flag that orders nothing: a way to raise it, and a way to test it.
fn flag() -> (impl Fn() + Copy + Send, impl Fn() -> bool + Copy + Send) {
    let word = share(AtomicU32::new(0));
    (|| word.store(1, Relaxed), || word.load(Relaxed) != 0)
}

#[test]
fn new_work_finds_a_worker_that_is_going_to_sleep() {
    let ways: [fn(&Pool); 2] = [Pool::announce, |pool| pool.begin(1, 0, true)];
    for tell in ways {
        check(3, move || {
            let (pool, (make_work, has_work)) = (pool(1), flag());
            let worker = spawn(move || pool.sleep(0, 0, SOON, has_work, || false));
            make_work();
            tell(pool);
            worker.join();
        });
    }
}

/// Even a timed sleep would keep the work waiting.
#[test]
fn a_worker_either_sees_announced_work_or_stays_up() {
    check(3, || {
        let (pool, (make_work, has_work)) = (pool(1), flag());
        let worker = spawn(move || {
            let seen = pool.announcements();
            has_work() || pool.sleep(0, seen, Deadline::NEVER, has_work, || false)
        });
        make_work();
        pool.announce();
        assert!(worker.join());
    });
}

#[test]
fn the_last_free_worker_finds_a_monitor_that_is_going_to_sleep() {
    check(3, || {
        let (pool, (make_work, has_work)) = (pool(1), flag());
        let monitor = spawn(move || pool.park_monitor(SOON, has_work, || false));
        make_work();
        pool.begin(0, 0, true);
        monitor.join();
    });
}

#[test]
fn a_worker_that_is_woken_sees_why() {
    check(3, || {
        let (pool, work) = (pool(1), data());
        let worker = spawn(move || !pool.sleep(0, 0, SOON, || true, || false) || work.get() == 1);
        work.set(1);
        pool.wake(1, &|_| true);
        assert!(worker.join());
    });
}

#[test]
fn a_spare_worker_starts_when_it_is_needed_and_sees_why() {
    check(3, || {
        let (pool, work, (need, is_needed)) = (pool(1), data(), flag());
        let spare = spawn(move || {
            let was_needed = std::cell::Cell::new(false);
            pool.stand_by(0, || false, || (was_needed.set(is_needed()), was_needed.get()).1);
            was_needed.get() || work.get() == 1
        });
        work.set(1);
        need();
        pool.wake_spare(0);
        assert!(spare.join());
    });
}

#[test]
fn a_stop_finds_a_worker_that_is_starting() {
    check(3, || {
        let (pool, (stop, is_over)) = (pool(0), flag());
        let worker = spawn(move || (pool.join(0), pool.sleep(0, 0, SOON, || false, is_over)));
        stop();
        pool.wake_all();
        worker.join();
    });
}

#[test]
fn of_two_workers_that_begin_at_once_one_wakes_the_third() {
    check(2, || {
        let (pool, is_asleep) = (pool(3), share(AtomicU32::new(0)));
        let has_work = || (is_asleep.store(1, Release), false).1;
        let sleeper = spawn(move || pool.sleep(2, 0, SOON, has_work, || false));
        while is_asleep.load(Acquire) == 0 {
            spin_loop();
        }
        let other = spawn(move || pool.begin(1, 0, false));
        pool.begin(0, 0, false);
        other.join();
        assert!(sleeper.join());
    });
}

#[test]
fn the_sleeper_with_the_timer_sees_the_work_that_another_left_to_it() {
    check(3, || {
        let (pool, [first, second]) = (pool(2), [flag(), flag()]);
        let work = move |worker: u32, make_work: &dyn Fn(), sees_others: &dyn Fn() -> bool| {
            make_work();
            pool.sleep(worker, 0, SOON, || true, || false);
            pool.wake(sees_others().into(), &|_| true);
        };
        let other = spawn(move || work(1, &second.0, &first.1));
        work(0, &first.0, &second.1);
        other.join();
    });
}
