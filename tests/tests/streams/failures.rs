//! No failure goes unreported, no success turns into one, and a refusal has no effect.

use crate::{Count, in_both_modes, in_both_modes_with};
use aqlite_os_linux::abi::Condition;
use aqlite_os_linux::stream::{Enqueue, Event, Options, Status};
use aqlite_os_linux::{Config, Error, Grid, QueueOptions, Runtime, Wait};

fn fail(on: &Enqueue<'_>, cause: Error) -> Event {
    on.host_function((), move |()| Err(cause)).unwrap()
}

#[test]
fn finish_reports_each_cause_once_and_the_stream_goes_on() {
    in_both_modes(|bench| {
        let (stream, other, ran) = (bench.stream(), bench.stream(), Count::default());
        let first = fail(&stream, Error::HostFailed);
        fail(&stream, Error::File);
        ran.launch(&stream.after(&[first.into()])).unwrap();
        ran.launch(&other.after(&[first.into()])).unwrap();
        // None of these reports a failure, so none may use one up.
        stream.drained().marker().unwrap();
        stream.buffer::<u8>(1).unwrap();
        while !stream.query().unwrap() {}
        let reports = [(); 3].map(|()| stream.finish());
        assert_eq!(reports, [Err(Error::HostFailed), Err(Error::File), Ok(())]);
        assert_eq!([other.finish(), other.finish()], [Err(Error::HostFailed), Ok(())]);
        assert_eq!((stream.wait(first), ran.get()), (Err(Error::HostFailed), 0));
    });
}

#[test]
fn finish_leaves_out_what_an_event_or_a_callback_has_reported() {
    in_both_modes(|bench| {
        let (stream, gate) = (bench.stream(), bench.runtime.user_event().unwrap());
        let causes = [Error::File, Error::EndOfFile, Error::Driver, Error::File];
        let [waited, asked, called, _] =
            causes.map(|it| fail(&stream.after(&[(&gate).into()]), it));
        stream
            .event(called)
            .unwrap()
            .on_complete(|how| assert_eq!(how, Err(Error::Driver)))
            .unwrap();
        gate.complete();
        assert_eq!(stream.wait(waited), Err(Error::File));
        while stream.event(asked).unwrap().status() != Ok(Status::Failed(Error::EndOfFile)) {}
        assert_eq!([stream.finish(), stream.finish()], [Err(Error::File), Ok(())]);
    });
}

#[test]
fn a_new_stream_does_not_inherit_the_failures_of_its_slot() {
    in_both_modes_with(
        |config| config.streams = 1,
        |bench| {
            let event = fail(&bench.stream(), Error::Cancelled);
            let stream = bench.stream();
            assert_eq!((stream.finish(), stream.wait(event)), (Ok(()), Err(Error::Cancelled)));
        },
    );
}

#[test]
fn old_events_keep_their_outcome_among_many_failures() {
    in_both_modes_with(
        |config| config.stream_commands = 8,
        |bench| {
            let (stream, ran, skipped) = (bench.stream(), Count::default(), Count::default());
            fail(&stream, Error::EndOfFile);
            let (good, bad) = (stream.marker().unwrap(), fail(&stream, Error::File));
            let mut successes: Vec<Event> = Vec::new();
            for _ in 0..200 {
                skipped.launch(&stream.after(&[bad.into()])).unwrap();
                successes.push(ran.launch(&stream.after(&[good.into()])).unwrap());
            }
            // The first failure has long been forgotten, but is still reported.
            let reports = [(); 3].map(|()| stream.finish());
            assert_eq!(reports, [Err(Error::EndOfFile), Err(Error::File), Ok(())]);
            assert_eq!((ran.get(), skipped.get(), stream.wait(bad)), (200, 0, Err(Error::File)));
            assert_eq!(successes.into_iter().try_for_each(|event| stream.wait(event)), Ok(()));
        },
    );
}

#[test]
fn what_needs_a_thread_that_cannot_start_is_refused() {
    let mut config = Config::new();
    config.stack_bytes = usize::MAX;
    let runtime = Runtime::with_config(&config).unwrap();
    let (doorbell, user) = (runtime.signal(0).unwrap(), runtime.user_event().unwrap());
    let open = |options: &Options<'_>| {
        let (queue, consumer) = runtime.soft_queue(&QueueOptions::new(), &doorbell).unwrap();
        runtime.stream_on(queue, options).map(|stream| (stream, consumer))
    };
    let mut worker = Options::new();
    worker.worker = true;
    assert_eq!(open(&worker).err(), Some(Error::NoThread));

    let (stream, _consumer) = open(&Options::new()).unwrap();
    let (event, held) = (stream.marker().unwrap(), Count::default());
    let (captured, also_captured) = (held.clone(), held.clone());
    let refusals = [
        stream.host_function((), move |()| Ok(captured.add())).err(),
        stream.after(&[(&user).into()]).marker().err(),
        stream.try_now().marker().err(),
        stream.write_signal(&doorbell, 5).err(),
        stream.event(event).unwrap().on_complete(move |_| also_captured.add()).err(),
    ];
    assert_eq!(refusals, [Some(Error::NoThread); 5]);
    assert_eq!((stream.last(), std::sync::Arc::strong_count(&held.0)), (Some(event), 1));
    stream.queue().close();
}

#[test]
fn a_stream_holds_a_callback_for_each_command_and_then_refuses_a_try() {
    in_both_modes_with(
        |config| config.stream_commands = 2048,
        |bench| {
            let (stream, gate, calls) =
                (bench.stream(), bench.runtime.user_event().unwrap(), Count::default());
            let event = stream.event(stream.after(&[(&gate).into()]).marker().unwrap()).unwrap();
            let callback = || {
                let calls = calls.clone();
                move |_| calls.add()
            };
            (0..2048).try_for_each(|_| event.try_on_complete(callback())).unwrap();
            assert_eq!(event.try_on_complete(callback()), Err(Error::WouldBlock));
            assert_eq!(
                event.on_complete_within(Wait::nanoseconds(1000), callback()),
                Err(Error::Timeout)
            );
            gate.complete();
            assert_eq!((stream.finish(), calls.get()), (Ok(()), 2048));
        },
    );
}

#[test]
fn a_command_that_a_recording_refuses_leaves_no_buffer_in_it() {
    in_both_modes(|bench| {
        let stream = bench.stream();
        let (mut recording, buffer) =
            (stream.recording(64).unwrap(), stream.buffer::<u8>(1).unwrap());
        assert_eq!(recording.fill(&buffer, &[1]), Err(Error::RecordingFull));
        let _mapped = buffer.map().unwrap();
        assert_eq!(stream.wait(stream.replay(&recording).unwrap()), Ok(()));
    });
}

#[test]
fn the_axes_that_a_grid_does_not_use_are_ignored() {
    in_both_modes(|bench| {
        let stream = bench.stream();
        let out = stream.buffer::<u32>(8).unwrap();
        let grid = Grid { dimensions: 1, ..Grid::new_3d([4, 0, 9], [1, 0, 3]) };
        stream.launch(grid, out.chunks(1), |_, out| out[0] += 1).unwrap();
        assert_eq!(*out.map().unwrap(), [1, 1, 1, 1, 0, 0, 0, 0]);
    });
}

#[test]
fn a_signal_whose_write_is_lost_fails() {
    for traps in [false, true] {
        crate::in_all_modes(move |bench| {
            let (stream, written) = (bench.stream(), bench.runtime.signal(1).unwrap());
            let gate = bench.runtime.user_event().unwrap();
            if traps {
                stream
                    .after(&[(&gate).into()])
                    .launch(Grid::SINGLE, (), |group, ()| group.trap())
                    .unwrap();
            }
            stream.after(&[(&gate).into()]).write_signal(&written, 0).unwrap();
            match traps {
                true => gate.complete(),
                false => drop(gate),
            }
            let outcome = written.wait(Condition::Equal, 0, std::time::Duration::from_secs(60));
            assert_eq!(outcome, Err(Error::DependencyFailed));
        });
    }
}

#[test]
fn mapping_a_buffer_reports_the_failure_of_its_writer_once() {
    crate::in_all_modes(|bench| {
        let stream = bench.stream();
        let buffer = stream.buffer::<u32>(4).unwrap();
        let gate = bench.runtime.user_event().unwrap();
        stream.after(&[(&gate).into()]).write(&buffer, &[1; 4]).unwrap();
        drop(gate);
        assert_eq!(buffer.map().err(), Some(Error::Cancelled));
        assert_eq!(*buffer.map().unwrap(), [0; 4]);

        stream.launch(Grid::SINGLE, buffer.chunks(4), |group, _| group.trap()).unwrap();
        assert_eq!(buffer.map().err(), Some(Error::KernelTrap));
        assert_eq!(*buffer.map().unwrap(), [0; 4]);
    });
}

#[test]
fn a_host_function_cannot_wait_for_a_later_write_of_its_stream() {
    crate::in_all_modes(|bench| {
        let (stream, signal) = (bench.stream(), bench.runtime.signal(1).unwrap());
        let (gate, awaited) = (bench.runtime.user_event().unwrap(), signal.clone());
        let wait = move |()| awaited.wait(Condition::Equal, 0, Wait::FOREVER).map(drop);
        stream.after(&[(&gate).into()]).host_function((), wait).unwrap();
        stream.write_signal(&signal, 0).unwrap();
        gate.complete();
        assert!(stream.finish().is_err());
        assert_eq!(signal.wait(Condition::Equal, 0, Wait::NONE), Ok(0));
    });
}
