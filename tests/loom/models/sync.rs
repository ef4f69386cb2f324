use crate::machine::*;
use aqlite_loom::Wait;
use aqlite_loom::atomic::{AtomicU32, Ordering::*};
use aqlite_loom::sync::{Mutex, Parker};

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
