//! The work of some rows with no runtime: bare atomics and futexes, inlined in the caller.

use crate::hsa::{Queue, RING_SIZE};
use crate::timing::{Alone, each, partner, pin};
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

/// The floor of the row called `name`, in that row's unit.
pub fn of(name: &str) -> Option<fn() -> f64> {
    match name {
        "signal_add" => Some(add),
        "submit" => Some(submit),
        "pingpong_active" => Some(ping_pong::<false>),
        "pingpong_same_core" => Some(|| ping_pong::<true>() / 1e3),
        _ => None,
    }
}

fn add() -> f64 {
    let word = Alone(AtomicU64::new(0));
    let value = black_box(&word);
    pin(0);
    each(|| _ = value.0.fetch_add(1, Release))
}

fn submit() -> f64 {
    let words = [(); 2].map(|()| Alone(AtomicU64::new(0)));
    let ([write_index, doorbell], queue) = (black_box(&words), Queue::bare(RING_SIZE));
    pin(0);
    each(|| {
        let id = write_index.0.fetch_add(1, Relaxed);
        queue.publish(id, 0, 0);
        doorbell.0.store(id, Release);
    })
}

/// A word that passes a turn number, with a futex if its reader `SLEEPS`.
struct Baton<const SLEEPS: bool>(Alone<AtomicU32>);

impl<const SLEEPS: bool> Baton<SLEEPS> {
    fn futex(&self, operation: i32, operand: u32) {
        if SLEEPS {
            let (word, operation) = (self.0.0.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG);
            // SAFETY: the word is live, and the timeout is null.
            unsafe { libc::syscall(libc::SYS_futex, word, operation, operand, 0usize) };
        }
    }

    fn give(&self, turn: u32) {
        self.0.0.store(turn, Release);
        self.futex(libc::FUTEX_WAKE, 1);
    }

    fn take(&self, turn: u32) {
        while self.0.0.load(Acquire) != turn {
            self.futex(libc::FUTEX_WAIT, turn - 1);
        }
    }
}

/// Spinning on two cores, or sleeping on one.
fn ping_pong<const SLEEPS: bool>() -> f64 {
    let batons = [(); 2].map(|()| Baton::<SLEEPS>(Alone(AtomicU32::new(0))));
    let ([ping, pong], mut turn) = (&*Box::leak(Box::new(batons)), 0);
    partner(usize::from(!SLEEPS), move || {
        for turn in 1.. {
            ping.take(turn);
            pong.give(turn);
        }
    });
    each(|| {
        turn += 1;
        ping.give(turn);
        pong.take(turn);
    })
}
