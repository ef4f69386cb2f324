//! What goes on while every worker is inside a kernel, and workers that the program lends.

use crate::*;

#[test]
fn barriers_complete_while_every_worker_spins_in_a_kernel() {
    threaded(|runtime| {
        let ([busy, other], inside) =
            ([(); 2].map(|()| runtime.queue().unwrap()), AtomicU64::new(0));
        let gate = hold(runtime, &other);
        let done = mark(runtime, &other);
        let spin = |_: &mut Workgroup| {
            if inside.fetch_add(1, SeqCst) == 1 {
                open(&gate);
            }
            eventually(|| done.load(Order::Acquire) == 0);
        };
        assert_eq!(busy.run(Grid::new_1d(2, 1), spin), Ok(()));
    });
}

#[test]
fn an_endless_grid_shares_the_workers_with_other_queues() {
    threaded(|runtime| {
        let [busy, other] = [(); 2].map(|()| runtime.queue().unwrap());
        let outcome = busy.scope(|scope| {
            scope.launch(Grid::new_3d([u32::MAX, 3, 1], [1; 3]), |_| ())?;
            (0..20).try_for_each(|_| other.run(Grid::new_1d(3, 1), |_| ()))?;
            scope.wait(Wait::NONE)
        });
        assert_eq!((outcome, busy.run(Grid::new_1d(3, 1), |_| ())), (Err(Error::Timeout), Ok(())));
    });
}

#[test]
fn a_lent_thread_runs_kernels_beside_the_poller_until_shut_down() {
    in_time(|| {
        let runtime = runtime(|it| it.poll_mode = true);
        let (queue, lent) = (runtime.queue().unwrap(), runtime.lend_worker(1));
        let lender = thread::spawn(|| lent.run());
        let inside = AtomicU64::new(0);
        let meet = |_: &mut Workgroup| {
            inside.fetch_add(1, SeqCst);
            eventually(|| inside.load(SeqCst) == 2);
        };
        assert_eq!(queue.run(Grid::new_1d(2, 1), meet), Ok(()));
        thread::sleep(MOMENT);
        // Nobody polls here, so the doorbell must wake the lent thread.
        let done = launch(&runtime, &queue, kernel(&runtime, |_| ()), 5);
        eventually(|| done.load(Order::Acquire) == 0);
        assert_eq!(
            [1, 2].map(|it| runtime.run_worker(it)),
            [Err(Error::AlreadyClaimed), Err(Error::InvalidArgument)]
        );
        drop(runtime);
        assert_eq!(lender.join().unwrap(), Ok(()));
        assert_eq!(support::runtime(|_| ()).run_worker(0), Err(Error::InvalidArgument));
    });
}

#[test]
fn an_unused_axis_may_be_left_at_zero() {
    in_each_mode(|runtime| {
        let (queue, items) = (runtime.queue().unwrap(), AtomicU64::new(0));
        let count = |it: &mut Workgroup| {
            _ = items.fetch_add((it.x().len() * it.y().len() * it.z().len()) as u64, SeqCst)
        };
        for (dimensions, size, workgroup, total) in [
            (1, [8, 0, 0], [8, 1, 1], 8),
            (1, [9, 0, 0], [4, 0, 0], 9),
            (1, [9, 1, 1], [4, 0, 7], 9),
            (2, [9, 3, 0], [4, 2, 0], 27),
        ] {
            let outcome = queue.run(Grid { dimensions, size, workgroup }, count);
            assert_eq!((outcome, items.swap(0, SeqCst)), (Ok(()), total));
        }
    });
}

mod simulators {
    use crate::*;
    use aqlite_os_linux::system::{
        AgentInfo, Name, PoolKind, Progress, Simulator, System, SystemConfig, Turn,
    };

    /// A dispatch with a kernel object of 1 goes on until one with 2 has run.
    struct Relay(AtomicBool, std::sync::mpsc::Sender<u64>, #[allow(dead_code)] Dropped);

    impl Simulator for Relay {
        fn run(&self, turn: &Turn<'_>) -> Result<Progress> {
            assert_eq!(turn.agent().map(|it| it.info().compute_units), Some(7));
            let is_over = match turn.packet().kernel_object.0 {
                1 => self.0.load(SeqCst),
                2 => !self.0.swap(true, SeqCst),
                _ => false,
            };
            Ok(if is_over { Progress::Done } else { Progress::Again })
        }

        fn parts(&self, packet: &KernelDispatch) -> u32 {
            packet.grid_size[0]
        }

        fn end(&self, _queue_id: u64, packet_id: u64) {
            self.1.send(packet_id).unwrap();
        }

        fn unmap(&self, range: std::ops::Range<usize>) {
            self.1.send(range.start as u64).unwrap();
        }
    }

    #[test]
    fn a_simulator_runs_in_rounds_until_it_is_done_or_its_queue_closes() {
        for (workers, poll_mode) in [(1, false), (2, false), (1, true)] {
            in_time(move || {
                let (mut config, mut info) = (SystemConfig::new(), AgentInfo::default());
                (config.workers, config.poll_mode) = (workers, poll_mode);
                (info.isa, info.compute_units, info.max_workgroup_size) =
                    (Name::new(b"toy").unwrap(), 7, 64);
                let (system, (sender, told), (drops, dropped)) =
                    (System::new(&config).unwrap(), std::sync::mpsc::channel(), counter());
                let agent = system
                    .add_simulator(&info, Relay(false.into(), sender, Dropped(dropped)))
                    .unwrap();
                let (runtime, queue) =
                    (system.runtime(), system.create_queue(agent, &QueueOptions::new()).unwrap());
                let endless = launch(runtime, &queue, KernelObject(3), 2);
                let waiting = launch(runtime, &queue, KernelObject(1), 2);
                assert_eq!(waiting.wait(Condition::Equal, 0, MOMENT), Err(Error::Timeout));
                let opening = launch(runtime, &queue, KernelObject(2), 1);
                assert_eq!([&opening, &waiting].map(completion), [Ok(()); 2]);
                assert_eq!((queue.close(), completion(&endless)), (1, Err(Error::Closed)));
                let address =
                    system.allocate(system.host_pool(PoolKind::Fine).unwrap(), 100, false).unwrap();
                unsafe { system.free(address) }.unwrap();
                let mut told: Vec<u64> = told.try_iter().collect();
                told.sort();
                assert_eq!(told, [0, 1, 2, address as u64]);
                drop((endless, waiting, opening, queue));
                drop(system);
                assert_eq!(drops.load(SeqCst), 1);
            });
        }
    }
}

/// Long enough for workers to share a ring, and short enough for them to take batches from it.
fn work_briefly() {
    let (started, microseconds) = (Instant::now(), if cfg!(debug_assertions) { 40 } else { 2 });
    while started.elapsed() < Duration::from_micros(microseconds) {}
}

#[test]
fn dispatches_in_a_stuck_workers_batch_are_run_or_given_up_by_others() {
    for (workers, is_cancelled) in [(2, false), (1, false), (1, true)] {
        in_time(move || {
            let runtime = runtime(|it| it.workers = workers);
            let (queue, rest) = (runtime.queue().unwrap(), &runtime.signal(299).unwrap());
            let (gate, is_stuck) = (hold(&runtime, &queue), &AtomicBool::new(false));
            let outcome = queue.scope(|scope| {
                for number in 0..300 {
                    scope.launch(Grid::SINGLE, move |_| match number {
                        100 if is_cancelled => {
                            is_stuck.store(true, SeqCst);
                            thread::sleep(MOMENT);
                        }
                        100 => rest.wait_for_completion().unwrap(),
                        _ => {
                            work_briefly();
                            rest.complete(None);
                        }
                    })?;
                }
                open(&gate);
                eventually(|| !is_cancelled || is_stuck.load(SeqCst));
                if is_cancelled { Err(Error::Timeout) } else { Ok(()) }
            });
            let left = rest.load(Order::Acquire);
            assert_eq!((outcome.is_err(), queue.run(Grid::SINGLE, |_| ())), (is_cancelled, Ok(())));
            drain(&runtime, &queue);
            assert_eq!(rest.load(Order::Acquire), if is_cancelled { left } else { 0 });
        });
    }
}
