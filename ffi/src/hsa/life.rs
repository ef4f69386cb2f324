//! The lock under which the runtime starts and stops.

use crate::prelude::*;
use aqlite_core::atomic::AtomicU32;
use aqlite_core::runtime::{context, os::PLATFORM};
use aqlite_core::{Deadline, Platform};
use core::cell::Cell;
use core::ops::Deref;
use core::sync::atomic::{AtomicUsize, Ordering::*};

/// How many tools can be attached at once.
pub const AQLITE_MAX_TOOLS: usize = 16;

/// A tool's `OnUnload`. The runtime still works during the call.
pub type aqlite_tool_unload_t = Option<extern "C" fn()>;

const LOCKED: u32 = 1;
/// From the start of the last `hsa_shut_down` until the runtime's memory is freed, which a call that
/// overlaps it may put off. The lock is not taken meanwhile.
const STOPPING: u32 = 2;

static STATE: AtomicU32 = AtomicU32::new(0);
/// The thread that has the lock, which tools' callbacks may take again.
static HOLDER: AtomicUsize = AtomicUsize::new(0);
static LIFE: Life = Life {
    count: Cell::new(0),
    #[cfg(feature = "tools")]
    tools: [const { Cell::new(None) }; _],
};

/// What starting and stopping change.
pub struct Life {
    /// Calls of `hsa_init` that `hsa_shut_down` has not undone.
    pub count: Cell<i32>,
    #[cfg(feature = "tools")]
    pub tools: [Cell<Option<aqlite_tool_unload_t>>; AQLITE_MAX_TOOLS],
}

// SAFETY: other modules reach the one `Life` only through a `LifeGuard`, which has the lock.
unsafe impl Sync for Life {}

/// Holds the life lock.
pub struct LifeGuard {
    outermost: bool,
}

impl Life {
    /// Takes the lock, in a call that needs the runtime.
    pub fn lock() -> Result<LifeGuard, Failure> {
        Self::lock_or(HSA_STATUS_ERROR_NOT_INITIALIZED)
    }

    /// Takes the lock, once any shut-down has ended. A shut-down ends only after the callbacks and
    /// calls that are under way, so from one of those this gives up with `refusal`.
    pub fn lock_or(refusal: Failure) -> Result<LifeGuard, Failure> {
        // Relaxed: only this thread can have stored its own id.
        if HOLDER.load(Relaxed) == PLATFORM.thread_id() {
            require(STATE.load(Relaxed) & STOPPING == 0, refusal)?;
            return Ok(LifeGuard { outermost: false });
        }
        let is_nested = context::is_in_callback() || crate::boundary::instance::is_in_call();
        // Acquire: pairs with `clear`.
        while let Err(state) = STATE.compare_exchange(0, LOCKED, Acquire, Relaxed) {
            require(state & STOPPING == 0 || !is_nested, refusal)?;
            PLATFORM.wait(&STATE, state, Deadline::NEVER);
        }
        HOLDER.store(PLATFORM.thread_id(), Relaxed);
        Ok(LifeGuard { outermost: true })
    }

    /// Turns away the callbacks that wait for the lock, or come for it, until [`end_stopping`].
    pub fn begin_stopping(&self) {
        STATE.fetch_or(STOPPING, Relaxed);
        PLATFORM.wake(&STATE);
    }
}

/// Lets the runtime start again.
pub fn end_stopping() {
    clear(STOPPING);
}

fn clear(bit: u32) {
    // Release: pairs with `Life::lock_or`.
    STATE.fetch_and(!bit, Release);
    PLATFORM.wake(&STATE);
}

/// Frees the lock, and forgets the runtime's users and tools.
///
/// # Safety
/// The process has no other thread, as in the child of a `fork`.
pub unsafe fn reset() {
    STATE.store(0, Relaxed);
    HOLDER.store(0, Relaxed);
    LIFE.count.set(0);
    #[cfg(feature = "tools")]
    LIFE.tools.iter().for_each(|tool| tool.set(None));
}

impl Deref for LifeGuard {
    type Target = Life;

    fn deref(&self) -> &Life {
        &LIFE
    }
}

impl Drop for LifeGuard {
    fn drop(&mut self) {
        if self.outermost {
            HOLDER.store(0, Relaxed);
            clear(LOCKED);
        }
    }
}
