//! Rounds in which work fails beside healthy work, and in which callbacks wait.

use crate::loads::Player;
use aqlite_os_linux::abi::{Barrier, Packet};
use aqlite_os_linux::*;

/// Some queues count down one signal behind one gate, and some of those are closed first.
pub fn share_a_failure(player: &mut Player) {
    let (runtime, count) = (&player.stage.runtime, player.random.i64(1..5));
    let done = runtime.signal(0).unwrap();
    for _ in 0..3 {
        let gate = runtime.signal(1).unwrap();
        done.swap(count, Order::Relaxed);
        let packets: [Packet; 2] = [
            Barrier::and([gate.handle()]).into(),
            Barrier::and([]).completion(done.handle()).into(),
        ];
        let mut queues = Vec::from_iter(
            (0..count).map(|_| runtime.queue_with(&QueueOptions::with_size(4)).unwrap()),
        );
        queues.iter().for_each(|queue| _ = unsafe { queue.submit(&packets) }.unwrap());
        let closed = queues.drain(..player.random.usize(..=queues.len())).count() as i64;
        gate.store(0, Order::Release);
        let expected = if closed == 0 { Ok(()) } else { Err(Error::Closed) };
        assert_eq!((done.wait_for_completion(), done.load(Order::Relaxed)), (expected, closed));
    }
}

/// An interceptor waits for what it has written past the ring, and a handler waits for that queue
/// and then drops it.
pub fn wait_in_callbacks(player: &mut Player) {
    let (runtime, padding) = (&player.stage.runtime, player.random.usize(..20));
    let queue = runtime.queue_with(&QueueOptions::with_size(4)).unwrap();
    let queue = runtime.intercept(queue).unwrap();
    let [written, passed, done] = [1, 1, 1].map(|value| runtime.signal(value).unwrap());
    let write = move |packets: &[Packet], writer: &mut Writer<'_, '_>| {
        (0..padding).for_each(|_| writer.write(&[Barrier::and([]).into()]).unwrap());
        writer.write(&[Barrier::and([]).completion(written.handle()).into()]).unwrap();
        written.wait_for_completion().unwrap();
        writer.write(packets).unwrap();
    };
    unsafe { queue.attach(write) }.unwrap();
    let mut kept = Some(Box::new((queue, passed, done.clone())));
    let handler = move |_| {
        let (queue, passed, done) = *kept.take().unwrap();
        unsafe { queue.submit(&[Barrier::and([]).completion(passed.handle()).into()]) }.unwrap();
        passed.wait_for_completion().unwrap();
        drop(queue);
        done.store(0, Order::Release);
        false
    };
    runtime.add_handler(&done, Condition::Equal, 1, handler).unwrap();
    done.wait_for_completion().unwrap();
}
