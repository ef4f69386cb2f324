//! The seam between the engine and the machine under it.

use crate::atomic::{AtomicU32, Ordering, fence, spin_loop};
use core::time::Duration;

/// A moment on a [`Platform`]'s clock, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(pub u64);

impl Deadline {
    /// A deadline that has passed, so a wait tests its condition once.
    pub const NOW: Self = Self(0);
    /// A deadline that never passes.
    pub const NEVER: Self = Self(u64::MAX);

    /// The moment `timeout` after `now`, or [`Deadline::NEVER`] if that is too far off.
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

    /// A nonzero number that no other thread or core has at this moment. All that an earlier owner
    /// of the number did happens before this call.
    ///
    /// An interrupt handler may get the number of the code that it interrupted, provided that it
    /// only submits without waiting, consumes, and writes signals. It must not wait, add, remove
    /// or poll handlers, attach or detach interceptors, close an intercept queue, or use a stream.
    fn thread_id(&self) -> usize;

    /// Sleeps if `word` holds `expected`, until [`Platform::wake`] or `deadline`. It may return
    /// early, but must not miss a wake that follows a change to `word`. The default returns at once.
    fn wait(&self, _word: &AtomicU32, _expected: u32, _deadline: Deadline) {
        spin_loop();
    }

    /// Wakes all that sleep on `word`. It is called only when somebody may be asleep, and not for
    /// every write to a signal. The caller is whoever ends the wait, which may be an interrupt
    /// handler, so this must not wait.
    fn wake(&self, _word: &AtomicU32) {}

    /// Lets another thread have this core. By default it does nothing.
    fn yield_now(&self) {}

    /// Has the effect of a `SeqCst` fence on the calling thread and, for a hub made with
    /// [`Hub::asymmetric`](crate::Hub::asymmetric), on every other running thread too.
    fn fence_all_threads(&self) {
        fence(Ordering::SeqCst);
    }
}
