use crate::support::*;
use Condition::*;

#[test]
fn every_operation_works_in_every_order() {
    threaded(|runtime| {
        for order in [Order::Relaxed, Order::Acquire, Order::Release, Order::AcqRel] {
            let signal = runtime.signal(i64::MAX).unwrap();
            assert_eq!(signal.fetch_add(1, order), i64::MAX);
            assert_eq!(signal.fetch_sub(2, order), i64::MIN);
            assert_eq!(signal.swap(0b1100, order), i64::MAX - 1);
            assert_eq!(signal.fetch_and(0b0110, order), 0b1100);
            assert_eq!(signal.fetch_or(0b0101, order), 0b0100);
            assert_eq!(signal.fetch_xor(0b0011, order), 0b0101);
            assert_eq!(signal.compare_exchange(0, 9, order), Err(0b0110));
            assert_eq!(signal.compare_exchange(0b0110, 9, order), Ok(0b0110));
            assert_eq!(signal.load(order), 9);
            signal.store(-4, order);
            assert_eq!(signal.load(order), -4);
        }
    });
}

#[test]
fn every_operation_wakes_a_sleeper() {
    let writes: [fn(&Signal); 8] = [
        |it| it.store(2, Order::Relaxed),
        |it| _ = it.swap(2, Order::Relaxed),
        // Only the upper half changes.
        |it| _ = it.fetch_add(1 << 32, Order::Relaxed),
        |it| _ = it.fetch_sub(1, Order::Relaxed),
        |it| _ = it.fetch_and(0, Order::Relaxed),
        |it| _ = it.fetch_or(2, Order::Relaxed),
        |it| _ = it.fetch_xor(2, Order::Relaxed),
        |it| _ = it.compare_exchange(1, 2, Order::Relaxed),
    ];
    threaded(move |runtime| {
        let signals = writes.map(|_| runtime.signal(1).unwrap());
        let waiters =
            signals.clone().map(|it| thread::spawn(move || it.wait(NotEqual, 1, Wait::FOREVER)));
        thread::sleep(MOMENT);
        for ((write, signal), waiter) in writes.iter().zip(&signals).zip(waiters) {
            write(signal);
            assert_eq!(waiter.join().unwrap(), Ok(signal.load(Order::Relaxed)));
        }
    });
}

#[test]
fn the_four_conditions_compare_signed_values() {
    threaded(|runtime| {
        let signal = runtime.signal(-1).unwrap();
        for (condition, expected) in [
            (Equal, [false, true, false]),
            (NotEqual, [true, false, true]),
            (Less, [false, false, true]),
            (AtLeast, [true, true, false]),
        ] {
            let outcomes = [-2, -1, 0].map(|operand| signal.wait(condition, operand, Wait::NONE));
            assert_eq!(
                outcomes,
                expected.map(|holds| if holds { Ok(-1) } else { Err(Error::Timeout) })
            );
        }
    });
}

#[test]
fn timeouts_of_0_and_1_end_and_those_of_2_to_the_63_and_more_wait() {
    threaded(|runtime| {
        let signal = runtime.signal(1).unwrap();
        for short in [0, 1] {
            assert_eq!(signal.wait(Equal, 0, Wait::nanoseconds(short)), Err(Error::Timeout));
        }
        let long = [Wait::nanoseconds(1 << 63), Wait::nanoseconds(u64::MAX), Duration::MAX.into()];
        thread::scope(|threads| {
            let signal = &signal;
            let waiters = long.map(|wait| threads.spawn(move || signal.wait(Equal, 0, wait)));
            thread::sleep(MOMENT);
            open(signal);
            assert_eq!(waiters.map(|it| it.join().unwrap()), [Ok(0); 3]);
        });
    });
}

#[test]
fn a_deadline_is_neither_cut_short_nor_put_off_by_other_writes() {
    threaded(|runtime| {
        let (signal, over) = (runtime.signal(1).unwrap(), AtomicBool::new(false));
        thread::scope(|threads| {
            threads.spawn(|| {
                eventually(|| signal.fetch_add(1, Order::Relaxed) > 0 && over.load(SeqCst))
            });
            for wait in [Wait::from(MOMENT), Wait::from(MOMENT).active()] {
                let started = Instant::now();
                assert_eq!(signal.wait(Equal, 0, wait), Err(Error::Timeout));
                assert!(started.elapsed() >= MOMENT);
            }
            let deadline = Runtime::deadline(MOMENT);
            assert_eq!(signal.wait(Equal, 0, deadline), Err(Error::Timeout));
            assert!(Runtime::now() >= deadline.0);
            over.store(true, SeqCst);
        });
    });
}

#[test]
fn a_blocked_wait_on_the_last_of_10_000_signals_sleeps_and_is_woken() {
    threaded(|runtime| {
        let signals: Vec<_> = (0..10_000).map(|_| runtime.signal(1).unwrap()).collect();
        let last = signals[9_999].clone();
        let waiter = thread::spawn(move || {
            let before = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
            last.wait_for_completion().unwrap();
            cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) - before
        });
        thread::sleep(Duration::from_millis(500));
        open(&signals[9_999]);
        assert!(waiter.join().unwrap() < Duration::from_millis(20));
    });
}

#[test]
fn wait_any_gives_the_index_and_value_of_a_later_signal() {
    threaded(|runtime| {
        let signals = [5, 6, 7, 8].map(|value| runtime.signal(value).unwrap());
        let conditions = || signals.iter().map(|signal| signal.until(Less, 0));
        assert_eq!(wait_any(conditions(), MOMENT), Err(Error::Timeout));
        thread::scope(|threads| {
            let waiter = threads.spawn(|| wait_any(conditions(), Wait::FOREVER));
            thread::sleep(MOMENT);
            signals[2].store(-42, Order::Release);
            assert_eq!(waiter.join().unwrap(), Ok((2, -42)));
        });
        signals[0].fail(Error::KernelTrap);
        assert_eq!(wait_any(conditions(), Wait::NONE), Ok((2, -42)));
        assert_eq!(wait_any(conditions().take(2), Wait::FOREVER), Err(Error::KernelTrap));
    });
}

#[test]
fn wait_any_refuses_no_signals_and_signals_of_two_runtimes() {
    threaded(|runtime| {
        let other = Runtime::new().unwrap();
        let signals = [runtime, &other].map(|it| it.signal(1).unwrap());
        for count in [0, 2] {
            let conditions = signals[..count].iter().map(|it| it.until(Equal, 0));
            assert_eq!(wait_any(conditions, Wait::FOREVER), Err(Error::InvalidArgument));
        }
    });
}

#[test]
fn wait_all_waits_for_each_and_ends_when_any_fails() {
    threaded(|runtime| {
        let signals: Vec<_> = (0..1000).map(|_| runtime.signal(1).unwrap()).collect();
        let all = |wait: Wait| wait_all(signals.iter().map(|it| it.until(Equal, 0)), wait);
        thread::scope(|threads| {
            let waiter = threads.spawn(|| all(Wait::FOREVER));
            thread::sleep(MOMENT);
            signals[700].fail(Error::KernelTrap);
            assert_eq!(waiter.join().unwrap(), Err(Error::KernelTrap));

            signals[..999].iter().rev().for_each(open);
            assert_eq!(all(MOMENT.into()), Err(Error::Timeout));
            let waiter = threads.spawn(|| all(Wait::FOREVER));
            open(&signals[999]);
            assert_eq!(waiter.join().unwrap(), Ok(()));
        });
    });
}

#[test]
fn two_hundred_threads_wait_at_once() {
    threaded(|runtime| {
        let (shared, idle) = (runtime.signal(1).unwrap(), runtime.signal(1).unwrap());
        thread::scope(|threads| {
            for _ in 0..100 {
                threads.spawn(|| shared.wait_for_completion().unwrap());
                threads.spawn(|| {
                    let either = [idle.until(Equal, 0), shared.until(Equal, 0)];
                    assert_eq!(wait_any(either, Wait::FOREVER), Ok((1, 0)));
                });
            }
            thread::sleep(MOMENT);
            open(&shared);
        });
    });
}

/// Returns the processor time that one of the two threads used.
fn hand_back_and_forth(signal: &Signal, turns: i64) -> Duration {
    let play = |first: i64| {
        let before = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
        for turn in (first..turns).step_by(2) {
            signal.wait(Equal, turn, Wait::FOREVER).unwrap();
            signal.store(turn + 1, Order::Release);
        }
        cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) - before
    };
    thread::scope(|threads| {
        threads.spawn(|| play(1));
        play(0)
    })
}

#[test]
fn no_wake_up_is_lost_with_either_kind_of_fence() {
    for asymmetric in [true, false] {
        in_time(move || {
            let runtime =
                runtime(|it| (it.asymmetric_fences, it.spin) = (asymmetric, Duration::ZERO));
            let signal = runtime.signal(0).unwrap();
            hand_back_and_forth(&signal, 4_000);
            assert_eq!(signal.load(Order::Relaxed), 4_000);
        });
    }
}

/// It counts processor time, which other load does not inflate: a waiter that spins through its
/// time slice uses a millisecond or more a turn.
#[test]
fn two_threads_on_one_core_take_microseconds_a_turn() {
    threaded(|runtime| {
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cores()[0], &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
        let a_turn = hand_back_and_forth(&runtime.signal(0).unwrap(), 2_000) / 1_000;
        assert!(a_turn < Duration::from_micros(200), "{a_turn:?}");
    });
}

#[test]
fn a_polled_signal_is_seen_to_change_by_waiters_handlers_and_barriers() {
    threaded(|runtime| {
        let queue = runtime.queue().unwrap();
        let (signal, behind) = (hold(runtime, &queue), mark(runtime, &queue));
        let (calls, count) = counter();
        runtime.add_handler(&signal, Equal, 0, move |_| count.fetch_add(1, SeqCst) > 0).unwrap();
        thread::scope(|threads| {
            threads.spawn(|| signal.wait_for_completion().unwrap());
            threads.spawn(|| wait_any([signal.until(Equal, 0)], Wait::FOREVER).unwrap());
            thread::sleep(MOMENT);
            signal.mark_polled();
            thread::sleep(MOMENT);
            signal.store_silently(0, Order::Release);
        });
        eventually(|| calls.load(SeqCst) == 1);
        assert_eq!(completion(&behind), Ok(()));
    });
}

#[test]
fn a_failure_keeps_the_value_and_its_first_cause_until_a_store() {
    threaded(|runtime| {
        let signal = runtime.signal(3).unwrap();
        signal.fail(Error::KernelTrap);
        signal.fail(Error::Closed);
        assert_eq!(signal.wait_for_completion(), Err(Error::KernelTrap));
        assert_eq!(signal.wait(Equal, 3, Wait::NONE), Ok(3));
        signal.store(1, Order::Relaxed);
        assert_eq!(signal.wait(Equal, 0, Wait::NONE), Err(Error::Timeout));
    });
}

#[test]
fn stale_made_up_and_internal_handles_are_refused() {
    threaded(|runtime| unsafe {
        let (handle, queue) = (runtime.create_signal(5).unwrap(), runtime.queue().unwrap());
        let kept = runtime.signal_from_handle(handle).unwrap();
        assert_eq!(runtime.destroy_signal(handle), Ok(()));
        assert_eq!(kept.load(Order::Relaxed), 5);
        drop(kept);
        (0..200).for_each(|_| drop(runtime.signal(0)));
        let _live = runtime.signal(0).unwrap();
        for bad in [handle.0, 0, 8, handle.0 + 64, handle.0 + (1 << 20), u64::MAX].map(SignalHandle)
        {
            assert_eq!(runtime.destroy_signal(bad), Err(Error::InvalidSignal));
            assert_eq!(runtime.signal_from_handle(bad).err(), Some(Error::InvalidSignal));
            assert!(runtime.signal_peeker()(bad).is_none());
        }
        assert_eq!(
            runtime.destroy_signal(queue.core().doorbell().handle()),
            Err(Error::InvalidSignal)
        );
    });
}

#[test]
fn a_reused_slot_keeps_nothing_of_its_last_signal() {
    with(
        |it| (it.signals, it.queues, it.scopes) = (1, 0, 0),
        |runtime| {
            let old = runtime.signal(1).unwrap();
            let handle = old.handle();
            old.complete(Some(1..2));
            old.fail(Error::Closed);
            drop(old);
            let new = std::iter::repeat_with(|| runtime.signal(7).unwrap())
                .find(|it| it.handle() == handle)
                .unwrap();
            assert_eq!(
                (new.load(Order::Relaxed), new.failure(), new.timestamps()),
                (7, None, None)
            );
        },
    );
}
