//! Starting and stopping the runtime.

use super::life::{self, Life, LifeGuard};
use crate::prelude::*;
use aqlite_core::runtime::os::ThreadSlot;
use aqlite_core::runtime::{Config, system::System};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

/// The process's one runtime. It is written under the life lock, while `USERS` is 0.
static mut SYSTEM: MaybeUninit<System> = MaybeUninit::uninit();
/// Whether calls are accepted.
static RUNNING: AtomicBool = AtomicBool::new(false);
/// One for each [`Guard`], and one from the start until the last shut-down. The last user frees
/// `SYSTEM`.
static USERS: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The running system. It lasts as long as a [`Guard`], which `#[export]` takes. A call that takes
/// none must not begin during the last `hsa_shut_down`, unless it is a callback's: the runtime's
/// threads are joined before anything is freed.
#[inline(always)]
pub fn system() -> Result<&'static System, Failure> {
    // Acquire: pairs with `start`.
    require(RUNNING.load(Acquire), HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    // SAFETY: `start` wrote the system before it set `RUNNING`.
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
    generation: u32,
}

impl Guard {
    /// Fails unless the runtime is running.
    #[inline(always)]
    pub fn new() -> Result<Self, Failure> {
        Self::if_running().ok_or(HSA_STATUS_ERROR_NOT_INITIALIZED)
    }

    #[inline(never)]
    fn if_running() -> Option<Self> {
        system().ok()?;
        // Acquire: pairs with `start`.
        USERS.fetch_update(Acquire, Relaxed, |users| (users != 0).then(|| users + 1)).ok()?;
        ThreadSlot::CallDepth.set(ThreadSlot::CallDepth.get().wrapping_byte_add(1));
        Some(Self { generation: generation() })
    }
}

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        // A callback may have forked, and the child counts afresh.
        if self.generation == generation() {
            release();
        }
        ThreadSlot::CallDepth.set(ThreadSlot::CallDepth.get().wrapping_byte_sub(1));
    }
}

/// Gives up one count of `USERS`.
fn release() {
    // AcqRel: every user's calls come before the system is freed.
    if USERS.fetch_sub(1, AcqRel) != 1 {
        return;
    }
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
    RUNNING.store(false, Relaxed);
    USERS.store(0, Relaxed);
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
    let system: *mut System = (&raw mut SYSTEM).cast();
    // SAFETY: the caller has the life lock, so the last system has been freed, and no call gets past
    // `system()` until `RUNNING` is set.
    unsafe {
        system.write(System::new(&config)?);
        #[cfg(feature = "code-object")]
        super::code_object::start(&*system);
    }
    GENERATION.fetch_add(1, Relaxed);
    life.count.set(1);
    // Release, twice: pairs with `Guard::new` and `system`.
    USERS.store(1, Release);
    RUNNING.store(true, Release);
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
#[export(waits)]
fn hsa_shut_down() -> hsa_status_t {
    let life = Life::lock(HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    let system = system()?;
    life.count.set(life.count.get() - 1);
    if life.count.get() == 0 {
        life.begin_stopping();
        system.announce_shut_down();
        #[cfg(feature = "tools")]
        super::tools::detach_all(&life);
        RUNNING.store(false, Relaxed);
        system.stop();
        release();
    }
    Ok(())
}
