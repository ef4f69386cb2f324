//! Takes a transfer that involves a GPU from its start to its end, in steps that never wait.
//!
//! A staged transfer goes in rounds. In each, one leg reads a piece into one half of the staging
//! buffer while the other leg writes the piece before it out of the other half. A direct transfer
//! is one round of one leg.

use super::Copies;
use super::route::{CopyEngines, Engine, Route};
use crate::abi::Condition;
use crate::runtime::signal::SignalRef;
use crate::transfer::Transfer;
use crate::{Error, Order, Result, Wait};
use core::time::Duration;

/// The size of each half of a staging buffer.
pub(super) const STAGE_BYTES: u64 = 1 << 20;
/// How soon a full engine is tried again. It wakes nobody when it makes room.
const RETRY: Duration = Duration::from_micros(50);

/// What comes after a step.
pub(super) enum Step {
    Again,
    /// The next step has nothing to do until this signal is 0 or has failed, or the wait is over.
    Wait(SignalRef, Wait),
    /// Nothing uses either side any more.
    Done(Result<()>),
}

impl Step {
    /// Sleeps for as long as the step asks.
    pub fn wait(&self) {
        if let Self::Wait(signal, wait) = self {
            let has_ended = &mut || signal.until(Condition::Equal, 0).test().is_some();
            // The next step reads the outcome from the signal.
            _ = signal.wait_on(*wait, has_ended);
        }
    }
}

/// What the host, or one engine, does in a round.
struct Leg {
    engine: Option<Engine>,
    work: Transfer,
    /// How many bytes of `work` the host has made, or the engine been given.
    position: u64,
    /// 1 from when an engine's work is assigned until it ends.
    done: SignalRef,
}

impl Leg {
    fn assign(&mut self, work: Transfer) {
        (self.work, self.position) = (work, 0);
        let is_for_engine = self.engine.is_some() && work.bytes() != 0;
        self.done.store(is_for_engine.into(), Order::Relaxed);
    }

    fn has_work_left(&self) -> bool {
        self.position < self.work.bytes() && self.done.failure().is_none()
    }

    fn is_running(&self) -> bool {
        self.done.load(Order::Acquire) != 0 && self.done.failure().is_none()
    }
}

pub(super) struct Pipeline {
    transfer: Transfer,
    /// How many bytes of the transfer have been assigned to the first leg.
    position: u64,
    legs: [Leg; 2],
    /// What the second leg does in the next round.
    next_write: Transfer,
    staging: Option<u64>,
    /// The offset of the half of the staging buffer that is filled next.
    half: u64,
}

impl Pipeline {
    pub fn new(
        copies: &Copies,
        engines: &dyn CopyEngines,
        route: Route,
        transfer: Transfer,
    ) -> Result<Self> {
        let leg = |engine: Option<Engine>| -> Result<Leg> {
            let done = copies.signals.create_internal(0)?;
            Ok(Leg { engine, work: Transfer::NOTHING, position: 0, done })
        };
        let (legs, position, staging) = match route {
            Route::Host => return Err(Error::Unsupported),
            Route::Staged([first, second]) => {
                ([leg(first)?, leg(second)?], 0, Some(copies.take_staging(engines)?))
            }
            Route::Direct(engine) => {
                let mut only = leg(Some(engine))?;
                only.assign(transfer);
                ([leg(None)?, only], transfer.bytes(), None)
            }
        };
        let next_write = Transfer::NOTHING;
        Ok(Self { transfer, position, legs, next_write, staging, half: 0 })
    }

    /// Does at most one round's work.
    ///
    /// # Safety
    /// Both sides stay valid, and are left to the pipeline, until a step is [`Step::Done`].
    pub unsafe fn step(&mut self, copies: &Copies, engines: &dyn CopyEngines) -> Step {
        // The engines first, so that they work while the host does.
        for leg in self.legs.iter_mut().filter(|leg| leg.has_work_left()) {
            let (Some(engine), done) = (leg.engine, &*leg.done) else { continue };
            // SAFETY: the router found both sides within reach, and the leg keeps its signal.
            match unsafe { engines.submit(engine, &leg.work, &mut leg.position, done, false) } {
                Ok(()) => {}
                Err(Error::WouldBlock) => return Step::Wait(leg.done.clone(), RETRY.into()),
                Err(cause) => done.fail(cause),
            }
        }
        for leg in self.legs.iter_mut().filter(|leg| leg.has_work_left()) {
            // SAFETY: only the host's legs are left, and no engine uses their half of the buffer.
            unsafe { leg.work.run_all() };
            leg.position = leg.work.bytes();
        }
        if let Some(leg) = self.legs.iter().find(|leg| leg.is_running()) {
            return Step::Wait(leg.done.clone(), Wait::FOREVER);
        }
        let failure = self.legs.iter().find_map(|leg| leg.done.failure());
        let piece = self.transfer.piece(self.position, STAGE_BYTES);
        match self.staging {
            Some(buffer) if failure.is_none() && piece.bytes() + self.next_write.bytes() != 0 => {
                let [read, write] = piece.through(buffer + self.half);
                self.legs[0].assign(read);
                self.legs[1].assign(core::mem::replace(&mut self.next_write, write));
                (self.position, self.half) =
                    (self.position + piece.bytes(), self.half ^ STAGE_BYTES);
                Step::Again
            }
            _ => {
                if let Some(buffer) = self.staging.take() {
                    // SAFETY: `new` took the buffer, and neither leg is running.
                    unsafe { copies.return_staging(engines, buffer) };
                }
                Step::Done(failure.map_or(Ok(()), Err))
            }
        }
    }
}
