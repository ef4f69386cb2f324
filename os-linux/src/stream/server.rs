//! A stream's own thread. It encodes in worker mode, and in both modes it runs host steps and
//! callbacks and sends on what they held back. It starts when it is first needed.

use super::slot::{Slot, StreamPin};
use super::table::Hooks;
use crate::state::{State, StateRef};
use crate::sys::thread::Thread;
use aqlite_core::sync::Mutex;
use aqlite_core::{Parker, Wait};
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::*};

pub(super) static HOOKS: Hooks = Hooks { poll, stop };

/// The stream's lock orders the flags: it is held to summon, and taken to serve.
pub(super) struct Server {
    thread: Mutex<Option<Thread>>,
    started: AtomicBool,
    summoned: AtomicBool,
    /// The stream is being terminated, by a thread that serves it itself.
    closing: AtomicBool,
    /// The last pin went inside the stream's own code, so terminating is left to this thread.
    orphaned: AtomicBool,
    parker: Parker,
}

impl Server {
    pub fn new() -> Self {
        Self {
            thread: Mutex::new(None),
            started: AtomicBool::new(false),
            summoned: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            orphaned: AtomicBool::new(false),
            parker: Parker::new(),
        }
    }

    pub fn open(&self) {
        self.closing.store(false, Relaxed);
    }

    pub fn close(&self) {
        self.closing.store(true, Relaxed);
    }

    /// Returns whether the thread, or in poll mode the next poll, will serve the stream.
    #[inline]
    pub fn summon(&self, slot: &Slot) -> bool {
        let available = !self.closing.load(Relaxed) && !slot.state.is_stopping();
        if !available || !(self.started.load(Relaxed) || self.start(slot)) {
            return false;
        }
        if !self.summoned.load(Relaxed) {
            self.summoned.store(true, Relaxed);
            self.parker.unpark(slot.state.hub);
        }
        true
    }

    #[cold]
    fn start(&self, slot: &Slot) -> bool {
        let state = slot.state;
        let mut thread = self.thread.lock(state.platform);
        // Under the lock, so that `stop` joins whatever is started here.
        if !state.config.poll_mode && thread.is_none() && !state.is_stopping() {
            let (reference, argument) =
                (StateRef::new(state), ptr::from_ref(slot).cast_mut().cast());
            // SAFETY: `run` gets a slot, which the reference keeps mapped.
            let spawned = unsafe { Thread::spawn(state.config.stack_bytes, run, argument) };
            *thread = spawned.inspect(|_| core::mem::forget(reference)).ok();
        }
        let started = state.config.poll_mode || thread.is_some();
        self.started.store(started, Relaxed);
        started
    }

    pub fn terminate_later(&self, slot: &Slot) {
        // Release: pairs with `adopt_orphan`.
        self.orphaned.store(true, Release);
        self.summon(slot);
        self.parker.unpark(slot.state.hub);
    }

    /// Takes the flag, and with it the duty to terminate the stream.
    fn adopt_orphan(&self) -> bool {
        // Acquire: pairs with `terminate_later`.
        self.orphaned.load(Relaxed) && self.orphaned.swap(false, Acquire)
    }

    fn end_if_orphaned(&self, slot: &'static Slot) {
        if self.adopt_orphan() {
            // SAFETY: the last pin has gone, and only one caller takes the flag.
            unsafe { slot.terminate() };
        }
    }
}

extern "C" fn run(slot: *mut c_void) -> *mut c_void {
    crate::sys::thread::take_name(c"aqlite-stream");
    // SAFETY: `start` passed a slot, and forgot a reference for us.
    let (slot, state) = unsafe {
        let slot: &'static Slot = &*slot.cast();
        (slot, StateRef::adopt(slot.state))
    };
    let (server, mut naps) = (&slot.server, 0u32);
    loop {
        let stopping = state.is_stopping();
        server.summoned.store(false, Relaxed);
        // Neither wait can time out.
        if let Some(watch) = slot.core.serve() {
            let _ = watch.wait(Wait::FOREVER, &mut naps);
            continue;
        }
        server.end_if_orphaned(slot);
        if stopping {
            return ptr::null_mut();
        }
        let _ = server.parker.park_until(state.hub, Wait::FOREVER, None, || {
            server.summoned.load(Relaxed) || server.orphaned.load(Relaxed) || state.is_stopping()
        });
    }
}

fn poll(state: &'static State) -> bool {
    state.streams.slots().fold(false, |moved, slot| {
        let (server, before) = (&slot.server, slot.core.milestone());
        if server.summoned.swap(false, Relaxed) && slot.core.serve().is_some() {
            server.summoned.store(true, Relaxed);
        } else if server.adopt_orphan() {
            // Holding the flag keeps the tenancy from other polling threads while it is asked.
            if slot.core.query() == Ok(false) || slot.is_calling() {
                // Release: as in `terminate_later`.
                server.orphaned.store(true, Release);
            } else {
                // SAFETY: as in `end_if_orphaned`.
                unsafe { slot.terminate() };
            }
        }
        moved | (slot.core.milestone() != before)
    })
}

fn stop(state: &'static State) {
    let streams = &state.streams;
    streams.slots().for_each(|slot| slot.server.parker.unpark(state.hub));
    let device_queues = core::mem::take(&mut streams.shared.lock(state.platform).device_queues);
    drop(device_queues);
    for slot in streams.slots() {
        if slot.raw.swap(false, Relaxed) {
            // SAFETY: the flag stands for a forgotten pin.
            drop(unsafe { StreamPin::adopt(slot) });
        }
        let thread = slot.server.thread.lock(state.platform).take();
        thread.into_iter().for_each(Thread::join);
        if !slot.core.is_calling() {
            slot.server.end_if_orphaned(slot);
        }
    }
}
