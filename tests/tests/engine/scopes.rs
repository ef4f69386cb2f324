//! The safe API: nothing borrowed is touched once its scope has returned.

use crate::support::*;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// A grid that would take for ever.
const ENDLESS: Grid = Grid::new_1d(u32::MAX, 1);

/// Borrowed data that knows whether a kernel is using it.
#[derive(Default)]
struct Borrowed {
    entries: AtomicU64,
    exits: AtomicU64,
}

impl Borrowed {
    fn use_slowly(&self) {
        self.entries.fetch_add(1, SeqCst);
        thread::sleep(MOMENT / 4);
        self.exits.fetch_add(1, SeqCst);
    }

    fn await_use(&self) {
        eventually(|| self.entries.load(SeqCst) > 0);
    }

    #[track_caller]
    fn assert_left_alone(&self) {
        let exits = self.exits.load(SeqCst);
        thread::sleep(MOMENT);
        assert_eq!(self.entries.load(SeqCst), exits);
    }
}

fn on_both_kinds(test: fn(&Runtime, &Queue)) {
    threaded(move |runtime| test(runtime, &sized(runtime, 16)));
    threaded(move |runtime| test(runtime, &intercepted(runtime, 16)));
}

#[test]
fn chunks_cover_a_slice_of_any_length() {
    on_both_kinds(|_, queue| {
        for (len, chunk) in [(0, 4), (1, 4), (1000, 1), (1001, 100), (5, usize::MAX)] {
            let mut items = vec![0; len];
            let number = |offset, chunk: &mut [u64]| {
                (offset as u64..).zip(chunk).for_each(|(n, it)| *it += n)
            };
            queue.for_each_chunk(&mut items, chunk, number).unwrap();
            assert_eq!(items, up_to(len as u64));
        }
    });
}

#[test]
fn dispatches_over_one_lent_slice_stay_in_order_even_when_reordering() {
    with(
        |it| it.reorder_seed = Some(1),
        |runtime| {
            let mut items = [0u64; 64];
            let outcome = runtime.queue().unwrap().scope(|scope| {
                let mut lent = scope.lend(&mut items);
                for digit in 1..=9 {
                    let append = move |_, chunk: &mut [u64]| {
                        chunk.iter_mut().for_each(|it| *it = *it * 10 + digit)
                    };
                    scope.for_each_chunk(&mut lent, digit as usize, append)?;
                }
                Ok("result")
            });
            assert_eq!((outcome, items), (Ok("result"), [123_456_789; 64]));
        },
    );
}

#[test]
fn a_bad_shape_is_refused_and_faults_nothing() {
    on_both_kinds(|_, queue| {
        assert_eq!(queue.run(Grid::new_1d(0, 1), |_| ()), Err(Error::InvalidGrid));
        assert_eq!(
            queue.run(Grid { dimensions: 5, ..Grid::SINGLE }, |_| ()),
            Err(Error::InvalidGrid)
        );
        assert_eq!(queue.run(Grid::new_1d(1, 0), |_| ()), Err(Error::InvalidWorkgroup));
        assert_eq!(queue.for_each_chunk(&mut [0], 0, |_, _| ()), Err(Error::InvalidWorkgroup));
        assert_eq!(queue.run(Grid::SINGLE, |_| ()), Ok(()));
    });
}

#[test]
fn a_timeout_cancels_the_rest_and_waits_for_running_workgroups() {
    on_both_kinds(|runtime, queue| {
        let (data, signalled) = (Borrowed::default(), runtime.signal(1).unwrap());
        let outcome = queue.scope(|scope| {
            scope.launch(ENDLESS, |_| data.use_slowly())?;
            scope.signal(&signalled)?;
            data.await_use();
            scope.wait(MOMENT)
        });
        data.assert_left_alone();
        assert_eq!((outcome, completion(&signalled)), (Err(Error::Timeout), Err(Error::Cancelled)));
        assert_eq!(queue.run(Grid::SINGLE, |_| ()), Ok(()));
    });
}

#[test]
fn an_unwind_waits_for_running_workgroups() {
    on_both_kinds(|_, queue| {
        let data = Borrowed::default();
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            queue.scope::<()>(|scope| {
                scope.launch(ENDLESS, |_| data.use_slowly())?;
                data.await_use();
                resume_unwind(Box::new(()))
            })
        }));
        data.assert_left_alone();
        assert!(unwound.is_err());
        assert_eq!(queue.run(Grid::SINGLE, |_| ()), Ok(()));
    });
}

#[test]
fn a_trap_or_a_close_ends_the_scope_only_after_its_other_workgroups() {
    on_both_kinds(|_, queue| {
        let data = Borrowed::default();
        let outcome = queue.scope(|scope| {
            scope.launch(Grid::SINGLE, |group| {
                data.await_use();
                group.trap();
            })?;
            scope.launch(ENDLESS, |_| data.use_slowly())
        });
        data.assert_left_alone();
        assert_eq!(outcome, Err(Error::KernelTrap));
    });
    on_both_kinds(|_, queue| {
        let data = Borrowed::default();
        thread::scope(|threads| {
            threads.spawn(|| {
                data.await_use();
                queue.close()
            });
            assert_eq!(queue.run(ENDLESS, |_| data.use_slowly()), Err(Error::Closed));
            data.assert_left_alone();
        });
    });
}

#[test]
fn a_packet_that_outlives_its_scope_is_skipped_and_disturbs_no_later_scope() {
    on_both_kinds(|runtime, queue| {
        let (gate, (drops, dropped)) = (hold(runtime, queue), counter());
        for _ in 0..3 {
            let held = Dropped(dropped.clone());
            let outcome = queue.scope(|scope| {
                scope.launch(Grid::SINGLE, move |_| _ = held.0.fetch_add(100, SeqCst))?;
                scope.wait(Wait::NONE)
            });
            assert_eq!(outcome, Err(Error::Timeout));
        }
        assert_eq!(drops.load(SeqCst), 3);
        let calls = AtomicU64::new(0);
        let later = queue.scope(|scope| {
            scope.launch(Grid::SINGLE, |_| _ = calls.fetch_add(1, SeqCst))?;
            open(&gate);
            Ok(())
        });
        assert_eq!((later, calls.load(SeqCst), drops.load(SeqCst)), (Ok(()), 1, 3));
    });
}

#[test]
fn slots_of_scopes_that_ended_early_come_back_for_any_queue() {
    with(
        |it| it.scopes = 2,
        |runtime| {
            let mut queues = Vec::new();
            for _ in 0..10 {
                let queue = sized(runtime, 4);
                let gate = hold(runtime, &queue);
                drop(queue.spawn(runtime.buffer::<u8>(1).unwrap(), 1, |_, _| ()).unwrap());
                open(&gate);
                drain(runtime, &queue);
                queues.push(queue);
            }
        },
    );
}

/// An observer learns the handle of the scope's completion signal, which safe code can complete.
#[test]
fn a_forged_completion_does_not_end_the_loan() {
    threaded(|runtime| {
        let (queue, data, (handle, note)) =
            (intercepted(runtime, 4), Borrowed::default(), counter());
        queue.observe(move |packet, _| note.store(packet.completion_signal().0, SeqCst)).unwrap();
        thread::scope(|threads| {
            threads.spawn(|| {
                data.await_use();
                // SAFETY: this runtime has no stream.
                unsafe { runtime.signals() }.complete(SignalHandle(handle.load(SeqCst)), None);
            });
            let _ = queue.run(ENDLESS, |_| data.use_slowly());
            data.assert_left_alone();
        });
    });
}

#[test]
fn full_storage_is_reused_and_each_closure_is_dropped_once() {
    with(
        |it| it.scope_bytes = 4096,
        |runtime| {
            let (queue, sum, (drops, dropped)) =
                (sized(runtime, 16), &AtomicU64::new(0), counter());
            let (met, signalled) = (runtime.signal(0).unwrap(), runtime.signal(300).unwrap());
            let outcome = queue.scope(|scope| {
                for n in 0..300 {
                    let held = ([n; 40], Dropped(dropped.clone()));
                    scope.launch(Grid::SINGLE, move |_| {
                        _ = sum.fetch_add({ &held }.0.iter().sum(), SeqCst)
                    })?;
                    scope.wait_for(&[&met; 7])?;
                    scope.signal(&signalled)?;
                }
                let huge = [1u8; 5000];
                assert_eq!(
                    scope.launch(Grid::SINGLE, move |_| assert_eq!(huge, [0; _])),
                    Err(Error::ClosureTooLarge)
                );
                scope.launch(Grid::SINGLE, |_| _ = sum.fetch_add(1, SeqCst))
            });
            assert_eq!((outcome, signalled.load(Order::Acquire)), (Ok(()), 0));
            assert_eq!((sum.load(SeqCst), drops.load(SeqCst)), (40 * 299 * 150 + 1, 300));
        },
    );
}

#[test]
fn signals_order_the_scopes_of_two_queues() {
    on_both_kinds(|runtime, consumer| {
        let (ready, value) = (runtime.signal(1).unwrap(), AtomicU64::new(0));
        let outcome = consumer.scope(|scope| {
            scope.wait_for(&[&ready])?;
            scope.launch(Grid::SINGLE, |_| _ = value.fetch_add(value.load(SeqCst), SeqCst))?;
            assert_eq!(scope.wait(MOMENT), Err(Error::Timeout));
            runtime.queue()?.scope(|producer| {
                producer.launch(Grid::SINGLE, |_| value.store(21, SeqCst))?;
                producer.signal(&ready)
            })
        });
        assert_eq!((outcome, value.load(SeqCst)), (Ok(()), 42));
    });
}

#[test]
fn many_threads_run_closures_on_one_queue() {
    on_both_kinds(|_, queue| {
        thread::scope(|threads| {
            for _ in 0..6 {
                threads.spawn(|| {
                    let mut items = [0; 16];
                    for round in 1..=100 {
                        queue
                            .for_each_chunk(&mut items, 4, |_, it| {
                                it.iter_mut().for_each(|it| *it += 1)
                            })
                            .unwrap();
                        assert_eq!(items, [round; 16]);
                    }
                });
            }
        });
    });
}

#[test]
fn a_forgotten_task_keeps_its_buffer_and_its_queue() {
    threaded(|runtime| {
        let (queue, (chunks, count)) = (runtime.queue().unwrap(), counter());
        let gate = hold(runtime, &queue);
        let fill = move |_, chunk: &mut [u64]| {
            chunk.fill(1);
            count.fetch_add(1, SeqCst);
        };
        std::mem::forget(queue.spawn(runtime.buffer(1 << 16).unwrap(), 1 << 10, fill).unwrap());
        drop(queue);
        open(&gate);
        eventually(|| chunks.load(SeqCst) == 64);
    });
}

#[test]
fn a_dropped_task_stops_before_its_buffer_goes() {
    on_both_kinds(|runtime, queue| {
        let data = Arc::new(Borrowed::default());
        let used = data.clone();
        let fill = move |_, chunk: &mut [u8]| {
            used.use_slowly();
            chunk.fill(1);
        };
        let task = queue.spawn(runtime.buffer(1 << 20).unwrap(), 1, fill).unwrap();
        data.await_use();
        thread::spawn(move || drop(task)).join().unwrap();
        data.assert_left_alone();
        assert_eq!(Arc::strong_count(&data), 1);
    });
}

#[test]
fn a_cancelled_scope_keeps_its_slot_while_its_packets_are_in_the_ring() {
    // With three launches the ring has no room for the barrier that tells when they have gone.
    for launches in [1, 3] {
        with(
            |it| it.scopes = 1,
            move |runtime| {
                let (queue, other) = (sized(runtime, 4), runtime.queue().unwrap());
                let gate = hold(runtime, &queue);
                let cancelled = queue.scope(|scope| {
                    (0..launches).try_for_each(|_| scope.launch(Grid::SINGLE, |_| panic!()))?;
                    Err::<(), _>(Error::Timeout)
                });
                assert_eq!(cancelled, Err(Error::Timeout));
                assert_eq!(other.run(Grid::SINGLE, |_| ()), Err(Error::TooManyScopes));
                open(&gate);
                eventually(|| other.run(Grid::SINGLE, |_| ()).is_ok());
            },
        );
    }
}
