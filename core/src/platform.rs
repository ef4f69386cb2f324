//! The seam between the engine and the machine under it.

use crate::atomic::{AtomicU32, Ordering, fence, spin_loop};
use core::time::Duration;

/// A moment on a [`Platform`]'s clock, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub u64);

impl Deadline {
    /// Already passed: test once and do not wait.
    pub const NOW: Self = Self(0);
    /// Never passes.
    pub const NEVER: Self = Self(u64::MAX);

    /// The moment `timeout` after `now`. One too far off to represent is [`Deadline::NEVER`].
    pub fn after(now: u64, timeout: Duration) -> Self {
        Self(now.saturating_add(u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// What the engine needs from the machine: a clock, a name for the current thread and,
/// optionally, a way to sleep. With the defaults every wait spins.
///
/// # Safety
/// [`Platform::thread_id`] and [`Platform::fence_all_threads`] must keep their promises: locks
/// and signals rest on them. No method unwinds.
#[allow(unsafe_code)]
pub unsafe trait Platform: Sync {
    /// Nanoseconds on a clock that never goes back.
    fn now(&self) -> u64;

    /// A nonzero number that no other thread or core has at this moment. An interrupt handler may
    /// share it with the code that it interrupted, if it adds and removes no handler or
    /// interceptor and closes no intercept queue. All that an earlier owner of the number did
    /// happens before this call.
    fn thread_id(&self) -> usize;

    /// Sleeps if `word` holds `expected`, until [`Platform::wake`] or `deadline`. It may return
    /// early, but must not miss a wake that follows a change to `word`.
    fn wait(&self, _word: &AtomicU32, _expected: u32, _deadline: Deadline) {
        spin_loop();
    }

    /// Wakes all that sleep on `word`. It is called wherever signals are written, interrupt
    /// handlers included.
    fn wake(&self, _word: &AtomicU32) {}

    /// Lets another thread have this core.
    fn yield_now(&self) {}

    /// Has the effect of a `SeqCst` fence on the calling thread and, for a hub made with
    /// [`Hub::asymmetric`](crate::Hub::asymmetric), on every other running thread too.
    fn fence_all_threads(&self) {
        fence(Ordering::SeqCst);
    }
}
