use crate::machine::*;
use aqlite_loom::host::CallCounts;

/// The memory is 1 until it is freed. One caller has a flag, and the other shares the counter.
#[test]
fn a_runtime_is_freed_once_and_after_every_call() {
    for (closer, caller) in [(0, 1), (1, 0)] {
        let model = move |hub| {
            let (calls, memory) = (share(CallCounts::<1>::new()), data());
            let leave = move |place| calls.leave(place).then(|| memory.set(0)).is_some();
            let thread = spawn(move || {
                assert!(!calls.enter(caller) || memory.get() == 1);
                leave(caller)
            });
            memory.set(1);
            calls.open(hub);
            assert!(calls.enter(closer));
            calls.close(hub);
            assert_ne!(leave(closer), thread.join());
        };
        check_both_hubs(3, model);
    }
}

#[test]
fn a_thread_that_finds_the_counts_open_sees_the_runtime() {
    check(3, || {
        let (calls, memory) = (share(CallCounts::<1>::new()), data());
        let thread = spawn(move || !calls.is_open() || memory.get() == 1);
        memory.set(1);
        calls.open(hub());
        assert!(thread.join());
    });
}
