//! What every model runs on.

use aqlite_loom::abi::{AgentDispatch, Packet, PacketKind};
use aqlite_loom::atomic::{AtomicU32, Ordering::*, spin_loop};
use aqlite_loom::{
    Consumer, Deadline, Hub, Platform, Queue, QueueSetup, RingStorage, Signal, Wake,
};
use aqlite_loom_atomics::model;
pub use aqlite_loom_atomics::model::{Data, check, spawn};
use std::time::Duration;

/// A platform whose clock stands still, so that no nap can hide a lost wake-up.
#[derive(Default)]
pub struct Machine {
    /// Bit `n` is set while task `n` has been woken and has not run.
    pub woken: AtomicU32,
    /// Lets every timed sleep end at once instead.
    pub naps_end: bool,
    /// Read by each wake-up, which must therefore come after its last write.
    pub before_waking: Option<&'static Data>,
}

unsafe impl Platform for Machine {
    fn now(&self) -> u64 {
        1
    }

    fn thread_id(&self) -> usize {
        model::thread_id()
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        if self.naps_end && deadline != Deadline::NEVER {
            spin_loop();
        } else {
            model::wait(word, expected);
        }
    }

    fn wake(&self, word: &AtomicU32) {
        self.before_waking.map(Data::get);
        model::wake(word);
    }

    fn fence_all_threads(&self) {
        fence_all_threads();
    }
}

struct Task(&'static Machine, u32);

impl Wake for Task {
    fn wake(&self) {
        self.0.woken.fetch_or(1 << self.1, Release);
        model::wake(&self.0.woken);
    }
}

impl Machine {
    /// The waker of task `id`.
    pub fn task(&'static self, id: u32) -> std::task::Waker {
        share(Task(self, id)).waker()
    }
}

/// The methods of a [`Platform`] that a model makes for itself: a clock that stands still, and
/// loom's threads and sleep.
macro_rules! still_clock_and_model_threads {
    () => {
        fn now(&self) -> u64 {
            1
        }

        fn thread_id(&self) -> usize {
            model::thread_id()
        }

        fn wait(&self, word: &AtomicU32, expected: u32, _: aqlite_loom::Deadline) {
            model::wait(word, expected);
        }

        fn wake(&self, word: &AtomicU32) {
            model::wake(word);
        }
    };
}
pub(crate) use still_clock_and_model_threads;

/// The core's own fence, and then `membarrier` if the model assumes it.
pub fn fence_all_threads() {
    struct Bare;
    unsafe impl Platform for Bare {
        still_clock_and_model_threads!();
    }
    Bare.fence_all_threads();
    model::membarrier();
}

pub fn share<T>(value: T) -> &'static T {
    model::share(value)
}

pub fn machine() -> &'static Machine {
    share(Machine::default())
}

pub fn data() -> &'static Data {
    share(Data::default())
}

pub fn hub_on(machine: &'static Machine) -> &'static Hub {
    share(Hub::new(machine).with_spin(Duration::ZERO))
}

pub fn hub() -> &'static Hub {
    hub_on(machine())
}

/// Checks a model on a hub whose writers fence, and on one that relies on `membarrier`.
pub fn check_both_hubs(
    preemptions: usize,
    body: impl Fn(&'static Hub) + Copy + Send + Sync + 'static,
) {
    check(preemptions, move || body(hub()));
    check(preemptions, move || {
        model::assume_membarrier();
        body(share(Hub::new(machine()).with_spin(Duration::ZERO).asymmetric()));
    });
}

pub fn signal(hub: &'static Hub, value: i64) -> &'static Signal {
    share(Signal::new(hub, value))
}

pub fn queue<const N: usize>(hub: &'static Hub) -> (&'static Queue<'static>, Consumer<'static>) {
    let setup = QueueSetup::new(signal(hub, -1), signal(hub, 0));
    let (queue, consumer) = Queue::new(share(RingStorage::<N>::new()), setup).unwrap();
    (share(queue), consumer)
}

pub fn numbered(number: u64) -> Packet {
    AgentDispatch::new(0, [number; 4]).into()
}

/// The number of a packet made by [`numbered`].
pub fn number(packet: Packet) -> Option<u64> {
    match packet.kind() {
        PacketKind::AgentDispatch(call) => Some(call.arguments[3]),
        _ => None,
    }
}
