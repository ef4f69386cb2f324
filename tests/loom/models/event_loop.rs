//! The wake hook, futures, and the relay of other processes' writes.

use crate::machine::*;
use aqlite_loom::abi::Condition::Equal;
use aqlite_loom::atomic::{AtomicU32, Ordering::*};
use aqlite_loom::runtime::event_loop::{EventLoop, Idle};
use aqlite_loom::runtime::peers;
use aqlite_loom::{Deadline, Host, Hub, Order, Wait, inline};
use aqlite_loom_atomics::model;
use std::task::{Context, Poll};
use std::time::Duration;

/// The descriptor is readable from a hook's "now" until its next later time, as a timer is.
#[test]
fn work_that_comes_during_a_poll_or_after_it_makes_the_descriptor_readable() {
    check(3, || {
        let (event_loop, [readable, jobs]) =
            (share(EventLoop::default()), share([const { AtomicU32::new(0) }; 2]));
        let hook = move |deadline: Deadline| {
            readable.swap((deadline == Deadline::NOW).into(), Relaxed);
            model::wake(readable);
        };
        event_loop.set_hook(inline!(hook)).unwrap();
        let thread = spawn(move || {
            for count in 1..=2 {
                jobs.store(count, Relaxed);
                event_loop.wake();
            }
        });
        let done = std::cell::Cell::new(0);
        let work = || done.replace(jobs.load(Relaxed)) != done.get();
        while done.get() < 2 {
            while readable.fetch_add(0, Relaxed) == 0 {
                model::wait(readable, 0);
            }
            event_loop.poll(work, || Idle::Asleep);
        }
        thread.join();
    });
}

#[test]
fn a_write_that_races_with_a_future_wakes_its_task() {
    check_both_hubs(3, |hub| {
        let (executor, signal, written) = (machine(), signal(hub, 1), data());
        let waker = executor.task(0);
        let thread = spawn(|| {
            written.set(7);
            signal.store(0, Order::Release);
        });
        let mut future = Box::pin(signal.completion());
        while future.as_mut().poll(&mut Context::from_waker(&waker)) != Poll::Ready(Ok(())) {
            while executor.woken.swap(0, Acquire) == 0 {
                model::wait(&executor.woken, 0);
            }
        }
        assert_eq!(written.get(), 7);
        thread.join();
    });
}

struct Futexes;

impl Host for Futexes {
    fn wake_peers(&self, epoch: &AtomicU32) {
        model::wake(epoch);
    }
}

/// A peer's write cannot see this process's watchers, so only the relay can wake the waiter.
#[test]
fn a_write_by_another_process_is_relayed_to_a_sleeping_waiter() {
    check(2, || {
        let hub = share(Hub::new(machine()).with_spin(Duration::ZERO).with_host(&Futexes));
        let (signal, seen, written) =
            (peers::shared_signal(hub, 1), share(AtomicU32::new(0)), data());
        let peer = spawn(move || {
            written.set(7);
            peers::store(signal, 0);
        });
        let relay = spawn(move || peers::relay_one_write(signal, seen));
        assert_eq!(signal.wait(Equal, 0, Wait::FOREVER), Ok(0));
        assert_eq!(written.get(), 7);
        peer.join();
        relay.join();
    });
}
