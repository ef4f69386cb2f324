//! Parents wait for their children as a state, and cycles through them end.

use crate::{Count, in_all_modes, in_both_modes_with};
use aqlite_os_linux::stream::{Launch, Stream};
use aqlite_os_linux::{Error, Grid};

fn parent_of(queue: &Stream) -> Launch<'_> {
    Launch::new(Grid::SINGLE).device_queue(queue)
}

#[test]
fn polling_returns_while_a_parents_device_queue_is_held() {
    in_both_modes_with(
        |config| config.poll_mode = true,
        |bench| {
            let ([a, b], gate) =
                ([bench.stream(), bench.stream()], bench.runtime.user_event().unwrap());
            b.after(&[(&gate).into()]).marker().unwrap();
            let ran = Count::default();
            a.launch(parent_of(&b), (), |_, ()| ()).unwrap();
            ran.launch(&a).unwrap();
            while bench.runtime.poll() {}
            assert_eq!(ran.get(), 0);
            gate.complete();
            while bench.runtime.poll() {}
            assert_eq!(ran.get(), 1);
        },
    );
}

#[test]
fn a_poll_returns_though_each_host_function_enqueues_another() {
    fn again(stream: Stream, calls: Count) {
        let own = stream.clone();
        _ = stream.host_function((), move |()| Ok((calls.add(), again(own, calls)).1));
    }
    in_both_modes_with(
        |config| config.poll_mode = true,
        |bench| {
            let calls = Count::default();
            again(bench.stream(), calls.clone());
            assert!(bench.runtime.poll() && (1..1000).contains(&calls.get()));
        },
    );
}

#[test]
fn a_command_on_the_device_queue_that_waits_for_the_parent_fails() {
    in_all_modes(|bench| {
        for is_direct in [true, false] {
            let [a, b, between] = [(); 3].map(|()| bench.stream());
            let (gate, ran) = (bench.runtime.user_event().unwrap(), Count::default());
            let child = ran.clone();
            let parent = a.after(&[(&gate).into()]).launch(parent_of(&b), (), move |group, ()| {
                let child = child.clone();
                group.launch(Grid::SINGLE, move |_, ()| child.add()).unwrap();
            });
            let mut awaited = parent.unwrap();
            if !is_direct {
                awaited = between.after(&[awaited.into()]).marker().unwrap();
            }
            b.after(&[awaited.into()]).marker().unwrap();
            gate.complete();
            assert_eq!((a.finish(), b.finish(), ran.get()), (Ok(()), Err(Error::WouldDeadlock), 1));
            _ = between.finish();
        }
    });
}

#[test]
fn a_read_on_the_device_queue_gets_what_the_children_wrote() {
    in_all_modes(|bench| {
        let [a, b] = [bench.stream(), bench.stream()];
        let (buffer, mut result) = (a.buffer::<u32>(1).unwrap(), [0]);
        a.launch(parent_of(&b), buffer.whole(), |group, _| {
            group.launch(Grid::SINGLE, |_, items| items[0] = 7).unwrap();
        })
        .unwrap();
        assert_eq!((b.read(&buffer, &mut result), result), (Ok(()), [7]));
    });
}

#[test]
fn of_two_parents_on_each_others_streams_each_runs_or_is_reported() {
    in_all_modes(|bench| {
        for _ in 0..50 {
            let ([a, b], ran) = ([bench.stream(), bench.stream()], Count::default());
            for (stream, queue) in [(&a, &b), (&b, &a)] {
                let ran = ran.clone();
                stream.launch(parent_of(queue), (), move |_, ()| ran.add()).unwrap();
            }
            let refused = [a, b].map(|stream| stream.finish() == Err(Error::WouldDeadlock));
            assert_eq!(ran.get() + refused.iter().filter(|&&it| it).count(), 2);
        }
    });
}

#[test]
fn a_long_chain_of_device_queues_ends_on_a_small_stack() {
    for poll_mode in [false, true] {
        in_both_modes_with(
            |config| (config.poll_mode, config.stack_bytes) = (poll_mode, 64 << 10),
            |bench| {
                let (streams, ran) =
                    (Vec::from_iter((0..200).map(|_| bench.stream())), Count::default());
                let gate = bench.runtime.user_event().unwrap();
                ran.launch(&streams[199].after(&[(&gate).into()])).unwrap();
                for pair in streams.windows(2).rev() {
                    pair[0].launch(parent_of(&pair[1]), (), |_, ()| ()).unwrap();
                }
                gate.complete();
                assert_eq!((streams[0].finish(), ran.get()), (Ok(()), 1));
            },
        );
    }
}
