//! Record and replay.

use super::{play, with_kernel, word_at};
use crate::{PATIENCE, eventually};
use aqlite_os_linux::kfd::MemoryKind;
use aqlite_os_linux::stream::{Options, Parameter, Transfer};
use aqlite_os_linux::{Error, Grid};
use std::time::Duration;
use zerocopy::IntoBytes;

#[test]
fn a_recording_replays_on_another_stream_of_its_gpu() {
    with_kernel("", false, |model, gpu, kernel| {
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
    });
}

#[test]
fn recorded_copies_and_fills_keep_their_places_among_kernels() {
    for options in ["small-bar", "no-sdma"] {
        with_kernel(options, false, |model, gpu, kernel| {
            // The kernel triples the word that its argument names.
            play(model, |model, arguments| {
                let address = word_at(model, arguments);
                assert!(model.write(0, address, (word_at(model, address) * 3).as_bytes()));
            });
            // More than can have a copy ring of their own.
            let streams = [0, 1, 2, 3].map(|kind| {
                let mut options = Options::new();
                (options.worker, options.profiling) = (kind == 1, kind >= 2);
                gpu.stream_with(&options).unwrap()
            });
            let (vram, mut pageable) = (gpu.allocate(MemoryKind::Vram, 16).unwrap(), [0u64]);
            let [input, output] = [(); 2].map(|()| streams[0].buffer::<u64>(1).unwrap());
            let bytes = streams[0].buffer::<u8>(9).unwrap();
            let (near, far) = (vram.address(), pageable.as_mut_ptr() as u64);
            let copy = |to, from| Transfer::linear(to, from, 8).unwrap();

            let mut recording = streams[0].recording(8192).unwrap();
            recording.copy(&output, &input).unwrap();
            // SAFETY: the memory outlives the replays, and is looked at only between them.
            unsafe {
                let tripled = [Parameter::new(&near)];
                recording.transfer(&copy(near, output.address())).unwrap();
                recording.launch_raw(kernel, Grid::SINGLE, &tripled, Some(&[])).unwrap();
                recording.transfer(&copy(far, near)).unwrap();
                recording.launch_raw(kernel, Grid::SINGLE, &tripled, Some(&[])).unwrap();
                recording.transfer(&copy(output.address(), near)).unwrap();
            }
            recording.fill(&bytes, &[7]).unwrap();
            recording.fill(&bytes.slice(0..8).unwrap(), &[8]).unwrap();
            recording.fill(&bytes.slice(1..7).unwrap(), &[1, 2, 3]).unwrap();

            for (stream, number) in streams.iter().zip(1..) {
                stream.write(&input, &[number]).unwrap();
                stream.fill(&bytes, &[0]).unwrap();
                let event = stream.event(stream.replay(&recording).unwrap()).unwrap();
                assert_eq!(event.wait(PATIENCE), Ok(()));
                assert_eq!((pageable[0], output.map().unwrap()[0]), (3 * number, 9 * number));
                assert_eq!(*bytes.map().unwrap(), [8, 1, 2, 3, 1, 2, 3, 8, 7]);
                assert_eq!(event.timestamps().is_ok_and(|times| times.start > 0), number > 2);
            }
            assert_eq!(model.count("sdma_packets") == 0, options == "no-sdma");
        });
    }
}

#[test]
fn a_replay_may_hold_more_copies_than_the_stream_has_signals() {
    with_kernel("", false, |model, gpu, _| {
        let stream = gpu.stream().unwrap();
        let cells = stream.buffer::<u32>(101).unwrap();
        let cell = |index: usize| cells.slice(index..index + 1).unwrap();
        let mut recording = stream.recording(64 << 10).unwrap();
        recording.fill(&cell(0), &[4]).unwrap();
        (0..100).for_each(|index| recording.copy(&cell(index + 1), &cell(index)).unwrap());
        let before = model.log().all("copy").len();
        stream.replay(&recording).unwrap();
        assert_eq!(*cells.map_within(PATIENCE).unwrap(), [4; 101]);
        let on_own_ring = if gpu.info().node.chip.has_reliable_sdma_poll() { 100 } else { 0 };
        assert_eq!(model.log().all("copy").len() - before, on_own_ring);
    });
}

#[test]
fn a_fault_stops_a_replay_before_its_copies() {
    with_kernel("", false, |model, gpu, kernel| {
        let stream = gpu.stream().unwrap();
        let bytes = stream.buffer::<u8>(7).unwrap();
        let mut recording = stream.recording(4096).unwrap();
        // SAFETY: the model runs no kernel.
        unsafe { recording.launch_raw(kernel, Grid::SINGLE, &[], None) }.unwrap();
        // The first is the engine's, and the second the host's.
        recording.fill(&bytes.slice(0..4).unwrap(), &[1]).unwrap();
        recording.fill(&bytes, &[2]).unwrap();
        model.pause(true);
        model.queue_error(4);
        let event = stream.event(stream.replay(&recording).unwrap()).unwrap();
        assert_eq!(event.wait(Duration::from_millis(5)), Err(Error::Timeout));
        let queues = model.held().queues;
        model.pause(false);
        assert_eq!(event.wait(PATIENCE), Err(Error::IllegalInstruction));
        eventually(|| {
            model.held().queues < queues || !gpu.info().node.chip.has_reliable_sdma_poll()
        });
        assert_eq!(*bytes.map().unwrap(), [0; 7]);
    });
}
