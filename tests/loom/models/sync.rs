use crate::machine::*;
use aqlite_loom::Parker;
use aqlite_loom::abi::Condition::Equal;
use aqlite_loom::atomic::{AtomicU32, Ordering::*};
use aqlite_loom::sync::Mutex;
use aqlite_loom::{Error, Order, Signal, Wait, wait_all};

#[test]
fn a_mutex_excludes_and_wakes_every_contender() {
    check(3, || {
        let (machine, mutex) = (machine(), share(Mutex::new(0)));
        let threads = [(); 2].map(|()| spawn(|| *mutex.lock(machine) += 1));
        *mutex.lock(machine) += 1;
        threads.into_iter().for_each(|thread| thread.join());
        assert_eq!(*mutex.lock(machine), 3);
    });
}

#[test]
fn a_parker_that_is_woken_early_sleeps_and_is_woken_again() {
    check_both_hubs(4, |hub| {
        let (parker, count) = (share(Parker::new()), share(AtomicU32::new(0)));
        let thread = spawn(|| {
            for _ in 0..2 {
                count.fetch_add(1, Relaxed);
                parker.unpark(hub);
            }
        });
        parker.park_until(hub, Wait::FOREVER, None, || count.load(Relaxed) == 2).unwrap();
        thread.join();
    });
}

#[test]
fn a_parker_wakes_all_its_sleepers() {
    check(2, || {
        let (hub, parker, flag) = (hub(), share(Parker::new()), share(AtomicU32::new(0)));
        let sleep = || parker.park_until(hub, Wait::FOREVER, None, || flag.load(Relaxed) == 1);
        let sleepers = [(); 2].map(|()| spawn(sleep));
        flag.store(1, Relaxed);
        parker.unpark(hub);
        assert_eq!(sleepers.map(|sleeper| sleeper.join()), [Ok(()); 2]);
    });
}

/// A sleeper reads its epoch and then asks to be woken. If the answer could overtake that read, it
/// would sleep on the new epoch for good. Loom never reorders so, but it can check the order itself.
#[test]
fn a_wake_up_comes_after_all_that_preceded_the_request() {
    type Side = fn(&'static Signal, &'static Signal, &'static Parker);
    let pairs: [(Side, Side); 3] = [
        (|it, _, _| it.wait_for_completion().unwrap(), |it, _, _| it.complete(None)),
        (
            |it, other, _| _ = wait_all([it, other].map(|it| it.until(Equal, 0)), Wait::FOREVER),
            |_, other, _| other.fail(Error::Closed),
        ),
        (
            |it, _, parker| {
                let is_done = || it.load(Order::Relaxed) == 0;
                parker.park_until(it.hub(), Wait::FOREVER, None, is_done).unwrap()
            },
            |it, _, parker| {
                it.store_silently(0, Order::Relaxed);
                parker.unpark(it.hub());
            },
        ),
    ];
    for (sleep, wake) in pairs {
        check(2, move || {
            let earlier = data();
            let hub = hub_on(share(Machine { before_waking: Some(earlier), ..Machine::default() }));
            let (it, other, parker) = (signal(hub, 1), signal(hub, 1), share(Parker::new()));
            let waker = spawn(move || wake(it, other, parker));
            earlier.set(1);
            sleep(it, other, parker);
            waker.join();
        });
    }
}
