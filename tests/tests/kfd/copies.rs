//! Copies and fills on every route and engine.

use super::{PATIENCE, eventually, finish, start, start_with};
use aqlite_os_linux::kfd::{Gpu, GpuBuffer, MemoryKind, Pitched, Transfer};
use aqlite_os_linux::system::{System, SystemConfig};
use aqlite_os_linux::{Condition, Config, Error, Order, Result, Runtime, Signal};
use aqlite_tests::driver_model::{CHIPS, Machine};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

pub fn transfer(gpu: &Gpu, transfer: &Transfer, after: &[&Signal], done: &Signal) -> Result<()> {
    let after: Vec<_> = after.iter().map(|signal| signal.handle()).collect();
    // SAFETY: the tests keep their buffers until the signal has completed or failed.
    unsafe { gpu.transfer(transfer, &after, done) }
}

pub fn fill_word(buffer: &GpuBuffer, word: u64, value: u32) -> Transfer {
    Transfer::fill(buffer.address() + 4 * word, 4, &value.to_le_bytes()).unwrap()
}

fn run(runtime: &Runtime, gpu: &Gpu, work: &Transfer) {
    let done = runtime.signal(1).unwrap();
    transfer(gpu, work, &[], &done).unwrap();
    finish(&done).unwrap();
}

fn counting(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// A copy of one byte from each of many rows, which no rectangle packet can describe.
fn scattered(to: u64, from: u64, rows: u64) -> Transfer {
    let side = |address, row_pitch| Pitched { address, len: 3 * rows, row_pitch, slice_pitch: 0 };
    Transfer::rectangle(side(to, 1), side(from, 3), [1, rows, 1]).unwrap()
}

#[test]
fn a_box_arrives_whole_on_every_route() {
    // The extent, each side's offset and pitches, and the SDMA packets that a direct copy takes.
    let boxes = [
        ([64, 100, 3], [0, 128, 16_384], [16, 80, 8_000], 1),
        ([7, 5, 2], [1, 12, 100], [2, 8, 40], 1),
        ([6, 17_000, 1], [2, 8, 0], [0, 12, 0], 2),
        ([5, 9, 1], [0, 7, 0], [0, 8, 0], 9),
        ([1_100_000, 2, 1], [4, 1_100_004, 0], [0, 1_100_000, 0], 2),
        ([4_000, 150, 4], [0, 4_096, 620_000], [0, 4_000, 600_000], 1),
    ];
    for (chips, options) in
        [("gfx1100,gfx90a", ""), ("gfx1201,gfx906", "no-peers"), ("gfx942,gfx942", "no-sdma,xgmi")]
    {
        Machine::new(chips).options(options).run(|model| {
            const LEN: usize = 2_500_000;
            let (runtime, gpu) = start();
            let (peer, data) = (runtime.gpus().nth(1).unwrap(), counting(LEN));
            let [mut near, mut far, mut host] =
                [(&gpu, MemoryKind::Vram), (&peer, MemoryKind::Vram), (&gpu, MemoryKind::Host)]
                    .map(|(gpu, kind)| gpu.allocate(kind, LEN).unwrap());
            host.write(0, &data).unwrap();
            far.write(0, &data).unwrap();
            for (size, to, from, packets) in boxes {
                let side = |base: u64, [offset, row_pitch, slice_pitch]: [u64; 3]| Pitched {
                    address: base + offset,
                    len: LEN as u64 - offset,
                    row_pitch,
                    slice_pitch,
                };
                let copy = |target: u64, source: u64| {
                    Transfer::rectangle(side(target, to), side(source, from), size).unwrap()
                };
                let (mut expected, pageable) = (vec![0xEE; LEN], data.as_ptr() as u64);
                // SAFETY: both sides are this function's.
                unsafe { copy(expected.as_mut_ptr() as u64, pageable).run_all() };
                for source in [host.address(), pageable, far.address()] {
                    near.fill(&[0xEE]).unwrap();
                    let before = model.count("sdma_packets");
                    run(&runtime, &gpu, &copy(near.address(), source));
                    assert!(model.read(0, near.address(), LEN).unwrap() == expected, "{size:?}");
                    // Three packets come before the copy, and four after it.
                    let used = model.count("sdma_packets") - before;
                    assert!(source != host.address() || used <= packets + 7, "{size:?}: {used}");
                }
                let mut back = vec![0xEE; LEN];
                run(&runtime, &gpu, &copy(back.as_mut_ptr() as u64, far.address()));
                assert!(back == expected, "{size:?}");
            }
        });
    }
}

#[test]
fn a_transfer_waits_for_its_dependency_and_is_timed() {
    for options in ["", "no-sdma"] {
        Machine::new("gfx942").options(options).run(|model| {
            let system = System::new(&SystemConfig::new()).unwrap();
            let (runtime, gpu) = (system.runtime(), system.runtime().gpus().next().unwrap());
            let buffer = gpu.allocate(MemoryKind::Vram, 4).unwrap();
            let (gate, done) = (runtime.signal(1 << 32).unwrap(), runtime.signal(1).unwrap());
            system.time_transfers(true);
            transfer(&gpu, &fill_word(&buffer, 0, 7), &[&gate], &done).unwrap();
            thread::sleep(Duration::from_millis(20));
            assert_eq!(done.load(Order::Acquire), 1);
            let opened = Runtime::now();
            gate.store(0, Order::Release);
            finish(&done).unwrap();
            assert_eq!(model.read(0, buffer.address(), 4).unwrap(), [7, 0, 0, 0]);
            let times = done.timestamps().unwrap();
            assert!(times.start + 10_000_000 > opened && times.start <= times.end);
            assert!(times.end < Runtime::now() + 10_000_000);
        });
    }
}

#[test]
fn transfers_may_exceed_an_engine_and_are_accepted_without_waiting() {
    for options in ["", "no-sdma"] {
        Machine::new("gfx1201").options(options).run(|model| {
            const ROWS: usize = 50_000;
            let (runtime, gpu) = start();
            let mut source = gpu.allocate(MemoryKind::Host, 3 * ROWS).unwrap();
            source.write(0, &counting(3 * ROWS)).unwrap();
            let [target, words] = [(); 2].map(|()| gpu.allocate(MemoryKind::Vram, ROWS).unwrap());
            let done = runtime.signal(601).unwrap();
            model.pause(true);
            let copy = scattered(target.address(), source.address(), ROWS as u64);
            transfer(&gpu, &copy, &[], &done).unwrap();
            (0..600).for_each(|n| transfer(&gpu, &fill_word(&words, n, 5), &[], &done).unwrap());
            model.pause(false);
            finish(&done).unwrap();
            let copied = model.read(0, target.address(), ROWS).unwrap();
            assert!(copied.iter().eq(source.as_slice().unwrap().iter().step_by(3)));
            assert_eq!(model.read(0, words.address(), 2400).unwrap(), [5, 0, 0, 0].repeat(600));
        });
    }
}

#[test]
fn a_transfer_that_waits_or_whose_dependency_fails_holds_up_no_other() {
    for (chip, options) in [("gfx906", "no-atomics"), ("gfx1201", "")] {
        Machine::new(chip).options(options).run(|model| {
            let (runtime, gpu) = start();
            let mut buffer = gpu.allocate(MemoryKind::Vram, 16).unwrap();
            buffer.fill(&[0]).unwrap();
            let [gate, early, late] = [(); 3].map(|()| runtime.signal(1).unwrap());
            let done = [(); 4].map(|()| runtime.signal(1).unwrap());
            early.fail(Error::KernelTrap);
            let after: [&[&Signal]; 4] = [&[&gate], &[&early], &[&late], &[]];
            for (word, (after, done)) in (0..).zip(after.iter().zip(&done)) {
                transfer(&gpu, &fill_word(&buffer, word, 9), after, done).unwrap();
            }
            finish(&done[3]).unwrap();
            late.fail(Error::Closed);
            gate.store(0, Order::Release);
            let failed = Err(Error::DependencyFailed);
            assert_eq!(done.each_ref().map(finish), [Ok(()), failed, failed, Ok(())]);
            let words = [9, 0, 0, 9].map(u32::to_le_bytes);
            assert_eq!(model.read(0, buffer.address(), 16).unwrap(), words.as_flattened());
            assert_eq!(model.count("sdma_polls"), 0);
        });
    }
}

#[test]
fn the_kernel_copies_where_sdma_is_missing_exhausted_or_switched_off() {
    let machines = [
        (Machine::new("gfx1100").options("no-sdma,small-bar"), false),
        (Machine::new("gfx906").env("HSA_ENABLE_SDMA", "0"), false),
        (Machine::new("gfx942").options("small-bar"), true),
    ];
    for (machine, is_exhausted) in machines {
        machine.run(|model| {
            let (_runtime, gpu) = start();
            let data = counting(3_000_001);
            let mut buffer = gpu.allocate(MemoryKind::Vram, data.len()).unwrap();
            if is_exhausted {
                model.fail(Some("CREATE_QUEUE"), 1, libc::ENOMEM);
            }
            buffer.write(0, &data).unwrap();
            assert!(model.read(0, buffer.address(), data.len()).unwrap() == data);
            assert_eq!((model.count("sdma_packets"), model.count("blits")), (0, 3));
        });
    }
}

#[test]
fn large_copies_within_a_gpu_take_the_kernel_and_small_ones_sdma() {
    Machine::new("gfx1100").run(|model| {
        let (_runtime, gpu) = start();
        for (len, blits) in [(4096, 0), (1 << 20, 2)] {
            let [mut from, mut to] = [(); 2].map(|()| gpu.allocate(MemoryKind::Vram, len).unwrap());
            from.fill(&[1, 2]).unwrap();
            to.copy_from(0, &from).unwrap();
            assert!(model.read(0, to.address(), len).unwrap() == [1, 2].repeat(len / 2));
            assert_eq!(model.count("blits"), blits);
        }
    });
}

#[test]
fn each_peer_in_a_hive_gets_an_engine_of_its_own() {
    // Linux recommends engines only in a hive of eight gfx942, and gfx90a has three for xGMI.
    let cases: [(&str, usize, &[u64]); 3] = [
        ("gfx90a", 5, &[2, 3, 4, 2]),
        ("gfx942", 3, &[2, 3]),
        ("gfx942", 8, &[2, 4, 6, 8, 10, 12, 14]),
    ];
    for (chip, count, expected) in cases {
        Machine::new(&vec![chip; count].join(",")).options("xgmi").run(|model| {
            let (runtime, gpu) = start();
            let mut source = gpu.allocate(MemoryKind::Vram, 4).unwrap();
            source.fill(&[7; 4]).unwrap();
            for (index, peer) in (0..).zip(runtime.gpus()).skip(1) {
                let mut target = peer.allocate(MemoryKind::Vram, 4).unwrap();
                target.copy_from(0, &source).unwrap();
                assert_eq!(model.read(index, target.address(), 4).unwrap(), [7; 4]);
            }
            let log = model.log();
            let (queues, copies) = (log.all("create_queue"), log.all("copy"));
            let engines = copies.iter().map(|copy| {
                let queue = queues.iter().find(|it| it.fields["queue"] == copy.fields["queue"]);
                queue.unwrap().number("engine")
            });
            assert_eq!(engines.collect::<Vec<_>>(), expected);
        });
    }
}

#[test]
fn every_chip_keeps_its_errata_on_old_and_new_drivers() {
    for (chip, version) in CHIPS.into_iter().flat_map(|chip| [(chip, 14), (chip, 17)]) {
        Machine::new(chip).options(&format!("version=1.{version}")).run(|model| {
            let (_runtime, gpu) = start();
            let (stream, mut vram) =
                (gpu.stream().unwrap(), gpu.allocate(MemoryKind::Vram, 4).unwrap());
            let host = gpu.allocate(MemoryKind::Host, 4).unwrap();
            // The first ring is not for an upload, and the model refuses engine 0 of gfx90a.
            vram.read(0, &mut [0; 4]).unwrap();
            vram.write(0, &[3; 4]).unwrap();
            let download = Transfer::linear(host.address(), vram.address(), 4).unwrap();
            let direction = aqlite_os_linux::stream::Direction::DeviceToHost;
            // SAFETY: both buffers outlive the stream's work.
            unsafe { stream.transfer(&download, direction) }.unwrap();
            stream.finish().unwrap();
            assert_eq!(host.as_slice().unwrap(), [3; 4]);
            assert!(chip != "gfx906" || model.count("sdma_polls") == 0);
        });
    }
}

#[test]
fn a_fault_ends_transfers_that_run_wait_for_room_or_are_staged() {
    for poll_mode in [false, true] {
        Machine::new("gfx1100").run(|model| {
            let mut config = Config::new();
            config.poll_mode = poll_mode;
            let (runtime, gpu) = start_with(&config);
            let [host, vram] = [MemoryKind::Host, MemoryKind::Vram];
            let [host, vram] = [host, vram].map(|kind| gpu.allocate(kind, 4 << 20).unwrap());
            let (pageable, done) =
                (counting(4 << 20), [(); 4].map(|()| runtime.signal(1).unwrap()));
            let work = [
                fill_word(&vram, 0, 1),
                Transfer::fill(vram.address(), 4 << 20, &[7]).unwrap(),
                scattered(vram.address(), host.address(), 100_000),
                Transfer::linear(vram.address(), pageable.as_ptr() as u64, 4 << 20).unwrap(),
            ];
            model.pause(true);
            work.iter()
                .zip(&done)
                .for_each(|(work, done)| transfer(&gpu, work, &[], done).unwrap());
            model.memory_fault(0, 0);
            assert_eq!(done.each_ref().map(finish), [Err(Error::MemoryFault); 4]);
            assert_eq!(done.each_ref().map(|done| done.load(Order::Acquire)), [-1; 4]);
        });
    }
}

#[test]
fn in_poll_mode_a_handler_may_stop_the_system_inside_a_staged_copy() {
    Machine::new("gfx1100").run(|model| {
        let mut config = SystemConfig::new();
        config.poll_mode = true;
        let system = &*Box::leak(Box::new(System::new(&config).unwrap()));
        let gpu = system.runtime().gpus().next().unwrap();
        let mut vram = gpu.allocate(MemoryKind::Vram, 4 << 20).unwrap();
        let stop = move |_| {
            system.stop();
            false
        };
        let quit = system.runtime().signal(0).unwrap();
        system.runtime().add_handler(&quit, Condition::Equal, 0, stop).unwrap();
        model.pause(true);
        assert_eq!(vram.write(0, &counting(4 << 20)), Err(Error::ShutDown));
        eventually(|| model.held().queues == 0);
    });
}

#[test]
fn a_handler_may_wait_for_any_asynchronous_transfer() {
    let variants = [("", true), ("no-atomics", false), ("no-sdma", false)];
    for ((options, is_timed), poll_mode) in
        variants.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        Machine::new("gfx1100").options(options).run(|_| {
            let mut config = SystemConfig::new();
            config.poll_mode = poll_mode;
            let system = &*Box::leak(Box::new(System::new(&config).unwrap()));
            let (runtime, (sender, outcomes)) = (system.runtime(), mpsc::channel());
            system.time_transfers(is_timed);
            let handler = move |_| {
                let gpu = runtime.gpus().next().unwrap();
                let vram = gpu.allocate(MemoryKind::Vram, 1 << 20).unwrap();
                let [staged, copied] = [(); 2].map(|()| vec![0u8; 1 << 20]);
                let [vram_at, staged_at] = [vram.address(), staged.as_ptr() as u64];
                let work = [
                    Transfer::fill(vram_at, 1 << 20, &[7]),
                    Transfer::linear(staged_at, vram_at, 1 << 20),
                    Transfer::linear(copied.as_ptr() as u64, staged_at, 1 << 20),
                ];
                let signals = [(); 4].map(|()| runtime.signal(1).unwrap());
                for (work, pair) in work.iter().zip(signals.windows(2)) {
                    transfer(&gpu, &work.unwrap(), &[&pair[0]], &pair[1]).unwrap();
                }
                signals[0].store(0, Order::Release);
                sender.send((finish(&signals[3]), copied == [7; 1 << 20])).unwrap();
                false
            };
            runtime.add_handler(&runtime.signal(0).unwrap(), Condition::Equal, 0, handler).unwrap();
            while runtime.poll() {}
            assert_eq!(outcomes.recv_timeout(PATIENCE), Ok((Ok(()), true)));
        });
    }
}
