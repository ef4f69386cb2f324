//! The platform.

use crate::prelude::*;
use aqlite_core::atomic::{AtomicU32, InterruptMask, Ordering::*};
use aqlite_core::{Deadline, Platform};
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicBool;

/// What aqlite needs from the machine. Without `wait` and `wake`, waits spin.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_platform_t {
    /// `sizeof(aqlite_platform_t)`, so that later versions can add fields.
    pub size: u32,
    /// The length of `signals`. A queue takes two, and an intercept queue one.
    pub signal_count: u32,
    /// Room for every signal, in memory that all who complete them can reach.
    pub signals: *mut aqlite_signal_storage_t,
    /// Nanoseconds on a clock that never goes back.
    pub now: Option<unsafe extern "C" fn() -> u64>,
    /// A nonzero number that no other thread or core has at this moment. An interrupt handler
    /// that makes only the calls that may be made anywhere may get that of the code it interrupted.
    pub thread_id: Option<unsafe extern "C" fn() -> usize>,
    /// Sleeps if `*word` is `expected`, until `wake` or until `now` reaches `deadline`. It may return
    /// early, but must not miss a wake that follows a change to the word.
    pub wait: Option<unsafe extern "C" fn(word: *const u32, expected: u32, deadline: u64)>,
    /// Wakes all that sleep on `word`. It is called only when somebody may be asleep, by whoever
    /// ends that wait. That may be an interrupt handler, so it must not wait.
    pub wake: Option<unsafe extern "C" fn(word: *const u32)>,
    /// Masks this core's interrupts, and returns their earlier state. Only a machine without 64-bit
    /// atomics calls it. Null suits privileged code on Cortex-M, and machine mode on RISC-V.
    pub mask_interrupts: Option<unsafe extern "C" fn() -> usize>,
    /// Puts back the state that `mask_interrupts` returned.
    pub restore_interrupts: Option<unsafe extern "C" fn(state: usize)>,
    /// For producers that see the signals at other addresses: turns a handle that a packet holds
    /// into this side's, and returns any other value as it is. May be null.
    pub translate_signal: Option<unsafe extern "C" fn(handle: u64) -> u64>,
    /// This and the rest serve a library with `hsa`, which uses neither `signals` nor
    /// `translate_signal`. Its tables, rings and allocations all go here.
    pub memory: *mut c_void,
    /// The bytes at `memory`.
    pub memory_bytes: usize,
    /// How many cores run kernels. Default: 1.
    pub cores: usize,
    /// Writes to the console. Messages go here until `aqlite_log_set_callback`. May be null.
    pub print: Option<unsafe extern "C" fn(text: *const c_char, size: usize)>,
    /// Gives the calling thread's own `AQLITE_THREAD_WORDS` pointers, which start as null. It may be
    /// null if there is no `spawn` and `thread_id` is never above `AQLITE_MAX_CORES`.
    pub thread_words: Option<unsafe extern "C" fn() -> *mut *mut c_void>,
    /// Starts a thread that calls `entry(argument)`, and returns its handle, or null if it cannot.
    /// Without it, work runs in waits, `aqlite_poll` and `aqlite_run_worker`.
    pub spawn: Option<
        unsafe extern "C" fn(
            name: *const c_char,
            stack_bytes: usize,
            entry: Option<unsafe extern "C" fn(argument: *mut c_void)>,
            argument: *mut c_void,
        ) -> *mut c_void,
    >,
    /// Waits for a thread to end, and frees it. A thread that joins itself returns at once, and is
    /// freed after it has ended.
    pub join: Option<unsafe extern "C" fn(thread: *mut c_void)>,
}

// SAFETY: it starts with its size, and zero is valid for each field.
unsafe impl Growing for aqlite_platform_t {}

/// Room for one signal.
#[repr(C, align(128))]
pub struct aqlite_signal_storage_t {
    opaque: [u64; 16],
}
c_text!(
    aqlite_signal_storage_t,
    "typedef struct __attribute__((aligned(128))) {\n    uint64_t opaque[16];\n} aqlite_signal_storage_t;"
);

/// Written once, before `READY`.
static mut PLATFORM: MaybeUninit<aqlite_platform_t> = MaybeUninit::zeroed();
static READY: AtomicBool = AtomicBool::new(false);

/// # Safety
/// [`require_platform`] has succeeded.
pub unsafe fn platform() -> &'static aqlite_platform_t {
    // SAFETY: the static has been written, and never changes again.
    unsafe { &*(&raw const PLATFORM).cast() }
}

pub fn require_platform() -> hsa_status_t {
    // Acquire: pairs with `aqlite_platform_init`.
    require(READY.load(Acquire), HSA_STATUS_ERROR_NOT_INITIALIZED)
}

/// Only signals, the self-check and the runtime lead here, and none exists before the platform.
pub struct Hooks;

// SAFETY: `aqlite_platform_t` asks the same promises of the port's hooks.
unsafe impl Platform for Hooks {
    fn now(&self) -> u64 {
        // SAFETY: the platform is set, and its hook may be called anywhere.
        unsafe { platform().now.map_or(0, |now| now()) }
    }

    fn thread_id(&self) -> usize {
        // SAFETY: the platform is set, and its hook may be called anywhere.
        unsafe { platform().thread_id.map_or(1, |id| id()) }
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        // SAFETY: the platform is set, and its hook may be called anywhere.
        unsafe { platform().wait.map(|wait| wait(word.as_ptr(), expected, deadline.0)) };
    }

    fn wake(&self, word: &AtomicU32) {
        // SAFETY: the platform is set, and its hook may be called anywhere.
        unsafe { platform().wake.map(|wake| wake(word.as_ptr())) };
    }
}

/// Gives the library its machine, and keeps a copy of `platform`. It is the first call, made once.
#[export(locks, unguarded)]
unsafe fn aqlite_platform_init(platform: In<aqlite_platform_t>) -> hsa_status_t {
    let spare = &mut MaybeUninit::uninit();
    let platform = platform.current(spare)?;
    valid(platform.now.is_some() && platform.thread_id.is_some())?;
    valid(platform.wait.is_some() == platform.wake.is_some())?;
    valid(platform.mask_interrupts.is_some() == platform.restore_interrupts.is_some())?;
    require(require_platform().is_err(), HSA_STATUS_ERROR_INVALID_RUNTIME_STATE)?;
    // SAFETY: this is the library's first call, which one core makes, so nothing reads the statics
    // yet. The port has given its memory for good, and vouches for its hooks.
    unsafe {
        if let (Some(mask), Some(restore)) = (platform.mask_interrupts, platform.restore_interrupts)
        {
            InterruptMask { mask, restore }.install();
        }
        super::prepare(platform)?;
        core::ptr::copy_nonoverlapping(platform, (&raw mut PLATFORM).cast(), 1);
    }
    // Release: pairs with `require_platform`.
    READY.store(true, Release);
    Ok(())
}
