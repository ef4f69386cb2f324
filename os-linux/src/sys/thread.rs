//! POSIX threads that stay out of the host program's way.

use aqlite_core::{Error, Result};
use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::ptr;

pub type Entry = extern "C" fn(*mut c_void) -> *mut c_void;

/// A thread that has been neither joined nor detached.
pub struct Thread {
    id: usize,
    /// Set where a thread starts, so that a program which starts none links no code to join one.
    join: fn(Self),
}

#[inline(always)]
pub fn current_id() -> usize {
    core::cfg_select! {
        // What `pthread_self` returns, without the call.
        target_arch = "x86_64" => {
            let id;
            // SAFETY: the ABI keeps the thread block's address in its first word.
            unsafe { core::arch::asm!("mov {}, fs:0", out(reg) id, options(nostack, pure, readonly, preserves_flags)) };
            id
        }
        // SAFETY: always allowed.
        _ => { unsafe { libc::pthread_self() as usize } }
    }
}

/// The first thing that each of the runtime's threads does. `name` starts with `aqlite-`.
pub fn take_name(name: &CStr) {
    // SAFETY: the call reads at most 16 bytes, up to the string's end.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// Whether the calling thread has the name of one of the runtime's.
pub fn is_own() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: the call writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"aqlite-")
}

pub fn yield_now() {
    // SAFETY: always allowed.
    unsafe { libc::sched_yield() };
}

impl Thread {
    /// Starts a thread that takes none of the process's asynchronous signals.
    ///
    /// # Safety
    /// `entry` is sound to call with `argument` on another thread.
    pub unsafe fn spawn(stack_bytes: usize, entry: Entry, argument: *mut c_void) -> Result<Self> {
        let mut blocked = MaybeUninit::<libc::sigset_t>::uninit();
        let mut before = MaybeUninit::<libc::sigset_t>::uninit();
        let mut attributes = MaybeUninit::<libc::pthread_attr_t>::uninit();
        let mut thread = MaybeUninit::<libc::pthread_t>::uninit();
        // SAFETY: each value is initialised by the first call that gets it. The new thread
        // inherits the mask, which is then put back.
        unsafe {
            libc::sigfillset(blocked.as_mut_ptr());
            for fault in [
                libc::SIGSEGV,
                libc::SIGBUS,
                libc::SIGFPE,
                libc::SIGILL,
                libc::SIGTRAP,
                libc::SIGSYS,
            ] {
                libc::sigdelset(blocked.as_mut_ptr(), fault);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
            libc::pthread_attr_init(attributes.as_mut_ptr());
            let mut status = libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_bytes);
            if status == 0 {
                status =
                    libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), entry, argument);
            }
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            if status != 0 {
                return Err(Error::NoThread);
            }
            Ok(Self { id: thread.assume_init() as usize, join: Self::join_or_detach })
        }
    }

    /// Waits for the thread to end. A thread that joins itself is detached instead.
    pub fn join(self) {
        (self.join)(self);
    }

    fn join_or_detach(self) {
        // SAFETY: the thread is joinable, and this consumes its handle.
        unsafe {
            if self.id == current_id() {
                libc::pthread_detach(self.id as libc::pthread_t);
            } else {
                libc::pthread_join(self.id as libc::pthread_t, ptr::null_mut());
            }
        }
    }
}
