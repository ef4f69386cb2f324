use crate::machine::*;
use aqlite_loom::abi::Packet;
use aqlite_loom::atomic::Ordering;
use aqlite_loom::*;
use aqlite_loom_atomics::model;

struct Rig {
    intercept: &'static InterceptQueue<'static>,
    wrapped: Consumer<'static>,
    wrapped_queue: &'static Queue<'static>,
    retry: &'static Signal,
}

/// A proxy of `N` packets, drained by its submitters, in front of a ring of four.
fn rig<const N: usize>(hub: &'static Hub) -> Rig {
    let ((proxy, consumer), (wrapped, wrapped_consumer)) = (queue::<N>(hub), queue::<4>(hub));
    let signals = share([Signal::new(hub, 0)]);
    let parts = InterceptParts {
        proxy,
        consumer,
        wrapped,
        retry: &signals[0],
        signals,
        stages: model::share([Stage::EMPTY; 2]),
        overflow: model::share([numbered(0); 8]),
    };
    let intercept = share(unsafe { InterceptQueue::new(parts) }.unwrap());
    proxy.doorbell().redirect(Some(share(intercept as &dyn Doorbell)));
    Rig { intercept, wrapped: wrapped_consumer, wrapped_queue: wrapped, retry: &signals[0] }
}

fn submit(intercept: &InterceptQueue, n: u64) -> Result<u64> {
    unsafe { intercept.proxy().try_submit(&[numbered(n)]) }
}

fn forwarded(wrapped: &mut Consumer) -> Vec<u64> {
    std::iter::from_fn(|| wrapped.pop()).filter_map(number).collect()
}

fn counter(calls: &'static Data) -> &'static dyn Interceptor {
    share(Observer(|_: &Packet, _| calls.add(1)))
}

#[test]
fn a_contended_doorbell_loses_no_packet() {
    check(3, || {
        let Rig { intercept, mut wrapped, .. } = rig::<4>(hub());
        let calls = data();
        intercept.attach(counter(calls)).unwrap();
        let other = spawn(move || submit(intercept, 1));
        let first_id = submit(intercept, 0).unwrap();
        other.join().unwrap();
        assert_eq!(forwarded(&mut wrapped), [first_id, 1 - first_id]);
        assert_eq!(calls.get(), 2);
    });
}

#[test]
fn no_call_follows_or_overlaps_a_detach() {
    check(3, || {
        let Rig { intercept, mut wrapped, .. } = rig::<4>(hub());
        let calls = data();
        let id = intercept.attach(counter(calls)).unwrap();
        let submitter = spawn(move || [0, 1].map(|n| submit(intercept, n)));
        intercept.detach(id).unwrap();
        calls.set(10);
        assert_eq!(submitter.join(), [Ok(0), Ok(1)]);
        assert_eq!((forwarded(&mut wrapped), calls.get()), (vec![0, 1], 10));
    });
}

/// The submitter may leave its packets to a thread that is polling.
#[test]
fn an_interceptor_gets_just_the_packets_between_its_attach_and_its_detach() {
    check(3, || {
        let Rig { intercept, mut wrapped, .. } = rig::<4>(hub());
        let (poller, calls) = (spawn(move || intercept.poll()), data());
        submit(intercept, 0).unwrap();
        let id = intercept.attach(counter(calls)).unwrap();
        assert_eq!(calls.get(), 0);
        submit(intercept, 1).unwrap();
        intercept.detach(id).unwrap();
        poller.join();
        assert_eq!((forwarded(&mut wrapped), calls.get()), (vec![0, 1], 1));
    });
}

#[test]
fn two_threads_that_wait_to_enter_both_do() {
    check(2, || {
        let Rig { intercept, mut wrapped, .. } = rig::<4>(hub());
        let attachers =
            [counter(data()), counter(data())].map(|it| spawn(move || intercept.attach(it)));
        submit(intercept, 0).unwrap();
        let [first, second] = attachers.map(|thread| thread.join().unwrap());
        assert_ne!(first, second);
        assert_eq!(forwarded(&mut wrapped), [0]);
    });
}

#[test]
fn a_packet_that_races_with_close_is_refused_forwarded_or_counted() {
    check(3, || {
        let Rig { intercept, mut wrapped, .. } = rig::<4>(hub());
        let submitter = spawn(move || submit(intercept, 0));
        intercept.close(Error::Closed);
        let accepted = u64::from(submitter.join().is_ok());
        assert_eq!(forwarded(&mut wrapped).len() as u64 + intercept.not_run(0), accepted);
    });
}

/// A rig whose wrapped ring has room for nothing but a retry barrier.
fn full_rig(hub: &'static Hub) -> Rig {
    let rig = rig::<4>(hub);
    (0..3).for_each(|n| _ = submit(rig.intercept, n).unwrap());
    rig
}

/// Consumes the wrapped ring up to the packet numbered 3.
fn consume(mut wrapped: Consumer, doorbell: &Signal, retry: &Signal) {
    for expected in 0..4 {
        loop {
            match wrapped.pop().map(number) {
                Some(Some(n)) => break assert_eq!(n, expected),
                Some(None) => retry.complete(None),
                None => {
                    let ring = wrapped.ring();
                    wait_until([doorbell], Wait::FOREVER, || ring.has_packet()).unwrap();
                }
            }
        }
    }
}

#[test]
fn a_backlog_drains_without_another_doorbell() {
    check(1, || {
        let machine = machine();
        let Rig { intercept, wrapped, wrapped_queue, retry } = full_rig(hub_on(machine));
        let (mut watch, waker) = (Box::pin(Watch::new()), machine.task(1));
        assert!(watch.as_mut().watch(retry, &waker));
        let service = spawn(move || {
            loop {
                while machine.woken.load(Ordering::Relaxed) == 0 {
                    machine.wait(&machine.woken, 0, Deadline::NEVER);
                }
                if machine.woken.swap(0, Ordering::Acquire) & 1 != 0 {
                    return;
                }
                assert!(watch.as_mut().watch(retry, &waker));
                machine.fence_all_threads();
                if intercept.needs_poll() {
                    intercept.poll();
                }
            }
        });
        let submitter = spawn(move || submit(intercept, 3));
        consume(wrapped, wrapped_queue.doorbell(), retry);
        machine.task(0).wake();
        service.join();
        assert_eq!(submitter.join(), Ok(3));
    });
}

/// The wrapped ring is as it would be had it been wrapped while full.
fn watch_for_room(machine: &'static Machine, hub: &'static Hub) {
    let Rig { intercept, mut wrapped, wrapped_queue, .. } = rig::<4>(hub);
    let (mut watches, waker) = (Box::pin(Watches::<3>::new()), machine.task(1));
    let mut watch = || intercept.watch(|signals| watches.as_mut().watch(signals, &waker));
    unsafe { wrapped_queue.try_submit(&[numbered(0); 4]) }.unwrap();
    submit(intercept, 1).unwrap();
    assert!(!watch(), "a consumer that has never woken anyone is polled");
    wrapped_queue.wake_producers();
    wrapped_queue.status().notify();
    let consumer = spawn(move || {
        for _ in 0..2 {
            wrapped.pop();
            wrapped_queue.wake_producers();
        }
    });
    loop {
        machine.woken.swap(0, Ordering::Acquire);
        assert!(watch());
        machine.fence_all_threads();
        if wrapped_queue.ring().read_index() == 2 {
            return consumer.join();
        }
        while machine.woken.load(Ordering::Relaxed) == 0 {
            machine.wait(&machine.woken, 0, Deadline::NEVER);
        }
    }
}

#[test]
fn a_ring_with_no_slot_for_a_retry_barrier_wakes_its_poller() {
    check(2, || {
        let machine = machine();
        watch_for_room(machine, hub_on(machine));
    });
    check(2, || {
        model::assume_membarrier();
        let machine = machine();
        watch_for_room(machine, share(Hub::new(machine).asymmetric()));
    });
}

/// The first submission biases the lock to its thread.
fn biased_rig() -> (Rig, &'static Data, InterceptorId) {
    model::assume_membarrier();
    let (rig, calls) = (rig::<4>(share(Hub::new(machine()).asymmetric())), data());
    let id = rig.intercept.attach(counter(calls)).unwrap();
    submit(rig.intercept, 9).unwrap();
    (rig, calls, id)
}

#[test]
fn a_biased_doorbell_loses_no_packet_to_a_second_submitter() {
    check(3, || {
        let (Rig { intercept, mut wrapped, .. }, calls, _) = biased_rig();
        let other = spawn(move || submit(intercept, 1));
        let id = submit(intercept, 0).unwrap();
        other.join().unwrap();
        assert_eq!((forwarded(&mut wrapped), calls.get()), (vec![9, id - 1, 2 - id], 3));
    });
}

/// The owner may end the bias and earn it again while the other thread is still revoking it.
#[test]
fn a_bias_that_begins_again_admits_one_thread() {
    check(2, || {
        let (Rig { intercept, mut wrapped, .. }, calls, _) = biased_rig();
        let other = spawn(move || intercept.poll());
        intercept.poll();
        intercept.poll();
        submit(intercept, 0).unwrap();
        other.join();
        assert_eq!((forwarded(&mut wrapped), calls.get()), (vec![9, 0], 2));
    });
}

#[test]
fn a_detach_waits_for_the_owner_of_a_bias() {
    check(2, || {
        let (Rig { intercept, mut wrapped, .. }, calls, id) = biased_rig();
        let poller = spawn(move || intercept.poll());
        let detacher = spawn(move || intercept.detach(id).map(|()| calls.set(10)));
        submit(intercept, 0).unwrap();
        poller.join();
        detacher.join().unwrap();
        assert_eq!((forwarded(&mut wrapped), calls.get()), (vec![9, 0], 10));
    });
}
