use crate::support::*;
use std::collections::HashSet;

/// Returns once `count` callers are inside at the same time.
fn meet(inside: &AtomicU64, count: u64) {
    inside.fetch_add(1, SeqCst);
    eventually(|| inside.load(SeqCst) >= count);
}

#[test]
fn every_work_item_of_a_grid_with_partial_workgroups_runs_once() {
    threaded(|runtime| {
        let queue = runtime.queue().unwrap();
        for grid in [
            Grid::new_1d(1000, 64),
            Grid::new_1d(3, 64),
            Grid::new_2d([37, 11], [8, 4]),
            Grid::new_3d([9, 7, 5], [4, 3, 2]),
        ] {
            let [width, height, depth] = grid.size.map(|size| size as usize);
            let visits: Vec<_> = (0..width * height * depth).map(|_| AtomicU64::new(0)).collect();
            let visit = |group: &mut Workgroup| {
                for axis in 0..3 {
                    let full = u32::from(grid.workgroup[axis]);
                    assert_eq!(group.start[axis], group.id[axis] * full);
                    assert_eq!(group.groups()[axis], grid.size[axis].div_ceil(full));
                }
                for row in group.z().flat_map(|z| group.y().map(move |y| z * height + y)) {
                    group.x().for_each(|x| _ = visits[row * width + x].fetch_add(1, SeqCst));
                }
            };
            queue.run(grid, visit).unwrap();
            assert!(visits.iter().all(|count| count.load(SeqCst) == 1), "{grid:?}");
        }
    });
}

#[test]
fn a_raw_dispatch_gets_its_arguments_and_id() {
    threaded(|runtime| {
        let (queue, total) = (runtime.queue().unwrap(), AtomicU64::new(0));
        let add_id = kernel(runtime, |group| {
            unsafe { &*group.arguments::<AtomicU64>() }.fetch_add(group.packet_id(), SeqCst);
        });
        let done = runtime.signal(3).unwrap();
        let packet = KernelDispatch::new(add_id, Grid::new_1d(10, 1)).arguments(&total);
        unsafe { queue.submit(&[packet.completion(done.handle()).into(); 3]) }.unwrap();
        assert_eq!((completion(&done), total.load(SeqCst)), (Ok(()), 10 * (1 + 2)));
    });
}

#[test]
fn workgroups_spread_over_all_workers_each_with_its_own_group_memory() {
    with(
        |it| it.workers = 4,
        |runtime| {
            let queue = runtime.queue().unwrap();
            thread::sleep(MOMENT);
            let (inside, launch) =
                (AtomicU64::new(0), Launch::new(Grid::new_1d(4, 1)).group_memory(5000));
            let fill = |group: &mut Workgroup| {
                let id = group.id[0] as u8;
                group.group_memory().fill(id);
                meet(&inside, 4);
                assert_eq!(group.group_memory(), [id; 5000]);
            };
            assert_eq!(queue.run(launch, fill), Ok(()));
        },
    );
}

#[test]
fn dispatches_without_the_barrier_bit_overlap() {
    threaded(|runtime| {
        let queue = runtime.queue().unwrap();
        for pause in [Duration::ZERO, MOMENT] {
            let inside = AtomicU64::new(0);
            let overlap = queue.scope(|scope| {
                // After many short dispatches one worker has the queue to itself.
                (0..200).try_for_each(|_| scope.launch(Grid::SINGLE, |_| ()))?;
                scope.launch(Grid::SINGLE, |_| meet(&inside, 2))?;
                thread::sleep(pause);
                scope.launch(Grid::SINGLE, |_| meet(&inside, 2))
            });
            assert_eq!(overlap, Ok(()));
        }
    });
}

#[test]
fn a_dispatch_with_the_barrier_bit_starts_after_all_before_it() {
    with(
        |it| it.workers = 3,
        |runtime| {
            let (ended, early) = (AtomicU64::new(0), AtomicU64::new(0));
            let (ended, early) = (&ended, &early);
            let steps = sized(runtime, 8).scope(|scope| {
                (0..300).try_for_each(|step| {
                    let work = move |_: &mut Workgroup| {
                        early.fetch_add(u64::from(ended.fetch_add(1, SeqCst) < step * 10), SeqCst);
                    };
                    scope.launch(Launch::new(Grid::new_1d(7, 1)).ordered(), work)?;
                    scope.launch(Grid::new_1d(3, 1), work)
                })
            });
            assert_eq!((steps, ended.load(SeqCst), early.load(SeqCst)), (Ok(()), 3000, 0));
        },
    );
}

#[test]
fn each_kind_of_barrier_holds_its_queue_and_stalls_no_other() {
    with(
        |it| it.workers = 1,
        |runtime| {
            let [a, b] = [3, 3].map(|value| runtime.signal(value).unwrap());
            let barriers: [Packet; 3] = [
                BarrierValue::new(a.handle(), Condition::Equal, 0).masked(1).into(),
                Barrier::or([b.handle(), a.handle()]).into(),
                Barrier::and([a.handle(), b.handle()]).into(),
            ];
            let held = barriers.map(|barrier| {
                let queue = runtime.queue().unwrap();
                submit(&queue, barrier);
                (mark(runtime, &queue), queue)
            });
            for (turn, (signal, value)) in [(&a, 2), (&a, 0), (&b, 0)].into_iter().enumerate() {
                assert_eq!(runtime.queue().unwrap().run(Grid::SINGLE, |_| ()), Ok(()));
                thread::sleep(MOMENT);
                assert!(held[turn..].iter().all(|(behind, _)| behind.load(Order::Relaxed) == 1));
                signal.store(value, Order::Release);
                assert_eq!(completion(&held[turn].0), Ok(()));
            }
        },
    );
}

#[test]
fn a_chain_of_barriers_runs_through_200_queues() {
    threaded(|runtime| {
        let signals: Vec<_> = (0..=200).map(|_| runtime.signal(1).unwrap()).collect();
        let link = |pair: &[Signal]| {
            let queue = sized(runtime, 4);
            submit(
                &queue,
                Barrier::and([pair[0].handle(), signals[0].handle()]).completion(pair[1].handle()),
            );
            queue
        };
        let _queues: Vec<_> = signals.windows(2).rev().map(link).collect();
        thread::sleep(MOMENT);
        open(&signals[0]);
        assert_eq!(completion(&signals[200]), Ok(()));
    });
}

#[test]
fn a_long_kernel_leaves_other_queues_to_the_free_worker() {
    threaded(|runtime| {
        let [slow, quick] = [(); 2].map(|()| runtime.queue().unwrap());
        let gate = runtime.signal(1).unwrap();
        let outcome = slow.scope(|scope| {
            scope.launch(Grid::SINGLE, |_| gate.wait_for_completion().unwrap())?;
            (0..100).try_for_each(|_| quick.run(Grid::SINGLE, |_| ()))?;
            thread::sleep(MOMENT);
            quick.run(Grid::SINGLE, |_| open(&gate))
        });
        assert_eq!(outcome, Ok(()));
    });
}

#[test]
fn a_higher_priority_goes_first_even_between_workgroups() {
    in_time(|| {
        let runtime = &runtime(|it| it.workers = 1);
        let keeps_the_order = || {
            let (log, gate) = (Log::new(runtime), runtime.signal(2).unwrap());
            let queues = [Priority::Low, Priority::Normal, Priority::High].map(|priority| {
                let queue = runtime.queue().unwrap();
                queue.set_priority(priority).unwrap();
                assert_eq!(queue.info().unwrap().priority, priority);
                queue
            });
            let is_in_order = AtomicBool::new(true);
            let long = |group: &mut Workgroup| match group.id[0] {
                0 => {
                    gate.store(1, Order::Release);
                    eventually(|| gate.load(Order::Acquire) == 0);
                }
                _ => _ = is_in_order.fetch_and(log.seen() == [20, 21, 10, 11], SeqCst),
            };
            let outcome = queues[0].scope(|scope| {
                scope.launch(Grid::new_1d(8, 1), long)?;
                gate.wait(Condition::Equal, 1, PATIENCE)?;
                for (first, queue) in [0, 10, 20].into_iter().zip(&queues) {
                    unsafe { queue.submit(&log.packets(first..first + 2)) }?;
                }
                open(&gate);
                Ok(())
            });
            assert_eq!(outcome, Ok(()));
            is_in_order.into_inner() && log.seen() == [20, 21, 10, 11, 0, 1]
        };
        // The worker passes over a queue that the monitor has in hand just then.
        assert!((0..5).any(|_| keeps_the_order()));
    });
}

#[test]
fn a_busy_queue_lets_a_newly_active_one_go_next() {
    in_time(|| {
        let runtime = &runtime(|it| it.workers = 1);
        let goes_next = |priority: Priority, position: u64| {
            let (busy, other) = (runtime.queue().unwrap(), runtime.queue().unwrap());
            other.set_priority(priority).unwrap();
            let (gate, go) = (runtime.signal(1).unwrap(), runtime.signal(1).unwrap());
            let (runs, seen) = (&AtomicU64::new(0), &AtomicU64::new(0));
            let outcome = other.scope(|waiting| {
                waiting.wait_for(&[&go])?;
                waiting.launch(Grid::SINGLE, |_| seen.store(runs.load(SeqCst), SeqCst))?;
                busy.scope(|scope| {
                    scope.wait_for(&[&gate])?;
                    for _ in 0..position + 50 {
                        scope.launch(Launch::new(Grid::SINGLE).ordered(), |_| {
                            if runs.fetch_add(1, SeqCst) + 1 == position {
                                open(&go);
                            }
                        })?;
                    }
                    // Lets the worker park both queues, so that it then finds one alone.
                    thread::sleep(Duration::from_millis(5));
                    open(&gate);
                    Ok(())
                })
            });
            assert_eq!(outcome, Ok(()));
            // The other queue's barrier takes a turn of its own.
            seen.load(SeqCst) <= position + 1
        };
        for priority in [Priority::Normal, Priority::High] {
            for position in [1, 2, 3, 70, 140] {
                // The worker passes over a queue that the monitor has in hand just then.
                assert!((0..5).any(|_| goes_next(priority, position)), "{priority:?} {position}");
            }
        }
    });
}

#[test]
fn a_cu_mask_confines_kernels_to_its_cores() {
    threaded(|runtime| {
        let (queue, all) = (runtime.queue().unwrap(), cores());
        let mut threads = HashSet::new();
        for unit in 0..2 {
            queue.set_cu_mask(&[1 << unit]).unwrap();
            let places = Mutex::new(HashSet::new());
            for _ in 0..20 {
                let note = |_: &mut Workgroup| {
                    _ = places.lock().unwrap().insert((thread::current().id(), cores()))
                };
                queue.run(Grid::new_1d(32, 1), note).unwrap();
            }
            let places = Vec::from_iter(places.into_inner().unwrap());
            assert_eq!((places.len(), &places[0].1[..]), (1, &[all[unit % all.len()]][..]));
            assert!(threads.insert(places[0].0));
        }
        let (mut mask, inside) = ([9; 2], AtomicU64::new(0));
        assert_eq!(queue.set_cu_mask(&[0b100, 1]), Err(Error::InvalidArgument));
        assert_eq!(queue.cu_mask(&mut mask).map(|()| mask), Ok([0b10, 0]));
        queue.set_cu_mask(&[]).unwrap();
        assert_eq!(queue.cu_mask(&mut mask).map(|()| mask), Ok([0b11, 0]));
        assert_eq!(queue.run(Grid::new_1d(2, 1), |_| meet(&inside, 2)), Ok(()));
    });
}

#[test]
fn timestamps_enclose_the_kernel_only_when_profiling() {
    threaded(|runtime| {
        let (queue, (ran_at, note)) = (runtime.queue().unwrap(), counter());
        let clock = kernel(runtime, move |_| note.store(Runtime::now(), SeqCst));
        for profiling in [false, true] {
            queue.set_profiling(profiling);
            let (done, before) = (runtime.signal(1).unwrap(), Runtime::now());
            submit(
                &queue,
                KernelDispatch::new(clock, Grid::new_1d(4, 1)).completion(done.handle()),
            );
            completion(&done).unwrap();
            let in_order = done.timestamps().map(|it| {
                [before, it.start, ran_at.load(SeqCst), it.end, Runtime::now()].is_sorted()
            });
            assert_eq!(in_order, profiling.then_some(true));
        }
    });
}

#[test]
fn a_dispatch_hook_sees_each_dispatch_once_whatever_its_kernel() {
    threaded(|runtime| {
        let ((items, count), mut options) = (counter(), QueueOptions::new());
        options.dispatch_hook = Some(kernel(runtime, move |it| {
            _ = count.fetch_add(it.packet().grid_size[0].into(), SeqCst)
        }));
        let queue = runtime.queue_with(&options).unwrap();
        submit(&queue, KernelDispatch::new(KernelObject(0xBAD), Grid::new_1d(1000, 10)));
        drain(runtime, &queue);
        assert_eq!(
            (items.load(SeqCst), queue.run(Grid::SINGLE, |_| ())),
            (1000, Err(Error::Unsupported))
        );
    });
}

#[test]
fn unregistering_waits_for_a_running_dispatch_and_faults_a_later_one() {
    threaded(|runtime| {
        let (queue, (stage, step)) = (runtime.queue().unwrap(), counter());
        let slow = kernel(runtime, move |_| {
            step.store(1, SeqCst);
            thread::sleep(MOMENT);
            step.store(2, SeqCst);
        });
        submit(&queue, KernelDispatch::new(slow, Grid::SINGLE));
        eventually(|| stage.load(SeqCst) > 0);
        assert_eq!((runtime.unregister_kernel(slow), stage.load(SeqCst)), (Ok(()), 2));
        kernel(runtime, |_| ());
        assert_eq!(runtime.unregister_kernel(slow), Err(Error::InvalidKernel));
        submit(&queue, KernelDispatch::new(slow, Grid::SINGLE));
        eventually(|| queue.fault() == Some(Error::InvalidKernel));
    });
}
