use super::combining::CombiningLock;
use crate::Wait;
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::machine::*;

/// This is how a queue is closed while one of its interceptors blocks.
#[test]
fn a_thread_that_gives_up_waiting_leaves_its_work_to_the_holder() {
    check(3, || {
        let (lock, wanted) =
            (share(CombiningLock::new(machine(), false, data())), share(AtomicU32::new(0)));
        let drain: fn(&mut &AtomicU32, &&Data) -> Option<()> =
            |wanted, seen| (seen.set(wanted.load(Relaxed).into()), None).1;
        let holder = spawn(move || lock.request(lock.caller(), wanted, drain, drain));
        wanted.store(1, Relaxed);
        let _ = lock.with(Wait::NONE, |_, _| (), wanted, drain);
        holder.join();
        lock.with(Wait::NONE, |seen, _| assert_eq!(seen.get(), 1), wanted, drain).unwrap();
    });
}
