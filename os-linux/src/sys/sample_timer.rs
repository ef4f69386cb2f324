//! POSIX timers that interrupt one thread each, and the handler of their signal.
//!
//! Nothing is installed or unblocked until sampling starts. It then takes a real-time signal that
//! the program shows no use for. If there is none, it shares one, and passes on what is not its own.

use super::{checked, clock, zeroed};
use aqlite_core::runtime::os::PLATFORM;
use aqlite_core::runtime::{Runtime, SampleTimer, SampledWorker};
use aqlite_core::sync::{Mutex, poll_until};
use aqlite_core::{Error, Result};
use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicUsize, Ordering::*};

/// A thread that is inside a kernel cannot be asked to unblock the sampling signal. It is sent this
/// one, which no thread blocks, and whose handler does it. The handler is there only meanwhile.
const UNBLOCKING_SIGNAL: c_int = libc::SIGFPE;
const UNBLOCKING_PATIENCE_NS: u64 = 1_000_000_000;

/// Bits of a worker's `mask` word.
const UNBLOCKED: u32 = 1;
const WAS_BLOCKED: u32 = 2;

/// The timers' signal, or 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
/// How many runtimes have opened the timer. It guards the handlers' installation.
static USERS: Mutex<u32> = Mutex::new(0);
static SAMPLING: Chained = Chained::new();
static UNBLOCKING: Chained = Chained::new();
/// The worker that [`UNBLOCKING_SIGNAL`] is on its way to.
static TO_UNBLOCK: AtomicPtr<SampledWorker> = AtomicPtr::new(ptr::null_mut());

/// The timer, on an architecture whose program counter can be read.
pub fn get() -> Option<&'static dyn SampleTimer> {
    let has_pc = cfg!(any(
        target_arch = "x86_64",
        target_arch = "x86",
        target_arch = "aarch64",
        target_arch = "riscv64"
    ));
    has_pc.then_some(&PosixTimers)
}

/// The program counter, stack pointer, frame pointer and link register.
fn registers(_context: &libc::mcontext_t) -> [usize; 4] {
    cfg_select! {
        target_arch = "x86_64" => {
            let register = |number: c_int| _context.gregs[number as usize] as usize;
            [register(libc::REG_RIP), register(libc::REG_RSP), register(libc::REG_RBP), 0]
        }
        target_arch = "x86" => {
            // SAFETY: the context begins with 19 registers, in the same order in every C library.
            let all: [usize; 19] = unsafe { ptr::from_ref(_context).cast::<[usize; 19]>().read() };
            [all[14], all[7], all[6], 0]
        }
        target_arch = "aarch64" => {
            [_context.pc, _context.sp, _context.regs[29], _context.regs[30]].map(|it| it as usize)
        }
        target_arch = "riscv64" => { [0, 2, 8, 1].map(|number| _context.__gregs[number] as usize) }
        _ => { [0; 4] }
    }
}

/// A worker's words: its thread's id, its timer's id plus one, and the state of its signal mask.
fn words(worker: &SampledWorker) -> (&AtomicU32, &AtomicU32, &AtomicU32) {
    let [thread, timer, mask] = &worker.words;
    (thread, timer, mask)
}

pub(super) fn thread_id() -> u32 {
    // SAFETY: the call takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

fn action_of(signal: c_int) -> libc::sigaction {
    let mut action = zeroed();
    // SAFETY: the call only fills the action in.
    unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
    action
}

/// Changes this thread's mask for one signal, as `how` says, and returns whether it was blocked.
fn mask(how: Option<c_int>, signal: c_int) -> bool {
    let (mut set, mut before) = (zeroed(), zeroed());
    // SAFETY: the calls use only these two sets, which start empty.
    unsafe {
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how.unwrap_or(0), how.map_or(ptr::null(), |_| &set), &mut before);
        libc::sigismember(&before, signal) == 1
    }
}

/// The action that [`on_signal`] has replaced for some signal.
struct Chained {
    handler: AtomicUsize,
    action: Mutex<Option<libc::sigaction>>,
}

impl Chained {
    const fn new() -> Self {
        Self { handler: AtomicUsize::new(libc::SIG_DFL), action: Mutex::new(None) }
    }

    fn install(&self, signal: c_int) -> Result<()> {
        let (before, ours) = (action_of(signal), on_signal as *const () as usize);
        if before.sa_sigaction == ours {
            return Ok(());
        }
        self.handler.store(before.sa_sigaction, SeqCst);
        *self.action.lock(PLATFORM) = Some(before);
        let mut action = before;
        (action.sa_sigaction, action.sa_flags) = (ours, libc::SA_SIGINFO | libc::SA_RESTART);
        // SAFETY: the handler has the form that the flags announce.
        let installed = unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        checked(installed).map(drop).or(Err(Error::InvalidArgument))
    }

    /// Puts the program's action back, unless it has installed another since.
    fn uninstall(&self, signal: c_int) {
        let is_ours = action_of(signal).sa_sigaction == on_signal as *const () as usize;
        if let Some(before) = self.action.lock(PLATFORM).take().filter(|_| is_ours) {
            // SAFETY: the action is one that the kernel gave.
            unsafe { libc::sigaction(signal, &before, ptr::null_mut()) };
        }
    }

    /// Does what the program's action would have.
    ///
    /// # Safety
    /// The arguments are those of a signal handler.
    unsafe fn pass_on(&self, signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
        // SAFETY: a handler of one argument ignores the other two in every Linux ABI. The context is
        // the kernel's, and its mask takes effect on return.
        unsafe {
            match self.handler.load(SeqCst) {
                libc::SIG_IGN => {}
                libc::SIG_DFL if signal == UNBLOCKING_SIGNAL || !Runtime::is_own_thread() => {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
                // The program may be waiting for it with `sigwait`, so this thread steps aside.
                libc::SIG_DFL => {
                    libc::sigaddset(&mut (*context.cast::<libc::ucontext_t>()).uc_sigmask, signal);
                    libc::sigqueue(libc::getpid(), signal, (*info).si_value());
                }
                handler => core::mem::transmute::<usize, Handler>(handler)(signal, info, context),
            }
        }
    }
}

/// In a timer's value, marks the address of a worker. A worker is aligned to 128 bytes.
const WORKER_MARK: usize = 0x5B;

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    /// How `siginfo_t` goes on for a timer, after three numbers.
    #[repr(C)]
    struct Timer {
        id: c_int,
        overruns: u32,
        value: usize,
    }
    #[repr(C)]
    struct Info([c_int; 3], Timer);
    // SAFETY: the arguments are the kernel's. A worker's timer signals only its own thread, which
    // deletes it and takes what is pending before it lets go of the worker. `unblock_remotely` keeps
    // the worker that it names until this has answered.
    unsafe {
        let (errno, machine) =
            (*libc::__errno_location(), &mut *context.cast::<libc::ucontext_t>());
        let Timer { overruns, value, .. } = (*info.cast::<Info>()).1;
        if signal == UNBLOCKING_SIGNAL {
            let is_ours = (*info).si_code == libc::SI_TKILL && (*info).si_pid() == libc::getpid();
            match TO_UNBLOCK.load(SeqCst).as_ref().map(words) {
                Some((thread, _, mask)) if is_ours && thread.load(Relaxed) == thread_id() => {
                    libc::sigdelset(&mut machine.uc_sigmask, SIGNAL.load(Relaxed));
                    mask.store(UNBLOCKED | WAS_BLOCKED, SeqCst);
                }
                _ if is_ours => {}
                _ => UNBLOCKING.pass_on(signal, info, context),
            }
        } else if (*info).si_code == libc::SI_TIMER && value % 128 == WORKER_MARK && value > 1 << 16
        {
            let worker: &SampledWorker = &*ptr::with_exposed_provenance(value - WORKER_MARK);
            let [pc, others @ ..] = registers(&machine.uc_mcontext);
            worker.registers.iter().zip(others).for_each(|(to, from)| to.store(from, Relaxed));
            worker.tick(pc as u64, overruns);
        } else {
            SAMPLING.pass_on(signal, info, context);
        }
        *libc::__errno_location() = errno;
    }
}

/// Has a worker that is inside a kernel unblock the sampling signal.
fn unblock_remotely(worker: &SampledWorker) -> Result<()> {
    let ((thread, _, mask), _one_at_a_time) = (words(worker), USERS.lock(PLATFORM));
    UNBLOCKING.install(UNBLOCKING_SIGNAL)?;
    TO_UNBLOCK.store(ptr::from_ref(worker).cast_mut(), SeqCst);
    let (process, thread) = (super::host::process_id(), thread.load(Relaxed));
    // SAFETY: the thread is attached, so it is alive.
    let is_sent =
        unsafe { libc::syscall(libc::SYS_tgkill, process, thread, UNBLOCKING_SIGNAL) } == 0;
    let (end, has_answered) = (clock::now() + UNBLOCKING_PATIENCE_NS, || mask.load(SeqCst) != 0);
    poll_until(PLATFORM, || !is_sent || has_answered() || clock::now() > end);
    TO_UNBLOCK.store(ptr::null_mut(), SeqCst);
    // A signal that is still on its way needs the handler.
    if !is_sent || has_answered() {
        UNBLOCKING.uninstall(UNBLOCKING_SIGNAL);
    }
    Ok(())
}

/// Returns the id of a new timer, which sends `signal` to the worker's thread.
fn create_timer(worker: &SampledWorker, signal: c_int) -> Result<u32> {
    let (mut event, mut id): (libc::sigevent, u32) = (zeroed(), 0);
    let value = ptr::from_ref(worker).expose_provenance() + WORKER_MARK;
    (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
    event.sigev_notify_thread_id = words(worker).0.load(Relaxed) as c_int;
    event.sigev_value.sival_ptr = ptr::without_provenance_mut(value);
    // SAFETY: the event is readable, and the id is writable.
    let made =
        unsafe { libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut id) };
    checked(made).map(|_| id).or(Err(Error::OutOfMemory))
}

/// The calls are raw, because older C libraries keep theirs in `librt`.
struct PosixTimers;

impl SampleTimer for PosixTimers {
    fn open(&self, wanted: c_int, is_first: bool) -> Result<()> {
        let (mut users, real_time) = (USERS.lock(PLATFORM), libc::SIGRTMIN()..=libc::SIGRTMAX());
        if !real_time.contains(&wanted) {
            return Err(Error::InvalidArgument);
        }
        if *users == 0 {
            let is_unused = |&signal: &c_int| {
                [libc::SIG_DFL, libc::SIG_IGN].contains(&action_of(signal).sa_sigaction)
                    && !mask(None, signal)
            };
            // QEMU cannot deliver the highest two.
            let mut candidates = [wanted].into_iter().chain(real_time.rev().skip(2));
            SIGNAL.store(candidates.find(is_unused).unwrap_or(wanted), Relaxed);
        }
        SAMPLING.install(SIGNAL.load(Relaxed))?;
        *users += u32::from(is_first);
        Ok(())
    }

    fn close(&self) {
        let mut users = USERS.lock(PLATFORM);
        *users = users.saturating_sub(1);
        if *users == 0 {
            SAMPLING.uninstall(SIGNAL.load(Relaxed));
            UNBLOCKING.uninstall(UNBLOCKING_SIGNAL);
        }
    }

    fn attach(&self, worker: &SampledWorker) {
        words(worker).0.store(thread_id(), Relaxed);
    }

    fn detach(&self, worker: &SampledWorker) {
        let ((_, timer, state), signal) = (words(worker), SIGNAL.load(Relaxed));
        if let id @ 1.. = timer.swap(0, Relaxed) {
            // SAFETY: the timer is this worker's. A tick that is pending comes as the call returns.
            unsafe { libc::syscall(libc::SYS_timer_delete, id - 1) };
        }
        if state.swap(0, Relaxed) & WAS_BLOCKED != 0 {
            mask(Some(libc::SIG_BLOCK), signal);
        }
    }

    #[cfg(feature = "probe")]
    fn read_memory(&self, address: usize, buffer: &mut [u8]) -> bool {
        let iov_len = buffer.len();
        let to = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len };
        let from = libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len };
        // SAFETY: the kernel writes only the buffer, and reports a bad address instead of faulting.
        unsafe { libc::process_vm_readv(thread_id() as _, &to, 1, &from, 1, 0) == iov_len as isize }
    }

    /// The timer fires at each multiple of the interval on the clock. Its phase thus owes nothing to
    /// when it is set, which keeps short kernels in the picture.
    fn set(&self, worker: &SampledWorker, interval: u64) -> Result<()> {
        let ((thread, timer, state), signal) = (words(worker), SIGNAL.load(Relaxed));
        if interval > 0 && thread.load(Relaxed) == thread_id() {
            let was_blocked = mask(Some(libc::SIG_UNBLOCK), signal);
            state.fetch_or(UNBLOCKED | if was_blocked { WAS_BLOCKED } else { 0 }, Relaxed);
        } else if interval > 0 && state.load(Relaxed) == 0 {
            // An idle worker comes here itself, before its next kernel.
            if !worker.is_busy() {
                return Ok(());
            }
            unblock_remotely(worker)?;
        }
        if interval > 0 && timer.load(Relaxed) == 0 {
            timer.store(create_timer(worker, signal)? + 1, Relaxed);
        }
        let Some(id) = timer.load(Relaxed).checked_sub(1) else { return Ok(()) };
        let first = clock::now().checked_div(interval).map_or(0, |ticks| (ticks + 1) * interval);
        let [it_interval, it_value] = [interval, first].map(clock::timespec);
        let (times, old) = (libc::itimerspec { it_interval, it_value }, ptr::null::<c_void>());
        let flags = libc::TIMER_ABSTIME;
        // SAFETY: the times are readable, and the old ones are not asked for.
        let set = unsafe { libc::syscall(libc::SYS_timer_settime, id, flags, &times, old) };
        checked(set).map(drop).or(Err(Error::Unsupported))
    }
}
