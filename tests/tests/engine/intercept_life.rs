//! Detaching, destroying and overflowing an intercept queue.

use crate::intercept::multiply;
use crate::support::*;

#[test]
fn destroy_with_a_retry_barrier_in_flight_returns_and_touches_nothing_afterwards() {
    threaded(|runtime| {
        let log = Log::new(runtime);
        for _ in 0..20 {
            let queue = intercepted(runtime, 64);
            let gate = hold(runtime, &queue);
            multiply(&queue, &log, 100);
            submit(&queue, log.dispatch(0));
            drop(queue);
            // These take over whatever slots were freed.
            let bystanders: Vec<_> = (0..300).map(|_| runtime.signal(1).unwrap()).collect();
            open(&gate);
            drain(runtime, &runtime.queue().unwrap());
            assert!(
                bystanders.iter().all(|it| it.load(Order::Relaxed) == 1 && it.failure().is_none())
            );
        }
        assert_eq!(log.seen(), []);
    });
}

#[test]
fn destroy_with_packets_pending_tells_how_many_did_not_run() {
    threaded(|runtime| {
        let log = Log::new(runtime);
        let soft = runtime.soft_queue(&QueueOptions::with_size(64), &runtime.signal(0).unwrap());
        for wrapped in [sized(runtime, 64), soft.unwrap().0] {
            let queue = runtime.intercept(wrapped).unwrap();
            let _gate = hold(runtime, &queue);
            multiply(&queue, &log, 100);
            unsafe { queue.submit(&log.packets(0..3)) }.unwrap();
            let last = mark(runtime, &queue);
            // The barrier, one whole rewrite, and three packets that were never read.
            assert_eq!([queue.close(), queue.close()], [1 + 100 + 3; 2]);
            assert_eq!(last.failure(), Some(Error::Closed));
            assert_eq!(queue.observe(|_, _| ()), Err(Error::Closed));
        }
    });
}

#[test]
fn destroy_from_a_handler_does_not_deadlock() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 64), Log::new(runtime));
        let _gate = hold(runtime, &queue);
        multiply(&queue, &log, 100);
        submit(&queue, log.dispatch(0));
        let (pending, done) = (mark(runtime, &queue), runtime.signal(1).unwrap());
        let (mut queue, report) = (Some(queue), done.clone());
        let destroy = move |_| {
            queue.take();
            report.fetch_sub(1, Order::Release) < 0
        };
        runtime.add_handler(&done, Condition::Equal, 1, destroy).unwrap();
        assert_eq!((completion(&done), pending.failure()), (Ok(()), Some(Error::Closed)));
    });
}

/// As C does: it rings the doorbell without holding a handle.
#[test]
fn destroy_from_the_queues_own_interceptor_does_not_deadlock() {
    in_time(|| {
        let runtime = Arc::new(runtime(|it| it.queues = 2));
        let queue = intercepted(&runtime, 64);
        let ((drops, dropped), inside) = (counter(), runtime.clone());
        let (address, held) = (queue.core().abi() as usize, Dropped(dropped));
        let destroy = move |_: &Packet, _| {
            unsafe { inside.destroy_queue(address as _) }.unwrap();
            assert_eq!(held.0.load(SeqCst), 0);
        };
        queue.observe(destroy).unwrap();
        thread::sleep(MOMENT);
        let (done, doorbell) = (runtime.signal(2).unwrap(), queue.core().doorbell().handle());
        let both = [Barrier::and([]).completion(done.handle()).into(); 2];
        let ring = queue.core().ring();
        let ring: aqlite_core::Ring<'static> = unsafe { std::mem::transmute(ring) };
        queue.into_raw();
        unsafe {
            aqlite_core::Producer::new(ring, aqlite_core::NoDoorbell).try_submit(&both).unwrap();
            runtime.signal_peeker()(doorbell).unwrap().store(1, Order::Release);
        }
        assert_eq!(completion(&done), Err(Error::Closed));
        eventually(|| drops.load(SeqCst) == 1);
        eventually(|| [runtime.queue(), runtime.queue()].iter().all(Result::is_ok));
    });
}

#[test]
fn a_kernel_drops_the_last_handle_to_its_own_queue() {
    with(
        |it| it.queues = 2,
        |runtime| {
            for wrap in [false, true] {
                eventually(|| [runtime.queue(), runtime.queue()].iter().all(Result::is_ok));
                let queue = if wrap { intercepted(runtime, 8) } else { sized(runtime, 8) };
                let (last, gate) = (Mutex::new(Some(queue.clone())), hold(runtime, &queue));
                let destroy = kernel(runtime, move |_| drop(last.lock().unwrap().take()));
                submit(&queue, KernelDispatch::new(destroy, Grid::SINGLE));
                let behind = mark(runtime, &queue);
                drop(queue);
                open(&gate);
                assert_eq!(completion(&behind), Err(Error::Closed));
            }
            eventually(|| [runtime.queue(), runtime.queue()].iter().all(Result::is_ok));
        },
    );
}

#[test]
fn no_call_follows_a_detach_or_destroy_while_another_thread_submits() {
    threaded(|runtime| {
        for round in 0..40 {
            let queue = intercepted(runtime, 64);
            let ((calls, count), (freed, is_freed)) = (counter(), counter());
            let observer = move |_: &Packet, _| {
                count.fetch_add(1, SeqCst);
                thread::yield_now();
                assert_eq!(is_freed.load(SeqCst), 0);
            };
            let id = queue.observe(observer).unwrap();
            thread::scope(|threads| {
                threads
                    .spawn(|| while unsafe { queue.submit(&[Barrier::and([]).into()]) }.is_ok() {});
                eventually(|| calls.load(SeqCst) > 0);
                match round % 2 {
                    0 => queue.detach(id).unwrap(),
                    _ => _ = queue.close(),
                }
                freed.store(1, SeqCst);
                let handles = Arc::strong_count(&freed);
                queue.close();
                assert_eq!(handles, 1);
            });
            assert_eq!(queue.detach(id), Err(Error::StaleHandle));
        }
    });
}

#[test]
fn an_interceptor_detaches_itself_and_attaches_another() {
    threaded(|runtime| {
        let queue = intercepted(runtime, 8);
        let ((id, own_id), (later, count), inside) = (counter(), counter(), queue.clone());
        let hand_over = move |_: &Packet, _| {
            inside.detach(InterceptorId(own_id.load(SeqCst))).unwrap();
            let count = count.clone();
            inside.observe(move |_, index| _ = count.fetch_or(1 << index, SeqCst)).unwrap();
        };
        id.store(queue.observe(hand_over).unwrap().0, SeqCst);
        (0..3).for_each(|_| drain(runtime, &queue));
        assert_eq!((later.load(SeqCst), Arc::strong_count(&id)), (0b110, 1));
    });
}

#[test]
fn a_rewrite_past_the_overflow_limit_faults_the_queue_and_accepted_packets_drain() {
    with(
        |it| it.overflow_packets = 100,
        |runtime| {
            let (queue, log) = (intercepted(runtime, 8), Log::new(runtime));
            let (sender, errors) = std::sync::mpsc::channel();
            queue.on_error(move |cause| sender.send(cause).unwrap()).unwrap();
            let (gate, accepted) = (hold(runtime, &queue), log.packets(0..99));
            let too_many = move |packets: &[Packet], writer: &mut Writer| {
                assert_eq!((writer.write(&accepted), writer.remaining()), (Ok(()), 1));
                assert_eq!(writer.write(&[packets[0]; 2]), Err(Error::RewriteTooLarge));
                assert_eq!(writer.write(packets), Err(Error::RewriteTooLarge));
            };
            unsafe { queue.attach(too_many) }.unwrap();
            let signals = [1, 1].map(|value| runtime.signal(value).unwrap());
            let packets =
                signals.each_ref().map(|it| log.dispatch(1000).completion(it.handle()).into());
            unsafe { queue.submit(&packets) }.unwrap();
            assert_eq!(completion(&signals[1]), Err(Error::RewriteTooLarge));
            assert_eq!(unsafe { queue.submit(&packets) }, Err(Error::RewriteTooLarge));
            assert_eq!(errors.iter().collect::<Vec<_>>(), [Error::RewriteTooLarge]);
            open(&gate);
            assert_eq!(
                (completion(&signals[0]), log.seen()),
                (Err(Error::RewriteTooLarge), up_to(99))
            );
            assert_eq!(queue.close(), 3 + 1);
        },
    );
}

#[test]
fn a_fault_of_the_wrapped_queue_reaches_the_backlog_the_callback_and_submitters() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 8), Log::new(runtime));
        let (sender, errors) = std::sync::mpsc::channel();
        queue.on_error(move |cause| sender.send(cause).unwrap()).unwrap();
        let gate = hold(runtime, &queue);
        submit(&queue, KernelDispatch::new(KernelObject(1), Grid::SINGLE));
        multiply(&queue, &log, 20);
        submit(&queue, log.dispatch(0));
        let last = mark(runtime, &queue);
        open(&gate);
        assert_eq!(completion(&last), Err(Error::InvalidKernel));
        assert_eq!(errors.iter().collect::<Vec<_>>(), [Error::InvalidKernel]);
        assert_eq!(unsafe { queue.submit(&log.packets(0..1)) }, Err(Error::InvalidKernel));
        assert_eq!((queue.close(), log.seen()), (1 + 20 + 1, vec![]));
    });
}

#[test]
fn a_kernel_may_destroy_the_intercept_queue_that_it_came_through() {
    in_time(|| {
        let runtime: &'static Runtime = Box::leak(Box::new(runtime(|_| ())));
        let destroy = kernel(runtime, |group| {
            assert!(unsafe { runtime.destroy_queue(group.arguments()) }.is_ok());
        });
        for _ in 0..300 {
            let (queue, done) = (intercepted(runtime, 4), runtime.signal(1).unwrap());
            let (gate, address) = (hold(runtime, &queue), queue.core().abi());
            let packet = KernelDispatch::new(destroy, Grid::SINGLE).arguments(address);
            submit(&queue, packet.completion(done.handle()));
            queue.into_raw();
            open(&gate);
            assert_eq!(completion(&done), Ok(()));
        }
    });
}
