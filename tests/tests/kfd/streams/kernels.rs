//! Launches, their services, and counters.

use super::{launch, play, temporary_file, with_kernel, word_at};
use crate::eventually;
use aqlite_os_linux::abi::{KernelDispatch, KernelObject};
use aqlite_os_linux::stream::{Counters, Launch, Options};
use aqlite_os_linux::{Error, Grid};
use std::fs;
use std::os::fd::AsRawFd;
use zerocopy::IntoBytes;

#[test]
fn a_kernel_gets_its_hidden_arguments_and_prints() {
    with_kernel("", true, |model, gpu, kernel| {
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
        launch(&stream, kernel, Launch::new(Grid::new_1d(1000, 64)).group_memory(100), 42).unwrap();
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
    });
}

#[test]
fn a_cooperative_launch_sets_the_barrier_up_and_must_fit_the_gpu() {
    with_kernel("", false, |model, gpu, kernel| {
        let mut options = Options::new();
        options.cooperative = true;
        let stream = gpu.stream_with(&options).unwrap();
        let how = |groups: u32| Launch::new(Grid::new_1d(groups * 256, 256)).cooperative();
        let (sender, records) = std::sync::mpsc::channel();
        let (prologue, mut is_prologue) = (gpu.barrier_init_kernel().unwrap(), false);
        assert_eq!(
            prologue.is_some(),
            [90006, 90010, 100300].contains(&gpu.info().node.chip.version())
        );
        play(model, move |model, arguments| {
            is_prologue = prologue.is_some() && !is_prologue;
            let seen = if is_prologue {
                word_at(model, arguments)
            } else {
                word_at(model, word_at(model, arguments + 16) + 40)
            };
            sender.send(seen as u32).unwrap();
        });
        launch(&stream, kernel, how(50), 0).unwrap();
        assert_eq!(
            records.try_iter().collect::<Vec<_>>(),
            [49, 50][usize::from(prologue.is_none())..]
        );
        let first = model.log().all("dispatch")[0].number("kernel");
        assert_eq!(KernelObject(first), prologue.unwrap_or(kernel));
        assert_eq!(launch(&stream, kernel, how(20_000), 0), Err(Error::GridTooLarge));
        stream.queue().set_cu_mask(&[3]).unwrap();
        assert_eq!(launch(&stream, kernel, how(1), 0), Err(Error::Unsupported));
    });
}

#[test]
fn a_parents_event_completes_after_its_children_and_theirs() {
    with_kernel("", false, |model, gpu, kernel| {
        // A kernel whose number is above 0 asks for two children with the next lower one.
        play(model, move |model, arguments| {
            let (depth, mailbox) = (word_at(model, arguments), word_at(model, arguments + 24));
            for _ in 0..2.min(depth * 2) {
                let mut child = KernelDispatch::new(kernel, Grid::new_1d(128, 64));
                child.kernarg_address = 8;
                let [used, room] = [0, 32].map(|shift| (word_at(model, mailbox) >> shift) as u32);
                assert!(model.write(0, mailbox, (used + 72).as_bytes()));
                let record = [child.as_bytes(), (depth - 1).as_bytes()].concat();
                assert!(used + 72 > room || model.write(0, mailbox + 8 + u64::from(used), &record));
            }
        });
        let (stream, children) = (gpu.stream().unwrap(), gpu.device_queue().unwrap());
        assert_eq!(children.id(), gpu.device_queue().unwrap().id());
        let parent = Launch::new(Grid::SINGLE).device_queue(&children);
        launch(&stream, kernel, parent, 3).unwrap();
        let depths: Vec<u8> =
            model.log().all("dispatch").iter().map(|dispatch| dispatch.arguments()[0]).collect();
        assert_eq!(depths, [3, 2, 2, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(launch(&stream, kernel, parent, 12), Err(Error::OutOfMemory));
        launch(&stream, kernel, parent, 0).unwrap();
    });
}

#[test]
fn a_queue_fault_fails_the_stream_and_drops_its_waiting_copy() {
    with_kernel("", false, |model, gpu, kernel| {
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
        let own_rings = u64::from(gpu.info().node.chip.has_reliable_sdma_poll());
        eventually(|| model.held().queues == queues - own_rings);
        assert_eq!(*buffer.map().unwrap(), [0; 4]);
    });
}

#[test]
fn counters_cover_the_dispatches_that_were_sent_between_begin_and_end() {
    with_kernel("", false, |_, gpu, kernel| {
        let [stream, other] = [(); 2].map(|()| gpu.stream().unwrap());
        let (result, words) = (stream.buffer(1).unwrap(), stream.buffer::<u32>(4).unwrap());
        let mut recording = stream.recording(4096).unwrap();
        for groups in [100, 200] {
            // SAFETY: the model runs no kernel.
            unsafe { recording.launch_raw(kernel, Grid::new_1d(groups, 1), &[], None) }.unwrap();
        }
        for _ in 0..2 {
            launch(&stream, kernel, Grid::new_1d(5, 1), 0).unwrap();
            stream.wait(stream.begin_counters().unwrap()).unwrap();
            launch(&stream, kernel, Grid::new_2d([10, 11], [2, 5]), 0).unwrap();
            launch(&other, kernel, Grid::new_1d(7, 1), 0).unwrap();
            stream.fill(&words, &[1]).unwrap();
            stream.replay(&recording).unwrap();
            let failed = stream.host_function((), |()| Err(Error::HostFailed)).unwrap();
            stream.after(&[failed.into()]).replay(&recording).unwrap();
            stream.end_counters(&result).unwrap();
            let expected = Counters { dispatches: 3, workgroups: 315, cpu_nanoseconds: 0 };
            assert_eq!(*result.map().unwrap(), [expected]);
        }
    });
}
