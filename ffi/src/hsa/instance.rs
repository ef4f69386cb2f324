//! Starting and stopping the runtime.

use super::life::{self, Life, LifeGuard};
use crate::prelude::*;
use aqlite_core::host::CallCounts;
use aqlite_core::runtime::os::{self, ThreadSlot};
use aqlite_core::runtime::{Config, system::System};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many threads' calls cost no atomic update. Later threads share a counter.
const FLAGS: usize = if cfg!(feature = "linux") { 64 } else { 0 };
/// A bit of [`ThreadSlot::Call`]. The bits above it are the thread's place in `CALLS`, plus 1.
const IN_CALL: usize = 1;

/// The process's one runtime. It is written under the life lock, while `CALLS` lets nobody in.
static mut SYSTEM: MaybeUninit<System> = MaybeUninit::uninit();
/// The last call to leave after the last shut-down frees `SYSTEM`.
static CALLS: CallCounts<FLAGS> = CallCounts::new();
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The running system. It lasts as long as a [`Guard`], which `#[export]` takes.
#[inline(always)]
pub fn system() -> Result<&'static System, Failure> {
    require(CALLS.is_open(), HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    // SAFETY: `start` wrote the system before it opened `CALLS`.
    Ok(unsafe { &*(&raw const SYSTEM).cast() })
}

/// Tells this start of the runtime from earlier ones, in this process and in its parents.
#[inline(always)]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Keeps the system's memory through a shut-down, whether that comes from a callback of this call
/// or from another thread.
pub struct Guard {
    /// The thread's word before the call.
    word: usize,
}

impl Guard {
    /// Fails unless the runtime is running.
    #[inline(always)]
    pub fn new() -> Result<Self, Failure> {
        system()?;
        let mut word = ThreadSlot::Call.get().addr();
        if word == 0 {
            word = (CALLS.place_for(os::thread_id()) + 1) << 1;
        }
        let guard = Self { word };
        if word & IN_CALL == 0 {
            set_word(word | IN_CALL);
            require(CALLS.enter(guard.place()), HSA_STATUS_ERROR_NOT_INITIALIZED)?;
        }
        Ok(guard)
    }

    #[inline(always)]
    fn place(&self) -> usize {
        (self.word >> 1) - 1
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        if self.word & IN_CALL == 0 {
            if CALLS.leave(self.place()) {
                free();
            }
            set_word(self.word);
        }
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

#[cold]
#[inline(never)]
fn free() {
    let system: *mut System = (&raw mut SYSTEM).cast();
    // SAFETY: the system has stopped, new calls are refused, and this was its last user.
    unsafe {
        #[cfg(feature = "stream")]
        super::stream::drop_recordings(&*system);
        #[cfg(feature = "code-object")]
        super::code_object::shut_down();
        system.drop_in_place();
    }
    aqlite_core::log!(Info, "the runtime has shut down");
    crate::host::after_shut_down();
    life::end_stopping();
}

/// Runs in the child of a `fork`, which has none of the runtime's threads and may have inherited
/// any lock in mid-use. It abandons the runtime. The memory stays mapped, so old handles can still
/// be read, and no new one can be mistaken for them.
///
/// # Safety
/// The process has no other thread.
pub unsafe extern "C" fn abandon() {
    CALLS.reset();
    set_word(ThreadSlot::Call.get().addr() & !IN_CALL);
    // The callbacks that the thread is inside are the parent's, and its waits must not help them.
    ThreadSlot::Context.set(core::ptr::null_mut());
    GENERATION.fetch_add(1, Relaxed);
    // SAFETY: there is no other thread.
    unsafe { life::reset() };
    #[cfg(feature = "tools")]
    super::api_table::close();
}

/// Takes the life lock for a start.
pub fn prepare() -> Result<LifeGuard, Failure> {
    Life::lock(
        HSA_STATUS_ERROR_INVALID_RUNTIME_STATE
            .because(c"a callback cannot start the runtime that is shutting down"),
    )
}

/// Starts a runtime. None is running.
pub fn start(life: &Life, mut config: Config) -> hsa_status_t {
    // Scopes are Rust's alone.
    config.scopes = 0;
    // SAFETY: the caller has the life lock, so the last system has been freed, and no call gets past
    // `system()` until `CALLS` is open.
    let system: &'static System = unsafe {
        let place: *mut System = (&raw mut SYSTEM).cast();
        place.write(System::new(&config)?);
        #[cfg(feature = "code-object")]
        super::code_object::start(&*place);
        &*place
    };
    GENERATION.fetch_add(1, Relaxed);
    life.count.set(1);
    CALLS.open(system.runtime().hub());
    aqlite_core::log!(Info, concat!("aqlite ", env!("CARGO_PKG_VERSION"), " has started"));
    #[cfg(feature = "emulator")]
    super::emulator::add_from_environment().inspect_err(|_| _ = hsa_shut_down())?;
    #[cfg(all(feature = "linux", feature = "link", feature = "cpu-agent"))]
    crate::linux::link::add_from_environment().inspect_err(|_| _ = hsa_shut_down())?;
    crate::host::after_start(life);
    Ok(())
}

/// Starts the runtime, or counts one more user of it. It starts no thread.
#[export(waits, unguarded)]
fn hsa_init() -> hsa_status_t {
    let life = prepare()?;
    match life.count.get() {
        0 => return start(&life, crate::host::config()?),
        i32::MAX => return Err(HSA_STATUS_ERROR_REFCOUNT_OVERFLOW),
        count => life.count.set(count + 1),
    }
    Ok(())
}

/// Undoes one `hsa_init`. The last call stops all queues, ends all waits, waits for running kernels
/// and callbacks, and frees everything. Any callback may make it. If other calls are under way, the
/// last of them to return frees the memory.
#[export(waits, unguarded)]
fn hsa_shut_down() -> hsa_status_t {
    let _guard = Guard::new()?;
    let life = Life::lock(HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    let system = system()?;
    life.count.set(life.count.get() - 1);
    if life.count.get() == 0 {
        life.begin_stopping();
        system.announce_shut_down();
        #[cfg(feature = "tools")]
        super::tools::detach_all(&life);
        CALLS.close(system.runtime().hub());
        system.stop();
    }
    Ok(())
}
