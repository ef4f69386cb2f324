//! Finds GPUs whose page fault was never reported.
//!
//! The driver keeps one page fault for a whole process, and a later one overwrites it. It also
//! stops the queues of each GPU that faults. So after any fault, every other GPU that has had
//! work is given an empty barrier, and one that does not complete it has faulted too.

use super::device::Device;
use super::fault::GpuFault;
use crate::abi::Barrier;
use crate::runtime::os;
use crate::runtime::part::Part;
use crate::runtime::signal::SignalRef;
use crate::{Error, Order, Result};

/// Far longer than the driver keeps a sound GPU's queues off the hardware to move its memory.
const PATIENCE_NS: u64 = 3_000_000_000;
/// The time between two tries to ask a GPU, each of which may allocate a queue's memory.
const RETRY_NS: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct LivenessProbe {
    /// Set while an answer is wanted.
    is_open: bool,
    /// Set once it is the GPU that keeps the answer waiting.
    deadline: Option<u64>,
    next_try: u64,
    /// Not 0 while the barrier is in the queue.
    answer: Option<SignalRef>,
    is_asked: bool,
}

impl LivenessProbe {
    fn is_unanswered(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.load(Order::Relaxed) != 0)
    }

    fn ask(&mut self, device: &Part<Device>) -> Result<()> {
        let (queue, answer) = (device.utility_queue()?, device.gpus().signals.create_internal(1)?);
        let barrier = Barrier::and([]).completion(answer.handle());
        // SAFETY: the signal is kept until it has been completed, or the GPU has stopped.
        unsafe { queue.queue().try_submit(&[barrier.into()]) }?;
        (self.answer, self.is_asked) = (Some(answer), true);
        Ok(())
    }

    /// Demands a sign of life from now on. A barrier that is still in the queue will give one.
    pub fn begin(&mut self, now: u64) {
        (self.is_open, self.is_asked, self.next_try) = (true, self.is_unanswered(), now);
        self.deadline = self.is_asked.then(|| self.deadline.unwrap_or(now + PATIENCE_NS));
    }

    /// Fails the GPU if its time is up. Returns whether an answer is still awaited.
    pub fn advance(&mut self, device: &Part<Device>, now: u64) -> bool {
        if !self.is_open || device.health().is_err() || (self.is_asked && !self.is_unanswered()) {
            (self.is_open, self.deadline) = (false, None);
        } else if self.deadline.is_some_and(|deadline| now >= deadline) {
            device.gpus().fail(device.info.driver_id, GpuFault::UNREPORTED);
        } else if !self.is_asked && now >= self.next_try {
            self.next_try = now + RETRY_NS;
            // A full queue is the GPU's doing. Any other refusal says nothing about it.
            self.deadline = match self.ask(device) {
                Ok(()) => Some(os::now() + PATIENCE_NS),
                Err(Error::WouldBlock) => self.deadline.or(Some(now + PATIENCE_NS)),
                Err(_) => None,
            };
        }
        self.is_open
    }
}
