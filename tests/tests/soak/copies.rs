//! Chains of asynchronous copies, which share signals, meet failures, and are cut short.

use crate::loads::Player;
use aqlite_os_linux::system::{System, Transfer};
use aqlite_os_linux::{Condition, Config, Error, Order, Signal};

/// Copies one buffer along a chain of others, with each link in two halves that share a signal.
pub fn chain(player: &mut Player) {
    let random = &mut player.random;
    let mut config = Config::new();
    (config.signals, config.queues, config.handlers, config.copies) = (64, 4, 64, 16);
    (config.workers, config.poll_mode) = (2, random.u8(..4) == 0);
    let system = System::new(&config).unwrap();
    let (half, links, byte) = (1 << random.u32(..20), random.usize(1..8), random.u8(1..));
    let mut buffers: Vec<Vec<u8>> = (0..=links).map(|_| vec![0; 2 * half]).collect();
    buffers[0].fill(byte);
    let signals: Vec<Signal> = (0..=links).map(|_| system.runtime().signal(2).unwrap()).collect();
    for (link, offset) in (0..links).flat_map(|link| [(link, 0), (link, half)]) {
        let [from, to] = [link, link + 1].map(|it| buffers[it].as_mut_ptr() as usize + offset);
        let (copy, after) = (Transfer::copy(to, from, half), [signals[link].handle()]);
        unsafe { system.transfer_async(&copy, &after, &signals[link + 1]) }.unwrap();
    }

    let (first, last) = (signals[0].clone(), signals[links].clone());
    match random.u8(..4) {
        0 => {
            first.fail(Error::KernelTrap);
            assert_eq!(last.wait_for_completion(), Err(Error::DependencyFailed));
            assert!(buffers[1..].iter().flatten().all(|&it| it == 0), "a failed copy wrote");
        }
        1 => {
            first.store(0, Order::Release);
            system.stop();
            let (outcome, seen) = (last.wait_for_completion(), buffers.clone());
            drop(system);
            assert!(buffers == seen, "a copy wrote after the stop");
            assert!(outcome.is_err() || buffers[links] == buffers[0], "a copy is incomplete");
        }
        _ => {
            // A handler starts the chain and waits for its end.
            let done = system.runtime().signal(1).unwrap();
            let now = system.runtime().signal(0).unwrap();
            let captured = Box::new((first, last, done.clone()));
            let handler = move |_| {
                let (first, last, report) = &*captured;
                first.store(0, Order::Release);
                last.wait_for_completion().unwrap();
                report.store(0, Order::Release);
                false
            };
            system.runtime().add_handler(&now, Condition::Equal, 0, handler).unwrap();
            done.wait_for_completion().unwrap();
            assert!(buffers[links] == buffers[0], "a copy is incomplete");
        }
    }
}
