//! POSIX timers that interrupt one thread, and the handler of their signal.

use crate::sys::clock;
use aqlite_core::sync::Mutex;
use aqlite_core::{Error, Platform, Result};
use core::ffi::{c_int, c_void};
use core::mem::zeroed;
use core::ptr;
use core::sync::atomic::{AtomicI32, Ordering::SeqCst};

pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// For each signal, how many runtimes need the handler.
static USERS: Mutex<[u16; 65]> = Mutex::new([0; 65]);

/// Installs `handler`, unless the program has a use of its own for the signal.
pub fn install(platform: &dyn Platform, signal: c_int, handler: Handler) -> Result<()> {
    let mut users = USERS.lock(platform);
    let users = users.get_mut(signal as usize).filter(|_| signal >= libc::SIGRTMIN());
    let users = users.ok_or(Error::InvalidArgument)?;
    // SAFETY: zero is a valid action, and the handler has the form that the flags announce.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        if ![libc::SIG_DFL, handler as usize].contains(&action.sa_sigaction) {
            return Err(Error::AlreadyClaimed);
        }
        (action.sa_sigaction, action.sa_flags) =
            (handler as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        if libc::sigaction(signal, &action, ptr::null_mut()) != 0 {
            return Err(Error::InvalidArgument);
        }
    }
    *users += 1;
    Ok(())
}

/// Undoes one [`install`], once none of the caller's timers can fire.
pub fn uninstall(platform: &dyn Platform, signal: c_int, handler: Handler) {
    let mut users = USERS.lock(platform);
    let Some(users) = users.get_mut(signal as usize) else {
        return;
    };
    *users = users.saturating_sub(1);
    // SAFETY: zero is a valid action, and is the default one.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        if *users == 0 && action.sa_sigaction == handler as usize {
            libc::sigaction(signal, &zeroed(), ptr::null_mut());
        }
    }
}

/// Blocks or unblocks a signal on this thread; `how` is as for `pthread_sigmask`.
pub fn mask(how: c_int, signal: c_int) {
    // SAFETY: zero is an empty set.
    unsafe {
        let mut set: libc::sigset_t = zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how, &set, ptr::null_mut());
    }
}

/// The kernel's id of this thread.
pub fn thread_id() -> c_int {
    // SAFETY: always allowed.
    unsafe { libc::syscall(libc::SYS_gettid) as c_int }
}

/// The kernel's id of a timer plus one, or 0 before it is made. The calls are raw, because older
/// C libraries keep theirs in `librt`.
#[repr(transparent)]
pub struct Timer(AtomicI32);

impl Timer {
    /// Makes the timer unless it exists. It sends `signal`, with `value`, to `thread`.
    pub fn create(&self, thread: c_int, signal: c_int, value: *const c_void) -> Result<()> {
        if self.0.load(SeqCst) != 0 {
            return Ok(());
        }
        let mut id: c_int = 0;
        // SAFETY: zero is a valid event, and both pointers are good for the call.
        unsafe {
            let mut event: libc::sigevent = zeroed();
            (event.sigev_notify, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, thread);
            (event.sigev_signo, event.sigev_value.sival_ptr) = (signal, value.cast_mut());
            if libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut id) != 0 {
                return Err(Error::OutOfMemory);
            }
        }
        if self.0.compare_exchange(0, id + 1, SeqCst, SeqCst).is_err() {
            Self(AtomicI32::new(id + 1)).delete();
        }
        Ok(())
    }

    /// Fires at each multiple of `interval` nanoseconds on the clock, or never if that is 0. The
    /// phase thus owes nothing to when the timer is set, which keeps short kernels in the picture.
    pub fn set(&self, interval: u64) {
        let first = clock::now().checked_div(interval).map_or(0, |ticks| (ticks + 1) * interval);
        let times = libc::itimerspec {
            it_interval: clock::timespec(interval),
            it_value: clock::timespec(first),
        };
        if let id @ 1.. = self.0.load(SeqCst) {
            // SAFETY: the times are readable, and the old ones are not asked for.
            unsafe {
                libc::syscall(
                    libc::SYS_timer_settime,
                    id - 1,
                    libc::TIMER_ABSTIME,
                    &times,
                    ptr::null::<c_void>(),
                )
            };
        }
    }

    pub fn delete(&self) {
        if let id @ 1.. = self.0.swap(0, SeqCst) {
            // SAFETY: the timer is ours.
            unsafe { libc::syscall(libc::SYS_timer_delete, id - 1) };
        }
    }
}

/// What a timer's signal carries.
pub struct Tick {
    pub value: *const c_void,
    /// Expiries that passed while the signal was pending.
    pub overruns: u32,
    pub pc: u64,
}

impl Tick {
    /// `None` if the signal is not a timer's.
    ///
    /// # Safety
    /// The arguments are those of a signal handler.
    pub unsafe fn new(info: *mut libc::siginfo_t, context: *mut c_void) -> Option<Self> {
        /// How `siginfo_t` begins for a timer.
        #[repr(C)]
        struct Info {
            signal: c_int,
            errno: c_int,
            code: c_int,
            fields: Fields,
        }
        #[repr(C)]
        struct Fields {
            timer: c_int,
            overruns: u32,
            value: *const c_void,
        }
        // SAFETY: the caller's promise.
        let (info, context) =
            unsafe { (&*info.cast::<Info>(), &*context.cast::<libc::ucontext_t>()) };
        (info.code == libc::SI_TIMER).then(|| Self {
            value: info.fields.value,
            overruns: info.fields.overruns,
            pc: program_counter(&context.uc_mcontext),
        })
    }
}

/// Whether [`Tick::pc`] is known on this architecture.
pub const HAS_PC: bool =
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"));

fn program_counter(_context: &libc::mcontext_t) -> u64 {
    cfg_select! {
        target_arch = "x86_64" => _context.gregs[libc::REG_RIP as usize] as u64,
        target_arch = "aarch64" => _context.pc,
        target_arch = "riscv64" => _context.__gregs[0],
        _ => 0,
    }
}
