//! Jobs that involve a device.
//!
//! A device gets a job only once its dependencies are met. Its engine could poll them itself, but
//! would hold up every later copy meanwhile, and for good if a dependency failed.

use super::{Copier, Job, report_failure};
use crate::system::Agent;
use aqlite_core::abi::Condition;
use aqlite_core::{Error, Result};

impl Copier {
    /// Hands `job` to the engine of `agent`, which completes its signal.
    pub(super) fn give_to_engine(&self, job: &Job, agent: &'static Agent) -> Result<()> {
        let device = agent.device().ok_or(Error::Unsupported)?;
        if !job.timed && agent.info().host_link.atomics {
            // SAFETY: promised to `System::transfer_async`.
            return unsafe { device.transfer(&job.transfer, job.done.get(), false) };
        }
        // A signal does not say whose ticks it holds, and an engine without atomics cannot share
        // one. So the device gets a signal of its own.
        let (own, done) = (self.state.signals.create_internal(1)?, job.done.clone());
        let signal = own.get();
        let relay = self.state.add_handler(own.clone(), Condition::Equal, 0, move |outcome| {
            let times = signal.timestamps().map(|ticks| {
                // The end first, so that both are converted along the same line.
                let end = device.nanoseconds(ticks.end);
                device.nanoseconds(ticks.start)..end
            });
            outcome.map_or_else(
                |cause| report_failure(done.get(), cause),
                |_| done.get().complete(times),
            );
            false
        })?;
        // SAFETY: promised to `System::transfer_async`.
        unsafe { device.transfer(&job.transfer, signal, job.timed) }
            .inspect_err(|_| _ = self.state.handlers.remove(relay))
    }
}
