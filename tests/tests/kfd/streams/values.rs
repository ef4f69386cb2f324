//! Waits for words, signals and other streams.

use super::{MOMENT, on_every_chip};
use crate::{PATIENCE, start};
use aqlite_os_linux::abi::Barrier;
use aqlite_os_linux::kfd::MemoryKind;
use aqlite_os_linux::stream::{Options, Word};
use aqlite_os_linux::{Condition, Error, Grid, Order, Runtime};
use aqlite_tests::driver_model::{CHIPS, Machine};

#[test]
fn streams_of_a_gpu_and_the_cpu_share_buffers_events_and_words() {
    for chip in CHIPS {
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
            let on_own_rings = if gpu.info().node.chip.has_reliable_sdma_poll() { 2 } else { 0 };
            assert_eq!(model.log().all("fill").len(), on_own_rings);
        });
    }
}

#[test]
fn words_in_vram_are_written_and_awaited_whether_or_not_the_host_sees_them() {
    for options in ["", "small-bar"] {
        on_every_chip(options, |model| {
            let (_runtime, gpu) = start();
            let [waiter, writer] = [(); 2].map(|()| gpu.stream().unwrap());
            let vram = gpu.allocate(MemoryKind::Vram, 16).unwrap();
            let (wide, narrow) = (Word::U64(vram.address()), Word::U32(vram.address() + 8));
            // SAFETY: the words outlive the streams' work.
            unsafe {
                writer.write_value(wide, u32::MAX.into()).unwrap();
                writer.write_value(narrow, 0x70).unwrap();
                writer.finish().unwrap();
                waiter.wait_value(wide, !0, Condition::AtLeast, 1 << 32).unwrap();
                waiter.write_value(narrow, 0x75).unwrap();
                assert_eq!(waiter.finish_within(MOMENT), Err(Error::Timeout));
                assert_eq!(model.read(0, vram.address() + 8, 1).unwrap(), [0x70]);
                writer.write_value(wide, 3 << 32).unwrap();
                writer.wait_value(narrow, 0xF, Condition::Equal, 5).unwrap();
            }
            assert_eq!([&writer, &waiter].map(|it| it.finish_within(PATIENCE)), [Ok(()); 2]);
        });
    }
}

#[test]
fn a_wait_for_a_signal_ends_when_that_fails() {
    on_every_chip("", |_| {
        let (runtime, gpu) = start();
        let stream = gpu.stream().unwrap();
        let [passed, early, late] = [(); 3].map(|()| runtime.signal(0x100).unwrap());
        let wait_for = |signal| stream.wait_signal(signal, 0xFF, Condition::Equal, 5).unwrap();
        let outcome = |event| stream.event(event).unwrap().wait(PATIENCE);

        // A signal that fails once its wait is over harms nothing behind that wait.
        let (first, gate) = (wait_for(&passed), runtime.signal(1).unwrap());
        let held = stream.after(&[(&gate).into()]).marker().unwrap();
        passed.store(0x105, Order::Release);
        assert_eq!(outcome(first), Ok(()));
        passed.store(1, Order::Release);
        passed.fail(Error::HostFailed);
        assert_eq!(stream.finish_within(MOMENT), Err(Error::Timeout));
        gate.store(0, Order::Release);
        assert_eq!(outcome(held), Ok(()));

        early.fail(Error::Cancelled);
        assert_eq!((outcome(wait_for(&early)), stream.finish()), (Err(Error::Cancelled), Ok(())));

        let event = wait_for(&late);
        assert_eq!(stream.finish_within(MOMENT), Err(Error::Timeout));
        late.fail(Error::Cancelled);
        let expected = match gpu.info().node.chip.has_barrier_value() {
            true => (Err(Error::DependencyFailed), Err(Error::DependencyFailed)),
            false => (Err(Error::Cancelled), Ok(())),
        };
        assert_eq!((outcome(event), stream.finish()), expected);
    });
}
