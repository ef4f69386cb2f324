//! The threads that are in a long wait, for `aqlite dump`. Only another process reads a row.

use crate::Awaited;
use crate::abi::SignalHandle;
use crate::atomic::{AtomicU64, Ordering::*};
use crate::runtime::context::{self, Role};
use crate::runtime::os;
use zerocopy::{FromBytes, IntoBytes, transmute};

/// One waiting thread.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Waiter {
    /// The number by which the OS lists the thread, or 0 if the row is free.
    pub number: u64,
    /// The thread's [id](crate::Platform::thread_id).
    pub thread: u64,
    /// The address of the call of the innermost kernel that it is inside, or 0.
    pub kernel: u64,
    /// [`Waiter::COMPLETION`], [`Waiter::ROOM`] or 0.
    pub kind: u64,
    /// The first of the signals of which any may end the wait, and then zeros.
    pub signals: [u64; 12],
}

impl Waiter {
    /// The wait is for the signal to come down to 0.
    pub const COMPLETION: u64 = 1;
    /// The wait is for room in the queue whose doorbell the signal is.
    pub const ROOM: u64 = 2;
}

const WORDS: usize = size_of::<Waiter>() / 8;

/// A thread that finds no free row is left out of the report.
pub(crate) static WAITERS: [[AtomicU64; WORDS]; 256] =
    [const { [const { AtomicU64::new(0) }; _] }; _];

/// As [`Host::list_waiter`](crate::Host::list_waiter).
pub(super) fn list(
    awaited: Awaited,
    signal: &dyn Fn(usize) -> Option<SignalHandle>,
) -> Option<&'static AtomicU64> {
    // One of the runtime's threads that is in none of the program's code is only idle.
    if context::find(|frame| Some(frame.role)) == Some(Role::Thread) {
        return None;
    }
    let number = os::get().trace_sink()?.thread_number();
    let mut signals = core::array::from_fn(|index| signal(index).map_or(0, |it| it.0));
    let kind;
    (kind, signals[0]) = match awaited {
        Awaited::Completion(signal) => (Waiter::COMPLETION, signal.0),
        Awaited::Room(doorbell) => (Waiter::ROOM, doorbell.0),
        _ => (0, signals[0]),
    };
    let (thread, kernel) = (os::thread_id() as u64, context::innermost(Role::Kernel).unwrap_or(0));
    let waiter = Waiter { number: number.into(), thread, kernel: kernel as u64, kind, signals };

    let (before, after) = WAITERS.split_at(number as usize % WAITERS.len());
    // Acquire: pairs with the store that freed the row.
    let take = |first: &AtomicU64| first.compare_exchange(0, waiter.number, Acquire, Relaxed);
    let row = after.iter().chain(before).find(|row| take(&row[0]).is_ok())?;
    let words: [u64; WORDS] = transmute!(waiter);
    row.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
    row.first()
}
