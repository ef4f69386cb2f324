//! What passes through an intercept queue, and in which order.

use crate::support::*;

/// Rewrites the dispatch numbered `n` to `times` dispatches numbered from `n * times`.
pub fn multiply(queue: &Queue, log: &Log, times: u64) -> InterceptorId {
    let log = log.clone();
    let rewrite = move |packets: &[Packet], writer: &mut Writer| {
        for packet in packets {
            let _ = match number_of(packet) {
                Some(n) => writer.write(&log.packets(n * times..(n + 1) * times)),
                None => writer.write(&[*packet]),
            };
        }
    };
    unsafe { queue.attach(rewrite) }.unwrap()
}

#[test]
fn one_packet_rewritten_to_200_then_a_second_all_run_in_order() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        let many = log.packets(0..200);
        let rewrite = move |packets: &[Packet], writer: &mut Writer| {
            writer.write(if writer.index() == 0 { &many } else { packets }).unwrap();
        };
        unsafe { queue.attach(rewrite) }.unwrap();
        submit(&queue, log.dispatch(0));
        submit(&queue, log.dispatch(200));
        drain(runtime, &queue);
        assert_eq!(log.seen(), up_to(201));
    });
}

/// A long run of submissions biases the queue's lock, which each other use must then take back.
#[test]
fn a_queue_that_one_thread_has_had_to_itself_serves_others() {
    const RUN: u64 = 1500;
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 8192), Log::new(runtime));
        let run =
            |n: u64| (n * RUN..(n + 1) * RUN).for_each(|n| _ = submit(&queue, log.dispatch(n)));
        let seen = Arc::new(Mutex::new(0));
        let count = seen.clone();
        run(0);
        let id = queue.observe(move |_, _| *count.lock().unwrap() += 1).unwrap();
        run(1);
        thread::scope(|scope| {
            scope.spawn(|| run(2));
            run(3);
        });
        run(4);
        thread::scope(|scope| scope.spawn(|| queue.detach(id)).join().unwrap()).unwrap();
        drain(runtime, &queue);
        let mut ran = log.seen();
        ran.sort_unstable();
        assert_eq!(ran, up_to(5 * RUN));
        assert_eq!(*seen.lock().unwrap(), 4 * RUN);
    });
}

#[test]
fn two_rewrites_of_64_behind_a_barrier_all_run_when_it_opens() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        multiply(&queue, &log, 64);
        let gate = hold(runtime, &queue);
        unsafe { queue.submit(&log.packets(0..2)) }.unwrap();
        thread::sleep(MOMENT);
        assert_eq!(log.seen(), []);
        open(&gate);
        drain(runtime, &queue);
        assert_eq!(log.seen(), up_to(128));
    });
}

#[test]
fn in_a_nearly_full_queue_a_write_of_1_runs_after_a_write_of_40() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        let gate = hold(runtime, &queue);
        unsafe { queue.submit(&log.packets(0..50)) }.unwrap();
        let forty = log.packets(50..90);
        let prepend = move |packets: &[Packet], writer: &mut Writer| {
            writer.write(&forty).and(writer.write(packets)).unwrap();
        };
        unsafe { queue.attach(prepend) }.unwrap();
        submit(&queue, log.dispatch(90));
        open(&gate);
        eventually(|| log.seen().len() == 91);
        assert_eq!(log.seen(), up_to(91));
    });
}

#[test]
fn overflow_drains_though_the_program_never_rings_again() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        let gate = hold(runtime, &queue);
        multiply(&queue, &log, 1000);
        submit(&queue, log.dispatch(0));
        thread::sleep(MOMENT);
        open(&gate);
        eventually(|| log.seen() == up_to(1000));
    });
}

#[test]
fn overflow_drains_while_an_unrelated_handler_blocks() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        let blocker = runtime.signal(2).unwrap();
        let held = blocker.clone();
        let block = move |_| {
            held.store(1, Order::Release);
            held.wait_for_completion().is_err()
        };
        runtime.add_handler(&blocker, Condition::Equal, 2, block).unwrap();
        blocker.wait(Condition::Equal, 1, PATIENCE).unwrap();
        let gate = hold(runtime, &queue);
        multiply(&queue, &log, 500);
        submit(&queue, log.dispatch(0));
        open(&gate);
        drain(runtime, &queue);
        assert_eq!(log.seen(), up_to(500));
    });
}

#[test]
fn the_newest_runs_first_and_every_stage_gets_the_users_index() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 4), Log::new(runtime));
        let calls = Arc::new(Mutex::new(Vec::new()));
        let note = |stage: &'static str| {
            let calls = calls.clone();
            move |packet: &Packet, index| {
                calls.lock().unwrap().extend(number_of(packet).map(|n| (stage, n, index)))
            }
        };
        queue.observe(note("old")).unwrap();
        multiply(&queue, &log, 2);
        let drop_ones = |packets: &[Packet], writer: &mut Writer| {
            if number_of(&packets[0]) != Some(1) {
                writer.write(packets).unwrap();
            }
        };
        unsafe { queue.attach(drop_ones) }.unwrap();
        queue.observe(note("new")).unwrap();
        unsafe { queue.submit(&log.packets(0..3)) }.unwrap();
        drain(runtime, &queue);
        assert_eq!(log.seen(), [0, 1, 4, 5]);
        let expected = [
            ("new", 0, 0),
            ("old", 0, 0),
            ("old", 1, 0),
            ("new", 1, 1),
            ("new", 2, 2),
            ("old", 4, 2),
            ("old", 5, 2),
        ];
        assert_eq!(*calls.lock().unwrap(), expected);
    });
}

#[test]
fn a_marker_takes_no_slot_and_learns_the_next_packets_id() {
    unsafe extern "C" fn note(marker: &Marker, queue: *const HsaQueue, id: u64) {
        let written = unsafe { (*queue.cast::<AmdQueue>()).write_index.load(SeqCst) };
        unsafe { &*(marker.user_data[0] as *const Mutex<Vec<_>>) }
            .lock()
            .unwrap()
            .push((id, written));
    }
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        let calls = Mutex::new(Vec::<(u64, u64)>::new());
        let marker = Marker::new(note, [&raw const calls as u64; 6]).into();
        let [a, b, c] = [0, 1, 2].map(|n| log.dispatch(n).into());
        unsafe { queue.submit(&[marker, a, b, marker, marker, c]) }.unwrap();
        drain(runtime, &queue);
        assert_eq!(
            (log.seen(), calls.into_inner().unwrap()),
            (up_to(3), vec![(0, 0), (2, 2), (2, 2)])
        );
    });
}

#[test]
fn a_device_rings_the_doorbell_with_an_interrupt_or_without() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        let device = aqlite_core::Producer::new(queue.core().ring(), aqlite_core::NoDoorbell);
        let doorbell = queue.core().doorbell();
        for n in 0..6 {
            if n == 3 {
                doorbell.mark_polled();
            }
            thread::sleep(MOMENT / 4);
            unsafe { device.try_submit(&log.packets(n..n + 1)) }.unwrap();
            doorbell.store_silently(n as i64, Order::Release);
            if n < 3 {
                doorbell.notify();
            }
            eventually(|| log.seen() == up_to(n + 1));
        }
    });
}

#[test]
fn an_interceptor_submits_to_its_own_queue_and_to_another() {
    threaded(|runtime| {
        let [own, other] = [(); 2].map(|()| (intercepted(runtime, 4), Log::new(runtime)));
        let targets = Box::new([own.clone(), other.clone()]);
        let follow_up = move |packet: &Packet, _| {
            if let Some(n @ ..50) = number_of(packet) {
                submit(&targets[0].0, targets[0].1.dispatch(n + 1));
                submit(&targets[1].0, targets[1].1.dispatch(n));
            }
        };
        own.0.observe(follow_up).unwrap();
        submit(&own.0, own.1.dispatch(0));
        eventually(|| own.1.seen() == up_to(51) && other.1.seen() == up_to(50));
    });
}

#[test]
fn a_submitter_forwards_no_more_than_a_rings_worth_for_others() {
    threaded(|runtime| {
        let (queue, mut consumer) =
            runtime.soft_queue(&QueueOptions::with_size(8), &runtime.signal(0).unwrap()).unwrap();
        let queue = runtime.intercept(queue).unwrap();
        let ((here, count), me, again) = (counter(), thread::current().id(), queue.clone());
        // Stands for another thread that submits whenever a packet is being forwarded.
        let keep_going = move |packets: &[Packet], writer: &mut Writer| {
            count.fetch_add(u64::from(thread::current().id() == me), SeqCst);
            match writer.index() {
                ..100 => _ = submit(&again, packets[0]),
                _ => writer.write(packets).unwrap(),
            }
        };
        unsafe { queue.attach(keep_going) }.unwrap();
        thread::sleep(MOMENT);
        submit(&queue, Barrier::and([]));
        assert!(here.load(SeqCst) <= 8);
        assert_eq!(consumer.pop(PATIENCE), Ok(Barrier::and([]).into()));
    });
}

#[test]
fn an_interceptor_waits_for_a_packet_that_it_wrote() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 4), Log::new(runtime));
        let (done, seen) = (runtime.signal(1).unwrap(), log.clone());
        let serialise = move |packets: &[Packet], writer: &mut Writer| {
            let mut packet = packets[0];
            done.store(1, Order::Relaxed);
            packet.set_completion_signal(done.handle());
            writer.write(&[packet]).and(completion(&done)).unwrap();
            assert_eq!(seen.seen(), up_to(writer.index() + 1));
        };
        unsafe { queue.attach(serialise) }.unwrap();
        (0..20).for_each(|n| _ = submit(&queue, log.dispatch(n)));
        eventually(|| log.seen() == up_to(20));
    });
}

#[test]
fn an_intercept_queue_wraps_another() {
    threaded(|runtime| {
        let (inner, log) = (intercepted(runtime, 4), Log::new(runtime));
        multiply(&inner, &log, 5);
        let outer = runtime.intercept(inner).unwrap();
        multiply(&outer, &log, 7);
        (0..10).for_each(|n| _ = submit(&outer, log.dispatch(n)));
        drain(runtime, &outer);
        assert_eq!(log.seen(), up_to(350));
        assert_eq!(outer.close(), 0);
    });
}

#[test]
fn identity_priority_mask_and_profiling_pass_through() {
    threaded(|runtime| {
        let mut options = QueueOptions::with_size(16);
        (options.tag, options.queue_type) = (77, QueueType::Single);
        let wrapped = runtime.queue_with(&options).unwrap();
        let id = wrapped.id();
        let queue = runtime.intercept(wrapped).unwrap();
        let queue_type = unsafe { (*queue.core().abi()).hsa.queue_type.load(SeqCst) };
        assert_eq!(
            (queue.id(), queue.tag(), queue.core().ring().size(), queue_type),
            (id, 77, 16, 1)
        );
        let mut mask = [0];
        queue
            .set_priority(Priority::High)
            .and(queue.set_cu_mask(&[0b10]))
            .and(queue.cu_mask(&mut mask))
            .unwrap();
        assert_eq!((queue.info().unwrap().priority, mask), (Priority::High, [0b10]));
        queue.set_profiling(true);
        let done = mark(runtime, &queue);
        completion(&done).unwrap();
        assert!(done.timestamps().is_some());
    });
}

#[test]
fn a_shared_tiny_or_foreign_queue_cannot_be_wrapped() {
    threaded(|runtime| {
        let shared = runtime.queue().unwrap();
        assert_eq!(runtime.intercept(shared.clone()).err(), Some(Error::AlreadyClaimed));
        assert_eq!(
            Runtime::new().unwrap().intercept(shared.clone()).err(),
            Some(Error::InvalidQueue)
        );
        drain(runtime, &shared);
        let (tiny, _) =
            runtime.soft_queue(&QueueOptions::with_size(2), &runtime.signal(0).unwrap()).unwrap();
        assert_eq!(runtime.intercept(tiny).err(), Some(Error::InvalidSize));
    });
}

#[test]
fn packets_of_three_submitters_keep_their_order_while_interceptors_come_and_go() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 16), Log::new(runtime));
        thread::scope(|threads| {
            let (queue, log) = (&queue, &log);
            let submitters = [0, 1, 2].map(|me| {
                threads.spawn(move || {
                    (0..1000).for_each(|n| _ = submit(queue, log.dispatch(n * 3 + me)))
                })
            });
            while !submitters.iter().all(|it| it.is_finished()) {
                let ids = [(); 2].map(|()| queue.observe(|_, _| ()).unwrap());
                thread::yield_now();
                ids.into_iter().for_each(|id| queue.detach(id).unwrap());
            }
        });
        drain(runtime, &queue);
        for me in 0..3 {
            let mine = log.seen().into_iter().filter(|n| n % 3 == me).map(|n| n / 3);
            assert_eq!(mine.collect::<Vec<_>>(), up_to(1000));
        }
    });
}
