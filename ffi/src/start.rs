//! Starting and stopping the runtime.

use crate::boundary::instance::{self, Guard, Stopped};
use crate::hsa::config::{aqlite_config_t, convert};
use crate::hsa::life::{self, Life, LifeGuard};
use crate::prelude::*;
use aqlite_core::runtime::os::ThreadSlot;
use aqlite_core::runtime::{Arena, Config};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// Written under the life lock, while no runtime is running.
static mut ARENA: MaybeUninit<Arena> = MaybeUninit::uninit();

/// Runs in the child of a `fork`, which has none of the runtime's threads and may have inherited
/// any lock in mid-use. It abandons the runtime. The memory stays mapped, so old handles can still
/// be read, and no new one can be mistaken for them.
///
/// # Safety
/// The process has no other thread.
unsafe extern "C" fn abandon() {
    instance::abandon();
    // The callbacks that the thread is inside are the parent's, and its waits must not help them.
    ThreadSlot::Context.set(core::ptr::null_mut());
    // SAFETY: there is no other thread.
    unsafe { life::reset() };
    #[cfg(feature = "tools")]
    crate::boundary::api_table::close();
}

/// Takes the life lock for a start.
fn prepare() -> Result<LifeGuard, Failure> {
    crate::host::prepare(abandon)?;
    let stopping = c"a callback cannot start the runtime that is shutting down";
    Life::lock_or(HSA_STATUS_ERROR_INVALID_RUNTIME_STATE.because(stopping))
}

/// # Safety
/// No runtime is running.
unsafe fn start(life: &Life, mut config: Config) -> hsa_status_t {
    // Scopes are Rust's alone.
    config.scopes = 0;
    // SAFETY: `life` shows the lock, and no runtime is running.
    unsafe { instance::open(&config, free) }?;
    life.count.set(1);
    aqlite_core::log!(Info, concat!("aqlite ", env!("CARGO_PKG_VERSION"), " has started"));
    #[cfg(feature = "emulator")]
    crate::hsa::emulator::add_from_environment().inspect_err(|_| _ = hsa_shut_down())?;
    #[cfg(all(feature = "linux", feature = "link", feature = "cpu-agent"))]
    crate::linux::link::add_from_environment().inspect_err(|_| _ = hsa_shut_down())?;
    #[cfg(all(feature = "linux", feature = "kfd"))]
    crate::linux::variables::warn_of_ignored();
    #[cfg(feature = "tool-loader")]
    crate::linux::tool_loader::load_all(life);
    Ok(())
}

fn free(stopped: Stopped) {
    // SAFETY: the system has stopped, and refuses new calls.
    #[cfg(feature = "stream")]
    unsafe {
        crate::hsa::stream::recording::drop_recordings(stopped.system())
    };
    drop(stopped);
    aqlite_core::log!(Info, "the runtime has shut down");
    #[cfg(feature = "linux")]
    crate::linux::amd_logging::end();
    life::end_stopping();
}

/// Starts the runtime, or counts one more user of it. It starts no thread.
#[export(waits, unguarded)]
fn hsa_init() -> hsa_status_t {
    let life = prepare()?;
    match life.count.get() {
        // SAFETY: a running runtime has a user.
        0 => return unsafe { start(&life, crate::host::config()) },
        i32::MAX => return Err(HSA_STATUS_ERROR_REFCOUNT_OVERFLOW),
        count => life.count.set(count + 1),
    }
    Ok(())
}

/// As `hsa_init`, with a configuration. A runtime that is running already is an invalid state.
#[export(waits, unguarded)]
unsafe fn aqlite_init(config: In<aqlite_config_t>) -> hsa_status_t {
    let given = config.read()?;
    let (storage, size) = (NonNull::new(given.storage.cast()), given.storage_size);
    ensure(storage.is_some() == (size != 0), c"storage and storage_size go together")?;
    let (life, mut config) = (prepare()?, convert(&given, storage.is_some())?);
    let running = HSA_STATUS_ERROR_INVALID_RUNTIME_STATE.because(c"the runtime is running already");
    require(life.count.get() == 0, running)?;
    // SAFETY: no runtime is running, so none uses the last arena. The caller lends the storage.
    unsafe {
        if let Some(storage) = storage {
            ARENA = MaybeUninit::new(Arena::new(storage, size));
            config.memory = &*(&raw const ARENA).cast::<Arena>();
        }
        start(&life, config)
    }
}

/// Undoes one `hsa_init`. The last call stops all queues, ends all waits, waits for running kernels
/// and callbacks, and frees everything. Any callback may make it. If other calls are under way, the
/// last of them to return frees the memory.
#[export(waits, unguarded)]
fn hsa_shut_down() -> hsa_status_t {
    let system = Guard::new()?;
    let life = Life::lock()?;
    instance::require_running()?;
    life.count.set(life.count.get() - 1);
    if life.count.get() == 0 {
        life.begin_stopping();
        system.announce_shut_down();
        #[cfg(feature = "tools")]
        crate::hsa::tools::detach_all(&life);
        system.close();
    }
    Ok(())
}
