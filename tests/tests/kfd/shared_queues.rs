//! More streams than a GPU is given hardware queues for.

use super::{Kernel, PATIENCE, eventually, start, start_with};
use aqlite_os_linux::kfd::Gpu;
use aqlite_os_linux::stream::{Options, Stream};
use aqlite_os_linux::{Condition, Config, Error, Order, Priority, Queue, Result};
use aqlite_tests::driver_model::Machine;
use std::time::Duration;

/// As many hardware queues as it takes for further streams to share.
fn crowd(gpu: &Gpu) -> [Queue; 8] {
    [(); 8].map(|()| gpu.queue().unwrap())
}

fn launch(stream: &Stream, kernel: &Kernel) -> Result<()> {
    // SAFETY: the model runs no kernel, and the tests keep the code and its arguments.
    unsafe { stream.packet(kernel.dispatch().ordered().into()) }.map(drop)
}

#[test]
fn each_of_many_streams_may_wait_for_the_next_on_a_few_hardware_queues() {
    for (chip, poll_mode) in [("gfx942", false), ("gfx1100", false), ("gfx90a", true)] {
        Machine::new(chip).run(|model| {
            const STREAMS: usize = 60;
            let mut config = Config::new();
            config.poll_mode = poll_mode;
            let (runtime, gpu) = start_with(&config);
            let kernel = Kernel::load(&gpu).unwrap();
            let streams = [(); STREAMS].map(|()| gpu.stream().unwrap());
            let gates = [(); STREAMS + 1].map(|()| runtime.signal(1).unwrap());
            let words = streams.each_ref().map(|stream| stream.buffer::<u32>(1).unwrap());
            for (index, stream) in streams.iter().enumerate() {
                stream.wait_signal(&gates[index + 1], -1, Condition::Equal, 0).unwrap();
                launch(stream, &kernel).unwrap();
                stream.fill(&words[index], &[index as u32 + 1]).unwrap();
                stream.write_signal(&gates[index], 0).unwrap();
            }
            assert_eq!(model.count("dispatches"), 0);
            gates[STREAMS].store(0, Order::Release);
            streams[0].finish_within(PATIENCE).unwrap();
            assert_eq!(model.count("dispatches"), STREAMS as u64);
            assert!(words.iter().map(|word| word.map().unwrap()[0]).eq(1..=STREAMS as u32));
            let log = model.log();
            let compute =
                log.all("create_queue").iter().filter(|it| it.number("type") == 2).count();
            assert_eq!(compute, 8 + 4);
        });
    }
}

#[test]
fn a_shared_queue_takes_more_packets_than_its_ring_holds_and_times_them() {
    Machine::new("gfx1100").run(|model| {
        let mut config = Config::new();
        (config.max_queue_size, config.stream_commands) = (64, 32);
        let (_runtime, gpu) = start_with(&config);
        let (kernel, _crowd, mut timed) =
            (Kernel::load(&gpu).unwrap(), crowd(&gpu), Options::new());
        timed.profiling = true;
        let streams = [(); 20].map(|()| gpu.stream_with(&timed).unwrap());
        model.pause(true);
        streams.iter().for_each(|stream| (0..20).for_each(|_| launch(stream, &kernel).unwrap()));
        // SAFETY: as in `launch`.
        let last = unsafe { streams[19].packet(kernel.dispatch().into()) }.unwrap();
        model.pause(false);
        streams.iter().for_each(|stream| stream.finish_within(PATIENCE).unwrap());
        assert_eq!(model.count("dispatches"), 401);
        assert!(streams[19].event(last).unwrap().timestamps().is_ok());
    });
}

#[test]
fn a_fault_of_a_shared_queue_fails_only_the_streams_that_had_work_in_it() {
    Machine::new("gfx1100").run(|model| {
        let (_runtime, gpu) = start();
        let (kernel, _crowd) = (Kernel::load(&gpu).unwrap(), crowd(&gpu));
        // Every fourth has the same hardware queue.
        let streams = [(); 12].map(|()| gpu.stream().unwrap());
        launch(&streams[4], &kernel).unwrap();
        streams[4].finish().unwrap();
        model.queue_error(2);
        launch(&streams[0], &kernel).unwrap();
        assert_eq!(streams[0].finish_within(PATIENCE), Err(Error::KernelTrap));
        for stream in &streams[1..] {
            launch(stream, &kernel).unwrap();
            assert_eq!(stream.finish_within(PATIENCE), Ok(()));
        }
    });
}

#[test]
fn a_wait_for_failed_work_fails_its_stream_alone_once_its_kernels_have_ended() {
    Machine::new("gfx90a").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, _crowd) = (Kernel::load(&gpu).unwrap(), crowd(&gpu));
        let (streams, failed) =
            ([(); 5].map(|()| gpu.stream().unwrap()), runtime.signal(1).unwrap());
        model.pause(true);
        launch(&streams[0], &kernel).unwrap();
        streams[0].wait_signal(&failed, -1, Condition::Equal, 0).unwrap();
        launch(&streams[0], &kernel).unwrap();
        launch(&streams[4], &kernel).unwrap();
        failed.fail(Error::KernelTrap);
        assert_eq!(streams[0].finish_within(Duration::from_millis(30)), Err(Error::Timeout));
        model.pause(false);
        assert_eq!(streams[0].finish_within(PATIENCE), Err(Error::DependencyFailed));
        assert_eq!((streams[4].finish_within(PATIENCE), model.count("dispatches")), (Ok(()), 2));
    });
}

#[test]
fn shared_queues_go_with_their_last_stream_and_a_stream_with_a_priority_has_its_own() {
    Machine::new("gfx1100").run(|model| {
        let (_runtime, gpu) = start();
        let (_crowd, mut urgent) = (crowd(&gpu), Options::new());
        let streams = [(); 8].map(|()| gpu.stream().unwrap());
        urgent.priority = Priority::High;
        let urgent = gpu.stream_with(&urgent).unwrap();
        assert_eq!(model.held().queues, 8 + 4 + 1);
        drop((streams, urgent));
        eventually(|| model.held().queues == 8);
    });
}
