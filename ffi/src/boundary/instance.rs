//! The process's one running system, which a [`Guard`] lends for the length of a call.

use crate::prelude::*;
use aqlite_core::host::CallCounts;
use aqlite_core::runtime::Config;
#[cfg(feature = "code-object")]
use aqlite_core::runtime::executable::registry::Registry;
use aqlite_core::runtime::os::{self, ThreadSlot};
use core::mem::{ManuallyDrop, MaybeUninit};
use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many threads' calls cost no atomic update. Later threads share a counter.
const FLAGS: usize = if cfg!(feature = "linux") { 64 } else { 0 };
/// A bit of [`ThreadSlot::Call`]. The bits above it are the thread's place in `CALLS`, plus 1.
const IN_CALL: usize = 1;
/// The word of a thread that has place 0 and is in no call.
const FIRST_PLACE: NonZeroUsize = NonZeroUsize::new(1 << 1).unwrap();

/// What one start makes. The child of a `fork` abandons it, and overwrites it on a start.
struct Instance {
    /// It borrows `system`, and so is dropped first.
    #[cfg(feature = "code-object")]
    registry: Registry<'static>,
    system: System,
    free: fn(Stopped),
}

/// Written under the life lock, while `CALLS` lets nobody in.
static mut INSTANCE: MaybeUninit<Instance> = MaybeUninit::uninit();
/// The last call to leave after the last shut-down frees `INSTANCE`.
static CALLS: CallCounts<FLAGS> = CallCounts::new();
static GENERATION: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
fn place() -> *mut Instance {
    (&raw mut INSTANCE).cast()
}

/// Starts a system and lets calls in. The last call to leave after [`Guard::close`] runs `free`.
///
/// # Safety
/// The caller has the life lock, and no system is running.
pub unsafe fn open(config: &Config, free: fn(Stopped)) -> hsa_status_t {
    // SAFETY: the last system has been freed, and no call reaches this one until `CALLS` is open.
    // Only `registry` undoes the erasure of the registry's lifetime.
    let system = unsafe {
        (&raw mut (*place()).system).write(System::new(config)?);
        (&raw mut (*place()).free).write(free);
        #[cfg(feature = "code-object")]
        (&raw mut (*place()).registry).write(Registry::new(&(*place()).system));
        &(*place()).system
    };
    GENERATION.fetch_add(1, Relaxed);
    CALLS.open(system.runtime().hub());
    Ok(())
}

/// Fails before the start, and from the last shut-down on, which a callback may have made.
#[inline(always)]
pub fn require_running() -> hsa_status_t {
    require(CALLS.is_open(), HSA_STATUS_ERROR_NOT_INITIALIZED)
}

/// The registry of a system that is still running.
#[cfg(feature = "code-object")]
pub fn registry(_: &System) -> Result<&Registry<'_>, Failure> {
    require_running()?;
    // SAFETY: the only system is the instance's, so the registry lasts as long as the borrow. All
    // that is put into the registry borrows from that system, and so outlasts it.
    Ok(unsafe { &*(&raw const (*place()).registry).cast() })
}

/// Tells this start of the runtime from earlier ones, in this process and in its parents.
#[inline(always)]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Lends the system, and keeps its memory through a shut-down, whether that comes from a callback of
/// this call or from another thread.
pub struct Guard {
    /// The thread's word before the call. It is never 0, so an `Option<Guard>` takes one register.
    word: NonZeroUsize,
}

impl Guard {
    /// Fails unless the runtime is running.
    #[inline(always)]
    pub fn new() -> Result<Self, Failure> {
        require_running()?;
        let word = match NonZeroUsize::new(ThreadSlot::Call.get().addr()) {
            Some(word) => word,
            None => FIRST_PLACE.saturating_add(CALLS.place_for(os::thread_id()) << 1),
        };
        let guard = Self { word };
        if word.get() & IN_CALL == 0 {
            set_word(word.get() | IN_CALL);
            require(CALLS.enter(guard.place()), HSA_STATUS_ERROR_NOT_INITIALIZED)?;
        }
        Ok(guard)
    }

    /// Runs `call` under a guard. A build for size inlines this, where it would not inline a drop.
    #[inline(always)]
    pub fn during<T>(call: impl FnOnce(&System) -> Result<T, Failure>) -> Result<T, Failure> {
        let guard = ManuallyDrop::new(Self::new()?);
        let outcome = call(&guard);
        guard.leave();
        outcome
    }

    #[inline(always)]
    fn leave(&self) {
        if self.word.get() & IN_CALL == 0 {
            if CALLS.leave(self.place()) {
                free();
            }
            set_word(self.word.get());
        }
    }

    /// Refuses further calls, and stops the system.
    pub fn close(&self) {
        CALLS.close(self.runtime().hub());
        self.stop();
    }

    #[inline(always)]
    fn place(&self) -> usize {
        (self.word.get() >> 1) - 1
    }
}

impl core::ops::Deref for Guard {
    type Target = System;

    #[inline(always)]
    fn deref(&self) -> &System {
        // SAFETY: `open` wrote the system before it let this call in, and no guard sees it freed.
        unsafe { &(*place()).system }
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        self.leave();
    }
}

#[inline(always)]
fn set_word(word: usize) {
    ThreadSlot::Call.set(core::ptr::without_provenance_mut(word));
}

/// Whether this thread has a [`Guard`].
pub fn is_in_call() -> bool {
    ThreadSlot::Call.get().addr() & IN_CALL != 0
}

/// Owns an instance that has stopped, and that no call uses any more.
pub struct Stopped(());

impl Stopped {
    pub fn system(&self) -> &System {
        &self.instance().system
    }

    fn instance(&self) -> &Instance {
        // SAFETY: `open` wrote the instance, and only dropping this value ends it.
        unsafe { &*place() }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // SAFETY: there is one `Stopped` for each start, and new calls are refused.
        unsafe { place().drop_in_place() };
    }
}

#[cold]
#[inline(never)]
fn free() {
    let stopped = Stopped(());
    (stopped.instance().free)(stopped);
}

/// For the child of a `fork`: refuses calls, and forgets those that were under way.
pub fn abandon() {
    CALLS.reset();
    set_word(ThreadSlot::Call.get().addr() & !IN_CALL);
    GENERATION.fetch_add(1, Relaxed);
}
