//! Barriers and transfers that wait for work which fails.

use super::{Kernel, empty, eventually, finish, run, start, start_with, submit};
use aqlite_core::{NoDoorbell, Producer};
use aqlite_os_linux::abi::{Barrier, BarrierValue, Packet};
use aqlite_os_linux::kfd::{Gpu, MemoryKind, Route, Step, Transfer};
use aqlite_os_linux::{Condition, Config, Error, Order, QueueOptions, Result, Signal};
use aqlite_tests::driver_model::Machine;
use std::thread;
use std::time::{Duration, Instant};

const FAILED: Result<()> = Err(Error::DependencyFailed);

fn transfer(gpu: &Gpu, after: &[&Signal], steps: &[Step], done: &Signal) -> Result<()> {
    let after: Vec<_> = after.iter().map(|signal| &***signal).collect();
    let mut transfer = Transfer::new(Route::Inward, done);
    transfer.after = &after;
    // SAFETY: the tests keep their buffers and signals.
    unsafe { gpu.transfer(&transfer, steps.iter().copied()) }
}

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
        transfer(&first, &[&passed], &[], &copied).unwrap();
        submit(&queues[2], Barrier::and([copied.handle()]), &last).unwrap();
        eventually(|| model.count("dispatches") == 1);
        model.queue_error(2);
        submit(&queues[0], kernels[0].dispatch(), &trapped).unwrap();
        assert_eq!([&last, &copied, &passed].map(finish), [FAILED; 3]);
        assert_eq!([&trapped, &earlier].map(finish), [Err(Error::KernelTrap), Ok(())]);
    });
}

#[test]
fn a_staged_read_passes_a_staged_write_whose_ring_is_held_up() {
    Machine::new("gfx1100").options("small-bar").run(|_| {
        let (runtime, gpu) = start();
        let [mut target, mut source] =
            [(); 2].map(|()| gpu.allocate(MemoryKind::Vram, 64).unwrap());
        source.write(0, &[7; 64]).unwrap();
        let [gate, held] = [(); 2].map(|()| runtime.signal(1).unwrap());
        transfer(&gpu, &[&gate], &[], &held).unwrap();
        thread::scope(|scope| {
            let writer = scope.spawn(|| target.write(0, &[9; 64]));
            thread::sleep(Duration::from_millis(50));
            let reader = scope.spawn(|| {
                let mut back = [0; 64];
                source.read(0, &mut back).unwrap();
                assert_eq!(back, [7; 64]);
                gate.store(0, Order::Release);
            });
            eventually(|| reader.is_finished());
            assert_eq!(writer.join().unwrap(), Ok(()));
        });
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
            let [failed, earlier, rest] = [1, kernels, 64].map(|it| runtime.signal(it).unwrap());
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

#[test]
fn a_transfer_after_failed_work_fails_alone() {
    for (chip, options) in [("gfx906", "no-atomics"), ("gfx1201", "")] {
        Machine::new(chip).options(options).run(|model| {
            let (runtime, gpu) = start();
            let buffer = gpu.allocate(MemoryKind::Host, 20).unwrap();
            // Each round moves the ring on, so that what is left of it wraps in some.
            for round in 1..=4 {
                let fill = |word: u64| {
                    vec![
                        Step::Fill { to: buffer.address() + 4 * word, pattern: round, words: 1 };
                        9000
                    ]
                };
                let [gate, early, late, open] = [1, 1, 1, 0].map(|it| runtime.signal(it).unwrap());
                let done = [(); 5].map(|()| runtime.signal(1).unwrap());
                early.fail(Error::KernelTrap);
                let after: [&[&Signal]; 5] =
                    [&[&gate], &[&open, &early, &gate], &[&open], &[&late], &[]];
                for (word, (after, done)) in (0..).zip(after.iter().zip(&done)) {
                    transfer(&gpu, after, &fill(word), done).unwrap();
                }
                gate.store(0, Order::Release);
                finish(&done[2]).unwrap();
                late.fail(Error::Closed);
                assert_eq!(done.each_ref().map(finish), [Ok(()), FAILED, Ok(()), FAILED, Ok(())]);
                let words = [round, 0, round, 0, round].map(u32::to_le_bytes);
                assert_eq!(buffer.as_slice().unwrap(), words.as_flattened());
                let filler = runtime.signal(1).unwrap();
                transfer(&gpu, &[], &fill(0).repeat(round as usize), &filler).unwrap();
                finish(&filler).unwrap();
            }
            assert_eq!(model.held().queues, 1);
        });
    }
}

#[test]
fn a_writer_that_waits_for_room_behind_failed_work_is_let_through_or_told() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let buffer = gpu.allocate(MemoryKind::Host, 4).unwrap();
        let too_many = vec![Step::Fill { to: buffer.address(), pattern: 7, words: 1 }; 60_000];
        let [failed, own, first, second] = [(); 4].map(|()| runtime.signal(1).unwrap());
        failed.fail(Error::KernelTrap);
        assert_eq!(transfer(&gpu, &[&failed], &too_many, &own), FAILED);
        assert_eq!((finish(&own), buffer.as_slice().unwrap()[0]), (FAILED, 0));

        model.pause(true);
        transfer(&gpu, &[&failed], &[], &first).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| transfer(&gpu, &[], &too_many, &second).unwrap());
            thread::sleep(Duration::from_millis(100));
            model.pause(false);
        });
        assert_eq!([&first, &second].map(finish), [FAILED, Ok(())]);
    });
}

#[test]
fn a_ring_that_cannot_be_restarted_fails_its_transfers_and_is_replaced() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let [failed, first, second, third] = [(); 4].map(|()| runtime.signal(1).unwrap());
        transfer(&gpu, &[&failed], &[], &first).unwrap();
        transfer(&gpu, &[], &[], &second).unwrap();
        model.fail(Some("CREATE_QUEUE"), 1, libc::EINVAL);
        failed.fail(Error::KernelTrap);
        assert_eq!([&first, &second].map(finish), [FAILED, Err(Error::Driver)]);
        transfer(&gpu, &[], &[], &third).unwrap();
        assert_eq!(finish(&third), Ok(()));
    });
}
