use super::{Kernel, PATIENCE, empty, eventually, finish, run, start, start_with, submit};
use aqlite_core::{NoDoorbell, Producer};
use aqlite_os_linux::abi::{Barrier, KernelObject, Packet};
use aqlite_os_linux::kfd::{FaultKind, MemoryKind};
use aqlite_os_linux::system::{System, SystemConfig};
use aqlite_os_linux::{Condition, Config, Error, Order, Queue, QueueOptions, Runtime, Signal, log};
use aqlite_tests::driver_model::Machine;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

fn errors_of(queue: &Queue) -> Receiver<Error> {
    let (sender, receiver) = mpsc::channel();
    queue.on_error(move |cause| sender.send(cause).unwrap()).unwrap();
    receiver
}

/// A packet that waits for `gate`, one behind it, and their completion signals.
fn blocked_work(runtime: &Runtime, queue: &Queue, gate: &Signal) -> [Signal; 2] {
    let signals = [(); 2].map(|()| runtime.signal(1).unwrap());
    submit(queue, Barrier::and([gate.handle()]), &signals[0]).unwrap();
    submit(queue, empty(), &signals[1]).unwrap();
    signals
}

#[test]
fn each_queue_error_reaches_the_callback_and_the_waiters_of_that_queue_alone() {
    let codes = [
        (1, Error::KernelTrap),
        (2, Error::KernelTrap),
        (3, Error::KernelTrap),
        (4, Error::IllegalInstruction),
        (5, Error::MemoryFault),
        (6, Error::ApertureViolation),
        (16, Error::InvalidGrid),
        (17, Error::GroupMemoryTooLarge),
        (18, Error::InvalidKernel),
        (20, Error::InvalidPacket),
        (21, Error::InvalidWorkgroup),
        (22, Error::TooManyRegisters),
        (23, Error::InvalidPacket),
    ];
    Machine::new("gfx942").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, bystander) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
        for (code, cause) in codes {
            // Every other one goes through an intercept queue.
            let queue = gpu.queue().unwrap();
            let queue = if code % 2 == 0 { runtime.intercept(queue).unwrap() } else { queue };
            let (errors, signals) =
                (errors_of(&queue), [(); 2].map(|()| runtime.signal(1).unwrap()));
            model.pause(true);
            model.queue_error(code);
            submit(&queue, kernel.dispatch(), &signals[0]).unwrap();
            submit(&queue, empty().ordered(), &signals[1]).unwrap();
            model.pause(false);
            assert_eq!(signals.each_ref().map(finish), [Err(cause); 2], "code {code}");
            assert_eq!(errors.recv_timeout(PATIENCE), Ok(cause));
            assert_eq!(submit(&queue, empty(), &signals[0]), Err(cause));
        }
        run(&runtime, &bystander, kernel.dispatch()).unwrap();
        assert_eq!(gpu.fault(), None);
    });
}

#[test]
fn a_packet_whose_slot_has_been_reused_still_fails_its_waiter() {
    Machine::new("gfx1100").options("kernel-ns=100000000000").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, queue) =
            (Kernel::load(&gpu).unwrap(), gpu.queue_with(&QueueOptions::with_size(64)).unwrap());
        let [running, rest] = [1, 64].map(|value| runtime.signal(value).unwrap());
        submit(&queue, kernel.dispatch(), &running).unwrap();
        (0..64).for_each(|_| _ = submit(&queue, empty().ordered(), &rest).unwrap());
        thread::scope(|scope| {
            let waiting_for_room =
                scope.spawn(|| (0..64).try_for_each(|_| submit(&queue, empty(), &rest).map(drop)));
            thread::sleep(Duration::from_millis(10));
            model.memory_fault(0, 0x1000);
            assert_eq!(waiting_for_room.join().unwrap(), Err(Error::MemoryFault));
        });
        assert_eq!([finish(&running), finish(&rest)], [Err(Error::MemoryFault); 2]);
    });
}

#[test]
fn a_memory_fault_ends_all_work_on_its_gpu_and_none_elsewhere() {
    Machine::new("gfx90a,gfx1100").run(|model| {
        let (runtime, _) = start();
        let (gate, (sender, faults)) = (runtime.signal(1).unwrap(), mpsc::channel());
        let gpus: Vec<_> = runtime.gpus().collect();
        let queues = [0, 1].map(|gpu| gpus[gpu].queue().unwrap());
        let work = [0, 1].map(|gpu| blocked_work(&runtime, &queues[gpu], &gate));
        let errors = errors_of(&queues[1]);
        let removed = gpus[1].on_fault(|_| panic!("it was removed")).unwrap();
        assert_eq!(runtime.remove_handler(removed), Ok(()));
        gpus[1].on_fault(move |fault| sender.send(fault).unwrap()).unwrap();

        thread::scope(|scope| {
            let waiters = work[1].each_ref().map(|done| scope.spawn(|| finish(done)));
            thread::sleep(Duration::from_millis(10));
            model.memory_fault(1, 0xdead_b000);
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Err(Error::MemoryFault); 2]);
        });
        assert_eq!(errors.recv_timeout(PATIENCE), Ok(Error::MemoryFault));
        let fault = faults.recv_timeout(PATIENCE).unwrap();
        assert_eq!((fault.kind, fault.address), (FaultKind::NotPresent, 0xdead_b000));
        assert_eq!(gpus[1].queue().err(), Some(Error::MemoryFault));
        assert_eq!(
            gpus[1].allocate(MemoryKind::Vram, 4).unwrap().fill(&[0]),
            Err(Error::MemoryFault)
        );

        gate.store(0, Order::Release);
        assert_eq!(work[0].each_ref().map(finish), [Ok(()); 2]);
        // A second fault is noticed too.
        model.memory_fault(0, 0);
        eventually(|| queues[0].fault() == Some(Error::MemoryFault));
    });
}

#[test]
fn a_fault_that_another_has_overwritten_still_ends_the_work_on_its_gpu() {
    Machine::new("gfx90a,gfx1030,gfx1100").run(|model| {
        let (runtime, _) = start();
        let (gate, gpus) = (runtime.signal(1).unwrap(), runtime.gpus().collect::<Vec<_>>());
        let queues = [0, 1, 2].map(|gpu| gpus[gpu].queue().unwrap());
        let work = [0, 1, 2].map(|gpu| blocked_work(&runtime, &queues[gpu], &gate));
        model.memory_faults(0b101);
        for gpu in [2, 0] {
            assert_eq!(work[gpu].each_ref().map(finish), [Err(Error::MemoryFault); 2]);
        }
        let kinds = [0, 1, 2].map(|gpu| gpus[gpu].fault().map(|fault| fault.kind));
        assert_eq!(kinds, [Some(FaultKind::Unreported), None, Some(FaultKind::NotPresent)]);
        gate.store(0, Order::Release);
        assert_eq!(work[1].each_ref().map(finish), [Ok(()); 2]);
    });
}

#[test]
fn a_fault_event_that_cannot_be_replaced_at_once_is_replaced_later() {
    Machine::new("gfx90a,gfx1100").run(|model| {
        let (runtime, _) = start();
        let queues: Vec<_> = runtime.gpus().map(|gpu| gpu.queue().unwrap()).collect();
        model.fail(Some("CREATE_EVENT"), 1, libc::ENOMEM);
        for gpu in [0, 1] {
            model.memory_fault(gpu, 0);
            eventually(|| queues[gpu as usize].fault() == Some(Error::MemoryFault));
        }
        assert_eq!(model.count("failed"), 1);
    });
}

#[test]
fn a_batch_whose_doorbell_was_overtaken_still_fails_its_waiters() {
    for is_taken_first in [false, true] {
        Machine::new("gfx1100").options("kernel-ns=100000000000").run(|model| {
            let (runtime, gpu) = start();
            let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
            let signals = [(); 3].map(|()| runtime.signal(1).unwrap());
            let packets: [Packet; 3] =
                signals.each_ref().map(|done| kernel.dispatch().completion(done.handle()).into());
            let silent = Producer::new(queue.core().ring(), NoDoorbell);
            let batch = silent.try_reserve(2).unwrap();
            model.pause(!is_taken_first);
            // SAFETY: the kernel and the signals outlive the queue's work.
            unsafe {
                queue.submit(&packets[2..]).unwrap();
                batch.publish(&packets[..2]);
            }
            eventually(|| !is_taken_first || queue.core().ring().read_index() == 3);
            queue.core().doorbell().store(1, Order::Release);
            model.pause(false);
            eventually(|| queue.core().ring().read_index() == 3);
            model.memory_fault(0, 0);
            assert_eq!(signals.each_ref().map(finish), [Err(Error::MemoryFault); 3]);
        });
    }
}

#[test]
fn a_dispatch_of_unmapped_code_is_a_fault_and_not_a_hang() {
    Machine::new("gfx1201").tolerant().run(|_| {
        let (runtime, gpu) = start();
        let kernel = Kernel::load(&gpu).unwrap();
        let mut dispatch = kernel.dispatch();
        dispatch.kernel_object = KernelObject(0x7000_0000);
        assert_eq!(run(&runtime, &gpu.queue().unwrap(), dispatch), Err(Error::MemoryFault));
    });
}

#[test]
fn a_reset_ends_all_work_on_every_gpu_and_the_cpu_agent_goes_on() {
    Machine::new("gfx942,gfx1030").run(|model| {
        let (runtime, _) = start();
        let gate = runtime.signal(1).unwrap();
        let gpus: Vec<_> = runtime.gpus().collect();
        let queues = [0, 1].map(|gpu| gpus[gpu].queue().unwrap());
        let work = [0, 1].map(|gpu| blocked_work(&runtime, &queues[gpu], &gate));
        let errors = queues.each_ref().map(errors_of);
        model.reset(0);
        assert!(work.iter().flatten().all(|done| finish(done) == Err(Error::DeviceLost)));
        assert!(errors.iter().all(|errors| errors.recv_timeout(PATIENCE) == Ok(Error::DeviceLost)));
        assert_eq!(gpus[0].fault().unwrap().kind, FaultKind::ResetAfterHang);
        run(&runtime, &runtime.queue().unwrap(), empty()).unwrap();
        assert_eq!(start().1.queue().err(), Some(Error::DeviceLost));
    });
}

#[test]
fn shutting_down_stops_the_gpu_and_frees_queues_that_were_never_destroyed() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let (gate, queue) = (runtime.signal(1).unwrap(), gpu.queue().unwrap());
        let work = blocked_work(&runtime, &queue, &gate);
        queue.into_raw();
        drop(runtime);
        assert_eq!(work.each_ref().map(finish), [Err(Error::ShutDown); 2]);
        assert_eq!(gpu.queue().err(), Some(Error::ShutDown));
        drop((work, gate, gpu));
        let held = model.held();
        assert_eq!((held.queues, held.events), (0, 0));
    });
}

#[test]
fn a_shared_signal_fails_only_once_the_other_queues_have_finished_with_it() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, [faulty, sound]) =
            (Kernel::load(&gpu).unwrap(), [(); 2].map(|()| gpu.queue().unwrap()));
        let [gate, shared] = [1, 5].map(|value| runtime.signal(value).unwrap());
        // Of the faulty queue's four kernels, two end, one is running and one has not started.
        let mut lengths = [0, 0, 100].map(Duration::from_secs).into_iter();
        model.set_kernel(move |_, _| lengths.next().unwrap());
        model.pause(true);
        submit(&sound, Barrier::and([gate.handle()]), &shared).unwrap();
        (0..4).for_each(|_| _ = submit(&faulty, kernel.dispatch().ordered(), &shared).unwrap());
        model.pause(false);
        eventually(|| faulty.core().ring().read_index() == 3);
        faulty.close();
        assert_eq!(
            shared.wait(Condition::Equal, 0, Duration::from_millis(20)),
            Err(Error::Timeout)
        );
        gate.store(0, Order::Release);
        assert_eq!((finish(&shared), shared.load(Order::Relaxed)), (Err(Error::Closed), 2));
    });
}

#[test]
fn a_signal_that_counts_several_queues_fails_with_each_of_their_gpus_and_with_no_other_queue() {
    Machine::new("gfx1100,gfx90a").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, other) = (Kernel::load(&gpu).unwrap(), runtime.gpus().nth(1).unwrap());
        model.set_kernel(|_, _| Duration::from_secs(100));
        let [gate, shared] = [1, 4].map(|value| runtime.signal(value).unwrap());
        let sharers = [&gpu, &gpu, &gpu, &other].map(|gpu| gpu.queue().unwrap());
        sharers[..3]
            .iter()
            .for_each(|queue| _ = submit(queue, kernel.dispatch(), &shared).unwrap());
        submit(&sharers[3], Barrier::and([gate.handle()]), &shared).unwrap();
        eventually(|| model.count("dispatches") == 3);
        for _ in 0..70 {
            let unrelated = gpu.queue().unwrap();
            unrelated.on_error(drop).unwrap();
            model.queue_error(2);
            assert_eq!(run(&runtime, &unrelated, kernel.dispatch()), Err(Error::KernelTrap));
        }
        assert!(!shared.has_abandoned_work());
        model.memory_fault(0, 0);
        eventually(|| sharers[..3].iter().all(|queue| queue.fault().is_some()));
        assert_eq!(
            shared.wait(Condition::Equal, 0, Duration::from_millis(20)),
            Err(Error::Timeout)
        );
        gate.store(0, Order::Release);
        assert_eq!(finish(&shared), Err(Error::MemoryFault));
    });
}

#[test]
fn a_queue_that_stops_leaves_alone_the_signals_that_it_has_finished_with() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let [closed, faulty] = [(); 2].map(|()| gpu.queue().unwrap());
        let [counted, stored, raised] = [3, 1, 1].map(|value| runtime.signal(value).unwrap());
        (0..2).for_each(|_| _ = submit(&closed, empty(), &counted).unwrap());
        [&stored, &raised].iter().for_each(|signal| _ = submit(&faulty, empty(), signal).unwrap());
        finish(&raised).unwrap();
        eventually(|| counted.load(Order::Acquire) == 1);
        stored.store(1, Order::Relaxed);
        raised.fetch_add(1, Order::Relaxed);
        drop(closed);
        model.memory_fault(0, 0);
        eventually(|| faulty.fault().is_some());
        drop(faulty);
        assert_eq!([&counted, &stored, &raised].map(|it| it.has_abandoned_work()), [false; 3]);
    });
}

#[test]
fn a_fault_that_no_callback_takes_is_logged_once() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    for taker in ["nobody", "the queue", "the GPU", "a listener", "a listener that declines"] {
        Machine::new("gfx1100").run(|model| {
            log::set_hook(Some(|_, line| LINES.lock().unwrap().push(line.to_string())));
            let system = System::new(&SystemConfig::new()).unwrap();
            let (runtime, gpu) = (system.runtime(), system.runtime().gpus().next().unwrap());
            let (gate, [_idle, busy]) = (runtime.signal(1).unwrap(), [(); 2].map(|()| gpu.queue().unwrap()));
            run(runtime, &busy, empty()).unwrap();
            let work = blocked_work(runtime, &busy, &gate);
            match taker {
                "nobody" => {}
                "the queue" => busy.on_error(drop).unwrap(),
                "the GPU" => _ = gpu.on_fault(drop).unwrap(),
                _ => system.listen(move |_, _| taker == "a listener").unwrap(),
            }
            model.memory_fault(0, 0xdead_b000);
            assert_eq!(finish(&work[1]), Err(Error::MemoryFault));
            let line = format!(
                "GPU 0 faulted with queue {} at packet 1: GPU memory fault at 0xdeadb000: the page is not mapped",
                busy.id()
            );
            let expected = Vec::from_iter((taker == "nobody" || taker.ends_with("declines")).then_some(line));
            thread::sleep(Duration::from_millis(50));
            eventually(|| LINES.lock().unwrap().len() >= expected.len());
            assert_eq!(*LINES.lock().unwrap(), expected, "{taker}");
        });
    }
}

#[test]
fn a_gpu_that_cannot_be_asked_whether_it_has_faulted_is_asked_later() {
    Machine::new("gfx90a,gfx1030,gfx1100").run(|model| {
        let mut config = Config::new();
        config.queues = 4;
        let (runtime, _) = start_with(&config);
        let gpus: Vec<_> = runtime.gpus().collect();
        let queues = [0, 1, 2].map(|gpu| gpus[gpu].queue().unwrap());
        let spare = gpus[0].queue().unwrap();
        model.memory_faults(0b101);
        eventually(|| gpus[2].fault().is_some());
        thread::sleep(Duration::from_millis(3300));
        assert_eq!(run(&runtime, &queues[1], empty()), Ok(()));
        drop((queues, spare));
        eventually(|| gpus[0].fault().is_some());
        assert_eq!(gpus[1].fault(), None);
    });
}

#[test]
fn a_reset_after_a_memory_error_is_not_taken_for_a_page_fault() {
    Machine::new("gfx942").run(|model| {
        let (runtime, gpu) = start();
        let (gate, queue) = (runtime.signal(1).unwrap(), gpu.queue().unwrap());
        let work = blocked_work(&runtime, &queue, &gate);
        model.reset_after_ecc(0);
        assert_eq!(work.each_ref().map(finish), [Err(Error::DeviceLost); 2]);
        assert_eq!(gpu.fault().unwrap().kind, FaultKind::ResetAfterBadMemory);
    });
}
