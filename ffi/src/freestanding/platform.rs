//! The machine, as the port describes it.

use crate::prelude::*;
use aqlite_core::atomic::{AtomicU32, Ordering::*};
use aqlite_core::{Deadline, Platform};
use core::sync::atomic::AtomicBool;

c_growing! {
    /// What aqlite needs from the machine. Without `wait` and `wake`, waits spin.
    struct aqlite_platform_t {
        /// The length of `signals`. A queue takes two, and an intercept queue one.
        signal_count: u32,
        /// Room for every signal, in memory that all who complete them can reach.
        signals: *mut aqlite_signal_storage_t,
        /// Nanoseconds on a clock that never goes back.
        now: Option<extern "C" fn() -> u64>,
        /// A nonzero number that no other thread or core has at this moment. An interrupt handler
        /// that makes only the calls that may be made anywhere may get that of the code it interrupted.
        thread_id: Option<extern "C" fn() -> usize>,
        /// Sleeps if `*word` is `expected`, until `wake` or until `now` reaches `deadline`. It may return
        /// early, but must not miss a wake that follows a change to the word.
        wait: Option<extern "C" fn(word: &AtomicU32, expected: u32, deadline: u64)>,
        /// Wakes all that sleep on `word`. It is called only when somebody may be asleep, by whoever
        /// ends that wait. That may be an interrupt handler, so it must not wait.
        wake: Option<extern "C" fn(word: &AtomicU32)>,
        /// Masks this core's interrupts, and returns their earlier state. Only a machine without 64-bit
        /// atomics calls it. Null suits privileged code on Cortex-M, and machine mode on RISC-V.
        mask_interrupts: Option<unsafe extern "C" fn() -> usize>,
        /// Puts back the state that `mask_interrupts` returned.
        restore_interrupts: Option<unsafe extern "C" fn(state: usize)>,
        /// For producers that see the signals at other addresses: turns a handle that a packet holds
        /// into this side's, and returns any other value as it is. May be null.
        translate_signal: Option<extern "C" fn(handle: u64) -> u64>,
        /// This and the rest serve a library with `hsa`, which uses neither `signals` nor
        /// `translate_signal`. Its tables, rings and allocations all go here.
        memory: *mut c_void,
        /// The bytes at `memory`.
        memory_bytes: usize,
        /// How many cores run kernels. Default: 1.
        cores: usize,
        /// Writes to the console. Messages go here until `aqlite_log_set_callback`. May be null.
        print: Option<unsafe extern "C" fn(text: *const c_char, size: usize)>,
        /// Gives the calling thread's own `AQLITE_THREAD_WORDS` pointers, which start as null. It may be
        /// null if there is no `spawn` and `thread_id` is never above `AQLITE_MAX_CORES`.
        thread_words: Option<unsafe extern "C" fn() -> *mut *mut c_void>,
        /// Starts a thread that calls `entry(argument)`, and returns its handle, or null if it cannot.
        /// Without it, work runs in waits, `aqlite_poll` and `aqlite_run_worker`.
        spawn: Option<
            unsafe extern "C" fn(
                name: *const c_char,
                stack_bytes: usize,
                entry: Option<unsafe extern "C" fn(argument: *mut c_void)>,
                argument: *mut c_void,
            ) -> *mut c_void,
        >,
        /// Waits for a thread to end, and frees it. A thread that joins itself returns at once, and is
        /// freed after it has ended.
        join: Option<unsafe extern "C" fn(thread: *mut c_void)>,
    }
}

c_storage! {
    /// Room for one signal.
    #[room(words = 16, align = 128)]
    type aqlite_signal_storage_t = aqlite_core::Signal;
}

/// Written once, before `READY`.
static mut PLATFORM: aqlite_platform_t = aqlite_platform_t::ZERO;
static READY: AtomicBool = AtomicBool::new(false);

/// # Safety
/// No other call of the library has begun.
#[inline(always)]
pub unsafe fn install(platform: &aqlite_platform_t) {
    // SAFETY: nothing reads the static before the library's first call has returned.
    unsafe { PLATFORM = *platform };
    // Release: pairs with `require_platform`.
    READY.store(true, Release);
}

/// The port's platform, which is all zeros until the library's first call.
pub fn platform() -> &'static aqlite_platform_t {
    // SAFETY: only `install` writes the static, and nothing runs beside it.
    unsafe { (&raw const PLATFORM).as_ref_unchecked() }
}

pub fn require_platform() -> hsa_status_t {
    // Acquire: pairs with `install`.
    require(READY.load(Acquire), HSA_STATUS_ERROR_NOT_INITIALIZED)
}

/// Only signals, the self-check and the runtime lead here, and none exists before the platform.
pub struct Hooks;

// SAFETY: `aqlite_platform_t` asks the same promises of the port's hooks.
unsafe impl Platform for Hooks {
    fn now(&self) -> u64 {
        platform().now.map_or(0, |now| now())
    }

    fn thread_id(&self) -> usize {
        platform().thread_id.map_or(1, |id| id())
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        platform().wait.inspect(|wait| wait(word, expected, deadline.0));
    }

    fn wake(&self, word: &AtomicU32) {
        platform().wake.inspect(|wake| wake(word));
    }
}

/// Raises an illegal-instruction exception, which is what there is of `abort` with no OS.
#[inline(always)]
pub fn abort() -> ! {
    // SAFETY: the instruction changes nothing, and the loop covers a handler that skips it.
    unsafe {
        core::cfg_select! {
            any(target_arch = "arm", target_arch = "aarch64") => { core::arch::asm!("udf #0") }
            any(target_arch = "riscv32", target_arch = "riscv64") => { core::arch::asm!("unimp") }
            any(target_arch = "x86", target_arch = "x86_64") => { core::arch::asm!("ud2") }
            _ => {}
        }
    }
    loop {
        core::hint::spin_loop();
    }
}

/// No call of the engine's can panic: the size check finds no reference to this.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
