//! Starting and stopping the runtime.

use crate::prelude::*;
use aqlite_os_linux::Runtime;
use aqlite_os_linux::system::{System, SystemConfig};
use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};

/// What starting and stopping change, under the life lock.
pub struct Life {
    /// Calls of `hsa_init` that `hsa_shut_down` has not undone.
    count: Cell<i32>,
    #[cfg(feature = "tools")]
    pub tools: [Cell<Option<super::tools::aqlite_tool_unload_t>>; super::tools::AQLITE_MAX_TOOLS],
}

/// The process's one runtime.
struct Instance {
    lock: UnsafeCell<libc::pthread_mutex_t>,
    /// The thread that has the lock, which tools' callbacks may take again.
    holder: AtomicUsize,
    life: UnsafeCell<Life>,
    system: UnsafeCell<MaybeUninit<System>>,
}

// SAFETY: `life` is used, and `system` written, only under the lock. `RUNNING` publishes `system`.
unsafe impl Sync for Instance {}

static INSTANCE: Instance = Instance {
    lock: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
    holder: AtomicUsize::new(0),
    life: UnsafeCell::new(Life::new()),
    system: UnsafeCell::new(MaybeUninit::uninit()),
};
static RUNNING: AtomicBool = AtomicBool::new(false);
/// Whether the last `hsa_shut_down` is under way. It is written under the lock, and guards no data.
static STOPPING: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);

impl Life {
    const fn new() -> Self {
        Self {
            count: Cell::new(0),
            #[cfg(feature = "tools")]
            tools: [const { Cell::new(None) }; _],
        }
    }
}

/// Holds the life lock.
pub struct LifeGuard {
    outermost: bool,
}

/// Takes the life lock. The last shut-down holds it while it joins the runtime's threads, so a
/// callback on one of those gives up with `refusal` rather than wait for it.
pub fn life(refusal: Failure) -> Result<LifeGuard, Failure> {
    // SAFETY: always allowed.
    let this_thread = unsafe { libc::pthread_self() } as usize;
    // Relaxed: only this thread can have stored its own id.
    if INSTANCE.holder.load(Relaxed) == this_thread {
        return Ok(LifeGuard { outermost: false });
    }
    // SAFETY: the mutex is initialised, and this thread does not hold it.
    while unsafe { libc::pthread_mutex_trylock(INSTANCE.lock.get()) } != 0 {
        if !Runtime::is_own_thread() {
            // SAFETY: as above.
            unsafe { libc::pthread_mutex_lock(INSTANCE.lock.get()) };
            break;
        }
        require(!STOPPING.load(Relaxed), refusal)?;
        // SAFETY: always allowed.
        unsafe { libc::usleep(100) };
    }
    INSTANCE.holder.store(this_thread, Relaxed);
    Ok(LifeGuard { outermost: true })
}

impl Deref for LifeGuard {
    type Target = Life;

    fn deref(&self) -> &Life {
        // SAFETY: this thread has the lock.
        unsafe { &*INSTANCE.life.get() }
    }
}

impl Drop for LifeGuard {
    fn drop(&mut self) {
        if self.outermost {
            INSTANCE.holder.store(0, Relaxed);
            // SAFETY: this thread has the lock.
            unsafe { libc::pthread_mutex_unlock(INSTANCE.lock.get()) };
        }
    }
}

/// The running system. HSA forbids a call to overlap the last `hsa_shut_down`; callbacks may,
/// because their threads are joined before anything is freed.
#[inline(always)]
pub fn system() -> Result<&'static System, Failure> {
    // Acquire: pairs with `start`.
    require(RUNNING.load(Acquire), HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    // SAFETY: it was written before `RUNNING` was set.
    Ok(unsafe { (*INSTANCE.system.get()).assume_init_ref() })
}

/// Tells this start of the runtime from earlier ones, in this process and in its parents.
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Runs in the child of a `fork`, which has none of the runtime's threads and may have inherited
/// any lock in mid-use. It abandons the runtime. The memory stays mapped, so old handles can still
/// be read, and no new one can be mistaken for them.
extern "C" fn abandon() {
    RUNNING.store(false, Relaxed);
    STOPPING.store(false, Relaxed);
    INSTANCE.holder.store(0, Relaxed);
    // SAFETY: the child has one thread.
    unsafe {
        INSTANCE.lock.get().write(libc::PTHREAD_MUTEX_INITIALIZER);
        INSTANCE.life.get().write(Life::new());
    }
    #[cfg(feature = "tools")]
    super::api_table::close();
}

/// Takes the life lock for a start. The fork handler comes first, so that no child finds it held.
pub fn prepare() -> Result<LifeGuard, Failure> {
    static WATCHING_FORKS: AtomicBool = AtomicBool::new(false);
    // Relaxed: two threads may both register it, which does no harm.
    if !WATCHING_FORKS.load(Relaxed) {
        // SAFETY: the handler is async-signal-safe, and `dlclose` unregisters it.
        let registered = unsafe { libc::pthread_atfork(None, None, Some(abandon)) } == 0;
        require(registered, HSA_STATUS_ERROR_OUT_OF_RESOURCES)?;
        WATCHING_FORKS.store(true, Relaxed);
    }
    let life = life(HSA_STATUS_ERROR_INVALID_RUNTIME_STATE)?;
    require(!STOPPING.load(Relaxed), HSA_STATUS_ERROR_INVALID_RUNTIME_STATE)?;
    Ok(life)
}

/// Starts a runtime. None is running.
pub fn start(life: &Life, mut config: SystemConfig) -> hsa_status_t {
    // Scopes are Rust's alone.
    config.runtime.scopes = 0;
    let system = System::new(&config)?;
    // SAFETY: nothing reads it until `RUNNING` is set.
    let _system: &'static System = unsafe { (*INSTANCE.system.get()).write(system) };
    // SAFETY: no call gets past `system()` until `RUNNING` is set.
    #[cfg(feature = "code-object")]
    unsafe {
        super::code_object::start(_system)
    };
    GENERATION.fetch_add(1, Relaxed);
    life.count.set(1);
    RUNNING.store(true, Release);
    #[cfg(feature = "tool-loader")]
    super::tool_loader::load_all(life);
    Ok(())
}

/// Starts the runtime, or counts one more user of it. It starts no thread.
#[export]
fn hsa_init() -> hsa_status_t {
    let life = prepare()?;
    match life.count.get() {
        0 => return start(&life, SystemConfig::new()),
        i32::MAX => return Err(HSA_STATUS_ERROR_REFCOUNT_OVERFLOW),
        count => life.count.set(count + 1),
    }
    Ok(())
}

/// Undoes one `hsa_init`. The last call stops all queues, waits for running kernels and callbacks,
/// and frees everything.
#[export]
fn hsa_shut_down() -> hsa_status_t {
    system()?;
    let life = life(HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    require(life.count.get() > 0, HSA_STATUS_ERROR_NOT_INITIALIZED)?;
    life.count.set(life.count.get() - 1);
    if life.count.get() > 0 {
        return Ok(());
    }
    STOPPING.store(true, Relaxed);
    #[cfg(feature = "tools")]
    super::tools::detach_all(&life);
    RUNNING.store(false, Relaxed);
    // SAFETY: it is running. Callbacks that still share it end here, before it is dropped.
    let system = unsafe { (*INSTANCE.system.get()).assume_init_ref() };
    system.stop();
    // SAFETY: it has stopped, and new calls are now refused.
    #[cfg(feature = "stream")]
    unsafe {
        super::stream::drop_recordings(system)
    };
    // SAFETY: as above.
    #[cfg(feature = "code-object")]
    unsafe {
        super::code_object::shut_down()
    };
    // SAFETY: as above.
    unsafe { (*INSTANCE.system.get()).assume_init_drop() };
    super::thread_word::shut_down();
    STOPPING.store(false, Relaxed);
    Ok(())
}

/// Gives the name and meaning of a status. It needs no `hsa_init`.
#[export]
fn hsa_status_string(status: hsa_status_t, status_string: Out<*const c_char>) -> hsa_status_t {
    status_string.set(non_null(crate::status::text(status))?)
}
