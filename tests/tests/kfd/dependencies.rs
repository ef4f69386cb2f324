//! Barriers and transfers that wait for work which fails.

use super::copies::transfer;
use super::{Kernel, empty, eventually, finish, run, start, start_with, submit};
use aqlite_core::{NoDoorbell, Producer};
use aqlite_os_linux::abi::{Barrier, BarrierValue, Packet};
use aqlite_os_linux::kfd::Transfer;
use aqlite_os_linux::{Condition, Config, Error, Order, QueueOptions, Result};
use aqlite_tests::driver_model::Machine;
use std::thread;
use std::time::{Duration, Instant};

const FAILED: Result<()> = Err(Error::DependencyFailed);

#[test]
fn a_barrier_on_failed_work_ends_as_on_the_cpu_agent() {
    for poll_mode in [false, true] {
        Machine::new("gfx90a").run(|_| {
            let mut config = Config::new();
            config.poll_mode = poll_mode;
            let (runtime, gpu) = start_with(&config);
            for case in 0..16 {
                let queue = if case & 1 == 0 { runtime.queue() } else { gpu.queue() }.unwrap();
                let [gate, failed, open, before, at, behind] =
                    [(); 6].map(|()| runtime.signal(1).unwrap());
                let (barrier, expected): (Packet, _) = match case >> 2 {
                    0 => (Barrier::and([open.handle(), failed.handle()]).into(), FAILED),
                    1 => (Barrier::or([failed.handle()]).into(), FAILED),
                    2 => (BarrierValue::new(failed.handle(), Condition::Less, 1).into(), FAILED),
                    _ => (Barrier::or([failed.handle(), open.handle()]).into(), Ok(())),
                };
                if case & 2 == 0 {
                    failed.fail(Error::KernelTrap);
                    thread::sleep(Duration::from_millis(5));
                }
                submit(&queue, Barrier::and([gate.handle()]), &before).unwrap();
                submit(&queue, barrier, &at).unwrap();
                submit(&queue, empty(), &behind).unwrap();
                failed.fail(Error::KernelTrap);
                thread::sleep(Duration::from_millis(10));
                gate.store(0, Order::Release);
                assert_eq!(finish(&before), Ok(()), "case {case}");
                if expected.is_ok() {
                    thread::sleep(Duration::from_millis(10));
                    open.store(0, Order::Release);
                }
                assert_eq!([finish(&at), finish(&behind)], [expected; 2], "case {case}");
                assert_eq!(queue.fault(), expected.err());
            }
        });
    }
}

#[test]
fn a_failure_passes_through_gpus_rings_and_the_cpu_and_spares_earlier_kernels() {
    Machine::new("gfx942,gfx1100").options("kernel-ns=200000000").run(|model| {
        let (runtime, first) = start();
        let second = runtime.gpus().nth(1).unwrap();
        let kernels = [&first, &second].map(|gpu| Kernel::load(gpu).unwrap());
        let intercepted = runtime.intercept(second.queue().unwrap());
        let queues = [first.queue(), intercepted, runtime.queue()].map(Result::unwrap);
        let [earlier, trapped, passed, copied, last] = [(); 5].map(|()| runtime.signal(1).unwrap());
        submit(&queues[1], kernels[1].dispatch(), &earlier).unwrap();
        submit(&queues[1], Barrier::and([trapped.handle()]), &passed).unwrap();
        transfer(&first, &Transfer::NOTHING, &[&passed], &copied).unwrap();
        submit(&queues[2], Barrier::and([copied.handle()]), &last).unwrap();
        eventually(|| model.count("dispatches") == 1);
        model.queue_error(2);
        submit(&queues[0], kernels[0].dispatch(), &trapped).unwrap();
        assert_eq!([&last, &copied, &passed].map(finish), [FAILED; 3]);
        assert_eq!([&trapped, &earlier].map(finish), [Err(Error::KernelTrap), Ok(())]);
    });
}

#[test]
fn a_barrier_behind_an_unpublished_slot_has_not_been_reached() {
    for behind in [0, 63] {
        Machine::new("gfx1100").run(|_| {
            let (runtime, gpu) = start();
            let queue = gpu.queue().unwrap();
            let [failed, before, at] = [(); 3].map(|()| runtime.signal(1).unwrap());
            failed.fail(Error::KernelTrap);
            let silent = Producer::new(queue.core().ring(), NoDoorbell);
            let slot = silent.try_reserve(1).unwrap();
            submit(&queue, Barrier::and([failed.handle()]), &at).unwrap();
            (0..behind).for_each(|_| _ = submit(&queue, empty(), &at).unwrap());
            thread::sleep(Duration::from_millis(100));
            assert_eq!(queue.fault(), None);
            let started = Instant::now();
            // SAFETY: the signal outlives the queue's work.
            unsafe { slot.publish(&[empty().completion(before.handle()).into()]) };
            queue.core().doorbell().store(0, Order::Release);
            assert_eq!([&before, &at].map(finish), [Ok(()), FAILED]);
            assert!(started.elapsed() < Duration::from_secs(9));
        });
    }
}

#[test]
fn earlier_kernels_are_spared_if_their_slots_are_reused_or_they_share_a_signal() {
    for (kernels, behind) in [(1, 63), (2, 0)] {
        Machine::new("gfx1100").run(|model| {
            let (runtime, gpu) = start();
            let kernel = Kernel::load(&gpu).unwrap();
            let queue = gpu.queue_with(&QueueOptions::with_size(64)).unwrap();
            let [failed, earlier, rest] =
                [1, kernels, 1 + behind].map(|it| runtime.signal(it).unwrap());
            let mut lengths = [500, 0].map(Duration::from_millis).into_iter();
            model.set_kernel(move |_, _| lengths.next().unwrap());
            model.pause(true);
            (0..kernels).for_each(|_| _ = submit(&queue, kernel.dispatch(), &earlier).unwrap());
            submit(&queue, Barrier::and([failed.handle()]), &rest).unwrap();
            model.pause(false);
            (0..behind).for_each(|_| _ = submit(&queue, empty(), &rest).unwrap());
            eventually(|| earlier.load(Order::Relaxed) <= 1);
            let started = Instant::now();
            failed.fail(Error::KernelTrap);
            assert_eq!([&earlier, &rest].map(finish), [Ok(()), FAILED]);
            assert!(started.elapsed() < Duration::from_secs(9));
        });
    }
}

#[test]
fn a_signal_may_have_failed_before_the_gpu_was_found() {
    Machine::new("gfx1100").run(|_| {
        let runtime = aqlite_os_linux::Runtime::new().unwrap();
        let failed = runtime.signal(1).unwrap();
        failed.fail(Error::KernelTrap);
        let queue = runtime.gpus().next().unwrap().queue().unwrap();
        thread::sleep(Duration::from_millis(20));
        assert_eq!(run(&runtime, &queue, Barrier::and([failed.handle()])), FAILED);
    });
}

#[test]
fn a_queue_that_does_not_inherit_failures_stays_blocked() {
    Machine::new("gfx1100").run(|_| {
        let (runtime, gpu) = start();
        let mut options = QueueOptions::new();
        options.inherit_failures = false;
        let (queue, [failed, done]) =
            (gpu.queue_with(&options).unwrap(), [(); 2].map(|()| runtime.signal(1).unwrap()));
        submit(&queue, Barrier::and([failed.handle()]), &done).unwrap();
        failed.fail(Error::KernelTrap);
        assert_eq!(run(&runtime, &gpu.queue().unwrap(), Barrier::and([failed.handle()])), FAILED);
        failed.store(0, Order::Release);
        assert_eq!(finish(&done), Ok(()));
    });
}
