//! A sampling session's life, and the handle to it.
//!
//! A session has a mapping for itself, its callback and its buffer, and a thread that makes every
//! call of the callback. It is freed when its last pin goes.

use super::delivery::{self, Samples};
use super::{Configuration, Method, SampleCounts, SamplingOptions, Unit};
use crate::Runtime;
use crate::cpu::{Sink, Ticker};
use crate::platform::Linux;
use crate::signal::SignalPin;
use crate::state::{State, StateRef};
use crate::sys::memory::{Mapping, Plan, Plot};
use crate::sys::thread::{self, Thread};
use aqlite_core::abi::{KernelDispatch, Sample, SampleBlock};
use aqlite_core::host::{Key, Life, Table};
use aqlite_core::sampling::{Recorded, SampleBuffer, SampleSlot};
use aqlite_core::sync::Mutex;
use aqlite_core::{Error, Order, Parker, Result, Wait};
use core::alloc::Layout;
use core::fmt;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};

/// The most sessions of one runtime. Each agent takes one at a time, so this is more than enough.
pub const MAX_SAMPLERS: usize = 128;

/// Zeroed memory is an empty one. The table's `open` and `pin` order the accesses.
type SessionSlot = AtomicPtr<Session>;

pub(crate) struct Sessions {
    table: Table<'static>,
    slots: &'static [SessionSlot],
    /// Set by the first session, so that a program that makes none links none of this.
    /// It is also held over each lookup, and while a session is opened and not yet complete.
    end_all: Mutex<Option<fn(&'static State)>>,
}

impl Sessions {
    pub fn plan(plan: &mut Plan) -> (Plot<Life>, Plot<SessionSlot>) {
        (plan.array(MAX_SAMPLERS), plan.array(MAX_SAMPLERS))
    }

    /// # Safety
    /// The plots' plan made `mapping`, which outlives the result.
    pub unsafe fn new(
        (lives, slots): (Plot<Life>, Plot<SessionSlot>),
        mapping: &Mapping,
        platform: &'static Linux,
    ) -> Self {
        // SAFETY: the caller's promise; zero is valid for both.
        let (lives, slots) = unsafe { (lives.shared(mapping), slots.shared(mapping)) };
        Self { table: Table::new(lives, platform, u32::MAX, 0), slots, end_all: Mutex::new(None) }
    }

    pub fn shut_down(&self, state: &'static State) {
        let end_all = *self.end_all.lock(state.platform);
        end_all.inspect(|end_all| end_all(state));
    }
}

fn end_all(state: &'static State) {
    for index in 0..state.sessions.table.high_water() {
        SessionPin::find(state, index, None).map(|session| session.end());
    }
}

/// Where a session's samples come from.
pub(crate) enum Source {
    Cpu(CpuClaim),
    #[cfg(feature = "kfd")]
    Gpu(crate::kfd::GpuSource),
}

/// The ownership of the CPU agent's ticker.
pub(crate) struct CpuClaim(&'static Ticker);

impl Drop for CpuClaim {
    fn drop(&mut self) {
        self.0.release();
    }
}

type Callback = dyn FnMut(&mut Samples<'_>) + Send;

pub(crate) struct Session {
    pub(super) state: &'static State,
    key: Key,
    pub(super) options: SamplingOptions,
    pub(super) buffer: SampleBuffer<'static>,
    /// For the session's thread alone.
    pub(super) callback: NonNull<Callback>,
    /// Turns 0 when the thread has something to do.
    pub(super) due: SignalPin,
    pub(super) source: Source,
    /// Held while the source starts or stops.
    thread: Mutex<Option<Thread>>,
    pub(super) thread_id: AtomicUsize,
    pub(super) running: AtomicBool,
    ending: AtomicBool,
    pub(super) ended_by_callback: AtomicBool,
    pub(super) stopped_for_good: AtomicBool,
    pub(super) flushes_asked: AtomicU64,
    pub(super) flushes_done: AtomicU64,
    pub(super) flushed: Parker,
    /// As of the last delivery.
    pub(super) counts: Mutex<SampleCounts>,
    _mapping: Mapping,
}

// SAFETY: only the session's thread calls the callback, which is `Send`; the rest is shared.
unsafe impl Sync for Session {}

impl Sink for Session {
    fn take(&self, sample: &Sample, _dispatch: &KernelDispatch) {
        if self.buffer.record(sample) == Recorded::Due {
            self.wake();
        }
    }
}

impl Session {
    /// Makes a stopped session.
    pub(crate) fn create<F: FnMut(&mut Samples<'_>) + Send + 'static>(
        state: &'static State,
        options: &SamplingOptions,
        source: Source,
        callback: F,
    ) -> Result<Sampler> {
        let mut callback = Some(callback);
        let mut place = |address: *mut u8| {
            let address = NonNull::new(address.cast::<F>())?;
            // SAFETY: `build` gives room for an `F`.
            unsafe { address.write(callback.take()?) };
            Some(address as NonNull<Callback>)
        };
        Self::build(state, options, source, Layout::new::<F>(), &mut place)
    }

    fn build(
        state: &'static State,
        options: &SamplingOptions,
        source: Source,
        callback: Layout,
        place: &mut dyn FnMut(*mut u8) -> Option<NonNull<Callback>>,
    ) -> Result<Sampler> {
        let sessions = &state.sessions;
        *sessions.end_all.lock(state.platform) = Some(end_all);
        state.check_running()?;
        let own_slots = if matches!(source, Source::Cpu(_)) { 2usize } else { 0 };
        let own_slots = own_slots.saturating_mul(options.capacity as usize);
        let mut plan = Plan::default();
        let (this, closure) =
            (plan.array::<Self>(1), plan.array::<u8>(callback.size() + callback.align()));
        let (block, slots) = (plan.array::<SampleBlock>(1), plan.array::<SampleSlot>(own_slots));
        let mapping = plan.map(state.config.memory)?;
        let due = state.signals.create_internal(1)?;
        // SAFETY: the session keeps the mapping and the source, and zero is valid for both plots.
        let buffer = unsafe {
            match &source {
                Source::Cpu(_) => {
                    SampleBuffer::new(&*block.pointer(&mapping).cast(), slots.shared(&mapping))
                }
                #[cfg(feature = "kfd")]
                Source::Gpu(gpu) => gpu.buffer(),
            }
        };
        buffer.offer_to_device(due.get().handle());
        let (this, closure) =
            (this.pointer(&mapping).cast::<Self>(), closure.pointer(&mapping).cast::<u8>());
        let closure = closure.map_addr(|address| address.next_multiple_of(callback.align()));

        let index = sessions.table.reserve(false).ok_or(Error::OutOfMemory)?.index;
        let (slot, callback) =
            sessions.slots.get(index as usize).zip(place(closure)).ok_or(Error::OutOfMemory)?;
        slot.store(this, Relaxed);
        let opening = sessions.end_all.lock(state.platform);
        // SAFETY: the place is the mapping's, and nobody can find it while `opening` is held.
        // The pin that opening gives lasts until `end`.
        let session = unsafe {
            this.write(Self {
                state,
                key: Key(0),
                options: *options,
                buffer,
                callback,
                due,
                source,
                thread: Mutex::new(None),
                thread_id: AtomicUsize::new(0),
                running: AtomicBool::new(false),
                ending: AtomicBool::new(false),
                ended_by_callback: AtomicBool::new(false),
                stopped_for_good: AtomicBool::new(false),
                flushes_asked: AtomicU64::new(0),
                flushes_done: AtomicU64::new(0),
                flushed: Parker::new(),
                counts: Mutex::new(SampleCounts::default()),
                _mapping: mapping,
            });
            (*this).key = sessions.table.open(index);
            sessions.table.pin_held(index);
            SessionPin::adopt(state, index).ok_or(Error::OutOfMemory)?
        };
        let mut thread = session.thread.lock(state.platform);
        let spawned = delivery::spawn(&session).map(|spawned| *thread = Some(spawned));
        drop((thread, opening));
        let sampler = Sampler { session, ends: true };
        spawned.and_then(|()| state.check_running()).map(|()| sampler)
    }

    fn wake(&self) {
        // Release: the thread sees what it is woken for.
        self.due.get().store(0, Order::Release);
    }

    fn is_calling(&self) -> bool {
        self.thread_id.load(Relaxed) == thread::current_id()
    }

    fn set_running(&self, on: bool) -> Result<()> {
        let _switching = self.thread.lock(self.state.platform);
        if on && self.ending.load(Relaxed) {
            return Err(Error::StaleHandle);
        }
        if self.running.load(Relaxed) == on {
            return Ok(());
        }
        match &self.source {
            // SAFETY: the session owns the ticker, and stops before it is freed.
            Source::Cpu(CpuClaim(ticker)) if on => unsafe {
                ticker.start(self.state, self.options.interval, &*ptr::from_ref(self))?
            },
            Source::Cpu(CpuClaim(ticker)) => ticker.stop(),
            #[cfg(feature = "kfd")]
            Source::Gpu(gpu) => gpu.set_running(on)?,
        }
        self.running.store(on, Relaxed);
        self.wake();
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        if self.is_calling() {
            return Err(Error::WouldBlock);
        }
        // Release: pairs with the thread's load, so that it finds the samples taken so far.
        let ticket = self.flushes_asked.fetch_add(1, Release) + 1;
        self.wake();
        // Acquire: pairs with the thread's store after the callback.
        let done = || self.flushes_done.load(Acquire) >= ticket;
        self.flushed.park_until(self.state.hub, Wait::FOREVER, None, done)
    }

    /// Stops the session, delivers what is left, and ends its thread. Returns whether this call
    /// was the one that did.
    fn end(&self) -> bool {
        let table = &self.state.sessions.table;
        let first = table.close(self.key.index());
        self.ending.store(true, Relaxed);
        self.ended_by_callback.fetch_or(self.is_calling(), Relaxed);
        // A driver that refuses to stop has lost its GPU, which then writes nothing.
        let _ = self.set_running(false);
        let thread = self.thread.lock(self.state.platform).take();
        // Release: pairs with the thread's load, after which it makes its last delivery.
        self.stopped_for_good.store(true, Release);
        self.wake();
        thread.into_iter().for_each(Thread::join);
        if first {
            // Never the last, since the caller has one.
            let _ = table.unpin(self.key.index());
        }
        first
    }
}

/// Keeps a session, and its runtime's memory.
pub(super) struct SessionPin {
    /// Not a reference, which would have to outlast the drop that unmaps it.
    session: NonNull<Session>,
    _state: StateRef,
}

// SAFETY: it is a shared reference to a `Session`, which is `Sync`.
unsafe impl Send for SessionPin {}
// SAFETY: as above.
unsafe impl Sync for SessionPin {}

impl SessionPin {
    /// The open session in slot `index`, if it has `key` or none is given.
    fn find(state: &'static State, index: u32, key: Option<Key>) -> Option<Self> {
        let Sessions { table, end_all, .. } = &state.sessions;
        let _complete = end_all.lock(state.platform);
        let is_pinned = key.map_or_else(|| table.pin_open(index), |key| table.pin(key));
        // SAFETY: the slot has just been pinned.
        is_pinned.then(|| unsafe { Self::adopt(state, index) })?
    }

    /// # Safety
    /// The caller has pinned slot `index`, and leaves that pin to the result.
    unsafe fn adopt(state: &'static State, index: u32) -> Option<Self> {
        let session = NonNull::new(state.sessions.slots.get(index as usize)?.load(Relaxed))?;
        Some(Self { session, _state: StateRef::new(state) })
    }

    /// Another pin, as a pointer for a thread.
    pub(super) fn share(&self) -> *const Session {
        self.state.sessions.table.pin_held(self.key.index());
        core::mem::forget(StateRef::new(self.state));
        self.session.as_ptr()
    }

    /// # Safety
    /// `session` came from [`SessionPin::share`], and is taken over only here.
    pub(super) unsafe fn from_shared(session: *const Session) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                session: NonNull::new_unchecked(session.cast_mut()),
                _state: StateRef::adopt((*session).state),
            }
        }
    }
}

impl core::ops::Deref for SessionPin {
    type Target = Session;

    fn deref(&self) -> &Session {
        // SAFETY: a pinned slot has a session.
        unsafe { self.session.as_ref() }
    }
}

impl Drop for SessionPin {
    fn drop(&mut self) {
        let (table, index) = (&self.state.sessions.table, self.key.index());
        if table.unpin(index) {
            // SAFETY: that was the last pin. The session is moved out before its mapping goes.
            unsafe {
                let session = self.session.read();
                aqlite_core::sync::without_unwinding(|| session.callback.drop_in_place());
            }
            table.recycle(index);
        }
    }
}

/// A sampling session. Any thread may use it. Dropping it stops it, delivers what is left, and
/// waits for a call of the callback that is under way on another thread.
pub struct Sampler {
    session: SessionPin,
    /// Whether dropping this ends the session.
    ends: bool,
}

impl Sampler {
    /// Starts taking samples, unless it has already.
    pub fn start(&self) -> Result<()> {
        self.session.set_running(true)
    }

    /// Stops taking samples, unless it has already, and [flushes](Sampler::flush). From the
    /// callback it only stops.
    pub fn stop(&self) -> Result<()> {
        self.session.set_running(false)?;
        if self.session.is_calling() { Ok(()) } else { self.session.flush() }
    }

    /// Returns once the callback has been offered every sample taken so far. From the callback
    /// it fails with [`Error::WouldBlock`].
    pub fn flush(&self) -> Result<()> {
        self.session.flush()
    }

    /// The account of the session's samples, as of the end of the last delivery or flush.
    pub fn counts(&self) -> SampleCounts {
        *self.session.counts.lock(self.session.state.platform)
    }

    /// On the CPU agent, how many samples were never attempted, because the worker had no core
    /// when its timer fired.
    pub fn overruns(&self) -> u64 {
        match &self.session.source {
            Source::Cpu(CpuClaim(ticker)) => ticker.overruns.load(Relaxed),
            #[cfg(feature = "kfd")]
            Source::Gpu(_) => 0,
        }
    }

    /// Turns the handle into a number, as in C. The session lives until
    /// [`Runtime::destroy_sampler`] or the end of the runtime.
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

impl Runtime {
    /// The ways in which the CPU agent can be sampled. In poll mode there is none.
    pub fn sampling_configurations(&self) -> impl Iterator<Item = Configuration> + use<> {
        let offer = Configuration {
            method: Method::HostTrap,
            unit: Unit::Microseconds,
            // Much less, and a worker would do little but take signals.
            min_interval: 50,
            max_interval: 1 << 32,
            power_of_two: false,
        };
        Ticker::is_available(&self.state).then_some(offer).into_iter()
    }

    /// Makes a stopped session for the CPU agent, with a thread on which `callback` runs.
    ///
    /// [`Error::AlreadyClaimed`] means that the agent has a session, or that the program has a
    /// handler for [`Config::sampling_signal`](crate::Config::sampling_signal). A panic in the
    /// callback aborts the process.
    pub fn sampler(
        &self,
        options: &SamplingOptions,
        callback: impl FnMut(&mut Samples<'_>) + Send + 'static,
    ) -> Result<Sampler> {
        let state = self.state.get();
        options.check(self.sampling_configurations().filter(|_| options.driver_id.is_none()))?;
        state.cpu.ticker.claim(state)?;
        Session::create(state, options, Source::Cpu(CpuClaim(&state.cpu.ticker)), callback)
    }

    /// The session behind a number from [`Sampler::into_raw`]. Dropping the result leaves it be.
    pub fn sampler_from_raw(&self, raw: u64) -> Result<Sampler> {
        let (state, key) = (self.state.get(), Key(raw));
        let session = SessionPin::find(state, key.index(), Some(key));
        let session = session.filter(|session| session.key == key).ok_or(Error::StaleHandle)?;
        Ok(Sampler { session, ends: false })
    }

    /// Ends what [`Sampler::into_raw`] began, as dropping the sampler would have.
    pub fn destroy_sampler(&self, raw: u64) -> Result<()> {
        let first = self.sampler_from_raw(raw)?.session.end();
        first.then_some(()).ok_or(Error::StaleHandle)
    }
}
