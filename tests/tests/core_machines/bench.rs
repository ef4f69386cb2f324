//! What the machines are mounted on.

pub use aqlite_core::abi::*;
pub use aqlite_core::*;
pub use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A machine with one thread, whose clock moves a microsecond each time that it is read.
#[derive(Default)]
pub struct Board {
    clock: AtomicU64,
    pub tasks_woken: AtomicU64,
}

unsafe impl Platform for Board {
    fn now(&self) -> u64 {
        self.clock.fetch_add(1000, Relaxed)
    }

    fn thread_id(&self) -> usize {
        1
    }
}

impl Wake for Board {
    fn wake(&self) {
        self.tasks_woken.fetch_add(1, Relaxed);
    }
}

pub fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

/// `N` signals at 1, on a board of their own.
pub fn signals<const N: usize>() -> (&'static [Signal; N], &'static Board) {
    let board = &*leak(Board::default());
    let hub = &*leak(Hub::new(board));
    (leak([(); N].map(|()| Signal::new(hub, 1))), board)
}

pub fn queue<const N: usize>(
    doorbell: &'static Signal,
    status: &'static Signal,
) -> (&'static Queue<'static>, Consumer<'static>) {
    status.store(0, Order::Relaxed);
    let (queue, consumer) =
        Queue::new(leak(RingStorage::<N>::new()), QueueSetup::new(doorbell, status)).unwrap();
    (leak(queue), consumer)
}

pub fn numbered(number: u64) -> Packet {
    AgentDispatch::new(0, [number; 4]).into()
}
