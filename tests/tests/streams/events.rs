//! Events, wait lists, callbacks and failures.

use crate::{Count, MOMENT, in_both_modes, in_both_modes_with};
use aqlite_os_linux::stream::{After, Event, MAX_WAIT_LIST, Status};
use aqlite_os_linux::{Error, Grid, Order, Runtime, Wait};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

#[test]
fn an_event_is_queued_then_submitted_then_running_then_complete() {
    in_both_modes(|bench| {
        let (stream, user) = (bench.stream(), bench.runtime.user_event().unwrap());
        let (first, second) = (Count::default(), Count::default());
        first.block(&stream.after(&[(&user).into()]));
        let event = stream.event(second.block(&stream)).unwrap();
        assert_eq!(event.status(), Ok(Status::Queued));
        assert_eq!(stream.flush(MOMENT), Err(Error::Timeout));
        user.complete();
        stream.flush(Wait::FOREVER).unwrap();
        assert_eq!(event.status(), Ok(Status::Submitted));
        first.add();
        while event.status() == Ok(Status::Submitted) {
            std::thread::yield_now();
        }
        assert_eq!(
            (event.status(), event.wait(MOMENT)),
            (Ok(Status::Running), Err(Error::Timeout))
        );
        second.add();
        assert_eq!((event.wait(Wait::FOREVER), event.status()), (Ok(()), Ok(Status::Complete)));
    });
}

#[test]
fn a_wait_across_streams_goes_to_the_agent_and_not_to_the_host() {
    in_both_modes(|bench| {
        let (first, second) = (bench.stream(), bench.stream());
        let (gate, ran, external) =
            (Count::default(), Count::default(), bench.runtime.signal(1).unwrap());
        let after = [gate.block(&first).into(), (&external).into()];
        ran.launch(&second.after(&after)).unwrap();
        second.flush(Wait::FOREVER).unwrap();
        gate.add();
        assert_eq!((second.finish_within(MOMENT), ran.get()), (Err(Error::Timeout), 0));
        external.store(0, Order::Release);
        assert_eq!((second.finish(), ran.get()), (Ok(()), 1));
    });
}

#[test]
fn a_failure_on_the_host_fails_only_its_dependants_whenever_it_comes() {
    in_both_modes(|bench| {
        let (first, second) = (bench.stream(), bench.stream());
        let (null, buffer) =
            (std::fs::File::open("/dev/null").unwrap(), first.buffer::<u8>(8).unwrap());
        for (kind, early) in (0..3).flat_map(|kind| [(kind, false), (kind, true)]) {
            let (user, skipped, ran) =
                (bench.runtime.user_event().unwrap(), Count::default(), Count::default());
            let gated = [After::from(&user)];
            let (source, cause) = match kind {
                0 => (skipped.launch(&first.after(&gated)), Error::Cancelled),
                1 => (
                    first.after(&gated).host_function((), |()| Err(Error::HostFailed)),
                    Error::HostFailed,
                ),
                _ => (
                    first.after(&gated).read_file(
                        &buffer,
                        std::os::fd::AsRawFd::as_raw_fd(&null),
                        0,
                    ),
                    Error::EndOfFile,
                ),
            };
            let release = || {
                if kind == 0 { user.fail(cause) } else { user.complete() }
            };
            if early {
                release();
                assert_eq!(first.finish(), Err(cause));
            }
            let near = skipped.launch(&first.after(&[source.unwrap().into()])).unwrap();
            let far = skipped.launch(&second.after(&[near.into()])).unwrap();
            let count = skipped.clone();
            let last = first.after(&[far.into()]).host_function((), move |()| {
                count.add();
                Ok(())
            });
            let others = [&first, &second].map(|stream| ran.launch(stream).unwrap());
            release();
            for event in [source.unwrap(), near, far, last.unwrap()] {
                assert_eq!(first.wait(event), Err(cause));
                assert_eq!(first.event(event).unwrap().status(), Ok(Status::Failed(cause)));
            }
            assert_eq!(others.map(|event| first.wait(event)), [Ok(()); 2]);
            assert_eq!(
                (first.finish(), second.finish(), skipped.get(), ran.get()),
                (Ok(()), Ok(()), 0, 2)
            );
        }
    });
}

#[test]
fn a_queue_fault_is_sticky_and_ends_every_wait() {
    in_both_modes(|bench| {
        let [first, second, bystander] = [(); 3].map(|()| bench.stream());
        let (gate, ran, never) =
            (Count::default(), Count::default(), bench.runtime.user_event().unwrap());
        let before = first.marker().unwrap();
        gate.block(&first);
        let trap = first.launch(Grid::SINGLE, (), |group, ()| group.trap()).unwrap();
        let behind = ran.launch(&second.after(&[trap.into()])).unwrap();
        second.flush(Wait::FOREVER).unwrap();
        let held = ran.launch(&first.after(&[(&never).into()])).unwrap();
        let (sender, outcome) = std::sync::mpsc::channel();
        first.event(held).unwrap().on_complete(move |how| sender.send(how).unwrap()).unwrap();
        gate.add();
        assert_eq!(second.wait(behind), Err(Error::DependencyFailed));
        assert_eq!(outcome.recv(), Ok(Err(Error::KernelTrap)));
        assert_eq!((first.wait(before), first.wait(trap)), (Ok(()), Err(Error::KernelTrap)));
        assert_eq!(
            (first.finish(), ran.launch(&first)),
            (Err(Error::KernelTrap), Err(Error::KernelTrap))
        );
        let late = ran.launch(&bystander.after(&[trap.into()])).unwrap();
        assert_eq!(
            (bystander.wait(late), bystander.finish(), ran.get()),
            (Err(Error::KernelTrap), Ok(()), 0)
        );
    });
}

#[test]
fn after_finish_callbacks_have_run_in_order_and_timestamps_are_there() {
    in_both_modes_with(
        |config| config.stream_callbacks = 2,
        |bench| {
            bench.runtime.force_stream_profiling(true);
            let (stream, calls, began) =
                (bench.stream(), Arc::new(Mutex::new(Vec::new())), Runtime::now());
            let nap = || std::thread::sleep(MOMENT / 10);
            let events: Vec<Event> = (0..8)
                .map(|index| {
                    let event = match index % 2 {
                        0 => stream.launch(Grid::SINGLE, (), move |_, ()| nap()),
                        _ => {
                            stream.host_function((), move |()| Ok::<_, Error>(nap).map(|nap| nap()))
                        }
                    };
                    let calls = calls.clone();
                    let record =
                        move |outcome| (nap(), calls.lock().unwrap().push((index, outcome))).1;
                    stream.event(event.unwrap()).unwrap().on_complete(record).unwrap();
                    event.unwrap()
                })
                .collect();
            stream.finish().unwrap();
            assert_eq!(
                *calls.lock().unwrap(),
                (0..8).map(|index| (index, Ok(()))).collect::<Vec<_>>()
            );
            let end = events.iter().fold(began, |previous, &event| {
                let times = stream.event(event).unwrap().timestamps().unwrap();
                assert!(
                    previous <= times.start && times.start + 2_000_000 <= times.end,
                    "{times:?}"
                );
                times.end
            });
            assert!(end <= Runtime::now());
            assert_eq!(stream.last(), events.last().copied());
        },
    );
}

#[test]
fn a_callback_needs_no_later_call_and_cannot_wait_for_its_own_stream() {
    in_both_modes(|bench| {
        let (stream, (sender, outcome)) = (bench.stream(), std::sync::mpsc::channel());
        let (event, own) = (Count::default().launch(&stream).unwrap(), stream.clone());
        stream
            .event(event)
            .unwrap()
            .on_complete(move |_| sender.send(own.finish()).unwrap())
            .unwrap();
        assert_eq!(outcome.recv(), Ok(Err(Error::WouldDeadlock)));
    });
}

#[test]
fn recycled_foreign_and_made_up_events_say_so() {
    in_both_modes_with(
        |config| config.stream_commands = 8,
        |bench| {
            let (stream, ran) =
                (bench.stream_with(|options| options.profiling = true), Count::default());
            let good = ran.launch(&stream).unwrap();
            let bad = stream.host_function((), |()| Err(Error::HostFailed)).unwrap();
            for _ in 0..8 {
                ran.launch(&stream).unwrap();
            }
            for event in [good, bad].map(|event| stream.event(event).unwrap()) {
                assert_eq!(
                    (event.status(), event.timestamps()),
                    (Ok(Status::Recycled), Err(Error::EventRecycled))
                );
            }
            assert_eq!((stream.wait(good), stream.wait(bad)), (Ok(()), Err(Error::HostFailed)));
            let dependant = ran.launch(&stream.after(&[bad.into()])).unwrap();
            assert_eq!(stream.wait(dependant), Err(Error::HostFailed));

            let other = Runtime::new().unwrap();
            let foreign = other.stream().unwrap().marker().unwrap();
            assert_eq!(other.event(foreign).unwrap().status(), Ok(Status::Complete));
            let [slot, _] = good.to_raw();
            for event in [
                foreign,
                Event::from_raw([slot, 0]),
                Event::from_raw([slot, 999]),
                Event::from_raw([slot + 1, 1]),
            ] {
                assert_eq!(stream.wait(event), Err(Error::StaleHandle));
                assert_eq!(ran.launch(&stream.after(&[event.into()])), Err(Error::StaleHandle));
            }
            assert_eq!(
                ran.launch(&stream.after(&[good.into(); MAX_WAIT_LIST + 1])),
                Err(Error::InvalidSize)
            );
            assert_eq!((stream.finish(), ran.get()), (Ok(()), 9));
        },
    );
}

#[test]
fn events_finish_and_room_are_futures() {
    in_both_modes_with(
        |config| config.stream_commands = 8,
        |bench| {
            let (stream, ran, gate) =
                (bench.stream(), Count::default(), bench.runtime.user_event().unwrap());
            let failed =
                stream.after(&[(&gate).into()]).host_function((), |()| Err(Error::File)).unwrap();
            let event = stream.event(failed).unwrap();
            // A future that is dropped while it waits leaves nothing behind.
            let pending = pin!(event.completion()).poll(&mut Context::from_waker(Waker::noop()));
            assert!(pending.is_pending());
            std::thread::scope(|scope| {
                scope.spawn(|| (std::thread::sleep(MOMENT), gate.complete()));
                block_on(async {
                    for _ in 0..100 {
                        stream.when_room(|| ran.launch(&stream.try_now())).await.unwrap();
                    }
                    assert_eq!(event.completion().await, Err(Error::File));
                    stream.host_function((), |()| Err(Error::HostFailed)).unwrap();
                    assert_eq!(
                        (stream.finish_async().await, ran.get()),
                        (Err(Error::HostFailed), 100)
                    );
                });
            });
        },
    );
}

/// Sleeps until the future's waker is called, so a lost wake-up hangs.
fn block_on(future: impl Future<Output = ()>) {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(std::thread::current()))), pin!(future));
    while future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        std::thread::park();
    }
}
