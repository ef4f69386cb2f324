use super::{Kernel, PATIENCE, empty, eventually, finish, run, start, start_with, submit};
use aqlite_core::{NoDoorbell, Producer};
use aqlite_os_linux::abi::{AmdSignal, Barrier, QueueType, SignalHandle};
use aqlite_os_linux::kfd::Gpu;
use aqlite_os_linux::{
    Condition, Config, Error, Grid, Order, Priority, Queue, QueueOptions, Runtime, Wait,
};
use aqlite_tests::driver_model::{CHIPS, Machine};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

#[test]
fn dispatches_run_and_their_timestamps_are_on_the_hosts_clock() {
    let published = ("gfx942", "kernel-ns=30000000,published-sizes");
    for (chip, options) in
        CHIPS.map(|chip| (chip, "kernel-ns=30000000")).into_iter().chain([published])
    {
        Machine::new(chip).options(options).run(|model| {
            let (runtime, gpu) = start();
            let (kernel, queue, done) =
                (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap(), runtime.signal(1).unwrap());
            assert!(model.count("cache_invalidations") >= 1);
            // The firmware has read the queue's properties by the time that profiling starts.
            run(&runtime, &queue, empty()).unwrap();
            queue.set_profiling(true);
            let before = Runtime::now();
            submit(&queue, kernel.dispatch(), &done).unwrap();
            finish(&done).unwrap();
            let times = queue.timestamps(&done).unwrap();
            assert!(times.start + 10_000_000 > before && times.end < Runtime::now() + 10_000_000);
            assert!(times.end - times.start > 20_000_000, "{times:?}");
        });
    }
}

#[test]
fn safe_code_cannot_change_the_doorbell_address_that_kernels_use() {
    Machine::new("gfx1100").run(|_| {
        let (runtime, gpu) = start();
        let (queue, done) = (gpu.queue().unwrap(), runtime.signal(1).unwrap());
        let lent = queue.core().doorbell();
        lent.fetch_add(8, Order::Relaxed);
        lent.reset(0);
        // SAFETY: the queue outlives the signal, which is only stored to, and runs an empty barrier.
        unsafe {
            let handle = (*queue.core().abi()).hsa.doorbell_signal.load(Relaxed);
            let published = runtime.signal_from_handle(SignalHandle(handle)).unwrap();
            let silent = Producer::new(queue.core().ring(), NoDoorbell);
            silent.try_submit(&[Barrier::and([]).completion(done.handle()).into()]).unwrap();
            published.store(0, Order::Release);
            assert_eq!((*published.abi()).kind.load(Relaxed), AmdSignal::DOORBELL);
            assert_eq!(published.load(Order::Relaxed) as u64, queue.info().unwrap().doorbell_id);
        }
        finish(&done).unwrap();
    });
}

#[test]
fn producers_share_a_small_ring_for_many_laps() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let (queue, done) =
            (gpu.queue_with(&QueueOptions::with_size(64)).unwrap(), runtime.signal(6000).unwrap());
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..2000).for_each(|_| _ = submit(&queue, empty(), &done).unwrap()));
            }
        });
        finish(&done).unwrap();
        assert_eq!((model.count("packets"), queue.close()), (6000, 0));
    });
}

#[test]
fn unsuitable_queues_are_refused_before_the_driver_sees_them() {
    Machine::new("gfx1100").run(|model| {
        let (_runtime, gpu) = start();
        for size in [0, 32, 100, 1 << 18] {
            assert_eq!(
                gpu.queue_with(&QueueOptions::with_size(size)).err(),
                Some(Error::InvalidSize)
            );
        }
        assert_eq!(model.count("CREATE_QUEUE"), 0);
        let queue = gpu.queue_with(&QueueOptions::with_size(1 << 17)).unwrap();
        assert!(queue.run(Grid::SINGLE, |_| ()).is_err(), "a GPU cannot run a closure");
    });
}

#[test]
fn priority_and_cu_mask_reach_the_driver() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let queue = runtime.intercept(gpu.queue().unwrap()).unwrap();
        queue.set_priority(Priority::High).unwrap();
        assert_eq!(queue.info().unwrap().priority, Priority::High);
        for bad in [&[0][..], &[0b0110], &[0, 0, 0, 3]] {
            assert_eq!(queue.set_cu_mask(bad), Err(Error::InvalidArgument));
        }
        let mut mask = [9; 4];
        for (wanted, expected) in [(&[0b1100, 3][..], [0b1100, 3, 0, 0]), (&[], [!0, !0, !0, 0])] {
            queue.set_cu_mask(wanted).unwrap();
            queue.cu_mask(&mut mask).unwrap();
            assert_eq!(mask, expected);
        }
        run(&runtime, &queue, empty()).unwrap();
        let log = model.log();
        assert_eq!(log.all("update_queue")[0].number("priority"), 11);
        assert_eq!(
            log.all("cu_mask").iter().map(|mask| mask.number("enabled")).collect::<Vec<_>>(),
            [4, 96]
        );
    });
}

fn cooperative(gpu: &Gpu) -> Result<Queue, Error> {
    let mut options = QueueOptions::new();
    options.queue_type = QueueType::Cooperative;
    gpu.queue_with(&options)
}

#[test]
fn the_cooperative_queue_is_shared_until_its_last_handle_or_its_fault() {
    Machine::new("gfx90a").run(|model| {
        let (runtime, gpu) = start();
        let [first, second] = [(); 2].map(|()| cooperative(&gpu).unwrap());
        assert_eq!((first.id(), model.held().queues), (second.id(), 1));
        // SAFETY: it has just come from `into_raw`.
        unsafe { runtime.destroy_queue(first.into_raw()) }.unwrap();
        run(&runtime, &second, empty()).unwrap();
        drop(second);
        eventually(|| model.held().queues == 0);

        let (kernel, faulted) = (Kernel::load(&gpu).unwrap(), cooperative(&gpu).unwrap());
        model.queue_error(4);
        assert_eq!(run(&runtime, &faulted, kernel.dispatch()), Err(Error::IllegalInstruction));
        run(&runtime, &cooperative(&gpu).unwrap(), kernel.dispatch()).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    (0..50)
                        .for_each(|_| run(&runtime, &cooperative(&gpu).unwrap(), empty()).unwrap())
                });
            }
        });
    });
}

#[test]
fn a_cooperative_queue_is_not_shared_behind_its_interceptors() {
    Machine::new("gfx90a").tolerant().run(|model| {
        let (runtime, gpu) = start();
        let queue = runtime.intercept(cooperative(&gpu).unwrap()).unwrap();
        assert_eq!(cooperative(&gpu).err(), Some(Error::AlreadyClaimed));
        run(&runtime, &queue, empty()).unwrap();
        drop(queue);
        run(&runtime, &cooperative(&gpu).unwrap(), empty()).unwrap();
        assert_eq!((model.count("refused"), model.count("violations")), (1, 0));
    });
}

#[test]
fn a_queue_that_the_driver_could_not_preempt_is_not_destroyed_twice() {
    for (errno, calls) in [(libc::ETIME, 1), (libc::EIO, 1), (libc::EBUSY, 2)] {
        Machine::new("gfx1100").run(|model| {
            let (_runtime, gpu) = start();
            let _first = gpu.queue().unwrap();
            let (before, queue) = (model.held(), gpu.queue().unwrap());
            model.fail(Some("DESTROY_QUEUE"), 1, errno);
            drop(queue);
            eventually(|| (model.held().queues, model.held().buffers) == (1, before.buffers));
            assert_eq!((model.count("failed"), model.count("DESTROY_QUEUE")), (1, calls));
        });
    }
}

#[test]
fn an_intercept_queue_rewrites_past_a_gpus_ring() {
    Machine::new("gfx1030").run(|model| {
        let (runtime, gpu) = start();
        let queue =
            runtime.intercept(gpu.queue_with(&QueueOptions::with_size(64)).unwrap()).unwrap();
        // SAFETY: the added barriers name nothing, and every packet is passed on.
        let attached = unsafe {
            queue.attach(|packets, writer| {
                writer.write(&[empty().into(); 200]).unwrap();
                writer.write(packets).unwrap();
            })
        };
        attached.unwrap();
        let (gate, done) = (runtime.signal(1).unwrap(), runtime.signal(2).unwrap());
        submit(&queue, Barrier::and([gate.handle()]), &done).unwrap();
        submit(&queue, empty(), &done).unwrap();
        eventually(|| model.count("packets") >= 200);
        thread::sleep(Duration::from_millis(10));
        gate.store(0, Order::Release);
        finish(&done).unwrap();
        assert!(model.count("packets") >= 402);
    });
}

#[test]
fn gpu_and_cpu_queues_wait_for_each_other() {
    Machine::new("gfx90a,gfx1100").run(|_| {
        let (runtime, first) = start();
        let second = runtime.gpus().nth(1).unwrap();
        let queues =
            [first.queue(), runtime.queue(), second.queue(), runtime.queue()].map(Result::unwrap);
        let signals = [(); 5].map(|()| runtime.signal(1).unwrap());
        for (queue, pair) in queues.iter().zip(signals.windows(2)) {
            submit(queue, Barrier::and([pair[0].handle()]), &pair[1]).unwrap();
        }
        thread::sleep(Duration::from_millis(20));
        assert_eq!(signals[4].load(Order::Acquire), 1);
        signals[0].store(0, Order::Release);
        finish(&signals[4]).unwrap();
    });
}

#[test]
fn signals_are_not_limited_by_the_drivers_events() {
    Machine::new("gfx1100").options("kernel-ns=3000000").run(|model| {
        let runtime = Runtime::new().unwrap();
        let create = |count| (0..count).map(|_| runtime.signal(1).unwrap()).collect::<Vec<_>>();
        // Some exist, and are waited for, before the GPU is found.
        let early = create(1000);
        let (sender, receiver) = mpsc::channel();
        runtime
            .add_handler(&early[7], Condition::Equal, 0, move |_| sender.send(()).is_err())
            .unwrap();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| finish(&early[999]));
            thread::sleep(Duration::from_millis(20));
            let gpu = runtime.gpus().next().unwrap();
            let (kernel, queue, late) =
                (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap(), create(20_000));
            submit(&queue, kernel.dispatch(), &early[999]).unwrap();
            waiter.join().unwrap().unwrap();
            submit(&queue, kernel.dispatch(), &early[7]).unwrap();
            receiver.recv_timeout(PATIENCE).unwrap();
            for done in late.iter().rev().step_by(997) {
                submit(&queue, kernel.dispatch(), done).unwrap();
                finish(done).unwrap();
            }
        });
        assert!(model.held().events <= 67);
    });
}

#[test]
fn sleeping_waiters_that_share_a_line_lose_no_wake_up() {
    Machine::new("gfx1100").run(|_| {
        let mut config = Config::new();
        config.spin = Duration::ZERO;
        let (runtime, gpu) = start_with(&config);
        let signals: Vec<_> = (0..192).map(|_| runtime.signal(0).unwrap()).collect();
        thread::scope(|scope| {
            for done in signals.iter().step_by(64) {
                let queue = gpu.queue().unwrap();
                scope.spawn(move || {
                    for _ in 0..300 {
                        done.store(1, Order::Relaxed);
                        submit(&queue, empty(), done).unwrap();
                        finish(done).unwrap();
                    }
                });
            }
        });
    });
}

#[test]
fn poll_mode_drives_a_gpu_with_no_thread_of_its_own() {
    Machine::new("gfx1100").run(|model| {
        let mut config = Config::new();
        config.poll_mode = true;
        let (runtime, gpu) = start_with(&config);
        let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
        run(&runtime, &queue, kernel.dispatch().private_memory(64)).unwrap();
        model.queue_error(4);
        assert_eq!(run(&runtime, &queue, kernel.dispatch()), Err(Error::IllegalInstruction));
        let name =
            |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).unwrap();
        let mut tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        assert!(!tasks.any(|task| name(task).starts_with("aqlite")));
    });
}

#[test]
fn closing_fails_what_has_not_run_and_nothing_else() {
    Machine::new("gfx1100").run(|_| {
        let (runtime, gpu) = start();
        let queue = gpu.queue().unwrap();
        let [reused, counter, gate, blocked, behind] =
            [1, 2, 1, 1, 1].map(|value| runtime.signal(value).unwrap());
        submit(&queue, empty(), &counter).unwrap();
        submit(&queue, empty(), &reused).unwrap();
        finish(&reused).unwrap();
        reused.store(1, Order::Relaxed);
        submit(&queue, Barrier::and([gate.handle()]), &blocked).unwrap();
        submit(&queue, empty(), &behind).unwrap();

        assert!(queue.close() >= 1);
        assert_eq!([finish(&blocked), finish(&behind)], [Err(Error::Closed); 2]);
        assert_eq!([reused.failure(), counter.failure(), gate.failure()], [None; 3]);
        assert_eq!(submit(&queue, empty(), &reused), Err(Error::Closed));
        assert_eq!(counter.wait(Condition::Equal, 1, Wait::NONE), Ok(1));
    });
}

#[test]
fn kernels_can_reach_a_soft_queue_in_shared_memory() {
    use aqlite_os_linux::system::{PoolKind, System, SystemConfig};
    Machine::new("gfx90a,gfx1100").run(|model| {
        let system = System::new(&SystemConfig::new()).unwrap();
        let (pool, doorbell) =
            (system.host_pool(PoolKind::Fine).unwrap(), system.runtime().signal(0).unwrap());
        let queue = system.create_soft_queue(pool, &QueueOptions::new(), &doorbell).unwrap();
        let ring =
            u64::from_le_bytes(model.read(1, queue as u64 + 8, 8).unwrap().try_into().unwrap());
        assert_eq!(model.read(1, ring, 1).unwrap(), [1]);
        // SAFETY: nothing uses the queue.
        unsafe { system.destroy_queue(queue) }.unwrap();
        assert_eq!(model.read(1, queue as u64, 8), None);
    });
}

#[test]
fn the_environment_can_limit_compute_units_and_switch_interrupts_off() {
    let machine = Machine::new("gfx1100,gfx1100").env("HSA_CU_MASK", "0:0-7");
    machine.env("HSA_ENABLE_INTERRUPT", "0").options("kernel-ns=20000000").run(|model| {
        let (runtime, gpu) = start();
        let (queue, other) =
            (gpu.queue().unwrap(), runtime.gpus().nth(1).unwrap().queue().unwrap());
        queue.set_cu_mask(&[0xFFF0]).unwrap();
        queue.set_cu_mask(&[]).unwrap();
        assert_eq!(queue.set_cu_mask(&[0xFF00]), Err(Error::InvalidArgument));
        let masks =
            model.log().all("cu_mask").iter().map(|it| it.number("first_word")).collect::<Vec<_>>();
        assert_eq!(masks, [0xFF, 0xF0, 0xFF]);
        let kernel = Kernel::load(&gpu).unwrap();
        run(&runtime, &queue, kernel.dispatch()).unwrap();
        run(&runtime, &other, empty()).unwrap();
        assert_eq!(model.count("interrupts"), 0);
    });
}

#[test]
fn gfx1151_gets_the_smaller_save_area_from_a_driver_that_insists_on_it() {
    Machine::new("gfx1151").tolerant().run(|model| {
        let (runtime, gpu) = start();
        run(&runtime, &gpu.queue().unwrap(), empty()).unwrap();
        assert_eq!((model.count("refused"), model.count("violations")), (1, 0));
    });
}
