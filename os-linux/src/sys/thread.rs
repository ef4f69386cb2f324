//! POSIX threads that stay out of the host program's way.

use super::memory::Anonymous;
use aqlite_core::runtime::Memory;
use aqlite_core::runtime::os::{ThreadEntry, ThreadHandle};
use aqlite_core::{Error, Result};
use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*};

/// Below each stack. A multiple of every page size.
const GUARD_BYTES: usize = 64 << 10;
/// Added to each stack, for the runtime's own frames and for libc's thread-locals.
const RESERVED_BYTES: usize = 128 << 10;

/// The top of a thread's mapping. The mapping is ours because libc's stacks are cached after the
/// thread ends, and are made resident whole under `mlockall`.
struct Control {
    base: NonNull<u8>,
    len: usize,
    name: &'static CStr,
    entry: ThreadEntry,
    argument: *mut c_void,
    /// Whether the thread has joined itself.
    is_detached: AtomicBool,
    id: AtomicUsize,
}

/// The last thread that ended detached. No thread can unmap its own stack, so the next does.
static UNJOINED: AtomicPtr<Control> = AtomicPtr::new(ptr::null_mut());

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

/// Whether the calling thread keeps its core from others of a lower priority, even when it yields.
pub fn is_realtime() -> bool {
    // SAFETY: the call touches no memory. It is made directly because musl's wrapper always fails.
    let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } as libc::c_int;
    matches!(policy & !libc::SCHED_RESET_ON_FORK, libc::SCHED_FIFO | libc::SCHED_RR)
}

pub fn yield_now() {
    // SAFETY: always allowed.
    unsafe { libc::sched_yield() };
}

/// Starts a thread that takes none of the process's asynchronous signals.
///
/// # Safety
/// `entry` is sound to call with `argument` on another thread.
pub unsafe fn spawn(
    name: &'static CStr,
    stack_bytes: usize,
    entry: ThreadEntry,
    argument: *mut c_void,
) -> Result<ThreadHandle> {
    let len = stack_bytes.checked_add(GUARD_BYTES + RESERVED_BYTES);
    let len = len.and_then(|len| len.checked_next_multiple_of(GUARD_BYTES));
    let len = len.ok_or(Error::NoThread)?;
    let base = Anonymous.map_sparse(len).ok_or(Error::NoThread)?;
    let (is_detached, id) = (AtomicBool::new(false), AtomicUsize::new(0));
    // SAFETY: the mapping is fresh, and has room for the guard, a stack and the control block.
    unsafe {
        let control = base.add(len - CONTROL_BYTES).cast::<Control>();
        control.write(Control { base, len, name, entry, argument, is_detached, id });
        if libc::mprotect(base.as_ptr().cast(), GUARD_BYTES, libc::PROT_NONE) == 0
            && start(control.as_ref())
        {
            return Ok(ThreadHandle(control.as_ptr().cast()));
        }
        Anonymous.unmap(base, len);
    }
    Err(Error::NoThread)
}

/// Waits for the thread to end. A thread that joins itself is detached instead.
///
/// # Safety
/// [`spawn`] returned the handle, which is not used again.
pub unsafe fn join(thread: ThreadHandle) {
    // SAFETY: the control block lasts until the thread has been joined, and then nothing uses its
    // stack. Relaxed: the id was stored before the handle existed, and only the thread itself reads
    // the flag.
    unsafe {
        let control: &Control = &*thread.0.cast();
        let (id, base, len) = (control.id.load(Relaxed), control.base, control.len);
        if id == current_id() {
            control.is_detached.store(true, Relaxed);
        } else if libc::pthread_join(id as libc::pthread_t, ptr::null_mut()) == 0 {
            Anonymous.unmap(base, len);
        }
    }
}

/// Keeps the top of the stack aligned.
const CONTROL_BYTES: usize = size_of::<Control>().next_multiple_of(64);

/// Starts the thread on its stack, and returns whether it did.
fn start(control: &Control) -> bool {
    const FAULTS: [libc::c_int; 6] =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];
    let mut blocked = MaybeUninit::<libc::sigset_t>::uninit();
    let mut before = MaybeUninit::<libc::sigset_t>::uninit();
    let mut attributes = MaybeUninit::<libc::pthread_attr_t>::uninit();
    let stack = control.base.as_ptr().wrapping_add(GUARD_BYTES).cast();
    let stack_bytes = control.len - GUARD_BYTES - CONTROL_BYTES;
    let argument = ptr::from_ref(control).cast_mut().cast();
    // SAFETY: each value is initialised by the first call that gets it, and a `pthread_t` is a
    // word. The new thread inherits the mask, which is then put back.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        FAULTS.into_iter().for_each(|fault| _ = libc::sigdelset(blocked.as_mut_ptr(), fault));
        if libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr()) != 0 {
            return false;
        }
        libc::pthread_attr_init(attributes.as_mut_ptr());
        let mut id = MaybeUninit::<libc::pthread_t>::uninit();
        let started = libc::pthread_attr_setstack(attributes.as_mut_ptr(), stack, stack_bytes) == 0
            && libc::pthread_create(id.as_mut_ptr(), attributes.as_ptr(), run, argument) == 0;
        if started {
            control.id.store(id.assume_init() as usize, Relaxed);
        }
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        started
    }
}

extern "C" fn run(control: *mut c_void) -> *mut c_void {
    // SAFETY: `start` passed the control block, which lasts until this thread is joined, and `spawn`
    // vouches for the entry. `prctl` reads at most 16 bytes of the name, up to its end.
    unsafe {
        let this: &Control = &*control.cast();
        libc::prctl(libc::PR_SET_NAME, this.name.as_ptr());
        (this.entry)(this.argument);
        if this.is_detached.load(Relaxed) {
            // AcqRel: passes the control block on to the thread that will join this one.
            let earlier = UNJOINED.swap(control.cast(), AcqRel);
            if !earlier.is_null() {
                join(ThreadHandle(earlier.cast()));
            }
        }
    }
    ptr::null_mut()
}
