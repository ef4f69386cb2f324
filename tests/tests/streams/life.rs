//! Streams' options, limits, sharing and ends.

use crate::{Count, MOMENT, in_both_modes, in_both_modes_with};
use aqlite_os_linux::stream::{Activity, Direction, Group, Options};
use aqlite_os_linux::{Config, Error, Grid, Priority, QueueOptions, Runtime, StaticArena};
use std::sync::Mutex;

#[test]
fn dropping_a_stream_drains_it_and_frees_its_place() {
    in_both_modes_with(
        |config| config.streams = 1,
        |bench| {
            let ran = Count::default();
            for round in 1..=5 {
                let stream = bench.stream();
                assert_eq!(bench.runtime.stream().err(), Some(Error::TooManyStreams));
                assert_eq!((stream.last(), stream.query()), (None, Ok(true)));
                stream.launch(Grid::SINGLE, (), |_, ()| std::thread::sleep(MOMENT / 4)).unwrap();
                let event = ran.launch(&stream).unwrap();
                drop(stream);
                assert_eq!(
                    (ran.get(), bench.runtime.event(event).unwrap().wait(MOMENT)),
                    (round, Ok(()))
                );
            }
            assert_eq!(std::sync::Arc::strong_count(&ran.0), 1);
        },
    );
}

#[test]
fn the_end_of_the_runtime_fails_what_is_pending() {
    in_both_modes(|bench| {
        let (stream, never, ran) =
            (bench.stream(), bench.runtime.user_event().unwrap(), Count::default());
        let held = ran.launch(&stream.after(&[(&never).into()])).unwrap();
        let leaked = bench.stream();
        ran.launch(&leaked.after(&[held.into()])).unwrap();
        leaked.into_raw();
        drop(bench);
        assert_eq!(
            (stream.wait(held), ran.launch(&stream)),
            (Err(Error::ShutDown), Err(Error::ShutDown))
        );
        assert_eq!((stream.finish(), ran.get()), (Err(Error::ShutDown), 0));
        assert_eq!(std::sync::Arc::strong_count(&ran.0), 1);
    });
}

#[test]
fn a_full_stream_pushes_back_and_loses_nothing() {
    in_both_modes_with(
        |config| config.stream_commands = 16,
        |bench| {
            let (stream, gate, ran) = (bench.stream(), Count::default(), Count::default());
            gate.block(&stream);
            let accepted = (0..100).take_while(|_| ran.launch(&stream.try_now()).is_ok()).count();
            assert_eq!((accepted, ran.launch(&stream.try_now())), (15, Err(Error::WouldBlock)));
            assert_eq!(ran.launch(&stream.within(MOMENT)), Err(Error::Timeout));
            assert_eq!(stream.drained().try_now().marker(), Err(Error::WouldBlock));
            gate.add();
            for _ in 0..100 {
                ran.launch(&stream).unwrap();
            }
            stream.drained().marker().unwrap();
            assert_eq!(ran.get(), 115);
        },
    );
}

#[test]
fn many_threads_share_streams_and_each_keeps_its_order() {
    let small = |config: &mut aqlite_os_linux::Config| {
        (config.stream_commands, config.stream_signals) = (32, 8)
    };
    in_both_modes_with(small, |bench| {
        let streams = [bench.stream(), bench.stream_with(|options| options.spin_only = true)];
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let streams = &streams;
                scope.spawn(move || {
                    let value = streams[0].buffer::<u64>(1).unwrap();
                    for step in 0..300u64 {
                        let stream = &streams[(step / (1 + thread) % 2) as usize];
                        let event = stream.launch(Grid::SINGLE, value.whole(), move |_, value| {
                            value[0] += u64::from(value[0] == step);
                        });
                        match step % 50 {
                            7 => stream.wait(event.unwrap()).unwrap(),
                            30 => stream.finish().unwrap(),
                            _ => {}
                        }
                    }
                    assert_eq!(value.map().unwrap()[0], 300);
                });
            }
        });
    });
}

#[test]
fn priority_and_cu_mask_reach_the_queue() {
    in_both_modes(|bench| {
        let stream = bench
            .stream_with(|options| (options.priority, options.cu_mask) = (Priority::High, &[0b10]));
        let mut mask = [0];
        stream.queue().cu_mask(&mut mask).unwrap();
        assert_eq!((stream.queue().info().unwrap().priority, mask), (Priority::High, [0b10]));
        let threads = stream.buffer::<u64>(64).unwrap();
        // SAFETY: always allowed.
        let record = || unsafe { libc::gettid() } as u64;
        stream
            .launch(Grid::new_1d(64, 1), threads.chunks(1), move |_, id| id[0] = record())
            .unwrap();
        let threads = threads.map().unwrap();
        assert!(threads.iter().all(|&id| id == threads[0] && id != 0));
    });
}

#[test]
fn a_stream_works_over_a_tiny_intercept_queue_whose_interceptor_uses_it() {
    in_both_modes(|bench| {
        let queue = bench.runtime.queue_with(&QueueOptions::with_size(4)).unwrap();
        let stream = bench
            .runtime
            .stream_on(bench.runtime.intercept(queue).unwrap(), &bench.options)
            .unwrap();
        let (seen, ran) = (Count::default(), Count::default());
        let (count, own) = (seen.clone(), stream.clone());
        let observer = stream.queue().observe(move |_, _| (own.last(), count.add()).1).unwrap();
        for _ in 0..200 {
            ran.launch(&stream).unwrap();
        }
        stream.finish().unwrap();
        stream.queue().detach(observer).unwrap();
        assert!(ran.get() == 200 && seen.get() > 200);
    });
}

#[test]
fn in_poll_mode_polling_alone_runs_everything() {
    in_both_modes_with(
        |config| config.poll_mode = true,
        |bench| {
            let (streams, ran) = ([bench.stream(), bench.stream()], Count::default());
            let mut event = streams[0].marker().unwrap();
            for stream in streams.iter().cycle().take(6) {
                event = stream.after(&[event.into()]).host_function((), |()| Ok(())).unwrap();
                event = ran.launch(&stream.after(&[event.into()])).unwrap();
            }
            assert_eq!(ran.get(), 0);
            while bench.runtime.poll() {}
            assert_eq!(ran.get(), 6);
        },
    );
}

#[test]
fn tools_see_streams_come_and_go_and_which_way_copies_go() {
    in_both_modes(|bench| {
        let log: &Mutex<Vec<(u64, Activity)>> = Box::leak(Box::default());
        bench.runtime.observe_streams(Some(Box::leak(Box::new(|id, activity| {
            log.lock().unwrap().push((id, activity))
        }))));
        let stream = bench.stream();
        let (id, [a, b]) = (stream.id(), [(); 2].map(|()| stream.buffer::<u16>(4).unwrap()));
        let copy = |direction, event| Activity::Copy { direction, bytes: 8, event };
        let written = copy(Direction::HostToDevice, stream.write(&a, &[1; 4]).unwrap());
        let copied = copy(Direction::DeviceToDevice, stream.copy(&b, &a).unwrap());
        stream.read(&b, &mut [0; 4]).unwrap();
        let read = copy(Direction::DeviceToHost, stream.last().unwrap());
        drop(stream);
        let expected = [Activity::Created, written, copied, read, Activity::Destroyed];
        assert_eq!(*log.lock().unwrap(), expected.map(|activity| (id, activity)));
    });
}

#[test]
fn a_faulted_streams_signals_are_not_reused_while_a_consumer_has_its_packets() {
    in_both_modes_with(
        |config| config.streams = 1,
        |bench| {
            let (runtime, doorbell) = (&bench.runtime, bench.runtime.signal(0).unwrap());
            let (queue, mut consumer) =
                runtime.soft_queue(&QueueOptions::new(), &doorbell).unwrap();
            let stream = runtime.stream_on(queue, &Options::new()).unwrap();
            stream.marker().unwrap();
            assert!(!consumer.pop(MOMENT).unwrap().completion_signal().is_none());
            stream.queue().close();
            drop(stream);
            assert_eq!(runtime.stream().err(), Some(Error::TooManyStreams));
            drop(consumer);
            assert_eq!(bench.stream().finish(), Ok(()));
        },
    );
}

#[test]
fn streams_and_recordings_run_from_a_small_static_buffer_with_no_thread() {
    static ARENA: StaticArena<{ 256 << 10 }> = StaticArena::new();
    let mut config = Config::small();
    (config.memory, config.poll_mode, config.workers) = (&ARENA, true, 1);
    (config.allocations, config.agents, config.signal_groups) = (4, 2, 1);
    let runtime = Runtime::with_config(&config).unwrap();
    for _ in 0..20 {
        let [first, second] = [(); 2].map(|()| runtime.stream().unwrap());
        let (buffer, mut recording) =
            (first.buffer::<u32>(1024).unwrap(), second.recording(1024).unwrap());
        let double = |_: &mut Group<'_, '_, _>, items: &mut [u32], (): &()| {
            items.iter_mut().for_each(|item| *item *= 2)
        };
        recording.launch(Grid::new_1d(4, 1), buffer.chunks(256), (), double).unwrap();
        first.write(&buffer, &[3; 1024]).unwrap();
        let replayed = [(); 5].map(|()| second.replay(&recording).unwrap())[4];
        assert_eq!(first.wait(replayed), Ok(()));
        assert_eq!(*buffer.map().unwrap(), [96; 1024]);
    }
}
