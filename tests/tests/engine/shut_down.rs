use crate::intercept::multiply;
use crate::support::*;

#[test]
fn shutting_down_ends_every_wait() {
    in_time(|| {
        let runtime = runtime(|_| ());
        let (queue, log) = (intercepted(&runtime, 4), Log::new(&runtime));
        let (gate, busy) = (hold(&runtime, &queue), runtime.queue().unwrap());
        let (_soft, mut consumer) =
            runtime.soft_queue(&QueueOptions::new(), &runtime.signal(0).unwrap()).unwrap();
        multiply(&queue, &log, 10);
        let held = gate.clone();
        runtime
            .add_handler(&gate, Condition::Equal, 1, move |_| held.wait_for_completion().is_ok())
            .unwrap();
        thread::scope(|threads| {
            let waiters = [
                threads.spawn(|| gate.wait_for_completion()),
                threads.spawn(|| wait_all([gate.until(Condition::Equal, 0)], Wait::FOREVER)),
                threads.spawn(|| consumer.pop(Wait::FOREVER).map(drop)),
                threads.spawn(|| {
                    busy.run(Grid::new_1d(u32::MAX, 1), |_| _ = gate.wait_for_completion())
                }),
                threads.spawn(|| {
                    (0..)
                        .try_for_each(|n| unsafe { queue.submit(&log.packets(n..n + 1)) }.map(drop))
                }),
            ];
            thread::sleep(MOMENT);
            drop(runtime);
            assert_eq!(waiters.map(|it| it.join().unwrap()), [Err(Error::ShutDown); 5]);
        });
    });
}

#[test]
fn handles_outlive_their_runtime_and_closures_do_not() {
    in_time(|| {
        let (runtime, (drops, dropped)) = (runtime(|_| ()), counter());
        let queue = intercepted(&runtime, 4);
        let (gate, [a, b]) = (hold(&runtime, &queue), [(); 2].map(|()| Dropped(dropped.clone())));
        // Each closure holds a handle, and so would keep the runtime mapped.
        let (own_queue, own_signal) = (queue.clone(), gate.clone());
        queue.observe(move |_, _| _ = std::hint::black_box((&a, &own_queue))).unwrap();
        let handler = move |_| std::hint::black_box((&b, &own_signal)).1.failure().is_some();
        runtime.add_handler(&gate, Condition::Equal, 0, handler).unwrap();
        let task = queue.spawn(runtime.buffer::<u8>(8).unwrap(), 1, |_, _| ()).unwrap();
        let buffer = runtime.buffer::<u8>(8).unwrap();
        drop(runtime);

        assert_eq!((drops.load(SeqCst), task.join().err()), (2, Some(Error::ShutDown)));
        assert_eq!(queue.spawn(buffer, 1, |_, _| ()).err(), Some(Error::ShutDown));
        assert_eq!(queue.on_error(drop), Err(Error::ShutDown));
        assert_eq!((queue.observe(|_, _| ()), queue.close()), (Err(Error::Closed), 2));
        gate.store(5, Order::Release);
        assert_eq!(gate.wait(Condition::Equal, 5, Wait::NONE), Ok(5));
    });
}

#[test]
fn the_last_handle_of_a_dead_runtime_can_be_made_raw() {
    in_time(|| {
        let queue = runtime(|_| ()).queue().unwrap();
        let address = queue.core().abi().cast();
        assert_eq!(queue.into_raw(), address);
    });
}

#[test]
fn a_handler_a_kernel_or_an_interceptor_drops_the_runtime() {
    for place in 0..3 {
        in_time(move || {
            let owner = Arc::new(Mutex::new(Some(runtime(|_| ()))));
            let (taken, (ended, end)) = (owner.clone(), counter());
            let shut_down = move || {
                let runtime = taken.lock().unwrap().take();
                drop(runtime);
                end.store(1, SeqCst);
            };
            let guard = owner.lock().unwrap();
            let runtime = guard.as_ref().unwrap();
            let (queue, log) = (intercepted(runtime, 4), Log::new(runtime));
            let mut packet = log.dispatch(0);
            match place {
                0 => drop(runtime.add_handler(
                    &runtime.signal(0).unwrap(),
                    Condition::Equal,
                    0,
                    move |_| {
                        shut_down();
                        false
                    },
                )),
                1 => packet.kernel_object = kernel(runtime, move |_| shut_down()),
                _ => drop(queue.observe(move |_, _| shut_down())),
            }
            drop(guard);
            let _ = unsafe { queue.submit(&[packet.into()]) };
            eventually(|| ended.load(SeqCst) == 1);
            assert_eq!(queue.fault(), Some(Error::ShutDown));
        });
    }
}

#[test]
fn a_scope_ends_when_its_own_kernel_drops_the_runtime() {
    in_time(|| {
        let runtime = runtime(|_| ());
        let (queue, runtime) = (runtime.queue().unwrap(), Mutex::new(Some(runtime)));
        let outcome = queue.scope(|scope| {
            scope.launch(Grid::new_1d(64, 1), |_| {
                let taken = runtime.lock().unwrap().take();
                drop(taken);
            })
        });
        assert_eq!(outcome, Err(Error::ShutDown));
    });
}
