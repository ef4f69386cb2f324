//! Streams that fail, wait for children, are waited for from their own code, and are dropped early.

use crate::loads::Player;
use aqlite_os_linux::stream::{Launch, Options, Stream};
use aqlite_os_linux::{Error, Grid};
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::channel;

pub fn mishandle(player: &mut Player) {
    let [first, second] = [(); 2].map(|()| {
        let mut options = Options::new();
        options.worker = player.random.bool();
        player.stage.runtime.stream_with(&options).unwrap()
    });
    match player.random.u32(..40) {
        0 => drop_behind_a_user_event(player, first),
        1..14 => fail_some(player, &first, &second),
        14..27 => nest(&first, &second),
        _ => wait_and_drop_in_callbacks(first, second),
    }
}

/// Each kernel runs or is skipped as its dependency says, and `finish` tells of it.
fn fail_some(player: &mut Player, first: &Stream, second: &Stream) {
    let (ran, mut expected, rounds) = (Arc::new(AtomicU32::new(0)), 0, player.random.u32(1..60));
    let mut file = unsafe { std::fs::File::from_raw_fd(libc::memfd_create(c"soak".as_ptr(), 0)) };
    file.write_all(&[1]).unwrap();
    let buffer = first.buffer::<u8>(1).unwrap();
    for _ in 0..rounds {
        let is_past_end = player.random.u32(..8) == 0;
        let read = first.read_file(&buffer, file.as_raw_fd(), is_past_end.into()).unwrap();
        let ran = ran.clone();
        let kernel = move || _ = ran.fetch_add(1, SeqCst);
        second.after(&[read.into()]).launch(Grid::SINGLE, (), move |_, ()| kernel()).unwrap();
        expected += u32::from(!is_past_end);
    }
    drop(file);
    let outcome = if expected < rounds { Err(Error::EndOfFile) } else { Ok(()) };
    assert_eq!((first.finish(), second.finish(), ran.load(SeqCst)), (outcome, outcome, expected));
}

/// Two streams are each other's device queue. Each parent adds its child's 1, or is refused.
fn nest(first: &Stream, second: &Stream) {
    let outcomes = [(first, second), (second, first)].map(|(stream, queue)| {
        let buffer = stream.buffer::<u32>(1).unwrap();
        let launch = Launch::new(Grid::SINGLE).device_queue(queue);
        let parent = stream.launch(launch, buffer.whole(), |group, _| {
            group.launch(Grid::SINGLE, |_, items| items[0] += 1).unwrap();
        });
        (stream, parent.unwrap(), buffer)
    });
    for (stream, parent, buffer) in outcomes {
        let outcome = (stream.wait(parent), buffer.map().unwrap()[0]);
        assert!(matches!(outcome, (Ok(()), 1) | (Err(Error::WouldDeadlock), 0)), "{outcome:?}");
    }
}

fn wait_and_drop_in_callbacks(first: Stream, second: Stream) {
    let ((sender, outcome), own) = (channel(), first.clone());
    let callback = move |_| {
        let on_other = second.marker().and_then(|_| second.finish());
        sender.send((own.finish(), on_other)).unwrap();
    };
    first.event(first.marker().unwrap()).unwrap().on_complete(callback).unwrap();
    drop(first);
    assert_eq!(outcome.recv(), Ok((Err(Error::WouldDeadlock), Ok(()))));
}

fn drop_behind_a_user_event(player: &mut Player, stream: Stream) {
    let (gate, (sender, ran)) = (player.stage.runtime.user_event().unwrap(), channel());
    let kernel = move || sender.send(()).unwrap();
    stream.after(&[(&gate).into()]).launch(Grid::SINGLE, (), move |_, ()| kernel()).unwrap();
    drop(stream);
    gate.complete();
    assert_eq!(ran.recv(), Ok(()));
}
