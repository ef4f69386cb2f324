//! A stream's server: its own thread or, in poll mode, `Runtime::poll`. It runs host steps and
//! callbacks, sends on what they held back, and in worker mode encodes every command.
//!
//! The thread starts before the first command that may need it is accepted, and ends with the
//! stream. Either kind of server runs only when it is woken, so idle streams cost nothing.

use super::slot::Slot;
use super::table::Streams;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::{Part, Shared};
use crate::runtime::services::{Run, Thread};
use crate::stream::{Device, Watch};
use crate::sync::Mutex;
use crate::{Parker, Platform, Result, Wait, Wake, Watches, log};
use core::ffi::CStr;
use core::pin::Pin;
use core::sync::atomic::{AtomicBool, Ordering::*};

pub(super) struct Server {
    thread: Mutex<ServerThread>,
    /// Whether there is a thread, or in poll mode no need for one.
    is_started: AtomicBool,
    /// The stream is ending, and whoever ends it serves it.
    is_closed: AtomicBool,
    /// The last reference has gone before the stream drained, so the server ends the stream.
    is_orphan: AtomicBool,
    /// Set by a wake-up, and cleared before the server looks.
    is_woken: AtomicBool,
    /// Whether new work must wake the server. One that waits watches the progress signal instead.
    is_idle: AtomicBool,
    /// In poll mode, whether the stream is to be checked for a stall from time to time.
    pub may_stall: AtomicBool,
    parker: Parker,
    /// Their lifetime is erased: they borrow the runtime's signals.
    watches: Mutex<Watches<'static, { Watch::MAX_SIGNALS }>>,
}

#[derive(Default)]
struct ServerThread {
    /// A thread that has ended its own stream stays here until the slot is next used.
    handle: Option<Thread>,
    /// The thread's id while it runs, and otherwise 0.
    id: usize,
    has_exited: bool,
    /// Shut-down could not wait for the thread, so it detaches itself.
    is_abandoned: bool,
}

impl Server {
    pub fn new() -> Self {
        let [is_started, is_closed, is_orphan, is_woken, is_idle, may_stall] = Default::default();
        let (thread, watches) = (Mutex::new(ServerThread::default()), Mutex::new(Watches::new()));
        Self {
            thread,
            is_started,
            is_closed,
            is_orphan,
            is_woken,
            is_idle,
            may_stall,
            parker: Parker::new(),
            watches,
        }
    }
}

/// What a stream's thread is given: the streams, and the index of its own.
struct Serving(Shared<Streams>, u32);

impl Run for Part<Serving> {
    const NAME: &'static CStr = c"aqlite-stream";

    fn run(&self) {
        let (Some(slot), mut naps) = (self.0.slot(self.1), 0u32) else { return };
        let server = &slot.server;
        server.thread.lock(PLATFORM).id = PLATFORM.thread_id();
        loop {
            let was_over = slot.is_over();
            let watch = match slot.serve() {
                Served::Waiting(watch) => watch,
                Served::Idle if !was_over => Watch::default(),
                Served::Idle | Served::Ended => break,
            };
            let poll_ns = (!slot.watch(&watch)).then_some(crate::signal::POLL_NS);
            let wait = watch.timeout(naps).map_or(Wait::FOREVER, Wait::nanoseconds);
            let is_due = || {
                server.is_woken.load(Relaxed) || watch.has_changed() || slot.is_over() != was_over
            };
            let timed_out =
                server.parker.park_until(self.0.signals.hub(), wait, poll_ns, is_due).is_err();
            naps = if timed_out { naps.saturating_add(1) } else { 0 };
        }
        let mut thread = server.thread.lock(PLATFORM);
        (thread.id, thread.has_exited) = (0, true);
        if thread.is_abandoned {
            thread.handle.take().into_iter().for_each(Thread::join);
        }
    }
}

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it on")]
enum Served<'a> {
    Waiting(Watch<'a>),
    Idle,
    Ended,
}

impl Wake for Slot {
    /// Has the server look at the stream again.
    fn wake(&self) {
        // Release: pairs with `serve`.
        self.server.is_woken.store(true, Release);
        match self.streams.services.poll_mode {
            true => {
                self.streams.schedule(self.index);
                self.streams.services.event_loop.wake();
            }
            false => self.server.parker.unpark(self.streams.signals.hub()),
        }
    }
}

impl Slot {
    /// Readies the server for a new stream.
    pub fn reset_server(&self) {
        self.join_server();
        *self.server.thread.lock(PLATFORM) = ServerThread::default();
        self.server.is_closed.store(false, Relaxed);
        self.server.is_idle.store(true, Relaxed);
        self.server.is_started.store(self.streams.services.poll_mode, Relaxed);
    }

    /// Whether the stream or the runtime is ending.
    #[inline]
    fn is_over(&self) -> bool {
        self.server.is_closed.load(Relaxed) || self.streams.services.is_stopping()
    }

    /// Makes sure that the stream has a server, unless it is ending and so needs none.
    #[inline]
    pub fn start_server(&self) -> Result<()> {
        if self.server.is_started.load(Relaxed) { Ok(()) } else { self.start_thread() }
    }

    #[cold]
    fn start_thread(&self) -> Result<()> {
        let (mut thread, config) = (self.server.thread.lock(PLATFORM), &self.streams.config);
        // Under the lock, so that whoever ends the stream or the runtime joins the thread.
        if thread.handle.is_none() && !self.is_over() {
            let serving = Shared::new(config.memory, Serving(self.streams.share(), self.index))?;
            thread.handle = Some(Thread::start(&serving, config.stack_bytes)?);
            self.server.is_started.store(true, Relaxed);
        }
        Ok(())
    }

    /// Returns whether the server will serve the stream.
    #[inline]
    pub fn request_service(&self) -> bool {
        let will_serve = !self.is_over() && self.start_server().is_ok();
        if will_serve && self.server.is_idle.load(Relaxed) {
            self.server.is_idle.store(false, Relaxed);
            self.wake();
        }
        will_serve
    }

    /// Leaves the end of the stream to its server.
    pub fn end_later(&self) {
        log!(Info, "stream {:#x} cannot drain yet, and will end when it has", self.open().id);
        // Without a thread every command is with the agent, and the slot is freed at shut-down.
        let _ = self.start_server();
        // Release: pairs with `serve`.
        self.server.is_orphan.store(true, Release);
        self.wake();
    }

    /// Has a write to one of the watch's signals wake the server. Returns false if it may not.
    fn watch(&self, watch: &Watch<'_>) -> bool {
        let mut watches = self.server.watches.lock(PLATFORM);
        // SAFETY: a slot never moves, and it and the runtime's signals last as long as each other.
        unsafe {
            let signals = watch.signals().map(|signal| &*core::ptr::from_ref(signal));
            Pin::new_unchecked(&mut *watches).watch(signals, &self.waker_unchecked())
        }
    }

    /// Does what can be done now, and ends the stream if it is an orphan that has drained.
    fn serve(&self) -> Served<'_> {
        // What this pass itself does must not wake the server.
        self.watch(&Watch::default());
        // Acquire: pairs with `wake`.
        self.server.is_woken.swap(false, Acquire);
        // Set first, since work may come as soon as the core stream has been found idle.
        self.server.is_idle.store(true, Relaxed);
        // Whoever takes the flag keeps the stream open. Acquire: pairs with `end_later`.
        let is_orphan = self.server.is_orphan.swap(false, Acquire);
        let watch = if is_orphan { self.core().serve_to_end() } else { self.core().serve() };
        if is_orphan && watch.is_none() && !self.is_calling() {
            // SAFETY: the last reference has gone, and this thread has taken the flag.
            unsafe { self.end() };
            return Served::Ended;
        }
        if is_orphan {
            // Release: as in `end_later`.
            self.server.is_orphan.store(true, Release);
        }
        match watch {
            Some(watch) => {
                self.server.is_idle.store(false, Relaxed);
                return Served::Waiting(watch);
            }
            None if is_orphan => self.wake(),
            None => {}
        }
        Served::Idle
    }

    /// One turn in poll mode. Returns whether anything happened.
    pub fn poll(&self) -> bool {
        let before = self.core().milestone();
        let served = self.serve();
        let has_moved = self.core().milestone() != before;
        if let Served::Waiting(watch) = served {
            // A stream that moves is simply given another turn, which spares it the fence.
            let will_be_woken = !has_moved && !watch.polled && self.watch(&watch);
            if will_be_woken {
                self.streams.signals.hub().platform().fence_all_threads();
            }
            if has_moved || watch.has_changed() {
                self.wake();
            } else if !will_be_woken {
                // An event loop need not be woken for this: it polls on a timer.
                self.streams.schedule(self.index);
            } else if watch.timeout(0).is_some() {
                self.streams.check_later(self);
            }
        }
        has_moved
    }

    /// Stops the server of a stream that has drained.
    pub fn close_server(&self) {
        self.server.is_closed.store(true, Relaxed);
        self.wake();
        let is_own_thread = self.server.thread.lock(PLATFORM).id == PLATFORM.thread_id();
        if !is_own_thread {
            self.join_server();
        }
        self.watch(&Watch::default());
    }

    fn join_server(&self) {
        let handle = self.server.thread.lock(PLATFORM).handle.take();
        handle.into_iter().for_each(Thread::join);
    }

    /// Once the runtime is stopping and its queues have faulted: fails what is left of the stream,
    /// calls its callbacks and joins its thread.
    pub fn shut_down(&self) {
        let has_drained = self.drain_for_drop();
        let mut thread = self.server.thread.lock(PLATFORM);
        let can_join = has_drained || thread.has_exited;
        thread.is_abandoned = !can_join;
        drop(thread);
        if can_join {
            self.join_server();
            self.end_if_orphan();
        }
    }

    /// For a runtime that has shut down, and so has no server.
    pub fn end_if_orphan(&self) {
        if self.streams.services.is_stopping() && self.server.is_orphan.load(Relaxed) {
            self.serve();
        }
    }
}
