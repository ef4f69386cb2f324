//! The runtime, in a library built with the feature `hsa`.

use super::platform::{Hooks, abort, aqlite_platform_t, platform, require_platform};
use crate::prelude::*;
use aqlite_core::runtime::os::{Console, Os, ThreadEntry, ThreadHandle, ThreadSlot, ThreadWords};
use aqlite_core::runtime::{Arena, Config, Memory};
use aqlite_core::{Error, Platform};
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// The length of the array that the platform's `thread_words` gives.
pub const AQLITE_THREAD_WORDS: usize = 8;
/// The most cores of a platform without `thread_words`.
pub const AQLITE_MAX_CORES: usize = 16;

const _: () = assert!(size_of::<ThreadWords>() <= AQLITE_THREAD_WORDS * size_of::<usize>());

/// Written once, before the platform is set.
static mut ARENA: MaybeUninit<Arena> = MaybeUninit::uninit();
/// By thread id. Calls that come before the platform record their errors at 0.
static CORE_WORDS: [ThreadWords; AQLITE_MAX_CORES + 1] = [const { ThreadWords::new() }; _];

aqlite_core::set_os!(Hooks);

/// Checks the runtime's part of a platform, and takes its memory.
///
/// # Safety
/// The memory is given for good, and no platform has been set.
pub unsafe fn prepare(platform: &aqlite_platform_t) -> hsa_status_t {
    let memory = non_null(NonNull::new(platform.memory.cast()))?;
    ensure(platform.spawn.is_some() == platform.join.is_some(), c"platform: spawn needs join")?;
    let has_few_threads = platform.spawn.is_none() && platform.cores <= AQLITE_MAX_CORES;
    ensure(has_few_threads || platform.thread_words.is_some(), c"platform: needs thread_words")?;
    // SAFETY: the bytes are the arena's alone from now on, and nothing reads the static yet.
    unsafe { ARENA = MaybeUninit::new(Arena::new(memory, platform.memory_bytes)) };
    Ok(())
}

/// What `hsa_init` starts the runtime with, and `aqlite_init` starts from.
pub fn config() -> Config {
    let mut config = Config::small();
    config.workers = Hooks.cores();
    config
}

/// The calling thread's words, lent for one call of a hook.
fn words(hooks: &Hooks) -> &ThreadWords {
    if require_platform().is_err() {
        return &CORE_WORDS[0];
    }
    // SAFETY: the hook gives this thread's own array, which is large enough, starts
    // as nulls and lasts as long as the thread.
    let given = unsafe { platform().thread_words.map(|words| &*words().cast()) };
    given.or_else(|| CORE_WORDS.get(hooks.thread_id())).unwrap_or_else(|| {
        // The log needs no words.
        aqlite_core::log!(Error, "a thread id is above AQLITE_MAX_CORES: set thread_words");
        abort()
    })
}

// SAFETY: `aqlite_platform_t` asks the same promises of the port's hooks.
unsafe impl Os for Hooks {
    fn memory(&self) -> &'static dyn Memory {
        // SAFETY: only a runtime asks, and none starts before `prepare` has written the arena.
        unsafe { &*(&raw const ARENA).cast::<Arena>() }
    }

    fn thread_word(&self, slot: ThreadSlot) -> *mut () {
        words(self).get(slot)
    }

    unsafe fn set_thread_word(&self, slot: ThreadSlot, value: *mut ()) {
        words(self).set(slot, value);
    }

    fn print(&self, _console: Console, text: &[u8]) {
        // SAFETY: the text has this length.
        platform().print.inspect(|print| unsafe { print(text.as_ptr().cast(), text.len()) });
    }

    fn has_threads(&self) -> bool {
        platform().spawn.is_some()
    }

    unsafe fn spawn(
        &self,
        name: &'static CStr,
        stack_bytes: usize,
        entry: ThreadEntry,
        argument: *mut c_void,
    ) -> Result<ThreadHandle, Error> {
        let spawn = platform().spawn.ok_or(Error::NoThread)?;
        // SAFETY: the hook calls `entry` with `argument` on a new thread, for which that is sound.
        let thread = unsafe { spawn(name.as_ptr(), stack_bytes, Some(entry), argument) };
        if thread.is_null() { Err(Error::NoThread) } else { Ok(ThreadHandle(thread)) }
    }

    unsafe fn join(&self, thread: ThreadHandle) {
        // SAFETY: the port's `spawn` returned the handle, and this is its last use.
        platform().join.inspect(|join| unsafe { join(thread.0) });
    }

    fn cores(&self) -> u32 {
        platform().cores.max(1) as u32
    }

    fn memory_bytes(&self) -> usize {
        platform().memory_bytes
    }
}

/// On a platform without `spawn`: lends the calling core to the CPU agent as compute unit `unit`,
/// from 1 to one below `cores`, until the runtime shuts down. It is refused before `hsa_init`.
#[cfg(feature = "cpu-agent")]
#[export(waits, unguarded)]
fn aqlite_run_worker(unit: u32) -> hsa_status_t {
    // The guard would keep the whole system from being freed.
    let worker = crate::boundary::instance::Guard::new()?.runtime().lend_worker(unit);
    Ok(worker.run()?)
}
