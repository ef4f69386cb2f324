//! The doorbell protocol of an intercept queue: one thread pumps, and others leave it a note.
//!
//! One word holds RUNNING, AGAIN and a count of threads that wait to enter. A caller that finds
//! the gate taken sets AGAIN and returns; the holder cannot leave while AGAIN is set, except to
//! a waiter, which pumps in its place. So no request is lost and ringing never waits.

use crate::atomic::{AtomicU32, Ordering::*, note_write};
use crate::{Deadline, Platform};
use core::sync::atomic::AtomicUsize;

const RUNNING: u32 = 1;
const AGAIN: u32 = 2;
const ONE_WAITER: u32 = 4;

/// Guards a `T` that the holder may reach again from inside its own calls, so `T` uses cells.
pub(crate) struct Gate<T> {
    state: AtomicU32,
    /// The holder's thread id. A thread finds its own id here only while it holds the gate.
    holder: AtomicUsize,
    platform: &'static dyn Platform,
    value: T,
}

// SAFETY: only the holder of the gate gets a reference to the value, and only for a call.
unsafe impl<T: Send> Sync for Gate<T> {}

impl<T> Gate<T> {
    pub fn new(platform: &'static dyn Platform, value: T) -> Self {
        Self {
            state: AtomicU32::new(0),
            holder: AtomicUsize::new(0),
            platform,
            value,
        }
    }

    /// Sees to it that `pump` runs after this call began: here, or on the holder's thread.
    #[inline]
    pub fn request(&self, pump: impl FnMut(&T)) {
        // Acquire: pairs with the last holder's release. Release: a note carries the caller's
        // packets to the holder, which acquires it in `pump_and_leave`.
        let entered = self
            .state
            .compare_exchange(0, RUNNING, Acquire, Relaxed)
            .is_ok()
            || self.update(|state| if state == 0 { RUNNING } else { state | AGAIN }) == 0;
        if entered {
            self.holder.store(self.platform.thread_id(), Relaxed);
            self.pump_and_leave(pump);
        }
    }

    /// Runs `change` as the holder, waiting for its turn, then pumps for those who left notes.
    /// From inside the holder's own calls it runs `change` at once and leaves a note.
    pub fn with<R>(&self, change: impl FnOnce(&T) -> R, pump: impl FnMut(&T)) -> R {
        if self.is_held_here() {
            self.state.fetch_or(AGAIN, Relaxed);
            return change(&self.value);
        }
        self.wait_to_enter();
        let result = change(&self.value);
        self.pump_and_leave(pump);
        result
    }

    /// Whether the caller is inside one of the holder's calls.
    pub fn is_held_here(&self) -> bool {
        self.holder.load(Relaxed) == self.platform.thread_id()
    }

    /// Whether a thread waits to enter. The pump should then return; that thread carries on.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.state.load(Relaxed) >= ONE_WAITER
    }

    fn wait_to_enter(&self) {
        self.state.fetch_add(ONE_WAITER, Relaxed);
        loop {
            let enter = |state: u32| {
                (state & RUNNING == 0).then(|| (state - ONE_WAITER) & !AGAIN | RUNNING)
            };
            // Acquire: pairs with the last holder's release, and with the notes cleared here.
            match self.state.fetch_update(Acquire, Relaxed, enter) {
                Ok(_) => break,
                Err(state) => self.platform.wait(&self.state, state, Deadline::NEVER),
            }
        }
        self.holder.store(self.platform.thread_id(), Relaxed);
    }

    #[inline]
    fn pump_and_leave(&self, mut pump: impl FnMut(&T)) {
        loop {
            note_write(&self.value);
            pump(&self.value);
            self.holder.store(0, Relaxed);
            // Release: hands the value to the next holder.
            if self
                .state
                .compare_exchange(RUNNING, 0, Release, Relaxed)
                .is_ok()
            {
                return;
            }
            let before = self.update(|state| {
                if state >= ONE_WAITER {
                    state & !RUNNING
                } else {
                    RUNNING
                }
            });
            if before >= ONE_WAITER {
                return self.platform.wake(&self.state);
            }
            self.holder.store(self.platform.thread_id(), Relaxed);
        }
    }

    /// Replaces the state, acquiring and releasing, and returns the old one.
    #[cold]
    fn update(&self, next: fn(u32) -> u32) -> u32 {
        let (Ok(before) | Err(before)) = self
            .state
            .fetch_update(AcqRel, Relaxed, |state| Some(next(state)));
        before
    }
}
