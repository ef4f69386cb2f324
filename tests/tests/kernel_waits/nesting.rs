//! Kernels that dispatch, and wait for what they have dispatched.

use crate::*;

#[test]
fn every_workgroup_runs_a_nested_dispatch_at_any_priority() {
    in_each_mode(|runtime| {
        let [outer, inner] = [(); 2].map(|()| runtime.queue().unwrap());
        for priority in [Priority::Low, Priority::Normal, Priority::High] {
            outer.set_priority(priority).unwrap();
            let calls = AtomicU64::new(0);
            let count = |_: &mut Workgroup| _ = calls.fetch_add(1, SeqCst);
            let nested = |_: &mut Workgroup| {
                inner.run(Grid::new_1d(3, 1), count).unwrap();
                inner
                    .scope(|scope| (0..2).try_for_each(|_| scope.launch(Grid::SINGLE, count)))
                    .unwrap();
            };
            assert_eq!(
                (outer.run(Grid::new_1d(200, 1), nested), calls.load(SeqCst)),
                (Ok(()), 1000)
            );
        }
    });
}

fn sort(queues: &[Queue], depth: usize, items: &mut [u32]) {
    if items.len() > 1 {
        let half = items.len().div_ceil(2);
        items.select_nth_unstable(half);
        // A scope ends with a barrier, which a nested dispatch on its queue must not wait behind.
        let sorted = queues[depth % queues.len()].scope(|scope| {
            let mut lent = scope.lend(items);
            scope.for_each_chunk(&mut lent, half, |_, part| sort(queues, depth + 1, part))
        });
        sorted.unwrap();
    }
}

#[test]
fn recursion_works_on_one_queue_and_between_two() {
    in_each_mode(|runtime| {
        for queues in [vec![sized(runtime, 4)], vec![intercepted(runtime, 4), sized(runtime, 4)]] {
            let mut items: Vec<u32> = (0..300).map(|n| n * 7919 % 300).collect();
            for _ in 0..10 {
                items.reverse();
                sort(&queues, 0, &mut items);
            }
            assert_eq!(items, Vec::from_iter(0..300));
        }
    });
}

#[test]
fn a_dispatch_nested_in_its_own_queue_spreads_over_the_workers() {
    threaded(|runtime| {
        let (queue, inside) = (runtime.queue().unwrap(), AtomicU64::new(0));
        let meet = |_: &mut Workgroup| {
            inside.fetch_add(1, SeqCst);
            eventually(|| inside.load(SeqCst) == 2);
        };
        assert_eq!(
            queue.run(Grid::SINGLE, |_| queue.run(Grid::new_1d(2, 1), meet).unwrap()),
            Ok(())
        );
    });
}

#[test]
fn nested_kernels_have_group_memory_of_their_own() {
    in_each_mode(|runtime| {
        let [outer, other] = [(); 2].map(|()| runtime.queue().unwrap());
        let launch = Launch::new(Grid::new_1d(4, 1)).group_memory(64 << 10);
        let nested = |group: &mut Workgroup| {
            group.group_memory().fill(1);
            for it in [&outer, &other] {
                it.run(launch, |group| group.group_memory().fill(2)).unwrap();
            }
            assert!(group.group_memory().iter().all(|&byte| byte == 1));
        };
        assert_eq!(outer.run(launch, nested), Ok(()));
    });
}

#[test]
fn raw_nested_dispatches_are_waited_for_on_their_signals() {
    in_each_mode(|runtime| {
        let ((calls, count), outer) = (counter(), runtime.queue().unwrap());
        let child = kernel(runtime, move |_| _ = count.fetch_add(1, SeqCst));
        for inner in [&runtime.queue().unwrap(), &outer] {
            let parent =
                |_: &mut Workgroup| launch(runtime, inner, child, 2).wait_for_completion().unwrap();
            assert_eq!(
                (outer.run(Grid::new_1d(50, 1), parent), calls.swap(0, SeqCst)),
                (Ok(()), 100)
            );
        }
    });
}

#[test]
fn a_kernel_waits_for_room_in_another_queue() {
    in_each_mode(|runtime| {
        let (outer, inner, log) = (runtime.queue().unwrap(), sized(runtime, 4), Log::new(runtime));
        let flood =
            |_: &mut Workgroup| (0..50).for_each(|number| _ = submit(&inner, log.dispatch(number)));
        outer.run(Grid::new_1d(2, 1), flood).unwrap();
        drain(runtime, &inner);
        assert_eq!(log.seen().len(), 100);
    });
}

#[test]
fn a_high_priority_waits_for_a_dispatch_that_it_has_overtaken() {
    in_each_mode(|runtime| {
        let ([low, high], started) =
            ([(); 2].map(|()| runtime.queue().unwrap()), runtime.signal(0).unwrap());
        high.set_priority(Priority::High).unwrap();
        let count = started.clone();
        let slow = kernel(runtime, move |_| {
            count.fetch_add(1, Order::Release);
            thread::sleep(Duration::from_micros(200));
        });
        let done = launch(runtime, &low, slow, 300);
        started.wait(Condition::AtLeast, 1, PATIENCE).unwrap();
        assert_eq!(high.run(Grid::SINGLE, |_| done.wait_for_completion().unwrap()), Ok(()));
    });
}

#[test]
fn a_waiting_kernel_is_not_buried_under_one_that_waits_for_it() {
    with(
        |it| it.workers = 1,
        |runtime| {
            let ([first, second], [gate, entered]) = (
                [(); 2].map(|()| runtime.queue().unwrap()),
                [1, 2].map(|it| runtime.signal(it).unwrap()),
            );
            let waiter = |awaited: &Signal| {
                let (awaited, entered) = (awaited.clone(), entered.clone());
                kernel(runtime, move |_| {
                    entered.complete(None);
                    awaited.wait_for_completion().unwrap()
                })
            };
            let earlier = launch(runtime, &first, waiter(&gate), 1);
            let later = launch(runtime, &second, waiter(&earlier), 1);
            completion(&entered).unwrap();
            open(&gate);
            assert_eq!(completion(&later), Ok(()));
        },
    );
}

#[test]
fn more_workgroups_than_workers_meet_at_a_signal() {
    threaded(|runtime| {
        let missing = runtime.signal(12).unwrap();
        let meet = |_: &mut Workgroup| {
            missing.complete(None);
            missing.wait_for_completion().unwrap();
        };
        assert_eq!(runtime.queue().unwrap().run(Grid::new_1d(12, 1), meet), Ok(()));
    });
}

#[test]
fn a_wait_for_what_the_kernel_holds_up_is_refused() {
    in_each_mode(|runtime| {
        let (queue, done, log) = (sized(runtime, 4), runtime.signal(1).unwrap(), Log::new(runtime));
        let (own, (sender, outcomes)) = ((queue.clone(), done.clone()), std::sync::mpsc::channel());
        let behind = runtime.signal(1).unwrap();
        let waiter = kernel(runtime, move |_| {
            submit(&own.0, Barrier::and([]).ordered().completion(behind.handle()));
            let flooded =
                (0..4).try_for_each(|n| unsafe { own.0.submit(&log.packets(n..n + 1)) }.map(drop));
            let timed = own.1.wait(Condition::Equal, 0, MOMENT).map(drop);
            sender
                .send([own.1.wait_for_completion(), behind.wait_for_completion(), flooded, timed])
                .unwrap();
        });
        submit(&queue, KernelDispatch::new(waiter, Grid::SINGLE).completion(done.handle()));
        completion(&done).unwrap();
        let refused = Err(Error::WouldDeadlock);
        assert_eq!(outcomes.recv(), Ok([refused, refused, refused, Err(Error::Timeout)]));
    });
}

#[test]
fn nesting_without_threads_is_refused_past_the_number_of_spare_workers() {
    in_time(|| {
        let runtime: &Runtime =
            Box::leak(Box::new(runtime(|it| (it.poll_mode, it.spare_workers) = (true, 5))));
        let (queue, (sender, outcomes)) = (runtime.queue().unwrap(), std::sync::mpsc::channel());
        let (own, is_refused) = (queue.clone(), AtomicBool::new(false));
        let descend = kernel(runtime, move |group| {
            if !is_refused.load(SeqCst) {
                let done =
                    Box::leak(Box::new(launch(runtime, &own, group.packet().kernel_object, 1)));
                let outcome = done.wait_for_completion();
                is_refused.store(true, SeqCst);
                sender.send(outcome).unwrap();
            }
        });
        completion(&launch(runtime, &queue, descend, 1)).unwrap();
        let outcomes: Vec<_> = outcomes.try_iter().collect();
        assert_eq!((outcomes[0], &outcomes[1..]), (Err(Error::WouldDeadlock), &[Ok(()); 5][..]));
    });
}

#[test]
fn of_two_kernels_that_wait_behind_each_others_barriers_one_is_refused() {
    threaded(|runtime| {
        let (queues, inside) = ([(); 2].map(|()| runtime.queue().unwrap()), AtomicU64::new(0));
        let outcomes = Mutex::new(Vec::new());
        let cross = |own: usize| {
            let outcome = queues[own].scope(|scope| {
                scope.launch(Grid::SINGLE, |_| {
                    eventually(|| inside.load(SeqCst) == 2);
                    let outcome = queues[1 - own].run(Grid::SINGLE, |_| ());
                    outcomes.lock().unwrap().push(outcome);
                })?;
                scope.barrier().map(|()| _ = inside.fetch_add(1, SeqCst))
            });
            outcome.unwrap();
        };
        thread::scope(|threads| {
            [0, 1].map(|own| threads.spawn(move || cross(own))).map(|it| it.join().unwrap())
        });
        let outcomes = outcomes.into_inner().unwrap();
        assert!(outcomes.contains(&Err(Error::WouldDeadlock)), "{outcomes:?}");
        assert_eq!(queues.map(|it| it.run(Grid::SINGLE, |_| ())), [Ok(()); 2]);
    });
}
