//! Every copy and fill of a runtime, on the host or on GPUs.
//!
//! An asynchronous transfer is a job. It has one of the runtime's own handlers on each dependency,
//! so a job that waits holds up no other, and no engine. Whoever meets the last dependency makes a
//! small transfer at once, or gives one to its GPU. The rest queue for the copy thread. None of
//! these threads runs the program's code; the CPU agent's workers only help.
//!
//! A signal that fails tells its waiter that the memory is free. So the host writes only inside
//! [`InFlight::enter`], and a shut-down ends that before it fails the signals.

#![cfg_attr(not(feature = "kfd"), allow(unused_imports, reason = "they are for GPUs"))]

mod pipeline;
mod route;
mod service;

pub(crate) use route::{CopyEngines, Direction, Engine};

use crate::abi::{Condition, SignalHandle};
use crate::host::{InFlight, Inline, Item, Key};
use crate::runtime::handler::Completions;
use crate::runtime::memory::Allocations;
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::{Link, Part, Uncounted};
use crate::runtime::services::ServiceKind;
use crate::runtime::signal::{SignalRef, SignalSlab};
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Size, Storage};
use crate::sync::Mutex;
use crate::transfer::Transfer;
use crate::{Error, HandlerId, Order, Parker, Result};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use pipeline::{Pipeline, STAGE_BYTES, Step};
use route::Route;
use service::{Helpers, ReadyQueue};

/// The host makes a transfer of up to this size where it becomes ready.
const SMALL_BYTES: u64 = 128 << 10;

/// A call that may take long, such as one that has the driver move pages.
pub(crate) type SlowCall = Inline<dyn Fn() -> Result<()> + Send + Sync>;

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it on")]
enum Work {
    Transfer(Route, Transfer),
    Call(SlowCall),
}

struct Job {
    work: Work,
    done: SignalRef,
    timed: bool,
    /// First the dependencies that are not met, then the parts that the host has not finished.
    pending: AtomicUsize,
    has_failed_dependency: AtomicBool,
    /// When the host began the work, once it has.
    started: spin::Once<u64>,
}

impl Item for Job {}

impl Work {
    fn is_small(&self) -> bool {
        matches!(self, Self::Transfer(Route::Host, transfer) if transfer.bytes() <= SMALL_BYTES)
    }
}

pub(crate) struct Copies {
    signals: Link<SignalSlab>,
    pub completions: Link<Completions>,
    pub allocations: Link<Allocations>,
    /// Set before the first job that a GPU takes part in.
    engines: spin::Once<Uncounted<dyn CopyEngines>>,
    jobs: Slab<Job>,
    /// Whether jobs give their signals timestamps. It stays set under a trace.
    timed: AtomicBool,
    #[cfg(feature = "probe")]
    probe: Link<crate::runtime::trace::Probe>,
    writers: InFlight,
    ready: Mutex<ReadyQueue>,
    has_ready: Parker,
    /// The oldest ready job's, if it has begun and involves a GPU.
    pipeline: Mutex<Option<Pipeline>>,
    spare_staging: Mutex<heapless::Vec<u64, 2>>,
    has_enlisted: AtomicBool,
    helpers: spin::Once<Helpers>,
}

impl Copies {
    /// The room for this many jobs.
    pub fn size(jobs: usize) -> Size {
        Part::<Self>::SIZE + Slab::<Job>::size(jobs) + Size::array::<u64>(jobs)
    }

    pub fn new(
        storage: &mut Storage,
        jobs: usize,
        signals: Link<SignalSlab>,
        completions: Link<Completions>,
        allocations: Link<Allocations>,
        #[cfg(feature = "probe")] probe: Link<crate::runtime::trace::Probe>,
    ) -> Result<Self> {
        let copies = Self {
            #[cfg(feature = "probe")]
            probe,
            signals,
            completions,
            allocations,
            engines: spin::Once::new(),
            jobs: Slab::new(storage, jobs)?,
            timed: AtomicBool::new(false),
            writers: InFlight::default(),
            ready: Mutex::new(ReadyQueue::new(storage.zeroed(jobs)?)),
            has_ready: Parker::new(),
            pipeline: Mutex::new(None),
            spare_staging: Mutex::new(heapless::Vec::new()),
            has_enlisted: AtomicBool::new(false),
            helpers: spin::Once::new(),
        };
        copies.set_timed(false);
        Ok(copies)
    }

    /// Says whether later jobs give their signals timestamps.
    pub fn set_timed(&self, timed: bool) {
        #[cfg(feature = "probe")]
        let timed = timed || self.probe.tracer().is_some();
        self.timed.store(timed, Relaxed);
    }

    fn engines(&self) -> Result<&dyn CopyEngines> {
        self.engines.get().map(|engines| &**engines).ok_or(Error::Unsupported)
    }

    /// Returns once the host writes nothing more for any job.
    pub fn stop_writing(&self) {
        self.writers.close(PLATFORM);
    }

    fn take_staging(&self, engines: &dyn CopyEngines) -> Result<u64> {
        let spare = self.spare_staging.lock(PLATFORM).pop();
        spare.map_or_else(|| engines.allocate_staging(2 * STAGE_BYTES as usize), Ok)
    }

    /// # Safety
    /// [`Self::take_staging`] gave `buffer`, and nothing uses it any more.
    unsafe fn return_staging(&self, engines: &dyn CopyEngines, buffer: u64) {
        if self.spare_staging.lock(PLATFORM).push(buffer).is_err() {
            // SAFETY: the buffer is the engines', and is not among the spares.
            unsafe { engines.free_staging(buffer) };
        }
    }

    /// Frees a job, and then completes or fails its signal.
    fn finish(&self, key: Key, outcome: Result<()>) {
        let Some(job) = self.jobs.remove(key) else { return };
        let (done, started) = (job.done.clone(), job.started.get().copied());
        #[cfg(feature = "probe")]
        if let (Some(started), Work::Transfer(_, transfer)) = (started, &job.work) {
            self.probe.trace_copy(transfer.into(), done.handle(), &(started..os::now()));
        }
        drop(job);
        match outcome {
            Ok(()) => done.complete(started.map(|started| started..os::now())),
            Err(cause) => done.abandon_transfer(cause),
        }
    }
}

impl Job {
    fn note_start(&self) {
        if self.timed {
            self.started.call_once(os::now);
        }
    }
}

/// The router. Whoever makes a transfer brings the engines, so that a program which makes none does
/// not link them.
pub(crate) struct Router<'a> {
    pub copies: &'a Part<Copies>,
    /// The runtime's GPUs, if it has found any.
    pub engines: Option<&'a dyn CopyEngines>,
}

impl core::ops::Deref for Router<'_> {
    type Target = Part<Copies>;

    fn deref(&self) -> &Part<Copies> {
        self.copies
    }
}

impl Router<'_> {
    /// Whether a CPU can make `transfer` at the addresses that it names.
    #[inline]
    pub fn is_on_host(&self, transfer: &Transfer) -> bool {
        self.engines.is_none() || route::is_on_host(&self.allocations, transfer)
    }

    /// Fails with [`Error::InvalidArgument`] if either side [is unfit](route::is_unfit).
    pub fn check(&self, transfer: &Transfer) -> Result<()> {
        let is_unfit = |side| route::is_unfit(&self.allocations, side);
        let is_refused = is_unfit(transfer.destination()) || is_unfit(transfer.source());
        if is_refused { Err(Error::InvalidArgument) } else { Ok(()) }
    }

    /// Makes `transfer` before it returns. It waits for nothing but GPUs' engines.
    ///
    /// # Safety
    /// Both sides are valid, and nothing else writes either or reads the destination meanwhile.
    pub unsafe fn run(&self, transfer: &Transfer) -> Result<()> {
        #[cfg(feature = "probe")]
        let _traced = self.probe.trace_until_dropped(transfer);
        let (route, transfer) = route::choose(&self.allocations, self.engines, transfer);
        if let Route::Host = route {
            // SAFETY: the router has found both sides in host memory.
            unsafe { transfer.run_all() };
            return Ok(());
        }
        let engines = self.engines.ok_or(Error::Unsupported)?;
        let mut pipeline = Pipeline::new(self, engines, route, transfer)?;
        loop {
            // SAFETY: the caller keeps both sides until this returns.
            match unsafe { pipeline.step(self, engines) } {
                Step::Done(outcome) => return outcome,
                step => step.wait(),
            }
        }
    }

    /// Makes `transfer` once each signal of `after` has been seen at 0, and then subtracts 1 from
    /// `done`. If one of them fails, or a GPU does, the transfer's share of `done` fails instead.
    /// It never waits, and a refusal has no effect.
    ///
    /// # Safety
    /// Until then both sides stay valid, and nothing else writes either or reads the destination.
    pub unsafe fn start(
        &self,
        transfer: &Transfer,
        after: &[SignalHandle],
        done: SignalRef,
    ) -> Result<()> {
        let (route, transfer) = route::choose(&self.allocations, self.engines, transfer);
        if let Some(engines) = self.engines {
            // SAFETY: a runtime keeps its GPUs until its jobs have stopped.
            self.copies.engines.call_once(|| unsafe { Uncounted::new(engines) });
            route.engines().try_for_each(|engine| engines.prepare(engine.gpu))?;
        }
        self.add_job(Work::Transfer(route, transfer), after, done)
    }
}

impl Part<Copies> {
    /// As [`Router::start`], for a call that the copy thread makes.
    pub fn start_call(
        &self,
        call: SlowCall,
        after: &[SignalHandle],
        done: SignalRef,
    ) -> Result<()> {
        self.add_job(Work::Call(call), after, done)
    }

    fn add_job(&self, work: Work, after: &[SignalHandle], done: SignalRef) -> Result<()> {
        let services = &self.signals.services;
        match work.is_small() {
            true => services.check_running()?,
            false => services.start_threads(ServiceKind::Copies, self, 1)?,
        }
        let job = Job {
            work,
            done,
            timed: self.timed.load(Relaxed),
            // One more, so that the job cannot start while it may still be refused.
            pending: AtomicUsize::new(after.len() + 1),
            has_failed_dependency: AtomicBool::new(false),
            started: spin::Once::new(),
        };
        let key = self.jobs.insert(job).ok_or(Error::TooManyCopies)?;
        self.await_all(key, after).inspect_err(|_| drop(self.jobs.remove(key)))?;
        self.meet_dependency(key, true, Caller::Program);
        Ok(())
    }

    /// Has `then` called once, when `signal` is 0 or has failed.
    fn when_over(
        &self,
        signal: SignalRef,
        then: impl Fn(&Self, Result<i64>) + Send + 'static,
    ) -> Result<HandlerId> {
        // SAFETY: handlers are called only while the runtime is kept.
        let copies = unsafe { self.link() };
        self.completions.add(signal, Condition::Equal, 0, move |outcome| {
            then(&copies, outcome);
            false
        })
    }

    /// Adds a handler for each dependency or, after a refusal, for none.
    fn await_all(&self, key: Key, dependencies: &[SignalHandle]) -> Result<()> {
        const BATCH: usize = 128;
        let (batch, rest) = dependencies.split_at(dependencies.len().min(BATCH));
        let mut handlers = heapless::Vec::<HandlerId, BATCH>::new();
        let outcome = batch.iter().try_for_each(|&dependency| {
            let signal = self.signals.retain(dependency)?;
            if signal.load(Order::Acquire) == 0 {
                self.meet_dependency(key, true, Caller::Program);
                return Ok(());
            }
            let handler = self.when_over(signal, move |copies, outcome| {
                copies.meet_dependency(key, outcome.is_ok(), Caller::Runtime);
            })?;
            handlers.push(handler).map_err(|_| Error::TooManyHandlers)
        });
        let outcome = outcome.and_then(|()| match rest {
            [] => Ok(()),
            _ => self.await_all(key, rest),
        });
        // A handler that has run is stale.
        outcome.inspect_err(|_| handlers.iter().for_each(|&id| _ = self.completions.remove(id)))
    }

    /// Counts one dependency as over, and after the last starts the job or fails it.
    fn meet_dependency(&self, key: Key, has_succeeded: bool, caller: Caller) {
        let Some(job) = self.jobs.get(key) else { return };
        job.has_failed_dependency.fetch_or(!has_succeeded, Relaxed);
        // AcqRel: whoever starts the job sees what every dependency's writer had written.
        if job.pending.fetch_sub(1, AcqRel) != 1 {
            return;
        }
        let outcome = match &job.work {
            _ if job.has_failed_dependency.load(Relaxed) => Err(Error::DependencyFailed),
            Work::Transfer(_, transfer) if job.work.is_small() => {
                self.writers.enter().map(|_guard| {
                    job.note_start();
                    // SAFETY: `start` was promised both sides, which the router found in host memory.
                    unsafe { transfer.run_all() };
                })
            }
            Work::Transfer(Route::Direct(engine), transfer)
                if self.hand_over(&job, *engine, transfer).is_ok() =>
            {
                return drop(self.jobs.remove(key));
            }
            _ => return self.enqueue(key, &job, caller),
        };
        drop(job);
        self.finish(key, outcome);
    }

    /// Gives a whole job to its engine. After an error the copy thread starts it afresh, and what
    /// the engine was given meanwhile comes first in its ring.
    fn hand_over(&self, job: &Job, engine: Engine, transfer: &Transfer) -> Result<()> {
        let engines = self.engines()?;
        // SAFETY: `start` was promised both sides and `done`, and a relay keeps its own signal.
        let submit = |signal: &crate::Signal| unsafe {
            engines.submit(engine, transfer, &mut 0, signal, job.timed)
        };
        if !job.timed && engines.has_atomics(engine.gpu) {
            return submit(&job.done);
        }
        // A signal does not say whose ticks it holds, and an engine without atomics cannot share
        // one. So the engine gets a signal of its own, whose outcome a handler relays.
        let (own, done, timed) = (self.signals.create_internal(1)?, job.done.clone(), job.timed);
        let signal = own.clone();
        #[cfg(feature = "probe")]
        let moved = transfer.into();
        self.when_over(own.clone(), move |copies, outcome| {
            let ticks = signal.timestamps().filter(|_| timed);
            let times = ticks.and_then(|it| copies.engines().ok()?.host_time(engine.gpu, it).ok());
            #[cfg(feature = "probe")]
            times.iter().for_each(|times| copies.probe.trace_copy(moved, done.handle(), times));
            match outcome {
                Ok(_) => done.complete(times),
                Err(Error::Cancelled) => {}
                Err(cause) => done.abandon_transfer(cause),
            }
        })?;
        submit(&own).inspect_err(|_| own.fail(Error::Cancelled))
    }
}

/// Whose thread finds a job ready.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    Program,
    /// One that must not run the program's code.
    Runtime,
}
