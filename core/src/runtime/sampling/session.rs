//! A sampling session's life, and the handle to it.
//!
//! A session has a mapping for itself, its callback and its source. Every call of the callback is
//! made on the session's thread, or in poll mode by whoever polls.

use super::delivery::{Callback, Delivery, Samples};
use super::{SampleCounts, SamplingOptions};
use crate::abi::{Condition, KernelDispatch, Sample};
use crate::atomic::AtomicU64;
use crate::host::{Item, Key, Ref};
use crate::runtime::Config;
use crate::runtime::context::{self, Role};
use crate::runtime::cpu::Sink;
use crate::runtime::event_loop::Idle;
use crate::runtime::memory::Memory;
use crate::runtime::os::{PLATFORM, Stack};
use crate::runtime::part::{Group, Link, Part, Shared, Uncounted};
use crate::runtime::services::{Service, ServiceKind, Thread};
use crate::runtime::signal::{SignalRef, SignalSlab};
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Size, Storage};
use crate::sampling::{Recorded, SampleBuffer};
use crate::sync::{Mutex, SpinLock, poll_until};
use crate::{Error, Order, Result, Wait};
use core::sync::atomic::{AtomicBool, Ordering::*};
use core::{fmt, ptr};

/// The most sessions of one runtime. Each agent takes one at a time.
pub const MAX_SAMPLERS: usize = if cfg!(feature = "kfd") { 128 } else { 2 };

/// The sessions that have not ended.
pub(crate) struct Sessions {
    slab: Slab<Shared<Session>>,
    signals: Link<SignalSlab>,
    memory: &'static dyn Memory,
}

impl Item for Shared<Session> {}

impl Sessions {
    pub fn size() -> Size {
        Part::<Self>::SIZE + Slab::<Shared<Session>>::size(MAX_SAMPLERS)
    }

    pub fn new(
        group: &mut Group,
        storage: &mut Storage,
        config: &Config,
        signals: &Part<SignalSlab>,
    ) -> Result<Shared<Self>> {
        // SAFETY: the link goes into a later part of the same group.
        let (slab, signals) = (Slab::new(storage, MAX_SAMPLERS)?, unsafe { signals.link() });
        group.add(storage, Self { slab, signals, memory: config.memory })
    }

    /// A handle that leaves its session be when it is dropped.
    pub(crate) fn find(&self, raw: u64) -> Result<Sampler> {
        let session = self.slab.get(Key(raw)).map(|it| Shared::clone(&it));
        let session = session.filter(|session| session.key.0 == raw).ok_or(Error::StaleHandle)?;
        Ok(Sampler { session, ends: false })
    }
}

impl Service for Part<Sessions> {
    fn poll(&self) -> bool {
        self.slab.iter().fold(false, |worked, session| session.deliver_if_due() | worked)
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(self.slab.iter().next().is_some())
    }

    fn stop(&self) {
        for session in self.slab.iter() {
            self.slab.remove(Ref::key(&session));
            session.end();
        }
    }
}

/// An agent that writes samples into a buffer of its own.
pub(crate) trait Source: Send + Sync + 'static {
    fn buffer(&self) -> SampleBuffer<'_>;

    /// `session` owns the source, and stops it before it is freed.
    fn set_running(&self, session: &Session, on: bool) -> Result<()>;

    /// Converts a sample's timestamp to the runtime's clock.
    fn host_time(&self, timestamp: u64) -> u64 {
        timestamp
    }

    /// See [`Sampler::overruns`].
    fn overruns(&self) -> u64 {
        0
    }
}

pub(crate) struct Session {
    key: Key,
    pub options: SamplingOptions,
    pub(super) delivery: Mutex<Delivery>,
    /// Turns 0 when a delivery may be due.
    pub(super) due: SignalRef,
    pub(super) source: Uncounted<dyn Source>,
    /// Held while the source starts or stops.
    thread: Mutex<Option<Thread>>,
    pub(super) is_running: AtomicBool,
    /// Whether it can no longer be started.
    is_ending: AtomicBool,
    /// Whether it has been ended by a caller that cannot wait, so the callback is not called again.
    pub(super) is_abandoned: AtomicBool,
    /// Whether no further sample can come, so that the next delivery is the last.
    pub(super) has_stopped_for_good: AtomicBool,
    pub(super) flushes_asked: AtomicU64,
    /// How many flushes have been done, or `i64::MAX` after the last delivery.
    pub(super) flushes_done: SignalRef,
    /// As of the last delivery.
    pub(super) counts: Mutex<SampleCounts>,
    /// Last, since it keeps the signals.
    sessions: Shared<Sessions>,
}

impl Sink for Session {
    fn take(&self, sample: &Sample, _dispatch: &KernelDispatch, _stack: Option<Stack<'_>>) {
        if self.source.buffer().record(sample) == Recorded::Due {
            self.wake();
        }
    }
}

impl Session {
    /// Makes a stopped session. `make` may cut `buffer_size` out of the storage for its source.
    pub(crate) fn create<S: Source, F: FnMut(&mut Samples<'_>) + Send + 'static>(
        sessions: &Part<Sessions>,
        options: &SamplingOptions,
        (buffer_size, make): (Size, impl FnOnce(&mut Storage) -> Result<S>),
        callback: F,
    ) -> Result<Sampler> {
        let size = Group::SIZE + Part::<SpinLock<F>>::SIZE + Part::<S>::SIZE + Part::<Self>::SIZE;
        let storage = &mut Storage::new(sessions.memory, size + buffer_size)?;
        let mut group = Group::new(storage)?;
        let callback = group.add(storage, SpinLock::new(callback))?;
        let source = make(storage).and_then(|source| group.add(storage, source))?;
        let (callback, source): (&Callback, &dyn Source) = (&**callback, &**source);
        // SAFETY: both are earlier parts of the session's group, and only the session gets them.
        let (delivery, source) =
            unsafe { (Delivery::new(source, callback), Uncounted::new(source)) };
        Self::open(sessions, options, source, delivery, &mut |session| group.add(storage, session))
    }

    fn open(
        sessions: &Part<Sessions>,
        options: &SamplingOptions,
        source: Uncounted<dyn Source>,
        delivery: Delivery,
        place: &mut dyn FnMut(Self) -> Result<Shared<Self>>,
    ) -> Result<Sampler> {
        let (signals, services) = (&sessions.signals, &sessions.signals.services);
        services.start(ServiceKind::Sampling, sessions)?;
        let vacant = sessions.slab.reserve().ok_or(Error::OutOfMemory)?;
        let session = place(Self {
            key: vacant.key(),
            options: *options,
            delivery: Mutex::new(delivery),
            due: signals.create_internal(1)?,
            source,
            thread: Mutex::new(None),
            is_running: AtomicBool::new(false),
            is_ending: AtomicBool::new(false),
            is_abandoned: AtomicBool::new(false),
            has_stopped_for_good: AtomicBool::new(false),
            flushes_asked: AtomicU64::new(0),
            flushes_done: signals.create_internal(0)?,
            counts: Mutex::new(SampleCounts::default()),
            sessions: sessions.share(),
        })?;
        session.source.buffer().offer_to_device(session.due.handle());
        if !services.poll_mode {
            *session.thread.lock(PLATFORM) = Some(Thread::start(&session, services.stack_bytes)?);
        }
        vacant.fill(|| session.clone()).into_key();
        services.event_loop.wake();
        let sampler = Sampler { session, ends: true };
        // Pairs with the shut-down's locks: either it finds the session, or this finds it stopping.
        core::sync::atomic::fence(SeqCst);
        services.check_running().map(|()| sampler)
    }

    fn wake(&self) {
        // Release: the delivery sees what it is woken for.
        self.due.store(0, Order::Release);
    }

    /// Whether `test` holds for a session whose callback the caller is inside.
    fn is_in_callback(test: impl Fn(&Self) -> bool) -> bool {
        let passes = |frame: &context::Frame<'_>| {
            // SAFETY: a callback's frame is about its session, which outlasts the frame.
            frame.role == Role::Sampling
                && test(unsafe { &*ptr::with_exposed_provenance(frame.object) })
        };
        context::find(|frame| passes(frame).then_some(())).is_some()
    }

    pub(super) fn is_ending(&self) -> bool {
        self.is_ending.load(SeqCst)
    }

    fn set_running(&self, on: bool) -> Result<()> {
        let _switching = self.thread.lock(PLATFORM);
        if on && self.is_ending() {
            return Err(Error::StaleHandle);
        }
        if self.is_running.load(Relaxed) == on {
            return Ok(());
        }
        self.source.set_running(self, on)?;
        self.is_running.store(on, Relaxed);
        self.wake();
        Ok(())
    }

    /// No callback may flush: two could each be waiting for the other.
    fn flush(&self) -> Result<()> {
        if Self::is_in_callback(|_| true) {
            return Err(Error::WouldBlock);
        }
        // Release: pairs with the delivery's load, so that it finds the samples taken so far.
        let ticket = self.flushes_asked.fetch_add(1, Release) + 1;
        self.wake();
        self.flushes_done.wait(Condition::AtLeast, ticket as i64, Wait::FOREVER).map(drop)
    }
}

impl Part<Session> {
    /// Stops the session, delivers what is left, and ends its thread. Returns whether this call
    /// was the one that did.
    fn end(&self) -> bool {
        let is_first = self.sessions.slab.remove(self.key).is_some();
        // SeqCst: of callbacks that end one another's sessions, the last sees that its own is ending.
        self.is_ending.store(true, SeqCst);
        let cannot_wait = Session::is_in_callback(Session::is_ending);
        self.is_abandoned.fetch_or(cannot_wait, Relaxed);
        // A driver that refuses to stop has lost its GPU, which then writes nothing.
        let _ = self.set_running(false);
        // Release: pairs with the delivery's load, after which it is the last.
        self.has_stopped_for_good.store(true, Release);
        self.wake();
        let is_own = Session::is_in_callback(|it| ptr::eq(it, &**self));
        if cannot_wait && !is_own && !self.sessions.signals.services.is_stopping() {
            // The thread is joined at shut-down instead.
            self.sessions.slab.insert(self.share());
            return is_first;
        }
        let thread = self.thread.lock(PLATFORM).take();
        context::set_waiting(true);
        thread.into_iter().for_each(Thread::join);
        poll_until(PLATFORM, || {
            let _ = self.sessions.signals.services.poll_mode && self.deliver_if_due();
            is_own || self.flushes_done.load(Order::Acquire) == i64::MAX
        });
        context::set_waiting(false);
        is_first
    }
}

/// A sampling session. Any thread may use it. Dropping it stops it, delivers what is left, and
/// waits for a call of the callback that is under way on another thread. If that call is in a
/// wait with no time limit, the wait ends with [`Error::Cancelled`] after a second.
pub struct Sampler {
    session: Shared<Session>,
    /// Whether dropping this ends the session.
    ends: bool,
}

impl Sampler {
    /// Starts taking samples, unless it has already.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the session has ended, or the refusal of the timer or the GPU's driver.
    pub fn start(&self) -> Result<()> {
        self.session.set_running(true)
    }

    /// Stops taking samples, unless it has already, and [flushes](Sampler::flush). From a
    /// sampling callback it only stops.
    ///
    /// # Errors
    /// The refusal of a GPU's driver, or the errors of the flush.
    pub fn stop(&self) -> Result<()> {
        self.session.set_running(false)?;
        if Session::is_in_callback(|_| true) { Ok(()) } else { self.session.flush() }
    }

    /// Returns once the callback has been offered every sample taken so far.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] from a sampling callback, and [`Error::ShutDown`] if the runtime ends first.
    pub fn flush(&self) -> Result<()> {
        self.session.flush()
    }

    /// The account of the session's samples, as of the end of the last delivery or flush.
    pub fn counts(&self) -> SampleCounts {
        *self.session.counts.lock(PLATFORM)
    }

    /// On the CPU agent, how many samples were never attempted, because the worker had no core
    /// when its timer fired.
    pub fn overruns(&self) -> u64 {
        self.session.source.overruns()
    }

    pub(crate) fn destroy(self) -> Result<()> {
        self.session.end().then_some(()).ok_or(Error::StaleHandle)
    }

    /// Turns the handle into a number, as in C. The session lives until
    /// [`Runtime::destroy_sampler`](crate::runtime::Runtime::destroy_sampler) or the end of the runtime.
    pub fn into_raw(mut self) -> u64 {
        self.ends = false;
        self.session.key.0
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if self.ends {
            self.session.end();
        }
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sampler").field(&self.session.options).finish()
    }
}
