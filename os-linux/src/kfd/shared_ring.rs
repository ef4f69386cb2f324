//! A copy ring that unrelated transfers share, so one that waits for failed work must make way.
//!
//! An engine polls a dependency until it is 0, and cannot be told to stop. So it counts its way
//! into and out of each wait. When it is inside one whose signal has failed, the host destroys
//! the queue, cuts that transfer out of the ring, and starts a new queue on the rest.

use super::copy_ring::CopyRing;
use super::discovery::GpuInfo;
use super::gpus::Gpus;
use super::transfer::{self, Step, Transfer};
use crate::state::State;
use crate::sys::memory::{Mapping, Plan};
use aqlite_core::abi::SignalHandle;
use aqlite_core::amdgpu::SdmaEncoder;
use aqlite_core::{Error, Order, Promiser, Result, Signals};

/// More than a ring has room for: a wait takes 80 bytes of it.
const WAITS: u32 = (CopyRing::BYTES / 64) as u32;
/// How long a writer naps while the ring is full. The engine wakes nobody when it makes room.
const NAP_NS: u64 = 50_000;

/// One dependency of one transfer.
#[derive(Clone, Copy)]
struct Dependency {
    signal: SignalHandle,
    completion: SignalHandle,
    /// Where its transfer ends in the ring, or `u64::MAX` while that is being written.
    end: u64,
}

pub(super) struct SharedRing {
    ring: CopyRing,
    state: &'static State,
    gpu: &'static GpuInfo,
    promiser: Promiser,
    dependencies: &'static mut [Dependency],
    /// Twice the number of waits written, wrapping. The engine's progress is the same count of
    /// those that it has passed, plus 1 while it is inside the next.
    waits: u32,
    _memory: Mapping,
}

impl SharedRing {
    pub fn new(gpus: &Gpus, gpu: &'static GpuInfo, queue_type: u32) -> Result<Self> {
        let mut plan = Plan::default();
        let dependencies = plan.array(WAITS as usize);
        let memory = plan.map(gpus.state.config.memory)?;
        Ok(Self {
            ring: CopyRing::new(gpu, queue_type)?,
            state: gpus.state,
            gpu,
            promiser: gpus.new_promiser(),
            // SAFETY: the plan made the mapping, which `self` keeps, and zero is a valid entry.
            dependencies: unsafe { dependencies.unique(&memory) },
            waits: 0,
            _memory: memory,
        })
    }

    pub fn is_running(&self) -> bool {
        self.ring.is_running()
    }

    /// Stops the engine, and then fails the transfers that it had not finished.
    pub fn halt(&mut self, cause: Error) {
        self.ring.stop();
        self.state.signals.break_promises(self.promiser, cause);
    }

    /// Writes a whole transfer, and rings. `check` may end a wait for room.
    pub fn submit(
        &mut self,
        transfer: &Transfer<'_>,
        steps: &mut dyn Iterator<Item = Step>,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let (gpu, progress, first) = (self.gpu, self.ring.progress_address(), self.waits);
        transfer.completion.promise(self.promiser);
        for signal in transfer.after {
            let (count, completion) = (self.waits, transfer.completion.handle());
            *self.dependency(count) =
                Dependency { signal: signal.handle(), completion, end: u64::MAX };
            self.waits = count.wrapping_add(2);
            let wait = &mut |encoder: &mut SdmaEncoder<'_>| {
                encoder.store(progress, count + 1);
                encoder.wait(transfer::abi_of(signal));
                encoder.store(progress, count.wrapping_add(2));
            };
            transfer::with_encoder(gpu, &mut |packet| self.push(packet, check), wait)?;
        }
        transfer::with_encoder(gpu, &mut |packet| self.push(packet, check), &mut |encoder| {
            transfer.encode_steps(encoder, steps);
        })?;
        for count in counts(first, self.waits) {
            self.dependency(count).end = self.ring.written();
        }
        self.ring.submit();
        Ok(())
    }

    fn push(&mut self, packet: &[u32], check: &dyn Fn() -> Result<()>) -> Result<()> {
        while !self.ring.try_push(packet) {
            check()?;
            // The listener cannot do this while a writer has the ring.
            if !self.ring.submit() && !self.skip_failed()? {
                crate::sys::clock::nap(NAP_NS);
            }
        }
        Ok(())
    }

    fn dependency(&mut self, count: u32) -> &mut Dependency {
        &mut self.dependencies[(count / 2 % WAITS) as usize]
    }

    fn has_failed(&mut self, count: u32) -> bool {
        let signal = self.state.signals.find(self.dependency(count).signal);
        signal.is_some_and(|signal| signal.failure().is_some() && signal.load(Order::Relaxed) != 0)
    }

    /// For the listener. Returns whether a wait for failed work lies ahead of the engine.
    pub fn settle(&mut self) -> bool {
        self.skip_failed().is_ok()
            && counts(self.ring.progress() & !1, self.waits).any(|count| self.has_failed(count))
    }

    /// Gives up the transfer that holds the engine, if it waits for failed work, and returns
    /// whether it did. Fails if the ring is lost, or if that transfer is the one being written.
    fn skip_failed(&mut self) -> Result<bool> {
        let progress = self.ring.progress();
        if !self.is_running() {
            return Err(Error::Driver);
        }
        if progress.is_multiple_of(2) || !self.has_failed(progress) {
            return Ok(false);
        }
        let Dependency { completion, end, .. } = *self.dependency(progress);
        // If the program has let the engine go on meanwhile, it was stopped in mid-transfer.
        if !self.ring.stop() || self.ring.progress() != progress {
            self.halt(Error::DependencyFailed);
            return Err(Error::DependencyFailed);
        }
        let (cut, mut passed) = (end.min(self.ring.written()), progress - 1);
        for count in counts(passed, self.waits) {
            match &mut self.dependency(count).end {
                same if *same == end => passed = count.wrapping_add(2),
                &mut u64::MAX => {}
                later => *later -= cut,
            }
        }
        if let Some(completion) = self.state.signals.find(completion) {
            completion.fail(Error::DependencyFailed);
        }
        self.ring.restart(cut, passed).inspect_err(|&cause| self.halt(cause))?;
        if end == u64::MAX { Err(Error::DependencyFailed) } else { Ok(true) }
    }
}

/// The even counts from `first` up to `end`.
fn counts(first: u32, end: u32) -> impl Iterator<Item = u32> {
    (0..(end.wrapping_sub(first) / 2).min(WAITS)).map(move |wait| first.wrapping_add(2 * wait))
}
