use crate::machine::*;
use aqlite_loom::abi::AgentDispatch;
use aqlite_loom::atomic::{self, AtomicU32, Ordering::*};
use aqlite_loom::link::*;
use aqlite_loom::{Deadline, Result, Wait};
use aqlite_loom_atomics::model;
use std::sync::Mutex;
use std::time::Duration;

struct Adder;

impl Executor for Adder {
    fn describe(&self, _: usize) -> Option<(&[u8], u32)> {
        None
    }

    fn launch(&mut self, _: usize, _: &Call) -> Result<()> {
        unreachable!()
    }

    fn call(&mut self, packet: &AgentDispatch, _: &Window) -> Result<u64> {
        Ok(packet.arguments[0] + 1)
    }
}

/// Latched interrupts, and a clock that stands still. A server that is given here is stepped by waits.
struct Interrupts {
    own: &'static AtomicU32,
    peer: &'static AtomicU32,
    server: Mutex<Option<Server<'static, Adder>>>,
}

impl Transport for Interrupts {
    fn now(&self) -> u64 {
        1
    }

    fn notify(&self) {
        self.peer.swap(1, Release);
        model::wake(self.peer);
    }

    fn wait(&self, _: Deadline) -> Result<()> {
        if self.server.lock().unwrap().as_mut().is_some_and(Server::poll) {
            return Ok(());
        }
        while self.own.swap(0, Acquire) == 0 {
            model::wait(self.own, 0);
        }
        Ok(())
    }
}

#[test]
fn a_request_and_its_completion_each_wake_a_sleeper() {
    check(2, || {
        let region = share([const { AtomicU32::new(0) }; 160]);
        let [first, second] = share([const { AtomicU32::new(0) }; 2]);
        let side = |own, peer| share(Interrupts { own, peer, server: Mutex::new(None) });
        let (ours, theirs, mut offer) = (side(first, second), side(second, first), Offer::new(""));
        offer.slots = 1;
        *ours.server.lock().unwrap() = Server::new(region, theirs, &offer, Adder).ok();
        let mut client = Client::attach(region, ours, Wait::FOREVER).unwrap();
        let mut server = ours.server.lock().unwrap().take().unwrap();
        first.store(0, Relaxed);
        second.store(0, Relaxed);
        client.set_spin(Duration::ZERO);
        server.set_spin(Duration::ZERO);

        let thread = spawn(move || {
            server.serve(Wait::FOREVER).unwrap();
            // Closing would notify the client, and so hide a lost wake-up.
            std::mem::forget(server);
        });
        assert_eq!(client.run(Request::call(0, [41; 4]), Wait::FOREVER), Ok(42));
        thread.join();
    });
}

#[path = "../../../os-linux/src/link/notifications.rs"]
mod notifications;

/// The first sleep on the futex times out at once, and the second never does.
#[test]
fn a_notification_reaches_a_sleeper_on_the_futex_on_the_socket_or_between_them() {
    check(3, || {
        let [ours, theirs] = share([const { [const { AtomicU32::new(0) }; 2] }; 2]);
        let [socket, seen, published] = share([const { AtomicU32::new(0) }; 3]);
        let thread = spawn(move || {
            for number in 1..=2 {
                published.store(number, Relaxed);
                let word = notifications::notify(theirs, ours);
                model::wake(word.unwrap_or_else(|| (socket.swap(1, Release), socket).1));
            }
        });
        let on_socket = || {
            while socket.swap(0, Acquire) == 0 {
                model::wait(socket, 0);
            }
        };
        notifications::wait(ours, theirs, seen, |_, _| (), on_socket);
        while published.load(Relaxed) != 2 {
            notifications::wait(ours, theirs, seen, model::wait, on_socket);
        }
        thread.join();
    });
}
