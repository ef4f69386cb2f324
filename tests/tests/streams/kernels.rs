//! Launches and their services, and recordings.

use crate::commands::memory_file;
use crate::{Count, MOMENT, in_both_modes, in_both_modes_with};
use aqlite_os_linux::abi::KernelObject;
use aqlite_os_linux::stream::Launch;
use aqlite_os_linux::{Error, Grid, Order};
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[test]
fn a_three_dimensional_grid_gets_its_chunks_and_group_memory() {
    in_both_modes(|bench| {
        let stream = bench.stream();
        let out = stream.buffer::<[u32; 2]>(12).unwrap();
        let launch = Launch::new(Grid::new_3d([5, 3, 2], [2, 2, 1])).group_memory(96);
        stream
            .launch(launch, out.chunks(1), |group, out| {
                out[0] = [group.size.iter().product(), group.group_memory().len() as u32];
            })
            .unwrap();
        assert_eq!(*out.map().unwrap(), [4, 4, 2, 2, 2, 1].map(|items| [items, 96]).repeat(2));
    });
}

#[test]
fn a_closure_that_captures_nothing_runs_behind_every_kind_of_dependency() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    in_both_modes(|bench| {
        let (stream, before) = (bench.stream(), RUNS.load(Relaxed));
        let (user, signal) =
            (bench.runtime.user_event().unwrap(), bench.runtime.signal(1).unwrap());
        for after in [(&signal).into(), (&user).into(), bench.stream().marker().unwrap().into()] {
            stream
                .after(&[after])
                .launch(Grid::SINGLE, (), |_, ()| _ = RUNS.fetch_add(1, Relaxed))
                .unwrap();
        }
        user.complete();
        signal.store(0, Order::Release);
        assert_eq!((stream.finish(), RUNS.load(Relaxed) - before), (Ok(()), 3));
    });
}

#[test]
fn the_kernel_that_runs_closures_cannot_be_withdrawn() {
    in_both_modes(|bench| {
        let (stream, ran) = (bench.stream(), Count::default());
        let seen = stream.buffer::<u64>(1).unwrap();
        stream
            .launch(Grid::SINGLE, seen.whole(), |group, seen| {
                seen[0] = group.packet().kernel_object.0
            })
            .unwrap();
        let kernel = KernelObject(seen.map().unwrap()[0]);
        assert_eq!(bench.runtime.unregister_kernel(kernel), Err(Error::InvalidKernel));
        assert_eq!((stream.wait(ran.launch(&stream).unwrap()), ran.get()), (Ok(()), 1));
    });
}

#[test]
fn independent_kernels_overlap() {
    in_both_modes(|bench| {
        let (stream, arrived) = (bench.stream(), Count::default());
        let buffer = stream.buffer::<u8>(2).unwrap();
        for half in [0..1, 1..2] {
            let (arrived, half) = (arrived.clone(), buffer.slice(half).unwrap());
            stream
                .launch(Grid::SINGLE, half.whole(), move |_, _| (arrived.add(), arrived.reach(2)).1)
                .unwrap();
        }
        assert_eq!((stream.finish(), arrived.get()), (Ok(()), 2));
    });
}

#[test]
fn cooperative_grids_sync_and_one_too_large_is_refused() {
    in_both_modes(|bench| {
        let streams = [(); 2].map(|()| bench.stream_with(|options| options.cooperative = true));
        let launch = |groups: u32| Launch::new(Grid::new_1d(groups, 1)).cooperative();
        let counts = streams.each_ref().map(|stream| stream.buffer::<u32>(2).unwrap());
        for (stream, counts) in streams.iter().zip(&counts).cycle().take(6) {
            stream
                .launch(launch(3), counts.atomic(), |group, counts| {
                    for _ in 0..10 {
                        counts[0].fetch_add(1, Relaxed);
                        group.sync_grid().unwrap();
                        counts[1].fetch_add((counts[0].load(Relaxed) % 3 == 0).into(), Relaxed);
                        group.sync_grid().unwrap();
                    }
                })
                .unwrap();
        }
        assert_eq!(counts.map(|counts| counts.map().unwrap().to_vec()), [[90, 90]; 2]);
        assert_eq!(streams[0].launch(launch(4), (), |_, ()| ()), Err(Error::GridTooLarge));
        assert_eq!(bench.stream().launch(launch(1), (), |_, ()| ()), Err(Error::Unsupported));

        let trap = streams[0].launch(launch(3), (), |group, ()| match group.id[0] {
            0 => group.trap(),
            _ => assert_eq!(group.sync_grid(), Err(Error::KernelTrap)),
        });
        assert_eq!(streams[0].wait(trap.unwrap()), Err(Error::KernelTrap));
        let after = streams[1].launch(launch(3), (), |group, ()| group.sync_grid().unwrap());
        assert_eq!(streams[1].wait(after.unwrap()), Ok(()));
    });
}

#[test]
fn what_a_kernel_prints_is_out_when_its_event_completes() {
    in_both_modes(|bench| {
        let mut file = memory_file(b"");
        let given = file.try_clone().unwrap();
        let stream = bench.stream_with(|options| {
            (options.print_to, options.print_bytes) = (given.as_raw_fd(), 32)
        });
        drop(given);
        for round in 0..2 {
            let event =
                stream.launch(Launch::new(Grid::new_1d(3, 1)).printing(), (), move |group, ()| {
                    group.print(format_args!("{round}: group {}\n", group.id[0] % 2 * 7)).ok();
                    assert_eq!(group.print(format_args!("{:40}", 1)), Err(Error::OutOfMemory));
                });
            stream.wait(event.unwrap()).unwrap();
        }
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        let starts: Vec<&str> = text.lines().map(|line| &line[..9]).collect();
        assert_eq!(starts, ["0: group ", "0: group ", "1: group ", "1: group "]);
    });
}

#[test]
fn a_parent_completes_after_its_children_and_theirs() {
    in_both_modes(|bench| {
        let (stream, queue) = (bench.stream(), bench.runtime.device_queue().unwrap());
        assert_eq!(queue.id(), bench.runtime.device_queue().unwrap().id());
        let values = stream.buffer::<u32>(4).unwrap();
        let launch = Launch::new(Grid::new_1d(2, 1)).device_queue(&queue);
        let parent = stream.launch(launch, values.chunks(2), |group, values| {
            group
                .launch(Grid::new_1d(2, 1), |child, values| {
                    values[0] += 10;
                    child
                        .launch(Grid::new_1d(2, 1), |_, values| {
                            std::thread::sleep(MOMENT / 10);
                            values[1] += 100;
                        })
                        .unwrap();
                })
                .unwrap();
            std::thread::sleep(MOMENT / 4);
            values.fill(1);
        });
        stream.wait(parent.unwrap()).unwrap();
        assert_eq!((queue.query(), &*values.map().unwrap()), (Ok(true), &[21, 401, 21, 401][..]));

        let parent = stream.launch(launch, (), |group, ()| {
            _ = group.launch(Grid::SINGLE, |child, ()| child.trap())
        });
        assert_eq!(
            (stream.wait(parent.unwrap()), stream.finish()),
            (Err(Error::KernelTrap), Ok(()))
        );
        assert_ne!(queue.id(), bench.runtime.device_queue().unwrap().id());
        assert_eq!(queue.launch(launch, (), |_, ()| ()), Err(Error::InvalidQueue));
    });
}

#[test]
fn a_circle_of_device_queues_fails_the_parent_that_would_close_it() {
    in_both_modes(|bench| {
        for length in [2, 3] {
            let streams: Vec<_> = (0..length).map(|_| bench.stream()).collect();
            let (started, go, children) = (Count::default(), Count::default(), Count::default());
            let parent = |index: usize| {
                let (started, go, children) = (started.clone(), go.clone(), children.clone());
                let launch = Launch::new(Grid::SINGLE).device_queue(&streams[(index + 1) % length]);
                let event = streams[index].launch(launch, (), move |group, ()| {
                    started.add();
                    go.reach(1);
                    let children = children.clone();
                    group.launch(Grid::SINGLE, move |_, ()| children.add()).unwrap();
                });
                event.unwrap()
            };
            let chain: Vec<_> = (0..length - 1).map(parent).collect();
            started.reach(length - 1);
            assert_eq!(streams[0].wait(parent(length - 1)), Err(Error::WouldDeadlock));
            go.add();
            chain.into_iter().for_each(|event| streams[0].wait(event).unwrap());
            // With the others gone, the same launch closes nothing.
            assert_eq!((streams[0].wait(parent(length - 1)), children.get()), (Ok(()), length));
        }
    });
}

#[test]
fn a_full_device_queue_refuses_the_child() {
    in_both_modes_with(
        |config| config.stream_commands = 8,
        |bench| {
            let (stream, queue) = (bench.stream(), bench.stream());
            let counts = stream.buffer::<u32>(2).unwrap();
            stream
                .launch(
                    Launch::new(Grid::SINGLE).device_queue(&queue),
                    counts.whole(),
                    |group, counts| {
                        while group.launch(Grid::SINGLE, |_, counts| counts[1] += 1)
                            != Err(Error::WouldBlock)
                        {
                            counts[0] += 1;
                        }
                    },
                )
                .unwrap();
            assert_eq!(*counts.map().unwrap(), [4, 4]);
        },
    );
}

#[test]
fn a_recording_is_replayed_behind_one_doorbell_and_patched() {
    in_both_modes(|bench| {
        let queue = bench.runtime.intercept(bench.runtime.queue().unwrap()).unwrap();
        let stream = bench.runtime.stream_on(queue, &bench.options).unwrap();
        let [a, b] = [(); 2].map(|()| stream.buffer::<u32>(8).unwrap());
        let (mut recording, held) = (stream.recording(4096).unwrap(), Count::default());
        let (captured, ring) = (held.clone(), stream.queue().core().ring());
        recording.fill(&a, &[2]).unwrap();
        let node = recording
            .launch(Grid::SINGLE, (a.read(), b.whole()), 3u32, move |_, (a, b), factor| {
                b[0] += a[0] * factor;
                captured.add();
            })
            .unwrap();
        recording.copy(&a, &b).unwrap();
        assert_eq!(ring.write_index(), 0);

        let (first_seen, own) =
            (std::sync::Arc::new(std::sync::OnceLock::new()), stream.queue().clone());
        let record = first_seen.clone();
        let observer = stream
            .queue()
            .observe(move |_, _| _ = record.set(own.core().ring().write_index()))
            .unwrap();
        stream.replay(&recording).unwrap();
        // Patching waits, and so adds a marker.
        first_seen.wait();
        recording.patch(&node, 10).unwrap();
        bench.stream().replay(&recording).unwrap();
        assert_eq!((a.map().unwrap()[0], held.get(), first_seen.get()), (26, 2, Some(&3)));
        stream.queue().detach(observer).unwrap();

        let mut tiny = stream.recording(64).unwrap();
        assert_eq!(
            (tiny.patch(&node, 1), tiny.fill(&a, &[1])),
            (Err(Error::StaleHandle), Err(Error::RecordingFull))
        );
        stream.replay(&recording).unwrap();
        drop(recording);
        assert_eq!((held.get(), std::sync::Arc::strong_count(&held.0)), (3, 1));
    });
}
