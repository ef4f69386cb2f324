//! Copies and fills, on a device's engine or on the host.
//!
//! On the host a transfer is a job. It has a handler on each dependency that is not yet 0, so a
//! waiting one holds up no other. Whoever clears the last does a small job at once, and gives a
//! large one to the CPU agent's workers.

#[cfg(feature = "cpu-agent")]
mod workers;

use super::slab::Slab;
use super::{Agent, Allocation, PoolKind, Side, System, Transfer};
use crate::Signal;
use crate::signal::SignalPin;
use crate::state::State;
use aqlite_core::abi::{Condition, SignalHandle};
use aqlite_core::host::Key;
use aqlite_core::{Error, Order, Result};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::*};

/// A job up to this size is done where it becomes ready. Workers share a larger one in such parts.
#[cfg(feature = "cpu-agent")]
const PART: usize = 128 << 10;

pub(super) struct Job {
    transfer: Transfer,
    done: SignalPin,
    timed: bool,
    /// When it started, once it has.
    started: AtomicU64,
    /// First the dependencies that are awaited, then the parts that are not done.
    pending: AtomicUsize,
    /// The code of the error that keeps it from running, or 0.
    failure: AtomicU8,
}

pub(super) struct Copier {
    state: &'static State,
    jobs: Slab<Job>,
    timed: AtomicBool,
    #[cfg(feature = "cpu-agent")]
    workers: workers::Workers,
}

impl Copier {
    pub fn new(state: &'static State, jobs: Slab<Job>) -> Self {
        Self {
            state,
            jobs,
            timed: AtomicBool::new(false),
            #[cfg(feature = "cpu-agent")]
            workers: workers::Workers::new(),
        }
    }

    /// Notes that one thing that the job waited for is over, and starts it after the last.
    fn clear_one(&self, key: Key, outcome: Result<i64>) {
        self.jobs.with(key, |job| {
            if let Err(cause) = outcome {
                _ = job
                    .failure
                    .compare_exchange(0, cause.code(), Relaxed, Relaxed);
            }
            // AcqRel: the last one sees what every dependency's writer had written.
            if job.pending.fetch_sub(1, AcqRel) == 1 {
                self.start(key, job);
            }
        });
    }

    fn start(&self, key: Key, job: &Job) {
        if let Some(cause) = Error::from_code(job.failure.load(Relaxed)) {
            // `Cancelled` is a call that was refused, which leaves its signal alone.
            if cause != Error::Cancelled {
                report_failure(job.done.get(), cause);
            }
            self.jobs.remove(key);
            return;
        }
        job.started
            .store(if job.timed { crate::Runtime::now() } else { 0 }, Relaxed);
        #[cfg(feature = "cpu-agent")]
        if job.transfer.size() > PART && self.workers.take(key, job).is_some() {
            return;
        }
        // SAFETY: promised to `System::transfer_async`.
        unsafe { job.transfer.run(0..usize::MAX) };
        self.finish(key, job);
    }

    fn finish(&self, key: Key, job: &Job) {
        self.jobs.remove(key);
        job.done.get().complete(
            job.timed
                .then(|| job.started.load(Relaxed)..crate::Runtime::now()),
        );
    }
}

/// AMD's contract is that a copy which fails makes its signal negative.
fn report_failure(done: &aqlite_core::Signal, cause: Error) {
    done.store_silently(-1, Order::Release);
    done.fail(cause);
    done.notify();
}

/// One side of a transfer, and the memory that holds it.
struct Place<'a> {
    side: Side,
    memory: Option<Allocation>,
    /// Its owner, if that is a device.
    device: Option<&'a Agent>,
}

impl Place<'_> {
    /// The side at its address for the host or for agents. A locked range has one for each.
    fn seen_by(&self, host: bool) -> Option<Side> {
        let Some(memory) = self.memory else {
            return Some(self.side);
        };
        let bases = [memory.host_address, Some(memory.block.address)];
        let offsets = bases.map(|base| {
            self.side
                .address
                .checked_sub(base?)
                .filter(|&offset| offset < memory.block.size)
        });
        Some(Side {
            address: bases[usize::from(!host)]? + offsets[0].or(offsets[1])?,
            ..self.side
        })
    }
}

impl System {
    /// Whether transfers from now on give their signals timestamps, in [`Runtime::now`](crate::Runtime::now)'s time.
    pub fn time_transfers(&self, timed: bool) {
        self.copier.timed.store(timed, Relaxed);
    }

    /// Refuses a side that starts in an allocation and runs past its end.
    fn places(&self, transfer: &Transfer) -> Result<[Place<'_>; 2]> {
        let place = |side: Side| {
            let memory = self.allocation(side.address, transfer.span(&side));
            if memory.is_none()
                && self
                    .allocation(side.address, 1)
                    .is_some_and(|memory| !memory.locked)
            {
                return Err(Error::InvalidArgument);
            }
            let owner = memory.and_then(|memory| self.agent(memory.owner));
            Ok(Place {
                side,
                memory,
                device: owner.filter(|owner| owner.device().is_some()),
            })
        };
        Ok([place(transfer.to)?, place(transfer.from)?])
    }

    /// Does `transfer` once every dependency has been seen at 0, and then completes `done`. If a
    /// dependency fails first, `done` turns negative and fails too.
    ///
    /// # Safety
    /// Until then both sides stay valid, and nothing else writes either or reads the target.
    /// Where one side is a device's memory, the other is memory that the device can reach.
    pub unsafe fn transfer_async(
        &self,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        for &dependency in dependencies {
            self.copier.state.signals.pin(dependency)?;
        }
        let places = self.places(transfer)?;
        let seen_by = |host: bool| {
            Some(Transfer {
                to: places[0].seen_by(host)?,
                from: places[1].seen_by(host)?,
                ..*transfer
            })
        };
        if transfer.size() == 0 {
            return self.queue_job(transfer, dependencies, done);
        }
        if let Some((agent, transfer)) = places[1].device.or(places[0].device).zip(seen_by(false)) {
            self.allow_access(transfer.to.address, agent)
                .or_else(|cause| places[0].memory.map_or(Ok(()), |_| Err(cause)))?;
            // SAFETY: the caller's promise.
            match unsafe { self.give_to_device(agent, &transfer, dependencies, done) } {
                Err(Error::Unsupported) => {}
                outcome => return outcome,
            }
        }
        self.queue_job(
            &seen_by(true).ok_or(Error::Unsupported)?,
            dependencies,
            done,
        )
    }

    /// # Safety
    /// As for [`Device::transfer`](super::Device::transfer).
    unsafe fn give_to_device(
        &self,
        agent: &Agent,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let device = agent.device().ok_or(Error::Unsupported)?;
        if !self.copier.timed.load(Relaxed) {
            // SAFETY: the caller's promise.
            return unsafe { device.transfer(transfer, dependencies, done, false) };
        }
        // A signal does not say whose ticks it holds, so the device gets one of its own.
        let (in_ticks, done) = (self.runtime.signal(1)?, done.pin_in(self.copier.state)?);
        let ticks = in_ticks.pin.get();
        let relay = self
            .runtime
            .add_handler(&in_ticks, Condition::Equal, 0, move |outcome| {
                let times = ticks
                    .timestamps()
                    .map(|ticks| device.nanoseconds(ticks.start)..device.nanoseconds(ticks.end));
                outcome.map_or_else(
                    |cause| report_failure(done.get(), cause),
                    |_| done.get().complete(times),
                );
                false
            })?;
        // SAFETY: the caller's promise.
        unsafe { device.transfer(transfer, dependencies, &in_ticks, true) }
            .inspect_err(|_| _ = self.runtime.remove_handler(relay))
    }

    fn queue_job(
        &self,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let copier = self.copier;
        #[cfg(feature = "cpu-agent")]
        if transfer.size() > PART {
            self.prepare_workers();
        }
        let job = Job {
            transfer: *transfer,
            done: done.pin_in(copier.state)?,
            timed: copier.timed.load(Relaxed),
            started: AtomicU64::new(0),
            // One more, so that it cannot start while its handlers are being added.
            pending: AtomicUsize::new(dependencies.len() + 1),
            failure: AtomicU8::new(0),
        };
        let key = copier.jobs.insert(job).ok_or(Error::TooManyCopies)?;
        let mut accepted = Ok(());
        for &dependency in dependencies {
            let clear = move |outcome: Result<i64>| {
                copier.clear_one(key, outcome.map_err(|_| Error::DependencyFailed));
                false
            };
            let is_awaited =
                accepted
                    .and(copier.state.signals.pin(dependency))
                    .and_then(|signal| {
                        if signal.get().load(Order::Acquire) == 0 {
                            return Ok(false);
                        }
                        copier
                            .state
                            .add_handler(signal, Condition::Equal, 0, clear)
                            .map(|_| true)
                    });
            accepted = is_awaited.map(drop);
            if is_awaited != Ok(true) {
                copier.clear_one(key, Ok(0));
            }
        }
        if accepted.is_err() {
            copier.jobs.with(key, |job| {
                job.failure.store(Error::Cancelled.code(), Relaxed)
            });
        }
        copier.clear_one(key, Ok(0));
        accepted
    }

    /// Does `transfer` before it returns. A side may be any memory of the process.
    ///
    /// # Safety
    /// Both sides are valid, and nothing else writes either or reads the target meanwhile.
    pub unsafe fn transfer(&self, transfer: &Transfer) -> Result<()> {
        let places = self.places(transfer)?;
        if places.iter().all(|place| place.device.is_none()) {
            let [to, from] = places.map(|place| place.seen_by(true).ok_or(Error::Unsupported));
            // SAFETY: the caller's promise.
            unsafe {
                Transfer {
                    to: to?,
                    from: from?,
                    ..*transfer
                }
                .run(0..usize::MAX)
            };
            return Ok(());
        }
        let done = self.runtime.signal(1)?;
        let unpinned = places
            .iter()
            .find(|place| place.memory.is_none() && transfer.size() != 0)
            .map(|place| place.side);
        // SAFETY: the caller's promise covers the lock too, which ends with the transfer.
        unsafe {
            if let Some((side, pool)) = unpinned.zip(self.host_pool(PoolKind::Coarse)) {
                self.lock(side.address, transfer.span(&side), pool)?;
            }
            let outcome = self
                .transfer_async(transfer, &[], &done)
                .and_then(|()| done.wait_for_completion());
            outcome.and(unpinned.map_or(Ok(()), |side| self.unlock(side.address)))
        }
    }
}
