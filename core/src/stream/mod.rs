//! Command streams: kernels, copies and host functions in order, with events, over any [`Queue`].
//!
//! A [`Stream`] accepts [`Command`]s and answers each with an [`Event`]. Commands complete in
//! order, but dispatches that declare their [`Access`]es overlap where those allow. Whatever can
//! fail on the host holds the commands behind it on the host, so that a failure skips only its
//! dependants. A queue fault fails everything that has not completed, and all that comes later.
//! [`Stream::finish`] reports whatever failure no event has.
//!
//! ```
//! use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
//! use aqlite_core::stream::{Capacity, Command, Options, Status, Step, Stream};
//! use aqlite_core::*;
//! use core::mem::MaybeUninit;
//!
//! # struct OneCore;
//! # unsafe impl Platform for OneCore {
//! #     fn now(&self) -> u64 { 0 }
//! #     fn thread_id(&self) -> usize { 1 }
//! # }
//! struct Adder(u32);
//! impl Agent for Adder {
//!     fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
//!         // SAFETY: every dispatch below has a `u32` for its arguments.
//!         self.0 += unsafe { *(dispatch.packet().kernarg_address as *const u32) };
//!         Ok(Launch::Finished)
//!     }
//! }
//!
//! const CAPACITY: Capacity = Capacity::new(16, 8, 4);
//! static HUB: Hub = Hub::new(&OneCore);
//! static SIGNALS: [Signal; 11] = [const { Signal::new(&HUB, 0) }; 11];
//! static RING: RingStorage<32> = RingStorage::new();
//! let mut tables = [MaybeUninit::uninit(); CAPACITY.bytes()];
//! let mut kernargs = [MaybeUninit::uninit(); 1024];
//!
//! let [doorbell, status, for_stream @ ..] = &SIGNALS;
//! let (queue, consumer) = Queue::new(&RING, QueueSetup::new(doorbell, status))?;
//! let stream = Stream::new(&mut tables, CAPACITY, &mut for_stream.iter())?;
//! stream.attach(&queue, &(), &mut kernargs, Options::new(Rules::new(0)))?;
//!
//! let add = [Step::Dispatch(KernelDispatch::new(KernelObject(1), Grid::SINGLE))];
//! // SAFETY: the arguments are what the agent expects.
//! let event = unsafe {
//!     stream.try_enqueue(&Command::new(&add).arguments(&40u32))?;
//!     stream.try_enqueue(&Command::new(&add).arguments(&2u32).observed(true))?
//! };
//! let (mut processor, mut agent) = (Processor::new(consumer, Rules::new(0)), Adder(0));
//! while processor.serve(&queue, &SIGNALS, &mut agent).advanced() {}
//! assert_eq!((agent.0, event.status()?), (42, Status::Complete));
//! # Ok::<(), Error>(())
//! ```
#![allow(unsafe_code)]
#![cfg_attr(
    not(feature = "runtime"),
    allow(dead_code, reason = "some calls are the runtime's alone")
)]

mod admission;
mod command;
mod deque;
mod device;
mod encoder;
mod event;
mod failure;
mod fast_path;
mod fence;
mod foreign;
mod future;
mod hazard;
#[cfg(feature = "probe")]
pub(crate) mod inspect;
mod kernarg;
mod pool;
mod progress;
mod recording;
mod replay;
mod stall;
mod state;
mod wait;
mod watch;

pub use crate::transfer::{Pitched, Transfer};
pub(crate) use command::Vouched;
pub use command::{Command, Dependency, HostFn, ReleaseFn, Step};
pub use device::{Device, Options, Route};
pub use event::{Event, Status};
pub use hazard::Access;
pub use recording::Recording;
#[cfg(feature = "runtime")]
pub(crate) use stall::STALL_CHECK_NS;
pub use watch::Watch;

use crate::atomic::{AtomicU32, Ordering::Acquire};
use crate::sync::{SpinLock, poll_until, without_unwinding};
use crate::{Error, Platform, Queue, Result, Rules, Signal, Wait};
use core::mem::MaybeUninit;
use deque::Deque;
use encoder::Stop;
use event::PendingCallback;
use failure::{Failure, Failures};
use fence::{Fence, Unfenced};
use hazard::Hazards;
use kernarg::KernargRing;
use pool::{PoolSignal, RESERVED, SignalPool};
use progress::Guard;
use state::{Binding, Change, Entry, StreamState};
use wait::Goal;

/// How much a stream holds. Reaching any of these is back-pressure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    entries: u32,
    signals: u32,
    callbacks: u32,
}

impl Capacity {
    /// - `entries`: one for each step and each dependency that has not retired. An event's status
    ///   and timestamps last until this many more have been accepted. A power of two, at least 4.
    /// - `signals`: observed commands and markers in flight. A power of two, at least 8.
    /// - `callbacks`: those that have yet to run. At least 1.
    pub const fn new(entries: u32, signals: u32, callbacks: u32) -> Self {
        Self { entries, signals, callbacks }
    }

    /// The bytes of memory that [`Stream::new`] needs.
    pub const fn bytes(self) -> usize {
        const fn room<T>(count: u32) -> usize {
            (size_of::<T>().saturating_mul(count as usize)).saturating_add(align_of::<T>())
        }
        room::<Entry<'_>>(self.entries)
            .saturating_add(room::<PoolSignal<'_>>(self.signals))
            .saturating_add(room::<Fence<'_>>(self.signals))
            .saturating_add(room::<Failure>(self.entries.saturating_mul(2)))
            .saturating_add(room::<PendingCallback>(self.callbacks))
    }
}

/// Commands in order on one queue. Any number of threads may share it, but no interrupt handler.
///
/// Commands that are held on the host go on only inside the stream's waits, or in
/// [`Stream::serve`]. Without a thread for that, call it from the main loop.
pub struct Stream<'a> {
    /// A mutex's unlock would wait for the command's stores to reach the cache.
    state: SpinLock<StreamState<'a>>,
    platform: &'a dyn Platform,
    /// How many of [`StreamState::foreign_references`] have been released, wrapping.
    foreign_releases: AtomicU32,
    /// Threads that use the queue or the device without the lock.
    unlocked_users: AtomicU32,
}

/// Takes `count` uninitialised values from the front of `memory`.
fn carve<'a, T>(
    memory: &mut &'a mut [MaybeUninit<u8>],
    count: u32,
) -> Result<&'a mut [MaybeUninit<T>]> {
    let padding = memory.as_ptr().align_offset(align_of::<T>());
    let len = (size_of::<T>().saturating_mul(count as usize)).saturating_add(padding);
    let first = memory.split_off_mut(..len).ok_or(Error::OutOfMemory)?.as_mut_ptr();
    // SAFETY: the range is aligned, long enough and ours alone, and any bytes are a `MaybeUninit`.
    Ok(unsafe { core::slice::from_raw_parts_mut(first.add(padding).cast(), count as usize) })
}

impl<'a> Stream<'a> {
    /// A stream that has no queue yet, with its tables in `memory`.
    ///
    /// It takes one more of `signals` than the capacity says. Nothing else may write them, and
    /// every signal that it meets must have their hub.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] if `capacity` breaks the rules of [`Capacity::new`],
    /// [`Error::OutOfMemory`] if `memory` is too short, and [`Error::TooManySignals`] if `signals`
    /// runs out.
    pub fn new(
        mut memory: &'a mut [MaybeUninit<u8>],
        capacity: Capacity,
        signals: &mut dyn Iterator<Item = &'a Signal>,
    ) -> Result<Self> {
        let fits = |count: u32, least: usize| count.is_power_of_two() && count as usize >= least;
        if !fits(capacity.entries, 4)
            || !fits(capacity.signals, 2 * RESERVED)
            || capacity.callbacks == 0
        {
            return Err(Error::InvalidSize);
        }
        let entries = carve(&mut memory, capacity.entries)?;
        let pooled = carve::<PoolSignal<'a>>(&mut memory, capacity.signals)?;
        let fences = carve(&mut memory, capacity.signals)?;
        let failures = carve(&mut memory, capacity.entries.saturating_mul(2))?;
        let callbacks = carve(&mut memory, capacity.callbacks)?;
        let progress = signals.next().ok_or(Error::TooManySignals)?;
        for place in pooled.iter_mut() {
            place.write(PoolSignal::new(signals.next().ok_or(Error::TooManySignals)?));
        }
        let state = StreamState {
            binding: None,
            options: Options::new(Rules::new(0)),
            entries,
            accepted: 1,
            encoded: 1,
            completed: 1,
            reclaimed: 1,
            first: 1,
            failures: Failures::new(failures),
            kernargs: KernargRing::new(&mut []),
            hazards: Hazards::new(true),
            // SAFETY: each was written above.
            pool: SignalPool { slots: unsafe { pooled.assume_init_ref() }, next: 0 },
            fences: Deque::new(fences),
            unfenced: Unfenced::Nothing,
            checkpoint: (0, 0),
            barrier: heapless::Vec::new(),
            barrier_start: 0,
            external_waits: 0,
            foreign_references: 0,
            expects_wait: false,
            force_barrier: false,
            acquire_system: true,
            skip_cause: None,
            fault: None,
            callbacks: Deque::new(callbacks),
            server: 0,
            serving: 0,
            callbacks_called: 0,
            server_awaits: None,
            kernel_awaits: None,
            deferred: 0,
            next_stall_check: 0,
            releaser: 0,
            releaser_serves: false,
            counters: None,
            progress,
            wanted: Change::empty(),
        };
        Ok(Self {
            state: SpinLock::new(state),
            platform: progress.hub.platform,
            foreign_releases: AtomicU32::new(0),
            unlocked_users: AtomicU32::new(0),
        })
    }

    /// Gives the stream its queue, which needs at least four slots. The agent must see `kernargs`
    /// at the same address; an argument block may take up to half of it.
    ///
    /// # Errors
    /// [`Error::AlreadyClaimed`] if the stream has a queue, and [`Error::InvalidSize`] if the ring
    /// is too small.
    pub fn attach(
        &'a self,
        queue: &'a Queue<'a>,
        device: &'a dyn Device<'a>,
        kernargs: &'a mut [MaybeUninit<u8>],
        options: Options,
    ) -> Result<()> {
        let mut state = self.lock();
        if state.binding.is_some() {
            return Err(Error::AlreadyClaimed);
        }
        if queue.ring().size() < 4 {
            return Err(Error::InvalidSize);
        }
        if options.profiling {
            queue.set_profiling(true);
        }
        (state.binding, state.options) = (Some(Binding { queue, device }), options);
        state.hazards = Hazards::new(options.track_hazards);
        (state.kernargs, state.checkpoint) = (KernargRing::new(kernargs), (0, 0));
        (state.first, state.fault, state.counters) = (state.accepted, None, None);
        Ok(())
    }

    /// Drains the stream, then lets go of all that `attach` gave it. Its events keep their meaning,
    /// and it can be attached again, which is the way on from a fault. Not while another thread is
    /// inside a call that enqueues on it.
    ///
    /// Returns the first failure that has not been reported, if there is one.
    ///
    /// # Errors
    /// [`Error::WouldDeadlock`] from one of the stream's own callbacks.
    pub fn detach(&'a self) -> Result<Option<Error>> {
        let mut state = self.lock();
        while state.reclaimed < state.accepted || state.has_callbacks_to(u64::MAX) {
            let last = state.newest();
            self.reach(state, Goal::Finished(last), Wait::FOREVER)?;
            state = self.lock();
        }
        state.binding = None;
        let unreported = state.failures.report_first(u64::MAX);
        while state.failures.report_first(u64::MAX).is_some() {}
        drop(state);
        // Acquire: pairs with `unlocked`.
        poll_until(self.platform, || self.unlocked_users.load(Acquire) == 0);
        Ok(unreported)
    }

    /// Accepts a command, waiting for room. It is not accepted if this fails.
    ///
    /// # Errors
    /// [`Error::Timeout`] if no room comes, or with [`Wait::NONE`] [`Error::WouldBlock`].
    /// [`Error::Closed`] if the stream has no queue, or the queue's fault. [`Error::InvalidSize`]
    /// for no steps or too many entries, [`Error::ArgumentsTooLarge`], or what is wrong with a
    /// step's packet.
    ///
    /// # Safety
    /// Until the command has ended, every address that it names stays valid, and its kernels and
    /// functions are sound to run with its argument block, on any thread. Accesses that it
    /// declares are all that it makes. A transfer's block starts with a [`Transfer`].
    ///
    /// What the stream was given must be sound too, for it tells the stream when that is. Its
    /// signals are distinct, and only it and its agent write them. Its [`Device`] does what each
    /// method says, and hazards are tracked. The stream and its `kernargs` outlive the command.
    #[inline(always)]
    pub unsafe fn enqueue(&'a self, command: &Command<'_, 'a>, wait: Wait) -> Result<Event<'a>> {
        // SAFETY: the caller vouches for the command on this stream.
        let command = unsafe { Vouched::new(command) };
        match self.enqueue_fast(command) {
            Some(sequence) => Ok(self.event(sequence)),
            None => self.accept_and_send(command, wait),
        }
    }

    #[inline(never)]
    fn accept_and_send(&'a self, command: Vouched<'_, 'a>, mut wait: Wait) -> Result<Event<'a>> {
        loop {
            let mut state = self.lock();
            match state.accept(command) {
                Ok(sequence) => {
                    self.send(state, sequence, wait);
                    return Ok(self.event(sequence));
                }
                Err(Error::WouldBlock) => wait = self.make_room(state, wait)?,
                Err(cause) => return Err(cause),
            }
        }
    }

    /// As [`Stream::enqueue`], without waiting.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is no room, or as for [`Stream::enqueue`].
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    pub unsafe fn try_enqueue(&'a self, command: &Command<'_, 'a>) -> Result<Event<'a>> {
        // SAFETY: `enqueue`'s requirements are this function's.
        unsafe { self.enqueue(command, Wait::NONE) }
    }

    /// The first half of [`Stream::enqueue`], for a caller that holds a lock of its own: it
    /// neither waits nor runs user code. Follow it with [`Stream::submit`] or, after
    /// [`Error::WouldBlock`], with [`Stream::wait_for_room`].
    ///
    /// # Errors
    /// As for [`Stream::try_enqueue`].
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    pub unsafe fn accept(&'a self, command: &Command<'_, 'a>) -> Result<Event<'a>> {
        // SAFETY: the caller vouches for the command on this stream.
        self.lock().accept(unsafe { Vouched::new(command) }).map(|sequence| self.event(sequence))
    }

    /// Sends accepted commands on their way, waiting only for ring slots and signals.
    pub fn submit(&'a self, wait: Wait) {
        let (state, newest) = self.lock_with_newest();
        self.send(state, newest, wait);
    }

    /// Waits until some room has come free. Returns what is left of `wait`.
    ///
    /// # Errors
    /// [`Error::Timeout`] if no room comes, or with [`Wait::NONE`] [`Error::WouldBlock`].
    pub fn wait_for_room(&'a self, wait: Wait) -> Result<Wait> {
        self.make_room(self.lock(), wait)
    }

    fn make_room(&'a self, state: Guard<'a>, wait: Wait) -> Result<Wait> {
        let oldest = state.reclaimed.min(state.newest());
        self.wait_for(state, Goal::Reclaimed(oldest), wait)
    }

    /// Waits for a goal that makes room. Returns what is left of `wait`.
    #[cold]
    fn wait_for(&'a self, state: Guard<'a>, goal: Goal, wait: Wait) -> Result<Wait> {
        let wait = wait.fixed(self.platform);
        match self.reach(state, goal, wait) {
            Err(Error::Timeout) if wait == Wait::NONE => Err(Error::WouldBlock),
            outcome => outcome.map(|()| wait),
        }
    }

    /// Encodes up to `sequence`, or leaves that to the server.
    fn send(&'a self, mut state: Guard<'a>, sequence: u64, wait: Wait) {
        let Some(to) = state.binding else { return };
        if state.options.worker
            && !state.is_server_busy()
            && without_unwinding(|| to.device.wake_server())
        {
            return state.notify(Change::ACCEPTED);
        }
        loop {
            match state.emit(self, to) {
                Ok(None) => {}
                Ok(Some(packets)) => {
                    let done = sequence < state.encoded;
                    drop(state);
                    drop(packets);
                    if done {
                        return;
                    }
                    state = self.lock();
                }
                Err(Stop::Drained) => return,
                Err(Stop::Foreign(event)) => match self.resolve(state, event) {
                    (again, None) => state = again,
                    (again, Some(_)) => return self.send_slowly(again, sequence, wait),
                },
                Err(_) => return self.send_slowly(state, sequence, wait),
            }
        }
    }

    #[cold]
    fn send_slowly(&'a self, mut state: Guard<'a>, sequence: u64, wait: Wait) {
        state.notify(Change::ACCEPTED);
        // The command is accepted: if the wait ends first, the server or a later call sends it.
        let _ = self.reach(state, Goal::Placed(sequence), wait);
    }

    pub(crate) const fn event(&'a self, sequence: u64) -> Event<'a> {
        Event { stream: self, sequence }
    }

    /// The newest command since the stream was attached.
    pub fn last(&'a self) -> Option<Event<'a>> {
        let state = self.lock();
        (state.accepted > state.first).then(|| self.event(state.newest()))
    }

    /// Waits until every command so far has been handed to the agent, or has run on the host.
    ///
    /// # Errors
    /// [`Error::Timeout`], or [`Error::WouldDeadlock`] from one of the callbacks that it would wait
    /// for.
    pub fn flush(&'a self, wait: Wait) -> Result<()> {
        let (state, newest) = self.lock_with_newest();
        self.reach(state, Goal::Encoded(newest), wait)
    }

    /// Waits until every command so far has ended, its arguments are released and its callbacks
    /// have returned.
    ///
    /// # Errors
    /// The first of their failures that no event, callback or `finish` has reported; the others
    /// with the same cause then count as reported. Otherwise the queue's fault, every time.
    /// The wait itself fails as that of [`Stream::flush`] does.
    pub fn finish(&'a self, wait: Wait) -> Result<()> {
        let (mut state, newest) = self.lock_with_newest();
        state.expects_wait = newest == state.reclaimed && wait != Wait::NONE;
        self.reach(state, Goal::Finished(newest), wait)?;
        self.report_to(newest)
    }

    #[inline]
    fn report_to(&'a self, last: u64) -> Result<()> {
        let mut state = self.lock();
        state.failures.report_first(last).or(state.fault).map_or(Ok(()), Err)
    }

    /// As [`Stream::finish`], but a command's own failure is left for another call to report.
    ///
    /// # Errors
    /// The queue's fault, [`Error::Timeout`], or [`Error::WouldDeadlock`] from one of the callbacks
    /// that it would wait for.
    pub fn drain(&'a self, wait: Wait) -> Result<()> {
        let (state, newest) = self.lock_with_newest();
        self.reach(state, Goal::Finished(newest), wait)?;
        self.lock().fault.map_or(Ok(()), Err)
    }

    /// Whether [`Stream::finish`] would return at once.
    ///
    /// # Errors
    /// The queue's fault.
    pub fn query(&'a self) -> Result<bool> {
        match self.drain(Wait::NONE) {
            Err(Error::Timeout) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Drains the stream for a drop, and returns whether it did. It gives up once the stream has
    /// waited half a second for the program itself, or for anything if the caller is a callback.
    pub(crate) fn drain_unless_stalled(&'a self) -> bool {
        let last = self.lock().newest();
        self.reach_unless_stalled(Goal::Finished(last))
    }

    /// Returns how many dispatches and workgroups have gone into the ring since counting began,
    /// and counts from zero or stops. In a host step, those are the commands before it.
    pub(crate) fn switch_counters(&'a self, on: bool) -> [u64; 2] {
        core::mem::replace(&mut self.lock().counters, on.then_some([0; 2])).unwrap_or_default()
    }

    /// Does what needs neither a wait nor a server, and returns whether a command moved on.
    pub(crate) fn advance(&'a self) -> bool {
        let state = self.lock();
        let before = (state.encoded, state.reclaimed);
        let (state, _) = self.progress(state, false);
        (state.encoded, state.reclaimed) != before
    }

    /// A number that changes whenever a command moves on or a callback is called.
    pub(crate) fn milestone(&'a self) -> u64 {
        let state = self.lock();
        state.encoded + state.reclaimed + state.callbacks_called
    }

    /// For a host step: its own sequence. The command's next step has the next one.
    pub(crate) fn current_step(&'a self) -> u64 {
        self.lock().serving
    }
}
