//! A combining lock, which is the doorbell protocol of an intercept queue: one thread drains the
//! ring, and the others leave it a note.
//!
//! One word holds RUNNING, AGAIN and a count of threads that wait to enter. A caller that finds
//! the lock taken sets AGAIN and returns; the holder cannot leave while AGAIN is set, except to
//! a waiter, which drains in its place. So no request is lost and ringing never waits.
//!
//! Others could then keep the holder for ever, so a drain may return `Some` to say that it has had
//! enough. The holder leaves, notes or not, and its caller must have somebody else drain.

use crate::atomic::{AtomicU32, Ordering::*, note_write};
use crate::{Deadline, Error, Platform, Result, Wait};
use core::sync::atomic::AtomicUsize;

const RUNNING: u32 = 1;
const AGAIN: u32 = 2;
const ONE_WAITER: u32 = 4;

/// Guards a `T` that the holder may reach again from inside its own calls, so `T` uses cells.
pub(crate) struct CombiningLock<T> {
    state: AtomicU32,
    /// The holder's thread id. A thread finds its own id here only while it holds the lock.
    holder: AtomicUsize,
    platform: &'static dyn Platform,
    value: T,
}

// SAFETY: only the holder of the lock gets a reference to the value, and only for a call.
unsafe impl<T: Send> Sync for CombiningLock<T> {}

impl<T> CombiningLock<T> {
    pub fn new(platform: &'static dyn Platform, value: T) -> Self {
        Self { state: AtomicU32::new(0), holder: AtomicUsize::new(0), platform, value }
    }

    /// Sees to it that a drain runs after this call began: here, or on the holder's thread. The
    /// first turn is `first`, which is inlined, and any others are `drain`. Both get `context`.
    ///
    /// # Safety
    /// `thread` is the caller's [`Platform::thread_id`].
    #[inline(always)]
    pub unsafe fn request<C, U>(
        &self,
        thread: usize,
        mut context: C,
        first: impl FnOnce(&mut C, &T) -> Option<U>,
        drain: fn(&mut C, &T) -> Option<U>,
    ) -> Option<U> {
        // Acquire: pairs with the last holder's release. Release: a note carries the caller's
        // packets to the holder, which acquires it in `leave_slowly`.
        if self.state.compare_exchange(0, RUNNING, Acquire, Relaxed).is_err()
            && self.update(|state| if state == 0 { RUNNING } else { state | AGAIN }) != 0
        {
            return None;
        }
        self.holder.store(thread, Relaxed);
        note_write(&self.value);
        let unfinished = first(&mut context, &self.value);
        if self.try_leave() { unfinished } else { self.leave_slowly(unfinished, context, drain) }
    }

    /// Runs `change` as the holder, waiting for its turn, then drains for those who left notes.
    /// From inside the holder's own calls it runs `change` at once, with `false`, and leaves a note.
    ///
    /// In a runtime it leaves only a note, and fails, if its turn has not come within `wait`.
    pub fn with<C, U>(
        &self,
        wait: Wait,
        change: impl FnOnce(&T, bool),
        mut context: C,
        drain: fn(&mut C, &T) -> Option<U>,
    ) -> Result<Option<U>> {
        if self.is_held_here() {
            self.state.fetch_or(AGAIN, Relaxed);
            change(&self.value, false);
            return Ok(None);
        }
        self.wait_to_enter(wait)?;
        note_write(&self.value);
        change(&self.value, true);
        let unfinished = drain(&mut context, &self.value);
        Ok(if self.try_leave() {
            unfinished
        } else {
            self.leave_slowly(unfinished, context, drain)
        })
    }

    /// # Safety
    /// The caller uses only those parts of the value that threads may share.
    #[cfg(feature = "dump")]
    pub unsafe fn unguarded(&self) -> &T {
        &self.value
    }

    /// Whether any thread holds the lock.
    #[cfg(feature = "runtime")]
    pub fn is_held(&self) -> bool {
        self.state.load(Relaxed) & RUNNING != 0
    }

    /// Whether the caller is inside one of the holder's calls.
    pub fn is_held_here(&self) -> bool {
        self.holder.load(Relaxed) == self.platform.thread_id()
    }

    /// Whether a thread waits to enter. The drain should then return; that thread carries on.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.state.load(Relaxed) >= ONE_WAITER
    }

    fn wait_to_enter(&self, wait: Wait) -> Result<()> {
        const CAN_GIVE_UP: bool = cfg!(feature = "host");
        let deadline =
            if CAN_GIVE_UP { wait.deadline(self.platform.now()) } else { Deadline::NEVER };
        self.state.fetch_add(ONE_WAITER, Relaxed);
        loop {
            let is_late = CAN_GIVE_UP && self.platform.now() >= deadline.0;
            // A holder may have stopped draining for this waiter's sake, so giving up leaves a note.
            let enter = |state: u32| match state & RUNNING {
                0 => Some((state - ONE_WAITER) & !AGAIN | RUNNING),
                _ => is_late.then(|| (state - ONE_WAITER) | AGAIN),
            };
            // Acquire: pairs with the last holder's release, and with the notes cleared here.
            // Release: a note carries what the caller has stored.
            match self.state.fetch_update(AcqRel, Relaxed, enter) {
                Ok(state) if CAN_GIVE_UP && state & RUNNING != 0 => {
                    return Err(Error::WouldDeadlock);
                }
                Ok(_) => break,
                Err(state) => self.platform.wait(&self.state, state, deadline),
            }
        }
        self.holder.store(self.platform.thread_id(), Relaxed);
        Ok(())
    }

    #[inline(always)]
    fn try_leave(&self) -> bool {
        self.holder.store(0, Relaxed);
        // Release: hands the value to the next holder.
        self.state.compare_exchange(RUNNING, 0, Release, Relaxed).is_ok()
    }

    /// There is a note or a waiter.
    #[cold]
    #[inline(never)]
    fn leave_slowly<C, U>(
        &self,
        mut unfinished: Option<U>,
        mut context: C,
        drain: fn(&mut C, &T) -> Option<U>,
    ) -> Option<U> {
        loop {
            let before = self.update(match unfinished {
                Some(_) => |state| state & !(RUNNING | AGAIN),
                None => |state| {
                    if state >= ONE_WAITER { state & !RUNNING } else { RUNNING }
                },
            });
            if before >= ONE_WAITER {
                self.platform.wake(&self.state);
                return None;
            }
            if unfinished.is_some() {
                return unfinished;
            }
            self.holder.store(self.platform.thread_id(), Relaxed);
            note_write(&self.value);
            unfinished = drain(&mut context, &self.value);
            if self.try_leave() {
                return unfinished;
            }
        }
    }

    /// Replaces the state, acquiring and releasing, and returns the old one.
    #[cold]
    #[inline(never)]
    fn update(&self, next: fn(u32) -> u32) -> u32 {
        let (Ok(before) | Err(before)) =
            self.state.fetch_update(AcqRel, Relaxed, |state| Some(next(state)));
        before
    }
}
