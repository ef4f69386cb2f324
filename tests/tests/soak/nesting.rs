//! Kernels that dispatch and wait, scopes that are left early, and grids that workers steal from.

use crate::loads::Player;
use aqlite_os_linux::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Adds 1 to every item, through `depth` levels of dispatches on `queues` in turn.
fn increment(queues: &[Queue], depth: usize, items: &mut [u8]) {
    let Some(below) = depth.checked_sub(1) else {
        return items.iter_mut().for_each(|item| *item += 1);
    };
    let (queue, chunk) = (&queues[depth % queues.len()], items.len().div_ceil(3));
    queue.for_each_chunk(items, chunk, |_, part| increment(queues, below, part)).unwrap();
}

pub fn nest(player: &mut Player) {
    let (runtime, random) = (&player.stage.runtime, &mut player.random);
    let queue = |_| runtime.queue_with(&QueueOptions::with_size(16)).unwrap();
    let queues: Vec<Queue> = (0..random.usize(1..4)).map(queue).collect();
    let priorities = [Priority::Low, Priority::Normal, Priority::High];
    queues[0].set_priority(priorities[random.usize(..3)]).unwrap();
    let mut items = vec![0; random.usize(1..2000)];
    increment(&queues, random.usize(1..5), &mut items);
    queues[0].for_each_chunk(&mut items, 1, |_, item| item[0] += 1).unwrap();
    assert!(items.iter().all(|&item| item == 2), "a workgroup is lost or repeated");

    // Kernels that wait for a gate, which the scope either opens or forgets.
    let (gate, opens, workgroups) = (runtime.signal(1).unwrap(), random.bool(), random.u32(1..6));
    let (passed, inside) = (AtomicU64::new(0), AtomicU64::new(0));
    let outcome = queues[0].scope(|scope| {
        scope.launch(Grid::new_1d(workgroups, 1), |_| {
            inside.fetch_add(1, Relaxed);
            match gate.wait_for_completion() {
                Ok(()) => _ = passed.fetch_add(1, Relaxed),
                Err(cause) => assert_eq!(cause, Error::Cancelled),
            }
            inside.fetch_sub(1, Relaxed);
        })?;
        queues[queues.len() - 1].run(Grid::SINGLE, |_| ())?;
        opens.then(|| gate.store(0, Order::Release)).ok_or(Error::Timeout)
    });
    let expected = if opens { (true, workgroups.into(), 0) } else { (false, 0, 0) };
    assert_eq!((outcome.is_ok(), passed.into_inner(), inside.into_inner()), expected);
}
