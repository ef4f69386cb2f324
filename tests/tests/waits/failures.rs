//! A failure belongs to the work that failed.

use crate::support::*;
use Condition::*;
use Order::Relaxed;

fn state(signal: &Signal, condition: Condition, operand: i64) -> Result<i64> {
    signal.wait(condition, operand, Wait::NONE)
}

#[test]
fn every_way_of_rearming_starts_afresh() {
    let ways: [fn(&aqlite_core::Signal); 7] = [
        |it| it.store(1, Relaxed),
        |it| it.store_silently(1, Relaxed),
        |it| _ = it.swap(1, Relaxed),
        |it| _ = it.compare_exchange(1, 1, Relaxed),
        |it| _ = (it.fetch_sub(1, Relaxed), it.fetch_add(1, Relaxed)),
        |it| _ = (it.fetch_add(-1, Relaxed), it.fetch_sub(-1, Relaxed)),
        |it| _ = (it.fetch_and(0, Relaxed), it.fetch_or(1, Relaxed)),
    ];
    threaded(move |runtime| {
        let healthy = runtime.queue().unwrap();
        for rearm in ways {
            let closed = runtime.queue().unwrap();
            let (_gate, signal) = (hold(runtime, &closed), mark(runtime, &closed));
            closed.close();
            assert_eq!(signal.failure(), Some(Error::Closed));
            rearm(&signal);
            assert_eq!(state(&signal, Equal, 0), Err(Error::Timeout));
            submit(&healthy, Barrier::and([]).completion(signal.handle()));
            assert_eq!(completion(&signal), Ok(()));
        }
    });
}

#[test]
fn work_that_is_added_after_a_failure_has_no_part_in_it() {
    threaded(|runtime| {
        let signal = runtime.signal(1).unwrap();
        signal.abandon(Error::KernelTrap);
        signal.fetch_add(1, Relaxed);
        assert_eq!([1, 0].map(|it| state(&signal, Equal, it)), [Err(Error::Timeout); 2]);
        signal.complete(None);
        assert_eq!([1, 0].map(|it| state(&signal, Equal, it)), [Ok(1), Err(Error::KernelTrap)]);
    });
}

#[test]
fn a_shared_signal_fails_only_when_its_other_work_has_ended() {
    threaded(|runtime| {
        let [healthy, faulty, dependant] = [(); 3].map(|()| runtime.queue().unwrap());
        let (gate, done) = (hold(runtime, &healthy), runtime.signal(2).unwrap());
        submit(&healthy, Barrier::and([]).completion(done.handle()));
        submit(&dependant, Barrier::and([done.handle()]));
        submit(
            &faulty,
            KernelDispatch::new(KernelObject(1), Grid::SINGLE).completion(done.handle()),
        );
        eventually(|| done.has_abandoned_work());
        assert_eq!((done.wait(Equal, 0, MOMENT), dependant.fault()), (Err(Error::Timeout), None));
        open(&gate);
        assert_eq!((completion(&done), done.load(Relaxed)), (Err(Error::InvalidKernel), 1));
        eventually(|| dependant.fault() == Some(Error::DependencyFailed));
    });
}

#[test]
fn a_wait_on_a_timeline_fails_if_it_needs_the_abandoned_step() {
    threaded(|runtime| {
        let signal = runtime.signal(10).unwrap();
        (0..2).for_each(|_| signal.abandon(Error::KernelTrap));
        for (condition, operand) in [(Equal, 9), (Equal, 8), (Less, 9), (NotEqual, 10)] {
            assert_eq!(state(&signal, condition, operand), Err(Error::KernelTrap));
        }
        for (condition, operand) in [(Equal, 7), (Less, 8), (AtLeast, 11)] {
            assert_eq!(state(&signal, condition, operand), Err(Error::Timeout));
        }
    });
}

#[test]
fn a_failed_copy_turns_its_signal_negative_after_the_other_work() {
    threaded(|runtime| {
        let signal = runtime.signal(3).unwrap();
        (0..2).for_each(|_| signal.abandon_transfer(Error::DependencyFailed));
        assert_eq!((signal.load(Relaxed), signal.failure()), (3, None));
        signal.complete(None);
        assert_eq!((signal.load(Relaxed), signal.failure()), (-1, Some(Error::DependencyFailed)));
        signal.fetch_add(2, Relaxed);
        assert_eq!(state(&signal, Equal, 0), Err(Error::Timeout));
    });
}

#[test]
fn a_signal_that_is_rearmed_after_shut_down_holds_no_waiter() {
    let signal = runtime(|_| ()).signal(1).unwrap();
    signal.store(1, Relaxed);
    assert_eq!(completion(&signal), Err(Error::ShutDown));
}

#[test]
fn a_refused_rewrite_fails_its_signal_once_and_after_what_it_had_written() {
    with(
        |it| it.overflow_packets = 2,
        |runtime| {
            let queue = intercepted(runtime, 8);
            let (gate, done) = (runtime.signal(1).unwrap(), runtime.signal(2).unwrap());
            let held = Packet::from(Barrier::and([gate.handle()]));
            let write = move |packets: &[Packet], writer: &mut Writer<'_, '_>| {
                _ = (writer.write(&[held; 2]), writer.write(packets));
            };
            unsafe { queue.attach(write) }.unwrap();
            submit(&queue, Barrier::and([]).completion(done.handle()));
            eventually(|| queue.fault() == Some(Error::RewriteTooLarge));
            assert_eq!(done.wait(Less, 2, MOMENT), Err(Error::Timeout));
            open(&gate);
            assert_eq!(done.wait(Less, 2, PATIENCE), Err(Error::RewriteTooLarge));
            assert_eq!(done.failure(), None, "its other unit may still be under way");
        },
    );
}

#[test]
fn a_soft_queue_that_goes_with_its_consumer_fails_what_it_held() {
    threaded(|runtime| {
        let doorbell = runtime.signal(-1).unwrap();
        let (queue, consumer) = runtime.soft_queue(&QueueOptions::new(), &doorbell).unwrap();
        let done = mark(runtime, &queue);
        drop((consumer, queue));
        assert_eq!(done.failure(), Some(Error::Closed));
    });
}

#[test]
fn rings_past_their_total_are_refused_and_change_nothing() {
    with(
        |it| it.ring_bytes = 3 * 64 * 64,
        |runtime| {
            let (options, doorbell) = (QueueOptions::with_size(64), runtime.signal(-1).unwrap());
            let (first, second) = (intercepted(runtime, 64), sized(runtime, 64));
            for _ in 0..3 {
                assert_eq!(runtime.queue_with(&options).err(), Some(Error::TooManyRingBytes));
                let soft = runtime.soft_queue(&options, &doorbell);
                assert_eq!(soft.err(), Some(Error::TooManyRingBytes));
            }
            drain(runtime, &first);
            drop(second);
            eventually(|| runtime.queue_with(&options).is_ok());
        },
    );
}

#[test]
fn a_command_behind_a_destroyed_signal_is_cancelled_unless_that_was_set() {
    threaded(|runtime| {
        for (last_value, outcome) in [(0, Ok(())), (1, Err(Error::Cancelled))] {
            let (stream, handle) = (runtime.stream().unwrap(), runtime.create_signal(1).unwrap());
            let (signal, gate) =
                (unsafe { runtime.signal_from_handle(handle) }, runtime.user_event());
            let (signal, gate) = (signal.unwrap(), gate.unwrap());
            let waits = [(&gate).into(), (&signal).into()];
            stream.after(&waits).launch(Grid::SINGLE, (), |_, ()| ()).unwrap();
            signal.store(last_value, Order::Release);
            assert_eq!(runtime.destroy_signal(handle), Ok(()));
            assert_eq!(signal.failure(), outcome.err());
            gate.complete();
            assert_eq!(stream.finish().is_ok(), outcome.is_ok());
        }
    });
}
