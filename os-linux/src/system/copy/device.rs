//! Jobs that involve a device.
//!
//! A device gets a job only once its dependencies are met. Its engine could poll them itself, but
//! would hold up every later copy meanwhile, and for good if a dependency failed.

use super::{Copier, Job, report_failure};
use crate::sys::memory::Mapping;
use crate::system::{Agent, Device, Transfer};
use aqlite_core::abi::Condition;
use aqlite_core::{Error, Result};
use core::ptr::with_exposed_provenance_mut as pointer;
use core::slice;

/// How much at a time passes through the host between devices that cannot reach each other.
const BOUNCE_BYTES: usize = 2 << 20;

/// The devices whose memory a transfer writes and reads.
pub(super) type Owners = [Option<&'static Agent>; 2];

impl Copier {
    /// Hands `job` to the engine of `agent`, which completes its signal.
    pub(super) fn give_to_engine(
        &self,
        job: &Job,
        agent: &'static Agent,
        owners: Owners,
    ) -> Result<()> {
        let device = agent.device().ok_or(Error::Unsupported)?;
        if !job.timed && agent.info().host_link.atomics {
            // SAFETY: promised to `System::transfer_async`.
            return unsafe { device.transfer(&job.transfer, owners, job.done.get(), false) };
        }
        // A signal does not say whose ticks it holds, and an engine without atomics cannot share
        // one. So the device gets a signal of its own.
        let (own, done) = (self.state.signals.create_internal(1)?, job.done.clone());
        let signal = own.get();
        let relay = self
            .state
            .add_handler(own.clone(), Condition::Equal, 0, move |outcome| {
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
        unsafe { device.transfer(&job.transfer, owners, signal, job.timed) }
            .inspect_err(|_| _ = self.state.handlers.remove(relay))
    }

    /// Copies row by row through the devices' staging buffers, and waits.
    ///
    /// # Safety
    /// A side with an owner is that device's memory, and any other is the host's.
    pub(super) unsafe fn stage(&self, transfer: &Transfer, owners: Owners) -> Result<()> {
        let [target, source] = owners.map(|owner| owner.and_then(Agent::device));
        let bounce = target
            .and(source)
            .map(|_| Mapping::new(self.state.config.memory, BOUNCE_BYTES))
            .transpose()?;
        let bounce = bounce
            .as_ref()
            .map_or(0, |bounce| bounce.base().as_ptr().expose_provenance());
        // SAFETY: the caller's promise, and the bounce buffer is this call's.
        let copy = |device: &dyn Device, to: usize, from: usize, len: usize, upward: bool| unsafe {
            match upward {
                true => device.upload(to, slice::from_raw_parts(pointer(from), len)),
                false => device.download(slice::from_raw_parts_mut(pointer(to), len), from),
            }
        };
        transfer
            .rows()
            .try_for_each(|(to, from, len)| match (target, source) {
                (Some(target), Some(source)) => {
                    (0..len).step_by(BOUNCE_BYTES).try_for_each(|offset| {
                        let piece = (len - offset).min(BOUNCE_BYTES);
                        copy(source, bounce, from + offset, piece, false)?;
                        copy(target, to + offset, bounce, piece, true)
                    })
                }
                _ => copy(
                    target.or(source).ok_or(Error::Unsupported)?,
                    to,
                    from,
                    len,
                    target.is_some(),
                ),
            })
    }
}
