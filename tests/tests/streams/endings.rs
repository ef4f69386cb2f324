//! Drops and shut-downs end, in any order and from any context.

use crate::{Count, MOMENT, in_all_modes, in_both_modes, in_both_modes_with};
use aqlite_os_linux::abi::Condition;
use aqlite_os_linux::stream::{Launch, Stream};
use aqlite_os_linux::{Error, Grid, Order, Runtime, Wait};
use std::sync::{Arc, Mutex, mpsc};

fn wait_until(runtime: &Runtime, mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        runtime.poll();
        std::thread::sleep(MOMENT / 20);
    }
}

#[test]
fn an_early_return_cancels_what_waits_for_a_user_event() {
    in_all_modes(|bench| {
        let ran = Count::default();
        let job = || -> Result<(), Error> {
            let input = bench.runtime.user_event()?;
            let (first, second) = (bench.stream(), bench.stream());
            let mut recording = first.recording(1024)?;
            let count = ran.clone();
            recording.launch(Grid::SINGLE, (), (), move |_, (), ()| count.add())?;
            let replayed = first.after(&[(&input).into()]).replay(&recording)?;
            let (last, held) = (ran.launch(&second.after(&[replayed.into()]))?, ran.clone());
            second.event(last)?.on_complete(move |_| drop(held))?;
            Err(Error::File)
        };
        assert_eq!(job(), Err(Error::File));
        wait_until(&bench.runtime, || Arc::strong_count(&ran.0) == 1);
        assert_eq!(ran.get(), 0);
    });
}

#[test]
fn a_stream_that_is_dropped_behind_a_signal_runs_when_that_is_set_and_then_ends() {
    for by_value in [false, true] {
        in_both_modes_with(
            |config| (config.streams, config.poll_mode) = (1, by_value),
            move |bench| {
                let (stream, ran, gate) =
                    (bench.stream(), Count::default(), bench.runtime.signal(1).unwrap());
                match by_value {
                    true => stream.wait_signal(&gate, -1, Condition::Equal, 0).unwrap(),
                    false => stream.after(&[(&gate).into()]).marker().unwrap(),
                };
                ran.launch(&stream).unwrap();
                drop(stream);
                assert_eq!(
                    (ran.get(), bench.runtime.stream().err()),
                    (0, Some(Error::TooManyStreams))
                );
                gate.store(0, Order::Release);
                wait_until(&bench.runtime, || bench.runtime.stream().is_ok());
                assert_eq!(ran.get(), 1);
            },
        );
    }
}

#[test]
fn a_drop_waits_for_slow_work_on_other_streams() {
    in_both_modes(|bench| {
        let (slow, stream, ran) = (bench.stream(), bench.stream(), Count::default());
        let event = slow.launch(Grid::SINGLE, (), |_, ()| std::thread::sleep(MOMENT * 40)).unwrap();
        ran.launch(&stream.after(&[event.into()])).unwrap();
        drop(stream);
        assert_eq!(ran.get(), 1);
    });
}

#[test]
fn two_host_functions_may_drop_each_others_streams() {
    in_both_modes(|bench| {
        let (streams, started, ended) =
            ([bench.stream(), bench.stream()], Count::default(), Count::default());
        for (stream, other) in
            [(&streams[0], streams[1].clone()), (&streams[1], streams[0].clone())]
        {
            let (started, ended) = (started.clone(), ended.clone());
            let function = move |()| {
                started.add();
                started.reach(3);
                drop(other);
                Ok(ended.add())
            };
            stream.host_function((), function).unwrap();
        }
        drop(streams);
        started.add();
        ended.reach(2);
    });
}

#[test]
fn a_streams_thread_ends_with_it() {
    in_both_modes(|bench| {
        for from_itself in [false, true] {
            let (stream, (sender, id), go) = (bench.stream(), mpsc::channel(), Count::default());
            let (own, wait) = (from_itself.then(|| stream.clone()), go.clone());
            let function = move |()| {
                wait.reach(own.iter().count());
                // SAFETY: always allowed.
                Ok(sender.send(unsafe { libc::gettid() }).unwrap())
            };
            stream.host_function((), function).unwrap();
            drop(stream);
            go.add();
            let task = format!("/proc/self/task/{}", id.recv().unwrap());
            wait_until(&bench.runtime, || !std::fs::exists(&task).unwrap());
        }
    });
}

#[test]
fn shut_down_calls_a_callback_that_holds_its_own_stream() {
    in_all_modes(|bench| {
        let (stream, never, called) =
            (bench.stream(), bench.runtime.user_event().unwrap(), Count::default());
        let event = stream.after(&[(&never).into()]).marker().unwrap();
        let held = (stream.clone(), called.clone());
        let callback = move |how| {
            assert_eq!((how, held.0.query()), (Err(Error::ShutDown), Ok(false)));
            held.1.add();
        };
        stream.event(event).unwrap().on_complete(callback).unwrap();
        drop((stream, bench));
        assert_eq!((called.get(), Arc::strong_count(&called.0)), (1, 1));
    });
}

#[test]
fn shut_down_ends_parents_that_wait_for_each_others_streams() {
    in_all_modes(|bench| {
        let ([a, b], never) =
            ([bench.stream(), bench.stream()], bench.runtime.user_event().unwrap());
        let held = Count::default();
        let parent = |on: &Stream, queue: &Stream| {
            let held = held.clone();
            on.launch(Launch::new(Grid::SINGLE).device_queue(queue), (), move |_, ()| held.add())
                .unwrap()
        };
        a.after(&[(&never).into()]).marker().unwrap();
        parent(&a, &b);
        let waiting = parent(&b, &a);
        wait_until(&bench.runtime, || held.get() == 1);
        assert_eq!(b.event(waiting).unwrap().wait(MOMENT), Err(Error::Timeout));
        drop((a, b, bench));
        assert_eq!(Arc::strong_count(&held.0), 1);
    });
}

#[test]
fn a_host_function_may_drop_the_runtime_while_another_waits_for_it() {
    in_both_modes(|bench| {
        let ([first, second], (sender, outcome)) =
            ([bench.stream(), bench.stream()], mpsc::channel());
        let (started, runtime) = (Count::default(), Mutex::new(Some(bench.runtime)));
        let (own, wait) = (first.clone(), started.clone());
        let shut_down = move |()| {
            wait.reach(1);
            Ok(drop(runtime.lock().unwrap().take()))
        };
        first.host_function((), shut_down).unwrap();
        let waiter = move |()| {
            started.add();
            Ok(sender.send(own.finish()).unwrap())
        };
        second.host_function((), waiter).unwrap();
        assert_eq!(outcome.recv(), Ok(Err(Error::ShutDown)));
        assert_eq!(first.finish_within(Wait::FOREVER), Err(Error::ShutDown));
    });
}

#[test]
fn a_stream_is_dropped_while_its_host_function_waits_for_the_program() {
    in_both_modes(|bench| {
        let (stream, ran, gate) =
            (bench.stream(), Count::default(), bench.runtime.signal(1).unwrap());
        let awaited = gate.clone();
        stream
            .host_function((), move |()| awaited.wait(Condition::Equal, 0, Wait::FOREVER).map(drop))
            .unwrap();
        ran.launch(&stream).unwrap();
        drop(stream);
        assert_eq!(ran.get(), 0);
        gate.store(0, Order::Release);
        wait_until(&bench.runtime, || ran.get() == 1);
    });
}

#[test]
fn in_poll_mode_a_wait_that_holds_up_a_drop_is_refused() {
    for form in ["kernel", "host function", "finish"] {
        in_both_modes_with(
            |config| config.poll_mode = true,
            move |bench| {
                let (signal, gate) =
                    (bench.runtime.signal(1).unwrap(), bench.runtime.user_event().unwrap());
                let (stream, held, (sender, outcome)) =
                    (bench.stream(), bench.stream(), mpsc::channel());
                held.after(&[(&gate).into()]).marker().unwrap();
                let awaited = held.clone();
                let wait = move || {
                    let result = match form {
                        "finish" => awaited.finish(),
                        _ => signal.wait(Condition::Equal, 0, Wait::FOREVER).map(drop),
                    };
                    sender.send(result).unwrap();
                };
                match form {
                    "kernel" => stream.launch(Grid::SINGLE, (), move |_, ()| wait()),
                    _ => stream.host_function((), move |()| Ok(wait())),
                }
                .unwrap();
                drop(stream);
                assert_eq!(outcome.try_recv(), Ok(Err(Error::WouldDeadlock)), "{form}");
                gate.complete();
            },
        );
    }
}
