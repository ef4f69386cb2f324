//! The platform.

use crate::prelude::*;
use aqlite_core::atomic::{AtomicPtr, AtomicU32, Ordering::*};
use aqlite_core::{Deadline, Hub, Platform, Signal};
use core::ptr::{self, NonNull};

/// What aqlite needs from the machine. Without `wait` and `wake`, waits spin.
#[repr(C)]
pub struct aqlite_platform_t {
    /// Nanoseconds on a clock that never goes back.
    pub now: Option<unsafe extern "C" fn() -> u64>,
    /// A nonzero number that no other thread, core or interrupt level has at this moment.
    pub thread_id: Option<unsafe extern "C" fn() -> usize>,
    /// Sleeps if `*word` is `expected`, until `wake` or `deadline`. It may return early, but must
    /// not miss a wake that follows a change to the word.
    pub wait: Option<unsafe extern "C" fn(word: *const u32, expected: u32, deadline: u64)>,
    /// Wakes all that sleep on `word`. It is called wherever signals are written.
    pub wake: Option<unsafe extern "C" fn(word: *const u32)>,
    /// Room for every signal, in memory that all who complete them can reach.
    pub signals: *mut aqlite_signal_storage_t,
    /// How many that is. A queue takes two, and an intercept queue one.
    pub signal_count: usize,
}

#[repr(C, align(128))]
pub struct aqlite_signal_storage_t {
    opaque: [u64; 16],
}
c_text!(
    aqlite_signal_storage_t,
    "typedef struct __attribute__((aligned(128))) {\n    uint64_t opaque[16];\n} aqlite_signal_storage_t;"
);

static HOOKS: AtomicPtr<aqlite_platform_t> = AtomicPtr::new(ptr::null_mut());
pub static HUB: Hub = Hub::new(&Hooks);

fn hooks() -> Option<&'static aqlite_platform_t> {
    // SAFETY: it is null, or was given for good. Acquire: pairs with `aqlite_platform_init`.
    unsafe { HOOKS.load(Acquire).as_ref() }
}

/// Every signal, in use or not. There are none before `aqlite_platform_init`.
pub fn signals() -> &'static [Signal] {
    // SAFETY: `aqlite_platform_init` has filled the storage.
    hooks().map_or(&[], |hooks| unsafe {
        core::slice::from_raw_parts(hooks.signals.cast(), hooks.signal_count)
    })
}

pub fn require_platform() -> hsa_status_t {
    require(hooks().is_some(), HSA_STATUS_ERROR_NOT_INITIALIZED)
}

struct Hooks;

// SAFETY: the caller of `aqlite_platform_init` makes the same promises, for this and every block.
unsafe impl Platform for Hooks {
    fn now(&self) -> u64 {
        // SAFETY: see above.
        hooks().and_then(|hooks| hooks.now).map_or(0, |now| unsafe { now() })
    }

    fn thread_id(&self) -> usize {
        // SAFETY: see above.
        hooks().and_then(|hooks| hooks.thread_id).map_or(1, |id| unsafe { id() })
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        if let Some(wait) = hooks().and_then(|hooks| hooks.wait) {
            // SAFETY: see above.
            unsafe { wait(word.as_ptr(), expected, deadline.0) };
        }
    }

    fn wake(&self, word: &AtomicU32) {
        if let Some(wake) = hooks().and_then(|hooks| hooks.wake) {
            // SAFETY: see above.
            unsafe { wake(word.as_ptr()) };
        }
    }
}

/// Call it once, before anything else. `platform` must stay as it is for good.
#[export]
unsafe fn aqlite_platform_init(platform: In<aqlite_platform_t>) -> hsa_status_t {
    const { assert!(size_of::<Signal>() == size_of::<aqlite_signal_storage_t>()) };
    let platform = platform.get()?;
    let first = non_null(NonNull::new(platform.signals.cast::<Signal>()))?;
    valid(platform.now.is_some() && platform.thread_id.is_some() && first.is_aligned())?;
    valid(platform.wait.is_some() == platform.wake.is_some())?;
    require(hooks().is_none(), HSA_STATUS_ERROR_INVALID_RUNTIME_STATE)?;
    for index in 0..platform.signal_count {
        // SAFETY: the caller's storage has this many.
        unsafe {
            let signal = Signal::new(&HUB, 0);
            super::signal::free(&signal);
            first.add(index).write(signal);
        }
    }
    // Release: pairs with `hooks`.
    HOOKS.store(ptr::from_ref(platform).cast_mut(), Release);
    Ok(())
}
