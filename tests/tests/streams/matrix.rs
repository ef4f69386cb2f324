//! Every call of a stream that waits, from every kind of callback, with threads and in poll mode.

use crate::{Bench, Count, in_all_modes_with, in_both_modes};
use aqlite_os_linux::abi::Condition;
use aqlite_os_linux::stream::{Buffer, Stream};
use aqlite_os_linux::{Error, Grid, Order, Result, Wait};
use std::sync::{Arc, Mutex, mpsc};

const COMMANDS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Context {
    Kernel,
    HostFunction,
    Callback,
    ClosureDrop,
    /// The same, on the thread that runs the host functions.
    ServersDrop,
    Interceptor,
    Handler,
}

/// A call that waits for the stream's newest work, or for room behind it.
type Call = fn(&Stream, &Buffer<u32>) -> Result<()>;

const CALLS: [(&str, Call); 10] = [
    ("finish", |stream, _| stream.finish()),
    ("flush", |stream, _| {
        stream.host_function((), |()| Ok(())).and_then(|_| stream.flush(Wait::FOREVER))
    }),
    ("wait", |stream, _| stream.wait(stream.marker()?)),
    ("drained", |stream, _| stream.drained().marker().map(drop)),
    ("enqueue", |stream, _| (0..3 * COMMANDS).try_for_each(|_| stream.marker().map(drop))),
    ("on_complete", |stream, _| {
        let event = stream.event(stream.marker()?)?;
        (0..3 * COMMANDS).try_for_each(|_| event.on_complete(|_| ()))
    }),
    ("map", |stream, buffer| {
        stream.fill(buffer, &[7])?;
        Ok(assert_eq!(buffer.map()?[0], 7))
    }),
    ("read", |stream, buffer| {
        let mut items = [0];
        stream.fill(buffer, &[9])?;
        stream.read(buffer, &mut items).map(|()| assert_eq!(items, [9]))
    }),
    ("write", |stream, buffer| stream.write(buffer, &vec![1; buffer.len()]).map(drop)),
    ("patch", |stream, _| {
        let mut recording = stream.recording(1024)?;
        let node = recording.launch(Grid::SINGLE, (), 0u32, |_, (), _| ())?;
        stream.replay(&recording)?;
        recording.patch(&node, 1)
    }),
];

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Makes `call` on `target` from a callback of `own`, and returns its outcome.
fn outcome_in(
    bench: &Bench,
    context: Context,
    own: &Stream,
    target: &Stream,
    call: Call,
) -> Result<()> {
    let (buffer, (sender, outcome)) = (target.buffer::<u32>(16 << 10).unwrap(), mpsc::channel());
    let (done, target) = (bench.runtime.signal(1).unwrap(), target.clone());
    let parts = Arc::new(Mutex::new(Some((target, buffer, sender, done.clone()))));
    let once = move || {
        let taken = parts.lock().unwrap().take();
        if let Some((target, buffer, sender, done)) = taken {
            sender.send(call(&target, &buffer)).unwrap();
            drop(target);
            done.store(0, Order::Release);
        }
    };
    let signal = bench.runtime.signal(0).unwrap();
    match context {
        Context::Kernel => _ = own.launch(Grid::SINGLE, (), move |_, ()| once()).unwrap(),
        Context::HostFunction => _ = own.host_function((), move |()| Ok(once())).unwrap(),
        Context::Callback => {
            own.event(own.marker().unwrap()).unwrap().on_complete(move |_| once()).unwrap()
        }
        Context::ClosureDrop => {
            let held = OnDrop(once);
            own.launch(Grid::SINGLE, (), move |_, ()| _ = &held).unwrap();
            own.finish().unwrap();
        }
        Context::ServersDrop => {
            let (held, gate) = (OnDrop(once), bench.runtime.user_event().unwrap());
            own.after(&[(&gate).into()]).launch(Grid::SINGLE, (), move |_, ()| _ = &held).unwrap();
            own.host_function((), |()| Ok(())).unwrap();
            gate.complete();
        }
        Context::Interceptor => {
            own.queue().observe(move |_, _| once()).unwrap();
            own.marker().unwrap();
        }
        Context::Handler => {
            _ = bench
                .runtime
                .add_handler(&signal, Condition::Equal, 0, move |_| (once(), false).1)
                .unwrap()
        }
    }
    done.wait_for_completion().unwrap();
    outcome.recv().unwrap()
}

fn check(context: Context, refused_on_own_stream: &'static [&'static str]) {
    in_all_modes_with(
        |config| {
            (config.stream_commands, config.stream_kernarg_bytes, config.workers) =
                (COMMANDS, 16 << 10, 1)
        },
        move |bench| {
            for (name, call) in CALLS {
                let queue = bench.runtime.intercept(bench.runtime.queue().unwrap()).unwrap();
                let (own, other) =
                    (bench.runtime.stream_on(queue, &bench.options).unwrap(), bench.stream());
                assert_eq!(
                    outcome_in(&bench, context, &own, &other, call),
                    Ok(()),
                    "{name} on another stream"
                );
                let expected =
                    refused_on_own_stream.contains(&name).then_some(Error::WouldDeadlock);
                let outcome = outcome_in(&bench, context, &own, &own, call).err();
                // Beside a drop the server may run the callbacks as they come, so that none waits.
                let is_drop = matches!(context, Context::ClosureDrop | Context::ServersDrop);
                let kept_up = is_drop && (name, outcome) == ("on_complete", None);
                assert!(kept_up || outcome == expected, "{name} on its own: {outcome:?}");
                assert_eq!((own.finish(), other.finish()), (Ok(()), Ok(())), "after {name}");
            }
        },
    );
}

const ALL: &[&str] = &[
    "finish",
    "flush",
    "wait",
    "drained",
    "enqueue",
    "on_complete",
    "map",
    "read",
    "write",
    "patch",
];

#[test]
fn from_a_kernel() {
    check(Context::Kernel, ALL);
}

#[test]
fn from_a_host_function() {
    check(Context::HostFunction, ALL);
}

#[test]
fn from_an_interceptor() {
    check(Context::Interceptor, ALL);
}

#[test]
fn from_a_callback() {
    check(Context::Callback, &["finish", "flush", "drained", "on_complete", "read", "write"]);
}

#[test]
fn from_a_closures_drop() {
    for context in [Context::ClosureDrop, Context::ServersDrop] {
        check(context, &["finish", "drained", "enqueue", "on_complete", "read", "write"]);
    }
}

#[test]
fn from_a_signal_handler() {
    check(Context::Handler, &[]);
}

#[test]
fn a_wait_for_a_stream_that_waits_for_the_caller_is_refused() {
    in_all_modes_with(
        |_| (),
        |bench| {
            for context in [Context::Kernel, Context::HostFunction] {
                let ([own, other], (sender, outcome)) =
                    ([bench.stream(), bench.stream()], mpsc::channel());
                let (gate, target) = (bench.runtime.user_event().unwrap(), other.clone());
                let (call, gated) =
                    (move || sender.send(target.finish()).unwrap(), [(&gate).into()]);
                let event = match context {
                    Context::Kernel => {
                        own.after(&gated).launch(Grid::SINGLE, (), move |_, ()| call())
                    }
                    _ => own.after(&gated).host_function((), move |()| Ok(call())),
                };
                other.after(&[event.unwrap().into()]).marker().unwrap();
                gate.complete();
                assert_eq!(
                    (other.finish(), outcome.recv()),
                    (Ok(()), Ok(Err(Error::WouldDeadlock)))
                );
            }
        },
    );
}

#[test]
fn of_two_callers_that_finish_each_others_streams_one_is_refused() {
    use Context::{HostFunction, Kernel};
    in_both_modes(|bench| {
        for contexts in [[HostFunction; 2], [Kernel; 2], [Kernel, HostFunction]] {
            let ([a, b], started, (sender, outcomes)) =
                ([bench.stream(), bench.stream()], Count::default(), mpsc::channel());
            for ((stream, other), context) in
                [(&a, b.clone()), (&b, a.clone())].into_iter().zip(contexts)
            {
                let (started, sender) = (started.clone(), sender.clone());
                let call = move || {
                    started.add();
                    started.reach(2);
                    sender.send(other.finish()).unwrap();
                };
                match context {
                    Kernel => stream.launch(Grid::SINGLE, (), move |_, ()| call()).unwrap(),
                    _ => stream.host_function((), move |()| Ok(call())).unwrap(),
                };
            }
            assert_eq!((a.finish(), b.finish()), (Ok(()), Ok(())));
            assert_eq!(outcomes.recv(), Ok(Err(Error::WouldDeadlock)));
        }
    });
}

#[test]
fn a_callback_that_blocks_holds_up_no_later_kernel() {
    in_both_modes(|bench| {
        let (stream, started, ran) = (bench.stream(), Count::default(), Count::default());
        let (begin, end) = (started.clone(), ran.clone());
        let event = stream.event(stream.marker().unwrap()).unwrap();
        event.on_complete(move |_| (begin.add(), end.reach(1)).1).unwrap();
        started.reach(1);
        ran.launch(&stream).unwrap();
        ran.reach(1);

        // A wait in the callback sends on a kernel that a user event had held.
        let (gate, done) = (bench.runtime.user_event().unwrap(), bench.runtime.signal(1).unwrap());
        let (begin, awaited, set) = (started.clone(), done.clone(), done.clone());
        event
            .on_complete(move |_| (begin.add(), awaited.wait_for_completion().unwrap()).1)
            .unwrap();
        stream
            .after(&[(&gate).into()])
            .launch(Grid::SINGLE, (), move |_, ()| set.store(0, Order::Release))
            .unwrap();
        started.reach(2);
        gate.complete();
        assert_eq!(done.wait_for_completion(), Ok(()));
    });
}
