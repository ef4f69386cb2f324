//! Work that runs on the runtime's own threads, or in poll mode on the caller's.
//!
//! Nothing starts, or is even linked in, until something needs it.

use crate::state::{State, StateRef};
use crate::sys::thread::Thread;
use aqlite_core::Result;
use aqlite_core::sync::Mutex;
use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};

/// A kind of background work.
pub(crate) struct Duty {
    pub name: &'static CStr,
    /// The life of thread number `n`. It returns once the runtime is stopping.
    pub run: fn(&'static State, u32),
    /// One turn in poll mode. Returns whether there was anything to do.
    pub poll: fn(&'static State) -> bool,
}

/// The threads that do one [`Duty`].
pub(crate) struct Background {
    /// Set once the duty is covered.
    duty: AtomicPtr<Duty>,
    crew: Mutex<Threads>,
    next_number: AtomicU32,
    launch: AtomicPtr<Duty>,
    state: AtomicPtr<State>,
}

/// The first thread's handle is kept here; a duty with more supplies room for them.
struct Threads {
    first: Option<Thread>,
    others: &'static mut [MaybeUninit<Thread>],
    started: usize,
}

impl Background {
    /// For a duty with one thread.
    pub fn new() -> Self {
        Self::with_others(&mut [])
    }

    /// For a duty with `others.len() + 1` threads.
    pub fn with_others(others: &'static mut [MaybeUninit<Thread>]) -> Self {
        Self {
            duty: AtomicPtr::default(),
            crew: Mutex::new(Threads { first: None, others, started: 0 }),
            next_number: AtomicU32::new(0),
            launch: AtomicPtr::default(),
            state: AtomicPtr::default(),
        }
    }

    /// Starts the threads that are not running yet. After a failure it can be tried again.
    #[inline]
    pub fn start(&'static self, state: &'static State, duty: &'static Duty) -> Result<()> {
        state.check_running()?;
        if self.duty.load(Relaxed).is_null() { self.spawn(state, duty) } else { Ok(()) }
    }

    #[cold]
    fn spawn(&'static self, state: &'static State, duty: &'static Duty) -> Result<()> {
        let mut guard = self.crew.lock(state.platform);
        // Under the lock, so that `stop` joins whatever is started here.
        state.check_running()?;
        let duty_pointer = ptr::from_ref(duty).cast_mut();
        // Relaxed: starting a thread publishes these to it.
        self.launch.store(duty_pointer, Relaxed);
        self.state.store(ptr::from_ref(state).cast_mut(), Relaxed);
        while !state.config.poll_mode && guard.started <= guard.others.len() {
            let reference = StateRef::new(state);
            // SAFETY: `thread_main` gets a `Background`, whose state the reference keeps mapped.
            let thread = unsafe {
                Thread::spawn(
                    state.config.stack_bytes,
                    thread_main,
                    ptr::from_ref(self).cast_mut().cast(),
                )
            }?;
            core::mem::forget(reference);
            let other = guard.started.wrapping_sub(1);
            match guard.others.get_mut(other) {
                Some(place) => _ = place.write(thread),
                None => guard.first = Some(thread),
            }
            guard.started += 1;
        }
        self.duty.store(duty_pointer, Relaxed);
        Ok(())
    }

    /// In poll mode, one turn of the duty if anything has started it.
    pub fn poll(&self, state: &'static State) -> bool {
        // SAFETY: the pointer is null or a `&'static Duty`, which is constant data.
        let duty = unsafe { self.duty.load(Relaxed).as_ref() };
        duty.is_some_and(|duty| state.config.poll_mode && (duty.poll)(state))
    }

    /// Once the runtime is stopping: calls `wake`, and waits for the threads to end.
    pub fn stop(&self, state: &State, wake: impl FnOnce()) {
        let mut guard = self.crew.lock(state.platform);
        let (first, others) = (guard.first.take(), core::mem::take(&mut guard.others));
        let started = core::mem::take(&mut guard.started);
        drop(guard);
        wake();
        let others = others.iter().take(started.saturating_sub(1));
        // SAFETY: `spawn` wrote this many, and they were taken out above, so are read only here.
        first
            .into_iter()
            .chain(others.map(|place| unsafe { place.assume_init_read() }))
            .for_each(Thread::join);
    }
}

extern "C" fn thread_main(background: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passed its `Background`, set both pointers, and forgot a reference for us.
    let (background, duty, state) = unsafe {
        let background: &Background = &*background.cast();
        (
            background,
            &*background.launch.load(Relaxed),
            StateRef::adopt(&*background.state.load(Relaxed)),
        )
    };
    crate::sys::thread::take_name(duty.name);
    (duty.run)(state.get(), background.next_number.fetch_add(1, Relaxed));
    ptr::null_mut()
}
