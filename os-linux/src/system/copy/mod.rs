//! Copies and fills, on a device's engine or on the host.
//!
//! A transfer is a job. It has a handler on each dependency that is not yet 0, so a
//! waiting one holds up no other. Whoever clears the last does a small job at once, and gives a
//! large one to the CPU agent's workers.
//!
//! A signal that fails tells its waiter that the memory is free. So a shut-down destroys the GPUs'
//! copy rings and ends the host's [`Shift`] before it fails the other signals.

mod device;
#[cfg(feature = "cpu-agent")]
mod workers;

use super::slab::Slab;
use super::{Agent, Allocation, Device, GRANULE, Side, System, Transfer};
use crate::Signal;
use crate::signal::SignalPin;
use crate::state::State;
use aqlite_core::abi::{Condition, SignalHandle};
use aqlite_core::host::{Key, Shift};
use aqlite_core::{Error, Order, Result};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::*};

/// A job up to this size is done where it becomes ready. Workers share a larger one in such parts.
#[cfg(feature = "cpu-agent")]
const PART: usize = 128 << 10;

/// Who does a job.
#[derive(Clone, Copy)]
enum Worker {
    Host,
    /// This device's engine, which can reach both sides.
    Engine(&'static Agent),
    /// This device, a row at a time through its staging buffer.
    Staging(&'static dyn Device),
    /// The driver, which moves these pages instead of doing a transfer.
    #[cfg(feature = "kfd")]
    Prefetch(crate::kfd::SharedRange, crate::kfd::Location),
}

pub(super) struct Job {
    transfer: Transfer,
    worker: Worker,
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
    shift: Shift,
    #[cfg(feature = "cpu-agent")]
    workers: workers::Workers,
}

impl Copier {
    pub fn new(state: &'static State, jobs: Slab<Job>) -> Self {
        Self {
            state,
            jobs,
            timed: AtomicBool::new(false),
            shift: Shift::default(),
            #[cfg(feature = "cpu-agent")]
            workers: workers::Workers::new(),
        }
    }

    /// Returns once no thread is at a transfer, or will start one.
    pub fn stop(&self) {
        self.shift.end(self.state.platform);
    }

    /// Notes that one thing that the job waited for is over, and starts it after the last.
    fn clear_one(&self, key: Key, outcome: Result<i64>) {
        self.jobs.with(key, |job| {
            if let Err(cause) = outcome {
                _ = job.failure.compare_exchange(0, cause.code(), Relaxed, Relaxed);
            }
            // AcqRel: the last one sees what every dependency's writer had written.
            if job.pending.fetch_sub(1, AcqRel) == 1 {
                self.start(key, job);
            }
        });
    }

    fn start(&self, key: Key, job: &Job) {
        let at_work =
            Error::from_code(job.failure.load(Relaxed)).map_or_else(|| self.shift.join(), Err);
        if let Err(cause) = at_work {
            // `Cancelled` is a call that was refused, which leaves its signal alone.
            if cause != Error::Cancelled {
                report_failure(job.done.get(), cause);
            }
            self.jobs.remove(key);
            return;
        }
        job.started.store(if job.timed { crate::Runtime::now() } else { 0 }, Relaxed);
        let outcome = match job.worker {
            Worker::Host => {
                #[cfg(feature = "cpu-agent")]
                if job.transfer.size() > PART && self.workers.take(key, job).is_some() {
                    return;
                }
                // SAFETY: promised to `System::transfer_async`.
                unsafe { job.transfer.run(0..usize::MAX) };
                Ok(())
            }
            Worker::Engine(agent) => match self.give_to_engine(job, agent) {
                Ok(()) => {
                    self.jobs.remove(key);
                    return;
                }
                refusal => refusal,
            },
            Worker::Staging(device) => job.transfer.rows().try_for_each(|(to, from, len)| {
                // SAFETY: promised to `System::transfer_async`.
                unsafe { device.copy(to, from, len) }
            }),
            #[cfg(feature = "kfd")]
            Worker::Prefetch(pages, to) => pages.change(&[crate::kfd::SvmChange::Prefetch(to)]),
        };
        match outcome {
            Ok(()) => self.finish(key, job),
            Err(cause) => {
                self.jobs.remove(key);
                report_failure(job.done.get(), cause);
            }
        }
    }

    fn finish(&self, key: Key, job: &Job) {
        self.jobs.remove(key);
        job.done
            .get()
            .complete(job.timed.then(|| job.started.load(Relaxed)..crate::Runtime::now()));
    }
}

/// AMD's contract is that a copy which fails makes its signal negative.
fn report_failure(done: &aqlite_core::Signal, cause: Error) {
    done.store_silently(-1, Order::Release);
    done.fail(cause);
    done.notify();
}

/// One side of a transfer, and the memory that holds it.
struct Place {
    side: Side,
    memory: Option<Allocation>,
    /// Its owner, if that is a device.
    device: Option<&'static Agent>,
}

impl Place {
    /// The side at its address for the host or for agents. A locked range has one for each.
    fn seen_by(&self, host: bool) -> Option<Side> {
        let Some(memory) = self.memory else {
            return Some(self.side);
        };
        let bases = [memory.host_address, Some(memory.block.address)];
        let offsets = bases.map(|base| {
            self.side.address.checked_sub(base?).filter(|&offset| offset < memory.block.size)
        });
        Some(Side { address: bases[usize::from(!host)]? + offsets[0].or(offsets[1])?, ..self.side })
    }
}

impl System {
    /// Whether transfers from now on give their signals timestamps, in [`Runtime::now`](crate::Runtime::now)'s time.
    pub fn time_transfers(&self, timed: bool) {
        self.copier.timed.store(timed, Relaxed);
    }

    /// Refuses a side that starts in an allocation and runs past its last page.
    fn places(&self, transfer: &Transfer) -> Result<[Place; 2]> {
        let place = |side: Side| -> Result<Place> {
            let span = transfer.span(&side);
            let memory = match self.allocation(side.address, 1) {
                Some(memory @ Allocation { locked: false, block, .. }) => {
                    let room = block.address + block.size.next_multiple_of(GRANULE) - side.address;
                    Some(Some(memory).filter(|_| span <= room).ok_or(Error::InvalidArgument)?)
                }
                _ => self.allocation(side.address, span),
            };
            let owner = memory.and_then(|memory| {
                self.lists.get().agents.as_slice().get(usize::from(memory.owner))
            });
            Ok(Place { side, memory, device: owner.filter(|owner| owner.is_device()) })
        };
        Ok([place(transfer.to)?, place(transfer.from)?])
    }

    /// Does `transfer` once every dependency has been seen at 0, and then completes `done`. If a
    /// dependency fails first, or a device refuses, `done` turns negative and fails too.
    /// [`System::stop`] fails it only once the transfer has stopped. A signal that several
    /// transfers share fails with the first, while the others may still run.
    ///
    /// A copy between a device and memory that it cannot reach is staged, by the thread that finds
    /// the dependencies met.
    ///
    /// # Safety
    /// Until then both sides stay valid, and nothing else writes either or reads the target.
    pub unsafe fn transfer_async(
        &self,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let (worker, transfer) = self.assign(transfer)?;
        self.queue_job(worker, &transfer, dependencies, done)
    }

    /// Who is to do `transfer`, and the transfer at the addresses that they use.
    fn assign(&self, transfer: &Transfer) -> Result<(Worker, Transfer)> {
        let places = self.places(transfer)?;
        let seen_by = |host: bool| {
            let [to, from] =
                [0, 1].map(|side| places[side].seen_by(host).ok_or(Error::Unsupported));
            Ok(Transfer { to: to?, from: from?, ..*transfer })
        };
        let engine = places.iter().rev().find_map(|place| {
            let device = place.device?.device().filter(|device| device.has_engine());
            place.device.zip(device)
        });
        let reaches = |agent: &Agent, place: &Place| {
            place.memory.is_some() && self.allow_access(place.side.address, agent).is_ok()
        };
        let (worker, transfer): (Worker, Result<Transfer>) = match engine {
            _ if transfer.size() == 0 => (Worker::Host, Ok(*transfer)),
            None => (Worker::Host, seen_by(true)),
            Some((agent, _)) if places.iter().all(|place| reaches(agent, place)) => {
                (Worker::Engine(agent), seen_by(false))
            }
            Some((_, device)) => (Worker::Staging(device), Ok(*transfer)),
        };
        Ok((worker, transfer?))
    }

    /// As [`System::transfer_async`], for moving shared pages.
    #[cfg(feature = "kfd")]
    pub fn prefetch_async(
        &self,
        pages: crate::kfd::SharedRange,
        to: crate::kfd::Location,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        self.queue_job(Worker::Prefetch(pages, to), &Transfer::copy(0, 0, 0), dependencies, done)
    }

    fn queue_job(
        &self,
        worker: Worker,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let copier = self.copier;
        for &dependency in dependencies {
            copier.state.signals.pin(dependency)?;
        }
        #[cfg(feature = "cpu-agent")]
        if matches!(worker, Worker::Host) && transfer.size() > PART {
            self.prepare_workers();
        }
        let job = Job {
            transfer: *transfer,
            worker,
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
                accepted.and(copier.state.signals.pin(dependency)).and_then(|signal| {
                    if signal.get().load(Order::Acquire) == 0 {
                        return Ok(false);
                    }
                    copier.state.add_handler(signal, Condition::Equal, 0, clear).map(|_| true)
                });
            accepted = is_awaited.map(drop);
            if is_awaited != Ok(true) {
                copier.clear_one(key, Ok(0));
            }
        }
        if accepted.is_err() {
            copier.jobs.with(key, |job| job.failure.store(Error::Cancelled.code(), Relaxed));
        }
        copier.clear_one(key, Ok(0));
        accepted
    }

    /// Does `transfer` before it returns. A side may be any memory of the process.
    ///
    /// # Safety
    /// Both sides are valid, and nothing else writes either or reads the target meanwhile.
    pub unsafe fn transfer(&self, transfer: &Transfer) -> Result<()> {
        let (worker, assigned) = self.assign(transfer)?;
        if let Worker::Host = worker {
            // SAFETY: the caller's promise.
            unsafe { assigned.run(0..usize::MAX) };
            return Ok(());
        }
        let done = self.runtime.signal(1)?;
        if let Worker::Engine(agent) = worker {
            // The signal is private and untimed, so it needs no relay. A relay is a handler, and
            // could not run if this is called by one.
            let device = agent.device().ok_or(Error::Unsupported)?;
            // SAFETY: the caller's promise, and `assign` has found both sides within reach.
            unsafe { device.transfer(&assigned, &done, false) }?;
        } else {
            self.queue_job(worker, &assigned, &[], &done)?;
        }
        done.wait_for_completion()
    }
}
