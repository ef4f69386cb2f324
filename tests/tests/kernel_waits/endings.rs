//! Cancelling, closing, unregistering and dropping, beside waits and from inside kernels.

use crate::*;
use std::sync::OnceLock;

/// Returns once two callers are inside at the same time.
fn meet(inside: &AtomicU64) {
    inside.fetch_add(1, SeqCst);
    eventually(|| inside.load(SeqCst) >= 2);
}

#[test]
fn an_early_return_ends_the_waits_of_the_scopes_kernels() {
    threaded(|runtime| {
        let ([queue, inner], gate) =
            ([(); 2].map(|()| runtime.queue().unwrap()), runtime.signal(1).unwrap());
        let waits: [&(dyn Fn() -> Result<()> + Sync); _] = [
            &|| gate.wait_for_completion(),
            &|| wait_any([gate.until(Condition::Equal, 0)], Wait::FOREVER).map(drop),
            &|| gate.wait(Condition::Equal, 0, Wait::FOREVER.active()).map(drop),
            &|| {
                inner
                    .run(Grid::SINGLE, |_| _ = gate.wait_for_completion())
                    .and(gate.wait_for_completion())
            },
            &|| inner.run(Grid::new_1d(u32::MAX, 1), |_| thread::yield_now()),
            &|| queue.run(Grid::new_1d(u32::MAX, 1), |_| thread::yield_now()),
        ];
        for wait in waits {
            let (entered, ended) = (AtomicBool::new(false), Mutex::new(Ok(())));
            let outcome = queue.scope(|scope| {
                scope.launch(Grid::SINGLE, |_| {
                    entered.store(true, SeqCst);
                    *ended.lock().unwrap() = wait();
                })?;
                eventually(|| entered.load(SeqCst));
                Err::<(), _>(Error::InvalidArgument)
            });
            assert_eq!(outcome, Err(Error::InvalidArgument));
            assert_eq!(ended.into_inner().unwrap(), Err(Error::Cancelled));
        }
    });
}

#[test]
fn dropping_a_task_or_a_queue_ends_its_kernels_waits() {
    threaded(|runtime| {
        let (queue, gate) = (runtime.queue().unwrap(), runtime.signal(1).unwrap());
        let (sender, told) = std::sync::mpsc::channel();
        let wait = move || {
            sender.send(Ok(())).unwrap();
            sender.send(gate.wait_for_completion()).unwrap();
        };
        let in_task = wait.clone();
        let task = queue.spawn(runtime.buffer::<u8>(1).unwrap(), 1, move |_, _| in_task()).unwrap();
        told.recv().unwrap().unwrap();
        drop(task);
        assert_eq!(told.try_recv(), Ok(Err(Error::Cancelled)));
        submit(&queue, KernelDispatch::new(kernel(runtime, move |_| wait()), Grid::SINGLE));
        told.recv().unwrap().unwrap();
        drop(queue);
        assert_eq!(told.try_recv(), Ok(Err(Error::Closed)));
    });
}

#[test]
fn a_kernel_cannot_unregister_itself_but_can_another() {
    in_each_mode(|runtime| {
        let (queue, other) = (runtime.queue().unwrap(), kernel(runtime, |_| ()));
        let (sender, outcomes) = std::sync::mpsc::channel();
        let address = std::ptr::from_ref(runtime).expose_provenance();
        let own = kernel(runtime, move |group| {
            let runtime: &Runtime = unsafe { &*std::ptr::with_exposed_provenance(address) };
            sender
                .send([group.packet().kernel_object, other].map(|it| runtime.unregister_kernel(it)))
                .unwrap();
        });
        completion(&launch(runtime, &queue, own, 1)).unwrap();
        assert_eq!(outcomes.recv(), Ok([Err(Error::WouldDeadlock), Ok(())]));
        assert_eq!(runtime.unregister_kernel(own), Ok(()));
    });
}

#[test]
fn of_two_kernels_that_unregister_each_other_one_is_refused() {
    in_time(|| {
        let runtime: &'static Runtime = Box::leak(Box::new(runtime(|_| ())));
        let (shared, (sender, outcomes)) = (
            Arc::new((OnceLock::<[KernelObject; 2]>::new(), AtomicU64::new(0))),
            std::sync::mpsc::channel(),
        );
        let kernels = [1, 0].map(|other| {
            let (shared, sender) = (shared.clone(), sender.clone());
            kernel(runtime, move |_| {
                meet(&shared.1);
                sender.send(runtime.unregister_kernel(shared.0.get().unwrap()[other])).unwrap();
            })
        });
        shared.0.set(kernels).unwrap();
        let queues = [(); 2].map(|()| runtime.queue().unwrap());
        let _done = [0, 1].map(|it| launch(runtime, &queues[it], kernels[it], 1));
        assert_eq!([outcomes.recv(), outcomes.recv()], [Ok(Err(Error::WouldDeadlock)), Ok(Ok(()))]);
    });
}

#[test]
fn two_kernels_drop_each_others_queues() {
    with(
        |it| it.queues = 2,
        |runtime| {
            let places: [Arc<Mutex<Option<Queue>>>; 2] =
                [(); 2].map(|()| Arc::new(Mutex::new(runtime.queue().ok())));
            let ((_, inside), guards) = (counter(), places.each_ref().map(|it| it.lock().unwrap()));
            let done = [0, 1].map(|own| {
                let (other, inside) = (places[1 - own].clone(), inside.clone());
                let closer = kernel(runtime, move |_| {
                    meet(&inside);
                    let queue = other.lock().unwrap().take();
                    drop(queue);
                });
                launch(runtime, guards[own].as_ref().unwrap(), closer, 1)
            });
            drop(guards);
            assert_eq!(done.each_ref().map(completion), [Ok(()); 2]);
            eventually(|| matches!([runtime.queue(), runtime.queue()], [Ok(_), Ok(_)]));
        },
    );
}

#[test]
fn a_task_that_is_dropped_by_its_own_closure_keeps_its_buffer_until_that_returns() {
    in_each_mode(|runtime| {
        let (queue, ended, (drops, dropped)) =
            (runtime.queue().unwrap(), runtime.signal(1).unwrap(), counter());
        let (place, gate): (Arc<Mutex<Option<Task<u8>>>>, _) =
            (Arc::default(), hold(runtime, &queue));
        let held = (place.clone(), ended.clone(), Dropped(dropped));
        let task = queue.spawn(runtime.buffer(1 << 20).unwrap(), usize::MAX, move |_, items| {
            let mut task = { &held }.0.lock().unwrap().take().unwrap();
            assert_eq!(task.wait(Wait::FOREVER), Err(Error::WouldDeadlock));
            assert!(task.cancel().is_empty());
            items.fill(1);
            open(&held.1);
        });
        *place.lock().unwrap() = task.ok();
        open(&gate);
        completion(&ended).unwrap();
        drop(queue);
        eventually(|| runtime.poll() || drops.load(SeqCst) == 1);
    });
}

#[test]
fn the_try_forms_submit_nothing_to_a_full_ring() {
    in_each_mode(|runtime| {
        let (queue, signal) = (sized(runtime, 4), runtime.signal(1).unwrap());
        let (gate, calls, mut items) = (hold(runtime, &queue), AtomicU64::new(0), [0u8; 4]);
        let mut buffer = runtime.buffer::<u8>(8).unwrap();
        let count = |_: &mut Workgroup| _ = calls.fetch_add(1, SeqCst);
        let outcome = queue.scope(|scope| {
            let mut lent = scope.lend(&mut items);
            scope.try_launch(Grid::SINGLE, count)?;
            assert_eq!(scope.try_wait_for(&[&signal; 11]), Err(Error::WouldBlock));
            scope.try_for_each_chunk(&mut lent, 1, |_, it| it[0] += 1)?;
            assert_eq!(scope.try_signal(&signal), Err(Error::WouldBlock));
            scope.try_barrier()?;
            let refusals = [
                scope.try_launch(Grid::SINGLE, count),
                scope.try_for_each_chunk(&mut lent, 1, |_, it| it[0] += 1),
                scope.try_barrier(),
                queue.try_spawn(&mut buffer, 1, |_, _| ()).map(drop),
            ];
            assert_eq!((refusals, buffer.len()), ([Err(Error::WouldBlock); 4], 8));
            open(&gate);
            scope.wait(PATIENCE)?;
            scope.try_signal(&signal)
        });
        assert_eq!((outcome, calls.load(SeqCst), items), (Ok(()), 1, [1; 4]));
        assert_eq!(signal.load(Order::Acquire), 0);
        let task = queue.try_spawn(&mut buffer, 8, |_, it| it.fill(3)).unwrap();
        assert_eq!((buffer.len(), task.join().unwrap()[7]), (0, 3));
    });
}

#[test]
fn a_handler_cannot_unregister_a_kernel_that_waits_for_it() {
    in_time(|| {
        let runtime: &'static Runtime = Box::leak(Box::new(runtime(|_| ())));
        let (queue, [started, gate]) =
            (runtime.queue().unwrap(), [1, 1].map(|it| runtime.signal(it).unwrap()));
        let (own, (sender, outcome)) =
            ((started.clone(), gate.clone()), std::sync::mpsc::channel());
        let waiter = kernel(runtime, move |_| {
            open(&own.0);
            own.1.wait_for_completion().unwrap();
        });
        let unregister = move |_| {
            sender.send(runtime.unregister_kernel(waiter)).unwrap();
            open(&gate);
            false
        };
        runtime.add_handler(&started, Condition::Equal, 0, unregister).unwrap();
        assert_eq!(completion(&launch(runtime, &queue, waiter, 1)), Ok(()));
        assert_eq!(outcome.recv(), Ok(Err(Error::WouldDeadlock)));
        assert_eq!(completion(&launch(runtime, &queue, waiter, 1)), Ok(()));
    });
}

#[test]
fn a_stream_is_dropped_while_its_kernel_waits_for_the_program() {
    threaded(|runtime| {
        let (stream, gate, ended) =
            (runtime.stream().unwrap(), runtime.signal(1).unwrap(), runtime.signal(1).unwrap());
        let own = (gate.clone(), ended.clone());
        let wait = move || {
            own.0.wait_for_completion().unwrap();
            open(&own.1);
        };
        stream.launch(Grid::SINGLE, (), move |_, ()| wait()).unwrap();
        drop(stream);
        assert_eq!(ended.load(Order::Acquire), 1);
        open(&gate);
        assert_eq!(completion(&ended), Ok(()));
    });
}
