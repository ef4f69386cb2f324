//! Command streams: kernels, copies and host functions in order, with events, over any [`Queue`].
//!
//! A [`Stream`] accepts [`Command`]s and answers each with an [`Event`]. Commands complete in
//! order, but dispatches that declare their [`Access`]es overlap where those allow. Whatever can
//! fail on the host holds the commands behind it on the host, so that a failure skips only its
//! dependants. A queue fault fails everything that has not completed, and all that comes later.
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

mod admission;
mod callback;
mod command;
mod device;
mod encoder;
mod event;
mod express;
mod flight;
mod hazard;
mod kernarg;
mod ledger;
mod loan;
mod pool;
mod progress;
mod recording;
mod replay;
mod wait;
mod watch;

pub use crate::transfer::{Pitched, Transfer};
pub use callback::Callback;
pub use command::{Command, Dependency, HostFn, ReleaseFn, Step};
pub use device::{Device, Options, Route};
pub use event::{Event, Status};
pub use hazard::Access;
pub use recording::Recording;
pub use watch::Watch;

use crate::abi::SignalHandle;
use crate::atomic::{AtomicU32, Ordering::*, spin_loop};
use crate::sync::{Mutex, without_unwinding};
use crate::{Error, Platform, Queue, Result, Rules, Signal, Wait};
use callback::{Callbacks, Pending};
use core::mem::MaybeUninit;
use core::ops::Range;
use encoder::Stop;
use flight::{Flight, Uncovered};
use hazard::Hazards;
use kernarg::Kernargs;
use ledger::{Binding, Ledger, Record, interest};
use pool::{KEPT, Pool, Pooled};
use progress::Guard;
use wait::Goal;

/// How much a stream holds. Reaching any of these is back-pressure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    records: u32,
    signals: u32,
    callbacks: u32,
}

impl Capacity {
    /// - `records`: one for each step and each dependency that has not retired. An event's status
    ///   and timestamps last until this many more have been accepted. A power of two, at least 4.
    /// - `signals`: observed commands and markers in flight. A power of two, at least 8.
    /// - `callbacks`: those that have yet to run. At least 1.
    pub const fn new(records: u32, signals: u32, callbacks: u32) -> Self {
        Self { records, signals, callbacks }
    }

    /// How much memory [`Stream::new`] needs.
    pub const fn bytes(self) -> usize {
        const fn room<T>(count: u32) -> usize {
            (size_of::<T>().saturating_mul(count as usize)).saturating_add(align_of::<T>())
        }
        room::<Record<'_>>(self.records)
            .saturating_add(room::<Pooled<'_>>(self.signals))
            .saturating_add(room::<Flight<'_>>(self.signals))
            .saturating_add(room::<Pending>(self.callbacks))
    }
}

/// Commands in order on one queue. Any number of threads may share it, but no interrupt handler.
///
/// Commands that are held on the host go on only inside the stream's waits, or in
/// [`Stream::serve`]. Without a thread for that, call it from the main loop.
pub struct Stream<'a> {
    ledger: Mutex<Ledger<'a>>,
    platform: &'a dyn Platform,
    /// How many times other streams' barriers name signals of this one.
    loans: AtomicU32,
    /// Threads that use the queue or the device without the lock.
    visitors: AtomicU32,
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
    pub fn new(
        mut memory: &'a mut [MaybeUninit<u8>],
        capacity: Capacity,
        signals: &mut dyn Iterator<Item = &'a Signal>,
    ) -> Result<Self> {
        let fits = |count: u32, least: usize| count.is_power_of_two() && count as usize >= least;
        if !fits(capacity.records, 4)
            || !fits(capacity.signals, 2 * KEPT)
            || capacity.callbacks == 0
        {
            return Err(Error::InvalidSize);
        }
        let records = carve(&mut memory, capacity.records)?;
        let pooled = carve::<Pooled<'a>>(&mut memory, capacity.signals)?;
        let flights = carve(&mut memory, capacity.signals)?;
        let callbacks = carve(&mut memory, capacity.callbacks)?;
        let bell = signals.next().ok_or(Error::TooManySignals)?;
        for place in pooled.iter_mut() {
            place.write(Pooled::new(signals.next().ok_or(Error::TooManySignals)?));
        }
        let ledger = Ledger {
            binding: None,
            options: Options::new(Rules::new(0)),
            records,
            accepted: 1,
            encoded: 1,
            completed: 1,
            reclaimed: 1,
            first: 1,
            failures: Range { start: u64::MAX, end: 0 },
            kernargs: Kernargs::new(&mut []),
            hazards: Hazards::new(),
            // SAFETY: each was written above.
            pool: Pool::new(unsafe { pooled.assume_init_ref() }),
            flights,
            flying: 0..0,
            uncovered: Uncovered::Nothing,
            checkpoint: (0, 0),
            gate: [SignalHandle::NONE; _],
            gate_len: 0,
            gate_start: 0,
            borrowed: 0,
            expects_wait: false,
            force_barrier: false,
            acquire_system: true,
            poison: None,
            fault: None,
            callbacks: Callbacks::new(callbacks),
            server: 0,
            serving: 0,
            releaser: 0,
            tally: None,
            bell,
            interest: 0,
        };
        Ok(Self {
            ledger: Mutex::new(ledger),
            platform: bell.hub.platform,
            loans: AtomicU32::new(0),
            visitors: AtomicU32::new(0),
        })
    }

    /// Gives the stream its queue, which needs at least four slots. The agent must see `kernargs`
    /// at the same address; an argument block may take up to half of it.
    pub fn attach(
        &'a self,
        queue: &'a Queue<'a>,
        device: &'a dyn Device,
        kernargs: &'a mut [MaybeUninit<u8>],
        options: Options,
    ) -> Result<()> {
        let mut ledger = self.lock();
        if ledger.binding.is_some() {
            return Err(Error::AlreadyClaimed);
        }
        if queue.ring().size() < 4 {
            return Err(Error::InvalidSize);
        }
        if options.profiling {
            queue.set_profiling(true);
        }
        (ledger.binding, ledger.options) = (Some(Binding { queue, device }), options);
        (ledger.kernargs, ledger.checkpoint) = (Kernargs::new(kernargs), (0, 0));
        (ledger.first, ledger.fault, ledger.tally) = (ledger.accepted, None, None);
        Ok(())
    }

    /// Terminates: drains the stream, then lets go of all that `attach` gave it. Its events keep
    /// their meaning, and it can be attached again, which is the way on from a fault. Not while
    /// another thread is inside a call that enqueues on it.
    pub fn detach(&'a self) -> Result<()> {
        loop {
            let ledger = self.lock();
            let last = ledger.accepted - 1;
            self.reach(ledger, Goal::Finished(last), Wait::FOREVER)?;
            let mut ledger = self.lock();
            if ledger.reclaimed == ledger.accepted && ledger.callbacks.first().is_none() {
                ledger.binding = None;
                break;
            }
        }
        // Acquire: pairs with the visitors' leaving.
        while self.visitors.load(Acquire) != 0 {
            spin_loop();
            self.platform.yield_now();
        }
        Ok(())
    }

    /// Accepts a command, waiting for room. It is not accepted if this fails; [`Wait::NONE`] fails
    /// with [`Error::WouldBlock`] rather than [`Error::Timeout`].
    ///
    /// # Safety
    /// Until the command has ended, every address that it names stays valid, and its kernels and
    /// functions are sound to run with its argument block, on any thread. Accesses that it
    /// declares are all that it makes. A transfer's block starts with a [`Transfer`].
    ///
    /// What the stream was given must be sound too, for it tells the stream when that is. Its
    /// signals are distinct, and only it and its agent write them. Its [`Device`] does what each
    /// method says, and hazards are tracked. The stream and its `kernargs` outlive the command.
    #[inline]
    pub unsafe fn enqueue(&'a self, command: &Command<'_, 'a>, wait: Wait) -> Result<Event<'a>> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.express(command) {
                Some(sequence) => Ok(self.event(sequence)),
                None => self.accept_and_send(command, wait),
            }
        }
    }

    /// # Safety
    /// As for [`Stream::enqueue`].
    #[inline(never)]
    unsafe fn accept_and_send(
        &'a self,
        command: &Command<'_, 'a>,
        mut wait: Wait,
    ) -> Result<Event<'a>> {
        loop {
            let mut ledger = self.lock();
            // SAFETY: the caller's promise.
            match unsafe { ledger.accept(command) } {
                Ok(sequence) => {
                    self.send(ledger, sequence, wait);
                    return Ok(self.event(sequence));
                }
                Err(Error::WouldBlock) => wait = self.make_room(ledger, wait)?,
                Err(cause) => return Err(cause),
            }
        }
    }

    /// As [`Stream::enqueue`], without waiting.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn try_enqueue(&'a self, command: &Command<'_, 'a>) -> Result<Event<'a>> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(command, Wait::NONE) }
    }

    /// The first half of [`Stream::enqueue`], for a caller that holds a lock of its own: it
    /// neither waits nor runs user code. Follow it with [`Stream::submit`] or, after
    /// [`Error::WouldBlock`], with [`Stream::wait_for_room`].
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    ///
    /// # Safety
    /// As for [`Stream::enqueue`].
    #[doc(hidden)]
    pub unsafe fn accept(&'a self, command: &Command<'_, 'a>) -> Result<Event<'a>> {
        // SAFETY: the caller's promise.
        unsafe { self.lock().accept(command) }.map(|sequence| self.event(sequence))
    }

    /// Sends accepted commands on their way, waiting only for ring slots and signals.
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub fn submit(&'a self, wait: Wait) {
        let ledger = self.lock();
        let last = ledger.accepted - 1;
        self.send(ledger, last, wait);
    }

    /// Waits until some room has come free. Returns what is left of `wait`.
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub fn wait_for_room(&'a self, wait: Wait) -> Result<Wait> {
        self.make_room(self.lock(), wait)
    }

    #[cold]
    fn make_room(&'a self, ledger: Guard<'a>, mut wait: Wait) -> Result<Wait> {
        if wait != Wait::FOREVER {
            wait = wait.fixed(self.platform);
        }
        let oldest = ledger.reclaimed.min(ledger.accepted - 1);
        match self.reach(ledger, Goal::Reclaimed(oldest), wait) {
            Err(Error::Timeout) if wait == Wait::NONE => Err(Error::WouldBlock),
            outcome => outcome.map(|()| wait),
        }
    }

    /// Encodes up to `sequence`, or leaves that to the server.
    fn send(&'a self, mut ledger: Guard<'a>, sequence: u64, wait: Wait) {
        let Some(to) = ledger.binding else { return };
        if ledger.options.worker && without_unwinding(|| to.device.summon()) {
            return ledger.ring_bell(interest::ACCEPTED);
        }
        loop {
            match ledger.emit(self, to) {
                Ok(None) => {}
                Ok(Some(packets)) => {
                    let done = sequence < ledger.encoded;
                    drop(ledger);
                    drop(packets);
                    if done {
                        return;
                    }
                    ledger = self.lock();
                }
                Err(Stop::Drained) => return,
                Err(Stop::Foreign(event)) => match self.resolve(ledger, event) {
                    (again, None) => ledger = again,
                    (again, Some(_)) => return self.send_slowly(again, sequence, wait),
                },
                Err(_) => return self.send_slowly(ledger, sequence, wait),
            }
        }
    }

    #[cold]
    fn send_slowly(&'a self, mut ledger: Guard<'a>, sequence: u64, wait: Wait) {
        ledger.ring_bell(interest::ACCEPTED);
        // The command is accepted: if the wait ends first, the server or a later call sends it.
        let _ = self.reach(ledger, Goal::Placed(sequence), wait);
    }

    const fn event(&'a self, sequence: u64) -> Event<'a> {
        Event { stream: self, sequence }
    }

    /// The newest command since the stream was attached.
    pub fn last(&'a self) -> Option<Event<'a>> {
        let ledger = self.lock();
        (ledger.accepted > ledger.first).then(|| self.event(ledger.accepted - 1))
    }

    /// Waits until every command so far has been handed to the agent, or has run on the host.
    pub fn flush(&'a self, wait: Wait) -> Result<()> {
        let ledger = self.lock();
        let last = ledger.accepted - 1;
        self.reach(ledger, Goal::Encoded(last), wait)
    }

    /// Waits until every command so far has ended, its arguments are released and its callbacks
    /// have returned. Fails with the queue's fault, but not for a command that failed alone.
    pub fn finish(&'a self, wait: Wait) -> Result<()> {
        let mut ledger = self.lock();
        let last = ledger.accepted - 1;
        ledger.expects_wait = last == ledger.reclaimed && wait != Wait::NONE;
        self.reach(ledger, Goal::Finished(last), wait)?;
        self.lock().fault.map_or(Ok(()), Err)
    }

    /// Whether [`Stream::finish`] would return at once.
    pub fn query(&'a self) -> Result<bool> {
        match self.finish(Wait::NONE) {
            Err(Error::Timeout) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Returns how many dispatches and workgroups have gone into the ring since counting began,
    /// and counts from zero or stops. In a host step, those are the commands before it.
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub fn switch_tally(&'a self, on: bool) -> [u64; 2] {
        core::mem::replace(&mut self.lock().tally, on.then_some([0; 2])).unwrap_or_default()
    }

    /// A number that rises whenever a command moves on, for a host that polls.
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub fn milestone(&'a self) -> u64 {
        let ledger = self.lock();
        ledger.encoded + ledger.reclaimed
    }

    /// Whether this thread is inside one of the stream's host steps, callbacks or release functions.
    ///
    /// For the Linux adapter, and outside the compatibility promise.
    #[doc(hidden)]
    pub fn is_calling(&'a self) -> bool {
        let ledger = self.lock();
        [ledger.server, ledger.releaser].contains(&self.platform.thread_id())
    }
}
