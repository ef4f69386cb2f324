//! Stream commands on a GPU. The model runs no instructions, so test code plays the kernels.

use super::{PATIENCE, eventually, start};
use aqlite_os_linux::abi::{Barrier, KernelDispatch, KernelObject};
use aqlite_os_linux::executable::Executable;
use aqlite_os_linux::kfd::{Gpu, Location, MemoryKind, SharedRange};
use aqlite_os_linux::stream::{
    Direction, Launch, Options, Parameter, Pitched, Stream, Transfer, Word,
};
use aqlite_os_linux::system::{System, SystemConfig};
use aqlite_os_linux::{Condition, Error, Grid, Order, Runtime};
use aqlite_tests::code_object::Sample;
use aqlite_tests::driver_model::{Machine, Model};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::time::Duration;
use zerocopy::IntoBytes;

fn counting(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

fn temporary_file(contents: &[u8]) -> File {
    let path = std::env::temp_dir().join(format!("aqlite-gpu-stream-{}", std::process::id()));
    fs::write(&path, contents).unwrap();
    let file = File::options().read(true).write(true).open(&path).unwrap();
    fs::remove_file(path).unwrap();
    file
}

fn copy(stream: &Stream, to: u64, from: u64, len: usize) {
    let transfer = Transfer::linear(to, from, len as u64).unwrap();
    // SAFETY: the callers keep both sides until the stream has finished.
    unsafe { stream.transfer(&transfer, Direction::Peer) }.unwrap();
}

#[test]
fn data_goes_through_buffers_vram_peers_pageable_memory_and_files() {
    let machines = [
        ("gfx90a,gfx90a", "xgmi"),
        ("gfx1100,gfx906", "small-bar,no-atomics"),
        ("gfx1030,gfx942", "no-sdma"),
    ];
    for ((chips, options), worker) in
        machines.into_iter().flat_map(|machine| [(machine, false), (machine, true)])
    {
        Machine::new(chips).options(options).run(|model| {
            const LEN: usize = 600_000;
            let (runtime, gpu) = start();
            let mut settings = Options::new();
            settings.worker = worker;
            let (stream, data) = (gpu.stream_with(&settings).unwrap(), counting(LEN));
            let near = gpu.allocate(MemoryKind::Vram, LEN).unwrap();
            let far = runtime.gpus().nth(1).unwrap().allocate(MemoryKind::Vram, LEN).unwrap();
            let [first, second] = [(); 2].map(|()| stream.buffer::<u8>(LEN).unwrap());
            let (mut pageable, file) = (vec![0u8; LEN], temporary_file(&[]));

            stream.write(&first, &data).unwrap();
            stream.copy(&second, &first).unwrap();
            copy(&stream, near.address(), second.address(), LEN);
            copy(&stream, far.address(), near.address(), LEN);
            // SAFETY: the memory outlives the stream's work, and is looked at only after it.
            unsafe {
                stream.transfer_file(file.as_raw_fd(), 0, far.address(), LEN as u64, true).unwrap();
                stream.write_value(Word::U64(near.address()), 1).unwrap();
                stream
                    .transfer_file(file.as_raw_fd(), 0, near.address(), LEN as u64, false)
                    .unwrap();
                stream
                    .map_raw(pageable.as_mut_ptr() as u64, near.address(), LEN as u64, false)
                    .unwrap();
            }
            stream.finish().unwrap();
            assert!(pageable == data);
            let mut back = vec![0; LEN];
            stream.read(&second, &mut back).unwrap();
            assert!(back == data);
            assert_eq!(model.count("sdma_packets") == 0, options == "no-sdma");
        });
    }
}

#[test]
fn fills_and_pitched_copies_reach_hidden_vram() {
    Machine::new("gfx1201").options("small-bar").run(|model| {
        let (_runtime, gpu) = start();
        let (stream, vram) = (gpu.stream().unwrap(), gpu.allocate(MemoryKind::Vram, 96).unwrap());
        let source = stream.buffer::<u8>(64).unwrap();
        stream.write(&source, &counting(64)).unwrap();
        let side =
            |address, row_pitch, slice_pitch| Pitched { address, len: 64, row_pitch, slice_pitch };
        let transfers = [
            Transfer::fill(vram.address(), 96, &[7]),
            Transfer::fill(vram.address() + 65, 9, &[1, 2, 3]),
            Transfer::copy(side(vram.address(), 4, 16), side(source.address(), 10, 30), [2, 2, 2]),
        ];
        for transfer in transfers {
            // SAFETY: both buffers outlive the stream's work.
            unsafe { stream.transfer(&transfer.unwrap(), Direction::HostToDevice) }.unwrap();
        }
        stream.finish().unwrap();
        let bytes = model.read(0, vram.address(), 96).unwrap();
        assert_eq!(bytes[..7], [0, 1, 7, 7, 10, 11, 7]);
        assert_eq!(bytes[16..23], [30, 31, 7, 7, 40, 41, 7]);
        assert_eq!(bytes[64..75], [7, 1, 2, 3, 1, 2, 3, 1, 2, 3, 7]);
    });
}

#[test]
fn a_blocked_streams_copy_holds_up_no_other_stream() {
    Machine::new("gfx942").run(|model| {
        let (runtime, gpu) = start();
        // More than can have a copy ring of their own.
        let streams = [(); 6].map(|()| gpu.stream().unwrap());
        let gates = [(); 7].map(|()| runtime.signal(1).unwrap());
        let buffers = [(); 7].map(|()| streams[0].buffer::<u32>(4).unwrap());
        // Each waits for the one that is enqueued after it.
        for (index, stream) in streams.iter().enumerate() {
            stream.wait_signal(&gates[index + 1], -1, Condition::Equal, 0).unwrap();
            copy(stream, buffers[index].address(), buffers[index + 1].address(), 16);
            stream.write_signal(&gates[index], 0).unwrap();
        }
        buffers[6].map().unwrap().fill(9);
        gates[6].store(0, Order::Release);
        streams[0].finish_within(PATIENCE).unwrap();
        assert_eq!(*buffers[0].map().unwrap(), [9; 4]);
        let before = model.held().queues;
        drop(streams);
        assert_eq!(before - model.held().queues, 6 + 3);
    });
}

#[test]
fn streams_of_a_gpu_and_the_cpu_share_buffers_events_and_words() {
    for chip in ["gfx90a", "gfx1100"] {
        Machine::new(chip).run(|model| {
            let (runtime, gpu) = start();
            let mut timed = Options::new();
            timed.profiling = true;
            let intercepted = runtime.intercept(gpu.queue().unwrap()).unwrap();
            let (device, host) =
                (runtime.stream_on(intercepted, &timed).unwrap(), runtime.stream().unwrap());
            let [input, output, word] = [(); 3].map(|()| device.buffer::<u32>(256).unwrap());
            let (flag, other) = (Word::U32(word.address()), gpu.stream().unwrap());

            let before = Runtime::now();
            // SAFETY: the word outlives both commands, and a barrier names nothing.
            unsafe {
                device.wait_value(flag, !0, Condition::Equal, 5).unwrap();
                device.packet(Barrier::and([]).into()).unwrap();
            }
            let filled = device.fill(&input, &[20]).unwrap();
            host.launch(Grid::new_1d(256, 64), input.chunks(64), |_, items| {
                items.iter_mut().for_each(|item| *item += 1)
            })
            .unwrap();
            device.copy(&output, &input).unwrap();
            assert!(!device.query().unwrap());
            // SAFETY: as above.
            unsafe { other.write_value(flag, 5) }.unwrap();
            assert_eq!(*output.map_within(PATIENCE).unwrap(), [21; 256]);

            device.finish().unwrap();
            let times = device.event(filled).unwrap().timestamps().unwrap();
            assert!(times.start + 10_000_000 > before && times.end < Runtime::now() + 10_000_000);
            assert_eq!(device.begin_counters().err(), Some(Error::Unsupported));
            assert_eq!(model.log().all("fill").len(), 2);
        });
    }
}

#[test]
fn ordinary_memory_is_prefetched_and_takes_external_objects() {
    Machine::new("gfx90a").run(|model| {
        let (_runtime, gpu) = start();
        let (stream, memory, file) =
            (gpu.stream().unwrap(), vec![1u8; 1 << 20], temporary_file(&[8; 4096]));
        let page = (memory.as_ptr() as u64).next_multiple_of(4096);
        stream.wait(stream.migrate_raw(page, 8192, false).unwrap()).unwrap();
        let state = SharedRange::new(gpu.info(), &memory[4096..8192]).unwrap().state().unwrap();
        assert_eq!(state.prefetched, Location::Gpu(gpu.info().driver_id));
        // SAFETY: the page is within `memory`, which is not read again.
        unsafe {
            stream.wait(stream.acquire(file.as_raw_fd(), 0, page, 4096).unwrap()).unwrap();
            assert_eq!(model.read(0, page, 1).unwrap(), [8]);
            stream.wait(stream.release(page, 4096).unwrap()).unwrap();
        }
        assert_eq!(model.read(0, page, 1).unwrap(), [0]);
    });
}

/// Runs `case` with the sample kernel, which takes a number and these hidden arguments.
fn with_kernel(case: impl FnOnce(&Gpu, KernelObject), prints: bool) {
    let arguments = [
        ("by_value", 0, 8),
        ("hidden_block_count_x", 8, 4),
        ("hidden_dynamic_lds_size", 12, 4),
        ("hidden_multigrid_sync_arg", 16, 8),
        ("hidden_default_queue", 24, 8),
        ("hidden_printf_buffer", 32, 8),
    ];
    let kernels = vec![Sample::kernel(&arguments[..5 + usize::from(prints)])];
    let system = System::new(&SystemConfig::new()).unwrap();
    let (agent, mut executable) = (system.agents().nth(1).unwrap(), Executable::new(&system));
    executable.load(agent, &Sample { kernels, ..Sample::default() }.build()).unwrap();
    case(agent.gpu().unwrap(), executable.kernel(agent, "scale.kd").unwrap().object());
}

fn word_at(model: &Model, address: u64) -> u64 {
    u64::from_le_bytes(model.read(0, address, 8).unwrap().try_into().unwrap())
}

/// Plays each dispatch with `kernel`, which gets the address of its arguments.
fn play(model: &Model, mut kernel: impl FnMut(&Model, u64) + Send + 'static) {
    let model = *model;
    model.set_kernel(move |_, packet| {
        kernel(&model, u64::from_le_bytes(packet[40..48].try_into().unwrap()));
        Duration::ZERO
    });
}

fn launch<'a>(
    stream: &Stream,
    kernel: KernelObject,
    how: impl Into<Launch<'a>>,
    number: u64,
) -> Result<(), Error> {
    // SAFETY: the kernel is played by the test.
    stream.wait(unsafe { stream.launch_raw(kernel, how, &[Parameter::new(&number)], None) }?)
}

#[test]
fn a_kernel_gets_its_hidden_arguments_and_prints() {
    Machine::new("gfx90a").run(|model| {
        let case = |gpu: &Gpu, kernel| {
            let (mut options, output) = (Options::new(), temporary_file(&[]));
            options.print_to = output.as_raw_fd();
            let stream = gpu.stream_with(&options).unwrap();
            play(model, |model, arguments| {
                let (number, buffer) =
                    (word_at(model, arguments) as u32, word_at(model, arguments + 32));
                assert!(
                    model.write(0, buffer + 8, [1, number].as_bytes())
                        && model.write(0, buffer, 8u32.as_bytes())
                );
            });
            launch(&stream, kernel, Launch::new(Grid::new_1d(1000, 64)).group_memory(100), 42)
                .unwrap();
            let log = model.log();
            let [dispatch] = &log.all("dispatch")[..] else { panic!() };
            assert_eq!(dispatch.arguments()[..16], *[42u32, 0, 15, 100].as_bytes());
            assert!(dispatch.number("group_bytes") >= 100);
            assert_eq!(
                fs::read_to_string(format!("/proc/self/fd/{}", output.as_raw_fd())).unwrap(),
                "value: 42\n"
            );

            assert_eq!(
                launch(&stream, kernel, Grid::new_1d(1024, 512), 0),
                Err(Error::InvalidWorkgroup)
            );
            for wrong in [KernelObject(kernel.0 + 64), KernelObject(0x1000)] {
                assert_eq!(launch(&stream, wrong, Grid::SINGLE, 0), Err(Error::InvalidKernel));
            }
            stream.finish().unwrap();
        };
        with_kernel(case, true);
    });
}

#[test]
fn a_cooperative_launch_sets_the_barrier_up_and_must_fit_the_gpu() {
    Machine::new("gfx90a").run(|model| {
        let case = |gpu: &Gpu, kernel| {
            let mut options = Options::new();
            options.cooperative = true;
            let stream = gpu.stream_with(&options).unwrap();
            let how = |groups: u32| Launch::new(Grid::new_1d(groups * 256, 256)).cooperative();
            let (sender, records) = std::sync::mpsc::channel();
            let mut is_prologue = false;
            play(model, move |model, arguments| {
                is_prologue = !is_prologue;
                let seen = if is_prologue {
                    word_at(model, arguments)
                } else {
                    word_at(model, word_at(model, arguments + 16) + 40)
                };
                sender.send(seen as u32).unwrap();
            });
            launch(&stream, kernel, how(100), 0).unwrap();
            assert_eq!(records.try_iter().collect::<Vec<_>>(), [99, 100]);
            let first = model.log().all("dispatch")[0].number("kernel");
            assert_eq!(gpu.barrier_init_kernel(), Ok(Some(KernelObject(first))));
            assert_eq!(launch(&stream, kernel, how(2000), 0), Err(Error::GridTooLarge));
            stream.queue().set_cu_mask(&[1]).unwrap();
            assert_eq!(launch(&stream, kernel, how(1), 0), Err(Error::Unsupported));
        };
        with_kernel(case, false);
    });
}

#[test]
fn a_parents_event_completes_after_its_children_and_theirs() {
    Machine::new("gfx90a").run(|model| {
        let case = |gpu: &Gpu, kernel| {
            // A kernel whose number is above 0 asks for two children with the next lower one.
            play(model, move |model, arguments| {
                let (depth, mailbox) = (word_at(model, arguments), word_at(model, arguments + 24));
                for _ in 0..2.min(depth * 2) {
                    let mut child = KernelDispatch::new(kernel, Grid::new_1d(128, 64));
                    child.kernarg_address = 8;
                    let [used, room] =
                        [0, 32].map(|shift| (word_at(model, mailbox) >> shift) as u32);
                    assert!(model.write(0, mailbox, (used + 72).as_bytes()));
                    let record = [child.as_bytes(), (depth - 1).as_bytes()].concat();
                    assert!(
                        used + 72 > room || model.write(0, mailbox + 8 + u64::from(used), &record)
                    );
                }
            });
            let (stream, children) = (gpu.stream().unwrap(), gpu.device_queue().unwrap());
            assert_eq!(children.id(), gpu.device_queue().unwrap().id());
            let parent = Launch::new(Grid::SINGLE).device_queue(&children);
            launch(&stream, kernel, parent, 3).unwrap();
            let depths: Vec<u8> = model
                .log()
                .all("dispatch")
                .iter()
                .map(|dispatch| dispatch.arguments()[0])
                .collect();
            assert_eq!(depths, [3, 2, 2, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
            assert_eq!(launch(&stream, kernel, parent, 12), Err(Error::OutOfMemory));
            launch(&stream, kernel, parent, 0).unwrap();
        };
        with_kernel(case, false);
    });
}

#[test]
fn a_recording_replays_on_another_stream_of_its_gpu() {
    Machine::new("gfx90a").run(|model| {
        let case = |gpu: &Gpu, kernel| {
            let [first, second] = [(); 2].map(|()| gpu.stream().unwrap());
            let mut recording = first.recording(4096).unwrap();
            // SAFETY: the model runs no kernel.
            unsafe {
                recording.launch_raw(kernel, Grid::new_1d(640, 64), &[Parameter::new(&7u64)], None)
            }
            .unwrap();
            for stream in [&first, &second] {
                stream.wait(stream.replay(&recording).unwrap()).unwrap();
            }
            let log = model.log();
            let arguments: Vec<_> = log
                .all("dispatch")
                .iter()
                .map(|dispatch| dispatch.arguments()[..12].to_vec())
                .collect();
            assert_eq!(arguments, [[7u32, 0, 10].as_bytes(); 2]);
        };
        with_kernel(case, false);
    });
}

#[test]
fn a_queue_fault_fails_the_stream_and_drops_its_waiting_copy() {
    Machine::new("gfx90a").run(|model| {
        let case = |gpu: &Gpu, kernel| {
            let stream = gpu.stream().unwrap();
            let buffer = stream.buffer::<u32>(4).unwrap();
            model.pause(true);
            model.queue_error(4);
            // SAFETY: the model runs no kernel.
            unsafe { stream.launch_raw(kernel, Grid::SINGLE, &[], None) }.unwrap();
            let fill = stream.fill(&buffer, &[1]).unwrap();
            let queues = model.held().queues;
            model.pause(false);
            assert_eq!(stream.wait(fill), Err(Error::IllegalInstruction));
            eventually(|| model.held().queues == queues - 1);
            assert_eq!(*buffer.map().unwrap(), [0; 4]);
        };
        with_kernel(case, false);
    });
}
