use crate::machine::*;
use aqlite_loom::Error;
use aqlite_loom::atomic::AtomicU32;
use aqlite_loom::host::*;

#[test]
fn a_set_member_carries_what_came_before_it() {
    let finders: [fn(BitSet) -> bool; 2] = [|set| set.remove(3), |set| set.next(0) == Some(3)];
    for find in finders {
        check(3, move || {
            let (set, value) = (BitSet(share([AtomicU32::new(0)])), data());
            let thread = spawn(move || {
                value.set(1);
                set.insert(3)
            });
            assert!(!find(set) || value.get() == 1);
            assert!(thread.join());
        });
    }
}

/// Each part adds to its own result, and the wrap-up sums them.
#[test]
fn work_is_over_or_refused_after_a_close() {
    check(3, || {
        let (in_flight, target) = (share(InFlight::default()), data());
        let worker = spawn(|| in_flight.enter().map(|_at_work| target.set(7)));
        in_flight.close(machine());
        let seen = target.get();
        assert_eq!(worker.join(), if seen == 7 { Ok(()) } else { Err(Error::ShutDown) });
    });
}
